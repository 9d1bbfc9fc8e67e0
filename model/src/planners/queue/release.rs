//! Decides which of a job's pods may leave its scheduling gate, and where they go. The agent calls
//! it, and patches the pods.
//!
//! The pods are as the cluster has admitted them, with its defaults and its webhooks' changes. So
//! this is where a quota is enforced on what really runs.

use serde_json::{Value, json};

use super::node_fit::FreeCapacity;
use crate::{
    api::batch::{
        Capacity, Constraints, PodCounts, PodGate, PodSet, Resources, SCHEDULING_GATE, pod_request,
    },
    kubernetes::{
        manifest::{items, slot, text},
        meta::Labels,
    },
};

const REQUIRED_NODE_TERMS: [&str; 5] = [
    "spec",
    "affinity",
    "nodeAffinity",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "nodeSelectorTerms",
];

pub struct JobPod<'a> {
    pub object: &'a Value,
    pub is_gated: bool,
    /// With its devices.
    pub demand: Resources,
}

/// The pods are given by their positions.
#[derive(Debug, Default, PartialEq)]
pub struct Release {
    /// The gang's pods. They go only when all have a place.
    pub gang: Vec<usize>,
    /// Those that need not wait for each other.
    pub singles: Vec<usize>,
    /// What all the pods request, if that is more than the job has reserved.
    pub demand: Option<Resources>,
}

/// Where a released pod must run.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Destination {
    pub node_labels: Labels,
    pub node: Option<String>,
}

pub fn is_gated(pod: &Value) -> bool {
    items(&pod["spec"]["schedulingGates"])
        .iter()
        .any(|it| it["name"] == SCHEDULING_GATE)
}

/// Leaves out a pod that is being deleted, since one on a lost node never goes.
pub fn is_live(pod: &Value) -> bool {
    PodCounts::of([pod]).active() > 0 && pod["metadata"]["deletionTimestamp"].is_null()
}

/// `pods` are the live ones. `has_started` says that the gang was released before.
pub fn decide(gate: &PodGate, pods: &[JobPod], has_started: bool) -> Release {
    let is_within = |total: &Resources| {
        gate.limit
            .iter()
            .all(|(name, limit)| total.get(name) <= limit)
    };
    let (mut total, mut used) = (Resources::default(), Resources::default());
    for pod in pods {
        total.add(&pod.demand, 1);
        used.add(&pod.demand, i64::from(!pod.is_gated));
    }
    let mut gated: Vec<_> = (0..pods.len()).filter(|it| pods[*it].is_gated).collect();
    let demand = (!is_within(&total)).then_some(total);
    if has_started {
        gated.retain(|position| {
            let mut with_it = used.clone();
            with_it.add(&pods[*position].demand, 1);
            let fits = is_within(&with_it);
            if fits {
                used = with_it;
            }
            fits
        });
    } else if gated.len() < gate.gang as usize {
        return Release::default();
    } else if demand.is_some() {
        gated.clear();
    } else if gate.gang > 1 || gated.iter().any(|it| has_topology(pods[*it].object)) {
        return Release {
            gang: gated,
            ..Release::default()
        };
    }
    Release {
        singles: gated,
        demand,
        ..Release::default()
    }
}

pub fn requires_topology(pod: &Value) -> bool {
    Constraints::of(pod).is_ok_and(|it| it.topology.is_some_and(|it| it.is_required))
}

fn has_topology(pod: &Value) -> bool {
    Constraints::of(pod).is_ok_and(|it| it.topology.is_some())
}

