use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::{
    api::{
        add_on::{AddOnContent, AddOnSpec, ClusterAddOn, GROUP, StoredConfig},
        cluster::ManagedCluster,
        health::{Health, HealthState},
    },
    canonical,
    health::work_status::Reachability,
};

fn from<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn workload(api_version: &str, kind: &str) -> Value {
    let pod = json!({
        "initContainers": [{"name": "init", "image": "quay.example/org/init:1"}],
        "containers": [{"name": "main", "image": "quay.example/org/app:1", "env": [{"name": "CLUSTER_NAME", "value": "own"}]}],
    });
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "app", "namespace": "home"}, "spec": {"template": {"spec": pod}}})
}

/// The manifests of cluster `c1`'s work.
fn rendered(manifests: Value, config: Value) -> Value {
    let supported = [("addontemplates", ""), ("addondeploymentconfigs", "n")].map(|(resource, namespace)| {
        json!({"group": GROUP, "resource": resource, "defaultConfig": {"namespace": namespace, "name": "x"}})
    });
    let spec: AddOnSpec = from(json!({"supportedConfigs": supported}));
    let (mut content, mut all) = (AddOnContent::new("demo", &spec, [].into_iter()), Vec::new());
    let template = json!({"addonName": "demo", "agentSpec": {"workload": {"manifests": manifests}}, "registration": []});
    let references = spec.default_configs();
    content.add_template(&references[0], String::new(), from(template), &mut all);
    content.configs.insert(
        references[1].key(),
        StoredConfig {
            spec: from(config),
            ..Default::default()
        },
    );
    let cluster: ManagedCluster = from(json!({"metadata": {"name": "c1"}}));
    let work = Target::new(&content, &all, &cluster, "")
        .unwrap()
        .render()
        .unwrap();
    canonical::to_value(&work.workload.manifests)
}

#[test]
fn a_variable_stays_a_value_and_other_text_is_left_alone() {
    let variables = [
        ("CLUSTER_NAME", "other"),
        ("HUB_KUBECONFIG", "/own"),
        ("QUOTED", "\", \"x\": \"{{CLUSTER_NAME}}"),
    ];
    let config = json!({"customizedVariables": variables.map(|(name, value)| json!({"name": name, "value": value}))});
    for (text, expected) in [
        ("{{CLUSTER_NAME}}", "c1"),
        ("{{HUB_KUBECONFIG}}", "/own"),
        ("{{QUOTED}}", variables[2].1),
        ("{{{CLUSTER_NAME}}}", "{c1}"),
        ("{{UNDEFINED}}", "{{UNDEFINED}}"),
        (
            "{{ CLUSTER_NAME }} {{ $labels.pod }} {{",
            "{{ CLUSTER_NAME }} {{ $labels.pod }} {{",
        ),
    ] {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"key": text}});
        assert_eq!(
            rendered(json!([map]), config.clone())[0]["data"],
            json!({"key": expected})
        );
    }
}

#[test]
fn only_the_templates_own_namespace_moves_and_only_when_asked() {
    let subjects = ["home", "kube-system"]
        .map(|it| json!({"kind": "ServiceAccount", "name": "a", "namespace": it}));
    let binding = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "a", "namespace": "kube-system"}, "subjects": subjects});
    let manifests = json!([workload("apps/v1", "Deployment"), binding]);
    for (config, expected) in [
        (json!({}), "home"),
        (json!({"agentInstallNamespace": ""}), "home"),
        (json!({"agentInstallNamespace": "x"}), "x"),
    ] {
        let objects = rendered(manifests.clone(), config);
        let found = [
            "/0/metadata",
            "/1/subjects/0",
            "/1/subjects/1",
            "/1/metadata",
        ]
        .map(|it| &objects.pointer(it).unwrap()["namespace"]);
        assert_eq!(found, [expected, expected, "kube-system", "kube-system"]);
    }
}

#[test]
fn a_config_changes_deployments_and_daemon_sets_but_no_init_container_or_job() {
    let manifests = json!([
        workload("apps/v1", "Deployment"),
        workload("apps/v1", "DaemonSet"),
        workload("batch/v1", "Job")
    ]);
    let limit = |id, cpu| json!({"containerID": id, "resources": {"limits": {"cpu": cpu}}});
    let config = json!({
        "registries": [{"source": "", "mirror": "all.example"}, {"source": "quay.example/org", "mirror": "mirror.example"}],
        "proxyConfig": {"httpsProxy": "http://proxy:3128"},
        "nodePlacement": {"tolerations": [{"operator": "Exists"}]},
        "resourceRequirements": [limit("*:*:*", "1"), limit("daemonsets:app:main", "2")],
    });
    let objects = rendered(manifests.clone(), config);
    for (index, cpu) in [(0, "1"), (1, "2")] {
        let pod = &objects[index]["spec"]["template"]["spec"];
        let container = &pod["containers"][0];
        assert_eq!(
            [
                &container["image"],
                &container["resources"]["limits"]["cpu"]
            ],
            ["mirror.example/app:1", cpu]
        );
        let env = container["env"].as_array().unwrap();
        assert_eq!(
            Vec::from_iter(env.iter().map(|it| &it["name"])),
            [
                "CLUSTER_NAME",
                "HUB_KUBECONFIG",
                "HTTPS_PROXY",
                "https_proxy"
            ]
        );
        assert_eq!(pod["tolerations"][0]["operator"], "Exists");
        assert_eq!(
            pod["initContainers"],
            manifests[index]["spec"]["template"]["spec"]["initContainers"]
        );
    }
    assert_eq!(objects[2], manifests[2]);
}

#[test]
fn feedback_is_judged_before_any_value() {
    let entry = |name: &str, is_synced: &str, has_values: bool| {
        let values =
            Vec::from_iter(has_values.then(
                || json!({"name": "Replicas", "fieldValue": {"type": "Integer", "integer": 1}}),
            ));
        json!({
            "resourceMeta": {"group": "apps", "kind": "Deployment", "name": name},
            "conditions": [{"type": "StatusFeedbackSynced", "status": is_synced}],
            "statusFeedback": {"values": values},
        })
    };
    let installation = Installation {
        has_template: true,
        ..Installation::default()
    };
    for (entries, expected) in [
        (
            [entry("a", "True", true), entry("b", "True", true)],
            (HealthState::Degraded, "ProbeUnavailable"),
        ),
        (
            [entry("a", "True", true), entry("b", "True", false)],
            (HealthState::Unknown, "NoProbeResult"),
        ),
        (
            [entry("a", "True", false), entry("b", "False", true)],
            (HealthState::Unknown, "FeedbackNotSynced"),
        ),
    ] {
        let status = cluster_status(&ClusterObservation {
            object: &ClusterAddOn::default(),
            add_on: None,
            reachability: Reachability::Reachable { since: None },
            desired: Ok(&installation),
            is_current: true,
            failed: None,
            installed: Some(&installation),
            work: Some(WorkObservation {
                health: Health::new(HealthState::Degraded, "CrashLoopBackOff", ""),
                report: Some(from(json!({"resourceStatus": {"manifests": entries}}))),
            }),
            lease: None,
            registration: None,
            now: Timestamp::UNIX_EPOCH,
        });
        assert_eq!((status.health.state, &*status.health.reason), expected);
    }
}
