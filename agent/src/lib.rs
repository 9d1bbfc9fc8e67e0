//! The Roadstead agent.

mod backoff;
pub mod cluster;
pub mod engine;
pub mod ledger;
mod observe;
