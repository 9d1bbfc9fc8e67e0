//! Builds a job's report from the state of its objects and pods.

use roadstead_model::{
    api::{
        batch::{Cause, JobRun, JobState, PodCounts, reason},
        health::{Health, HealthState},
        work::WorkStatus,
    },
    health::job::ObjectState,
    kubernetes::{builtin, manifest::text},
};
use serde_json::Value;

use super::{JobReconciler, job_of};
use crate::{
    kubernetes::{
        informer::CacheEntry,
        related::{Listing, Topic},
    },
    reconcile::{
        apply::resolve::{ManifestState, ResolveError},
        context::ReconcileContext,
    },
};

impl JobReconciler {
    /// Adds the job's report to its work's status. `None` while there is nothing to say.
    pub fn report(
        &mut self,
        ctx: &ReconcileContext,
        manifest_states: &mut [ManifestState],
        mut status: WorkStatus,
    ) -> Option<WorkStatus> {
        let Some(job) = job_of(ctx.desired) else {
            return Some(status);
        };
        let report = match &self.final_report {
            Some(report) => report.clone(),
            None => {
                let pods = self.pods.labelled(ctx, job)?;
                let objects = objects(ctx, manifest_states, &status);
                let mut report = match &pods {
                    Ok(pods) => job.report(
                        &objects,
                        pods,
                        self.latest_warning(ctx, job, manifest_states, pods),
                    ),
                    Err(_) => job.report(&objects, &[], None),
                };
                report.demand = self.gate.demand.clone().or(self.train_jobs.demand.clone());
                if let Some(cause) = &self.gate.cause
                    && report.state == JobState::Created
                    && !report.troubled
                {
                    (report.cause, report.troubled) =
                        (cause.clone(), cause.reason == reason::GATED);
                }
                let mut parts = job.parts.iter().filter_map(|it| objects.get(it.manifest));
                self.never_had_pods =
                    report.state == JobState::Refused && parts.all(|part| !part.created);
                match pods
                    .err()
                    .or_else(|| unwatched_part(ctx, job, manifest_states))
                {
                    Some(why) if !self.never_had_pods => {
                        if !status.health.state.is_outcome() {
                            status.health = Health {
                                observed_generation: status.health.observed_generation,
                                ..Health::no_probe_result(&why)
                            };
                        }
                        report.unobserved(&why)
                    }
                    _ => report,
                }
            }
        };
        if job.stop && report.state != JobState::Succeeded {
            self.stopping = true;
            ctx.wake.notify_one();
            return None;
        }
        if report.idle && matches!(report.state, JobState::Succeeded | JobState::Failed) {
            *self = Self {
                final_report: Some(report.clone()),
                ..Self::default()
            };
        }
        status.health.job = Some(Box::new(report));
        Some(status)
    }

    /// The latest warning about a custom resource that lacks pods. An operator whose pods are
    /// refused reports that only in an Event.
    fn latest_warning(
        &mut self,
        ctx: &ReconcileContext,
        job: &JobRun,
        manifest_states: &mut [ManifestState],
        pods: &[Value],
    ) -> Option<Cause> {
        let awaited = job
            .parts
            .iter()
            .fold(0, |sum, part| part.pods.saturating_add(sum));
        let lacks_pods = PodCounts::of(pods).created() < awaited;
        let custom = manifest_states
            .iter_mut()
            .filter_map(ManifestState::managed)
            .filter(|managed| {
                lacks_pods
                    && job.part(managed.target.ordinal).is_some()
                    && !builtin::is_group(&managed.target.id.group)
            });
        let entries = custom.map(|managed| ctx.entry(&managed.target.id));
        let uids = entries
            .filter(|entry| entry.outcome.is_none())
            .filter_map(|entry| entry.uid);
        let watches = uids.map(|uid| {
            let subscribe = || {
                ctx.shared
                    .related
                    .subscribe(Topic::warnings(&job.namespace, &uid), ctx.wake)
            };
            let subscription = self.warnings.remove(&uid).unwrap_or_else(subscribe);
            (uid, subscription)
        });
        self.warnings = watches.collect();
        // A warning only adds a cause, so the report does not wait for their list.
        let events = self.warnings.values().flat_map(|it| match it.listing() {
            Listing::Listed(events) => events,
            Listing::NotListed | Listing::Refused(_) => Vec::new(),
        });
        let events = events.map(|event| event.live.parse());
        let latest = events.max_by_key(|event| text(&event["lastTimestamp"]).to_owned())?;
        let [kind, name] = ["kind", "name"].map(|field| text(&latest["involvedObject"][field]));
        let message = format!(
            "{kind} {}/{name}: {}",
            job.namespace,
            text(&latest["message"])
        );
        Some(Cause::new(text(&latest["reason"]), message))
    }
}

/// Why the state of an unfinished part is not known, if the cluster refuses its watch.
fn unwatched_part(
    ctx: &ReconcileContext,
    job: &JobRun,
    manifest_states: &mut [ManifestState],
) -> Option<String> {
    manifest_states
        .iter_mut()
        .filter_map(ManifestState::managed)
        .find_map(|part| {
            job.part(part.target.ordinal)?;
            let entry = ctx.entry(&part.target.id);
            match part.watch.seen() {
                CacheEntry::Refused(why) if entry.uid.is_some() && entry.outcome.is_none() => {
                    Some(why)
                }
                _ => None,
            }
        })
}

fn objects(
    ctx: &ReconcileContext,
    manifest_states: &mut [ManifestState],
    status: &WorkStatus,
) -> Vec<ObjectState> {
    let all = manifest_states
        .iter()
        .zip(&status.resource_status.manifests)
        .zip(ctx.desired.summaries());
    all.map(|((manifest_state, manifest_status), manifest)| {
        let (created, outcome) = match manifest_state {
            ManifestState::Resolved(managed) => {
                let entry = ctx.entry(&managed.target.id);
                (
                    entry.uid.is_some(),
                    entry.outcome.map(|outcome| outcome.health),
                )
            }
            ManifestState::Unresolved(unresolved) => match &unresolved.problem {
                ResolveError::Invalid(why) => (
                    false,
                    Some(Health::new(HealthState::Failed, reason::REFUSED, why)),
                ),
                _ => (false, None),
            },
        };
        ObjectState {
            label: manifest.identity().to_string(),
            created,
            outcome,
            health: manifest_status.health.clone(),
            feedback: manifest_status.status_feedback.values.clone(),
        }
    })
    .collect()
}
