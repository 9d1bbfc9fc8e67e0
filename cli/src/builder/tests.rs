use roadstead_model::api::work;
use serde_json::json;

use super::*;
use crate::input::from_text;

const BUNDLE: &str = "\
apiVersion: v1
kind: ConfigMap
metadata: {name: a}
---
apiVersion: batch/v1
kind: Job
spec: {completions: 1}
metadata:
  name: b
  namespace: own
";

fn merge(desired: &DesiredObject, live: Option<&Value>) -> Value {
    merge::merge(desired, live).unwrap()
}

fn bundle(text: &str) -> anyhow::Result<DesiredObject> {
    let bundle = Bundle {
        name: "app",
        cluster: "c1",
        target_namespace: Some("shop"),
    };
    bundle.wrap(from_text(text)?)
}

fn whole(metadata: &str, spec: &str, cluster: Option<&str>) -> anyhow::Result<DesiredObject> {
    let text = format!(
        "apiVersion: {}\nkind: ManifestWork\nmetadata: {metadata}\nspec: {spec}",
        work::API_VERSION
    );
    DesiredObject::whole(
        from_text(&text)?.remove(0),
        Scope {
            cluster,
            namespace: None,
        },
    )
}

fn manifests(work: &Value) -> &[Value] {
    roadstead_model::kubernetes::manifest::items(&work["spec"]["workload"]["manifests"])
}

#[test]
fn only_missing_namespaces_of_namespaced_kinds_are_filled_in() {
    let text = format!(
        "{BUNDLE}---
{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {{name: c}}}}
---
{{apiVersion: x.io/v1, kind: Zone, metadata: {{name: d}}}}
---
{{apiVersion: y.io/v1, kind: Zone, metadata: {{name: e, namespace: ''}}}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: zones.x.io}}
spec: {{group: x.io, scope: Cluster, names: {{kind: Zone}}}}"
    );
    let work = bundle(&text).unwrap().object;
    let namespaces: Vec<_> = manifests(&work)
        .iter()
        .map(|m| Identity::of(m).namespace)
        .collect();
    assert_eq!(namespaces, ["shop", "own", "", "", "shop", ""]);
    assert_eq!(
        work["spec"]["roadstead"],
        json!({"createNamespace": "shop"})
    );
}

#[test]
fn an_export_loses_what_its_server_wrote_and_a_written_file_loses_nothing() {
    let text = |marker| {
        format!(
            "{{apiVersion: v1, kind: Pod, status: {{}}, metadata: {{name: a, namespace: b, finalizers: [c], {marker}, \
             annotations: {{kubectl.kubernetes.io/last-applied-configuration: d}}}}}}"
        )
    };
    let exported = bundle(&text("uid: u")).unwrap().object;
    let expected =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "namespace": "b"}});
    assert_eq!(manifests(&exported), [expected]);
    let written = text("creationTimestamp: null");
    assert_eq!(
        manifests(&bundle(&written).unwrap().object),
        [from_text(&written).unwrap().remove(0).value]
    );
}

