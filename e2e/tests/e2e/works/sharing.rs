//! Objects that several works list or need.

use super::*;

#[test]
fn a_shared_object_stays_until_its_last_owner_goes() {
    let t = World::start();
    let shared =
        |owner: &str| config_map(&t.ns, "shared", "same").with(&format!("/data/{owner}"), "mine");
    let works = ["one", "two", "three"].map(|name| t.work(name, [&shared(name)]));
    for work in &works {
        assert_eq!(
            t.deliver(work, "Healthy")
                .entry("shared")
                .condition("Adopted"),
            &Value::Null
        );
    }
    let uid = t.cluster.uid(&shared("one"));

    t.remove(&works[0]);
    t.deliver(
        &t.work("two", [&config_map(&t.ns, "other", "1")]),
        "Healthy",
    );
    let live = t.cluster.get(&shared("three"));
    assert_eq!(
        (live.text("/metadata/uid"), &live["data"]),
        (uid.as_str(), &shared("three")["data"])
    );
    t.remove(&works[2]);
    assert_eq!(t.cluster.find(&shared("three")), None);
}

#[test]
fn works_that_disagree_do_not_overwrite_each_other_and_can_agree_again() {
    let t = World::start();
    let saying = |work, value| t.work(work, [&config_map(&t.ns, "shared", value)]);
    let value = || t.cluster.get(&config_map(&t.ns, "shared", ""))["data"]["key"].take();
    t.deliver(&saying("one", "old"), "Healthy");
    t.deliver(&saying("two", "old"), "Healthy");
    assert!(
        health_message(&t.deliver(&saying("one", "new"), "Degraded/ApplyFailed"))
            .contains("roadstead/two")
    );
    assert_eq!(value(), "old");

    t.deliver(&saying("two", "new"), "Healthy");
    t.hub.wait_health(&saying("one", "new"), "Healthy");
    t.deliver(&saying("one", "newer"), "Degraded");
    t.remove(&saying("two", "new"));
    t.hub.wait_health(&saying("one", "newer"), "Healthy");
    assert_eq!(value(), "newer");
}

#[test]
fn works_with_their_own_field_managers_share_an_object_by_field() {
    let t = World::start();
    let part = |name: &str, data: Value| {
        let shared = object("v1", "ConfigMap", &t.ns, "shared").with("/data", data);
        with_strategy(
            &t.work(name, [&shared]),
            &shared,
            "configmaps",
            server_side_apply(json!({"fieldManager": format!("work-agent-{name}")})),
        )
    };
    let shared = config_map(&t.ns, "shared", "");
    t.deliver(&part("one", json!({"a": "1"})), "Healthy");
    t.deliver(&part("two", json!({"b": "2"})), "Healthy");
    assert!(
        health_message(&t.deliver(&part("two", json!({"a": "2", "b": "2"})), "Degraded"))
            .contains("work-agent-one")
    );

    let leaving = orphaning(&part("two", json!({"b": "2"})), &shared, "configmaps");
    t.deliver(&leaving, "Healthy");
    t.remove(&leaving);
    assert_eq!(t.cluster.get(&shared)["data"], json!({"a": "1", "b": "2"}));
    t.remove(&part("one", json!({})));
    assert_eq!(t.cluster.find(&shared), None);
}

#[test]
fn a_namespace_and_a_crd_stay_while_any_work_has_objects_in_them() {
    let t = World::start();
    let (name, group) = (format!("{}-own", t.ns), format!("{}.example.com", t.ns));
    let (own, crd) = (namespace(&name), widget_crd(&group));
    let (settings, instance) = (
        config_map(&name, "settings", "1"),
        widget(&group, &t.ns, "widget"),
    );
    let (platform, twin, tenant) = (
        t.work("platform", [&own, &crd]),
        t.work("twin", [&own]),
        t.work("tenant", [&settings, &instance]),
    );
    t.deliver(&platform, "Healthy");
    t.deliver(&twin, "Healthy");
    t.deliver(&tenant, "Unknown/NoProbeResult");

    t.remove(&platform);
    t.remove(&twin);
    for object in [&own, &crd, &settings, &instance] {
        assert_alive(&t, object);
    }
    t.deliver(&t.work("tenant", [&settings]), "Healthy");
    assert_eq!(t.cluster.find(&crd), None);
    assert_alive(&t, &own);
    t.remove(&tenant);
    assert_eq!(t.cluster.find(&own), None);
}

#[test]
fn a_namespace_stays_if_it_holds_an_orphan_or_was_there_first() {
    let t = World::start();
    let name = format!("{}-own", t.ns);
    let (own, found, data) = (
        namespace(&name),
        namespace(&t.ns),
        config_map(&name, "data", "1"),
    );
    let work = orphaning(&t.work("app", [&own, &found, &data]), &data, "configmaps");
    assert_eq!(
        t.deliver(&work, "Healthy")
            .entry(&t.ns)
            .condition("Adopted")["status"],
        "True"
    );
    t.remove(&work);
    for object in [&own, &found, &data] {
        assert_alive(&t, object);
    }
}

#[test]
fn a_crd_with_others_objects_and_a_namespace_that_a_work_reads_from_stay() {
    let t = World::start();
    let (name, group) = (format!("{}-own", t.ns), format!("{}.example.com", t.ns));
    let (own, crd) = (namespace(&name), widget_crd(&group));
    let platform = t.work("platform", [&own, &crd]);
    t.deliver(&platform, "Healthy");
    let (read, theirs) = (
        config_map(&name, "read", "1"),
        widget(&group, &t.ns, "theirs"),
    );
    t.cluster.create(&read);
    t.cluster.create(&theirs);
    t.deliver(
        &with_strategy(
            &t.work("reader", [&read]),
            &read,
            "configmaps",
            json!({"type": "ReadOnly"}),
        ),
        "Healthy",
    );
    t.remove(&platform);
    for object in [&own, &crd, &read, &theirs] {
        assert_alive(&t, object);
    }
}

#[test]
fn works_under_one_field_manager_do_not_erase_each_others_fields() {
    let t = World::start();
    let part = |name: &str| {
        let shared = object("v1", "ConfigMap", &t.ns, "shared").with(&format!("/data/{name}"), "1");
        with_strategy(
            &t.work(name, [&shared]),
            &shared,
            "configmaps",
            server_side_apply(json!({"fieldManager": "work-agent"})),
        )
    };
    t.deliver(&part("one"), "Healthy");
    assert!(health_message(&t.deliver(&part("two"), "Degraded/ApplyFailed")).contains("work one"));
    assert_eq!(
        t.cluster.get(&config_map(&t.ns, "shared", ""))["data"],
        json!({"one": "1"})
    );
}
