//! The one task that writes to the database and to the cache.

use std::{sync::Arc, time::Duration};

use tokio::sync::{mpsc, oneshot};

use super::{
    Error, Record, Revision, Settings, Shared, Write, codec,
    database::Transaction,
    plan::{self, Plan},
};

const COMMITS_PER_BATCH: usize = 1024;
const VERSIONS_PER_READ: u32 = 4096;
/// Commits wait while a sweep runs, so each is kept short.
const CHANGES_PER_SWEEP: usize = 2048;
const SWEEP_PERIOD: Duration = Duration::from_secs(1);

type Outcome = Result<Vec<Arc<Record>>, Error>;

pub(super) enum Request {
    Commit(Vec<Write>, oneshot::Sender<Outcome>),
    Close,
}

/// Never waits for a batch to fill: a batch is whatever arrived while the last one was written.
pub(super) async fn run(
    shared: Arc<Shared>,
    mut queue: mpsc::Receiver<Request>,
    settings: Settings,
) {
    let mut sweeps = tokio::time::interval(SWEEP_PERIOD);
    sweeps.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut requests = Vec::new();
    let mut open = true;
    while open {
        let sweep_due = tokio::select! {
            count = queue.recv_many(&mut requests, COMMITS_PER_BATCH) => {
                open = count > 0 && !requests.iter().any(|request| matches!(request, Request::Close));
                commit_batch(&shared, std::mem::take(&mut requests)).await;
                shared.cache.read().history_length() >= settings.most_changes + CHANGES_PER_SWEEP
            }
            _ = sweeps.tick() => true,
        };
        if sweep_due {
            match sweep(&shared, &settings).await {
                Ok(CHANGES_PER_SWEEP) => sweeps.reset_immediately(),
                Ok(_) => {}
                Err(error) => tracing::error!(%error, "cannot drop old history"),
            }
        }
    }
    shared.database.close().await;
}

async fn commit_batch(shared: &Shared, requests: Vec<Request>) {
    let commits = requests.into_iter().filter_map(|request| match request {
        Request::Commit(writes, answer) => Some((writes, answer)),
        Request::Close => None,
    });
    let (commits, answers): (Vec<_>, Vec<_>) = commits.unzip();
    if commits.is_empty() {
        return;
    }
    let outcomes = write(shared, commits).await.unwrap_or_else(|error| {
        tracing::error!(%error, commits = answers.len(), "cannot commit");
        vec![Err(error); answers.len()]
    });
    for (answer, outcome) in answers.into_iter().zip(outcomes) {
        // The caller may have given up.
        answer.send(outcome).ok();
    }
}

async fn write(shared: &Shared, commits: Vec<Vec<Write>>) -> Result<Vec<Outcome>, Error> {
    let transaction = begin(shared).await?;
    let mut plan = Plan::default();
    let outcomes = {
        let cache = shared.cache.read();
        commits
            .into_iter()
            .map(|writes| plan.add(&cache, writes))
            .collect()
    };
    if plan.changes.is_empty() {
        return Ok(outcomes);
    }
    transaction.append(codec::rows_of(&plan)).await?;
    // What was just written is about to be read, by agents and watchers.
    for (key, text) in plan.bodies {
        shared.bodies.insert(key, text);
    }
    let changes = plan.changes.into_iter();
    publish(
        shared,
        changes.map(|change| (change.record, change.removed)),
    );
    Ok(outcomes)
}

/// Locks the counter and brings the cache level with it. Until the transaction ends, a
/// precondition that holds in the cache therefore holds in the database.
async fn begin(shared: &Shared) -> Result<Box<dyn Transaction>, Error> {
    let transaction = shared.database.begin().await?;
    let counter = transaction.counter();
    let cached = shared.cache.read().revision();
    if !(counter.compacted..=counter.revision).contains(&cached) {
        let cause = format!("its history does not include revision {cached}; restart the hub");
        return Err(Error::Database(cause));
    }
    catch_up(shared, counter.revision).await?;
    Ok(transaction)
}

/// Reads what this process has not seen committed: everything at the start, and later a commit
/// that took effect although it reported a failure.
pub(super) async fn catch_up(shared: &Shared, target: Revision) -> Result<(), Error> {
    loop {
        let cached = shared.cache.read().revision();
        if cached >= target {
            return Ok(());
        }
        let stored = shared
            .database
            .versions_after(cached, VERSIONS_PER_READ)
            .await?;
        if stored.is_empty() {
            shared.cache.write().advance_to(target);
        }
        let records: Vec<_> = stored
            .into_iter()
            .map(codec::record_of)
            .collect::<Result<_, _>>()?;
        publish(
            shared,
            records
                .into_iter()
                .map(|(record, removed)| (Arc::new(record), removed)),
        );
    }
}

fn publish(shared: &Shared, versions: impl Iterator<Item = (Arc<Record>, bool)>) {
    let mut cache = shared.cache.write();
    for (record, removed) in versions {
        cache.apply(record, removed);
    }
    drop(cache);
    shared.advanced.send_replace(());
}

/// Drops the oldest changes and what only they needed. Returns how many.
async fn sweep(shared: &Shared, settings: &Settings) -> Result<usize, Error> {
    let (count, garbage) = {
        let cache = shared.cache.read();
        let overdue = || {
            cache
                .overdue(settings.history, settings.most_changes)
                .take(CHANGES_PER_SWEEP)
        };
        (overdue().count(), plan::garbage_of(overdue()))
    };
    if count > 0 {
        begin(shared).await?.collect(&garbage).await?;
        shared.cache.write().forget_through(garbage.through);
    }
    Ok(count)
}
