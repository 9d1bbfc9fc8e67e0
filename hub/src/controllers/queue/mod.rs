//! The queue controller: feeds the model's queue planner, and commits its steps. It runs on the
//! leader.
//!
//! ```text
//! store, agents ─▶ observe ─▶ planner ─▶ one commit ─▶ store
//! ```
//!
//! Jobs of all queues compete for the same clusters, so there is one key, and a reconcile is one
//! round over all queues. A round's quota reservations, releases and works are one commit, on
//! condition that no wrapper or queue behind them has changed. So after a crash or a conflict the
//! store has all of the round or none of it.

mod allowed_clusters;
mod commit;
mod failure_logs;
mod observe;
mod read;
mod usage;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use roadstead_model::{
    api::batch::{DEFAULT_QUEUE, Queue, QueueSpec},
    planners::queue::{ClusterLiveness, Id, JobUpdate, Planner},
};
use tokio::sync::watch;

use self::{
    failure_logs::FailureLogs,
    read::{QueueHold, StoredQueue},
    usage::EndedReservation,
};
use super::{
    context::ControllerContext,
    fleet::SharedSnapshot,
    runtime::{Controller, Enqueuer, NamespacedName, Priority, Requeue, Triggers, trigger_on},
};
use crate::{
    agents::Agents,
    kinds::Queues,
    registry::{Error, Registry},
    store::{Change, Record, Revision, Write},
};

/// When it has nothing left to do, the controller pauses for as long as it planned, up to this, so
/// that a stream of changes is planned in batches.
const MAX_PAUSE: Duration = Duration::from_millis(100);
/// A round visits every cluster even if there are no jobs. It then pauses this many times as long as
/// it took, to leave the processor to the rest of the hub.
const NO_JOBS_PAUSE_FACTOR: u32 = 50;
const MAX_NO_JOBS_PAUSE: Duration = Duration::from_millis(500);
/// Nothing is decided from queues' statuses, so they are written at a pace that leaves the store to
/// admission.
const MIN_STATUS_INTERVAL: Duration = Duration::from_millis(200);
const STATUS_INTERVAL_PER_QUEUE: Duration = Duration::from_millis(5);

pub struct QueueController {
    registry: Registry,
    agents: Arc<Agents>,
    fleet: SharedSnapshot,
    planner: Planner,
    /// The last change that the planner has been told of.
    position: Option<Revision>,
    /// The records that the planner's jobs were read from.
    wrappers: HashMap<Id, Arc<Record>>,
    queues: BTreeMap<String, StoredQueue>,
    liveness: HashMap<String, ClusterLiveness>,
    synced_updates: watch::Receiver<HashSet<String>>,
    /// The value of `synced_updates` that `liveness` was worked out from.
    synced: HashSet<String>,
    /// Jobs for which the planner took a step that was not stored.
    stale: BTreeSet<Id>,
    /// Jobs for which no work can be made, and why.
    unusable: Vec<(Id, String)>,
    /// Jobs that break the tenants' rules, each with its queue and the rule.
    refused: Vec<(Id, String, String)>,
    /// Jobs that cannot be read and may have a quota reservation that the planner does not count.
    unreadable_jobs: BTreeMap<Id, QueueHold>,
    /// The works of wrappers that were deleted by force, which are yet to be deleted.
    orphaned_works: Vec<Arc<Record>>,
    /// The reservations of those wrappers, which are yet to be added to the usage records.
    unrecorded: Vec<EndedReservation>,
    failure_logs: FailureLogs,
    next_status_write: Instant,
    /// The last round failed, and its commit may still take effect.
    is_commit_in_doubt: bool,
}

