//! The probe for DaemonSets.

use serde_json::Value;

use super::{
    PodSelection, Subject,
    deployment::resembles,
    read::{ReplicaCounts, count, degraded, healthy, unobserved},
    related::label,
    workload,
};
use crate::{
    api::health::Health,
    canonical,
    kubernetes::manifest::{Identity, annotation},
};

pub fn evaluate(subject: &Subject) -> Health {
    let (set, related) = (subject.object, subject.related);
    if let Some(waiting) = unobserved(set) {
        return waiting;
    }
    let status = &set["status"];
    let wanted = count(&status["desiredNumberScheduled"]);
    if wanted == 0 {
        let last = related.service.and_then(|context| context.last_selection);
        return match last.is_some_and(|last| *last != node_selection(set)) {
            true => degraded(
                "SelectsNoNodes",
                "no node matches since an edit, and it had pods before",
            ),
            false => healthy("NoMatchingNodes", "no node matches, so no pod is wanted"),
        };
    }
    let rollout = ReplicaCounts {
        wanted,
        to_update: wanted,
        updated: count(&status["updatedNumberScheduled"]),
        existing: count(&status["currentNumberScheduled"]),
        available: count(&status["numberAvailable"]),
    };
    let on_delete = set["spec"]["updateStrategy"]["type"] == "OnDelete";
    let progress = rollout.verdict_for_set(on_delete);
    let mut pods = related.pods_of(set);
    if !on_delete && rollout.updated < rollout.existing {
        pods.retain(|pod| is_current(pod, set));
    }
    // An update that surges needs an extra pod, though every node has one.
    let surging = !on_delete && rollout.updated < wanted && pods.is_empty();
    let creating = rollout.existing < wanted || surging;
    let creation_failure = creating.then(|| related.refused_creation(set)).flatten();
    workload::evaluate(subject, progress, &pods, creation_failure)
}

/// The node selection to remember for a DaemonSet, while it matches some node.
pub fn selection(subject: &Subject) -> Option<PodSelection> {
    let set = subject.object;
    let has_nodes = Identity::of(set).is("apps", "DaemonSet")
        && unobserved(set).is_none()
        && count(&set["status"]["desiredNumberScheduled"]) > 0;
    has_nodes.then(|| node_selection(set))
}

fn node_selection(set: &Value) -> PodSelection {
    let pod = &set["spec"]["template"]["spec"];
    let digests = ["nodeSelector", "nodeName", "affinity", "tolerations"].map(|field| {
        (
            field.to_owned(),
            canonical::digest_of(&pod[field])[..16].to_owned(),
        )
    });
    PodSelection {
        selector: digests.into(),
        workload: None,
    }
}

/// The API server counts changes to the template, and the controller labels pods with the count.
fn is_current(pod: &Value, set: &Value) -> bool {
    match annotation(set, "deprecated.daemonset.template.generation") {
        Some(generation) => label(pod, "pod-template-generation") == generation,
        None => resembles(pod, &set["spec"]["template"]),
    }
}
