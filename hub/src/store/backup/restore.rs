//! Restores a backup. It is first unpacked and checked in a scratch database. Only then does it
//! replace the real database, and whatever it replaces is kept.

use std::{
    fs::{self, DirBuilder},
    io::{self, BufRead, BufWriter},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::{
    Error,
    format::BackupReader,
    keys::{KeyPlace, RestoreKeys},
    present,
};
use crate::{
    store::{
        EncryptionKey, KeyError, Location, Record, Revision, Settings, Store,
        cache::ObsoleteVersion,
        compaction,
        database::{Database, Garbage, export::ExportSource},
        encryption::{Encrypted, keyring::Keyring},
        postgres::{BulkConnection, KeyRow},
        sqlite::{self, Export, Sqlite},
    },
    system::data_dir,
};

const SCRATCH: &str = "restore.partial";
/// A restore moves the revision forward by at least this much, in case the clock is wrong.
const MIN_REVISION_JUMP: Revision = 1 << 32;

pub struct StagedRestore {
    location: Location,
    scratch: Scratch,
    store: Store,
    keys: RestoreKeys,
    postgres: Option<BulkConnection>,
    /// When the backup was taken.
    pub taken: String,
}

impl StagedRestore {
    /// The caller holds the data directory's lock. `backup_key` is used only to read the backup.
    pub async fn read(
        location: &Location,
        input: impl BufRead,
        backup_key: Option<EncryptionKey>,
    ) -> Result<Self, Error> {
        let (mut reader, header) = BackupReader::start(input)?;
        let (mut postgres, mut key_in_database) = (None, None);
        if let Some(url) = &location.database {
            let connection = postgres.insert(BulkConnection::exclusive(url).await?);
            key_in_database = connection.key().await?;
        }
        let keys = RestoreKeys::choose(location, &header, key_in_database, backup_key)?;

        let scratch = Scratch::new(location.data_dir.join(SCRATCH))?;
        let database = Sqlite::open(&scratch.file()).await?;
        let revision = first_revision(header.revision, Timestamp::now());
        while let Some(page) = reader.page()? {
            let transaction = database.begin().await?;
            transaction.append(page.into_rows(revision)).await?;
        }
        let nothing = Garbage {
            through: header.compacted,
            ..Garbage::default()
        };
        database.begin().await?.delete_garbage(&nothing).await?;
        let database = Encrypted::open(Box::new(database), keys.target.clone(), keys.all.clone());
        let database = (database.await?).ok_or_else(|| Error::KeyNeeded(location.key_file()))?;
        compaction::clear_leftovers(&database).await?;
        // `drop_history` compacts everything at once, at the end.
        let no_compaction = Settings {
            history: Duration::MAX,
            max_changes: usize::MAX / 2,
            ..Settings::default()
        };
        let store = Store::start(database, no_compaction).await?;
        if let Some(rotation) = store.key_rotation() {
            if !rotation.is_in_use {
                store.use_new_key().await?;
            }
            store.reencrypt().await?;
        }
        Ok(Self {
            store,
            location: location.clone(),
            scratch,
            keys,
            postgres,
            taken: header.taken,
        })
    }

    /// The scratch database. Whatever the caller writes to it is installed with the rest.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// The objects of these resources in the database that is about to be replaced. `None` if there
    /// is no such database.
    pub async fn replaced_records(
        &mut self,
        resources: &[&str],
    ) -> Result<Option<Vec<Arc<Record>>>, Error> {
        let (keys, key_file) = (&self.keys, self.location.key_file());
        let read = async |source: &mut dyn ExportSource| {
            let keyring =
                Keyring::new(keys.target.clone(), keys.all.clone(), Some(source.sample()));
            let keyring = keyring.ok_or(KeyError::Wrong(key_file.clone()))?;
            present::records(source, &keyring, resources)
                .await
                .map(Some)
        };
        if let Some(connection) = &mut self.postgres
            && let Some(mut source) = connection.export().await?
        {
            return read(&mut source).await;
        }
        match Export::open(&self.location.sqlite_file()).await? {
            Some(mut source) => read(&mut source).await,
            None => Ok(None),
        }
    }

    /// Whether [`Self::install`] will write the backup's key to the key file.
    pub fn writes_key_file(&self) -> bool {
        self.keys.place == KeyPlace::NewFile
    }

    pub async fn install(mut self, replaced: &mut ReplacedFiles) -> Result<(), Error> {
        self.drop_history().await?;
        match self.postgres.take() {
            Some(connection) => self.install_in_postgres(connection, replaced).await,
            None => self.install_as_file(replaced),
        }
    }

    /// With no watch history, every watch from before the restore is told to list again.
    async fn drop_history(&self) -> Result<(), Error> {
        let garbage = {
            let cache = self.store.view();
            let changes = cache.overdue(Duration::ZERO, 0);
            Garbage::of(
                cache.revision(),
                &Vec::from_iter(changes.flat_map(ObsoleteVersion::of)),
            )
        };
        let transaction = self.store.shared.database.begin().await?;
        transaction.delete_garbage(&garbage).await?;
        self.store.close().await;
        Ok(())
    }

    async fn install_in_postgres(
        &self,
        mut connection: BulkConnection,
        replaced: &mut ReplacedFiles,
    ) -> Result<(), Error> {
        if let Some(mut present) = connection.export().await? {
            let path = replaced.place("hub.backup")?;
            let file = data_dir::open_private(&path).map_err(failed(&path))?;
            let keys = Vec::from_iter(present.key.take());
            super::write(&mut present, &keys, BufWriter::new(&file)).await?;
            file.sync_all().map_err(failed(&path))?;
        }
        let key = match self.keys.place {
            KeyPlace::Database => KeyRow::with_key(&self.keys.target),
            KeyPlace::File | KeyPlace::NewFile => KeyRow::id_only(&self.keys.target),
        };
        self.place_key()?;
        let source = Export::open(&self.scratch.file()).await?;
        let source: &mut dyn ExportSource = &mut source.ok_or(Error::Nothing)?;
        connection.replace(source, &key).await?;
        // Otherwise a hub or a backup that is run without --database would use the stale SQLite
        // file.
        self.take_sqlite_files(replaced)
    }

    fn install_as_file(&self, replaced: &mut ReplacedFiles) -> Result<(), Error> {
        if self
            .scratch
            .0
            .join("hub.db-wal")
            .metadata()
            .is_ok_and(|log| log.len() > 0)
        {
            let cause =
                io::Error::other("its write-ahead log was not checkpointed; is the disk full?");
            return Err(Error::File(self.scratch.file(), cause));
        }
        self.take_sqlite_files(replaced)?;
        self.place_key()?;
        let file = self.location.sqlite_file();
        data_dir::rename(&self.scratch.file(), &file).map_err(failed(&file))
    }

    fn take_sqlite_files(&self, replaced: &mut ReplacedFiles) -> Result<(), Error> {
        let files = ["hub.db", "hub.db-wal", "hub.db-shm"];
        replaced.take(&files.map(|name| self.location.data_dir.join(name)))
    }

    fn place_key(&self) -> Result<(), Error> {
        if self.writes_key_file() {
            self.keys.target.write(&self.location.key_file())?;
        }
        Ok(())
    }
}

/// A revision beyond all that the hub gave out after the backup, or after an earlier restore. The
/// time in microseconds is such a number, since no hub makes a million writes a second.
fn first_revision(in_backup: Revision, now: Timestamp) -> Revision {
    in_backup
        .saturating_add(MIN_REVISION_JUMP)
        .max(now.as_microsecond())
}

fn failed(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| Error::File(path.to_owned(), cause)
}

fn make_private(path: &Path) -> Result<(), Error> {
    let made = DirBuilder::new().mode(0o700).recursive(true).create(path);
    made.map_err(failed(path))
}

/// A directory that is removed when this is dropped.
struct Scratch(PathBuf);

impl Scratch {
    fn new(path: PathBuf) -> Result<Self, Error> {
        if path.exists() {
            fs::remove_dir_all(&path).map_err(failed(&path))?;
        }
        make_private(&path)?;
        Ok(Self(path))
    }

    fn file(&self) -> PathBuf {
        self.0.join(sqlite::FILE_NAME)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // The next restore removes whatever is left.
        fs::remove_dir_all(&self.0).ok();
    }
}

/// The directory that keeps whatever a restore replaces. It is created when it is first needed.
pub struct ReplacedFiles(PathBuf);

impl ReplacedFiles {
    pub fn new(data_dir: &Path) -> Self {
        let time = Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
        Self(data_dir.join(format!("before-restore-{time}")))
    }

    /// `None` if nothing was replaced.
    pub fn path(&self) -> Option<&Path> {
        Some(self.0.as_path()).filter(|path| path.exists())
    }

    fn place(&self, name: impl AsRef<Path>) -> Result<PathBuf, Error> {
        make_private(&self.0)?;
        Ok(self.0.join(name))
    }

    /// Moves those of `files` that exist. All are copied before any is removed, so that a crash
    /// cannot separate a database from its write-ahead log.
    pub fn take(&mut self, files: &[PathBuf]) -> Result<(), Error> {
        let files: Vec<_> = files.iter().filter(|file| file.exists()).collect();
        for file in &files {
            let kept = self.place(file.file_name().unwrap_or_default())?;
            fs::hard_link(file, &kept)
                .or_else(|_| fs::copy(file, &kept).map(drop))
                .and_then(|()| fs::File::open(&kept)?.sync_all())
                .and_then(|()| fs::File::open(&self.0)?.sync_all())
                .map_err(failed(&kept))?;
        }
        let remove = |file: &&PathBuf| fs::remove_file(file).map_err(failed(file));
        files.iter().try_for_each(remove)
    }
}
