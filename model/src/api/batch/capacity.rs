//! A cluster's free capacity, which its agent reports and the queue planner reads. It is never
//! stored.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{JOB_LABEL, KindName, Resources, pod_request};
use crate::kubernetes::{
    manifest::{items, text},
    meta::{Labels, is_default},
};

/// Every new node has this taint until a controller has seen that it is ready.
const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// A node that can take pods.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Node {
    pub name: String,
    pub labels: Labels,
    /// Only the taints that prevent scheduling.
    #[serde(skip_serializing_if = "is_default")]
    pub taints: Vec<NodeTaint>,
    pub free: Resources,
    /// The pods of queued jobs, by the value of their label.
    #[serde(skip_serializing_if = "is_default")]
    pub jobs: BTreeMap<String, JobUsage>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeTaint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// One job's pods on one node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobUsage {
    /// The pods that run or have succeeded. A failed pod does not count, since it may yet be
    /// replaced.
    pub pods: u32,
    pub used: Resources,
}

/// The resources that one pod takes from its node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodUsage {
    pub uid: String,
    pub node: String,
    job: String,
    request: Resources,
    failed: bool,
}

impl PodUsage {
    pub fn of(pod: &Value) -> Self {
        let phase = text(&pod["status"]["phase"]);
        Self {
            uid: text(&pod["metadata"]["uid"]).into(),
            node: text(&pod["spec"]["nodeName"]).into(),
            job: text(&pod["metadata"]["labels"][JOB_LABEL]).into(),
            request: match phase {
                "Succeeded" | "Failed" => Resources::default(),
                // The API server has checked its quantities.
                _ => pod_request(&pod["spec"]).unwrap_or_default(),
            },
            failed: phase == "Failed",
        }
    }
}

impl Node {
    /// The node as if it had no pods. One that is cordoned or not ready gets the taint that says
    /// so.
    pub fn of(node: &Value) -> Self {
        let mut conditions = items(&node["status"]["conditions"]).iter();
        let is_ready = conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
        let listed = items(&node["spec"]["taints"]).iter();
        let mut taints: Vec<_> = listed
            .filter_map(|taint| NodeTaint::deserialize(taint).ok())
            .filter(|taint| taint.effect != "PreferNoSchedule" && taint.key != NOT_READY)
            .collect();
        let is_cordoned = node["spec"]["unschedulable"] == true;
        for (applies, key) in [
            (!is_ready, NOT_READY),
            (is_cordoned, "node.kubernetes.io/unschedulable"),
        ] {
            taints.extend(applies.then(|| NodeTaint {
                key: key.into(),
                value: String::new(),
                effect: "NoSchedule".into(),
            }));
        }
        Self {
            name: text(&node["metadata"]["name"]).into(),
            labels: Labels::deserialize(&node["metadata"]["labels"]).unwrap_or_default(),
            taints,
            free: Resources::read(&node["status"]["allocatable"]).unwrap_or_default(),
            jobs: BTreeMap::new(),
        }
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        /// A string, a quantity or a job's totals, and its place in a map.
        const ENTRY: usize = 96;
        /// A map allocates room for eleven entries at once.
        const MAP: usize = 640;
        let resources =
            |it: &Resources| MAP + it.iter().map(|(name, _)| ENTRY + name.len()).sum::<usize>();
        let labels = self
            .labels
            .iter()
            .map(|(key, value)| key.len() + value.len());
        let taints = (self.taints.iter()).map(|it| it.key.len() + it.value.len() + it.effect.len());
        let jobs = (self.jobs.iter()).map(|(id, job)| id.len() + resources(&job.used));
        let entries: usize = labels.chain(taints).chain(jobs).map(|it| ENTRY + it).sum();
        MAP + 2 * self.name.len() + resources(&self.free) + entries
    }

