//! AddOnDeploymentConfig, and the references by which add-ons name their configs.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CONFIGS, GROUP, TEMPLATES, kind};
use crate::kubernetes::meta::{is_default, null_as_default};

/// Settings with which an AddOnTemplate is rendered.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ConfigSpec {
    /// Each replaces `{{NAME}}` in the template's strings.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub customized_variables: Vec<Variable>,
    /// Moves the add-on from the template's own namespace to this one.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub agent_install_namespace: String,
    /// Replaces the node selector and tolerations of Deployments and DaemonSets.
    #[serde(skip_serializing_if = "is_default")]
    pub node_placement: Option<NodePlacement>,
    /// Mirrors for their containers' images. The last that matches wins.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub registries: Vec<ImageMirror>,
    /// Becomes environment variables of those containers.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub proxy_config: ProxyConfig,
    /// Replaces those containers' resources. The last that matches wins.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub resource_requirements: Vec<ContainerResources>,
}

impl ConfigSpec {
    /// Lays a later config over this one. Lists are joined, since their last match wins.
    pub fn extend(&mut self, later: Self) {
        self.customized_variables.extend(later.customized_variables);
        self.registries.extend(later.registries);
        self.resource_requirements
            .extend(later.resource_requirements);
        self.node_placement = later.node_placement.or(self.node_placement.take());
        if !later.agent_install_namespace.is_empty() {
            self.agent_install_namespace = later.agent_install_namespace;
        }
        if !is_default(&later.proxy_config) {
            self.proxy_config = later.proxy_config;
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Variable {
    pub name: String,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub value: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodePlacement {
    #[serde(skip_serializing_if = "is_default")]
    pub node_selector: Option<BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub tolerations: Option<Vec<Value>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ImageMirror {
    /// The start of an image's name. Empty for all but the last segment of any image.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub source: String,
    /// What replaces it.
    pub mirror: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ProxyConfig {
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub http_proxy: String,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub https_proxy: String,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub no_proxy: String,
    /// The proxy's CAs: PEM, in base64.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub ca_bundle: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ContainerResources {
    /// `deployments:NAME:CONTAINER` or `daemonsets:NAME:CONTAINER`, where `*` matches anything.
    #[serde(rename = "containerID")]
    pub container_id: String,
    /// As in a container.
    pub resources: Value,
}

/// A kind of config.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ConfigType {
    #[serde(deserialize_with = "null_as_default")]
    pub group: String,
    pub resource: String,
}

/// Names one config.
#[derive(
    Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default)]
pub struct ConfigRef {
    #[serde(deserialize_with = "null_as_default")]
    pub group: String,
    /// `addontemplates`, `addondeploymentconfigs`, or one that the add-on's own manager reads.
    pub resource: String,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub namespace: String,
    pub name: String,
}

impl ConfigRef {
    pub fn is_template(&self) -> bool {
        self.group == GROUP && self.resource == TEMPLATES
    }

    pub fn is_deployment_config(&self) -> bool {
        self.group == GROUP && self.resource == CONFIGS
    }

    pub fn has_same_type(&self, other: &Self) -> bool {
        (&self.group, &self.resource) == (&other.group, &other.resource)
    }

    /// A template is cluster-scoped, whatever the reference says.
    pub fn stored_namespace(&self) -> &str {
        if self.is_template() {
            ""
        } else {
            &self.namespace
        }
    }

    /// `RESOURCE/NAMESPACE/NAME`.
    pub fn key(&self) -> String {
        format!(
            "{}/{}/{}",
            self.resource,
            self.stored_namespace(),
            self.name
        )
    }
}

/// For example `AddOnDeploymentConfig default/proxy`.
impl fmt::Display for ConfigRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            namespace, name, ..
        } = self;
        match (self.is_template(), self.is_deployment_config()) {
            (true, _) => write!(f, "{} {name}", kind::TEMPLATE),
            (_, true) => write!(f, "{} {namespace}/{name}", kind::CONFIG),
            _ => write!(f, "{}.{} {name}", self.resource, self.group),
        }
    }
}

/// One version of a config.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ConfigVersion {
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub namespace: String,
    pub name: String,
    /// Changes with the config's spec. Empty if the hub does not have the config.
    pub spec_hash: String,
}

/// Which version of one config is wanted, and which have been rolled out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ConfigReference {
    pub group: String,
    pub resource: String,
    #[serde(skip_serializing_if = "is_default")]
    pub desired_config: Option<ConfigVersion>,
    #[serde(skip_serializing_if = "is_default")]
    pub last_applied_config: Option<ConfigVersion>,
    /// For a Placement: the one in the last good revision.
    #[serde(skip_serializing_if = "is_default")]
    pub last_known_good_config: Option<ConfigVersion>,
}
