//! ManagedClusterSet, its binding to a namespace, and AddOnPlacementScore.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{LabelQuery, condition, label};
use crate::{
    api::tenant::BindingExtensions,
    kubernetes::meta::{Condition, Labels, is_default, null_as_default},
};

/// The built-in set of all clusters.
pub const GLOBAL_SET: &str = "global";
/// The built-in set of the clusters that name no other.
pub const DEFAULT_SET: &str = "default";

/// A group of clusters that can be bound to a namespace.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterSetSpec {
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub cluster_selector: SetSelector,
    /// Accepted for compatibility, and not acted on.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub managed_namespaces: Vec<serde_json::Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SetSelector {
    /// ExclusiveClusterSetLabel (the default) takes the clusters whose label
    /// `cluster.open-cluster-management.io/clusterset` names this set.
    #[serde(skip_serializing_if = "is_default")]
    pub selector_type: Option<SetSelectorType>,
    /// For the type LabelSelector. An empty selector takes every cluster, and none takes none.
    #[serde(skip_serializing_if = "is_default")]
    pub label_selector: Option<LabelQuery>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SetSelectorType {
    #[default]
    #[serde(alias = "")]
    ExclusiveClusterSetLabel,
    LabelSelector,
}

impl ClusterSetSpec {
    /// The spec of a set that every hub has.
    pub fn built_in(name: &str) -> Option<Self> {
        let (selector_type, label_selector) = match name {
            GLOBAL_SET => (SetSelectorType::LabelSelector, Some(LabelQuery::default())),
            DEFAULT_SET => (SetSelectorType::ExclusiveClusterSetLabel, None),
            _ => return None,
        };
        let cluster_selector = SetSelector {
            selector_type: Some(selector_type),
            label_selector,
        };
        Some(Self {
            cluster_selector,
            ..Self::default()
        })
    }

    /// Whether the set called `name` has a cluster with these labels.
    pub fn contains(&self, name: &str, labels: &Labels) -> bool {
        let selector = &self.cluster_selector;
        match selector.selector_type.unwrap_or_default() {
            SetSelectorType::ExclusiveClusterSetLabel => {
                let named = labels.get(label::CLUSTER_SET).filter(|set| !set.is_empty());
                named.map_or(DEFAULT_SET, String::as_str) == name
            }
            SetSelectorType::LabelSelector => selector
                .label_selector
                .as_ref()
                .is_some_and(|query| query.matches(labels)),
        }
    }
}

/// Lets the Placements of one namespace choose from a set.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BindingSpec {
    /// The ManagedClusterSet. It must equal the binding's name.
    pub cluster_set: String,
    /// Roadstead's additions. Only an admin of the whole hub sets them.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub roadstead: BindingExtensions,
}

/// The status of a set or a binding.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Conditions {
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub conditions: Vec<Condition>,
}

pub fn set_condition(members: usize) -> Condition {
    let (reason, message) = match members {
        0 => ("NoClusterMatched", "No cluster is selected".into()),
        count => ("ClustersSelected", format!("Clusters selected: {count}")),
    };
    Condition::new(condition::SET_EMPTY, members == 0, reason, message)
}

pub fn binding_condition(set_exists: bool) -> Condition {
    let (reason, message) = match set_exists {
        true => (
            "ClusterSetBound",
            "Placements in this namespace can use the set",
        ),
        false => ("ClusterSetNotFound", "No ManagedClusterSet has this name"),
    };
    Condition::new(condition::BOUND, set_exists, reason, message)
}

/// This kind has only a status.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NoSpec {}

/// Scores for the cluster that the namespace names.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ScoreStatus {
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub conditions: Vec<Condition>,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub scores: Vec<Score>,
    /// After this time the scores count as 0.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub valid_until: Option<Timestamp>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Score {
    pub name: String,
    /// From -100 to 100.
    pub value: i32,
}
