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
