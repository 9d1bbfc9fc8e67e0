//! Loads the cache at the start, and keeps it up to date with a database that other replicas write
//! to. The committer drives it.
//!
//! Every revision after the counter's `compacted` has a row. So a hub that reads consecutive
//! revisions has missed nothing, and one that finds a gap loads everything again.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::{
    Cache, Error, Record, Revision, Shared,
    database::{Database, Snapshot, StoredVersion, codec, desired_decoder::DesiredDecoder},
};

pub(super) const MAX_VERSIONS_PER_READ: u32 = 4096;
/// Bounds the delay when a notification is lost.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Everything in the database, with as much of the watch history as it still has.
pub(super) async fn load(database: &dyn Database) -> Result<Cache, Error> {
    let mut snapshot = database.snapshot().await?;
    let counter = snapshot.counter();
    let desired_states = read_table(
        &mut *snapshot,
        |snapshot, after| snapshot.desired_states_after(after, MAX_VERSIONS_PER_READ),
        (Vec::new(), DesiredDecoder::default()),
        |(desired_states, decoder), (revision, body)| {
            desired_states.push((revision, decoder.decode(revision, &body)?));
            Ok(())
        },
        |(revision, _)| *revision,
    );
    let state = (Cache::new(counter.compacted), desired_states.await?.0);
    let versions = read_table(
        &mut *snapshot,
        |snapshot, after| snapshot.versions_after(after, MAX_VERSIONS_PER_READ),
        state,
        |(cache, desired_states), row| {
            let found =
                desired_states.binary_search_by_key(&row.desired, |(revision, _)| *revision);
            let desired = found.ok().map(|index| desired_states[index].1.clone());
            let (record, removed) = codec::record_of(row.revision, row.body, desired)?;
            cache.apply(record, removed);
            Ok(())
        },
        |row| row.revision,
    );
    let (mut cache, _) = versions.await?;
    cache.advance_to(counter.revision);
    Ok(cache)
}

type ReadAfter<Row> = fn(&mut dyn Snapshot, Revision) -> BoxFuture<'_, Result<Vec<Row>, Error>>;

/// Adds every row to `state`. The hub's start waits for this, so another thread adds each page of
/// rows while the next page is read.
async fn read_table<Row: Send + 'static, State: Send + 'static>(
    snapshot: &mut dyn Snapshot,
    read_after: ReadAfter<Row>,
    mut state: State,
    add: fn(&mut State, Row) -> Result<(), Error>,
    revision_of: fn(&Row) -> Revision,
) -> Result<State, Error> {
    let mut rows = read_after(snapshot, 0).await?;
    while let Some(last) = rows.last().map(revision_of) {
        let adding = tokio::task::spawn_blocking(move || {
            let added = rows.into_iter().try_for_each(|row| add(&mut state, row));
            added.map(|()| state)
        });
        rows = read_after(snapshot, last).await?;
        state = adding
            .await
            .map_err(|failure| match failure.try_into_panic() {
                Ok(panic) => std::panic::resume_unwind(panic),
                Err(_) => Error::Closed,
            })??;
    }
    Ok(state)
}

/// Reads other replicas' commits, and any commit of this replica that took effect although its
/// acknowledgement was lost. Only the committer may call it.
pub(super) async fn catch_up(shared: &Shared, target: Revision) -> Result<(), Error> {
    loop {
        let cached = shared.cache.read().revision();
        if cached >= target {
            return Ok(());
        }
        let stored = shared
            .database
            .versions_after(cached, MAX_VERSIONS_PER_READ);
        let stored = stored.await?;
        let last = stored.last().map(|version| version.revision);
        if last == Some(cached + stored.len() as Revision) {
            let mut decoder = DesiredDecoder::default();
            let decoded = stored
                .into_iter()
                .map(|it| decode(it, &mut decoder, &shared.cache.read()));
            let decoded: Vec<_> = decoded.collect::<Result<_, _>>()?;
            publish(shared, decoded.into_iter());
        } else {
            reload(shared, target).await?;
        }
    }
}

/// The new cache's watch history does not reach back to the feeds' positions, so their readers scan
/// again.
async fn reload(shared: &Shared, target: Revision) -> Result<(), Error> {
    tracing::warn!("this hub fell behind the database's history, and loads everything again");
    let cache = load(&shared.database).await?;
    if cache.revision() < target {
        return Err(Error::Rewound(target));
    }
    let outdated = std::mem::replace(&mut *shared.cache.write(), cache);
    shared.advanced.send_replace(());
    drop(outdated);
    Ok(())
}

fn decode(
    stored: StoredVersion,
    decoder: &mut DesiredDecoder,
    cache: &Cache,
) -> Result<(Arc<Record>, bool), Error> {
    let revision = stored.revision;
    let desired = stored.desired_body.map(|it| decoder.decode(revision, &it));
    // Most versions change only the status, so they share the cached desired state.
    let desired = desired.transpose()?.map(|read| match cache.at(&read.key) {
        Some(cached) if cached.desired.revision == read.revision => cached.desired.clone(),
        _ => read,
    });
    codec::record_of(revision, stored.body, desired)
}

pub(super) fn publish(shared: &Shared, versions: impl Iterator<Item = (Arc<Record>, bool)>) {
    let mut cache = shared.cache.write();
    for (record, removed) in versions {
        cache.apply(record, removed);
    }
    drop(cache);
    shared.advanced.send_replace(());
}

/// Tells the committer of other replicas' commits. It runs until it is dropped.
pub(super) async fn watch(shared: &Shared) {
    if !shared.database.is_shared() {
        return std::future::pending().await;
    }
    let poll = async {
        let mut was_reachable = true;
        loop {
            sleep(POLL_INTERVAL).await;
            let is_reachable = shared.latest.read(shared).await.is_ok();
            if is_reachable && !was_reachable {
                tracing::info!("the database answers again");
            }
            was_reachable = is_reachable;
        }
    };
    let on_revision = |revision| announce(shared, revision);
    tokio::join!(poll, shared.database.listen(&on_revision));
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

/// The result of the last query for the database's revision, and when that query began.
#[derive(Default)]
pub(super) struct LatestRevision(Mutex<Option<(Instant, Result<Revision, Error>)>>);

impl LatestRevision {
    /// Callers that arrive during one query share the result of the next, even if that is a
    /// failure.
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
