//! ManagedClusterAddOn: one add-on on one cluster.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    AddOnMeta, ConfigRef, ConfigReference, ConfigType, DEFAULT_INSTALL_NAMESPACE, HealthCheck,
    Subject, condition,
};
use crate::{
    api::health::Health,
    kubernetes::meta::{Condition, Resource, is_default, null_as_default},
};

/// The signer that stands for a kubeconfig in [`RegistrationStatus`].
pub const KUBE_CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";

/// The reason of `Progressing` while the cluster cannot get the latest revision.
pub const FAILED: &str = "Failed";

pub type ClusterAddOn = Resource<ClusterAddOnSpec, ClusterAddOnStatus>;

/// Installs the add-on of this name on the cluster that the namespace names.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterAddOnSpec {
    /// Comes before a config's `agentInstallNamespace`.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub install_namespace: String,
    /// Replace the Placement's and the default configs of the same kinds.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub configs: Vec<ConfigRef>,
}

impl ClusterAddOnSpec {
    /// Open Cluster Management writes the default namespace into every object, so that one is no choice.
    pub fn chosen_namespace(&self) -> Option<&str> {
        Some(self.install_namespace.as_str())
            .filter(|it| !["", DEFAULT_INSTALL_NAMESPACE].contains(it))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterAddOnStatus {
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub conditions: Vec<Condition>,
    /// Where it runs on the cluster.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub namespace: String,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub supported_configs: Vec<ConfigType>,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub config_references: Vec<ConfigReference>,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub registrations: Vec<RegistrationStatus>,
    /// `token`, if it has a kubeconfig.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub kube_client_driver: String,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub health_check: HealthCheckStatus,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub add_on_meta: AddOnMeta,
    /// Left to the add-on.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub related_objects: Vec<Value>,
    /// Obsolete, and not read.
    #[serde(skip_serializing_if = "is_default")]
    pub add_on_configuration: Option<Value>,
    /// The condition `Available`, in Roadstead's states.
    pub health: Health,
    /// Which parts of this status the hub writes.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub roadstead: StatusOwnership,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RegistrationStatus {
    pub signer_name: String,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub subject: Subject,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HealthCheckStatus {
    /// Lease or Customized.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub mode: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct StatusOwnership {
    /// Without a template, the add-on's own manager installs it, and writes most of the status.
    #[serde(skip_serializing_if = "is_default")]
    pub has_template: bool,
    /// The ClusterManagementAddOn's `spec.roadstead.healthCheck`.
    #[serde(skip_serializing_if = "is_default")]
    pub health_check: Option<HealthCheck>,
}

impl ClusterAddOnStatus {
    /// What decides `Available`.
    pub fn decided_by(&self) -> HealthCheck {
        match (self.roadstead.health_check, self.roadstead.has_template) {
            (None, true) => HealthCheck::Workloads,
            // With no template the hub knows of no workload.
            (None | Some(HealthCheck::Workloads), false) => match self.health_check.mode.as_str() {
                "Customized" => HealthCheck::Customized,
                _ => HealthCheck::Lease,
            },
            (Some(chosen), _) => chosen,
        }
    }

    pub fn is_written_by_hub(&self, r#type: &str) -> bool {
        match r#type {
            condition::CONFIGURED | condition::PROGRESSING => true,
            condition::AVAILABLE => self.decided_by() != HealthCheck::Customized,
            condition::MANIFEST_APPLIED
            | condition::REGISTRATION_APPLIED
            | condition::HOOK_COMPLETED => self.roadstead.has_template,
            _ => false,
        }
    }

    /// A status that an add-on or its manager has written, with the hub's parts as they are in `stored`.
    /// Only a manager says where the add-on runs, since the hub sends a Secret there.
    pub fn with_hubs_parts(self, stored: &Self, is_manager: bool) -> Self {
        let described = if stored.roadstead.has_template || !is_manager {
            stored
        } else {
            &self
        };
        let mut merged = Self {
            namespace: described.namespace.clone(),
            registrations: described.registrations.clone(),
            health_check: described.health_check.clone(),
            related_objects: self.related_objects,
            ..stored.clone()
        };
        let (mut own, mut hubs) = (self.conditions, stored.conditions.clone());
        own.retain(|it| !merged.is_written_by_hub(&it.r#type));
        hubs.retain(|it| {
            merged.is_written_by_hub(&it.r#type) && stored.is_written_by_hub(&it.r#type)
        });
        merged.conditions = [hubs, own].concat();
        merged
    }
}
