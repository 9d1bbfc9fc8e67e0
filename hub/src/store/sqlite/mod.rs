//! The embedded [`Database`], which a hub uses when it has no `--database`.

mod export;
mod reencrypt;
mod script;

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use futures::{Stream, TryStreamExt};
use roadstead_model::canonical;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, SqliteConnection, SqliteExecutor, SqlitePool,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};
use tokio::sync::{Mutex, OwnedMappedMutexGuard, OwnedMutexGuard};

pub(super) use self::export::Export;
use self::script::Script;
use super::{
    Error, Revision,
    database::{
        BodyKey, Counter, Database, Garbage, MAX_READ_BYTES, Rows, Snapshot, StoredVersion,
        Transaction, VersionRow,
    },
};
use crate::system::data_dir;

/// In the data directory.
pub(super) const FILE_NAME: &str = "hub.db";
/// Each entry migrates to the next format. The format number is the number of entries that have
/// run.
const MIGRATIONS: &[&str] = &[include_str!("../migrations/sqlite-1.sql")];
const MAX_READERS: u32 = 4;
/// After a burst, the write-ahead log is cut back to this.
const MAX_WAL_BYTES: &str = "67108864";
/// About 40 MiB. A page that is written again and again before a checkpoint is copied once.
const PAGES_PER_CHECKPOINT: &str = "10000";
/// With a smaller buffer, the connection's thread and the reader keep waking each other.
const BUFFERED_ROWS: usize = 4096;
/// The writer's page cache. SQLite reads a negative number as KiB.
const WRITER_CACHE: &str = "-8192";

pub(super) struct Sqlite {
    /// `None` once closed. A pool would add a round trip to each use.
    writer: Arc<Mutex<Option<SqliteConnection>>>,
    readers: SqlitePool,
}

impl Sqlite {
    pub async fn open(path: &Path) -> Result<Self, Error> {
        Self::migrate(path, MIGRATIONS).await
    }

    pub async fn migrate(path: &Path, migrations: &[&str]) -> Result<Self, Error> {
        // SQLite gives its log files the mode of the database file.
        data_dir::open_private(path)?;
        let mut reader = read_only_options(path).connect().await?;
        let format = known_format(&mut reader, migrations.len()).await?;
        if (1..migrations.len()).contains(&format) {
            copy(
                &mut reader,
                &path.with_added_extension(format!("format-{format}")),
            )
            .await?;
        }
        reader.close().await?;
        let writing = read_only_options(path)
            .read_only(false)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            // On macOS a plain fsync stops at the drive's cache.
            .pragma("fullfsync", "ON")
            .pragma("journal_size_limit", MAX_WAL_BYTES)
            .pragma("wal_autocheckpoint", PAGES_PER_CHECKPOINT)
            .pragma("cache_size", WRITER_CACHE);
        let mut writer = writing.connect().await?;
        if format < migrations.len() {
            let (steps, reached) = (migrations[format..].join("\n"), migrations.len());
            let script =
                format!("BEGIN IMMEDIATE; {steps} PRAGMA user_version = {reached}; COMMIT");
            sqlx::raw_sql(AssertSqlSafe(script))
                .execute(&mut writer)
                .await?;
        }
        let readers = SqlitePoolOptions::new()
            .max_connections(MAX_READERS)
            .test_before_acquire(false)
            .idle_timeout(None)
            .max_lifetime(None);
        Ok(Self {
            writer: Arc::new(Mutex::new(Some(writer))),
            readers: readers.connect_with(read_only_options(path)).await?,
        })
    }
}

fn read_only_options(path: &Path) -> SqliteConnectOptions {
    let options = SqliteConnectOptions::new()
        .filename(path)
        .row_buffer_size(BUFFERED_ROWS);
    options.read_only(true).disable_statement_logging()
}

/// The database's format, unless it is newer than `known`. Use a read-only connection, so that a
/// newer release's database stays untouched.
async fn known_format(reader: &mut SqliteConnection, known: usize) -> Result<usize, Error> {
    let found: i64 = sqlx::query_scalar("PRAGMA user_version")
        .fetch_one(reader)
        .await?;
    let format = usize::try_from(found)
        .ok()
        .filter(|format| *format <= known);
    format.ok_or(Error::NewerFormat {
        found,
        known: known as i64,
    })
}

