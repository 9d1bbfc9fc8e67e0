//! Choices made from a real store that holds terminating and unreadable objects.

use std::sync::Arc;

use serde_json::json;

use super::*;
use crate::{
    controllers::test_hub::TestHub,
    kinds::{Bindings, ClusterSets, Clusters, cluster_set_members::BindingUse},
    store::{Key, Record, Write},
};

/// The Placement `shop/web` has chosen the clusters `a` and `b`, through the set `all`.
struct Placed {
    hub: TestHub,
    fleet: SharedSnapshot,
    decider: PlacementDecider,
}

impl Placed {
    async fn new() -> Self {
        let hub = TestHub::start().await;
        hub.joined_cluster("a").await;
        hub.joined_cluster("b").await;
        let selector = json!({"selectorType": "LabelSelector", "labelSelector": {}});
        hub.create::<ClusterSets>("", "all", json!({"clusterSelector": selector}))
            .await;
        hub.create::<Bindings>("shop", "all", json!({"clusterSet": "all"}))
            .await;
        hub.create::<Placements>("shop", "web", json!({})).await;
        let placed = Self {
            fleet: SharedSnapshot::new(&hub.store),
            decider: PlacementDecider::new(&hub.registry),
            hub,
        };
        assert_eq!(placed.decide().await.unwrap(), ["a", "b"]);
        placed
    }

    /// The chosen clusters, or the fault that keeps a rollout from acting on the choice.
    async fn decide(&self) -> Result<Vec<String>, String> {
        let (name, snapshot) = (NamespacedName::new("shop", "web"), self.fleet.latest());
        let choice = self
            .decider
            .decide(&name, &snapshot)
            .await
            .unwrap()
            .unwrap();
        match &choice.selection.fault {
            Some(fault) => Err(fault.clone()),
            None => Ok(choice
                .selection
                .clusters()
                .map(|it| it.cluster.clone())
                .collect()),
        }
    }

    fn record(&self, key: &Key) -> Arc<Record> {
        self.hub.store.view().at(key).unwrap().clone()
    }

    /// Also checks that nothing is written, and that a new leader decides the same.
    async fn assert_waits_for(&mut self, kind: &str) {
        let revision = self.hub.store.view().revision();
        for _ in 0..2 {
            let fault = self.decide().await.unwrap_err();
            assert!(fault.contains(&format!("cannot read a {kind} ")), "{fault}");
            self.fleet = SharedSnapshot::new(&self.hub.store);
            self.decider = PlacementDecider::new(&self.hub.registry);
        }
        assert_eq!(self.hub.store.view().revision(), revision);
    }
}

#[tokio::test]
async fn an_unreadable_object_deselects_no_cluster() {
    let mut t = Placed::new().await;
    for (names, namespace, name) in [
        (Placements::NAMES, "shop", "web"),
        (Clusters::NAMES, "", "b"),
        (ClusterSets::NAMES, "", "all"),
    ] {
        let readable = t.record(&Key::new(names.resource, namespace, name));
        let unreadable = t.hub.overwrite_spec(&readable, json!("newer")).await;
        t.assert_waits_for(names.kind).await;
        let spec = readable.desired.cached_spec.clone();
        t.hub.overwrite_spec(&unreadable, spec).await;
        assert_eq!(t.decide().await.unwrap(), ["a", "b"]);
    }
    let decision = t.record(&Key::new(Decisions::RESOURCE, "shop", "web-decision-1"));
    t.hub.overwrite_status(&decision, json!("newer")).await;
    t.assert_waits_for(Decisions::NAMES.kind).await;
}

#[tokio::test]
async fn an_unreadable_object_that_a_placement_does_not_use_does_not_stop_it() {
    let t = Placed::new().await;
    let other = t.hub.create::<ClusterSets>("", "other", json!({})).await;
    t.hub.overwrite_spec(&other, json!("newer")).await;
    t.hub.joined_cluster("c").await;
    assert_eq!(t.decide().await.unwrap(), ["a", "b", "c"]);
}

#[tokio::test]
async fn a_terminating_binding_keeps_its_clusters_chosen_and_admits_no_job() {
    let t = Placed::new().await;
    let admits_jobs = || {
        let bindings = t
            .fleet
            .latest()
            .cluster_sets
            .bindings(BindingUse::JobAdmission);
        bindings.contains_key("shop")
    };
    assert!(admits_jobs());

    let key = Key::new(Bindings::RESOURCE, "shop", "all");
    let finalizer = "example.com/wait";
    let write = Write::metadata(&t.record(&key), |meta| {
        meta.finalizers.push(finalizer.into())
    });
    t.hub
        .registry
        .delete(&*t.hub.write(write).await)
        .await
        .unwrap();
    assert!(t.record(&key).meta().deletion_timestamp.is_some());
    assert_eq!(t.decide().await.unwrap(), ["a", "b"]);
    assert!(!admits_jobs());

    t.hub
        .registry
        .remove_finalizer(&t.record(&key), finalizer)
        .await
        .unwrap();
    assert!(
        t.decide()
            .await
            .unwrap_err()
            .contains("No ManagedClusterSet is bound")
    );
}

#[tokio::test]
async fn an_unreadable_binding_deselects_no_cluster() {
    let mut t = Placed::new().await;
    let binding = t.record(&Key::new(Bindings::RESOURCE, "shop", "all"));
    t.hub.overwrite_spec(&binding, json!("newer")).await;
    t.assert_waits_for(Bindings::NAMES.kind).await;
}

#[tokio::test]
async fn a_placement_whose_scheduling_is_disabled_keeps_its_decisions() {
    let t = Placed::new().await;
    let annotate = |value: &'static str| {
        let placement = t.record(&Key::new(Placements::RESOURCE, "shop", "web"));
        let key = roadstead_model::planners::placement::SCHEDULING_DISABLED;
        t.hub.write(Write::metadata(&placement, |meta| {
            meta.annotations.insert(key.into(), value.into());
        }))
    };
    annotate("true").await;
    t.hub.joined_cluster("c").await;
    let revision = t.hub.store.view().revision();
    assert_eq!(t.decide().await.unwrap(), ["a", "b"]);
    assert_eq!(t.hub.store.view().revision(), revision);
    annotate("false").await;
    assert_eq!(t.decide().await.unwrap(), ["a", "b", "c"]);
}
