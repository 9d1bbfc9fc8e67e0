use super::*;

fn kueue(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

#[test]
fn a_cluster_queue_keeps_its_quotas_and_gains_its_local_queues() {
    let gpus = json!({"name": "gpu", "nominalQuota": 8, "lendingLimit": "2"});
    let queue = kueue(
        "ClusterQueue",
        "",
        "research",
        json!({
            "cohortName": "all", "namespaceSelector": {}, "queueingStrategy": "BestEffortFIFO", "stopPolicy": "None",
            "fairSharing": {"weight": "500m"}, "admissionChecksStrategy": {"admissionChecks": [{"name": "multikueue"}]},
            "flavorFungibility": {"whenCanBorrow": "TryNextFlavor", "whenCanPreempt": "TryNextFlavor"},
            "preemption": {"withinClusterQueue": "LowerPriority", "borrowWithinCohort": {"policy": "Never"}},
            "resourceGroups": [{"coveredResources": ["gpu"], "flavors": [{"name": "a100", "resources": [gpus]}]}],
        }),
    );
    let local = kueue(
        "LocalQueue",
        "ml",
        "gpus",
        json!({"clusterQueue": "research"}),
    );
    let class = kueue("WorkloadPriorityClass", "", "high", Value::Null);
    let converted = convert(&queue, &[&queue, &local, &class]);
    let expected = json!({
        "cohort": "all", "weight": 0.5, "preemption": "LowerPriority", "reclaim": "Never",
        "flavors": [{"name": "a100", "quota": {"gpu": 8}, "lendingLimit": {"gpu": "2"}}],
        "namespaces": ["ml"], "localQueues": ["ml/gpus"], "priorityClasses": ["high"],
    });
    assert_eq!(converted.object.unwrap()["spec"], expected);
    let mut fields = Vec::from_iter(
        converted
            .warnings
            .iter()
            .map(|it| it.split(' ').next().unwrap()),
    );
    fields.sort();
    assert_eq!(
        fields,
        [
            "spec.admissionChecksStrategy.admissionChecks",
            "spec.flavorFungibility.whenCanBorrow"
        ]
    );
    assert!(convert(&local, &[&local]).warnings[0].contains("is not in the files"));
}

#[test]
fn a_namespace_gets_a_queue_only_if_it_is_known_to_pass_the_selector() {
    let local = kueue("LocalQueue", "ml", "gpus", json!({"clusterQueue": "q"}));
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ml", "labels": {"team": "a"}}});
    let not_b =
        json!({"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["b"]}]});
    for (selector, is_exported, expected) in [
        (Value::Null, true, false),
        (json!({"matchLabels": {NAMESPACE_LABEL: "ml"}}), false, true),
        (json!({"matchLabels": {"team": "b"}}), true, false),
        (not_b.clone(), true, true),
        (not_b, false, false),
    ] {
        let queue = kueue(
            "ClusterQueue",
            "",
            "q",
            json!({"namespaceSelector": selector, "resourceGroups": [{"flavors": [{"name": "a"}]}]}),
        );
        let converted = convert(
            &queue,
            &[&local, &namespace][..1 + usize::from(is_exported)],
        );
        assert_eq!(converted.warnings.is_empty(), expected, "{selector}");
        assert_eq!(
            converted.object.unwrap()["spec"]["namespaces"] == json!(["ml"]),
            expected
        );
    }
}

#[test]
fn no_limit_is_dropped_without_a_warning() {
    let groups =
        json!([{"flavors": [{"name": "a", "resources": [{"name": "gpu", "borrowinglimit": 0}]}]}]);
    let spec =
        json!({"resourceGroups": groups, "stopPolicy": "hold", "queueingStrategy": "Strict"});
    let mistyped = convert(&kueue("ClusterQueue", "", "q", spec), &[]);
    let mut fields = Vec::from_iter(mistyped.warnings.iter().flat_map(|it| it.split(' ').next()));
    fields.sort();
    let limit = "spec.resourceGroups[0].flavors[0].resources[0].borrowinglimit";
    assert_eq!(fields, ["spec.queueingStrategy", limit, "spec.stopPolicy"]);

    let empty = convert(&kueue("ClusterQueue", "", "q", json!({})), &[]);
    assert!(empty.warnings[0].contains("on hold"));
    assert_eq!(empty.object.unwrap()["spec"], json!({"hold": true}));
}
