//! The hub's record of which works an agent has. The handshake fills it, and `sync` keeps it current.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
};

use arcstr::ArcStr;
use jiff::Timestamp;
use roadstead_model::api::agent::{InventoryDigest, WorkHeader};

use crate::store::{Record, Store, WORKS};

/// By work name.
pub type AgentInventory = HashMap<ArcStr, CompactHeader>;

/// A work's header with its long parts hashed, since the hub keeps one for every work in the fleet.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CompactHeader {
    pub uid: ArcStr,
    pub generation: i64,
    pub created: Timestamp,
    pub spec_hash: u64,
    pub labels_hash: u64,
}

/// The hub's own works for the cluster, if `digest` shows that the agent has exactly those.
pub fn with_digest(store: &Store, cluster: &str, digest: &[u8]) -> Option<AgentInventory> {
    let works = Vec::from_iter(store.view().in_namespace(WORKS, cluster).cloned());
    let mut own = InventoryDigest::default();
    for work in &works {
        let meta = work.meta();
        let (texts, created) = (
            [&meta.name, &meta.uid, work.spec_digest()],
            meta.creation_timestamp,
        );
        own.add(
            texts,
            meta.generation,
            created.unwrap_or_default(),
            &meta.labels,
        );
    }
    let entry = |work: &Record| (work.key().name.clone(), work.into());
    (own.finish() == digest).then(|| works.iter().map(|work| entry(work)).collect())
}

impl From<&Record> for CompactHeader {
    fn from(work: &Record) -> Self {
        let meta = work.meta();
        Self {
            uid: meta.uid.clone(),
            generation: meta.generation,
            created: meta.creation_timestamp.unwrap_or_default(),
            spec_hash: hash(work.spec_digest()),
            labels_hash: hash(&meta.labels),
        }
    }
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

impl From<&WorkHeader> for CompactHeader {
    fn from(header: &WorkHeader) -> Self {
        Self {
            uid: header.version.uid.as_str().into(),
            generation: header.version.generation,
            created: header.created,
            spec_hash: hash(&header.version.spec_hash),
            labels_hash: hash(&header.labels),
        }
    }
}
