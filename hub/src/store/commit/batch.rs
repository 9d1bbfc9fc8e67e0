//! Checks the preconditions of a batch of commits and decides what they change, without I/O. The
//! committer stores the result, and a dry run only returns it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use arcstr::ArcStr;

use crate::store::{
    Cache, Change, DesiredState, Error, Key, ObservedState, Record, Revision, Write,
    database::{Rows, codec, compression},
    fleet_index::stamp_for,
    record::interner,
    write::{Effect, Packed},
};

/// The changes of one batch. Each commit in it sees the effects of those before it.
#[derive(Default)]
pub struct Batch {
    pub changes: Vec<Change>,
    /// By digest.
    pub contents: HashMap<ArcStr, Arc<str>>,
    pub statuses: Vec<(Revision, Packed)>,
    /// Where this batch differs from the cache. `None` is a removal.
    latest: HashMap<Key, Option<Arc<Record>>>,
}

impl Batch {
    pub fn add(&mut self, cache: &Cache, writes: Vec<Write>) -> Result<Vec<Arc<Record>>, Error> {
        for write in &writes {
            write.verify(self.current(cache, &write.key).as_deref())?;
        }
        let first = self.changes.len();
        for write in writes {
            match write.effect {
                Effect::Nothing => {}
                Effect::Put => self.put(cache, write),
                Effect::Remove => self.remove(cache, &write.key),
                Effect::RemoveNamespace => self.remove_namespace(cache, &write.key),
            }
        }
        let added = self.changes[first..].iter();
        Ok(added.map(|change| change.record.clone()).collect())
    }

    /// The rows that store this batch. It takes the statuses' stored forms out of the batch.
    pub fn take_rows(&mut self) -> Rows {
        let mut rows = Rows::default();
        for change in &self.changes {
            codec::add_version(&mut rows, &change.record, change.removed);
        }
        for (digest, text) in &self.contents {
            rows.contents
                .push((digest.to_string(), compression::pack(text)));
        }
        for (revision, status) in &mut self.statuses {
            rows.statuses
                .push((*revision, std::mem::take(&mut status.stored)));
        }
        rows
    }

    fn current(&self, cache: &Cache, key: &Key) -> Option<Arc<Record>> {
        match self.latest.get(key) {
            Some(planned) => planned.clone(),
            None => cache.at(key).cloned(),
        }
    }

    fn next_revision(&self, cache: &Cache) -> Revision {
        let last = self.changes.last().map(|change| change.record.revision);
        last.unwrap_or(cache.revision()) + 1
    }

    fn put(&mut self, cache: &Cache, write: Write) {
        let revision = self.next_revision(cache);
        let before = self.current(cache, &write.key);
        let desired = match (write.desired, &before) {
            (Some(new), _) => {
                for content in new.contents {
                    self.contents
                        .insert(content.digest().to_owned(), content.text().clone());
                }
                let mut desired = DesiredState {
                    revision,
                    key: write.key,
                    meta: new.meta.into(),
                    generation_time: new.generation_time,
                    cached_spec: new.cached_spec,
                    digests: new.digests,
                };
                let like = before.as_ref().or(self.changes.last().map(|it| &it.record));
                interner::intern_desired(&mut desired, like.map(|it| &*it.desired));
                Arc::new(desired)
            }
            (None, Some(before)) => before.desired.clone(),
            // An earlier write of the same commit removed the object.
            (None, None) => return,
        };
        let mut record = Record {
            revision,
            desired,
            observed: before.as_ref().and_then(|before| before.observed.clone()),
            private: before
                .as_ref()
                .map(|before| before.private.clone())
                .unwrap_or_default(),
            reachability_stamp: before
                .as_ref()
                .map(|before| before.reachability_stamp.clone())
                .unwrap_or_default(),
        };
        if let Some((mut summary, text)) = write.status {
            interner::intern_summary(&mut summary);
            let packed = write.packed.unwrap_or_else(|| text.into());
            self.statuses.push((revision, packed));
            record.observed = Some(Arc::new(ObservedState { revision, summary }));
        }
        if !write.private.is_empty() {
            for (key, value) in write.private {
                match value {
                    Some(value) => record.private.insert(key, value),
                    None => record.private.remove(&key),
                };
            }
            interner::intern_map(&mut record.private);
        }
        record.reachability_stamp = stamp_for(&record, |key| self.current(cache, key));
        self.push(before, record, false);
    }

    fn remove(&mut self, cache: &Cache, key: &Key) {
        if let Some(before) = self.current(cache, key) {
            let last = Record {
                revision: self.next_revision(cache),
                reachability_stamp: stamp_for(&before, |key| self.current(cache, key)),
                ..Record::clone(&before)
            };
            self.push(Some(before), last, true);
        }
    }

    fn remove_namespace(&mut self, cache: &Cache, of: &Key) {
        let cached = cache
            .in_namespace(&of.resource, &of.namespace)
            .map(|record| record.key());
        let planned = self.latest.keys();
        let planned =
            planned.filter(|key| key.resource == of.resource && key.namespace == of.namespace);
        let keys: BTreeSet<_> = cached.chain(planned).cloned().collect();
        for key in &keys {
            self.remove(cache, key);
        }
    }

    fn push(&mut self, before: Option<Arc<Record>>, record: Record, removed: bool) {
        let record = Arc::new(record);
        let now = (!removed).then(|| record.clone());
        self.latest.insert(record.key().clone(), now);
        self.changes.push(Change {
            before,
            record,
            removed,
        });
    }
}
