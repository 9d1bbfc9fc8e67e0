//! Queue, and the rules that choose a wrapper's queue.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CohortSpec, FlavorQuota, QUEUE_LABEL, Resources, doubled};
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
    /// Separate quotas for kinds of node. A job gets the first flavor that fits.
    #[serde(skip_serializing_if = "is_default")]
    pub flavors: Vec<FlavorQuota>,
    /// Queues in one cohort lend each other the quota that they do not use.
    #[serde(skip_serializing_if = "is_default")]
    pub cohort: String,
    /// The most that it may use beyond `quota`. A resource that is not listed has no such limit.
    #[serde(skip_serializing_if = "is_default")]
    pub borrowing_limit: Resources,
    /// The most of `quota` that others may use. A resource that is not listed is lent in full.
    #[serde(skip_serializing_if = "is_default")]
    pub lending_limit: Resources,
    /// Its weight when the cohort's idle quota is shared out. 1 by default.
    #[serde(skip_serializing_if = "is_default")]
    pub weight: Option<f64>,
    /// Which borrowing jobs of other queues it preempts, to get its quota or its share back: Any (the
    /// default), LowerPriority or Never.
    #[serde(skip_serializing_if = "is_default")]
    pub reclaim: Reclaim,
    /// The highest priority that a tenant's job gets. 100 by default.
    #[serde(skip_serializing_if = "is_default")]
    pub max_priority: Option<i32>,
    /// The WorkloadPriorityClasses that its jobs may use, even above `maxPriority`.
    #[serde(skip_serializing_if = "is_default")]
    pub priority_classes: Vec<String>,
    /// As `NAMESPACE/NAME`: other names for it in Kueue's label, for that namespace's jobs.
    #[serde(skip_serializing_if = "is_default")]
    pub local_queues: Vec<String>,
    /// The namespaces that may use it. `*` lets any namespace ask for it by label.
    #[serde(skip_serializing_if = "is_default")]
    pub namespaces: Vec<String>,
    /// The clusters that it may use: those that pass every test here.
    #[serde(skip_serializing_if = "is_default")]
    pub clusters: QueueClusters,
    /// BestEffort (the default) is fair among users, and skips a job that does not fit. Strict goes by
    /// priority and age, and waits for it.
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Reclaim {
    #[default]
    Any,
    LowerPriority,
    Never,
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
    /// The part of `used` that is counted against each flavor.
    #[serde(skip_serializing_if = "is_default")]
    pub flavors: BTreeMap<String, Resources>,
    /// The part of `used` that is beyond its own quota.
    #[serde(skip_serializing_if = "is_default")]
    pub borrowed: Resources,
    /// The most that it borrows of any resource, in thousandths of its cohort's, over its weight.
    #[serde(skip_serializing_if = "is_default")]
    pub share: i64,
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

    /// The fields that a queue has in common with a cohort.
    pub fn as_member(&self) -> CohortSpec {
        CohortSpec {
            parent: self.cohort.clone(),
            quota: self.quota.clone(),
            borrowing_limit: self.borrowing_limit.clone(),
            lending_limit: self.lending_limit.clone(),
            flavors: self.flavors.clone(),
            weight: self.weight,
        }
    }

    /// Its own quota on all flavors together.
    pub fn total_quota(&self) -> Resources {
        let mut total = Resources::default();
        for (name, amount) in self.flavors.iter().flat_map(|it| it.quota.iter()) {
            total.set(name, total.get(name) + amount);
        }
        for (name, amount) in self.quota.iter() {
            total.set(name, total.find(name).map_or(amount, |it| it.min(amount)));
        }
        total
    }

    pub fn users(&self) -> QueueNamespaces {
        QueueNamespaces {
            namespaces: self.namespaces.clone(),
            local_queues: self.local_queues.clone(),
        }
    }

    pub fn max_priority(&self) -> i32 {
        self.max_priority.unwrap_or(100)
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
    /// By `NAMESPACE/NAME`.
    local_queues: HashMap<String, String>,
}

/// Who uses a queue, for a reader that does not need the rest of the [`QueueSpec`], or cannot read it.
#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueNamespaces {
    pub namespaces: Vec<String>,
    pub local_queues: Vec<String>,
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
    pub fn new(queues: impl IntoIterator<Item = (String, QueueNamespaces)>) -> Self {
        let mut directory = Self::default();
        for (
            queue,
            QueueNamespaces {
                namespaces,
                local_queues,
            },
        ) in queues
        {
            for local in local_queues {
                directory
                    .local_queues
                    .entry(local)
                    .or_insert_with(|| queue.clone());
            }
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
        let local = |name: &str| self.local_queues.get(&format!("{namespace}/{name}"));
        let foreign: Vec<_> = (kueue.map(|(key, name)| (key, local(name).unwrap_or(name))))
            .chain(labels.iter().filter(|(key, _)| is_mcad(key)))
            .collect();
        // In MCAD, `default` stands for the trees that a wrapper has no place in.
        let mapped = foreign.iter().find(|(key, queue)| {
            self.admits(queue, namespace) && (*queue != DEFAULT_QUEUE || !is_mcad(key))
        });
        let asked = labels.get(QUEUE_LABEL).or(mapped.map(|(_, queue)| *queue));
        // Kueue sends a job with no label to the LocalQueue named `default`.
        let name = asked
            .or_else(|| local(DEFAULT_QUEUE))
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
