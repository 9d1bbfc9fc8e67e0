//! The rollout gate: decides whether one cluster's work has succeeded, has failed, or needs more
//! time. `member` calls it for each cluster that has the target revision.

use jiff::Timestamp;

use super::{
    Work,
    timing::{DEFAULT_DEADLINE, Timing},
};
use crate::{
    api::{
        health::HealthState,
        replica_set::{ClusterProgress, GateResult, Milestone, Period, condition},
        work::{ResourceIdentifier, WorkSpec},
    },
    health::probes::cause,
    kubernetes::{builtin, meta::ConditionStatus, workloads::is_long_running},
};

/// The grace period for a crash loop, which has already repeated, and for a user's own rule.
const SHORT_GRACE: Period = Period(5);
/// The grace period for problems that often go away: a failed image pull, or a Secret or webhook
/// that comes a little late. The kubelet tries a pull three times in this time.
const LONG_GRACE: Period = Period(45);

/// A work that keeps relapsing fails this many soak periods after the progress deadline.
const MAX_SOAK_ATTEMPTS: u32 = 3;

/// What decides that a work is done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SuccessCriteria {
    Health,
    /// `Progressing` rules cover every workload.
    Rules,
    /// The rules cover only some objects, and health decides for the others.
    Both,
}

impl SuccessCriteria {
    pub fn of(template: &WorkSpec) -> Self {
        let configs = template.manifest_configs.iter();
        let mut rules = configs.flat_map(|config| &config.condition_rules);
        if !rules.any(|rule| rule.condition == condition::PROGRESSING) {
            return Self::Health;
        }
        let objects = template.workload.manifests.iter().map(|it| it.identity());
        let mut workloads = objects.filter(|object| is_long_running(object.group, object.kind));
        let covered = workloads.all(|object| {
            let settings = template.settings_for(&ResourceIdentifier {
                group: object.group.into(),
                // A wrong guess only makes the gate stricter.
                resource: builtin::usual_plural(object.kind),
                namespace: object.namespace.into(),
                name: object.name.into(),
            });
            settings
                .condition_rules
                .iter()
                .any(|rule| rule.condition == condition::PROGRESSING)
        });
        if covered { Self::Rules } else { Self::Both }
    }
}

/// What a work's status says at this moment, and since when.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WorkSignal {
    Good(Option<Timestamp>),
    Waiting,
    Degraded(Option<Timestamp>),
    DegradedByRule(Option<Timestamp>),
    Failed,
}

impl SuccessCriteria {
    pub fn read(self, work: &Work) -> WorkSignal {
        let health = &work.health;
        let by_health = match health.state {
            HealthState::Failed => return WorkSignal::Failed,
            // Rule conditions may be left over from another generation, or rest on no evidence.
            HealthState::Unknown => return WorkSignal::Waiting,
            // A node may be on its way, so a pod that waits for one fails only at the deadline.
            HealthState::Degraded if health.reason != cause::UNSCHEDULABLE => {
                WorkSignal::Degraded(health.since)
            }
            state if state.is_good() => WorkSignal::Good(health.since),
            _ => WorkSignal::Waiting,
        };
        let health_counts = self != Self::Rules || !work.applied;
        if health_counts && matches!(by_health, WorkSignal::Degraded(_)) {
            return by_health;
        }
        if let Some(rule) = work
            .rules
            .degraded
            .filter(|rule| rule.status == ConditionStatus::True)
        {
            return WorkSignal::DegradedByRule(rule.since);
        }
        let done = work
            .rules
            .progressing
            .filter(|rule| rule.status == ConditionStatus::False);
        match (self, done, by_health) {
            (Self::Health, ..) => by_health,
            (Self::Rules, Some(rule), _) if work.applied => {
                WorkSignal::Good(rule.since.max(health.since))
            }
            (Self::Both, Some(rule), WorkSignal::Good(since)) => {
                WorkSignal::Good(rule.since.max(since))
            }
            _ => WorkSignal::Waiting,
        }
    }
}

