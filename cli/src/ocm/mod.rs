//! Converts objects that were exported from an Open Cluster Management (OCM) hub, for `import`.
//! They are OCM's objects and are written back whole, so they stay JSON.

mod add_ons;
mod runs;
#[cfg(test)]
mod tests;

use roadstead_model::{
    api::{
        add_on, cluster, replica_set,
        work::{self, Finished, Outcome, ResourceIdentifier, WorkSpec},
    },
    kubernetes::{
        builtin::usual_plural,
        manifest::{Identity, items, text},
    },
};
use serde_json::{Value, json};

use crate::{kinds, target};
pub use add_ons::ExportedAddOns;
use runs::{ExportedManifest, RunState};

const KLUSTERLET_LABEL: &str = "import.open-cluster-management.io/klusterlet-works";
/// OCM sets these from what its own agents report, so they would never change again.
const STALE_LABEL_PREFIX: &str = "feature.open-cluster-management.io/";
const STALE_TAINTS: [&str; 2] = [
    "cluster.open-cluster-management.io/unavailable",
    "cluster.open-cluster-management.io/unreachable",
];

/// What to assume when the export does not show how a Job ended.
#[derive(Debug, Clone, Copy)]
pub struct ImportPolicy {
    pub assumed: Outcome,
    pub rerun_gone: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Conversion {
    Skipped(&'static str),
    Converted(Vec<ImportNote>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum ImportNote {
    Info(String),
    /// Something that the user should check.
    Warning(String),
}

pub fn convert(object: &mut Value, policy: ImportPolicy, add_ons: &ExportedAddOns) -> Conversion {
    if let Some(reason) = reason_to_skip(object) {
        return Conversion::Skipped(reason);
    }
    let of_add_on = match add_ons.prepare(object) {
        Ok(notes) => notes,
        Err(reason) => return Conversion::Skipped(reason),
    };
    let hooks = remove_hook_annotations(object);
    let mut notes = if object["kind"] == kinds::WORK {
        convert_work(object, policy)
    } else {
        Vec::new()
    };
    if object["kind"] == kinds::CLUSTER {
        convert_cluster(object);
    }
    notes.extend(hooks.into_iter().chain(of_add_on));
    // The builder removes these only from an object with server-written fields, which the user may
    // have deleted from the export.
    if let Some(object) = object.as_object_mut() {
        object.remove("status");
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.remove("finalizers");
            metadata.remove("ownerReferences");
        }
    }
    Conversion::Converted(notes)
}

fn reason_to_skip(object: &Value) -> Option<&'static str> {
    let identity = Identity::of(object);
    let is_on_cluster = identity.is(work::GROUP, kinds::WORK)
        || identity.is(add_on::GROUP, add_on::kind::CLUSTER_ADD_ON);
    if !is_on_cluster && !identity.is(cluster::GROUP, kinds::CLUSTER) && !is_fleet_wide(object) {
        Some(
            "only works, clusters, replica sets, add-ons, Placements, cluster sets and bindings are imported",
        )
    } else if kinds::is_deleting(object) {
        Some("it was being deleted")
    } else if has_label(object, KLUSTERLET_LABEL) {
        Some("it installs OCM's own agent")
    } else {
        None
    }
}

/// The namespace and name of the replica set that made a work.
pub fn set_of(work: &Value) -> Option<(&str, &str)> {
    replica_set::parse_set_label(work["metadata"]["labels"][replica_set::label::SET].as_str()?)
}

/// Whether an object is a replica set or an add-on, or something that one names.
pub fn is_fleet_wide(object: &Value) -> bool {
    let identity = Identity::of(object);
    let choosers = [kinds::PLACEMENT, kinds::CLUSTER_SET, kinds::BINDING];
    identity.is(work::GROUP, replica_set::KIND)
        || [
            add_on::kind::ADD_ON,
            add_on::kind::TEMPLATE,
            add_on::kind::CONFIG,
        ]
        .iter()
        .any(|kind| identity.is(add_on::GROUP, kind))
        || choosers
            .iter()
            .any(|kind| identity.is(cluster::GROUP, kind))
}

fn has_label(object: &Value, key: &str) -> bool {
    !object["metadata"]["labels"][key].is_null()
}

/// OCM applies a hook as an ordinary object. If Roadstead treated it as a hook, it could be deleted
/// or never adopted.
fn remove_hook_annotations(object: &mut Value) -> Vec<ImportNote> {
    let mut notes = Vec::new();
    for pointer in [
        "/spec/workload/manifests",
        "/spec/manifestWorkTemplate/workload/manifests",
        "/spec/agentSpec/workload/manifests",
    ] {
        for manifest in object
            .pointer_mut(pointer)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            for key in roadstead_model::kubernetes::helm::HOOK_ANNOTATIONS {
                let annotations = manifest
                    .pointer_mut("/metadata/annotations")
                    .and_then(Value::as_object_mut);
                if annotations.is_some_and(|annotations| annotations.remove(key).is_some()) {
                    notes.push(ImportNote::Info(format!(
                        "{} stays an ordinary object, as under OCM: its {key} annotation is dropped",
                        Identity::of(manifest)
                    )));
                }
            }
        }
    }
    notes
}

fn convert_cluster(cluster: &mut Value) {
    if let Some(Value::Object(labels)) = cluster.pointer_mut("/metadata/labels") {
        labels.retain(|key, _| !key.starts_with(STALE_LABEL_PREFIX));
    }
    if let Some(Value::Array(taints)) = cluster.pointer_mut("/spec/taints") {
        taints.retain(|taint| !STALE_TAINTS.contains(&text(&taint["key"])));
    }
}

fn convert_work(work: &mut Value, policy: ImportPolicy) -> Vec<ImportNote> {
    let mut notes = Vec::new();
    if let Some((namespace, name)) = set_of(work) {
        let set = target::label(replica_set::KIND, namespace, name);
        notes.push(ImportNote::Info(format!(
            "{set} takes it over as it is, once that is here"
        )));
    }
    // A spec that cannot be read has no manifests here, and validation then says what is wrong.
    let mut spec = work["spec"].clone();
    let spec: WorkSpec = roadstead_model::kubernetes::decode::decode(&mut spec)
        .map(|decoded| decoded.typed)
        .unwrap_or_default();
    let mut configs = items(&work["spec"]["roadstead"]["objects"]).to_vec();
    let before = configs.len();
    for manifest in spec.workload.parsed() {
        let manifest = &manifest;
        let identity = Identity::of(manifest);
        let entry = status_entry(work, identity);
        let identifier = identifier(identity, entry);
        let settings = spec.settings_for(&identifier);
        if settings.finished.is_some() {
            continue;
        }
        let (outcome, note) = decide(
            ExportedManifest {
                work,
                entry,
                manifest,
                settings,
            }
            .run(),
            identity,
            policy,
        );
        notes.extend(note);
        if let Some(outcome) = outcome {
            let finished = Finished {
                outcome,
                run_digest: work::run_digest(manifest),
            };
            configs.push(json!({"resourceIdentifier": identifier, "finished": finished}));
        }
    }
    if configs.len() > before {
        work["spec"]["roadstead"]["objects"] = configs.into();
    }
    notes
}

/// Finds the entry by identity and not by position, since the status may be older than the spec.
fn status_entry<'a>(work: &'a Value, object: Identity) -> &'a Value {
    let entries = items(&work["status"]["resourceStatus"]["manifests"]).iter();
    let mut matching = entries.filter(|entry| {
        let meta = &entry["resourceMeta"];
        object.is(text(&meta["group"]), text(&meta["kind"]))
            && meta["name"] == object.name
            && ["", object.namespace].contains(&text(&meta["namespace"]))
    });
    matching.next().unwrap_or(&Value::Null)
}

