//! Server-side apply, and `managedFields`, which records which manager set which field. The
//! registry calls this for users' writes. Everything here is pure.

mod fields;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use jiff::Timestamp;
use roadstead_model::{
    canonical,
    kubernetes::{
        manifest::{annotation, items, text},
        outline::Outline,
    },
};
use serde_json::{Value, json};

use self::fields::{Path, Paths};
use super::{LAST_APPLIED, OwnedField};

const APPLY: &str = "Apply";
const UPDATE: &str = "Update";
/// The manager of `kubectl apply --server-side`.
const KUBECTL: &str = "kubectl";
/// The same limit as in Kubernetes. Beyond it, the oldest updater's fields pass to the next oldest.
const MAX_UPDATERS: usize = 10;

#[derive(Debug, Clone, Copy)]
pub struct Manager<'a> {
    pub name: &'a str,
    /// The version in which it made its request.
    pub api_version: &'a str,
}

/// One item of `metadata.managedFields`.
#[derive(Clone)]
struct ManagerEntry {
    manager: String,
    operation: String,
    api_version: String,
    time: String,
    paths: Paths,
}

struct ManagerEntries(Vec<ManagerEntry>);

impl ManagerEntries {
    fn of(object: &Value) -> Self {
        let entries = items(&object["metadata"]["managedFields"]).iter();
        // An exported object lists the managers of its status, which are not kept in the metadata
        // here.
        let entries = entries.filter(|entry| entry.get("subresource").is_none());
        let entries = entries.map(|entry| ManagerEntry {
            manager: text(&entry["manager"]).to_owned(),
            operation: text(&entry["operation"]).to_owned(),
            api_version: text(&entry["apiVersion"]).to_owned(),
            time: text(&entry["time"]).to_owned(),
            paths: fields::decode(&entry["fieldsV1"]),
        });
        Self(entries.collect())
    }

    /// Removes and returns the manager's entry, or makes an empty one.
    fn take(&mut self, manager: Manager, operation: &str) -> ManagerEntry {
        let mut own = self.0.extract_if(.., |entry| {
            entry.manager == manager.name && entry.operation == operation
        });
        own.next().unwrap_or_else(|| ManagerEntry {
            manager: manager.name.to_owned(),
            operation: operation.to_owned(),
            api_version: manager.api_version.to_owned(),
            time: String::new(),
            paths: Paths::new(),
        })
    }

    fn release(&mut self, paths: &Paths) {
        for entry in &mut self.0 {
            entry.paths.retain(|path| !paths.contains(path));
        }
    }

    fn into_values(mut self) -> Vec<Value> {
        self.0.retain(|entry| !entry.paths.is_empty());
        self.0.sort_by(|a, b| {
            (&a.operation, &a.time, &a.manager).cmp(&(&b.operation, &b.time, &b.manager))
        });
        let oldest = self
            .0
            .partition_point(|entry| entry.operation.as_str() < UPDATE);
        if let Some(excess) = self.0.len().checked_sub(oldest + MAX_UPDATERS) {
            let merged: Vec<_> = self.0.drain(oldest..oldest + excess).collect();
            self.0[oldest]
                .paths
                .extend(merged.into_iter().flat_map(|entry| entry.paths));
        }
        let values = self.0.into_iter().map(|entry| {
            json!({
                "manager": entry.manager,
                "operation": entry.operation,
                "apiVersion": entry.api_version,
                "time": entry.time.parse::<Timestamp>().ok(),
                "fieldsType": "FieldsV1",
                "fieldsV1": fields::encode(&entry.paths),
            })
        });
        values.collect()
    }
}

/// The `managedFields` after a create, replace or patch that turns `live` into `new`.
pub fn after_update(live: &Value, new: &Value, manager: Manager, now: Timestamp) -> Vec<Value> {
    // A client that knows nothing of the field leaves it out. `[{}]` clears it.
    let given = !items(&new["metadata"]["managedFields"]).is_empty();
    let mut entries = ManagerEntries::of(if given { new } else { live });
    let (before, after) = (fields::leaves(live), fields::leaves(new));
    let changed = differing(&after, &before);
    let gone = before.keys().filter(|path| !after.contains_key(*path));
    entries.release(&gone.cloned().collect());
    entries.release(&changed);
    if !changed.is_empty() {
        let mut own = entries.take(manager, UPDATE);
        own.paths.extend(changed);
        own.time = now.to_string();
        entries.0.push(own);
    }
    entries.into_values()
}

