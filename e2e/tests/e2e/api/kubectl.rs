//! The real kubectl, with no extra flags.

use std::fs;

use roadstead_e2e::scripted::ScriptedAgent;

use super::*;

/// Spells out defaults, which a server that normalised them would report as changes for ever.
const WORK: &str = r#"
apiVersion: work.open-cluster-management.io/v1
kind: ManifestWork
metadata: {name: web, namespace: c1, labels: {env: prod}}
spec:
  workload:
    manifests:
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: web, namespace: shop}, data: {key: one}}
  manifestConfigs:
  - resourceIdentifier: {group: "", resource: configmaps, namespace: shop, name: web}
    updateStrategy: {type: ServerSideApply, serverSideApply: {force: false}}
"#;

const VALUE: &str = "/spec/workload/manifests/0/data/key";

#[track_caller]
fn assert_says(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

#[test]
fn apply_get_label_patch_edit_and_delete() {
    let hub = Hub::start("");
    let web = small_work("web");
    let created = hub.kubectl("apply -f -").stdin(WORK).exits(0);
    assert_says(&created.stdout, "web created");
    assert_says(
        &created.stderr,
        "Warning: no cluster named \"c1\" has joined",
    );
    assert_says(&hub.kubectl("apply -f -").stdin(WORK).ok(), "web unchanged");
    let changed = WORK.replace("key: one", "key: two");
    assert_says(
        &hub.kubectl("apply -f -").stdin(&changed).ok(),
        "web configured",
    );

    let table = hub
        .kubectl("get mw -A -l env=prod --field-selector status.health.state=Unknown")
        .ok();
    let words: Vec<_> = table.split_whitespace().collect();
    assert_eq!(
        words[..7],
        [
            "NAMESPACE",
            "NAME",
            "HEALTH",
            "REASON",
            "APPLIED",
            "AVAILABLE",
            "AGE"
        ]
    );
    assert_eq!(words[7..11], ["c1", "web", "Unknown", "NotApplied"]);
    assert_says(
        &hub.kubectl("get mw -A -o wide").ok(),
        "Waiting for the cluster to join",
    );
    assert_says(
        &hub.kubectl("get mw -A --field-selector spec.x=1").fails(),
        "status.health.state",
    );
    assert_says(
        &hub.kubectl("get mw -n c9 nope").fails(),
        "manifestworks.work.open-cluster-management.io \"nope\" not found",
    );

    hub.kubectl("label mw -n c1 web tier=front env-").ok();
    assert_eq!(
        hub.get(&web)["metadata"]["labels"],
        json!({"tier": "front"})
    );
    let patch = json!([{"op": "replace", "path": VALUE, "value": "three"}]).to_string();
    hub.kubectl("patch mw -n c1 web --type json -p")
        .arg(patch)
        .ok();
    assert_says(
        &hub.kubectl("patch mw -n c1 web -p {}").fails(),
        "--type merge",
    );
    let editor = "sed -i.orig 's/key: three/key: four/'";
    hub.kubectl("edit mw -n c1 web")
        .env("KUBE_EDITOR", editor)
        .env("TMPDIR", scratch_dir("edit"))
        .ok();
    let live = hub.get(&web);
    assert_eq!(
        (live.text(VALUE), &live["metadata"]["generation"]),
        ("four", &json!(4))
    );

    let exported = hub.kubectl("get mw -n c1 -o yaml").ok();
    assert_says(
        &hub.kubectl("delete mw -n c1 web --cascade=orphan").fails(),
        "spec.deleteOption.propagationPolicy",
    );
    hub.kubectl("delete mw -n c1 web").ok();
    assert_eq!(hub.find(&web), None);
    assert_says(
        &hub.kubectl("apply -f -").stdin(exported).ok(),
        "web created",
    );
}

#[test]
fn bad_files_are_refused_by_field_and_change_nothing() {
    let hub = Hub::start("");
    let misspelt = WORK.replace("manifestConfigs", "manifestConfig");
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [small_work("web").with("/spec/x", 1)]});
    for (file, expected) in [
        (misspelt.clone(), "unknown field \"spec.manifestConfig\""),
        (list.to_string(), "unknown field \"x\""),
        (
            WORK.replace("{name: web, namespace: shop}", "{}"),
            "spec.workload.manifests[0].metadata.name",
        ),
        (
            WORK.replace("force: false", "force: 3"),
            "serverSideApply.force: must be a boolean",
        ),
        (
            WORK.replace("env: prod", "env: not valid"),
            "metadata.labels",
        ),
        (
            WORK.replace("name: web, namespace: c1", "name: Web, namespace: c1"),
            "metadata.name",
        ),
    ] {
        for how in ["apply -f -", "apply --server-side -f -"] {
            assert_says(&hub.kubectl(how).stdin(&file).fails(), expected);
        }
    }
    assert!(names(&hub.get_path(ALL_WORKS).ok()).is_empty());

    let warned = hub
        .kubectl("apply --validate=warn -f -")
        .stdin(misspelt)
        .exits(0);
    assert_says(
        &warned.stderr,
        "Warning: unknown field \"spec.manifestConfig\"",
    );
    assert_eq!(
        hub.get(&small_work("web"))["spec"].get("manifestConfig"),
        None
    );
}

