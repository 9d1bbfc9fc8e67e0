//! Decides whether one set of rights allows a request, from the access rule that the kind declares.
//!
//! `Caller::authorize` calls it for tokens and for people. Everything here is pure.

use std::collections::BTreeSet;

use roadstead_model::api::access_token::{Rights, Role};

use super::{Access, Verb};
use crate::kinds::{
    AccessRule, BelongsTo, Bindings, ClusterSets, DECLARED, Kind, MinRole, SubresourceAccess,
};

pub const SETS: &str = ClusterSets::RESOURCE;
pub const BINDINGS: &str = Bindings::RESOURCE;

/// A resource that no kind declares is for admins only.
fn rule(resource: &str) -> AccessRule {
    let kind = DECLARED.stored_as(resource);
    kind.map_or(AccessRule::ADMIN_ONLY, |kind| kind.access())
}

pub(super) fn belongs_to(resource: &str) -> BelongsTo {
    rule(resource).belongs_to
}

fn min_role(rights: &Rights, access: &Access) -> MinRole {
    let AccessRule { read, write, .. } = rule(access.resource);
    let kind = DECLARED.stored_as(access.resource);
    let mut subresources = kind.into_iter().flat_map(|kind| kind.subresources());
    let subresource = subresources.find(|it| it.name == access.subresource);
    match subresource.map(|it| it.access) {
        Some(SubresourceAccess::Role(role)) => role,
        Some(SubresourceAccess::Logs) if !rights.logs => write,
        Some(SubresourceAccess::Approve) if !rights.approve => MinRole::in_scope(Role::Admin),
        Some(SubresourceAccess::Read | SubresourceAccess::Approve) => read,
        _ if access.verb.writes() => write,
        _ => read,
    }
}

/// The one cluster that a request is about, if it is about one.
pub(super) fn cluster_of<'a>(access: &Access<'a>) -> Option<&'a str> {
    let name = match belongs_to(access.resource) {
        BelongsTo::ClusterInNamespace => access.namespace,
        BelongsTo::Cluster => access.name,
        _ => "",
    };
    Some(name).filter(|name| !name.is_empty())
}

/// Whether the rights allow the request. A list or a watch is then filtered object by object.
///
/// `has_cluster` says whether their scope includes a cluster, by name or through a set.
pub(in crate::auth) fn allows(
    rights: &Rights,
    access: &Access,
    has_cluster: impl Fn(&str) -> bool,
) -> bool {
    let min_role = min_role(rights, access);
    if rights.is_whole_hub() {
        return rights.role >= min_role.whole_hub;
    }
    if min_role.scoped.is_none_or(|least| rights.role < least) {
        return false;
    }
    let among = |names: &BTreeSet<String>, name: &str| match name {
        "" => !names.is_empty(),
        name => names.contains(name),
    };
    match belongs_to(access.resource) {
        BelongsTo::ClusterInNamespace | BelongsTo::Cluster => {
            cluster_of(access).map_or(rights.has_clusters(), has_cluster)
        }
        BelongsTo::ClusterSet => among(&rights.cluster_sets, access.name),
        // A create is authorised again once its name is known. A delete-collection has no name,
        // and would reach objects for sets outside the scope.
        BelongsTo::TenantAndClusterSet if access.verb.writes() => {
            among(&rights.tenants, access.namespace)
                && among(&rights.cluster_sets, access.name)
                && access.verb != Verb::DeleteCollection
        }
        BelongsTo::Tenant | BelongsTo::TenantAndClusterSet => {
            among(&rights.tenants, access.namespace)
        }
        BelongsTo::QueueUsers => !rights.tenants.is_empty(),
        BelongsTo::InvolvedObject => true,
        BelongsTo::Hub => false,
    }
}
