//! Tells the watchers of each work that its cluster's reachability has changed. It runs on every
//! replica, because each knows only its own watchers.
//!
//! Reads use a cluster's reachability as soon as it is written. A watcher needs an event with a new
//! revision, so each work is touched here, at a pace that leaves the store room for other writes.
//! A work's record holds the reachability that its watchers last saw, so a restart loses nothing.
//!
//! Works that nobody watches are not touched until somebody does. Otherwise the hub's start, which
//! changes every cluster's reachability twice, would rewrite the whole fleet.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use async_trait::async_trait;

use super::runtime::{
    Controller, Enqueuer, NamespacedName, Priority, Requeue, Triggers, trigger_on,
};
use crate::{
    registry::Error,
    store::{CLUSTERS, Change, Store, WORKS, WatchedClusters, Write},
};

const MAX_TOUCHES_PER_COMMIT: usize = 200;
const MIN_COMMIT_INTERVAL: Duration = Duration::from_millis(100);

pub struct ReachabilityController {
    store: Store,
    /// The clusters whose works have a watcher.
    watched: WatchedClusters,
    /// The clusters that may have works to touch.
    pending: BTreeSet<String>,
}

impl ReachabilityController {
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            watched: WatchedClusters::default(),
            pending: BTreeSet::new(),
        }
    }

    /// Also drops from `pending` the clusters that it finds to be done, or not watched.
    fn next_touches(&mut self) -> Vec<Write> {
        let mut touches = Vec::new();
        self.pending.retain(|cluster| {
            let (earlier, room) = (touches.len(), MAX_TOUCHES_PER_COMMIT - touches.len());
            if !self.watched.covers(cluster) {
                return false;
            }
            if room == 0 {
                return true;
            }
            let view = self.store.view();
            let stamp = view.reachability_stamp(cluster);
            let stale = (view.in_namespace(WORKS, cluster))
                .filter(|work| *work.reachability_stamp != stamp);
            touches.extend(stale.take(room).map(|work| Write::touch(work)));
            touches.len() > earlier
        });
        touches
    }
}

#[async_trait]
impl Controller for ReachabilityController {
    fn name(&self) -> &'static str {
        "reachability"
    }

    fn resync(&mut self, queue: &mut Enqueuer) {
        // Treat every watched cluster as newly watched.
        self.watched = WatchedClusters::default();
        self.triggered(queue);
    }

    fn watch(&mut self, changes: &[Change], queue: &mut Enqueuer) {
        for Change { before, record, .. } in changes {
            let stamp_before = || {
                before
                    .as_ref()
                    .map(|it| *it.reachability_stamp)
                    .unwrap_or_default()
            };
            if record.key().resource == CLUSTERS && stamp_before() != *record.reachability_stamp {
                self.pending.insert(record.key().name.to_string());
                queue.add(NamespacedName::ALL, Priority::High);
            }
        }
    }

    async fn reconcile(&mut self, _: &NamespacedName) -> Result<Requeue, Error> {
        let (touches, started) = (self.next_touches(), Instant::now());
        if touches.is_empty() {
            return Ok(Requeue::on_change());
        }
        // The clusters stay pending, so whatever is not written is tried again.
        self.store.commit(touches).await?;
        Ok(Requeue::now().with_pause(MIN_COMMIT_INTERVAL.saturating_sub(started.elapsed())))
    }

    fn triggers(&self) -> Triggers {
        trigger_on(self.store.watched())
    }

    fn triggered(&mut self, queue: &mut Enqueuer) {
        let watched = self.store.watched().borrow().clone();
        let before = std::mem::replace(&mut self.watched, watched);
        let view = self.store.view();
        let clusters = view.all(CLUSTERS).map(|cluster| &cluster.key().name);
        let newly_watched = clusters.filter(|it| self.watched.covers(it) && !before.covers(it));
        self.pending.extend(newly_watched.map(ToString::to_string));
        queue.add(NamespacedName::ALL, Priority::High);
    }
}

/// Runs this controller alone, until dropped.
#[cfg(test)]
pub async fn run(store: Store) {
    let worker = super::runtime::Worker::new(&store);
    worker.with(ReachabilityController::new(&store)).run().await;
}
