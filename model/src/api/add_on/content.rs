//! One revision of an add-on: its templates and configs as they were, and which clusters get which.
//! The hub puts it into the add-on's replica set.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    AddOnSpec, ClusterAddOnSpec, ConfigRef, ConfigReference, ConfigSpec, ConfigVersion,
    TemplateSpec,
};
use crate::kubernetes::{meta::is_default, raw_manifest::RawManifest};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AddOnContent {
    pub name: String,
    /// Its own manager installs it, so a cluster needs no template.
    #[serde(skip_serializing_if = "is_default")]
    pub has_manager: bool,
    pub defaults: Vec<ConfigRef>,
    /// By the Placement's key. Only those that name configs are listed.
    #[serde(skip_serializing_if = "is_default")]
    pub placements: BTreeMap<String, Vec<ConfigRef>>,
    /// Only clusters with settings of their own are listed.
    #[serde(skip_serializing_if = "is_default")]
    pub clusters: BTreeMap<String, ClusterAddOnSpec>,
    /// These two are by [`ConfigRef::key`], and lack what did not exist.
    #[serde(skip_serializing_if = "is_default")]
    pub templates: BTreeMap<String, StoredTemplate>,
    #[serde(skip_serializing_if = "is_default")]
    pub configs: BTreeMap<String, StoredConfig>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StoredTemplate {
    pub spec_hash: String,
    /// Without its manifests. They are in the set's template, where the hub holds them as text and
    /// hides their Secrets.
    pub spec: TemplateSpec,
    pub first_manifest: usize,
    pub manifest_count: usize,
}

impl StoredTemplate {
    /// `all` are those of the set's template.
    pub fn manifests<'a>(&self, all: &'a [RawManifest]) -> Option<&'a [RawManifest]> {
        all.get(self.first_manifest..)?.get(..self.manifest_count)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StoredConfig {
    pub spec_hash: String,
    pub spec: ConfigSpec,
}

impl AddOnContent {
    /// It has no templates or configs yet. References to kinds that the add-on does not support are dropped.
    pub fn new<'a>(
        name: &str,
        spec: &AddOnSpec,
        clusters: impl Iterator<Item = (&'a String, &'a ClusterAddOnSpec)>,
    ) -> Self {
        let supported = |configs: &[ConfigRef]| {
            Vec::from_iter(configs.iter().filter(|it| spec.supports(it)).cloned())
        };
        let placements = spec
            .placements()
            .iter()
            .map(|it| (it.key(), supported(&it.configs)));
        let clusters = clusters.map(|(cluster, own)| {
            let own = ClusterAddOnSpec {
                install_namespace: own.chosen_namespace().unwrap_or_default().into(),
                configs: supported(&own.configs),
            };
            (cluster.clone(), own)
        });
        Self {
            name: name.into(),
            has_manager: !spec.takes_template(),
            defaults: spec.default_configs(),
            placements: placements.filter(|(_, it)| !it.is_empty()).collect(),
            clusters: clusters.filter(|(_, it)| !is_default(it)).collect(),
            ..Self::default()
        }
    }

    /// The templates and AddOnDeploymentConfigs that it names.
    pub fn references(&self) -> BTreeSet<ConfigRef> {
        let of_clusters = self.clusters.values().map(|it| &it.configs);
        let all = [&self.defaults]
            .into_iter()
            .chain(self.placements.values())
            .chain(of_clusters);
        let served = all
            .flatten()
            .filter(|it| it.is_template() || it.is_deployment_config());
        served.cloned().collect()
    }

    /// Moves the template's manifests to the end of `manifests`.
    pub fn add_template(
        &mut self,
        reference: &ConfigRef,
        spec_hash: String,
        mut spec: TemplateSpec,
        manifests: &mut Vec<RawManifest>,
    ) {
        let own = std::mem::take(&mut spec.agent_spec.workload.manifests);
        let stored = StoredTemplate {
            spec_hash,
            spec,
            first_manifest: manifests.len(),
            manifest_count: own.len(),
        };
        manifests.extend(own);
        self.templates.insert(reference.key(), stored);
    }

    /// For each kind of config, the cluster's own list, or else its Placement's, or else the default.
    pub fn configs_for(&self, cluster: &str, placement: &str) -> Vec<&ConfigRef> {
        let own = self.clusters.get(cluster).map(|it| &it.configs);
        let mut chosen = Vec::from_iter(&self.defaults);
        for list in self.placements.get(placement).into_iter().chain(own) {
            chosen.retain(|earlier| !list.iter().any(|it| it.has_same_type(earlier)));
            chosen.extend(list);
        }
        chosen
    }

    /// The versions of [`Self::configs_for`], as desired configs.
    pub fn versions_for(&self, cluster: &str, placement: &str) -> Vec<ConfigReference> {
        let version = |config: &ConfigRef| {
            let template = self.templates.get(&config.key()).map(|it| &it.spec_hash);
            let hash = template.or(self.configs.get(&config.key()).map(|it| &it.spec_hash));
            ConfigReference {
                group: config.group.clone(),
                resource: config.resource.clone(),
                desired_config: Some(ConfigVersion {
                    namespace: config.stored_namespace().into(),
                    name: config.name.clone(),
                    spec_hash: hash.cloned().unwrap_or_default(),
                }),
                ..ConfigReference::default()
            }
        };
        self.configs_for(cluster, placement)
            .into_iter()
            .map(version)
            .collect()
    }
}
