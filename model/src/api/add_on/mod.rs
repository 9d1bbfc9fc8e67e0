//! Add-ons, in Open Cluster Management's formats. They are stored as `v1alpha1`.
//!
//! The hub rolls each add-on out through a replica set of its own, in [`NAMESPACE`]. That set's
//! revisions hold an [`AddOnContent`].

mod cluster_add_on;
mod config;
mod content;
mod management;
mod template;
pub mod v1beta1;

pub use cluster_add_on::*;
pub use config::*;
pub use content::*;
pub use management::*;
pub use template::*;

pub const GROUP: &str = "addon.open-cluster-management.io";
pub const API_VERSION: &str = "addon.open-cluster-management.io/v1alpha1";

pub mod kind {
    pub const ADD_ON: &str = "ClusterManagementAddOn";
    pub const CLUSTER_ADD_ON: &str = "ManagedClusterAddOn";
    pub const TEMPLATE: &str = "AddOnTemplate";
    pub const CONFIG: &str = "AddOnDeploymentConfig";
    pub const ALL: [&str; 4] = [ADD_ON, CLUSTER_ADD_ON, TEMPLATE, CONFIG];
}

pub const TEMPLATES: &str = "addontemplates";
pub const CONFIGS: &str = "addondeploymentconfigs";

/// On the hub: the namespace of add-ons' replica sets.
pub const NAMESPACE: &str = "roadstead-addons";
/// On a cluster: where an add-on goes if nothing says otherwise.
pub const DEFAULT_INSTALL_NAMESPACE: &str = "open-cluster-management-agent-addon";
/// In an add-on's replica set, the entry of `placementRefs` for the clusters on which it was enabled
/// by hand. No Placement is behind it.
pub const MANUAL: &str = "manual";
/// How the names of all of an add-on's works begin.
pub const WORK_PREFIX: &str = "addon-";

pub mod label {
    /// On an add-on's replica set and works: its name.
    pub const ADD_ON: &str = "open-cluster-management.io/addon-name";
    /// On a ManagedClusterAddOn that the hub made for a Placement, and so may delete again.
    pub const BY_PLACEMENT: &str = "roadstead.dev/installed-by-placement";
    /// On a cluster, followed by an add-on's name: `available`, `unhealthy` or `unreachable`.
    pub const FEATURE_PREFIX: &str = "feature.open-cluster-management.io/addon-";
}

pub mod annotation {
    /// On a ManagedClusterAddOn, with the value `true`: its removal runs no pre-delete hook.
    pub const SKIP_HOOKS: &str = "roadstead.dev/skip-delete-hooks";
    /// On an imported ManagedClusterAddOn: it stays until a Placement has chosen its cluster, and from then on
    /// follows the Placements.
    pub const FOLLOWS_PLACEMENTS: &str = "roadstead.dev/follows-placements";
    /// On a template's Job or Pod, also as a label.
    pub const PRE_DELETE: &str = "addon.open-cluster-management.io/addon-pre-delete";
    /// On a template's manifest: the object outlives the add-on.
    pub const ORPHAN: &str = "addon.open-cluster-management.io/deletion-orphan";
    /// On a cluster: `{"registries": [{"source": …, "mirror": …}]}`.
    pub const IMAGE_REGISTRIES: &str = "open-cluster-management.io/image-registries";
}

pub mod condition {
    pub const AVAILABLE: &str = "Available";
    pub const CONFIGURED: &str = "Configured";
    pub const PROGRESSING: &str = "Progressing";
    pub const MANIFEST_APPLIED: &str = "ManifestApplied";
    pub const REGISTRATION_APPLIED: &str = "RegistrationApplied";
    pub const HOOK_COMPLETED: &str = "HookManifestCompleted";
}

/// The work that holds an add-on's objects.
pub fn work_name(add_on: &str) -> String {
    format!("{WORK_PREFIX}{add_on}")
}
