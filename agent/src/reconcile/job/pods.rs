//! Watches a job's pods, and waits for them to go.

use std::{collections::HashSet, time::Duration};

use roadstead_model::{
    api::{
        batch::{JOB_LABEL, JobRun, PodCounts, suspension},
        health::{Health, HealthState},
        work::ResourceIdentifier,
    },
    kubernetes::manifest::text,
};
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    backoff::Retry,
    kubernetes::{
        Verb, core_id,
        related::{Listing, Subscription, Topic},
    },
    reconcile::{
        context::ReconcileContext,
        object::metadata::{is_terminating, uid_of},
        prune::data,
    },
};

/// `None` until they have been listed, and an error while the cluster refuses the watch.
pub type PodListing = Option<Result<Vec<Value>, String>>;

#[derive(Default)]
pub struct Pods {
    labelled: Option<Subscription>,
    /// Opened only when the job's pods must go.
    unlabelled: Option<Vec<Subscription>>,
    force_at: Option<Instant>,
    retry: Retry,
    /// Why a pod that should go was not deleted at the latest attempt.
    failure: Option<String>,
}

fn follow(ctx: &ReconcileContext, job: &JobRun, key: &str, value: &str) -> Subscription {
    let topic = Topic::pods(&job.namespace, &[(key.into(), value.into())].into());
    ctx.shared.related.subscribe(topic, ctx.wake)
}

fn read(subscription: &Subscription) -> PodListing {
    match subscription.listing() {
        Listing::NotListed => None,
        Listing::Refused(why) => Some(Err(why)),
        Listing::Listed(pods) => Some(Ok(pods.iter().map(|pod| pod.live.parse()).collect())),
    }
}

pub fn is_active(pod: &Value) -> bool {
    PodCounts::of([pod]).active() > 0
}

impl Pods {
    /// The pods with the job's label.
    pub fn labelled(&mut self, ctx: &ReconcileContext, job: &JobRun) -> PodListing {
        if job.parts.is_empty() {
            return Some(Ok(Vec::new()));
        }
        let open = || follow(ctx, job, JOB_LABEL, &job.id);
        read(self.labelled.get_or_insert_with(open))
    }

    pub fn all(&mut self, ctx: &ReconcileContext, job: &JobRun) -> PodListing {
        let labelled = self.labelled(ctx, job);
        let unlabelled = self.unlabelled.get_or_insert_with(|| {
            let manifests =
                (0..ctx.desired.summaries().len()).map(|it| ctx.desired.manifests.parse(it));
            let labels = manifests.filter_map(|it| suspension::unlabelled_pods(&it));
            labels
                .map(|(key, value)| follow(ctx, job, key, &value))
                .collect()
        });
        let listings = unlabelled.iter().map(read).chain([labelled]);
        let lists: Result<Vec<_>, _> = listings.collect::<Option<_>>()?;
        // A TrainJob's gated pods are in two lists.
        let mut seen = HashSet::new();
        let is_first = |pod: &Value| seen.insert(uid_of(pod).to_owned());
        Some(lists.map(|lists| lists.into_iter().flatten().filter(is_first).collect()))
    }

    /// Whether the pods' grace period has ended. It starts with the first call.
    pub fn is_overdue(&mut self, ctx: &ReconcileContext, job: &JobRun) -> bool {
        let grace = Duration::from_secs(job.force_deletion_after_seconds.into());
        let force_at = *self.force_at.get_or_insert_with(|| Instant::now() + grace);
        let is_overdue = Instant::now() >= force_at;
        ctx.requeue_at((!is_overdue).then_some(force_at));
        is_overdue
    }

    /// For a job whose objects make no more pods: the health to report until its pods are known to
    /// be gone.
    ///
    /// Failed pods are deleted, or they would count against the job when it resumes.
    pub async fn remaining_pods(
        &mut self,
        ctx: &ReconcileContext<'_>,
        job: &JobRun,
    ) -> Option<Health> {
        let waiting = |message| Some(Health::new(HealthState::Progressing, "Removing", message));
        let pods = match self.all(ctx, job) {
            None => return waiting("looking for its pods".to_owned()),
            Some(Err(why)) => return Some(Health::no_probe_result(why)),
            Some(Ok(pods)) => pods,
        };
        let first = pods.iter().find(|pod| is_active(pod));
        let is_overdue = first.is_some() && self.is_overdue(ctx, job);
        let deletions = pods.iter().filter_map(|pod| {
            let (uid, has_failed) = (uid_of(pod), PodCounts::of([pod]).failed > 0);
            if is_overdue && is_active(pod) {
                Some((pod, Verb::DeleteNow { uid }))
            } else {
                (has_failed && ctx.deletion.is_none() && !is_terminating(pod))
                    .then_some((pod, Verb::Delete { uid }))
            }
        });
        let deletions: Vec<_> = deletions.collect();
        if deletions.is_empty() {
            self.failure = None;
        } else {
            self.delete(ctx, job, deletions).await;
        }
        let name = text(&first?["metadata"]["name"]);
        let message = format!("waiting for its pods to go, such as {name}");
        waiting(match &self.failure {
            Some(failure) => format!("{message}; {failure}"),
            None => message,
        })
    }

    async fn delete(
        &mut self,
        ctx: &ReconcileContext<'_>,
        job: &JobRun,
        pods: Vec<(&Value, Verb<'_>)>,
    ) {
        if self.retry.is_due() {
            self.failure = None;
            for (pod, verb) in pods {
                let id = core_id("pods", &job.namespace, text(&pod["metadata"]["name"]));
                if let Err(error) = delete_pod(ctx, &id, pod, verb).await {
                    tracing::warn!(work = ctx.desired.work(), pod = %id, %error, "cannot delete");
                    self.failure = Some(format!("cannot delete pod {}: {error}", id.name));
                }
            }
            self.retry.fail(Retry::MAX_DELAY);
        }
        ctx.requeue_at(self.retry.at);
    }
}

async fn delete_pod(
    ctx: &ReconcileContext<'_>,
    id: &ResourceIdentifier,
    pod: &Value,
    verb: Verb<'_>,
) -> Result<(), String> {
    // A deletion that has begun cannot be taken back, so finishing it loses nothing more.
    if !is_terminating(pod) {
        data::check_pod_deletion(ctx, id, uid_of(pod)).await?;
    }
    match ctx.send_as_agent(id, "v1", verb).await {
        Err(error) if !error.is_object_missing() => Err(error.to_string()),
        _ => Ok(()),
    }
}