fn identifier(object: Identity, entry: &Value) -> ResourceIdentifier {
    let meta = &entry["resourceMeta"];
    let (resource, namespace) = match text(&meta["resource"]) {
        "" => (usual_plural(object.kind), object.namespace),
        resource => (resource.to_owned(), text(&meta["namespace"])),
    };
    ResourceIdentifier {
        group: object.group.to_owned(),
        resource,
        namespace: namespace.to_owned(),
        name: object.name.to_owned(),
    }
}

/// The outcome to record, if any, and what to tell the user.
fn decide(
    run: RunState,
    object: Identity,
    policy: ImportPolicy,
) -> (Option<Outcome>, Option<ImportNote>) {
    let assumed = policy.assumed;
    let (outcome, note) = match run {
        RunState::Open => return (None, None),
        RunState::Ended(outcome) => (
            Some(outcome),
            ImportNote::Info(format!("{object} has {outcome:?}, and will not run again")),
        ),
        RunState::EndedSomehow => (
            Some(assumed),
            ImportNote::Warning(format!(
                "{object} has ended, but the export does not say how; it is recorded as {assumed:?} \
                 (see --assume) and will not run again"
            )),
        ),
        RunState::Gone if policy.rerun_gone => (
            None,
            ImportNote::Info(format!("{object} is gone, and will run again")),
        ),
        RunState::Gone => (
            Some(assumed),
            ImportNote::Warning(format!(
                "{object} was created and is gone, so it has probably finished; it is recorded as \
                 {assumed:?} and will not run again (see --assume and --rerun-gone)"
            )),
        ),
        RunState::MayVanish => (
            None,
            ImportNote::Warning(format!(
                "{object} deletes itself when it finishes, and the export does not show it finished; \
                 it runs again if it is gone before the agent sees it"
            )),
        ),
        RunState::Unreported => (
            None,
            ImportNote::Warning(format!(
                "the export has no status for {object}; it runs unless it is still on the cluster"
            )),
        ),
    };
    (outcome, Some(note))
}
