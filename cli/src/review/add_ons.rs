//! Finds the add-ons that a write may change.

use std::collections::BTreeMap;

use roadstead_model::api::add_on::{AddOn, GROUP, kind};

use super::PLACEMENT_INPUT_KINDS;
use crate::{
    builder::Submitted,
    hub::{self, Hub, Query},
    kinds::{self, PLACEMENT},
    typed,
};

/// By name, each with those of `written` that can bear on it.
pub async fn affected_add_ons<'a>(
    hub: &Hub,
    written: &[&'a Submitted<'a>],
) -> anyhow::Result<BTreeMap<String, Vec<&'a Submitted<'a>>>> {
    let kind_of = |one: &'a Submitted<'a>| one.target.resource.kind.as_str();
    let is_own = |one: &Submitted| one.target.resource.group == GROUP;
    let inputs = written
        .iter()
        .copied()
        .filter(|one| is_own(one) || PLACEMENT_INPUT_KINDS.contains(&kind_of(one)));
    let inputs = Vec::from_iter(inputs);
    // Behind a management cluster, Open Cluster Management may still serve the group.
    let Some(resource) = hub
        .resource(kind::ADD_ON)
        .ok()
        .filter(|_| !inputs.is_empty())
    else {
        return Ok(BTreeMap::new());
    };
    let mut add_ons = match hub
        .try_list(Query::all(resource, ""), typed::read::<AddOn>)
        .await
    {
        // Such a caller may not change an add-on's Placements either.
        Err(error) if hub::is_forbidden(&error) => return Ok(BTreeMap::new()),
        listed => listed?,
    };
    for one in inputs.iter().filter(|one| kind_of(one) == kind::ADD_ON) {
        add_ons.push(typed::read(&kinds::stored_add_on(&one.object))?);
    }
    let mut affected = BTreeMap::new();
    for add_on in &add_ons {
        let name = &add_on.metadata.name;
        let concerns = |one: &&'a Submitted<'a>| {
            let (target, mut placements) = (&one.target, add_on.spec.placements().iter());
            match kind_of(one) {
                kind::ADD_ON | kind::CLUSTER_ADD_ON => target.name == *name,
                kind::TEMPLATE | kind::CONFIG => {
                    let key = format!(
                        "{}/{}/{}",
                        target.resource.plural, target.namespace, target.name
                    );
                    add_on
                        .status
                        .roadstead
                        .config_generations
                        .contains_key(&key)
                }
                kind => placements.any(|it| {
                    ["", &it.namespace].contains(&target.namespace.as_str())
                        && (kind != PLACEMENT || it.name == target.name)
                }),
            }
        };
        if inputs.iter().any(concerns) {
            // A new version of the add-on may name templates, configs and Placements that the stored one does not.
            let is_for_another = |one: &&'a Submitted<'a>| {
                [kind::ADD_ON, kind::CLUSTER_ADD_ON].contains(&kind_of(one))
                    && one.target.name != *name
            };
            affected.insert(
                name.clone(),
                inputs
                    .iter()
                    .copied()
                    .filter(|one| !is_for_another(one))
                    .collect(),
            );
        }
    }
    Ok(affected)
}
