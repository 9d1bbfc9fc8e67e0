//! Encryption at rest, as a wrapper around any [`Backend`], which gets no body and no digest in
//! the clear. [`super::Location`] puts it around the database that it opens.

pub(super) mod key;
pub(super) mod keyring;
pub(super) mod rotation;

use std::sync::Arc;

use async_trait::async_trait;

use self::{
    key::{EncryptionKey, NamingKey},
    keyring::Keyring,
};
use super::{
    Error, Revision,
    database::{
        Backend, BodyKey, Counter, Database, Garbage, Rows, Snapshot, StoredVersion, Transaction,
        VersionRow,
        export::{Row, Table},
    },
};

/// This and the three functions below give the row IDs that bodies are sealed with, so they are
/// part of the database's format. A desired state's has no revision, because it is read through a
/// version row, which does not give that revision.
const DESIRED_STATE: &str = "intent";

fn version(revision: Revision) -> String {
    format!("version {revision}")
}

fn status(revision: Revision) -> String {
    format!("status {revision}")
}

fn content(name: &str) -> String {
    format!("content {name}")
}

/// The row ID of any table's row.
pub(super) fn row_id(table: Table, row: &Row) -> String {
    match table {
        Table::Contents => content(&row.digest),
        Table::Statuses => status(row.revision),
        Table::DesiredStates => DESIRED_STATE.into(),
        Table::Versions => version(row.revision),
    }
}

/// The name of the content row that holds the [`NamingKey`], once the key has been rotated. No
/// other content can have it, since their names are in hex.
const NAMING_KEY_ROW: &str = "naming-key";

pub(super) struct Encrypted<Inner: ?Sized> {
    keyring: Arc<Keyring>,
    naming: Arc<NamingKey>,
    inner: Box<Inner>,
}

impl Encrypted<dyn Backend> {
    /// `others` are keys that older rows may have. `None` if none of the keys is the database's.
    pub async fn open(
        inner: Box<dyn Backend>,
        wanted: EncryptionKey,
        others: Vec<EncryptionKey>,
    ) -> Result<Option<Self>, Error> {
        // In this order, because another replica stores the naming key before any row has a new key.
        let sample = inner.versions_after(0, 1).await?.pop().map(|row| row.body);
        let stored = inner
            .bodies(&[BodyKey::Content(NAMING_KEY_ROW.into())])
            .await?;
        let Some(keyring) = Keyring::new(wanted, others, sample.as_deref()) else {
            return Ok(None);
        };
        let naming = match stored.into_iter().flatten().next() {
            Some(body) => NamingKey::new(&keyring.open(&content(NAMING_KEY_ROW), body)?),
            None => keyring.in_use().naming().clone(),
        };
        Ok(Some(Self {
            keyring: keyring.into(),
            naming: naming.into(),
            inner,
        }))
    }
}

impl<Inner: ?Sized> Encrypted<Inner> {
    fn wrap<Other: ?Sized>(&self, inner: Box<Other>) -> Box<Encrypted<Other>> {
        let (keyring, naming) = (self.keyring.clone(), self.naming.clone());
        Box::new(Encrypted {
            keyring,
            naming,
            inner,
        })
    }

    fn unseal(&self, row_id: &str, body: Vec<u8>) -> Result<Vec<u8>, Error> {
        self.keyring.open(row_id, body)
    }
}

#[async_trait]
impl Database for Encrypted<dyn Backend> {
    fn is_shared(&self) -> bool {
        self.inner.is_shared()
    }

    async fn counter(&self) -> Result<Counter, Error> {
        self.inner.counter().await
    }

    async fn begin(&self) -> Result<Box<dyn Transaction>, Error> {
        Ok(self.wrap(self.inner.begin().await?))
    }

