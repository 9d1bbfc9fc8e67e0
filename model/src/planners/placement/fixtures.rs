//! Clusters and fleets for the tests of the placement and rollout planners.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Fleet;
use crate::api::{
    cluster::ManagedCluster,
    placement::{ClusterSetSpec, DEFAULT_SET, GLOBAL_SET},
};

pub fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_700_000_000 + second).unwrap()
}

/// A cluster that has been reachable since `at(0)`.
pub fn cluster(name: &str, labels: Value) -> ManagedCluster {
    let mut cluster: ManagedCluster = typed(json!({"metadata": {"name": name, "labels": labels}}));
    set_reachable(&mut cluster, true, at(0));
    cluster
}

pub fn set_reachable(cluster: &mut ManagedCluster, reachable: bool, since: Timestamp) {
    let (state, status) = if reachable {
        ("Healthy", "True")
    } else {
        ("Unknown", "Unknown")
    };
    cluster.status.health = typed(json!({"state": state, "since": since}));
    cluster.status.conditions = typed(json!([
        {"type": "ManagedClusterJoined", "status": "True"},
        {"type": "ManagedClusterConditionAvailable", "status": status, "lastTransitionTime": since},
    ]));
}

/// The built-in sets, with `global` bound to the namespace `team`.
pub fn fleet(clusters: impl IntoIterator<Item = ManagedCluster>) -> Fleet {
    let built_in = |name: &str| (name.to_owned(), ClusterSetSpec::built_in(name).unwrap());
    Fleet {
        clusters: clusters
            .into_iter()
            .map(|c| (c.metadata.name.clone(), Arc::new(c)))
            .collect(),
        sets: [GLOBAL_SET, DEFAULT_SET].map(built_in).into(),
        bindings: [("team".into(), [GLOBAL_SET.into()].into())].into(),
        binding_settings: BTreeMap::new(),
        scores: BTreeMap::new(),
        ..Fleet::default()
    }
}
