//! Reads everything that an add-on's replica set is made from. The rollout controller and the `preview`
//! subresource use it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use roadstead_model::{
    api::{
        add_on::{
            AddOnContent, AddOnSpec, ClusterAddOnSpec, ConfigRef, ConfigSpec, MANUAL, StoredConfig,
            TemplateSpec, label,
        },
        replica_set::ReplicaSetSpec,
    },
    canonical,
    planners::{
        add_on::set_settings,
        placement::{Chosen, Fleet, Group, Selection},
    },
};
use serde_json::json;

use crate::{
    controllers::placement::PlacementChoice,
    kinds::{AddOnConfigs, AddOnTemplates, ClusterAddOns, Kind},
    store::{Error, Record, Store},
};

/// Objects of a preview's request, which stand in for the stored ones.
#[derive(Default)]
pub struct ProposedAddOn {
    pub add_on: Option<AddOnSpec>,
    /// By cluster.
    pub clusters: BTreeMap<String, ClusterAddOnSpec>,
    /// These two are by [`ConfigRef::key`].
    pub templates: BTreeMap<String, TemplateSpec>,
    pub configs: BTreeMap<String, ConfigSpec>,
}

pub struct AddOnInputs {
    pub spec: AddOnSpec,
    /// Without its templates and configs.
    content: AddOnContent,
    /// Each template and config that it names, if that exists.
    sources: BTreeMap<ConfigRef, Option<Arc<Record>>>,
    /// The clusters on which it is enabled by hand.
    manual: BTreeSet<String>,
    /// The clusters from which a user is removing it.
    removing: BTreeSet<String>,
}

/// An add-on's ManagedClusterAddOns.
pub fn cluster_add_ons(store: &Store, name: &str) -> Vec<Arc<Record>> {
    let view = store.view();
    let all = view.all(ClusterAddOns::RESOURCE);
    all.filter(|it| it.key().name == name).cloned().collect()
}

impl AddOnInputs {
    /// `stored` is from [`cluster_add_ons`], and `proposed` replaces some of it.
    pub fn read(
        store: &Store,
        name: &str,
        spec: AddOnSpec,
        stored: &[Arc<Record>],
        proposed: BTreeMap<String, ClusterAddOnSpec>,
    ) -> Result<Self, Error> {
        let mut manual = BTreeSet::from_iter(proposed.keys().cloned());
        let (mut specs, mut removing) = (proposed, BTreeSet::new());
        for record in stored {
            let (cluster, meta) = (record.key().namespace.to_string(), record.meta());
            if meta.deletion_timestamp.is_some() {
                removing.insert(cluster.clone());
            } else if !meta.labels.contains_key(label::BY_PLACEMENT) {
                manual.insert(cluster.clone());
            }
            let own = record.read_spec::<ClusterAddOns>()?;
            specs.entry(cluster).or_insert(own);
        }
        let content = AddOnContent::new(name, &spec, specs.iter());
        let view = store.view();
        let sources = content.references().into_iter().map(|it| {
            let record = view
                .get(&it.resource, it.stored_namespace(), &it.name)
                .cloned();
            (it, record)
        });
        Ok(Self {
            spec,
            sources: sources.collect(),
            content,
            manual,
            removing,
        })
    }

    /// Whether any cluster could be chosen.
    pub fn is_wanted(&self) -> bool {
        !self.manual.is_empty() || !self.spec.placements().is_empty()
    }

    /// Changes whenever the content of [`Self::set_spec`] would.
    pub fn fingerprint(&self) -> String {
        let versions = Vec::from_iter(self.sources.values().map(|it| it.as_deref().map(version)));
        canonical::digest_of(&json!([self.content, versions]))
    }

    pub fn config_generations(&self) -> BTreeMap<String, i64> {
        let each = self.sources.iter();
        each.map(|(it, record)| {
            (
                it.key(),
                record.as_ref().map_or(0, |it| it.meta().generation),
            )
        })
        .collect()
    }

    pub async fn set_spec(
        &self,
        store: &Store,
        mut proposed: ProposedAddOn,
        paused: bool,
    ) -> Result<ReplicaSetSpec, Error> {
        let (mut spec, mut content) = (set_settings(&self.spec, paused), self.content.clone());
        let manifests = &mut spec.manifest_work_template.workload.manifests;
        for (reference, record) in &self.sources {
            let key = reference.key();
            if reference.is_template() {
                // A digest of the spec would let a viewer test guesses at the template's Secrets.
                let (template, hash) = match (proposed.templates.remove(&key), record) {
                    (Some(template), _) => (template, String::new()),
                    (None, Some(record)) => {
                        (store.spec::<AddOnTemplates>(record).await?, version(record))
                    }
                    (None, None) => continue,
                };
                content.add_template(reference, hash, template, manifests);
            } else {
                let spec = match (proposed.configs.remove(&key), record) {
                    (Some(config), _) => config,
                    (None, Some(record)) => store.spec::<AddOnConfigs>(record).await?,
                    (None, None) => continue,
                };
                let spec_hash = canonical::digest_of(&json!({"spec": spec}));
                content
                    .configs
                    .insert(key, StoredConfig { spec_hash, spec });
            }
        }
        spec.roadstead.add_on = Some(content);
        Ok(spec)
    }

    /// Adds the clusters that were enabled by hand to the Placements' choices, and takes out those from which
    /// the add-on is being removed.
    pub fn complete_choices(&self, choices: &mut Vec<(&str, PlacementChoice)>, fleet: &Fleet) {
        let known = self
            .manual
            .iter()
            .filter(|it| fleet.clusters.contains_key(*it));
        let clusters = known.map(|it| Chosen {
            cluster: it.clone(),
            cluster_set: String::new(),
        });
        let selection = Selection {
            groups: vec![Group {
                name: String::new(),
                clusters: clusters.collect(),
            }],
            ..Selection::default()
        };
        choices.push((
            MANUAL,
            PlacementChoice {
                generation: 0,
                selection: selection.into(),
            },
        ));
        for (_, choice) in choices.iter_mut().filter(|_| !self.removing.is_empty()) {
            for group in &mut Arc::make_mut(&mut choice.selection).groups {
                group
                    .clusters
                    .retain(|it| !self.removing.contains(&it.cluster));
            }
        }
    }
}

fn version(record: &Record) -> String {
    canonical::digest_of(&json!([record.meta().uid, record.meta().generation]))
}
