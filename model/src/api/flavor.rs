//! A kind of node, and a job's assignment to it. A job's status and its work both embed these.
//! `batch` exports them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::kubernetes::{
    meta::{Labels, is_default},
    resources::Resources,
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FlavorSpec {
    /// The labels of its nodes. They are added to the node selector of the pods that use it.
    #[serde(skip_serializing_if = "is_default")]
    pub node_labels: Labels,
    /// Added to the pods that use it.
    #[serde(skip_serializing_if = "is_default")]
    pub tolerations: Vec<Value>,
}

/// A flavor as a job was given it. A later edit of the ResourceFlavor does not move the job.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AssignedFlavor {
    pub name: String,
    /// The resources that are counted against this flavor's quota.
    pub resources: Vec<String>,
    #[serde(flatten)]
    pub nodes: FlavorSpec,
}

impl AssignedFlavor {
    pub fn covers(&self, resource: &str) -> bool {
        self.resources.iter().any(|it| it == resource)
    }

    pub fn covers_any(&self, amounts: &Resources) -> bool {
        self.resources.iter().any(|it| amounts.lists(it))
    }

    /// Whether pods that request `request` must go to the flavor's nodes. If no pod set of the job
    /// (`total`) requests the flavor's resources, the cluster adds them, so all pods must.
    pub fn applies_to(&self, request: &Resources, total: &Resources) -> bool {
        self.covers_any(request) || !self.covers_any(total)
    }
}
