//! Which work a question about a work, a replica set or a job is put to.

use std::sync::Arc;

use roadstead_model::{inquiry::Refusal, rollout, work::Reachability};

use crate::{
    kinds::{Kind, ReplicaSets, Wrappers},
    store::{Cache, Record, WORKS},
};

/// An empty `cluster` stands for any.
pub(super) fn work_of(
    record: &Arc<Record>,
    cluster: &str,
    cache: &Cache,
) -> Result<Arc<Record>, Refusal> {
    let key = record.key();
    let work = match key.resource.as_str() {
        WORKS => Some(record),
        ReplicaSets::RESOURCE => least_healthy(record, cluster, cache),
        Wrappers::RESOURCE => Some(current_attempt(record, cache)?),
        _ => None,
    };
    let work = work.filter(|work| cluster.is_empty() || work.key().namespace == cluster);
    work.cloned().ok_or_else(|| {
        Refusal::not_found(match cluster {
            "" => format!("{key} is on no cluster"),
            _ => format!("{key} is not on cluster {cluster:?}"),
        })
    })
}

/// A cluster that can answer comes before one that cannot.
fn least_healthy<'a>(set: &Record, cluster: &'a str, cache: &'a Cache) -> Option<&'a Arc<Record>> {
    let label = rollout::set_label(&set.key().namespace, &set.key().name);
    let is_member =
        |work: &&Arc<Record>| work.meta().labels.get(rollout::label::SET) == Some(&label);
    if !cluster.is_empty() {
        return cache.in_namespace(WORKS, cluster).find(is_member);
    }
    cache.all(WORKS).filter(is_member).min_by_key(|work| {
        let is_lost = !matches!(
            cache.reachability(&work.key().namespace),
            Reachability::Reachable { .. }
        );
        (is_lost, cache.work_health(work).state)
    })
}

fn current_attempt<'a>(job: &Record, cache: &'a Cache) -> Result<&'a Arc<Record>, Refusal> {
    let status = job.cached::<Wrappers>().status;
    let run = status.run.as_ref();
    run.and_then(|run| cache.get(WORKS, &run.cluster, &run.work))
        .ok_or_else(|| {
            Refusal::not_found(format!(
                "job {} has no pods on any cluster; it is {:?}: {}",
                job.key().name,
                status.stage,
                status.explanation()
            ))
        })
}
