//! Reads a whole SQLite database for a backup, while a hub may be writing to it.

use std::path::Path;

use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use sqlx::{AssertSqlSafe, ConnectOptions, SqliteConnection};

use super::{MIGRATIONS, counter, known_format, read_only_options};
use crate::store::{
    Error,
    database::{
        Counter,
        export::{Columns, ExportSource, Table},
    },
};

pub(in crate::store) struct Export {
    connection: SqliteConnection,
    counter: Counter,
    sample: Vec<u8>,
}

impl Export {
    /// `None` if nothing was ever stored.
    pub async fn open(path: &Path) -> Result<Option<Self>, Error> {
        if !path.try_exists()? {
            return Ok(None);
        }
        let mut connection = read_only_options(path).row_buffer_size(8).connect().await?;
        sqlx::raw_sql("BEGIN").execute(&mut connection).await?;
        if known_format(&mut connection, MIGRATIONS.len()).await? == 0 {
            return Ok(None);
        }
        let counter = counter(&mut connection).await?;
        let sample = sqlx::query_scalar("SELECT body FROM versions LIMIT 1");
        let sample = sample.fetch_optional(&mut connection).await?;
        Ok(sample.map(|sample| Self {
            connection,
            counter,
            sample,
        }))
    }
}

impl ExportSource for Export {
    fn counter(&self) -> Counter {
        self.counter
    }

    fn rows(&mut self, table: Table) -> BoxStream<'_, Result<Columns, Error>> {
        let query = sqlx::query_as(AssertSqlSafe(table.select("")));
        query
            .fetch(&mut self.connection)
            .map_err(Error::from)
            .boxed()
    }

    fn sealed_by_others(
        &mut self,
        table: Table,
        key_id: &[u8],
    ) -> BoxStream<'_, Result<Columns, Error>> {
        let query = sqlx::query_as(AssertSqlSafe(table.select_sealed_by_others("")));
        let query = query.bind(key_id.to_vec()).bind("").bind(0_i64);
        query
            .fetch(&mut self.connection)
            .map_err(Error::from)
            .boxed()
    }

    fn sample(&self) -> &[u8] {
        &self.sample
    }
}
