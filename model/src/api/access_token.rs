//! AccessToken: lets a person or a program use the hub's API.

use std::{collections::BTreeSet, fmt};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::kubernetes::{
    meta::{Resource, is_default, null_as_default},
    names,
    validation::{FieldErrorType, ValidationResult},
};

const MAX_TTL_SECONDS: u64 = 10 * 365 * 24 * 3600;
/// The limit for each of the three lists. It is low because a token is read on every request that
/// it makes.
pub(super) const MAX_SCOPES: usize = 1000;
const PREFIX: &str = "roadstead-token1.";
/// The name of the cluster and of the context in a kubeconfig.
pub const KUBECONFIG_CLUSTER: &str = "roadstead";

pub type AccessToken = Resource<AccessTokenSpec, AccessTokenStatus>;

// Ordered: each role may do what the one before it may.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Editor,
    Admin,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Viewer, Self::Editor, Self::Admin];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Editor => "editor",
            Self::Admin => "admin",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A role, over the whole hub or over what the three lists name. A token holds one such, and so does
/// a RoleGrant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rights {
    pub role: Role,
    pub clusters: BTreeSet<String>,
    pub cluster_sets: BTreeSet<String>,
    pub tenants: BTreeSet<String>,
    pub logs: bool,
    pub approve: bool,
}

/// A role, over the whole hub or over what the three lists name. It cannot be changed once made.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
// Unknown fields are refused, because dropping a misspelt scope would leave a token for the whole
// hub.
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct AccessTokenSpec {
    /// viewer, editor or admin. Without it, the token has only the RoleGrants that name it.
    pub role: Option<Role>,
    /// Rights over these clusters and their works.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "scope")]
    pub clusters: BTreeSet<String>,
    /// Rights over the clusters that are in these ManagedClusterSets at the time of a request.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "scope")]
    pub cluster_sets: BTreeSet<String>,
    /// Rights over the placements and replica sets in these namespaces.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "scope")]
    pub tenants: BTreeSet<String>,
    /// Lets a viewer read pods' logs too, as an editor may.
    #[serde(skip_serializing_if = "is_default")]
    pub logs: bool,
    /// Lets a viewer or an editor approve revisions too, as an admin may.
    #[serde(skip_serializing_if = "is_default")]
    pub approve: bool,
    /// How long the token is valid. Without it, until it is deleted.
    #[serde(skip_serializing_if = "is_default")]
    pub ttl_seconds: Option<u64>,
}

/// Refuses an empty list, so that a script's empty variable does not grant the whole hub.
pub(super) fn scope<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeSet<String>, D::Error> {
    let names: BTreeSet<String> = null_as_default(deserializer)?;
    if names.is_empty() {
        return Err(serde::de::Error::custom(
            "must name something, or be left out",
        ));
    }
    Ok(names)
}

impl AccessTokenSpec {
    pub fn rights(&self) -> Option<Rights> {
        Some(Rights {
            role: self.role?,
            clusters: self.clusters.clone(),
            cluster_sets: self.cluster_sets.clone(),
            tenants: self.tenants.clone(),
            logs: self.logs,
            approve: self.approve,
        })
    }

    pub fn scope(&self) -> String {
        self.rights()
            .map_or("its RoleGrants".into(), |rights| rights.scope())
    }
}

impl Rights {
    pub fn has_clusters(&self) -> bool {
        !self.clusters.is_empty() || !self.cluster_sets.is_empty()
    }

    pub fn is_whole_hub(&self) -> bool {
        !self.has_clusters() && self.tenants.is_empty()
    }

    /// For example `cluster c1, tenant shop`.
    pub fn scope(&self) -> String {
        if self.is_whole_hub() {
            return "the whole hub".into();
        }
        let sorts = [
            ("cluster", &self.clusters),
            ("cluster set", &self.cluster_sets),
            ("tenant", &self.tenants),
        ];
        let each = sorts
            .into_iter()
            .flat_map(|(sort, names)| names.iter().map(move |name| format!("{sort} {name}")));
        each.collect::<Vec<_>>().join(", ")
    }

    pub(super) fn validate(&self, validation: &mut ValidationResult) {
        for (field, list, rule) in [
            (
                "spec.clusters",
                &self.clusters,
                names::dns_label as fn(&str) -> _,
            ),
            ("spec.clusterSets", &self.cluster_sets, names::dns_subdomain),
            ("spec.tenants", &self.tenants, names::dns_label),
        ] {
            if list.len() > MAX_SCOPES {
                let detail = format!("may have at most {MAX_SCOPES} names");
                validation.error(FieldErrorType::TooMany, field, detail);
            }
            for name in list {
                names::check(rule, name, field, validation);
            }
        }
        if self.tenants.iter().any(|it| it == super::add_on::NAMESPACE) {
            let detail = format!(
                "may not have {}, which holds add-ons' Secrets",
                super::add_on::NAMESPACE
            );
            validation.error(FieldErrorType::Forbidden, "spec.tenants", detail);
        }
    }
}

