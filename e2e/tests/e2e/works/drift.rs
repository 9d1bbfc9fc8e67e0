//! Repairing what others change, and leaving alone what is theirs.

use super::*;

const SUSPEND: &str = "roadstead.dev/suspend";

#[test]
fn edits_and_deletions_are_repaired_also_with_no_hub_and_after_a_restart() {
    let mut t = World::start();
    let (settings, password) = (
        config_map(&t.ns, "settings", "wanted"),
        secret(&t.ns, "password", "wanted"),
    );
    t.deliver(&t.work("app", [&settings, &password]), "Healthy");
    t.hub.process.kill();

    t.cluster.patch(
        &settings,
        json!({"data": {"key": "edited", "local": "stays"}}),
    );
    assert_eq!(
        t.cluster
            .wait(&settings, |live| live["data"]["key"] == "wanted")["data"]["local"],
        "stays"
    );
    t.cluster
        .patch(&password, json!({"stringData": {"key": "edited"}}));
    t.cluster
        .wait(&password, |live| live["data"]["key"] == "d2FudGVk");
    t.cluster.patch(
        &settings,
        json!({"metadata": {"labels": null}, "data": {"key": "hidden"}}),
    );
    t.cluster
        .wait(&settings, |live| live["data"]["key"] == "wanted");

    t.agent.process().kill();
    t.cluster.delete(&settings);
    t.agent.start();
    t.cluster.wait_exists(&settings);
    t.cluster.delete(&password);
    t.cluster.wait_exists(&password);
}

