//! Records each object's history as part of the writes that change the object. The store calls this
//! for every commit, and the `history` subresource reads the result.
//!
//! A change to a spec leaves a pending entry in the record's private data. The next status write
//! moves it, and the status's verdict if that is new, to a [`ring`] that is stored after the
//! status. So the history needs no writes of its own, and takes no memory once a status has been
//! written.

mod ring;
#[cfg(test)]
mod tests;

use std::{ops::Deref, sync::Arc};

use futures::future::try_join_all;
use jiff::Timestamp;
use roadstead_model::{
    api::history::{Author, Entry, EntryType},
    kubernetes::meta::ObjectMeta,
};

pub use self::ring::HistoryVerdict;
use super::{
    Error, Record, Store, WORKS, Write,
    database::BodyKey,
    write::{Effect, NewDesiredState},
};

/// A key of private data: the entries that no status write has moved to the ring yet. The last one
/// is stored without its time and generation, which the record has, so that all the works of one
/// rollout can share one interned string.
const PENDING_ENTRIES: &str = "changes";
/// In private data: the W3C `traceparent` of the latest change, if that was sampled.
const TRACE: &str = "trace";

/// Who made a change, and as part of which trace.
#[derive(Debug, Clone, Default)]
pub struct Origin {
    /// Absent for the hub itself.
    pub author: Option<Author>,
    /// The names of the fields that change.
    pub summary: String,
    pub traceparent: Option<String>,
}

impl Origin {
    /// For the objects that a controller writes on behalf of `owner`.
    pub fn owner(kind: &str, owner: &Record) -> Self {
        let key = owner.key();
        Self {
            author: Some(Author::object(kind, &key.namespace, &key.name)),
            summary: String::new(),
            traceparent: owner.traceparent().map(str::to_owned),
        }
    }

    pub fn attach_to(self, writes: &mut [Write]) {
        let origin = Arc::new(self);
        for write in writes {
            write.origin = Some(origin.clone());
        }
    }
}

/// A stored status. It dereferences to the status without its history, and does not copy the text.
#[derive(Debug)]
pub struct StatusJson {
    with_ring: Arc<str>,
    length: usize,
}

impl StatusJson {
    fn new(with_ring: Arc<str>) -> Self {
        let length = with_ring.len() - ring::after_status(&with_ring).len();
        Self { with_ring, length }
    }
}

impl Deref for StatusJson {
    type Target = str;

    fn deref(&self) -> &str {
        &self.with_ring[..self.length]
    }
}

impl Record {
    /// The trace of the latest change. A work has it only until its agent has reported.
    pub fn traceparent(&self) -> Option<&str> {
        self.private(TRACE)
    }
}

impl Store {
    /// The object's history, oldest first. A work's does not include the outages of its cluster,
    /// because those are not writes to the work.
    pub async fn history(&self, record: &Record) -> Result<Vec<Entry>, Error> {
        let stored = self.status_and_ring(record).await?;
        let ring = stored.as_deref().map_or("", ring::after_status);
        let ring = ring::extend(String::new(), ring, &pending_entries(record), None);
        Ok(ring::entries(&ring).collect())
    }

    /// The status as it was written, if one was.
    pub async fn status_json(&self, record: &Record) -> Result<Option<StatusJson>, Error> {
        Ok(self.status_and_ring(record).await?.map(StatusJson::new))
    }

    async fn status_and_ring(&self, record: &Record) -> Result<Option<Arc<str>>, Error> {
        match record.status_revision() {
            Some(revision) => self.body(BodyKey::Status(revision)).await.map(Some),
            None => Ok(None),
        }
    }

    /// Adds to each write the history entries that it causes.
    pub(super) async fn record_history(&self, writes: &mut [Write]) -> Result<(), Error> {
        let writes = Vec::from_iter(writes.iter_mut().filter(|write| {
            changes_spec_or_status(write) && (self.shared.has_history)(&write.key.resource)
        }));
        // These are read concurrently, so that the ones that are not in memory share one query.
        let replaced = try_join_all(writes.iter().map(|write| self.replaced_by(write))).await?;
        for (write, (before, stored)) in writes.into_iter().zip(replaced) {
            let ring = stored.as_deref().map_or("", ring::after_status);
            add_entries(write, before.as_deref(), ring, Timestamp::now());
        }
        Ok(())
    }

