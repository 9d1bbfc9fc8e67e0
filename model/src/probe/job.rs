//! Jobs.

use serde_json::Value;

use super::{
    Related, cause,
    pod::{crashes, is_ready, worst_trouble},
    read::{conditions, count, degraded, missing, progressing, quoting, verdict, when_true},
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
    let pods = related.pods_of(job);
    let looping = (succeeded == 0).then(|| crash_loop(&pods)).flatten();
    looping
        .or_else(|| worst_trouble(&pods, refusal))
        .unwrap_or_else(|| {
            progressing(
                "Running",
                format!("pods: {active} active, {succeeded} succeeded, {failed} failed"),
            )
        })
}

/// Under `restartPolicy: Never` each attempt is a new pod, and the retries take minutes to run out.
fn crash_loop(pods: &[&Value]) -> Option<Health> {
    match &crashes(pods)[..] {
        [first, _, ..] if !pods.iter().any(|pod| is_ready(pod)) => Some(degraded(
            cause::CRASH_LOOP,
            format!("its pods keep failing; {first}"),
        )),
        _ => None,
    }
}
