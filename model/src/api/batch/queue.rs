//! Queue, and the rules that choose a wrapper's queue.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{QUEUE_LABEL, Resources, doubled};
use crate::{
    api::{
        cluster::{ManagedCluster, TaintEffect},
        placement::{ClaimQuery, ClusterSetSpec, LabelQuery, taints},
        tenant::Allowance,
        work::Executor,
    },
    kubernetes::meta::{Labels, is_default},
};

/// For the namespaces that no other queue lists. The hub makes it when a job first needs it.
pub const DEFAULT_QUEUE: &str = "default";
pub const KUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
/// MCAD names such a label after a quota tree, and its samples all begin so.
const MCAD_LABEL_PREFIXES: [&str; 2] = ["quota_", "quota-"];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueSpec {
    /// The most that its jobs may hold at once, on all clusters together. A resource that is not
    /// listed is not limited.
    #[serde(skip_serializing_if = "is_default")]
    pub quota: Resources,
    /// The namespaces that may use it. `*` lets any namespace ask for it by label.
    #[serde(skip_serializing_if = "is_default")]
    pub namespaces: Vec<String>,
    /// The clusters that it may use: those that pass every test here.
    #[serde(skip_serializing_if = "is_default")]
    pub clusters: QueueClusters,
    /// BestEffort (the default) skips a job that does not fit. Strict waits for it.
    #[serde(skip_serializing_if = "is_default")]
    pub order: Order,
    /// Never (the default), or LowerPriority.
    #[serde(skip_serializing_if = "is_default")]
    pub preemption: Preemption,
    /// Admits no more jobs. Those that are running continue.
    #[serde(skip_serializing_if = "is_default")]
    pub hold: bool,
    /// Creates a job's namespace on its cluster if it is missing.
    #[serde(skip_serializing_if = "is_default")]
    pub create_namespace: bool,
    /// Whose rights a job's objects are created with. A service account with no namespace is the
    /// one in the job's namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub executor: Option<Executor>,
    /// What a tenant's jobs may hold, beyond the default rules.
    #[serde(skip_serializing_if = "is_default")]
    pub allow: Allowance,
    /// How long an admitted job has to get its pods running, unless it says. 300 by default.
    #[serde(skip_serializing_if = "is_default")]
    pub start_deadline_seconds: Option<u32>,
    /// How long a job may be skipped before capacity is reserved for it. 600 by default.
    #[serde(skip_serializing_if = "is_default")]
    pub reserve_after_seconds: Option<u32>,
    /// Asks the cluster's autoscaler for capacity before each job starts.
    #[serde(skip_serializing_if = "is_default")]
    pub provisioning: Option<Provisioning>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueClusters {
    /// One of these.
    #[serde(skip_serializing_if = "is_default")]
    pub names: Vec<String>,
    /// A member of one of these ManagedClusterSets.
    #[serde(skip_serializing_if = "is_default")]
    pub cluster_sets: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub label_selector: LabelQuery,
    #[serde(skip_serializing_if = "is_default")]
    pub claim_selector: ClaimQuery,
    /// Chosen by this Placement, as `NAMESPACE/NAME`. Its tolerations then apply.
    #[serde(skip_serializing_if = "is_default")]
    pub placement: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Order {
    #[default]
    BestEffort,
    Strict,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Preemption {
    #[default]
    Never,
    LowerPriority,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Provisioning {
    /// Such as `best-effort-atomic-scale-up.autoscaling.x-k8s.io`.
    pub class_name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub parameters: Labels,
    /// How often a failed request is made again. 3 by default.
    #[serde(skip_serializing_if = "is_default")]
    pub retries: Option<u32>,
    /// The first wait, which then doubles. 60 by default.
    #[serde(skip_serializing_if = "is_default")]
    pub backoff_seconds: Option<u32>,
    /// 1800 by default.
    #[serde(skip_serializing_if = "is_default")]
    pub max_backoff_seconds: Option<u32>,
    /// A request that has no result by then counts as failed. 1800 by default.
    #[serde(skip_serializing_if = "is_default")]
    pub deadline_seconds: Option<u32>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueStatus {
    /// The quota that its jobs hold.
    pub used: Resources,
    /// How many jobs hold quota.
    pub admitted: usize,
    /// How many jobs are waiting.
    pub waiting: usize,
    /// How many clusters it may use.
    pub clusters: usize,
}

impl QueueSpec {
    pub fn built_in() -> Self {
        Self {
            create_namespace: true,
            ..Self::default()
        }
    }

    /// Whether the queue's jobs may use all its clusters. Only `default` takes jobs without listing
    /// their namespace, and such a job is limited to the clusters that `tenancy` allows.
    pub fn grants_clusters(&self) -> bool {
        !self.namespaces.is_empty()
    }

    pub(crate) fn start_deadline(&self) -> u32 {
        self.start_deadline_seconds.unwrap_or(300)
    }

    pub(crate) fn reserve_after(&self) -> u32 {
        self.reserve_after_seconds.unwrap_or(600)
    }
}

impl QueueClusters {
    /// `placed` says whether the Placement, if one is named, has chosen the cluster. `sets` has
    /// every set that grants anything, the built-in ones included.
    pub fn allow(
        &self,
        cluster: &ManagedCluster,
        sets: &BTreeMap<String, ClusterSetSpec>,
        placed: bool,
    ) -> bool {
        let (name, labels) = (&cluster.metadata.name, &cluster.metadata.labels);
        let is_member = |set: &String| sets.get(set).is_some_and(|spec| spec.contains(set, labels));
        // An unreachable cluster stays in the queue, so that a waiting job's status can name it.
        let is_tainted = cluster.spec.taints.iter().any(|taint| {
            taint.effect != TaintEffect::PreferNoSelect
                && ![taints::UNREACHABLE, taints::UNAVAILABLE].contains(&taint.key.as_str())
        });
        (self.names.is_empty() || self.names.contains(name))
            && (self.cluster_sets.is_empty() || self.cluster_sets.iter().any(is_member))
            && self.label_selector.matches(labels)
            && self.claim_selector.mismatch(cluster).is_none()
            && if self.placement.is_empty() {
                !is_tainted
            } else {
                placed
            }
    }
}

impl Provisioning {
    /// How long to wait after so many failures, or `None` when no retry is left.
    pub(crate) fn backoff(&self, failures: u32) -> Option<u32> {
        let (first, max) = (
            self.backoff_seconds.unwrap_or(60),
            self.max_backoff_seconds.unwrap_or(1800),
        );
        (failures <= self.retries.unwrap_or(3)).then(|| doubled(first, failures, max))
    }

    pub(crate) fn deadline(&self) -> u32 {
        self.deadline_seconds.unwrap_or(1800)
    }
}

/// Which namespace may use which queue.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct QueueDirectory {
    namespaces: HashMap<String, Vec<String>>,
    /// For each namespace, the first queue by name that lists it, the default queue aside.
    default_queues: HashMap<String, String>,
}

/// One field of a [`QueueSpec`], for a reader that does not need the rest, or cannot read it.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct QueueNamespaces {
    pub namespaces: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Choice {
    /// The queue, or why the wrapper is in none.
    pub queue: Result<String, String>,
    /// Kueue's and MCAD's queue labels that were present but not used.
    pub ignored: Vec<String>,
}

impl QueueDirectory {
    /// From each queue's name and namespaces, in name order.
    pub fn new(queues: impl IntoIterator<Item = (String, Vec<String>)>) -> Self {
        let mut directory = Self::default();
        for (queue, namespaces) in queues {
            for namespace in namespaces.iter().filter(|_| queue != DEFAULT_QUEUE) {
                directory
                    .default_queues
                    .entry(namespace.clone())
                    .or_insert_with(|| queue.clone());
            }
            directory.namespaces.insert(queue, namespaces);
        }
        directory
    }

    fn admits(&self, queue: &str, namespace: &str) -> bool {
        match self.namespaces.get(queue).map_or(&[][..], Vec::as_slice) {
            [] => queue == DEFAULT_QUEUE && !self.default_queues.contains_key(namespace),
            listed => listed.iter().any(|name| name == namespace || name == "*"),
        }
    }

    pub fn choose(&self, namespace: &str, labels: &Labels) -> Choice {
        let is_mcad = |key: &str| MCAD_LABEL_PREFIXES.iter().any(|it| key.starts_with(it));
        let kueue = labels.get_key_value(KUEUE_LABEL).into_iter();
        let foreign: Vec<_> = kueue
            .chain(labels.iter().filter(|(key, _)| is_mcad(key)))
            .collect();
        // In MCAD, `default` stands for the trees that a wrapper has no place in.
        let mapped = foreign.iter().find(|(key, queue)| {
            self.admits(queue, namespace) && (*queue != DEFAULT_QUEUE || !is_mcad(key))
        });
        let asked = labels.get(QUEUE_LABEL).or(mapped.map(|(_, queue)| *queue));
        let name = asked
            .or(self.default_queues.get(namespace))
            .map_or(DEFAULT_QUEUE, String::as_str);
        let queue = if self.admits(name, namespace) {
            Ok(name.to_owned())
        } else if name == DEFAULT_QUEUE || self.namespaces.contains_key(name) {
            Err(format!("namespace {namespace} may not use queue {name}"))
        } else {
            Err(format!("there is no queue named {name}"))
        };
        let ignored = foreign.iter().filter(|(_, value)| *value != name);
        Choice {
            ignored: ignored.map(|(key, _)| (*key).clone()).collect(),
            queue,
        }
    }
}