#[test]
fn a_missing_name_or_cluster_is_refused_at_its_line() {
    let named = |metadata| bundle(&format!("apiVersion: v1\nkind: Pod\nmetadata: {metadata}"));
    for (desired, expected) in [
        (named("{}"), "app.yaml:3: the Pod has no metadata.name"),
        (named("text"), "app.yaml:3: the Pod has no metadata.name"),
        (
            named("\n  name: 123"),
            "app.yaml:4: metadata.name must be a string",
        ),
        (
            named("{name: a, namespace: no}"),
            "app.yaml:3: metadata.namespace must be a string",
        ),
        (
            named("{generateName: a-}"),
            "app.yaml:3: the Pod needs metadata.name",
        ),
        (
            whole("{name: a}", "{}", None),
            "app.yaml:1: ManifestWork a names no cluster",
        ),
        (
            whole("{name: a, namespace: c1}", "{}", Some("c2")),
            "app.yaml:3: the file says \"c1\"",
        ),
    ] {
        let error = desired.err().unwrap().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn the_hubs_messages_are_traced_to_file_and_line() {
    let plain = bundle(BUNDLE).unwrap();
    for (message, expected) in [
        (
            "spec.workload.manifests[1].metadata.name: bad",
            "app.yaml:9: Job own/b: metadata.name: bad",
        ),
        (
            "spec.workload.manifests[1]: same as manifests[0]",
            "app.yaml:5: Job own/b: same as app.yaml:1",
        ),
        ("spec.workload.manifests[7]: bad", "manifests[7]: bad"),
        ("metadata.name: bad", "metadata.name: bad"),
    ] {
        assert_eq!(plain.locate(message), expected);
    }
    let work = whole("{name: a}", "\n  workload: {}\n  typo: 1", Some("c1")).unwrap();
    for message in [
        "spec.typo: unknown field",
        "strict decoding error: unknown field \"spec.typo\"",
    ] {
        assert_eq!(work.locate(message), format!("app.yaml:6: {message}"));
    }
}

#[test]
fn metadata_of_others_survives_and_our_own_dropped_keys_go() {
    let first = whole(
        "{name: a, labels: {kept: '1', dropped: '1'}}",
        "{}",
        Some("c1"),
    )
    .unwrap();
    let mut live = merge(&first, None);
    assert_eq!(merge(&first, Some(&live)), live);
    live["metadata"]["labels"]["theirs"] = "1".into();
    live["metadata"]["resourceVersion"] = "7".into();

    let second = whole("{name: a, labels: {kept: '2'}}", "{}", Some("c1")).unwrap();
    let live = merge(&second, Some(&live));
    assert_eq!(
        live["metadata"]["labels"],
        json!({"kept": "2", "theirs": "1"})
    );

    let live = merge(&whole("{name: a}", "{}", Some("c1")).unwrap(), Some(&live));
    let expected =
        json!({"name": "a", "namespace": "c1", "resourceVersion": "7", "labels": {"theirs": "1"}});
    assert_eq!(live["metadata"], expected);
}

#[test]
fn the_spec_is_replaced_but_a_suspension_and_finished_runs_stay() {
    let mut live = bundle(BUNDLE).unwrap().object;
    let job = manifests(&live)[1].clone();
    let finished = json!([{
        "resourceIdentifier": {"group": "batch", "resource": "jobs", "namespace": "own", "name": "b"},
        "finished": {"outcome": "Succeeded", "runDigest": work::run_digest(&job)},
    }]);
    live["spec"]["roadstead"] = json!({"suspend": true, "objects": finished});
    live["spec"]["deleteOption"] = json!({"propagationPolicy": "Orphan"});
    let applied = |spec: Value| {
        let desired = whole("{name: app}", &spec.to_string(), Some("c1")).unwrap();
        merge(&desired, Some(&live))["spec"].take()
    };

    let workload = json!({"manifests": [job]});
    let expected =
        json!({"workload": workload, "roadstead": {"suspend": true, "objects": finished}});
    assert_eq!(applied(json!({"workload": workload})), expected);

    let mut changed = json!({"workload": workload, "roadstead": {"suspend": false}});
    changed["workload"]["manifests"][0]["spec"]["completions"] = 2.into();
    assert_eq!(applied(changed.clone()), changed);

    let from_plain = merge(
        &bundle(BUNDLE.split("---").next().unwrap()).unwrap(),
        Some(&live),
    );
    assert_eq!(manifests(&from_plain).len(), 1);
    assert_eq!(
        from_plain["spec"]["deleteOption"],
        live["spec"]["deleteOption"]
    );
    assert_eq!(from_plain["spec"]["roadstead"]["suspend"], true);
}

#[test]
fn an_object_given_twice_is_refused() {
    let desired = |cluster| whole("{name: a}", "{}", Some(cluster)).unwrap();
    assert!(refuse_duplicates(&[desired("c1"), desired("c2")]).is_ok());
    let error = refuse_duplicates(&[desired("c1"), desired("c1")]).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("manifestwork/a on c1 is given twice")
    );
}

/// The Placement and the set that these flags ask for.
fn desired_for_fleet(flags: &str) -> [DesiredObject; 2] {
    #[derive(clap::Parser)]
    struct Command {
        #[arg(long)]
        cluster: Option<String>,
        #[command(flatten)]
        fleet: FleetArgs,
    }
    let words = format!("apply --cluster-selector env=prod {flags}");
    let command: Command = clap::Parser::parse_from(words.split_whitespace());
    command
        .fleet
        .replica_set_for(bundle(BUNDLE).unwrap(), None)
        .unwrap()
}

/// The Placement and the set, after an apply with these flags.
fn apply_to_fleet(flags: &str, live: Option<&[Value; 2]>) -> [Value; 2] {
    let desired_objects = desired_for_fleet(flags);
    [0, 1].map(|index| merge(&desired_objects[index], live.map(|live| &live[index])))
}

#[test]
fn a_flag_that_is_left_out_keeps_its_value_until_it_is_reset() {
    let flags = [
        "canary ring=0",
        "max-concurrency 2",
        "soak 0s",
        "progress-deadline 1h",
        "rollback",
    ];
    let without = |left_out: &str| {
        let others = flags.iter().filter(|flag| **flag != left_out);
        let others: Vec<_> = others.map(|flag| format!("--{flag}")).collect();
        apply_to_fleet(&others.join(" "), None)
    };
    let live = without("");
    assert_eq!(apply_to_fleet("", Some(&live)), live);
    for flag in flags {
        let reset = format!("--reset {}", flag.split(' ').next().unwrap());
        assert_eq!(apply_to_fleet(&reset, Some(&live)), without(flag), "{flag}");
    }
}

#[test]
fn flags_keep_a_strategy_that_was_edited_on_the_hub() {
    const STRATEGY: &str = "/spec/placementRefs/0/rolloutStrategy";
    let per_group = |pacing| json!({"type": "ProgressivePerGroup", "progressivePerGroup": pacing});
    let mut live = apply_to_fleet("", None);
    *live[1].pointer_mut(STRATEGY).unwrap() = per_group(json!({"maxFailures": 1}));
    let [_, set] = apply_to_fleet("--soak 5s", Some(&live));
    let expected = per_group(json!({"maxFailures": 1, "minSuccessTime": "5s"}));
    assert_eq!(set.pointer(STRATEGY), Some(&expected));
}

#[test]
fn flags_do_not_replace_a_strategy_that_only_a_newer_hub_knows() {
    let [_, mut live] = apply_to_fleet("", None);
    live["spec"]["placementRefs"][0]["rolloutStrategy"] = json!({"type": "FromANewerRelease"});
    let [_, set] = desired_for_fleet("");
    let error = merge::merge(&set, Some(&live)).unwrap_err().to_string();
    assert!(error.contains("rolloutStrategy.type"), "{error}");
}
