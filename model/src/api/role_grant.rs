//! RoleGrant: gives a role and a scope to people, groups and tokens, however they sign in.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::access_token::{MAX_SCOPES, Rights, Role, scope};
use crate::kubernetes::{
    meta::is_default,
    validation::{FieldErrorType, ValidationResult},
};

const MAX_NAME_BYTES: usize = 256;

/// A role, over the whole hub or over what the three lists name, and who has it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
// Unknown fields are refused, because dropping a misspelt scope would grant the whole hub.
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct RoleGrantSpec {
    /// People who sign in through the hub's OIDC provider, as `kubectl auth whoami` names them.
    #[serde(skip_serializing_if = "is_default")]
    pub users: BTreeSet<String>,
    /// Groups of that provider.
    #[serde(skip_serializing_if = "is_default")]
    pub groups: BTreeSet<String>,
    /// The names of AccessTokens.
    #[serde(skip_serializing_if = "is_default")]
    pub tokens: BTreeSet<String>,
    /// The names of add-ons. Each cluster's copy gets the role over its own cluster and what the lists
    /// name, and never over the whole hub.
    #[serde(skip_serializing_if = "is_default")]
    pub add_ons: BTreeSet<String>,
    /// viewer, editor or admin.
    pub role: Option<Role>,
    /// Rights over these clusters and their works.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "scope")]
    pub clusters: BTreeSet<String>,
    /// Rights over the clusters that are in these ManagedClusterSets at the time of a request.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "scope")]
    pub cluster_sets: BTreeSet<String>,
    /// Rights over the placements, replica sets and jobs in these namespaces.
    #[serde(skip_serializing_if = "is_default", deserialize_with = "scope")]
    pub tenants: BTreeSet<String>,
    /// Lets a viewer read pods' logs too, as an editor may.
    #[serde(skip_serializing_if = "is_default")]
    pub logs: bool,
    /// Lets a viewer or an editor approve revisions too, as an admin may.
    #[serde(skip_serializing_if = "is_default")]
    pub approve: bool,
}

impl RoleGrantSpec {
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

    fn subject_lists(&self) -> [(&'static str, &BTreeSet<String>); 4] {
        [
            ("user", &self.users),
            ("group", &self.groups),
            ("token", &self.tokens),
            ("addOn", &self.add_ons),
        ]
    }

    /// For example `group shop-devs, token ci`.
    pub fn subjects(&self) -> String {
        let each = (self.subject_lists().into_iter())
            .flat_map(|(sort, names)| names.iter().map(move |name| format!("{sort} {name}")));
        each.collect::<Vec<_>>().join(", ")
    }

    pub fn validate(&self, validation: &mut ValidationResult) {
        match self.rights() {
            Some(rights) => rights.validate(validation),
            None => validation.error(
                FieldErrorType::Required,
                "spec.role",
                "must be viewer, editor or admin",
            ),
        }
        for (sort, names) in self.subject_lists() {
            let field = format!("spec.{sort}s");
            if names.len() > MAX_SCOPES {
                let detail = format!("may have at most {MAX_SCOPES} names");
                validation.error(FieldErrorType::TooMany, field, detail);
            } else if names
                .iter()
                .any(|name| !(1..=MAX_NAME_BYTES).contains(&name.len()))
            {
                let detail = format!("each name must have 1 to {MAX_NAME_BYTES} bytes");
                validation.error(FieldErrorType::Invalid, field, detail);
            }
        }
        if self.subjects().is_empty() {
            validation.warn("spec", "names no user, group, token or add-on");
        }
    }
}
