//! Keeps the cache level with a database that others write to as well.
//!
//! After the counter's `compacted`, every revision has a row. So a hub that reads consecutive
//! revisions has missed nothing, and one that meets a gap loads everything again.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::{
    Cache, Error, Record, Revision, Shared, codec,
    database::{Database, StoredVersion},
};

pub(super) const VERSIONS_PER_READ: u32 = 4096;
/// Bounds the delay when a notification is lost.
const POLL_PERIOD: Duration = Duration::from_secs(1);

/// Everything in the database, with the history that it still has.
pub(super) async fn load(database: &dyn Database) -> Result<Cache, Error> {
    let mut snapshot = database.snapshot().await?;
    let counter = snapshot.counter();
    let mut cache = Cache::new(counter.compacted);
    let mut stored = snapshot.versions_after(0, VERSIONS_PER_READ).await?;
    // A start waits for this, so one thread decodes each read while the next is made.
    while let Some(last) = stored.last().map(|version| version.revision) {
        let filling = tokio::task::spawn_blocking(move || {
            for (record, removed) in decode(stored)? {
                cache.apply(record, removed);
            }
            Ok::<_, Error>(cache)
        });
        stored = snapshot.versions_after(last, VERSIONS_PER_READ).await?;
        cache = filling
            .await
            .map_err(|failure| match failure.try_into_panic() {
                Ok(panic) => std::panic::resume_unwind(panic),
                Err(_) => Error::Closed,
            })??;
    }
    cache.advance_to(counter.revision);
    Ok(cache)
}

/// Reads what other hubs committed, and any commit of this one that took effect unacknowledged.
/// Only the committer may call it.
pub(super) async fn catch_up(shared: &Shared, target: Revision) -> Result<(), Error> {
    loop {
        let cached = shared.cache.read().revision();
        if cached >= target {
            return Ok(());
        }
        let stored = shared.database.versions_after(cached, VERSIONS_PER_READ);
        let stored = stored.await?;
        let last = stored.last().map(|version| version.revision);
        if last == Some(cached + stored.len() as Revision) {
            publish(shared, decode(stored)?.into_iter());
        } else {
            reload(shared, target).await?;
        }
    }
}

/// Feeds find their positions gone from the new cache's history, and their readers scan again.
async fn reload(shared: &Shared, target: Revision) -> Result<(), Error> {
    tracing::warn!("this hub fell behind the database's history, and loads everything again");
    let cache = load(&*shared.database).await?;
    if cache.revision() < target {
        return Err(Error::Rewound(target));
    }
    let outdated = std::mem::replace(&mut *shared.cache.write(), cache);
    shared.advanced.send_replace(());
    drop(outdated);
    Ok(())
}

fn decode(stored: Vec<StoredVersion>) -> Result<Vec<(Arc<Record>, bool)>, Error> {
    let records = stored.into_iter().map(codec::record_of);
    records
        .map(|decoded| decoded.map(|(record, removed)| (Arc::new(record), removed)))
        .collect()
}

pub(super) fn publish(shared: &Shared, versions: impl Iterator<Item = (Arc<Record>, bool)>) {
    let mut cache = shared.cache.write();
    for (record, removed) in versions {
        cache.apply(record, removed);
    }
    drop(cache);
    shared.advanced.send_replace(());
}

/// Tells the committer of others' commits, for as long as it is polled.
pub(super) async fn watch(shared: &Shared) {
    if !shared.database.is_shared() {
        return std::future::pending().await;
    }
    let poll = async {
        let mut was_reachable = true;
        loop {
            sleep(POLL_PERIOD).await;
            let is_reachable = shared.latest.read(shared).await.is_ok();
            if is_reachable && !was_reachable {
                tracing::info!("the database answers again");
            }
            was_reachable = is_reachable;
        }
    };
    let heard = |revision| announce(shared, revision);
    tokio::join!(poll, shared.database.listen(&heard));
}

fn announce(shared: &Shared, revision: Revision) {
    if revision > shared.cache.read().revision() {
        shared
            .announced
            .send_modify(|known| *known = revision.max(*known));
    }
}

pub(super) async fn sync(shared: &Shared) -> Result<(), Error> {
    let mut advanced = shared.advanced.subscribe();
    let target = shared.latest.read(shared).await?;
    while shared.cache.read().revision() < target {
        // The sender lives in `shared`, so the channel cannot close.
        advanced.changed().await.ok();
    }
    Ok(())
}

/// The last reading of the database's revision, and when it began.
#[derive(Default)]
pub(super) struct Latest(Mutex<Option<(Instant, Result<Revision, Error>)>>);

impl Latest {
    /// All who arrive during one query share the next, or its failure.
    async fn read(&self, shared: &Shared) -> Result<Revision, Error> {
        let arrived = Instant::now();
        let mut last = self.0.lock().await;
        if let Some((as_of, outcome)) = &*last
            && *as_of > arrived
        {
            return outcome.clone();
        }
        let began = Instant::now();
        let outcome = shared.database.counter().await;
        let outcome = outcome.map(|counter| counter.revision);
        let as_of = match &outcome {
            Ok(revision) => {
                announce(shared, *revision);
                began
            }
            Err(error) => {
                shared.report("cannot read the database", error);
                Instant::now()
            }
        };
        *last = Some((as_of, outcome.clone()));
        outcome
    }
}
