//! One task for each work, which reconciles it whenever anything changes. The engine starts these
//! tasks.
//!
//! Most works are idle most of the time, so an idle task holds as little memory as it can.

use std::{panic::AssertUnwindSafe, pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use roadstead_model::api::{
    agent::WorkVersion,
    health::{Health, HealthState, unknown},
};
use tokio::{
    sync::{OnceCell, SemaphorePermit},
    time::{Instant, timeout, timeout_at},
};

use super::{
    context::{MAX_PERMIT_HOLD, ReconcileContext},
    desired::DesiredWork,
    hooks::Hooks,
    job,
    reconciler::Reconciler,
    shared::Shared,
    status,
};
use crate::{
    backoff::Backoff,
    ledger::DeletionMode,
    metrics::METERS,
    traces,
    wake::{Changed, Wake},
};

/// After this long a placeholder report is sent. The hub waits for a report on every work before it
/// trusts the cluster again, so one work behind a slow webhook must not delay that.
const PLACEHOLDER_REPORT_DELAY: Duration = Duration::from_secs(3);
/// After this long a healthy verdict is withdrawn. Such a reconcile is repairing something, and
/// notices no other change meanwhile.
const STALE_VERDICT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_PAUSE_AFTER_PANIC: Duration = Duration::from_mins(1);
/// The desired state of a spec of at least this size is kept between reconciles. That of a smaller
/// one is quick to read again.
const MIN_CACHED_SPEC_BYTES: usize = 32 * 1024;

/// What the hub last asked for.
type HubRequest = (WorkVersion, Option<DeletionMode>);

struct Worker {
    shared: Arc<Shared>,
    work: String,
    wake: Wake,
    request: Option<HubRequest>,
    /// The reconciler for the version in `request`, unless its spec could not be read.
    reconciler: Option<Box<Reconciler>>,
    desired: Option<Box<DesiredWork>>,
}

/// After a panic the work's verdict is withdrawn, and it starts again from the ledger, as it would
/// after a restart. One bad work must not take the others with it.
pub async fn run(shared: Arc<Shared>, work: String, wake: Wake) {
    shared.begun.cancelled().await;
    let mut backoff = Backoff::up_to(MAX_PAUSE_AFTER_PANIC);
    loop {
        let running = run_until_removed(shared.clone(), work.clone(), wake.clone());
        if AssertUnwindSafe(running).catch_unwind().await.is_ok() {
            return;
        }
        tracing::error!(work, "the work's task has crashed; starting it again");
        if let Some(version) = shared.ledger.read(|it| Some(it.record(&work)?.version())) {
            let message = "the agent has crashed on this work, and tries again; see its log";
            let health = Health::new(HealthState::Unknown, unknown::AGENT_ERROR, message);
            shared.outbox.withdraw(&version, health);
        }
        backoff.pause().await;
    }
}

async fn run_until_removed(shared: Arc<Shared>, work: String, wake: Wake) {
    let mut worker = Worker {
        shared,
        work,
        wake,
        request: None,
        reconciler: None,
        desired: None,
    };
    loop {
        let (shared, work) = (worker.shared.clone(), &worker.work);
        let request = shared.ledger.read(|state| {
            let record = state.record(work)?;
            Some((record.version(), record.deletion))
        });
        let permit = match request {
            None if shared.retire(work) => return,
            None => continue,
            Some(request) if worker.request.as_ref() == Some(&request) => None,
            Some((version, _)) => Box::pin(await_permit(&shared, version)).await,
        };
        match Box::pin(worker.reconcile_once(permit)).await {
            Some(next) => drop(timeout_at(next, worker.wake.notified()).await),
            None => worker.wake.notified().await,
        }
    }
}

/// Only new, edited and deleted works wait for a permit, so a flood of them delays no repair and no
/// change of health.
async fn await_permit(shared: &Shared, version: WorkVersion) -> Option<SemaphorePermit<'_>> {
    let permit = shared.change_permits.acquire();
    report_if_slow(shared, &version, permit).await.ok()
}

