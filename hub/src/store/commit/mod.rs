//! The committer: the one task that writes to the database and to the cache. [`super::Store`]
//! queues commits for it. Between batches it also runs replication and compaction.

pub(super) mod batch;
mod fence;
pub(super) mod retry;

use std::{sync::Arc, time::Duration};

use tokio::sync::{mpsc, oneshot};

use self::batch::Batch;
use super::{
    Error, Record, Settings, Shared, Write,
    compaction::Compactor,
    database::{BodyKey, Database, Transaction},
    replication::{self, MAX_VERSIONS_PER_READ, catch_up, publish},
};
use crate::process_metrics::METERS;

const MAX_COMMITS_PER_BATCH: usize = 1024;
const COMPACTION_INTERVAL: Duration = Duration::from_secs(1);

type CommitResult = Result<Vec<Arc<Record>>, Error>;

pub(super) enum Request {
    Commit(Vec<Write>, oneshot::Sender<CommitResult>),
    Close,
}

pub(super) async fn run(
    shared: Arc<Shared>,
    mut queue: mpsc::Receiver<Request>,
    settings: Settings,
) {
    tokio::select! {
        () = serve(&shared, &mut queue, settings) => {}
        () = replication::watch(&shared) => {}
    }
    shared.database.close().await;
}

/// Never waits for a batch to fill: a batch is whatever arrived while the last one was written.
async fn serve(shared: &Shared, queue: &mut mpsc::Receiver<Request>, settings: Settings) {
    let mut compactor = Compactor::new(settings);
    let mut ticks = tokio::time::interval(COMPACTION_INTERVAL);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut announced = shared.announced.subscribe();
    announced.mark_changed();
    let mut requests = Vec::new();
    let mut open = true;
    while open {
        let is_compaction_due = tokio::select! {
            count = queue.recv_many(&mut requests, MAX_COMMITS_PER_BATCH) => {
                open = count > 0 && !requests.iter().any(|request| matches!(request, Request::Close));
                commit_batch(shared, std::mem::take(&mut requests)).await;
                compactor.is_behind(shared)
            }
            _ = announced.changed() => {
                let target = *announced.borrow_and_update();
                if let Err(error) = catch_up(shared, target).await {
                    shared.report("cannot read other replicas' writes", &error);
                }
                compactor.is_behind(shared)
            }
            _ = ticks.tick() => true,
        };
        if is_compaction_due && open {
            match compactor.compact(shared).await {
                Ok(true) => ticks.reset_immediately(),
                Ok(false) => {}
                Err(error) => {
                    shared.report("cannot compact the watch history", &error);
                    ticks.reset();
                }
            }
        }
    }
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
        shared.report("cannot commit", &error);
        METERS.failed_commits.inc_by(answers.len() as u64);
        vec![Err(error); answers.len()]
    });
    for (answer, outcome) in answers.into_iter().zip(outcomes) {
        // The caller may have given up.
        answer.send(outcome).ok();
    }
}

async fn write(shared: &Shared, commits: Vec<Vec<Write>>) -> Result<Vec<CommitResult>, Error> {
    let transaction = begin(shared).await?;
    let mut batch = Batch::default();
    let outcomes = {
        let cache = shared.cache.read();
        commits
            .into_iter()
            .map(|writes| batch.add(&cache, writes))
            .collect()
    };
    if batch.changes.is_empty() {
        transaction.abandon().await;
        return Ok(outcomes);
    }
    transaction.append(batch.take_rows()).await?;
    METERS.writes.inc_by(batch.changes.len() as u64);
    // What was just written is about to be read, by agents and watchers.
    for (digest, text) in batch.contents {
        shared
            .bodies
            .insert(BodyKey::Content(digest.to_string()), text);
    }
    for (revision, status) in batch.statuses {
        shared.bodies.insert(BodyKey::Status(revision), status.text);
    }
    let changes = batch.changes.into_iter();
    publish(
        shared,
        changes.map(|change| (change.record, change.removed)),
    );
    Ok(outcomes)
}

/// Locks the counter, and brings the cache up to its revision. Until the transaction ends, a
/// precondition that holds in the cache therefore also holds in the database.
async fn begin(shared: &Shared) -> Result<Box<dyn Transaction>, Error> {
    loop {
        let transaction = shared.database.begin().await?;
        let latest = transaction.counter().revision;
        let cached = shared.cache.read().revision();
        if latest < cached {
            return Err(Error::Rewound(cached));
        }
        if latest - cached <= MAX_VERSIONS_PER_READ.into() {
            catch_up(shared, latest).await?;
            return Ok(transaction);
        }
        // That is too much to read while holding the lock, for which every other replica waits.
        transaction.abandon().await;
        catch_up(shared, latest).await?;
    }
}
