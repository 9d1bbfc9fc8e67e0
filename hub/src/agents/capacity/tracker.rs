//! Holds the capacity of each watched cluster in memory. `sync` and the relay put reports in, and
//! the queue controller, or the relay to the leader, takes the changes out.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use roadstead_expr::text::truncate;
use roadstead_model::{
    api::batch::{Capacity, CapacityReport, CapacityWatch, KindName},
    planners::queue::Watches,
};
use tokio::sync::Notify;

/// The limits on what an agent can put in the hub's memory.
const MAX_NODES: usize = 20_000;
/// For each cluster. 5,000 nodes with 50 labels each take two thirds of it.
pub(super) const MAX_BYTES: usize = 64 << 20;
const MAX_KINDS: usize = 2000;
const MAX_TEXT_BYTES: usize = 512;
/// How long a cluster that is past a limit stays so, before its agent is asked for all nodes again.
const RETRY_INTERVAL: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Capacities {
    state: Mutex<State>,
    notify: Notify,
}

#[derive(Default)]
struct State {
    /// By cluster name.
    watched: HashMap<String, WatchedCluster>,
    kinds: BTreeSet<KindName>,
    last_epoch: u64,
    changed: BTreeSet<String>,
    /// For each cluster that is connected to a peer replica, the name of that replica.
    remote_owners: HashMap<String, String>,
    /// What peer replicas have relayed to this one as their leader, by replica and cluster.
    relayed: HashMap<(String, String), Arc<Capacity>>,
}

#[derive(Default)]
struct WatchedCluster {
    epoch: u64,
    capacity: Arc<Capacity>,
    /// False while further pieces of a report are still to come.
    is_complete: bool,
    /// Of its nodes.
    bytes: usize,
    /// When it passed a limit. Its nodes are dropped from then on, and its capacity says why.
    exceeded_at: Option<Instant>,
}

impl WatchedCluster {
    fn apply(&mut self, cluster: &str, mut report: CapacityReport, now: Instant) {
        self.is_complete = !report.more;
        let capacity = Arc::make_mut(&mut self.capacity);
        for name in std::mem::take(&mut report.gone) {
            self.bytes -= capacity.nodes.remove(&name).map_or(0, |it| it.bytes());
        }
        let mut nodes = std::mem::take(&mut report.nodes).into_iter();
        while self.exceeded_at.is_none()
            && let Some(node) = nodes.next()
        {
            self.bytes += node.bytes();
            let replaced = capacity.nodes.insert(node.name.clone(), Arc::new(node));
            self.bytes -= replaced.map_or(0, |it| it.bytes());
            if self.bytes > MAX_BYTES || capacity.nodes.len() > MAX_NODES {
                tracing::warn!(
                    cluster,
                    "{}; no job with pods is admitted to it",
                    past_limits()
                );
                capacity.nodes.clear();
                (self.bytes, self.exceeded_at) = (0, Some(now));
            }
        }
        if self.exceeded_at.is_some() {
            (report.unavailable_reason, self.is_complete) = (Some(past_limits()), true);
        }
        capacity.apply(report);
    }
}

fn past_limits() -> String {
    let mib = MAX_BYTES >> 20;
    format!("its nodes are past the hub's limit of {MAX_NODES} nodes or {mib} MiB for one cluster")
}

impl State {
    /// Forgets the cluster's capacity. Its agent reports it afresh once it is sent the new epoch.
    fn begin_epoch(&mut self, cluster: &str) {
        self.last_epoch += 1;
        let entry = WatchedCluster {
            epoch: self.last_epoch,
            ..WatchedCluster::default()
        };
        self.watched.insert(cluster.into(), entry);
        self.changed.insert(cluster.into());
    }

    fn snapshot(&self, cluster: &str) -> Option<Arc<Capacity>> {
        let own = self.watched.get(cluster)?;
        match self.remote_owners.get(cluster) {
            Some(owner) => self.relayed.get(&(owner.clone(), cluster.into())).cloned(),
            None => own.is_complete.then(|| own.capacity.clone()),
        }
    }
}

impl Capacities {
    /// Resolves when [`Self::take_changes`] may return something. Cancel-safe.
    pub async fn changed(&self) {
        self.notify.notified().await;
    }

    /// The latest snapshot of each cluster that has changed since the last call. `None` means that
    /// the cluster's capacity is unknown.
    pub fn take_changes(&self) -> Vec<(String, Option<Arc<Capacity>>)> {
        let mut state = self.state.lock();
        let changed = std::mem::take(&mut state.changed).into_iter();
        let changes = changed.map(|cluster| {
            let snapshot = state.snapshot(&cluster);
            (cluster, snapshot)
        });
        changes.collect()
    }

    /// Records that the cluster's stream has moved. `None` means that no peer replica owns it.
    pub fn set_remote_owner(&self, cluster: &str, remote_owner: Option<&str>) {
        let mut state = self.state.lock();
        match remote_owner {
            Some(owner) => state.remote_owners.insert(cluster.into(), owner.into()),
            None => state.remote_owners.remove(cluster),
        };
        drop(state);
        self.restart_watch(cluster);
    }

