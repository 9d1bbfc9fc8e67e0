//! What is particular to add-ons in an export. `import` prepares all of its objects here, and then converts each.

use std::collections::BTreeMap;

use roadstead_model::{
    api::{
        add_on::{self, AddOnSpec, GROUP, annotation, kind, label},
        replica_set,
    },
    kubernetes::manifest::{Identity, items, slot, text},
};
use serde::Deserialize;
use serde_json::Value;

use super::ImportNote;
use crate::kinds;

/// The export's ClusterManagementAddOns, by name.
#[derive(Default)]
pub struct ExportedAddOns(BTreeMap<String, AddOnSpec>);

impl ExportedAddOns {
    /// One that cannot be read is left out, and its validation then says what is wrong.
    pub fn of<'a>(export: impl Iterator<Item = &'a Value>) -> Self {
        let add_ons = export
            .filter(|it| Identity::of(it).is(GROUP, kind::ADD_ON))
            .map(kinds::stored_add_on);
        let read = |it: Value| {
            Some((
                Identity::of(&it).name.to_owned(),
                Option::deserialize(&it["spec"]).ok()?.unwrap_or_default(),
            ))
        };
        Self(add_ons.filter_map(read).collect())
    }

    /// The namespaces of an add-on's Placements.
    pub fn placement_namespaces(&self, name: &str) -> impl Iterator<Item = &str> {
        let placements = self.0.get(name).into_iter().flat_map(AddOnSpec::placements);
        placements.map(|it| it.namespace.as_str())
    }

    /// The error is the reason to skip the object.
    pub(super) fn prepare(&self, object: &mut Value) -> Result<Vec<ImportNote>, &'static str> {
        let identity = Identity::of(object);
        let is_work = identity.kind == kinds::WORK;
        let name = match object["metadata"]["labels"][label::ADD_ON].as_str() {
            Some(name) if is_work => name.to_owned(),
            _ if identity.is(GROUP, kind::CLUSTER_ADD_ON) => identity.name.to_owned(),
            _ => return Ok(Vec::new()),
        };
        let spec = self
            .0
            .get(&name)
            .ok_or("its ClusterManagementAddOn is not in the export")?;
        let has_template = spec.takes_template();
        if !is_work {
            return Ok(prepare_cluster_add_on(object, spec, has_template));
        }
        if identity.name.ends_with("-pre-delete") {
            return Err("it runs an add-on's pre-delete hook");
        } else if has_template && identity.name != format!("addon-{name}-deploy-0") {
            return Err("the add-on's first work takes over its objects");
        } else if has_template {
            *slot(object, &["metadata", "labels", replica_set::label::SET]) =
                replica_set::set_label(add_on::NAMESPACE, &name).into();
        }
        Ok(Vec::new())
    }
}

fn prepare_cluster_add_on(
    object: &mut Value,
    spec: &AddOnSpec,
    has_template: bool,
) -> Vec<ImportNote> {
    *object = kinds::stored_add_on(object);
    // Under OCM, Placements own every copy, also one that was made by hand.
    if !spec.placements().is_empty() {
        *slot(
            object,
            &["metadata", "annotations", annotation::FOLLOWS_PLACEMENTS],
        ) = "true".into();
    }
    // OCM ignores it for a template, and here it would move the add-on.
    if let Some(Value::Object(fields)) = object.get_mut("spec").filter(|_| has_template) {
        fields.remove("installNamespace");
    }
    let mut registrations = items(&object["status"]["registrations"]).iter();
    let has_kubeconfig =
        registrations.any(|it| text(&it["signerName"]) == add_on::KUBE_CLIENT_SIGNER);
    let notes = [
        (!has_template).then_some("it has no template, so its own manager must be pointed at this hub; its works stay as they are until then"),
        has_kubeconfig.then_some("it gets a kubeconfig for this hub; a pod that reads that only when it starts talks to OCM until you restart it"),
    ];
    notes
        .into_iter()
        .flatten()
        .map(|it| ImportNote::Warning(it.into()))
        .collect()
}
