//! The specs and statuses used most recently, within a budget of bytes.

use std::sync::Arc;

use hashlink::LruCache;
use parking_lot::Mutex;

use super::database::BodyKey;

/// Roughly what a key and its list node take.
const ENTRY_BYTES: usize = 160;

/// A key's text never changes, so nothing here can be stale.
pub(super) struct Bodies {
    budget: usize,
    held: Mutex<Held>,
}

struct Held {
    texts: LruCache<BodyKey, Arc<str>>,
    bytes: usize,
}

impl Bodies {
    pub fn new(budget: usize) -> Self {
        let held = Held {
            texts: LruCache::new_unbounded(),
            bytes: 0,
        };
        Self {
            budget,
            held: Mutex::new(held),
        }
    }

    pub fn get(&self, key: &BodyKey) -> Option<Arc<str>> {
        self.held.lock().texts.get(key).cloned()
    }

    pub fn insert(&self, key: BodyKey, text: Arc<str>) {
        let cost = text.len() + ENTRY_BYTES;
        if cost > self.budget {
            return;
        }
        let mut held = self.held.lock();
        if held.texts.insert(key, text).is_none() {
            held.bytes += cost;
        }
        while held.bytes > self.budget
            && let Some((_, evicted)) = held.texts.remove_lru()
        {
            held.bytes -= evicted.len() + ENTRY_BYTES;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_text_makes_room() {
        let bodies = Bodies::new(2 * (100 + ENTRY_BYTES));
        let insert =
            |revision, bytes| bodies.insert(BodyKey::Status(revision), "x".repeat(bytes).into());
        let holds = |revision| bodies.get(&BodyKey::Status(revision)).is_some();
        insert(1, 100);
        insert(2, 100);
        assert!(holds(1));
        insert(3, 100);
        insert(4, 10_000);
        assert_eq!([1, 2, 3, 4].map(holds), [true, false, true, false]);
    }
}
