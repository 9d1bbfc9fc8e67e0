//! `get`, `describe`, `health`, `wait` and `join-token`, against a hub alone.

use roadstead_e2e::prelude::*;

use super::{assert_has, rows};

#[test]
fn works_are_listed_described_and_found_by_name() {
    let hub = Hub::start("");
    let secret = secret("shop", "password", "hunter2");
    let noted = work("c1", "one", [&secret]).with("/metadata/annotations/note", "a\u{1b}[2Jb");
    hub.kubectl("apply -f -").stdin(noted.to_string()).ok();
    hub.create(&work("c1", "both", [&secret]).with("/metadata/labels/env", "prod"));
    hub.create(&work("c2", "both", [&secret]));

    let table = rows(&hub.roadstead("get works").ok());
    assert!(
        table[0].starts_with("CLUSTER NAME HEALTH REASON"),
        "{table:?}"
    );
    assert!(
        table[3].starts_with("c2 both Unknown NotApplied"),
        "{table:?}"
    );
    assert_eq!(
        hub.roadstead("get mw -l env=prod -o name").ok(),
        "manifestwork/both\n"
    );
    assert_eq!(
        hub.roadstead("get work/one --cluster c1 -o json").json()["metadata"]["name"],
        "one"
    );
    assert_has(
        &hub.roadstead("get work absent").fails(),
        &["there is no manifestwork/absent"],
    );
    assert_has(
        &hub.roadstead("get pods").exits(2).stderr,
        &["no kind \"pods\"", "manifestworks"],
    );
    assert_has(
        &hub.roadstead("get works --field-selector a=b").fails(),
        &["status.health.state"],
    );

    let description = hub.roadstead("describe one").ok();
    assert_has(
        &rows(&description).join("\n"),
        &[
            "Cluster: c1",
            "Secret shop/password Unknown NotApplied",
            "note=a[2Jb",
        ],
    );
    assert!(!description.contains("hunter2"), "{description}");
    assert_has(
        &hub.roadstead("describe both").exits(2).stderr,
        &["--cluster: c1, c2"],
    );

    assert_eq!(
        hub.roadstead("health both -o json").json()[1]["cluster"],
        "c2"
    );
    assert_eq!(
        hub.roadstead("health both --cluster c1 -o json").json()["reason"],
        "NotApplied"
    );
    assert_has(
        &hub.roadstead("health --cluster c3").fails(),
        &["no cluster \"c3\""],
    );
    assert_has(
        &hub.roadstead("wait one --timeout 0").fails(),
        &["timed out", "Unknown (NotApplied)"],
    );

    assert_has(
        &hub.roadstead("delete one").exits(2).stderr,
        &["needs --cluster; it is on c1"],
    );
    hub.roadstead("delete one typo --cluster c1").fails();
    let deleted = hub.roadstead("delete -f -").stdin(noted.to_string()).ok();
    assert_eq!(deleted, "manifestwork/one on c1 deleted\n");
    assert_eq!(
        hub.roadstead("delete one --cluster c1 --ignore-not-found")
            .ok(),
        ""
    );
}

#[test]
fn lists_go_past_one_page() {
    let hub = Hub::start("");
    let works: Vec<_> = (0..130)
        .map(|n| work("c1", &format!("w{n}"), [&config_map("shop", "a", "a")]))
        .collect();
    hub.roadstead("apply -f -")
        .stdin(super::documents(&works))
        .ok();
    assert_eq!(
        hub.roadstead("get works -o json").json()["items"]
            .as_array()
            .unwrap()
            .len(),
        130
    );
    assert_has(&hub.roadstead("health").ok(), &["130 works: 130 Unknown"]);
}

#[test]
fn watches_go_on_after_the_hub_restarts() {
    let mut hub = Hub::start("");
    let named = |name| work("c1", name, [&config_map("shop", "a", "a")]);
    hub.create(&named("first"));
    let watches = [
        "health --watch",
        "health --watch -o json",
        "get works --watch",
    ]
    .map(|words| hub.roadstead(words).spawn());
    watches.iter().for_each(|watch| watch.wait_for_log("first"));
    hub.create(&named("second"));
    watches
        .iter()
        .for_each(|watch| watch.wait_for_log("second"));

    hub.process.kill();
    watches
        .iter()
        .for_each(|watch| watch.wait_for_log("trying again"));
    hub.restart();
    hub.create(&named("third"));
    watches.iter().for_each(|watch| watch.wait_for_log("third"));
    hub.delete(&named("third"));
    for (watch, news) in watches
        .iter()
        .zip(["Deleted", "\"deleted\":true", "third on c1 is gone"])
    {
        watch.wait_for_log(news);
    }
}

#[test]
fn a_wait_is_not_satisfied_by_someone_elses_change() {
    let hub = Hub::start("");
    let version = |value| work("c1", "app", [&config_map("shop", "a", value)]);
    let waiting = hub
        .roadstead("apply -f - --wait")
        .stdin(version("ours").to_string())
        .spawn();
    waiting.wait_for_log("created");
    hub.apply(&version("theirs"));
    let output = waiting.wait();
    assert_eq!(output.code, Some(1));
    assert_has(&output.stderr, &["changed by someone else"]);
}