/// Copies the database atomically.
async fn copy(reader: &mut SqliteConnection, to: &Path) -> Result<(), Error> {
    let partial = to.with_added_extension("partial");
    let file = data_dir::open_private(&partial)?;
    file.set_len(0)?;
    let vacuum = sqlx::query("VACUUM INTO ?").bind(partial.to_string_lossy());
    if let Err(error) = vacuum.execute(reader).await {
        std::fs::remove_file(&partial)?;
        return Err(error.into());
    }
    file.sync_all()?;
    data_dir::rename(&partial, to)?;
    tracing::info!(copy = %to.display(), "copied the database, to migrate it");
    Ok(())
}

async fn counter(connection: impl SqliteExecutor<'_>) -> Result<Counter, Error> {
    let query = sqlx::query_as("SELECT revision, compacted FROM counter");
    let (revision, compacted) = query.fetch_one(connection).await?;
    Ok(Counter {
        revision,
        compacted,
    })
}

#[async_trait]
impl Database for Sqlite {
    fn is_shared(&self) -> bool {
        false
    }

    async fn counter(&self) -> Result<Counter, Error> {
        counter(&self.readers).await
    }

    /// Takes no SQLite lock. The data directory's lock keeps other hubs out, and if the counter
    /// moves nonetheless, the commit fails.
    async fn begin(&self) -> Result<Box<dyn Transaction>, Error> {
        let writer = self.writer.clone().lock_owned().await;
        let writer = OwnedMutexGuard::try_map(writer, Option::as_mut);
        let mut writer = writer.map_err(|_| Error::Closed)?;
        let counter = counter(&mut *writer).await?;
        Ok(Box::new(WriteTransaction { writer, counter }))
    }

    async fn versions_after(
        &self,
        revision: Revision,
        limit: u32,
    ) -> Result<Vec<StoredVersion>, Error> {
        let query = sqlx::query_as::<_, (_, _, _)>(
            "SELECT versions.revision, versions.body, intents.body
             FROM versions LEFT JOIN intents ON intents.revision = versions.intent
             WHERE versions.revision > ? ORDER BY versions.revision LIMIT ?",
        );
        let rows = query.bind(revision).bind(limit).fetch(&self.readers);
        let size =
            |it: &StoredVersion| it.body.len() + it.desired_body.as_ref().map_or(0, Vec::len);
        read_page(rows.map_ok(StoredVersion::from), size).await
    }

    async fn snapshot(&self) -> Result<Box<dyn Snapshot>, Error> {
        let mut open = self.readers.begin().await?;
        let counter = counter(&mut *open).await?;
        Ok(Box::new(ReadTransaction { open, counter }))
    }

    async fn bodies(&self, keys: &[BodyKey]) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let (digests, revisions) = BodyKey::split(keys);
        let (mut contents, mut statuses) = (Vec::new(), Vec::new());
        if !digests.is_empty() {
            let query = sqlx::query_as(
                "SELECT digest, body FROM contents WHERE digest IN (SELECT value FROM json_each(?)) AND length(body) <= ?",
            );
            contents = query
                .bind(list(&digests))
                .bind(BodyKey::max_bytes(keys))
                .fetch_all(&self.readers)
                .await?;
        }
        if !revisions.is_empty() {
            let query = sqlx::query_as(
                "SELECT revision, body FROM statuses WHERE revision IN (SELECT value FROM json_each(?)) AND length(body) <= ?",
            );
            statuses = query
                .bind(list(&revisions))
                .bind(BodyKey::max_bytes(keys))
                .fetch_all(&self.readers)
                .await?;
        }
        Ok(BodyKey::answers(keys, contents, statuses))
    }

    async fn close(&self) {
        // The last connection to close checkpoints the write-ahead log, which a reader cannot do.
        // So the writer closes last.
        self.readers.close().await;
        let writer = self.writer.lock().await.take();
        if let Some(writer) = writer
            && let Err(error) = writer.close().await
        {
            tracing::warn!(%error, "cannot close the database");
        }
    }
}

/// The rows up to the one that reaches [`MAX_READ_BYTES`].
async fn read_page<Row>(
    mut rows: impl Stream<Item = sqlx::Result<Row>> + Unpin,
    size: fn(&Row) -> usize,
) -> Result<Vec<Row>, Error> {
    let (mut page, mut bytes) = (Vec::new(), 0);
    while bytes < MAX_READ_BYTES
        && let Some(row) = rows.try_next().await?
    {
        bytes += size(&row);
        page.push(row);
    }
    Ok(page)
}

