//! The Roadstead hub.

pub mod admin_kubeconfig;
pub mod agents;
pub mod aggregation;
pub mod api;
pub mod auth;
pub mod authority;
pub mod backup;
pub mod clock;
pub mod data_dir;
pub mod events;
pub mod expiry;
pub mod health_service;
pub mod inquiry;
pub mod kinds;
pub mod listener;
pub mod options;
pub mod pki;
pub mod planners;
pub mod provided_certificate;
mod queueing;
pub mod random;
pub mod registry;
pub mod republish;
pub mod restore;
pub mod server;
pub mod store;
pub mod tls;
