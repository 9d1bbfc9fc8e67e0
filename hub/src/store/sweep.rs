//! Compaction: drops old changes from memory, and then the rows that only they needed.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::{Error, Settings, Shared, database::Garbage, plan};

/// Commits wait while a sweep runs, so each is kept short.
const CHANGES_PER_SWEEP: usize = 2048;

pub(super) struct Sweeper {
    settings: Settings,
    grace: Duration,
    /// Oldest first, each with the time at which it may go.
    waiting: VecDeque<(Instant, Garbage)>,
}

impl Sweeper {
    pub fn new(shared: &Shared, settings: Settings) -> Self {
        let grace = shared.database.is_shared().then_some(settings.replica_lag);
        Self {
            settings,
            grace: grace.unwrap_or_default(),
            waiting: VecDeque::new(),
        }
    }

    pub fn is_behind(&self, shared: &Shared) -> bool {
        shared.cache.read().history_length() >= self.settings.most_changes + CHANGES_PER_SWEEP
    }

    /// Returns whether there is more to do at once.
    pub async fn sweep(&mut self, shared: &Shared) -> Result<bool, Error> {
        let forgotten = self.forget(shared);
        if let Some(garbage) = self.due() {
            let transaction = shared.database.begin().await?;
            // Every replica finds the same garbage, and the first to come removes it.
            match transaction.counter().compacted >= garbage.through {
                true => transaction.abandon().await,
                false => transaction.collect(garbage).await?,
            }
            self.waiting.pop_front();
        }
        Ok(forgotten == CHANGES_PER_SWEEP || self.due().is_some())
    }

    fn due(&self) -> Option<&Garbage> {
        let (time, garbage) = self.waiting.front()?;
        (*time <= Instant::now()).then_some(garbage)
    }

    fn forget(&mut self, shared: &Shared) -> usize {
        let (count, garbage) = {
            let cache = shared.cache.read();
            let overdue = || {
                cache
                    .overdue(self.settings.history, self.settings.most_changes)
                    .take(CHANGES_PER_SWEEP)
            };
            (overdue().count(), plan::garbage_of(overdue()))
        };
        if count > 0 {
            let forgotten = shared.cache.write().forget_through(garbage.through);
            drop(forgotten);
            let time = Instant::now() + self.grace;
            self.waiting.push_back((time, garbage));
        }
        count
    }
}
