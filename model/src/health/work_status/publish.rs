//! Computes the status that the hub shows for a work, from its last report, its generation and its
//! cluster's reachability.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    api::{
        cluster::{self, ClusterStatus},
        health::{Health, HealthState, LastKnown, unknown},
        kstatus,
        work::{MISSING_MESSAGE, MISSING_ON_CLUSTER, WorkStatus, condition},
    },
    kubernetes::meta::{Condition, find_condition, is_default},
};

/// Whether a cluster's last reports can be taken as current.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Reachability {
    #[default]
    NotJoined,
    Reachable {
        since: Option<Timestamp>,
    },
    Unreachable {
        since: Option<Timestamp>,
        last_contact: Option<Timestamp>,
        /// The grace period is still running: the reports are not current, but the cluster does not
        /// count as lost. It is a field and not a variant, because older replicas must be able to
        /// read it.
        #[serde(default, skip_serializing_if = "is_default")]
        unconfirmed: bool,
    },
}

impl Reachability {
    pub fn of(status: &ClusterStatus) -> Self {
        let joined = find_condition(&status.conditions, cluster::condition::JOINED);
        let (since, last_contact) = (status.health.since, status.health.last_contact);
        if !joined.is_some_and(Condition::is_true) {
            Self::NotJoined
        } else if status.health.state != HealthState::Unknown {
            Self::Reachable {
                since: status.health.reachable_since.or(since),
            }
        } else {
            Self::Unreachable {
                since,
                last_contact,
                unconfirmed: status.health.reason == unknown::UNCONFIRMED,
            }
        }
    }

    pub fn is_reachable(self) -> bool {
        matches!(self, Self::Reachable { .. })
    }

    pub fn is_unconfirmed(self) -> bool {
        matches!(self, Self::Unreachable { unconfirmed, .. } if unconfirmed)
    }

    /// The cluster has joined, and its grace period is over.
    pub fn is_lost(self) -> bool {
        matches!(self, Self::Unreachable { unconfirmed, .. } if !unconfirmed)
    }

    fn since(self) -> Option<Timestamp> {
        match self {
            Self::NotJoined => None,
            Self::Reachable { since } | Self::Unreachable { since, .. } => since,
        }
    }
}

/// All that decides a work's published status, apart from its last report.
#[derive(Debug, Clone, Copy)]
pub struct PublishContext<'a> {
    pub generation: i64,
    /// When the spec reached this generation.
    pub generation_time: Timestamp,
    pub deletion_time: Option<Timestamp>,
    /// Why the hub is not delivering the work.
    pub held: Option<&'a str>,
    pub reachability: Reachability,
}

