//! Jobs.

use serde_json::Value;

use super::{
    Related,
    pod::worst_trouble,
    read::{conditions, count, missing, progressing, quoting, verdict, when_true},
};
use crate::health::{Health, HealthState};

pub fn judge(job: &Value, related: Related) -> Health {
    if let Some(failed) = when_true(job, "Failed") {
        return quoting(HealthState::Failed, failed);
    }
    if when_true(job, "Complete").is_some() {
        return verdict(HealthState::Succeeded, "Completed", "the Job has completed");
    }
    // The Job will fail once its pods have stopped.
    if let Some(failing) = when_true(job, "FailureTarget") {
        return quoting(HealthState::Degraded, failing);
    }
    let (spec, status) = (&job["spec"], &job["status"]);
    let [active, succeeded, failed] =
        ["active", "succeeded", "failed"].map(|key| count(&status[key]));
    if status["startTime"].is_null()
        && conditions(job).is_empty()
        && [active, succeeded, failed] == [0; 3]
    {
        return missing("status.startTime or status.conditions");
    }
    if spec["suspend"] == true {
        return verdict(HealthState::Suspended, "Suspended", "the Job is suspended");
    }
    let parallelism = spec["parallelism"].as_i64().unwrap_or(1);
    let wanted = match spec["completions"].as_i64() {
        Some(completions) => parallelism.min(completions.saturating_sub(succeeded)),
        // Without a count of completions, the first success ends the creation of pods.
        None if succeeded > 0 => 0,
        None => parallelism,
    };
    let refusal = (active < wanted)
        .then(|| related.refused_creation(job))
        .flatten();
    worst_trouble(&related.pods_of(job), refusal).unwrap_or_else(|| {
        progressing(
            "Running",
            format!("pods: {active} active, {succeeded} succeeded, {failed} failed"),
        )
    })
}
