//! Interprets conditions, at the top of a status or nested in it.

use serde_json::Value;

use super::{
    evidence::Evidence,
    generation,
    parse::{ReportedCondition, parse},
    rules::{Rule, RuleEffect},
    words::{Meaning, Words, awaits_dependency, is_in},
};
use crate::{
    api::health::{Health, HealthState},
    health::probes::read::{behind, verdict},
    kubernetes::manifest::text,
};

/// Types that only report a fact, so that False is no worse than True.
const INFORMATIONAL: &str = "active enabled fallback idle managed running upgradeable warning \
    warnings";
const MAX_REASON_BYTES: usize = 64;

/// What one condition means for the object's health.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Interpretation {
    /// The state of the whole object.
    State(HealthState),
    GoodPart,
    /// Good, provided that it is known to be about this generation.
    Accepted,
    Doubt,
    Nothing,
}

pub fn read_top_level(object: &Value, rule: &Rule, evidence: &mut Evidence) {
    for condition in parse(&object["status"]["conditions"]) {
        // Some controllers advance the status' generation only on success, so a condition's own
        // generation comes first.
        let seen = condition.generation().or(rule.observed_generation(object));
        let interpretation = condition.interpret(rule);
        if let Some(stale) = seen.and_then(|seen| behind(object, seen)) {
            // Other conditions are often rewritten only when they change.
            if condition.summary_rank().is_some() && interpretation != Interpretation::Nothing {
                evidence.outdated(stale);
            }
            continue;
        }
        match interpretation {
            Interpretation::State(state) => evidence.add(condition.quote(state, "")),
            Interpretation::Accepted if seen.is_none() => {}
            Interpretation::GoodPart | Interpretation::Accepted => {
                evidence.good_part(condition.quote(HealthState::Healthy, ""));
            }
            Interpretation::Doubt => evidence.doubt(condition.plainly()),
            Interpretation::Nothing => {}
        }
    }
}

/// Reads the `conditions` of `entry`, which is at `path` in the status.
pub fn read_nested(
    object: &Value,
    entry: &Value,
    conditions: &Value,
    path: &str,
    rule: &Rule,
    evidence: &mut Evidence,
) {
    let conditions = parse(conditions);
    // In the Gateway API, each parent of a route or a policy has to accept it.
    let is_parent = entry["parentRef"].is_object() || entry["ancestorRef"].is_object();
    for condition in &conditions {
        let interpretation = condition.interpret(rule);
        let contrary = matches!(interpretation, Interpretation::State(state) if !state.is_good());
        if let Some(stale) = condition.generation().and_then(|seen| behind(object, seen)) {
            // A nested condition may count the generations of another object, so a failure in it is
            // not ignored for being old.
            if contrary || (is_parent && condition.r#type == "Accepted") {
                evidence.outdated(stale);
            }
            continue;
        }
        match interpretation {
            Interpretation::State(state) if contrary => evidence.add(condition.quote(state, path)),
            Interpretation::State(_) | Interpretation::GoodPart | Interpretation::Accepted => {
                evidence.good_part(condition.quote(HealthState::Healthy, path));
            }
            Interpretation::Doubt if !is_parent => {
                evidence.doubt(format!("{} in {path}", condition.plainly()));
            }
            Interpretation::Doubt | Interpretation::Nothing => {}
        }
    }
    if is_parent && !conditions.iter().any(|found| found.r#type == "Accepted") {
        let message = format!("{path}: waiting for the condition Accepted");
        evidence.add(verdict(HealthState::Progressing, "NotAccepted", message));
    }
}

