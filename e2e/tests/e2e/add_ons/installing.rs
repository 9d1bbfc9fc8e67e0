//! Which clusters get an add-on, with which configs, and how it leaves them.

use super::*;

#[test]
fn an_add_on_is_enabled_and_disabled_by_hand_and_its_data_is_kept() {
    let t = Fleet::start(&["a", "b"], Controllers::default(), "");
    let claim = object("v1", "PersistentVolumeClaim", &t.home(), "data").with(
        "/spec",
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}),
    );
    let probe = json!([{"resourceIdentifier": resource_identifier(&claim, "persistentvolumeclaims"), "probe": {"existenceIsEnough": true}}]);
    let template =
        template(&[&t.app(image::RUNS), &claim]).with("/spec/agentSpec/roadstead/objects", probe);
    t.apply(&[&add_on(), &template], "--wait").ok();
    t.hub.wait_health(&add_on(), "Unknown/NotInstalled");
    assert!(
        t.hub
            .roadstead("addon enable demo --cluster a,typo")
            .fails()
            .contains("typo")
    );
    assert_eq!(t.hub.find(&enabled("a")), None);

    t.hub.roadstead("addon enable demo --cluster a --wait").ok();
    for (r#type, expected) in [
        ("Configured", "True/ConfigurationsConfigured"),
        ("ManifestApplied", "True/AddonManifestApplied"),
        ("Available", "True/ProbeAvailable"),
        ("Progressing", "False/Completed"),
        ("RegistrationApplied", "True/NilRegistration"),
    ] {
        t.wait("a", r#type, expected);
    }
    t.wait_label("a", "available");
    t.hub.wait_health(&add_on(), "Healthy");
    assert_eq!(t.each(&t.app(""), "/metadata/name"), "app -");
    for command in [
        "addon list",
        "addon list --cluster a",
        "addon status demo",
        "addon status demo --cluster a",
        "history addon/demo",
    ] {
        let shown = t.hub.roadstead(command).ok();
        assert!(shown.contains("Healthy"), "{command}: {shown}");
    }
    assert!(
        t.hub
            .roadstead("delete addon-demo --cluster a")
            .fails()
            .contains("addon disable")
    );

    t.hub.roadstead("addon disable demo --cluster a").ok();
    assert_eq!(t.each(&t.app(""), "/metadata/name"), "- -");
    assert_eq!(
        t.plane.get(&claim.with("/metadata/namespace", t.ns("a")))["metadata"]["deletionTimestamp"],
        Value::Null
    );
    t.wait_label("a", "");
    t.hub.wait_health(&add_on(), "Unknown/NotInstalled");
}

#[test]
fn it_follows_its_placement_but_outlives_it_and_a_large_removal_is_held() {
    let t = Fleet::start(&["a", "b", "c"], Controllers::Absent, "");
    label(&t.hub, "c", json!({"env": "dev"}));
    let template = template(&[&config_map(&t.home(), "settings", "on")]);
    t.apply(&[&template, &placed(json!({}))], "--wait").ok();
    t.expect("on on -");
    assert!(
        t.hub
            .roadstead("addon disable demo --cluster a")
            .fails()
            .contains("default/prod")
    );
    label(&t.hub, "c", json!({"env": "prod"}));
    t.wait("c", "Available", "True/ProbeAvailable");
    label(&t.hub, "c", json!({"env": "dev"}));
    t.hub.wait_gone(&enabled("c"));
    t.expect("on on -");

    let prod = placement("default", "prod", selecting(json!({"env": "typo"})));
    assert!(t.apply(&[&prod], "").fails().contains("addon/demo leaves"));
    t.hub.delete(&prod);
    t.hub.wait(&add_on(), |live| {
        live["status"]["roadstead"]["phase"] == "Blocked"
    });
    t.hub.roadstead("addon enable demo --cluster b").ok();
    stays(
        "both copies",
        || t.each(&config_map("", "settings", ""), "/data/key"),
        |it| it == "on on -",
    );
    t.hub.create(&prod);
    // With the earlier one, this removal is of most of its clusters.
    eventually(
        "the held removal",
        || t.hub.roadstead("rollout status addon/demo -o json").json(),
        |it| it["removal"]["held"] == true,
    );
    t.expect("on on -");
    t.hub.roadstead("rollout confirm addon/demo").ok();
    t.expect("- on -");

    t.hub.roadstead("delete addon/demo").ok();
    t.expect("- - -");
    assert_eq!(
        t.hub.list(VERSION, "ManagedClusterAddOn", ""),
        Vec::<Value>::new()
    );
    assert_eq!(
        t.hub.roadstead("get rolloutrevisions -A -o json").json()["items"],
        json!([])
    );
}

