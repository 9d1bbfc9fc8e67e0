//! Marks stored state that may be older than what runs on the clusters.
//!
//! The `restore` command calls [`mark_all`] on the works and replica sets of a backup. The marks are
//! described in `kinds::restored`. Both that command and a starting hub call [`unconfirmed::mark`].

pub mod revocations;
pub mod unconfirmed;

use roadstead_model::{
    api::replica_set::label,
    kubernetes::{helm::Hook, workloads},
};

use crate::{
    agents::was_delivered,
    kinds::{
        Kind, ReplicaSets, Works, Wrappers,
        restored::{Restored, halt, mark},
    },
    store::{Error, Record, Store, WORKS, Write},
};

const MAX_WRITES_PER_COMMIT: usize = 1000;

/// Marks every work and replica set of a backup. Returns how many sets there are.
pub async fn mark_all(store: &Store) -> Result<usize, Error> {
    let all = |resource| Vec::from_iter(store.view().all(resource).cloned());
    let mut marks = Vec::new();
    for work in all(WORKS) {
        let restored = if work.meta().labels.contains_key(label::SET) {
            Restored::Release
        } else if was_delivered(&work) || runs_to_completion(store, &work).await? {
            Restored::Delivered
        } else {
            Restored::Pending
        };
        marks.push(mark(&work, restored));
    }
    commit(store, marks).await?;

    // The work of a wrapper that cannot be read keeps the mark from above, so it is held if it
    // may have run.
    let runs = all(Wrappers::RESOURCE).into_iter();
    let runs = runs.filter_map(|job| job.read_status::<Wrappers>().ok()?.run);
    let works = runs.filter_map(|run| store.view().get(WORKS, &run.cluster, &run.work).cloned());
    commit(store, works.map(|it| mark(&it, Restored::Job)).collect()).await?;

    let sets = all(ReplicaSets::RESOURCE);
    for set in &sets {
        store.commit(vec![halt(store, set).await?]).await?;
    }
    Ok(sets.len())
}

async fn commit(store: &Store, writes: Vec<Write>) -> Result<(), Error> {
    for writes in writes.chunks(MAX_WRITES_PER_COMMIT) {
        store.commit(writes.to_vec()).await?;
    }
    Ok(())
}

/// Whether the work has a Job, a hook or another object that must not run twice.
async fn runs_to_completion(store: &Store, work: &Record) -> Result<bool, Error> {
    let workload = store.spec::<Works>(work).await?.workload;
    Ok((workload.parsed()).any(|it| workloads::runs_once(&it) || Hook::of(&it).is_some()))
}
