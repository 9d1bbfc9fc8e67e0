//! The methods of [`Cache`] that keep the counts of works current, and those that read them.

use std::sync::Arc;

use roadstead_model::{
    api::health::Health, api::health::HealthState, health::work_status::Reachability,
};

use super::{CLUSTERS, ClusterWorks, FleetTotals, ReachabilityStamp, StateCounts, StateSet, WORKS};
use crate::store::{Cache, Key, Record};

impl Cache {
    /// As [`Self::after`], for the works whose published state is among `states`. It skips the
    /// clusters that have no such work.
    pub fn works_in<'a>(
        &'a self,
        states: StateSet,
        after: &'a Key,
        wanted_cluster: impl Fn(&str) -> bool + 'a,
    ) -> impl Iterator<Item = &'a Arc<Record>> {
        self.namespaces_from(WORKS, &after.namespace)
            .filter(move |(cluster, index)| {
                index.works.published().among(states) > 0 && wanted_cluster(cluster)
            })
            .flat_map(move |(cluster, index)| {
                let slots = index.after(cluster, after);
                slots.filter(move |slot| states.contains(index.works.publish(slot.state)))
            })
            .map(|slot| &slot.record)
    }

    pub fn reachability_stamp(&self, cluster: &str) -> ReachabilityStamp {
        let cluster = self.get(CLUSTERS, "", cluster);
        cluster
            .map(|cluster| *cluster.reachability_stamp)
            .unwrap_or_default()
    }

    pub fn reachability(&self, cluster: &str) -> Reachability {
        self.reachability_stamp(cluster).reachability
    }

    /// A work's published health.
    pub fn work_health(&self, work: &Record) -> Health {
        work.work_health(self.reachability(&work.key().namespace))
    }

    /// A work's published state.
    pub fn work_state(&self, work: &Record) -> HealthState {
        work.work_state(self.reachability(&work.key().namespace))
    }

    /// Takes constant time.
    pub fn fleet(&self) -> FleetTotals {
        self.fleet
    }

    /// The published states of one cluster's works, without visiting them.
    pub fn counts_on(&self, cluster: &str) -> StateCounts {
        let index = self.namespace(WORKS, cluster);
        index
            .map(|index| index.works.published())
            .unwrap_or_default()
    }

    /// [`Self::counts_on`] for each cluster that has works, joined or not, in name order.
    pub fn work_counts(&self) -> impl Iterator<Item = (&str, StateCounts)> {
        let clusters = self.namespaces.get(WORKS).into_iter().flatten();
        clusters.map(|(cluster, index)| (cluster.as_str(), index.works.published()))
    }

    /// The counts with which the namespace of `key` starts.
    pub(in crate::store) fn empty_counts(&self, key: &Key) -> ClusterWorks {
        ClusterWorks::new(key.resource == WORKS && self.reachability(&key.namespace).is_reachable())
    }

    /// Counts a change to the object with this key, if it is a cluster.
    pub(in crate::store) fn count_cluster(
        &mut self,
        key: &Key,
        before: Option<&Record>,
        after: Option<&Record>,
    ) {
        if key.resource != CLUSTERS {
            return;
        }
        let [was_reachable, is_reachable] = [before, after].map(|side| {
            side.is_some_and(|cluster| cluster.reachability_stamp.reachability.is_reachable())
        });
        let fleet = &mut self.fleet;
        fleet.clusters += usize::from(after.is_some());
        fleet.clusters -= usize::from(before.is_some());
        fleet.reachable_clusters += usize::from(is_reachable);
        fleet.reachable_clusters -= usize::from(was_reachable);
        let clusters = self.namespaces.get_mut(WORKS);
        if let Some(index) = clusters.and_then(|all| all.get_mut(key.name.as_str())) {
            index.works.set_reachable(is_reachable, fleet);
        }
    }
}