/// For `json_each`.
fn list(keys: &impl serde::Serialize) -> String {
    canonical::to_value(keys).to_string()
}

struct ReadTransaction {
    open: sqlx::Transaction<'static, sqlx::Sqlite>,
    counter: Counter,
}

#[async_trait]
impl Snapshot for ReadTransaction {
    fn counter(&self) -> Counter {
        self.counter
    }

    async fn desired_states_after(
        &mut self,
        revision: Revision,
        limit: u32,
    ) -> Result<Vec<(Revision, Vec<u8>)>, Error> {
        let query = sqlx::query_as(
            "SELECT revision, body FROM intents WHERE revision > ? ORDER BY revision LIMIT ?",
        );
        let rows = query.bind(revision).bind(limit).fetch(&mut *self.open);
        read_page(rows, |(_, body): &(_, Vec<u8>)| body.len()).await
    }

    async fn versions_after(
        &mut self,
        revision: Revision,
        limit: u32,
    ) -> Result<Vec<VersionRow>, Error> {
        let query = sqlx::query_as::<_, (_, _, _)>(
            "SELECT revision, intent, body FROM versions WHERE revision > ? ORDER BY revision LIMIT ?",
        );
        let rows = query.bind(revision).bind(limit).fetch(&mut *self.open);
        read_page(rows.map_ok(VersionRow::from), |it| it.body.len()).await
    }
}

struct WriteTransaction {
    writer: OwnedMappedMutexGuard<Option<SqliteConnection>, SqliteConnection>,
    counter: Counter,
}

#[async_trait]
impl Transaction for WriteTransaction {
    fn counter(&self) -> Counter {
        self.counter
    }

    async fn append(mut self: Box<Self>, rows: Rows) -> Result<(), Error> {
        let mut script = Script::default();
        // If the counter has moved, this sets it to NULL, which the column refuses.
        script
            .statement("UPDATE counter SET revision = CASE revision WHEN ? THEN ? END")
            .bind(self.counter.revision)?
            .bind(rows.revision)?;
        script.insert(
            "OR IGNORE INTO contents",
            "(?,?)",
            rows.contents,
            |script, (digest, body)| script.bind(digest)?.bind(body),
        )?;
        script.insert(
            "INTO statuses",
            "(?,?)",
            rows.statuses,
            |script, (revision, body)| script.bind(revision)?.bind(body),
        )?;
        script.insert(
            "INTO intents",
            "(?,?,?,?,?)",
            rows.desired_states,
            |script, desired| {
                script
                    .bind(desired.revision)?
                    .bind(desired.digests.spec.as_str())?
                    .bind(desired.digests.last_applied.as_deref())?
                    .bind(desired.digests.managed_fields.as_deref())?
                    .bind(desired.body)
            },
        )?;
        script.insert(
            "INTO versions",
            "(?,?,?)",
            rows.versions,
            |script, version| {
                script
                    .bind(version.revision)?
                    .bind(version.desired)?
                    .bind(version.body)
            },
        )?;
        script.commit(&mut self.writer).await
    }

    async fn delete_garbage(mut self: Box<Self>, garbage: &Garbage) -> Result<(), Error> {
        let mut script = Script::default();
        script
            .statement("DELETE FROM versions WHERE revision IN (SELECT value FROM json_each(?))")
            .bind(list(&garbage.versions))?
            .statement("DELETE FROM intents WHERE revision IN (SELECT value FROM json_each(?))")
            .bind(list(&garbage.desired_states))?
            .statement("DELETE FROM statuses WHERE revision IN (SELECT value FROM json_each(?))")
            .bind(list(&garbage.statuses))?
            .statement(
                "DELETE FROM contents WHERE digest IN (SELECT value FROM json_each(?))
                 AND NOT EXISTS (SELECT 1 FROM intents WHERE spec = digest)
                 AND NOT EXISTS (SELECT 1 FROM intents WHERE last_applied = digest)
                 AND NOT EXISTS (SELECT 1 FROM intents WHERE managed_fields = digest)",
            )
            .bind(list(&garbage.contents))?
            .statement("UPDATE counter SET compacted = max(compacted, ?)")
            .bind(garbage.through)?;
        script.commit(&mut self.writer).await
    }
}
