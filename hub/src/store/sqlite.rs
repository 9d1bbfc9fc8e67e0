//! The embedded database.

use std::path::Path;

use async_trait::async_trait;
use roadstead_model::canonical;
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection, QueryBuilder, SqliteConnection, SqlitePool,
    query_builder::Separated,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

use super::{
    Error, Revision,
    database::{BodyKey, Counter, Database, Garbage, Rows, StoredVersion, Transaction},
};
use crate::data_dir;

/// Each entry takes the format one step further. The format is the number of entries run.
const MIGRATIONS: &[&str] = &[include_str!("migrations/sqlite-1.sql")];
const READERS: u32 = 4;
const ROWS_PER_STATEMENT: usize = 256;
/// After a burst, the write-ahead log is cut back to this.
const LOG_BYTES: &str = "67108864";

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Database(match error.as_database_error() {
            Some(cause) => cause.message().to_owned(),
            None => error.to_string(),
        })
    }
}

pub(super) struct Sqlite {
    writer: SqlitePool,
    readers: SqlitePool,
}

impl Sqlite {
    pub async fn open(path: &Path) -> Result<Self, Error> {
        // SQLite gives its log files the mode of the database file.
        data_dir::open_private(path).map_err(|cause| Error::Database(cause.to_string()))?;
        let options = SqliteConnectOptions::new()
            .filename(path)
            .disable_statement_logging();
        let reading = options.clone().read_only(true);
        let format = known_format(&reading).await?;
        let writing = options
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            // On macOS a plain fsync stops at the drive's cache.
            .pragma("fullfsync", "ON")
            .pragma("journal_size_limit", LOG_BYTES);
        let writer = pool(1).connect_with(writing).await?;
        for (migration, reached) in MIGRATIONS.iter().zip(1..).skip(format) {
            let mut transaction = writer.begin_with("BEGIN IMMEDIATE").await?;
            let script = format!("{migration} PRAGMA user_version = {reached};");
            sqlx::raw_sql(AssertSqlSafe(script))
                .execute(&mut *transaction)
                .await?;
            transaction.commit().await?;
        }
        let readers = pool(READERS).connect_with(reading).await?;
        Ok(Self { writer, readers })
    }
}

fn pool(connections: u32) -> SqlitePoolOptions {
    let options = SqlitePoolOptions::new().max_connections(connections);
    options
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
}

/// Asks over a read-only connection, so that a newer release's database stays as it is.
async fn known_format(reading: &SqliteConnectOptions) -> Result<usize, Error> {
    let mut connection = reading.connect().await?;
    let found: i64 = sqlx::query_scalar("PRAGMA user_version")
        .fetch_one(&mut connection)
        .await?;
    connection.close().await?;
    let known = MIGRATIONS.len();
    let format = usize::try_from(found)
        .ok()
        .filter(|format| *format <= known);
    format.ok_or(Error::NewerFormat {
        found,
        known: known as i64,
    })
}

#[async_trait]
impl Database for Sqlite {
    async fn begin(&self) -> Result<Box<dyn Transaction>, Error> {
        let mut open = self.writer.begin_with("BEGIN IMMEDIATE").await?;
        let query = sqlx::query_as("SELECT revision, compacted FROM counter");
        let (revision, compacted) = query.fetch_one(&mut *open).await?;
        let counter = Counter {
            revision,
            compacted,
        };
        Ok(Box::new(Locked { open, counter }))
    }

    async fn versions_after(
        &self,
        revision: Revision,
        limit: u32,
    ) -> Result<Vec<StoredVersion>, Error> {
        let query = sqlx::query_as(
            "SELECT versions.revision, versions.body, intents.body
             FROM versions LEFT JOIN intents ON intents.revision = versions.intent
             WHERE versions.revision > ? ORDER BY versions.revision LIMIT ?",
        );
        let rows = query
            .bind(revision)
            .bind(limit)
            .fetch_all(&self.readers)
            .await?;
        let version = |(revision, body, intent_body)| StoredVersion {
            revision,
            body,
            intent_body,
        };
        Ok(rows.into_iter().map(version).collect())
    }

