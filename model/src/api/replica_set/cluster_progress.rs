//! The rollout planner's record of one cluster's progress.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::annotation;
use crate::{
    canonical,
    kubernetes::{
        meta::{ObjectMeta, is_default},
        text_map::TextMap,
    },
};

/// It is kept in an annotation of the cluster's work, and so is written atomically with the work's
/// spec.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterProgress {
    /// The revision that gave the work its spec.
    pub revision: u64,
    /// When the work got that spec.
    pub started: Timestamp,
    /// The bound ManagedClusterSet through which the cluster was chosen. If that set is unbound,
    /// the cluster drops out of the decisions without having been deselected, so its work must not
    /// be removed.
    pub cluster_set: String,
    /// What the gate last concluded about this spec.
    #[serde(default, skip_serializing_if = "is_default")]
    pub result: Option<GateResult>,
    /// The spec takes the cluster back from a later revision, by a rollback or an undo.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollback: bool,
    /// The cluster was among the first to get the revision, and others wait for its result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub first_stage: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub milestone: Milestone,
}

/// The furthest point that the work has reached with this spec. It never goes back.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Milestone {
    /// The work was unhealthy before, so an exceeded deadline may belong to the earlier spec.
    StartedUnhealthy,
    #[default]
    Started,
    /// It has been healthy, so it has met the progress deadline.
    Healthy,
    /// It has stayed healthy for the default soak.
    Soaked,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum GateResult {
    Passed,
    Failed,
}

/// A work's annotation is damaged, or is from a newer release. The message says how to repair it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "The rollout's progress on {cluster} is unreadable. If a newer release of the hub recorded it, finish the upgrade. Otherwise run `kubectl annotate manifestwork {work} -n {cluster} {}-`, and the cluster is checked again",
    annotation::CLUSTER_PROGRESS
)]
pub struct UnreadableProgress {
    pub cluster: String,
    pub work: String,
}

impl ClusterProgress {
    /// None for a work that the planner did not write, such as an imported one.
    pub fn read(meta: &ObjectMeta) -> Result<Option<Self>, UnreadableProgress> {
        Self::read_annotations(&meta.namespace, &meta.name, &meta.annotations)
    }

    /// As [`Self::read`]. The names are for the error.
    pub fn read_annotations(
        cluster: &str,
        work: &str,
        annotations: &TextMap,
    ) -> Result<Option<Self>, UnreadableProgress> {
        let json = annotations.get(annotation::CLUSTER_PROGRESS);
        let parsed = json.map(|json| serde_json::from_str(json)).transpose();
        parsed.map_err(|_| UnreadableProgress {
            cluster: cluster.to_owned(),
            work: work.to_owned(),
        })
    }

    /// Whether the work has a later revision than `good`, or has been rolled back and is not yet
    /// healthy.
    pub(crate) fn awaits_rollback_to(&self, good: u64) -> bool {
        self.revision > good || (self.rollback && self.result != Some(GateResult::Passed))
    }

    pub fn write(&self, meta: &mut ObjectMeta) {
        let json = canonical::to_value(self).to_string();
        meta.annotations
            .insert(annotation::CLUSTER_PROGRESS.into(), json);
    }
}
