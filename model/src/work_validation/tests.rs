use serde_json::{Value, json};

use super::*;

fn manifest(api_version: &str, kind: &str, namespace: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a", "namespace": namespace}})
}

fn job() -> Value {
    manifest("batch/v1", "Job", "shop")
}

fn identifier(group: &str, resource: &str, namespace: &str) -> Value {
    json!({"group": group, "resource": resource, "namespace": namespace, "name": "a"})
}

fn validation(manifests: Value, mut spec: Value) -> ValidationResult {
    spec["workload"] = json!({"manifests": manifests});
    validate(
        &ObjectMeta::default(),
        &serde_json::from_value(spec).unwrap(),
    )
}

fn fields(validation: &ValidationResult) -> Vec<&str> {
    validation
        .errors
        .iter()
        .map(|error| error.field.as_str())
        .collect()
}

fn config(mut config: Value) -> Value {
    config["resourceIdentifier"] = identifier("batch", "jobs", "shop");
    json!({"manifestConfigs": [config]})
}

#[test]
fn a_manifest_needs_a_usable_identity_of_its_own() {
    let named = |metadata| json!([{"apiVersion": "v1", "kind": "Secret", "metadata": metadata}]);
    let role = |namespace| manifest("rbac.authorization.k8s.io/v1", "ClusterRole", namespace);
    for (manifests, field) in [
        (json!([]), ""),
        (json!(["text"]), "[0]"),
        (
            json!([{"apiVersion": "v1", "kind": "List", "items": []}]),
            "[0]",
        ),
        (
            json!([manifest("apps/v1/x", "Deployment", "")]),
            "[0].apiVersion",
        ),
        (json!([job(), manifest("v1", "", "")]), "[1].kind"),
        (named(json!({})), "[0].metadata.name"),
        (named(json!({"name": 7})), "[0].metadata.name"),
        (named(json!({"name": "../b"})), "[0].metadata.name"),
        (
            named(json!({"name": "a", "namespace": "Shop"})),
            "[0].metadata.namespace",
        ),
        (
            named(json!({"generateName": "a-"})),
            "[0].metadata.generateName",
        ),
        (json!([job(), manifest("batch/v2", "Job", "shop")]), "[1]"),
        (json!([role(""), role("shop")]), "[1]"),
        (vec![job(); MAX_WORK_MANIFESTS + 1].into(), ""),
    ] {
        assert_eq!(
            fields(&validation(manifests, json!({}))),
            [format!("spec.workload.manifests{field}")]
        );
    }
    let mut hook = job();
    hook["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-install"});
    let repeated = validation(json!([job(), hook, job(), hook]), json!({}));
    assert_eq!(repeated, ValidationResult::default());
    let exported = named(json!({"name": "system:A-x7", "generateName": "system:A-", "uid": "u"}));
    assert_eq!(validation(exported, json!({})), ValidationResult::default());
}

#[test]
fn an_oversized_spec_is_refused_by_the_limits_name() {
    let mut large = job();
    large["data"] = "x".repeat(MAX_WORK_SPEC_BYTES).into();
    assert!(
        validation(json!([large]), json!({})).errors[0]
            .detail
            .contains("16 MiB")
    );
}

