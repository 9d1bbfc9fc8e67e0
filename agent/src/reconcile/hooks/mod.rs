//! Runs a work's Helm and Argo CD hooks: one at a time, by weight, and once for each set of
//! manifests. The reconciler calls it before and after it applies or removes the other objects.

mod delete;
mod release;
mod remove;
mod uninstall;

use std::collections::BTreeSet;

use roadstead_model::{
    api::health::{Health, HealthState},
    kubernetes::helm::{Hook, HookPhase, Operation},
};

use super::{
    apply::{
        managed_object::{ApplyProgress, ManagedObject},
        resolve::ManifestState,
    },
    context::ReconcileContext,
    desired::DesiredWork,
    failure::ReconcileError,
    write_gate::{self, WriteGate},
};
use crate::{backoff::Retry, kubernetes::informer::CacheEntry, ledger::HookLog};

const APPLIED: &str = "HookApplied";

pub struct Hooks {
    /// With their positions in the spec, in the order in which they run.
    hooks: Vec<(usize, Hook)>,
    log: HookLog,
    release: ReleaseCheck,
    /// The positions of the ordinary manifests whose objects hooks of the same name are using, with
    /// the phase of those hooks.
    in_use: BTreeSet<(usize, HookPhase)>,
    /// Whether the ledger wants the objects of the delete hooks that have yet to run.
    has_delete_entries: bool,
}

/// The state of the check whether a new work takes over a Helm release.
enum ReleaseCheck {
    NotAsked,
    Failed(Retry),
    Answered,
}

/// A hook's key in the ledger. An install, an upgrade and a rollback never share a log.
pub fn key(operation: Operation, phase: HookPhase, ordinal: usize) -> String {
    match (operation, phase) {
        (Operation::Delete, HookPhase::Before) => format!("pre-delete/{ordinal}"),
        (Operation::Delete, HookPhase::After) => format!("post-delete/{ordinal}"),
        (_, HookPhase::Before) => format!("before/{ordinal}"),
        (_, HookPhase::After) => format!("after/{ordinal}"),
    }
}

impl Hooks {
    /// Continues `log` if it is about these manifests, and otherwise starts an install, an upgrade
    /// or a rollback.
    pub fn new(desired: &DesiredWork, mut log: HookLog) -> Self {
        let mut hooks: Vec<_> = (0..desired.summaries().len())
            .filter_map(|ordinal| Some((ordinal, desired.hook(ordinal)?.clone())))
            .collect();
        hooks.sort_by_key(|(ordinal, hook)| {
            let (rank, object) = (desired.rank(*ordinal), desired.identity(*ordinal));
            // At equal weights Helm goes by name and then by kind, and Argo CD by kind first.
            let first = hook.is_argo.then_some(rank);
            (
                hook.awaits_health,
                hook.weight,
                first,
                object.name,
                rank,
                object.kind,
            )
        });
        let workload = if hooks.is_empty() {
            String::new()
        } else {
            desired.manifests.digest().to_owned()
        };
        if log.workload != workload {
            log = HookLog {
                // A label that was left on the work says nothing about a later edit.
                rollback: desired.is_rollback() && desired.rollback != log.rollback_label,
                rollback_label: desired.rollback.clone(),
                installed: log.installed,
                workload,
                upgrade: log.installed,
                ..HookLog::default()
            };
        }
        // After a restart, ordinary objects are applied before `post-` hooks are looked at again.
        let started = hooks.iter().filter(|(ordinal, _)| {
            (log.runs).contains_key(&key(Operation::Upgrade, HookPhase::After, *ordinal))
        });
        let in_use = started.filter_map(|(ordinal, _)| desired.manifest_named_like(*ordinal));
        Self {
            in_use: in_use
                .map(|ordinary| (ordinary, HookPhase::After))
                .collect(),
            hooks,
            log,
            release: ReleaseCheck::NotAsked,
            has_delete_entries: false,
        }
    }

    /// Whether the object of this ordinary manifest must be left to a hook of the same name.
    pub fn is_using(&self, ordinal: usize) -> bool {
        let phases = (ordinal, HookPhase::Before)..=(ordinal, HookPhase::After);
        self.in_use.range(phases).next().is_some()
    }

    /// A work that was never installed has nothing to roll back, and needs its install hooks.
    fn operation(&self) -> Operation {
        match (self.log.upgrade, self.log.rollback) {
            (false, _) => Operation::Install,
            (true, false) => Operation::Upgrade,
            (true, true) => Operation::Rollback,
        }
    }

