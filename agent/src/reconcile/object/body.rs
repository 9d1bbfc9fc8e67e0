//! Turns a manifest into the request body that is sent to the cluster. The writer and jobs call it.

use base64::{Engine, prelude::BASE64_STANDARD};
use roadstead_model::kubernetes::manifest::{Identity, SUSPEND_ANNOTATION, text};
use serde_json::{Map, Value};

use super::repeated;

/// Selects an agent's objects for its watches. The value is the agent's namespace. It says
/// nothing about ownership, since operators copy labels onto what they generate.
pub const AGENT_LABEL: &str = "roadstead.dev/agent";

const KEPT_METADATA: [&str; 5] = ["name", "namespace", "labels", "annotations", "finalizers"];
/// Left in exported objects by people, tools and controllers, who go on changing them.
const FOREIGN_ANNOTATIONS: [&str; 5] = [
    SUSPEND_ANNOTATION,
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "batch.kubernetes.io/job-tracking",
];
const GENERATED_JOB_LABELS: [&str; 2] = ["controller-uid", "batch.kubernetes.io/controller-uid"];
const JOB_NAME_LABELS: [&str; 2] = ["job-name", "batch.kubernetes.io/job-name"];
pub const JOB_TTL: &str = "ttlSecondsAfterFinished";

/// `namespace` is empty for a cluster-scoped kind. `manifest` has been resolved, so it has a name.
pub fn prepare(mut body: Value, namespace: &str, agent: &str) -> Value {
    let Identity { group, kind, .. } = Identity::of(&body);
    let (group, kind) = (group.to_owned(), kind.to_owned());
    remove(&mut body, "", &["status"]);
    if group.is_empty() && matches!(kind.as_str(), "ConfigMap" | "Secret") {
        blank_nulls(&mut body, &["/data", "/stringData", "/binaryData"]);
    }
    blank_nulls(&mut body, &["/metadata/annotations"]);
    drop_nulls(&mut body);
    if matches!(
        (&*group, &*kind),
        ("batch", "Job") | ("", "ReplicationController")
    ) {
        default_labels(&mut body, &kind);
    }
    if let Some(metadata) = map_at(&mut body, "/metadata") {
        clean_metadata(metadata, namespace, agent);
    }
    repeated::resolve(&group, &kind, &mut body);
    match (group.as_str(), kind.as_str()) {
        ("", "Secret") => fold_string_data(&mut body),
        ("batch", "Job") => clean_job(&mut body),
        // Binding and scheduling fill these in, and they cannot be changed back.
        ("", "PersistentVolumeClaim") => drop_blank(&mut body, "volumeName"),
        ("", "Pod") => drop_blank(&mut body, "nodeName"),
        // The control plane fills in the rules of an aggregated role.
        ("rbac.authorization.k8s.io", "ClusterRole") if body["aggregationRule"].is_object() => {
            remove(&mut body, "", &["rules"])
        }
        ("admissionregistration.k8s.io", _) => {
            let webhooks = body.get_mut("webhooks").and_then(Value::as_array_mut);
            webhooks
                .into_iter()
                .flatten()
                .for_each(|webhook| drop_blank_ca_bundle(webhook, "/clientConfig"));
        }
        ("apiextensions.k8s.io", _) => {
            drop_blank_ca_bundle(&mut body, "/spec/conversion/webhook/clientConfig")
        }
        ("apiregistration.k8s.io", _) => drop_blank_ca_bundle(&mut body, "/spec"),
        _ => {}
    }
    body
}

/// A Job's time to live is withheld until its outcome is in the ledger. Otherwise a Job that
/// finished while the agent was down would vanish, and nobody could say how it ended.
pub fn withheld_ttl(manifest: &Value) -> Option<u64> {
    manifest["spec"][JOB_TTL]
        .as_u64()
        .filter(|_| Identity::of(manifest).is("batch", "Job"))
}

/// In Open Cluster Management, the key `name-` removes the label or annotation `name`.
pub fn keys_to_remove<'a>(
    manifest: &'a Value,
    section: &str,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let keys = manifest["metadata"][section]
        .as_object()
        .into_iter()
        .flat_map(Map::keys);
    keys.filter_map(|key| key.strip_suffix('-'))
}

