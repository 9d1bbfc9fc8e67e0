//! Roadstead's resource types, validation, health rules and planners.
//!
//! Everything here is free of I/O, of the clock and of an async runtime. The hub, the agent and the
//! command line share it, so that they cannot disagree about a format or a verdict.
//!
//! Each layer uses only those above it in this table:
//!
//! | Module | Owns |
//! |---|---|
//! | [`kubernetes`] | Kubernetes' own conventions |
//! | [`api`] | The resources that the hub serves, and the messages between hub and agent |
//! | [`health`] | The verdicts on objects, works, jobs and clusters |
//! | [`work_validation`] | The checks on a work's spec |
//! | [`confinement`] | What a tenant may deliver |
//! | [`planners`] | Placement, rollouts and batch queues |

pub mod add_on_validation;
pub mod api;
pub mod canonical;
pub mod confinement;
pub mod health;
pub mod ignore_fields;
pub mod kubernetes;
pub mod limits;
pub mod planners;
pub mod work_validation;
