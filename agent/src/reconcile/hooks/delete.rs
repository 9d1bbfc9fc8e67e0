//! Runs a deleted work's `pre-delete` and `post-delete` hooks, each phase until a deadline. The
//! reconciler calls it before and after it removes the other objects.

use jiff::Timestamp;
use roadstead_model::{
    api::{
        health::{Health, HealthState},
        work::PropagationPolicy,
    },
    kubernetes::{
        builtin,
        helm::{HookPhase, Operation},
        workloads,
    },
};
use tokio::time::Instant;

use super::{Hooks, key};
use crate::{
    ledger::{DeleteHooks, DeletionMode, LedgerState},
    reconcile::{
        apply::resolve::{self, ManifestState},
        context::ReconcileContext,
        status,
        write_gate::{WriteGate, blocked_reason},
    },
};

const PHASES: [HookPhase; 2] = [HookPhase::Before, HookPhase::After];

/// Whether the deletion uninstalls what the work installed. A delete hook may destroy what the
/// application has stored, so none runs for one that stays: orphaned, or under another work.
fn is_uninstall(ctx: &ReconcileContext, state: &LedgerState) -> bool {
    let (desired, work) = (ctx.desired, ctx.desired.work());
    let policy = (desired.spec.delete_option.as_ref()).and_then(|it| it.propagation_policy);
    let Some(record) = state.record(work) else {
        return false;
    };
    let was_installed =
        record.hooks.installed || record.entries.values().any(|it| it.uid.is_some());
    let (staying, going): (Vec<_>, Vec<_>) = (record.entries.iter())
        .partition(|(id, _)| desired.spec.orphans(id) || !state.other_owners(work, id).is_empty());
    let keeps_a_workload = staying.iter().any(|(id, entry)| {
        builtin::is_group(&id.group) && workloads::is_long_running(&id.group, &entry.kind)
    });
    was_installed
        && !desired.is_exclusive()
        && policy != Some(PropagationPolicy::Orphan)
        && !keeps_a_workload
        && (staying.is_empty() || !going.is_empty())
}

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
    ) -> bool {
        if ctx.deletion != Some(DeletionMode::Delete) {
            return false;
        }
        for phase in PHASES {
            let has_hooks = !self.due(Operation::Delete, phase).is_empty();
            if has_hooks && *self.progress(phase) == DeleteHooks::Undecided {
                let runs = ctx.shared.ledger.read(|state| is_uninstall(ctx, state));
                *self.progress(phase) = if runs {
                    DeleteHooks::Due
                } else {
                    DeleteHooks::Ended
                };
                self.save(ctx);
            }
        }
        if !PHASES.iter().any(|phase| self.is_pending(ctx, *phase)) {
            return false;
        }
        let resolved_any = resolve::resolve_all(ctx, manifest_states).await;
        let must_store = resolved_any || !std::mem::replace(&mut self.has_delete_entries, true);
        if must_store {
            self.review_entries(ctx, manifest_states);
        }
        must_store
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
        let running =
            |message| Health::new(HealthState::Progressing, "RunningDeleteHooks", message);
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
                    Health::new(HealthState::Degraded, "DeleteHookFailed", message)
                }
                _ => running(format!("waiting for the delete hook {hook}")),
            };
        }
        running("waiting for the delete hooks to be removed".into())
    }
}
