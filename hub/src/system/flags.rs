//! Parsers for values that the flags of several parts of the hub take.

use std::time::Duration;

use jiff::SignedDuration;

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let allowed = SignedDuration::from_secs(1)..=SignedDuration::from_hours(87_600);
    let parsed = text.parse().ok().filter(|found| allowed.contains(found));
    let parsed = parsed.map(SignedDuration::unsigned_abs);
    parsed.ok_or("must be a duration from 1s to 87600h, such as 30s, 5m or 720h")
}

/// A number of bytes, as a Kubernetes quantity.
pub fn size(text: &str) -> Result<usize, &'static str> {
    let units = [("Mi", 1 << 20), ("Gi", 1 << 30)];
    let parsed = units.into_iter().find_map(|(suffix, unit)| {
        let count: usize = text.strip_suffix(suffix)?.parse().ok()?;
        count.checked_mul(unit).filter(|bytes| *bytes > 0)
    });
    parsed.ok_or("must be a whole number of Mi or Gi, such as 512Mi")
}
