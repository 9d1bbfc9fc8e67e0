//! Loads the parts of an object's metadata and spec that the cache leaves in the database. The API
//! and the registry need them to show or replace a whole object.

use std::sync::{Arc, OnceLock};

use roadstead_model::{
    canonical,
    kubernetes::{
        meta::ObjectMeta,
        outline::{ManifestsPath, Outline, ParsedSize},
    },
};
use serde_json::json;

use crate::{
    kinds::{parse_stored, parse_value, unreadable},
    store::{Error, Record, Store},
};

/// The annotation in which kubectl keeps a copy of the whole object, Secrets included. Like a spec,
/// it is stored by digest and kept out of the cache.
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// What the database holds of an object apart from its status. The texts are shared, not copied.
pub struct StoredTexts {
    pub spec: Arc<str>,
    pub last_applied: Option<Arc<str>>,
    pub managed_fields: Option<Arc<str>>,
}

impl StoredTexts {
    pub async fn read(store: &Store, record: &Record) -> Result<Self, Error> {
        let digests = &record.desired.digests;
        Ok(Self {
            managed_fields: content(store, digests.managed_fields.as_deref()).await?,
            last_applied: content(store, digests.last_applied.as_deref()).await?,
            spec: store.spec_json(record).await?,
        })
    }

    /// Only what the metadata needs, without the last-applied annotation.
    pub async fn read_for_metadata(store: &Store, record: &Record) -> Result<Self, Error> {
        let digest = record.desired.digests.managed_fields.as_deref();
        Ok(Self {
            managed_fields: content(store, digest).await?,
            last_applied: None,
            spec: Arc::default(),
        })
    }

    pub fn bytes(&self) -> usize {
        let optional = self.last_applied.iter().chain(&self.managed_fields);
        self.spec.len() + optional.map(|text| text.len()).sum::<usize>()
    }

    /// `path` is the kind's. The last-applied annotation counts as a string.
    pub fn parsed_size(&self, path: ManifestsPath) -> ParsedSize {
        let managed_fields = self.managed_fields.as_deref().unwrap_or_default();
        ParsedSize::of(self.spec.as_bytes(), within_spec(path))
            + ParsedSize::of(managed_fields.as_bytes(), None)
    }
}

async fn content(store: &Store, digest: Option<&str>) -> Result<Option<Arc<str>>, Error> {
    match digest {
        Some(digest) => store.content(digest).await.map(Some),
        None => Ok(None),
    }
}

/// A kind's path to its manifests, from its spec.
fn within_spec(path: ManifestsPath) -> ManifestsPath {
    path?.strip_prefix(&["spec"])
}

#[derive(Clone)]
pub struct LoadedObject {
    pub record: Arc<Record>,
    pub meta: ObjectMeta,
    pub spec: Arc<str>,
    /// An object with only the spec. One write needs it several times.
    outline: OnceLock<Outline>,
}

impl LoadedObject {
    pub fn new(record: Arc<Record>, meta: ObjectMeta, spec: Arc<str>) -> Self {
        Self {
            record,
            meta,
            spec,
            outline: OnceLock::new(),
        }
    }

    pub async fn read(store: &Store, record: Arc<Record>) -> Result<Self, Error> {
        Self::parse(StoredTexts::read(store, &record).await?, record)
    }

    pub fn parse(texts: StoredTexts, record: Arc<Record>) -> Result<Self, Error> {
        let mut meta = record.versioned_meta();
        if let Some(json) = &texts.managed_fields {
            meta.managed_fields = parse_stored(json, &record)?;
        }
        if let Some(text) = &texts.last_applied {
            meta.annotations
                .insert(LAST_APPLIED.into(), text.to_string());
        }
        Ok(Self::new(record, meta, texts.spec))
    }

    /// An object with only `spec`. `path` is the kind's.
    pub fn spec_outline(&self, path: ManifestsPath) -> Result<&Outline, Error> {
        if let Some(known) = self.outline.get() {
            return Ok(known);
        }
        let mut outline = Outline::join(json!({}), path, Vec::new());
        let spec = outline.read_part(&self.spec, within_spec(path), parse_value);
        outline.value["spec"] = spec.map_err(|error| unreadable(&self.record, &error))?;
        Ok(self.outline.get_or_init(|| outline))
    }

    /// An object with only `metadata` and `spec`.
    pub fn to_outline(&self, path: ManifestsPath) -> Result<Outline, Error> {
        let mut outline = self.spec_outline(path)?.clone();
        outline.value["metadata"] = canonical::to_value(&self.meta);
        Ok(outline)
    }
}
