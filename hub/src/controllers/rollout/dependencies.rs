//! Reads the sets that a replica set depends on, and those that depend on it.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_model::planners::rollout::{Dependency, Dependent};

use super::works::SetWorks;
use crate::{
    controllers::{
        fleet::FleetSnapshot,
        runtime::{NamespacedName, Priority},
    },
    kinds::{ReplicaSets, replica_set_order::depends_on},
    registry::Error,
    store::Store,
};

pub async fn dependencies(
    store: &Store,
    snapshot: &FleetSnapshot,
    namespace: &str,
    names: &[String],
) -> Result<Vec<Dependency>, Error> {
    let mut all = Vec::new();
    for name in names {
        let key = NamespacedName::new(namespace, name);
        let owned = snapshot.replica_set(&key);
        let rollout = match &owned.owner {
            None => Err("does not exist"),
            Some(set) if set.meta().deletion_timestamp.is_some() => Err("is being deleted"),
            Some(set) => {
                let health = store.status::<ReplicaSets>(set).await?.health;
                let is_planned = health.observed_generation == set.meta().generation;
                is_planned
                    .then_some(health.rollout)
                    .ok_or("is still rolling out")
            }
        };
        let works = SetWorks::observe(store, &key, &owned, &snapshot.fleet)?.observed;
        all.push(Dependency {
            name: name.clone(),
            rollout,
            works,
        });
    }
    Ok(all)
}

pub fn dependents(snapshot: &FleetSnapshot, set: &NamespacedName) -> Vec<Dependent> {
    let others = snapshot
        .replica_sets_in(&set.namespace)
        .filter(|(name, owned)| {
            // One that cannot be read might depend on it.
            let depends = |names: Vec<&str>| names.contains(&set.name.as_str());
            *name != set
                && owned
                    .owner
                    .as_ref()
                    .is_some_and(|it| depends_on(it).ok().is_none_or(depends))
        });
    let each = others.map(|(name, owned)| Dependent {
        name: name.name.to_string(),
        works: owned
            .works
            .values()
            .map(|it| {
                (
                    it.key().namespace.to_string(),
                    it.meta().deletion_timestamp.is_some(),
                )
            })
            .collect(),
    });
    each.collect()
}

/// The sets that depend on one of `changed`, or that one of them depends on.
pub fn related(
    snapshot: &FleetSnapshot,
    changed: &BTreeMap<NamespacedName, Priority>,
) -> BTreeSet<NamespacedName> {
    let mut related = BTreeSet::new();
    for namespace in BTreeSet::from_iter(changed.keys().map(|it| &it.namespace)) {
        for (set, owned) in snapshot.replica_sets_in(namespace) {
            for name in owned
                .owner
                .iter()
                .filter_map(|it| depends_on(it).ok())
                .flatten()
            {
                let needed = NamespacedName::new(namespace, name);
                related.extend(changed.contains_key(&needed).then(|| set.clone()));
                related.extend(changed.contains_key(set).then_some(needed));
            }
        }
    }
    related
}
