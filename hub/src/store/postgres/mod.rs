//! The [`Database`] that replicas share, which a hub uses when it has `--database`.

mod bulk;
mod connections;
mod reencrypt;
mod schema;
mod transaction;
mod url;

use std::{convert::Infallible, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::BoxFuture;
use sqlx::{
    AssertSqlSafe, Executor, PgConnection,
    postgres::{PgListener, PgPoolOptions},
};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout},
};

pub(super) use self::bulk::BulkConnection;
pub use self::url::PostgresUrl;
use self::{
    connections::{Connections, QUERY_TIMEOUT, within},
    transaction::LockedTransaction,
};
use super::{
    Error, Revision,
    database::{
        BodyKey, Counter, Database, MAX_READ_BYTES, Snapshot, StoredVersion, Transaction,
        VersionRow,
    },
    encryption::key::EncryptionKey,
};

/// Connections for reading specs and statuses. Writing, replication, polling and listening take one
/// more each.
const MAX_READERS: usize = 4;
const MIGRATION_TIMEOUT: Duration = Duration::from_mins(10);
/// A notification channel is shared by the whole database, but a hub in another schema has its own
/// revisions. So the channel is named after the counter's table.
const CHANNEL_NAME: &str = "SELECT 'roadstead_' || tableoid::text FROM roadstead_counter";
const RELISTEN_DELAY: Duration = Duration::from_secs(1);
/// After this long with no notification, the listener checks that it is still connected.
const LISTENER_CHECK_INTERVAL: Duration = Duration::from_secs(30);
const SNAPSHOT: &str = "
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL idle_in_transaction_session_timeout = '5min'";

pub(super) struct Postgres {
    connections: Arc<Connections>,
    readers: Semaphore,
}

/// The row that identifies the database's encryption key.
pub(super) struct KeyRow {
    pub id: String,
    /// The key itself, in a database that was first used with no key file.
    pub text: Option<String>,
}

impl KeyRow {
    pub fn with_key(key: &EncryptionKey) -> Self {
        Self {
            id: key.id(),
            text: Some(key.text()),
        }
    }

    /// The key itself, if the row holds it.
    pub fn parse(&self) -> Result<Option<EncryptionKey>, Error> {
        let parse = |text: &String| {
            EncryptionKey::parse(text.as_bytes(), "the key in the database".as_ref())
        };
        Ok(self.text.as_ref().map(parse).transpose()?)
    }

    pub fn id_only(key: &EncryptionKey) -> Self {
        Self {
            id: key.id(),
            text: None,
        }
    }

    async fn read(connection: &mut PgConnection) -> Result<Option<Self>, Error> {
        let query = sqlx::query_as("SELECT id, key FROM roadstead_key");
        let row = query.fetch_optional(connection).await?;
        Ok(row.map(|(id, text)| Self { id, text }))
    }

    async fn write_if_first(&self, connection: &mut PgConnection) -> Result<(), Error> {
        let insert = "INSERT INTO roadstead_key (id, key) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        let query = sqlx::query(insert).bind(&self.id).bind(&self.text);
        query.execute(connection).await?;
        Ok(())
    }
}

impl Postgres {
    pub async fn open(url: &PostgresUrl) -> Result<Self, Error> {
        let options = url.connect_options()?;
        if url::is_exposed(&options) {
            tracing::warn!("the database's certificate is not checked; add sslmode=verify-full");
        }
        let connections = Arc::new(Connections::new(options));
        let mut connection = within(QUERY_TIMEOUT, connections.connect()).await?;
        within(MIGRATION_TIMEOUT, async {
            connection
                .execute("BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'")
                .await?;
            schema::migrate(&mut connection).await?;
            Ok(connection.execute("COMMIT").await?)
        })
        .await?;
        connections.put_back(connection);
        Ok(Self {
            connections,
            readers: Semaphore::new(MAX_READERS),
        })
    }

    /// Stores `proposal` if the database has no key yet, and returns what it then has.
    pub async fn init_key(&self, proposal: &KeyRow) -> Result<KeyRow, Error> {
        let kept = self.call(proposal, |connection, proposal| {
            Box::pin(async move {
                proposal.write_if_first(connection).await?;
                KeyRow::read(connection).await
            })
        });
        kept.await?.ok_or_else(|| sqlx::Error::RowNotFound.into())
    }

