//! A connection that exports or replaces a whole database, for `backup`.

use std::time::Duration;

use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use sqlx::{AssertSqlSafe, Executor, PgConnection};
use tokio::time::{Instant, sleep};

use super::{
    KeyRow, PostgresUrl, SNAPSHOT,
    connections::{self, Connections, IN_USE_LOCK, QUERY_TIMEOUT, within},
    counter, schema, transaction,
};
use crate::store::{
    Error,
    database::{
        Counter,
        export::{self, Columns, ExportSource, Table},
    },
    encryption::key::EncryptionKey,
};

/// The server takes a moment to notice that a hub has gone.
const EXCLUSIVE_LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const BULK_TIMEOUT: Duration = Duration::from_mins(2);

pub(in crate::store) struct BulkConnection(PgConnection);

impl BulkConnection {
    pub async fn shared(url: &PostgresUrl) -> Result<Self, Error> {
        let connections = Connections::new(url.connect_options()?);
        Ok(Self(within(QUERY_TIMEOUT, connections.connect()).await?))
    }

    /// No hub can connect until this is dropped.
    pub async fn exclusive(url: &PostgresUrl) -> Result<Self, Error> {
        within(QUERY_TIMEOUT, async {
            let mut connection = connections::connect_without_lock(&url.connect_options()?).await?;
            let end = Instant::now() + EXCLUSIVE_LOCK_TIMEOUT;
            while Instant::now() < end {
                let lock = sqlx::query_scalar::<_, bool>("SELECT pg_try_advisory_lock($1)");
                if lock.bind(IN_USE_LOCK).fetch_one(&mut connection).await? {
                    return Ok(Self(connection));
                }
                sleep(EXCLUSIVE_LOCK_TIMEOUT / 20).await;
            }
            let cause = "a hub or a backup is using it; stop every replica first";
            Err(Error::Unavailable(cause.into()))
        })
        .await
    }

    /// The encryption key, if the database holds it.
    pub async fn key(&mut self) -> Result<Option<EncryptionKey>, Error> {
        let kept = within(QUERY_TIMEOUT, async {
            match schema::format(&mut self.0).await? {
                0 => Ok(None),
                _ => KeyRow::read(&mut self.0).await,
            }
        });
        kept.await?.map_or(Ok(None), |kept| kept.parse())
    }

    /// `None` if nothing was ever stored.
    pub async fn export(&mut self) -> Result<Option<Export<'_>>, Error> {
        // An earlier export may have left its transaction open.
        within(QUERY_TIMEOUT, async {
            Ok(self.0.execute("ROLLBACK").await?)
        })
        .await?;
        let key = self.key().await?;
        let connection = &mut self.0;
        within(QUERY_TIMEOUT, async move {
            if schema::format(connection).await? == 0 {
                return Ok(None);
            }
            // The backup's consumer may be slow, and must not hit a timeout that was meant for
            // queries.
            let begin = format!(
                "{SNAPSHOT}; SET LOCAL statement_timeout = 0; SET LOCAL enable_seqscan = on"
            );
            sqlx::raw_sql(AssertSqlSafe(begin))
                .execute(&mut *connection)
                .await?;
            let counter = counter(connection).await?;
            let sample = sqlx::query_scalar("SELECT body FROM roadstead_versions LIMIT 1");
            let sample = sample.fetch_optional(&mut *connection).await?;
            Ok(sample.map(|sample| Export {
                connection,
                counter,
                sample,
                key,
            }))
        })
        .await
    }

    /// Replaces everything in the database, in one transaction.
    pub async fn replace(
        mut self,
        source: &mut dyn ExportSource,
        key: &KeyRow,
    ) -> Result<(), Error> {
        let (connection, counter) = (&mut self.0, source.counter());
        within(BULK_TIMEOUT, async {
            // An export may have left its transaction open.
            connection.execute("ROLLBACK; BEGIN").await?;
            schema::migrate(connection).await?;
            let empty = "TRUNCATE roadstead_key, roadstead_versions, roadstead_intents,
                         roadstead_statuses, roadstead_contents";
            connection.execute(empty).await?;
            key.write_if_first(connection).await
        })
        .await?;
        export::copy(source, async |page| {
            let rows = page.into_rows(counter.revision);
            within(BULK_TIMEOUT, transaction::insert(connection, &rows)).await
        })
        .await?;
        within(BULK_TIMEOUT, async {
            let update = sqlx::query("UPDATE roadstead_counter SET compacted = $1");
            update
                .bind(counter.compacted)
                .execute(&mut *connection)
                .await?;
            connection.execute("COMMIT").await?;
            Ok(())
        })
        .await
    }
}

pub(in crate::store) struct Export<'a> {
    connection: &'a mut PgConnection,
    counter: Counter,
    sample: Vec<u8>,
    pub key: Option<EncryptionKey>,
}

impl ExportSource for Export<'_> {
    fn counter(&self) -> Counter {
        self.counter
    }

    fn rows(&mut self, table: Table) -> BoxStream<'_, Result<Columns, Error>> {
        let query = sqlx::query_as::<_, Columns>(AssertSqlSafe(table.select("roadstead_")));
        timed(query.fetch(&mut *self.connection))
    }

    fn sealed_by_others(
        &mut self,
        table: Table,
        key_id: &[u8],
    ) -> BoxStream<'_, Result<Columns, Error>> {
        let query = sqlx::query_as(AssertSqlSafe(table.select_sealed_by_others("roadstead_")));
        timed(
            query
                .bind(key_id.to_vec())
                .bind("")
                .bind(0_i64)
                .fetch(&mut *self.connection),
        )
    }

    fn sample(&self) -> &[u8] {
        &self.sample
    }
}

fn timed(rows: BoxStream<'_, sqlx::Result<Columns>>) -> BoxStream<'_, Result<Columns, Error>> {
    let timed = stream::try_unfold(rows.map_err(Error::from), |mut rows| async move {
        let row = within(BULK_TIMEOUT, rows.try_next()).await?;
        Ok(row.map(|row| (row, rows)))
    });
    timed.boxed()
}