    fn save(&self, ctx: &ReconcileContext) {
        ctx.shared
            .ledger
            .edit(|state| state.set_hooks(ctx.desired.work(), &self.log));
    }

    /// From now on, a change to the manifests is an upgrade.
    pub fn mark_installed(&mut self, ctx: &ReconcileContext) {
        self.log.installed = true;
        self.save(ctx);
    }

    /// Finds out whether this is an install or an upgrade. Returns whether that is known.
    async fn check_for_release(
        &mut self,
        ctx: &ReconcileContext<'_>,
        manifest_states: &mut [ManifestState],
    ) -> bool {
        let mut retry = match &mut self.release {
            ReleaseCheck::Answered => return true,
            ReleaseCheck::Failed(retry) if !retry.is_due() => {
                ctx.requeue_at(retry.at);
                return false;
            }
            ReleaseCheck::Failed(retry) => std::mem::take(retry),
            ReleaseCheck::NotAsked => Retry::default(),
        };
        let is_open = !self.log.upgrade
            && self.log.runs.is_empty()
            && self.hooks.iter().any(|(_, hook)| hook.runs_on_release());
        let mut progress = ApplyProgress::Unobserved;
        self.release = ReleaseCheck::Answered;
        if !is_open {
            return true;
        }
        match release::exists(ctx, manifest_states).await {
            Ok(exists) => self.log.upgrade = exists,
            Err(failure) => {
                retry.fail(Retry::MAX_DELAY);
                ctx.requeue_at(retry.at);
                (self.release, progress) =
                    (ReleaseCheck::Failed(retry), ApplyProgress::Failed(failure));
            }
        }
        for (ordinal, _) in &self.hooks {
            if let Some(managed) = manifest_states[*ordinal].managed() {
                managed.progress = progress.clone();
            }
        }
        matches!(self.release, ReleaseCheck::Answered)
    }

    /// Runs the phase's hooks until one has to be waited for, or fails. Returns whether all have
    /// succeeded.
    pub async fn run(
        &mut self,
        ctx: &ReconcileContext<'_>,
        phase: HookPhase,
        manifest_states: &mut [ManifestState],
        gate: &WriteGate,
    ) -> bool {
        let is_known = match phase {
            HookPhase::Before => self.check_for_release(ctx, manifest_states).await,
            HookPhase::After => matches!(self.release, ReleaseCheck::Answered),
        };
        let operation = self.operation();
        is_known && (self.run_phase(ctx, operation, phase, manifest_states, gate)).await
    }

    fn due(&self, operation: Operation, phase: HookPhase) -> Vec<(usize, Hook)> {
        let due = (self.hooks.iter()).filter(|(_, hook)| hook.runs_in(phase, operation));
        due.cloned().collect()
    }

    async fn run_phase(
        &mut self,
        ctx: &ReconcileContext<'_>,
        operation: Operation,
        phase: HookPhase,
        manifest_states: &mut [ManifestState],
        gate: &WriteGate,
    ) -> bool {
        let mut ended = Vec::new();
        for (ordinal, hook) in self.due(operation, phase) {
            let key = key(operation, phase, ordinal);
            let has_started = self.log.runs.contains_key(&key);
            if phase == HookPhase::After
                && operation != Operation::Delete
                && hook.awaits_health
                && !has_started
                && !self.are_others_healthy(ctx, manifest_states)
            {
                return false;
            }
            let Some(managed) = manifest_states[ordinal].managed() else {
                return false;
            };
            if has_started || *gate == WriteGate::Open {
                let ordinary = ctx.desired.manifest_named_like(ordinal);
                self.in_use.extend(ordinary.map(|it| (it, phase)));
            }
            let Some(succeeded) = self.advance(ctx, &key, &hook, managed, gate).await else {
                return false;
            };
            ended.push((ordinal, hook, succeeded));
            if !succeeded {
                break;
            }
        }
        // Hooks are deleted only after the phase, since a later hook may need an earlier one, as a
        // Job needs its ServiceAccount.
        let mut are_names_free = true;
        for (ordinal, hook, succeeded) in &ended {
            let after = key(operation, HookPhase::After, *ordinal);
            let runs_again = phase == HookPhase::Before && self.log.runs.contains_key(&after);
            if let Some(managed) = manifest_states[*ordinal].managed().filter(|_| !runs_again) {
                are_names_free &= remove::clean_up(ctx, hook, *succeeded, managed, gate).await;
            }
        }
        if are_names_free {
            self.in_use.retain(|(_, used_in)| *used_in != phase);
        }
        are_names_free && ended.iter().all(|(_, _, succeeded)| *succeeded)
    }