#[test]
fn server_side_apply_diff_and_kustomize() {
    let hub = Hub::start("");
    let web = small_work("web");
    hub.kubectl("apply --dry-run=server -f -").stdin(WORK).ok();
    assert_says(
        &hub.kubectl("diff -f -").stdin(WORK).exits(1).stdout,
        "key: one",
    );
    assert_eq!(hub.find(&web), None);

    // From a client-side apply to a server-side one, which then owns what it drops.
    let generated = WORK.replace("shop}, data", "shop, creationTimestamp: null}, data");
    hub.kubectl("apply -f -").stdin(&generated).ok();
    hub.kubectl("diff -f -").stdin(&generated).ok();
    let second = WORK.replace("key: one", "key: two");
    assert_says(
        &hub.kubectl("diff -f -").stdin(&second).exits(1).stdout,
        "+        key: two",
    );
    hub.kubectl("apply --server-side -f -").stdin(&second).ok();
    let third = second.replace(", labels: {env: prod}", "");
    hub.kubectl("apply --server-side -f -").stdin(&third).ok();
    let settled = hub.get(&web);
    assert_eq!(settled["metadata"].get("labels"), None);
    hub.kubectl("apply --server-side -f -").stdin(&third).ok();
    hub.kubectl("diff --server-side -f -").stdin(&third).ok();
    assert_eq!(hub.get(&web), settled);

    let rival = "apply --server-side --field-manager rival -f -";
    assert_says(
        &hub.kubectl(rival).stdin(WORK).fails(),
        "conflict with \"kubectl\": .spec.workload.manifests",
    );
    hub.kubectl(rival).arg("--force-conflicts").stdin(WORK).ok();
    assert_eq!(hub.get(&web).text(VALUE), "one");

    let dir = scratch_dir("kustomize");
    fs::write(dir.join("work.yaml"), WORK).unwrap();
    fs::write(
        dir.join("kustomization.yaml"),
        "{resources: [work.yaml], namePrefix: eu-}",
    )
    .unwrap();
    assert_says(&hub.kubectl("apply -k").arg(dir).ok(), "eu-web created");
}

#[test]
fn discovery_explain_and_whoami() {
    let hub = Hub::start("");
    let resources = hub
        .kubectl("api-resources --categories roadstead -o name")
        .ok();
    for resource in [
        "manifestworks.work.open",
        "managedclusters.cluster.open",
        "jointokens.roadstead.dev",
        "healthprobes.roadstead.dev",
    ] {
        assert_says(&resources, resource);
    }
    for resource in resources.lines().chain(["events"]) {
        assert_says(
            &hub.kubectl("explain --recursive").arg(resource).ok(),
            "metadata",
        );
    }
    let explained = hub.kubectl("explain manifestworks.spec.deleteOption").ok();
    assert_says(&explained, "ttlSecondsAfterFinished\t<integer>");
    assert_says(&explained, "SelectivelyOrphan");
    assert_says(&hub.kubectl("auth whoami").ok(), "admin");
    assert_says(&hub.kubectl("version").ok(), "roadstead");
    assert_says(
        &hub.kubectl("create namespace c1").fails(),
        "every namespace exists",
    );
}

