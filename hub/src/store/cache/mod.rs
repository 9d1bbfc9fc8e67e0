//! The latest record of every object, and the watch history: the recent changes that led there.
//! Only the committer changes the cache. Everything else reads it through [`super::Store::view`].

pub(super) mod bodies;
mod obsolete;

use std::{
    collections::{BTreeMap, VecDeque},
    ops::Bound,
    sync::Arc,
    time::{Duration, Instant},
};

pub(super) use self::obsolete::ObsoleteVersion;
use super::{
    FleetTotals, Key, Record, Revision,
    fleet_index::{ClusterWorks, IndexedState},
};
use compact_str::CompactString;

/// One write, as the feed carries it.
#[derive(Debug, Clone)]
pub struct Change {
    /// Absent for a new object.
    pub before: Option<Arc<Record>>,
    /// For a removal, this is the object's last state, with the revision of the removal.
    pub record: Arc<Record>,
    pub removed: bool,
}

impl Change {
    pub fn after(&self) -> Option<&Arc<Record>> {
        (!self.removed).then_some(&self.record)
    }
}

/// The watch history does not reach back to the revision that was asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Expired;

/// The objects of one resource in one namespace, by name.
pub(super) struct NamespaceIndex {
    slots: BTreeMap<CompactString, Slot>,
    pub works: ClusterWorks,
}

pub(super) struct Slot {
    pub record: Arc<Record>,
    pub state: IndexedState,
}

impl NamespaceIndex {
    fn records(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.slots.values().map(|slot| &slot.record)
    }

    /// The slots that sort after `key`, given that this is the index of `namespace`.
    pub fn after<'a>(
        &'a self,
        namespace: &str,
        key: &Key,
    ) -> impl Iterator<Item = &'a Slot> + use<'a> {
        let name = if namespace == key.namespace {
            key.name.as_str()
        } else {
            ""
        };
        let slots = self
            .slots
            .range::<str, _>((Bound::Excluded(name), Bound::Unbounded));
        slots.map(|(_, slot)| slot)
    }

    /// Returns the slot that was there.
    fn set(&mut self, name: &str, slot: Option<Slot>) -> Option<Slot> {
        match slot {
            Some(slot) => match self.slots.get_mut(name) {
                Some(taken) => Some(std::mem::replace(taken, slot)),
                None => self.slots.insert(name.into(), slot),
            },
            None => self.slots.remove(name),
        }
    }
}

pub struct Cache {
    revision: Revision,
    /// The watch history holds every change after this revision.
    compacted: Revision,
    /// By resource, then by namespace. A short name is stored inline in its tree node, so a look-up
    /// follows no further pointer.
    pub(super) namespaces: BTreeMap<CompactString, BTreeMap<CompactString, NamespaceIndex>>,
    pub(super) fleet: FleetTotals,
    /// By resource: the revision of the last change that was not only to a status or private data.
    last_edits: BTreeMap<CompactString, Revision>,
    /// Edits up to this revision may be missing from `last_edits`, since their rows were gone.
    compacted_at_load: Revision,
    history: VecDeque<(Instant, Change)>,
    /// Versions that the load found in the database although they are older than the watch history.
    /// Compaction has yet to delete them.
    leftovers: Vec<ObsoleteVersion>,
}

impl Cache {
    pub(super) fn new(compacted: Revision) -> Self {
        Self {
            revision: 0,
            compacted,
            namespaces: BTreeMap::new(),
            fleet: FleetTotals::default(),
            last_edits: BTreeMap::new(),
            compacted_at_load: compacted,
            history: VecDeque::new(),
            leftovers: Vec::new(),
        }
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// It changes whenever an object of this resource is created, edited or removed.
    pub fn last_edit(&self, resource: &str) -> Revision {
        let known = self.last_edits.get(resource).copied();
        known.unwrap_or_default().max(self.compacted_at_load)
    }

    pub fn get(&self, resource: &str, namespace: &str, name: &str) -> Option<&Arc<Record>> {
        Some(&self.namespace(resource, namespace)?.slots.get(name)?.record)
    }

    pub(super) fn namespace(&self, resource: &str, namespace: &str) -> Option<&NamespaceIndex> {
        self.namespaces.get(resource)?.get(namespace)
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
        self.namespace(resource, namespace)
            .into_iter()
            .flat_map(NamespaceIndex::records)
    }

    /// In order of namespace and name.
    pub fn all<'a>(&'a self, resource: &str) -> impl Iterator<Item = &'a Arc<Record>> + use<'a> {
        let namespaces = self
            .namespaces
            .get(resource)
            .into_iter()
            .flat_map(BTreeMap::values);
        namespaces.flat_map(NamespaceIndex::records)
    }

