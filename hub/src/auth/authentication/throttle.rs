//! A token bucket for each source of failures, in bounded memory. It limits failed logins, failed
//! joins and audited refusals.

use std::{
    hash::Hash,
    time::{Duration, Instant},
};

use hashlink::LruCache;
use parking_lot::Mutex;

/// One kubectl command with a bad token fails several times.
const BURST: u32 = 60;
const REFILL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_SOURCES: usize = 10_000;

pub(in crate::auth) struct Throttle<Source>(Mutex<LruCache<Source, Bucket>>);

struct Bucket {
    /// When the source's bucket will be full again.
    full_at: Instant,
    skipped: u64,
}

impl<Source: Hash + Eq> Default for Throttle<Source> {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_SOURCES)))
    }
}

impl<Source: Hash + Eq> Throttle<Source> {
    /// Counts one failure. Returns `None` if the source is over its limit. Otherwise returns how
    /// many of its failures were over the limit since the last one that passed.
    pub fn pass(&self, source: Source, now: Instant) -> Option<u64> {
        let mut buckets = self.0.lock();
        let mut bucket = buckets.remove(&source).unwrap_or(Bucket {
            full_at: now,
            skipped: 0,
        });
        let full_at = bucket.full_at.max(now) + REFILL_INTERVAL;
        let passed = if full_at - now <= BURST * REFILL_INTERVAL {
            bucket.full_at = full_at;
            Some(std::mem::take(&mut bucket.skipped))
        } else {
            bucket.skipped += 1;
            None
        };
        buckets.insert(source, bucket);
        passed
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::system::addresses::network_of;

    #[test]
    fn a_source_has_a_burst_and_then_one_each_interval() {
        let (throttle, start) = (Throttle::default(), Instant::now());
        let passed = (0..BURST + 5).filter_map(|_| throttle.pass("a", start));
        assert_eq!(passed.count(), BURST as usize);
        assert_eq!(throttle.pass("b", start), Some(0));
        assert_eq!(throttle.pass("a", start + REFILL_INTERVAL), Some(5));
        assert_eq!(throttle.pass("a", start + REFILL_INTERVAL), None);
    }

    #[test]
    fn an_ipv6_network_is_one_source_and_mapped_ipv4_hosts_are_not() {
        let network = |text: &str| network_of(text.parse().unwrap());
        assert_eq!(network("2001:db8::1"), network("2001:db8::2"));
        assert_ne!(network("::ffff:192.0.2.1"), network("::ffff:192.0.2.2"));
    }
}
