//! Charts, rendered by the real Helm and piped to the real command line.

use std::{fs, path::PathBuf};

use super::*;

pub fn chart(objects: &[Value]) -> PathBuf {
    let chart = scratch_dir("chart");
    fs::create_dir(chart.join("templates")).unwrap();
    fs::write(
        chart.join("Chart.yaml"),
        "apiVersion: v2\nname: test\nversion: 1.0.0\n",
    )
    .unwrap();
    for (index, object) in objects.iter().enumerate() {
        let folder = chart.join(if object["kind"] == "CustomResourceDefinition" {
            "crds"
        } else {
            "templates"
        });
        fs::create_dir_all(&folder).unwrap();
        fs::write(
            folder.join(format!("{index}.yaml")),
            format!("# Test object\n{object}\n"),
        )
        .unwrap();
    }
    chart
}

pub fn hook(object: Value, events: &str, weight: i32, delete_policy: Option<&str>) -> Value {
    let annotations = json!({"helm.sh/hook": events, "helm.sh/hook-weight": weight.to_string()});
    object.with(
        "/metadata/annotations",
        annotations.with("/helm.sh~1hook-delete-policy", delete_policy),
    )
}

fn release(t: &World, objects: &[Value]) -> Value {
    let rendered = t
        .cluster
        .helm("template --include-crds test")
        .arg(chart(objects))
        .ok();
    t.hub
        .roadstead(&format!(
            "apply -f - --cluster c1 --name app --target-namespace {}",
            t.ns
        ))
        .stdin(rendered)
        .ok();
    t.work("app", [])
}

/// What the agent has created (`+`) and deleted (`-`) in the test's namespace, in order.
fn history(t: &World) -> String {
    let writes = t
        .agent
        .wait_quiet()
        .into_iter()
        .filter(|write| write.namespace == t.ns && write.resource != "namespaces");
    let events = writes.filter_map(|write| match (write.verb.as_str(), write.code) {
        (_, 201) => Some(format!("+{}", write.name)),
        ("delete", 200) => Some(format!("-{}", write.name)),
        _ => None,
    });
    events.collect::<Vec<_>>().join(" ")
}

#[test]
fn hooks_run_by_phase_and_weight_and_follow_their_delete_policy() {
    let mut t = World::start();
    let crd = widget_crd(&format!("{}.example.com", t.ns));
    let objects = |version| {
        [
            config_map("", "main", version),
            hook(
                job("", "migrate", image::COMPLETES),
                "pre-install,pre-upgrade",
                10,
                None,
            ),
            hook(
                object("v1", "ServiceAccount", "", "account"),
                "pre-install,pre-upgrade",
                -1,
                Some("hook-succeeded"),
            ),
            hook(
                job("", "seed", image::COMPLETES),
                "pre-install",
                2,
                Some("hook-succeeded"),
            ),
            hook(
                job("", "announce", image::COMPLETES),
                "post-install",
                -5,
                None,
            ),
            hook(pod("", "smoke", image::COMPLETES), "test", 0, None),
            hook(job("", "cleanup", image::COMPLETES), "pre-delete", 0, None),
            deployment("", "web", image::RUNS)
                .with("/metadata/annotations/helm.sh~1resource-policy", "keep"),
            crd.clone(),
        ]
    };
    let work = release(&t, &objects("1"));
    assert_eq!(
        applied_and_available(&t.hub.wait_health(&work, "Healthy")),
        ["True", "True"]
    );
    let install = "+account +seed +migrate -account -seed +main +web +announce";
    assert_eq!(history(&t), install);

    t.agent.start();
    release(&t, &objects("2"));
    t.hub.wait_health(&work, "Healthy");
    assert_eq!(
        history(&t),
        format!("{install} +account -migrate +migrate -account")
    );
    t.remove(&work);
    assert_eq!(
        (
            t.cluster.list("batch/v1", "Job", &t.ns),
            t.cluster.find(&crd)
        ),
        (vec![], None)
    );
    assert_alive(&t, &deployment(&t.ns, "web", ""));
}

#[test]
fn a_failed_hook_stops_the_upgrade_until_the_chart_is_fixed() {
    let t = World::start();
    let main = config_map(&t.ns, "main", "1");
    let work = release(&t, &[main.clone(), config_map("", "dropped", "1")]);
    t.hub.wait_health(&work, "Healthy");
    let upgrade = |image| {
        [
            main.with("/data/key", "2"),
            hook(
                job("", "migrate", image),
                "pre-upgrade",
                0,
                Some("hook-failed"),
            ),
        ]
    };
    release(&t, &upgrade(image::FAILS));
    assert!(health_message(&t.hub.wait_health(&work, "Failed")).contains("migrate"));
    assert!(
        history(&t).ends_with("+migrate -migrate"),
        "{}",
        history(&t)
    );
    assert_eq!(t.cluster.get(&main)["data"]["key"], "1");

    release(&t, &upgrade(image::COMPLETES));
    t.hub.wait_health(&work, "Succeeded");
    assert!(
        history(&t).ends_with("+migrate -migrate +migrate -dropped"),
        "{}",
        history(&t)
    );
    assert_eq!(t.cluster.get(&main)["data"]["key"], "2");
}

