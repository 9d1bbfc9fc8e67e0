//! Checks that a report that is updated for one object says what a whole reconcile would.

use std::{sync::Arc, time::Duration};

use roadstead_model::api::{health::HealthState, work::ResourceIdentifier};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Simulation, Update, Work, manifest, start_engine};
use crate::{
    kubernetes::{Verb, core_id},
    reconcile::WorkReport,
};

impl Simulation {
    async fn last_report(&mut self) -> Arc<WorkReport> {
        let mut last = None;
        while let Ok(update) = timeout(Duration::from_secs(5), self.updates.next()).await {
            if let Update::Report(report) = update {
                last = Some(report);
            }
        }
        last.expect("no report")
    }

    fn patch(&self, id: &ResourceIdentifier, body: &Value) {
        let verb = Verb::MergePatch {
            body,
            manager: "someone",
        };
        self.cluster
            .with(|state| state.objects.handle(id, verb))
            .unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_to_one_object_gives_the_report_that_a_restarted_agent_gives() {
    let mut simulation = Simulation::new().await;
    let data = json!({"data": {"key": "wanted"}});
    let object = |n| manifest("ConfigMap", "home", &format!("map-{n}"), data.clone());
    let work = Work {
        status: None,
        uid: "uid".into(),
        generation: 1,
        manifests: (0..10).map(object).collect(),
        deleting: false,
        is_good: false,
    };
    simulation.engine.deliver(work.delivery("app"));
    let mut last = simulation.last_report().await;
    let id = core_id("configmaps", "home", "map-3");
    let suspend =
        |value: Value| json!({"metadata": {"annotations": {"roadstead.dev/suspend": value}}});
    for (patch, state) in [
        (suspend("true".into()), HealthState::Healthy),
        (json!({"data": {"key": "edited"}}), HealthState::Suspended),
        (suspend(Value::Null), HealthState::Healthy),
    ] {
        simulation.patch(&id, &patch);
        let report = simulation.last_report().await;
        assert_eq!(report.status.health.state, state);
        let is_shared = |n: &usize| Arc::ptr_eq(&report.manifests[*n], &last.manifests[*n]);
        assert_eq!(Vec::from_iter((0..10).filter(|n| !is_shared(n))), [3]);

        simulation.engine.stop().await;
        (simulation.engine, simulation.updates) = start_engine(&simulation.cluster).await;
        simulation.engine.begin();
        last = simulation.last_report().await;
        assert_eq!(report.whole(), last.whole());
    }
    let repaired = simulation
        .cluster
        .with(|state| state.objects.live[&id].clone());
    assert_eq!(repaired["data"], data["data"]);
}