    async fn body(&self, key: &BodyKey) -> Result<Option<Vec<u8>>, Error> {
        let query = match key {
            BodyKey::Content(digest) => {
                sqlx::query_scalar("SELECT body FROM contents WHERE digest = ?").bind(digest)
            }
            BodyKey::Status(revision) => {
                sqlx::query_scalar("SELECT body FROM statuses WHERE revision = ?").bind(revision)
            }
        };
        Ok(query.fetch_optional(&self.readers).await?)
    }

    async fn close(&self) {
        // The last connection folds the log into the database, which a reader cannot do.
        self.readers.close().await;
        self.writer.close().await;
    }
}

struct Locked {
    open: sqlx::Transaction<'static, sqlx::Sqlite>,
    counter: Counter,
}

#[async_trait]
impl Transaction for Locked {
    fn counter(&self) -> Counter {
        self.counter
    }

    async fn append(mut self: Box<Self>, rows: Rows) -> Result<(), Error> {
        let connection = &mut *self.open;
        insert(
            connection,
            "INSERT OR IGNORE INTO contents ",
            rows.contents,
            |mut row, (digest, body)| {
                row.push_bind(digest).push_bind(body);
            },
        )
        .await?;
        insert(
            connection,
            "INSERT INTO statuses ",
            rows.statuses,
            |mut row, (revision, body)| {
                row.push_bind(revision).push_bind(body);
            },
        )
        .await?;
        insert(
            connection,
            "INSERT INTO intents ",
            rows.intents,
            |mut row, intent| {
                row.push_bind(intent.revision)
                    .push_bind(intent.digests.spec)
                    .push_bind(intent.digests.last_applied)
                    .push_bind(intent.digests.managed_fields)
                    .push_bind(intent.body);
            },
        )
        .await?;
        insert(
            connection,
            "INSERT INTO versions ",
            rows.versions,
            |mut row, version| {
                row.push_bind(version.revision)
                    .push_bind(version.intent)
                    .push_bind(version.body);
            },
        )
        .await?;
        let count = sqlx::query("UPDATE counter SET revision = ?").bind(rows.revision);
        count.execute(connection).await?;
        Ok(self.open.commit().await?)
    }

    async fn collect(mut self: Box<Self>, garbage: &Garbage) -> Result<(), Error> {
        let deletions = [
            (
                "DELETE FROM versions WHERE revision IN (SELECT value FROM json_each(?))",
                canonical::to_value(&garbage.versions),
            ),
            (
                "DELETE FROM intents WHERE revision IN (SELECT value FROM json_each(?))",
                canonical::to_value(&garbage.intents),
            ),
            (
                "DELETE FROM statuses WHERE revision IN (SELECT value FROM json_each(?))",
                canonical::to_value(&garbage.statuses),
            ),
            (
                "DELETE FROM contents WHERE digest IN (SELECT value FROM json_each(?))
                 AND NOT EXISTS (SELECT 1 FROM intents WHERE spec = digest)
                 AND NOT EXISTS (SELECT 1 FROM intents WHERE last_applied = digest)
                 AND NOT EXISTS (SELECT 1 FROM intents WHERE managed_fields = digest)",
                canonical::to_value(&garbage.contents),
            ),
        ];
        for (statement, keys) in deletions {
            sqlx::query(statement)
                .bind(keys.to_string())
                .execute(&mut *self.open)
                .await?;
        }
        let count = sqlx::query("UPDATE counter SET compacted = max(compacted, ?)");
        count.bind(garbage.through).execute(&mut *self.open).await?;
        Ok(self.open.commit().await?)
    }
}

/// Many rows to a statement, because each statement is a round trip to the connection's thread.
async fn insert<Row>(
    connection: &mut SqliteConnection,
    start: &'static str,
    rows: Vec<Row>,
    bind: fn(Separated<'_, sqlx::Sqlite, &'static str>, Row),
) -> Result<(), Error> {
    let mut rows = rows.into_iter();
    while rows.len() > 0 {
        // Only the two usual sizes are worth a place among the prepared statements.
        let usual = rows.len() == 1 || rows.len() >= ROWS_PER_STATEMENT;
        let mut statement = QueryBuilder::new(start);
        statement.push_values(rows.by_ref().take(ROWS_PER_STATEMENT), bind);
        statement
            .build()
            .persistent(usual)
            .execute(&mut *connection)
            .await?;
    }
    Ok(())
}
