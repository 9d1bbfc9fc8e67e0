//! Reads `metadata.managedFields`: which field manager owns which part of a live object.

use roadstead_expr::path::Step;
use roadstead_model::{
    canonical,
    kubernetes::manifest::{items, text},
};
use serde_json::{Map, Value, json};

/// One entry of `managedFields`.
#[derive(Clone, Copy)]
pub struct Manager<'a>(pub &'a Value);

pub fn managers(object: &Value) -> impl Iterator<Item = Manager<'_>> {
    items(&object["metadata"]["managedFields"])
        .iter()
        .map(Manager)
}

/// The entry that server-side apply keeps for `name`.
pub fn applied_by<'a>(object: &'a Value, name: &str) -> Option<Manager<'a>> {
    managers(object).find(|manager| manager.is_apply_by(name))
}

impl<'a> Manager<'a> {
    pub fn name(self) -> &'a str {
        text(&self.0["manager"])
    }

    /// Such as `status` or `scale`. Empty for a write to the object itself.
    pub fn subresource(self) -> &'a str {
        text(&self.0["subresource"])
    }

    /// RFC 3339 in UTC, so it orders as text.
    pub fn time(self) -> &'a str {
        text(&self.0["time"])
    }

    pub fn fields(self) -> &'a Value {
        &self.0["fieldsV1"]
    }

    /// What `object` has in this manager's fields, for comparing two versions of it.
    pub fn values(self, object: &Value) -> Value {
        owned_values(self.fields(), object)
    }

    pub fn is_apply_by(self, name: &str) -> bool {
        self.name() == name && self.0["operation"] == "Apply" && self.subresource().is_empty()
    }

    /// Whether it owns the field at `path` itself, and not just an atomic list or map that contains
    /// it.
    pub fn owns(self, object: &Value, path: &[Step]) -> bool {
        let descend = |(fields, value): (&'a Value, _), step: &Step| -> Option<(&'a Value, _)> {
            let value: &Value = value;
            match step {
                Step::Key(key) => Some((fields.get(format!("f:{key}"))?, value.get(key)?)),
                Step::Index(index) => {
                    let element = value.get(index)?;
                    let (_, inner) = fields.as_object()?.iter().find(|(member, _)| {
                        list_key(member).is_some_and(|key| has_key(element, &key))
                    })?;
                    Some((inner, element))
                }
            }
        };
        path.iter()
            .try_fold((self.fields(), object), descend)
            .is_some()
    }

    pub fn shares_a_field_with(self, other: Self) -> bool {
        overlap(self.fields(), other.fields())
    }
}

fn overlap(left: &Value, right: &Value) -> bool {
    let is_leaf = |fields: &Value| fields.as_object().is_some_and(Map::is_empty);
    left.as_object()
        .into_iter()
        .flatten()
        .any(|(member, left)| {
            right
                .get(member)
                .is_some_and(|right| (is_leaf(left) && is_leaf(right)) || overlap(left, right))
        })
}

/// The member `k:{"name":"app"}` stands for the list element with that key.
pub fn list_key(member: &str) -> Option<Map<String, Value>> {
    serde_json::from_str(member.strip_prefix("k:")?).ok()
}

fn has_key(element: &Value, key: &Map<String, Value>) -> bool {
    key.iter()
        .all(|(field, value)| element.get(field) == Some(value))
}

/// Changes when, and only when, someone changes or removes a field that `manager` applied.
///
/// A manifest is never compared with a live object, because the server defaults and normalises
/// values. The server's answer to our apply is compared with what it shows later.
pub fn fingerprint(object: &Value, manager: &str) -> String {
    match applied_by(object, manager) {
        Some(ours) => canonical::digest_of(&ours.values(object)),
        // Someone cleared the entry, or this is an aggregated API that tracks no owners.
        None => content_digest(object),
    }
}

/// A digest of what [`fingerprint`] leaves out and a pod depends on: the order of the variables and
/// init containers that `manager` applied, and which variables have a `valueFrom`. `None` if it
/// applied no such list.
pub fn order_fingerprint(object: &Value, manager: &str) -> Option<String> {
    fn collect(fields: &Value, value: &Value, is_ordered: bool, found: &mut Vec<Value>) {
        let members = fields.as_object().into_iter().flatten();
        let Value::Array(elements) = value else {
            for (member, inner) in members {
                if let Some(field) = member.strip_prefix("f:") {
                    let is_ordered = matches!(field, "env" | "initContainers");
                    collect(inner, &value[field], is_ordered, found);
                }
            }
            return;
        };
        let mut owned: Vec<_> = members
            .filter_map(|(member, inner)| {
                let name = list_key(member)?.remove("name")?;
                Some((elements.iter().position(|it| it["name"] == name)?, inner))
            })
            .collect();
        if is_ordered {
            owned.sort_by_key(|(position, _)| *position);
        }
        for (position, inner) in owned {
            let element = &elements[position];
            if is_ordered {
                found.push(json!([element["name"], element["valueFrom"].is_object()]));
            }
            collect(inner, element, false, found);
        }
    }
    let mut found = Vec::new();
    let fields = &applied_by(object, manager)?.fields()["f:spec"];
    collect(fields, &object["spec"], false, &mut found);
    (!found.is_empty()).then(|| canonical::digest_of(&found.into()))
}

