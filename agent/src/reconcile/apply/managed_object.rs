//! Keeps one object as its work describes it, and tracks the progress of that. The reconciler,
//! hooks and jobs all apply objects through it.

use std::sync::Arc;

use roadstead_model::api::work::StrategyType;
use serde_json::Value;
use tokio::{sync::SemaphorePermit, time::Instant};

use super::{flapping::FlapDetector, stuck_pod::StuckPodRemover, write::Writer};
use crate::{
    backoff::Retry,
    kubernetes::informer::{CacheEntry, ObjectWatch},
    ledger::RunOutcome,
    reconcile::{
        context::{Creation, ReconcileContext},
        decide::{self, ApplyAction, ObservedState},
        desired::Target,
        evaluate::{
            evaluator::{Evaluation, HealthEvaluator},
            executor_check::ExecutorReadCheck,
        },
        failure::{ReconcileError, WriteError},
        object::{managed_fields, metadata},
        waves::UnreadyWave,
        write_gate::WriteGate,
    },
};

#[derive(Debug, Clone, PartialEq)]
pub enum ApplyProgress {
    /// Nothing can be said until the watch has listed.
    Unobserved,
    Settled,
    Finished,
    Terminating,
    WaitingForHooks,
    WaitingForWave(UnreadyWave),
    /// A write is due and has been suspended.
    WritesSuspended,
    Failed(ReconcileError),
}

pub struct ManagedObject {
    pub target: Target,
    pub watch: ObjectWatch,
    pub progress: ApplyProgress,
    pub retry: Retry,
    pub flapping: FlapDetector,
    pub evaluator: HealthEvaluator,
    pub read_check: ExecutorReadCheck,
    pub stuck_pods: StuckPodRemover,
}

impl ManagedObject {
    pub fn new(ctx: &ReconcileContext, target: Target) -> Self {
        let (id, informer) = (&target.id, &ctx.shared.informer);
        let query = ctx.our_objects(id, &target.version, &target.kind);
        let wake = ctx.wake.for_object(target.ordinal);
        Self {
            watch: match target.strategy {
                StrategyType::ReadOnly => {
                    informer.follow_unlabelled(query, &id.namespace, &id.name, &wake)
                }
                _ => informer.follow(query, &id.namespace, &id.name, &wake),
            },
            progress: ApplyProgress::Unobserved,
            retry: Retry::default(),
            flapping: FlapDetector::default(),
            evaluator: HealthEvaluator::default(),
            read_check: ExecutorReadCheck::default(),
            stuck_pods: StuckPodRemover::default(),
            target,
        }
    }

    /// Evaluates the cached object, and records its outcome in the ledger as soon as it has one.
    pub fn observe(&mut self, ctx: &ReconcileContext) -> (CacheEntry, Option<Arc<Evaluation>>) {
        let mut seen = self.watch.seen();

        if let CacheEntry::Present(live) | CacheEntry::Absent { last: Some(live) } = &seen
            && !ctx.rules.recognizes(ctx, &self.target.id, &live.uid)
        {
            seen = CacheEntry::Absent { last: None };
        }
        let (CacheEntry::Present(live) | CacheEntry::Absent { last: Some(live) }) = &seen else {
            self.evaluator.clear();
            return (seen, None);
        };
        let evaluation = self.evaluator.evaluate(ctx, &self.target, live);
        // A pod that is deleted ends as Failed, which does not tell how it would otherwise have
        // ended.
        let was_cut_short = evaluation.summary.terminating && self.target.kind == "Pod";
        ctx.update_entry(&self.target.id, |entry| {
            let is_this_run = entry.uid.as_ref() == Some(&live.uid)
                && entry
                    .written
                    .as_ref()
                    .is_some_and(|written| written.run == self.target.run_digest);
            if is_this_run && !was_cut_short && !entry.has_final_outcome() {
                entry.outcome = evaluation.outcome.clone().map(|health| RunOutcome {
                    run: self.target.run_digest.clone(),
                    health,
                    feedback: evaluation.assessment.feedback.clone(),
                    conditions: evaluation.assessment.conditions.clone(),
                });
            }
        });
        if matches!(seen, CacheEntry::Absent { .. }) {
            self.evaluator.clear();
            return (seen, None);
        }
        (seen, Some(evaluation))
    }