async fn report_if_slow<T>(
    shared: &Shared,
    version: &WorkVersion,
    step: impl Future<Output = T>,
) -> T {
    let mut step = pin!(step);
    if let Ok(result) = timeout(PLACEHOLDER_REPORT_DELAY, &mut step).await {
        return result;
    }
    let health = status::not_yet_applied("the agent is still applying it");
    shared.outbox.report_delay(version, health);
    step.await
}

impl Worker {
    /// Returns the time of the next reconcile, unless something wakes the task before then.
    async fn reconcile_once(&mut self, permit: Option<SemaphorePermit<'_>>) -> Option<Instant> {
        let changed = self.wake.take_changed();
        let record = self.shared.ledger.read(|state| {
            let record = state.record(&self.work)?;
            Some((
                record.header(),
                record.spec.clone(),
                record.deletion,
                record.hooks.clone(),
            ))
        });
        let Some((header, spec, deletion, hook_log)) = record else {
            return Some(Instant::now());
        };
        let version = &header.version;
        let last = self.request.replace((version.clone(), deletion));
        // The old reconciler is kept until this reconcile ends, so that its watches carry over to
        // the new version.
        let mut _previous = None;
        if last.is_none_or(|(last, _)| last != *version) {
            (_previous, self.desired) = (self.reconciler.take(), None);
        }
        let desired = self
            .desired
            .take()
            .map_or_else(|| DesiredWork::read(&header, &spec).map(Box::new), Ok);
        let refuse = |cause: &_| self.shared.outbox.refuse(version.clone(), cause);
        let mut desired = desired.inspect_err(refuse).ok()?;
        if desired.is_rollback() && self.reconciler.is_none() {
            let ledger = &self.shared.ledger;
            desired.past_runs =
                ledger.read(|state| Some(state.record(desired.work())?.past_runs.clone()))?;
        }
        let new_reconciler = || Box::new(Reconciler::new(&desired, Hooks::new(&desired, hook_log)));
        let reconciler = self.reconciler.get_or_insert_with(new_reconciler);
        let ctx = ReconcileContext {
            shared: &self.shared,
            desired: &desired,
            rules: job::object_rules(&desired),
            deletion,
            wake: &self.wake,
            began: Instant::now(),
            namespace_created: OnceCell::new(),
            owners_of_data: Default::default(),
            requeue_time: Default::default(),
        };
        run_reconciler(reconciler, &ctx, changed, permit).await;
        let next = ctx.requeue_time.into_inner();
        self.desired = (spec.len() >= MIN_CACHED_SPEC_BYTES).then_some(desired);
        next
    }
}

async fn run_reconciler(
    reconciler: &mut Reconciler,
    ctx: &ReconcileContext<'_>,
    changed: Changed,
    permit: Option<SemaphorePermit<'_>>,
) {
    let (shared, version) = (ctx.shared, &ctx.desired.version);
    let mut span = traces::of_reconcile(version);
    let mut reconciling = Box::pin(span.scope(reconciler.run(ctx, changed)));
    let releasing_permit = async move {
        if timeout(MAX_PERMIT_HOLD, &mut reconciling).await.is_err() {
            drop(permit);
            if timeout(STALE_VERDICT_TIMEOUT, &mut reconciling)
                .await
                .is_err()
            {
                let last = shared.outbox.health(version);
                if last.is_some_and(|last| last.state == HealthState::Healthy) {
                    let health = status::not_yet_applied("the agent is waiting for the API server");
                    shared.outbox.withdraw(version, health);
                }
                reconciling.await;
            }
        }
    };
    report_if_slow(shared, version, releasing_permit).await;
    let took = ctx.began.elapsed();
    METERS.reconcile_duration.observe(took.as_secs_f64());
    if span.is_recording()
        && let Some(health) = shared.outbox.health(version)
    {
        traces::conclude(&mut span, &health);
    }
}
