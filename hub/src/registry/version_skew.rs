//! Refuses a spec field while a replica that does not understand it is running.
//!
//! [`super::prepare`] applies this to users' writes. The hub's own writes are exempt: they carry
//! out specs that were accepted already, and refusing them would stall rollouts and jobs.

use roadstead_model::kubernetes::validation::{FieldError, FieldErrorType};
use serde_json::Value;

use crate::{
    kinds::{AddedField, FIRST_SCHEMA_VERSION},
    replicas::Lease,
    store::{Cache, REPLICAS, Record},
};

/// An error for each field that `after` starts to use and some replica does not know. A field that
/// `before` uses already is accepted, so that its object can still be edited.
pub(super) fn check(
    added: &[AddedField],
    before: &Value,
    after: &Value,
    cache: &Cache,
) -> Vec<FieldError> {
    // A replica's record is its lease, so only live replicas have one.
    let Some(oldest) = cache.all(REPLICAS).min_by_key(|it| schema_version(it)) else {
        return Vec::new();
    };
    let refused = added.iter().filter(|field| {
        field.version > schema_version(oldest)
            && field.is_used_in(after)
            && !field.is_used_in(before)
    });
    let error = |field: &AddedField| {
        let name = &oldest.key().name;
        let address = Lease::read(oldest).and_then(|lease| lease.address);
        let what = (field.value).map_or("this field".into(), |value| format!("the value {value}"));
        FieldError {
            field: field.path.into(),
            fault: FieldErrorType::Forbidden,
            detail: format!(
                "the hub's replica {name} at {} runs an older release that does not know {what}; upgrade every replica first",
                address.unwrap_or("an unknown address")
            ),
        }
    };
    refused.map(error).collect()
}

/// For a rotation, which a replica of the first release would not follow.
pub fn require_upgraded_replicas(cache: &Cache) -> Result<(), super::Error> {
    match cache
        .all(REPLICAS)
        .any(|it| schema_version(it) == FIRST_SCHEMA_VERSION)
    {
        true => Err(super::Error::Conflict(
            "a replica of the hub runs an older release; upgrade every replica first".into(),
        )),
        false => Ok(()),
    }
}

/// A replica whose lease is unreadable is assumed to know the least.
fn schema_version(replica: &Record) -> u64 {
    let recorded = Lease::read(replica).and_then(|lease| lease.schema_version);
    recorded.unwrap_or(FIRST_SCHEMA_VERSION)
}
