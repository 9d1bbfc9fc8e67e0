//! A Placement's spec, as Open Cluster Management defines it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Amount, ClaimQuery, ClusterQuery, LabelQuery};
use crate::{
    api::cluster::TaintEffect,
    kubernetes::meta::{is_default, null_as_default},
};

/// Chooses clusters from the sets that are bound to its namespace.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PlacementSpec {
    /// The bound sets to choose from. Empty for all of them.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub cluster_sets: Vec<String>,
    /// Choose only this many clusters, those with the best scores.
    #[serde(skip_serializing_if = "is_default")]
    pub number_of_clusters: Option<u32>,
    /// A cluster must match one of these, if there are any.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub predicates: Vec<Predicate>,
    /// How clusters are ranked for `numberOfClusters`.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub prioritizer_policy: PrioritizerPolicy,
    /// Accepted for compatibility, and not acted on.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub spread_policy: SpreadPolicy,
    /// The taints that do not repel this Placement.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub tolerations: Vec<Toleration>,
    /// How the chosen clusters are divided into groups.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub decision_strategy: DecisionStrategy,
    /// Accepted for compatibility, and not acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub sort_by: Option<String>,
    /// Accepted for compatibility, and not acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub score_rate_limit: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Predicate {
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub required_cluster_selector: RequiredSelector,
}

/// A cluster must match all three.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RequiredSelector {
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub label_selector: LabelQuery,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub claim_selector: ClaimQuery,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub cel_selector: CelQuery,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CelQuery {
    /// CEL over `managedCluster`. All must be true.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub cel_expressions: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PrioritizerPolicy {
    /// Additive (the default) includes Steady and Balance at weight 1. Exact does not.
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Option<PrioritizerMode>,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub configurations: Vec<PrioritizerConfig>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PrioritizerMode {
    #[default]
    #[serde(alias = "")]
    Additive,
    Exact,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PrioritizerConfig {
    pub score_coordinate: ScoreCoordinate,
    /// From -10 to 10, and 1 by default. 0 turns the prioritizer off.
    #[serde(skip_serializing_if = "is_default")]
    pub weight: Option<i32>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ScoreCoordinate {
    /// Which of the other two fields to use. BuiltIn by default.
    #[serde(skip_serializing_if = "is_default")]
    pub r#type: Option<CoordinateType>,
    #[serde(skip_serializing_if = "is_default")]
    pub built_in: Option<BuiltIn>,
    #[serde(skip_serializing_if = "is_default")]
    pub add_on: Option<AddOnScore>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CoordinateType {
    #[default]
    #[serde(alias = "")]
    BuiltIn,
    AddOn,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum BuiltIn {
    Steady,
    Balance,
    #[serde(rename = "ResourceAllocatableCPU")]
    ResourceAllocatableCpu,
    ResourceAllocatableMemory,
}

/// One score of an AddOnPlacementScore.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddOnScore {
    pub resource_name: String,
    pub score_name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SpreadPolicy {
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub spread_constraints: Vec<SpreadConstraint>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SpreadConstraint {
    pub topology_key: String,
    pub topology_key_type: String,
    #[serde(skip_serializing_if = "is_default")]
    pub max_skew: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub when_unsatisfiable: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Toleration {
    /// Empty, with the operator Exists, for every key.
    #[serde(skip_serializing_if = "is_default")]
    pub key: String,
    /// Equal by default.
    #[serde(skip_serializing_if = "is_default")]
    pub operator: Option<TolerationOperator>,
    #[serde(skip_serializing_if = "is_default")]
    pub value: String,
    /// Left out for every effect.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "effect_or_any")]
    pub effect: Option<TaintEffect>,
    /// How long after the taint was added it is tolerated. For ever by default.
    #[serde(skip_serializing_if = "is_default")]
    pub toleration_seconds: Option<i64>,
}

fn effect_or_any<'de, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<Option<TaintEffect>, D::Error> {
    let text = Option::<String>::deserialize(from)?.filter(|text| !text.is_empty());
    text.map(|text| TaintEffect::deserialize(serde::de::value::StringDeserializer::new(text)))
        .transpose()
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TolerationOperator {
    #[default]
    #[serde(alias = "")]
    Equal,
    Exists,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DecisionStrategy {
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub group_strategy: GroupStrategy,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct GroupStrategy {
    /// Each takes the clusters that it matches and that no earlier one took. The rest follow.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub decision_groups: Vec<GroupRule>,
    /// Larger groups are split. A count, or a percentage of the chosen clusters. 0 splits none.
    #[serde(skip_serializing_if = "is_default")]
    pub clusters_per_decision_group: Option<Amount>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct GroupRule {
    pub group_name: String,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub group_cluster_selector: ClusterQuery,
}
