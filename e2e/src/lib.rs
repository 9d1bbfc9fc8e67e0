//! Real clusters for Roadstead's tests and demo.
