//! The Roadstead hub.

pub mod agents;
pub mod clock;
pub mod data_dir;
pub mod expiry;
pub mod health_service;
pub mod kinds;
pub mod listener;
pub mod pki;
pub mod random;
pub mod registry;
pub mod republish;
pub mod store;
pub mod tls;
