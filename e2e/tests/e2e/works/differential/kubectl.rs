//! `kubectl apply` as the judge. No controllers run, so only the tools write.

use roadstead_expr::yaml;

use super::{edits::edit_all, *};

/// How many of the releases kubectl makes in Roadstead's namespace too, before Roadstead adopts it.
#[derive(Clone, Copy)]
enum Start {
    Empty = 0,
    InstalledByKubectl = 1,
}

/// Ends by returning to the first release, and by removing it.
fn compare(t: &World, releases: &[Vec<Value>], start: Start, more: &[(&str, &str)]) {
    let [ours, theirs] = ["ours", "theirs"].map(|prefix| t.cluster.new_namespace(prefix));
    let file = |release: &[Value]| Vec::from_iter(release.iter().map(Value::to_string)).join("\n");
    let kubectl = |verb: &str, namespace: &str, release: &[Value]| {
        let words = format!("{verb} -f - -n {namespace}");
        t.cluster.kubectl(&words).stdin(file(release)).ok();
    };
    let work = t.work(&ours, []);
    for (step, release) in releases.iter().chain(&releases[..1]).enumerate() {
        kubectl("apply", &theirs, release);
        if step < start as usize {
            kubectl("apply", &ours, release);
            continue;
        }
        let words = format!("apply -f - --cluster c1 --name {ours} --target-namespace {ours}");
        t.hub.roadstead(&words).stdin(file(release)).ok();
        t.hub.wait(&work, |work| {
            let applied = work.condition("Applied");
            applied["status"] == "True"
                && applied["observedGeneration"] == work["metadata"]["generation"]
        });
        let step = format!("release {step}, {}", file(release));
        assert_same(
            &objects_in(t, &ours, more),
            &objects_in(t, &theirs, more),
            &step,
        );
    }
    kubectl("delete --ignore-not-found", &theirs, &releases[0]);
    t.remove(&work);
    assert_same(
        &objects_in(t, &ours, more),
        &objects_in(t, &theirs, more),
        "removal",
    );
}

fn compare_edits(t: &World, first: Vec<Value>, seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let next = |last: &Vec<Value>| Some(edit_all(last, &mut random));
        let releases: Vec<_> = std::iter::successors(Some(first.clone()), next)
            .take(3)
            .collect();
        let start = [Start::Empty, Start::InstalledByKubectl][seed as usize % 2];
        compare(t, &releases, start, &[]);
    }
}

#[test]
fn repeated_null_and_empty_values_give_kubectls_objects() {
    let t = World::builder().no_controllers().start();
    let [group, open] = ["typed", "open"].map(|it| format!("{it}.{}.example.com", t.ns));
    t.cluster.create(&widget_crd(&open));
    t.cluster.collection_path(&widget(&open, &t.ns, "served"));
    let map = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let fields = json!({"size": {"type": "integer"}, "tuning": map, "inputs": {"type": "array", "items": map}});
    let schema =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    t.cluster
        .create(&widget_crd(&group).with("/spec/versions/0/schema/openAPIV3Schema", schema));
    t.cluster.collection_path(&widget(&group, &t.ns, "served"));

    let release = |image: &str, widget_spec: Value, volume: Value| {
        let pod = json!({
            "containers": [{
                "name": "main", "image": image, "args": null, "resources": {},
                "env": [{"name": "A", "value": "1"}, {"name": "B", "value": null}, {"name": "A", "value": "2"}],
                "ports": [{"name": "web", "containerPort": 80}, {"name": "metrics", "containerPort": 80}],
            }],
            "imagePullSecrets": [{"name": "a"}, {"name": "a"}],
            "hostAliases": [{"ip": "192.0.2.1", "hostnames": ["a"]}, {"ip": "192.0.2.1", "hostnames": ["b"]}],
            "volumes": [volume], "tolerations": [], "nodeSelector": null,
        });
        let metadata =
            json!({"name": "web", "labels": {"unset": null}, "annotations": {"blank": null}});
        let ports = json!([{"port": 80, "nodePort": null, "protocol": null}]);
        let account = object("v1", "ServiceAccount", "", "twice");
        vec![
            account.clone(),
            deployment("", "web", "").with("/spec/template/spec", pod),
            service("", "web")
                .with("/metadata", metadata)
                .with("/spec/ports", ports)
                .with("/spec/clusterIP", ""),
            widget(&open, "", "open").with("/spec", widget_spec.clone()),
            widget(&group, "", "widget").with("/spec", widget_spec),
            account,
        ]
    };
    let releases = [
        release(
            "app:1",
            json!({"size": 1, "tuning": null, "inputs": null}),
            json!({"name": "v"}),
        ),
        release(
            "app:2",
            json!({"size": null, "tuning": {"a": "1"}, "inputs": [{"a": null}]}),
            json!({"name": "v", "secret": {"secretName": "a"}}),
        ),
        release(
            "app:2",
            json!({"tuning": {}, "inputs": []}),
            json!({"name": "v", "configMap": {"name": "a"}}),
        ),
        release("app:3", json!({}), json!({"name": "v", "emptyDir": {}})),
    ];
    let [typed, open] = [group, open].map(|group| format!("{group}/v1"));
    compare(
        &t,
        &releases,
        Start::Empty,
        &[(&typed, "Widget"), (&open, "Widget")],
    );
}

#[test]
fn seeded_edits_and_adoptions_give_kubectls_objects() {
    let t = World::builder().no_controllers().start();
    let names = ["a", "b", "c", "d", "e", "f"];
    let first = names.map(|name| [deployment("", name, "app:1"), service("", name)]);
    let first = edit_all(&first.concat(), &mut fastrand::Rng::with_seed(0));
    compare_edits(&t, first, 0..4);
}

#[test]
#[ignore = "needs ROADSTEAD_SAMPLES"]
fn seeded_edits_of_the_samples_give_kubectls_objects() {
    let t = World::builder().no_controllers().start();
    let file = std::fs::read(samples("bundles/microservices-demo.yaml")).unwrap();
    let documents = yaml::read_documents(&file).unwrap().into_iter();
    compare_edits(&t, documents.map(|it| it.value).collect(), 0..2);
}
