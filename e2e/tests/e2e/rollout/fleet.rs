//! Several agents on one control plane, and a workload whose health the test decides.

use std::{collections::BTreeMap, sync::Arc};

use roadstead_e2e::prelude::*;

use crate::placement::{binding, label, placement, selecting};

pub const VERSION: &str = "work.open-cluster-management.io/v1alpha1";

pub struct Fleet {
    pub agents: BTreeMap<String, Agent>,
    pub hub: Hub,
    pub plane: Arc<ControlPlane>,
    pub ns: String,
}

pub fn address(name: &str) -> Value {
    object(VERSION, "ManifestWorkReplicaSet", "default", name)
}

pub fn progressive(pacing: Value) -> Value {
    json!({"type": "Progressive", "progressive": pacing})
}

impl Fleet {
    /// One cluster for each letter, labelled `env=prod` and `name=LETTER`.
    pub fn start(names: &str, hub_flags: &str) -> Self {
        let plane = ControlPlane::shared(Controllers::Absent);
        let mut fleet = Self {
            agents: BTreeMap::new(),
            hub: Hub::start(hub_flags),
            ns: plane.new_namespace("fleet"),
            plane,
        };
        fleet.join(names);
        fleet
    }

    /// As [`Self::start`], with the Placement `prod`.
    pub fn placed(names: &str, hub_flags: &str) -> Self {
        let fleet = Self::start(names, hub_flags);
        fleet.hub.create(&binding("default", "global"));
        fleet.hub.create(&placement(
            "default",
            "prod",
            selecting(json!({"env": "prod"})),
        ));
        fleet
    }

    pub fn join(&mut self, names: &str) {
        for name in names.chars().map(String::from) {
            let mut agent = Agent::new(&self.hub, &self.plane, &name);
            agent.start();
            self.agents.insert(name, agent);
        }
        for name in names.chars().map(String::from) {
            self.agents[&name].wait_connected(&self.hub);
            label(&self.hub, &name, json!({"env": "prod", "name": name}));
        }
    }

    /// The set `web`, which gives each cluster a ConfigMap of its own. A version that starts with
    /// `ok` is healthy at once, and any other is Progressing until [`Self::judge`].
    pub fn set(&self, version: &str, strategy: Value) -> Value {
        let manifest = config_map(&self.ns, "on-${cluster.name}", version);
        let said = |verdict: &str| {
            format!(
                "object.metadata.?annotations.?verdict.orValue('') == object.data.key + ' {verdict}'"
            )
        };
        let probe = json!({
            "failed": said("failed"),
            "degraded": said("degraded"),
            "healthy": format!("object.data.key.startsWith('ok') || {}", said("healthy")),
        });
        let identifier = resource_identifier(&manifest, "configmaps").with("/name", "*");
        address("web").with(
            "/spec",
            json!({
                "placementRefs": [{"name": "prod", "rolloutStrategy": strategy}],
                "manifestWorkTemplate": {
                    "workload": {"manifests": [manifest]},
                    "roadstead": {"objects": [{"resourceIdentifier": identifier, "probe": probe}]},
                },
                "roadstead": {"substitute": true},
            }),
        )
    }

    pub fn copy(&self, cluster: char) -> Value {
        config_map(&self.ns, &format!("on-{cluster}"), "")
    }

    /// Makes the version that each of these clusters runs `healthy`, `degraded` or `failed`.
    pub fn judge(&self, clusters: &str, verdict: &str) {
        for copy in clusters.chars().map(|cluster| self.copy(cluster)) {
            let verdict = format!("{} {verdict}", self.plane.get(&copy).text("/data/key"));
            self.plane.patch(
                &copy,
                json!({"metadata": {"annotations": {"verdict": verdict}}}),
            );
        }
    }

    /// What runs on each cluster, in name order, with `-` for nothing.
    pub fn versions(&self) -> String {
        let copies = self
            .agents
            .keys()
            .flat_map(|name| name.chars())
            .map(|c| self.plane.find(&self.copy(c)));
        let versions =
            copies.map(|copy| copy.map_or("-".into(), |copy| copy.text("/data/key").to_owned()));
        versions.collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub fn expect(&self, versions: &str) {
        eventually(versions, || self.versions(), |found| found == versions);
    }

    /// Waits for these versions, and sees that the rollout goes no further.
    #[track_caller]
    pub fn expect_steady(&self, versions: &str) {
        self.expect(versions);
        stays(versions, || self.versions(), |found| found == versions);
    }

    /// Waits until `accept` holds of `status.health.rollout`, and returns the set.
    #[track_caller]
    pub fn wait(&self, accept: impl Fn(&Value) -> bool) -> Value {
        self.hub.wait(&address("web"), |set| {
            accept(&set["status"]["health"]["rollout"])
        })
    }

    #[track_caller]
    pub fn wait_phase(&self, phase: &str) -> Value {
        self.wait(|rollout| rollout["phase"] == phase)
    }
}
