//! Runs the model's placement planner on a snapshot, and writes nothing. The [`super::PlacementDecider`] and
//! the `preview` and `explanation` subresources call it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use roadstead_model::{
    api::{
        placement::{ClusterExplanation, PlacementSpec, label},
        replica_set::ReplicaSetSpec,
    },
    planners::placement::{self, PlacementInputs, SCHEDULING_DISABLED, Selection},
};

use crate::{
    controllers::{fleet::FleetSnapshot, runtime::NamespacedName},
    kinds::{Bindings, ClusterSets, Clusters, Decisions, Kind, Placements, Scores, unreadable},
    registry::{Error, not_found},
    store::Record,
    system::clock,
};

/// The clusters that one generation of a Placement chooses.
#[derive(Clone)]
pub struct PlacementChoice {
    pub generation: i64,
    pub selection: Arc<Selection>,
}

/// No choice can be made, because this release cannot read an object of this kind. The object is
/// not named, since it may be another tenant's.
#[derive(Debug, thiserror::Error)]
#[error("the hub cannot read a {0} that the choice depends on; the hub's log names it")]
pub struct UnreadableInput(&'static str);

impl From<UnreadableInput> for Selection {
    /// The rollout planner neither updates nor removes the works of a selection that has a fault.
    fn from(input: UnreadableInput) -> Self {
        Self {
            fault: Some(input.to_string()),
            ..Self::default()
        }
    }
}

impl PlacementChoice {
    /// What each Placement of a set in `namespace` would choose, by its entry of `placementRefs`.
    /// `proposed` gives the spec to use in place of a stored one.
    pub fn preview_for_set<'a>(
        snapshot: &FleetSnapshot,
        namespace: &str,
        set: &'a ReplicaSetSpec,
        mut proposed: impl FnMut(&NamespacedName) -> Option<PlacementSpec>,
    ) -> Vec<(&'a str, Self)> {
        Vec::from_iter(set.placement_refs.iter().filter_map(|reference| {
            let (namespace, name) = set.roadstead.placement(namespace, &reference.name)?;
            let name = NamespacedName::new(namespace, name);
            let choice = Self::preview(snapshot, &name, proposed(&name))?;
            Some((reference.name.as_str(), choice))
        }))
    }

    /// What a Placement would choose with the `proposed` spec, or else with its stored one. `None`
    /// if there is neither.
    fn preview(
        snapshot: &FleetSnapshot,
        name: &NamespacedName,
        proposed: Option<PlacementSpec>,
    ) -> Option<Self> {
        let spec = match proposed {
            Some(spec) => Ok(spec),
            None => read_spec(snapshot.placement(name).owner.as_ref()?),
        };
        let selection = spec.and_then(|spec| select(snapshot, name, &spec));
        Some(Self {
            generation: 0,
            selection: Arc::new(selection.unwrap_or_else(Selection::from)),
        })
    }
}

/// What a stored Placement chooses.
pub fn choose(snapshot: &FleetSnapshot, placement: &Record) -> Result<Selection, UnreadableInput> {
    let name = NamespacedName::of(placement.key());
    select(snapshot, &name, &read_spec(placement)?)
}

/// Whether the Placement's status and decisions are to be left as they are.
pub fn is_disabled(placement: &Record) -> bool {
    (placement.meta().annotations.get(SCHEDULING_DISABLED)).is_some_and(|value| **value == *"true")
}

fn select(
    snapshot: &FleetSnapshot,
    name: &NamespacedName,
    spec: &PlacementSpec,
) -> Result<Selection, UnreadableInput> {
    let owned = snapshot.placement(name);
    if !owned.owner.as_deref().is_some_and(is_disabled) {
        return run_planner(snapshot, name, spec, placement::plan);
    }
    let mut groups: BTreeMap<Option<usize>, (String, Vec<String>)> = BTreeMap::new();
    for decision in owned.children.values() {
        let status = unreadable::or_report(decision, decision.read_status::<Decisions>());
        let status = status.ok_or(UnreadableInput(Decisions::NAMES.kind))?;
        let label = |key: &str| decision.meta().labels.get(key).map(ToString::to_string);
        let index = label(label::GROUP_INDEX).and_then(|index| index.parse().ok());
        let (group, clusters) = groups.entry(index).or_default();
        *group = label(label::GROUP_NAME).unwrap_or_default();
        clusters.extend(status.decisions.into_iter().map(|it| it.cluster_name));
    }
    run_planner(snapshot, name, spec, |spec, inputs| {
        placement::keep_decisions(spec, inputs, groups.into_values().collect())
    })
}

