//! Plain manifests become one work.

use std::collections::HashSet;

use roadstead_model::builtin::is_cluster_scoped;
use roadstead_model::manifest::{Identity, text};
use roadstead_model::work;
use serde_json::{Value, json};

use super::{Draft, Source, exported, require_name};
use crate::input::Object;
use crate::kinds;

pub struct Bundle<'a> {
    pub name: &'a str,
    pub cluster: &'a str,
    pub target_namespace: Option<&'a str>,
}

impl Bundle<'_> {
    pub fn wrap(&self, objects: Vec<Object>) -> anyhow::Result<Draft> {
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
        object["spec"]["workload"]["manifests"] = manifests.into();
        Ok(Draft {
            object,
            source: Source::Manifests(origins),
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
