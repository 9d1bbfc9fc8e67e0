//! The fleet at one revision of the store, and how a change updates it. `SharedSnapshot` owns the
//! latest one and hands out copies.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use roadstead_model::{
    api::{placement, replica_set},
    planners::placement::Fleet,
};

use crate::{
    controllers::runtime::NamespacedName,
    kinds::{
        Bindings, ClusterSets, Clusters, Decisions, Freezes, Kind, MaintenanceWindows, Placements,
        ReplicaSets, Revisions, Scores, Works,
        cluster_set_members::{BindingUse, ClusterSetMembers},
        unreadable,
    },
    store::{Change, Key, Record, Revision, Store},
};

pub type Records = BTreeMap<Key, Arc<Record>>;
type ByOwner = BTreeMap<NamespacedName, Arc<OwnedObjects>>;

const RESOURCES: [&str; 11] = [
    Freezes::RESOURCE,
    MaintenanceWindows::RESOURCE,
    Clusters::RESOURCE,
    ClusterSets::RESOURCE,
    Bindings::RESOURCE,
    Scores::RESOURCE,
    Placements::RESOURCE,
    Decisions::RESOURCE,
    ReplicaSets::RESOURCE,
    Revisions::RESOURCE,
    Works::RESOURCE,
];

/// A Placement or a replica set, and the objects that the hub made for it.
#[derive(Clone, Default)]
pub struct OwnedObjects {
    /// `None` if it is gone.
    pub owner: Option<Arc<Record>>,
    /// A Placement's decisions, or a replica set's revisions.
    pub children: Records,
    /// A replica set's works.
    pub works: Records,
}

/// Cheap to clone, so a planner works from its own copy and holds no lock.
#[derive(Clone, Default)]
pub struct FleetSnapshot {
    /// `None` until the store has been read.
    revision: Option<Revision>,
    /// The planners' input. It lacks the objects in `unreadable`.
    pub fleet: Arc<Fleet>,
    /// Changes whenever `fleet` does.
    pub fleet_revision: Revision,
    /// The sets and bindings of `fleet` are derived from this.
    pub cluster_sets: Arc<ClusterSetMembers>,
    pub placements: Arc<ByOwner>,
    pub replica_sets: Arc<ByOwner>,
    /// For each cluster, how many Placements chose it.
    placement_counts: Arc<BTreeMap<String, usize>>,
    /// The clusters, cluster sets, bindings, scores and decisions that this release cannot read. Their absence
    /// from the other fields must not be taken for a deletion.
    pub unreadable: Arc<Records>,
}

/// What one catch-up has touched.
#[derive(Default)]
struct Touched {
    fleet: bool,
    cluster_sets: bool,
}

impl FleetSnapshot {
    /// Moves on to the store's revision. If the history does not reach back far enough, it reads
    /// everything again.
    pub(super) fn catch_up(&mut self, store: &Store) {
        // Commits wait for the view, so it is only copied from.
        let view = store.view();
        let revision = view.revision();
        let changes = self
            .revision
            .and_then(|since| view.changes_after(since).ok());
        let changes = changes.map(|changes| Vec::from_iter(changes.cloned()));
        let mut touched = Touched::default();
        if let Some(changes) = changes {
            drop(view);
            for change in &changes {
                self.apply(change, &mut touched);
            }
        } else {
            let records = Vec::from_iter(RESOURCES.iter().flat_map(|it| view.all(it)).cloned());
            drop(view);
            *self = Self {
                cluster_sets: Arc::new(ClusterSetMembers::built_in()),
                ..Self::default()
            };
            touched.cluster_sets = true;
            for record in &records {
                self.index(record, true, &mut touched);
            }
        }
        self.revision = Some(revision);
        if touched.cluster_sets {
            let fleet = Arc::make_mut(&mut self.fleet);
            fleet.sets = self.cluster_sets.sets().clone();
            fleet.bindings = self.cluster_sets.bindings(BindingUse::Placement);
        }
        if touched.fleet || touched.cluster_sets {
            self.fleet_revision = revision;
        }
    }

    fn apply(&mut self, change: &Change, touched: &mut Touched) {
        // Most changes are a work's status. Its labels are the same, so it replaces itself in place.
        let replaces_itself = |before: &Record| {
            before.key().resource == Works::RESOURCE
                && !change.removed
                && before.desired.revision == change.record.desired.revision
        };
        if let Some(before) = change.before.as_ref().filter(|it| !replaces_itself(it)) {
            self.index(before, false, touched);
        }
        if let Some(after) = change.after() {
            self.index(after, true, touched);
        }
    }

