//! The expiry controller: deletes objects when their kind says that they expire, such as completed
//! works whose TTL has passed. It runs on the leader.
//!
//! It keeps its own schedule under one key, so that objects that expire together are deleted
//! concurrently and share commits.

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use futures::future::join_all;
use jiff::Timestamp;

use super::runtime::{Controller, Enqueuer, NamespacedName, Priority, Requeue};
use crate::{
    kinds::DECLARED,
    registry::{DeleteOptions, Error, Registry},
    store::{Change, Key, Record, Store, Write},
};

const MAX_CONCURRENT_DELETES: usize = 256;

/// When each object expires, soonest first.
type Schedule = BTreeSet<(Timestamp, Key)>;

pub struct ExpiryController {
    registry: Registry,
    schedule: Schedule,
}

impl ExpiryController {
    pub fn new(registry: &Registry) -> Self {
        Self {
            registry: registry.clone(),
            schedule: Schedule::new(),
        }
    }
}

#[async_trait]
impl Controller for ExpiryController {
    fn name(&self) -> &'static str {
        "expiry"
    }

    fn resync(&mut self, queue: &mut Enqueuer) {
        self.schedule = scan(self.registry.store());
        queue.add(NamespacedName::ALL, Priority::High);
    }

    fn watch(&mut self, changes: &[Change], queue: &mut Enqueuer) {
        for change in changes {
            if let Some(entry) = change.before.as_ref().and_then(entry) {
                self.schedule.remove(&entry);
            }
            if let Some(entry) = change.after().and_then(entry) {
                self.schedule.insert(entry);
                queue.add(NamespacedName::ALL, Priority::High);
            }
        }
    }

    async fn reconcile(&mut self, _: &NamespacedName) -> Result<Requeue, Error> {
        let now = Timestamp::now();
        let due = self.schedule.iter().take_while(|(time, _)| *time <= now);
        let due: Vec<_> = due.take(MAX_CONCURRENT_DELETES).cloned().collect();
        let deletes = due.iter().map(|(_, key)| delete(&self.registry, key, now));
        let outcomes = join_all(deletes).await;
        let mut failure = None;
        for (entry, outcome) in due.iter().zip(outcomes) {
            match outcome {
                Ok(()) => _ = self.schedule.remove(entry),
                // It stays in the schedule, so it is tried again at once.
                Err(error) if error.is_conflict() => {}
                Err(error) => failure = Some(format!("cannot delete expired {}: {error}", entry.1)),
            }
        }
        match failure {
            Some(failure) => Err(Error::Unavailable(failure)),
            None => Ok(Requeue::at(self.schedule.first().map(|(time, _)| *time))),
        }
    }
}

fn scan(store: &Store) -> Schedule {
    let view = store.view();
    let all = DECLARED.iter().flat_map(|kind| view.all(kind.resource()));
    all.filter_map(entry).collect()
}

fn entry(record: &Arc<Record>) -> Option<(Timestamp, Key)> {
    Some((expiry(record)?, record.key().clone()))
}

fn expiry(record: &Record) -> Option<Timestamp> {
    let kind = DECLARED.stored_as(&record.key().resource)?;
    (kind.expiry_of(record)).filter(|_| record.meta().deletion_timestamp.is_none())
}

/// Checks the latest version again and deletes only that, since an edit may have extended its TTL.
async fn delete(registry: &Registry, key: &Key, now: Timestamp) -> Result<(), Error> {
    let record = registry.store().view().at(key).cloned();
    let Some(record) = record.filter(|record| expiry(record).is_some_and(|time| time <= now))
    else {
        return Ok(());
    };
    let mut writes = registry.prepare_delete(&record, &DeleteOptions::default())?;
    writes.push(Write::check(&record));
    registry.store().commit(writes).await?;
    tracing::info!("deleted {key}: its TTL expired");
    Ok(())
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use serde_json::json;

    use super::*;
    use crate::{
        kinds::{JoinTokens, Kinds},
        store::Settings,
    };

    #[tokio::test]
    async fn a_token_is_deleted_a_day_after_it_expires() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), Settings::default()).await.unwrap();
        let registry = Registry::new(store.clone(), Kinds::default().with(JoinTokens::default()));
        let token = json!({"metadata": {"name": "t"}, "spec": {"clusterName": "c1"}});
        let token = serde_json::from_value(token).unwrap();
        let token = registry.create::<JoinTokens>(&token).await.unwrap();
        let due = token.meta().creation_timestamp.unwrap() + SignedDuration::from_hours(25);
        assert_eq!(scan(&store), [(due, token.key().clone())].into());

        for (now, is_kept) in [(due - SignedDuration::from_secs(1), true), (due, false)] {
            delete(&registry, token.key(), now).await.unwrap();
            assert_eq!(store.view().at(token.key()).is_some(), is_kept);
        }
    }
}
