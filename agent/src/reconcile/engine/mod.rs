//! The handle through which the rest of the agent uses the reconciler. It starts and stops the
//! workers, and passes the hub's deliveries and removals to them through the ledger.

pub mod faults;
mod kept_data;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::anyhow;
use futures::FutureExt;
use parking_lot::Mutex;
use roadstead_model::api::{
    agent::{Delivery, WorkHeader, WorkRemoval},
    health::HealthState,
    health_probe::HealthProbeSpec,
};
use tokio::sync::Semaphore;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    data_searches::DataSearches,
    denials::Denials,
    desired::DesiredWork,
    kept_data::KeptObjects,
    locks::ObjectLocks,
    memory_budget::MemoryBudget,
    outbox::Updates,
    prune, recovery,
    shared::{Settings, Shared},
    worker,
};
use crate::{
    kubernetes::{Cluster, Discovery, informer::Informer},
    ledger::{self, DeletionMode, Ledger, Record},
    packed_json::PackedJson,
};

/// Enough calls to keep an API server busy, but few enough not to crowd out its other clients.
const MAX_CONCURRENT_CALLS: usize = 24;
/// How many more calls may wait on something else, such as a webhook. Each holds a connection.
const MAX_SLOW_CALLS: usize = 256;
/// How many new, edited or deleted works are reconciled at once. It is enough to use all the
/// concurrent calls. The memory budgets bound their size.
const MAX_CONCURRENT_CHANGES: usize = 64;
const FINAL_STORE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Engine {
    shared: Arc<Shared>,
    tasks: TaskTracker,
    stop_workers: CancellationToken,
    stop_all: CancellationToken,
    crashed: CancellationToken,
}

impl Engine {
    pub(crate) fn informer(&self) -> &Informer {
        &self.shared.informer
    }

    pub(crate) fn discovery(&self) -> &Discovery {
        &self.shared.discovery
    }

    pub(crate) fn record(&self, work: &str) -> Option<Record> {
        self.shared.ledger.read(|state| state.record(work).cloned())
    }

    pub(crate) fn only_namespaces(&self) -> &[String] {
        &self.shared.settings.only_namespaces
    }

    pub(crate) fn is_namespace_scoped(&self) -> bool {
        !self.shared.settings.only_namespaces.is_empty()
    }

    /// Loads the ledger. Nothing is written before [`Self::begin`].
    pub async fn start(
        cluster: Arc<dyn Cluster>,
        settings: Settings,
    ) -> Result<Self, ledger::Error> {
        let (ledger, committer) = Ledger::open(cluster.clone(), &settings.namespace).await?;
        let kept = KeptObjects::load(cluster.clone(), &settings.namespace).await?;
        let shared = Arc::new(Shared {
            kept,
            discovery: Discovery::new(cluster.clone()),
            informer: Informer::new(cluster.clone()),
            related: Arc::default(),
            cluster,
            settings,
            ledger,
            outbox: Arc::default(),
            locks: ObjectLocks::default(),
            denials: Denials::default(),
            pod_releases: Default::default(),
            call_permits: Semaphore::new(MAX_CONCURRENT_CALLS),
            slow_call_permits: Semaphore::new(MAX_SLOW_CALLS),
            data_searches: DataSearches::default(),
            change_permits: Semaphore::new(MAX_CONCURRENT_CHANGES),
            write_memory: MemoryBudget::default(),
            removal_memory: MemoryBudget::default(),
            workers: Mutex::default(),
            begun: CancellationToken::new(),
        });
        let stop_all = CancellationToken::new();
        let engine = Self {
            shared,
            tasks: TaskTracker::new(),
            stop_workers: stop_all.child_token(),
            stop_all,
            crashed: CancellationToken::new(),
        };
        let stop_workers = engine.stop_workers.clone();
        engine.tasks.spawn(
            engine
                .stop_all
                .clone()
                .run_until_cancelled_owned(async move {
                    committer.await;
                    // Another agent has the ledger, so this one must write nothing more.
                    stop_workers.cancel();
                }),
        );
        let (shared, is_namespace_scoped) = (engine.shared.clone(), engine.is_namespace_scoped());
        let related = async move {
            let pods = shared.related.run(&shared.informer, is_namespace_scoped);
            futures::future::join(pods, prune::data::follow(shared.clone())).await
        };
        let (stop_workers, crashed) = (engine.stop_workers.clone(), engine.crashed.clone());
        // This task ends only by a panic. The agent must then exit, or every workload's health
        // would be based on stale pods.
        let related = AssertUnwindSafe(related).catch_unwind();
        let related = related.map(move |_| crashed.cancel());
        engine
            .tasks
            .spawn(stop_workers.run_until_cancelled_owned(related));
        for header in engine.inventory() {
            engine.start_or_wake_worker(&header.version.name);
        }
        Ok(engine)
    }

    /// Lets the workers start. The link calls it once the hub has synced or has failed to answer,
    /// so that a restarted agent does not repair what has been edited or deleted meanwhile.
    pub fn begin(&self) {
        self.shared.begun.cancel();
    }

    fn start_or_wake_worker(&self, work: &str) {
        let mut workers = self.shared.workers.lock();
        if let Some(wake) = workers.get(work) {
            return wake.notify_one();
        }
        let wake = workers.entry(work.into()).or_default().clone();
        // Boxed, or each wrapper would hold a copy of it.
        let worker = Box::pin(worker::run(self.shared.clone(), work.into(), wake));
        self.tasks
            .spawn(self.stop_workers.clone().run_until_cancelled_owned(worker));
    }

