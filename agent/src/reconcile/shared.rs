//! The state that all workers share. The engine creates it, and each stage reaches it through its
//! context.

use std::{collections::BTreeMap, sync::Arc};

use jiff::SignedDuration;
use parking_lot::Mutex;
use roadstead_model::api::work::ResourceIdentifier;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::{
    data_searches::DataSearches, denials::Denials, kept_data::KeptObjects, locks::ObjectLocks,
    memory_budget::MemoryBudget, object::body, outbox::Outbox, pod_releases::PodReleases,
};
use crate::{
    kubernetes::{Cluster, Discovery, Query, informer::Informer, related::RelatedObjects},
    ledger::Ledger,
    wake::Wake,
};

pub struct Settings {
    /// Holds the ledger. It must exist.
    pub namespace: String,
    /// The only namespaces to manage. Empty for the whole cluster.
    pub only_namespaces: Vec<String>,
    /// For a work's pre-delete hooks together, and again for its post-delete hooks.
    pub delete_hook_timeout: SignedDuration,
}

impl Settings {
    pub fn is_namespace_scoped(&self) -> bool {
        !self.only_namespaces.is_empty()
    }
}

pub struct Shared {
    pub cluster: Arc<dyn Cluster>,
    pub settings: Settings,
    pub ledger: Arc<Ledger>,
    pub kept: KeptObjects,
    pub discovery: Discovery,
    pub informer: Informer,
    pub related: Arc<RelatedObjects>,
    pub outbox: Arc<Outbox>,
    pub locks: ObjectLocks,
    pub denials: Denials,
    pub pod_releases: PodReleases,
    pub data_searches: DataSearches,
    pub call_permits: Semaphore,
    pub slow_call_permits: Semaphore,
    pub change_permits: Semaphore,
    pub write_memory: MemoryBudget,
    /// Apart from `write_memory`, so that no write holds up a removal.
    pub removal_memory: MemoryBudget,
    /// The signal that wakes each work's worker. This lock is taken before the ledger's and the
    /// outbox's.
    pub workers: Mutex<BTreeMap<String, Wake>>,
    /// Cancelled when workers may start.
    pub begun: CancellationToken,
}

impl Shared {
    /// The query for all our objects of one type. For a namespace-scoped agent it covers only the
    /// object's namespace.
    pub fn our_objects(&self, id: &ResourceIdentifier, version: &str, kind: &str) -> Query {
        Query {
            group: id.group.clone(),
            version: version.into(),
            resource: id.resource.clone(),
            kind: kind.into(),
            namespace: if self.settings.is_namespace_scoped() {
                id.namespace.clone()
            } else {
                String::new()
            },
            label_selector: format!("{}={}", body::AGENT_LABEL, self.settings.namespace),
            ..Query::default()
        }
    }

    pub fn wake(&self, work: &str) {
        if let Some(wake) = self.workers.lock().get(work) {
            wake.notify_one();
        }
    }

    /// Unregisters a worker whose work is gone. Returns `false` if the work has just been delivered
    /// again, in which case the worker must continue.
    pub fn retire(&self, work: &str) -> bool {
        let mut workers = self.workers.lock();
        let is_gone = self.ledger.read(|state| state.record(work).is_none());
        if is_gone {
            workers.remove(work);
            self.outbox.retire(work);
        }
        is_gone
    }
}
