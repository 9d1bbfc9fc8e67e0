//! What the cache holds about one version of one object. Every reader of the store gets these.
//!
//! The serialised forms here are part of the database's format.

pub(super) mod interner;
mod metadata;

use std::{fmt, sync::Arc};

use arcstr::ArcStr;
use jiff::Timestamp;
use roadstead_model::kubernetes::{meta::is_default, text_map::TextMap};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::metadata::CachedMeta;
use super::{ReachabilityStamp, Summary};

/// Numbers the writes to all objects, in commit order. The API shows it as `resourceVersion`.
pub type Revision = i64;

/// The resource of the record that each live replica keeps. The API does not serve it.
pub const REPLICAS: &str = "replicas";

/// A key of a work's private data. It is present while the work is held, and its value tells the
/// user why.
pub const HELD: &str = "held";
/// A key of any object's private data. It is present if the request that deleted the object asked
/// for its data to be deleted too.
pub const DELETE_DATA: &str = "deleteData";
/// A key of private data that `recovery` sets after a restore. A work has it until its agent is
/// seen to have the work. A replica set has it while it must not change any cluster.
pub const RESTORED: &str = "restored";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    pub resource: ArcStr,
    /// Empty for a cluster-scoped kind.
    pub namespace: ArcStr,
    pub name: ArcStr,
}

impl Key {
    pub fn new(resource: &str, namespace: &str, name: &str) -> Self {
        Self {
            resource: resource.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(
            f,
            "{} {}{slash}{}",
            self.resource, self.namespace, self.name
        )
    }
}

/// Data that the hub keeps with an object and never shows through the API. Its keys are part of the
/// database's format. A key that several parts of the hub use is declared above, and any other by
/// the module that uses it.
pub type Private = TextMap;

#[derive(Clone, PartialEq)]
pub struct Record {
    /// The revision of the last write, whichever part of the object that changed.
    pub revision: Revision,
    pub desired: Arc<DesiredState>,
    /// Absent until a status is written.
    pub observed: Option<Arc<ObservedState>>,
    pub private: Private,
    pub reachability_stamp: Arc<ReachabilityStamp>,
}

/// The half of an object that its users write: metadata and spec. `DesiredDecoder` reads it back.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DesiredState {
    /// The revision of the last write to metadata or spec.
    pub revision: Revision,
    pub key: Key,
    pub meta: CachedMeta,
    pub generation_time: Timestamp,
    /// The part of the spec that the kind keeps in the cache.
    #[serde(rename = "brief", default, skip_serializing_if = "is_default")]
    pub cached_spec: Value,
    #[serde(flatten)]
    pub digests: Digests,
}

/// The digests of the parts of an object that are stored by content.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Digests {
    pub spec: ArcStr,
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_applied: Option<ArcStr>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub managed_fields: Option<ArcStr>,
}

impl Digests {
    pub fn all(&self) -> impl Iterator<Item = &ArcStr> {
        std::iter::once(&self.spec)
            .chain(&self.last_applied)
            .chain(&self.managed_fields)
    }
}

/// The half of an object that the hub writes: the status.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ObservedState {
    /// The revision of the last write to the status.
    pub revision: Revision,
    pub summary: Summary,
}

impl Record {
    pub fn key(&self) -> &Key {
        &self.desired.key
    }

    pub fn meta(&self) -> &CachedMeta {
        &self.desired.meta
    }

    pub fn spec_digest(&self) -> &str {
        &self.desired.digests.spec
    }

    pub fn private(&self, key: &str) -> Option<&str> {
        self.private.get(key).map(String::as_str)
    }

    pub fn summary(&self) -> Option<&Summary> {
        self.observed.as_ref().map(|observed| &observed.summary)
    }

    pub(super) fn status_revision(&self) -> Option<Revision> {
        self.observed.as_ref().map(|observed| observed.revision)
    }
}

/// Leaves out the private data and the cached spec, which may hold secrets.
impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at revision {}", self.key(), self.revision)
    }
}
