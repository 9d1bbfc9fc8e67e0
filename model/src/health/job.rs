//! Turns the health of a batch job's objects and pods into the [`JobReport`] for the hub.
//!
//! The agent calls it on each reconcile of a work that has `spec.roadstead.job`.

use serde_json::Value;

use super::probes::{self, Subject};
use crate::{
    api::{
        batch::{
            Cause, JobReport, JobRun, JobState, Part, PodCounts, Remains, RequestState,
            named_gangs, reason,
        },
        health::{Health, HealthState, unknown},
        work::{FeedbackValue, FieldValue},
    },
    kubernetes::{
        builtin,
        manifest::{Identity, items, text},
    },
};

const SUCCEEDED_PODS: &str = "SucceededPods";

impl JobReport {
    /// The report for a job that the agent cannot watch. A final state is kept, but does not free
    /// the quota, since pods may still run.
    pub fn unobserved(self, why: &str) -> Self {
        let is_open = matches!(self.state, JobState::Creating | JobState::Created);
        Self {
            cause: match is_open {
                true => Cause::new(unknown::NO_PROBE_RESULT, why),
                false => self.cause,
            },
            troubled: self.troubled && !is_open,
            unobserved: true,
            idle: false,
            ..self
        }
    }
}

/// What the agent knows of one of a job's objects.
#[derive(Debug, Clone, Default)]
pub struct ObjectState {
    /// Such as `Job shop/train`.
    pub label: String,
    pub created: bool,
    /// The final result, as stored in the ledger.
    pub outcome: Option<Health>,
    pub health: Health,
    pub feedback: Vec<FeedbackValue>,
}

impl ObjectState {
    fn cause(&self, health: &Health) -> Cause {
        Cause::new(
            &health.reason,
            format!("{}: {}", self.label, health.message),
        )
    }

    fn has_succeeded(&self) -> bool {
        self.outcome
            .as_ref()
            .is_some_and(|it| it.state == HealthState::Succeeded)
    }

    fn succeeded_pods(&self) -> u32 {
        let found = self
            .feedback
            .iter()
            .find(|value| value.name == SUCCEEDED_PODS);
        match found.map(|value| &value.field_value) {
            Some(FieldValue::Integer { integer }) => u32::try_from(*integer).unwrap_or_default(),
            _ => 0,
        }
    }
}

/// A ProvisioningRequest's state is that of the first of these conditions that is True.
const REQUEST_CONDITIONS: [(&str, RequestState, HealthState); 4] = [
    ("Failed", RequestState::Failed, HealthState::Degraded),
    (
        "CapacityRevoked",
        RequestState::CapacityRevoked,
        HealthState::Degraded,
    ),
    (
        "BookingExpired",
        RequestState::BookingExpired,
        HealthState::Healthy,
    ),
    (
        "Provisioned",
        RequestState::Provisioned,
        HealthState::Healthy,
    ),
];

impl JobRun {
    /// Overrides `probed`, the probe's verdict on a live object, where the job has a rule that the
    /// probe does not know.
    pub fn evaluate(&self, manifest: usize, object: &Value, probed: &Health) -> Option<Health> {
        let conditions = items(&object["status"]["conditions"]);
        let holding = || conditions.iter().filter(|it| it["status"] == "True");
        let quote = |state, condition: &Value| {
            let (name, message) = (text(&condition["type"]), text(&condition["message"]));
            match message {
                "" => Health::new(
                    state,
                    name,
                    format!("its condition {name} is {}", text(&condition["status"])),
                ),
                _ => Health::new(state, name, message),
            }
        };
        if self.request == Some(manifest) {
            let settled = REQUEST_CONDITIONS.iter().find_map(|(name, _, state)| {
                Some(quote(*state, holding().find(|it| it["type"] == *name)?))
            });
            let waiting = conditions.last().map(|latest| Health {
                reason: reason::PROVISIONING.into(),
                ..quote(HealthState::Progressing, latest)
            });
            let silent = || Health::no_probe_result("no autoscaler has answered it");
            return Some(settled.or(waiting).unwrap_or_else(silent));
        }
        let named = &self
            .part(manifest)
            .filter(|_| !probed.state.is_outcome())?
            .conditions;
        // MCAD's files write `Complete` for `Completed`, in any case.
        let name_of = |condition: &Value| text(&condition["type"]).to_lowercase();
        let is_failure = |condition: &Value| name_of(condition).contains("fail");
        let ended = holding().filter(|condition| {
            let name = name_of(condition);
            named
                .iter()
                .any(|named| name.starts_with(&named.to_lowercase()))
        });
        ended
            .max_by_key(|condition| is_failure(condition))
            .map(|condition| match is_failure(condition) {
                true => quote(HealthState::Failed, condition),
                false => quote(HealthState::Succeeded, condition),
            })
            .or_else(|| {
                // A kind whose status follows no convention must not be mistaken for one whose
                // operator is missing.
                let has_status = object["status"]
                    .as_object()
                    .is_some_and(|it| !it.is_empty());
                let is_custom = !builtin::is_group(Identity::of(object).group);
                (probed.state == HealthState::Unknown && has_status && is_custom).then(|| {
                    Health::new(
                        HealthState::Progressing,
                        reason::RUNNING,
                        "its controller has written a status",
                    )
                })
            })
    }

