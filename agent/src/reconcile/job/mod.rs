//! Everything that is specific to batch jobs: creating their objects, reporting on their pods, and
//! stopping and resuming them.
//!
//! The rest of the reconciler uses it in two ways. The reconciler calls the public methods of
//! [`JobReconciler`], which have no effect on other works. The worker puts [`object_rules`] in the
//! context, for the stages to consult.

mod create;
mod demand;
mod gate;
mod pods;
mod preflight;
mod report;
mod rules;
mod stop;
mod suspend;

use std::collections::BTreeMap;

use roadstead_model::api::batch::{JobReport, JobRun, suspension};

use self::{gate::Gate, pods::Pods, preflight::TrainJobCheck, suspend::Suspender};
use super::{
    apply::resolve::ManifestState, context::ReconcileContext, desired::DesiredWork,
    write_gate::WriteGate,
};
use crate::kubernetes::{informer::CacheEntry, related::Subscription};

pub use self::rules::object_rules;

#[derive(Default)]
pub struct JobReconciler {
    pods: Pods,
    gate: Gate,
    train_jobs: TrainJobCheck,
    /// Warnings about the custom resources that lack pods, by their UID.
    warnings: BTreeMap<String, Subscription>,
    /// The report, once nothing can change it. A finished job then needs no watch.
    final_report: Option<JobReport>,
    /// The hub has asked for a stop, and the job had not succeeded.
    stopping: bool,
    /// A stop has been interrupted to report a success.
    success_noticed: bool,
    /// The cluster has refused the job before anything that makes pods was created.
    never_had_pods: bool,
    suspender: Suspender,
}

fn job_of(desired: &DesiredWork) -> Option<&JobRun> {
    desired.spec.roadstead.job.as_ref()
}

impl JobReconciler {
    /// Whether the reconciler must call [`Self::stop`] in place of its usual stages.
    pub fn is_stopping(&self) -> bool {
        self.stopping
    }

    /// Creates the job's objects, and resumes those that a stop has suspended. Returns `false`,
    /// having done nothing, if the work is not a job.
    pub async fn apply(
        &mut self,
        ctx: &ReconcileContext<'_>,
        manifest_states: &mut [ManifestState],
        gate: &WriteGate,
    ) -> bool {
        let Some(job) = job_of(ctx.desired) else {
            return false;
        };
        let blocker = Box::pin(self.train_jobs.blocker(ctx, job)).await;
        create::converge(ctx, job, manifest_states, gate, blocker).await;
        if *gate == WriteGate::Open
            && !job.stop
            && !job.awaits_capacity
            && self.final_report.is_none()
        {
            self.suspender.resume(ctx, job, manifest_states).await;
            if let Some(Ok(pods)) = job.gate.as_ref().and_then(|_| self.pods.labelled(ctx, job)) {
                let has_progress = has_progress(ctx, job, manifest_states);
                Box::pin(self.gate.release(ctx, job, &pods, has_progress)).await;
            }
        }
        true
    }
}

/// Whether an object that makes pods records that some have finished.
fn has_progress(
    ctx: &ReconcileContext,
    job: &JobRun,
    manifest_states: &mut [ManifestState],
) -> bool {
    let objects = manifest_states
        .iter_mut()
        .filter_map(ManifestState::managed);
    objects.filter(|it| job.part(it.target.ordinal).is_some()).any(|part| {
        suspend::has_succeeded(&ctx.entry(&part.target.id))
            || matches!(part.watch.seen(), CacheEntry::Present(live) if suspension::has_progress(&live.parse()))
    })
}
