//! Checks whether every pod of a job fits on some node of one cluster. The scheduler calls it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use crate::{
    api::batch::{Capacity, Node, PodSet, Resources},
    kubernetes::{quantity::Quantity, resources::PODS},
};

/// A cluster's nodes, and what is free on each once admitted jobs have their pods.
#[derive(Debug, Clone, Default)]
pub struct FreeCapacity {
    nodes: Vec<(Arc<Node>, Resources)>,
}

/// Where a job's pods would go: for the position of each node that it uses, what would be left
/// free.
#[derive(Debug, Default)]
pub struct Assignment(HashMap<usize, Resources>);

/// Why a job does not fit. Later variants are closer to fitting.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum FitFailure {
    /// With the labels that the pods must share.
    NoNode(Vec<String>),
    Short {
        most_free: Quantity,
        resource: String,
        wanted: Quantity,
    },
    TooFew {
        assigned: u32,
        wanted: u32,
        request: String,
    },
}

impl FitFailure {
    pub fn explain(&self, cluster: &str) -> String {
        match self {
            Self::NoNode(labels) if !labels.is_empty() => format!(
                "no ready node of {cluster} has the topology label {} and matches its node selector, affinity and tolerations",
                labels.join(" and ")
            ),
            Self::NoNode(_) => format!(
                "no ready node of {cluster} matches its node selector, affinity and tolerations"
            ),
            Self::Short {
                most_free,
                resource,
                wanted,
            } => {
                format!(
                    "needs {wanted} {resource} on one node; the most free is {most_free}, on {cluster}"
                )
            }
            Self::TooFew {
                assigned,
                wanted,
                request,
            } => {
                format!(
                    "needs {wanted} pods with {request} each; the most that fit is {assigned}, on {cluster}"
                )
            }
        }
    }
}

impl FreeCapacity {
    /// The capacity once the jobs that `is_leaving` selects, by their pods' label, are gone.
    pub fn new(capacity: &Capacity, is_leaving: impl Fn(&str) -> bool) -> Self {
        let free_on = |node: &Arc<Node>| {
            let mut free = node.free.clone();
            for (_, usage) in node.jobs.iter().filter(|(job, _)| is_leaving(job)) {
                free.add(&usage.used, 1);
            }
            (node.clone(), free)
        };
        Self {
            nodes: capacity.nodes.values().map(free_on).collect(),
        }
    }

    /// The answer is exact for one pod set. Several are assigned one after another, the most
    /// constrained and largest first.
    pub fn fit(&self, sets: &[PodSet]) -> Result<Assignment, FitFailure> {
        self.fit_with(sets, |_, _| {})
    }

    /// For each set, a node for each of its pods.
    pub fn nodes_for(&self, sets: &[PodSet]) -> Result<Vec<Vec<&Node>>, FitFailure> {
        let mut nodes = vec![Vec::new(); sets.len()];
        self.fit_with(sets, |set, (node, pods)| {
            nodes[set].extend(std::iter::repeat_n(&*self.nodes[node].0, pods as usize));
        })?;
        Ok(nodes)
    }

    fn fit_with(
        &self,
        sets: &[PodSet],
        mut placed: impl FnMut(usize, (usize, u32)),
    ) -> Result<Assignment, FitFailure> {
        let mut assignment = Assignment::default();
        for (position, set) in self.in_order(sets) {
            let places = self.assign(set, set.count, &mut assignment);
            let assigned = places.iter().map(|(_, pods)| pods).sum();
            if assigned < set.count {
                return Err(self.fit_failure(set, assigned));
            }
            places.into_iter().for_each(|place| placed(position, place));
        }
        Ok(assignment)
    }

    pub fn take(&mut self, assignment: Assignment) {
        for (node, left) in assignment.0 {
            self.nodes[node].1 = left;
        }
    }

    /// Reserves capacity for an admitted job, as far as there is any. The capacity report already
    /// counts `shown` of its pods.
    pub fn reserve(&mut self, sets: &[PodSet], shown: u32) {
        // With several sets it is not known which set those pods belong to, so all are counted
        // again.
        let shown = if sets.len() == 1 { shown } else { 0 };
        let mut assignment = Assignment::default();
        for (_, set) in self.in_order(sets) {
            self.assign(set, set.count.saturating_sub(shown), &mut assignment);
        }
        self.take(assignment);
    }