    /// The record that `write` replaces, and its stored status if that is replaced too.
    async fn replaced_by(
        &self,
        write: &Write,
    ) -> Result<(Option<Arc<Record>>, Option<Arc<str>>), Error> {
        let before = self.view().at(&write.key).cloned();
        let stored = match (&before, &write.status) {
            (Some(before), Some(_)) => self.status_and_ring(before).await?,
            _ => None,
        };
        Ok((before, stored))
    }
}

fn changes_spec_or_status(write: &Write) -> bool {
    write.effect == Effect::Put && (write.desired.is_some() || write.status.is_some())
}

fn add_entries(write: &mut Write, before: Option<&Record>, ring: &str, now: Timestamp) {
    let origin = write.origin.take().unwrap_or_default();
    let change = write
        .desired
        .as_ref()
        .and_then(|new| change_of(before, new));
    let change = change.map(|r#type| change_entry(r#type, &origin));
    // Unless the write is conditional on the desired state, more entries may be pending by the time
    // that it is committed, and clearing them would lose those.
    let moves_pending = write.status.is_some() && write.requires_same_desired_state();
    let mut pending_entries = before.map(pending_entries).unwrap_or_default();

    let trace = match &change {
        Some(_) => origin.traceparent.as_deref(),
        None if moves_pending && write.key.resource == WORKS => None,
        None => before.and_then(Record::traceparent),
    };
    if trace != before.and_then(Record::traceparent) {
        write.private.push((TRACE.into(), trace.map(str::to_owned)));
    }

    if let Some((_, status)) = &mut write.status {
        if !moves_pending {
            pending_entries.clear();
        } else if !pending_entries.is_empty() {
            write.private.push((PENDING_ENTRIES.into(), None));
        }
        if let Some((change, new)) = change.zip(write.desired.as_ref()) {
            pending_entries.push(with_time(change, &new.meta, new.generation_time));
        }
        let verdict = write.verdict.take().map(|verdict| (now, verdict));
        *status = ring::extend(std::mem::take(status), ring, &pending_entries, verdict);
    } else if let Some(change) = change {
        pending_entries.push(change);
        let text = ring::extend(String::new(), "", &pending_entries, None);
        write.private.push((PENDING_ENTRIES.into(), Some(text)));
    }
}

fn change_of(before: Option<&Record>, new: &NewDesiredState) -> Option<EntryType> {
    let Some(before) = before.filter(|before| before.meta().uid == new.meta.uid) else {
        return Some(EntryType::Created);
    };
    let old = before.meta();
    if old.generation != new.meta.generation || before.spec_digest() != new.digests.spec {
        Some(EntryType::SpecChanged)
    } else if old.deletion_timestamp.is_none() && new.meta.deletion_timestamp.is_some() {
        Some(EntryType::DeletionRequested)
    } else {
        None
    }
}

fn change_entry(r#type: EntryType, origin: &Origin) -> Entry {
    let trace_id = (origin.traceparent.as_deref()).and_then(|parent| parent.split('-').nth(1));
    Entry {
        r#type,
        by: Some(origin.author.clone().unwrap_or_else(Author::hub)),
        message: origin.summary.clone(),
        trace_id: trace_id.unwrap_or_default().to_owned(),
        ..Entry::default()
    }
}

fn pending_entries(record: &Record) -> Vec<Entry> {
    let mut pending_entries: Vec<_> =
        ring::entries(record.private(PENDING_ENTRIES).unwrap_or_default()).collect();
    let last = pending_entries.pop();
    pending_entries.extend(last.map(|last| {
        with_time(
            last,
            &record.meta().to_object_meta(),
            record.desired.generation_time,
        )
    }));
    pending_entries
}

fn with_time(change_entry: Entry, meta: &ObjectMeta, generation_time: Timestamp) -> Entry {
    let time = match change_entry.r#type {
        EntryType::DeletionRequested => meta.deletion_timestamp,
        _ => None,
    };
    Entry {
        time: time.unwrap_or(generation_time),
        generation: meta.generation,
        ..change_entry
    }
}