#[test]
fn wait_watch_and_describe_follow_an_agents_reports() {
    let hub = Hub::start("--unreachable-after 10m");
    let (mut agent, _) = ScriptedAgent::joined(&hub, "c1").connect(&hub, &[]);
    let web = small_work("web");
    hub.create(&web);
    let first = agent.delivery().version.unwrap();
    let watching = hub.kubectl("get mw -n c1 -w").spawn();
    watching.wait_for_log("NotApplied");

    agent.report(&first, &json!({"health": {"state": "Degraded", "reason": "CrashLoopBackOff", "message": "exit code 3"}}));
    watching.wait_for_log("CrashLoopBackOff");
    let is_told = |text: &String| {
        text.split_once("Events:")
            .is_some_and(|(_, events)| events.contains("exit code 3"))
    };
    eventually(
        "the Event",
        || hub.kubectl("describe mw -n c1 web").ok(),
        is_told,
    );
    assert_says(
        &hub.kubectl("get events -n c1 --field-selector type=Warning")
            .ok(),
        "manifestwork/web",
    );

    let waiting = hub
        .kubectl("wait mw -n c1 web --for=condition=Healthy --timeout=5m")
        .spawn();
    agent.report(&first, &json!({"health": {"state": "Healthy"}}));
    assert_says(&waiting.wait().stdout, "condition met");

    let edited = hub.patch(&web, web.with(VALUE, "two"));
    assert_eq!(edited.text("/status/health/reason"), "NotApplied");
    hub.kubectl("wait mw -n c1 web --for=condition=Healthy --timeout=0")
        .fails();

    hub.kubectl("delete mw -n c1 web --wait=false").ok();
    assert_eq!(hub.get(&web).condition("Deleting")["status"], "True");
    let forced = hub
        .kubectl(r#"patch mw -n c1 web --type merge -p {"metadata":{"finalizers":null}}"#)
        .exits(0);
    assert_says(
        &forced.stderr,
        "may remain on cluster c1: ConfigMap shop/web",
    );
    assert_eq!(hub.find(&web), None);
}

#[test]
fn openapi_v2_defines_every_field_that_the_hub_serves() {
    let t = World::start();
    let explained = t
        .hub
        .kubectl("explain manifestwork.spec.deleteOption --output=plaintext-openapiv2")
        .ok();
    assert!(
        explained.contains("ttlSecondsAfterFinished\t<integer>"),
        "{explained}"
    );
    let words = format!(
        "apply -f - --name app --cluster-selector !absent --soak 0s --wait --target-namespace {}",
        t.ns
    );
    t.hub
        .roadstead(&words)
        .stdin(deployment("", "web", image::RUNS).to_string())
        .ok();
    t.hub
        .create(&wrapper(&job(&t.ns, "train", image::COMPLETES)));
    // kubectl validates a List by itself, against the version 2 document.
    let served = t
        .hub
        .kubectl("get roadstead -A -o json --show-managed-fields")
        .json();
    let validate = |list: &Value| {
        t.hub
            .kubectl("create --dry-run=client -f -")
            .stdin(list.to_string())
    };
    validate(&served).ok();
    assert!(
        validate(&served.with("/items/0/misspelt", 1))
            .fails()
            .contains("misspelt")
    );
}

#[test]
fn helm_is_told_where_to_keep_its_releases() {
    let hub = Hub::start("");
    let chart = crate::works::hooks::chart(&[small_work("web")]);
    let said = hub.helm("install web").arg(chart).fails();
    assert!(said.contains("HELM_DRIVER=sql"), "{said}");
}

#[test]
fn the_zero_values_of_go_types_are_read_as_unset() {
    let t = World::start();
    let groups = json!({"groupStrategy": {"clustersPerDecisionGroup": 0}});
    let placement = object(
        "cluster.open-cluster-management.io/v1beta1",
        "Placement",
        "default",
        "all",
    );
    let api = "cluster.open-cluster-management.io/v1beta2";
    let binding = object(api, "ManagedClusterSetBinding", "default", "global");
    t.hub.apply(&binding.with("/spec/clusterSet", "global"));
    t.hub
        .create(&placement.with("/spec/decisionStrategy", groups));
    let settings = config_map(&t.ns, "settings", "1");
    let config = json!({
        "resourceIdentifier": resource_identifier(&settings, "configmaps"), "feedbackRules": null,
        "updateStrategy": {"type": "", "serverSideApply": null},
    });
    let pacing = json!({"minSuccessTime": "0s", "maxFailures": 0, "maxConcurrency": 0});
    let spec = json!({
        "placementRefs": [{"name": "all", "rolloutStrategy": {"type": "Progressive", "progressive": pacing}}],
        "manifestWorkTemplate": {
            "workload": {"manifests": [settings]}, "manifestConfigs": [config], "deleteOption": {"propagationPolicy": ""},
        },
    });
    let set = object(
        "work.open-cluster-management.io/v1alpha1",
        "ManifestWorkReplicaSet",
        "default",
        "app",
    );
    t.hub.create(&set.with("/spec", spec));
    t.cluster.wait_exists(&settings);
}
