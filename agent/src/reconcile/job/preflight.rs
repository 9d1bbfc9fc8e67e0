//! The checks before a job's first object is created: that what its pods need is on this cluster,
//! and that a TrainJob is within its reservation. `create` acts on them.

use roadstead_model::api::batch::{JobRun, Resources, dependencies, train_job};

use super::demand;
use crate::{
    backoff::Retry,
    kubernetes::{Verb, core_id},
    reconcile::{context::ReconcileContext, failure::ReconcileError},
};

fn has_created(ctx: &ReconcileContext, is_meant: impl Fn(&str) -> bool) -> bool {
    ctx.shared.ledger.read(|state| {
        let mut entries = state
            .record(ctx.desired.work())
            .into_iter()
            .flat_map(|it| &it.entries);
        entries.any(|(_, entry)| entry.uid.is_some() && is_meant(&entry.kind))
    })
}

/// A claim, Secret or ConfigMap that the job's pods need and this cluster lacks.
///
/// A job that asks an autoscaler for nodes is not checked, since its work gets its own objects later.
pub async fn missing_dependency(
    ctx: &ReconcileContext<'_>,
    job: &JobRun,
) -> Result<Option<String>, ReconcileError> {
    if job.request.is_some() || has_created(ctx, |_| true) {
        return Ok(None);
    }
    let objects = (0..ctx.desired.summaries().len()).map(|it| ctx.desired.manifests.parse(it));
    for (kind, name) in dependencies::of(objects) {
        let id = core_id(&format!("{}s", kind.to_lowercase()), &job.namespace, &name);
        match ctx.send_as_agent(&id, "v1", Verb::GetMetadata).await {
            Err(error) if error.is_not_found() => {
                return Ok(Some(format!(
                    "its pods need the {kind} {name}, which this cluster does not have"
                )));
            }
            Err(error) if error.is_unanswered() => {
                return Err(ReconcileError::of_call(&id, &error));
            }
            // An agent that may not read it leaves the question to the kubelet.
            _ => {}
        }
    }
    Ok(None)
}

#[derive(Default)]
pub struct TrainJobCheck {
    outcome: Option<Result<Resources, String>>,
    retry: Retry,
    /// What the TrainJobs request, if that is more than the job has reserved.
    pub demand: Option<Resources>,
}

impl TrainJobCheck {
    /// Why the job's objects must not be created yet.
    pub async fn blocker(&mut self, ctx: &ReconcileContext<'_>, job: &JobRun) -> Option<String> {
        let limit = &job.gate.as_ref().filter(|it| !it.limit.is_empty())?.limit;
        let mut manifests = ctx.desired.summaries().iter();
        if !manifests.any(|it| it.identity().is(train_job::GROUP, "TrainJob"))
            || has_created(ctx, |kind| kind == "TrainJob")
        {
            return None;
        }
        if !matches!(self.outcome, Some(Ok(_))) && self.retry.is_due() {
            match self.outcome.insert(demand::of_train_jobs(ctx, job).await) {
                Ok(_) => self.retry.clear(),
                Err(_) => self.retry.fail(Retry::MAX_DELAY),
            }
        }
        ctx.requeue_at(self.retry.at);
        match self.outcome.as_ref()? {
            Err(why) => Some(format!(
                "not created, because its pods cannot be counted: {why}"
            )),
            Ok(demand) if limit.iter().all(|(name, most)| demand.get(name) <= most) => None,
            Ok(demand) => {
                self.demand = Some(demand.clone());
                Some(format!(
                    "waiting for quota, since with its runtime it requests {demand}"
                ))
            }
        }
    }
}
