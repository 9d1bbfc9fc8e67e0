//! Backup and restore, for the commands of those names. A backup is one stream, which can be taken
//! while hubs use the database, and restored into either kind of database.

mod format;
mod keys;
mod present;
mod restore;

use std::{io, path::PathBuf};

use self::format::{BackupWriter, Header, VERSION};
pub use self::{
    format::MAGIC,
    present::is_sealed_by,
    restore::{ReplacedFiles, StagedRestore},
};
use super::{
    KeyError, Location, Revision,
    database::export::{self, ExportSource},
    encryption::key::EncryptionKey,
    postgres, sqlite,
};
use crate::system::clock;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot write the backup")]
    Write(#[source] io::Error),
    #[error("cannot read the backup")]
    Read(#[source] io::Error),
    #[error("the input is not a Roadstead backup")]
    NotABackup,
    #[error("the backup is cut short")]
    Truncated,
    #[error("the backup is damaged: {0}")]
    Damaged(&'static str),
    #[error(
        "the backup has format {0}, and this release reads up to {VERSION}: run a newer roadstead-hub"
    )]
    Newer(u32),
    #[error("no hub has stored anything there; check --data-dir and --database")]
    Nothing,
    #[error(
        "the backup does not hold its encryption key, and {0} is missing or is another key; name the key that it was made with in --backup-key-file"
    )]
    KeyNeeded(PathBuf),
    #[error(
        "the encryption key is being rotated, and a backup can have only one; back up when that has finished"
    )]
    Rotating,
    #[error("cannot read or write {0}")]
    File(PathBuf, #[source] io::Error),
    #[error(transparent)]
    Key(#[from] KeyError),
    #[error(transparent)]
    Store(#[from] super::Error),
}

pub struct BackupInfo {
    pub revision: Revision,
    pub has_key: bool,
    /// Its rows have more than one key, as during a rotation.
    has_two_keys: bool,
}

/// Writes a backup to `output`. With `with_key`, it includes the encryption key.
pub async fn take(
    location: &Location,
    with_key: bool,
    output: impl io::Write,
) -> Result<BackupInfo, Error> {
    let mut keys = Vec::new();
    if with_key {
        let (current, previous) = location.read_keys()?;
        keys.extend(current.into_iter().chain(previous));
    }
    let taken = match &location.database {
        None => {
            let source = sqlite::Export::open(&location.sqlite_file()).await?;
            write(&mut source.ok_or(Error::Nothing)?, &keys, output).await
        }
        Some(url) => {
            let mut connection = postgres::BulkConnection::shared(url).await?;
            let mut source = connection.export().await?.ok_or(Error::Nothing)?;
            keys.extend(source.key.take().filter(|_| with_key));
            write(&mut source, &keys, output).await
        }
    }?;
    match with_key {
        _ if taken.has_two_keys => Err(Error::Rotating),
        true if !taken.has_key => Err(KeyError::Missing(location.key_file()).into()),
        _ => Ok(taken),
    }
}

async fn write(
    source: &mut dyn ExportSource,
    keys: &[EncryptionKey],
    output: impl io::Write,
) -> Result<BackupInfo, Error> {
    let key = keys.iter().find(|key| key.has_sealed(source.sample()));
    let header = Header {
        revision: source.counter().revision,
        compacted: source.counter().compacted,
        key_id: EncryptionKey::id_in(source.sample()),
        key: key.map(EncryptionKey::text),
        taken: clock::now().to_string(),
    };
    let mut writer = BackupWriter::start(output, &header)?;
    let mut has_two_keys = false;
    export::copy(source, async |page| {
        has_two_keys |=
            (page.rows.iter()).any(|row| EncryptionKey::id_in(&row.body) != header.key_id);
        writer.page(&page)
    })
    .await?;
    writer.finish()?;
    Ok(BackupInfo {
        revision: header.revision,
        has_key: key.is_some(),
        has_two_keys,
    })
}