    /// Records what `replica` has relayed about a cluster, or withdraws it.
    pub(super) fn set_relayed(
        &self,
        replica: &str,
        cluster: &str,
        capacity: Option<Arc<Capacity>>,
    ) {
        let (mut state, key) = (self.state.lock(), (replica.into(), cluster.into()));
        match capacity {
            Some(capacity) => state.relayed.insert(key, capacity),
            None => state.relayed.remove(&key),
        };
        state.changed.insert(cluster.into());
        self.notify.notify_one();
    }

    /// Starts a new epoch, for a new stream whose agent knows of no watch. Returns whether the
    /// cluster is watched.
    pub fn restart_watch(&self, cluster: &str) -> bool {
        let mut state = self.state.lock();
        let is_watched = state.watched.contains_key(cluster);
        if is_watched {
            state.begin_epoch(cluster);
            self.notify.notify_one();
        }
        is_watched
    }

    /// What to send to the cluster's agent. The default tells it to stop reporting.
    pub fn watch_of(&self, cluster: &str) -> CapacityWatch {
        let state = self.state.lock();
        let entry = state.watched.get(cluster);
        entry.map_or_else(CapacityWatch::default, |entry| CapacityWatch {
            epoch: entry.epoch,
            kinds: state.kinds.iter().cloned().collect(),
        })
    }

    /// Ignores a report from an earlier epoch. Returns whether the agent must be sent its watch
    /// again.
    pub(super) fn apply_report(
        &self,
        cluster: &str,
        mut report: CapacityReport,
        now: Instant,
    ) -> bool {
        let state = &mut *self.state.lock();
        let Some(entry) = state
            .watched
            .get_mut(cluster)
            .filter(|it| it.epoch == report.epoch)
        else {
            return false;
        };
        if (entry.exceeded_at).is_some_and(|since| now - since >= RETRY_INTERVAL) {
            state.begin_epoch(cluster);
            self.notify.notify_one();
            return true;
        }
        report.kinds.retain(|(kind, _)| state.kinds.contains(kind));
        report
            .unavailable_reason
            .iter_mut()
            .for_each(|why| truncate(why, MAX_TEXT_BYTES));
        entry.apply(cluster, report, now);
        if entry.is_complete {
            state.changed.insert(cluster.into());
            self.notify.notify_one();
        }
        false
    }

    /// Returns the clusters whose agents must be sent their watch again.
    pub(super) fn set_watches(&self, Watches { clusters, kinds }: Watches) -> BTreeSet<String> {
        let state = &mut *self.state.lock();
        let ended = state
            .watched
            .extract_if(|cluster, _| !clusters.contains(cluster));
        let mut affected: BTreeSet<_> = ended.map(|(cluster, _)| cluster).collect();
        state.changed.extend(affected.iter().cloned());
        // Kinds are kept after the last job that needed them. Otherwise every job that arrived
        // alone would wait until the agents had checked its kinds again.
        if clusters.is_empty() || state.kinds.len() > MAX_KINDS {
            state.kinds.clear();
        }
        let has_new_kinds = !kinds.is_subset(&state.kinds);
        state.kinds.extend(kinds);
        for cluster in clusters {
            let is_new = !state.watched.contains_key(&cluster);
            if is_new {
                state.begin_epoch(&cluster);
            }
            if is_new || has_new_kinds {
                affected.insert(cluster);
            }
        }
        if !state.changed.is_empty() {
            self.notify.notify_one();
        }
        affected
    }
}

#[cfg(test)]
mod tests {
    use roadstead_model::api::batch::Node;

    use super::*;

    /// Reports nodes of 1 MiB each, and returns whether the watch must be sent again.
    fn report(capacities: &Capacities, nodes: std::ops::Range<usize>, now: Instant) -> bool {
        let node = |number: usize| Node {
            name: number.to_string(),
            labels: [("large".into(), "x".repeat(1 << 20))].into(),
            ..Node::default()
        };
        let report = CapacityReport {
            epoch: capacities.watch_of("c1").epoch,
            nodes: nodes.map(node).collect(),
            ..CapacityReport::default()
        };
        capacities.apply_report("c1", report, now)
    }

    #[test]
    fn a_cluster_past_its_budget_has_no_nodes_and_says_why_until_it_fits_again() {
        let (capacities, now) = (Capacities::default(), Instant::now());
        capacities.set_watches(Watches {
            clusters: ["c1".into()].into(),
            kinds: BTreeSet::new(),
        });
        let latest = || {
            let capacity = capacities.take_changes().remove(0).1.unwrap();
            (capacity.nodes.len(), capacity.unavailable_reason.clone())
        };
        for _ in 0..3 {
            assert!(!report(&capacities, 0..40, now));
            assert_eq!(latest(), (40, None));
        }
        for nodes in [40..80, 0..1] {
            assert!(!report(&capacities, nodes, now));
            assert_eq!(latest(), (0, Some(past_limits())));
        }
        assert!(report(&capacities, 0..1, now + RETRY_INTERVAL));
        assert!(!report(&capacities, 0..1, now + RETRY_INTERVAL));
        assert_eq!(latest(), (1, None));
    }
}
