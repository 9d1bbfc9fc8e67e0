//! A hub that has lost or forgotten something removes and rolls back nothing.

use roadstead_e2e::{Response, prelude::*};

fn reclaim(t: &World, work: &str, action: &str) -> Response {
    let path = format!("{}/reclaim", t.hub.path(&managed_cluster("c1")));
    t.hub
        .request("POST", &path, &json!({"work": work, "action": action}))
}

fn wait_unclaimed(t: &World, expected: &[&str]) {
    t.hub.wait(&managed_cluster("c1"), |cluster| {
        let health = &cluster["status"]["health"];
        let works = health["unclaimedWorks"].as_array().into_iter().flatten();
        health["state"] == "Healthy"
            && works
                .map(|work| work.text("/name"))
                .eq(expected.iter().copied())
    });
}

fn wait_held(t: &World, name: &str) {
    let held = t.hub.wait(&app(t, name, ""), |work| {
        work.condition("Held")["status"] == "True"
    });
    assert_eq!(held["status"]["health"]["reason"], "NotApplied");
}

/// A work with one ConfigMap of its own name.
fn app(t: &World, name: &str, value: &str) -> Value {
    t.work(name, [&config_map(&t.ns, name, value)])
}

fn value_on_cluster(t: &World, name: &str) -> Option<String> {
    let live = t.cluster.find(&config_map(&t.ns, name, ""))?;
    Some(live.text("/data/key").to_owned())
}

fn wait_value(t: &World, name: &str, expected: Option<&str>) {
    eventually(
        name,
        || value_on_cluster(t, name),
        |value| value.as_deref() == expected,
    );
}

/// Nothing repairs the object any more.
fn assert_released(t: &World, name: &str) {
    t.cluster.patch(
        &config_map(&t.ns, name, ""),
        json!({"data": {"key": "mine"}}),
    );
    stays(
        name,
        || value_on_cluster(t, name),
        |value| value.as_deref() == Some("mine"),
    );
}

#[test]
fn an_empty_hub_shows_works_as_unclaimed_until_each_is_settled() {
    let mut t = World::builder().no_controllers().start();
    let names = ["applied", "overruled", "released", "taken"];
    let originals = names.map(|name| {
        t.deliver(
            &app(&t, name, "a").with("/metadata/labels/team", "shop"),
            "Healthy",
        )
    });
    let uids = |t: &World| {
        ["applied", "released", "taken"].map(|name| t.cluster.uid(&config_map(&t.ns, name, "")))
    };
    let before = uids(&t);

    t.hub.restart_empty();
    t.agent.process().wait_for_log("has another CA");
    t.cluster.patch(
        &config_map(&t.ns, "taken", ""),
        json!({"data": {"key": "drifted"}}),
    );
    wait_value(&t, "taken", Some("a"));
    t.agent.token = Some(t.hub.join_token("c1"));
    t.agent.start();
    wait_unclaimed(&t, &names);

    t.deliver(&app(&t, "applied", "b"), "Healthy");
    wait_value(&t, "applied", Some("b"));
    reclaim(&t, "taken", "Take").ok();
    let taken = t.hub.wait_health(&originals[3], "Healthy");
    for part in [
        "/spec",
        "/metadata/uid",
        "/metadata/labels",
        "/metadata/creationTimestamp",
    ] {
        assert_eq!(taken.pointer(part), originals[3].pointer(part));
    }
    reclaim(&t, "overruled", "Overrule").ok();
    wait_value(&t, "overruled", None);
    reclaim(&t, "released", "Release").ok();
    wait_unclaimed(&t, &[]);
    assert_released(&t, "released");
    assert_eq!(uids(&t), before);

    for name in ["taken", "never-heard-of"] {
        let message = reclaim(&t, name, "Overrule").refused(409);
        assert!(message.contains("no unclaimed or held work"), "{message}");
    }
    assert!(
        reclaim(&t, "taken", "Keep")
            .refused(400)
            .contains("Take, Overrule or Release")
    );
}

