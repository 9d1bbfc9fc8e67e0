//! A fast path for storing the works of a replica set, whose specs the renderer has validated
//! already. The rollout controller uses it.

use roadstead_model::{
    api::work::WorkSpec,
    kubernetes::{meta::ObjectMeta, validation::ValidationResult},
    work_validation::MAX_NAME_LENGTH,
};
use serde_json::Value;

use super::{LAST_APPLIED, metadata};
use crate::{
    kinds::{Kind, Works},
    store::{Content, Digests, Key, NewDesiredState, Record, Write},
    system::clock,
};

/// A valid spec in its stored form, made once for all the works that share it.
pub struct RenderedWork {
    content: Content,
    cached_spec: Value,
}

impl RenderedWork {
    pub fn new(valid: &WorkSpec) -> Self {
        Self {
            content: Content::new(valid.canonical_text()),
            cached_spec: Works::cached_spec(valid),
        }
    }

    pub fn bytes(&self) -> usize {
        self.content.text().len()
    }

    /// The write that [`super::Registry::prepare`] would give. `None` if the caller must use that
    /// function instead: when the metadata is invalid, the spec is unchanged, or a user has edited
    /// or deleted the work.
    pub fn write(&self, current: Option<&Record>, mut meta: ObjectMeta) -> Option<Write> {
        let digests = Digests {
            spec: self.content.digest().to_owned(),
            ..Digests::default()
        };
        let is_plain = |work: &Record| {
            work.desired.digests.all().count() == 1
                && work.spec_digest() != digests.spec
                && work.meta().deletion_timestamp.is_none()
        };
        let (now, mut findings) = (clock::now(), ValidationResult::default());
        metadata::complete(
            &mut meta,
            &Works::NAMES,
            current.map(Record::meta),
            now,
            &mut findings,
        );
        let is_usual = current.is_none_or(is_plain)
            && findings.errors.is_empty()
            && meta.name.len() <= MAX_NAME_LENGTH
            && meta.managed_fields.is_empty()
            && !meta.annotations.contains_key(LAST_APPLIED);
        if !is_usual {
            return None;
        }
        meta.generation += i64::from(current.is_some());
        let key = Key::new(Works::RESOURCE, &meta.namespace, &meta.name);
        let desired = NewDesiredState {
            meta,
            generation_time: now,
            cached_spec: self.cached_spec.clone(),
            digests,
            contents: vec![self.content.clone()],
        };
        Some(match current {
            Some(current) => Write::replace(current, desired),
            None => Write::create(key, desired),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use roadstead_model::api::work::ManifestWork;
    use serde_json::json;

    use super::*;
    use crate::{kinds::Kinds, registry::Registry, store::Store};

    #[tokio::test]
    async fn the_fast_path_stores_what_the_registry_does() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), Default::default()).await.unwrap();
        let registry = Registry::new(store.clone(), Kinds::all());
        let mut current: Option<Arc<Record>> = None;
        for (generation, suspend) in [(1, false), (2, true)] {
            let manifest =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}});
            let work: ManifestWork = serde_json::from_value(json!({
                "metadata": {"name": "web", "namespace": "c1", "labels": {"a": "b"}},
                "spec": {"workload": {"manifests": [manifest]}, "roadstead": {"suspend": suspend}},
            }))
            .unwrap();
            let rendered = RenderedWork::new(&work.spec);
            let long = registry.prepare::<Works>(current.as_ref(), &work).await;
            let long = store
                .preview(vec![long.unwrap().unwrap()])
                .unwrap()
                .remove(0);
            let short = rendered.write(current.as_deref(), work.metadata.clone());
            let short = store.commit(vec![short.unwrap()]).await.unwrap().remove(0);
            let outline = |work: &Record| {
                let (desired, meta) = (&work.desired, work.meta());
                (
                    desired.digests.clone(),
                    desired.cached_spec.clone(),
                    meta.generation,
                    meta.labels.clone(),
                )
            };
            assert_eq!(outline(&short), outline(&long));
            assert_eq!(short.meta().generation, generation);
            assert_eq!(store.spec::<Works>(&short).await.unwrap(), work.spec);

            let mut bad = work.metadata.clone();
            bad.labels.insert("not a key".into(), String::new());
            assert!(rendered.write(None, bad).is_none());
            assert!(rendered.write(Some(&short), work.metadata).is_none());
            current = Some(short);
        }
    }
}
