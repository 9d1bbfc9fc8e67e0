//! Update strategies and ignored fields.

use super::*;

#[test]
fn create_only_never_changes_an_object_and_read_only_never_touches_one() {
    let t = World::start();
    let (seed, theirs) = (
        config_map(&t.ns, "seed", "first"),
        config_map(&t.ns, "theirs", "theirs"),
    );
    let seeding = |value| {
        with_strategy(
            &t.work("seed", [&seed.with("/data/key", value)]),
            &seed,
            "configmaps",
            json!({"type": "CreateOnly"}),
        )
    };
    t.deliver(&seeding("first"), "Healthy");
    t.cluster.patch(&seed, json!({"data": {"key": "local"}}));
    t.deliver(&seeding("second"), "Healthy");
    assert_eq!(t.cluster.get(&seed)["data"]["key"], "local");
    t.cluster.delete(&seed);
    t.cluster
        .wait(&seed, |live| live["data"]["key"] == "second");
    t.remove(&seeding(""));
    assert_eq!(t.cluster.find(&seed), None);

    let reading = with_strategy(
        &t.work("read", [&theirs.with("/data", Value::Null)]),
        &theirs,
        "configmaps",
        json!({"type": "ReadOnly"}),
    );
    assert_eq!(
        applied_and_available(&t.deliver(&reading, "Unknown/NoProbeResult")),
        ["True", "False"]
    );
    let created = t.cluster.create(&theirs);
    t.hub.wait_health(&reading, "Healthy");
    t.remove(&reading);
    assert_eq!(t.cluster.get(&theirs), created);
}

#[test]
fn server_side_apply_reports_a_conflict_unless_it_is_forced() {
    let t = World::start();
    let web = deployment(&t.ns, "web", image::RUNS);
    let applying = |web: &Value, options| {
        with_strategy(
            &t.work("app", [web]),
            web,
            "deployments",
            server_side_apply(options),
        )
    };
    let web = web.with("/spec/revisionHistoryLimit", 1);
    t.deliver(&applying(&web, json!({})), "Healthy");
    let generation = t.cluster.get(&web)["metadata"]["generation"].take();
    t.deliver(
        &applying(&web, json!({"fieldManager": "any name at all"})),
        "Healthy",
    );
    assert_eq!(t.cluster.get(&web)["metadata"]["generation"], generation);
    let web = web.with("/spec/revisionHistoryLimit", 2);
    t.deliver(&applying(&web, json!({})), "Healthy");

    patch_as(
        &t,
        "other-tool",
        &web,
        "",
        json!({"spec": {"revisionHistoryLimit": 7}}),
    );
    let live = t
        .hub
        .wait_health(&applying(&web, json!({})), "Degraded/ApplyFailed");
    assert!(
        health_message(&live).contains("other-tool")
            && health_message(&live).contains("revisionHistoryLimit"),
        "{live}"
    );
    t.deliver(
        &applying(
            &web.with("/spec/revisionHistoryLimit", Value::Null),
            json!({}),
        ),
        "Healthy",
    );
    assert_eq!(t.cluster.get(&web)["spec"]["revisionHistoryLimit"], 7);
    t.deliver(&applying(&web, json!({"force": true})), "Healthy");
    assert_eq!(t.cluster.get(&web)["spec"]["revisionHistoryLimit"], 2);
}

#[test]
fn ignored_fields_are_left_alone_and_the_rest_is_still_repaired() {
    let t = World::start();
    let keys = [
        "path",
        "pointer",
        "jq",
        "untouched",
        "until-change",
        "managed",
    ];
    let all = |value: &str| Value::from_iter(keys.map(|key| (key, value)));
    let settings = object("v1", "ConfigMap", &t.ns, "settings");
    let ignored = json!([
        {"condition": "OnSpokePresent", "jsonPaths": [".data.path", ".data.untouched"], "jsonPointers": ["/data/pointer"], "jqPathExpressions": [".data.jq"]},
        {"condition": "OnSpokeChange", "jsonPointers": ["/data/until-change"]},
    ]);
    let version = |value| {
        with_strategy(
            &t.work("app", [&settings.with("/data", all(value))]),
            &settings,
            "configmaps",
            server_side_apply(json!({"force": true, "ignoreFields": ignored})),
        )
    };
    t.deliver(&version("1"), "Healthy");
    assert_eq!(t.cluster.get(&settings)["data"], all("1"));

    t.cluster.patch(
        &settings,
        json!({"data": all("local").with("/untouched", "1")}),
    );
    let repaired = t
        .cluster
        .wait(&settings, |live| live["data"]["managed"] == "1");
    assert_eq!(
        repaired["data"],
        all("local").with("/untouched", "1").with("/managed", "1")
    );
    t.deliver(&version("2"), "Healthy");
    assert_eq!(
        t.cluster.get(&settings)["data"],
        all("local")
            .with("/untouched", "1")
            .with("/managed", "2")
            .with("/until-change", "2")
    );
}

#[test]
fn a_jq_expression_that_is_malformed_is_refused_and_one_that_fails_is_reported() {
    let t = World::start();
    let settings = config_map(&t.ns, "settings", "1");
    let ignoring = |jq: &str| {
        with_strategy(
            &t.work("app", [&settings]),
            &settings,
            "configmaps",
            server_side_apply(json!({"ignoreFields": [{"jqPathExpressions": [jq]}]})),
        )
    };
    assert!(
        t.hub
            .try_create(&ignoring(".data["))
            .refused(422)
            .contains("jqPathExpressions[0]")
    );
    let live = t.deliver(&ignoring(".data.key.deeper"), "Degraded");
    assert_eq!(
        live.entry("settings").condition("Applied")["reason"],
        "AppliedManifestSSAIgnoreFieldError"
    );
}
