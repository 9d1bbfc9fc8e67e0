//! Reads the objects of a preview's request, and checks that the caller could apply them.

use std::{collections::BTreeMap, sync::Arc};

use roadstead_model::{
    add_on_validation::{
        validate_add_on, validate_cluster_add_on, validate_config, validate_template,
    },
    api::{
        add_on::{self, kind, v1beta1},
        placement::PlacementSpec,
        replica_set::ReplicaSetSpec,
    },
    kubernetes::{manifest::Identity, outline::Outline, validation::ValidationResult},
    planners::placement,
};
use serde_json::Value;

use crate::{
    auth::{Access, Caller, Grant, Verb},
    controllers::{self, AddOnInputs, FleetSnapshot, NamespacedName, ProposedAddOn},
    kinds::{
        AddOnConfigs, AddOnTemplates, AddOns, Bindings, ClusterAddOns, ClusterSets, Clusters, Kind,
        Object, Placements, ReplicaSets, decode_outline,
    },
    registry::{Error, not_found},
    store::{Key, Record, Store},
};

#[derive(Default)]
pub(super) struct Proposed {
    pub placements: BTreeMap<NamespacedName, PlacementSpec>,
    pub add_on: ProposedAddOn,
}

pub(super) async fn authorize<K: Kind>(
    caller: &Caller,
    verb: Verb,
    namespace: &str,
    name: &str,
) -> Result<Grant, Error> {
    let grant = caller
        .authorize(&Access::new(verb, K::RESOURCE, namespace, name))
        .await;
    grant.map_err(|denied| Error::Forbidden(denied.to_string()))
}

/// Decodes and validates an object of a request.
pub(super) fn decode_valid<K: Kind>(
    object: impl Into<Outline>,
    validate: impl Fn(&Object<K>) -> ValidationResult,
) -> Result<Object<K>, Error> {
    let mut outline = object.into();
    let name = Identity::of(&outline.value).name.to_owned();
    let invalid = |errors| Error::Invalid {
        names: &K::NAMES,
        name: name.clone(),
        errors,
    };
    let object = decode_outline::<K>(&mut outline)
        .map_err(|error| invalid(vec![error]))?
        .typed;
    match validate(&object).errors {
        errors if errors.is_empty() => Ok(object),
        errors => Err(invalid(errors)),
    }
}

/// Adds the request's clusters, sets and bindings to the snapshot, and returns the rest. The
/// caller must have the right to write each, or a tenant could look into sets that are not bound to
/// it.
pub(super) async fn apply_proposed(
    snapshot: &mut FleetSnapshot,
    objects: Vec<Value>,
    caller: &Caller,
    set: &Key,
) -> Result<Proposed, Error> {
    let mut proposed = Proposed::default();
    let fleet = Arc::make_mut(&mut snapshot.fleet);
    for object in objects {
        let Identity {
            kind,
            name,
            namespace,
            ..
        } = Identity::of(&object);
        // Only an add-on's set reaches into other namespaces.
        let is_add_on = set.namespace == add_on::NAMESPACE;
        let (name, namespace) = (
            name.to_owned(),
            &if is_add_on { namespace } else { &set.namespace }.to_owned(),
        );
        if kind == Placements::NAMES.kind {
            proposed.placements.insert(
                NamespacedName::new(namespace, &name),
                decode_valid::<Placements>(object, |p| placement::validate(&p.metadata, &p.spec))?
                    .spec,
            );
        } else if kind == Bindings::NAMES.kind {
            authorize::<Bindings>(caller, Verb::Create, namespace, &name).await?;
            let binding = decode_valid::<Bindings>(object, |_| ValidationResult::default())?;
            let author = caller.author_rights().await;
            if author
                .map_err(|error| Error::Unavailable(error.to_string()))?
                .is_admin
            {
                let key = (namespace.to_owned(), name.clone());
                fleet.binding_settings.insert(key, binding.spec.roadstead);
            }
            fleet
                .bindings
                .entry(namespace.into())
                .or_default()
                .insert(name);
        } else if kind == ClusterSets::NAMES.kind {
            authorize::<ClusterSets>(caller, Verb::Update, "", &name).await?;
            fleet.sets.insert(
                name,
                decode_valid::<ClusterSets>(object, |set| {
                    placement::validate_set(&set.metadata, &set.spec)
                })?
                .spec,
            );
        } else if kind == Clusters::NAMES.kind {
            authorize::<Clusters>(caller, Verb::Update, "", &name).await?;
            let mut cluster = decode_valid::<Clusters>(object, |_| ValidationResult::default())?;
            cluster.status = fleet
                .clusters
                .get(&name)
                .map(|known| known.status.clone())
                .unwrap_or_default();
            fleet.clusters.insert(name, Arc::new(cluster));
        } else if is_add_on && add_on::kind::ALL.contains(&kind) {
            add_to(&mut proposed.add_on, object, &set.name)?;
        } else {
            return Err(Error::BadRequest(
                "`with` takes only Placements, clusters, their sets and bindings, and an add-on's objects".into(),
            ));
        }
    }
    Ok(proposed)
}

/// Objects of other add-ons than `name` are left out.
fn add_to(proposed: &mut ProposedAddOn, object: Value, name: &str) -> Result<(), Error> {
    let identity = Identity::of(&object);
    let (namespace, own_name) = (identity.namespace.to_owned(), identity.name.to_owned());
    match identity.kind {
        kind::TEMPLATE => {
            let spec =
                decode_valid::<AddOnTemplates>(object, |it| validate_template(&it.spec))?.spec;
            proposed
                .templates
                .insert(format!("{}//{own_name}", add_on::TEMPLATES), spec);
        }
        kind::CONFIG => {
            let spec = decode_valid::<AddOnConfigs>(object, |it| validate_config(&it.spec))?.spec;
            proposed
                .configs
                .insert(format!("{}/{namespace}/{own_name}", add_on::CONFIGS), spec);
        }
        _ if own_name != name => {}
        kind::ADD_ON => {
            let object = v1beta1::store_add_on(object);
            proposed.add_on = Some(
                decode_valid::<AddOns>(object, |it| validate_add_on(&it.metadata, &it.spec))?.spec,
            );
        }
        _ => {
            let object = v1beta1::store_cluster_add_on(object);
            let spec = decode_valid::<ClusterAddOns>(object, |it| {
                validate_cluster_add_on(&it.metadata, &it.spec)
            })?
            .spec;
            proposed.clusters.insert(namespace, spec);
        }
    }
    Ok(())
}

/// An add-on's replica set, as it would be with the proposed objects.
pub(super) async fn add_on_set(
    store: &Store,
    name: &str,
    set: Option<&Record>,
    mut proposed: ProposedAddOn,
) -> Result<(AddOnInputs, ReplicaSetSpec), Error> {
    let stored = store.view().get(AddOns::RESOURCE, "", name).cloned();
    let spec = match (proposed.add_on.take(), stored) {
        (Some(spec), _) => spec,
        (None, Some(record)) => record.read_spec::<AddOns>()?,
        (None, None) => return Err(not_found(&AddOns::NAMES, name)),
    };
    let clusters = controllers::cluster_add_ons(store, name);
    let inputs = AddOnInputs::read(
        store,
        name,
        spec,
        &clusters,
        std::mem::take(&mut proposed.clusters),
    )?;
    let settings = set.map(Record::read_spec::<ReplicaSets>).transpose()?;
    let spec = inputs
        .set_spec(
            store,
            proposed,
            settings.is_some_and(|it| it.roadstead.paused),
        )
        .await?;
    Ok((inputs, spec))
}
