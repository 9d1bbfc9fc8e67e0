//! Requests that kubectl does not make, or whose answers it hides.

use std::thread;

use super::*;

#[test]
fn only_liveness_and_version_are_open() {
    let hub = Hub::start("");
    for stranger in [hub.with_token(""), hub.with_token("wrong")] {
        for path in ["/healthz", "/readyz", "/version"] {
            assert_eq!(stranger.get_path(path).code, 200, "{path}");
        }
        for path in [
            "/",
            "/apis",
            "/openapi/v3",
            "/api/v1/namespaces/c1",
            "/nowhere",
            WORKS,
        ] {
            let answer = stranger.get_path(path);
            assert_eq!(
                (answer.code, answer.body.text("/reason")),
                (401, "Unauthorized"),
                "{path}"
            );
        }
        stranger
            .request("POST", WORKS, &small_work("web"))
            .refused(401);
    }
    assert!(names(&hub.get_path(WORKS).ok()).is_empty());
}

#[test]
fn bad_requests_get_a_status_that_names_the_cause() {
    let hub = Hub::start("");
    let before = hub.create(&small_work("web"));
    let (one, new) = (format!("{WORKS}/web"), small_work("new"));
    let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
    let big = |mebibytes: usize| {
        work(
            "c1",
            "new",
            [&config_map("shop", "big", &"x".repeat(mebibytes << 20))],
        )
        .to_string()
    };
    let many: Vec<_> = (0..5001)
        .map(|number| namespace(&format!("n{number}")))
        .collect();
    let (json, merge) = ("application/json", "application/merge-patch+json");
    #[rustfmt::skip]
    let cases = [
        ("POST", WORKS, json, "{\"kind\":".into(), 400, "line 1"),
        ("POST", WORKS, "application/yaml", "a: 1\n---\nb: 2".into(), 400, "second document"),
        ("POST", WORKS, json, "[]".into(), 400, "must be a JSON object"),
        ("POST", WORKS, json, new.with("/metadata", 3).to_string(), 400, "metadata"),
        ("POST", WORKS, json, new.with("/kind", "Pod").to_string(), 400, "kind"),
        ("POST", WORKS, json, new.with("/metadata/namespace", "c2").to_string(), 400, "metadata.namespace"),
        ("POST", WORKS, json, new.with("/metadata/name", "").to_string(), 422, "metadata.name"),
        ("POST", WORKS, json, new.with("/metadata/annotations/a", "x".repeat(300_000)).to_string(), 422, "262144 bytes"),
        ("POST", WORKS, json, small_work("web").to_string(), 409, "already exists"),
        ("POST", WORKS, "text/plain", new.to_string(), 415, "application/json"),
        ("POST", WORKS, json, deep, 400, "128 levels"),
        ("POST", WORKS, json, big(17), 422, "16 MiB"),
        ("POST", WORKS, json, " ".repeat(49 << 20), 413, "48 MiB"),
        ("POST", WORKS, json, work("c1", "new", &many).to_string(), 422, "5000"),
        ("POST", ALL_WORKS, json, new.to_string(), 405, "namespace"),
        ("POST", &format!("{WORKS}?fieldValidation=Strict"), json, r#"{"a": 1, "a": 2}"#.into(), 400, "duplicate field"),
        ("POST", &format!("{WORKS}?dryRun=yes"), json, new.to_string(), 400, "dryRun"),
        ("PUT", &one, json, new.to_string(), 400, "metadata.name"),
        ("PUT", &format!("{WORKS}/new"), json, new.to_string(), 404, "not found"),
        ("PUT", &format!("{one}/status"), json, before.to_string(), 405, "only the hub"),
        ("PATCH", &one, merge, r#"{"metadata": {"uid": "other"}}"#.into(), 409, "UID"),
        ("PATCH", &one, merge, r#"{"metadata": {"resourceVersion": "1"}}"#.into(), 409, "has been modified"),
        ("PATCH", &one, merge, r#"{"spec": null}"#.into(), 422, "spec.workload.manifests"),
        ("PATCH", &one, "application/apply-patch+yaml", before.to_string(), 400, "fieldManager"),
        ("DELETE", &one, json, r#"{"preconditions": {"uid": "other"}}"#.into(), 409, "UID"),
        ("DELETE", &format!("{WORKS}?labelSelector=a+b"), json, String::new(), 400, "labelSelector"),
        ("GET", &format!("{WORKS}?continue=x"), json, String::new(), 400, "continue"),
        ("GET", &format!("{WORKS}?limit=-1"), json, String::new(), 400, "limit"),
    ];
    for (method, path, content_type, body, code, expected) in cases {
        let answer = hub
            .try_send(
                method,
                path,
                &[("content-type", content_type)],
                body.as_bytes(),
            )
            .unwrap();
        assert_eq!(answer.body["kind"], "Status");
        let message = answer.refused(code);
        assert!(
            message.contains(expected),
            "{method} {path}: expected {expected:?} in {message:?}"
        );
    }
    assert_eq!(hub.get_path(ALL_WORKS).ok()["items"], json!([before]));
}

#[test]
fn pages_show_one_moment_while_writes_go_on() {
    let hub = Hub::start("");
    let labelled = |cluster: &str, name: &str| {
        small_work(name)
            .with("/metadata/namespace", cluster)
            .with("/metadata/labels/env", "prod")
    };
    for (cluster, name) in [
        ("c1", "a"),
        ("c1", "b"),
        ("c1", "c"),
        ("c2", "a"),
        ("c2", "d"),
    ] {
        hub.create(&labelled(cluster, name));
    }
    hub.create(&small_work("unlabelled"));
    let path = format!("{ALL_WORKS}?labelSelector=env%3Dprod");
    let whole = hub.get_path(&path).ok();
    let mut page = hub.get_path(&format!("{path}&limit=2")).ok();

    hub.delete(&small_work("c"));
    hub.create(&labelled("c2", "b"));
    hub.patch(&labelled("c2", "a"), json!({"metadata": {"labels": null}}));
    let mut paged = items(&page["items"]).to_vec();
    while let Some(token) = page["metadata"]["continue"].as_str() {
        page = hub
            .get_path(&format!("{path}&limit=2&continue={token}"))
            .ok();
        assert_eq!(version_of(&page), version_of(&whole));
        paged.extend_from_slice(items(&page["items"]));
    }
    assert_eq!((paged.len(), &paged[..]), (5, items(&whole["items"])));
    assert_eq!(names(&hub.get_path(&path).ok()), ["a", "b", "b", "d"]);

    let deleted = hub
        .request(
            "DELETE",
            &format!("{WORKS}?labelSelector=env"),
            &Value::Null,
        )
        .ok();
    assert_eq!(names(&deleted), ["a", "b"]);
    assert_eq!(
        names(&hub.get_path(ALL_WORKS).ok()),
        ["unlabelled", "a", "b", "d"]
    );
}

#[test]
fn concurrent_patches_all_land() {
    let hub = Hub::start("");
    let (client, web): (&Client, _) = (&hub, &small_work("web"));
    hub.create(web);
    thread::scope(|scope| {
        for number in 0..48 {
            scope.spawn(move || {
                client.patch(
                    web,
                    json!({"metadata": {"labels": {format!("n{number}"): ""}}}),
                )
            });
        }
    });
    assert_eq!(
        hub.get(web)["metadata"]["labels"]
            .as_object()
            .unwrap()
            .len(),
        48
    );
}

#[test]
fn generated_names_finalizers_dry_runs_and_metadata_only() {
    let hub = Hub::start("");
    let last_applied = "/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration";
    let template = small_work("web")
        .with(
            "/metadata",
            json!({"namespace": "c1", "generateName": "web-", "finalizers": ["example.com/hold"]}),
        )
        .with(last_applied, "x".repeat(300_000));
    let (first, second) = (hub.create(&template), hub.create(&template));
    assert!(name_of(&first).starts_with("web-") && name_of(&first) != name_of(&second));
    let path = hub.path(&first);

    let accept = [(
        "accept",
        "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
    )];
    let partial = hub.try_send("GET", &path, &accept, &[]).unwrap().ok();
    let metadata = first["metadata"].with("/annotations", Value::Null);
    assert_eq!(
        partial,
        json!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": metadata})
    );

    let rehearsed = hub
        .request("DELETE", &path, &json!({"dryRun": ["All"]}))
        .ok();
    assert_ne!(rehearsed.text("/metadata/deletionTimestamp"), "");
    assert_eq!(hub.get(&first), first);

    hub.delete(&first);
    let finalizers = |names: Value| json!({"metadata": {"finalizers": names}});
    hub.request("PATCH", &path, &finalizers(json!(["example.com/late"])))
        .refused(422);
    assert_eq!(hub.get(&first).text(last_applied).len(), 300_000);
    hub.patch(&first, finalizers(Value::Null));
    assert_eq!(hub.find(&first), None);
}

#[test]
fn an_event_has_no_spec_whichever_way_it_is_written() {
    let hub = Hub::start("");
    let event = object("v1", "Event", "c1", "e").with("/reason", "Noted");
    hub.create(&event);
    hub.patch(&event, json!({"count": 2}));
    let (path, wanted) = (
        format!("{}?fieldManager=m", hub.path(&event)),
        event.with("/message", "applied"),
    );
    let apply = [("content-type", "application/apply-patch+yaml")];
    hub.try_send("PATCH", &path, &apply, wanted.to_string().as_bytes())
        .unwrap()
        .ok();
    let listed = hub
        .get_path("/api/v1/events?fieldSelector=reason%3DNoted")
        .ok();
    let found = &listed["items"][0];
    assert_eq!(
        (&found["count"], found.text("/message"), found.get("spec")),
        (&json!(2), "applied", None)
    );
}

#[test]
fn plain_and_aggregated_discovery_agree() {
    let hub = Hub::start("");
    let accept = [(
        "accept",
        "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
    )];
    let aggregated = hub.try_send("GET", "/apis", &accept, &[]).unwrap().ok();
    let groups = hub.get_path("/apis").ok();
    assert_eq!(
        names(&aggregated),
        Vec::from_iter(
            items(&groups["groups"])
                .iter()
                .map(|group| group.text("/name"))
        )
    );
    assert!(names(&aggregated).contains(&"roadstead.dev"));
    for group in items(&aggregated["items"]) {
        for version in items(&group["versions"]) {
            let plain = hub
                .get_path(&format!(
                    "/apis/{}/{}",
                    name_of(group),
                    version.text("/version")
                ))
                .ok();
            let plain = items(&plain["resources"])
                .iter()
                .map(|one| one.text("/name"));
            let listed = items(&version["resources"])
                .iter()
                .map(|one| one.text("/resource"));
            assert!(
                plain.filter(|name| !name.contains('/')).eq(listed),
                "{version}"
            );
        }
    }
}
