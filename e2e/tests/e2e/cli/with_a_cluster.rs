//! The commands whose results come from an agent.

use std::fs;

use roadstead_e2e::prelude::*;

use super::{assert_has, documents, rows};

#[test]
fn a_cluster_joins_and_its_works_are_delivered_explained_and_deleted() {
    let mut t = World::builder().start_without_agent();
    let token = t
        .hub
        .roadstead("join-token create --cluster c1 --ttl 10m --label env=prod")
        .ok();
    assert_eq!(token.lines().count(), 1);
    t.agent.token = token.trim().to_owned().into();
    assert_has(
        &t.hub.roadstead("wait cluster/c1 --timeout 0").fails(),
        &["timed out", "there is no managedcluster/c1"],
    );
    let joining = t.hub.roadstead("wait cluster/c1").spawn();
    t.agent.start();
    assert_eq!(joining.wait().stdout, "managedcluster/c1 is Healthy\n");
    assert_has(
        &t.hub.roadstead("describe cluster c1").ok(),
        &["env=prod", "ManagedClusterJoined"],
    );

    let ns = format!("{}-made", t.ns);
    let apply = |name: &str, objects: &[&Value]| {
        let words = format!("apply -f - --cluster c1 --name {name} --target-namespace {ns}");
        t.hub
            .roadstead(&words)
            .stdin(documents(objects.iter().copied()))
    };
    let (settings, web) = (
        config_map("", "settings", "a"),
        deployment("", "web", image::RUNS),
    );
    let applied = apply("app", &[&settings, &web]).arg("--wait").exits(0);
    assert_eq!(
        applied.stdout,
        "manifestwork/app on c1 created\nmanifestwork/app on c1 is Healthy\n"
    );
    assert_eq!(applied.stderr, "");

    let failed = apply("task", &[&job("", "task", image::FAILS)])
        .arg("--wait")
        .fails();
    assert_has(&failed, &["manifestwork/task on c1 is Failed", "Job"]);
    apply(
        "broken",
        &[
            &config_map("", "fine", "a"),
            &deployment("", "broken", image::MISSING),
        ],
    )
    .ok();
    t.hub.wait_health(&work("c1", "broken", []), "Degraded");
    assert_has(
        &t.hub.roadstead("wait broken --timeout 1s").fails(),
        &["timed out after 1s", "ImagePullBackOff"],
    );

    let fleet = rows(&t.hub.roadstead("health").ok());
    let order = [
        "CLUSTER WORK HEALTH",
        "c1 task Failed",
        "c1 broken Degraded",
        "c1 app Healthy",
        "",
        "3 works: 1 Failed, 1 Degraded, 1 Healthy",
    ];
    assert!(
        fleet.len() == order.len()
            && fleet
                .iter()
                .zip(order)
                .all(|(row, start)| row.starts_with(start)),
        "{fleet:#?}"
    );
    let explained = rows(&t.hub.roadstead("health broken").ok()).join("\n");
    let objects = [
        format!("MESSAGE\nDeployment {ns}/broken Degraded ImagePullBackOff"),
        format!("ConfigMap {ns}/fine Healthy"),
    ];
    assert_has(&explained, &[&objects[0], &objects[1]]);

    let exists = |name| t.cluster.find(&config_map(&ns, name, "")).is_some();
    assert_eq!(
        t.hub.roadstead("delete app --cluster c1").ok(),
        "manifestwork/app on c1 deleted\n"
    );
    assert!(!exists("settings"));
    t.hub.roadstead("delete broken --cluster c1 --orphan").ok();
    assert!(exists("fine"));

    t.agent.process().kill();
    assert_has(
        &t.hub
            .roadstead("delete task --cluster c1 --timeout 1s")
            .fails(),
        &["still being deleted", "--force"],
    );
    let forced = t.hub.roadstead("delete task --cluster c1 --force").exits(0);
    assert_has(&forced.stderr, &["warning:", &format!("{ns}/task")]);
    assert!(t.hub.find(&work("c1", "task", [])).is_none());
}

#[test]
fn a_wait_outlasts_a_restart_of_the_hub_and_reclaim_settles_what_it_lost() {
    let mut t = World::builder().start_without_agent();
    let version = |name, value| work("c1", name, [&config_map(&t.ns, name, value)]);
    let waiting = t
        .hub
        .roadstead("apply -f - --wait")
        .stdin(version("held", "old").to_string())
        .spawn();
    waiting.wait_for_log("created");
    t.hub.restart();
    t.agent.start();
    assert_eq!(waiting.wait().code, Some(0));

    let backup = t.hub.back_up();
    for name in ["held", "lost", "released", "unwanted"] {
        t.deliver(&version(name, "new"), "Healthy");
    }
    t.hub.restart_from(&backup);
    let disputes = || rows(&t.hub.roadstead("reclaim").ok()).join("\n");
    eventually("the disputes to show", disputes, |list| {
        list.contains("c1 held Held") && list.matches("Unclaimed").count() == 3
    });
    assert_eq!(
        t.hub.roadstead("health lost --cluster c1 -o json").json()["reason"],
        "Unclaimed"
    );
    assert_has(
        &t.hub.roadstead("health").ok(),
        &["4 works", "roadstead reclaim"],
    );

    assert_has(
        &t.hub
            .roadstead("reclaim --all --overrule --cluster c1")
            .fails(),
        &["name each work"],
    );
    t.hub
        .roadstead("reclaim released --cluster c1 --release")
        .ok();
    t.hub
        .roadstead("reclaim unwanted --cluster c1 --overrule")
        .ok();
    t.cluster.wait_gone(&config_map(&t.ns, "unwanted", ""));
    eventually("two disputes to remain", disputes, |list| {
        list.lines().count() == 3
    });
    t.hub.roadstead("reclaim --all").ok();
    t.hub.roadstead("wait held lost").ok();
    for name in ["held", "lost", "released"] {
        assert_eq!(
            t.cluster.get(&config_map(&t.ns, name, ""))["data"]["key"],
            "new"
        );
    }
}

