//! Runs a work's Helm and Argo CD hooks: one at a time, by weight, and once for each set of
//! manifests. The reconciler calls it before and after it applies the other objects.

mod release;
mod remove;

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
}

/// The state of the check whether a new work takes over a Helm release.
enum ReleaseCheck {
    NotAsked,
    Failed(Retry),
    Answered,
}

pub fn key(phase: HookPhase, ordinal: usize) -> String {
    match phase {
        HookPhase::Before => format!("before/{ordinal}"),
        HookPhase::After => format!("after/{ordinal}"),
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
            (
                hook.awaits_health,
                hook.weight,
                desired.rank(*ordinal),
                desired.identity(*ordinal).name,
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
                runs: Default::default(),
            };
        }
        Self {
            hooks,
            log,
            release: ReleaseCheck::NotAsked,
        }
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
            && self.hooks.iter().any(|(_, hook)| hook.ever_runs());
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
        if !is_known {
            return false;
        }
        let due = self
            .hooks
            .iter()
            .filter(|(_, hook)| hook.runs_in(phase, self.operation()));
        let due: Vec<_> = due.cloned().collect();
        let mut ended = Vec::new();
        for (ordinal, hook) in &due {
            if phase == HookPhase::After
                && hook.awaits_health
                && !self.log.runs.contains_key(&key(phase, *ordinal))
                && !are_healthy(ctx, manifest_states)
            {
                return false;
            }
            let Some(managed) = manifest_states[*ordinal].managed() else {
                return false;
            };
            let Some(succeeded) = self
                .advance(ctx, &key(phase, *ordinal), hook, managed, gate)
                .await
            else {
                return false;
            };
            ended.push((*ordinal, hook, succeeded));
            if !succeeded {
                break;
            }
        }
        // Hooks are deleted only after the phase, since a later hook may need an earlier one, as a
        // Job needs its ServiceAccount.
        for (ordinal, hook, succeeded) in &ended {
            let runs_again = phase == HookPhase::Before
                && self.log.runs.contains_key(&key(HookPhase::After, *ordinal));
            let is_unwanted = if *succeeded {
                hook.delete_when_succeeded
            } else {
                hook.delete_when_failed
            };
            if let Some(managed) = manifest_states[*ordinal]
                .managed()
                .filter(|_| *gate == WriteGate::Open && !runs_again)
            {
                if is_unwanted {
                    remove::remove(ctx, managed).await;
                } else if managed.target.runs_once
                    && ctx.entry(&managed.target.id).outcome.is_some()
                {
                    // Starts its time to live, if it has one.
                    managed.converge(ctx, gate).await;
                }
            }
        }
        ended.iter().all(|(_, _, succeeded)| *succeeded)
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
        ordinal: usize,
        hook: &Hook,
        manifest_state: &ManifestState,
    ) -> Option<Health> {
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
            health = match (self.log.runs.get(&key(phase, ordinal)), manifest_state) {
                (Some(Some(result)), ManifestState::Resolved(managed))
                    if result.reason == APPLIED
                        && !hook.delete_when_succeeded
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
}

/// Whether every ordinary object is healthy, has succeeded, or was suspended on purpose.
fn are_healthy(ctx: &ReconcileContext, manifest_states: &mut [ManifestState]) -> bool {
    let mut ordinary = (manifest_states.iter_mut().enumerate())
        .filter(|(ordinal, _)| ctx.desired.hook(*ordinal).is_none());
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