    async fn versions_after(
        &self,
        revision: Revision,
        limit: u32,
    ) -> Result<Vec<StoredVersion>, Error> {
        let rows = self.inner.versions_after(revision, limit).await?;
        let opened = rows.into_iter().map(|row| {
            let desired = row
                .desired_body
                .map(|body| self.unseal(DESIRED_STATE, body));
            Ok(StoredVersion {
                revision: row.revision,
                body: self.unseal(&version(row.revision), row.body)?,
                desired_body: desired.transpose()?,
            })
        });
        opened.collect()
    }

    async fn snapshot(&self) -> Result<Box<dyn Snapshot>, Error> {
        Ok(self.wrap(self.inner.snapshot().await?))
    }

    async fn bodies(&self, keys: &[BodyKey]) -> Result<Vec<Option<Vec<u8>>>, Error> {
        let stored = keys.iter().map(|key| match key {
            BodyKey::Status(revision) => (status(*revision), key.clone()),
            BodyKey::Content(digest) => {
                let name = self.naming.name(digest);
                (content(&name), BodyKey::Content(name))
            }
        });
        let (row_ids, keys): (Vec<_>, Vec<_>) = stored.unzip();
        let sealed = self.inner.bodies(&keys).await?.into_iter().zip(row_ids);
        sealed
            .map(|(body, row_id)| body.map(|body| self.unseal(&row_id, body)).transpose())
            .collect()
    }

    async fn listen(&self, on_revision: &(dyn Fn(Revision) + Sync)) {
        self.inner.listen(on_revision).await;
    }

    async fn close(&self) {
        self.inner.close().await;
    }
}

#[async_trait]
impl Transaction for Encrypted<dyn Transaction> {
    fn counter(&self) -> Counter {
        self.inner.counter()
    }

    async fn append(self: Box<Self>, mut rows: Rows) -> Result<(), Error> {
        let Self {
            keyring,
            naming,
            inner,
        } = *self;
        let key = keyring.in_use();
        let seal = |row_id: &str, plain: &[u8]| key.seal(row_id, plain, &naming);
        for row in &mut rows.versions {
            row.body = seal(&version(row.revision), &row.body);
        }
        for row in &mut rows.desired_states {
            row.body = seal(DESIRED_STATE, &row.body);
            let digests = &mut row.digests;
            let optional = digests
                .last_applied
                .iter_mut()
                .chain(&mut digests.managed_fields);
            for digest in optional.chain([&mut digests.spec]) {
                *digest = naming.name(digest).into();
            }
        }
        for (revision, body) in &mut rows.statuses {
            *body = seal(&status(*revision), body);
        }
        for (name, body) in &mut rows.contents {
            *name = naming.name(name);
            *body = seal(&content(name), body);
        }
        inner.append(rows).await
    }

    async fn delete_garbage(self: Box<Self>, garbage: &Garbage) -> Result<(), Error> {
        let Self { naming, inner, .. } = *self;
        let names = garbage.contents.iter().map(|digest| naming.name(digest));
        let garbage = Garbage {
            contents: names.collect(),
            ..garbage.clone()
        };
        inner.delete_garbage(&garbage).await
    }

    async fn abandon(self: Box<Self>) {
        self.inner.abandon().await;
    }
}

#[async_trait]
impl Snapshot for Encrypted<dyn Snapshot> {
    fn counter(&self) -> Counter {
        self.inner.counter()
    }

    async fn desired_states_after(
        &mut self,
        revision: Revision,
        limit: u32,
    ) -> Result<Vec<(Revision, Vec<u8>)>, Error> {
        let rows = self
            .inner
            .desired_states_after(revision, limit)
            .await?
            .into_iter();
        rows.map(|(revision, body)| Ok((revision, self.unseal(DESIRED_STATE, body)?)))
            .collect()
    }

    async fn versions_after(
        &mut self,
        revision: Revision,
        limit: u32,
    ) -> Result<Vec<VersionRow>, Error> {
        let rows = self.inner.versions_after(revision, limit).await?;
        let opened = rows.into_iter().map(|row| {
            let body = self.unseal(&version(row.revision), row.body)?;
            Ok(VersionRow { body, ..row })
        });
        opened.collect()
    }
}
