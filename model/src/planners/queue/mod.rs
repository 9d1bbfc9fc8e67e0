//! Admits batch jobs to clusters within quota. The hub's queue controller calls it.
//!
//! ```text
//! AppWrapper ─▶ JobRequirements ─┐
//! Queue, Capacity ───────────────┼─▶ scheduler ─▶ JobUpdate ─▶ render ─▶ a work with a JobRun
//! JobReport, from the agent ─────┘       │
//!                        ordering, priority, quota, flavors, node_fit, lifecycle
//! ```
//!
//! A wrapper's status is the only record of its quota reservation, and it is written in one commit
//! with the work. An admission creates a new work, or resumes one that was stopped on the cluster.
//! There the agent calls `release`, which holds the real pods to the reservation.

mod flavors;
mod lifecycle;
mod node_fit;
mod ordering;
mod priority;
mod quota;
pub mod release;
pub mod render;
mod scheduler;
#[cfg(test)]
mod tests;
mod validate;
mod validate_sharing;

pub use lifecycle::{ClusterLiveness, Id, Job, JobAction, WorkView};
pub use priority::PriorityRequest;
pub use scheduler::{JobUpdate, Planner, Watches};
pub use validate::{validate, validate_queue};
pub use validate_sharing::{validate_cohort, validate_flavor};
