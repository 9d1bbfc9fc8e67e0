//! Decodes desired states, for the load at the hub's start and for replication.
//!
//! The start waits while one is decoded for every work in the fleet, and most of their fields repeat.
//! So a field is parsed and interned only if its text has not been seen lately.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use arcstr::ArcStr;
use jiff::Timestamp;
use roadstead_model::kubernetes::{
    meta::{ObjectMeta, OwnerReference},
    text_map::TextMap,
};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::codec::{decode, unreadable};
use crate::store::{
    CachedMeta, DesiredState, Digests, Error, Key, Revision,
    record::interner::{self, Internable},
};

/// Enough for the names of a large fleet's clusters.
const MAX_RECENT_VALUES: usize = 32 << 10;
const MAX_RECENT_TEXT_BYTES: usize = 1024;

/// The serialised form of a [`DesiredState`].
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredDesiredState<'a> {
    revision: Revision,
    #[serde(borrow)]
    key: StoredKey<'a>,
    #[serde(borrow)]
    meta: StoredMeta<'a>,
    generation_time: Timestamp,
    #[serde(default)]
    brief: Value,
    #[serde(borrow)]
    spec: Cow<'a, str>,
    last_applied: Option<ArcStr>,
    managed_fields: Option<ArcStr>,
}

#[derive(Deserialize)]
struct StoredKey<'a> {
    #[serde(borrow)]
    resource: Cow<'a, str>,
    #[serde(borrow)]
    namespace: Cow<'a, str>,
    #[serde(borrow)]
    name: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct StoredMeta<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    generate_name: String,
    #[serde(borrow)]
    namespace: Cow<'a, str>,
    uid: ArcStr,
    generation: i64,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    deletion_grace_period_seconds: Option<i64>,
    #[serde(borrow)]
    labels: Option<&'a RawValue>,
    #[serde(borrow)]
    annotations: Option<&'a RawValue>,
    finalizers: Vec<String>,
    owner_references: Vec<OwnerReference>,
}

#[derive(Default)]
pub struct DesiredDecoder {
    texts: RecentValues<ArcStr>,
    maps: RecentValues<TextMap>,
}

/// Interned values, by their stored text.
#[derive(Default)]
struct RecentValues<T>(HashMap<Box<str>, T>);

impl<T: Clone> RecentValues<T> {
    fn get(&self, text: &str) -> Option<T> {
        self.0.get(text).cloned()
    }

    fn insert(&mut self, text: &str, value: T) -> T {
        if self.0.len() >= MAX_RECENT_VALUES {
            self.0.clear();
        }
        if text.len() <= MAX_RECENT_TEXT_BYTES {
            self.0.insert(text.into(), value.clone());
        }
        value
    }
}

impl DesiredDecoder {
    /// `revision` is for the message of an error.
    pub fn decode(&mut self, revision: Revision, body: &[u8]) -> Result<Arc<DesiredState>, Error> {
        let stored: StoredDesiredState = decode(body, revision)?;
        let key = Key {
            resource: self.text(&stored.key.resource),
            namespace: self.text(&stored.key.namespace),
            name: self.text(&stored.key.name),
        };
        let meta = self.meta(stored.meta, &key);
        Ok(Arc::new(DesiredState {
            revision: stored.revision,
            meta: meta.map_err(|error| unreadable(revision, &error))?,
            key,
            generation_time: stored.generation_time,
            cached_spec: stored.brief,
            digests: Digests {
                spec: self.text(&stored.spec),
                last_applied: stored.last_applied,
                managed_fields: stored.managed_fields,
            },
        }))
    }

    fn meta(&mut self, stored: StoredMeta, key: &Key) -> serde_json::Result<CachedMeta> {
        let mut meta = CachedMeta::from(ObjectMeta {
            generate_name: stored.generate_name,
            generation: stored.generation,
            creation_timestamp: stored.creation_timestamp,
            deletion_timestamp: stored.deletion_timestamp,
            deletion_grace_period_seconds: stored.deletion_grace_period_seconds,
            labels: self.map(stored.labels)?,
            annotations: self.map(stored.annotations)?,
            finalizers: stored.finalizers,
            owner_references: stored.owner_references,
            ..ObjectMeta::default()
        });
        let shared = |text: Cow<str>, in_key: &ArcStr| match *in_key == text {
            true => in_key.clone(),
            false => text.into(),
        };
        meta.name = shared(stored.name, &key.name);
        meta.namespace = shared(stored.namespace, &key.namespace);
        meta.uid = stored.uid;
        Ok(meta)
    }

    fn text(&mut self, text: &str) -> ArcStr {
        self.texts.get(text).unwrap_or_else(|| {
            let mut value = ArcStr::from(text);
            value.intern();
            self.texts.insert(text, value)
        })
    }

    fn map(&mut self, json: Option<&RawValue>) -> serde_json::Result<TextMap> {
        let Some(json) = json.map(RawValue::get) else {
            return Ok(TextMap::new());
        };
        if let Some(known) = self.maps.get(json) {
            return Ok(known);
        }
        let mut map = serde_json::from_str(json)?;
        interner::intern_map(&mut map);
        Ok(self.maps.insert(json, map))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_stored_field_survives_and_equal_ones_are_shared() {
        let time = "2026-01-02T03:04:05Z";
        let stored = json!({
            "revision": 7, "key": {"resource": "things", "namespace": "c1", "name": "a\"b"},
            "meta": {
                "name": "a\"b", "generateName": "a", "namespace": "c1", "uid": "u1", "generation": 2,
                "creationTimestamp": time, "deletionTimestamp": time, "deletionGracePeriodSeconds": 0,
                "labels": {"a": "b"}, "annotations": {"c": "d"}, "finalizers": ["e"],
                "ownerReferences": [{"apiVersion": "v1", "kind": "F", "name": "f", "uid": "u2"}],
            },
            "generationTime": time, "brief": {"x": 1},
            "spec": "d1", "lastApplied": "d2", "managedFields": "d3",
        });
        let decode = || DesiredDecoder::default().decode(7, stored.to_string().as_bytes());
        let [first, second] = [decode().unwrap(), decode().unwrap()];
        assert_eq!(serde_json::to_value(&first).unwrap(), stored);
        assert!(ArcStr::ptr_eq(&first.meta.name, &second.key.name));
        assert!(std::ptr::eq(&*first.meta.labels, &*second.meta.labels));
    }
}
