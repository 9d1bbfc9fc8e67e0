//! What a change would do, told before it is made, with no Secret's value in the telling.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Clusters;
use crate::{canonical, manifest::Identity, meta::is_default, work::WorkSpec};

/// The body of a POST to a set's `preview` subresource. The set need not exist.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PreviewRequest {
    /// The set as it would be. None for the set as it is.
    pub set: Option<Value>,
    /// Placements and bindings of the set's namespace, cluster sets and clusters, as they would be.
    pub with: Vec<Value>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Preview {
    /// The revision that would stand.
    pub revision: u64,
    pub changes: Vec<Change>,
    /// The clusters that the planner would touch at once.
    pub first: Clusters,
    pub deferred: Clusters,
    /// The removals would wait for confirmation.
    pub removal_held: bool,
    /// Why the rollout would not go on by itself.
    #[serde(skip_serializing_if = "is_default")]
    pub obstacle: Option<String>,
}

/// Clusters to which the same thing would happen.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub action: ChangeAction,
    pub clusters: Vec<String>,
    /// For Invalid, the cause. Otherwise, why `differences` is left out, if it is.
    #[serde(default)]
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    #[serde(default)]
    #[serde(skip_serializing_if = "is_default")]
    pub differences: Vec<Difference>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ChangeAction {
    Add,
    Change,
    Remove,
    Invalid,
}

/// One manifest, or the rest of the spec, before and after. Null where it is absent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    /// For example `Deployment shop/cart`.
    pub object: String,
    pub before: Value,
    pub after: Value,
}

/// The parts in which two work specs differ. A Secret's values are replaced by marks that show
/// only whether they change.
pub fn differences(before: Option<&WorkSpec>, after: Option<&WorkSpec>) -> Vec<Difference> {
    let mut pairs: BTreeMap<_, [Value; 2]> = BTreeMap::new();
    for (side, spec) in [before, after].into_iter().enumerate() {
        let Some(mut settings) = spec.cloned() else {
            continue;
        };
        for manifest in std::mem::take(&mut settings.workload.manifests) {
            let identity = Identity::of(&manifest);
            let key = (identity.to_string(), identity.group.to_owned());
            pairs.entry(key).or_default()[side] = manifest;
        }
        if settings != WorkSpec::default() {
            let mut settings = canonical::to_value(&settings);
            settings
                .as_object_mut()
                .map(|fields| fields.remove("workload"));
            pairs
                .entry(("work settings".into(), String::new()))
                .or_default()[side] = settings;
        }
    }
    let changed = pairs
        .into_iter()
        .filter(|(_, [before, after])| before != after);
    let hidden = changed.map(|((object, _), [mut before, mut after])| {
        if [&before, &after]
            .iter()
            .any(|side| Identity::of(side).is("", "Secret"))
        {
            hide_values(&mut before, &mut after);
        }
        Difference {
            object,
            before,
            after,
        }
    });
    hidden.collect()
}

fn hide_values(before: &mut Value, after: &mut Value) {
    // An annotation may hold a copy of the whole Secret, as kubectl's does.
    for place in ["/data", "/stringData", "/metadata/annotations"] {
        let (old, new) = (
            before.pointer(place).cloned(),
            after.pointer(place).cloned(),
        );
        for (side, other, changed) in [
            (&mut *before, new, "*** (before)"),
            (&mut *after, old, "*** (after)"),
        ] {
            let hide = |value: &mut Value, other: Option<&Value>| {
                *value = json!(if other.is_some_and(|other| other != value) {
                    changed
                } else {
                    "***"
                });
            };
            match side.pointer_mut(place) {
                Some(Value::Object(values)) => {
                    values.iter_mut().for_each(|(key, value)| {
                        hide(value, other.as_ref().and_then(|o| o.get(key)))
                    });
                }
                Some(malformed) => hide(malformed, other.as_ref()),
                None => {}
            }
        }
    }
}