    /// As [`Self::all`], from the first object after `key`, in the namespaces that pass `wanted`.
    pub fn after<'a>(
        &'a self,
        key: &'a Key,
        wanted: impl Fn(&str) -> bool + 'a,
    ) -> impl Iterator<Item = &'a Arc<Record>> {
        self.namespaces_from(&key.resource, &key.namespace)
            .filter(move |(namespace, _)| wanted(namespace))
            .flat_map(|(namespace, index)| index.after(namespace, key))
            .map(|slot| &slot.record)
    }

    pub(super) fn namespaces_from<'a>(
        &'a self,
        resource: &str,
        first: &'a str,
    ) -> impl Iterator<Item = (&'a CompactString, &'a NamespaceIndex)> + use<'a> {
        let namespaces = self.namespaces.get(resource).into_iter();
        namespaces
            .flat_map(move |all| all.range::<str, _>((Bound::Included(first), Bound::Unbounded)))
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
        if removed || record.desired.revision == record.revision {
            let resource = record.key().resource.as_str().into();
            self.last_edits.insert(resource, record.revision);
        }
        let before = self.update_index(&record, removed);
        self.count_cluster(
            record.key(),
            before.as_deref(),
            (!removed).then_some(&record),
        );
        let change = Change {
            before,
            record,
            removed,
        };
        match self.revision > self.compacted {
            true => self.history.push_back((Instant::now(), change)),
            false => self.leftovers.extend(ObsoleteVersion::of(&change)),
        }
    }

    pub(super) fn take_leftovers(&mut self) -> Vec<ObsoleteVersion> {
        std::mem::take(&mut self.leftovers)
    }

    /// Returns the record that this one replaces.
    fn update_index(&mut self, record: &Arc<Record>, removed: bool) -> Option<Arc<Record>> {
        let Key {
            resource,
            namespace,
            name,
        } = record.key();
        if self.namespace(resource, namespace).is_none() {
            let index = NamespaceIndex {
                slots: BTreeMap::new(),
                works: self.empty_counts(record.key()),
            };
            let namespaces = self.namespaces.entry(resource.as_str().into()).or_default();
            namespaces.insert(namespace.as_str().into(), index);
        }
        let namespaces = self.namespaces.get_mut(resource.as_str())?;
        let index = namespaces.get_mut(namespace.as_str())?;
        let state = (!removed).then(|| IndexedState::of(record));
        let slot = state.map(|state| Slot {
            record: record.clone(),
            state,
        });
        let before = index.set(name, slot);
        let state_before = before.as_ref().map(|slot| slot.state);
        index
            .works
            .count_work(record.key(), state_before, state, &mut self.fleet);
        if index.slots.is_empty() {
            namespaces.remove(namespace.as_str());
        }
        before.map(|slot| slot.record)
    }

    /// For the end of a load: the last writes may have been removals whose rows are gone.
    pub(super) fn advance_to(&mut self, revision: Revision) {
        self.revision = self.revision.max(revision);
    }

    pub(super) fn history_length(&self) -> usize {
        self.history.len()
    }

    /// The changes that are older than `age`, or not among the latest `max_changes`.
    pub(super) fn overdue(
        &self,
        age: Duration,
        max_changes: usize,
    ) -> impl Iterator<Item = &Change> {
        let aged = self
            .history
            .partition_point(|(time, _)| time.elapsed() >= age);
        let count = aged.max(self.history.len().saturating_sub(max_changes));
        self.history.range(..count).map(|(_, change)| change)
    }

    /// Removes the changes up to `revision` from the watch history. It returns them so that the
    /// caller can free them after it has unlocked the cache.
    pub(super) fn forget_through(&mut self, revision: Revision) -> Vec<Change> {
        let count = self
            .history
            .partition_point(|(_, change)| change.record.revision <= revision);
        self.compacted = revision;
        self.history
            .drain(..count)
            .map(|(_, change)| change)
            .collect()
    }
}