#[test]
fn a_clusters_config_wins_and_then_the_last_placements() {
    let t = Fleet::start(&["a", "b", "c"], Controllers::Absent, "");
    label(&t.hub, "c", json!({"env": "dev"}));
    t.hub.create(&placement(
        "default",
        "only-a",
        selecting(json!({"name": "a"})),
    ));
    let placements = [("prod", "first"), ("only-a", "last")]
        .map(|(name, config)| json!({"namespace": "default", "name": name, "configs": config_reference(config)}));
    let add_on = add_on()
        .with(
            "/spec/installStrategy",
            json!({"type": "Placements", "placements": placements}),
        )
        .with(
            "/spec/supportedConfigs/1/defaultConfig",
            json!({"namespace": "default", "name": "default"}),
        );
    let template = template(&[&config_map(&t.home(), "settings", "{{VALUE}}")]);
    t.apply(
        &[
            &template,
            &config("default"),
            &config("first"),
            &config("last"),
            &config("own"),
            &add_on,
            &enabled("c"),
        ],
        "--wait",
    )
    .ok();
    t.expect("last first default");
    t.hub
        .roadstead("addon enable demo --cluster a --config default/own --wait")
        .ok();
    assert_eq!(
        t.each(&config_map("", "settings", ""), "/data/key"),
        "own first default"
    );

    let versions = || {
        let hash =
            t.hub.get(&enabled("b"))["status"]["configReferences"][1]["desiredConfig"]["specHash"]
                .clone();
        (
            hash,
            t.hub.get(&work("b", "addon-demo", []))["metadata"]["generation"].clone(),
        )
    };
    let before = versions();
    t.apply(
        &[&config("first").with("/metadata/labels/team", "x")],
        "--wait",
    )
    .ok();
    assert_eq!(versions(), before);
    t.apply(
        &[&config("first").with("/spec/customizedVariables/0/value", "edited")],
        "--wait",
    )
    .ok();
    assert_eq!(
        t.each(&config_map("", "settings", ""), "/data/key"),
        "own edited default"
    );
    eventually("a new hash and work", versions, |it| {
        it.0 != before.0 && it.1 != before.1
    });
}

#[test]
fn a_missing_config_changes_nothing_until_it_exists() {
    let t = Fleet::start(&["a"], Controllers::Absent, "");
    let template = template(&[&config_map(&t.home(), "settings", "{{VALUE}}")]);
    t.apply(
        &[
            &template,
            &add_on(),
            &enabled("a").with("/spec/configs", config_reference("late")),
        ],
        "",
    )
    .ok();
    eventually(
        "the cause",
        || t.wait("a", "Configured", "False/ConfigurationsNotConfigured"),
        |it| it.contains("default/late does not exist"),
    );
    assert_eq!(t.hub.find(&work("a", "addon-demo", [])), None);
    t.hub.create(&config("late"));
    t.expect("late");

    t.hub.delete(&template);
    t.wait("a", "Progressing", "False/Failed");
    t.expect("late");
}

#[test]
fn a_pre_delete_hook_runs_first_and_a_failed_one_can_be_passed() {
    let t = Fleet::start(&["a", "b"], Controllers::default(), "");
    let hook = job(&t.home(), "farewell", "{{VALUE}}").with(
        "/metadata/labels/addon.open-cluster-management.io~1addon-pre-delete",
        "",
    );
    let [completes, fails] = [("completes", image::COMPLETES), ("fails", image::FAILS)]
        .map(|(name, image)| config(name).with("/spec/customizedVariables/0/value", image));
    let [a, b] = [("a", "completes"), ("b", "fails")]
        .map(|(cluster, name)| enabled(cluster).with("/spec/configs", config_reference(name)));
    t.apply(
        &[
            &template(&[&t.app(image::RUNS), &hook]),
            &completes,
            &fails,
            &add_on(),
            &a,
            &b,
        ],
        "--wait",
    )
    .ok();
    assert_eq!(t.each(&hook, "/metadata/name"), "- -");

    t.hub.roadstead("addon disable demo --cluster a").ok();
    assert!(
        t.agents["a"]
            .writes()
            .iter()
            .any(|it| it.code == 201 && it.name == "farewell")
    );
    t.hub.delete(&b);
    eventually(
        "the hook's failure",
        || {
            t.wait(
                "b",
                "HookManifestCompleted",
                "False/HookManifestIsNotCompleted",
            )
        },
        |it| it.contains("has failed"),
    );
    assert_eq!(t.each(&t.app(""), "/metadata/name"), "- app");
    t.hub
        .roadstead("addon disable demo --cluster b --skip-hooks")
        .ok();
    assert_eq!(t.each(&t.app(""), "/metadata/name"), "- -");
}

#[test]
#[ignore = "needs ROADSTEAD_SAMPLES"]
fn the_add_on_samples_install() {
    let t = World::builder().private().start();
    t.hub.create(&binding("default", "global"));
    for (name, labels) in [
        ("all", json!({})),
        ("gke", json!({"on": "gke"})),
        ("ocp", json!({"on": "ocp"})),
    ] {
        t.hub.create(&placement(
            "default",
            &format!("placement-{name}"),
            selecting(labels),
        ));
    }
    t.hub.roadstead("apply -f").arg(samples("addons")).ok();
    let usage = "resource-usage-collect";
    t.hub.create(
        &add_on()
            .with("/metadata/name", usage)
            .with("/spec/supportedConfigs/0/defaultConfig/name", usage),
    );
    for name in ["kubernetes-dashboard", usage, "fluid"] {
        if name != "fluid" {
            t.hub
                .roadstead(&format!("addon enable {name} --cluster c1"))
                .ok();
        }
        t.hub
            .wait_health(&enabled("c1").with("/metadata/name", name), "Healthy");
    }
    let asking = t
        .hub
        .wait(&enabled("c1").with("/metadata/name", usage), |it| {
            it.condition("RegistrationApplied")
                .text("/message")
                .contains("ClusterRole")
        });
    t.cluster.get(&secret(
        asking.text("/status/namespace"),
        &format!("{usage}-hub-kubeconfig"),
        "",
    ));
}