    /// Adds a record, or takes it out.
    fn index(&mut self, record: &Arc<Record>, exists: bool, touched: &mut Touched) {
        let key = record.key();
        let entry = exists.then(|| record.clone());
        match key.resource.as_str() {
            Works::RESOURCE => {
                if let Some(set) = owning_set(record) {
                    edit(&mut self.replica_sets, set, |owned| {
                        put(&mut owned.works, key.clone(), entry)
                    });
                }
            }
            ReplicaSets::RESOURCE => {
                edit(&mut self.replica_sets, NamespacedName::of(key), |owned| {
                    owned.owner = entry
                })
            }
            Revisions::RESOURCE => {
                if let Some(set) = owning_set(record) {
                    edit(&mut self.replica_sets, set, |owned| {
                        put(&mut owned.children, key.clone(), entry)
                    });
                }
            }
            Placements::RESOURCE => edit(&mut self.placements, NamespacedName::of(key), |owned| {
                owned.owner = entry
            }),
            Decisions::RESOURCE => {
                if let Some(placement) = owning_placement(record) {
                    edit(&mut self.placements, placement, |owned| {
                        put(&mut owned.children, key.clone(), entry)
                    });
                    self.count_decision(record, exists, touched);
                }
            }
            Clusters::RESOURCE => {
                let cluster = self.parse(record, exists, Record::read::<Clusters>);
                let clusters = &mut Arc::make_mut(&mut self.fleet).clusters;
                put(clusters, key.name.to_string(), cluster.map(Arc::new));
                touched.fleet = true;
            }
            Scores::RESOURCE => {
                let score = self.parse(record, exists, Record::read_spec::<Scores>);
                let by_cluster = &mut Arc::make_mut(&mut self.fleet).scores;
                let mut scores = by_cluster
                    .remove(key.namespace.as_str())
                    .unwrap_or_default();
                put(&mut scores, key.name.to_string(), score);
                let scores = Some(scores).filter(|all| !all.is_empty());
                put(by_cluster, key.namespace.to_string(), scores);
                touched.fleet = true;
            }
            Freezes::RESOURCE => {
                let spec =
                    exists.then(|| unreadable::or_report(record, record.read_spec::<Freezes>()));
                let spec = spec.map(|it| it.unwrap_or_else(Freezes::for_unreadable));
                put(
                    &mut Arc::make_mut(&mut self.fleet).freezes,
                    key.name.to_string(),
                    spec,
                );
                touched.fleet = true;
            }
            MaintenanceWindows::RESOURCE => {
                let spec = exists.then(|| {
                    unreadable::or_report(record, record.read_spec::<MaintenanceWindows>())
                });
                let fleet = Arc::make_mut(&mut self.fleet);
                put(
                    &mut fleet.freezes,
                    key.to_string(),
                    matches!(spec, Some(None)).then(Freezes::for_unreadable),
                );
                put(&mut fleet.windows, key.name.to_string(), spec.flatten());
                touched.fleet = true;
            }
            ClusterSets::RESOURCE => {
                self.parse(record, exists, Record::read_spec::<ClusterSets>);
                Arc::make_mut(&mut self.cluster_sets).observe_set(&key.name, entry.as_deref());
                touched.cluster_sets = true;
            }
            Bindings::RESOURCE => {
                let spec = self.parse(record, exists, Record::read_spec::<Bindings>);
                put(
                    &mut Arc::make_mut(&mut self.fleet).binding_settings,
                    (key.namespace.to_string(), key.name.to_string()),
                    spec.map(|it| it.roadstead)
                        .filter(|it| *it != Default::default()),
                );
                Arc::make_mut(&mut self.cluster_sets).observe_binding(record, exists);
                touched.cluster_sets = true;
            }
            _ => {}
        }
    }

    /// Reads a record that is being added, and keeps `unreadable` up to date. `None` if the record
    /// is being taken out, or cannot be read.
    fn parse<T>(
        &mut self,
        record: &Arc<Record>,
        exists: bool,
        read: fn(&Record) -> Result<T, crate::store::Error>,
    ) -> Option<T> {
        let parsed = exists.then(|| unreadable::or_report(record, read(record)));
        let is_unreadable = matches!(parsed, Some(None));
        if is_unreadable || self.unreadable.contains_key(record.key()) {
            let entry = is_unreadable.then(|| record.clone());
            put(
                Arc::make_mut(&mut self.unreadable),
                record.key().clone(),
                entry,
            );
        }
        parsed?
    }

