//! Keeps the cluster as the works describe it, and reports their health. It needs no hub for that.
//! The rest of the agent uses it through [`Engine`].
//!
//! ```text
//! deliver, remove ─▶ ledger ─▶ worker (one for each work) ─▶ cluster
//!                                 ▲        └─▶ outbox ─▶ Updates
//!                                 └── informer ◀── watches
//! ```
//!
//! A module uses only modules that are listed after it below.

// The loop.
mod engine;

mod worker;

mod reconciler;

// Its stages.
mod steady;

mod recovery;

mod job;

mod hooks;

mod own_webhooks;

mod status;

mod apply;

mod evaluate;

mod pod_releases;
mod prune;

mod write_gate;

// What the stages share.
mod context;

mod shared;

mod data_searches;
mod denials;
mod kept_data;
mod locks;
mod memory_budget;
mod outbox;

// Pure functions and plain types.
mod decide;

mod desired;

mod manifests;

mod failure;
mod object;
mod order;
mod waves;
mod work_report;

#[cfg(test)]
mod simulation;

pub use self::{
    engine::{Engine, faults::Fault},
    outbox::{Update, Updates},
    shared::Settings,
    work_report::WorkReport,
};
