//! Chooses the clusters of a Placement. The hub's placement controller calls it.

mod disabled;
mod expression;
#[cfg(test)]
pub(crate) mod fixtures;
mod plan;
mod scores;
#[cfg(test)]
mod tests;
mod validate;

pub use disabled::{SCHEDULING_DISABLED, keep_decisions};
pub use plan::*;
pub use validate::*;
