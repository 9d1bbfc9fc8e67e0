//! Decides which of a job's pods may leave its scheduling gate, and where they go. The agent calls
//! it, and patches the pods.
//!
//! The pods are as the cluster has admitted them, with its defaults and its webhooks' changes. So
//! this is where a quota is enforced on what really runs.

use std::collections::HashSet;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::node_fit::FreeCapacity;
use crate::{
    api::batch::{
        AssignedFlavor, Capacity, Constraints, POD_SET_ANNOTATION, PodCounts, PodGate, PodSet,
        Resources, SCHEDULING_GATE, named_gangs, pod_request,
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
    /// The reservation that would let more pods go, if the job has less.
    pub demand: Option<Resources>,
}

/// Where a released pod must run.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Destination {
    pub node_labels: Labels,
    pub node: Option<String>,
    pub tolerations: Vec<Value>,
}

impl Destination {
    /// The nodes of the flavors whose resources a pod requests.
    pub fn of_flavors(flavors: &[AssignedFlavor], demand: &Resources) -> Self {
        let mut destination = Self::default();
        for flavor in flavors {
            if flavor.covers_any(demand) {
                (destination.node_labels).extend(flavor.nodes.node_labels.clone());
                (destination.tolerations).extend(flavor.nodes.tolerations.clone());
            }
        }
        destination
    }

    /// The pod as it will be once it is released.
    pub fn apply_to(&self, pod: &Value) -> Value {
        let mut pod = pod.clone();
        for (key, value) in &self.node_labels {
            *slot(&mut pod, &["spec", "nodeSelector", key]) = value.as_str().into();
        }
        let mut tolerations = items(&pod["spec"]["tolerations"]).to_vec();
        for toleration in &self.tolerations {
            if !tolerations.contains(toleration) {
                tolerations.push(toleration.clone());
                *slot(&mut pod, &["spec", "tolerations"]) = tolerations.clone().into();
            }
        }
        if let Some(node) = &self.node {
            let mut terms =
                items(REQUIRED_NODE_TERMS.iter().fold(&pod, |it, key| &it[key])).to_vec();
            if terms.is_empty() {
                terms.push(json!({}));
            }
            for term in &mut terms {
                let rule = json!({"key": "metadata.name", "operator": "In", "values": [node]});
                let rules = [items(&term["matchFields"]), &[rule]].concat();
                *slot(term, &["matchFields"]) = rules.into();
            }
            *slot(&mut pod, &REQUIRED_NODE_TERMS) = terms.into();
        }
        pod
    }
}

/// Turns a template's `nodeName` into an affinity for that node, so that its pods can be gated.
pub(super) fn replace_node_name(template: &mut Value) {
    let spec = template.get_mut("spec").and_then(Value::as_object_mut);
    if let Some(Value::String(node)) = spec.and_then(|it| it.remove("nodeName")) {
        let destination = Destination {
            node: Some(node).filter(|it| !it.is_empty()),
            ..Destination::default()
        };
        *template = destination.apply_to(template);
    }
}

pub(super) fn mark_pod_set(template: &mut Value, name: &str, count: u32) {
    if has_topology(template) {
        *slot(template, &["metadata", "annotations", POD_SET_ANNOTATION]) =
            format!("{name}/{count}").into();
    }
}

fn pod_set_of(pod: &Value) -> &str {
    text(&pod["metadata"]["annotations"][POD_SET_ANNOTATION])
}

pub fn is_gated(pod: &Value) -> bool {
    items(&pod["spec"]["schedulingGates"])
        .iter()
        .any(|it| it["name"] == SCHEDULING_GATE)
}

pub fn is_live(pod: &Value) -> bool {
    PodCounts::of([pod]).active() > 0 && pod["metadata"]["deletionTimestamp"].is_null()
}

/// When the kubelet kills a pod that is being deleted. The pod has its resources until then. It does
/// not count for longer, since one on a lost node never goes.
pub fn terminates_at(pod: &Value) -> Option<Timestamp> {
    let is_on_node =
        PodCounts::of([pod]).active() > 0 && !text(&pod["spec"]["nodeName"]).is_empty();
    let time = pod["metadata"]["deletionTimestamp"].as_str()?;
    time.parse().ok().filter(|_| is_on_node)
}

/// How many pods must be at the gate before any goes, if some name a gang of which none has started. `all`
/// has the finished pods too, since a pod that is retried after the others have succeeded must not wait.
pub fn unstarted_gang(pods: &[JobPod], all: &[Value]) -> Option<u32> {
    let released = pods.iter().filter(|it| !it.is_gated).map(|it| it.object);
    let succeeded = all.iter().filter(|it| it["status"]["phase"] == "Succeeded");
    let started = named_gangs(released.chain(succeeded));
    let gated = named_gangs(pods.iter().filter(|it| it.is_gated).map(|it| it.object));
    // A replacement in a gang that runs must not stand in for a pod that another gang lacks.
    let awaited = gated
        .iter()
        .map(|(gang, pods)| match started.contains_key(gang) {
            true => pods.len() as u32,
            false => gang.1.max(pods.len() as u32),
        });
    let has_unstarted = gated.keys().any(|it| !started.contains_key(it));
    has_unstarted.then(|| awaited.fold(0, u32::saturating_add))
}

