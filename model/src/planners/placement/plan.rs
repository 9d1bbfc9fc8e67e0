//! The placement planner: from a spec, the fleet and the time to the clusters chosen, and why.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{expression::Expressions, scores, validate_spec};
use crate::{
    api::{
        cluster::ManagedCluster,
        freeze::FreezeSpec,
        maintenance_window::WindowSpec,
        placement::{
            Amount, CLUSTERS_PER_DECISION, ClusterDecision, ClusterExplanation, ClusterSetSpec,
            DecisionStatus, GroupStatus, GroupStrategy, PlacementSpec, PlacementStatus,
            ScoreStatus, condition, label, taints,
        },
        tenant::BindingExtensions,
    },
    confinement::Tenant,
    kubernetes::meta::{Condition, Labels},
};

/// All that Placements choose from, by name.
#[derive(Debug, Clone, Default)]
pub struct Fleet {
    pub clusters: BTreeMap<String, Arc<ManagedCluster>>,
    pub sets: BTreeMap<String, ClusterSetSpec>,
    /// For each namespace, the sets that it has bindings for.
    pub bindings: BTreeMap<String, BTreeSet<String>>,
    /// The settings of those bindings that have any, by namespace and set.
    pub binding_settings: BTreeMap<(String, String), BindingExtensions>,
    /// For each cluster, its AddOnPlacementScores.
    pub scores: BTreeMap<String, BTreeMap<String, ScoreStatus>>,
    /// These two change no choice. They say when rollouts may change a cluster.
    pub freezes: BTreeMap<String, FreezeSpec>,
    pub windows: BTreeMap<String, WindowSpec>,
}

impl Fleet {
    /// The sets that exist and are bound to a namespace.
    pub fn bound_sets(&self, namespace: &str) -> BTreeMap<&str, &ClusterSetSpec> {
        let names = self.bindings.get(namespace).into_iter().flatten();
        names
            .filter_map(|name| Some((name.as_str(), self.sets.get(name)?)))
            .collect()
    }

    /// The tenant of a replica set in `namespace`.
    pub fn tenant(&self, namespace: &str, is_confined: bool) -> Tenant {
        let bindings = self
            .bound_sets(namespace)
            .into_iter()
            .filter_map(|(name, set)| {
                let settings = self
                    .binding_settings
                    .get(&(namespace.into(), name.into()))?;
                Some((name.to_owned(), set.clone(), settings.clone()))
            });
        Tenant {
            name: namespace.to_owned(),
            is_confined,
            bindings: bindings.collect(),
        }
    }
}

