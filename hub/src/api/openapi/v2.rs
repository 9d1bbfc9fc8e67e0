//! Serves the OpenAPI v2 document, as JSON and as the protobuf that client-go asks for. Argo CD
//! builds its diff from the definitions, and kubectl validates a List with them.

use std::collections::BTreeMap;

use axum::response::Response;
use http::{HeaderMap, StatusCode};
use prost::Message;
use roadstead_model::kubernetes::manifest::text;
use serde_json::{Map, Value, json};

use super::{TITLE, VERSION, schema_name, schema_of};
use crate::api::{Endpoint, render::accepted, response};

const PROTOBUF: &str = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf";
const PRESERVE_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

pub(in crate::api) fn document(endpoints: &[Endpoint], headers: &HeaderMap) -> Response {
    let define = |it: &Endpoint| (schema_name(&it.version.names), definition(schema_of(it)));
    let definitions: BTreeMap<_, _> = endpoints.iter().map(define).collect();
    if accepted(headers).any(|(media_type, _)| media_type.ends_with("+protobuf")) {
        let document = Document {
            swagger: "2.0".into(),
            info: Some(Info {
                title: TITLE.into(),
                version: VERSION.into(),
            }),
            definitions: Some(NamedSchemas::of(&definitions)),
        };
        return response::with_type(StatusCode::OK, PROTOBUF, document.encode_to_vec());
    }
    let info = json!({"title": TITLE, "version": VERSION});
    let document = json!({"swagger": "2.0", "info": info, "paths": {}, "definitions": definitions});
    response::json(StatusCode::OK, &document)
}

fn definition(mut schema: Value) -> Value {
    // The hub serves metadata that the schema for writing leaves out, such as `managedFields`.
    schema["properties"]["metadata"][PRESERVE_UNKNOWN] = true.into();
    simplify(&schema)
}

/// Keeps the names and types of fields. Version 2 has no `anyOf` or `nullable`, and its readers take
/// `properties` for a complete list, so Kubernetes converts a CRD's schema in much the same way.
fn simplify(schema: &Value) -> Value {
    let is_open = schema[PRESERVE_UNKNOWN] == true;
    let keywords = schema.as_object().into_iter().flatten();
    let kept = keywords.filter_map(|(keyword, value)| {
        let value = match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) if !is_open => {
                (fields.iter().map(|(name, it)| (name.clone(), simplify(it)))).collect()
            }
            ("items" | "additionalProperties", Value::Object(_)) => simplify(value),
            ("type" | "description", Value::String(_)) => value.clone(),
            _ if keyword.starts_with("x-kubernetes-") => value.clone(),
            _ => return None,
        };
        Some((keyword.clone(), value))
    });
    kept.collect::<Map<_, _>>().into()
}

// The parts of gnostic's `openapi.v2` messages that are used here.

#[derive(Message)]
struct Document {
    #[prost(string, tag = "1")]
    swagger: String,
    #[prost(message, optional, tag = "2")]
    info: Option<Info>,
    #[prost(message, optional, tag = "9")]
    definitions: Option<NamedSchemas>,
}

#[derive(Message)]
struct Info {
    #[prost(string, tag = "1")]
    title: String,
    #[prost(string, tag = "2")]
    version: String,
}

/// `Definitions` and `Properties`.
#[derive(Message)]
struct NamedSchemas {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<NamedSchema>,
}

#[derive(Message)]
struct NamedSchema {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    value: Option<Schema>,
}

#[derive(Message)]
struct Schema {
    #[prost(string, tag = "4")]
    description: String,
    #[prost(message, optional, tag = "21")]
    additional_properties: Option<Schemas>,
    #[prost(message, optional, tag = "22")]
    types: Option<Types>,
    #[prost(message, optional, tag = "23")]
    items: Option<Schemas>,
    #[prost(message, optional, tag = "25")]
    properties: Option<NamedSchemas>,
    #[prost(message, repeated, tag = "31")]
    extensions: Vec<Extension>,
}

/// `ItemsItem` and `AdditionalPropertiesItem`, each with one schema.
#[derive(Message)]
struct Schemas {
    #[prost(message, repeated, tag = "1")]
    schemas: Vec<Schema>,
}

#[derive(Message)]
struct Types {
    #[prost(string, repeated, tag = "1")]
    names: Vec<String>,
}

#[derive(Message)]
struct Extension {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    value: Option<ExtensionValue>,
}

#[derive(Message)]
struct ExtensionValue {
    #[prost(string, tag = "2")]
    yaml: String,
}

impl NamedSchemas {
    fn of<'a>(schemas: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Self {
        let entries = schemas.into_iter().map(|(name, schema)| NamedSchema {
            name: name.clone(),
            value: Some(Schema::of(schema)),
        });
        Self {
            entries: entries.collect(),
        }
    }
}

impl Schema {
    fn of(schema: &Value) -> Self {
        let inner = |keyword: &str| {
            let schemas = vec![Self::of(schema.get(keyword)?)];
            Some(Schemas { schemas })
        };
        let keywords = schema.as_object().into_iter().flatten();
        let extensions = keywords.filter(|(keyword, _)| keyword.starts_with("x-"));
        let extensions = extensions.map(|(name, value)| Extension {
            name: name.clone(),
            value: Some(ExtensionValue {
                yaml: value.to_string(),
            }),
        });
        Self {
            description: text(&schema["description"]).into(),
            additional_properties: inner("additionalProperties"),
            types: schema["type"].as_str().map(|name| Types {
                names: vec![name.into()],
            }),
            items: inner("items"),
            properties: schema["properties"].as_object().map(NamedSchemas::of),
            extensions: extensions.collect(),
        }
    }
}
