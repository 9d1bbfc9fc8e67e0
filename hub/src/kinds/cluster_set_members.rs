//! Which clusters are in which ManagedClusterSet, and which sets a namespace may use.
//!
//! This is the hub's only reader of sets and bindings. The controllers' fleet snapshot keeps one
//! [`ClusterSetMembers`] up to date for Placements and queues, and authorization builds one for the
//! sets that a token names.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_model::{
    api::placement::{ClusterSetSpec, DEFAULT_SET, GLOBAL_SET},
    kubernetes::meta::{Labels, ObjectMeta},
};

use super::{Bindings, ClusterSets, Kind};
use crate::store::{Cache, Record};

pub const BUILT_IN_SETS: [&str; 2] = [GLOBAL_SET, DEFAULT_SET];

/// What a binding is wanted for. That matters only while the binding is terminating: its deletion
/// has been asked for, and it waits for a finalizer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BindingUse {
    /// A terminating binding counts until it is gone. A Placement's choice is continuous, so to drop
    /// the binding sooner would deselect clusters that run its workloads, before the owner of the
    /// finalizer has agreed.
    Placement,
    /// A terminating or unreadable binding does not count. Admission only ever starts something new, and jobs
    /// that have been admitted go on without a binding.
    JobAdmission,
}

#[derive(Clone, Default)]
pub struct ClusterSetMembers {
    /// The sets that can be read. One that cannot has no members here, so it grants nothing.
    sets: BTreeMap<String, ClusterSetSpec>,
    /// Whether each binding admits jobs, by namespace and set. A binding has its set's name.
    bindings: BTreeMap<(String, String), bool>,
}

impl ClusterSetMembers {
    /// With only the built-in sets, which count even before the leader has stored them.
    pub fn built_in() -> Self {
        let mut members = Self::default();
        for name in BUILT_IN_SETS {
            members.observe_set(name, None);
        }
        members
    }

    /// With only the named sets, and no bindings.
    pub fn of_sets<'a>(cache: &Cache, names: impl IntoIterator<Item = &'a String>) -> Self {
        let mut members = Self::default();
        for name in names {
            let record = cache.get(ClusterSets::RESOURCE, "", name);
            members.observe_set(name, record.map(AsRef::as_ref));
        }
        members
    }

    /// `record` is `None` for a set that is not stored.
    pub fn observe_set(&mut self, name: &str, record: Option<&Record>) {
        let spec = match record {
            Some(record) => record.read_spec::<ClusterSets>().ok(),
            None => ClusterSetSpec::built_in(name),
        };
        match spec {
            Some(spec) => self.sets.insert(name.to_owned(), spec),
            None => self.sets.remove(name),
        };
    }

    pub fn observe_binding(&mut self, binding: &Record, exists: bool) {
        let key = (
            binding.key().namespace.to_string(),
            binding.key().name.to_string(),
        );
        let admits_jobs =
            binding.meta().deletion_timestamp.is_none() && binding.read_spec::<Bindings>().is_ok();
        match exists {
            true => self.bindings.insert(key, admits_jobs),
            false => self.bindings.remove(&key),
        };
    }

    pub fn sets(&self) -> &BTreeMap<String, ClusterSetSpec> {
        &self.sets
    }

    /// Whether a cluster with these labels is in the set.
    pub fn contains(&self, set: &str, labels: &Labels) -> bool {
        (self.sets.get(set)).is_some_and(|spec| spec.contains(set, labels))
    }

    /// Those of `clusters` that are in the set.
    pub fn members<'a>(
        &'a self,
        set: &'a str,
        clusters: impl Iterator<Item = &'a ObjectMeta>,
    ) -> impl Iterator<Item = &'a ObjectMeta> {
        let spec = self.sets.get(set);
        clusters.filter(move |it| spec.is_some_and(|spec| spec.contains(set, &it.labels)))
    }

    /// Whether a cluster with these labels is in any of the sets.
    pub fn any_contains(&self, labels: &Labels) -> bool {
        (self.sets.iter()).any(|(set, spec)| spec.contains(set, labels))
    }

    /// The names of the sets that each namespace may use. A set need not exist.
    pub fn bindings(&self, used_for: BindingUse) -> BTreeMap<String, BTreeSet<String>> {
        let mut bound = BTreeMap::<_, BTreeSet<_>>::new();
        for ((namespace, set), admits_jobs) in &self.bindings {
            if *admits_jobs || used_for == BindingUse::Placement {
                bound
                    .entry(namespace.clone())
                    .or_default()
                    .insert(set.clone());
            }
        }
        bound
    }
}
