//! Predicts what an apply would make of a live object, and which of its fields are not from the
//! manifest. The writer uses it to remove fields that an apply alone cannot, in the same write as
//! the manifest's changes.

use std::collections::HashMap;

use roadstead_expr::path::{self, Path, Step};
use serde_json::{Map, Value, json};

use crate::reconcile::object::managed_fields::{self, Manager};

/// The apply that follows a merge sets these.
const UNMERGED: [&str; 4] = ["apiVersion", "kind", "metadata", "status"];

pub struct Merged {
    pub object: Value,
    /// The outermost fields and list elements of `object` that the body does not have.
    pub foreign: Vec<Path>,
}

/// The parts of the managers' `fieldsV1` that describe one value.
struct Owners<'a> {
    /// Of the managers whose fields go unless the body has them.
    replaced: Vec<&'a Value>,
    others: Vec<&'a Value>,
}

impl<'a> Owners<'a> {
    fn inside(&self, member: &str) -> Self {
        let descend = |sets: &[&'a Value]| sets.iter().filter_map(|it| it.get(member)).collect();
        Self {
            replaced: descend(&self.replaced),
            others: descend(&self.others),
        }
    }

    fn members(&self) -> impl Iterator<Item = &'a String> {
        let sets = self.replaced.iter().chain(&self.others);
        sets.filter_map(|set| set.as_object()).flat_map(Map::keys)
    }

    /// An atomic map or list is owned whole, so no member names a part of it.
    fn is_atomic(&self) -> bool {
        !(self.replaced.is_empty() && self.others.is_empty()) && self.members().next().is_none()
    }

    fn is_dropped(&self) -> bool {
        !self.replaced.is_empty() && self.others.is_empty()
    }

    /// `None` for a list that is replaced whole.
    fn list_key(&self) -> Option<ListKey> {
        self.members()
            .find_map(|member| match member.starts_with("v:") {
                true => Some(ListKey::Value),
                false => {
                    let key = managed_fields::list_key(member)?;
                    Some(ListKey::Fields(key.into_iter().map(|it| it.0).collect()))
                }
            })
    }
}

enum ListKey {
    Value,
    Fields(Vec<String>),
}

impl ListKey {
    /// The element's name in `fieldsV1`.
    fn member(&self, element: &Value) -> String {
        let Self::Fields(fields) = self else {
            return format!("v:{element}");
        };
        // A port's protocol is the one part of a built-in key that has a default.
        let part = |field: &String| match element.get(field).filter(|it| *it != "") {
            None if field == "protocol" => json!("TCP"),
            _ => element[field].clone(),
        };
        let key: Value = fields.iter().map(|it| (it.clone(), part(it))).collect();
        format!("k:{key}")
    }
}

/// A live field that `body` lacks goes if only managers for which `is_replaced` holds own it.
pub fn merge(body: &Value, live: &Value, is_replaced: impl Fn(Manager) -> bool) -> Merged {
    let (replaced, others): (Vec<_>, Vec<_>) =
        managed_fields::managers(live).partition(|manager| is_replaced(*manager));
    let owners = Owners {
        replaced: replaced.into_iter().map(Manager::fields).collect(),
        others: others.into_iter().map(Manager::fields).collect(),
    };
    let mut foreign = Vec::new();
    let mut object = merge_value(body, live, &owners, &mut Vec::new(), &mut foreign);
    for field in UNMERGED {
        if let Some(value) = live.get(field) {
            object[field] = value.clone();
        }
    }
    foreign.retain(|path| !UNMERGED.iter().any(|it| path[0] == Step::Key((*it).into())));
    Merged { object, foreign }
}

fn merge_value(
    wanted: &Value,
    live: &Value,
    owners: &Owners,
    at: &mut Path,
    foreign: &mut Vec<Path>,
) -> Value {
    match (wanted, live) {
        (Value::Object(wanted), Value::Object(live)) if !owners.is_atomic() => {
            merge_map(wanted, live, owners, at, foreign).into()
        }
        (Value::Array(wanted_list), Value::Array(live)) => match owners.list_key() {
            Some(key) => merge_list(wanted_list, live, (&key, owners), at, foreign).into(),
            None => wanted.clone(),
        },
        _ => wanted.clone(),
    }
}

