//! Converts add-ons between `v1beta1` and the stored `v1alpha1`. Templates and configs are the same in both.
//!
//! The objects are users' input and not yet validated, so a field of the wrong type is passed on as it is.

use serde_json::{Value, json};

use super::KUBE_CLIENT_SIGNER;
use crate::kubernetes::manifest::{slot, text};

const SPEC_FIELDS: &str = "/properties/spec/properties";
const STATUS_FIELDS: &str = "/properties/status/properties";
const NO_DEFAULT: &str = "__reserved_no_default__";
const INSTALL_NAMESPACE: &str = "addon.open-cluster-management.io/v1alpha1-install-namespace";

fn take(object: &mut Value, pointer: &str, key: &str) -> Option<Value> {
    object.pointer_mut(pointer)?.as_object_mut()?.remove(key)
}

fn objects_in(list: &mut Value) -> impl Iterator<Item = &mut Value> {
    let items = list.as_array_mut().into_iter().flatten();
    items.filter(|it| it.is_object())
}

pub fn serve_add_on(mut object: Value) -> Value {
    take(&mut object, "/spec", "addOnConfiguration");
    if let Some(mut configs) = take(&mut object, "/spec", "supportedConfigs") {
        for config in objects_in(&mut configs) {
            let mut default = take(config, "", "defaultConfig").unwrap_or_default();
            config["name"] = take(&mut default, "", "name").unwrap_or(NO_DEFAULT.into());
            if let Some(namespace) = take(&mut default, "", "namespace") {
                config["namespace"] = namespace;
            }
        }
        object["spec"]["defaultConfigs"] = configs;
    }
    if let Some(references) = take(&mut object, "/status", "defaultconfigReferences") {
        object["status"]["defaultConfigReferences"] = references;
    }
    object
}

pub fn store_add_on(mut object: Value) -> Value {
    if let Some(mut configs) = take(&mut object, "/spec", "defaultConfigs") {
        for config in objects_in(&mut configs) {
            let [name, namespace] = ["name", "namespace"].map(|key| take(config, "", key));
            if let Some(name) = name.filter(|it| it != NO_DEFAULT) {
                config["defaultConfig"] = json!({"name": name});
                if let Some(namespace) = namespace {
                    config["defaultConfig"]["namespace"] = namespace;
                }
            }
        }
        object["spec"]["supportedConfigs"] = configs;
    }
    object
}

pub fn serve_cluster_add_on(mut object: Value) -> Value {
    if let Some(namespace) = take(&mut object, "/spec", "installNamespace") {
        *slot(&mut object, &["metadata", "annotations", INSTALL_NAMESPACE]) = namespace;
    }
    take(&mut object, "/status", "addOnConfiguration");
    let driver = take(&mut object, "/status", "kubeClientDriver");
    for entry in object
        .pointer_mut("/status/registrations")
        .into_iter()
        .flat_map(objects_in)
    {
        if entry["signerName"] == KUBE_CLIENT_SIGNER {
            take(entry, "", "signerName");
            if let Some(driver) = &driver {
                entry["driver"] = driver.clone();
            }
            *entry = json!({"type": "kubeClient", "kubeClient": entry.take()});
        } else {
            *entry = json!({"type": "customSigner", "customSigner": entry.take()});
        }
    }
    object
}

pub fn store_cluster_add_on(mut object: Value) -> Value {
    if let Some(namespace) = take(&mut object, "/metadata/annotations", INSTALL_NAMESPACE) {
        *slot(&mut object, &["spec", "installNamespace"]) = namespace;
    }
    for entry in object
        .pointer_mut("/status/registrations")
        .into_iter()
        .flat_map(objects_in)
    {
        *entry = match text(&entry["type"]) {
            "kubeClient" => {
                json!({"signerName": KUBE_CLIENT_SIGNER, "subject": entry["kubeClient"]["subject"]})
            }
            _ => entry["customSigner"].take(),
        };
    }
    object
}

/// Turns the stored version's OpenAPI schema into this one's.
pub fn add_on_schema(mut schema: Value) -> Value {
    take(&mut schema, SPEC_FIELDS, "addOnConfiguration");
    if let Some(mut configs) = take(&mut schema, SPEC_FIELDS, "supportedConfigs") {
        take(&mut configs, "/items/properties", "defaultConfig");
        for key in ["name", "namespace"] {
            configs["items"]["properties"][key] = json!({"type": "string"});
        }
        schema["properties"]["spec"]["properties"]["defaultConfigs"] = configs;
    }
    if let Some(references) = take(&mut schema, STATUS_FIELDS, "defaultconfigReferences") {
        schema["properties"]["status"]["properties"]["defaultConfigReferences"] = references;
    }
    schema
}

/// As [`add_on_schema`].
pub fn cluster_add_on_schema(mut schema: Value) -> Value {
    take(&mut schema, SPEC_FIELDS, "installNamespace");
    for key in ["addOnConfiguration", "kubeClientDriver"] {
        take(&mut schema, STATUS_FIELDS, key);
    }
    let entry = &mut schema["properties"]["status"]["properties"]["registrations"]["items"];
    let (signer, string) = (entry.clone(), json!({"type": "string"}));
    let client = json!({"type": "object", "properties": {"subject": signer["properties"]["subject"], "driver": string}});
    entry["properties"] = json!({"type": string, "kubeClient": client, "customSigner": signer});
    schema
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_the_same_after_a_round_trip() {
        let add_on = json!({"spec": {"supportedConfigs": [
            {"group": "g", "resource": "a"},
            {"group": "g", "resource": "b", "defaultConfig": {"namespace": "n", "name": "x"}},
        ]}});
        let served = serve_add_on(add_on.clone());
        assert_eq!(served["spec"]["defaultConfigs"][0]["name"], NO_DEFAULT);
        assert_eq!(store_add_on(served), add_on);

        let registrations = [KUBE_CLIENT_SIGNER, "example.com/x"]
            .map(|signer| json!({"signerName": signer, "subject": {"user": "u"}}));
        let installed = json!({
            "metadata": {"annotations": {}},
            "spec": {"installNamespace": "n"},
            "status": {"registrations": registrations},
        });
        let served = serve_cluster_add_on(installed.clone());
        assert_eq!(
            served["status"]["registrations"][0]["kubeClient"]["subject"]["user"],
            "u"
        );
        assert_eq!(store_cluster_add_on(served), installed);
    }
}