#[async_trait]
impl Controller for QueueController {
    fn name(&self) -> &'static str {
        "queue"
    }

    fn resync(&mut self, queue: &mut Enqueuer) {
        queue.add(NamespacedName::ALL, Priority::High);
    }

    /// A round reads the changes itself, because it needs them at the same revision as the objects.
    fn watch(&mut self, _: &[Change], queue: &mut Enqueuer) {
        self.resync(queue);
    }

    async fn reconcile(&mut self, _: &NamespacedName) -> Result<Requeue, Error> {
        if self.is_commit_in_doubt {
            // Commits are made in order, so once an empty one is through, the cache shows whether
            // the earlier one took effect.
            self.registry.store().commit(Vec::new()).await?;
        }
        let started = Instant::now();
        self.observe();
        let steps = self.planner.plan(Timestamp::now());
        let planning_time = started.elapsed();
        let outcome = self.apply(steps).await;
        self.is_commit_in_doubt = outcome.as_ref().is_err_and(|error| !error.is_conflict());
        let until_statuses = outcome?;

        let (now, next_plan) = (Timestamp::now(), self.planner.next_plan());
        if next_plan.is_some_and(|time| time <= now) || !self.stale.is_empty() {
            return Ok(Requeue::now());
        }
        let pause = match self.wrappers.is_empty() {
            true => (NO_JOBS_PAUSE_FACTOR * started.elapsed()).min(MAX_NO_JOBS_PAUSE),
            false => planning_time.min(MAX_PAUSE),
        };
        let times = [next_plan, until_statuses.map(|wait| now + wait)];
        Ok(Requeue::at(times.into_iter().flatten().min()).with_pause(pause))
    }

    fn triggers(&self) -> Triggers {
        let capacity = stream::unfold(self.agents.clone(), |agents| async move {
            agents.capacities().changed().await;
            Some(((), agents))
        });
        let synced = trigger_on(self.agents.subscribe_synced());
        stream::select_all([synced, capacity.boxed(), self.failure_logs.triggers()]).boxed()
    }

    fn triggered(&mut self, queue: &mut Enqueuer) {
        self.resync(queue);
    }
}

impl QueueController {
    pub fn new(context: &ControllerContext) -> Self {
        let mut synced_updates = context.agents.subscribe_synced();
        synced_updates.mark_changed();
        Self {
            registry: context.registry.clone(),
            agents: context.agents.clone(),
            fleet: context.fleet.clone(),
            planner: Planner::default(),
            position: None,
            wrappers: HashMap::new(),
            queues: BTreeMap::new(),
            liveness: HashMap::new(),
            synced_updates,
            synced: HashSet::new(),
            stale: BTreeSet::new(),
            unusable: Vec::new(),
            refused: Vec::new(),
            unreadable_jobs: BTreeMap::new(),
            orphaned_works: Vec::new(),
            unrecorded: Vec::new(),
            failure_logs: FailureLogs::new(&context.agents),
            next_status_write: Instant::now(),
            is_commit_in_doubt: false,
        }
    }

    /// Returns how long until queues' statuses may be written, if some are left out of date.
    async fn apply(&mut self, steps: Vec<JobUpdate>) -> Result<Option<Duration>, Error> {
        self.commit(steps).await?;
        self.agents.watch_capacity(self.planner.watches());
        // It is not tried again, since a commit that fails may have taken effect.
        let usage = usage::writes(&self.registry, &self.unrecorded).await?;
        self.unrecorded.clear();
        if !usage.is_empty() {
            self.registry.store().commit(usage).await?;
        }
        while let Some(work) = self.orphaned_works.last() {
            self.registry.delete(work).await?;
            self.orphaned_works.pop();
        }
        if !self.queues.contains_key(DEFAULT_QUEUE)
            && self.planner.queue_status(DEFAULT_QUEUE).waiting > 0
        {
            let mut queue = Queue {
                spec: QueueSpec::built_in(),
                ..Queue::default()
            };
            queue.metadata.name = DEFAULT_QUEUE.into();
            self.registry.create::<Queues>(&queue).await?;
        }
        self.write_statuses().await
    }

    async fn write_statuses(&mut self) -> Result<Option<Duration>, Error> {
        let mut outdated = Vec::new();
        for (name, queue) in &self.queues {
            let status = self.planner.queue_status(name);
            if queue.status.as_ref().is_some_and(|it| *it != status) {
                outdated.push((&queue.record, status));
            }
        }
        if outdated.is_empty() {
            return Ok(None);
        }
        let wait = self.next_status_write - Instant::now();
        if !wait.is_zero() {
            return Ok(Some(wait));
        }
        let writes: Vec<_> = outdated
            .into_iter()
            .map(|(record, status)| Write::status::<Queues>(record, &status))
            .collect();
        let count = writes.len().try_into().unwrap_or(u32::MAX);
        let interval = STATUS_INTERVAL_PER_QUEUE.saturating_mul(count);
        self.next_status_write = Instant::now() + interval.max(MIN_STATUS_INTERVAL);
        self.registry.store().commit(writes).await?;
        Ok(None)
    }
}