#[test]
fn an_import_adopts_what_runs_and_does_not_run_a_finished_job_again() {
    let mut t = World::builder().start_without_agent();
    let cluster = managed_cluster("c1")
        .with("/spec/hubAcceptsClient", true)
        .with("/metadata/labels/env", "prod");
    t.hub
        .roadstead("import -f -")
        .stdin(cluster.with("/metadata/uid", "0000").to_string())
        .ok();
    t.agent.start();
    t.agent.wait_connected(&t.hub);
    let only_labels = t
        .hub
        .roadstead("apply -f -")
        .stdin(cluster.with("/spec", Value::Null).to_string());
    assert_eq!(only_labels.ok(), "managedcluster/c1 unchanged\n");

    let (settings, migrate) = (
        config_map(&t.ns, "settings", "a"),
        job(&t.ns, "migrate", image::COMPLETES),
    );
    let uid = t.cluster.create(&settings)["metadata"]["uid"].clone();
    let written = t.work("app", [&settings, &migrate]);
    let exported = written
        .with("/metadata/uid", "0000")
        .with("/metadata/resourceVersion", "987654")
        .with("/metadata/finalizers", json!(["cluster.open-cluster-management.io/manifest-work-cleanup"]))
        .with("/status/resourceStatus/manifests", json!([{
            "resourceMeta": resource_identifier(&migrate, "jobs").with("/kind", "Job"),
            "conditions": [{"type": "Applied", "status": "True"}, {"type": "Available", "status": "False"}],
        }]));
    let add_on = t.work("addon", [&settings]).with(
        "/metadata/labels",
        json!({"open-cluster-management.io/addon-name": "x"}),
    );
    let export =
        json!({"apiVersion": "v1", "kind": "List", "items": [exported, add_on]}).to_string();

    let preview = Tool::Roadstead
        .run("import -f - --dry-run")
        .stdin(&export)
        .exits(0);
    assert_eq!(
        preview.stdout,
        "manifestwork/app on c1 would be applied (dry run)\n"
    );
    assert_has(
        &preview.stderr,
        &["addon on c1 skipped", "will not run again"],
    );

    assert_eq!(
        t.hub.roadstead("import -f -").stdin(&export).ok(),
        "manifestwork/app on c1 created\n"
    );
    t.hub.roadstead("wait app").ok();
    assert_eq!(t.hub.roadstead("import -f -").stdin(&export).ok(), "");
    assert_has(
        &t.hub
            .roadstead("apply -f -")
            .stdin(written.to_string())
            .ok(),
        &["unchanged"],
    );
    assert!(t.cluster.find(&migrate).is_none() && t.hub.find(&add_on).is_none());
    assert_eq!(t.cluster.get(&settings)["metadata"]["uid"], uid);
    t.remove(&written);
}

#[test]
fn a_helm_chart_is_delivered_through_a_pipe() {
    let t = World::start();
    let chart = scratch_dir("chart").join("shop");
    t.cluster.helm("create").arg(&chart).ok();
    fs::write(
        chart.join("templates/off.yaml"),
        "# Nothing but a comment.\n",
    )
    .unwrap();
    let rendered = t
        .cluster
        .helm(&format!("template web --include-crds -n {}", t.ns))
        .arg(&chart)
        .ok();
    let words = format!(
        "apply -f - --cluster c1 --name web --target-namespace {} --wait",
        t.ns
    );
    let output = t.hub.roadstead(&words).stdin(rendered).exits(0);
    assert_has(
        &output.stderr,
        &["warning: <stdin>:", "web-shop-test-connection"],
    );
    t.cluster.get(&deployment(&t.ns, "web-shop", ""));
    assert!(
        t.cluster
            .find(&pod(&t.ns, "web-shop-test-connection", ""))
            .is_none()
    );
}

#[test]
fn health_shows_what_was_last_known_of_a_lost_cluster() {
    let t = World::builder().hub_flags("--unreachable-after 3s").start();
    let work = t.work("app", [&config_map(&t.ns, "settings", "a")]);
    t.deliver(&work, "Healthy");
    t.agent.process().kill();
    t.hub.wait_health(&work, "Unknown/ClusterUnreachable");

    let row = rows(&t.hub.roadstead("health").ok()).remove(1);
    let since = row.split(' ').nth(3).unwrap();
    assert!(since.starts_with(|c: char| c.is_ascii_digit()), "{row}");
    assert_has(
        &row,
        &[
            "c1 app Unknown",
            "ClusterUnreachable",
            "last known to be Healthy",
        ],
    );
    assert_eq!(
        t.hub.roadstead("health -o json").json()[0]["lastKnown"]["state"],
        "Healthy"
    );
}