    /// Whether the hook succeeded, once it has ended.
    async fn advance(
        &mut self,
        ctx: &ReconcileContext<'_>,
        key: &str,
        hook: &Hook,
        managed: &mut ManagedObject,
        gate: &WriteGate,
    ) -> Option<bool> {
        let id = managed.target.id.clone();
        match self.log.runs.get(key) {
            Some(Some(result)) => return Some(result.state.is_good()),
            Some(None) => {}
            None => {
                if *gate != WriteGate::Open || !remove::clear_for_run(ctx, hook, managed).await {
                    return None;
                }
                ctx.update_entry(&id, |entry| (entry.written, entry.outcome) = (None, None));
                self.log.runs.insert(key.into(), None);
                self.save(ctx);
            }
        }
        // If the start were forgotten in a crash, the hook would be deleted and run again.
        if ctx.entry(&id).written.is_none()
            && let Err(cause) = ctx.store().await
        {
            managed.record_result(ctx, Err(ReconcileError::new(cause).into()));
            return None;
        }
        managed.converge(ctx, gate).await;
        managed.observe(ctx);
        let result = match (&managed.progress, ctx.entry(&id).outcome) {
            (ApplyProgress::Settled | ApplyProgress::Finished, Some(outcome)) => outcome.health,
            (ApplyProgress::Settled, None) if !managed.target.runs_once => {
                Health::new(HealthState::Healthy, APPLIED, "the hook was applied")
            }
            _ => return None,
        };
        let succeeded = result.state.is_good();
        self.log.runs.insert(key.into(), Some(result));
        self.save(ctx);
        Some(succeeded)
    }

    /// The health of a hook that is not running, or `None` if its object's own status should be
    /// reported.
    pub fn idle_health(
        &self,
        desired: &DesiredWork,
        ordinal: usize,
        manifest_state: &ManifestState,
    ) -> Option<Health> {
        let hook = desired.hook(ordinal)?;
        let shares_its_name = desired.summaries()[ordinal].shared_name.is_some();
        if matches!(
            (&self.release, manifest_state),
            (ReleaseCheck::Failed(_), ManifestState::Resolved(_))
        ) {
            return None;
        }
        let mut health = Health::new(
            HealthState::Healthy,
            "HookNotRun",
            format!("this hook does not run on {}", self.operation().as_str()),
        );
        for phase in [HookPhase::Before, HookPhase::After]
            .into_iter()
            .filter(|phase| hook.runs_in(*phase, self.operation()))
        {
            health = match (
                self.log.runs.get(&key(self.operation(), phase, ordinal)),
                manifest_state,
            ) {
                (Some(Some(result)), ManifestState::Resolved(managed))
                    if result.reason == APPLIED
                        && !hook.delete_when_succeeded
                        && !shares_its_name
                        && matches!(managed.watch.seen(), CacheEntry::Absent { .. }) =>
                {
                    Health::no_probe_result(
                        "the hook's object has been deleted, and is made again only when the hook next runs",
                    )
                }
                (Some(Some(result)), _) if result.state.is_good() => result.clone(),
                (Some(Some(result)), _) => return Some(result.clone()),
                (None, ManifestState::Resolved(managed))
                    if !matches!(managed.progress, ApplyProgress::Failed(_)) =>
                {
                    return Some(write_gate::waiting_for_hooks());
                }
                _ => return None,
            };
        }
        Some(health)
    }

    /// Whether every ordinary object is healthy, has succeeded, or was suspended on purpose.
    fn are_others_healthy(
        &self,
        ctx: &ReconcileContext,
        manifest_states: &mut [ManifestState],
    ) -> bool {
        let mut ordinary = (manifest_states.iter_mut().enumerate()).filter(|(ordinal, _)| {
            ctx.desired.hook(*ordinal).is_none() && !self.is_using(*ordinal)
        });
        ordinary.all(|(_, manifest_state)| {
            let Some(managed) = manifest_state.managed() else {
                return false;
            };
            let (_, evaluation) = managed.observe(ctx);
            let probed = evaluation.filter(|it| !it.is_provisional);
            let ended = ctx.entry(&managed.target.id).outcome;
            (ended.map(|it| it.health.state))
                .or(probed.map(|it| it.assessment.health.state))
                .is_some_and(|state| state.is_good() || state == HealthState::Suspended)
        })
    }
}