    /// `None` in a database that no hub has used.
    pub async fn key(&self) -> Result<Option<KeyRow>, Error> {
        self.call(&(), |connection, ()| Box::pin(KeyRow::read(connection)))
            .await
    }

    /// Repeats the query once on a new connection, since an idle one may have broken long ago.
    async fn call<Input: Sync + ?Sized, T>(
        &self,
        input: &Input,
        query: for<'a> fn(&'a mut PgConnection, &'a Input) -> BoxFuture<'a, Result<T, Error>>,
    ) -> Result<T, Error> {
        let attempt = || async {
            let mut connection = self.connections.take().await?;
            let answer = query(&mut connection, input).await?;
            self.connections.put_back(connection);
            Ok(answer)
        };
        let outcome = within(QUERY_TIMEOUT, async {
            match attempt().await {
                Err(Error::Unavailable(_)) => {
                    self.connections.discard_idle();
                    attempt().await
                }
                outcome => outcome,
            }
        });
        outcome
            .await
            .inspect_err(|_| self.connections.discard_idle())
    }

    async fn listen_until_disconnected(
        &self,
        on_revision: &(dyn Fn(Revision) + Sync),
    ) -> Result<Infallible, Error> {
        let pool = PgPoolOptions::new().max_connections(1);
        let pool = pool.connect_lazy_with(self.connections.options.clone());
        let mut listener = within(QUERY_TIMEOUT, async {
            let channel: String = sqlx::query_scalar(CHANNEL_NAME).fetch_one(&pool).await?;
            let mut listener = PgListener::connect_with(&pool).await?;
            listener.eager_reconnect(false);
            listener.listen(&channel).await?;
            Ok(listener)
        })
        .await?;
        loop {
            match timeout(LISTENER_CHECK_INTERVAL, listener.try_recv()).await {
                Ok(received) => {
                    let closed = || Error::Unavailable("the connection closed".into());
                    if let Ok(revision) = received?.ok_or_else(closed)?.payload().parse() {
                        on_revision(revision);
                    }
                }
                Err(_) => {
                    let check = async { Ok(listener.execute("SELECT 1").await?) };
                    within(QUERY_TIMEOUT, check).await?;
                }
            }
        }
    }
}

async fn counter(connection: &mut PgConnection) -> Result<Counter, Error> {
    let query = sqlx::query_as(schema::COUNTER);
    schema::counter_of(query.fetch_one(connection).await?)
}

async fn versions_after(
    connection: &mut PgConnection,
    (revision, limit): (Revision, u32),
) -> Result<Vec<StoredVersion>, Error> {
    let query = sqlx::query_as::<_, (_, _, _)>(
        "SELECT revision, body, desired FROM (
             SELECT *, sum(size) OVER (ORDER BY revision ROWS UNBOUNDED PRECEDING) - size AS earlier
             FROM (
                 SELECT version.revision, version.body, intent.body AS desired,
                        length(version.body) + coalesce(length(intent.body), 0) AS size
                 FROM roadstead_versions AS version LEFT JOIN LATERAL (
                     SELECT body FROM roadstead_intents WHERE revision = version.intent LIMIT 1
                 ) AS intent ON true
                 WHERE version.revision > $1 ORDER BY version.revision LIMIT $2
             ) AS page
         ) AS sizes WHERE earlier < $3 ORDER BY revision",
    );
    let query = query
        .bind(revision)
        .bind(i64::from(limit))
        .bind(MAX_READ_BYTES as i64);
    let rows = query.fetch_all(connection).await?;
    Ok(rows.into_iter().map(StoredVersion::from).collect())
}

