//! Lists whatever lets someone in, for the operator who restores a backup or retires a CA.

use jiff::Timestamp;

use crate::{
    kinds::DECLARED,
    store::{CLUSTERS, Cache, Key},
};

/// Each token, join token and grant that can still be used. One that cannot be read is listed too.
pub fn credentials_in(cache: &Cache, now: Timestamp) -> Vec<Key> {
    let kinds = DECLARED.iter();
    let mut rules = Vec::from_iter(kinds.filter_map(|it| Some((it.resource(), it.credential()?))));
    rules.sort_by_key(|(resource, _)| *resource);
    let unspent = rules.into_iter().flat_map(|(resource, rule)| {
        (cache.all(resource)).filter(move |record| !(rule.is_spent)(record, now))
    });
    let valid = unspent.filter(|record| record.meta().deletion_timestamp.is_none());
    valid.map(|record| record.key().clone()).collect()
}

/// For example `token ci`, or `cluster edge-1` for that cluster's agent.
pub fn describe_credential(key: &Key) -> String {
    match DECLARED
        .stored_as(&key.resource)
        .and_then(|it| it.credential())
    {
        Some(rule) => format!("{} {}", rule.noun, key.name),
        None if key.resource == CLUSTERS => format!("cluster {}", key.name),
        None => key.to_string(),
    }
}
