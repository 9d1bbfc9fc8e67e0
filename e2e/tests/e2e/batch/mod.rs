//! AppWrappers and queues, on real API servers.

pub mod benchmarks;
mod faults;
mod gangs;
mod provisioning;
mod queueing;
mod sharing;
mod stopping;
mod submitting;
mod tenancy;
mod webhooks;

use roadstead_e2e::prelude::*;

const MCAD: &str = "mcad.ibm.com/v1beta1";
const V1BETA2: &str = "workload.codeflare.dev/v1beta2";
const REQUESTS: &str = "/spec/template/spec/containers/0/resources/requests";

/// A wrapped Job whose one pod asks for one CPU.
fn wrapped_job(namespace: &str, name: &str, image: &str) -> Value {
    wrapper(&job(namespace, name, image).with(REQUESTS, json!({"cpu": 1})))
}

/// Creates the queue of the test's namespace.
fn queue_for(t: &World, spec: Value) -> Value {
    t.hub
        .create(&queue("team").with("/spec", spec.with("/namespaces", [t.ns.as_str()])))
}

#[track_caller]
fn wait_state(hub: &Hub, wrapper: &Value, state: &str) -> Value {
    hub.wait(wrapper, |live| live["status"]["state"] == state)
}

#[track_caller]
fn wait_message(hub: &Hub, wrapper: &Value, part: &str) -> Value {
    hub.wait(wrapper, |live| {
        live.text("/status/health/message").contains(part)
    })
}

#[track_caller]
fn wait_nothing_reserved(hub: &Hub, name: &str) {
    hub.wait(&queue(name), |live| {
        live["status"]["admitted"] == 0 && live["status"]["used"] == json!({})
    });
}

/// The names of the objects that the agent has created, once for each time.
fn created(agent: &Agent, resource: &str) -> Vec<String> {
    let writes = agent.writes().into_iter();
    let created = writes.filter(|write| write.resource == resource && write.code == 201);
    created.map(|write| write.name).collect()
}

fn finish(t: &World, namespace: &str, name: &str) {
    t.cluster
        .steer_pods(namespace, &format!("app={name}"), image::COMPLETES);
}

/// A CRD with the names of a third party's kind, which accepts any fields and has a status.
fn stub_crd(group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    widget_crd(group)
        .with("/metadata/name", format!("{plural}.{group}"))
        .with(
            "/metadata/annotations/api-approved.kubernetes.io",
            "unapproved",
        )
        .with("/spec/names", json!({"plural": plural, "kind": kind}))
}

/// No operator runs for the kind, and the API server checks none of its fields.
fn install_stub_crd(cluster: &ControlPlane, group: &str, kind: &str) {
    cluster.apply(&stub_crd(group, kind));
    wait_established(cluster, group, kind);
}

/// Installs the real CRD from the samples. It has the stub's name, so the control plane must be
/// private.
fn install_upstream_crd(cluster: &ControlPlane, group: &str, kind: &str) {
    let file = samples(&format!("crds/{group}_{}s.yaml", kind.to_lowercase()));
    cluster.kubectl("apply --server-side -f").arg(file).ok();
    wait_established(cluster, group, kind);
}

fn wait_established(cluster: &ControlPlane, group: &str, kind: &str) {
    cluster.wait(&stub_crd(group, kind), |live| {
        live.condition("Established")["status"] == "True"
    });
}
