//! A Placement whose scheduling is disabled by Open Cluster Management's annotation. It keeps the
//! decisions that it has, and its replica sets follow those.

use std::collections::HashMap;

use super::{Chosen, Group, PlacementInputs, Selection, plan};
use crate::api::placement::{PlacementSpec, Toleration, TolerationOperator};

pub const SCHEDULING_DISABLED: &str =
    "cluster.open-cluster-management.io/experimental-scheduling-disable";

/// `decided` has the name and the clusters of each stored decision group, in order. A cluster that
/// the namespace may no longer use is left out, as it would be from a new choice.
pub fn keep_decisions(
    spec: &PlacementSpec,
    inputs: &PlacementInputs,
    decided: Vec<(String, Vec<String>)>,
) -> Selection {
    let every_taint = Toleration {
        operator: Some(TolerationOperator::Exists),
        ..Toleration::default()
    };
    let anywhere = PlacementSpec {
        cluster_sets: spec.cluster_sets.clone(),
        tolerations: vec![every_taint],
        ..PlacementSpec::default()
    };
    let usable = plan(&anywhere, inputs);
    let by_name: HashMap<&str, &Chosen> = usable.clusters().map(|it| (&*it.cluster, it)).collect();
    let is_undecided = decided.iter().all(|(_, clusters)| clusters.is_empty());
    let groups = decided.into_iter().map(|(name, mut clusters)| {
        clusters.sort();
        let clusters = clusters.iter().filter_map(|it| by_name.get(it.as_str()));
        Group {
            name,
            clusters: clusters.map(|chosen| (*chosen).clone()).collect(),
        }
    });
    let undecided = || format!("it has no decisions, and the annotation {SCHEDULING_DISABLED}");
    Selection {
        groups: groups.collect(),
        fault: usable
            .fault
            .clone()
            .or_else(|| is_undecided.then(undecided)),
        ..Selection::default()
    }
}
