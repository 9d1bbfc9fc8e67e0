//! Edits one field of `spec.roadstead` in a work's or a replica set's JSON, so that fields which
//! this program does not know survive. `work` and `replica_set` call it.

use serde_json::Value;

/// Null removes the key, and `spec.roadstead` if it is then empty, so that applying the object's file
/// afterwards changes nothing.
pub(super) fn set_extension(object: &mut Value, key: &str, value: Value) {
    let Some(spec) = object["spec"].as_object_mut() else {
        return;
    };
    let mut extensions = spec
        .get("roadstead")
        .and_then(Value::as_object)
        .cloned()
        .unwrap_or_default();
    match value {
        Value::Null => extensions.remove(key),
        value => extensions.insert(key.into(), value),
    };
    match extensions.is_empty() {
        true => spec.remove("roadstead"),
        false => spec.insert("roadstead".into(), extensions.into()),
    };
}
