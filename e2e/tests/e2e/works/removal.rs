//! What is deleted with a work, and what never is.

use super::*;

#[test]
fn an_object_with_a_finalizer_is_tracked_until_it_is_gone() {
    let t = World::start();
    let [pruned, last] = ["pruned", "last"].map(|name| config_map(&t.ns, name, "1"));
    t.deliver(&t.work("app", [&pruned, &last]), "Healthy");
    hold(&t, &pruned);
    hold(&t, &last);

    let work = t.work("app", [&last]);
    let live = t.deliver(&work, "Progressing/Removing");
    assert!(
        health_message(&live).contains("pruned") && health_message(&live).contains(FINALIZER),
        "{live}"
    );
    let_go(&t, &pruned);
    t.hub.wait_health(&work, "Healthy");

    t.hub.delete(&work);
    assert_eq!(
        wait_message(&t, &work, FINALIZER).condition("Deleting")["status"],
        "True"
    );
    let_go(&t, &last);
    t.hub.wait_gone(&work);
    assert_eq!(t.cluster.find(&last), None);
}

#[test]
fn exactly_the_orphaned_objects_survive() {
    let t = World::start();
    let named = |name| config_map(&t.ns, name, "1");
    let [all, chosen, other, dropped, withdrawn] =
        ["all", "chosen", "other", "dropped", "withdrawn"].map(named);
    let kept = named("kept").with("/metadata/annotations/helm.sh~1resource-policy", "keep");
    let orphan_all = |work: Value| work.with("/spec/deleteOption/propagationPolicy", "Orphan");
    for versions in [
        vec![orphan_all(t.work("all", [&all]))],
        vec![orphaning(
            &t.work("some", [&chosen, &other, &kept]),
            &chosen,
            "configmaps",
        )],
        vec![
            orphaning(&t.work("drop", [&dropped, &other]), &dropped, "configmaps"),
            t.work("drop", [&other]),
        ],
        vec![
            orphan_all(t.work("withdraw", [&withdrawn])),
            t.work("withdraw", [&withdrawn]),
        ],
    ] {
        for work in &versions {
            t.deliver(work, "Healthy");
        }
        t.remove(&versions[0]);
    }
    let left = t.cluster.list("v1", "ConfigMap", &t.ns);
    let names: Vec<_> = left
        .iter()
        .map(|object| object.text("/metadata/name"))
        .filter(|name| *name != "kube-root-ca.crt")
        .collect();
    assert_eq!(names, ["all", "chosen", "dropped", "kept"]);
}

#[test]
fn what_happens_while_the_agent_is_down_deletes_only_what_is_ours() {
    let mut t = World::start();
    let [ours, replaced, spared] =
        ["ours", "replaced", "spared"].map(|name| config_map(&t.ns, name, "1"));
    let work = t.work("app", [&ours, &replaced, &spared]);
    t.deliver(&work, "Healthy");
    let labels = t.cluster.get(&ours)["metadata"]["labels"].take();
    let copy = config_map(&t.ns, "generated", "1").with("/metadata/labels", labels.clone());
    t.cluster.create(&copy);

    t.agent.process().kill();
    t.cluster.delete(&replaced);
    t.cluster.create(&replaced.with("/metadata/labels", labels));
    t.hub.apply(&orphaning(&work, &spared, "configmaps"));
    t.hub.delete(&work);
    assert!(is_terminating(&t.hub.get(&work)));

    t.agent.start();
    t.hub.wait_gone(&work);
    assert_eq!(t.cluster.find(&ours), None);
    for survivor in [&replaced, &copy, &spared] {
        assert_alive(&t, survivor);
    }
}

#[test]
fn an_object_written_just_before_a_crash_is_still_pruned() {
    let mut t = World::start();
    let [a, b] = ["a", "b"].map(|name| config_map(&t.ns, name, "1"));
    t.hub.apply(&t.work("app", [&a, &b]));
    t.cluster.wait_exists(&a);
    t.agent.process().kill();
    t.hub.apply(&t.work("app", [&b]));
    t.agent.start();
    t.hub.wait_health(&t.work("app", []), "Healthy");
    assert_eq!(t.cluster.find(&a), None);
}

#[test]
fn an_object_is_found_and_removed_after_its_api_version_is_retired() {
    let mut t = World::start();
    let group = format!("{}.example.com", t.ns);
    let (crd, instance) = (widget_crd(&group), widget(&group, &t.ns, "widget"));
    let v1 = &crd["spec"]["versions"][0];
    let versions = |v1_served: bool| {
        json!([
            v1.with("/served", v1_served).with("/storage", false),
            v1.with("/name", "v2")
        ])
    };
    t.cluster
        .create(&crd.with("/spec/versions", versions(true)));
    let as_v2 = instance.with("/apiVersion", format!("{group}/v2"));
    t.deliver(&t.work("app", [&as_v2]), "Unknown/NoProbeResult");
    let uid = t.cluster.uid(&as_v2);
    let work = t.work("app", [&instance]);
    t.deliver(&work, "Unknown/NoProbeResult");
    assert_eq!(
        t.cluster.uid(&as_v2),
        uid,
        "another API version is no removal"
    );

    t.agent.process().kill();
    t.cluster
        .patch(&crd, json!({"spec": {"versions": versions(false)}}));
    eventually(
        "v1 to be retired",
        || {
            t.cluster
                .get_path(&format!("/apis/{group}/v1/widgets"))
                .code
        },
        |code| *code == 404,
    );
    t.hub.delete(&work);
    t.agent.start();
    t.hub.wait_gone(&work);
    assert_eq!(t.cluster.find(&as_v2), None);
}
