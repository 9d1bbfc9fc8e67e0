mod admission;
mod demand;
mod fit;
mod fixture;
mod lifecycle;
mod pods;
mod sharing;
mod simulation;
mod stopping;
mod tenancy;
mod wrappers;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;
use crate::{api::batch::*, health::job::ObjectState};

const GPU: &str = "nvidia.com/gpu";

fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn template(requests: Value) -> Value {
    json!({"spec": {"containers": [{"name": "main", "resources": {"requests": requests}}]}})
}

fn job(pods: u32, requests: Value) -> Value {
    let spec = json!({"parallelism": pods, "template": template(requests)});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": spec})
}

/// A v1beta1 spec.
fn wrapping(objects: &[Value]) -> Value {
    let items: Vec<_> = objects
        .iter()
        .map(|it| json!({"generictemplate": it}))
        .collect();
    json!({"resources": {"GenericItems": items}})
}

fn merged(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

fn needs_of(spec: Value) -> Needs {
    JobRequirements::of(&typed(spec)).unwrap().needs
}

fn node(name: &str, gpus: u32) -> Node {
    Node {
        name: name.into(),
        free: typed(json!({GPU: gpus, "cpu": 64, "pods": 110})),
        ..Node::default()
    }
}

fn capacity(nodes: impl IntoIterator<Item = Node>) -> Capacity {
    let kinds = [
        ("batch/v1", "Job"),
        ("batch/v1", "CronJob"),
        ("apps/v1", "Deployment"),
        ("v1", "PersistentVolumeClaim"),
    ];
    let kinds = kinds.map(|(version, kind)| KindName(version.into(), kind.into()));
    Capacity {
        nodes: nodes
            .into_iter()
            .map(|node| (node.name.clone(), node.into()))
            .collect(),
        kinds: kinds
            .into_iter()
            .chain([KindName::provisioning_request()])
            .map(|kind| (kind, true))
            .collect(),
        unavailable_reason: None,
        gates_pods: true,
    }
}
