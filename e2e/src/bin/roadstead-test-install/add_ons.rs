//! An add-on and the agent itself, released on real pods.

use roadstead_e2e::{Invocation, WAIT_TIMEOUT, prelude::*};

use crate::{
    cluster::Cluster,
    images::{self, BUSYBOX, TOOLS},
};

const GROUP: &str = "addon.open-cluster-management.io";
const PLACEMENTS: &str = "cluster.open-cluster-management.io";
const NAMESPACE: &str = "scoring";
/// Uses the mounted kubeconfig, as an add-on written with client-go would.
const WRITE_SCORE: &str = r#"
echo '{"apiVersion": "cluster.open-cluster-management.io/v1alpha1", "kind": "AddOnPlacementScore",
  "metadata": {"name": "load"}, "status": {"scores": [{"name": "free", "value": {{SCORE}}}]}}' |
  /bin/kubectl --kubeconfig "$HUB_KUBECONFIG" apply -f - && exec /bin/busybox sleep 86400"#;

fn placement(name: &str, spec: Value) -> Value {
    object(
        &format!("{PLACEMENTS}/v1beta1"),
        "Placement",
        NAMESPACE,
        name,
    )
    .with("/spec", spec)
}

fn own(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    object(&format!("{GROUP}/v1alpha1"), kind, namespace, name).with("/spec", spec)
}

fn template(script: &str) -> Value {
    let app = deployment("scorer", "scorer", TOOLS)
        .with("/spec/template/spec/terminationGracePeriodSeconds", 1)
        .with(
            "/spec/template/spec/containers/0/args",
            ["sh", "-c", script],
        );
    let spec = json!({"addonName": "scorer", "registration": [{"type": "KubeClient"}], "agentSpec": {"workload": {"manifests": [app]}}});
    own("AddOnTemplate", "", "scorer", spec)
}

fn apply(hub: &Client, objects: &[Value]) -> Invocation {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    hub.roadstead("apply --wait -f -")
        .stdin(list.to_string())
        .limit(2 * WAIT_TIMEOUT)
}

/// The clusters are `edge`, which is the canary, and `home`.
pub fn score_clusters(hub: &Client) {
    let best = placement(
        "best",
        json!({
            "numberOfClusters": 1,
            "prioritizerPolicy": {"mode": "Exact", "configurations": [{"scoreCoordinate": {"type": "AddOn", "addOn": {"resourceName": "load", "scoreName": "free"}}}]},
        }),
    );
    let canary = json!({"groupName": "canary", "groupClusterSelector": {"labelSelector": {"matchLabels": {"ring": "0"}}}});
    let all = placement(
        "all",
        json!({"decisionStrategy": {"groupStrategy": {"decisionGroups": [canary]}}}),
    );
    let binding = object(
        &format!("{PLACEMENTS}/v1beta2"),
        "ManagedClusterSetBinding",
        NAMESPACE,
        "global",
    )
    .with("/spec/clusterSet", "global");
    apply(hub, &[binding, best, all]).ok();
    let wait_for_choice = |cluster: &str| {
        let decision = object(
            &format!("{PLACEMENTS}/v1beta1"),
            "PlacementDecision",
            NAMESPACE,
            "best-decision-1",
        );
        hub.wait(&decision, |it| {
            it.text("/status/decisions/0/clusterName") == cluster
        });
    };
    wait_for_choice("edge");

    let [low, high] = [("low", "10"), ("high", "90")].map(|(name, value)| {
        own(
            "AddOnDeploymentConfig",
            NAMESPACE,
            name,
            json!({"customizedVariables": [{"name": "SCORE", "value": value}]}),
        )
    });
    let pacing =
        json!({"mandatoryDecisionGroups": [{"groupName": "canary"}], "minSuccessTime": "10s"});
    let add_on = own(
        "ClusterManagementAddOn",
        "",
        "scorer",
        json!({
            "supportedConfigs": [
                {"group": GROUP, "resource": "addontemplates", "defaultConfig": {"name": "scorer"}},
                {"group": GROUP, "resource": "addondeploymentconfigs", "defaultConfig": {"namespace": NAMESPACE, "name": "low"}},
            ],
            "installStrategy": {"type": "Placements", "placements": [{"namespace": NAMESPACE, "name": "all", "rolloutStrategy": {"type": "Progressive", "progressive": pacing}}]},
        }),
    );
    let configs = json!([{"group": GROUP, "resource": "addondeploymentconfigs", "namespace": NAMESPACE, "name": "high"}]);
    let at_home = own(
        "ManagedClusterAddOn",
        "home",
        "scorer",
        json!({"configs": configs}),
    );
    apply(hub, &[low, high, template(WRITE_SCORE), at_home, add_on]).ok();
    wait_for_choice("home");
}

pub fn release_a_crashing_version(hub: &Client) {
    let failure = apply(hub, &[template("echo no such table; exit 7")]).fails();
    assert!(failure.contains("no such table"), "{failure}");
    wait_for_rollback(hub, "addon/scorer");
    let generations = ["edge", "home"]
        .map(|it| hub.get(&work(it, "addon-scorer", []))["metadata"]["generation"].clone());
    assert_eq!(generations, [3, 1]);
    hub.roadstead("delete addon/scorer").ok();
}

fn wait_for_rollback(hub: &Client, rollout: &str) {
    let status = || {
        hub.roadstead("rollout status -o json")
            .words(rollout)
            .json()
    };
    eventually("the rollback", status, |it| it["phase"] == "RolledBack");
}

/// `clusters` are `edge` and `home`.
pub fn upgrade_agents(hub: &Client, clusters: [&Cluster; 2]) {
    let upgrade = |image: &str| {
        hub.roadstead("agent upgrade --cluster-selector env=prod --canary ring=0 --soak 5s --progress-deadline 40s --image").arg(image).limit(2 * WAIT_TIMEOUT)
    };
    let pods = |pointer: &str| {
        clusters.map(|it| {
            Vec::from_iter(
                it.list("v1", "Pod", "roadstead-agent")
                    .iter()
                    .map(|pod| pod.text(pointer).to_owned()),
            )
        })
    };
    let before = pods("/metadata/uid");
    let failure = upgrade(BUSYBOX).fails();
    assert!(
        failure.contains("Rolling out") && failure.contains("on edge"),
        "{failure}"
    );
    wait_for_rollback(hub, "agent -n roadstead-system");
    eventually(
        "only the old agents",
        || pods("/metadata/uid"),
        |it| *it == before,
    );

    let next = "localhost/roadstead-agent:rolled-out";
    for cluster in clusters {
        cluster
            .ctr(&format!(
                "images tag {} {next}",
                images::default_name("agent")
            ))
            .ok();
    }
    upgrade(next).ok();
    eventually(
        "only new agents",
        || pods("/spec/containers/0/image"),
        |it| *it == [[next], [next]],
    );
}
