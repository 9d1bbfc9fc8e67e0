//! Serves the OpenAPI documents. kubectl reads them to explain a kind, and to learn that the hub
//! validates fields itself and takes no strategic merge patch.

pub(super) mod v2;

use std::collections::BTreeMap;

use axum::response::Response;
use http::StatusCode;
use serde_json::{Value, json};

use super::{Endpoint, edit::PATCH_TYPES, response};
use crate::{auth::Verb, kinds::Names};

const TITLE: &str = "Roadstead";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const KIND_KEY: &str = "x-kubernetes-group-version-kind";

pub(super) fn index(endpoints: &[Endpoint]) -> Response {
    let roots = endpoints
        .iter()
        .map(|endpoint| root(&endpoint.version.names));
    let paths: BTreeMap<_, _> = roots
        .map(|root| {
            (
                root.clone(),
                json!({"serverRelativeURL": format!("/openapi/v3/{root}")}),
            )
        })
        .collect();
    response::json(StatusCode::OK, &json!({"paths": paths}))
}

pub(super) fn document(endpoints: &[Endpoint], group: &str, version: &str) -> Option<Response> {
    let (mut paths, mut schemas) = (json!({}), serde_json::Map::new());
    for endpoint in endpoints {
        let names = &endpoint.version.names;
        if (names.group, names.version) == (group, version) {
            add_paths(endpoint, &mut paths);
            schemas.insert(schema_name(names), schema_of(endpoint));
        }
    }
    let document = json!({
        "openapi": "3.0.0",
        "info": {"title": TITLE, "version": VERSION},
        "paths": paths,
        "components": {"schemas": schemas},
    });
    (!schemas.is_empty()).then(|| response::json(StatusCode::OK, &document))
}

fn schema_of(endpoint: &Endpoint) -> Value {
    let names = &endpoint.version.names;
    let mut schema = (endpoint.version.schema)();
    to_structural(&mut schema);
    schema["description"] = names.description.into();
    schema[KIND_KEY] = json!([kind_of(names)]);
    schema
}

fn root(names: &Names) -> String {
    let prefix = if names.group.is_empty() {
        "api"
    } else {
        "apis"
    };
    format!("{prefix}/{}", names.api_version())
}

/// The group's parts in reverse, as Kubernetes names a custom resource's schema.
fn schema_name(names: &Names) -> String {
    let group = if names.group.is_empty() {
        "core.api.k8s.io"
    } else {
        names.group
    };
    let parts: Vec<_> = group
        .rsplit('.')
        .chain([names.version, names.kind])
        .collect();
    parts.join(".")
}

fn kind_of(names: &Names) -> Value {
    json!({"group": names.group, "version": names.version, "kind": names.kind})
}

fn add_paths(endpoint: &Endpoint, paths: &mut Value) {
    let names = &endpoint.version.names;
    let scope = if names.namespaced {
        "/namespaces/{namespace}"
    } else {
        ""
    };
    let collection = format!("/{}{scope}/{}", root(names), names.resource);
    let object = format!("{collection}/{{name}}");
    let everywhere = format!("/{}/{}", root(names), names.resource);
    for verb in endpoint.verbs() {
        let places = match verb {
            Verb::List => vec![(&collection, "get"), (&everywhere, "get")],
            Verb::Watch => Vec::new(),
            Verb::Create => vec![(&collection, "post")],
            Verb::DeleteCollection => vec![(&collection, "delete")],
            Verb::Get => vec![(&object, "get")],
            Verb::Update => vec![(&object, "put")],
            Verb::Patch => vec![(&object, "patch")],
            Verb::Delete => vec![(&object, "delete")],
        };
        for (path, method) in places {
            let variables = ["namespace", "name"]
                .into_iter()
                .filter(|name| path.contains(&format!("{{{name}}}")));
            let variables = variables.map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
            paths[path]["parameters"] = Value::from_iter(variables);
            paths[path][method] = operation(names, verb);
        }
    }
}

fn operation(names: &Names, verb: Verb) -> Value {
    const WRITE: &[&str] = &["dryRun", "fieldManager", "fieldValidation"];
    const SELECT: &[&str] = &["labelSelector", "fieldSelector"];
    const LIST: &[&str] = &[
        "limit",
        "continue",
        "resourceVersion",
        "resourceVersionMatch",
        "watch",
        "allowWatchBookmarks",
        "sendInitialEvents",
        "timeoutSeconds",
    ];
    let (parameters, takes): (Vec<&str>, &[&str]) = match verb {
        Verb::Get => (Vec::new(), &[]),
        Verb::List | Verb::Watch => ([SELECT, LIST].concat(), &[]),
        Verb::Create | Verb::Update => (WRITE.into(), &[response::JSON, "application/yaml"]),
        Verb::Patch => ([WRITE, &["force"]].concat(), &PATCH_TYPES),
        Verb::Delete => (vec!["dryRun"], &[]),
        Verb::DeleteCollection => ([SELECT, &["dryRun"]].concat(), &[]),
    };
    let one = json!({"$ref": format!("#/components/schemas/{}", schema_name(names))});
    let gives = match verb {
        Verb::List | Verb::DeleteCollection => {
            json!({"type": "object", "properties": {"items": {"type": "array", "items": one}}})
        }
        Verb::Delete => json!({"type": "object"}),
        _ => one.clone(),
    };
    let parameters = parameters
        .iter()
        .map(|name| json!({"name": name, "in": "query", "schema": {"type": "string"}}));
    let code = if verb == Verb::Create { "201" } else { "200" };
    let mut operation = json!({
        KIND_KEY: kind_of(names),
        "parameters": Value::from_iter(parameters),
        "responses": {code: {"description": "OK", "content": {response::JSON: {"schema": gives}}}},
    });
    for media_type in takes {
        operation["requestBody"]["content"][media_type] = if verb == Verb::Patch {
            json!({})
        } else {
            json!({"schema": one})
        };
    }
    operation
}

/// Rewrites a generated schema into the subset that Kubernetes' tools understand.
fn to_structural(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut().filter(|fields| !fields.is_empty()) else {
        *schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        return;
    };
    // The hub adds no defaults to an object.
    fields.remove("default");
    fields.remove("title");
    if let Some(Value::Array(choices)) = fields.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    for (key, value) in fields {
        match (key.as_str(), value) {
            ("properties", Value::Object(properties)) => {
                properties.values_mut().for_each(to_structural)
            }
            ("allOf" | "anyOf" | "oneOf", Value::Array(choices)) => {
                choices.iter_mut().for_each(to_structural)
            }
            ("items", inner) | ("additionalProperties", inner @ Value::Object(_)) => {
                to_structural(inner)
            }
            _ => {}
        }
    }
}