/// Whether an apply has left a null where the body has an empty map or list. It does so when it
/// removes the last entry in a custom resource, and a second apply mends that.
pub fn came_back_null(body: &Value, applied: &Value) -> bool {
    match (body, applied) {
        (Value::Object(_) | Value::Array(_), Value::Null) => true,
        (Value::Object(body), Value::Object(applied)) => (body.iter()).any(|(name, it)| {
            applied
                .get(name)
                .is_some_and(|live| came_back_null(it, live))
        }),
        (Value::Array(body), Value::Array(applied)) => body
            .iter()
            .zip(applied)
            .any(|(it, live)| came_back_null(it, live)),
        _ => false,
    }
}

fn map_at<'a>(value: &'a mut Value, pointer: &str) -> Option<&'a mut Map<String, Value>> {
    value.pointer_mut(pointer)?.as_object_mut()
}

fn remove(value: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(map) = map_at(value, pointer) {
        map.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

fn clean_metadata(metadata: &mut Map<String, Value>, namespace: &str, agent: &str) {
    metadata.retain(|key, _| KEPT_METADATA.contains(&key.as_str()));
    if namespace.is_empty() {
        metadata.remove("namespace");
    }
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations
            .retain(|key, _| !key.ends_with('-') && !FOREIGN_ANNOTATIONS.contains(&key.as_str()));
        if annotations.is_empty() {
            metadata.remove("annotations");
        }
    }
    if let Value::Object(labels) = metadata
        .entry("labels")
        .or_insert_with(|| Map::new().into())
    {
        labels.retain(|key, _| !key.ends_with('-'));
        labels.insert(AGENT_LABEL.into(), agent.into());
    }
}

/// `kubectl apply` reads a null as an absent field. Server-side apply would send it to be validated.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, value| !value.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Helm creates such a key with an empty value, and a pod that names a missing key cannot start.
fn blank_nulls(object: &mut Value, sections: &[&str]) {
    for section in sections {
        let values = map_at(object, section)
            .into_iter()
            .flat_map(Map::values_mut);
        values
            .filter(|it| it.is_null())
            .for_each(|it| *it = "".into());
    }
}

/// The server gives such an object its template's labels if it has none. Ours would prevent that.
fn default_labels(body: &mut Value, kind: &str) {
    let own = &body["metadata"]["labels"];
    let has_none = own.is_null() || own.as_object().is_some_and(Map::is_empty);
    let template = body["spec"]["template"]["metadata"]["labels"].as_object();
    let Some(mut labels) = template.filter(|_| has_none).cloned() else {
        return;
    };
    if kind == "Job" && body["spec"]["manualSelector"] != true {
        labels.extend(JOB_NAME_LABELS.map(|key| (key.into(), body["metadata"]["name"].clone())));
    }
    if let Some(metadata) = map_at(body, "/metadata") {
        metadata.insert("labels".into(), labels.into());
    }
}

fn drop_blank(body: &mut Value, field: &str) {
    if body["spec"][field] == "" {
        remove(body, "/spec", &[field]);
    }
}

/// The server tracks no owner for what `stringData` writes, so a dropped key would stay and an
/// edited one would go unnoticed. Anything malformed is left for the server to refuse.
fn fold_string_data(secret: &mut Value) {
    let strings = secret["stringData"].as_object();
    let Some(strings) = strings.filter(|strings| strings.values().all(Value::is_string)) else {
        return;
    };
    if !secret["data"].is_null() && !secret["data"].is_object() {
        return;
    }
    for (key, value) in strings.clone() {
        secret["data"][key] = BASE64_STANDARD.encode(text(&value)).into();
    }
    remove(secret, "", &["stringData"]);
}

fn clean_job(job: &mut Value) {
    if withheld_ttl(job).is_some() {
        remove(job, "/spec", &[JOB_TTL]);
    }
    let selector = &job["spec"]["selector"]["matchLabels"];
    let was_exported = job["spec"]["manualSelector"] != true
        && GENERATED_JOB_LABELS
            .iter()
            .any(|label| selector.get(label).is_some());
    if was_exported {
        remove(job, "/spec", &["selector"]);
        for labels in ["/metadata/labels", "/spec/template/metadata/labels"] {
            remove(
                job,
                labels,
                &[GENERATED_JOB_LABELS, JOB_NAME_LABELS].concat(),
            );
        }
    }
}

/// A blank stands for a certificate that a controller will inject. `Cg==` is a lone newline.
fn drop_blank_ca_bundle(value: &mut Value, pointer: &str) {
    if value
        .pointer(pointer)
        .is_some_and(|config| matches!(text(&config["caBundle"]), "" | "Cg=="))
    {
        remove(value, pointer, &["caBundle"]);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn prepared(api_version: &str, kind: &str, mut rest: Value) -> Value {
        rest["apiVersion"] = api_version.into();
        rest["kind"] = kind.into();
        rest["metadata"]["name"] = "a".into();
        prepare(rest, "", "agent")
    }

    #[test]
    fn server_metadata_goes_and_our_label_comes() {
        let metadata = json!({
            "namespace": "ignored", "uid": "u", "resourceVersion": "1", "ownerReferences": [{}],
            "labels": {"a": "b", "old-": ""}, "annotations": {"deployment.kubernetes.io/revision": "3"},
        });
        let body = prepared(
            "v1",
            "Namespace",
            json!({"metadata": metadata, "status": {}}),
        );
        assert_eq!(
            body["metadata"],
            json!({"name": "a", "labels": {"a": "b", AGENT_LABEL: "agent"}})
        );
        assert_eq!(body.get("status"), None);
    }

    #[test]
    fn a_null_is_an_absent_field_except_as_data() {
        let rest = json!({"spec": {"a": null, "b": [{"c": null}]}, "data": {"key": null}});
        let body = prepared("example.com/v1", "Widget", rest.clone());
        assert_eq!(
            (&body["spec"], &body["data"]),
            (&json!({"b": [{}]}), &json!({}))
        );
        assert_eq!(
            prepared("v1", "ConfigMap", rest)["data"],
            json!({"key": ""})
        );
    }

    #[test]
    fn string_data_becomes_data() {
        let body = prepared(
            "v1",
            "Secret",
            json!({"data": {"a": "eA==", "b": "eA=="}, "stringData": {"b": "y"}}),
        );
        assert_eq!(
            (&body["data"], body.get("stringData")),
            (&json!({"a": "eA==", "b": "eQ=="}), None)
        );
    }

    #[test]
    fn a_generated_job_selector_goes_and_a_manual_one_stays() {
        for manual in [false, true] {
            let labels = json!({"controller-uid": "u", "job-name": "a", "app": "a"});
            let spec = json!({
                "manualSelector": manual, "selector": {"matchLabels": {"controller-uid": "u"}},
                "template": {"metadata": {"labels": labels}},
            });
            let body = prepared("batch/v1", "Job", json!({"spec": spec}));
            let expected = if manual { labels } else { json!({"app": "a"}) };
            assert_eq!(body["spec"]["template"]["metadata"]["labels"], expected);
            assert_eq!(body["spec"].get("selector").is_some(), manual);
        }
    }

    #[test]
    fn only_a_blank_ca_bundle_is_left_to_others() {
        let webhooks =
            json!([{"clientConfig": {"caBundle": "Cg=="}}, {"clientConfig": {"caBundle": "eA=="}}]);
        let body = prepared(
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            json!({"webhooks": webhooks}),
        );
        assert_eq!(
            body["webhooks"],
            json!([{"clientConfig": {}}, {"clientConfig": {"caBundle": "eA=="}}])
        );
    }

    #[test]
    fn malformed_manifests_pass_through_for_the_server_to_refuse() {
        for odd in [json!(1), json!("a"), json!([1]), json!(null)] {
            let rest = json!({"metadata": {"labels": odd, "annotations": odd}, "spec": odd, "data": odd, "stringData": {"a": "b"}, "webhooks": odd});
            for (api_version, kind) in [
                ("v1", "Secret"),
                ("batch/v1", "Job"),
                ("admissionregistration.k8s.io/v1", "X"),
            ] {
                assert_eq!(prepared(api_version, kind, rest.clone())["spec"], odd);
            }
        }
    }
}
