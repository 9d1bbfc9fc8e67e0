//! ClusterManagementAddOn: one add-on for the whole fleet.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ConfigRef, ConfigReference};
use crate::{
    api::{
        health::Health,
        placement::Amount,
        replica_set::{Period, Rollback, Strategy},
    },
    canonical,
    kubernetes::{
        meta::{Condition, Resource, is_default, null_as_default},
        names,
    },
};

/// The reason of the health of an add-on that no cluster is to have.
pub const NOT_INSTALLED: &str = "NotInstalled";

pub type AddOn = Resource<AddOnSpec, AddOnStatus>;

/// An add-on: its default configs, and the clusters that get it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AddOnSpec {
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub add_on_meta: AddOnMeta,
    /// Obsolete, and not read.
    #[serde(skip_serializing_if = "is_default")]
    pub add_on_configuration: Option<Value>,
    /// The kinds of config that the add-on takes, and their defaults.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub supported_configs: Vec<SupportedConfig>,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub install_strategy: InstallStrategy,
    /// Roadstead's additions.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub roadstead: AddOnExtensions,
}

impl AddOnSpec {
    pub fn default_configs(&self) -> Vec<ConfigRef> {
        let with_default = self.supported_configs.iter().filter_map(|supported| {
            let default = supported.default_config.clone()?;
            Some(ConfigRef {
                group: supported.group.clone(),
                resource: supported.resource.clone(),
                namespace: default.namespace,
                name: default.name,
            })
        });
        with_default.collect()
    }

    /// Otherwise its own manager installs it.
    pub fn takes_template(&self) -> bool {
        let mut supported = self.supported_configs.iter();
        supported.any(|it| it.group == super::GROUP && it.resource == super::TEMPLATES)
    }

    pub fn supports(&self, config: &ConfigRef) -> bool {
        let mut supported = self.supported_configs.iter();
        supported.any(|it| (&it.group, &it.resource) == (&config.group, &config.resource))
    }

    /// The Placements that install it.
    pub fn placements(&self) -> &[InstallPlacement] {
        match self.install_strategy.r#type {
            InstallType::Manual => &[],
            InstallType::Placements => &self.install_strategy.placements,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AddOnMeta {
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub display_name: String,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub description: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SupportedConfig {
    #[serde(deserialize_with = "null_as_default")]
    pub group: String,
    pub resource: String,
    #[serde(skip_serializing_if = "is_default")]
    pub default_config: Option<ObjectName>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ObjectName {
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub namespace: String,
    pub name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct InstallStrategy {
    /// With Manual, the default, only a ManagedClusterAddOn installs it.
    pub r#type: InstallType,
    /// A cluster that several choose belongs to the last.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub placements: Vec<InstallPlacement>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum InstallType {
    #[default]
    #[serde(alias = "")]
    Manual,
    Placements,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct InstallPlacement {
    pub namespace: String,
    pub name: String,
    /// Replace the default configs of the same kinds.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub configs: Vec<ConfigRef>,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub rollout_strategy: Strategy,
}

impl InstallPlacement {
    /// Its name in the add-on's replica set, which becomes a label's value.
    pub fn key(&self) -> String {
        let key = format!("{}.{}", self.namespace, self.name);
        match names::label_value(&key) {
            Ok(()) => key,
            Err(_) => format!("placement.{:.16}", canonical::digest(key.as_bytes())),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AddOnExtensions {
    /// For the clusters on which it is enabled by hand. All by default.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub rollout_strategy: Strategy,
    /// As for a replica set, but Automatic by default.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub rollback: Rollback,
    /// As for a replica set.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub degraded_grace_period: Option<Period>,
    /// As for a replica set.
    #[serde(skip_serializing_if = "is_default")]
    pub max_unconfirmed_removals: Option<Amount>,
    /// What decides `Available`. Workloads by default, or Lease for an add-on with no template.
    #[serde(skip_serializing_if = "is_default")]
    pub health_check: Option<HealthCheck>,
    /// How long its credentials are valid. By default 720h for a token, and 24h for a certificate.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub credential_lifetime: Option<Period>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum HealthCheck {
    Workloads,
    Lease,
    Customized,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AddOnStatus {
    /// The generation that this status describes.
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: i64,
    // The spelling is Open Cluster Management's.
    #[serde(rename = "defaultconfigReferences")]
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub default_config_references: Vec<ConfigReference>,
    /// The rollout to each Placement's clusters.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub install_progressions: Vec<InstallProgression>,
    /// That of its rollout and its workloads.
    pub health: Health,
    pub roadstead: AddOnRollout,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct InstallProgression {
    pub namespace: String,
    pub name: String,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub conditions: Vec<Condition>,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub config_references: Vec<ConfigReference>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AddOnRollout {
    /// The phase of its replica set. Empty while it has none.
    pub phase: String,
    pub revision: u64,
    /// How many of the clusters have succeeded, such as `3/5`.
    pub succeeded: String,
    /// The generation of each template and config that this status follows, by
    /// `RESOURCE/NAMESPACE/NAME`. 0 for one that does not exist.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub config_generations: BTreeMap<String, i64>,
}