impl ReportedCondition<'_> {
    fn generation(&self) -> Option<i64> {
        generation(&self.written["observedGeneration"])
    }

    fn interpret(&self, rule: &Rule) -> Interpretation {
        match rule.effect(self) {
            Some(RuleEffect::Ignored) => Interpretation::Nothing,
            Some(RuleEffect::State(state)) => Interpretation::State(state),
            None => self.by_convention(),
        }
    }

    fn by_convention(&self) -> Interpretation {
        let name = Words::of(self.r#type);
        let reason = Words::of(self.reason);
        let (holds, denied) = (self.status == "True", self.status == "False");
        if is_in(name.last(), "warning warnings") {
            return Interpretation::Nothing;
        }
        let meaning = name.final_meaning().or_else(|| {
            // As in `ErrorOccurred`, `ScalingUp` and `ResolvedRefs`, but not `ScalingLimited`.
            let directed = is_in(name.last(), "down in out up") || name.first() == "waiting";
            let meaning = name.meaning()?;
            (meaning != Meaning::Busy || directed).then_some(meaning)
        });
        match meaning {
            // A degraded service is to be expected while it starts or is updated.
            Some(Meaning::Fault) if holds && name.last() == "degraded" => match reason.meaning() {
                Some(Meaning::Busy) => Interpretation::State(HealthState::Progressing),
                _ => Interpretation::State(HealthState::Degraded),
            },
            Some(Meaning::Fault) if holds => Interpretation::State(HealthState::Degraded),
            Some(Meaning::Paused) if holds => Interpretation::State(HealthState::Suspended),
            Some(Meaning::Lacking) if holds => Interpretation::State(self.shortfall(&reason)),
            Some(Meaning::Fault | Meaning::Paused | Meaning::Lacking | Meaning::Off) => {
                Interpretation::Nothing
            }
            // As on a Deployment, `Progressing` may stay True with a reason that says it is done.
            Some(Meaning::Busy) if holds => {
                let done = reason.meaning() == Some(Meaning::Good) || reason.last() == "running";
                match done && name.last() == "progressing" {
                    true => Interpretation::Nothing,
                    false => Interpretation::State(HealthState::Progressing),
                }
            }
            Some(Meaning::Busy) => self.failure_or(&reason, Interpretation::Nothing),
            // As in `Complete=True` with the reason `JobFailed`.
            Some(_) if holds && reason.final_meaning() == Some(Meaning::Fault) => {
                Interpretation::State(HealthState::Degraded)
            }
            Some(_) if holds && self.summary_rank().is_some() => {
                Interpretation::State(HealthState::Healthy)
            }
            // Crossplane and its followers mean by `Synced` only that the spec was passed on.
            Some(Meaning::Good) if holds && self.r#type != "Synced" => Interpretation::GoodPart,
            Some(Meaning::Good | Meaning::Accepted) if holds => Interpretation::Accepted,
            Some(Meaning::Step) if holds => Interpretation::Nothing,
            Some(_) if self.summary_rank().is_some() => {
                Interpretation::State(self.shortfall(&reason))
            }
            Some(_) if reason.meaning() == Some(Meaning::Off) => Interpretation::Nothing,
            // Knative and Cluster API give this severity to conditions that do not count towards
            // `Ready`.
            Some(_) if self.written["severity"] == "Info" => Interpretation::Doubt,
            Some(_) => Interpretation::State(self.shortfall(&reason)),
            None if holds => match reason.final_meaning() {
                Some(Meaning::Fault | Meaning::Paused) => {
                    Interpretation::State(self.shortfall(&reason))
                }
                _ if is_in(reason.last(), "ready succeeded success successful") => {
                    Interpretation::GoodPart
                }
                _ => Interpretation::Nothing,
            },
            None if is_in(name.last(), INFORMATIONAL) || !denied => {
                self.failure_or(&reason, Interpretation::Nothing)
            }
            // As in `AsyncOperation=False` with the reason `Ongoing`.
            None if reason.meaning() == Some(Meaning::Busy) => {
                Interpretation::State(HealthState::Progressing)
            }
            None => self.failure_or(&reason, Interpretation::Doubt),
        }
    }

    fn failure_or(&self, reason: &Words, otherwise: Interpretation) -> Interpretation {
        match self.names_failure(reason) {
            true => Interpretation::State(self.shortfall(reason)),
            false => otherwise,
        }
    }

    fn names_failure(&self, reason: &Words) -> bool {
        reason.meaning() == Some(Meaning::Fault) || self.written["severity"] == "Error"
    }

    /// The state of an object for which this condition is not met.
    fn shortfall(&self, reason: &Words) -> HealthState {
        let waits = awaits_dependency(text(&self.written["message"]))
            && !reason.has("exceeded timedout timeout");
        if self.names_failure(reason) && !waits {
            HealthState::Degraded
        } else if reason.meaning() == Some(Meaning::Paused) {
            HealthState::Suspended
        } else {
            HealthState::Progressing
        }
    }

    fn plainly(&self) -> String {
        let r#type = self.r#type.chars().take(MAX_REASON_BYTES);
        let status = self.status.chars().take(MAX_REASON_BYTES);
        format!(
            "the condition {}={}",
            String::from_iter(r#type),
            String::from_iter(status)
        )
    }

    /// A verdict in the condition's own words. Some controllers put a sentence in `reason`.
    fn quote(&self, state: HealthState, path: &str) -> Health {
        let is_word = |text: &str| {
            (1..=MAX_REASON_BYTES).contains(&text.len())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
        };
        let Self { r#type, status, .. } = self;
        let message = match text(&self.written["message"]) {
            "" if !is_word(self.reason) && !self.reason.is_empty() => self.reason.to_owned(),
            "" => format!("condition {type} is {status}"),
            message => message.to_owned(),
        };
        let reason = match self.status {
            _ if is_word(self.reason) => self.reason.to_owned(),
            _ if !is_word(r#type) => state.to_string(),
            "True" => self.r#type.to_owned(),
            _ => format!("Not{type}"),
        };
        match path {
            "" => verdict(state, &reason, message),
            _ => verdict(state, &reason, format!("{path}: {message}")),
        }
    }
}