/// `soak`, `grace` and `deadline` are as the user set them. Where one is not set, `timing` or the
/// cause of the failure gives the default.
#[derive(Debug, Clone, Copy)]
pub struct Gate {
    pub criteria: SuccessCriteria,
    pub soak: Option<Period>,
    pub grace: Option<Period>,
    /// Zero is no limit.
    pub deadline: Option<Period>,
    pub timing: Timing,
    /// Rollback is automatic. A revision that has completed cannot be rolled back, so it soaks
    /// first.
    pub rolls_back: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum GateDecision {
    Passed,
    /// Other clusters may start, but this one must soak before the revision can become the last
    /// good one.
    PassedAndSoaking,
    Underway,
    Failed(ClusterFailure),
}

pub struct GateEvaluation {
    pub decision: GateDecision,
    pub milestone: Milestone,
    /// When the decision would change without a new report.
    pub wake_at: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ClusterFailure {
    pub reason: String,
    pub message: String,
    pub since: Option<Timestamp>,
    /// It may yet recover before its deadline, and keeps its slot meanwhile.
    pub holds_slot: bool,
}

impl ClusterFailure {
    /// A failure that was recorded earlier, whatever the work reports now.
    pub fn earlier(work: &Work) -> Self {
        Self {
            reason: "FailedEarlier".into(),
            message: format!(
                "has not recovered from a failure, and is now {}: {}",
                work.health.state, work.health.message
            ),
            since: work.health.since,
            holds_slot: false,
        }
    }
}

impl Gate {
    fn progress_deadline(&self) -> Option<Period> {
        let deadline = self.deadline.unwrap_or(self.timing.progress_deadline());
        Some(deadline).filter(|deadline| deadline.0 > 0)
    }

    /// How long a removal or a superseded update may keep its slot. Without a bound, one that hangs
    /// would block a fix for ever.
    pub fn slot_limit(&self) -> Period {
        self.progress_deadline().unwrap_or(DEFAULT_DEADLINE)
    }

    /// The longest that one cluster's update should take.
    pub fn update_limit(&self) -> Period {
        let soak = self.soak.unwrap_or(self.timing.soak);
        Period(self.slot_limit().0.saturating_add(soak.0))
    }

    /// Whether a cluster with an unverified revision has yet to soak before that revision can
    /// complete.
    pub fn awaits_final_soak(&self, cluster_progress: &ClusterProgress) -> bool {
        self.rolls_back
            && self.soak.is_none()
            && self.timing.soak.0 > 0
            && cluster_progress.milestone < Milestone::Soaked
    }

    /// Time that a cluster spent unreachable, before `reachable_since`, counts toward neither the
    /// soak nor the deadline. A revision that is not `unverified` has completed, and soaks only if
    /// the user set a soak.
    pub fn evaluate(
        &self,
        work: &Work,
        cluster_progress: &ClusterProgress,
        unverified: bool,
        reachable_since: Option<Timestamp>,
        now: Timestamp,
    ) -> GateEvaluation {
        let check = GateCheck {
            gate: self,
            work,
            cluster_progress,
            earliest: reachable_since.map_or(cluster_progress.started, |since| {
                since.max(cluster_progress.started)
            }),
            now,
        };
        match self.criteria.read(work) {
            WorkSignal::Good(since) => check.evaluate_healthy(since, unverified),
            signal => check.evaluate_unhealthy(signal, unverified),
        }
    }
}

/// The inputs of one evaluation of the gate.
struct GateCheck<'a> {
    gate: &'a Gate,
    work: &'a Work,
    cluster_progress: &'a ClusterProgress,
    /// No period begins before this.
    earliest: Timestamp,
    now: Timestamp,
}

impl GateCheck<'_> {
    fn end_of(&self, period: Period, since: Option<Timestamp>) -> Timestamp {
        period.after(since.map_or(self.earliest, |since| since.max(self.earliest)))
    }

    fn has_passed(&self) -> bool {
        self.cluster_progress.result == Some(GateResult::Passed)
    }

    fn has_been_healthy(&self) -> bool {
        self.has_passed() || self.cluster_progress.milestone >= Milestone::Healthy
    }

    /// For a work that has been healthy, the deadline counts from when it became unhealthy.
    fn deadline(&self) -> Option<Timestamp> {
        let health = &self.work.health;
        // Kubernetes sets no deadline for a workload that loses its pods after it has rolled out.
        let has_relapsed = self.has_passed() && health.state == HealthState::Progressing;
        let period = (self.gate.progress_deadline()).or(has_relapsed.then_some(DEFAULT_DEADLINE));
        Some(self.end_of(period?, health.since.filter(|_| self.has_been_healthy())))
    }

    /// Each relapse restarts both the soak and the deadline. Without this bound, a work that keeps
    /// relapsing would neither pass nor fail.
    fn soak_deadline(&self, unverified: bool) -> Option<Timestamp> {
        let gate = self.gate;
        let is_soaking =
            !self.has_passed() || (unverified && gate.awaits_final_soak(self.cluster_progress));
        let soaks = gate
            .soak
            .unwrap_or(gate.timing.soak)
            .0
            .saturating_mul(MAX_SOAK_ATTEMPTS);
        let limit = Period(gate.progress_deadline()?.0.saturating_add(soaks));
        (is_soaking && soaks > 0).then(|| limit.after(self.earliest))
    }

    /// A tolerated failure keeps its slot until the deadline, if the user has set one.
    fn slot_kept_until(&self) -> Option<Timestamp> {
        let written = self.gate.deadline.and(self.deadline());
        written.filter(|deadline| self.now < *deadline)
    }

