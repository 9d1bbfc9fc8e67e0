//! The terms in which a kind says who may read and write it.
//!
//! Each kind declares an [`AccessRule`]. The token policy in `auth` applies it to requests.

use jiff::Timestamp;
use roadstead_model::api::access_token::Role;

use crate::store::Record;

#[derive(Clone, Copy)]
pub struct AccessRule {
    pub belongs_to: BelongsTo,
    pub read: MinRole,
    pub write: MinRole,
}

impl AccessRule {
    pub const ADMIN_ONLY: Self = Self {
        belongs_to: BelongsTo::Hub,
        read: MinRole::whole_hub(Role::Admin),
        write: MinRole::whole_hub(Role::Admin),
    };

    /// The usual rule: viewers read and editors write, each within their token's scope.
    pub const fn editable(belongs_to: BelongsTo) -> Self {
        Self {
            belongs_to,
            read: MinRole::in_scope(Role::Viewer),
            write: MinRole::in_scope(Role::Editor),
        }
    }
}

/// What a token's scope must include for the token to reach an object. A cluster and a tenant are
/// unrelated, even if they have the same name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BelongsTo {
    /// The cluster that the object's namespace names.
    ClusterInNamespace,
    /// The cluster with the object's name.
    Cluster,
    /// The cluster set with the object's name.
    ClusterSet,
    /// The tenant that the object's namespace names.
    Tenant,
    /// As [`Self::Tenant`]. A write also needs the cluster set with the object's name.
    TenantAndClusterSet,
    /// Any tenant that the queue serves.
    QueueUsers,
    /// Whatever the object in an Event's `involvedObject` belongs to.
    InvolvedObject,
    /// Only a token for the whole hub reaches the object.
    Hub,
}

/// Declares that a kind's objects let someone in. A restore then keeps their revocations, and
/// operators are shown the valid ones when they restore a backup or retire a CA.
#[derive(Clone, Copy)]
pub struct CredentialRule {
    /// What messages call one, such as `join token`.
    pub noun: &'static str,
    /// False for an object that cannot be read.
    pub is_spent: fn(&Record, Timestamp) -> bool,
}

/// The least role that is enough for a request.
#[derive(Clone, Copy)]
pub struct MinRole {
    /// For a token without a scope.
    pub whole_hub: Role,
    /// For a token whose scope includes the object. `None` if no role is enough.
    pub scoped: Option<Role>,
}

impl MinRole {
    /// The role is enough for any token that reaches the object.
    pub const fn in_scope(role: Role) -> Self {
        Self {
            whole_hub: role,
            scoped: Some(role),
        }
    }

    /// The role is enough only for a token without a scope.
    pub const fn whole_hub(role: Role) -> Self {
        Self {
            whole_hub: role,
            scoped: None,
        }
    }
}
