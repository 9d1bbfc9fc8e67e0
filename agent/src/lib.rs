//! The Roadstead agent.