    pub async fn converge(&mut self, ctx: &ReconcileContext<'_>, gate: &WriteGate) {
        match self.target.strategy {
            StrategyType::ReadOnly => self.progress = ApplyProgress::Settled,
            _ => self.apply_if_needed(ctx, gate).await,
        }
        if !matches!(self.progress, ApplyProgress::Failed(_)) {
            self.read_check
                .renew(ctx, &self.target, &self.watch.seen())
                .await;
        }
    }

    /// Whether [`Self::converge`] would write the object, or wait for something.
    pub fn needs_write(&mut self, ctx: &ReconcileContext) -> bool {
        self.target.strategy != StrategyType::ReadOnly
            && !matches!(
                self.next_action(ctx).0,
                ApplyAction::Settled | ApplyAction::Finished
            )
    }

    /// With what [`Self::observe`] found.
    fn next_action(
        &mut self,
        ctx: &ReconcileContext,
    ) -> (ApplyAction, CacheEntry, Option<Arc<Evaluation>>) {
        let (seen, evaluation) = self.observe(ctx);
        let entry = ctx.entry(&self.target.id);
        let observed = match (&seen, &evaluation) {
            (_, Some(evaluation)) => ObservedState::Present(evaluation.summary.clone()),
            (CacheEntry::Absent { last }, _) => ObservedState::Absent {
                witnessed: last
                    .as_ref()
                    .is_some_and(|last| entry.uid.as_ref() == Some(&last.uid)),
            },
            (CacheEntry::Refused(_), _) => ObservedState::Refused,
            _ => ObservedState::NotListed,
        };
        let action = decide::next_action(&self.target, &entry, &observed);
        (action, seen, evaluation)
    }

    async fn apply_if_needed(&mut self, ctx: &ReconcileContext<'_>, gate: &WriteGate) {
        let (action, seen, evaluation) = self.next_action(ctx);
        let is_suspended = *gate == WriteGate::Suspended
            || evaluation.as_ref().is_some_and(|it| it.summary.suspended);

        let is_change = matches!(action, ApplyAction::Change | ApplyAction::WriteIfPresent(_));
        self.progress = match (&action, gate) {
            (ApplyAction::AwaitWatch, _) => ApplyProgress::Unobserved,
            (ApplyAction::AwaitDeletion, _) => ApplyProgress::Terminating,
            (ApplyAction::Settled, _) => ApplyProgress::Settled,
            (ApplyAction::Finished, _) => ApplyProgress::Finished,
            (ApplyAction::StartTtl, _) if is_suspended => ApplyProgress::Finished,
            _ if is_suspended => ApplyProgress::WritesSuspended,
            (_, WriteGate::AwaitingHooks) if is_change => ApplyProgress::WaitingForHooks,
            (_, WriteGate::AwaitingWave(wave)) if is_change => {
                ApplyProgress::WaitingForWave(wave.clone())
            }
            (_, WriteGate::Blocked(cause)) if is_change => ApplyProgress::Failed(cause.clone()),
            _ => return self.act(ctx, action, seen).await,
        };
        self.retry.clear();
        let may_delete_pods = self.progress == ApplyProgress::Settled
            && *gate == WriteGate::Open
            && !is_suspended
            && self.target.strategy != StrategyType::CreateOnly;
        let evaluation = evaluation.filter(|_| may_delete_pods);
        let stuck = evaluation.as_ref().and_then(|it| it.stuck_pod.as_ref());
        let namespace = &self.target.id.namespace;
        self.stuck_pods.remove(ctx, namespace, stuck).await;
    }

