//! The Roadstead hub.