    fn in_order<'a>(&self, sets: &'a [PodSet]) -> Vec<(usize, &'a PodSet)> {
        let mut sets: Vec<_> = sets.iter().enumerate().collect();
        if sets.len() > 1 {
            sets.sort_by_cached_key(|(_, set)| {
                let places = self
                    .usable(set)
                    .map(|node| self.nodes[node].1.times(&set.request));
                (
                    places.fold(0, u32::saturating_add),
                    Reverse(set.request.get("cpu")),
                )
            });
        }
        sets
    }

    fn usable(&self, set: &PodSet) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|node| set.constraints.allow(&self.nodes[*node].0))
    }

    /// Returns how many of the `wanted` pods it assigned to each node.
    fn assign(&self, set: &PodSet, wanted: u32, assignment: &mut Assignment) -> Vec<(usize, u32)> {
        let keys = &set.constraints.together_by;
        let places = if keys.is_empty() {
            self.places(set, wanted, self.usable(set), assignment)
        } else {
            let mut domains: BTreeMap<Vec<_>, Vec<usize>> = BTreeMap::new();
            for node in self.usable(set) {
                let labels = &self.nodes[node].0.labels;
                domains
                    .entry(keys.iter().map(|key| labels.get(key)).collect())
                    .or_default()
                    .push(node);
            }
            let each = domains
                .into_values()
                .map(|nodes| self.places(set, wanted, nodes.into_iter(), assignment));
            each.max_by_key(|places| places.iter().map(|(_, pods)| pods).sum::<u32>())
                .unwrap_or_default()
        };
        for (node, pods) in &places {
            let left = assignment
                .0
                .entry(*node)
                .or_insert_with(|| self.nodes[*node].1.clone());
            left.add(&set.request, -i64::from(*pods));
        }
        places
    }

    /// How many pods each node takes.
    fn places(
        &self,
        set: &PodSet,
        mut wanted: u32,
        nodes: impl Iterator<Item = usize>,
        assignment: &Assignment,
    ) -> Vec<(usize, u32)> {
        let (mut places, mut taken) = (Vec::new(), HashSet::new());
        for position in nodes {
            if wanted == 0 {
                break;
            }
            let (node, free) = &self.nodes[position];
            let mut pods = assignment
                .0
                .get(&position)
                .unwrap_or(free)
                .times(&set.request)
                .min(wanted);
            let keys = set.constraints.apart_by.iter();
            let domains = keys.filter_map(|key| node.labels.get_key_value(key));
            for domain in domains.clone() {
                pods = pods.min(u32::from(!taken.contains(&domain)));
            }
            if pods > 0 {
                taken.extend(domains);
                places.push((position, pods));
                wanted -= pods;
            }
        }
        places
    }

    fn fit_failure(&self, set: &PodSet, assigned: u32) -> FitFailure {
        let usable: Vec<_> = self.usable(set).map(|node| &self.nodes[node].1).collect();
        if usable.is_empty() {
            return FitFailure::NoNode(set.constraints.together_by.clone());
        }
        // A shortage of an extended resource, such as a GPU, is more useful to report than one of
        // CPU.
        let mut requests: Vec<_> = set.request.iter().collect();
        requests.sort_by_key(|(name, _)| !name.contains('/'));
        let short = requests.iter().find_map(|&(resource, wanted)| {
            let most_free = usable.iter().map(|free| free.get(resource)).max()?;
            (most_free < wanted).then(|| FitFailure::Short {
                most_free,
                resource: resource.into(),
                wanted,
            })
        });
        short.unwrap_or_else(|| {
            let mut request = set.request.clone();
            request.set(PODS, Quantity::ZERO);
            FitFailure::TooFew {
                assigned,
                wanted: set.count,
                request: match request.without_zeros().to_string() {
                    nothing if nothing.is_empty() => "no requests".into(),
                    listed => listed,
                },
            }
        })
    }
}
