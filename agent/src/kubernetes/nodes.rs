//! The agent's one watch on nodes, and its watch on the pods that are bound to them. The cluster's
//! monitor, the capacity reporter and batch jobs' gangs share them.

use std::collections::{BTreeMap, HashMap};

use roadstead_model::{
    api::batch::{Capacity, Node, PodUsage},
    kubernetes::quantity::Quantity,
};
use serde_json::Value;

use super::{
    Query,
    informer::{CachedSummary, Criticality, Informer, SummaryWatch},
};
use crate::wake::Wake;

type Amounts = BTreeMap<String, Quantity>;

/// The resources of one node, or their sum over all nodes.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Resources {
    pub capacity: Amounts,
    pub allocatable: Amounts,
}

/// What the agent's one watch on nodes keeps of each.
#[derive(Debug, PartialEq)]
pub struct NodeSummary {
    /// For the cluster's totals.
    pub resources: Resources,
    /// For the capacity reports that batch queues use. No pod's request has been subtracted.
    pub node: Node,
}

impl CachedSummary for NodeSummary {
    fn of(node: &Value) -> Self {
        Self {
            resources: of_node(node),
            node: Node::of(node),
        }
    }
}

pub fn query() -> Query {
    Query::core("nodes", "Node", "")
}

impl CachedSummary for PodUsage {
    fn of(pod: &Value) -> Self {
        PodUsage::of(pod)
    }
}

pub struct CapacityWatches {
    nodes: SummaryWatch<NodeSummary>,
    pods: SummaryWatch<PodUsage>,
}

impl CapacityWatches {
    pub fn open(informer: &Informer, wake: &Wake) -> Self {
        let bound = Query {
            field_selector: "spec.nodeName!=".into(),
            ..Query::core("pods", "Pod", "")
        };
        Self {
            nodes: informer.follow_summaries(query(), Criticality::Required, wake),
            pods: informer.follow_summaries(bound, Criticality::Required, wake),
        }
    }

    /// `None` until both watches have listed. `also` are bound pods that the watch may not show yet.
    pub fn capacity<'a>(
        &self,
        also: impl Iterator<Item = &'a PodUsage>,
    ) -> Option<Result<Capacity, String>> {
        let (nodes, pods) = match (self.nodes.listed()?, self.pods.listed()?) {
            (Ok(nodes), Ok(pods)) => (nodes, pods),
            (Err(why), _) | (_, Err(why)) => return Some(Err(why)),
        };
        let mut unseen: HashMap<_, _> = also.map(|it| (it.uid.as_str(), it)).collect();
        if !unseen.is_empty() {
            pods.iter()
                .for_each(|pod| _ = unseen.remove(pod.uid.as_str()));
        }
        let pods = pods.iter().map(|it| &**it).chain(unseen.values().copied());
        Some(Ok(Capacity::of(nodes.iter().map(|it| &it.node), pods)))
    }
}

pub fn printed(amounts: &Amounts) -> BTreeMap<String, String> {
    let print = |(name, amount): (&String, &Quantity)| (name.clone(), amount.to_string());
    amounts.iter().map(print).collect()
}

fn of_node(node: &Value) -> Resources {
    // The API server has checked the syntax, so only an amount past 2^63 is left out.
    let parsed = |field: &str| {
        let amounts = node["status"][field].as_object().into_iter().flatten();
        amounts
            .filter_map(|(name, amount)| Some((name.clone(), amount.as_str()?.parse().ok()?)))
            .collect()
    };
    Resources {
        capacity: parsed("capacity"),
        allocatable: match node["spec"]["unschedulable"] == true {
            true => Amounts::new(),
            false => parsed("allocatable"),
        },
    }
}

pub fn sum<'a>(nodes: impl Iterator<Item = &'a Resources>) -> Resources {
    let add = |total: &mut Amounts, amounts: &Amounts| {
        for (name, amount) in amounts {
            let entry = total.entry(name.clone()).or_default();
            *entry = *entry + *amount;
        }
    };
    let mut total = Resources::default();
    for node in nodes {
        add(&mut total.capacity, &node.capacity);
        add(&mut total.allocatable, &node.allocatable);
    }
    total
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cordoned_node_has_capacity_and_nothing_to_allocate() {
        let status = json!({
            "capacity": {"cpu": "4", "memory": "16Gi"},
            "allocatable": {"cpu": "3900m", "memory": "15Gi"},
        });
        let node = |unschedulable| {
            of_node(&json!({"spec": {"unschedulable": unschedulable}, "status": status}))
        };
        let total = sum([node(false), node(false), node(true)].iter());
        assert_eq!(
            json!(printed(&total.capacity)),
            json!({"cpu": "12", "memory": "48Gi"})
        );
        assert_eq!(
            json!(printed(&total.allocatable)),
            json!({"cpu": "7800m", "memory": "30Gi"})
        );
    }
}