fn merge_map(
    wanted: &Map<String, Value>,
    live: &Map<String, Value>,
    owners: &Owners,
    at: &mut Path,
    foreign: &mut Vec<Path>,
) -> Map<String, Value> {
    let absent = wanted.iter().filter(|(name, _)| !live.contains_key(*name));
    let mut merged: Map<_, _> = absent
        .map(|(name, it)| (name.clone(), it.clone()))
        .collect();
    for (name, value) in live {
        let owners = owners.inside(&format!("f:{name}"));
        at.push(Step::Key(name.clone()));
        if let Some(wanted) = wanted.get(name) {
            merged.insert(
                name.clone(),
                merge_value(wanted, value, &owners, at, foreign),
            );
        } else if !owners.is_dropped() || keeps_its_value(at) {
            merged.insert(name.clone(), value.clone());
            foreign.extend((!keeps_its_value(at)).then(|| at.clone()));
        }
        at.pop();
    }
    merged
}

/// Their defaults could differ from the live values, and would then scale or restart a workload.
fn keeps_its_value(path: &[Step]) -> bool {
    match path {
        [Step::Key(spec), Step::Key(field)] => spec == "spec" && field == "replicas",
        [.., Step::Index(_), Step::Key(field)] => field == "imagePullPolicy",
        _ => false,
    }
}

fn merge_list(
    wanted: &[Value],
    live: &[Value],
    (key, owners): (&ListKey, &Owners),
    at: &mut Path,
    foreign: &mut Vec<Path>,
) -> Vec<Value> {
    let mut unmatched: HashMap<_, _> = live.iter().map(|it| (key.member(it), it)).collect();
    let pair = |element| (Some(element), unmatched.remove(&key.member(element)));
    let mut pairs: Vec<_> = wanted.iter().map(pair).collect();
    for (index, element) in live.iter().enumerate() {
        let member = key.member(element);
        if unmatched.contains_key(&member) && !owners.inside(&member).is_dropped() {
            pairs.insert(index.min(pairs.len()), (None, Some(element)));
        }
    }
    let mut merged = Vec::new();
    for pair in pairs {
        at.push(Step::Index(merged.len()));
        merged.extend(match pair {
            (Some(wanted), Some(live)) => {
                let owners = owners.inside(&key.member(live));
                Some(merge_value(wanted, live, &owners, at, foreign))
            }
            (None, live) => {
                foreign.push(at.clone());
                live.cloned()
            }
            (wanted, None) => wanted.cloned(),
        });
        at.pop();
    }
    merged
}

impl Merged {
    pub fn without(&self, foreign: &[Path]) -> Value {
        let (mut object, mut paths) = (self.object.clone(), foreign.to_vec());
        paths.sort();
        // Last first, so that removing a list element does not move those still to come.
        for path in paths.iter().rev() {
            path::remove(&mut object, path);
        }
        object
    }

    /// Sets of foreign fields whose removal may make `invalid` valid, the nearest to it first. Each
    /// is one field, or else all foreign elements of a list on the way to `invalid`.
    pub fn suspects(&self, invalid: &[Step]) -> Vec<Vec<Path>> {
        let shared = |path: &Path| path.iter().zip(invalid).take_while(|(a, b)| a == b).count();
        let mut suspects: Vec<_> = self.foreign.iter().map(|it| vec![it.clone()]).collect();
        for (depth, step) in invalid.iter().enumerate() {
            let is_element = |path: &&Path| path.len() == depth + 1 && shared(path) >= depth;
            let elements: Vec<_> = self.foreign.iter().filter(is_element).cloned().collect();
            if matches!(step, Step::Index(_)) && elements.len() > 1 {
                suspects.push(elements);
            }
        }
        suspects.sort_by_key(|paths| {
            let nearest = paths.iter().map(shared).min();
            let length = paths.first().map(Vec::len);
            (std::cmp::Reverse(nearest), length, paths.len())
        });
        suspects
    }
}

