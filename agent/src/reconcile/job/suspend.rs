//! Stops a job's objects from running pods, and lets them go on again.
//!
//! An object that must be deleted is only marked as unwanted. The work's usual removal then keeps
//! what holds data, and drops the ledger's entry so that the object is created when the job
//! resumes.

use std::collections::BTreeMap;

use roadstead_model::api::{
    batch::{
        JobRun, reason,
        suspension::{self, StopAction},
    },
    health::{Health, HealthState},
    work::ResourceIdentifier,
};
use serde_json::Value;

use super::create;
use crate::{
    backoff::Retry,
    kubernetes::{
        Verb,
        informer::{CacheEntry, ObjectWatch},
    },
    ledger::{ObjectEntry, RunOutcome},
    reconcile::{
        apply::{
            managed_object::{ApplyProgress, ManagedObject},
            resolve::ManifestState,
        },
        context::ReconcileContext,
        decide,
        failure::ReconcileError,
        object::metadata::uid_of,
        prune,
    },
};

/// How far a stop has got with the objects that stay.
#[derive(Default)]
pub struct StopProgress {
    /// Why one of them may still make pods.
    pub pending: Option<Health>,
    pub has_progress: bool,
}

/// What is known of the job's pods.
#[derive(Clone, Copy)]
pub struct PodState {
    /// Their grace period has ended.
    pub is_overdue: bool,
    /// Some are seen to be active.
    pub has_pods: bool,
}

#[derive(Default)]
pub struct Suspender {
    watches: BTreeMap<ResourceIdentifier, ObjectWatch>,
    retry: Retry,
    /// Why the last try to resume failed.
    failure: Option<ReconcileError>,
}

pub fn has_succeeded(entry: &ObjectEntry) -> bool {
    (entry.outcome.as_ref()).is_some_and(|it| it.health.state == HealthState::Succeeded)
}

/// A failed object is created again when the job resumes. One that someone deleted is not, since
/// that fails the job.
fn has_failed(entry: &ObjectEntry) -> bool {
    let outcome = entry.outcome.as_ref();
    outcome.is_some_and(|it| !has_succeeded(entry) && it.health.reason != reason::VANISHED)
}

fn mark_unwanted(ctx: &ReconcileContext, id: &ResourceIdentifier) {
    ctx.update_entry(id, |entry| entry.wanted = None);
}

/// Records an outcome first, so that a restarted agent does not think that someone else deleted the
/// object.
async fn delete_instead(
    ctx: &ReconcileContext<'_>,
    id: &ResourceIdentifier,
    why: &str,
) -> Result<(), ReconcileError> {
    tracing::warn!(work = ctx.desired.work(), object = %id, why, "cannot suspend, so deleting");
    let outcome = RunOutcome {
        run: String::new(),
        health: Health::new(HealthState::Failed, "NotSuspended", why),
        feedback: Vec::new(),
        conditions: Vec::new(),
    };
    ctx.update_entry(id, |entry| entry.outcome = Some(outcome));
    ctx.store().await?;
    mark_unwanted(ctx, id);
    Ok(())
}

impl Suspender {
    /// Iterates over the ledger and not the manifests, so that an object is not missed while its
    /// kind cannot be discovered.
    pub async fn stop(
        &mut self,
        ctx: &ReconcileContext<'_>,
        job: &JobRun,
        pod_state: PodState,
    ) -> StopProgress {
        let entries = ctx.shared.ledger.read(|state| {
            let entries = state.record(ctx.desired.work()).into_iter();
            let entries = entries.flat_map(|record| &record.entries);
            let wanted = entries.filter(|(_, entry)| entry.wanted.is_some());
            Vec::from_iter(wanted.map(|(id, entry)| (id.clone(), ObjectEntry::clone(entry))))
        });
        let (mut all, mut must_poll) = (StopProgress::default(), false);
        for (id, entry) in &entries {
            let one = self.stop_one(ctx, job, id, entry, pod_state).await;
            let is_watched = |watch: &ObjectWatch| matches!(watch.seen(), CacheEntry::Present(_));
            let one = one.unwrap_or_else(|failure| {
                must_poll = true;
                let object = prune::identity(id, entry);
                let message = format!("cannot stop {object}: {}", failure.message);
                StopProgress {
                    pending: Some(ReconcileError { message, ..failure }.health("SuspendFailed")),
                    has_progress: false,
                }
            });
            must_poll |= one.pending.is_some() && !self.watches.get(id).is_some_and(is_watched);
            all.pending = all.pending.or(one.pending);
            all.has_progress |= one.has_progress || has_succeeded(entry);
        }
        match must_poll {
            true => self.retry.fail(Retry::MAX_DELAY),
            false => self.retry.clear(),
        }
        ctx.requeue_at(self.retry.at);
        all
    }

