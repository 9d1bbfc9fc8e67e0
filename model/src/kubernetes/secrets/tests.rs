use serde_json::json;

use super::*;
use crate::health::{condition_rules, probes};

const VALUE: &str = "hunter2";

fn secret() -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": VALUE}})
}

fn work(manifest: Value) -> Value {
    json!({"spec": {"workload": {"manifests": [manifest]}}})
}

fn with_feedback(mut work: Value, kind: &str) -> Value {
    let values = json!([{"name": "read", "fieldValue": {"type": "String", "string": VALUE}}]);
    let entry = json!({"resourceMeta": {"kind": kind}, "statusFeedback": {"values": values}});
    work["status"] = json!({"resourceStatus": {"manifests": [entry]}});
    work
}

fn patched(patch: Value) -> Value {
    json!({"spec": {"roadstead": {"overrides": [{"patches": [patch]}]}}})
}

/// As the API does, for a work or a replica set.
fn hide(object: &mut Value) {
    let path: &[&str] = match object["spec"].get("workload") {
        Some(_) => &["spec", "workload", "manifests"],
        None => &["spec", "manifestWorkTemplate", "workload", "manifests"],
    };
    let parse = |json: &str| serde_json::from_str(json);
    let mut outline = Outline::read(&object.to_string(), Some(path), parse).unwrap();
    super::hide(&mut outline);
    *object = parse(&outline.to_json()).unwrap();
}

#[test]
fn a_value_is_hidden_wherever_it_is() {
    let wrapper = json!({"kind": "Template", "objects": [secret()]});
    for mut object in [
        work(secret()),
        work(json!({"kind": "Secret", "data": VALUE})),
        work(json!({"kind": "secret", "metadata": {}, "strinData": {"a": VALUE}})),
        work(json!({"kind": "Secret", "metadata": {"annotations": {"copy": VALUE}}})),
        work(json!({"kind": "SecretList", "items": [{"data": {"a": VALUE}}]})),
        work(wrapper.clone()),
        work(
            json!({"kind": "Template", "metadata": {"annotations": {"copy": wrapper.to_string()}}}),
        ),
        with_feedback(json!({}), "Secret"),
        with_feedback(work(wrapper), "Template"),
        json!({"spec": {"manifestWorkTemplate": {"workload": {"manifests": [secret()]}}}}),
        patched(json!({"target": {"kind": "Secret"}, "merge": {"data": {"a": VALUE}}})),
        patched(
            json!({"target": {"name": "db"}, "json": [{"op": "add", "path": "/data/a", "value": VALUE}]}),
        ),
        json!({"spec": {"overrides": [{"patches": [{"merge": {"data": {"a": VALUE}}}]}]}}),
    ] {
        hide(&mut object);
        let shown = object.to_string();
        assert!(!shown.contains(VALUE) && shown.contains(HIDDEN), "{shown}");
    }
}

#[test]
fn all_else_is_left_as_it_is() {
    let reference =
        json!({"kind": "Gateway", "spec": {"refs": [{"kind": "Secret", "name": "tls"}]}});
    for object in [
        with_feedback(work(reference), "Gateway"),
        with_feedback(
            work(json!({"kind": "ConfigMap", "data": {"a": VALUE}})),
            "ConfigMap",
        ),
        patched(json!({"target": {"kind": "Deployment"}, "merge": {"spec": {"replicas": 3}}})),
    ] {
        let mut shown = object.clone();
        hide(&mut shown);
        assert_eq!(shown, object);
    }
}

#[test]
fn a_hidden_secret_keeps_its_keys_and_is_known_again() {
    let mut shown = secret();
    assert!(!has_hidden_value(&shown));
    hide(&mut shown);
    assert_eq!(shown["stringData"], json!({"password": HIDDEN}));
    assert!(has_hidden_value(&shown));
}

#[test]
fn no_message_is_computed_from_a_secret() {
    let expression = "object.stringData.password";
    let rule = json!({"condition": "Set", "type": "CEL", "celExpressions": ["true"], "messageExpression": expression});
    let rules = [serde_json::from_value(rule).unwrap()];
    let custom = serde_json::from_value(json!({"healthy": "true", "message": expression})).unwrap();
    for (kind, computed) in [("Secret", false), ("Widget", true)] {
        let mut object = secret();
        object["kind"] = kind.into();
        let subject = probes::Subject {
            custom: Some(&custom),
            ..probes::Subject::alone(&object)
        };
        assert_eq!(probes::evaluate(&subject).message == VALUE, computed);
        assert_eq!(
            condition_rules::evaluate(&object, &rules)[0].message == VALUE,
            computed
        );
    }
}
