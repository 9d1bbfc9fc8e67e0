//! The hub's state: a log of versions in SQL, and a cache of the latest ones in memory.
//!
//! ```text
//! commit ─▶ committer ─▶ database ─▶ cache ─▶ feed
//! ```
//!
//! A write is durable before the cache shows it, and the cache shows it before `commit` returns.
//! The cache holds [`Record`]s, which are small. Specs and statuses are read on demand.

mod bodies;
mod cache;
mod codec;
mod committer;
mod database;
mod encrypted;
mod feed;
mod key;
mod plan;
mod record;
mod sqlite;
#[cfg(test)]
mod tests;
mod write;

use std::{path::Path, sync::Arc, time::Duration};

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::{mpsc, oneshot, watch};

use self::{
    bodies::Bodies,
    committer::Request,
    database::{BodyKey, Database},
};
pub use self::{
    cache::{Cache, Change, Expired, StateCounts},
    feed::{Feed, Lagged},
    key::{KEY_FILE, KeyError},
    record::*,
    write::{Content, NewIntent, Write},
};

/// How long a caller waits for the database.
const DEADLINE: Duration = Duration::from_secs(30);
const QUEUED_COMMITS: usize = 4096;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("{0} already exists")]
    Exists(Key),
    #[error("{0} no longer exists")]
    Missing(Key),
    #[error("{0} has changed")]
    Changed(Key),
    #[error("that version is no longer kept")]
    Collected,
    #[error("the database did not answer within {DEADLINE:?}; a write may still take effect")]
    Timeout,
    #[error("the hub is stopping")]
    Closed,
    #[error(
        "the database has format {found}, and this release reads up to {known}: run a newer roadstead-hub"
    )]
    NewerFormat { found: i64, known: i64 },
    #[error("the database is damaged: {0}")]
    Damaged(String),
    #[error("the database failed: {0}")]
    Database(String),
    #[error(transparent)]
    Key(#[from] KeyError),
}

impl Error {
    /// The caller's picture was out of date: read again, and retry.
    pub fn is_conflict(&self) -> bool {
        matches!(
            self,
            Self::Exists(_) | Self::Missing(_) | Self::Changed(_) | Self::Collected
        )
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Settings {
    /// How long a change stays in the feed, and what it replaced in the database.
    pub history: Duration,
    /// Ends the history sooner under heavy load, since it is held in memory.
    pub most_changes: usize,
    /// The budget for specs and statuses in memory.
    pub body_cache_bytes: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            history: Duration::from_secs(300),
            most_changes: 50_000,
            body_cache_bytes: 64 << 20,
        }
    }
}

/// The cache at one revision. Commits wait for it, so drop it soon, and before taking another.
pub type View<'a> = RwLockReadGuard<'a, Cache>;

#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    requests: mpsc::Sender<Request>,
}

struct Shared {
    database: Box<dyn Database>,
    cache: RwLock<Cache>,
    bodies: Bodies,
    /// Signalled after the cache has moved on.
    advanced: watch::Sender<()>,
}

impl Store {
    /// Opens or creates the SQLite database in `directory`, which the caller has locked.
    pub async fn open(directory: &Path, settings: Settings) -> Result<Self, Error> {
        Self::open_with_key(directory, &directory.join(KEY_FILE), settings).await
    }

    pub async fn open_with_key(
        directory: &Path,
        key_file: &Path,
        settings: Settings,
    ) -> Result<Self, Error> {
        let database = sqlite::Sqlite::open(&directory.join("hub.db")).await?;
        let database = encrypted::Encrypted::open(Box::new(database), key_file).await?;
        Self::start(Box::new(database), settings).await
    }

    async fn start(database: Box<dyn Database>, settings: Settings) -> Result<Self, Error> {
        let counter = database.begin().await?.counter();
        let shared = Arc::new(Shared {
            database,
            cache: RwLock::new(Cache::new(counter.compacted)),
            bodies: Bodies::new(settings.body_cache_bytes),
            advanced: watch::Sender::new(()),
        });
        committer::catch_up(&shared, counter.revision).await?;
        let (requests, queue) = mpsc::channel(QUEUED_COMMITS);
        tokio::spawn(committer::run(shared.clone(), queue, settings));
        Ok(Self { shared, requests })
    }

    pub fn view(&self) -> View<'_> {
        self.shared.cache.read()
    }

    /// Every change from now on. To see everything, subscribe first and then scan a view.
    pub fn subscribe(&self) -> Feed {
        let revision = self.view().revision();
        self.subscribe_after(revision)
    }

    pub fn subscribe_after(&self, revision: Revision) -> Feed {
        Feed::new(self.shared.clone(), revision)
    }

    /// Makes all of the writes, or none. Returns the records written or removed, in order.
    ///
    /// Preconditions speak of the state before the first of these writes. Dropping the future
    /// does not take the writes back.
    pub async fn commit(&self, writes: Vec<Write>) -> Result<Vec<Arc<Record>>, Error> {
        let (answer, answered) = oneshot::channel();
        within_deadline(async {
            let sent = self.requests.send(Request::Commit(writes, answer)).await;
            sent.map_err(|_| Error::Closed)?;
            answered.await.map_err(|_| Error::Closed)?
        })
        .await
    }

    /// What [`Self::commit`] would return now. Nothing is written.
    pub fn preview(&self, writes: Vec<Write>) -> Result<Vec<Arc<Record>>, Error> {
        plan::Plan::default().add(&self.view(), writes)
    }

    /// The spec's canonical JSON, of which [`Record::spec_digest`] is the digest.
    pub async fn spec_json(&self, record: &Record) -> Result<Arc<str>, Error> {
        self.content(record.spec_digest()).await
    }

    pub async fn content(&self, digest: &str) -> Result<Arc<str>, Error> {
        self.body(BodyKey::Content(digest.to_owned())).await
    }

    /// The status as it was written, if one was.
    pub async fn status_json(&self, record: &Record) -> Result<Option<Arc<str>>, Error> {
        match &record.observed {
            Some(observed) => self
                .body(BodyKey::Status(observed.revision))
                .await
                .map(Some),
            None => Ok(None),
        }
    }

    async fn body(&self, key: BodyKey) -> Result<Arc<str>, Error> {
        if let Some(text) = self.shared.bodies.get(&key) {
            return Ok(text);
        }
        let stored = within_deadline(self.shared.database.body(&key)).await?;
        let text: Arc<str> = codec::text_of(stored.ok_or(Error::Collected)?)?.into();
        self.shared.bodies.insert(key, text.clone());
        Ok(text)
    }

    /// Finishes the commits that are queued, and closes the database.
    pub async fn close(&self) {
        if self.requests.send(Request::Close).await.is_ok() {
            self.requests.closed().await;
        }
    }
}

async fn within_deadline<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(DEADLINE, call)
        .await
        .unwrap_or(Err(Error::Timeout))
}
