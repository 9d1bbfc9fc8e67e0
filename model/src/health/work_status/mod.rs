//! A work's status, from its objects' health to what the hub shows.
//!
//! The agent calls `summarize` and `fit_status`. The hub calls `stamp` when it stores a report, and
//! `publish` when it serves the work. Between them, a `StatusPatch` carries only what has changed.

mod fit;
mod groups;
mod patch;
mod publish;
mod stamp;
mod summary;

pub use fit::*;
pub use groups::*;
pub use patch::*;
pub use publish::*;
pub use stamp::*;
pub use summary::*;
