//! Pure functions on Kubernetes objects as JSON, which every stage uses.

pub mod body;
pub mod managed_fields;
pub mod metadata;
mod repeated;