#[test]
fn settings_are_refused_at_their_place() {
    let paths =
        |paths| config(json!({"feedbackRules": [{"type": "JSONPaths", "jsonPaths": paths}]}));
    let rule = |mut rule: Value| {
        rule["type"] = "CEL".into();
        config(json!({"conditionRules": [{"condition": "First", "type": "CEL"}, rule]}))
    };
    let apply = |options| config(json!({"updateStrategy": {"serverSideApply": options}}));
    let probe = |probe| json!({"roadstead": {"objects": [{"resourceIdentifier": identifier("batch", "jobs", "shop"), "probe": probe}]}});
    let many: Value = (0..300).map(|n| n.to_string()).collect();
    for (spec, end) in [
        (
            json!({"manifestConfigs": [{"resourceIdentifier": {"name": "a"}}]}),
            "[0].resourceIdentifier.resource",
        ),
        (
            paths(json!([{"name": "a", "path": ".a["}])),
            "feedbackRules[0].jsonPaths[0].path",
        ),
        (
            paths(json!([{"name": "a", "path": ".a"}, {"name": "a", "path": ".b"}])),
            "jsonPaths[1].name",
        ),
        (
            rule(json!({"condition": "First"})),
            "conditionRules[1].condition",
        ),
        (
            rule(json!({"condition": "Healthy"})),
            "conditionRules[1].condition",
        ),
        (
            rule(json!({"condition": "A", "celExpressions": ["true", "result"]})),
            "[1].celExpressions[1]",
        ),
        (
            rule(json!({"condition": "A", "messageExpression": "result ?"})),
            "[1].messageExpression",
        ),
        (
            rule(json!({"condition": "A", "celExpressions": many})),
            "spec",
        ),
        (
            apply(json!({"fieldManager": "a\nb"})),
            "serverSideApply.fieldManager",
        ),
        (
            apply(json!({"ignoreFields": [{"jqPathExpressions": [".a", ".["]}]})),
            "ignoreFields[0].jqPathExpressions[1]",
        ),
        (
            apply(json!({"ignoreFields": [{}, {"condition": "OnSpokePresent"}]})),
            "ignoreFields[1].condition",
        ),
        (probe(json!({})), "spec.roadstead.objects[0].probe"),
        (
            probe(json!({"existenceIsEnough": true, "failed": "false"})),
            "objects[0].probe",
        ),
        (probe(json!({"healthy": "self.up"})), "probe.healthy"),
        (
            json!({"executor": {"subject": {}}}),
            "spec.executor.subject.serviceAccount",
        ),
        (
            json!({"executor": {"subject": {"serviceAccount": {"namespace": "a", "name": "b:c"}}}}),
            "serviceAccount.name",
        ),
        (
            json!({"roadstead": {"createNamespace": "a.b"}}),
            "spec.roadstead.createNamespace",
        ),
    ] {
        let found = validation(json!([job()]), spec);
        assert!(
            matches!(fields(&found)[..], [only] if only.ends_with(end)),
            "{end}: {found:?}"
        );
    }
}

#[test]
fn an_identifier_gets_a_warning_only_when_it_cannot_match() {
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "mice.known.io"},
        "spec": {"group": "known.io", "scope": "Cluster", "names": {"kind": "Mouse", "plural": "mice"}},
    });
    let manifests = json!([
        job(),
        definition,
        manifest("v1", "Namespace", "ignored"),
        manifest("v1", "Endpoints", "shop"),
        manifest("networking.k8s.io/v1", "NetworkPolicy", "shop"),
        manifest("networking.k8s.io/v1", "Ingress", "shop"),
        manifest("known.io/v1", "Mouse", "shop"),
        manifest("unknown.io/v1", "Goose", "shop"),
    ]);
    for (group, resource, namespace, warns) in [
        ("batch", "jobs", "sh*", false),
        ("batch", "jobs", "", true),
        ("", "jobs", "shop", true),
        ("", "namespaces", "", false),
        ("", "namespaces", "*", false),
        ("", "Namespace", "", true),
        ("", "endpoints", "shop", false),
        ("networking.k8s.io", "networkpolicies", "shop", false),
        ("networking.k8s.io", "ingresses", "shop", false),
        ("known.io", "mice", "", false),
        ("known.io", "mouses", "", true),
        ("unknown.io", "geese", "shop", false),
        ("unknown.io", "geese", "", false),
        ("unknown.io", "Goose", "shop", true),
    ] {
        let spec = json!({"manifestConfigs": [{"resourceIdentifier": identifier(group, resource, namespace)}]});
        let found = validation(manifests.clone(), spec);
        assert_eq!(
            (found.errors.len(), found.warnings.len()),
            (0, usize::from(warns)),
            "{resource} {found:?}"
        );
    }
}

#[test]
fn settings_that_do_nothing_get_a_warning() {
    let orphan = |policy, rule| json!({"deleteOption": {"propagationPolicy": policy, "selectivelyOrphans": {"orphaningRules": [rule]}}});
    let mut test_hook = job();
    test_hook["metadata"]["annotations"] = json!({"helm.sh/hook": "test"});
    for (manifest, spec, words) in [
        (
            manifest("v1", "Namespace", ""),
            orphan("SelectivelyOrphan", identifier("", "Namespace", "")),
            "resource \"namespaces\"",
        ),
        (
            job(),
            orphan("SelectivelyOrphan", identifier("batch", "jobs", "*")),
            "no wildcards",
        ),
        (
            job(),
            orphan("Foreground", identifier("batch", "jobs", "shop")),
            "no effect",
        ),
        (
            job(),
            json!({"deleteOption": {"ttlSecondsAfterFinished": 1}}),
            "rule for Complete",
        ),
        (
            job(),
            config(
                json!({"conditionRules": [{"condition": "Done", "type": "WellKnownConditions"}]}),
            ),
            "sets nothing",
        ),
        (test_hook, json!({}), "never created"),
    ] {
        let found = validation(json!([manifest]), spec);
        assert!(
            found.errors.is_empty()
                && matches!(&found.warnings[..], [only] if only.contains(words)),
            "{found:?}"
        );
    }
}
