//! What the agent does with a work's objects.

mod adoption;
mod bundles;
mod data;
mod delete_hooks;
mod delivery;
mod differential;
mod drift;
mod executor;
pub mod hooks;
mod jobs;
mod kstatus;
pub mod ledger;
mod own_webhooks;
mod removal;
mod repair;
mod sharing;
mod strategies;
mod two_hubs;
mod waves;

use roadstead_e2e::prelude::*;

const MANIFESTS: &str = "/spec/workload/manifests";
const FINALIZER: &str = "example.com/hold";

fn with_strategy(work: &Value, object: &Value, resource: &str, strategy: Value) -> Value {
    let config = json!({"resourceIdentifier": resource_identifier(object, resource), "updateStrategy": strategy});
    work.with("/spec/manifestConfigs", json!([config]))
}

fn server_side_apply(options: Value) -> Value {
    json!({"type": "ServerSideApply", "serverSideApply": options})
}

fn orphaning(work: &Value, object: &Value, resource: &str) -> Value {
    let rules = json!({"orphaningRules": [resource_identifier(object, resource)]});
    work.with(
        "/spec/deleteOption",
        json!({"propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": rules}),
    )
}

fn hold(t: &World, object: &Value) {
    t.cluster
        .patch(object, json!({"metadata": {"finalizers": [FINALIZER]}}));
}

fn let_go(t: &World, object: &Value) {
    t.cluster
        .patch(object, json!({"metadata": {"finalizers": null}}));
}

fn is_terminating(object: &Value) -> bool {
    object["metadata"]["deletionTimestamp"].is_string()
}

/// The object exists and nobody has asked for its deletion.
#[track_caller]
fn assert_alive(t: &World, object: &Value) {
    assert!(!is_terminating(&t.cluster.get(object)), "{object}");
}

/// A merge patch under a field manager of the test's choosing. `subresource` may be empty.
fn patch_as(t: &World, manager: &str, object: &Value, subresource: &str, patch: Value) {
    let path = format!(
        "{}{subresource}?fieldManager={manager}",
        t.cluster.path(object)
    );
    t.cluster.request("PATCH", &path, &patch).ok();
}

fn health_message(work: &Value) -> &str {
    work.text("/status/health/message")
}

#[track_caller]
fn wait_message(t: &World, work: &Value, part: &str) -> Value {
    t.hub.wait(work, |work| health_message(work).contains(part))
}

/// The statuses of the work's `Applied` and `Available`, which must be of its generation.
#[track_caller]
fn applied_and_available(work: &Value) -> [&str; 2] {
    ["Applied", "Available"].map(|kind| {
        let condition = work.condition(kind);
        assert_eq!(
            condition["observedGeneration"], work["metadata"]["generation"],
            "{condition}"
        );
        condition.text("/status")
    })
}

/// How often the agent has done `verb` to the object, with success.
fn count(t: &World, verb: &str, object: &Value) -> usize {
    let requests = t.agent.requests().into_iter();
    requests
        .filter(|request| {
            request.verb == verb
                && request.name == object.text("/metadata/name")
                && request.code < 300
        })
        .count()
}