fn explain_disabled(snapshot: &FleetSnapshot, selection: &Selection) -> Vec<ClusterExplanation> {
    let chosen: BTreeSet<_> = selection.clusters().map(|it| &it.cluster).collect();
    let explanation = |name: &String| ClusterExplanation {
        name: name.clone(),
        chosen: chosen.contains(name),
        reason: "SchedulingDisabled".into(),
        message: format!("the annotation {SCHEDULING_DISABLED} keeps the decisions as they are"),
    };
    snapshot.fleet.clusters.keys().map(explanation).collect()
}

/// Why a stored Placement does or does not choose each cluster.
pub fn explain(
    snapshot: &FleetSnapshot,
    name: &NamespacedName,
) -> Result<Vec<ClusterExplanation>, Error> {
    let record = snapshot.placement(name).owner.clone();
    let record = record.ok_or_else(|| not_found(&Placements::NAMES, &name.name))?;
    read_spec(&record)
        .and_then(|spec| match is_disabled(&record) {
            true => Ok(explain_disabled(snapshot, &select(snapshot, name, &spec)?)),
            false => run_planner(snapshot, name, &spec, placement::explain),
        })
        .map_err(|input| Error::Unavailable(input.to_string()))
}

/// It reads the status too, since a new choice would overwrite that.
fn read_spec(placement: &Record) -> Result<PlacementSpec, UnreadableInput> {
    let object = unreadable::or_report(placement, placement.read::<Placements>());
    Ok(object.ok_or(UnreadableInput(Placements::NAMES.kind))?.spec)
}

fn run_planner<T>(
    snapshot: &FleetSnapshot,
    name: &NamespacedName,
    spec: &PlacementSpec,
    planner: impl FnOnce(&PlacementSpec, &PlacementInputs) -> T,
) -> Result<T, UnreadableInput> {
    let (chosen_before, chosen_by_others) = snapshot.earlier_choices(name);
    check_readable(snapshot, name, spec, &chosen_before)?;
    let observation = PlacementInputs {
        fleet: &snapshot.fleet,
        namespace: &name.namespace,
        chosen_before: &chosen_before,
        chosen_by_others: &chosen_by_others,
        now: clock::now(),
    };
    Ok(planner(spec, &observation))
}

/// The planner would take an unreadable object for a deleted one, and could deselect clusters. So a
/// Placement waits while any object that could bear on its choice is unreadable. Metadata can
/// always be read, which is enough to tell that for most.
fn check_readable(
    snapshot: &FleetSnapshot,
    name: &NamespacedName,
    spec: &PlacementSpec,
    chosen_before: &BTreeSet<String>,
) -> Result<(), UnreadableInput> {
    let bindings = snapshot.fleet.bindings.get(name.namespace.as_str());
    let usable_sets = || {
        let bound = bindings.into_iter().flatten();
        bound.filter(|set| spec.cluster_sets.is_empty() || spec.cluster_sets.contains(set))
    };
    let is_candidate =
        |labels| usable_sets().any(|set| snapshot.cluster_sets.contains(set, labels));
    for (key, record) in snapshot.unreadable.iter() {
        let (names, is_input) = match key.resource.as_str() {
            Clusters::RESOURCE => (
                Clusters::NAMES,
                chosen_before.contains(key.name.as_str()) || is_candidate(&record.meta().labels),
            ),
            ClusterSets::RESOURCE => (ClusterSets::NAMES, usable_sets().any(|it| *it == key.name)),
            Bindings::RESOURCE => (Bindings::NAMES, *key.namespace == *name.namespace),
            Scores::RESOURCE => {
                let cluster = snapshot.fleet.clusters.get(key.namespace.as_str());
                let is_input = cluster.is_some_and(|it| is_candidate(&it.metadata.labels));
                (Scores::NAMES, is_input)
            }
            // A Placement that ranks clusters also counts the decisions of the others.
            _ => (
                Decisions::NAMES,
                spec.number_of_clusters.is_some()
                    || snapshot.placement(name).children.contains_key(key),
            ),
        };
        if is_input {
            return Err(UnreadableInput(names.kind));
        }
    }
    Ok(())
}
