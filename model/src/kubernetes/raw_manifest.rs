//! A manifest that is held as text. Specs hold their manifests this way, because a parsed one can take
//! forty times its size. Whoever needs more than its identity parses one manifest at a time.

use std::{borrow::Cow, fmt, sync::Arc};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::manifest::Identity;
use crate::canonical;

/// Any JSON value, since validation comes later. A clone shares the text.
#[derive(Clone, PartialEq, Eq)]
pub struct RawManifest(Arc<Parts>);

#[derive(PartialEq, Eq)]
struct Parts {
    /// In the order of [`Identity`]'s fields.
    identity: [Box<str>; 5],
    json: Box<str>,
}

impl RawManifest {
    /// Canonical JSON.
    pub fn json(&self) -> &str {
        &self.0.json
    }

    pub fn identity(&self) -> Identity<'_> {
        let [group, version, kind, namespace, name] = &self.0.identity;
        Identity {
            group,
            version,
            kind,
            namespace,
            name,
        }
    }

    pub fn parse(&self) -> Value {
        canonical::parse_own(self.json())
    }

    pub fn edit<T>(&mut self, change: impl FnOnce(&mut Value) -> T) -> T {
        let mut parsed = self.parse();
        let outcome = change(&mut parsed);
        *self = parsed.into();
        outcome
    }
}

impl From<Value> for RawManifest {
    fn from(manifest: Value) -> Self {
        let it = Identity::of(&manifest);
        Self(Arc::new(Parts {
            identity: [it.group, it.version, it.kind, it.namespace, it.name].map(Box::from),
            json: canonical::to_string(&manifest).as_str().into(),
        }))
    }
}

/// The text may hold a Secret.
impl fmt::Debug for RawManifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} bytes)", self.identity(), self.json().len())
    }
}

impl Serialize for RawManifest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.parse().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for RawManifest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Value::deserialize(deserializer).map(Self::from)
    }
}

impl JsonSchema for RawManifest {
    fn inline_schema() -> bool {
        Value::inline_schema()
    }

    fn schema_name() -> Cow<'static, str> {
        Value::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Value::json_schema(generator)
    }
}

/// The canonical JSON of `object`, with `manifests` in place of the items of the list at `path`.
pub fn splice(object: &Value, path: &[&str], manifests: &[RawManifest]) -> String {
    let bytes: usize = manifests.iter().map(|it| it.json().len() + 1).sum();
    let mut json = String::with_capacity(bytes + 1024);
    write(&mut json, object, path, manifests);
    json
}

fn write(json: &mut String, value: &Value, path: &[&str], manifests: &[RawManifest]) {
    let separator = |index| if index == 0 { "" } else { "," };
    match (value, path) {
        (Value::Array(_), []) => {
            json.push('[');
            for (index, manifest) in manifests.iter().enumerate() {
                json.extend([separator(index), manifest.json()]);
            }
            json.push(']');
        }
        (Value::Object(fields), [next, rest @ ..]) => {
            let mut fields = Vec::from_iter(fields);
            fields.sort_unstable_by_key(|(key, _)| *key);
            json.push('{');
            for (index, (key, field)) in fields.into_iter().enumerate() {
                let quoted = canonical::to_string(&key.as_str().into());
                json.extend([separator(index), &quoted, ":"]);
                match key == next {
                    true => write(json, field, rest, manifests),
                    false => json.push_str(&canonical::to_string(field)),
                }
            }
            json.push('}');
        }
        _ => json.push_str(&canonical::to_string(value)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_manifest_parses_to_what_it_was_made_from() {
        let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
        let reserved = json!({canonical::RESERVED_KEY: "not JSON"});
        let numbers = json!([1.0, -1, u64::MAX, 0.1, 1e300]);
        for value in [deep, reserved, numbers, json!("é\n\""), json!(null)] {
            assert_eq!(RawManifest::from(value.clone()).parse(), value);
        }
    }

    #[test]
    fn splicing_gives_the_canonical_json_of_the_whole() {
        let manifests = [json!({"z": [1.5, {}], "a": "\u{1}é"}), json!("text")];
        let whole = |list| json!({"b\"": 1, "spec": {"z": [], "list": list, "a": null}, "z": {}});
        let raw = manifests.clone().map(RawManifest::from);
        assert_eq!(
            splice(&whole(json!([])), &["spec", "list"], &raw),
            canonical::to_string(&whole(json!(manifests)))
        );
    }
}
