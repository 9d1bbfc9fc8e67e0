//! Encryption at rest, around any database. The database gets no body and no digest in the clear.

use std::{path::Path, sync::Arc};

use async_trait::async_trait;

use super::{
    Error, Revision,
    database::{BodyKey, Counter, Database, Garbage, Rows, StoredVersion, Transaction},
    key::{EncryptionKey, KeyError},
};

/// An intent is read through a version, which does not say the intent's revision.
const INTENT: &str = "intent";

fn version(revision: Revision) -> String {
    format!("version {revision}")
}

fn status(revision: Revision) -> String {
    format!("status {revision}")
}

fn content(name: &str) -> String {
    format!("content {name}")
}

pub(super) struct Encrypted<Inner: ?Sized> {
    key: Arc<EncryptionKey>,
    inner: Box<Inner>,
}

impl Encrypted<dyn Database> {
    /// Makes the key file only while the database holds nothing that a lost key would have sealed.
    pub async fn open(inner: Box<dyn Database>, key_file: &Path) -> Result<Self, Error> {
        let sample = inner.versions_after(0, 1).await?.pop();
        let key = match (EncryptionKey::read(key_file)?, sample) {
            (None, None) => EncryptionKey::create(key_file)?,
            (None, Some(_)) => return Err(KeyError::Missing(key_file.into()).into()),
            (Some(key), Some(row)) if !key.has_sealed(&row.body) => {
                return Err(KeyError::Wrong(key_file.into()).into());
            }
            (Some(key), _) => key,
        };
        let key = Arc::new(key);
        Ok(Self { key, inner })
    }

    fn unseal(&self, place: &str, body: Vec<u8>) -> Result<Vec<u8>, Error> {
        let damaged = || Error::Damaged(format!("a row ({place}) cannot be decrypted"));
        self.key.open(place, body).ok_or_else(damaged)
    }
}

#[async_trait]
impl Database for Encrypted<dyn Database> {
    async fn begin(&self) -> Result<Box<dyn Transaction>, Error> {
        let (key, inner) = (self.key.clone(), self.inner.begin().await?);
        Ok(Box::new(Encrypted { key, inner }))
    }

    async fn versions_after(
        &self,
        revision: Revision,
        limit: u32,
    ) -> Result<Vec<StoredVersion>, Error> {
        let rows = self.inner.versions_after(revision, limit).await?;
        let opened = rows.into_iter().map(|row| {
            let intent = row.intent_body.map(|body| self.unseal(INTENT, body));
            Ok(StoredVersion {
                revision: row.revision,
                body: self.unseal(&version(row.revision), row.body)?,
                intent_body: intent.transpose()?,
            })
        });
        opened.collect()
    }

    async fn body(&self, key: &BodyKey) -> Result<Option<Vec<u8>>, Error> {
        let (place, key) = match key {
            BodyKey::Status(revision) => (status(*revision), key.clone()),
            BodyKey::Content(digest) => {
                let name = self.key.disguise(digest);
                (content(&name), BodyKey::Content(name))
            }
        };
        let sealed = self.inner.body(&key).await?;
        sealed.map(|body| self.unseal(&place, body)).transpose()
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
        let Self { key, inner } = *self;
        for row in &mut rows.versions {
            row.body = key.seal(&version(row.revision), &row.body);
        }
        for row in &mut rows.intents {
            row.body = key.seal(INTENT, &row.body);
            let digests = &mut row.digests;
            let optional = digests
                .last_applied
                .iter_mut()
                .chain(&mut digests.managed_fields);
            for digest in optional.chain([&mut digests.spec]) {
                *digest = key.disguise(digest);
            }
        }
        for (revision, body) in &mut rows.statuses {
            *body = key.seal(&status(*revision), body);
        }
        for (name, body) in &mut rows.contents {
            *name = key.disguise(name);
            *body = key.seal(&content(name), body);
        }
        inner.append(rows).await
    }

    async fn collect(self: Box<Self>, garbage: &Garbage) -> Result<(), Error> {
        let Self { key, inner } = *self;
        let names = garbage.contents.iter().map(|digest| key.disguise(digest));
        let garbage = Garbage {
            contents: names.collect(),
            ..garbage.clone()
        };
        inner.collect(&garbage).await
    }
}
