//! StatefulSets.

use serde_json::Value;

use super::{
    Related,
    pod::{is_ready, worst_trouble},
    read::{Rollout, count, degraded, unobserved, wanted_replicas},
    related::label,
};
use crate::{health::Health, manifest::text};

pub fn judge(set: &Value, related: Related) -> Health {
    if let Some(waiting) = unobserved(set) {
        return waiting;
    }
    let spec = &set["spec"];
    let on_delete = spec["updateStrategy"]["type"] == "OnDelete";
    let partition = count(&spec["updateStrategy"]["rollingUpdate"]["partition"]);
    let rollout = rollout(set, partition);
    let progress = rollout.verdict_for_set(on_delete);
    if progress.state.is_good() {
        return progress;
    }

    let pods = related.pods_of(set);
    let ordered = spec["podManagementPolicy"] != "Parallel";
    // An ordered set creates no pod while another is unready, whatever happened earlier.
    let creating =
        rollout.existing < rollout.wanted && (!ordered || pods.iter().all(|pod| is_ready(pod)));
    let refusal = creating.then(|| related.refused_creation(set)).flatten();
    let first_to_update = count(&spec["ordinals"]["start"]).saturating_add(partition);
    let (staying, outgoing): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| {
        on_delete
            || ordinal(pod).is_some_and(|ordinal| ordinal < first_to_update)
            || set["status"]["updateRevision"] == label(pod, "controller-revision-hash")
    });
    if let Some(trouble) = worst_trouble(&staying, refusal) {
        return trouble;
    }
    // An ordered set waits for a broken pod to become ready even when the update would mend it.
    match worst_trouble(&outgoing, None) {
        Some(trouble) if ordered => degraded(
            "RolloutBlocked",
            format!(
                "the update waits for an old pod, which must be deleted by hand: {}",
                trouble.message
            ),
        ),
        _ => progress,
    }
}

fn rollout(set: &Value, partition: i64) -> Rollout {
    let (status, wanted) = (&set["status"], wanted_replicas(set));
    // Older controllers leave out the updated count once the revisions agree, and have no
    // available count.
    let one_revision = status["currentRevision"].is_string()
        && status["currentRevision"] == status["updateRevision"];
    let current = status.get("currentReplicas").filter(|_| one_revision);
    Rollout {
        wanted,
        to_update: wanted.saturating_sub(partition).max(0),
        updated: status.get("updatedReplicas").or(current).map_or(0, count),
        existing: count(&status["replicas"]),
        available: count(
            status
                .get("availableReplicas")
                .unwrap_or(&status["readyReplicas"]),
        ),
    }
}

fn ordinal(pod: &Value) -> Option<i64> {
    text(&pod["metadata"]["name"])
        .rsplit_once('-')?
        .1
        .parse()
        .ok()
}
