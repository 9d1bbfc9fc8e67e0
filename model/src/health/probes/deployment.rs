//! The probes for Deployments and ReplicaSets.

use serde_json::Value;

use super::{
    Related, Subject,
    read::{
        ReplicaCounts, condition, count, quoting, spec_changed, time, unobserved, verdict,
        wanted_replicas, when_false, when_true,
    },
    related::{controller_of, creation_failure, label},
    workload,
};
use crate::{
    api::health::{Health, HealthState},
    kubernetes::manifest::{items, text},
};

/// A ReplicaSet's name is its Deployment's name and a hash. The former is truncated so that the
/// whole fits this length.
const MAX_NAME_LENGTH: usize = 253;

pub fn evaluate(subject: &Subject) -> Health {
    let deployment = subject.object;
    if let Some(waiting) = unobserved(deployment) {
        return waiting;
    }
    let rollout = rollout(deployment, "updatedReplicas");
    let paused = deployment["spec"]["paused"] == true;
    let mut pods = own_pods(deployment, subject.related);
    // Nothing is replacing a paused Deployment's old pods, so they count.
    if !paused {
        keep_current(&mut pods, deployment, rollout);
    }
    let progress = rollout.verdict();
    let stuck = stuck_condition(deployment).filter(|_| !progress.state.is_good());
    let health = workload::evaluate(subject, progress, &pods, replica_failure(deployment));
    match stuck {
        _ if health.state == HealthState::Degraded => health,
        Some(stuck) => workload::with_cause(subject, quoting(HealthState::Degraded, stuck), &pods),
        None if paused => verdict(HealthState::Suspended, "Paused", "the Deployment is paused"),
        None => health,
    }
}

pub fn evaluate_replica_set(subject: &Subject) -> Health {
    let set = subject.object;
    unobserved(set).unwrap_or_else(|| {
        let (progress, pods) = (
            rollout(set, "replicas").verdict(),
            subject.related.pods_of(set),
        );
        workload::evaluate(subject, progress, &pods, replica_failure(set))
    })
}

/// After a rollback to an earlier ReplicaSet, the controller keeps the old condition until pods
/// change, so one from before the last edit is ignored.
fn stuck_condition(deployment: &Value) -> Option<&Value> {
    when_false(deployment, "Progressing").filter(|stuck| {
        time(&stuck["lastUpdateTime"]).is_none_or(|at| Some(at) >= spec_changed(deployment))
    })
}

fn rollout(object: &Value, updated_field: &str) -> ReplicaCounts {
    let (status, wanted) = (&object["status"], wanted_replicas(object));
    ReplicaCounts {
        wanted,
        to_update: wanted,
        updated: count(&status[updated_field]),
        existing: count(&status["replicas"]),
        available: count(&status["availableReplicas"]),
    }
}

fn replica_failure(object: &Value) -> Option<Health> {
    let failure = when_true(object, "ReplicaFailure")?;
    Some(match text(&failure["reason"]) {
        "FailedDelete" => quoting(HealthState::Degraded, failure),
        _ => creation_failure(text(&failure["message"])),
    })
}

fn replica_set_of(pod: &Value) -> &str {
    text(&controller_of(pod)["name"])
}

/// The controller names the current ReplicaSet only in the message of this condition.
fn named_replica_set(deployment: &Value) -> Option<&str> {
    let message = text(&condition(deployment, "Progressing")?["message"]);
    let (lead, quoted) = message.split_once('"')?;
    let is_replica_set = lead.ends_with("ReplicaSet ") || lead.ends_with("replica set ");
    quoted.split('"').next().filter(|_| is_replica_set)
}

pub(super) fn own_pods<'a>(deployment: &Value, related: Related<'a>) -> Vec<&'a Value> {
    let name = text(&deployment["metadata"]["name"]);
    let mut pods = related.pods_beside(deployment);
    pods.retain(|pod| {
        let set = replica_set_of(pod);
        let stem = set
            .strip_suffix(label(pod, "pod-template-hash"))
            .and_then(|s| s.strip_suffix('-'));
        let derived = stem.is_some_and(|stem| {
            stem == name || (set.len() == MAX_NAME_LENGTH && name.starts_with(stem))
        });
        controller_of(pod)["kind"] == "ReplicaSet"
            && (derived || named_replica_set(deployment) == Some(set))
    });
    pods
}

fn keep_current(pods: &mut Vec<&Value>, deployment: &Value, rollout: ReplicaCounts) {
    if rollout.updated == 0 {
        return pods.clear();
    }
    // Just after a rollback the condition still names the ReplicaSet that is being left. The
    // template tells them apart, unless admission has rewritten all pods.
    let template = &deployment["spec"]["template"];
    if pods.iter().any(|pod| resembles(pod, template)) {
        pods.retain(|pod| resembles(pod, template));
    }
    let newest = pods.iter().copied().max_by_key(|pod| {
        (
            text(&pod["metadata"]["creationTimestamp"]),
            replica_set_of(pod),
        )
    });
    let current = named_replica_set(deployment).or(newest.map(replica_set_of));
    let only_current_pods_exist = rollout.updated >= rollout.existing;
    if !only_current_pods_exist || pods.iter().any(|pod| Some(replica_set_of(pod)) == current) {
        pods.retain(|pod| Some(replica_set_of(pod)) == current);
    }
}

/// Compares what updates usually change. What admission has added to the pod makes no difference.
pub fn resembles(pod: &Value, template: &Value) -> bool {
    let mut annotations = template["metadata"]["annotations"]
        .as_object()
        .into_iter()
        .flatten();
    let same_container = |found: &Value, wanted: &Value| {
        ["name", "image", "command", "args"]
            .iter()
            .all(|key| found[key] == wanted[key])
            && items(&wanted["env"])
                .iter()
                .all(|variable| items(&found["env"]).contains(variable))
    };
    annotations.all(|(key, value)| pod["metadata"]["annotations"][key] == *value)
        && ["initContainers", "containers"].into_iter().all(|list| {
            items(&template["spec"][list]).iter().all(|wanted| {
                items(&pod["spec"][list])
                    .iter()
                    .any(|found| same_container(found, wanted))
            })
        })
}
