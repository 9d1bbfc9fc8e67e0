//! From a symptom to its cause: `roadstead logs`, warning events and `roadstead doctor`.

mod doctor;
mod logs;
mod warnings;

use roadstead_e2e::prelude::*;

/// A client with a new token. `words` follow `roadstead token create`.
fn login(hub: &Client, words: &str) -> Client {
    let created = hub.roadstead("token create -o kubeconfig").words(words);
    Client::from_kubeconfig(scratch_file("kubeconfig", created.ok())).unwrap()
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// `owner` is as the cluster has it.
fn controlled_by(dependent: &Value, owner: &Value) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": true,
        "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
    });
    dependent.with("/metadata/ownerReferences", [reference])
}

/// A work that only observes a Deployment.
fn observer_of(t: &World, deployment: &Value) -> Value {
    let config = json!({
        "resourceIdentifier": resource_identifier(deployment, "deployments"),
        "updateStrategy": {"type": "ReadOnly"},
    });
    t.work("observer", [deployment])
        .with("/spec/manifestConfigs", [config])
}
