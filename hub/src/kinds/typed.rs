//! Reads and writes records in a kind's own types. Controllers, agents' sessions and the dashboard
//! use these methods in place of raw JSON.

use roadstead_model::{
    api::replica_set::{ClusterProgress, UnreadableProgress},
    canonical,
    kubernetes::{
        decode::{Decoded, decode},
        meta::ObjectMeta,
        outline::Outline,
        validation::FieldError,
    },
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::json;

use super::{CachedObject, Kind, Object};
use crate::store::{Error, Record, Store, Summary, Write};

impl Record {
    /// The object as far as the cache holds it. It fails for one that this release cannot read, such
    /// as a newer replica's, and the caller must then leave the object alone.
    pub fn read<K: Kind>(&self) -> Result<CachedObject<K>, Error> {
        Ok(CachedObject::<K> {
            api_version: K::NAMES.api_version(),
            kind: K::NAMES.kind.to_owned(),
            metadata: self.versioned_meta(),
            spec: self.read_spec::<K>()?,
            status: self.read_status::<K>()?,
        })
    }

    /// The part of the spec that its kind keeps in the cache.
    pub fn read_spec<K: Kind>(&self) -> Result<K::CachedSpec, Error> {
        self.read_spec_as()
    }

    /// As [`Self::read_spec`], for a type that has only some of the fields, or for a record that the
    /// API does not serve.
    pub fn read_spec_as<'a, T: Deserialize<'a> + Default>(&'a self) -> Result<T, Error> {
        match &self.desired.cached_spec {
            serde_json::Value::Null => Ok(Default::default()),
            spec => self.parse_cached("spec", spec),
        }
    }

    /// The part of the status that its kind keeps in the cache. Without a status, the default.
    pub fn read_status<K: Kind>(&self) -> Result<K::CachedStatus, Error> {
        let summary = match self.summary() {
            Some(Summary::Work(summary)) => &json!({"health": summary.health}),
            Some(Summary::Cluster(status)) => &canonical::to_value(status),
            Some(Summary::Other(summary)) => summary,
            None => return Ok(Default::default()),
        };
        self.parse_cached("status", summary)
    }

    fn parse_cached<'a, T: Deserialize<'a>>(
        &self,
        part: &str,
        json: &'a serde_json::Value,
    ) -> Result<T, Error> {
        // The parser's own message could quote a Secret.
        T::deserialize(json).map_err(|_| {
            Error::Damaged(format!(
                "the {part} of {self:?} is unreadable; a newer release may have written it"
            ))
        })
    }

    /// For a work of a replica set.
    pub fn cluster_progress(&self) -> Result<Option<ClusterProgress>, UnreadableProgress> {
        let meta = self.meta();
        ClusterProgress::read_annotations(&meta.namespace, &meta.name, &meta.annotations)
    }

    pub fn versioned_meta(&self) -> ObjectMeta {
        ObjectMeta {
            resource_version: self.revision.to_string(),
            ..self.meta().to_object_meta()
        }
    }
}

impl Store {
    pub async fn spec<K: Kind>(&self, record: &Record) -> Result<K::Spec, Error> {
        parse_stored(&self.spec_json(record).await?, record)
    }

    /// The status as it was written, which is not always what the API shows.
    pub async fn status<K: Kind>(&self, record: &Record) -> Result<K::Status, Error> {
        match self.status_json(record).await? {
            Some(json) => parse_stored(&json, record),
            None => Ok(K::Status::default()),
        }
    }
}

impl Write {
    /// A new status for the object with this UID, whatever has happened to its spec.
    pub fn status<K: Kind>(record: &Record, status: &K::Status) -> Self {
        Self::touch(record)
            .with_status_json(K::summarize(status), status_json(status))
            .with_verdict(K::verdict(status, Some(record)))
    }

    pub fn with_status<K: Kind>(self, status: &K::Status) -> Self {
        self.with_status_json(K::summarize(status), status_json(status))
            .with_verdict(K::verdict(status, None))
    }
}

/// As [`decode`], for an object's outline.
pub(crate) fn decode_outline<K: Kind>(
    outline: &mut Outline,
) -> Result<Decoded<Object<K>>, FieldError> {
    let mut decoded = decode::<Object<K>>(&mut outline.value)?;
    if let (Some(digests), Some(manifests)) = (
        K::manifests_mut(&mut decoded.typed.spec),
        outline.manifests(),
    ) {
        *digests = manifests;
    }
    Ok(decoded)
}

pub(crate) fn outline_of<K: Kind>(object: &Object<K>) -> Outline {
    let mut object = object.clone();
    let manifests = K::manifests_mut(&mut object.spec).map(std::mem::take);
    Outline::join(
        canonical::to_value(&object),
        K::MANIFESTS,
        manifests.unwrap_or_default(),
    )
}

/// The [`roadstead_model::kubernetes::outline::Parser`] for what the hub has stored.
pub(crate) fn parse_value(json: &str) -> serde_json::Result<serde_json::Value> {
    parse(json)
}

fn parse<T: DeserializeOwned>(json: &str) -> serde_json::Result<T> {
    // Only deeply nested JSON needs the slower parser.
    serde_json::from_str(json).or_else(|_| canonical::from_slice(json.as_bytes()))
}

pub(crate) fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("resources have string keys")
}

/// Allocates enough for a typical status and its history, because growing from nothing would copy
/// the text five times.
fn status_json(status: &impl serde::Serialize) -> String {
    let mut json = Vec::with_capacity(4096);
    serde_json::to_writer(&mut json, status).expect("statuses have string keys");
    String::from_utf8(json).expect("JSON is UTF-8")
}

pub(crate) fn parse_stored<T: DeserializeOwned>(json: &str, record: &Record) -> Result<T, Error> {
    parse(json).map_err(|error| unreadable(record, &error))
}

/// The parser's own message could quote a Secret.
pub(crate) fn unreadable(record: &Record, error: &serde_json::Error) -> Error {
    Error::Damaged(format!(
        "{record:?} is unreadable at byte {}",
        error.column()
    ))
}
