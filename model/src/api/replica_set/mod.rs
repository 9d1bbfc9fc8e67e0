//! ManifestWorkReplicaSet: one workload on many clusters, changed a few at a time.
//!
//! `planners::rollout` reads the spec and writes the status.

mod approval;
mod cluster_progress;
mod edit;
mod period;
mod revision;
mod spec;
mod status;
mod versions;

pub use approval::*;
pub use cluster_progress::*;
pub use edit::*;
pub use period::*;
pub use revision::*;
pub use spec::*;
pub use status::*;
pub use versions::*;

use crate::kubernetes::meta::Resource;

pub const API_VERSION: &str = "work.open-cluster-management.io/v1alpha1";
pub const KIND: &str = "ManifestWorkReplicaSet";

/// The reason of a condition while the Placements are valid but choose no cluster.
pub const NO_CLUSTER_CHOSEN: &str = "PlacementDecisionEmpty";

pub mod label {
    /// On a work: its set's `namespace.name`.
    pub const SET: &str = "work.open-cluster-management.io/manifestworkreplicaset";
    /// On a work: the Placement that chose its cluster.
    pub const PLACEMENT: &str = "work.open-cluster-management.io/placementname";
    /// On a revision, and on a Placement that was made for one set and is deleted with it: the
    /// set's name.
    pub const OWNER: &str = "roadstead.dev/replica-set";
    /// On a work whose spec is a rollback or an undo: the revision that the spec is from. It is a
    /// label and no part of the spec, so that the spec stays the one that was good, and an agent
    /// that does not know the label still applies it.
    pub const ROLLBACK: &str = "roadstead.dev/rollback-revision";
    /// On a tenant's work, with the value `true`: the agent must not adopt a privileged object. It is
    /// a label for the same reasons.
    pub const UNPRIVILEGED: &str = "roadstead.dev/unprivileged";
}

pub mod annotation {
    /// On a work: its [`super::ClusterProgress`], as JSON.
    pub const CLUSTER_PROGRESS: &str = "roadstead.dev/rollout";
    /// On a set: the `id` of the unconfirmed removal that may go ahead.
    pub const CONFIRM_REMOVAL: &str = "roadstead.dev/confirm-removal";
    /// On a set: the `id` of the failure after which the rollout is to be tried again.
    pub const RETRY: &str = "roadstead.dev/retry";
    /// On a set, as `FROM:TO`: the revision after `FROM` is an undo, if it has the content of `TO`.
    pub const UNDO: &str = "roadstead.dev/undo";
}

pub mod condition {
    pub const PLACEMENT_VERIFIED: &str = "PlacementVerified";
    pub const ROLLED_OUT: &str = "PlacementRolledOut";
    pub const APPLIED: &str = "ManifestworkApplied";
    /// On a work, from its condition rules.
    pub const PROGRESSING: &str = "Progressing";
    /// On a work, from its condition rules.
    pub const DEGRADED: &str = "Degraded";
}

pub type ReplicaSet = Resource<ReplicaSetSpec, ReplicaSetStatus>;

/// The value of [`label::SET`].
pub fn set_label(namespace: &str, name: &str) -> String {
    format!("{namespace}.{name}")
}

/// The namespace and name in a value of [`label::SET`].
pub fn parse_set_label(value: &str) -> Option<(&str, &str)> {
    value.split_once('.')
}

/// The name of a set's works. Tenants share clusters, so it includes any namespace but `default`.
pub fn work_name(namespace: &str, name: &str) -> String {
    match namespace {
        "default" => name.to_owned(),
        super::add_on::NAMESPACE => super::add_on::work_name(name),
        _ => set_label(namespace, name),
    }
}
