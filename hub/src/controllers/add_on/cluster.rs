//! Decides which ManagedClusterAddOns one cluster has, and keeps its labels. `installation` looks after each of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use roadstead_model::{
    api::{
        add_on::{self, ClusterAddOn, MANUAL, WORK_PREFIX, annotation, label},
        replica_set,
        work::CLEANUP_FINALIZER,
    },
    health::work_status::Reachability,
    kubernetes::meta::ObjectMeta,
    planners::add_on::{feature_label, side_works},
};

use super::installation::{Installed, Works};
use crate::{
    controllers::{context::ControllerContext, rollout::AddOnPlan},
    kinds::{AddOns, ClusterAddOns, Kind, unreadable},
    registry::{Error, Registry},
    store::{self, CLUSTERS, Cache, Record, WORKS, Write},
};

/// What the store has of one add-on for one cluster.
#[derive(Default)]
struct Stored {
    add_on: Option<Arc<Record>>,
    enabled: Option<Arc<Record>>,
    works: Works,
}

/// By the add-on's name.
fn read(view: &Cache, cluster: &str) -> BTreeMap<String, Stored> {
    let mut all = BTreeMap::<String, Stored>::new();
    for record in view.all(AddOns::RESOURCE) {
        all.entry(record.key().name.to_string()).or_default().add_on = Some(record.clone());
    }
    for record in view.in_namespace(ClusterAddOns::RESOURCE, cluster) {
        all.entry(record.key().name.to_string())
            .or_default()
            .enabled = Some(record.clone());
    }
    for work in view
        .in_namespace(WORKS, cluster)
        .filter(|it| it.key().name.starts_with(WORK_PREFIX))
    {
        let (own_name, labels) = (&work.key().name, &work.meta().labels);
        let Some(name) = labels.get(label::ADD_ON) else {
            continue;
        };
        let works = &mut all.entry(name.to_string()).or_default().works;
        if labels.get(replica_set::label::SET)
            == Some(&replica_set::set_label(add_on::NAMESPACE, name))
        {
            works.main.get_or_insert(work.clone());
        } else if *own_name == side_works::credentials_name(name) {
            works.credentials = Some(work.clone());
        } else if *own_name == side_works::lease_name(name) {
            works.lease = Some(work.clone());
        }
    }
    all
}