#[test]
fn adopting_a_release_does_not_run_its_install_hooks_again() {
    let t = World::start();
    let objects = |password| {
        [
            config_map("", "main", "1"),
            hook(config_map("", "password", password), "pre-install", 0, None),
        ]
    };
    t.cluster
        .helm(&format!("install test -n {}", t.ns))
        .arg(chart(&objects("first")))
        .ok();
    t.hub
        .wait_health(&release(&t, &objects("second")), "Healthy");
    assert_eq!(
        t.cluster.get(&config_map(&t.ns, "password", ""))["data"]["key"],
        "first"
    );
}

#[test]
fn no_hook_runs_while_the_cluster_will_not_say_whether_helm_was_there() {
    let mut t = World::builder().start_without_agent();
    let objects = |password| {
        [
            object("v1", "ServiceAccount", "", "main"),
            hook(config_map("", "password", password), "pre-install", 0, None),
        ]
    };
    t.cluster
        .helm(&format!("install test -n {}", t.ns))
        .arg(chart(&objects("first")))
        .ok();
    let grant = |t: &World, resources: &str| {
        let (role, user) = (unique("role"), t.agent.user());
        let create = |words: String| t.cluster.kubectl(&format!("create {words}")).ok();
        create(format!(
            "clusterrole {role} --verb=* --resource={resources}"
        ));
        create(format!(
            "clusterrolebinding {role} --clusterrole={role} --user={user}"
        ));
    };
    grant(&t, "namespaces,nodes,secrets,leases,configmaps");
    t.agent.drop_privileges();
    t.agent.start();
    let work = release(&t, &objects("second"));
    wait_message(&t, &work, "serviceaccounts");
    let password = || t.cluster.get(&config_map(&t.ns, "password", ""))["data"]["key"].clone();
    assert_eq!(password(), "first");
    grant(&t, "serviceaccounts");
    t.hub.wait_health(&work, "Healthy");
    assert_eq!(password(), "first");
}

#[test]
fn a_job_of_an_earlier_release_is_not_this_releases_run() {
    let t = World::start();
    let backup = job("", "backup", image::COMPLETES);
    // With this policy, nobody deletes the Job that has succeeded.
    let backup = hook(backup, "pre-install,pre-upgrade", 0, Some("hook-failed"));
    let objects = |version| [config_map("", "main", version), backup.clone()];
    t.cluster
        .helm(&format!("install test -n {}", t.ns))
        .arg(chart(&objects("1")))
        .ok();
    for version in ["2", "3"] {
        t.hub
            .wait_health(&release(&t, &objects(version)), "Succeeded");
    }
    assert_eq!(history(&t), "-backup +backup -backup +backup");

    let stranger = job(&t.ns, "stranger", image::COMPLETES);
    let uid = t.cluster.create(&stranger)["metadata"]["uid"].clone();
    let namesake = hook(stranger.clone(), "pre-upgrade", 0, None);
    let work = release(&t, &[config_map("", "main", "4"), namesake]);
    wait_message(&t, &work, "is not a hook");
    assert_eq!(t.cluster.get(&stranger)["metadata"]["uid"], uid);
}

#[test]
fn argo_hooks_run_in_their_phases_or_not_at_all() {
    let t = World::start();
    let hook = |name: &str, phase: &str, wave: i32| {
        let annotations = json!({
            "argocd.argoproj.io/hook": phase,
            "argocd.argoproj.io/sync-wave": wave.to_string(),
        });
        job("", name, image::COMPLETES).with("/metadata/annotations", annotations)
    };
    let objects = [
        deployment("", "web", image::NEVER_READY),
        hook("smoke", "PostSync", -9),
        hook("seed", "Sync", 0),
        hook("migrate", "PreSync", 1),
        hook("snapshot", "PreSync", -1),
        hook("alert", "SyncFail", 0),
        hook("cleanup", "PostDelete", 0),
        hook("skipped", "Skip", 0),
    ];
    let work = release(&t, &objects);
    t.hub.wait(&work, |work| {
        work["status"]["resourceStatus"]["manifests"]
            .to_string()
            .matches("\"state\":\"Succeeded\"")
            .count()
            == 3
    });
    assert_eq!(history(&t), "+snapshot +migrate +web +seed");

    let mended = [deployment("", "web", image::RUNS), objects[1].clone()];
    t.hub.wait_health(&release(&t, &mended), "Healthy");
    assert!(history(&t).ends_with("+smoke"), "{}", history(&t));
}

#[test]
fn a_rollback_and_an_undo_run_only_rollback_hooks() {
    let t = World::start();
    let apply = |version: &str, migration: &str| {
        let migrate = job("", "migrate", migration).with("/spec/backoffLimit", 0);
        let objects = [
            config_map("", "main", version),
            hook(migrate, "pre-install,pre-upgrade", 0, None),
            hook(config_map("", "before", version), "pre-rollback", 0, None),
            hook(config_map("", "after", version), "post-rollback", 0, None),
        ];
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        let words = "apply -f - --name app --cluster-selector !absent --rollback --wait";
        let apply = t.hub.roadstead(words).args(["--target-namespace", &t.ns]);
        apply.stdin(list.to_string())
    };
    apply("1", image::COMPLETES).ok();
    apply("2", image::FAILS).fails();
    let status = t.hub.roadstead("rollout status app").exits(1).stdout;
    assert!(status.contains("RolledBack"), "{status}");
    apply("3", image::COMPLETES).ok();
    t.hub.roadstead("rollout undo app").ok();
    t.hub.roadstead("wait rollout/app").ok();
    let steps = [
        "+migrate +main",
        "-migrate +migrate",
        "+before +after",
        "-migrate +migrate",
        "-before +before -after +after",
    ];
    assert_eq!(history(&t), steps.join(" "));
}
