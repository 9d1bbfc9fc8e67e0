//! Stops a job: suspends or deletes whatever runs its pods, and waits for the pods to go.

use roadstead_model::api::{
    batch::{Cause, JobReport, JobRun, JobState, Remains, RequestState},
    health::{Health, HealthState},
    work::WorkStatus,
};

use super::{
    JobReconciler, job_of, pods,
    suspend::{self, PodState, StopProgress},
};
use crate::reconcile::{
    apply::resolve::ManifestState,
    context::ReconcileContext,
    pod_releases::Scheduling,
    prune::{Pruner, removal_health},
    write_gate::{WriteAhead, blocked_reason},
};

impl JobReconciler {
    /// Suspends or removes whatever runs a job's pods, and keeps the rest for it to resume with.
    pub async fn stop(
        &mut self,
        ctx: &ReconcileContext<'_>,
        manifest_states: &mut [ManifestState],
        write_ahead: &mut WriteAhead,
        pruner: &mut Pruner,
    ) -> Option<WorkStatus> {
        let (job, generation) = (job_of(ctx.desired)?, ctx.desired.version.generation);
        (ctx.shared.pod_releases.lock()).update(&job.id, |_| Scheduling::Over);
        if self.notice_success(ctx, job, manifest_states) {
            return None;
        }
        if let Some(blocked_reason) = blocked_reason(&write_ahead.gate(ctx).await) {
            return Some(stop_status(ctx, Some(blocked_reason), false));
        }
        let suspension = self.suspend(ctx, job).await;
        let remaining = pruner.run(ctx, None, &[]).await;
        let removal =
            (remaining.first()).map(|worst| removal_health(&remaining, worst, generation));
        let mut left = removal.or(suspension.pending);
        if left.is_none() {
            left = self.remaining_pods(ctx).await;
        }
        if left.is_none() {
            // After a crash, what was deleted here would be taken for deleted by someone else.
            write_ahead.invalidate();
            left = blocked_reason(&write_ahead.gate(ctx).await);
        }
        Some(stop_status(ctx, left, suspension.has_progress))
    }

    /// For a work whose objects have been deleted: the status to report until its pods are gone
    /// too.
    pub async fn await_pods(&mut self, ctx: &ReconcileContext<'_>) -> Option<WorkStatus> {
        let job = job_of(ctx.desired)?;
        (ctx.shared.pod_releases.lock()).update(&job.id, |_| Scheduling::Over);
        let left = self.remaining_pods(ctx).await?;
        Some(stop_status(ctx, Some(left), false))
    }

    /// Ends the stop if the job has succeeded meanwhile, and returns whether it has.
    fn notice_success(
        &mut self,
        ctx: &ReconcileContext,
        job: &JobRun,
        manifest_states: &mut [ManifestState],
    ) -> bool {
        let mut succeeded = Vec::new();
        for managed in manifest_states
            .iter_mut()
            .filter_map(ManifestState::managed)
        {
            // Skip the objects that the stop deletes, since the deletion may change how they end.
            if ctx.entry(&managed.target.id).wanted.is_some() {
                managed.observe(ctx);
            }
            if suspend::has_succeeded(&ctx.entry(&managed.target.id)) {
                succeeded.push(managed.target.ordinal);
            }
        }
        let mut deciders = job.parts.iter().filter(|part| part.decides).peekable();
        let has_just_succeeded = !self.success_noticed
            && deciders.peek().is_some()
            && deciders.all(|part| succeeded.contains(&part.manifest));
        if has_just_succeeded {
            (self.stopping, self.success_noticed) = (false, true);
            ctx.wake.notify_one();
        }
        has_just_succeeded
    }

    async fn suspend(&mut self, ctx: &ReconcileContext<'_>, job: &JobRun) -> StopProgress {
        let pods = self.pods.all(ctx, job);
        let pod_state = PodState {
            is_overdue: self.pods.is_overdue(ctx, job),
            has_pods: matches!(pods, Some(Ok(pods)) if pods.iter().any(pods::is_active)),
        };
        self.suspender.stop(ctx, job, pod_state).await
    }

    /// For a job whose objects are gone or suspended: the health to report until its pods are known
    /// to be gone.
    async fn remaining_pods(&mut self, ctx: &ReconcileContext<'_>) -> Option<Health> {
        // Someone who has edited the work to orphan its objects wants the pods to live.
        let job = job_of(ctx.desired).filter(|_| ctx.desired.spec.delete_option.is_none())?;
        // An agent that has no permissions in the namespace can neither create the job nor list its
        // pods.
        if self.never_had_pods && matches!(self.pods.all(ctx, job), Some(Err(_))) {
            return None;
        }
        self.pods.remaining_pods(ctx, job).await
    }
}

/// The status of a job that has been asked to stop. `left` describes what has yet to be stopped.
fn stop_status(ctx: &ReconcileContext, left: Option<Health>, has_progress: bool) -> WorkStatus {
    let state = if left.is_some() {
        JobState::Stopping
    } else {
        JobState::Stopped
    };
    let stopped = || Health::new(HealthState::Suspended, "Stopped", "the job's pods are gone");
    let mut health = left.unwrap_or_else(stopped);
    health.observed_generation = ctx.desired.version.generation;
    health.job = Some(Box::new(JobReport {
        state,
        cause: Cause::from(&health),
        // A stop deletes the request, so it has to be made again.
        request: job_of(ctx.desired).and_then(|job| job.request.map(|_| RequestState::Pending)),
        unobserved: health.state == HealthState::Unknown,
        keeps_data: true,
        remains: match has_progress {
            true => Remains::Progress,
            false => Remains::Objects,
        },
        ..JobReport::default()
    }));
    WorkStatus {
        health,
        ..WorkStatus::default()
    }
}
