//! Names the fields in which two specs differ, for the history entry that `write` records. It never
//! includes a value, because that may be a secret.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_expr::text::truncate;
use roadstead_model::kubernetes::{outline::Outline, raw_manifest::RawManifest};
use serde_json::Value;

const MAX_NAMED: usize = 3;
const MAX_NAME_BYTES: usize = 120;
/// A larger manifest is named without its fields, since both versions would have to be parsed at once.
const MAX_COMPARED_BYTES: usize = 1 << 20;

/// For example `Deployment web: spec.replicas, added Service web`.
pub fn changed_fields(before: &Outline, after: &Outline) -> String {
    let mut found = ChangedFields::default();
    if let (Some([_, within_spec @ ..]), Some(old), Some(new)) =
        (before.path(), before.manifests(), after.manifests())
    {
        found.manifests = Some((within_spec.join("."), [old, new]));
    }
    found.compare("", &before.value["spec"], &after.value["spec"]);
    let named = found.named.join(", ");
    match found.count - found.named.len() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

#[derive(Default)]
struct ChangedFields {
    named: Vec<String>,
    count: usize,
    /// The path of the list of manifests, and what its digests stand for before and after.
    manifests: Option<(String, [Vec<RawManifest>; 2])>,
}

impl ChangedFields {
    fn add(&mut self, mut name: String) {
        self.count += 1;
        if self.named.len() < MAX_NAMED {
            truncate(&mut name, MAX_NAME_BYTES);
            self.named.push(name);
        }
    }

    fn compare(&mut self, path: &str, before: &Value, after: &Value) {
        if before == after {
            return;
        }
        if let Some((_, [old, new])) = self.manifests.take_if(|(at, _)| at == path) {
            let compare =
                |found: &mut Self, path: &str, old: &RawManifest, new: &RawManifest| match old
                    .json()
                    .len()
                    .max(new.json().len())
                {
                    ..=MAX_COMPARED_BYTES => found.compare(path, &old.parse(), &new.parse()),
                    _ => found.add(path.trim_end_matches(": ").to_owned()),
                };
            return self.compare_manifests(path, &by_identity(&old), &by_identity(&new), compare);
        }
        if let (Some(old), Some(new)) = (manifests(before), manifests(after)) {
            return self.compare_manifests(path, &old, &new, Self::compare);
        }
        match (before, after) {
            (Value::Object(_), Value::Object(_) | Value::Null)
            | (Value::Null, Value::Object(_)) => {
                let sides = [before, after].into_iter().filter_map(Value::as_object);
                let keys: BTreeSet<_> = sides.flat_map(|side| side.keys()).collect();
                let dot = if path.is_empty() || path.ends_with(' ') {
                    ""
                } else {
                    "."
                };
                for key in keys {
                    self.compare(&format!("{path}{dot}{key}"), &before[key], &after[key]);
                }
            }
            (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
                for (index, (old, new)) in old.iter().zip(new).enumerate() {
                    self.compare(&format!("{path}[{index}]"), old, new);
                }
            }
            _ => self.add(path.to_owned()),
        }
    }

    fn compare_manifests<T: PartialEq>(
        &mut self,
        path: &str,
        old: &Manifests<T>,
        new: &Manifests<T>,
        compare: fn(&mut Self, &str, &T, &T),
    ) {
        let count = self.count;
        for (identity @ (kind, _, name), after) in new {
            match old.get(identity) {
                Some(before) if before == after => {}
                Some(before) => compare(self, &format!("{kind} {name}: "), before, after),
                None => self.add(format!("added {kind} {name}")),
            }
        }
        for (kind, _, name) in old.keys().filter(|it| !new.contains_key(*it)) {
            self.add(format!("removed {kind} {name}"));
        }
        if self.count == count {
            self.add(format!("the order of {path}"));
        }
    }
}

/// By kind, namespace and name.
type Manifests<'a, T> = BTreeMap<(&'a str, &'a str, &'a str), &'a T>;

fn by_identity(list: &[RawManifest]) -> Manifests<'_, RawManifest> {
    let identified = list.iter().map(|manifest| {
        let it = manifest.identity();
        ((it.kind, it.namespace, it.name), manifest)
    });
    identified.collect()
}

fn manifests(list: &Value) -> Option<Manifests<'_, Value>> {
    let identified = list.as_array()?.iter().map(|object| {
        let metadata = &object["metadata"];
        let namespace = metadata["namespace"].as_str().unwrap_or_default();
        let (kind, name) = (object["kind"].as_str()?, metadata["name"].as_str()?);
        Some(((kind, namespace, name), object))
    });
    identified.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_large_manifest_is_only_named() {
        let [before, after] = ["a", "b"].map(|letter| {
            let data = letter.repeat(MAX_COMPARED_BYTES);
            let manifest = json!({"kind": "Secret", "metadata": {"name": "db"}, "data": data});
            Outline::join(
                json!({"spec": {"all": []}}),
                Some(&["spec", "all"]),
                vec![manifest.into()],
            )
        });
        assert_eq!(changed_fields(&before, &after), "Secret db");
    }

    #[test]
    fn fields_are_named_and_values_are_not() {
        let secret = |name: &str, value: &str| json!({"kind": "Secret", "metadata": {"name": name}, "data": {"key": value}});
        let (a, b) = (secret("a", "old"), secret("b", "old"));
        for (before, after, expected) in [
            (
                json!({"all": [a, b]}),
                json!({"all": [b, secret("a", "new")]}),
                "Secret a: data.key",
            ),
            (
                json!({"all": [a]}),
                json!({"all": [b]}),
                "added Secret b, removed Secret a",
            ),
            (
                json!({"all": [a, b]}),
                json!({"all": [b, a]}),
                "the order of all",
            ),
            (
                json!({}),
                json!({"roadstead": {"suspend": true}}),
                "roadstead.suspend",
            ),
            (
                json!({"a": [1, 2], "b": [1]}),
                json!({"a": [1, 3], "b": [], "c": 1, "d": 1, "e": 1}),
                "a[1], b, c and 2 more",
            ),
        ] {
            for path in [None, Some(&["spec", "all"][..])] {
                let [before, after] = [&before, &after].map(|spec| {
                    let object = json!({"spec": spec}).to_string();
                    Outline::read(&object, path, crate::kinds::parse_value).unwrap()
                });
                assert_eq!(changed_fields(&before, &after), expected);
            }
        }
    }
}