    /// The decision while the work has neither passed nor newly failed. A crash loop looks healthy
    /// between two crashes, so only a whole soak clears a failure.
    fn undecided(&self) -> GateDecision {
        match self.cluster_progress.result {
            Some(GateResult::Failed) => GateDecision::Failed(ClusterFailure {
                holds_slot: self.slot_kept_until().is_some(),
                ..ClusterFailure::earlier(self.work)
            }),
            _ => GateDecision::Underway,
        }
    }

    /// Evaluates a healthy work. `since` changes whenever a container restarts, which restarts the
    /// soak.
    fn evaluate_healthy(&self, since: Option<Timestamp>, unverified: bool) -> GateEvaluation {
        let (gate, cluster_progress) = (self.gate, self.cluster_progress);
        let default = (unverified && cluster_progress.first_stage).then_some(gate.timing.soak);
        let end = self.end_of(gate.soak.or(default).unwrap_or_default(), since);
        let final_end = self.end_of(gate.timing.soak, since);
        let healthy = cluster_progress.milestone.max(Milestone::Healthy);
        let (decision, milestone, wake_at) = if !self.has_passed() && self.now < end {
            let slot_end = self
                .slot_kept_until()
                .filter(|_| cluster_progress.result.is_some());
            let wake_at = slot_end.map_or(end, |slot_end| slot_end.min(end));
            (self.undecided(), healthy, Some(wake_at))
        } else if !unverified || !gate.awaits_final_soak(cluster_progress) {
            (GateDecision::Passed, healthy, None)
        } else if self.now < final_end {
            (GateDecision::PassedAndSoaking, healthy, Some(final_end))
        } else {
            (GateDecision::Passed, Milestone::Soaked, None)
        };
        GateEvaluation {
            decision,
            milestone,
            wake_at,
        }
    }

    /// When a `Degraded` work counts as a failure.
    fn grace_end(&self, since: Option<Timestamp>) -> Timestamp {
        let default = match self.work.health.reason.as_str() {
            cause::PROGRESS_DEADLINE
                if self.cluster_progress.milestone == Milestone::StartedUnhealthy =>
            {
                return self.end_of(self.gate.timing.workload_deadline.max(LONG_GRACE), None);
            }
            cause::PROGRESS_DEADLINE => return Timestamp::MIN,
            cause::CRASH_LOOP | cause::OUT_OF_MEMORY => SHORT_GRACE,
            _ => LONG_GRACE,
        };
        self.end_of(self.gate.grace.unwrap_or(default), since)
    }

    fn evaluate_unhealthy(&self, signal: WorkSignal, unverified: bool) -> GateEvaluation {
        let (health, now) = (&self.work.health, self.now);
        let grace_end = match signal {
            WorkSignal::Degraded(since) => Some(self.grace_end(since)),
            WorkSignal::DegradedByRule(since) => {
                Some(self.end_of(self.gate.grace.unwrap_or(SHORT_GRACE), since))
            }
            _ => None,
        };
        // No deadline applies just after a restart. The agent will soon report either that the
        // container stayed up or that it is in a crash loop.
        let is_restarting = self.has_been_healthy() && health.reason == cause::RESTARTED;
        let deadline = self
            .deadline()
            .into_iter()
            .chain(self.soak_deadline(unverified))
            .min();
        let deadline = deadline.filter(|_| !is_restarting);
        let has_come = |time: Option<Timestamp>| time.is_some_and(|time| time <= now);
        let may_recover = self.slot_kept_until().is_some();
        let failed = |reason: &str, message: String, since, holds_slot| {
            GateDecision::Failed(ClusterFailure {
                reason: reason.into(),
                message,
                since,
                holds_slot,
            })
        };
        let decision = match signal {
            WorkSignal::Failed => {
                failed(&health.reason, health.message.clone(), health.since, false)
            }
            WorkSignal::Degraded(since) if has_come(grace_end) => {
                failed(&health.reason, health.message.clone(), since, may_recover)
            }
            WorkSignal::DegradedByRule(since) if has_come(grace_end) => {
                let message = format!("a Degraded rule is true: {}", health.message);
                failed("DegradedByRule", message, since, may_recover)
            }
            _ if has_come(deadline) => {
                let message = format!(
                    "not done at the progress deadline: {}: {}",
                    health.reason, health.message
                );
                failed("TimedOut", message, deadline, false)
            }
            _ => self.undecided(),
        };
        let times = grace_end.into_iter().chain(deadline);
        GateEvaluation {
            decision,
            milestone: self.cluster_progress.milestone,
            wake_at: times.filter(|time| now < *time).min(),
        }
    }
}
