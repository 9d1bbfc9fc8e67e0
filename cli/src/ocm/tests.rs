use super::*;

const POLICY: ImportPolicy = ImportPolicy {
    assumed: Outcome::Failed,
    rerun_gone: false,
};

fn job() -> Value {
    json!({
        "apiVersion": "batch/v1", "kind": "Job",
        "metadata": {"name": "migrate", "namespace": "shop"},
        "spec": {"completions": 2, "backoffLimit": 1},
    })
}

/// A work around one manifest. Conditions read `Type=Status`; `feedback` is a path and its value.
fn export(manifest: &Value, conditions: &str, feedback: Option<(&str, Value)>) -> Value {
    let identity = Identity::of(manifest);
    let identifier = identifier(identity, &Value::Null);
    let conditions: Vec<_> = (conditions
        .split(' ')
        .filter_map(|pair| pair.split_once('=')))
    .map(|(r#type, status)| json!({"type": r#type, "status": status}))
    .collect();
    let mut entry = json!({"resourceMeta": identifier, "conditions": conditions});
    entry["resourceMeta"]["kind"] = identity.kind.into();
    let mut spec = json!({"workload": {"manifests": [manifest]}});
    if let Some((path, value)) = feedback {
        let name = if path.starts_with('.') { "value" } else { path };
        let value = match value {
            Value::Number(_) => json!({"type": "Integer", "integer": value}),
            Value::String(_) => json!({"type": "String", "string": value}),
            _ => json!({"type": "JsonRaw", "jsonRaw": value.to_string()}),
        };
        entry["statusFeedback"]["values"] = json!([{"name": name, "fieldValue": value}]);
        spec["manifestConfigs"] = json!([{
            "resourceIdentifier": identifier,
            "feedbackRules": [{"type": "JSONPaths", "jsonPaths": [{"name": "value", "path": path}]}],
        }]);
    }
    json!({
        "apiVersion": work::API_VERSION, "kind": "ManifestWork",
        "metadata": {"name": "w", "namespace": "c1", "finalizers": ["cluster.open-cluster-management.io/manifest-work-cleanup"]},
        "spec": spec,
        "status": {"resourceStatus": {"manifests": [entry]}},
    })
}

/// The recorded outcome, with a question mark if the user was warned.
fn recorded(mut work: Value, policy: ImportPolicy) -> String {
    let Conversion::Converted(notes) = convert(&mut work, policy, &ExportedAddOns::default())
    else {
        panic!("skipped");
    };
    assert!(work["status"].is_null() && work["metadata"]["finalizers"].is_null());
    let finished = &work["spec"]["roadstead"]["objects"][0]["finished"];
    if !finished.is_null() {
        assert_eq!(
            finished["runDigest"],
            work::run_digest(&work["spec"]["workload"]["manifests"][0])
        );
    }
    let warned = notes
        .iter()
        .any(|note| matches!(note, ImportNote::Warning(_)));
    format!(
        "{}{}",
        text(&finished["outcome"]),
        if warned { "?" } else { "" }
    )
}

#[test]
fn every_kind_of_feedback_can_show_an_outcome() {
    let failed = json!({"type": "Failed", "status": "True"});
    let cases = [
        ("JobComplete", json!("True"), "Succeeded"),
        ("JobSucceeded", json!(2), "Succeeded"),
        ("JobSucceeded", json!(1), ""),
        (".status.succeeded", json!(2), "Succeeded"),
        (".status.failed", json!(2), "Failed"),
        (".status.failed", json!(1), ""),
        (".status.active", json!(2), ""),
        (
            ".status.completionTime",
            json!("2026-01-01T00:00:00Z"),
            "Succeeded",
        ),
        (".status", json!({"succeeded": 2}), "Succeeded"),
        (".status", json!({"conditions": [failed]}), "Failed"),
        (".status.conditions", json!([failed]), "Failed"),
        (
            ".status.conditions[*].type",
            json!(["SuccessCriteriaMet", "Complete"]),
            "Succeeded",
        ),
        (
            ".status.conditions[?(@.type == 'Failed')].status",
            json!("True"),
            "Failed",
        ),
        (
            ".status.conditions[?(@.type==\"Failed\")].status",
            json!("False"),
            "",
        ),
        (
            ".status.conditions[?(@.type==\"Failed\")].reason",
            json!("DeadlineExceeded"),
            "Failed",
        ),
        (".spec.completions", json!(2), ""),
    ];
    for (path, value, expected) in cases {
        let work = export(
            &job(),
            "Applied=True Available=True",
            Some((path, value.clone())),
        );
        assert_eq!(recorded(work, POLICY), expected, "{path} = {value}");
    }
}

#[test]
fn conditions_alone_stop_a_rerun_but_leave_the_outcome_in_doubt() {
    let mut with_ttl = job();
    with_ttl["spec"]["ttlSecondsAfterFinished"] = 0.into();
    let of_kind = |api_version: &str, kind: &str, spec: Value| json!({"apiVersion": api_version, "kind": kind, "metadata": job()["metadata"], "spec": spec});
    let gone = "Applied=True Available=False";
    let cases = [
        (
            job(),
            "Applied=True Available=True Complete=True",
            "Failed?",
        ),
        (job(), "Applied=True Available=True Complete=False", ""),
        (job(), gone, "Failed?"),
        (job(), "Applied=False Available=False", ""),
        (with_ttl, "Applied=True Available=True", "?"),
        (
            of_kind("v1", "Pod", json!({"restartPolicy": "Never"})),
            gone,
            "Failed?",
        ),
        (of_kind("v1", "Pod", json!({})), gone, ""),
        (of_kind("v1", "ConfigMap", json!({})), "Complete=True", ""),
        (
            of_kind("kubeflow.org/v1", "TFJob", json!({})),
            "Complete=True",
            "Failed?",
        ),
        (of_kind("example.com/v1", "Widget", json!({})), gone, ""),
    ];
    for (manifest, conditions, expected) in cases {
        assert_eq!(
            recorded(export(&manifest, conditions, None), POLICY),
            expected,
            "{manifest} {conditions}"
        );
    }

    let rerun = ImportPolicy {
        rerun_gone: true,
        ..POLICY
    };
    assert_eq!(recorded(export(&job(), gone, None), rerun), "");
    assert_eq!(
        recorded(
            export(&job(), gone, Some(("JobComplete", json!("True")))),
            rerun
        ),
        "Succeeded"
    );

    let mut other_job = export(&job(), "Complete=True", None);
    other_job["spec"]["workload"]["manifests"][0]["metadata"]["name"] = "next".into();
    assert_eq!(recorded(other_job, POLICY), "?");
}

#[test]
fn what_belongs_to_ocm_is_left_behind() {
    for metadata in [
        json!({"labels": {add_on::label::ADD_ON: "metrics"}}),
        json!({"labels": {KLUSTERLET_LABEL: "true"}}),
        json!({"deletionTimestamp": "2026-01-01T00:00:00Z"}),
    ] {
        let mut work = export(&job(), "", None);
        work["metadata"] = metadata;
        assert!(
            matches!(
                convert(&mut work, POLICY, &ExportedAddOns::default()),
                Conversion::Skipped(_)
            ),
            "{work}"
        );
    }
    let mut cluster = json!({
        "apiVersion": cluster::API_VERSION, "kind": "ManagedCluster",
        "metadata": {"labels": {"env": "prod", "feature.open-cluster-management.io/addon-x": "available"}},
        "spec": {"taints": [{"key": STALE_TAINTS[1]}, {"key": "gpu"}]},
    });
    convert(&mut cluster, POLICY, &ExportedAddOns::default());
    assert_eq!(cluster["metadata"]["labels"], json!({"env": "prod"}));
    assert_eq!(cluster["spec"]["taints"], json!([{"key": "gpu"}]));
}