fn owned_values(fields: &Value, value: &Value) -> Value {
    let Some(members) = fields.as_object().filter(|members| !members.is_empty()) else {
        return value.clone();
    };
    let owned = members.iter().map(|(member, inner)| {
        let part = match (member.strip_prefix("f:"), list_key(member)) {
            (Some(field), _) => value.get(field),
            (_, Some(key)) => items(value).iter().find(|element| has_key(element, &key)),
            _ => None,
        };
        (
            member.clone(),
            part.map_or(Value::Null, |part| owned_values(inner, part)),
        )
    });
    Value::Object(owned.collect())
}

/// For each writer but `manager`, the part of the object that it owns. An apply leaves these as they are.
pub fn parts_of_others<'a>(
    object: &'a Value,
    manager: &'a str,
) -> impl Iterator<Item = Value> + 'a {
    let others =
        managers(object).filter(|it| !it.is_apply_by(manager) && it.subresource() != "status");
    others.map(|other| owned_part(other.fields(), object))
}

/// Unlike [`owned_values`], it keeps the object's shape.
fn owned_part(fields: &Value, value: &Value) -> Value {
    let Some(members) = fields.as_object().filter(|members| !members.is_empty()) else {
        return value.clone();
    };
    match value {
        Value::Array(elements) => (members.iter())
            .filter_map(|(member, inner)| {
                let key = list_key(member)?;
                Some(owned_part(
                    inner,
                    elements.iter().find(|it| has_key(it, &key))?,
                ))
            })
            .collect(),
        _ => (members.iter())
            .filter_map(|(member, inner)| {
                let field = member.strip_prefix("f:")?;
                Some((field, owned_part(inner, value.get(field)?)))
            })
            .collect(),
    }
}

/// Of everything but status and the server's own metadata.
pub fn content_digest(object: &Value) -> String {
    let mut content = object.as_object().cloned().unwrap_or_default();
    content.remove("status");
    let metadata = &object["metadata"];
    content.insert(
        "metadata".into(),
        json!([
            metadata["labels"],
            metadata["annotations"],
            metadata["ownerReferences"]
        ]),
    );
    canonical::digest_of(&content.into())
}

/// Who most recently wrote anything but status, `ours` aside.
pub fn last_other_writer(object: &Value, ours: &str) -> Option<String> {
    let others = managers(object)
        .filter(|manager| !manager.is_apply_by(ours) && manager.subresource() != "status");
    others
        .max_by_key(|manager| manager.time())
        .map(|manager| manager.name().into())
}

/// When any manager last changed the object.
pub fn last_write(object: &Value) -> Option<jiff::Timestamp> {
    let entries = items(&object["metadata"]["managedFields"]).iter();
    entries
        .filter_map(|entry| entry["time"].as_str()?.parse().ok())
        .max()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deployment() -> Value {
        let fields = json!({"f:spec": {"f:args": {}, "f:containers": {r#"k:{"name":"app"}"#: {".": {}, "f:image": {}}}}});
        json!({
            "metadata": {"managedFields": [{"manager": "ours", "operation": "Apply", "fieldsV1": fields}]},
            "spec": {"replicas": 1, "args": ["a"], "containers": [{"name": "sidecar", "image": "s"}, {"name": "app", "image": "a"}]},
        })
    }

    /// The ledger holds these. A change would read as drift in every object after an upgrade.
    #[test]
    fn fingerprints_are_frozen() {
        assert_eq!(
            fingerprint(&deployment(), "ours"),
            "5b6c16adbd066c7416f6791e1eeb40a0b915e732486bfa6a6df4a55e0b883143"
        );
        assert_eq!(
            fingerprint(&deployment(), "absent"),
            "61d525de7300944eb4af98fd3e24d5a6f95c988ab9488f8ab62dc2b32e7a4241"
        );
    }

    #[test]
    fn the_fingerprint_follows_our_fields_and_no_others() {
        for (pointer, is_ours) in [
            ("/spec/containers/1/image", true),
            ("/spec/args/0", true),
            ("/metadata/managedFields/0/fieldsV1/f:spec", true),
            ("/metadata/managedFields", true),
            ("/spec/containers/0/image", false),
            ("/spec/replicas", false),
        ] {
            let mut edited = deployment();
            *edited.pointer_mut(pointer).unwrap() = json!({});
            assert_eq!(
                fingerprint(&edited, "ours") != fingerprint(&deployment(), "ours"),
                is_ours,
                "{pointer}"
            );
        }
    }

    #[test]
    fn ownership_follows_list_keys_and_stops_at_atomic_lists() {
        let object = deployment();
        let key = |name: &str| Step::Key(name.into());
        let owns = |path: &[Step]| applied_by(&object, "ours").unwrap().owns(&object, path);
        assert!(owns(&[
            key("spec"),
            key("containers"),
            Step::Index(1),
            key("image")
        ]));
        assert!(!owns(&[
            key("spec"),
            key("containers"),
            Step::Index(0),
            key("image")
        ]));
        assert!(!owns(&[key("spec"), key("args"), Step::Index(0)]));
    }
}
