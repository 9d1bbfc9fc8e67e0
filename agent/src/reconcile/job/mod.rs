//! Everything that is specific to batch jobs: creating their objects, reporting on their pods, and
//! stopping and resuming them.
//!
//! The rest of the reconciler uses it in two ways. The reconciler calls the public methods of
//! [`JobReconciler`], which have no effect on other works. The worker puts [`object_rules`] in the
//! context, for the stages to consult.

mod create;
mod pods;
mod report;
mod rules;
mod stop;
mod suspend;

use std::collections::BTreeMap;

use roadstead_model::api::batch::{JobReport, JobRun};

use self::{pods::Pods, suspend::Suspender};
use super::{
    apply::resolve::ManifestState, context::ReconcileContext, desired::DesiredWork,
    write_gate::WriteGate,
};
use crate::kubernetes::related::Subscription;

pub use self::rules::object_rules;

#[derive(Default)]
pub struct JobReconciler {
    pods: Pods,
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
        create::converge(ctx, job, manifest_states, gate).await;
        if *gate == WriteGate::Open
            && !job.stop
            && !job.awaits_capacity
            && self.final_report.is_none()
        {
            self.suspender.resume(ctx, job, manifest_states).await;
        }
        true
    }
}
