//! The Roadstead hub.

pub mod clock;
pub mod data_dir;
pub mod kinds;
pub mod listener;
pub mod pki;
pub mod registry;
pub mod republish;
pub mod store;
pub mod tls;