async fn bodies(
    connection: &mut PgConnection,
    keys: &[BodyKey],
) -> Result<Vec<Option<Vec<u8>>>, Error> {
    let (digests, revisions) = BodyKey::split(keys);
    let (mut contents, mut statuses) = (Vec::new(), Vec::new());
    if !digests.is_empty() {
        let query = "SELECT digest, body FROM roadstead_contents WHERE digest = ANY ($1) AND length(body) <= $2";
        let query = sqlx::query_as(query)
            .bind(digests)
            .bind(BodyKey::max_bytes(keys));
        contents = query.fetch_all(&mut *connection).await?;
    }
    if !revisions.is_empty() {
        let query = "SELECT revision, body FROM roadstead_statuses WHERE revision = ANY ($1) AND length(body) <= $2";
        let query = sqlx::query_as(query)
            .bind(revisions)
            .bind(BodyKey::max_bytes(keys));
        statuses = query.fetch_all(connection).await?;
    }
    Ok(BodyKey::answers(keys, contents, statuses))
}

#[async_trait]
impl Database for Postgres {
    fn is_shared(&self) -> bool {
        true
    }

    async fn counter(&self) -> Result<Counter, Error> {
        self.call(&(), |connection, ()| Box::pin(counter(connection)))
            .await
    }

    async fn begin(&self) -> Result<Box<dyn Transaction>, Error> {
        Ok(Box::new(LockedTransaction::begin(&self.connections).await?))
    }

    async fn versions_after(
        &self,
        revision: Revision,
        limit: u32,
    ) -> Result<Vec<StoredVersion>, Error> {
        let page = (revision, limit);
        let versions = self.call(&page, |connection, page| {
            Box::pin(versions_after(connection, *page))
        });
        let versions = versions.await?;
        if let Some(last) = versions.last() {
            self.connections.remember_version(last.revision, &last.body);
        }
        Ok(versions)
    }

    async fn snapshot(&self) -> Result<Box<dyn Snapshot>, Error> {
        within(QUERY_TIMEOUT, async {
            let mut connection = self.connections.connect().await?;
            connection.execute(SNAPSHOT).await?;
            Ok(Box::new(ReadTransaction {
                counter: counter(&mut connection).await?,
                connections: self.connections.clone(),
                connection,
            }) as Box<dyn Snapshot>)
        })
        .await
    }

    async fn bodies(&self, keys: &[BodyKey]) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let _permit = self.readers.acquire().await.map_err(|_| Error::Closed)?;
        self.call(keys, |connection, keys| Box::pin(bodies(connection, keys)))
            .await
    }

    async fn listen(&self, on_revision: &(dyn Fn(Revision) + Sync)) {
        loop {
            let Err(error) = self.listen_until_disconnected(on_revision).await;
            tracing::debug!(%error, "not listening to the database");
            sleep(RELISTEN_DELAY).await;
        }
    }

    async fn close(&self) {
        self.readers.close();
        self.connections.close().await;
    }
}

/// The query for up to `$2` rows after revision `$1`, and for fewer if they are large.
fn select_page(columns: &str, table: &str) -> AssertSqlSafe<String> {
    AssertSqlSafe(format!(
        "SELECT {columns} FROM (
             SELECT {columns},
                    sum(length(body)) OVER (ORDER BY revision ROWS UNBOUNDED PRECEDING) - length(body) AS earlier
             FROM {table} WHERE revision > $1 ORDER BY revision LIMIT $2
         ) AS page WHERE earlier < {MAX_READ_BYTES} ORDER BY revision"
    ))
}

struct ReadTransaction {
    connections: Arc<Connections>,
    connection: PgConnection,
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
        let query = sqlx::query_as(select_page("revision, body", "roadstead_intents"));
        let rows = query
            .bind(revision)
            .bind(i64::from(limit))
            .fetch_all(&mut self.connection);
        within(QUERY_TIMEOUT, async { Ok(rows.await?) }).await
    }

    async fn versions_after(
        &mut self,
        revision: Revision,
        limit: u32,
    ) -> Result<Vec<VersionRow>, Error> {
        let query = sqlx::query_as::<_, (_, _, _)>(select_page(
            "revision, intent, body",
            "roadstead_versions",
        ));
        let rows = query
            .bind(revision)
            .bind(i64::from(limit))
            .fetch_all(&mut self.connection);
        let rows = within(QUERY_TIMEOUT, async { Ok(rows.await?) }).await?;
        let versions = Vec::from_iter(rows.into_iter().map(VersionRow::from));
        if let Some(last) = versions.last() {
            self.connections.remember_version(last.revision, &last.body);
        }
        Ok(versions)
    }
}
