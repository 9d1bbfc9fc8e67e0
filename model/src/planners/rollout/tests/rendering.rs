use serde_json::{Value, json};

use super::world::*;

fn render(content: Value) -> Result<Value, String> {
    let mut cluster = cluster("paris", json!({"example.com/zone": "eu-1"}));
    let hostile = "x\", \"kind\": \"Secret\"}\nevil: ${cluster.name}";
    cluster.status.cluster_claims = typed(json!([{"name": "motto", "value": hostile}]));
    let renderer = Renderer::new(typed(content));
    let tenant = Default::default();
    renderer.spec_digest(&cluster, &tenant)?;
    Ok(renderer
        .render(&cluster, &tenant)?
        .workload
        .manifests
        .remove(0)
        .parse()["data"]
        .take())
}

#[test]
fn substitution_changes_only_the_text_of_strings() {
    for (text, expected) in [
        (
            "${cluster.name}.${cluster.labels.example.com/zone}",
            Ok("paris.eu-1"),
        ),
        (
            "${cluster.claims.motto}",
            Ok("x\", \"kind\": \"Secret\"}\nevil: ${cluster.name}"),
        ),
        (
            "$${cluster.name} ${HOME} $$ {{ .x }}",
            Ok("${cluster.name} ${HOME} $$ {{ .x }}"),
        ),
        (
            "${cluster.labels.rack}",
            Err("ConfigMap shop/app: the cluster has no label rack"),
        ),
    ] {
        let found = render(json!({"manifestWorkTemplate": template(text), "substitute": true}));
        assert_eq!(
            found,
            expected
                .map(|text| json!({"version": text}))
                .map_err(String::from)
        );
        let untouched = render(json!({"manifestWorkTemplate": template(text)}));
        assert_eq!(untouched, Ok(json!({"version": text})));
    }
}

#[test]
fn overrides_apply_in_order_to_the_clusters_and_manifests_they_match() {
    let entry = |zone: &str, patch: Value| json!({"clusterSelector": {"labelSelector": {"matchLabels": {"example.com/zone": zone}}}, "patches": [patch]});
    let with = |overrides: Value| {
        render(
            json!({"manifestWorkTemplate": template("1"), "overrides": overrides, "substitute": true}),
        )
    };
    let found = with(json!([
        entry(
            "eu-1",
            json!({"target": {"kind": "ConfigMap"}, "merge": {"data": {"a": "1", "b": "${cluster.name}"}}})
        ),
        entry(
            "eu-1",
            json!({"json": [{"op": "replace", "path": "/data/a", "value": "2"}]})
        ),
        entry(
            "eu-1",
            json!({"target": {"name": "other"}, "merge": {"data": null}})
        ),
        entry(
            "us-1",
            json!({"merge": {"data": {"a": "${cluster.labels.absent}"}}})
        ),
    ]));
    assert_eq!(found, Ok(json!({"version": "1", "a": "2", "b": "paris"})));

    let missed = with(json!([entry(
        "eu-1",
        json!({"json": [{"op": "remove", "path": "/data/absent"}]})
    )]));
    assert!(
        missed.is_err_and(
            |why| why.contains("overrides[0].patches[0]") && why.contains("/data/absent")
        )
    );
    let nameless = with(json!([entry("eu-1", json!({"merge": {"metadata": null}}))]));
    assert!(nameless.is_err_and(|why| why.contains("metadata")));
}

#[test]
fn a_missing_value_fails_that_cluster_alone() {
    let mut world = World::new("abc", progressive(json!({"maxConcurrency": 1})));
    world.spec.roadstead.substitute = true;
    world.release("${cluster.labels.zone}");
    world.label("b", "zone", "1");
    world.label("c", "zone", "2");
    world.settle();
    assert_eq!(
        (world.rollout().phase, world.works.len()),
        (Phase::Complete, 2)
    );
    assert_eq!(
        world.status.health.message,
        "a: ConfigMap shop/app: the cluster has no label zone"
    );
    world.label("a", "zone", "3");
    world.label("c", "zone", "4");
    assert_eq!(world.step(), "a1");
    world.succeed("a");
    assert_eq!(world.step(), "c1");
}

#[test]
fn a_changed_override_rolls_out_under_the_gate_to_its_clusters_only() {
    let mut world = World::settled("abc", progressive(json!({"maxConcurrency": 1})));
    world.roll_back_automatically();
    world.label("b", "size", "big");
    world.label("c", "size", "big");
    world.spec.roadstead.overrides = typed(json!([{
        "clusterSelector": {"labelSelector": {"matchLabels": {"size": "big"}}},
        "patches": [{"merge": {"data": {"replicas": "9"}}}],
    }]));
    assert_eq!(world.step(), "b2");
    world.fail("b");
    assert_eq!(world.step(), "b1");
}

