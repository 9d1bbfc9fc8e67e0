//! A changed template goes out under the gate.

use super::*;

const IMAGE: &str = "/spec/template/spec/containers/0/image";

#[test]
fn a_new_template_goes_out_in_order_and_a_crashing_one_stops_at_the_first_cluster() {
    let t = Fleet::start(&["a", "b", "c"], Controllers::default(), "");
    let version = |image: &str| {
        template(&[
            &t.app(image),
            &secret(&t.home(), "key", &format!("hunter2-{image}")),
        ])
    };
    let images = || t.each(&t.app(""), IMAGE);
    let add_on = placed(json!({"maxConcurrency": 1, "minSuccessTime": "1s"}))
        .with("/spec/roadstead/degradedGracePeriod", "1s");
    t.apply(&[&version("v1"), &add_on], "--wait").ok();
    assert_eq!(images(), "v1 v1 v1");

    let diff = t
        .hub
        .roadstead("diff -f -")
        .stdin(version("v2").to_string())
        .exits(1)
        .stdout;
    assert!(
        diff.contains("addon/demo would be changed")
            && diff.contains("image: v2")
            && !diff.contains("hunter2"),
        "{diff}"
    );
    t.hub.apply(&version(image::NEVER_STARTS));
    t.wait("a", "Progressing", "True/Progressing");
    t.wait("a", "Available", "False/ProbeUnavailable");
    t.wait("b", "Configured", "False/ConfigurationsNotConfigured");
    t.wait("b", "Available", "True/ProbeAvailable");
    assert_eq!(images(), format!("{} v1 v1", image::NEVER_STARTS));
    t.apply(&[&version("v2")], "--wait").ok();
    assert_eq!(images(), "v2 v2 v2");

    let failure = t.apply(&[&version(image::CRASH_LOOPS)], "--wait").fails();
    assert!(failure.contains("CrashLoopBackOff"), "{failure}");
    t.hub.wait(&add_on, |live| {
        live["status"]["roadstead"]["phase"] == "RolledBack"
    });
    assert_eq!(images(), "v2 v2 v2");
    let generations = ["b", "c"]
        .map(|it| t.hub.get(&work(it, "addon-demo", []))["metadata"]["generation"].clone());
    assert_eq!(generations, [2, 2]);

    t.wait("b", "Progressing", "False/Failed");
    assert!(
        t.hub
            .roadstead("wait mca/demo --cluster b")
            .fails()
            .contains("rolled back")
    );

    t.hub
        .roadstead("rollout undo addon/demo --to-revision 1")
        .ok();
    t.hub.roadstead("rollout status addon/demo").ok();
    assert_eq!(images(), "v1 v1 v1");
    t.hub.roadstead("rollout pause addon/demo").ok();
    t.hub.apply(&version("v3"));
    stays("the paused add-on", images, |it| it == "v1 v1 v1");
    t.hub.roadstead("rollout resume addon/demo").ok();
    t.hub.roadstead("wait addon/demo").ok();
    assert_eq!(images(), "v3 v3 v3");
}

#[test]
fn agents_get_a_new_image_and_each_returns_to_its_own_after_a_bad_one() {
    let t = World::start();
    let other_plane = ControlPlane::private(Controllers::default());
    let _other = Agent::join(&t.hub, &other_plane, "c2");
    other_plane.create(&namespace(&t.ns));
    let agent = |image: &str| {
        deployment(&t.ns, "roadstead-agent", image)
            .with("/spec/template/spec/containers/0/name", "agent")
            .with("/spec/template/spec/containers/0/args", ["--own"])
    };
    for (plane, cluster, image) in [(&t.cluster, "c1", "v1"), (&other_plane, "c2", "v0")] {
        plane
            .kubectl("apply -f -")
            .stdin(agent(image).to_string())
            .ok();
        label(&t.hub, cluster, json!({"env": "prod", "name": cluster}));
    }
    let containers = || {
        [&t.cluster, &other_plane]
            .map(|it| it.get(&agent(""))["spec"]["template"]["spec"]["containers"][0].clone())
    };
    let images = || containers().map(|it| it["image"].clone());
    let upgrade = |image: &str, flags: &str| {
        t.hub.roadstead(&format!("agent upgrade --image {image} --agent-namespace {} --soak 1s --progress-deadline 5s {flags}", t.ns))
    };
    assert!(
        upgrade("v2", "--cluster-selector env=prod --deployment typo")
            .fails()
            .contains("none was changed")
    );

    upgrade(
        image::NEVER_READY,
        "--cluster-selector env=prod --canary name=c1",
    )
    .fails();
    eventually(
        "the rollback",
        || {
            t.hub
                .roadstead("rollout status agent -n roadstead-system -o json")
                .json()
        },
        |it| it["phase"] == "RolledBack",
    );
    assert_eq!(images(), ["v1", "v0"]);
    assert_eq!(other_plane.get(&agent(""))["metadata"]["generation"], 1);
    upgrade("v2", "--cluster-selector name=c2").ok();
    assert_eq!(images(), ["v1", "v2"]);
    upgrade("v2", "--cluster-selector name=c1").ok();
    let mistyped = upgrade("v3", "--cluster-selector env=prd").fails();
    assert!(mistyped.contains("no chosen cluster matches"), "{mistyped}");
    upgrade("v3", "--cluster-selector env=prod --canary name=c1").ok();
    t.hub
        .roadstead("delete rollout/agent -n roadstead-system")
        .ok();
    assert_eq!(images(), ["v3", "v3"]);
    assert!(containers().iter().all(|it| it["args"] == json!(["--own"])));
}

#[test]
fn a_cluster_keeps_its_objects_when_its_template_is_no_longer_named() {
    let t = Fleet::start(&["a"], Controllers::Absent, "");
    let (settings, add_on) = (config_map(&t.home(), "settings", "1"), placed(json!({})));
    t.apply(&[&template(&[&settings]), &add_on], "--wait").ok();
    for (supported, refusal) in [
        (
            json!([{"group": GROUP, "resource": "addontemplate"}]),
            "must be addontemplates or",
        ),
        (json!([]), "must keep addontemplates"),
    ] {
        let changed = add_on.with("/spec/supportedConfigs", supported);
        let failure = t.apply(&[&changed], "--allow-removal").fails();
        assert!(failure.contains(refusal), "{failure}");
    }
    let supported = json!([{"group": GROUP, "resource": "addontemplates"}]);
    t.hub
        .patch(&add_on, json!({"spec": {"supportedConfigs": supported}}));
    assert!(
        t.wait("a", "Progressing", "False/Failed")
            .contains("no AddOnTemplate is named")
    );
    assert_eq!(
        t.hub.get(&work("a", "addon-demo", []))["metadata"]["generation"],
        1
    );
}

#[test]
fn enabling_fails_when_the_clusters_own_template_is_rolled_back() {
    let t = Fleet::start(&["a"], Controllers::Absent, "");
    let good = template(&[&config_map(&t.home(), "settings", "1")]);
    let refused = config_map(&t.home(), "settings", "2").with("/data/no spaces", "");
    let bad = template(&[&refused]).with("/metadata/name", "bad");
    let add_on = placed(json!({})).with("/spec/roadstead/degradedGracePeriod", "1s");
    t.apply(&[&good, &bad, &add_on], "--wait").ok();
    t.hub
        .roadstead("addon enable demo --cluster a --template bad --wait")
        .fails();
    t.wait("a", "Configured", "False/ConfigurationsNotConfigured");
    t.expect("1");
}
