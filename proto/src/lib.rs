//! Roadstead's gRPC protocols.
