//! The hub's clock.

use jiff::Timestamp;

/// The time in whole seconds, as Kubernetes clients expect it.
pub fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_second(now.as_second()).unwrap_or(now)
}
