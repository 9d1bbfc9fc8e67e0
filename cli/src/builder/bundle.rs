//! Wraps plain manifests in one ManifestWork, for `apply` and `diff`.

use std::collections::HashSet;

use roadstead_model::{
    api::work,
    canonical,
    kubernetes::{
        builtin::{self, is_cluster_scoped},
        manifest::{Identity, text},
        names,
    },
};
use serde_json::{Value, json};

use super::{BuiltFrom, DesiredObject, exported, require_name};
use crate::args::Usage;
use crate::input::Object;
use crate::kinds;

pub struct Bundle<'a> {
    pub name: &'a str,
    pub cluster: &'a str,
    pub target_namespace: Option<&'a str>,
}

impl Bundle<'_> {
    pub fn wrap(&self, objects: Vec<Object>) -> anyhow::Result<DesiredObject> {
        if let Some(namespace) = self.target_namespace {
            // Checked here, or the hub would report the error once for each manifest.
            names::dns_label(namespace)
                .map_err(|rule| Usage(format!("--target-namespace {namespace:?} {rule}")))?;
        }
        let (mut manifests, mut origins) = (Vec::new(), Vec::new());
        for Object { mut value, origin } in objects {
            require_name(&value, &origin)?;
            exported::strip(&mut value);
            manifests.push(value);
            origins.push(origin);
        }
        let mut object = json!({
            "apiVersion": work::API_VERSION,
            "kind": kinds::WORK,
            "metadata": {"name": self.name, "namespace": self.cluster},
        });
        if let Some(namespace) = self.target_namespace {
            fill_namespaces(&mut manifests, namespace);
            object["spec"]["roadstead"]["createNamespace"] = namespace.into();
        }
        // Files that were joined from parts repeat objects, and kubectl applies each again.
        let mut seen = HashSet::new();
        let (manifests, origins): (Vec<_>, _) = (manifests.into_iter().zip(origins))
            .filter(|(manifest, _)| seen.insert(canonical::digest_of(manifest)))
            .unzip();
        object["spec"]["workload"]["manifests"] = manifests.into();
        Ok(DesiredObject {
            object,
            source: BuiltFrom::Manifests(origins),
            canary: None,
        })
    }
}

impl DesiredObject {
    /// Fails if a manifest of a built-in, namespaced kind has no namespace. The agent assumes none,
    /// so it could not be applied. Worse, forgetting `--target-namespace` for an existing work
    /// would prune every object that the flag had placed.
    pub(super) fn require_namespaces(&self) -> Result<(), Usage> {
        let BuiltFrom::Manifests(origins) = &self.source else {
            return Ok(());
        };
        let objects = self.manifests().iter().map(Identity::of);
        let unplaced = objects.zip(origins).find(|(object, _)| {
            object.namespace.is_empty()
                && builtin::is_group(object.group)
                && !is_cluster_scoped(object.group, object.kind)
        });
        unplaced.map_or(Ok(()), |(object, origin)| {
            Err(Usage(format!(
                "{origin}: {object} has no namespace; add --target-namespace NAMESPACE"
            )))
        })
    }
}

/// A kind that is not known here gets the namespace too. If it turns out to be cluster-scoped,
/// the agent ignores it.
fn fill_namespaces(manifests: &mut [Value], namespace: &str) {
    let defined_cluster_scoped: HashSet<_> = manifests
        .iter()
        .filter(|manifest| {
            Identity::of(manifest).is("apiextensions.k8s.io", "CustomResourceDefinition")
        })
        .map(|definition| &definition["spec"])
        .filter(|spec| spec["scope"] == "Cluster")
        .map(|spec| {
            (
                text(&spec["group"]).to_owned(),
                text(&spec["names"]["kind"]).to_owned(),
            )
        })
        .collect();
    for manifest in manifests {
        let Identity {
            group,
            kind,
            namespace: written,
            ..
        } = Identity::of(manifest);
        if written.is_empty()
            && !is_cluster_scoped(group, kind)
            && !defined_cluster_scoped.contains(&(group.to_owned(), kind.to_owned()))
        {
            manifest["metadata"]["namespace"] = namespace.into();
        }
    }
}