/// The subresource of an AccessToken that gives it a new secret. It answers an [`AccessTokenStatus`].
pub const ROTATE_SUBRESOURCE: &str = "rotate";

/// The body of a POST to [`ROTATE_SUBRESOURCE`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TokenRotation {
    /// How much longer the earlier secret works.
    pub overlap_seconds: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AccessTokenStatus {
    /// The token. It appears only in the answer to the request that made it.
    #[serde(skip_serializing_if = "is_default")]
    pub token: Option<String>,
    /// The API's address, as the hub knows it. It appears only beside the token.
    #[serde(skip_serializing_if = "is_default")]
    pub hub_url: String,
    /// The CAs to trust there: PEM, in base64. Empty if the system's will do.
    #[serde(skip_serializing_if = "is_default")]
    pub ca_bundle: String,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub expiration_time: Option<Timestamp>,
}

pub fn validate(spec: &AccessTokenSpec, validation: &mut ValidationResult) {
    let lists = [&spec.clusters, &spec.cluster_sets, &spec.tenants];
    match spec.rights() {
        Some(rights) => rights.validate(validation),
        None if spec.logs || spec.approve || lists.iter().any(|list| !list.is_empty()) => {
            validation.error(
                FieldErrorType::Required,
                "spec.role",
                "must be viewer, editor or admin",
            );
        }
        None => validation.warn(
            "spec.role",
            "is not set, so the token has only the RoleGrants that name it",
        ),
    }
    if spec
        .ttl_seconds
        .is_some_and(|ttl| !(1..=MAX_TTL_SECONDS).contains(&ttl))
    {
        let detail = format!("must be from 1 to {MAX_TTL_SECONDS}");
        validation.error(FieldErrorType::Invalid, "spec.ttlSeconds", detail);
    }
}

/// The text that a client sends.
pub fn bearer(name: &str, secret: &str) -> String {
    format!("{PREFIX}{name}.{secret}")
}

/// The name of the AccessToken in a bearer token. This does not verify the token.
pub fn name_in(bearer: &str) -> Option<&str> {
    Some(bearer.strip_prefix(PREFIX)?.rsplit_once('.')?.0)
}

/// The name of a token's user in a kubeconfig.
pub fn kubeconfig_user(name: &str) -> String {
    format!("roadstead-{name}")
}

/// A kubeconfig with one context. `ca_bundle` is as in [`AccessTokenStatus`].
pub fn kubeconfig(server: &str, ca_bundle: &str, bearer: &str) -> Value {
    let user = kubeconfig_user(name_in(bearer).unwrap_or_default());
    let mut cluster = json!({"server": server});
    if !ca_bundle.is_empty() {
        cluster["certificate-authority-data"] = ca_bundle.into();
    }
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": KUBECONFIG_CLUSTER, "cluster": cluster}],
        "users": [{"name": user, "user": {"token": bearer}}],
        "contexts": [{"name": KUBECONFIG_CLUSTER, "context": {"cluster": KUBECONFIG_CLUSTER, "user": user}}],
        "current-context": KUBECONFIG_CLUSTER,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_hold_dots() {
        assert_eq!(name_in(&bearer("ci.eu", "00ff")), Some("ci.eu"));
        assert_eq!(name_in("roadstead1.join.00.ff"), None);
    }

    #[test]
    fn a_bad_spec_is_refused_by_field() {
        for (spec, expected) in [
            (json!({"role": "viewer", "clusters": ["c1"]}), None),
            (json!({}), None),
            (json!({"clusters": ["c1"]}), Some("spec.role")),
            // An unset shell variable must not widen a token to the whole hub.
            (
                json!({"role": "admin", "clusters": [""]}),
                Some("spec.clusters"),
            ),
            (
                json!({"role": "admin", "tenants": ["*"]}),
                Some("spec.tenants"),
            ),
            (
                json!({"role": "editor", "tenants": ["roadstead-addons"]}),
                Some("spec.tenants"),
            ),
            (
                json!({"role": "admin", "ttlSeconds": 0}),
                Some("spec.ttlSeconds"),
            ),
        ] {
            let mut validation = ValidationResult::default();
            validate(&serde_json::from_value(spec).unwrap(), &mut validation);
            assert_eq!(
                validation.errors.first().map(|error| error.field.as_str()),
                expected
            );
        }
    }
}
