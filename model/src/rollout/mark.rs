//! What the planner remembers of one cluster.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::annotation;
use crate::{
    canonical,
    meta::{ObjectMeta, is_default},
};

/// Kept in an annotation of the cluster's work, and so written together with its spec.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mark {
    /// The revision that gave the work its spec.
    pub revision: u64,
    /// When it did.
    pub started: Timestamp,
    /// The bound set through which the cluster was chosen. Once that is unbound, the set's absence
    /// from the decisions says nothing about the cluster.
    pub cluster_set: String,
    /// What the gate last concluded about this spec.
    #[serde(default, skip_serializing_if = "is_default")]
    pub result: Option<GateResult>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum GateResult {
    Passed,
    Failed,
}

impl Mark {
    /// None for a work that the planner did not write, such as an imported one.
    pub fn read(meta: &ObjectMeta) -> Option<Self> {
        serde_json::from_str(meta.annotations.get(annotation::MARK)?).ok()
    }

    pub fn write(&self, meta: &mut ObjectMeta) {
        let json = canonical::to_value(self).to_string();
        meta.annotations.insert(annotation::MARK.into(), json);
    }
}
