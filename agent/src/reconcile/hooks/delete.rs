//! Runs a deleted work's `pre-delete` and `post-delete` hooks, each phase until a deadline. The
//! reconciler calls it before and after it removes the other objects.

use jiff::Timestamp;
use roadstead_model::{
    api::health::{Health, HealthState},
    health::probes::cause,
    kubernetes::helm::{HookPhase, Operation},
};
use tokio::time::Instant;

use super::{Hooks, key, uninstall};
use crate::{
    ledger::{DeleteHooks, DeletionMode},
    reconcile::{
        apply::resolve::{self, ManifestState},
        context::ReconcileContext,
        failure::ReconcileError,
        status,
        write_gate::{WriteGate, blocked_reason},
    },
};

const PHASES: [HookPhase; 2] = [HookPhase::Before, HookPhase::After];

impl Hooks {
    fn progress(&mut self, phase: HookPhase) -> &mut DeleteHooks {
        match phase {
            HookPhase::Before => &mut self.log.pre_delete,
            HookPhase::After => &mut self.log.post_delete,
        }
    }

    fn is_pending(&self, ctx: &ReconcileContext, phase: HookPhase) -> bool {
        let progress = match phase {
            HookPhase::Before => self.log.pre_delete,
            HookPhase::After => self.log.post_delete,
        };
        ctx.deletion == Some(DeletionMode::Delete)
            && matches!(progress, DeleteHooks::Due | DeleteHooks::RunningUntil(_))
    }

    pub fn has_post_delete_hooks(&self, ctx: &ReconcileContext) -> bool {
        self.is_pending(ctx, HookPhase::After)
    }

    /// A work that is created again during its removal takes over the log.
    pub fn forget_deletion(&mut self, ctx: &ReconcileContext) {
        if PHASES.map(|phase| std::mem::take(self.progress(phase))) == [DeleteHooks::Undecided; 2] {
            return;
        }
        for phase in PHASES {
            for (ordinal, _) in self.due(Operation::Delete, phase) {
                self.log
                    .runs
                    .remove(&key(Operation::Delete, phase, ordinal));
            }
        }
        self.save(ctx);
    }

    /// Decides which phases run, and gives their hooks ledger entries. Returns whether the ledger
    /// must be stored before they run.
    pub async fn prepare_deletion(
        &mut self,
        ctx: &ReconcileContext<'_>,
        manifest_states: &mut [ManifestState],
        entries_were_reset: bool,
    ) -> Result<bool, ReconcileError> {
        if ctx.deletion != Some(DeletionMode::Delete) {
            return Ok(false);
        }
        self.has_delete_entries &= !entries_were_reset;
        let mut undecided = Vec::from(PHASES);
        undecided.retain(|phase| {
            *self.progress(*phase) == DeleteHooks::Undecided
                && !self.due(Operation::Delete, *phase).is_empty()
        });
        if !undecided.is_empty() {
            let decision = match Box::pin(uninstall::is_uninstall(ctx)).await? {
                true => DeleteHooks::Due,
                false => DeleteHooks::Ended,
            };
            for phase in undecided {
                *self.progress(phase) = decision;
            }
            self.save(ctx);
        }
        if !PHASES.iter().any(|phase| self.is_pending(ctx, *phase)) {
            return Ok(false);
        }
        if (ctx.shared.ledger).read(|state| uninstall::application_stays(ctx, state)) {
            (self.log.pre_delete, self.log.post_delete) = (DeleteHooks::Ended, DeleteHooks::Ended);
            self.save(ctx);
            self.review_entries(ctx, manifest_states);
            return Ok(true);
        }
        let resolved_any = resolve::resolve_all(ctx, manifest_states).await;
        let must_store = resolved_any || !std::mem::replace(&mut self.has_delete_entries, true);
        if must_store {
            self.review_entries(ctx, manifest_states);
        }
        Ok(must_store)
    }

    /// Leaves wanted only the hooks that have yet to run. Their Namespaces and CRDs then stay too.
    fn review_entries(&self, ctx: &ReconcileContext, manifest_states: &mut [ManifestState]) {
        ctx.shared.ledger.edit(|state| {
            ctx.desired.review_entries(state, ctx.deletion);
            for phase in PHASES.into_iter().filter(|it| self.is_pending(ctx, *it)) {
                for (ordinal, _) in self.due(Operation::Delete, phase) {
                    if let Some(managed) = manifest_states[ordinal].managed() {
                        ctx.desired.add_entry(state, &managed.target);
                    }
                }
            }
        });
    }

    /// Returns the work's health while the removal waits for this phase. After a hook has failed it
    /// waits until the deadline, which leaves time to read the hook's logs.
    pub async fn run_on_delete(
        &mut self,
        ctx: &ReconcileContext<'_>,
        phase: HookPhase,
        manifest_states: &mut [ManifestState],
        gate: &WriteGate,
    ) -> Option<Health> {
        if !self.is_pending(ctx, phase) {
            return None;
        }
        let at_generation = |health: Health| Health {
            observed_generation: ctx.desired.version.generation,
            ..health
        };
        if let Some(health) = blocked_reason(gate) {
            return Some(at_generation(health));
        }
        let now = Timestamp::now();
        let deadline = match *self.progress(phase) {
            DeleteHooks::RunningUntil(deadline) => deadline,
            _ => now + ctx.shared.settings.delete_hook_timeout,
        };
        *self.progress(phase) = DeleteHooks::RunningUntil(deadline);
        self.save(ctx);
        if now < deadline
            && !Box::pin(self.run_phase(ctx, Operation::Delete, phase, manifest_states, gate)).await
        {
            let left = now.duration_until(deadline).unsigned_abs();
            ctx.requeue_at(Some(Instant::now() + left));
            let mut health = self.waiting_health(ctx, phase, manifest_states);
            health.message += &format!("; the removal goes on at {deadline:.0} in any case");
            return Some(at_generation(health));
        }
        if now >= deadline {
            let cause = self.waiting_health(ctx, phase, manifest_states).message;
            tracing::warn!(
                work = ctx.desired.work(),
                cause,
                "delete hooks have passed their deadline"
            );
        }
        *self.progress(phase) = DeleteHooks::Ended;
        self.save(ctx);
        self.review_entries(ctx, manifest_states);
        None
    }

    /// Describes the first hook of the phase that has not succeeded.
    fn waiting_health(
        &self,
        ctx: &ReconcileContext,
        phase: HookPhase,
        manifest_states: &mut [ManifestState],
    ) -> Health {
        let running = |message| {
            Health::new(
                HealthState::Progressing,
                cause::RUNNING_DELETE_HOOKS,
                message,
            )
        };
        for (ordinal, _) in self.due(Operation::Delete, phase) {
            let result = self.log.runs.get(&key(Operation::Delete, phase, ordinal));
            let (health, has_ended) = match result {
                Some(Some(result)) if result.state.is_good() => continue,
                Some(Some(result)) => (Some(result.clone()), true),
                _ => {
                    let status = status::of_manifest(ctx, ordinal, &mut manifest_states[ordinal]);
                    (status.map(|it| it.health), false)
                }
            };
            let hook = ctx.desired.identity(ordinal);
            return match health {
                Some(health) if has_ended || health.state == HealthState::Degraded => {
                    let message = format!("the delete hook {hook} has failed: {}", health.message);
                    Health::new(HealthState::Degraded, cause::DELETE_HOOK_FAILED, message)
                }
                _ => running(format!("waiting for the delete hook {hook}")),
            };
        }
        running("waiting for the delete hooks to be removed".into())
    }
}
