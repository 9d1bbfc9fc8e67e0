//! `roadstead-hub restore`. [`crate::store::backup`] unpacks and installs the backup. In between,
//! this marks the restored state as possibly out of date, so that the hub does not act on it.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use roadstead_model::api::batch::{DEFAULT_QUEUE, Queue, QueueSpec};

use super::age_file;
use crate::{
    agents::ClusterRegistration,
    auth::{SESSIONS, admin_kubeconfig, credentials_in, describe_credential},
    kinds::{AccessTokens, Clusters, Kind, Kinds, Queues, Wrappers},
    pki::{self, Authority, ca_store},
    recovery::{self, revocations, unconfirmed},
    registry::{self, Registry},
    replicas::{REPLICAS, STREAM_OWNERS},
    store::{
        CLUSTERS, EncryptionKey, Key, KeyError, Location, Store, WORKS, Write,
        backup::{self, ReplacedFiles, StagedRestore},
    },
    system::data_dir::DataDir,
};

/// Resources that describe the processes which ran, and the browsers which were signed in, when the
/// backup was taken.
const TRANSIENT: [&str; 3] = [REPLICAS, STREAM_OWNERS, SESSIONS];

/// Put a backup into an empty data directory or a stopped hub's, or with --database into PostgreSQL
#[derive(Debug, clap::Parser)]
#[command(name = "restore")]
pub struct Command {
    #[command(flatten)]
    location: Location,
    /// The backup to read; - is standard input
    #[arg(long, value_name = "FILE")]
    input: PathBuf,
    /// For an encrypted backup, a file with an age identity. Can be repeated
    #[arg(long = "identity", value_name = "FILE")]
    identities: Vec<PathBuf>,
    /// For a backup without its key, the key that it was made with, if the hub has another now
    #[arg(long, value_name = "FILE")]
    backup_key_file: Option<PathBuf>,
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        let (location, input) = (
            &self.location,
            age_file::decrypt(open(&self.input)?, &self.identities)?,
        );
        let data_dir = DataDir::lock(&location.data_dir)?;
        let dir = data_dir.path();
        let staged = async {
            let backup_key = self.backup_key_file.as_deref().map(read_key).transpose()?;
            let mut staged = StagedRestore::read(location, input, backup_key).await?;
            let access = restore_access(&mut staged, location).await?;
            keep_later_authority(staged.store(), dir).await?;
            remove_transient_records(staged.store()).await?;
            reset_reachability(staged.store()).await?;
            let sets = recovery::mark_all(staged.store()).await?;
            let held = hold_queues(staged.store()).await?;
            let authority = ca_store::record(&staged.store().view());
            anyhow::Ok((
                staged,
                access,
                held,
                sets,
                authority.context("the backup has no CA")?,
            ))
        };
        let unchanged = || format!("cannot restore to {location}, and nothing was changed");
        let (staged, access, held, sets, authority) = staged.await.with_context(unchanged)?;

        let (store, taken) = (staged.store().clone(), staged.taken.clone());
        let writes_key_file = staged.writes_key_file();
        let mut replaced = ReplacedFiles::new(dir);
        let installed = async {
            staged.install(&mut replaced).await?;
            let own = dir.join(pki::AUTHORITY_FILE);
            let is_same = |own: Authority| ca_store::has_had(&authority, &own).is_ok_and(|it| it);
            if !Authority::read(&own).is_ok_and(|own| own.is_none_or(is_same)) {
                replaced.take(&[own])?;
            }
            ca_store::write_files(
                &ca_store::parse(&authority)?,
                dir,
                location.database.is_some(),
            )?;
            anyhow::Ok(admin_kubeconfig::restore(
                dir,
                &store.view(),
                access.is_admin_revoked,
            )?)
        };
        let installed = installed.await;
        if let Some(path) = replaced.path() {
            eprintln!("What was there before is in {}.", path.display());
        }
        installed
            .with_context(|| format!("cannot finish the restore to {location}; run it again"))?;

        let [clusters, works] =
            [CLUSTERS, WORKS].map(|resource| store.view().all(resource).count());
        eprintln!(
            "Restored the backup of {} (clusters: {clusters}, works: {works}). Each work is Unknown until its agent has reconnected and confirmed it.",
            taken.escape_debug()
        );
        eprintln!(
            "Then `roadstead reclaim` lists the works that were made, edited or deleted after the backup. Nothing happens to them until you decide."
        );
        access.notes.iter().for_each(|note| eprintln!("{note}"));
        if writes_key_file && location.database.is_some() {
            eprintln!(
                "The encryption key is in {}, and not in the database. Keep a copy, and give it to every replica with --encryption-key-file.",
                location.key_file().display()
            );
        }
        if sets > 0 {
            eprintln!(
                "Each replica set ({sets}) changes no cluster until it agrees with what runs, or is applied again."
            );
        }
        if !held.is_empty() {
            eprintln!(
                "These queues are on hold, since their waiting jobs may have run after the backup: {}. Set spec.hold to false once you have checked.",
                held.join(", ")
            );
        }
        Ok(())
    }
}

/// Who is let in after the restore.
#[derive(Default)]
struct RestoredAccess {
    /// For the operator.
    notes: Vec<String>,
    is_admin_revoked: bool,
}

