//! Add-ons. Several agents share one control plane, and a variable gives each a namespace of its own.

mod api;
mod configs;
mod credentials;
mod health;
mod importing;
mod installing;
mod releasing;

use std::{collections::BTreeMap, sync::Arc};

use roadstead_e2e::prelude::*;

use crate::placement::{binding, label, placement, selecting};

const GROUP: &str = "addon.open-cluster-management.io";
const VERSION: &str = "addon.open-cluster-management.io/v1alpha1";
const FEATURE: &str = "/metadata/labels/feature.open-cluster-management.io~1addon-demo";

struct Fleet {
    agents: BTreeMap<&'static str, Agent>,
    hub: Hub,
    plane: Arc<ControlPlane>,
    prefix: String,
}

impl Fleet {
    /// The clusters are labelled `env=prod` and `name=NAME`, and the Placement `default/prod` chooses them.
    fn start(names: &[&'static str], controllers: Controllers, hub_flags: &str) -> Self {
        let (hub, plane) = (Hub::start(hub_flags), ControlPlane::shared(controllers));
        let agents = names
            .iter()
            .map(|name| (*name, Agent::join(&hub, &plane, name)));
        let agents = BTreeMap::from_iter(agents);
        for name in names {
            label(&hub, name, json!({"env": "prod", "name": name}));
        }
        hub.create(&binding("default", "global"));
        hub.create(&placement(
            "default",
            "prod",
            selecting(json!({"env": "prod"})),
        ));
        Self {
            agents,
            hub,
            plane,
            prefix: unique("add-on"),
        }
    }

    /// The add-on's namespace for a cluster.
    fn ns(&self, cluster: &str) -> String {
        format!("{}-{cluster}", self.prefix)
    }

    /// That namespace, as a template writes it.
    fn home(&self) -> String {
        self.ns("{{CLUSTER_NAME}}")
    }

    fn app(&self, image: &str) -> Value {
        deployment(&self.home(), "app", image)
    }

    /// Whatever is at `pointer` in each cluster's copy of `object`, with `-` if there is no copy.
    fn each(&self, object: &Value, pointer: &str) -> String {
        let copies = self.agents.keys().map(|it| {
            self.plane
                .find(&object.with("/metadata/namespace", self.ns(it)))
        });
        Vec::from_iter(copies.map(|it| it.map_or("-".into(), |it| it.text(pointer).to_owned())))
            .join(" ")
    }

    /// Waits for these values in the ConfigMap `settings`.
    #[track_caller]
    fn expect(&self, values: &str) {
        eventually(
            values,
            || self.each(&config_map("", "settings", ""), "/data/key"),
            |it| it == values,
        );
    }

    fn apply(&self, objects: &[&Value], flags: &str) -> roadstead_e2e::Invocation {
        self.hub
            .roadstead("apply -f -")
            .words(flags)
            .stdin(list(objects))
    }

    /// Waits until a condition of the cluster's ManagedClusterAddOn is `STATUS/REASON`, and returns its message.
    #[track_caller]
    fn wait(&self, cluster: &str, r#type: &str, expected: &str) -> String {
        let live = self
            .hub
            .wait(&enabled(cluster), |live| verdict(live, r#type) == expected);
        live.condition(r#type).text("/message").to_owned()
    }

    #[track_caller]
    fn wait_label(&self, cluster: &str, expected: &str) {
        self.hub.wait(&managed_cluster(cluster), |live| {
            live.text(FEATURE) == expected
        });
    }
}

fn list(objects: &[&Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

fn verdict(object: &Value, r#type: &str) -> String {
    let condition = object.condition(r#type);
    format!(
        "{}/{}",
        condition.text("/status"),
        condition.text("/reason")
    )
}

fn template(manifests: &[&Value]) -> Value {
    let spec = json!({"addonName": "demo", "agentSpec": {"workload": {"manifests": manifests}}});
    // The hub makes only the namespace of the workloads.
    let other = Some(manifests[0])
        .filter(|it| it["kind"] == "ConfigMap")
        .map(|it| json!({"createNamespace": it["metadata"]["namespace"]}));
    object(VERSION, "AddOnTemplate", "", "demo")
        .with("/spec", spec.with("/agentSpec/roadstead", other))
}

/// Sets the variable `VALUE` to its own name.
fn config(name: &str) -> Value {
    object(VERSION, "AddOnDeploymentConfig", "default", name).with(
        "/spec/customizedVariables",
        json!([{"name": "VALUE", "value": name}]),
    )
}

fn config_reference(name: &str) -> Value {
    json!([{"group": GROUP, "resource": "addondeploymentconfigs", "namespace": "default", "name": name}])
}

/// Has the template `demo`, and takes configs.
fn add_on() -> Value {
    let supported = json!([
        {"group": GROUP, "resource": "addontemplates", "defaultConfig": {"name": "demo"}},
        {"group": GROUP, "resource": "addondeploymentconfigs"},
    ]);
    object(VERSION, "ClusterManagementAddOn", "", "demo").with("/spec/supportedConfigs", supported)
}

/// [`add_on`], installed by the Placement `prod`.
fn placed(pacing: Value) -> Value {
    let strategy = json!({"type": "Progressive", "progressive": pacing});
    let placements = json!([{"namespace": "default", "name": "prod", "rolloutStrategy": strategy}]);
    add_on().with(
        "/spec/installStrategy",
        json!({"type": "Placements", "placements": placements}),
    )
}

fn enabled(cluster: &str) -> Value {
    object(VERSION, "ManagedClusterAddOn", cluster, "demo")
}