    async fn stop_one(
        &mut self,
        ctx: &ReconcileContext<'_>,
        job: &JobRun,
        id: &ResourceIdentifier,
        entry: &ObjectEntry,
        pod_state: PodState,
    ) -> Result<StopProgress, ReconcileError> {
        let found = ctx.desired.summaries().iter().position(|manifest| {
            let identity = manifest.identity();
            identity.is(&id.group, &entry.kind) && identity.name == id.name
        });
        let Some(ordinal) = found else {
            return Ok(StopProgress::default());
        };
        let bytes = ctx.desired.summaries()[ordinal].parsed_bytes;
        let _memory = ctx.shared.removal_memory.reserve(bytes).await;
        let manifest = &ctx.desired.manifests.parse(ordinal);
        let treatment = match job.asks_for_capacity(ordinal) || has_failed(entry) {
            true => StopAction::Delete,
            false => {
                suspension::stop_action(manifest, job.part(ordinal).is_some(), has_succeeded(entry))
            }
        };
        match treatment {
            StopAction::Leave => {}
            StopAction::Delete => mark_unwanted(ctx, id),
            StopAction::DeleteFinished if !pod_state.has_pods => {}
            StopAction::DeleteFinished => {
                ctx.store().await?;
                if let Some((live, version)) = self.find(ctx, id, entry).await? {
                    prune::delete(ctx, id, &version, &live).await?;
                }
            }
            StopAction::Suspend => return self.suspend(ctx, id, entry, manifest, pod_state).await,
        }
        Ok(StopProgress::default())
    }

    /// The live object, if it is the job's.
    async fn find(
        &mut self,
        ctx: &ReconcileContext<'_>,
        id: &ResourceIdentifier,
        entry: &ObjectEntry,
    ) -> Result<Option<(Value, String)>, ReconcileError> {
        let watch = self.watches.entry(id.clone()).or_insert_with(|| {
            let query = ctx.our_objects(id, &entry.version, &entry.kind);
            (ctx.shared.informer).follow(query, &id.namespace, &id.name, ctx.wake)
        });
        let found = prune::find(ctx, id, watch).await?;
        Ok(found.filter(|(live, _)| decide::is_ours(entry, live, ctx.agent())))
    }

    async fn suspend(
        &mut self,
        ctx: &ReconcileContext<'_>,
        id: &ResourceIdentifier,
        entry: &ObjectEntry,
        manifest: &Value,
        pod_state: PodState,
    ) -> Result<StopProgress, ReconcileError> {
        let deleted = |why| async move {
            delete_instead(ctx, id, why).await?;
            Ok(StopProgress::default())
        };
        let Some((mut live, version)) = self.find(ctx, id, entry).await? else {
            return Ok(StopProgress::default());
        };
        if ctx.is_superseded() {
            return Err(ReconcileError::new("the work has changed"));
        }
        if !suspension::is_suspended(manifest, &live) {
            let verb = Verb::MergePatch {
                body: &suspension::suspend_patch(manifest, uid_of(&live)),
                manager: "roadstead-agent",
            };
            live = match ctx.send_as_agent(id, &version, verb).await {
                Ok(reply) => reply.object,
                Err(error) if pod_state.is_overdue && create::is_refusal(&error) => {
                    return deleted("the cluster keeps refusing its suspension").await;
                }
                Err(error) => return Err(ReconcileError::of_call(id, &error)),
            };
            if !suspension::is_suspended(manifest, &live) {
                return deleted("this cluster's version of its kind cannot be suspended").await;
            }
            if let Some(watch) = self.watches.get(id) {
                watch.record_write(live.clone());
            }
        }
        let is_acknowledged = suspension::is_acknowledged(&live);
        if !is_acknowledged && pod_state.is_overdue && pod_state.has_pods {
            return deleted("its controller does not act on its suspension").await;
        }
        let object = prune::identity(id, entry);
        let message = format!("waiting for the controller of {object} to suspend it");
        Ok(StopProgress {
            pending: (!is_acknowledged && !pod_state.is_overdue)
                .then(|| Health::new(HealthState::Progressing, "Suspending", message)),
            has_progress: suspension::has_progress(&live),
        })
    }

    /// Resumes nothing until all of the job's objects exist, so that it starts whole.
    pub async fn resume(
        &mut self,
        ctx: &ReconcileContext<'_>,
        job: &JobRun,
        manifest_states: &mut [ManifestState],
    ) {
        let count = manifest_states.len();
        let mut all: Vec<_> = manifest_states
            .iter_mut()
            .filter_map(ManifestState::managed)
            .collect();
        let is_ready = |managed: &&mut ManagedObject| {
            let entry = ctx.entry(&managed.target.id);
            job.asks_for_capacity(managed.target.ordinal)
                || has_succeeded(&entry)
                || (managed.progress == ApplyProgress::Settled && entry.outcome.is_none())
        };
        if all.len() < count || !all.iter().all(is_ready) {
            return;
        }
        all.retain(|managed| managed.progress == ApplyProgress::Settled);
        let is_due = self.retry.is_due();
        for managed in all {
            let CacheEntry::Present(live) = managed.watch.seen() else {
                continue;
            };
            let target = &managed.target;
            let patch = suspension::resume_patch(
                &ctx.desired.manifests.parse(target.ordinal),
                &live.parse(),
            );
            let Some(patch) = patch else {
                continue;
            };
            if is_due && !ctx.is_superseded() {
                let verb = Verb::MergePatch {
                    body: &patch,
                    manager: "roadstead-agent",
                };
                match ctx.send_as_agent(&target.id, &target.version, verb).await {
                    Ok(reply) => {
                        managed.watch.record_write(reply.object);
                        continue;
                    }
                    Err(error) => self.failure = Some(ReconcileError::of_call(&target.id, &error)),
                }
                self.retry.fail(Retry::MAX_DELAY);
            }
            if let Some(failure) = &self.failure {
                managed.progress = ApplyProgress::Failed(failure.clone());
            }
            return ctx.requeue_at(self.retry.at);
        }
    }
}
