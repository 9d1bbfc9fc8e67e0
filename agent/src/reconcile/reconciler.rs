//! Runs the stages of one reconcile of one work, in order: resolve the manifests, store the ledger
//! entries, run hooks and apply, prune, and report. A work that is being removed is finalized
//! instead. The worker calls it.

use std::collections::BTreeMap;

use futures::{StreamExt, stream};
use roadstead_model::{
    api::{health::Health, work::WorkStatus},
    health::work_status,
    kubernetes::{
        helm::{HookPhase, Operation},
        manifest::Identity,
    },
};

use super::{
    apply::{
        managed_object::{ApplyProgress, ManagedObject},
        resolve::{self, ManifestState},
    },
    context::{MAX_CONCURRENT_OBJECTS, ReconcileContext},
    desired::DesiredWork,
    hooks::Hooks,
    job::JobReconciler,
    own_webhooks,
    prune::{Pruner, RemainingObject, removal_health},
    recovery,
    status::{self, work::deleting_status},
    steady::SteadyWork,
    waves::{self, UnreadyWave},
    work_report::WorkReport,
    write_gate::{WriteAhead, WriteGate, blocked_reason},
};
use crate::{
    ledger::{DeletionMode, is_container},
    wake::Changed,
};

pub struct Reconciler {
    manifest_states: Vec<ManifestState>,
    hooks: Hooks,
    pruner: Pruner,
    job: JobReconciler,
    /// The deletion mode for which the ledger entries were last reviewed.
    reviewed: Option<Option<DeletionMode>>,
    write_ahead: WriteAhead,
    /// Whether the last reconcile left nothing that depends on more than one object.
    is_steady: bool,
    steady: Option<SteadyWork>,
}

impl Reconciler {
    pub fn new(desired: &DesiredWork, hooks: Hooks) -> Self {
        Self {
            manifest_states: desired
                .summaries()
                .iter()
                .map(|_| ManifestState::Unresolved(Default::default()))
                .collect(),
            hooks,
            pruner: Pruner::default(),
            job: JobReconciler::default(),
            reviewed: None,
            write_ahead: WriteAhead::default(),
            is_steady: false,
            steady: None,
        }
    }

    pub async fn run(&mut self, ctx: &ReconcileContext<'_>, changed: Changed) {
        if let (Some(steady), Changed::Objects(changed)) = (self.steady.take(), changed) {
            self.steady = steady
                .update(ctx, &mut self.manifest_states, &changed)
                .await;
        }
        if self.steady.is_none() {
            Box::pin(self.run_stages(ctx)).await;
        }
    }

    async fn run_stages(&mut self, ctx: &ReconcileContext<'_>) {
        self.is_steady = false;
        let (probes, _) = ctx.shared.outbox.probes();
        let deletion = ctx.deletion;
        if self.reviewed.replace(deletion) != Some(deletion) {
            ctx.shared
                .ledger
                .edit(|state| ctx.desired.review_entries(state, deletion));
            self.write_ahead.invalidate();
        }
        let status = match ctx.deletion {
            None if self.job.is_stopping() => {
                self.job
                    .stop(
                        ctx,
                        &mut self.manifest_states,
                        &mut self.write_ahead,
                        &mut self.pruner,
                    )
                    .await
            }
            None => self.reconcile(ctx).await,
            Some(_) => self.finalize(ctx).await,
        };
        // Read first, so that a change during the following lines counts as one after the report.
        let record = ctx.record_version();
        let Some(mut status) = status.filter(|_| !ctx.is_superseded()) else {
            return;
        };
        if deletion.is_none() {
            status.recovery = recovery::facts_for_hub(ctx);
        }
        let room = work_status::fit_status(&mut status);
        let report = WorkReport::new(ctx.desired.version.clone(), status);
        let report = ctx.shared.outbox.publish(report, probes);
        if let (true, Some(record), Some(room)) = (self.is_steady, record, room) {
            self.steady = Some(SteadyWork {
                report,
                probes,
                record,
                room,
                requeue_time: *ctx.requeue_time.lock(),
                groups: None,
            });
        }
    }

