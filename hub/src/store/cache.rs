//! The latest record of every object, and the recent changes that led there.

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
    sync::Arc,
    time::{Duration, Instant},
};

use roadstead_model::{
    health::{Health, HealthState},
    work::Reachability,
};

use super::{CLUSTERS, Key, Link, Record, Revision, WORKS};

/// One write, as the feed carries it.
#[derive(Debug, Clone)]
pub struct Change {
    /// Absent for a new object.
    pub before: Option<Arc<Record>>,
    /// For a removal, the object's last state under the removal's revision.
    pub record: Arc<Record>,
    pub removed: bool,
}

impl Change {
    pub fn after(&self) -> Option<&Arc<Record>> {
        (!self.removed).then_some(&self.record)
    }
}

/// The history no longer reaches back to a revision.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Expired;

/// How many works are in each state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct StateCounts([usize; HealthState::ALL.len()]);

impl StateCounts {
    pub fn get(&self, state: HealthState) -> usize {
        self.0[state as usize]
    }

    pub fn total(&self) -> usize {
        self.0.iter().sum()
    }

    /// Works are counted as if their cluster were reachable, so that losing it changes no count.
    fn of(&mut self, work: &Record) -> &mut usize {
        &mut self.0[work
            .work_health(Reachability::Reachable { since: None })
            .state as usize]
    }

    fn published(self, reachability: Reachability) -> Self {
        let mut counts = Self::default();
        for state in HealthState::ALL {
            let stands = reachability.is_reachable() || state.is_outcome();
            let shown = if stands { state } else { HealthState::Unknown };
            counts.0[shown as usize] += self.get(state);
        }
        counts
    }
}

/// The objects of one resource in one namespace, by name.
#[derive(Default)]
struct Shelf {
    records: BTreeMap<String, Arc<Record>>,
    counts: StateCounts,
}

pub struct Cache {
    revision: Revision,
    /// The history holds every change after this revision.
    compacted: Revision,
    /// By resource, then namespace.
    shelves: BTreeMap<String, BTreeMap<String, Shelf>>,
    history: VecDeque<(Instant, Change)>,
}

impl Cache {
    pub(super) fn new(compacted: Revision) -> Self {
        Self {
            revision: 0,
            compacted,
            shelves: BTreeMap::new(),
            history: VecDeque::new(),
        }
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    pub fn get(&self, resource: &str, namespace: &str, name: &str) -> Option<&Arc<Record>> {
        self.shelves
            .get(resource)?
            .get(namespace)?
            .records
            .get(name)
    }

    pub fn at(&self, key: &Key) -> Option<&Arc<Record>> {
        self.get(&key.resource, &key.namespace, &key.name)
    }

    /// In name order.
    pub fn in_namespace<'a>(
        &'a self,
        resource: &str,
        namespace: &str,
    ) -> impl Iterator<Item = &'a Arc<Record>> + use<'a> {
        let shelf = self
            .shelves
            .get(resource)
            .and_then(|all| all.get(namespace));
        shelf.into_iter().flat_map(|shelf| shelf.records.values())
    }

