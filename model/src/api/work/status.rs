//! A work's status, as Open Cluster Management defines it, with Roadstead's `health`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    api::health::Health,
    kubernetes::{
        manifest::Identity,
        meta::{Condition, is_default, null_as_default},
    },
};

/// The types of the conditions that hub and agent set.
pub mod condition {
    /// The manifest was written to the cluster.
    pub const APPLIED: &str = "Applied";
    /// The object exists. This says nothing about its health.
    pub const AVAILABLE: &str = "Available";
    /// On a manifest: its feedback rules could be evaluated.
    pub const FEEDBACK_SYNCED: &str = "StatusFeedbackSynced";
    /// On a manifest: the object was there before the work.
    pub const ADOPTED: &str = "Adopted";
    /// The agent is leaving objects alone.
    pub const SUSPENDED: &str = "Suspended";
    /// From a condition rule. Starts the work's time to live.
    pub const COMPLETE: &str = "Complete";
    pub const DELETING: &str = "Deleting";
    /// Set by the hub from `status.health`.
    pub const HEALTHY: &str = "Healthy";
    /// Set by the hub: the cluster holds another version of the work, or has lost it since a backup.
    pub const HELD: &str = "Held";
    /// On a work: parts of its status were truncated or left out.
    pub const STATUS_TRUNCATED: &str = "StatusTruncated";
}

/// The reason of the condition `Held` on a restored work that its agent does not have.
pub const MISSING_ON_CLUSTER: &str = "MissingOnCluster";
/// How the message of such a hold begins. Hubs store it, so it must not change.
pub const MISSING_MESSAGE: &str = "The cluster does not have this work";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkStatus {
    /// The generation that `health` describes. Set by the hub.
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: i64,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub conditions: Vec<Condition>,
    pub resource_status: ResourceStatus,
    /// The worst state among the work's objects.
    pub health: Health,
    /// What the agent needs back if it loses its ledger, in a format of its own. It is stored and
    /// never shown, since it holds digests of manifests.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub recovery: String,
}

impl WorkStatus {
    /// Whether it reports a delay, a refusal or a removal, and so does not say which jobs and hooks
    /// have run.
    pub fn is_partial(&self) -> bool {
        let is_deleting = |found: &Condition| found.r#type == condition::DELETING;
        self.resource_status.manifests.is_empty() || self.conditions.iter().any(is_deleting)
    }

    /// The status with only what remains valid once the agent has lost the work: which objects it
    /// had, and the verdicts that are final.
    pub fn without_verdicts(mut self) -> Self {
        if self.health.state.is_outcome() {
            return self;
        }
        for entry in &mut self.resource_status.manifests {
            if !entry.health.state.is_outcome() {
                *entry = ManifestStatus {
                    resource_meta: std::mem::take(&mut entry.resource_meta),
                    ..ManifestStatus::default()
                };
            }
        }
        Self {
            resource_status: self.resource_status,
            recovery: self.recovery,
            ..Self::default()
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceStatus {
    /// One entry for each manifest, in the spec's order.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub manifests: Vec<ManifestStatus>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ManifestStatus {
    pub resource_meta: ResourceMeta,
    #[serde(deserialize_with = "null_as_default")]
    pub conditions: Vec<Condition>,
    pub status_feedback: StatusFeedback,
    pub health: Health,
    /// The images of a workload's running containers. Absent if the agent does not see its pods.
    #[serde(skip_serializing_if = "is_default")]
    pub images: Option<Vec<String>>,
}

/// Which object a manifest became.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceMeta {
    /// The manifest's position in the spec.
    pub ordinal: usize,
    pub group: String,
    pub version: String,
    pub kind: String,
    /// Empty while the cluster does not know the kind.
    pub resource: String,
    pub name: String,
    pub namespace: String,
}

impl ResourceMeta {
    pub fn identity(&self) -> Identity<'_> {
        Identity {
            group: &self.group,
            version: &self.version,
            kind: &self.kind,
            namespace: &self.namespace,
            name: &self.name,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct StatusFeedback {
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub values: Vec<FeedbackValue>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FeedbackValue {
    pub name: String,
    pub field_value: FieldValue,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all_fields = "camelCase")]
pub enum FieldValue {
    Integer { integer: i64 },
    String { string: String },
    Boolean { boolean: bool },
    JsonRaw { json_raw: String },
}
