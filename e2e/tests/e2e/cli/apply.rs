//! `apply`, `suspend` and `resume`, against a hub alone.

use roadstead_e2e::prelude::*;

use super::{assert_has, documents, manifests};

const APPLY: &str = "apply -f - --cluster c1 --name app --target-namespace shop";

#[test]
fn apply_replaces_the_manifests_and_keeps_what_others_set() {
    let hub = Hub::start("");
    let (a, b) = (config_map("", "a", "1"), config_map("", "b", "1"));
    let work = work("c1", "app", []);
    let apply = |objects: &[&Value]| {
        hub.roadstead(APPLY)
            .stdin(documents(objects.iter().copied()))
            .exits(0)
    };

    let created = apply(&[&a, &b]);
    assert_eq!(created.stdout, "manifestwork/app on c1 created\n");
    assert_has(&created.stderr, &["warning:", "joined"]);
    assert_eq!(
        apply(&[&a, &b]).stdout,
        "manifestwork/app on c1 unchanged\n"
    );
    assert_eq!(hub.get(&work)["metadata"]["generation"], 1);

    hub.kubectl("label manifestwork app -n c1 team=blue").ok();
    assert_eq!(
        hub.roadstead("suspend app").ok(),
        "manifestwork/app on c1 suspended\n"
    );
    assert_has(
        &hub.roadstead("health").ok(),
        &["NotApplied", "[suspended] "],
    );
    let configured = apply(&[&a]);
    assert_eq!(configured.stdout, "manifestwork/app on c1 configured\n");
    assert_has(
        &configured.stderr,
        &["is suspended", "roadstead resume app"],
    );
    let live = hub.get(&work);
    assert_eq!(manifests(&live), [a.with("/metadata/namespace", "shop")]);
    assert_eq!(live["metadata"]["labels"]["team"], "blue");
    assert_eq!(live["spec"]["roadstead"]["suspend"], true);

    assert_eq!(
        hub.roadstead("resume app").ok(),
        "manifestwork/app on c1 resumed\n"
    );
    assert_eq!(apply(&[&a]).stdout, "manifestwork/app on c1 unchanged\n");

    let before = hub.get(&work);
    assert_has(
        &hub.roadstead(APPLY).stdin("").fails(),
        &["holds no objects"],
    );
    let forgetful = hub
        .roadstead("apply -f - --cluster c1 --name app")
        .stdin(a.to_string());
    assert_has(
        &forgetful.exits(2).stderr,
        &["<stdin>:1: ConfigMap a has no namespace"],
    );
    let dry_run = hub
        .roadstead(APPLY)
        .arg("--dry-run=server")
        .stdin(b.to_string())
        .ok();
    assert_eq!(
        dry_run,
        "manifestwork/app on c1 configured (server dry run)\n"
    );
    assert_eq!(hub.get(&work), before);
}

#[test]
fn what_get_prints_applies_as_unchanged() {
    let hub = Hub::start("");
    let values = ["yes", "0644", "1_000", "a\n b\n\n", "\u{1b}[2J"];
    let objects: Vec<_> = values
        .iter()
        .enumerate()
        .map(|(n, value)| config_map("shop", &format!("n{n}"), value))
        .collect();
    hub.create(&work("c1", "a", &objects));
    hub.create(&work("c2", "b", &objects));
    for export in [
        hub.roadstead("get works -o yaml").ok(),
        hub.kubectl("get manifestworks -A -o yaml").ok(),
    ] {
        let applied = hub.roadstead("apply -f -").stdin(export).ok();
        assert_eq!(
            applied,
            "manifestwork/a on c1 unchanged\nmanifestwork/b on c2 unchanged\n"
        );
    }
}

#[test]
fn one_bad_document_stops_them_all_and_is_traced_to_its_line() {
    let hub = Hub::start("");
    let good = work("c1", "good", [&config_map("shop", "a", "a")]);
    let bad = work("c1", "bad", manifests(&good));
    let cases = [
        (
            bad.with("/spec/deleteOption/propagation", "Orphan"),
            "\"propagation\"",
            "spec.deleteOption.propagation",
        ),
        (
            bad.with("/spec/deleteOption/propagationPolicy", "Never"),
            "\"Never\"",
            "Orphan",
        ),
        (
            bad.with("/metadata/name", "Not_A_Name"),
            "Not_A_Name",
            "metadata.name",
        ),
        (
            bad.with("/apiVersion", "work.open-cluster-management.io/v2"),
            "{",
            "not v2",
        ),
    ];
    let second_document = documents([&good]).lines().count() + 1;
    for (bad, marker, cause) in cases {
        let input = documents([&good, &bad]);
        let offset = input
            .lines()
            .skip(second_document)
            .position(|line| line.contains(marker));
        let place = format!("<stdin>:{}: ", second_document + offset.unwrap() + 1);
        assert_has(
            &hub.roadstead("apply -f -").stdin(input).fails(),
            &[&place, cause],
        );
        assert!(hub.find(&good).is_none());
    }

    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n";
    let twice = format!("{secret}---\n{secret}type: other\n");
    let error = hub.roadstead(APPLY).stdin(twice).fails();
    assert_has(&error, &["<stdin>:5: Secret shop/a"]);
    assert!(!error.contains("manifests["), "{error}");
}