#[test]
fn a_restored_hub_holds_the_works_that_moved_on() {
    let mut t = World::builder().no_controllers().start();
    let edited = ["taken", "overruled", "released", "edited", "deleted"];
    let recreated = ["anew-taken", "anew-overruled"];
    for name in edited.iter().chain(&recreated).chain(&["untouched"]) {
        t.deliver(&app(&t, name, "old"), "Healthy");
    }
    let backup = t.hub.back_up();
    let backed_up = jiff::Timestamp::now().as_second();
    eventually(
        "a later second",
        || jiff::Timestamp::now().as_second(),
        |now| *now > backed_up,
    );
    for name in recreated {
        t.remove(&app(&t, name, ""));
    }
    for name in edited.iter().chain(&recreated).chain(&["later"]) {
        t.deliver(&app(&t, name, "new"), "Healthy");
    }

    t.link.cut();
    t.hub.restart_from(&backup);
    // The same generation as the cluster's, with other content.
    t.hub.apply(&app(&t, "edited", "other"));
    t.hub.delete(&app(&t, "deleted", ""));
    assert!(
        reclaim(&t, "taken", "Take")
            .refused(503)
            .contains("is not connected")
    );
    t.link.restore();
    wait_unclaimed(&t, &["later"]);
    edited
        .iter()
        .chain(&recreated)
        .for_each(|name| wait_held(&t, name));

    // Neither overtaking the cluster's generation nor a restart lifts a hold.
    t.hub.apply(&app(&t, "edited", "another"));
    t.hub.restart();
    t.deliver(&app(&t, "untouched", "new"), "Healthy");
    let values = || {
        edited
            .iter()
            .chain(&recreated)
            .map(|name| value_on_cluster(&t, name))
            .collect::<Vec<_>>()
    };
    stays("the held works", values, |all| {
        all.iter().all(|value| value.as_deref() == Some("new"))
    });

    for (name, action, expected) in [
        ("taken", "Take", "new"),
        ("anew-taken", "Take", "new"),
        ("overruled", "Overrule", "old"),
        ("anew-overruled", "Overrule", "old"),
        ("edited", "Overrule", "another"),
    ] {
        reclaim(&t, name, action).ok();
        let settled = t.hub.wait_health(&app(&t, name, ""), "Healthy");
        assert_eq!(
            settled["spec"]["workload"]["manifests"][0]["data"]["key"],
            expected
        );
        assert_eq!(value_on_cluster(&t, name).as_deref(), Some(expected));
    }
    reclaim(&t, "deleted", "Overrule").ok();
    t.hub.wait_gone(&app(&t, "deleted", ""));
    wait_value(&t, "deleted", None);
    reclaim(&t, "released", "Release").ok();
    assert_eq!(t.hub.find(&app(&t, "released", "")), None);
    wait_unclaimed(&t, &["later"]);
    assert_released(&t, "released");
}

#[test]
fn a_delete_waits_for_the_agent_unless_it_is_forced() {
    let mut t = World::builder().no_controllers().start();
    let [deleted, forced, orphaned] =
        ["deleted", "forced", "orphaned"].map(|name| app(&t, name, "a"));
    for work in [&deleted, &forced, &orphaned] {
        t.deliver(work, "Healthy");
    }
    t.agent.process().terminate();
    t.hub
        .apply(&orphaned.with("/spec/deleteOption/propagationPolicy", "Orphan"));
    for work in [&deleted, &forced, &orphaned] {
        t.hub.delete(work);
    }
    t.hub.restart();
    assert_eq!(t.hub.get(&deleted).condition("Deleting")["status"], "True");
    let patch = json!({"metadata": {"finalizers": null}});
    let warnings = t
        .hub
        .request("PATCH", &t.hub.path(&forced), &patch)
        .warnings()
        .concat();
    assert!(
        warnings.contains(&format!("ConfigMap {}/forced", t.ns)),
        "{warnings}"
    );
    assert_eq!(t.hub.find(&forced), None);

    t.agent.start();
    t.hub.wait_gone(&deleted);
    t.hub.wait_gone(&orphaned);
    wait_unclaimed(&t, &["forced"]);
    let left = ["deleted", "forced", "orphaned"].map(|name| value_on_cluster(&t, name).is_some());
    assert_eq!(left, [false, true, true]);
}

#[test]
fn a_work_past_grpcs_default_limit_crosses_the_link_both_ways() {
    let mut t = World::builder().no_controllers().start();
    let part = |n| config_map(&t.ns, &format!("part-{n}"), &"x".repeat(900_000));
    let work = t.work("large", &(0..5).map(part).collect::<Vec<_>>());
    t.deliver(&work, "Healthy");
    t.hub.restart_empty();
    t.agent.token = Some(t.hub.join_token("c1"));
    t.agent.start();
    wait_unclaimed(&t, &["large"]);
    t.hub.roadstead("reclaim large --cluster c1").ok();
    assert!(t.hub.wait_health(&work, "Healthy")["spec"] == work["spec"]);
}
