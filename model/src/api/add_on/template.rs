//! AddOnTemplate: an add-on's objects, and the credentials that they need.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    api::work::WorkSpec,
    kubernetes::meta::{is_default, null_as_default},
};

/// Where Open Cluster Management looks for a signing CA that names no namespace.
const DEFAULT_CA_NAMESPACE: &str = "open-cluster-management-hub";

/// One version of an add-on.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TemplateSpec {
    /// The name of its ClusterManagementAddOn.
    pub addon_name: String,
    /// A work's spec. Its strings may hold `{{VARIABLE}}`.
    #[serde(deserialize_with = "null_as_default")]
    pub agent_spec: WorkSpec,
    /// The credentials that each cluster's copy gets.
    #[serde(skip_serializing_if = "is_default")]
    pub registration: Option<Vec<Registration>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Registration {
    /// KubeClient gives a kubeconfig for the hub, and CustomSigner a client certificate.
    pub r#type: RegistrationType,
    #[serde(skip_serializing_if = "is_default")]
    pub kube_client: Option<KubeClient>,
    #[serde(skip_serializing_if = "is_default")]
    pub custom_signer: Option<CustomSigner>,
}

impl Registration {
    pub fn is_kube_client(&self) -> bool {
        self.r#type == RegistrationType::KubeClient
    }

    pub fn signer(&self) -> Option<&CustomSigner> {
        self.custom_signer
            .as_ref()
            .filter(|_| !self.is_kube_client())
    }

    pub fn permissions(&self) -> impl Iterator<Item = &HubPermission> {
        let client = self.kube_client.iter().filter(|_| self.is_kube_client());
        client.flat_map(|it| &it.hub_permissions)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RegistrationType {
    #[default]
    KubeClient,
    CustomSigner,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct KubeClient {
    /// What the add-on asks for. Only a RoleGrant gives it.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub hub_permissions: Vec<HubPermission>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HubPermission {
    pub r#type: PermissionType,
    #[serde(skip_serializing_if = "is_default")]
    pub current_cluster: Option<CurrentCluster>,
    #[serde(skip_serializing_if = "is_default")]
    pub single_namespace: Option<SingleNamespace>,
}

/// For example `the ClusterRole reader in its cluster's namespace`.
impl fmt::Display for HubPermission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.r#type, &self.current_cluster, &self.single_namespace) {
            (PermissionType::CurrentCluster, Some(it), _) => write!(
                f,
                "the ClusterRole {} in its cluster's namespace",
                it.cluster_role_name
            ),
            (_, _, Some(it)) => write!(
                f,
                "the {} {} in the namespace {}",
                it.role_ref.kind, it.role_ref.name, it.namespace
            ),
            _ => f.write_str("a permission that names no role"),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PermissionType {
    #[default]
    CurrentCluster,
    SingleNamespace,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CurrentCluster {
    pub cluster_role_name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SingleNamespace {
    pub namespace: String,
    pub role_ref: RoleRef,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RoleRef {
    pub api_group: String,
    pub kind: String,
    pub name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CustomSigner {
    /// Such as `example.com/metrics`. It names the Secret and its mount.
    pub signer_name: String,
    /// By default, one that names the cluster and the add-on.
    #[serde(skip_serializing_if = "is_default")]
    pub subject: Option<Subject>,
    /// The Credential that holds the CA, as `tls.crt` and `tls.key`.
    #[serde(rename = "signingCA")]
    pub signing_ca: SigningCa,
}

impl CustomSigner {
    /// The signer's name, as it appears in the names of its Secret and its mount.
    pub fn slug(&self) -> String {
        self.signer_name.replace('/', "-")
    }

    pub fn secret_name(&self, add_on: &str) -> String {
        format!("{add_on}-{}-client-cert", self.slug())
    }

    pub fn subject_for(&self, cluster: &str, add_on: &str) -> Subject {
        (self.subject.clone()).unwrap_or_else(|| Subject::of(cluster, add_on))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SigningCa {
    pub name: String,
    /// `open-cluster-management-hub` by default.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub namespace: String,
}

impl SigningCa {
    pub fn namespace(&self) -> &str {
        match self.namespace.as_str() {
            "" => DEFAULT_CA_NAMESPACE,
            namespace => namespace,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Subject {
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub user: String,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub groups: Vec<String>,
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub organization_unit: Vec<String>,
}

impl Subject {
    /// The identity of one cluster's copy of an add-on.
    pub fn of(cluster: &str, add_on: &str) -> Self {
        let own = format!("system:open-cluster-management:cluster:{cluster}:addon:{add_on}");
        Self {
            user: format!("{own}:agent:{add_on}-agent"),
            groups: vec![
                own,
                format!("system:open-cluster-management:addon:{add_on}"),
            ],
            organization_unit: Vec::new(),
        }
    }
}

pub fn kubeconfig_secret_name(add_on: &str) -> String {
    format!("{add_on}-hub-kubeconfig")
}
