//! The Roadstead command line.