/// The object that results when `manager` applies `wanted` to `live`, with its `managedFields`.
pub fn apply(
    mut live: Outline,
    wanted: &Outline,
    manager: Manager,
    force: bool,
    now: Timestamp,
) -> Result<Outline, Vec<OwnedField>> {
    let mut others = ManagerEntries::of(&live.value);
    let mut own = others.take(manager, APPLY);
    let values = fields::leaves(&wanted.value);
    let changed = differing(&values, &fields::leaves(&live.value));
    if !force {
        let mut contested = changed.clone();
        if manager.name == KUBECTL && !contested.is_empty() {
            let handed_over = applied_client_side(&live);
            contested.retain(|path| !handed_over.contains(path));
        }
        let conflicts = others.0.iter().flat_map(|other| {
            let paths = other.paths.intersection(&contested);
            paths.map(|path| OwnedField {
                field: fields::display(path),
                manager: other.manager.clone(),
            })
        });
        let conflicts: Vec<_> = conflicts.collect();
        if !conflicts.is_empty() {
            return Err(conflicts);
        }
    }
    others.release(&changed);

    let paths: Paths = values.keys().cloned().collect();
    for dropped in own.paths.difference(&paths) {
        if !others.0.iter().any(|other| other.paths.contains(dropped)) {
            fields::remove(&mut live.value, dropped);
        }
    }
    live.remember_all(wanted);
    for (path, value) in &values {
        fields::set(&mut live.value, path, value);
    }
    // Keeps a later `kubectl apply` without `--server-side` working.
    if manager.name == KUBECTL && annotation(&live.value, LAST_APPLIED).is_some() {
        live.value["metadata"]["annotations"][LAST_APPLIED] = as_last_applied(wanted).into();
    }
    if own.paths != paths || !changed.is_empty() {
        own.time = now.to_string();
    }
    own.paths = paths;
    others.0.push(own);
    live.value["metadata"]["managedFields"] = others.into_values().into();
    Ok(live)
}

/// The paths of `these` where `those` has another value, or none.
fn differing(these: &BTreeMap<Path, &Value>, those: &BTreeMap<Path, &Value>) -> Paths {
    let differing = these
        .iter()
        .filter(|(path, value)| those.get(*path) != Some(value));
    differing.map(|(path, _)| path.clone()).collect()
}

/// The fields that still have the value from the last `kubectl apply` without `--server-side`.
/// Kubernetes lets kubectl take these over with no conflict.
fn applied_client_side(live: &Outline) -> Paths {
    // kubectl records the file's nulls in the annotation, but drops them from what it sends.
    let without_nulls = |json: &str| {
        let mut value = canonical::from_slice(json.as_bytes())?;
        drop_nulls(&mut value);
        Ok(value)
    };
    let applied = annotation(&live.value, LAST_APPLIED);
    let Some(Ok(mut applied)) = applied.map(|json| Outline::read(json, live.path(), without_nulls))
    else {
        return Paths::new();
    };
    let mut live = live.clone();
    let mut manifests = live.manifests().unwrap_or_default();
    manifests.iter_mut().for_each(|it| it.edit(drop_nulls));
    live.set_manifests(manifests);
    drop_nulls(&mut applied.value);
    drop_nulls(&mut live.value);
    let (applied, live) = (fields::leaves(&applied.value), fields::leaves(&live.value));
    let same = applied
        .into_iter()
        .filter(|(path, value)| live.get(path) == Some(value));
    same.map(|(path, _)| path).collect()
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

fn as_last_applied(wanted: &Outline) -> String {
    let mut wanted = wanted.clone();
    fields::remove(
        &mut wanted.value,
        &["metadata", "annotations", LAST_APPLIED].map(|key| format!("f:{key}")),
    );
    wanted.to_json() + "\n"
}
