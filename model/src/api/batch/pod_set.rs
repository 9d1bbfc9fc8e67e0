//! A group of identical pods: the unit in which a job's demand is counted and fitted onto nodes.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Resources, constraints::Constraints};
use crate::kubernetes::meta::is_default;

/// Pods that are all alike.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodSet {
    pub count: u32,
    /// How many more an autoscaler may add. They need quota, and no node.
    #[serde(skip_serializing_if = "is_default")]
    pub extra: u32,
    /// Of each pod.
    pub request: Resources,
    #[serde(skip_serializing_if = "is_default")]
    pub constraints: Constraints,
}

/// A pod template that requests `requests`, and has the node constraints of `like`. It is never
/// run.
pub(crate) fn placeholder_pod(like: &Value, requests: Value) -> Value {
    let resources = json!({"requests": requests, "limits": requests});
    let container =
        json!({"name": "main", "image": "registry.k8s.io/pause:3.10", "resources": resources});
    let mut pod = json!({"spec": {"containers": [container]}});
    for field in ["nodeSelector", "affinity", "tolerations"] {
        if let Some(value) = like["spec"].get(field) {
            pod["spec"][field] = value.clone();
        }
    }
    pod
}
