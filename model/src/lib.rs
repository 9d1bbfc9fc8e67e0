//! Roadstead's resource types, validation and health rules.
