//! Custom resources, by the conventions that most controllers follow.

use serde_json::Value;

use super::{
    exists,
    read::{behind, conditions, healthy, quoting, verdict},
};
use crate::{
    health::{Health, HealthState},
    manifest::text,
};

/// The first of these that an object has says whether it works.
const READINESS: [&str; 4] = ["Ready", "Available", "Healthy", "Programmed"];
/// A schema can only default a condition's required time to a constant, and this is the custom.
const DEFAULTED_TIME: &str = "1970-01-01T00:00:00Z";

pub fn judge(object: &Value, declares_status: Option<bool>) -> Health {
    if let Some(verdict) = by_status(object) {
        return verdict;
    }
    if declares_status == Some(false) {
        return exists();
    }
    Health::no_probe_result(
        "waiting for status.observedGeneration or a Ready condition; \
         if this kind has neither, give it a probe or set existenceIsEnough",
    )
}

fn by_status(object: &Value) -> Option<Health> {
    let status = &object["status"];
    let observed = generation(&status["observedGeneration"]);
    let find = |r#type: &str| {
        let mut written = conditions(object)
            .iter()
            .filter(|c| c["lastTransitionTime"] != DEFAULTED_TIME);
        written.find(|found| found["type"] == r#type)
    };
    let raised = |r#type| find(r#type).filter(|found| found["status"] == "True");
    // Some controllers advance the status' generation only on success, so a condition's own
    // generation comes first.
    let outdated = |condition: &Value| {
        behind(
            object,
            generation(&condition["observedGeneration"]).or(observed)?,
        )
    };

    let mut faults = ["Stalled", "Degraded", "Failed"]
        .into_iter()
        .filter_map(raised);
    if let Some(fault) = faults.clone().find(|fault| outdated(fault).is_none()) {
        return Some(quoting(HealthState::Degraded, fault));
    }
    if let Some(busy) = raised("Reconciling") {
        return Some(quoting(HealthState::Progressing, busy));
    }
    let unseen = observed.and_then(|seen| behind(object, seen));
    let unseen = unseen.or_else(|| faults.find_map(outdated));
    if let Some(ready) = READINESS.into_iter().find_map(find) {
        return outdated(ready).or_else(|| match text(&ready["status"]) {
            "True" => unseen.or(Some(quoting(HealthState::Healthy, ready))),
            _ => Some(quoting(HealthState::Progressing, ready)),
        });
    }
    if unseen.is_some() {
        return unseen;
    }
    // These are steps on the way to readiness: False counts against, but True proves nothing.
    let mut steps = ["Synced", "Accepted", "Reconciled", "Succeeded"]
        .into_iter()
        .filter_map(find);
    if let Some(pending) = steps.find(|step| step["status"] != "True") {
        return Some(quoting(HealthState::Progressing, pending));
    }
    match status["phase"].as_str() {
        Some(phase) => by_phase(phase, observed.is_some()),
        None => observed.map(|_| {
            healthy(
                "Reconciled",
                "its controller has seen this generation and reports no problem",
            )
        }),
    }
}

/// A phase is free text, and may be a schema's default, so only the plainest words decide.
fn by_phase(phase: &str, observed: bool) -> Option<Health> {
    let (state, reason) = match phase.to_lowercase().as_str() {
        "failed" | "error" | "degraded" => (HealthState::Degraded, "PhaseFailed"),
        "ready" | "healthy" | "available" | "active" | "bound" => {
            (HealthState::Healthy, "PhaseReady")
        }
        "running" if observed => (HealthState::Healthy, "PhaseReady"),
        _ if observed => (HealthState::Progressing, "PhaseNotReady"),
        _ => return None,
    };
    Some(verdict(state, reason, format!("status.phase is {phase}")))
}

/// Schemas default a generation to 0 or -1, and a few controllers write it as a string.
pub fn generation(value: &Value) -> Option<i64> {
    let number = value.as_i64().or_else(|| value.as_str()?.parse().ok());
    number.filter(|&number| number > 0)
}
