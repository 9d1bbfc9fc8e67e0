//! Marks the health results that a hub finds in its database as unconfirmed, since it cannot tell how
//! old they are. The server calls it before it serves anything, and so does the `restore` command.
//!
//! A work's published health follows its cluster's, so no work is written. Replica sets and jobs
//! store their own health, and their controllers may take a while to start, so they are marked in
//! the same commit. One that cannot be read is left as it is, and reported.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use roadstead_model::{
    api::{
        batch::Stage,
        health::{HealthState, unknown},
        replica_set::{self, Clusters as ClusterNames, ReplicaSetStatus},
        work,
    },
    health::cluster_status,
    kubernetes::meta::{Condition, ConditionStatus},
};

use crate::{
    kinds::{Clusters, Kind, ReplicaSets, Wrappers, unreadable},
    store::{CLUSTERS, Cache, Error, Record, Store, WORKS, Write, retry_on_conflict},
    system::clock,
};

/// Marks every reachable cluster as unconfirmed, except those for which `has_live_owner` says that a
/// running replica has the agent's stream, and so keeps the status current.
pub async fn mark(
    store: &Store,
    has_live_owner: impl Fn(&Cache, &str) -> bool,
) -> Result<(), Error> {
    retry_on_conflict(Error::is_conflict, || try_mark(store, &has_live_owner)).await
}

async fn try_mark(
    store: &Store,
    has_live_owner: impl Fn(&Cache, &str) -> bool,
) -> Result<(), Error> {
    let now = clock::now();
    let (mut writes, sets) = {
        let view = store.view();
        let clusters = view.all(CLUSTERS).filter(|cluster| {
            cluster.reachability_stamp.reachability.is_reachable()
                && !has_live_owner(&view, &cluster.key().name)
        });
        let clusters: BTreeMap<_, _> = clusters.map(|it| (&*it.key().name, it)).collect();
        let statuses = clusters.values().filter_map(|cluster| {
            let status = cluster_status::unconfirmed(cluster.cluster_status()?.clone(), now);
            Some(Write::status::<Clusters>(cluster, &status).if_unchanged(cluster))
        });
        let jobs = view.all(Wrappers::RESOURCE).filter_map(|job| {
            let mut status = unreadable::or_report(job, job.read_status::<Wrappers>())?;
            let run = status.run.as_mut()?;
            run.unconfirmed = true;
            (clusters.contains_key(&*run.cluster) && status.stage == Stage::Running)
                .then(|| Write::status::<Wrappers>(job, &status).if_unchanged(job))
        });
        let writes: Vec<_> = statuses.chain(jobs).collect();
        (writes, sets_on(&view, clusters.keys().copied()))
    };
    for (set, clusters) in sets {
        let mut status = match store.status::<ReplicaSets>(&set).await {
            Err(error @ Error::Damaged(_)) => {
                unreadable::report(&set, error);
                continue;
            }
            status => status?,
        };
        if status.health.state.is_good() {
            set_unconfirmed(&mut status, clusters, now);
            writes.push(Write::status::<ReplicaSets>(&set, &status).if_unchanged(&set));
        }
    }
    if !writes.is_empty() {
        store.commit(writes).await?;
    }
    Ok(())
}

/// Each replica set that has an unfinished work on any of `clusters`, and on which.
fn sets_on<'a>(
    view: &Cache,
    clusters: impl Iterator<Item = &'a str>,
) -> Vec<(Arc<Record>, ClusterNames)> {
    let mut by_label: BTreeMap<&str, ClusterNames> = BTreeMap::new();
    for cluster in clusters {
        let reachability = view.reachability(cluster);
        for work in view.in_namespace(WORKS, cluster) {
            if let Some(label) = work.meta().labels.get(replica_set::label::SET)
                && !work.work_state(reachability).is_outcome()
            {
                by_label.entry(label).or_default().add(cluster);
            }
        }
    }
    let sets = by_label.into_iter().filter_map(|(label, clusters)| {
        let (namespace, name) = replica_set::parse_set_label(label)?;
        let set = view.get(ReplicaSets::RESOURCE, namespace, name)?;
        Some((set.clone(), clusters))
    });
    sets.collect()
}

/// Changes the fields that a client's wait reads. The rollout controller writes the rest later.
fn set_unconfirmed(status: &mut ReplicaSetStatus, clusters: ClusterNames, now: Timestamp) {
    let health = &mut status.health;
    (health.state, health.since) = (HealthState::Unknown, Some(now));
    health.reason = unknown::UNCONFIRMED.into();
    health.message = format!("{clusters:.3}: The agent has yet to confirm its last report");
    health.rollout.relapsed = clusters;
    let conditions = status.conditions.iter_mut();
    for healthy in conditions.filter(|it| it.r#type == work::condition::HEALTHY) {
        *healthy = Condition {
            status: ConditionStatus::Unknown,
            reason: health.reason.clone(),
            message: health.message.clone(),
            last_transition_time: Some(now),
            ..healthy.clone()
        };
    }
}
