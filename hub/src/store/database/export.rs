//! The rows of any table, in a form that does not depend on the database. Both databases export
//! them, and `backup` writes and reads them. The protobuf messages are part of the backup format.

use futures::{TryStreamExt, stream::BoxStream};
use prost::{Enumeration, Message};

use crate::store::{
    Digests, Error, Revision,
    database::{Counter, DesiredRow, Rows, VersionRow},
};

const PAGE_BYTES: usize = 1 << 20;
const MAX_ROWS_TO_REENCRYPT: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Enumeration)]
pub(in crate::store) enum Table {
    Contents = 0,
    Statuses = 1,
    DesiredStates = 2,
    Versions = 3,
}

#[derive(Clone, PartialEq, Message)]
pub(in crate::store) struct Page {
    #[prost(enumeration = "Table", tag = "1")]
    pub table: i32,
    #[prost(message, repeated, tag = "2")]
    pub rows: Vec<Row>,
}

/// Each table uses some of the fields.
#[derive(Clone, PartialEq, Message)]
pub(in crate::store) struct Row {
    #[prost(int64, tag = "1")]
    pub revision: Revision,
    #[prost(int64, tag = "2")]
    pub desired: Revision,
    #[prost(string, tag = "3")]
    pub digest: String,
    #[prost(string, optional, tag = "4")]
    pub last_applied: Option<String>,
    #[prost(string, optional, tag = "5")]
    pub managed_fields: Option<String>,
    #[prost(bytes = "vec", tag = "6")]
    pub body: Vec<u8>,
}

/// A [`Row`], as [`Table::select`] gives it.
pub(in crate::store) type Columns = (i64, i64, String, Option<String>, Option<String>, Vec<u8>);

impl From<Columns> for Row {
    fn from((revision, desired, digest, last_applied, managed_fields, body): Columns) -> Self {
        Self {
            revision,
            desired,
            digest,
            last_applied,
            managed_fields,
            body,
        }
    }
}

/// A database at one moment.
pub(in crate::store) trait ExportSource {
    fn counter(&self) -> Counter;

    fn rows(&mut self, table: Table) -> BoxStream<'_, Result<Columns, Error>>;

    /// A page of the table's rows whose bodies name another key than `key_id`.
    fn sealed_by_others(
        &mut self,
        table: Table,
        key_id: &[u8],
    ) -> BoxStream<'_, Result<Columns, Error>>;

    /// Any one encrypted body. Its header tells which key the database uses.
    fn sample(&self) -> &[u8];
}

impl Table {
    /// A row comes after those that it refers to.
    pub const ALL: [Self; 4] = [
        Self::Contents,
        Self::Statuses,
        Self::DesiredStates,
        Self::Versions,
    ];

    /// The table's name, and that of its primary key.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Contents => ("contents", "digest"),
            Self::Statuses => ("statuses", "revision"),
            Self::DesiredStates => ("intents", "revision"),
            Self::Versions => ("versions", "revision"),
        }
    }

    /// The query for all rows of this table, in SQL that both databases accept.
    pub fn select(self, prefix: &str) -> String {
        let (zero, null) = ("CAST(0 AS bigint)", "CAST(NULL AS text)");
        let columns = match self {
            Self::Contents => [zero, zero, "digest", null, null],
            Self::Statuses => ["revision", zero, "''", null, null],
            Self::DesiredStates => ["revision", zero, "spec", "last_applied", "managed_fields"],
            Self::Versions => ["revision", "intent", "''", null, null],
        };
        format!(
            "SELECT {}, body FROM {prefix}{}",
            columns.join(", "),
            self.names().0
        )
    }

    /// The query for a page of the rows whose bodies name another key than `$1`. The page starts
    /// after the digest `$2` or the revision `$3`, whichever the table has.
    pub fn select_sealed_by_others(self, prefix: &str) -> String {
        let (table, key) = self.names();
        let last = if self == Self::Contents { "$2" } else { "$3" };
        format!(
            "{} WHERE {key} IN (
                SELECT {key} FROM (
                    SELECT {key}, sum(size) OVER (ORDER BY {key}) - size AS earlier FROM (
                        SELECT {key}, length(body) AS size FROM {prefix}{table}
                        WHERE substr(body, 2, 4) <> $1 AND {key} > {last}
                        ORDER BY {key} LIMIT {MAX_ROWS_TO_REENCRYPT}
                    ) AS page
                ) AS sizes WHERE earlier < {PAGE_BYTES}
            ) ORDER BY {key}",
            self.select(prefix)
        )
    }
}

/// Passes every row to `sink`, holding one page in memory at a time.
pub(in crate::store) async fn copy<E: From<Error>>(
    source: &mut dyn ExportSource,
    mut sink: impl AsyncFnMut(Page) -> Result<(), E>,
) -> Result<(), E> {
    for table in Table::ALL {
        let page = |rows| Page {
            table: table.into(),
            rows,
        };
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let mut stream = source.rows(table);
        while let Some(columns) = stream.try_next().await? {
            let row = Row::from(columns);
            bytes += row.body.len();
            rows.push(row);
            if bytes >= PAGE_BYTES {
                bytes = 0;
                sink(page(std::mem::take(&mut rows))).await?;
            }
        }
        if !rows.is_empty() {
            sink(page(rows)).await?;
        }
    }
    Ok(())
}

impl Page {
    /// `revision` is the counter's value once they are written.
    pub fn into_rows(self, revision: Revision) -> Rows {
        let table = self.table();
        let mut rows = Rows {
            revision,
            ..Rows::default()
        };
        for row in self.rows {
            match table {
                Table::Contents => rows.contents.push((row.digest, row.body)),
                Table::Statuses => rows.statuses.push((row.revision, row.body)),
                Table::DesiredStates => rows.desired_states.push(DesiredRow {
                    revision: row.revision,
                    digests: Digests {
                        spec: row.digest.into(),
                        last_applied: row.last_applied.map(Into::into),
                        managed_fields: row.managed_fields.map(Into::into),
                    },
                    body: row.body,
                }),
                Table::Versions => rows.versions.push(VersionRow {
                    revision: row.revision,
                    desired: row.desired,
                    body: row.body,
                }),
            }
        }
        rows
    }
}
