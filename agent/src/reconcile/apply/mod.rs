//! Resolves a work's manifests, and creates and updates their objects. The reconciler, hooks and
//! jobs call it.

pub mod flapping;
pub mod keep_live_fields;
pub mod managed_object;
mod merge;
pub mod other_agent;
mod platform_fields;
pub mod resolve;
pub mod stuck_pod;
pub mod write;