    pub fn add_pod(&mut self, pod: &PodUsage) {
        for (name, amount) in pod.request.iter() {
            // Pods that bypass the scheduler can take more than there is.
            self.free
                .set(name, (self.free.get(name) - amount).max(0.into()));
        }
        if !pod.job.is_empty() && !pod.failed {
            let usage = self.jobs.entry(pod.job.clone()).or_default();
            usage.pods += 1;
            usage.used.add(&pod.request, 1);
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Capacity {
    pub nodes: BTreeMap<String, Arc<Node>>,
    /// Whether the cluster serves each kind that the hub asked about, as a namespaced one.
    pub kinds: BTreeMap<KindName, bool>,
    /// Why the agent cannot watch nodes and pods, if it cannot.
    pub unavailable_reason: Option<String>,
    /// The agent can hold a job's pods at a scheduling gate.
    pub gates_pods: bool,
}

/// The hub's request for capacity reports. It replaces the previous request.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct CapacityWatch {
    /// Zero ends the watch. Any other new value means that the hub has forgotten all nodes.
    pub epoch: u64,
    pub kinds: Vec<KindName>,
}

/// What has changed since the previous report of the same epoch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CapacityReport {
    pub epoch: u64,
    pub nodes: Vec<Node>,
    pub gone: Vec<String>,
    /// Every report lists all the kinds, not only those that changed.
    pub kinds: Vec<(KindName, bool)>,
    #[serde(rename = "blind")]
    pub unavailable_reason: Option<String>,
    #[serde(rename = "gatesPods")]
    pub gates_pods: bool,
    /// More chunks of the same snapshot follow.
    pub more: bool,
}

impl Capacity {
    /// The nodes with their pods on them.
    pub fn of<'a>(
        nodes: impl Iterator<Item = &'a Node>,
        pods: impl Iterator<Item = &'a PodUsage>,
    ) -> Self {
        let mut nodes: HashMap<_, _> = nodes.map(|it| (it.name.as_str(), it.clone())).collect();
        for pod in pods {
            if let Some(node) = nodes.get_mut(pod.node.as_str()) {
                node.add_pod(pod);
            }
        }
        Self {
            nodes: (nodes
                .into_iter()
                .map(|(name, node)| (name.into(), Arc::new(node))))
            .collect(),
            ..Self::default()
        }
    }

    /// The reports that turn `before` into `self`, in chunks of bounded size. There is at least
    /// one.
    pub fn reports_since(&self, before: &Self, epoch: u64) -> Vec<CapacityReport> {
        const MAX_NODES_PER_REPORT: usize = 100;
        let changed = self
            .nodes
            .values()
            .filter(|node| before.nodes.get(&node.name) != Some(node));
        let changed: Vec<_> = changed.map(|node| Node::clone(node)).collect();
        let chunk = |nodes: &[Node]| CapacityReport {
            epoch,
            nodes: nodes.to_vec(),
            gone: Vec::new(),
            kinds: self.kinds.clone().into_iter().collect(),
            unavailable_reason: self.unavailable_reason.clone(),
            gates_pods: self.gates_pods,
            more: true,
        };
        let mut reports: Vec<_> = changed.chunks(MAX_NODES_PER_REPORT).map(chunk).collect();
        let mut last = reports.pop().unwrap_or_else(|| chunk(&[]));
        last.gone = before
            .nodes
            .keys()
            .filter(|name| !self.nodes.contains_key(*name))
            .cloned()
            .collect();
        last.more = false;
        reports.push(last);
        reports
    }

    pub fn apply(&mut self, report: CapacityReport) {
        for name in &report.gone {
            self.nodes.remove(name);
        }
        self.nodes.extend(
            report
                .nodes
                .into_iter()
                .map(|node| (node.name.clone(), Arc::new(node))),
        );
        self.kinds = report.kinds.into_iter().collect();
        self.unavailable_reason = report.unavailable_reason;
        self.gates_pods = report.gates_pods;
    }
}
