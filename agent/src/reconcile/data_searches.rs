//! Shares the searches for data among works that are removed together. Pruning searches a
//! namespace before it deletes anything in it, which would otherwise take a list for each work.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::kubernetes::ApiError;

/// Each search holds connections of its own.
const MAX_CONCURRENT_SEARCHES: usize = 8;

/// Maps the UID of an owner, direct or not, to the name of some data that it owns.
pub type OwnersOfData = Result<Arc<HashMap<String, String>>, ApiError>;

/// The last search of a namespace, with the logical time at which it began.
type LastSearch = tokio::sync::Mutex<Option<(u64, OwnersOfData)>>;

pub struct DataSearches {
    clock: AtomicU64,
    by_namespace: Mutex<HashMap<String, Weak<LastSearch>>>,
    permits: Semaphore,
    /// Separate, since a search of every kind can be slow, and must not hold up other deletions.
    namespace_permits: Semaphore,
}

impl Default for DataSearches {
    fn default() -> Self {
        Self {
            clock: AtomicU64::new(0),
            by_namespace: Mutex::default(),
            permits: Semaphore::new(MAX_CONCURRENT_SEARCHES),
            namespace_permits: Semaphore::new(MAX_CONCURRENT_SEARCHES),
        }
    }
}

impl DataSearches {
    /// To be held for a search of all that a Namespace holds, which cannot be shared.
    pub async fn namespace_permit(&self) -> Option<SemaphorePermit<'_>> {
        self.namespace_permits.acquire().await.ok()
    }

    /// The result of `search`, or of another caller's that began after this call did. One that
    /// began earlier could have missed new data.
    pub async fn share(
        &self,
        namespace: &str,
        search: impl Future<Output = OwnersOfData>,
    ) -> OwnersOfData {
        let asked = self.clock.fetch_add(1, SeqCst);
        let last = self.last_search(namespace);
        let mut last = last.lock().await;
        if let Some((_, found)) = last.as_ref().filter(|(began, _)| *began > asked) {
            return found.clone();
        }
        let _permit = self.permits.acquire().await;
        let began = self.clock.fetch_add(1, SeqCst);
        last.insert((began, search.await)).1.clone()
    }

    fn last_search(&self, namespace: &str) -> Arc<LastSearch> {
        let mut all = self.by_namespace.lock();
        all.get(namespace)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                all.retain(|_, search| search.strong_count() > 0);
                let search = Arc::default();
                all.insert(namespace.into(), Arc::downgrade(&search));
                search
            })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn callers_share_only_a_search_that_began_after_they_asked() {
        let searches = &DataSearches::default();
        let callers = [
            ("a", "shop", 0),
            ("b", "shop", 1),
            ("c", "shop", 2),
            ("d", "bank", 3),
            ("e", "shop", 15),
        ];
        let searchers = callers.map(|(caller, namespace, delay)| async move {
            sleep(Duration::from_secs(delay)).await;
            let search = async {
                sleep(Duration::from_secs(10)).await;
                Ok(Arc::new([("by".into(), caller.into())].into()))
            };
            searches.share(namespace, search).await.unwrap()["by"].clone()
        });
        assert_eq!(join_all(searchers).await, ["a", "b", "b", "d", "e"]);
    }
}