#[test]
fn normalised_values_settle_and_a_restart_writes_nothing() {
    let mut t = World::start();
    let web = deployment(&t.ns, "web", image::RUNS)
        .with("/spec/minReadySeconds", 0)
        .with(
            "/spec/template/metadata",
            json!({"labels": {"app": "web"}, "creationTimestamp": null}),
        )
        .with(
            "/spec/template/spec/containers/0/resources",
            json!({"requests": {"cpu": 1, "memory": "1024Mi"}, "limits": {}}),
        );
    let aggregated = object("rbac.authorization.k8s.io/v1", "ClusterRole", "", &t.ns)
        .with("/rules", json!([]))
        .with(
            "/aggregationRule/clusterRoleSelectors",
            json!([{"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}}]),
        );
    let work = t.work(
        "app",
        [
            &web,
            &service(&t.ns, "web"),
            &secret(&t.ns, "password", "é\u{85}"),
            &aggregated,
        ],
    );
    t.deliver(&work, "Healthy");
    let writes = t.agent.wait_quiet().len();
    assert_eq!(
        (count(&t, "patch", &web), count(&t, "patch", &aggregated)),
        (2, 1),
        "one each for the Service and the Deployment"
    );

    t.agent.start();
    t.cluster.steer_pods(&t.ns, "app=web", image::CRASH_LOOPS);
    t.hub.wait_health(&work, "Degraded");
    let writes = t.agent.wait_quiet().split_off(writes);
    assert!(writes.iter().all(|write| write.code >= 300), "{writes:#?}");
}

#[test]
fn replicas_are_left_to_an_autoscaler_and_never_dip() {
    let t = World::start();
    let [scaled, handed_over] = ["scaled", "handed-over"]
        .map(|name| deployment(&t.ns, name, image::RUNS).with("/spec/replicas", 2));
    t.deliver(&t.work("app", [&scaled, &handed_over]), "Healthy");
    t.cluster
        .kubectl(&format!("scale deployment scaled -n {} --replicas 0", t.ns))
        .ok();
    t.cluster
        .wait(&scaled, |live| live["spec"]["replicas"] == 2);

    patch_as(
        &t,
        "kube-controller-manager",
        &scaled,
        "/scale",
        json!({"spec": {"replicas": 3}}),
    );
    let edited = [
        scaled.clone(),
        handed_over.with("/spec/replicas", Value::Null),
    ]
    .map(|web| web.with("/metadata/labels/release", "2"));
    t.deliver(&t.work("app", &edited), "Healthy");
    t.agent.wait_quiet();
    let [scaled, handed_over] = edited.map(|web| t.cluster.get(&web));
    assert_eq!(
        (
            &scaled["spec"]["replicas"],
            &handed_over["spec"]["replicas"]
        ),
        (&json!(3), &json!(2))
    );
    assert_eq!(handed_over["metadata"]["generation"], 1);

    let stopped = deployment(&t.ns, "scaled", image::RUNS).with("/spec/replicas", 0);
    t.deliver(&t.work("app", [&stopped]), "Healthy");
    assert_eq!(
        t.cluster.get(&stopped)["spec"]["replicas"],
        0,
        "a new count in the manifest wins"
    );
}

#[test]
fn an_injected_ca_bundle_is_neither_drift_nor_overwritten() {
    let t = World::start();
    // With no rules it is never called.
    let webhook = |name: &str| json!({"name": name, "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": t.ns, "name": "hook"}}});
    let webhooks = json!([
        webhook("absent.example.com"),
        webhook("blank.example.com").with("/clientConfig/caBundle", "Cg==")
    ]);
    let configuration = object(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "",
        &t.ns,
    )
    .with("/webhooks", webhooks);
    t.deliver(&t.work("app", [&configuration]), "Healthy");
    let injected = (0..2).fold(t.cluster.get(&configuration), |live, index| {
        live.with(&format!("/webhooks/{index}/clientConfig/caBundle"), "Y2E=")
    });
    t.cluster.apply(&injected);
    t.agent.wait_quiet();
    assert_eq!(count(&t, "patch", &configuration), 1);

    t.deliver(
        &t.work(
            "app",
            [&configuration.with("/webhooks/0/timeoutSeconds", 3)],
        ),
        "Healthy",
    );
    let live = t.cluster.get(&configuration);
    assert_eq!(
        [
            live.text("/webhooks/0/clientConfig/caBundle"),
            live.text("/webhooks/1/clientConfig/caBundle")
        ],
        ["Y2E=", "Y2E="]
    );
}

#[test]
fn a_controller_that_keeps_reverting_an_object_is_named_and_answered_slowly() {
    let t = World::start();
    let settings = config_map(&t.ns, "settings", "wanted");
    let work = t.work("app", [&settings]);
    t.deliver(&work, "Healthy");
    let revert = || {
        patch_as(
            &t,
            "stubborn-operator",
            &settings,
            "",
            json!({"data": {"key": "theirs"}}),
        );
        t.hub.get(&work)
    };
    let live = eventually("the conflict to be reported", revert, |work| {
        work["status"]["health"]["reason"] == "Contested"
    });
    assert!(
        health_message(&live).contains("stubborn-operator"),
        "{live}"
    );
    let repairs = count(&t, "patch", &settings);
    stays("Degraded", revert, |work| {
        work["status"]["health"]["state"] == "Degraded"
    });
    assert!(count(&t, "patch", &settings) <= repairs + 4);
}

#[test]
fn a_suspended_work_is_left_alone_and_still_reported() {
    let t = World::start();
    let (web, settings, dropped) = (
        deployment(&t.ns, "web", image::RUNS),
        config_map(&t.ns, "settings", "1"),
        config_map(&t.ns, "dropped", "1"),
    );
    let suspended = |objects: &[&Value]| {
        t.work("app", objects.iter().copied())
            .with("/spec/roadstead/suspend", true)
    };
    t.deliver(&t.work("app", [&web, &settings, &dropped]), "Healthy");
    assert_eq!(
        t.deliver(&suspended(&[&web, &settings, &dropped]), "Healthy")
            .condition("Suspended")["status"],
        "True"
    );

    t.cluster
        .patch(&settings, json!({"data": {"key": "hotfix"}}));
    let work = suspended(&[&web, &settings.with("/data/key", "2")]);
    assert_eq!(
        t.deliver(&work, "Suspended/WritesSuspended")
            .condition("Applied")["status"],
        "False"
    );
    t.cluster.steer_pods(&t.ns, "app=web", image::CRASH_LOOPS);
    t.hub.wait_health(&work, "Degraded");
    t.hub.delete(&work);
    wait_message(&t, &work, "suspended");
    assert_eq!(t.cluster.get(&settings)["data"]["key"], "hotfix");
    assert_alive(&t, &dropped);

    t.hub.patch(&work, json!({"spec": {"roadstead": null}}));
    t.hub.wait_gone(&work);
    assert_eq!(
        (t.cluster.find(&web), t.cluster.find(&dropped)),
        (None, None)
    );
}

#[test]
fn an_annotation_suspends_one_object_with_no_hub() {
    let mut t = World::start();
    let [fixed, other] = ["fixed", "other"].map(|name| config_map(&t.ns, name, "wanted"));
    let work = t.work("app", [&fixed, &other]);
    t.deliver(&work, "Healthy");
    t.hub.process.kill();
    t.cluster.patch(
        &fixed,
        json!({"metadata": {"annotations": {SUSPEND: "true"}}, "data": {"key": "hotfix"}}),
    );
    t.cluster.delete(&other);
    t.cluster.wait_exists(&other);

    t.hub.restart();
    assert_eq!(
        t.hub
            .wait_health(&work, "Suspended")
            .entry("fixed")
            .condition("Suspended")["reason"],
        "SuspendedByAnnotation"
    );
    t.hub.apply(&t.work("app", [&other]));
    wait_message(&t, &work, SUSPEND);
    assert_eq!(t.cluster.get(&fixed)["data"]["key"], "hotfix");

    t.deliver(&work, "Suspended");
    t.cluster
        .patch(&fixed, json!({"metadata": {"annotations": null}}));
    assert_eq!(
        t.hub.wait_health(&work, "Healthy").condition("Suspended"),
        &Value::Null
    );
    assert_eq!(t.cluster.get(&fixed)["data"]["key"], "wanted");
}
