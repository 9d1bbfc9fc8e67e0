//! The same releases, once with kubectl or Helm and once with Roadstead, in two namespaces of one
//! API server.

mod edits;
mod helm;
mod kubectl;

use std::collections::BTreeMap;

use roadstead_model::kubernetes::manifest::items;

use super::*;

const KINDS: [(&str, &str); 8] = [
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("v1", "ServiceAccount"),
    ("v1", "Service"),
    ("v1", "PersistentVolumeClaim"),
    ("apps/v1", "Deployment"),
    ("batch/v1", "Job"),
    ("rbac.authorization.k8s.io/v1", "Role"),
];

/// Keys that a tool or the server adds for its own bookkeeping, or allocates.
const INCIDENTAL: [&str; 12] = [
    "app.kubernetes.io/managed-by",
    "batch.kubernetes.io/controller-uid",
    "clusterIP",
    "clusterIPs",
    "controller-uid",
    "deployment.kubernetes.io/revision",
    "kubectl.kubernetes.io/last-applied-configuration",
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
    "nodePort",
    "roadstead.dev/agent",
    "status",
];

/// What a release has made in a namespace, by kind and name. `more` are further kinds.
fn objects_in(t: &World, namespace: &str, more: &[(&str, &str)]) -> BTreeMap<String, Value> {
    let mut found = BTreeMap::new();
    for (api_version, kind) in KINDS.iter().chain(more) {
        for mut object in t.cluster.list(api_version, kind, namespace) {
            let name = object.text("/metadata/name").to_owned();
            if ["default", "kube-root-ca.crt"].contains(&&*name) || name.starts_with("sh.helm.") {
                continue;
            }
            let section = |name: &str| object["metadata"].get(name).cloned().unwrap_or(json!({}));
            object["metadata"] = json!([section("labels"), section("annotations")]);
            normalize(&mut object);
            found.insert(format!("{kind}/{name}"), object);
        }
    }
    found
}

/// Also reads a pod's lists as the kubelet does, since only those of kubectl can repeat a key.
fn normalize(value: &mut Value) {
    match value {
        Value::Array(elements) => elements.iter_mut().for_each(normalize),
        Value::Object(fields) => {
            fields.retain(|key, _| !INCIDENTAL.contains(&key.as_str()));
            for (key, value) in fields {
                normalize(value);
                let elements = items(value).iter();
                *value = match key.as_str() {
                    "env" => elements.map(|it| (it.text("/name"), it.clone())).collect(),
                    "imagePullSecrets" => {
                        let names = elements.map(|it| it.text("/name"));
                        (names.filter(|it| !it.is_empty()).map(|it| (it, true))).collect()
                    }
                    "hostAliases" => (elements.flat_map(|alias| {
                        let names = items(&alias["hostnames"]).iter();
                        names.map(|name| (name.text(""), alias.text("/ip")))
                    }))
                    .collect(),
                    _ => continue,
                };
            }
        }
        _ => {}
    }
}

#[track_caller]
fn assert_same(ours: &BTreeMap<String, Value>, theirs: &BTreeMap<String, Value>, step: &str) {
    assert_eq!(
        Vec::from_iter(ours.keys()),
        Vec::from_iter(theirs.keys()),
        "{step}"
    );
    for (name, object) in ours {
        assert!(
            *object == theirs[name],
            "{step}: {name} is\n{object}\nand not\n{}",
            theirs[name]
        );
    }
}
