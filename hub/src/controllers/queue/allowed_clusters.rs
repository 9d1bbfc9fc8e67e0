//! Tells the queue planner the queues, and which clusters each queue and each namespace may use.
//! `observe` calls it.
//!
//! A cluster, cluster set, binding or decision that cannot be read allows nothing. That only keeps new jobs
//! away, since the planner never moves an admitted job because its cluster is not allowed.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use roadstead_model::{
    api::{
        batch::{DEFAULT_QUEUE, Memberships, QueueClusters},
        cluster::ManagedCluster,
    },
    canonical,
};

use super::{QueueController, read};
use crate::{
    controllers::{fleet::FleetSnapshot, runtime::NamespacedName},
    kinds::cluster_set_members::BindingUse,
};

impl QueueController {
    pub(super) fn observe_queues(&mut self) {
        let (sharing, has_all_cohorts) = read::sharing(&self.registry.store().view());
        // A hub that has no queues should not pay for every change to its fleet.
        if self.queues.is_empty() {
            return self.planner.observe_queues(BTreeMap::new(), sharing);
        }
        let snapshot = self.fleet.latest();
        let holds_all = self.queues.values().any(|queue| queue.holds_all_queues);
        // What cannot be read may belong to any cohort, and so let the others borrow too much.
        let holds_cohorts = !has_all_cohorts
            || !self.unreadable_jobs.is_empty()
            || self.queues.values().any(|queue| queue.status.is_none());
        // Many queues have the same selector, and evaluating one visits the whole fleet.
        let mut by_selector = HashMap::new();
        let queues = self.queues.iter().map(|(name, queue)| {
            let mut spec = queue.spec.clone();
            spec.hold |= holds_all || self.unreadable_jobs.values().any(|hold| hold.covers(name));
            spec.hold |= holds_cohorts && !spec.cohort.is_empty();
            let allowed = by_selector
                .entry(canonical::to_value(&spec.clusters))
                .or_insert_with(|| allowed_by(&spec.clusters, &snapshot));
            (name.clone(), (spec, Arc::clone(allowed)))
        });
        self.planner.observe_queues(queues.collect(), sharing);
        if self.queues.contains_key(DEFAULT_QUEUE) {
            self.planner.observe_memberships(memberships(&snapshot));
        }
    }
}

fn joined_clusters(snapshot: &FleetSnapshot) -> impl Iterator<Item = &ManagedCluster> {
    let clusters = snapshot.fleet.clusters.values().map(AsRef::as_ref);
    clusters.filter(|cluster: &&ManagedCluster| cluster.status.has_joined())
}

fn allowed_by(selector: &QueueClusters, snapshot: &FleetSnapshot) -> Arc<[String]> {
    let (namespace, placement) = selector.placement.split_once('/').unwrap_or_default();
    let placed = snapshot.decided_clusters(&NamespacedName::new(namespace, placement));
    let sets = snapshot.cluster_sets.sets();
    joined_clusters(snapshot)
        .filter(|cluster| selector.allow(cluster, sets, placed.contains(&cluster.metadata.name)))
        .map(|cluster| cluster.metadata.name.clone())
        .collect()
}

fn memberships(snapshot: &FleetSnapshot) -> Memberships {
    let cluster_sets = &snapshot.cluster_sets;
    let members = cluster_sets.sets().keys().map(|set| {
        let members = cluster_sets.members(set, joined_clusters(snapshot).map(|it| &it.metadata));
        (set.clone(), members.map(|it| it.name.clone()).collect())
    });
    let bindings = cluster_sets.bindings(BindingUse::JobAdmission).into_iter();
    Memberships {
        members: members.collect(),
        bindings: (bindings.map(|(namespace, sets)| (namespace, Vec::from_iter(sets)))).collect(),
    }
}
