//! The pods and events that can explain why a workload is not healthy.

use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::{
    Subject, cause, judge,
    read::{degraded, time},
};
use crate::{
    health::{Health, HealthState},
    manifest::{Identity, items, text},
};

/// Candidates only: probes pick out the pods and events that really are the object's.
#[derive(Debug, Clone, Copy, Default)]
pub struct Related<'a> {
    pub pods: &'a [&'a Value],
    pub events: &'a [&'a Value],
}

/// What to watch, in the object's namespace.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RelatedQuery {
    /// A label selector.
    pub pod_selector: Option<String>,
    /// Events with the reason `FailedCreate`.
    pub failed_create_events: bool,
}

/// `Some` only for a workload that has evidence and is neither good nor over.
pub fn related_query(object: &Value) -> Option<RelatedQuery> {
    let identity = Identity::of(object);
    let selector = &object["spec"]["selector"];
    let (selector, failed_create_events) = match (identity.group, identity.kind) {
        ("apps", "Deployment" | "ReplicaSet") => (selector_text(selector), false),
        ("apps", "StatefulSet" | "DaemonSet") | ("batch", "Job") => (selector_text(selector), true),
        ("", "ReplicationController") => (selector_text(&json!({"matchLabels": selector})), false),
        _ => return None,
    };
    let state = judge(&Subject::alone(object)).state;
    let settled = state.is_good() || matches!(state, HealthState::Failed | HealthState::Unknown);
    (!settled).then_some(RelatedQuery {
        pod_selector: selector,
        failed_create_events,
    })
}

/// `None` for a selector that would match every pod.
fn selector_text(selector: &Value) -> Option<String> {
    let labels = selector["matchLabels"].as_object().into_iter().flatten();
    let mut terms: Vec<_> = labels
        .map(|(key, value)| format!("{key}={}", text(value)))
        .collect();
    for expression in items(&selector["matchExpressions"]) {
        let key = text(&expression["key"]);
        let values: Vec<_> = items(&expression["values"]).iter().map(text).collect();
        terms.push(match text(&expression["operator"]) {
            "In" => format!("{key} in ({})", values.join(",")),
            "NotIn" => format!("{key} notin ({})", values.join(",")),
            "Exists" => key.to_owned(),
            "DoesNotExist" => format!("!{key}"),
            _ => return None,
        });
    }
    (!terms.is_empty()).then(|| terms.join(","))
}

/// A pod with only its identity and what probes read.
pub fn trim_pod(pod: &Value) -> Value {
    let each = |list: &Value, keys: &[&str]| -> Value {
        items(list).iter().map(|item| pick(item, keys)).collect()
    };
    let container = ["name", "image", "command", "args", "env", "restartPolicy"];
    let container_status = [
        "name",
        "image",
        "ready",
        "restartCount",
        "state",
        "lastState",
    ];
    let condition = ["type", "status", "reason", "message", "lastTransitionTime"];
    let (spec, status) = (&pod["spec"], &pod["status"]);
    json!({
        "metadata": pick(&pod["metadata"], &[
            "name", "namespace", "uid", "labels", "annotations", "ownerReferences",
            "creationTimestamp", "deletionTimestamp",
        ]),
        "spec": {
            "restartPolicy": spec["restartPolicy"],
            "containers": each(&spec["containers"], &container),
            "initContainers": each(&spec["initContainers"], &container),
        },
        "status": {
            "phase": status["phase"],
            "conditions": each(&status["conditions"], &condition),
            "containerStatuses": each(&status["containerStatuses"], &container_status),
            "initContainerStatuses": each(&status["initContainerStatuses"], &container_status),
        },
    })
}

fn pick(object: &Value, keys: &[&str]) -> Value {
    let present = keys
        .iter()
        .filter_map(|&key| Some((key.to_owned(), object.get(key)?.clone())));
    present.collect::<Map<_, _>>().into()
}

pub(super) fn controller_of(pod: &Value) -> &Value {
    let mut owners = items(&pod["metadata"]["ownerReferences"]).iter();
    owners
        .find(|owner| owner["controller"] == true)
        .unwrap_or(&Value::Null)
}

pub(super) fn label<'a>(pod: &'a Value, key: &str) -> &'a str {
    text(&pod["metadata"]["labels"][key])
}

fn refers_to(reference: &Value, object: &Value) -> bool {
    let metadata = &object["metadata"];
    reference["kind"] == object["kind"]
        && reference["name"] == metadata["name"]
        && (metadata["uid"].is_null() || reference["uid"] == metadata["uid"])
}

impl<'a> Related<'a> {
    /// The pods in the object's namespace that are not being deleted.
    pub(super) fn pods_beside(self, object: &Value) -> Vec<&'a Value> {
        let counts = |pod: &&Value| {
            pod["metadata"]["namespace"] == object["metadata"]["namespace"]
                && pod["metadata"]["deletionTimestamp"].is_null()
        };
        self.pods.iter().copied().filter(counts).collect()
    }

    pub(super) fn pods_of(self, object: &Value) -> Vec<&'a Value> {
        let mut pods = self.pods_beside(object);
        pods.retain(|pod| refers_to(controller_of(pod), object));
        pods
    }

    /// Why a workload that lacks pods cannot create them.
    ///
    /// Events outlive their cause by an hour, so one counts only if no pod was created, and the
    /// spec was not changed, after it.
    pub(super) fn refused_creation(self, object: &Value) -> Option<Health> {
        let refusals = self.events.iter().filter(|event| {
            event["reason"] == "FailedCreate" && refers_to(&event["involvedObject"], object)
        });
        let (seen, message) = refusals
            .map(|event| (last_seen(event), text(&event["message"])))
            .max()?;
        let pods = self.pods_of(object);
        let created = pods
            .iter()
            .filter_map(|pod| time(&pod["metadata"]["creationTimestamp"]))
            .max();
        let verdict = refusal(message);
        // Times are whole seconds. A quota admits some pods and refuses the rest within one,
        // while other refusals hit all pods alike.
        let overtaken = created > seen || (created == seen && verdict.reason != cause::QUOTA);
        (!overtaken && spec_changed(object) <= seen).then_some(verdict)
    }
}

fn last_seen(event: &Value) -> Option<Timestamp> {
    let times = [
        &event["series"]["lastObservedTime"],
        &event["lastTimestamp"],
        &event["eventTime"],
        &event["metadata"]["creationTimestamp"],
    ];
    times.into_iter().filter_map(time).max()
}

fn spec_changed(object: &Value) -> Option<Timestamp> {
    let writers = items(&object["metadata"]["managedFields"]).iter();
    writers
        .filter(|entry| entry["fieldsV1"].get("f:spec").is_some())
        .filter_map(|entry| time(&entry["time"]))
        .max()
}

/// A controller's report that the API server refused a pod.
pub(super) fn refusal(message: &str) -> Health {
    // What precedes the cause names a pod, which is another one on each attempt.
    let detail = [" is forbidden: ", " is invalid: ", "Error creating: "]
        .into_iter()
        .find_map(|lead| Some(message.split_once(lead)?.1))
        .unwrap_or(message);
    let reason = if detail.starts_with("exceeded quota") || detail.starts_with("failed quota") {
        cause::QUOTA
    } else {
        cause::FAILED_CREATE
    };
    degraded(reason, format!("pods cannot be created: {detail}"))
}