    pub fn inventory(&self) -> Vec<WorkHeader> {
        self.shared
            .ledger
            .read(|state| state.records().map(Record::header).collect())
    }

    /// The health state of each work that has a report.
    pub fn states(&self) -> Vec<HealthState> {
        self.shared.outbox.states()
    }

    /// `None` for a work that is being removed, which the hub must not take back as wanted.
    pub fn fetch(&self, name: &str) -> Option<Delivery> {
        let record = self.record(name).filter(|record| record.deletion.is_none());
        record.map(|record| record.delivery())
    }

    /// A stale delivery is ignored. One that cannot be read is reported, and the last good one
    /// stays.
    pub fn deliver(&self, delivery: Delivery) {
        let name = delivery.header.version.name.clone();
        if let Some(desired) = self.read(&delivery) {
            (self.shared.ledger).edit(|state| recovery::accept(state, &desired, delivery));
            self.shared.outbox.delivered(&name);
            self.start_or_wake_worker(&name);
        }
    }

    fn read(&self, delivery: &Delivery) -> Option<DesiredWork> {
        let refuse = |cause: &_| {
            self.shared
                .outbox
                .refuse(delivery.header.version.clone(), cause)
        };
        DesiredWork::read(&delivery.header, &PackedJson::new(&delivery.spec_json))
            .inspect_err(refuse)
            .ok()
    }

    /// The hub gets `Update::Removed` when the removal is complete. That is at once if the ledger
    /// has no such work and no spec comes with the removal.
    pub fn remove(
        &self,
        WorkRemoval {
            name,
            uid,
            release,
            delete_data,
            latest,
        }: WorkRemoval,
    ) {
        let latest = latest.filter(|latest| {
            !release && latest.header.version.name == name && latest.header.version.uid == uid
        });
        let existing = (self.shared.ledger).read(|state| Some(state.record(&name)?.header()));
        let is_known = existing
            .as_ref()
            .is_some_and(|existing| existing.version.uid == uid);
        // The ledger may have lost the work, or gone back to the one that it replaced.
        let is_lost = |latest: &Delivery| {
            let was_replaced = |existing: &WorkHeader| existing.created < latest.header.created;
            existing
                .as_ref()
                .is_none_or(|existing| latest.last_status.is_some() && was_replaced(existing))
        };
        let latest = latest.filter(|latest| is_known || is_lost(latest));
        let latest = match latest.map(|latest| (self.read(&latest), latest)) {
            Some((Some(desired), latest)) => Some((desired, latest)),
            _ if !is_known => return self.shared.outbox.removed(&name, &uid),
            // A spec that cannot be read might orphan what the last good one would delete.
            Some((None, _)) => return,
            None => None,
        };
        self.shared.ledger.edit(|state| {
            let has_work =
                |state: &ledger::LedgerState| state.record(&name).is_some_and(|it| it.uid == uid);
            if let Some((desired, latest)) = latest.filter(|_| !is_known || has_work(state)) {
                let may_be_behind = !is_known || latest.last_status.is_some();
                recovery::accept(state, &desired, latest);
                if may_be_behind {
                    state.set_lacks_entries(&name, true);
                }
            }
            if has_work(state) {
                let deletion = if release {
                    DeletionMode::Release
                } else {
                    DeletionMode::Delete
                };
                state.end(&name, deletion);
                if delete_data {
                    state.allow_data_deletion(&name);
                }
            }
        });
        self.start_or_wake_worker(&name);
    }

    pub fn set_probes(&self, probes: Vec<HealthProbeSpec>) {
        if self.shared.outbox.set_probes(probes) {
            self.shared
                .workers
                .lock()
                .values()
                .for_each(|wake| wake.notify_one());
        }
    }

    /// Replaces any earlier subscription, and starts with every work's current report.
    pub fn subscribe(&self) -> Updates {
        let workers = self.shared.workers.lock();
        self.shared
            .outbox
            .subscribe(workers.keys().cloned().collect())
    }

    /// Gives the subscriber the work's report again.
    pub fn report_again(&self, work: &str) {
        self.shared.outbox.report_again(work);
    }

    /// False while a watch has lost the API server and has not listed again.
    pub fn is_watching(&self) -> bool {
        self.shared.informer.is_current()
    }

    /// Lists everything again, for when the API server answers after a failure.
    pub fn relist_all(&self) {
        self.shared.informer.relist_all();
    }

    /// Resolves when the engine cannot go on.
    pub async fn failure(&self) -> anyhow::Error {
        tokio::select! {
            failure = self.shared.ledger.failure() => failure.into(),
            () = self.crashed.cancelled() => anyhow!("the task that follows pods and kept data has crashed"),
        }
    }

    /// Ends all tasks. It first tries to store the ledger, which is not required but saves the next
    /// agent some writes.
    pub async fn stop(&self) {
        self.stop_workers.cancel();
        let _ = tokio::time::timeout(FINAL_STORE_TIMEOUT, self.shared.ledger.store_all()).await;
        self.abort().await;
    }

    pub(super) async fn abort(&self) {
        self.stop_all.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}
