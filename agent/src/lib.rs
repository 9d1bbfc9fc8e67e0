//! The Roadstead agent.

mod backoff;

mod cluster_info;
pub mod daemon;
pub mod deduped_warning;
mod diagnostics;
mod kubernetes;
mod ledger;
mod link;
mod metrics;
mod names;
pub mod options;
mod packed_json;
mod readiness;
mod reconcile;
mod traces;
mod wake;