    async fn reconcile(&mut self, ctx: &ReconcileContext<'_>) -> Option<WorkStatus> {
        self.hooks.forget_deletion(ctx);
        if resolve::resolve_all(ctx, &mut self.manifest_states).await {
            self.write_ahead.invalidate();
            ctx.shared.kept.review();
        }
        let mut gate = self.write_ahead.gate(ctx).await;
        // As with Helm, hooks can count on the namespaces and CRDs.
        self.converge(ctx, &gate, |it| is_container(&it.target.id))
            .await;
        if !self
            .hooks
            .run(ctx, HookPhase::Before, &mut self.manifest_states, &gate)
            .await
            && gate == WriteGate::Open
        {
            gate = WriteGate::AwaitingHooks;
        }
        let is_job = self.job.apply(ctx, &mut self.manifest_states, &gate).await;
        let wave = match is_job {
            true => None,
            false => self.converge_waves(ctx, &gate).await,
        };
        if let Some(wave) = &wave {
            gate = WriteGate::AwaitingWave(wave.clone());
        }
        let never_applied = self.never_applied(ctx);
        let remaining = self
            .pruner
            .run(ctx, blocked_reason(&gate), &never_applied)
            .await;
        if gate == WriteGate::AwaitingHooks {
            own_webhooks::unblock_hooks(ctx, &mut self.manifest_states, &mut self.pruner).await;
        }
        let unapplied = self.unapplied(ctx);
        let may_go_on = gate == WriteGate::Open
            && own_webhooks::block_all(&mut self.manifest_states, &unapplied);
        let after = if may_go_on || gate == WriteGate::Suspended {
            gate.clone()
        } else {
            WriteGate::AwaitingHooks
        };
        let hooks_have_run = self
            .hooks
            .run(ctx, HookPhase::After, &mut self.manifest_states, &after)
            .await;
        if hooks_have_run && may_go_on && unapplied.is_empty() {
            self.hooks.mark_installed(ctx);
        }
        // `post-` hooks may have replaced or deleted the object of an ordinary manifest.
        let shares_names = (ctx.desired.summaries().iter()).any(|it| it.shared_name.is_some());
        if shares_names && !is_job && wave.is_none() {
            self.converge_waves(ctx, &gate).await;
        }
        self.is_steady =
            gate == WriteGate::Open && hooks_have_run && !is_job && remaining.is_empty();
        let status = self.status(ctx, &remaining, wave.as_ref())?;
        let mut status = self.job.report(ctx, &mut self.manifest_states, status)?;
        // A crash would lose this generation, so it cannot be reported as healthy yet.
        if let WriteGate::Blocked(cause) = gate {
            status.health = Health {
                observed_generation: ctx.desired.version.generation,
                ..cause.health("LedgerNotStored")
            };
        }
        Some(status)
    }

    /// The positions of the ordinary manifests that `post-` hooks still wait for.
    fn unapplied(&mut self, ctx: &ReconcileContext) -> Vec<usize> {
        let manifests = self.manifest_states.iter_mut().enumerate();
        let unapplied = manifests.filter_map(|(ordinal, manifest_state)| {
            let is_applied = manifest_state.managed().is_some_and(|managed| {
                matches!(
                    managed.progress,
                    ApplyProgress::Settled | ApplyProgress::Finished
                )
            });
            let is_left_to_hooks =
                ctx.desired.hook(ordinal).is_some() || self.hooks.is_using(ordinal);
            (!is_applied && !is_left_to_hooks).then_some(ordinal)
        });
        unapplied.collect()
    }