#[test]
fn a_diff_shows_that_a_secret_changes_and_never_how() {
    let spec = |password: &str| -> crate::api::work::WorkSpec {
        let mut spec = template("1");
        spec["workload"]["manifests"]
            .as_array_mut()
            .unwrap()
            .push(json!({
                "apiVersion": "v1", "kind": "Secret",
                "metadata": {"name": "db", "annotations": {"copy": password}},
                "stringData": {"password": password, "user": "hunter-admin"},
            }));
        typed(spec)
    };
    let changed = differences(Some(&spec("hunter2")), Some(&spec("hunter3")));
    assert_eq!(changed.len(), 1);
    assert_eq!(
        changed[0].after.parse()["stringData"],
        json!({"password": "*** (after)", "user": "***"})
    );
    let added = differences(None, Some(&spec("hunter2")));
    assert_eq!(added.len(), 2);
    assert!(!json!([changed, added]).to_string().contains("hunter"));
}

#[test]
fn a_diff_hides_the_values_of_a_mistyped_secret() {
    for (api_version, kind, field, value) in [
        ("v1", "Secret", "stringdata", json!({"p": "hunter"})),
        ("v1", "Secret", "x", json!([{"p": "hunter"}])),
        ("v1", "Secret", "type", json!({"p": "hunter"})),
        ("v1", "secret", "data", json!({"p": "hunter"})),
        ("core/v1", "Secret", "data", json!("hunter")),
        ("v1", "Secert", "stringData", json!({"p": "hunter"})),
    ] {
        let metadata = json!({"name": "db", "labels": {"app": "shop"}});
        let secret =
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, field: value});
        let spec = typed(json!({"workload": {"manifests": [secret]}}));
        let (added, removed) = (
            differences(None, Some(&spec)),
            differences(Some(&spec), None),
        );
        assert_eq!(
            (
                &added[0].before.parse(),
                &added[0].after.parse()["metadata"]
            ),
            (&Value::Null, &metadata)
        );
        assert!(
            !json!([added, removed]).to_string().contains("hunter"),
            "{kind} {field}"
        );
    }
}

#[test]
fn validation_names_the_field() {
    let strategy =
        |strategy: Value| json!({"placementRefs": [{"name": "p", "rolloutStrategy": strategy}]});
    let patch = |patch: Value| json!({"roadstead": {"overrides": [{"patches": [patch]}]}});
    let substituting =
        |text| json!({"manifestWorkTemplate": template(text), "roadstead": {"substitute": true}});
    for (change, refused, field) in [
        (json!({"placementRefs": []}), true, "spec.placementRefs"),
        (
            json!({"placementRefs": [{"name": "p"}, {"name": "p"}]}),
            true,
            "spec.placementRefs[1].name",
        ),
        (
            json!({"manifestWorkTemplate": {"workload": {"manifests": []}}}),
            true,
            "spec.manifestWorkTemplate.workload.manifests",
        ),
        (
            json!({"manifestWorkTemplate": {"roadstead": {"suspend": true}}}),
            true,
            "roadstead.suspend",
        ),
        (
            strategy(progressive(json!({"maxConcurrency": "0%"}))),
            true,
            "maxConcurrency",
        ),
        (substituting("${cluster.nmae}"), true, "manifests[0]"),
        (patch(json!({})), true, "patches[0]"),
        (
            patch(json!({"json": [{"op": "copy", "from": "", "path": "/a"}]})),
            true,
            "patches[0]",
        ),
        (
            patch(json!({"target": {"kind": "Job"}, "merge": {}})),
            false,
            "patches[0].target",
        ),
        (
            strategy(json!({"rolloutType": "All"})),
            false,
            "rolloutType",
        ),
        (strategy(json!({"progressive": {}})), false, "progressive"),
        (
            json!({"manifestWorkTemplate": template("${cluster.name}")}),
            false,
            "manifests[0]",
        ),
    ] {
        let world = World::new("", json!({}));
        let mut spec = json!(world.spec);
        json_patch::merge(&mut spec, &change);
        let validation = validate(&world.meta, &typed(spec));
        let errors = validation.errors.iter().map(ToString::to_string);
        let said: Vec<_> = errors.chain(validation.warnings).collect();
        assert!(
            matches!(&said[..], [only] if only.contains(&format!("{field}: "))),
            "{change}: {said:?}"
        );
        assert_eq!(!validation.errors.is_empty(), refused, "{change}");
    }
}

#[test]
fn periods_are_read_as_kubernetes_writes_them() {
    for (text, seconds) in [
        ("0", Some(0)),
        ("None", Some(0)),
        ("1h30m", Some(5400)),
        ("1500ms", Some(2)),
        ("-1s", None),
        ("5", None),
    ] {
        assert_eq!(text.parse().ok(), seconds.map(Period), "{text}");
    }
}
