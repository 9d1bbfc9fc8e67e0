//! What becomes of the labels, annotations and fields that a job has for Kueue. `requirements`
//! adapts the objects, and validation warns of what is not honoured.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{KUEUE_LABEL, PRIORITY_CLASS_LABELS};

const PREFIX: &str = "kueue.x-k8s.io/";
/// On a pod template: the node label in which all of its pods must agree.
pub const REQUIRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-required-topology";
/// The same, unless the pods fit in no such domain.
pub const PREFERRED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-preferred-topology";
/// It asks for the pods to be checked against the nodes, which is always done.
const UNCONSTRAINED_TOPOLOGY: &str = "kueue.x-k8s.io/podset-unconstrained-topology";

/// Takes out what would make the object wait for Kueue on its cluster.
pub(crate) fn detach(object: &mut Value) {
    let labels = object.pointer_mut("/metadata/labels");
    let labels = labels.and_then(Value::as_object_mut);
    let mut is_kueues = labels.is_some_and(|it| it.remove(KUEUE_LABEL).is_some());
    for holder in ["/spec", "/spec/runPolicy"] {
        let Some(Value::Object(fields)) = object.pointer_mut(holder) else {
            continue;
        };
        if (fields.get("managedBy").and_then(Value::as_str))
            .is_some_and(|it| it.starts_with(PREFIX))
        {
            fields.remove("managedBy");
            is_kueues = true;
        }
        if let Some(suspend) = fields.get_mut("suspend").filter(|_| is_kueues) {
            *suspend = false.into();
        }
    }
}

/// Whether a wrapper's own label or annotation is one of Kueue's, and has no effect.
pub(crate) fn is_ignored_on_wrapper(key: &str) -> bool {
    key.starts_with(PREFIX) && key != KUEUE_LABEL && !PRIORITY_CLASS_LABELS.contains(&key)
}

/// Kueue's labels and annotations anywhere in an object that have no effect there. `is_on_wrapper`
/// says whether the wrapper has the same key.
pub(crate) fn ignored_keys(
    object: &Value,
    is_on_wrapper: &dyn Fn(&str) -> bool,
) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    let children: Vec<_> = match object {
        Value::Object(fields) => fields.values().collect(),
        Value::Array(entries) => entries.iter().collect(),
        _ => return found,
    };
    let is_template = object["spec"]["containers"].is_array();
    for section in ["labels", "annotations"] {
        let keys = object["metadata"][section]
            .as_object()
            .into_iter()
            .flatten();
        let is_topology = |key: &str| {
            is_template
                && section == "annotations"
                && [
                    REQUIRED_TOPOLOGY,
                    PREFERRED_TOPOLOGY,
                    UNCONSTRAINED_TOPOLOGY,
                ]
                .contains(&key)
        };
        let ignored = keys
            .map(|(key, _)| key)
            .filter(|key| key.starts_with(PREFIX) && !is_topology(key) && !is_on_wrapper(key));
        found.extend(ignored.cloned());
    }
    found.extend(
        children
            .into_iter()
            .flat_map(|it| ignored_keys(it, is_on_wrapper)),
    );
    found
}