    /// The manifests that have never been applied, because they have failed or waited from the
    /// start.
    fn never_applied<'a>(&mut self, ctx: &ReconcileContext<'a>) -> Vec<Identity<'a>> {
        let manifests = self.manifest_states.iter_mut().zip(ctx.desired.summaries());
        let never_applied = manifests.filter_map(|(manifest_state, manifest)| {
            let was_applied = manifest_state.managed().is_some_and(|managed| {
                matches!(
                    managed.progress,
                    ApplyProgress::Settled | ApplyProgress::Finished
                ) || ctx.entry(&managed.target.id).uid.is_some()
            });
            (!was_applied && manifest.hook.is_none()).then(|| manifest.identity())
        });
        never_applied.collect()
    }

    /// Applies all but the Namespaces and CRDs. Returns the wave that changes wait for, if any do.
    async fn converge_waves(
        &mut self,
        ctx: &ReconcileContext<'_>,
        gate: &WriteGate,
    ) -> Option<UnreadyWave> {
        let (mut waves, mut unready) = (waves::of(ctx.desired), None::<UnreadyWave>);
        while let Some((number, ordinals)) = waves.pop_first() {
            let gate = unready
                .clone()
                .map_or_else(|| gate.clone(), WriteGate::AwaitingWave);
            let is_in_wave = |it: &ManagedObject| {
                ctx.desired.summaries()[it.target.ordinal].wave == number
                    && !is_container(&it.target.id)
            };
            self.converge(ctx, &gate, is_in_wave).await;
            if gate == WriteGate::Open && !waves.is_empty() {
                unready = UnreadyWave::find(ctx, number, &ordinals, &mut self.manifest_states);
            }
        }
        unready.filter(|it| it.holds_any(ctx.desired, &mut self.manifest_states))
    }

    /// Applies some of the objects, one rank at a time. Hooks are left out.
    async fn converge(
        &mut self,
        ctx: &ReconcileContext<'_>,
        gate: &WriteGate,
        is_chosen: impl Fn(&ManagedObject) -> bool,
    ) {
        let mut ranks: BTreeMap<_, Vec<&mut ManagedObject>> = BTreeMap::new();
        for managed in self
            .manifest_states
            .iter_mut()
            .filter_map(ManifestState::managed)
        {
            let ordinal = managed.target.ordinal;
            if !is_chosen(managed) || ctx.desired.hook(ordinal).is_some() {
                continue;
            }
            if self.hooks.is_using(ordinal) && !is_container(&managed.target.id) {
                managed.progress = ApplyProgress::WaitingForHooks;
            } else {
                ranks
                    .entry(ctx.desired.rank(ordinal))
                    .or_default()
                    .push(managed);
            }
        }
        for objects in ranks.into_values() {
            let steps: Vec<_> = objects
                .into_iter()
                .map(|managed| Box::pin(managed.converge(ctx, gate)))
                .collect();
            stream::iter(steps)
                .buffer_unordered(MAX_CONCURRENT_OBJECTS)
                .count()
                .await;
        }
    }

    fn status(
        &mut self,
        ctx: &ReconcileContext,
        remaining: &[RemainingObject],
        wave: Option<&UnreadyWave>,
    ) -> Option<WorkStatus> {
        let manifests =
            self.manifest_states
                .iter_mut()
                .enumerate()
                .map(|(ordinal, manifest_state)| {
                    let own_wave = ctx.desired.summaries()[ordinal].wave;
                    let wave = wave.filter(|it| it.may_install_kind_of(own_wave, manifest_state));
                    match (
                        self.hooks.idle_health(ctx.desired, ordinal, manifest_state),
                        wave,
                    ) {
                        (Some(health), _) => {
                            status::of_idle_hook(ctx, ordinal, manifest_state, health)
                        }
                        (None, Some(wave)) => {
                            status::of_later_wave(ctx, ordinal, manifest_state, wave.waiting())
                        }
                        (None, None) => status::of_manifest(ctx, ordinal, manifest_state),
                    }
                });
        Some(status::work::summarize(
            ctx,
            manifests.collect::<Option<_>>()?,
            remaining,
        ))
    }

    async fn finalize(&mut self, ctx: &ReconcileContext<'_>) -> Option<WorkStatus> {
        let (version, ledger) = (&ctx.desired.version, &ctx.shared.ledger);
        self.manifest_states
            .iter_mut()
            .filter_map(ManifestState::managed)
            .filter(|managed| {
                let hook = ctx.desired.hook(managed.target.ordinal);
                !hook.is_some_and(|hook| hook.runs_on(Operation::Delete))
            })
            .for_each(|managed| managed.evaluator.clear());
        let prepared = async {
            let added = recovery::add_entries_for_removal(ctx).await?;
            (self
                .hooks
                .prepare_deletion(ctx, &mut self.manifest_states, added))
            .await
        };
        match prepared.await {
            Ok(true) => self.write_ahead.invalidate(),
            Ok(false) => {}
            Err(failure) => {
                self.write_ahead.retry_later(ctx);
                let health = Health {
                    observed_generation: version.generation,
                    ..failure.health("RemovalFailed")
                };
                return Some(deleting_status(health, Vec::new()));
            }
        }
        let gate = match self.write_ahead.gate(ctx).await {
            // A record that is too large to store must still be removable. After a crash, the hub
            // sends the removal again.
            WriteGate::Blocked(_) if ledger.is_refused(&version.name) => WriteGate::Open,
            gate => gate,
        };
        let (hooks, states) = (&mut self.hooks, &mut self.manifest_states);
        if let Some(health) = hooks
            .run_on_delete(ctx, HookPhase::Before, states, &gate)
            .await
        {
            return Some(deleting_status(health, Vec::new()));
        }
        let mut remaining = self.pruner.run(ctx, blocked_reason(&gate), &[]).await;
        if remaining.is_empty() && hooks.has_post_delete_hooks(ctx) {
            if let Some(health) = hooks
                .run_on_delete(ctx, HookPhase::After, states, &gate)
                .await
            {
                return Some(deleting_status(health, Vec::new()));
            }
            remaining = self.pruner.run(ctx, blocked_reason(&gate), &[]).await;
        }
        if remaining.is_empty()
            && ctx.deletion == Some(DeletionMode::Delete)
            && let Some(status) = self.job.await_pods(ctx).await
        {
            return Some(status);
        }
        if ledger.edit(|state| state.forget(&version.name, &version.uid)) {
            // If this fails and the agent crashes, the work comes back already marked for removal,
            // and is finalized again.
            let _ = ctx.store().await;
            ctx.shared.outbox.removed(&version.name, &version.uid);
            ctx.wake.notify_one();
            return None;
        }
        let health = removal_health(&remaining, remaining.first()?, version.generation);
        Some(deleting_status(health, remaining))
    }
}
