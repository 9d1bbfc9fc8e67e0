//! The metrics about the fleet, computed from the cache for each scrape. Every replica gives the
//! same figures, so queries take the `max`.

use std::{cmp::Reverse, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use roadstead_model::{
    api::{
        batch::Queue,
        health::{HealthState, unknown::CLUSTER_UNREACHABLE},
        replica_set::Phase,
    },
    health::work_status::Reachability,
    planners::queue::render::OWNER_LABEL,
};
use roadstead_telemetry::metrics::Page;

use crate::{
    kinds::{Kind, Queues, ReplicaSets, replica_set_summary::SetSummary},
    store::{CLUSTERS, Error, Key, Record, StateSet, Store, WORKS},
};

/// The most series for each metric whose labels name objects.
const MAX_NAMED: usize = 100;
const MAX_CERTIFICATES: usize = 10;
/// The most works to visit in each state, since commits wait during the visit.
const MAX_VISITED: usize = 10_000;
/// Every edit makes a work `Unknown` for a moment, which must not create a series.
const UNKNOWN_GRACE: SignedDuration = SignedDuration::from_mins(1);
/// At least this many clusters, lost within [`SHARED_OUTAGE_SPAN`], count as one shared outage.
const MIN_LOST_TOGETHER: usize = 3;
const SHARED_OUTAGE_SPAN: SignedDuration = SignedDuration::from_mins(2);

pub(super) fn write(page: &mut Page, store: &Store, now: Timestamp) {
    let all = |resource| Vec::from_iter(store.view().all(resource).cloned());
    let clusters = all(CLUSTERS);
    certificates(page, &clusters);
    let (sets, unreadable_sets) = read_all(all(ReplicaSets::RESOURCE), |set| {
        Ok((set.key().clone(), SetSummary::published(set)?))
    });
    let (all_queues, unreadable_queues) = read_all(all(Queues::RESOURCE), Record::read::<Queues>);
    page.gauges(
        "roadstead_unreadable_objects",
        "Objects that this replica cannot read, and leaves out of the other metrics",
        ["objects"],
        [("rollouts", unreadable_sets), ("queues", unreadable_queues)]
            .map(|(objects, count)| ([objects.into()], count as f64)),
    );
    let capped = [
        ("works", works(page, store, now)),
        ("clusters", reachability(page, &clusters)),
        ("rollouts", rollouts(page, &sets, now)),
        ("queues", queues(page, all_queues)),
        ("usage", super::usage::write(page, store, now)),
    ];
    page.gauges(
        "roadstead_names_capped",
        "Whether there are more of these objects to name than series for them",
        ["objects"],
        capped.map(|(objects, capped)| ([objects.into()], f64::from(capped))),
    );
}

/// The objects that can be read, and the number of those that cannot.
fn read_all<T>(
    records: Vec<Arc<Record>>,
    read: impl Fn(&Record) -> Result<T, Error>,
) -> (Vec<T>, usize) {
    let objects: Vec<_> = records.iter().filter_map(|it| read(it).ok()).collect();
    let unreadable = records.len() - objects.len();
    (objects, unreadable)
}

/// Returns whether any series were dropped. The functions below pass that result on.
fn cap<T>(named: &mut Vec<T>) -> bool {
    let is_capped = named.len() > MAX_NAMED;
    named.truncate(MAX_NAMED);
    is_capped
}

fn works(page: &mut Page, store: &Store, now: Timestamp) -> bool {
    let counts = store.view().fleet().works;
    page.gauges(
        "roadstead_works",
        "Works by published health",
        ["state"],
        HealthState::ALL.map(|state| ([state.to_string()], counts.get(state) as f64)),
    );
    let (mut named, mut is_capped) = (Vec::new(), false);
    for state in [
        HealthState::Degraded,
        HealthState::Failed,
        HealthState::Unknown,
    ] {
        let (view, start) = (store.view(), Key::new(WORKS, "", ""));
        // A lost cluster is named once, and not for each of its works.
        let is_reachable = |cluster: &str| view.reachability(cluster).is_reachable();
        let mut unvisited = view.works_in(StateSet::only(state), &start, is_reachable);
        let works = unvisited.by_ref().take(MAX_VISITED);
        // A batch job's failure concerns its submitter, and not the fleet's operator.
        let works = works.filter(|work| !work.meta().labels.contains_key(OWNER_LABEL));
        let problems = works.filter_map(|work| {
            let (key, health) = (work.key(), view.work_health(work));
            let is_fresh = |since| now.duration_since(since) < UNKNOWN_GRACE;
            if state == HealthState::Unknown && health.since.is_some_and(is_fresh) {
                return None;
            }
            let (cluster, name) = (key.namespace.to_string(), key.name.to_string());
            Some(([cluster, name, state.to_string(), health.reason], 1.0))
        });
        named.extend(problems.take(MAX_NAMED + 1 - named.len()));
        is_capped |= unvisited.next().is_some();
    }
    is_capped |= cap(&mut named);
    page.gauges(
        "roadstead_work_problem",
        "A work on a reachable cluster that is Degraded, Failed, or Unknown for over a minute",
        ["cluster", "work", "state", "reason"],
        named,
    );
    is_capped
}

fn reachability(page: &mut Page, clusters: &[Arc<Record>]) -> bool {
    let mut counts = ["NotJoined", "Reachable", "Unreachable", "Unconfirmed"].map(|it| (it, 0.0));
    let mut lost = Vec::new();
    for cluster in clusters {
        let index = match cluster.reachability_stamp.reachability {
            Reachability::NotJoined => 0,
            Reachability::Reachable { .. } => 1,
            unconfirmed if unconfirmed.is_unconfirmed() => 3,
            Reachability::Unreachable { .. } => 2,
        };
        counts[index].1 += 1.0;
        // A cluster that the hub was told to refuse does not count as lost.
        let health = cluster.cluster_status().map(|status| &status.health);
        if let Some(health) = health.filter(|health| health.reason == CLUSTER_UNREACHABLE) {
            lost.push((health.since.unwrap_or_default(), &cluster.key().name));
        }
    }
    page.gauges(
        "roadstead_clusters",
        "Clusters by reachability",
        ["reachability"],
        counts.map(|(reachability, count)| ([reachability.into()], count)),
    );
    lost.sort_unstable();
    let together = lost_together(&Vec::from_iter(lost.iter().map(|(since, _)| *since)));
    page.gauge(
        "roadstead_clusters_lost_together",
        "Unreachable clusters that were lost at about the same time as two or more others",
        together.iter().filter(|it| **it).count() as f64,
    );
    let mut named: Vec<_> = together.into_iter().zip(lost).collect();
    named.sort_by_key(|(together, (since, _))| (*together, Reverse(*since)));
    let is_capped = cap(&mut named);
    page.gauges(
        "roadstead_cluster_lost_timestamp_seconds",
        "When an unreachable cluster was lost",
        ["cluster", "lost"],
        named.into_iter().map(|(together, (since, name))| {
            let how = if together { "together" } else { "alone" };
            ([name.to_string(), how.into()], since.as_second() as f64)
        }),
    );
    is_capped
}

/// Which of the clusters were lost together. It goes by the times at which they were lost, and not
/// by how many are unreachable, so that an old outage does not hide a new one.
fn lost_together(sorted: &[Timestamp]) -> Vec<bool> {
    let (count, span) = (MIN_LOST_TOGETHER, SHARED_OUTAGE_SPAN);
    let mut together = vec![false; sorted.len()];
    for (first, times) in sorted.windows(count).enumerate() {
        if times[count - 1].duration_since(times[0]) <= span {
            together[first..first + count].fill(true);
        }
    }
    together
}

fn certificates(page: &mut Page, clusters: &[Arc<Record>]) {
    let expiries = clusters.iter().filter_map(|cluster| {
        let expiry = cluster.cluster_status()?.health.certificate_expiry?;
        Some((expiry.as_second(), &cluster.key().name))
    });
    let mut expiries: Vec<_> = expiries.collect();
    expiries.sort_unstable();
    expiries.truncate(MAX_CERTIFICATES);
    page.gauges(
        "roadstead_cluster_certificate_expiry_timestamp_seconds",
        "When an agent's certificate runs out, for those that do so first",
        ["cluster"],
        (expiries.into_iter()).map(|(expiry, name)| ([name.to_string()], expiry as f64)),
    );
}

fn rollouts(page: &mut Page, sets: &[(Key, SetSummary)], now: Timestamp) -> bool {
    use Phase::{
        Blocked, Complete, Deleting, Failed, Paused, Progressing, RolledBack, RollingBack,
    };
    let all = [
        Progressing,
        Paused,
        Blocked,
        Complete,
        Failed,
        RollingBack,
        RolledBack,
        Deleting,
    ];
    let count = |wanted| sets.iter().filter(|(_, set)| set.phase == wanted).count() as f64;
    page.gauges(
        "roadstead_rollouts",
        "ManifestWorkReplicaSets by the phase of their rollout",
        ["phase"],
        all.map(|phase| ([phase.to_string()], count(phase))),
    );
    let is_stalled = |set: &SetSummary| set.progress_expected_by.is_some_and(|time| time < now);
    let stopped = sets
        .iter()
        .filter(|(_, set)| matches!(set.phase, Blocked | Failed | RolledBack) || is_stalled(set))
        .map(|(key, set)| {
            (
                [
                    key.namespace.to_string(),
                    key.name.to_string(),
                    set.phase.to_string(),
                ],
                1.0,
            )
        });
    let mut named = stopped.collect();
    let is_capped = cap(&mut named);
    page.gauges(
        "roadstead_rollout_problem",
        "A rollout that is Blocked, Failed or RolledBack, or has stalled",
        ["set_namespace", "set", "phase"],
        named,
    );
    is_capped
}

fn queues(page: &mut Page, mut queues: Vec<Queue>) -> bool {
    queues.sort_by_key(|queue| Reverse((queue.status.waiting, queue.status.admitted)));
    let is_capped = cap(&mut queues);
    let jobs = queues.iter().flat_map(|queue| {
        let status = &queue.status;
        [("waiting", status.waiting), ("admitted", status.admitted)]
            .map(|(state, jobs)| ([queue.metadata.name.clone(), state.into()], jobs as f64))
    });
    page.gauges(
        "roadstead_queue_jobs",
        "A queue's jobs",
        ["queue", "state"],
        jobs,
    );
    let shares = queues.iter().filter_map(|queue| {
        let quota = queue.spec.total_quota();
        let limits = quota.iter().filter(|(_, limit)| limit.nanos() > 0);
        let shares = limits
            .map(|(name, limit)| queue.status.used.get(name).nanos() as f64 / limit.nanos() as f64);
        Some(([queue.metadata.name.clone()], shares.reduce(f64::max)?))
    });
    page.gauges(
        "roadstead_queue_quota_used_ratio",
        "The share in use of the resource of which a queue has least left",
        ["queue"],
        shares,
    );
    is_capped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clusters_are_lost_together_by_their_times_and_not_by_their_number() {
        for (seconds, expected) in [
            (&[][..], ""),
            (&[0, 1], "--"),
            (&[0, 1, 120], "TTT"),
            (&[0, 500, 1000, 1500], "----"),
            (&[0, 900, 901, 902, 1010, 5000], "-TTTT-"),
        ] {
            let times = seconds
                .iter()
                .map(|it| Timestamp::from_second(*it).unwrap());
            let together = lost_together(&Vec::from_iter(times)).into_iter();
            let found: String = together.map(|it| if it { 'T' } else { '-' }).collect();
            assert_eq!(found, expected, "{seconds:?}");
        }
    }
}
