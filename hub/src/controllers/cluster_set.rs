//! The cluster set controller: writes what follows from the fleet alone. That is the built-in sets,
//! the conditions of sets and bindings, and clusters' automatic taints. It runs on the leader.

use std::sync::Arc;

use async_trait::async_trait;
use roadstead_model::{
    api::{
        cluster::ClusterSpec,
        placement::{self, ClusterSet, ClusterSetSpec, Conditions, taints},
    },
    canonical,
    health::work_status::{self, Reachability},
    kubernetes::meta::{Condition, ObjectMeta},
    planners::placement::Fleet,
};

use super::{
    context::ControllerContext,
    fleet::FleetSnapshot,
    runtime::{Controller, Enqueuer, MAX_WRITES_PER_COMMIT, NamespacedName, Priority, Requeue},
};
use crate::{
    kinds::{
        Bindings, ClusterSets, Clusters, Kind, cluster_set_members::BUILT_IN_SETS, unreadable,
    },
    registry::Error,
    store::{Change, Content, Digests, NewDesiredState, Record, Write},
    system::clock,
};

pub struct ClusterSetController {
    context: ControllerContext,
}

#[async_trait]
impl Controller for ClusterSetController {
    fn name(&self) -> &'static str {
        "cluster_set"
    }

    fn resync(&mut self, queue: &mut Enqueuer) {
        queue.add(NamespacedName::ALL, Priority::Normal);
    }

    fn watch(&mut self, changes: &[Change], queue: &mut Enqueuer) {
        let watched = [
            Clusters::RESOURCE,
            ClusterSets::RESOURCE,
            Bindings::RESOURCE,
        ];
        if (changes.iter()).any(|it| watched.contains(&it.record.key().resource.as_str())) {
            self.resync(queue);
        }
    }

    async fn reconcile(&mut self, _: &NamespacedName) -> Result<Requeue, Error> {
        let snapshot = self.context.snapshot();
        let mut writes = self.built_in_set_writes().await?;
        writes.extend(self.condition_writes(&snapshot));
        writes.extend(self.taint_writes(&snapshot.fleet));
        for chunk in writes.chunks(MAX_WRITES_PER_COMMIT) {
            self.context.store().commit(chunk.to_vec()).await?;
        }
        Ok(Requeue::on_change())
    }

    fn requeue_priority(&self) -> Priority {
        Priority::Normal
    }
}

impl ClusterSetController {
    pub fn new(context: &ControllerContext) -> Self {
        Self {
            context: context.clone(),
        }
    }

    fn record<K: Kind>(&self, namespace: &str, name: &str) -> Option<Arc<Record>> {
        let view = self.context.store().view();
        view.get(K::RESOURCE, namespace, name).cloned()
    }

    async fn built_in_set_writes(&self) -> Result<Vec<Write>, Error> {
        let mut writes = Vec::new();
        for name in BUILT_IN_SETS {
            if self.record::<ClusterSets>("", name).is_none()
                && let Some(spec) = ClusterSetSpec::built_in(name)
            {
                let set = ClusterSet {
                    metadata: ObjectMeta {
                        name: name.into(),
                        ..ObjectMeta::default()
                    },
                    spec,
                    ..ClusterSet::default()
                };
                let registry = &self.context.registry;
                writes.extend(registry.prepare::<ClusterSets>(None, &set).await?);
            }
        }
        Ok(writes)
    }

    fn condition_writes(&self, snapshot: &FleetSnapshot) -> Vec<Write> {
        let (fleet, mut writes) = (&snapshot.fleet, Vec::new());
        // Membership depends only on labels, so a cluster that cannot be read still counts.
        let unreadable_clusters = (snapshot.unreadable.values())
            .filter(|record| record.key().resource == Clusters::RESOURCE)
            .map(|cluster| cluster.meta().to_object_meta());
        let unreadable_clusters = Vec::from_iter(unreadable_clusters);
        let clusters = (fleet.clusters.values().map(|it| &it.metadata)).chain(&unreadable_clusters);
        for name in fleet.sets.keys() {
            let members = snapshot.cluster_sets.members(name, clusters.clone());
            let condition = placement::set_condition(members.count());
            writes.extend(self.condition_write::<ClusterSets>("", name, condition));
        }
        for (namespace, sets) in &fleet.bindings {
            for name in sets {
                let exists =
                    fleet.sets.contains_key(name) || self.record::<ClusterSets>("", name).is_some();
                let condition = placement::binding_condition(exists);
                writes.extend(self.condition_write::<Bindings>(namespace, name, condition));
            }
        }
        writes
    }

    /// Makes `condition` the object's only one. `None` if it already is, or if the object is gone or
    /// cannot be read.
    fn condition_write<K: Kind<Status = Conditions, CachedStatus = Conditions>>(
        &self,
        namespace: &str,
        name: &str,
        condition: Condition,
    ) -> Option<Write> {
        let record = self.record::<K>(namespace, name)?;
        let before = unreadable::or_report(&record, record.read_status::<K>())?;
        let mut status = Conditions {
            conditions: vec![condition],
        };
        work_status::stamp_hub_conditions(
            &mut status.conditions,
            &before.conditions,
            record.meta().generation,
            clock::now(),
        );
        (status != before).then(|| Write::status::<K>(&record, &status))
    }

    /// Writes the automatic taints into clusters' specs, for other tools to see.
    /// A cluster that has never joined
    /// keeps the spec that its author wrote.
    fn taint_writes(&self, fleet: &Fleet) -> Vec<Write> {
        let joined = fleet
            .clusters
            .values()
            .filter(|c| Reachability::of(&c.status) != Reachability::NotJoined);
        let outdated = joined.filter(|cluster| taints::current(cluster) != cluster.spec.taints);
        let writes = outdated.filter_map(|cluster| {
            let record = self.record::<Clusters>("", &cluster.metadata.name)?;
            let latest = unreadable::or_report(&record, record.read::<Clusters>())?;
            let spec = ClusterSpec {
                taints: taints::current(&latest),
                ..latest.spec
            };
            let content = Content::of(&canonical::to_value(&spec));
            // The generation stays, or `kubectl wait` would take every condition for out of date.
            let desired = NewDesiredState {
                meta: record.meta().to_object_meta(),
                generation_time: record.desired.generation_time,
                cached_spec: Clusters::cached_spec(&spec),
                digests: Digests {
                    spec: content.digest().into(),
                    ..record.desired.digests.clone()
                },
                contents: vec![content],
            };
            Some(Write::replace(&record, desired))
        });
        writes.collect()
    }
}
