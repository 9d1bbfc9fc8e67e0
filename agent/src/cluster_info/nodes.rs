//! Watches the nodes, and sums their capacity and allocatable resources. The monitor and the
//! capacity reporter share this watch.

use std::{collections::BTreeMap, convert::Infallible};

use roadstead_model::{api::batch::Node, kubernetes::quantity::Quantity};
use serde_json::Value;

use crate::kubernetes::{
    Query,
    informer::{CachedSummary, Informer},
};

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
    resources: Resources,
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

pub async fn follow(informer: &Informer, publish: impl Fn(Resources)) -> Infallible {
    super::follow::follow::<NodeSummary>(informer, query(), |nodes| {
        publish(sum(nodes.iter().map(|node| &node.resources)))
    })
    .await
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

fn sum<'a>(nodes: impl Iterator<Item = &'a Resources>) -> Resources {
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