pub struct PlacementInputs<'a> {
    pub fleet: &'a Fleet,
    pub namespace: &'a str,
    pub chosen_before: &'a BTreeSet<String>,
    /// For each cluster, how many other Placements chose it.
    pub chosen_by_others: &'a BTreeMap<String, usize>,
    pub now: Timestamp,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Group {
    /// Empty for the clusters that no group rule matched.
    pub name: String,
    /// In name order.
    pub clusters: Vec<Chosen>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Chosen {
    pub cluster: String,
    /// The bound set through which the Placement reaches it.
    pub cluster_set: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Selection {
    pub groups: Vec<Group>,
    /// Set if the Placement is invalid or has no bound set. Its groups then do not show what the
    /// user wants, so no work may be removed because of them.
    pub fault: Option<String>,
    pub conditions: Vec<Condition>,
    /// When the choice could change through time alone.
    pub wake_at: Option<Timestamp>,
}

/// One PlacementDecision.
pub struct Decision {
    pub name: String,
    pub labels: Labels,
    pub status: DecisionStatus,
}

pub fn plan(spec: &PlacementSpec, observed: &PlacementInputs) -> Selection {
    choose(spec, observed).0
}

/// Why each cluster of the fleet is or is not chosen, in name order.
pub fn explain(spec: &PlacementSpec, observed: &PlacementInputs) -> Vec<ClusterExplanation> {
    let (selection, mut notes) = choose(spec, observed);
    for (index, group) in selection.groups.iter().enumerate() {
        for chosen in &group.clusters {
            let rank = notes.remove(chosen.cluster.as_str());
            let rank = rank
                .map(|(_, rank)| format!("; {rank}"))
                .unwrap_or_default();
            let named = if group.name.is_empty() {
                String::new()
            } else {
                format!(" ({})", group.name)
            };
            let message = format!(
                "from set {}, in group {index}{named}{rank}",
                chosen.cluster_set
            );
            notes.insert(&chosen.cluster, (SELECTED, message));
        }
    }
    let verdicts = observed.fleet.clusters.keys().map(|name| {
        let misconfigured = || ("Misconfigured", selection.fault.clone().unwrap_or_default());
        let (reason, message) = notes.remove(name.as_str()).unwrap_or_else(misconfigured);
        ClusterExplanation {
            name: name.clone(),
            chosen: reason == SELECTED,
            reason: reason.into(),
            message,
        }
    });
    verdicts.collect()
}

const SELECTED: &str = "Selected";

/// A reason and a message for each cluster that was rejected or ranked.
type Notes<'a> = BTreeMap<&'a str, (&'static str, String)>;

fn choose<'a>(spec: &PlacementSpec, observed: &PlacementInputs<'a>) -> (Selection, Notes<'a>) {
    let mut notes = Notes::new();
    if let Some(error) = validate_spec(spec).errors.first() {
        let conditions = vec![Condition::new(
            condition::MISCONFIGURED,
            true,
            "Misconfigured",
            error.to_string(),
        )];
        let fault = Some(error.to_string());
        return (
            Selection {
                fault,
                conditions,
                ..Selection::default()
            },
            notes,
        );
    }
    let bound = observed.fleet.bound_sets(observed.namespace);
    let usable = |name: &str| {
        spec.cluster_sets.is_empty() || spec.cluster_sets.iter().any(|set| set == name)
    };
    let expressions = Expressions::new(spec, observed.fleet);
    let (mut members, mut wake_times) = (0, Vec::new());
    let mut candidates: Vec<(&ManagedCluster, &str)> = Vec::new();
    for (name, cluster) in &observed.fleet.clusters {
        let mut sets = bound
            .iter()
            .filter(|(name, set)| set.contains(name, &cluster.metadata.labels));
        let Some((set, _)) = sets.clone().find(|(name, _)| usable(name)) else {
            let note = match sets.next() {
                Some((set, _)) => (
                    "NotInClusterSets",
                    format!("its set {set} is not in spec.clusterSets"),
                ),
                None => (
                    "NotInBoundSet",
                    format!(
                        "in no set that is bound to namespace {}",
                        observed.namespace
                    ),
                ),
            };
            notes.insert(name, note);
            continue;
        };
        members += 1;
        match check_candidate(spec, cluster, &expressions, observed) {
            Ok(until) => {
                wake_times.extend(until);
                candidates.push((cluster, set));
            }
            Err(note) => drop(notes.insert(name, note)),
        }
    }
    let feasible = candidates.len();
    let wanted = spec.number_of_clusters.map(|count| count as usize);
    if let Some(wanted) = wanted {
        wake_times.extend(keep_best(
            wanted,
            &mut candidates,
            spec,
            observed,
            &mut notes,
        ));
    }

    let unbound = if bound.is_empty() {
        Some((
            "NoManagedClusterSetBindings",
            format!(
                "No ManagedClusterSet is bound to namespace {}",
                observed.namespace
            ),
        ))
    } else if !bound.keys().any(|name| usable(name)) {
        Some((
            "NoIntersection",
            format!(
                "None of the sets {:?} is bound to namespace {}",
                spec.cluster_sets, observed.namespace
            ),
        ))
    } else {
        None
    };
    let fault = unbound.as_ref().map(|(_, message)| message.clone());
    let shortfall = unbound.or_else(|| shortfall(members, feasible, wanted));
    let satisfied = shortfall.is_none();
    let (reason, message) = shortfall.unwrap_or((
        "AllDecisionsScheduled",
        "Every cluster that is wanted was found".into(),
    ));
    let selection = Selection {
        groups: divide(candidates, &spec.decision_strategy.group_strategy),
        fault,
        conditions: vec![
            Condition::new(
                condition::MISCONFIGURED,
                false,
                "Succeedconfigured",
                "The spec is valid",
            ),
            Condition::new(condition::SATISFIED, satisfied, reason, message),
        ],
        wake_at: wake_times.into_iter().min(),
    };
    (selection, notes)
}

/// Checks a member of the Placement's sets. Returns until when it is a candidate, or why it is not.
fn check_candidate(
    spec: &PlacementSpec,
    cluster: &ManagedCluster,
    expressions: &Expressions,
    observed: &PlacementInputs,
) -> Result<Option<Timestamp>, (&'static str, String)> {
    if cluster.metadata.deletion_timestamp.is_some() {
        return Err(("Deleting", "the cluster is being deleted".into()));
    }
    let mismatches = spec
        .predicates
        .iter()
        .enumerate()
        .map(|(index, predicate)| {
            let required = &predicate.required_cluster_selector;
            (required.label_selector.mismatch(&cluster.metadata.labels))
                .or_else(|| required.claim_selector.mismatch(cluster))
                .or_else(|| expressions.mismatch(index, cluster))
        });
    let mismatches: Option<Vec<_>> = mismatches.collect();
    if let Some(all) = mismatches.filter(|all| !all.is_empty()) {
        return Err(("NoPredicateMatched", all.join("; ")));
    }
    let chosen_before = observed.chosen_before.contains(&cluster.metadata.name);
    taints::tolerate(spec, cluster, chosen_before, observed.now).map_err(|why| ("Tainted", why))
}

/// Keeps only the `wanted` best `candidates`, and returns when the first score expires.
fn keep_best<'a>(
    wanted: usize,
    candidates: &mut Vec<(&'a ManagedCluster, &str)>,
    spec: &PlacementSpec,
    observed: &PlacementInputs,
    notes: &mut Notes<'a>,
) -> Option<Timestamp> {
    let clusters: Vec<_> = candidates.iter().map(|(cluster, _)| *cluster).collect();
    let scores = scores::score(&spec.prioritizer_policy, &clusters, observed);
    let names = clusters
        .iter()
        .map(|cluster| cluster.metadata.name.as_str());
    let mut ranking: Vec<_> = scores.totals.into_iter().map(Reverse).zip(names).collect();
    ranking.sort_unstable();
    for (place, (Reverse(score), name)) in (1..).zip(&ranking) {
        let message = format!(
            "score {score} ranks {place} of {}, and {wanted} wanted",
            ranking.len()
        );
        notes.insert(name, ("Outranked", message));
    }
    let best: BTreeSet<_> = ranking.iter().take(wanted).map(|(_, name)| *name).collect();
    candidates.retain(|(cluster, _)| best.contains(cluster.metadata.name.as_str()));
    scores.expiry
}

fn shortfall(
    members: usize,
    feasible: usize,
    wanted: Option<usize>,
) -> Option<(&'static str, String)> {
    match wanted {
        _ if members == 0 => Some((
            "AllManagedClusterSetsEmpty",
            "The sets have no clusters".into(),
        )),
        _ if feasible == 0 => Some((
            "NoManagedClusterMatched",
            "No cluster passes the predicates and taints".into(),
        )),
        Some(wanted) if feasible < wanted => Some((
            "NotAllDecisionsScheduled",
            format!("Found {feasible} of {wanted} clusters"),
        )),
        _ => None,
    }
}

fn divide(mut rest: Vec<(&ManagedCluster, &str)>, strategy: &GroupStrategy) -> Vec<Group> {
    let size = strategy.clusters_per_decision_group.filter(Amount::is_set);
    let size = size.map_or(rest.len(), |size| size.of(rest.len())).max(1);
    let mut groups = Vec::new();
    let mut add = |name: &str, members: Vec<(&ManagedCluster, &str)>| {
        groups.extend(members.chunks(size).map(|chunk| {
            let clusters = chunk.iter().map(|(cluster, set)| Chosen {
                cluster: cluster.metadata.name.clone(),
                cluster_set: (*set).into(),
            });
            Group {
                name: name.into(),
                clusters: clusters.collect(),
            }
        }));
    };
    for rule in &strategy.decision_groups {
        let taken = rest.extract_if(.., |(cluster, _)| {
            rule.group_cluster_selector.matches(cluster)
        });
        add(&rule.group_name, taken.collect());
    }
    add("", rest);
    // Consumers expect a PlacementDecision even when it is empty.
    if groups.is_empty() {
        groups.push(Group::default());
    }
    groups
}

impl Selection {
    pub fn clusters(&self) -> impl Iterator<Item = &Chosen> {
        self.groups.iter().flat_map(|group| &group.clusters)
    }

    /// The status and the PlacementDecisions of the Placement called `placement`.
    pub fn publish(&self, placement: &str) -> (PlacementStatus, Vec<Decision>) {
        let mut decisions = Vec::new();
        let mut groups = Vec::new();
        for (index, group) in self.groups.iter().enumerate() {
            let first = decisions.len();
            let empty = group.clusters.is_empty().then_some(&[][..]);
            for chunk in group.clusters.chunks(CLUSTERS_PER_DECISION).chain(empty) {
                let clusters = chunk.iter().map(|chosen| ClusterDecision {
                    cluster_name: chosen.cluster.clone(),
                    reason: String::new(),
                });
                decisions.push(Decision {
                    name: format!("{placement}-decision-{}", decisions.len() + 1),
                    labels: Labels::from([
                        (label::PLACEMENT.into(), placement.into()),
                        (label::GROUP_INDEX.into(), index.to_string()),
                        (label::GROUP_NAME.into(), group.name.clone()),
                    ]),
                    status: DecisionStatus {
                        decisions: clusters.collect(),
                    },
                });
            }
            groups.push(GroupStatus {
                decision_group_index: index,
                decision_group_name: group.name.clone(),
                decisions: decisions[first..]
                    .iter()
                    .map(|made| made.name.clone())
                    .collect(),
                cluster_count: group.clusters.len(),
            });
        }
        let status = PlacementStatus {
            number_of_selected_clusters: self.clusters().count(),
            decision_groups: groups,
            conditions: self.conditions.clone(),
        };
        (status, decisions)
    }
}