/// The status to show. `stored` is the default for a work that has no report.
pub fn publish(mut stored: WorkStatus, context: &PublishContext) -> WorkStatus {
    let whole = published_health(&stored.health, context);
    let of_object = PublishContext {
        deletion_time: None,
        ..*context
    };
    for manifest in &mut stored.resource_status.manifests {
        manifest.health = published_health(&manifest.health, &of_object);
    }
    let reported_deleting = find_condition(&stored.conditions, condition::DELETING).is_some();
    let mut set = |condition: Condition, time| {
        stored
            .conditions
            .retain(|other| other.r#type != condition.r#type);
        stored.conditions.push(Condition {
            observed_generation: context.generation,
            last_transition_time: time,
            ..condition
        });
    };
    if context.deletion_time.is_some() && !reported_deleting {
        let deleting = Condition::new(condition::DELETING, true, "WorkDeleting", AWAITING_REMOVAL);
        set(deleting, context.deletion_time);
    }
    if let Some(why) = context.held {
        let reason = match why.starts_with(MISSING_MESSAGE) {
            true => MISSING_ON_CLUSTER,
            false => "ClusterDiffers",
        };
        set(
            Condition::new(condition::HELD, true, reason, why),
            whole.since,
        );
    }
    let status = whole.state.healthy_condition();
    let healthy = Condition::new(condition::HEALTHY, status, &whole.reason, &whole.message);
    set(healthy, whole.since);
    if let Some(unready) = kstatus::condition(&whole) {
        set(unready, whole.since);
    }
    stored.observed_generation = context.generation;
    stored.health = whole;
    stored.recovery.clear();
    stored
}

const AWAITING_REMOVAL: &str = "Waiting for the agent to remove the work's objects";

/// The `health` of [`publish`], from the reported health alone.
pub fn published_health(reported: &Health, context: &PublishContext) -> Health {
    let verdict = |state, reason: &str, message: String, since| Health {
        observed_generation: context.generation,
        since,
        ..Health::new(state, reason, message)
    };
    let reachability = context.reachability;
    let generation_time = Some(context.generation_time);
    if let Some(why) = context.held {
        // A work becomes held when its agent connects, so the state began no earlier than that.
        let since = generation_time.max(reachability.since());
        return verdict(
            HealthState::Unknown,
            unknown::NOT_APPLIED,
            why.to_owned(),
            since,
        );
    }
    if reported.observed_generation != context.generation {
        let message = why_not_applied(context);
        return verdict(
            HealthState::Unknown,
            unknown::NOT_APPLIED,
            message,
            generation_time,
        );
    }
    let effective = match context.deletion_time {
        Some(time) if reported.state.is_good() => verdict(
            HealthState::Progressing,
            "Deleting",
            AWAITING_REMOVAL.into(),
            Some(time),
        ),
        _ => reported.clone(),
    };
    let last_contact = match reachability {
        _ if effective.state.is_outcome() => return effective,
        Reachability::Reachable { since } => {
            let since = effective.since.max(since);
            return Health { since, ..effective };
        }
        Reachability::Unreachable { last_contact, .. } => last_contact,
        Reachability::NotJoined => None,
    };
    let message = format!(
        "{}; last known to be {}",
        outage(reachability),
        effective.state
    );
    let reason = match reachability.is_unconfirmed() {
        true => unknown::UNCONFIRMED,
        false => unknown::CLUSTER_UNREACHABLE,
    };
    let since = reachability.since().or(effective.since);
    Health {
        last_known: Some(Box::new(LastKnown {
            state: effective.state,
            reason: effective.reason,
            message: effective.message,
            since: effective.since,
            time: last_contact.max(effective.since),
        })),
        ..verdict(HealthState::Unknown, reason, message, since)
    }
}

/// The state of [`published_health`], without composing its message.
pub fn published_state(reported: &Health, context: &PublishContext) -> HealthState {
    let effective = match context.deletion_time {
        Some(_) if reported.state.is_good() => HealthState::Progressing,
        _ => reported.state,
    };
    let stands = context.held.is_none()
        && reported.observed_generation == context.generation
        && (effective.is_outcome() || context.reachability.is_reachable());
    if stands {
        effective
    } else {
        HealthState::Unknown
    }
}

fn why_not_applied(context: &PublishContext) -> String {
    let generation = context.generation;
    match context.reachability {
        Reachability::NotJoined => "Waiting for the cluster to join".into(),
        lost if lost.is_lost() => format!(
            "{}; generation {generation} is waiting for it",
            outage(lost)
        ),
        _ => format!("The agent has not yet reported on generation {generation}"),
    }
}

fn outage(reachability: Reachability) -> String {
    match reachability {
        _ if reachability.is_unconfirmed() => "The agent has yet to confirm its last report".into(),
        Reachability::Unreachable {
            last_contact: Some(time),
            ..
        } => format!("The cluster is unreachable, and last answered at {time}"),
        _ => "The cluster is unreachable".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{api::work::ManifestStatus, kubernetes::meta::ConditionStatus};
    use HealthState::*;

    fn at(second: i64) -> Option<Timestamp> {
        Timestamp::from_second(second).ok()
    }

    fn settled() -> PublishContext<'static> {
        PublishContext {
            generation: 2,
            generation_time: at(10).unwrap(),
            deletion_time: None,
            held: None,
            reachability: Reachability::Reachable { since: at(5) },
        }
    }

    fn lost() -> PublishContext<'static> {
        let reachability = Reachability::Unreachable {
            since: at(90),
            last_contact: at(60),
            unconfirmed: false,
        };
        PublishContext {
            reachability,
            ..settled()
        }
    }

    fn report(state: HealthState) -> Health {
        Health {
            observed_generation: 2,
            since: at(20),
            ..Health::new(state, "Reported", "")
        }
    }

    #[test]
    fn the_context_decides_whether_a_report_is_current() {
        let edited = PublishContext {
            generation: 3,
            ..settled()
        };
        let edited_and_lost = PublishContext {
            generation: 3,
            ..lost()
        };
        let held = PublishContext {
            held: Some("ahead"),
            ..settled()
        };
        let deleting = PublishContext {
            deletion_time: at(30),
            ..settled()
        };
        let deleting_and_lost = PublishContext {
            deletion_time: at(30),
            ..lost()
        };
        let back = PublishContext {
            reachability: Reachability::Reachable { since: at(99) },
            ..settled()
        };
        let unconfirmed = PublishContext {
            reachability: Reachability::Unreachable {
                since: at(70),
                last_contact: None,
                unconfirmed: true,
            },
            ..settled()
        };
        for (reported, context, expected) in [
            (Healthy, unconfirmed, (Unknown, "Unconfirmed", 70)),
            (Degraded, unconfirmed, (Unknown, "Unconfirmed", 70)),
            (Succeeded, unconfirmed, (Succeeded, "Reported", 20)),
            (Healthy, settled(), (Healthy, "Reported", 20)),
            (Healthy, edited, (Unknown, "NotApplied", 10)),
            (Failed, edited, (Unknown, "NotApplied", 10)),
            (Healthy, edited_and_lost, (Unknown, "NotApplied", 10)),
            (Healthy, lost(), (Unknown, "ClusterUnreachable", 90)),
            (Degraded, lost(), (Unknown, "ClusterUnreachable", 90)),
            (Failed, lost(), (Failed, "Reported", 20)),
            (Succeeded, lost(), (Succeeded, "Reported", 20)),
            (Healthy, back, (Healthy, "Reported", 99)),
            (Succeeded, back, (Succeeded, "Reported", 20)),
            (Succeeded, held, (Unknown, "NotApplied", 10)),
            (Healthy, deleting, (Progressing, "Deleting", 30)),
            (Succeeded, deleting, (Progressing, "Deleting", 30)),
            (Degraded, deleting, (Degraded, "Reported", 20)),
            (
                Succeeded,
                deleting_and_lost,
                (Unknown, "ClusterUnreachable", 90),
            ),
        ] {
            let health = published_health(&report(reported), &context);
            let found = (
                health.state,
                &*health.reason,
                health.since.unwrap().as_second(),
            );
            assert_eq!(found, expected, "{reported} in {context:?}");
            assert_eq!(health.observed_generation, context.generation);
            for any in HealthState::ALL.map(report) {
                let full = published_health(&any, &context);
                assert_eq!(published_state(&any, &context), full.state);
            }
        }
    }

    #[test]
    fn a_lost_cluster_keeps_each_last_verdict_visible() {
        let mut stored = WorkStatus {
            health: report(Degraded),
            ..WorkStatus::default()
        };
        for state in [Degraded, Succeeded] {
            let manifest = ManifestStatus {
                health: report(state),
                ..ManifestStatus::default()
            };
            stored.resource_status.manifests.push(manifest);
        }
        let status = publish(stored, &lost());
        let last = status.health.last_known.unwrap();
        assert_eq!(
            (last.state, last.since, last.time),
            (Degraded, at(20), at(60))
        );
        let objects = status
            .resource_status
            .manifests
            .iter()
            .map(|m| m.health.state);
        assert_eq!(objects.collect::<Vec<_>>(), [Unknown, Succeeded]);
        let healthy = find_condition(&status.conditions, "Healthy").unwrap();
        assert_eq!(healthy.status, ConditionStatus::Unknown);
    }

    #[test]
    fn a_work_with_no_report_has_the_hubs_conditions() {
        let context = PublishContext {
            held: Some("ahead"),
            deletion_time: at(30),
            ..settled()
        };
        let status = publish(WorkStatus::default(), &context);
        let found = status
            .conditions
            .iter()
            .map(|c| (&*c.r#type, c.is_true(), c.observed_generation));
        let expected = [
            ("Deleting", true, 2),
            ("Held", true, 2),
            ("Healthy", false, 2),
            ("Reconciling", true, 2),
        ];
        assert_eq!(status.observed_generation, 2);
        assert_eq!(found.collect::<Vec<_>>(), expected);
    }
}
