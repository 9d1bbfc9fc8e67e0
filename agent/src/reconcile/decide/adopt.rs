//! Decides how to adopt an object from whatever managed it before. The writer sends the resulting
//! patch.

use std::collections::BTreeSet;

use roadstead_model::{
    api::work::StrategyType,
    kubernetes::manifest::{Identity, items, text},
};
use serde_json::{Map, Value, json};

use crate::{
    ledger::{ObjectEntry, ObjectOwner},
    reconcile::{
        desired::{DEFAULT_MANAGER_PREFIX, Target},
        object::{
            body::{self, AGENT_LABEL},
            managed_fields::{self, Manager},
        },
    },
};

/// One work's ownership of an object, and that of the other works that may write it.
pub struct Ownership<'a> {
    pub target: &'a Target,
    pub entry: &'a ObjectEntry,
    pub others: &'a [ObjectOwner],
}

/// Open Cluster Management's agent writes under its field manager or its program's name.
fn is_ocm(manager: &str) -> bool {
    manager.starts_with("work-agent") || matches!(manager, "work" | "registration-operator")
}

fn is_install_tool(manager: &str) -> bool {
    matches!(
        manager,
        "kubectl"
            | "kubectl-client-side-apply"
            | "kubectl-create"
            | "kubectl-replace"
            | "helm"
            | "before-first-apply"
    )
}

/// Whether the manager installs objects from files, and removes what a later file drops.
pub fn applies_files(manager: Manager) -> bool {
    let is_applier = matches!(manager.name(), "helm" | "kubectl-client-side-apply");
    (is_applier && manager.subresource().is_empty()) || manager.is_apply_by("kubectl")
}

/// Whether the manifest describes a whole workload or Service, and not some fields to add to one.
fn is_whole(manifest: &Value) -> bool {
    let (spec, identity) = (&manifest["spec"], Identity::of(manifest));
    let has_images = |spec: &Value| {
        let containers = items(&spec["template"]["spec"]["containers"]);
        !containers.is_empty() && containers.iter().all(|it| it["image"].is_string())
    };
    match (identity.group, identity.kind) {
        ("", "Service") => spec["selector"].is_object() && spec["ports"].is_array(),
        ("apps", _) => spec["selector"].is_object() && has_images(spec),
        ("batch", "CronJob") => {
            spec["schedule"].is_string() && has_images(&spec["jobTemplate"]["spec"])
        }
        _ => false,
    }
}

fn is_ocm_owner(reference: &Value) -> bool {
    reference["kind"] == "AppliedManifestWork"
        && text(&reference["apiVersion"]).starts_with("work.open-cluster-management.io/")
}

/// Uninstalling Open Cluster Management would have such an object collected.
pub fn has_ocm_owner(object: &Value) -> bool {
    items(&object["metadata"]["ownerReferences"])
        .iter()
        .any(is_ocm_owner)
}

/// The managers that `object` had before any of the works that own it, if it existed first.
pub fn previous_managers(
    object: &Value,
    entry: &ObjectEntry,
    others: &[ObjectOwner],
) -> Option<Vec<String>> {
    if others
        .iter()
        .any(|owner| owner.entry.uid.as_deref() == object["metadata"]["uid"].as_str())
    {
        return None;
    }
    let entries = || others.iter().map(|owner| &owner.entry).chain([entry]);
    let belongs_to_an_owner = |manager: &Manager| {
        entries().any(|owner| owner.managers.iter().any(|name| name == manager.name()))
    };
    let writers =
        managed_fields::managers(object).filter(|manager| manager.subresource().is_empty());
    let (our_managers, foreign_managers): (Vec<_>, Vec<_>) = writers.partition(belongs_to_an_owner);
    // Times have whole seconds, so another manager that wrote in the second of creation may be the
    // creator.
    let wrote_at_creation =
        |manager: &Manager| manager.time() <= text(&object["metadata"]["creationTimestamp"]);
    if our_managers.iter().any(wrote_at_creation)
        && !foreign_managers.iter().any(wrote_at_creation)
        && !has_ocm_owner(object)
    {
        return None;
    }
    let names: BTreeSet<_> = foreign_managers.into_iter().map(Manager::name).collect();
    Some(names.into_iter().map(Into::into).collect())
}

