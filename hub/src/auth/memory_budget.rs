//! The one budget of memory on which all large requests and responses draw. Handlers reserve from it
//! through their [`super::Caller`], before they allocate.
//!
//! Nothing waits here. A refusal becomes a 429, and the client tries again.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use crate::system::allocator;

/// From this size, what a request frees is worth returning to the system at once.
const LARGE_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the hub is busy with other large requests; try again")]
pub struct OverBudget;

pub(super) struct MemoryBudget {
    limit: usize,
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    total: usize,
    by_caller: HashMap<String, usize>,
    has_oversized: bool,
}

/// What one reservation has added to [`Used`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Charge {
    total: usize,
    caller: usize,
    /// It needs more than any one reservation is charged, so only one such is granted at a time.
    is_oversized: bool,
}

impl MemoryBudget {
    pub fn new(limit: usize) -> Arc<Self> {
        let used = Mutex::default();
        Arc::new(Self { limit, used })
    }

    /// So that one caller, slow or hostile, leaves room for the others.
    fn max_for_caller(&self) -> usize {
        self.limit / 2
    }

    /// Less than a caller's share, so that its largest write fits beside its watches.
    fn max_charge(&self) -> usize {
        self.limit / 8 * 3
    }
}

/// A share of the budget, which is returned when this is dropped.
pub struct Reservation {
    budget: Arc<MemoryBudget>,
    caller: String,
    /// It is charged nothing below this size, so that small requests always get through.
    min_bytes: usize,
    charge: Charge,
}

impl Reservation {
    pub(super) fn empty(budget: Arc<MemoryBudget>, caller: String, min_bytes: usize) -> Self {
        Self {
            budget,
            caller,
            min_bytes,
            charge: Charge::default(),
        }
    }

    /// Makes it cover at least `bytes`.
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), OverBudget> {
        if bytes < self.min_bytes {
            return Ok(());
        }
        if bytes >= LARGE_BYTES {
            allocator::release_promptly();
        }
        let charged = bytes.min(self.budget.max_charge()).max(self.charge.total);
        self.change(Charge {
            total: charged,
            caller: charged,
            is_oversized: self.charge.is_oversized || bytes > charged,
        })
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        self.reduce(Charge {
            total: self.charge.total.min(bytes),
            caller: self.charge.caller.min(bytes),
            is_oversized: false,
        });
    }

    /// Stops counting against its caller, for memory that several callers share. Each of them then
    /// calls [`Self::count_shared`].
    pub fn share(&mut self) {
        self.reduce(Charge {
            caller: 0,
            ..self.charge
        });
    }

    /// Counts memory against this caller that another reservation covers.
    pub fn count_shared(&mut self, bytes: usize) -> Result<(), OverBudget> {
        self.change(Charge {
            caller: bytes.min(self.budget.max_charge()),
            ..self.charge
        })
    }

    fn reduce(&mut self, smaller: Charge) {
        self.change(smaller).expect("a smaller charge fits");
    }

    fn change(&mut self, new: Charge) -> Result<(), OverBudget> {
        let (old, budget) = (self.charge, &self.budget);
        if new == old {
            return Ok(());
        }
        let mut used = budget.used.lock();
        let total = used.total - old.total + new.total;
        let of_caller = used.by_caller.get(&self.caller).unwrap_or(&0) - old.caller + new.caller;
        let other_is_oversized = used.has_oversized && !old.is_oversized;
        if total > budget.limit
            || of_caller > budget.max_for_caller()
            || (new.is_oversized && other_is_oversized)
        {
            return Err(OverBudget);
        }
        (used.total, used.has_oversized) = (total, new.is_oversized || other_is_oversized);
        match of_caller {
            0 => used.by_caller.remove(&self.caller),
            _ => used.by_caller.insert(self.caller.clone(), of_caller),
        };
        self.charge = new;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.reduce(Charge::default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reserve(budget: &Arc<MemoryBudget>, caller: &str, bytes: usize) -> Option<Reservation> {
        let mut reservation = Reservation::empty(budget.clone(), caller.into(), 10);
        reservation.grow_to(bytes).ok().map(|()| reservation)
    }

    #[test]
    fn a_caller_gets_half_and_small_requests_always_fit() {
        let budget = MemoryBudget::new(800);
        let mut held = vec![reserve(&budget, "a", 300), reserve(&budget, "a", 100)];
        assert!(reserve(&budget, "a", 10).is_none());
        held.extend([reserve(&budget, "b", 300), reserve(&budget, "c", 100)]);
        assert!(held.iter().all(Option::is_some));
        assert!(reserve(&budget, "d", 10).is_none() && reserve(&budget, "a", 9).is_some());
        held.clear();
        let used = budget.used.lock();
        assert_eq!((used.total, used.by_caller.len()), (0, 0));
    }

    #[test]
    fn requests_that_are_larger_than_a_share_take_turns() {
        let budget = MemoryBudget::new(800);
        let mut first = reserve(&budget, "a", 5000).unwrap();
        assert!(reserve(&budget, "b", 301).is_none() && reserve(&budget, "b", 300).is_some());
        first.shrink_to(50);
        assert!(reserve(&budget, "b", 5000).is_some());
    }

    #[test]
    fn shared_memory_counts_once_in_all_and_fully_for_each_caller() {
        let budget = MemoryBudget::new(800);
        let mut owner = reserve(&budget, "a", 300).unwrap();
        owner.share();
        let mut readers = ["b", "c", "d"].map(|it| reserve(&budget, it, 0).unwrap());
        assert!(readers.iter_mut().all(|it| it.count_shared(300).is_ok()));
        assert!(reserve(&budget, "b", 101).is_none() && reserve(&budget, "a", 300).is_some());
    }
}
