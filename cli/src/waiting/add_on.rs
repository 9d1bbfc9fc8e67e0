//! Waits for an add-on, through its replica set.

use std::collections::BTreeMap;

use roadstead_model::api::add_on::{AddOnStatus, NOT_INSTALLED};
use serde_json::Value;

use super::{Deadline, Generation, diagnosis, follow, until_own_health};
use crate::{hub::Hub, target::CommandTarget, typed};

/// Waits until the add-on's replica set follows its spec, templates and configs as they are now. Returns the
/// add-on as it is then.
pub async fn until_synced(
    hub: &Hub,
    target: &CommandTarget<'_>,
    add_on: &Value,
    deadline: Deadline,
) -> anyhow::Result<Value> {
    let until = async |first: &Value, wanted: &BTreeMap<String, i64>| {
        let decide = |current: Option<&Value>| {
            let current = current.ok_or_else(|| target.not_found())?;
            let (meta, status) = (
                typed::metadata(current)?,
                typed::status::<AddOnStatus>(current)?,
            );
            let mut followed = status.roadstead.config_generations.iter();
            Ok(meta.deletion_timestamp.is_some()
                || (status.observed_generation == meta.generation
                    && followed.all(|(key, it)| Some(it) >= wanted.get(key))))
        };
        let timed_out = |_: &Value| Ok(format!("the hub has not yet planned {target}"));
        anyhow::Ok(
            follow(hub, target, first, deadline, decide, timed_out)
                .await?
                .unwrap_or_default(),
        )
    };
    let add_on = until(add_on, &BTreeMap::new()).await?;
    let mut wanted = typed::status::<AddOnStatus>(&add_on)?
        .roadstead
        .config_generations;
    for (key, generation) in &mut wanted {
        if let [resource, namespace, name] = Vec::from_iter(key.splitn(3, '/'))[..]
            && let Some(config) = hub
                .get(&hub.resource(resource)?.path(namespace, name))
                .await?
        {
            *generation = typed::metadata(&config)?.generation;
        }
    }
    until(&add_on, &wanted).await
}

pub(super) async fn until_healthy(
    hub: &Hub,
    target: &CommandTarget<'_>,
    add_on: &Value,
    generation: Generation,
    deadline: Deadline,
) -> anyhow::Result<Value> {
    let (add_on, kind) = (
        until_synced(hub, target, add_on, deadline).await?,
        target.resource.handler(),
    );
    let status = typed::status::<AddOnStatus>(&add_on)?;
    if status.roadstead.phase.is_empty() {
        return match (status.health.reason == NOT_INSTALLED, generation) {
            (true, Generation::Applied) => Ok(add_on),
            (true, Generation::Latest) => {
                until_own_health(hub, target, &add_on, generation, deadline).await
            }
            (false, _) => anyhow::bail!("{target} is {}", diagnosis(kind, &add_on)?),
        };
    }
    let set_target = CommandTarget::add_on_set(hub, &target.name)?;
    let is_changed =
        |old: &Value, new: &Value| old["metadata"]["generation"] != new["metadata"]["generation"];
    let mut followed = set_target.fetch(hub).await?;
    let set = loop {
        let error = match until_own_health(hub, &set_target, &followed, generation, deadline).await
        {
            Ok(set) => break set,
            Err(error) => error,
        };
        // Any cluster's ManagedClusterAddOn may change the set meanwhile, which is no conflict.
        let latest = set_target.fetch(hub).await?;
        if !is_changed(&followed, &latest) || is_changed(&add_on, &target.fetch(hub).await?) {
            return Err(error);
        }
        followed = latest;
    };
    // A rollout is complete without its unreachable clusters. Otherwise a Lease or the add-on's own word is still to come.
    match set_target
        .resource
        .handler()
        .health(&set)?
        .is_some_and(|it| it.state.is_good())
    {
        true => {
            until_own_health(hub, target, &target.fetch(hub).await?, generation, deadline).await
        }
        false => target.fetch(hub).await,
    }
}