impl Ownership<'_> {
    fn owners_using<'a>(&'a self, manager: &'a str) -> impl Iterator<Item = &'a ObjectOwner> {
        self.others
            .iter()
            .filter(move |owner| owner.entry.managers.iter().any(|theirs| theirs == manager))
    }

    /// Another work that shares this object with nobody.
    pub fn exclusive_owner(&self) -> Option<&str> {
        let owner = self.others.iter().find(|owner| owner.entry.exclusive)?;
        (!self.entry.exclusive).then_some(&owner.work)
    }

    /// Another work that has written a different manifest under our own field manager's name.
    pub fn duplicate_owner(&self) -> Option<&str> {
        let differs = |owner: &&ObjectOwner| {
            owner.entry.is_current()
                && owner
                    .entry
                    .written
                    .as_ref()
                    .is_some_and(|theirs| theirs.manifest != self.target.manifest_digest)
        };
        let duplicate_owner = self.owners_using(&self.target.manager).find(differs)?;
        (self.target.strategy != StrategyType::CreateOnly).then_some(&duplicate_owner.work)
    }

    /// A manager that wrote for a work, here or under Open Cluster Management.
    fn wrote_for_a_work(&self, manager: &str) -> bool {
        is_ocm(manager)
            || manager.starts_with(DEFAULT_MANAGER_PREFIX)
            || self.entry.managers.iter().any(|ours| ours == manager)
    }

    /// Whether an apply that ran into these managers may take their fields.
    ///
    /// Another work keeps its fields, unless it no longer wants them as they are. Without that
    /// exception, two works that share a value could never both change it.
    pub fn may_force(&self, managers: &[&str]) -> bool {
        managers.iter().all(|manager| {
            let mut entries = self.owners_using(manager).peekable();
            match entries.peek() {
                Some(_) => !entries.any(|owner| owner.entry.is_current()),
                None => {
                    self.target.strategy == StrategyType::Update || self.wrote_for_a_work(manager)
                }
            }
        })
    }

    /// Whether this write adopts an object and stands for the next release of the tool that
    /// installed it. A renamed container or a changed port would otherwise stay beside the new one.
    pub fn replaces_installed_spec(&self, body: &Value, live: &Value) -> bool {
        self.target.strategy == StrategyType::Update
            && self.others.is_empty()
            && managed_fields::applied_by(live, &self.target.manager).is_none()
            && is_whole(body)
    }

    /// Whether we replace this manager. Its fields keep their values and lose it as an owner. From
    /// then on a field that the manifest drops is really removed, since nobody else owns it.
    fn is_predecessor(&self, manager: Manager, ours: Manager, first_apply: bool) -> bool {
        let name = manager.name();
        let installed_it = first_apply
            && match self.target.strategy {
                StrategyType::Update => is_install_tool(name) || manager.shares_a_field_with(ours),
                _ => is_install_tool(name) && manager.shares_a_field_with(ours),
            };
        manager.subresource().is_empty()
            && !manager.is_apply_by(ours.name())
            && self.owners_using(name).next().is_none()
            && (installed_it || self.wrote_for_a_work(name))
    }

    /// The merge patch that completes a write, if one is needed.
    pub fn takeover_patch(
        &self,
        object: &Value,
        manifest: &Value,
        agent: &str,
        first_apply: bool,
    ) -> Option<Value> {
        let live = &object["metadata"];
        let mut metadata = Value::Object(Map::new());
        if let Some(ours) = managed_fields::applied_by(object, &self.target.manager) {
            let kept = managed_fields::managers(object)
                .filter(|manager| !self.is_predecessor(*manager, ours, first_apply));
            let kept: Vec<_> = kept.map(|manager| manager.0.clone()).collect();
            if kept.len() < items(&live["managedFields"]).len() {
                metadata["managedFields"] = kept.into();
            }
        }
        if has_ocm_owner(object) {
            let references = items(&live["ownerReferences"]).iter();
            metadata["ownerReferences"] = references
                .filter(|reference| !is_ocm_owner(reference))
                .cloned()
                .collect();
        }
        for section in ["labels", "annotations"] {
            let unwanted = body::keys_to_remove(manifest, section)
                .filter(|_| self.target.strategy != StrategyType::CreateOnly);
            for key in
                unwanted.filter(|key| *key != AGENT_LABEL && live[section].get(key).is_some())
            {
                metadata[section][key] = Value::Null;
            }
        }
        if live["labels"][AGENT_LABEL] != agent {
            metadata["labels"][AGENT_LABEL] = agent.into();
        }
        if metadata == json!({}) {
            return None;
        }
        metadata["resourceVersion"] = live["resourceVersion"].clone();
        Some(json!({"metadata": metadata}))
    }
}
