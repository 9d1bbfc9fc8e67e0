//! An LRU cache of the full texts of specs and statuses, bounded in bytes. A miss is read from the
//! database. [`crate::store::Store`] reads every such text through it.

use std::sync::Arc;

use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::store::{
    Error, Shared,
    database::{BodyKey, Database, compression},
    with_call_timeout,
};

/// Roughly the memory that a key and its list node take.
const ENTRY_BYTES: usize = 160;
/// Two, so that one slow read does not hold up all others.
const MAX_READERS: usize = 2;
const MAX_KEYS_PER_READ: usize = 256;
const LARGE_BYTES: usize = 256 << 10;

type ReadResult = Result<Arc<str>, Error>;

/// A key's text never changes, so nothing here can be stale.
pub struct Bodies {
    budget: usize,
    lru: Mutex<Lru>,
    pending: Mutex<PendingReads>,
}

/// Misses that occur during one read are batched into the next, since a query costs more than a
/// row.
#[derive(Default)]
struct PendingReads {
    /// Oldest first.
    keys: hashlink::LinkedHashMap<BodyKey, Vec<oneshot::Sender<ReadResult>>>,
    readers: usize,
}

struct Lru {
    texts: LruCache<BodyKey, Arc<str>>,
    bytes: usize,
}

impl Bodies {
    pub fn new(budget: usize) -> Self {
        let lru = Lru {
            texts: LruCache::new_unbounded(),
            bytes: 0,
        };
        Self {
            budget,
            lru: Mutex::new(lru),
            pending: Mutex::default(),
        }
    }

    pub fn get(&self, key: &BodyKey) -> Option<Arc<str>> {
        self.lru.lock().texts.get(key).cloned()
    }

    pub fn insert(&self, key: BodyKey, text: Arc<str>) {
        let cost = text.len() + ENTRY_BYTES;
        if cost > self.budget {
            return;
        }
        let mut lru = self.lru.lock();
        if lru.texts.insert(key, text).is_none() {
            lru.bytes += cost;
        }
        while lru.bytes > self.budget
            && let Some((_, evicted)) = lru.texts.remove_lru()
        {
            lru.bytes -= evicted.len() + ENTRY_BYTES;
        }
    }
}

pub async fn read(shared: &Arc<Shared>, key: BodyKey) -> ReadResult {
    if let Some(text) = shared.bodies.get(&key) {
        return Ok(text);
    }
    let (reply, response) = oneshot::channel();
    {
        let mut pending = shared.bodies.pending.lock();
        match pending.keys.get_mut(&key) {
            Some(waiting) => waiting.push(reply),
            None => _ = pending.keys.insert(key, vec![reply]),
        }
        if pending.readers < MAX_READERS {
            pending.readers += 1;
            tokio::spawn(serve_pending_reads(shared.clone()));
        }
    }
    with_call_timeout(async { response.await.map_err(|_| Error::Closed)? }).await
}

async fn serve_pending_reads(shared: Arc<Shared>) {
    loop {
        let (keys, replies): (Vec<_>, Vec<_>) = {
            let mut pending = shared.bodies.pending.lock();
            if pending.keys.is_empty() {
                pending.readers -= 1;
                return;
            }
            let oldest = std::iter::from_fn(|| pending.keys.pop_front());
            let awaited = oldest.filter(|(_, replies)| replies.iter().any(|it| !it.is_closed()));
            awaited.take(MAX_KEYS_PER_READ).unzip()
        };
        let mut stored = with_call_timeout(shared.database.bodies(&keys)).await;
        for (index, (key, replies)) in keys.iter().zip(replies).enumerate() {
            let body = stored
                .as_mut()
                .map(|all| all.get_mut(index).and_then(Option::take));
            let body = match body.map_err(|error| error.clone()) {
                // A read of several keys leaves out large rows, and fails if any row is damaged.
                Ok(None) | Err(Error::Damaged(_)) if keys.len() > 1 => {
                    let alone = shared.database.bodies(std::slice::from_ref(key));
                    with_call_timeout(alone)
                        .await
                        .map(|mut one| one.pop().flatten())
                }
                body => body,
            };
            let outcome = body.and_then(|body| unpack(&shared, key, body));
            let is_large = outcome.as_ref().is_ok_and(|it| it.len() > LARGE_BYTES);
            for reply in replies {
                // The caller may have given up.
                reply.send(outcome.clone()).ok();
            }
            if is_large {
                // Lets its readers finish with it, or drop it, before the next one is unpacked.
                tokio::task::yield_now().await;
            }
        }
    }
}

fn unpack(shared: &Shared, key: &BodyKey, body: Option<Vec<u8>>) -> ReadResult {
    let text: Arc<str> = compression::unpack(body.ok_or(Error::Compacted)?)?.into();
    shared.bodies.insert(key.clone(), text.clone());
    Ok(text)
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