/// A destination for each pod, or why they do not all fit.
///
/// Pods that are all alike fit wherever the scheduler puts them, so only pods that differ get a node.
pub fn place(pods: &[&Value], capacity: &Capacity) -> Result<Vec<Destination>, String> {
    let (mut sets, mut set_of_pod) = (Vec::<PodSet>::new(), Vec::new());
    for pod in pods {
        let (request, constraints) = (pod_request(&pod["spec"])?, Constraints::of(pod)?);
        let same = sets
            .iter()
            .position(|it| it.request == request && it.constraints == constraints);
        set_of_pod.push(same.unwrap_or(sets.len()));
        match same {
            Some(position) => sets[position].count += 1,
            None => sets.push(PodSet {
                count: 1,
                request,
                constraints,
                ..PodSet::default()
            }),
        }
    }
    let mut preferred = sets.clone();
    preferred
        .iter_mut()
        .for_each(|it| it.constraints.require_preferred_topology());
    let free = FreeCapacity::new(capacity, |_| false);
    let placed = |sets: Vec<PodSet>| free.nodes_for(&sets).map(|nodes| (sets, nodes));
    let placed = placed(preferred).or_else(|_| placed(sets));
    let (sets, mut nodes) = placed.map_err(|failure| failure.explain("its cluster"))?;
    let names_nodes = sets.len() > 1 && pods.iter().all(|pod| depends_only_on_its_node(pod));
    let destination = |set: usize| {
        let node = nodes[set].pop()?;
        let keys = sets[set].constraints.together_by.iter();
        let domain = keys.filter_map(|key| Some((key.clone(), node.labels.get(key)?.clone())));
        Some(Destination {
            node_labels: domain.collect(),
            node: names_nodes.then(|| node.name.clone()),
        })
    };
    Ok(set_of_pod
        .into_iter()
        .map(destination)
        .map(Option::unwrap_or_default)
        .collect())
}

/// Whether the node fit sees every rule by which the scheduler could refuse a node for this pod.
fn depends_only_on_its_node(pod: &Value) -> bool {
    let spec = &pod["spec"];
    let is_claim =
        |it: &Value| !(it["persistentVolumeClaim"].is_null() && it["ephemeral"].is_null());
    let mut ports = items(&spec["containers"])
        .iter()
        .flat_map(|it| items(&it["ports"]));
    !items(&spec["volumes"]).iter().any(is_claim)
        && ports.all(|port| port["hostPort"].is_null())
        && ["podAffinity", "podAntiAffinity"]
            .iter()
            .all(|it| spec["affinity"][it].is_null())
        && ["resourceClaims", "topologySpreadConstraints"]
            .iter()
            .all(|it| items(&spec[it]).is_empty())
        && matches!(text(&spec["schedulerName"]), "" | "default-scheduler")
}

/// A pod that comes after its gang joins the domain that the pods like it were given.
pub fn destination_beside(pod: &Value, released: &[&Value]) -> Destination {
    let required = |pod: &Value| {
        Some(
            Constraints::of(pod)
                .ok()?
                .topology
                .filter(|it| it.is_required)?
                .label,
        )
    };
    let domain = required(pod).and_then(|label| {
        let request = pod_request(&pod["spec"]);
        let alike = released
            .iter()
            .filter(|it| required(it).as_ref() == Some(&label));
        let sibling = alike.max_by_key(|it| pod_request(&it["spec"]) == request)?;
        let value = sibling["spec"]["nodeSelector"][&label].as_str()?.to_owned();
        Some((label, value))
    });
    Destination {
        node_labels: domain.into_iter().collect(),
        node: None,
    }
}

/// The merge patch that releases a pod. While a pod is gated, the API server lets its node selector
/// and each of its required terms grow.
pub fn patch(pod: &Value, destination: &Destination) -> Value {
    let gates = items(&pod["spec"]["schedulingGates"]).iter();
    let others: Vec<_> = gates.filter(|it| it["name"] != SCHEDULING_GATE).collect();
    let mut patch =
        json!({"metadata": {"uid": pod["metadata"]["uid"]}, "spec": {"schedulingGates": others}});
    for (key, value) in &destination.node_labels {
        *slot(&mut patch, &["spec", "nodeSelector", key]) = value.as_str().into();
    }
    if let Some(node) = &destination.node {
        let mut terms = items(REQUIRED_NODE_TERMS.iter().fold(pod, |it, key| &it[key])).to_vec();
        if terms.is_empty() {
            terms.push(json!({}));
        }
        for term in &mut terms {
            let rule = json!({"key": "metadata.name", "operator": "In", "values": [node]});
            let rules = [items(&term["matchFields"]), &[rule]].concat();
            *slot(term, &["matchFields"]) = rules.into();
        }
        *slot(&mut patch, &REQUIRED_NODE_TERMS) = terms.into();
    }
    patch
}
