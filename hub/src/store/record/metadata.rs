//! An object's metadata as the cache holds it. The fields are those of [`ObjectMeta`], in about half
//! the memory, since a hub has one for every work in the fleet.

use arcstr::ArcStr;
use jiff::Timestamp;
use roadstead_model::kubernetes::{
    meta::{Labels, ObjectMeta, OwnerReference, is_default},
    text_map::TextMap,
};
use serde::Serialize;

/// It has no `resourceVersion`, `managedFields` or last-applied annotation, and is stored as an
/// [`ObjectMeta`].
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(into = "ObjectMeta")]
pub struct CachedMeta {
    pub name: ArcStr,
    pub namespace: ArcStr,
    pub uid: ArcStr,
    pub generation: i64,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: Labels,
    pub annotations: TextMap,
    pub finalizers: Box<[String]>,
    pub owner_references: Box<[OwnerReference]>,
    rare: Option<Box<RareFields>>,
}

/// Few objects have these, and the hub only shows them.
#[derive(Debug, Clone, Default, PartialEq)]
struct RareFields {
    generate_name: String,
    deletion_grace_period_seconds: Option<i64>,
}

impl From<ObjectMeta> for CachedMeta {
    fn from(meta: ObjectMeta) -> Self {
        let ObjectMeta {
            name,
            generate_name,
            namespace,
            uid,
            resource_version: _,
            generation,
            creation_timestamp,
            deletion_timestamp,
            deletion_grace_period_seconds,
            labels,
            annotations,
            finalizers,
            owner_references,
            managed_fields: _,
        } = meta;
        let rare = RareFields {
            generate_name,
            deletion_grace_period_seconds,
        };
        Self {
            name: name.into(),
            namespace: namespace.into(),
            uid: uid.into(),
            generation,
            creation_timestamp,
            deletion_timestamp,
            labels,
            annotations,
            finalizers: finalizers.into(),
            owner_references: owner_references.into(),
            rare: Some(rare).filter(|it| !is_default(it)).map(Box::new),
        }
    }
}

impl From<CachedMeta> for ObjectMeta {
    fn from(meta: CachedMeta) -> Self {
        meta.to_object_meta()
    }
}

impl CachedMeta {
    pub fn to_object_meta(&self) -> ObjectMeta {
        let rare = self.rare.as_deref().cloned().unwrap_or_default();
        ObjectMeta {
            name: self.name.to_string(),
            generate_name: rare.generate_name,
            namespace: self.namespace.to_string(),
            uid: self.uid.to_string(),
            resource_version: String::new(),
            generation: self.generation,
            creation_timestamp: self.creation_timestamp,
            deletion_timestamp: self.deletion_timestamp,
            deletion_grace_period_seconds: rare.deletion_grace_period_seconds,
            labels: self.labels.clone(),
            annotations: self.annotations.clone(),
            finalizers: self.finalizers.to_vec(),
            owner_references: self.owner_references.to_vec(),
            managed_fields: Vec::new(),
        }
    }
}
