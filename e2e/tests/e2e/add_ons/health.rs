//! What `Available` says.

use jiff::{SignedDuration, Timestamp};

use super::*;

#[test]
fn it_is_available_only_when_every_workload_has_reported_and_rolled_out() {
    let mut t = Fleet::start(&["a"], Controllers::Absent, "--unreachable-after 3s");
    let [app, store] = [
        t.app("v1").with("/spec/replicas", 3),
        stateful_set(&t.home(), "store", "v1"),
    ];
    t.apply(&[&template(&[&app, &store]), &placed(json!({}))], "")
        .ok();
    let [app, store] = [app, store].map(|it| it.with("/metadata/namespace", t.ns("a")));
    let report = |object: &Value, all: u32, ready: u32| {
        let status = json!({"observedGeneration": 1, "replicas": all, "updatedReplicas": all, "readyReplicas": ready, "availableReplicas": ready});
        t.plane.set_status(object, status);
    };
    t.wait("a", "Available", "Unknown/NoProbeResult");
    t.wait_label("a", "unreachable");
    report(&app, 3, 3);
    eventually(
        "the silent workload",
        || t.wait("a", "Available", "Unknown/NoProbeResult"),
        |it| it.contains("store") && !it.contains("Deployment"),
    );
    let quiet = t.hub.get(&enabled("a"));
    stays("the status", || t.hub.get(&enabled("a")), |it| *it == quiet);

    report(&store, 1, 1);
    t.wait("a", "Available", "True/ProbeAvailable");
    for ready in [0, 1] {
        report(&app, 3, ready);
        eventually(
            "too few replicas",
            || t.wait("a", "Available", "False/ProbeUnavailable"),
            |it| it.contains(&format!("{ready} of 3")),
        );
        t.wait_label("a", "unhealthy");
    }
    report(&app, 3, 3);
    t.wait_label("a", "available");

    t.agents["a"].process().kill();
    t.wait("a", "Available", "Unknown/ClusterUnreachable");
    t.wait_label("a", "unreachable");
    t.agents.get_mut("a").unwrap().start();
    t.wait("a", "Available", "True/ProbeAvailable");
    t.wait_label("a", "available");

    t.agents["a"].process().kill();
    t.hub.restart();
    assert_eq!(
        t.hub.get(&enabled("a")).condition("Available")["status"],
        "Unknown"
    );
    assert_ne!(t.hub.get(&add_on())["status"]["health"]["state"], "Healthy");
    t.hub.wait_health(&add_on(), "Unknown");
}

#[test]
fn an_add_on_with_its_own_manager_is_judged_by_its_lease_or_its_own_word() {
    let t = Fleet::start(&["a"], Controllers::Absent, "");
    let ns = t.plane.new_namespace("managed");
    t.apply(
        &[
            &add_on().with("/spec", json!({})),
            &enabled("a").with("/spec/installNamespace", &*ns),
        ],
        "",
    )
    .ok();
    t.wait("a", "Available", "Unknown/ManagedClusterAddOnLeaseNotFound");
    let renew = |seconds_ago: i64| {
        let time = Timestamp::now() - SignedDuration::from_secs(seconds_ago);
        t.plane.apply(
            &object("coordination.k8s.io/v1", "Lease", &ns, "demo")
                .with("/spec/renewTime", format!("{time:.6}")),
        );
    };
    renew(0);
    t.wait("a", "Available", "True/ManagedClusterAddOnLeaseUpdated");
    t.hub.wait_health(&add_on(), "Healthy");
    renew(297);
    t.wait(
        "a",
        "Available",
        "False/ManagedClusterAddOnLeaseUpdateStopped",
    );
    t.hub.wait_health(&add_on(), "Degraded");

    let own = |status: &str| json!({"type": "Available", "status": status, "reason": "Checked", "message": ""});
    let forged = json!({"type": "Configured", "status": "False", "reason": "Forged"});
    let registrations = json!([{"signerName": "kubernetes.io/kube-apiserver-client"}]);
    t.hub.set_status(&enabled("a"), json!({"healthCheck": {"mode": "Customized"}, "conditions": [own("True"), forged], "registrations": registrations}));
    t.hub.wait_health(&enabled("a"), "Healthy/Checked");
    t.wait("a", "Configured", "True/ConfigurationsConfigured");
    t.hub.wait_gone(&work("a", "addon-demo.lease", []));
    let mounted = t.plane.wait_exists(&secret(&ns, "demo-hub-kubeconfig", ""));
    let itself = t
        .hub
        .with_token(&super::credentials::decoded(&mounted, "token"));
    let written = itself.set_status(&enabled("a"), json!({"namespace": "kube-system"}));
    assert_eq!(written["status"]["namespace"], Value::Null);
    t.hub
        .set_status(&enabled("a"), json!({"conditions": [own("False")]}));
    t.wait_label("a", "unhealthy");
}

#[test]
fn an_add_ons_own_word_counts_only_while_its_workloads_are_healthy() {
    let t = Fleet::start(&["a"], Controllers::Absent, "");
    let customized = placed(json!({})).with("/spec/roadstead/healthCheck", "Customized");
    t.apply(&[&template(&[&t.app(image::RUNS)]), &customized], "")
        .ok();
    let app = t.app("").with("/metadata/namespace", t.ns("a"));
    t.plane.wait_exists(&app);
    t.wait("a", "Configured", "True/ConfigurationsConfigured");
    let own = json!({"type": "Available", "status": "True", "reason": "Checked"});
    t.hub
        .set_status(&enabled("a"), json!({"conditions": [own]}));
    for (ready, verdict, label) in [
        (1, "True/Checked", "available"),
        (0, "False/ProbeUnavailable", "unhealthy"),
        (1, "True/Checked", "available"),
    ] {
        t.plane.set_status(&app, json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": ready, "availableReplicas": ready}));
        t.wait("a", "Available", verdict);
        t.wait_label("a", label);
    }
}