/// Returns when credentials are next due for renewal.
pub async fn reconcile(
    context: &ControllerContext,
    plans: &BTreeMap<String, Arc<AddOnPlan>>,
    name: &str,
) -> Result<Option<Timestamp>, Error> {
    let (cluster, reachability, all) = {
        let view = context.store().view();
        (
            view.get(CLUSTERS, "", name).cloned(),
            view.reachability(name),
            read(&view, name),
        )
    };
    let (mut renewals, mut failure, mut labels) = (BTreeSet::new(), None, BTreeMap::new());
    for (add_on, stored) in &all {
        let plan = plans.get(add_on).filter(|_| stored.add_on.is_some());
        // The rollout controller has yet to look at it.
        if stored.add_on.is_some() && plan.is_none() {
            continue;
        }
        let Some(record) = &stored.enabled else {
            let joined = cluster
                .as_deref()
                .filter(|_| reachability != Reachability::NotJoined);
            failure = failure.or(without_object(&context.registry, stored, plan, joined)
                .await
                .err());
            labels.extend(stored.add_on.as_ref().map(|_| (add_on, None)));
            continue;
        };
        if plan.is_some_and(|it| !it.follows(record)) {
            continue;
        }
        let installed = Installed {
            context,
            record,
            add_on: stored.add_on.as_deref(),
            plan: plan.map(Arc::as_ref),
            cluster: cluster.as_deref(),
            reachability,
            works: &stored.works,
        };
        let is_leaving =
            (stored.works.main.as_ref()).is_none_or(|it| it.meta().deletion_timestamp.is_some());
        let is_unwanted = is_leaving
            && record.meta().labels.contains_key(label::BY_PLACEMENT)
            && reachability != Reachability::NotJoined
            && plan.is_some_and(|it| it.is_complete && !it.chosen.contains_key(name));
        let is_adopted = record
            .meta()
            .annotations
            .contains_key(annotation::FOLLOWS_PLACEMENTS)
            && plan
                .and_then(|it| it.chosen.get(name))
                .is_some_and(|it| it != MANUAL);
        let is_deleting = record.meta().deletion_timestamp.is_some();
        let outcome = match (is_deleting, is_unwanted) {
            (true, _) if stored.works.iter().next().is_none() => {
                context
                    .registry
                    .remove_finalizer(record, CLEANUP_FINALIZER)
                    .await
            }
            (false, true) => context.registry.delete(record).await,
            (false, _) if is_adopted => {
                let write = Write::metadata(record, |meta| {
                    meta.annotations.remove(annotation::FOLLOWS_PLACEMENTS);
                    meta.labels
                        .insert(label::BY_PLACEMENT.into(), "true".into());
                });
                context
                    .store()
                    .commit(vec![write])
                    .await
                    .map(drop)
                    .map_err(Error::from)
            }
            _ => installed.reconcile().await.map(|outcome| {
                renewals.extend(outcome.renew_at);
                labels.extend(outcome.status.map(|it| (add_on, Some(feature_label(&it)))));
            }),
        };
        if is_deleting {
            labels.insert(add_on, None);
        }
        match outcome {
            Err(Error::Store(error @ store::Error::Damaged(_))) => {
                _ = unreadable::report(record, error)
            }
            outcome => failure = failure.or(outcome.err()),
        }
    }
    if let Some(write) = cluster.and_then(|it| label_write(&it, labels)) {
        context.store().commit(vec![write]).await?;
    }
    failure.map_or(Ok(renewals.pop_first()), Err)
}

/// Makes the ManagedClusterAddOn if a Placement chooses the cluster, and otherwise deletes what one has left.
async fn without_object(
    registry: &Registry,
    stored: &Stored,
    plan: Option<&Arc<AddOnPlan>>,
    cluster: Option<&Record>,
) -> Result<(), Error> {
    let live = stored
        .add_on
        .as_deref()
        .filter(|it| it.meta().deletion_timestamp.is_none());
    if let (Some(add_on), Some(plan), Some(cluster)) = (live, plan, cluster)
        && plan
            .chosen
            .get(cluster.key().name.as_str())
            .is_some_and(|it| it != MANUAL)
    {
        let object = ClusterAddOn {
            metadata: ObjectMeta {
                name: add_on.key().name.to_string(),
                namespace: cluster.key().name.to_string(),
                labels: [(label::BY_PLACEMENT.into(), "true".into())].into(),
                ..ObjectMeta::default()
            },
            ..ClusterAddOn::default()
        };
        let creation = registry.prepare::<ClusterAddOns>(None, &object).await?;
        let writes = creation
            .into_iter()
            .chain([add_on, cluster].map(Write::check_desired));
        registry.store().commit(writes.collect()).await?;
        return Ok(());
    }
    // Pods that still run, as after a restore, need the Secret in order to start again.
    if stored.works.main.is_some() {
        return Ok(());
    }
    for work in stored.works.iter() {
        registry.delete(work).await?;
    }
    Ok(())
}

/// `values` is by the add-on's name, with `None` for no label.
fn label_write(cluster: &Record, values: BTreeMap<&String, Option<&str>>) -> Option<Write> {
    let mut labels = cluster.meta().labels.clone();
    for (add_on, value) in values {
        let key = format!("{}{add_on}", label::FEATURE_PREFIX);
        match value {
            Some(value) => _ = labels.insert(key, value.into()),
            None => _ = labels.remove(&key),
        }
    }
    (labels != cluster.meta().labels).then(|| Write::metadata(cluster, |meta| meta.labels = labels))
}
