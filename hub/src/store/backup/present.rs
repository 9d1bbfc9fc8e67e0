//! Reads a database without opening it as a hub would: for a restore that is about to replace it,
//! and for the `rotate-key` command, beside a running hub.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use futures::TryStreamExt;

use super::Error;
use crate::store::{
    EncryptionKey, Location, Record,
    database::{
        codec,
        desired_decoder::DesiredDecoder,
        export::{ExportSource, Row, Table},
    },
    encryption::{keyring::Keyring, row_id},
    postgres::BulkConnection,
    sqlite,
};

/// Whether every row of the database has this key.
pub async fn is_sealed_by(location: &Location, key: &EncryptionKey) -> Result<bool, Error> {
    let check = async |source: &mut dyn ExportSource| {
        for table in Table::ALL {
            let mut rows = source.sealed_by_others(table, key.id_bytes());
            if rows.try_next().await?.is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    };
    match &location.database {
        None => {
            check(
                &mut sqlite::Export::open(&location.sqlite_file())
                    .await?
                    .ok_or(Error::Nothing)?,
            )
            .await
        }
        Some(url) => {
            let mut connection = BulkConnection::shared(url).await?;
            check(&mut connection.export().await?.ok_or(Error::Nothing)?).await
        }
    }
}

/// The objects of these resources, as the database last had them.
pub(super) async fn records(
    source: &mut dyn ExportSource,
    keyring: &Keyring,
    resources: &[&str],
) -> Result<Vec<Arc<Record>>, Error> {
    let (mut desired_states, mut decoder) = (HashMap::new(), DesiredDecoder::default());
    let mut rows = source.rows(Table::DesiredStates).map_ok(Row::from);
    while let Some(row) = rows.try_next().await? {
        let body = keyring.open(&row_id(Table::DesiredStates, &row), row.body)?;
        let desired = decoder.decode(row.revision, &body)?;
        if resources.contains(&desired.key.resource.as_str()) {
            desired_states.insert(row.revision, desired);
        }
    }
    drop(rows);

    // The rows come in no particular order.
    let mut latest = BTreeMap::<_, (Arc<Record>, bool)>::new();
    let mut rows = source.rows(Table::Versions).map_ok(Row::from);
    while let Some(row) = rows.try_next().await? {
        if let Some(desired) = desired_states.get(&row.desired)
            && (latest.get(&desired.key)).is_none_or(|(known, _)| known.revision < row.revision)
        {
            let body = keyring.open(&row_id(Table::Versions, &row), row.body)?;
            let version = codec::record_of(row.revision, body, Some(desired.clone()))?;
            latest.insert(desired.key.clone(), version);
        }
    }
    let existing = latest.into_values().filter(|(_, is_removed)| !is_removed);
    Ok(existing.map(|(record, _)| record).collect())
}
