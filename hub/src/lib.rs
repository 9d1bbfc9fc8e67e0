//! The Roadstead hub.

pub mod listener;
pub mod pki;
pub mod tls;
