//! Sharing a hub: tokens, rights, Secrets, encryption, the audit log and aggregated mode.

mod aggregated;
mod audit;
mod certificates;
mod confinement;
mod grants;
mod rights;
mod rotation;
mod secrets;
mod tokens;

use roadstead_e2e::{Invocation, prelude::*};
use roadstead_model::kubernetes::manifest::items;

const WORKS: &str = "/apis/work.open-cluster-management.io/v1/manifestworks";
const SET_LABEL: &str = "cluster.open-cluster-management.io/clusterset";

/// A client with a new token. `words` follow `roadstead token create`.
pub fn login(hub: &Client, words: &str) -> Client {
    let created = hub.roadstead("token create -o kubeconfig").words(words);
    Client::from_kubeconfig(scratch_file("kubeconfig", created.ok())).unwrap()
}

fn grpc(client: &Client, method: &str, request: &Value) -> Invocation {
    Tool::Grpcurl
        .run("-cacert")
        .arg(scratch_file("ca.crt", &client.ca))
        .args(["-H", &format!("authorization: Bearer {}", client.token)])
        .args(["-d", &request.to_string()])
        .arg(client.url.trim_start_matches("https://"))
        .arg(format!("roadstead.health.v1.HealthService/{method}"))
}

fn small_work(cluster: &str, name: &str) -> Value {
    work(cluster, name, [&config_map("default", name, "a")])
}

fn cluster_set(name: &str) -> Value {
    object(
        "cluster.open-cluster-management.io/v1beta2",
        "ManagedClusterSet",
        "",
        name,
    )
}

fn binding(tenant: &str, set: &str) -> Value {
    object(
        "cluster.open-cluster-management.io/v1beta2",
        "ManagedClusterSetBinding",
        tenant,
        set,
    )
    .with("/spec/clusterSet", set)
}

fn placement(tenant: &str) -> Value {
    object(
        "cluster.open-cluster-management.io/v1beta1",
        "Placement",
        tenant,
        "all",
    )
    .with("/spec", json!({}))
}

fn replica_set(tenant: &str, manifest: &Value) -> Value {
    let template = json!({"workload": {"manifests": [manifest]}});
    object(
        "work.open-cluster-management.io/v1alpha1",
        "ManifestWorkReplicaSet",
        tenant,
        "set",
    )
    .with(
        "/spec",
        json!({"manifestWorkTemplate": template, "placementRefs": [{"name": "all"}]}),
    )
}

/// Each item's `NAMESPACE/NAME`.
fn listed(client: &Client, path: &str) -> Vec<String> {
    let list = client.get_path(path).ok();
    let name = |item: &Value| {
        format!(
            "{}/{}",
            item.text("/metadata/namespace"),
            item.text("/metadata/name")
        )
    };
    items(&list["items"]).iter().map(name).collect()
}
