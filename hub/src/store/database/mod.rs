//! The interface that `sqlite` and `postgres` implement and `encryption` wraps. A database sees
//! rows of opaque bytes, and knows no kinds.
//!
//! There are four tables. `versions` has a row for each write. `intents` has the desired states,
//! each of which many versions share. `statuses` has the full statuses, and `contents` has the
//! specs and other large texts by digest.

pub(super) mod codec;
pub(super) mod compression;
pub(super) mod desired_decoder;
pub(super) mod export;

use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;

use self::export::{Row, Table};
use super::{Digests, Error, Revision};

/// A read of many rows ends with the row that reaches this size.
pub(super) const MAX_READ_BYTES: usize = 8 << 20;

#[async_trait]
pub(super) trait Database: Send + Sync {
    /// Whether other hubs may write to it.
    fn is_shared(&self) -> bool;

    /// As of the last commit.
    async fn counter(&self) -> Result<Counter, Error>;

    /// No other write can commit between this call and the transaction's own commit.
    async fn begin(&self) -> Result<Box<dyn Transaction>, Error>;

    /// Up to `limit` versions after `revision`, in order. There are fewer if they are large.
    async fn versions_after(
        &self,
        revision: Revision,
        limit: u32,
    ) -> Result<Vec<StoredVersion>, Error>;

    async fn snapshot(&self) -> Result<Box<dyn Snapshot>, Error>;

    /// One answer for each key, in order. A body that is larger than [`BodyKey::max_bytes`] is left
    /// out, so only the answer for a single key proves that there is no such body.
    async fn bodies(&self, keys: &[BodyKey]) -> Result<Vec<Option<Vec<u8>>>, Error>;

    /// Reports revisions as they are committed, and may miss some. It never returns.
    async fn listen(&self, _heard: &(dyn Fn(Revision) + Sync)) {
        std::future::pending().await
    }

    async fn close(&self);
}

/// SQLite or PostgreSQL itself, under the encryption. These calls are for rotating the key.
#[async_trait]
pub(super) trait Backend: Database {
    /// A page of the rows after `last` whose bodies name another key than `key_id`, in order.
    async fn sealed_by_others(
        &self,
        table: Table,
        key_id: &[u8],
        last: &Row,
    ) -> Result<Vec<Row>, Error>;

    /// Replaces the bodies of those of the rows that still exist, in one transaction.
    async fn replace_bodies(&self, table: Table, rows: Vec<Row>) -> Result<(), Error>;

    /// Notes that every row has this key, and forgets an earlier key that the database holds.
    async fn record_key(&self, _key_id: &str) -> Result<(), Error> {
        Ok(())
    }
}

#[async_trait]
pub(super) trait Transaction: Send {
    fn counter(&self) -> Counter;

    /// Commits, and is durable when it returns.
    async fn append(self: Box<Self>, rows: Rows) -> Result<(), Error>;

    /// Commits, and is durable when it returns.
    async fn delete_garbage(self: Box<Self>, garbage: &Garbage) -> Result<(), Error>;

    /// Writes nothing. So does dropping the transaction, but that may cost a connection.
    async fn abandon(self: Box<Self>) {}
}

/// The database at one moment, whatever is written or deleted while it is read.
#[async_trait]
pub(super) trait Snapshot: Send {
    fn counter(&self) -> Counter;

    /// Up to `limit` desired states after `revision`, in order, each with its revision.
    async fn desired_states_after(
        &mut self,
        revision: Revision,
        limit: u32,
    ) -> Result<Vec<(Revision, Vec<u8>)>, Error>;

    /// As [`Database::versions_after`], but without the desired states, which many versions share.
    async fn versions_after(
        &mut self,
        revision: Revision,
        limit: u32,
    ) -> Result<Vec<VersionRow>, Error>;
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Counter {
    /// The last revision given out.
    pub revision: Revision,
    /// Of the versions up to this revision, only those remain that had not been replaced by then.
    pub compacted: Revision,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum BodyKey {
    /// By digest.
    Content(String),
    /// By the revision that wrote it.
    Status(Revision),
}

impl BodyKey {
    /// The size of the largest body that a read of these keys returns.
    pub fn max_bytes(keys: &[Self]) -> i64 {
        match keys.len() {
            0 | 1 => i64::MAX,
            count => (MAX_READ_BYTES / count) as i64,
        }
    }

    /// The digests and the revisions, each without repeats.
    pub fn split(keys: &[Self]) -> (Vec<&str>, Vec<Revision>) {
        let (mut digests, mut revisions) = (BTreeSet::new(), BTreeSet::new());
        for key in keys {
            match key {
                Self::Content(digest) => digests.insert(digest.as_str()),
                Self::Status(revision) => revisions.insert(*revision),
            };
        }
        (Vec::from_iter(digests), Vec::from_iter(revisions))
    }

    /// Puts the rows that were found in the order of `keys`.
    pub fn answers(
        keys: &[Self],
        contents: Vec<(String, Vec<u8>)>,
        statuses: Vec<(Revision, Vec<u8>)>,
    ) -> Vec<Option<Vec<u8>>> {
        let contents = contents.into_iter();
        let statuses = statuses.into_iter();
        let found: HashMap<_, _> = contents
            .map(|(digest, body)| (Self::Content(digest), body))
            .chain(statuses.map(|(revision, body)| (Self::Status(revision), body)))
            .collect();
        keys.iter().map(|key| found.get(key).cloned()).collect()
    }
}

#[derive(Default)]
pub(super) struct Rows {
    /// The counter's new value.
    pub revision: Revision,
    pub versions: Vec<VersionRow>,
    pub desired_states: Vec<DesiredRow>,
    pub statuses: Vec<(Revision, Vec<u8>)>,
    /// Some may be stored already.
    pub contents: Vec<(String, Vec<u8>)>,
}

pub(super) struct VersionRow {
    pub revision: Revision,
    pub desired: Revision,
    pub body: Vec<u8>,
}

impl From<(Revision, Revision, Vec<u8>)> for VersionRow {
    fn from((revision, desired, body): (Revision, Revision, Vec<u8>)) -> Self {
        Self {
            revision,
            desired,
            body,
        }
    }
}

pub(super) struct DesiredRow {
    pub revision: Revision,
    pub digests: Digests,
    pub body: Vec<u8>,
}

pub(super) struct StoredVersion {
    pub revision: Revision,
    pub body: Vec<u8>,
    /// Absent only in a damaged database.
    pub desired_body: Option<Vec<u8>>,
}

impl From<(Revision, Vec<u8>, Option<Vec<u8>>)> for StoredVersion {
    fn from((revision, body, desired_body): (Revision, Vec<u8>, Option<Vec<u8>>)) -> Self {
        Self {
            revision,
            body,
            desired_body,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Garbage {
    /// The new value of [`Counter::compacted`].
    pub through: Revision,
    pub versions: Vec<Revision>,
    pub desired_states: Vec<Revision>,
    pub statuses: Vec<Revision>,
    /// Each is deleted unless a desired state still uses it.
    pub contents: BTreeSet<String>,
}
