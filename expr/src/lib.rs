//! Reads what users write: YAML files, and CEL, jq and JSONPath expressions.
//!
//! Each reader bounds its own time and memory, since its input is not trusted. This crate knows
//! nothing of Roadstead's types. `model`, the hub and the command line call it.

pub mod budget;
pub mod cel;
pub mod jq;
pub mod jsonpath;
pub mod limits;
pub mod literal;
pub mod path;
pub mod text;
pub mod yaml;
