//! Argo CD's sync waves.

use super::*;

fn in_wave(manifest: Value, wave: i32) -> Value {
    manifest.with(
        "/metadata/annotations/argocd.argoproj.io~1sync-wave",
        wave.to_string(),
    )
}

#[test]
fn a_change_waits_for_the_earlier_wave_and_a_repair_does_not() {
    let t = World::start();
    let db = |image| in_wave(deployment(&t.ns, "db", image), -1);
    let settings = |value| config_map(&t.ns, "settings", value);
    let old = config_map(&t.ns, "old", "");
    t.deliver(
        &t.work("app", [&settings("1"), &old, &db(image::RUNS)]),
        "Healthy",
    );

    let unserved = in_wave(object("later.example.com/v1", "Widget", &t.ns, "w"), 1);
    let work = t.work("app", [&settings("2"), &unserved, &db(image::NEVER_READY)]);
    let live = t.deliver(&work, "Progressing");
    for name in ["settings", "w"] {
        let message = live.entry(name).text("/health/message");
        assert!(
            message.starts_with("waiting for sync wave -1, in which Deployment"),
            "{message}"
        );
    }
    t.agent.wait_quiet();
    assert_eq!(t.cluster.get(&settings(""))["data"]["key"], "1");
    assert!(t.cluster.find(&old).is_some(), "pruned while a wave waits");

    t.deliver(
        &t.work("app", [&settings("2"), &db(image::RUNS)]),
        "Healthy",
    );
    assert_eq!(t.cluster.get(&settings(""))["data"]["key"], "2");
    t.cluster.wait_gone(&old);

    t.deliver(
        &t.work("app", [&settings("2"), &db(image::NEVER_READY)]),
        "Progressing",
    );
    t.cluster.delete(&settings(""));
    t.cluster.wait_exists(&settings(""));
}
