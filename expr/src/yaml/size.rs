//! Estimates how much memory values will take, before they are built.
//!
//! The size of the input is not enough of a bound: an alias of three bytes can stand for megabytes,
//! and a map of seven bytes takes several hundred.

/// For all documents of one input. A work of the largest size takes about a third of this.
pub(super) const MAX_MEMORY_BYTES: usize = 768 << 20;
/// For everything that aliases add to one input.
pub(super) const MAX_ALIAS_BYTES: usize = 64 << 20;

/// Any value or key, apart from its text.
pub const VALUE: usize = size_of::<serde_json::Value>();
/// A map allocates room for eleven entries at once.
pub const MAP: usize = 20 * VALUE;
