//! What an authenticated caller may do. [`super::Caller::authorize`] is the only way in.
//!
//! A request is described as an [`Access`]. For a token or a person, [`policy`] decides, by the rights
//! that [`role_grants`] finds. For a user of the
//! management cluster, that cluster decides, through [`subject_access_review`]. An allowed request
//! gets a [`Grant`], with which its handler filters and redacts objects.

mod access;
pub(super) mod add_on;
pub(super) mod grant;
mod policy;
#[cfg(test)]
mod policy_tests;
mod role_grants;
pub(super) mod subject_access_review;

use std::sync::Arc;

use roadstead_model::api::access_token::{Rights, Role};

use self::grant::{Coverage, Scope};
pub(super) use self::role_grants::{HeldRights, RoleGrantIndex};
pub use self::{
    access::{Access, Verb},
    grant::Grant,
    policy::{BINDINGS, SETS},
};
use crate::{kinds::BelongsTo, store::Cache};

pub(super) enum Decision {
    Allow(Grant),
    /// With the reason, for the caller.
    Deny(String),
}

/// Each of the caller's rights is judged alone, so that the role of one never reaches into the scope
/// of another.
pub(super) fn decide(held: Vec<HeldRights>, access: &Access, cache: &Cache) -> Decision {
    let (sources, others): (Vec<_>, Vec<_>) =
        held.into_iter().partition(|HeldRights { rights, .. }| {
            policy::allows(rights, access, |name| {
                Scope::new(rights.clone(), access, cache).has_cluster(name)
            })
        });
    let allowing = || sources.iter().map(|source| &source.rights);
    let Some(union) = allowing()
        .cloned()
        .reduce(|one, other| Arc::new(union(&one, &other)))
    else {
        return Decision::Deny(describe(&others));
    };
    // Secrets are shown only if an editor's rights reach every object that the answer may hold.
    let is_one_scope = !access.namespace.is_empty()
        && policy::belongs_to(access.resource) != BelongsTo::InvolvedObject;
    let shows_secrets = allowing().all(|rights| rights.role >= Role::Editor)
        || allowing()
            .any(|rights| rights.role >= Role::Editor && (is_one_scope || rights.is_whole_hub()));
    Decision::Allow(Grant {
        coverage: match allowing().any(|rights| rights.is_whole_hub()) {
            true => Coverage::All,
            false => Coverage::Scope(Arc::new(Scope::new(union, access, cache))),
        },
        hides_secrets: !shows_secrets,
        hides_owners: false,
        sources,
    })
}

/// The lesser role, over both scopes.
fn union(one: &Rights, other: &Rights) -> Rights {
    Rights {
        role: one.role.min(other.role),
        clusters: &one.clusters | &other.clusters,
        cluster_sets: &one.cluster_sets | &other.cluster_sets,
        tenants: &one.tenants | &other.tenants,
        logs: one.logs && other.logs,
        approve: one.approve && other.approve,
    }
}

fn describe(held: &[HeldRights]) -> String {
    let each = held
        .iter()
        .map(|it| format!("{}, over {}", it.rights.role, it.rights.scope()));
    match Vec::from_iter(each).join("; and ") {
        roles if roles.is_empty() => "no RoleGrant gives it a role".into(),
        roles => format!("its role is {roles}"),
    }
}