/// `pods` are the live ones, and `terminating` is what those that are being deleted still have.
/// `has_started` says that the gang was released before.
pub fn decide(
    gate: &PodGate,
    pods: &[JobPod],
    terminating: &Resources,
    has_started: bool,
) -> Release {
    let is_within = |total: &Resources| {
        gate.limit
            .iter()
            .all(|(name, limit)| total.get(name) <= limit)
    };
    // A pod waits for those that it replaces to go, and does not make the reservation grow.
    let has_room = |total: &Resources| {
        let mut with_terminating = total.clone();
        with_terminating.add(terminating, 1);
        is_within(&with_terminating)
    };
    let (gated, released): (Vec<_>, Vec<_>) = (0..pods.len()).partition(|it| pods[*it].is_gated);
    let (mut release, mut used) = (Release::default(), Resources::default());
    released
        .iter()
        .for_each(|it| used.add(&pods[*it].demand, 1));
    if !has_started && gate.gang > 0 {
        gated.iter().for_each(|it| used.add(&pods[*it].demand, 1));
        if gated.len() < gate.gang as usize {
            return release;
        }
        if !is_within(&used) {
            release.demand = Some(used);
        } else if has_room(&used) {
            match gate.gang > 1 || gated.iter().any(|it| has_topology(pods[*it].object)) {
                true => release.gang = gated,
                false => release.singles = gated,
            }
        }
        return release;
    }
    // The reservation grows by one pod at a time, so that the job gets what is left of a quota.
    for position in gated {
        let mut with_it = used.clone();
        with_it.add(&pods[position].demand, 1);
        if !is_within(&with_it) {
            release.demand.get_or_insert(with_it);
            continue;
        }
        if has_room(&with_it) {
            release.singles.push(position);
        }
        used = with_it;
    }
    // A pod set that starts late, or again, needs a domain first.
    let set_of = |position: &usize| pod_set_of(pods[*position].object);
    let with_domain: HashSet<_> = released.iter().map(set_of).collect();
    let lacks_domain =
        |it: &usize| !with_domain.contains(set_of(it)) && requires_topology(pods[*it].object);
    (release.gang, release.singles) = release.singles.into_iter().partition(lacks_domain);
    release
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
    let (mut sets, mut names, mut set_of_pod) = (Vec::<PodSet>::new(), Vec::new(), Vec::new());
    for pod in pods {
        let (request, constraints) = (pod_request(&pod["spec"])?, Constraints::of(pod)?);
        let same = sets.iter().zip(&names).position(|(set, name)| {
            *name == pod_set_of(pod) && set.request == request && set.constraints == constraints
        });
        set_of_pod.push(same.unwrap_or(sets.len()));
        match same {
            Some(position) => sets[position].count += 1,
            None => {
                names.push(pod_set_of(pod));
                sets.push(PodSet {
                    count: 1,
                    request,
                    constraints,
                    ..PodSet::default()
                });
            }
        }
    }
    // It is better if a domain also has room for the pods that have yet to be created.
    let mut whole = sets.clone();
    for (set, name) in whole.iter_mut().zip(names) {
        let count = name.split_once('/').and_then(|(_, it)| it.parse().ok());
        set.count = set.count.max(count.unwrap_or_default());
    }
    let mut preferred = whole.clone();
    preferred
        .iter_mut()
        .for_each(|it| it.constraints.require_preferred_topology());
    let free = FreeCapacity::new(capacity, |_| false);
    let placed = |sets: Vec<PodSet>| free.nodes_for(&sets).map(|nodes| (sets, nodes));
    let placed = placed(preferred)
        .or_else(|_| placed(whole))
        .or_else(|_| placed(sets));
    let (sets, mut nodes) = placed.map_err(|failure| failure.explain("its cluster"))?;
    let names_nodes = sets.len() > 1 && pods.iter().all(|pod| depends_only_on_its_node(pod));
    let destination = |set: usize| {
        let node = nodes[set].pop()?;
        let keys = sets[set].constraints.together_by.iter();
        let domain = keys.filter_map(|key| Some((key.clone(), node.labels.get(key)?.clone())));
        Some(Destination {
            node_labels: domain.collect(),
            node: names_nodes.then(|| node.name.clone()),
            tolerations: Vec::new(),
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

/// A pod that comes after the others of its set joins their domain. `None` until the watch shows it.
pub fn destination_beside(pod: &Value, released: &[&Value]) -> Option<Destination> {
    let topology = Constraints::of(pod).ok().and_then(|it| it.topology);
    let Some(label) = topology.filter(|it| it.is_required).map(|it| it.label) else {
        return Some(Destination::default());
    };
    let mut siblings = released
        .iter()
        .filter(|it| pod_set_of(it) == pod_set_of(pod));
    let domain = siblings.find_map(|it| it["spec"]["nodeSelector"][&label].as_str())?;
    Some(Destination {
        node_labels: [(label, domain.into())].into(),
        ..Destination::default()
    })
}

/// The merge patch that releases a pod. While a pod is gated, the API server lets its tolerations, its
/// node selector and each of its required terms grow.
pub fn patch(pod: &Value, destination: &Destination) -> Value {
    let gates = items(&pod["spec"]["schedulingGates"]).iter();
    let others: Vec<_> = gates.filter(|it| it["name"] != SCHEDULING_GATE).collect();
    let mut patch =
        json!({"metadata": {"uid": pod["metadata"]["uid"]}, "spec": {"schedulingGates": others}});
    let released = destination.apply_to(pod);
    for field in ["nodeSelector", "tolerations", "affinity"] {
        if released["spec"][field] != pod["spec"][field] {
            patch["spec"][field] = released["spec"][field].clone();
        }
    }
    patch
}