    /// In order of namespace and name.
    pub fn all<'a>(&'a self, resource: &str) -> impl Iterator<Item = &'a Arc<Record>> + use<'a> {
        let shelves = self
            .shelves
            .get(resource)
            .into_iter()
            .flat_map(BTreeMap::values);
        shelves.flat_map(|shelf| shelf.records.values())
    }

    /// As [`Self::all`], from the first object after `key`, in the namespaces that pass `wanted`.
    pub fn after<'a>(
        &'a self,
        key: &'a Key,
        wanted: impl Fn(&str) -> bool + 'a,
    ) -> impl Iterator<Item = &'a Arc<Record>> {
        let namespaces = (Bound::Included(key.namespace.as_str()), Bound::Unbounded);
        let shelves = self.shelves.get(&key.resource).into_iter();
        let shelves = shelves.flat_map(move |all| all.range::<str, _>(namespaces));
        shelves
            .filter(move |(namespace, _)| wanted(namespace))
            .flat_map(|(namespace, shelf)| {
                let name = if *namespace == key.namespace {
                    key.name.as_str()
                } else {
                    ""
                };
                let records = shelf
                    .records
                    .range::<str, _>((Bound::Excluded(name), Bound::Unbounded));
                records.map(|(_, record)| record)
            })
    }

    pub fn link(&self, cluster: &str) -> Link {
        let cluster = self.get(CLUSTERS, "", cluster);
        cluster.map(|cluster| cluster.link).unwrap_or_default()
    }

    pub fn reachability(&self, cluster: &str) -> Reachability {
        self.link(cluster).reachability
    }

    /// A work's published health.
    pub fn work_health(&self, work: &Record) -> Health {
        work.work_health(self.reachability(&work.key().namespace))
    }

    /// The published states of one cluster's works, without visiting them.
    pub fn counts_on(&self, cluster: &str) -> StateCounts {
        let shelf = self.shelves.get(WORKS).and_then(|all| all.get(cluster));
        shelf
            .map(|shelf| shelf.counts.published(self.reachability(cluster)))
            .unwrap_or_default()
    }

    /// [`Self::counts_on`] for each cluster that has works, joined or not, in name order.
    pub fn work_counts(&self) -> impl Iterator<Item = (&str, StateCounts)> {
        let shelves = self.shelves.get(WORKS).into_iter().flatten();
        shelves.map(|(cluster, shelf)| {
            (
                cluster.as_str(),
                shelf.counts.published(self.reachability(cluster)),
            )
        })
    }

    /// Every change after `revision`, oldest first.
    pub fn changes_after(
        &self,
        revision: Revision,
    ) -> Result<impl Iterator<Item = &Change>, Expired> {
        if !(self.compacted..=self.revision).contains(&revision) {
            return Err(Expired);
        }
        let start = self
            .history
            .partition_point(|(_, change)| change.record.revision <= revision);
        Ok(self.history.range(start..).map(|(_, change)| change))
    }

    pub(super) fn apply(&mut self, record: Arc<Record>, removed: bool) {
        self.revision = record.revision;
        let Key {
            resource,
            namespace,
            name,
        } = record.key();
        let shelves = self.shelves.entry(resource.clone()).or_default();
        let shelf = shelves.entry(namespace.clone()).or_default();
        let before = match removed {
            true => shelf.records.remove(name),
            false => shelf.records.insert(name.clone(), record.clone()),
        };
        if resource == WORKS {
            if let Some(before) = &before {
                *shelf.counts.of(before) -= 1;
            }
            *shelf.counts.of(&record) += usize::from(!removed);
        }
        if shelf.records.is_empty() {
            shelves.remove(namespace);
        }
        if record.revision > self.compacted {
            self.history.push_back((
                Instant::now(),
                Change {
                    before,
                    record,
                    removed,
                },
            ));
        }
    }

    /// The last writes may have been removals that left no row.
    pub(super) fn advance_to(&mut self, revision: Revision) {
        self.revision = self.revision.max(revision);
    }

    pub(super) fn history_length(&self) -> usize {
        self.history.len()
    }

    /// The changes that are older than `age`, or not among the latest `most`.
    pub(super) fn overdue(&self, age: Duration, most: usize) -> impl Iterator<Item = &Change> {
        let aged = self
            .history
            .partition_point(|(time, _)| time.elapsed() >= age);
        let count = aged.max(self.history.len().saturating_sub(most));
        self.history.range(..count).map(|(_, change)| change)
    }

    pub(super) fn forget_through(&mut self, revision: Revision) {
        let count = self
            .history
            .partition_point(|(_, change)| change.record.revision <= revision);
        self.history.drain(..count);
        self.compacted = revision;
    }
}
