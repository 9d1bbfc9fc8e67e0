//! `pre-delete` and `post-delete` hooks. The differential tests check their order.

use super::{hooks::hook, *};

#[test]
fn a_delete_hook_that_fails_or_hangs_holds_the_removal_only_until_its_deadline() {
    let mut t = World::builder()
        .agent_flags("--delete-hook-timeout 8s")
        .start();
    let own = unique("own");
    let main = config_map(&own, "main", "1");
    let backup = hook(job(&own, "backup", image::FAILS), "pre-delete", 0, None);
    let sweep = hook(job(&own, "sweep", image::RUNS), "post-delete", 0, None);
    let work = t.work("app", [&namespace(&own), &main, &backup, &sweep]);
    t.deliver(&work, "Healthy");
    t.cluster
        .wait_exists(&object("v1", "ServiceAccount", &own, "default"));
    assert_eq!(t.cluster.find(&backup), None);

    t.hub.delete(&work);
    let failed = t.hub.wait_health(&work, "Degraded/DeleteHookFailed");
    assert!(health_message(&failed).contains("backup"), "{failed}");
    assert_alive(&t, &main);
    t.agent.wait_quiet();
    t.agent.start();
    t.cluster.wait_exists(&sweep);
    assert_eq!(t.cluster.find(&main), None);
    t.hub.wait_gone(&work);
    assert_eq!(t.cluster.find(&sweep), None);
    let created = t
        .agent
        .writes()
        .into_iter()
        .filter(|it| it.code == 201 && it.resource == "jobs");
    assert_eq!(
        Vec::from_iter(created.map(|it| it.name)),
        ["backup", "sweep"]
    );
}

#[test]
fn no_delete_hook_runs_for_an_application_that_stays() {
    let t = World::start();
    let web = deployment(&t.ns, "web", image::RUNS);
    let wipe = hook(
        job(&t.ns, "wipe", image::COMPLETES),
        "pre-delete,post-delete",
        0,
        None,
    );
    let [old, renamed] = ["old", "renamed"].map(|name| t.work(name, [&web, &wipe]));
    t.deliver(&old, "Healthy");
    t.deliver(
        &renamed.with("/spec/deleteOption/propagationPolicy", "Orphan"),
        "Healthy",
    );
    t.remove(&old);
    t.remove(&renamed);
    assert_alive(&t, &web);
    assert_eq!(count(&t, "patch", &wipe), 0);
}

#[test]
fn no_delete_hook_runs_against_a_release_that_the_work_failed_to_adopt() {
    let t = World::start();
    let web = deployment(&t.ns, "web", image::RUNS);
    let release = json!({"meta.helm.sh/release-name": "app"});
    t.cluster
        .create(&web.with("/metadata/annotations", release));
    let migrate = hook(job(&t.ns, "migrate", image::FAILS), "pre-upgrade", 0, None);
    let wipe = hook(job(&t.ns, "wipe", image::COMPLETES), "pre-delete", 0, None);
    let work = t.deliver(&t.work("app", [&web, &migrate, &wipe]), "Failed");
    t.remove(&work);
    assert_alive(&t, &web);
    assert_eq!(count(&t, "patch", &wipe), 0);
}

#[test]
fn orphaning_during_a_removal_stops_the_hooks_that_have_yet_to_start() {
    let t = World::start();
    let web = deployment(&t.ns, "web", image::RUNS);
    let slow = hook(job(&t.ns, "slow", image::RUNS), "pre-delete", 0, None);
    let wipe = hook(job(&t.ns, "wipe", image::COMPLETES), "post-delete", 0, None);
    let work = t.work("app", [&web, &slow, &wipe]);
    t.deliver(&work, "Healthy");
    t.hub.delete(&work);
    t.cluster.wait_exists(&slow);
    let orphan = json!({"spec": {"deleteOption": {"propagationPolicy": "Orphan"}}});
    t.hub.patch(&work, orphan);
    t.hub.wait_gone(&work);
    assert_alive(&t, &web);
    assert_eq!(count(&t, "patch", &wipe), 0);
}

#[test]
fn a_dropped_object_goes_although_a_delete_hook_has_its_name() {
    let t = World::start();
    let [main, extra] = ["main", "extra"].map(|name| config_map(&t.ns, name, "1"));
    let twin = hook(extra.clone(), "pre-delete", 0, None);
    t.deliver(&t.work("app", [&main, &extra, &twin]), "Healthy");
    t.deliver(&t.work("app", [&main, &twin]), "Healthy");
    t.cluster.wait_gone(&extra);
}
