//! Whether one cluster's work has succeeded, has failed, or needs more time.

use jiff::Timestamp;

use super::{GateResult, Mark, Period, Work, condition, member::PATIENCE};
use crate::{
    builtin,
    health::HealthState,
    manifest::Identity,
    meta::ConditionStatus,
    probe,
    work::{ResourceIdentifier, WorkSpec},
};

/// What decides that a work is done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Judge {
    Health,
    /// `Progressing` rules cover every workload.
    Rules,
    /// They cover only some objects, and health speaks for the others.
    Both,
}

impl Judge {
    pub fn of(template: &WorkSpec) -> Self {
        let configs = template.manifest_configs.iter();
        let mut rules = configs.flat_map(|config| &config.condition_rules);
        if !rules.any(|rule| rule.condition == condition::PROGRESSING) {
            return Self::Health;
        }
        let objects = template.workload.manifests.iter().map(Identity::of);
        let mut workloads =
            objects.filter(|object| probe::is_long_running(object.group, object.kind));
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
pub(super) enum Reading {
    Good(Option<Timestamp>),
    Waiting,
    Degraded(Option<Timestamp>),
    DegradedByRule(Option<Timestamp>),
    Failed,
}

impl Judge {
    pub fn read(self, work: &Work) -> Reading {
        let health = &work.health;
        let by_health = match health.state {
            HealthState::Failed => return Reading::Failed,
            // Rule conditions may be left over from another generation, or rest on no evidence.
            HealthState::Unknown => return Reading::Waiting,
            // A node may be on its way, so a pod that waits for one fails only at the deadline.
            HealthState::Degraded if health.reason != probe::cause::UNSCHEDULABLE => {
                Reading::Degraded(health.since)
            }
            state if state.is_good() => Reading::Good(health.since),
            _ => Reading::Waiting,
        };
        let health_counts = self != Self::Rules || !work.applied;
        if health_counts && matches!(by_health, Reading::Degraded(_)) {
            return by_health;
        }
        if let Some(rule) = work
            .rules
            .degraded
            .filter(|rule| rule.status == ConditionStatus::True)
        {
            return Reading::DegradedByRule(rule.since);
        }
        let done = work
            .rules
            .progressing
            .filter(|rule| rule.status == ConditionStatus::False);
        match (self, done, by_health) {
            (Self::Health, ..) => by_health,
            (Self::Rules, Some(rule), _) if work.applied => {
                Reading::Good(rule.since.max(health.since))
            }
            (Self::Both, Some(rule), Reading::Good(since)) => Reading::Good(rule.since.max(since)),
            _ => Reading::Waiting,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Gate {
    pub judge: Judge,
    pub soak: Period,
    pub grace: Period,
    pub deadline: Option<Period>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Verdict {
    Passed,
    Underway,
    Failed(Trouble),
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Trouble {
    pub reason: String,
    pub message: String,
    pub since: Option<Timestamp>,
    /// It may yet recover before its deadline, and keeps its slot meanwhile.
    pub holds_slot: bool,
}

impl Trouble {
    /// A failure that the mark remembers, whatever the work says now.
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
    /// The verdict, and when it would change with no news. Time that a cluster spent unreachable,
    /// before `reachable_since`, is not held against it.
    pub fn judge(
        &self,
        work: &Work,
        mark: &Mark,
        reachable_since: Option<Timestamp>,
        now: Timestamp,
    ) -> (Verdict, Option<Timestamp>) {
        let from = |since: Option<Timestamp>| {
            since
                .max(reachable_since)
                .map_or(mark.started, |s| s.max(mark.started))
        };
        let passed = mark.result == Some(GateResult::Passed);
        let health = &work.health;
        let reading = self.judge.read(work);
        // Kubernetes sets no deadline for a workload that loses its pods after it has rolled out.
        let relapsed =
            passed && reading == Reading::Waiting && health.state == HealthState::Progressing;
        let deadline = self
            .deadline
            .or(relapsed.then_some(PATIENCE))
            .map(|d| d.after(from(health.since.filter(|_| passed))));
        let in_time = deadline.filter(|deadline| now < *deadline);
        let trouble = |reason: &str, message: String, since, holds_slot| Trouble {
            reason: reason.into(),
            message,
            since,
            holds_slot,
        };

        let clock = match reading {
            Reading::Good(since) => Some(self.soak.after(from(since))),
            Reading::Degraded(since) | Reading::DegradedByRule(since) => {
                Some(self.grace.after(from(since)))
            }
            Reading::Waiting | Reading::Failed => None,
        };
        let lasted = clock.is_some_and(|end| end <= now);
        let overdue = deadline.is_some() && in_time.is_none();
        let verdict = match reading {
            Reading::Good(_) if passed || lasted => return (Verdict::Passed, None),
            Reading::Failed => Verdict::Failed(trouble(
                &health.reason,
                health.message.clone(),
                health.since,
                false,
            )),
            Reading::Degraded(since) if lasted => Verdict::Failed(trouble(
                &health.reason,
                health.message.clone(),
                since,
                in_time.is_some(),
            )),
            Reading::DegradedByRule(since) if lasted => {
                let message = format!("a Degraded rule is true: {}", health.message);
                Verdict::Failed(trouble("DegradedByRule", message, since, in_time.is_some()))
            }
            _ if overdue && !matches!(reading, Reading::Good(_)) => {
                let message = format!(
                    "not done at the progress deadline: {}: {}",
                    health.reason, health.message
                );
                Verdict::Failed(trouble("TimedOut", message, deadline, false))
            }
            // A crash loop looks better between two crashes. Only a whole soak clears a failure.
            _ if mark.result == Some(GateResult::Failed) => Verdict::Failed(Trouble {
                holds_slot: in_time.is_some(),
                ..Trouble::earlier(work)
            }),
            _ => Verdict::Underway,
        };
        (
            verdict,
            clock.filter(|_| !lasted).into_iter().chain(in_time).min(),
        )
    }
}