    fn count_decision(&mut self, decision: &Arc<Record>, exists: bool, touched: &mut Touched) {
        self.parse(decision, exists, Record::read_status::<Decisions>);
        let Ok(status) = decision.read_status::<Decisions>() else {
            // An unreadable decision stops Placements, and its removal lets them go on.
            touched.fleet = true;
            return;
        };
        let counts = Arc::make_mut(&mut self.placement_counts);
        for entry in status.decisions {
            let count = counts.get(&entry.cluster_name).copied().unwrap_or(0);
            let count = count.saturating_add_signed(if exists { 1 } else { -1 });
            put(counts, entry.cluster_name, Some(count).filter(|it| *it > 0));
        }
    }

    /// Empty if neither the Placement nor any of its decisions exists.
    pub fn placement(&self, name: &NamespacedName) -> Arc<OwnedObjects> {
        self.placements.get(name).cloned().unwrap_or_default()
    }

    /// Empty if neither the replica set nor anything that it owned exists.
    pub fn replica_set(&self, name: &NamespacedName) -> Arc<OwnedObjects> {
        self.replica_sets.get(name).cloned().unwrap_or_default()
    }

    pub fn replica_sets_in<'a>(
        &'a self,
        namespace: &'a str,
    ) -> impl Iterator<Item = (&'a NamespacedName, &'a Arc<OwnedObjects>)> {
        let from = self
            .replica_sets
            .range(NamespacedName::new(namespace, "")..);
        from.take_while(move |(set, _)| set.namespace == namespace)
    }

    /// The clusters in those of a Placement's decisions that can be read.
    pub fn decided_clusters(&self, placement: &NamespacedName) -> BTreeSet<String> {
        let owned = self.placements.get(placement).into_iter();
        owned
            .flat_map(|owned| owned.children.values())
            .filter_map(|decision| decision.read_status::<Decisions>().ok())
            .flat_map(|status| status.decisions)
            .map(|entry| entry.cluster_name)
            .collect()
    }

    /// The clusters that a Placement chose last, and how many other Placements chose each cluster.
    pub fn earlier_choices(
        &self,
        placement: &NamespacedName,
    ) -> (BTreeSet<String>, BTreeMap<String, usize>) {
        let mut chosen = self.decided_clusters(placement);
        let by_others = self.placement_counts.iter().map(|(cluster, count)| {
            (
                cluster.clone(),
                count - usize::from(chosen.contains(cluster)),
            )
        });
        let by_others = by_others.collect();
        // A Placement that is imported, recreated or bound again stays where its works run.
        if chosen.is_empty() {
            let sets = self.replica_sets_in(&placement.namespace);
            let works = sets.flat_map(|(_, owned)| owned.works.values());
            let own = works.filter(|work| {
                let label = work.meta().labels.get(replica_set::label::PLACEMENT);
                label.is_some_and(|name| *name == placement.name)
            });
            chosen.extend(own.map(|work| work.key().namespace.to_string()));
        }
        (chosen, by_others)
    }
}

/// The replica set that a work or a revision belongs to, by its labels.
pub fn owning_set(record: &Record) -> Option<NamespacedName> {
    let (key, labels) = (record.key(), &record.meta().labels);
    let (namespace, name) = match key.resource.as_str() {
        Works::RESOURCE => replica_set::parse_set_label(labels.get(replica_set::label::SET)?)?,
        Revisions::RESOURCE => (&*key.namespace, &**labels.get(replica_set::label::OWNER)?),
        _ => return None,
    };
    Some(NamespacedName::new(namespace, name))
}

/// The Placement that a decision belongs to, by its label.
pub fn owning_placement(decision: &Record) -> Option<NamespacedName> {
    let name = decision.meta().labels.get(placement::label::PLACEMENT)?;
    Some(NamespacedName::new(&decision.key().namespace, name))
}

fn put<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

/// Drops the owner's entry once it is empty.
fn edit(
    by_owner: &mut Arc<ByOwner>,
    owner: NamespacedName,
    change: impl FnOnce(&mut OwnedObjects),
) {
    let by_owner = Arc::make_mut(by_owner);
    let owned = Arc::make_mut(by_owner.entry(owner.clone()).or_default());
    change(owned);
    if owned.owner.is_none() && owned.children.is_empty() && owned.works.is_empty() {
        by_owner.remove(&owner);
    }
}
