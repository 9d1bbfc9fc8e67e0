//! Bounds the memory of the objects that are parsed at one time. A stage reserves an object's share
//! before it writes or removes the object, and before it takes the object's lock.

use tokio::sync::{Semaphore, SemaphorePermit};

/// Most objects take less when parsed. They are bounded by their number alone, so that no slow call
/// about another object can hold them up.
const MAX_SMALL_BYTES: usize = 128 << 10;
const MAX_MEDIUM_BYTES: usize = 2 << 20;
const MEDIUM_BUDGET_BYTES: usize = 8 << 20;
/// An object that takes more has this budget to itself.
const LARGE_BUDGET_BYTES: usize = 24 << 20;

/// Each budget counts one copy of an object. A write holds up to three: the body, the live object
/// and the response.
pub struct MemoryBudget {
    /// Apart from `large`, because waiters are served in order.
    medium: Semaphore,
    large: Semaphore,
}

impl Default for MemoryBudget {
    fn default() -> Self {
        Self {
            medium: Semaphore::new(MEDIUM_BUDGET_BYTES),
            large: Semaphore::new(LARGE_BUDGET_BYTES),
        }
    }
}

impl MemoryBudget {
    /// Waits until there is room. The holder must not reserve again, or it could wait for itself.
    pub async fn reserve(&self, parsed_bytes: usize) -> Option<SemaphorePermit<'_>> {
        let budget = match parsed_bytes {
            bytes if bytes <= MAX_SMALL_BYTES => return None,
            bytes if bytes <= MAX_MEDIUM_BYTES => &self.medium,
            _ => &self.large,
        };
        let bytes = parsed_bytes.min(LARGE_BUDGET_BYTES) as u32;
        // It fails only on a closed semaphore, and nothing closes these.
        budget.acquire_many(bytes).await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn an_object_beyond_the_budget_goes_alone_and_holds_up_only_large_ones() {
        let budget = MemoryBudget::default();
        let fits = |bytes| budget.reserve(bytes).now_or_never().is_some();
        let huge = budget.reserve(10 * LARGE_BUDGET_BYTES).now_or_never();
        assert!(huge.is_some() && !fits(MAX_MEDIUM_BYTES + 1));
        assert!(fits(MAX_SMALL_BYTES) && fits(MAX_MEDIUM_BYTES));
        drop(huge);
        assert!(fits(MAX_MEDIUM_BYTES + 1));
    }
}