/// Keeps the revocations of the hub that is replaced. If there is none, or it is too damaged to read,
/// lists everything that the backup lets in.
async fn restore_access(
    staged: &mut StagedRestore,
    location: &Location,
) -> anyhow::Result<RestoredAccess> {
    let (registry, mut access) = (
        Registry::new(staged.store().clone(), Kinds::all()),
        RestoredAccess::default(),
    );
    match staged.replaced_records(&revocations::resources()).await {
        Ok(Some(replaced)) if revocations::is_same_hub(&registry, &replaced) => {
            let revoked = revocations::keep(&registry, &replaced).await?;
            if !revoked.is_empty() {
                access.notes.push(format!(
                    "These were revoked after the backup, and stay so: {}.",
                    revoked.join(", ")
                ));
            }
            let admin = Key::new(AccessTokens::RESOURCE, "", admin_kubeconfig::ADMIN);
            access.is_admin_revoked = !replaced
                .iter()
                .any(|it| *it.key() == admin && it.meta().deletion_timestamp.is_none());
            return Ok(access);
        }
        Ok(_) => {}
        // Going on would undo the hub's revocations and rotations, for a slip in a flag.
        Err(backup::Error::Key(KeyError::Wrong(_))) if location.encryption_key_file.is_some() => {
            bail!(
                "the database that would be replaced has another key than --encryption-key-file; name the hub's present key there, and the backup's in --backup-key-file. If that key is lost, restore to an empty database"
            )
        }
        Err(error) => access.notes.push(format!(
            "The revocations of the replaced database cannot be read: {error}."
        )),
    }
    let view = registry.store().view();
    let clusters = view
        .all(CLUSTERS)
        .filter(|it| ClusterRegistration::of(Some(it)).has_agent());
    let credentials = credentials_in(&view, Timestamp::now());
    let valid = credentials.iter().chain(clusters.map(|it| it.key()));
    let valid = Vec::from_iter(valid.map(describe_credential));
    access.notes.push(format!(
        "These are valid as they were in the backup. Delete any that you have revoked since: {}.",
        valid.join(", ")
    ));
    Ok(access)
}

/// If the replaced database is lost or damaged, the data directory may still have the CA that has
/// since replaced the backup's, and that the agents trust.
async fn keep_later_authority(store: &Store, dir: &Path) -> anyhow::Result<()> {
    let restored = ca_store::record(&store.view());
    // A damaged file is moved aside later.
    if let (Some(restored), Ok(Some(own))) =
        (restored, Authority::read(&dir.join(pki::AUTHORITY_FILE)))
    {
        store
            .commit(Vec::from_iter(ca_store::advance_to(&restored, &own)?))
            .await?;
    }
    Ok(())
}

fn read_key(path: &Path) -> anyhow::Result<EncryptionKey> {
    EncryptionKey::read(path)?.with_context(|| format!("{} is missing", path.display()))
}

fn open(input: &Path) -> anyhow::Result<Box<dyn BufRead>> {
    if input == "-" {
        ensure!(
            !io::stdin().is_terminal(),
            "standard input is a terminal; redirect it"
        );
        return Ok(Box::new(io::stdin().lock()));
    }
    let file = File::open(input).with_context(|| format!("cannot read {}", input.display()))?;
    Ok(Box::new(BufReader::new(file)))
}

async fn remove_transient_records(store: &Store) -> anyhow::Result<()> {
    let removals = {
        let view = store.view();
        let records = TRANSIENT.iter().flat_map(|resource| view.all(resource));
        records.map(|record| Write::remove(record)).collect()
    };
    store.commit(removals).await?;
    Ok(())
}

/// No soak may count the time since the backup, so each cluster counts as reachable only from when
/// it reconnects.
async fn reset_reachability(store: &Store) -> anyhow::Result<()> {
    unconfirmed::mark(store, |_, _| false).await?;
    let writes = {
        let view = store.view();
        let statuses = view.all(CLUSTERS).filter_map(|cluster| {
            let mut status = cluster.cluster_status()?.clone();
            status.health.reachable_since.take()?;
            Some(Write::status::<Clusters>(cluster, &status))
        });
        statuses.collect()
    };
    store.commit(writes).await?;
    Ok(())
}

/// Puts every queue on hold. Returns the names of those that were not on hold already.
async fn hold_queues(store: &Store) -> Result<Vec<String>, registry::Error> {
    let registry = Registry::new(store.clone(), Kinds::all());
    let (names, awaits_default) = {
        let view = store.view();
        let names = view.all(Queues::RESOURCE);
        let names: Vec<_> = names.map(|queue| queue.key().name.clone()).collect();
        // A job that cannot be read might be in the default queue.
        let awaits_default = view.all(Wrappers::RESOURCE).any(|job| {
            let queue = job
                .read_status::<Wrappers>()
                .ok()
                .map(|status| status.queue);
            queue.is_none_or(|queue| queue.is_empty() || queue == DEFAULT_QUEUE)
        });
        (names, awaits_default)
    };
    let mut held = Vec::new();
    // Otherwise the hub would create the default queue as soon as it starts, and admit jobs from
    // it.
    if awaits_default && !names.iter().any(|name| name == DEFAULT_QUEUE) {
        let mut queue = Queue {
            spec: QueueSpec::built_in(),
            ..Queue::default()
        };
        queue.metadata.name = DEFAULT_QUEUE.into();
        queue.spec.hold = true;
        registry.create::<Queues>(&queue).await?;
        held.push(queue.metadata.name);
    }
    for name in names {
        let queue = registry.get::<Queues>("", &name).await?;
        if let Some(mut queue) = queue.filter(|queue| !queue.spec.hold) {
            queue.spec.hold = true;
            registry.update::<Queues>(&queue).await?;
            held.push(name.to_string());
        }
    }
    Ok(held)
}