    async fn act(&mut self, ctx: &ReconcileContext<'_>, action: ApplyAction, seen: CacheEntry) {
        if !self.retry.is_due() {
            return ctx.requeue_at(self.retry.at);
        }
        if action == ApplyAction::Repair
            && let Some(allowed) = self.flapping.repair_delayed_until(Instant::now())
        {
            return ctx.requeue_at(Some(allowed));
        }
        let _memory = self.reserve_memory(ctx).await;
        let live = match (seen, self.watch.seen()) {
            // During a wait for memory, someone may have suspended the object.
            (CacheEntry::Present(old), CacheEntry::Present(new)) if old.uid == new.uid => {
                Some(new.parse())
            }
            (CacheEntry::Present(live), _) => Some(live.parse()),
            _ => None,
        };
        let result = self.perform(ctx, action, live).await;
        self.record_result(ctx, result);
    }

    /// Waits until the manifest and the live object may be parsed for a write.
    pub async fn reserve_memory<'a>(
        &self,
        ctx: &ReconcileContext<'a>,
    ) -> Option<SemaphorePermit<'a>> {
        let live = match self.watch.seen() {
            CacheEntry::Present(live) => live.parsed_bytes(),
            _ => 0,
        };
        let manifest = ctx.desired.summaries()[self.target.ordinal].parsed_bytes;
        ctx.shared.write_memory.reserve(manifest.max(live)).await
    }

    async fn perform(
        &mut self,
        ctx: &ReconcileContext<'_>,
        action: ApplyAction,
        mut live: Option<Value>,
    ) -> Result<ApplyProgress, WriteError> {
        let writer = Writer {
            ctx,
            target: &self.target,
        };
        if let (ApplyAction::StartTtl, Some(live)) = (&action, &live) {
            self.watch
                .record_write(writer.start_ttl(metadata::uid_of(live)).await?);
            return Ok(ApplyProgress::Finished);
        }
        let creation = ctx
            .rules
            .create_if_missing(ctx, &self.target, &mut live)
            .await?;
        if let Creation::NotCreated = creation {
            return Ok(ApplyProgress::Finished);
        }
        if let (Creation::LeftToWriter, ApplyAction::WriteIfPresent(health)) = (creation, &action) {
            live = writer.get().await?;
            if live.is_none() {
                let outcome = RunOutcome {
                    run: self.target.run_digest.clone(),
                    health: (**health).clone(),
                    feedback: Vec::new(),
                    conditions: Vec::new(),
                };
                ctx.update_entry(&self.target.id, |entry| entry.outcome = Some(outcome));
                return Ok(ApplyProgress::Finished);
            }
        }
        let before = live
            .as_ref()
            .filter(|_| action == ApplyAction::Repair)
            .map(|live| {
                (
                    managed_fields::content_digest(live),
                    managed_fields::last_other_writer(live, &self.target.manager),
                )
            });
        let object = writer.write(live).await?;
        match before {
            // Only the fields' ownership had changed. No value was restored, so this is not
            // flapping.
            Some((content, _)) if content == managed_fields::content_digest(&object) => {}
            _ if action == ApplyAction::Repair => self.flapping.note_repair(
                Instant::now(),
                before.and_then(|(_, conflicting_manager)| conflicting_manager),
            ),
            _ => {}
        }
        self.watch.record_write(object);
        if self.target.runs_once {
            // Until its creation is stored, a crash followed by a deletion would make it run twice.
            ctx.store().await?;
        }
        Ok(ApplyProgress::Settled)
    }

    pub fn record_result(
        &mut self,
        ctx: &ReconcileContext,
        result: Result<ApplyProgress, WriteError>,
    ) {
        self.progress = match result {
            Ok(progress) => {
                self.retry.clear();
                progress
            }
            Err(WriteError::Superseded) => ApplyProgress::Unobserved,
            // The object is not in our watch, so nothing will say when the annotation goes.
            Err(WriteError::Suspended) => {
                self.retry.fail(Retry::MAX_DELAY);
                ApplyProgress::WritesSuspended
            }
            Err(WriteError::Failed(failure)) => {
                if self.retry.failures == 0 {
                    tracing::warn!(work = ctx.desired.work(), object = %self.target.id, cause = failure.message, "cannot apply");
                }
                self.retry.fail(if failure.is_permanent {
                    Retry::MAX_DELAY_IF_PERMANENT
                } else {
                    Retry::MAX_DELAY
                });
                ApplyProgress::Failed(failure)
            }
        };
        ctx.requeue_at(self.retry.at);
    }
}