/// The JSON merge patch from `live` to `merged`, valid only for the revision of `live`.
pub fn patch(live: &Value, merged: &Value) -> Value {
    let mut patch = difference(live, merged);
    patch["metadata"] = json!({"resourceVersion": live["metadata"]["resourceVersion"]});
    patch
}

fn difference(from: &Value, to: &Value) -> Value {
    let (Value::Object(from), Value::Object(to)) = (from, to) else {
        return to.clone();
    };
    let removed = from.keys().filter(|name| !to.contains_key(*name));
    let changed = to.iter().filter(|(name, it)| from.get(*name) != Some(it));
    let changed = changed.map(|(name, value)| match from.get(name) {
        Some(old) => (name.clone(), difference(old, value)),
        None => (name.clone(), value.clone()),
    });
    let removed = removed.map(|name| (name.clone(), Value::Null));
    removed.chain(changed).collect()
}

/// Reads a field as the API server's errors name it, as in `spec.ports[1].name` or `data[key]`.
pub fn parse_field(field: &str) -> Path {
    let mut path = Vec::new();
    for part in field.split(']') {
        let (names, subscript) = part.split_once('[').unwrap_or((part, ""));
        let names = names.split('.').filter(|name| !name.is_empty());
        path.extend(names.map(|name| Step::Key(name.into())));
        if !subscript.is_empty() {
            let index = subscript.parse().map(Step::Index);
            path.push(index.unwrap_or_else(|_| Step::Key(subscript.into())));
        }
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    /// We applied the port 80 and a selector. Someone has changed the port to 81 and added 90.
    fn service() -> Value {
        let port = |number: u16| format!(r#"k:{{"port":{number},"protocol":"TCP"}}"#);
        let entry =
            |name: &str, spec: Value| json!({"manager": name, "fieldsV1": {"f:spec": spec}});
        let managers = [
            entry(
                "ours",
                json!({"f:selector": {}, "f:dropped": {}, "f:replicas": {}}),
            ),
            entry(
                "editor",
                json!({"f:ports": {port(81): {".": {}}, port(90): {".": {}}}}),
            ),
        ];
        let ports = json!([{"name": "web", "port": 81, "protocol": "TCP"}, {"name": "debug", "port": 90, "protocol": "TCP"}]);
        json!({
            "metadata": {"resourceVersion": "7", "managedFields": managers},
            "spec": {"selector": {"a": "1", "b": "1"}, "dropped": 1, "replicas": 3, "default": 1, "ports": ports},
        })
    }

    fn merged() -> Merged {
        let spec = json!({"selector": {"a": "2"}, "ports": [{"name": "web", "port": 80}]});
        let body = json!({"metadata": {"name": "a"}, "spec": spec});
        merge(&body, &service(), |manager| manager.name() == "ours")
    }

    #[test]
    fn our_dropped_fields_go_and_those_of_others_stay() {
        let merged = merged();
        let foreign = ["spec.default", "spec.ports[0]", "spec.ports[1]"].map(parse_field);
        assert_eq!(merged.foreign, foreign);
        let object = merged.without(&foreign[1..2]);
        let ports =
            json!([{"name": "debug", "port": 90, "protocol": "TCP"}, {"name": "web", "port": 80}]);
        let expected = json!({
            "metadata": {"resourceVersion": "7"},
            "spec": {"selector": {"a": "2", "b": null}, "dropped": null, "ports": ports},
        });
        assert_eq!(patch(&service(), &object), expected);
    }

    #[test]
    fn the_fewest_and_nearest_fields_are_suspected_first() {
        let sets = [
            &["spec.ports[0]"][..],
            &["spec.ports[1]"],
            &["spec.ports[0]", "spec.ports[1]"],
            &["spec.default"],
        ];
        let expected = sets.map(|set| Vec::from_iter(set.iter().map(|it| parse_field(it))));
        assert_eq!(
            merged().suspects(&parse_field("spec.ports[2].name")),
            expected
        );
    }

    #[test]
    fn a_key_in_brackets_may_hold_dots() {
        let keys = ["data", "app.conf"].map(|key| Step::Key(key.into()));
        assert_eq!(parse_field("data[app.conf]"), keys);
    }
}
