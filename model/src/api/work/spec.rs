//! A work's spec, as Open Cluster Management defines it.
//!
//! Defaults are never written back, so a spec's digest depends only on what its author said.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::WorkExtensions;
use crate::{
    canonical,
    kubernetes::{
        meta::{is_default, null_as_default},
        raw_manifest::{RawManifest, splice},
    },
};

/// Objects to keep on one cluster, and how to apply, watch and remove them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkSpec {
    /// The objects.
    #[serde(deserialize_with = "null_as_default")]
    pub workload: Workload,
    /// What happens to the objects when the work is deleted or drops them.
    #[serde(skip_serializing_if = "is_default")]
    pub delete_option: Option<DeleteOption>,
    /// Settings for the objects that each entry matches. For each setting, the first match wins.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub manifest_configs: Vec<ManifestConfig>,
    /// The ServiceAccount whose rights the agent uses for this work.
    #[serde(skip_serializing_if = "is_default")]
    pub executor: Option<Executor>,
    /// Roadstead's additions.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub roadstead: WorkExtensions,
}

impl WorkSpec {
    /// The bytes that are stored, sent and hashed.
    pub fn canonical_json(&self) -> Vec<u8> {
        self.canonical_text().into_bytes()
    }

    /// [`Self::canonical_json`] as text.
    pub fn canonical_text(&self) -> String {
        let settings = canonical::to_value(&self.without_manifests());
        splice(
            &settings,
            &["workload", "manifests"],
            &self.workload.manifests,
        )
    }

    pub fn without_manifests(&self) -> Self {
        Self {
            workload: Workload::default(),
            delete_option: self.delete_option.clone(),
            manifest_configs: self.manifest_configs.clone(),
            executor: self.executor.clone(),
            roadstead: self.roadstead.clone(),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Workload {
    /// Kubernetes objects, each with `apiVersion`, `kind` and `metadata.name`.
    #[serde(deserialize_with = "null_as_default")]
    pub manifests: Vec<RawManifest>,
}

impl Workload {
    /// The manifests, each parsed when the iterator reaches it.
    pub fn parsed(&self) -> impl Iterator<Item = serde_json::Value> {
        self.manifests.iter().map(RawManifest::parse)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DeleteOption {
    /// Foreground (the default) deletes the objects, Orphan leaves them, and SelectivelyOrphan
    /// leaves those that a rule names.
    #[serde(skip_serializing_if = "is_default")]
    pub propagation_policy: Option<PropagationPolicy>,
    #[serde(skip_serializing_if = "is_default")]
    pub selectively_orphans: Option<SelectivelyOrphans>,
    /// The hub deletes the work this long after its `Complete` condition turns True.
    #[serde(skip_serializing_if = "is_default")]
    pub ttl_seconds_after_finished: Option<i64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PropagationPolicy {
    #[default]
    #[serde(alias = "")]
    Foreground,
    Orphan,
    SelectivelyOrphan,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SelectivelyOrphans {
    /// Each rule names one object exactly.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub orphaning_rules: Vec<ResourceIdentifier>,
}

/// Names objects on the managed cluster.
#[derive(
    Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(default)]
pub struct ResourceIdentifier {
    /// The API group. Empty for the core group.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub group: String,
    /// The plural, in lower case, such as `deployments`.
    pub resource: String,
    /// Empty for a cluster-scoped object.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub namespace: String,
    pub name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ManifestConfig {
    /// The objects that this entry applies to. In name and namespace, `*` matches any run of
    /// characters.
    pub resource_identifier: ResourceIdentifier,
    /// Values to report from the live object.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub feedback_rules: Vec<FeedbackRule>,
    /// Kept for compatibility. Feedback always follows a watch.
    #[serde(skip_serializing_if = "is_default")]
    pub feedback_scrape_type: Option<FeedbackScrapeType>,
    /// Conditions to derive from the live object.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub condition_rules: Vec<ConditionRule>,
    #[serde(skip_serializing_if = "is_default")]
    pub update_strategy: Option<UpdateStrategy>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FeedbackScrapeType {
    #[serde(alias = "")]
    Poll,
    Watch,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FeedbackRule {
    pub r#type: FeedbackType,
    #[serde(default)]
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub json_paths: Vec<FeedbackPath>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FeedbackType {
    WellKnownStatus,
    #[serde(rename = "JSONPaths")]
    JsonPaths,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FeedbackPath {
    /// The name under which the value is reported.
    pub name: String,
    /// A kubectl JSONPath without braces, from the root of the object: `.status.phase`.
    pub path: String,
    /// The API version that the path was written for.
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConditionRule {
    /// The type of the condition to set.
    pub condition: String,
    pub r#type: ConditionRuleType,
    /// CEL over `object`. The condition is True when all are.
    #[serde(default)]
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub cel_expressions: Vec<String>,
    #[serde(default)]
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<String>,
    /// CEL over `object` and `result`. A non-empty answer replaces `message`.
    #[serde(default)]
    #[serde(skip_serializing_if = "is_default")]
    pub message_expression: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionRuleType {
    WellKnownConditions,
    #[serde(rename = "CEL")]
    Cel,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct UpdateStrategy {
    /// Update (the default) takes its fields from other managers. ServerSideApply reports a
    /// conflict instead. CreateOnly never changes an object, and ReadOnly only observes it.
    #[serde(skip_serializing_if = "is_default")]
    pub r#type: Option<StrategyType>,
    #[serde(skip_serializing_if = "is_default")]
    pub server_side_apply: Option<ServerSideApply>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum StrategyType {
    #[default]
    #[serde(alias = "")]
    Update,
    CreateOnly,
    ServerSideApply,
    ReadOnly,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ServerSideApply {
    /// Take fields from other managers rather than report a conflict.
    #[serde(skip_serializing_if = "is_default")]
    pub force: bool,
    /// By default, `roadstead/` and the work's name.
    #[serde(skip_serializing_if = "is_default")]
    pub field_manager: Option<String>,
    /// Fields that are set on creation and then left to others.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub ignore_fields: Vec<IgnoreFields>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct IgnoreFields {
    /// OnSpokePresent (the default) never sets the fields again. OnSpokeChange sets them again
    /// when the manifest changes.
    #[serde(skip_serializing_if = "is_default")]
    pub condition: Option<IgnoreCondition>,
    /// kubectl JSONPaths that end in a map key.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub json_paths: Vec<String>,
    /// RFC 6901 pointers.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub json_pointers: Vec<String>,
    /// jq path expressions.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub jq_path_expressions: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum IgnoreCondition {
    #[default]
    #[serde(alias = "")]
    OnSpokePresent,
    OnSpokeChange,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Executor {
    pub subject: ExecutorSubject,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ExecutorSubject {
    pub r#type: ExecutorType,
    #[serde(skip_serializing_if = "is_default")]
    pub service_account: Option<ServiceAccountName>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ExecutorType {
    #[default]
    #[serde(alias = "")]
    ServiceAccount,
}

/// A ServiceAccount on the managed cluster.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ServiceAccountName {
    pub namespace: String,
    pub name: String,
}
