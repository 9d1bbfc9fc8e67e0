//! What the store needs of a database. It sees rows of opaque bytes, and knows no kinds.

use std::collections::BTreeSet;

use async_trait::async_trait;

use super::{Digests, Error, Revision};

#[async_trait]
pub(super) trait Database: Send + Sync {
    /// Locks the counter row until the transaction ends. Dropping the transaction rolls it back.
    async fn begin(&self) -> Result<Box<dyn Transaction>, Error>;

    /// Up to `limit` versions after `revision`, in order.
    async fn versions_after(
        &self,
        revision: Revision,
        limit: u32,
    ) -> Result<Vec<StoredVersion>, Error>;

    async fn body(&self, key: &BodyKey) -> Result<Option<Vec<u8>>, Error>;

    async fn close(&self);
}

/// Both calls commit, and are durable when they return.
#[async_trait]
pub(super) trait Transaction: Send {
    fn counter(&self) -> Counter;

    async fn append(self: Box<Self>, rows: Rows) -> Result<(), Error>;

    async fn collect(self: Box<Self>, garbage: &Garbage) -> Result<(), Error>;
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Counter {
    /// The last revision given out.
    pub revision: Revision,
    /// Up to here, only the versions that were not replaced by then remain.
    pub compacted: Revision,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum BodyKey {
    /// By digest.
    Content(String),
    /// By the revision that wrote it.
    Status(Revision),
}

#[derive(Default)]
pub(super) struct Rows {
    /// The counter's new value.
    pub revision: Revision,
    pub versions: Vec<VersionRow>,
    pub intents: Vec<IntentRow>,
    pub statuses: Vec<(Revision, Vec<u8>)>,
    /// Some may be stored already.
    pub contents: Vec<(String, Vec<u8>)>,
}

pub(super) struct VersionRow {
    pub revision: Revision,
    pub intent: Revision,
    pub body: Vec<u8>,
}

pub(super) struct IntentRow {
    pub revision: Revision,
    pub digests: Digests,
    pub body: Vec<u8>,
}

pub(super) struct StoredVersion {
    pub revision: Revision,
    pub body: Vec<u8>,
    /// Absent only in a damaged database.
    pub intent_body: Option<Vec<u8>>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Garbage {
    /// The new value of [`Counter::compacted`].
    pub through: Revision,
    pub versions: Vec<Revision>,
    pub intents: Vec<Revision>,
    pub statuses: Vec<Revision>,
    /// To delete unless an intent still uses them.
    pub contents: BTreeSet<String>,
}
