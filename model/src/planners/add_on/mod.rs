//! Turns add-ons into works, and works' health into add-ons' statuses. The rollout planner decides when
//! a cluster gets a revision.
//!
//! ```text
//! ClusterManagementAddOn ─▶ set ─▶ a replica set ─▶ rollout planner ─▶ render ─▶ a work
//! ManagedClusterAddOn ◀─ status ◀─ that work, and the two of `side_works`
//! ```

mod pod_template;
mod render;
mod set;
pub mod side_works;
mod status;
#[cfg(test)]
mod tests;
mod variables;

pub use render::{Installation, Target};
pub use set::{add_on_status, set_settings, status_without_rollout, with_least_healthy};
pub use status::{ClusterObservation, WorkObservation, cluster_status, feature_label, publish};
pub(crate) use variables::{is_variable_name, substitute};