    /// An object's own count of succeeded pods, which remains after the pods are deleted.
    pub fn feedback(object: &Value) -> Option<FeedbackValue> {
        let status = &object["status"];
        let roles = status["replicaStatuses"].as_object().into_iter().flatten();
        let counters = roles.map(|(_, role)| role).chain([status]);
        let counts = counters.filter_map(|counter| counter["succeeded"].as_i64());
        let integer = counts.fold(
            i64::from(status["phase"] == "Succeeded" && object["kind"] == "Pod"),
            i64::saturating_add,
        );
        (integer > 0).then(|| FeedbackValue {
            name: SUCCEEDED_PODS.into(),
            field_value: FieldValue::Integer { integer },
        })
    }

    /// `objects` are in the work's order. `warning` is the latest warning event about a part that
    /// lacks pods.
    pub fn report(
        &self,
        objects: &[ObjectState],
        pods: &[Value],
        warning: Option<Cause>,
    ) -> JobReport {
        let first_own = self.request.map_or(0, |request| request + 1);
        let objects = match self.awaits_capacity {
            true => objects.get(..first_own).unwrap_or(objects),
            false => objects,
        };
        let mut counts = PodCounts::of(pods);
        let counted = objects.iter().map(ObjectState::succeeded_pods);
        counts.succeeded = counts.succeeded.max(counted.fold(0, u32::saturating_add));
        // Once the job's own objects exist, the state of the request's objects cannot end it.
        let own = objects
            .get(first_own..)
            .filter(|own| !own.is_empty())
            .unwrap_or(objects);
        let (state, cause) = self.state(objects, own);
        let worst = own.iter().min_by_key(|object| object.health.state);
        let worst = worst.map(|object| (object.health.state, object.cause(&object.health)));
        let (health, usual) = worst.unwrap_or_default();
        let fault = (health == HealthState::Degraded).then(|| usual.clone());
        let fault = fault
            .or_else(|| pods.iter().find_map(pod_problem))
            .or(warning);
        let request = self.request.and_then(|request| objects.get(request));
        let request_state = request.map(|request| {
            let known = REQUEST_CONDITIONS
                .iter()
                .find(|(name, ..)| request.health.reason == *name);
            known.map_or(RequestState::Pending, |(_, state, _)| *state)
        });
        let revoked = request.filter(|_| request_state == Some(RequestState::CapacityRevoked));
        let asking = request.filter(|_| objects.len() <= first_own && fault.is_none());
        let has_ended = |part: &Part| {
            objects
                .get(part.manifest)
                .is_none_or(|it| it.outcome.is_some())
        };
        let short_gang = short_gang(pods);
        JobReport {
            state,
            lacks_gang_pods: short_gang.is_some(),
            troubled: fault.is_some(),
            unanswered: self
                .parts
                .iter()
                .filter_map(|part| objects.get(part.manifest))
                .chain(asking)
                .any(|it| it.health.state == HealthState::Unknown),
            cause: cause
                .or(revoked
                    .or(asking)
                    .map(|request| request.cause(&request.health)))
                .or(fault)
                .or(short_gang)
                .unwrap_or(usual),
            pods: counts,
            idle: counts.active() == 0 && self.parts.iter().all(has_ended),
            request: request_state,
            unobserved: false,
            keeps_data: true,
            remains: Remains::Nothing,
            demand: None,
        }
    }

    fn state(&self, all: &[ObjectState], own: &[ObjectState]) -> (JobState, Option<Cause>) {
        let failure = |wanted: &dyn Fn(&str) -> bool| {
            own.iter().find_map(|object| {
                let failed = object
                    .outcome
                    .as_ref()
                    .filter(|it| it.state == HealthState::Failed);
                failed
                    .filter(|it| wanted(&it.reason))
                    .map(|it| object.cause(it))
            })
        };
        let mut deciders = self.parts.iter().filter(|part| part.decides).peekable();
        let has_succeeded = |part: &Part| {
            all.get(part.manifest)
                .is_some_and(ObjectState::has_succeeded)
        };
        if let Some(cause) = failure(&|why| {
            [
                reason::REFUSED,
                reason::NAME_TAKEN,
                reason::MISSING_DEPENDENCY,
            ]
            .contains(&why)
        }) {
            (JobState::Refused, Some(cause))
        } else if let Some(cause) = failure(&|why| why != reason::VANISHED) {
            (JobState::Failed, Some(cause))
        } else if deciders.peek().is_some() && deciders.all(has_succeeded) {
            (
                JobState::Succeeded,
                Some(Cause::new(reason::COMPLETED, "the job has completed")),
            )
        } else if let Some(cause) = failure(&|_| true) {
            (JobState::Vanished, Some(cause))
        } else if own.iter().all(|object| object.created) {
            (JobState::Created, None)
        } else {
            (JobState::Creating, None)
        }
    }
}

fn short_gang(pods: &[Value]) -> Option<Cause> {
    named_gangs(pods)
        .into_iter()
        .find_map(|((name, size), pods)| {
            let counts = PodCounts::of(pods);
            let (created, running) = (counts.pending + counts.available(), counts.available());
            (counts.pending > 0 && running < size).then(|| {
                let message = format!(
                    "of the {size} pods of TrainJob {name}, {created} exist and {running} run"
                );
                Cause::new(reason::STARTING, message)
            })
        })
}

fn pod_problem(pod: &Value) -> Option<Cause> {
    let health = probes::evaluate(&Subject::alone(pod));
    let message = format!("pod {}: {}", text(&pod["metadata"]["name"]), health.message);
    (health.state == HealthState::Degraded).then(|| Cause::new(health.reason, message))
}
