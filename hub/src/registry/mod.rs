//! Creates, updates and deletes objects by their kind's rules.
//!
//! The API and the hub's controllers both write through the registry, so the same validation
//! applies to both. There are three exceptions: [`RenderedWork`] skips validation that has been done
//! already, `takeover` stores an agent's copy as it is, and `version_skew` applies only to users.

mod error;
mod loaded;
mod metadata;
pub mod ownership;
mod prepare;
mod rendered;
mod status;
mod takeover;
#[cfg(test)]
mod tests;
mod version_skew;

use std::sync::Arc;

use roadstead_model::{
    api::{add_on, cluster},
    kubernetes::meta::ObjectMeta,
};

pub use self::{
    error::{Error, OwnedField},
    loaded::{LAST_APPLIED, LoadedObject, StoredTexts},
    prepare::{Prepared, Submission, Writer, drop_server_fields, invalid, live_object, prepare},
    rendered::RenderedWork,
    status::prepare_status,
    version_skew::require_upgraded_replicas,
};
use crate::{
    kinds::{AnyKind, Kind, Kinds, Object, Propagation, Row, outline_of, parse_stored},
    store::{self, Record, Store, Write, retry_on_conflict},
    system::clock,
};

#[derive(Clone)]
pub struct Registry {
    store: Store,
    kinds: Arc<Kinds>,
}

/// The options of a delete request. An empty UID or resource version is not checked.
#[derive(Debug, Clone, Default)]
pub struct DeleteOptions {
    pub uid: String,
    pub resource_version: String,
    pub propagation: Propagation,
    /// Agents delete the object's data too, which they would otherwise keep.
    pub delete_data: bool,
}

impl DeleteOptions {
    /// For deleting the works of a set or a wrapper. Their data is deleted if the request that
    /// deleted the owner asked for that.
    pub fn for_works_of(owner: &Record) -> Self {
        Self {
            delete_data: owner.private(store::DELETE_DATA).is_some(),
            ..Self::default()
        }
    }
}

impl Registry {
    pub fn new(store: Store, kinds: Kinds) -> Self {
        Self {
            store,
            kinds: Arc::new(kinds),
        }
    }

    /// The same registry over a [fenced](Store::fence) handle.
    pub fn through(&self, store: Store) -> Self {
        let kinds = self.kinds.clone();
        Self { store, kinds }
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn kinds(&self) -> &Kinds {
        &self.kinds
    }

    fn kind(&self, resource: &str) -> Result<&dyn AnyKind, Error> {
        let kind = self.kinds.stored_as(resource).map(Arc::as_ref);
        kind.ok_or_else(|| Error::BadRequest(format!("this hub does not serve {resource}")))
    }

    /// The whole object, as the API shows it.
    pub async fn get<K: Kind>(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Object<K>>, Error> {
        let (record, reachability) = {
            let view = self.store.view();
            (
                view.get(K::RESOURCE, namespace, name).cloned(),
                view.reachability(namespace),
            )
        };
        let Some(record) = record else {
            return Ok(None);
        };
        let stored = self.store.status::<K>(&record).await?;
        let LoadedObject {
            record, meta, spec, ..
        } = LoadedObject::read(&self.store, record).await?;
        Ok(Some(Object::<K> {
            api_version: K::NAMES.api_version(),
            kind: K::NAMES.kind.to_owned(),
            metadata: meta,
            spec: parse_stored(&spec, &record)?,
            status: K::publish(
                stored,
                &Row {
                    record: &record,
                    reachability,
                },
            ),
        }))
    }

    pub async fn create<K: Kind>(&self, object: &Object<K>) -> Result<Arc<Record>, Error> {
        let writes = self.writes_for::<K>(None, object).await?;
        let written = self.store.commit(writes).await?.into_iter().next();
        written.ok_or_else(|| not_found(&K::NAMES, &object.metadata.name))
    }

    /// Replaces metadata and spec. A resource version or UID in `object` is a precondition.
    pub async fn update<K: Kind>(&self, object: &Object<K>) -> Result<Arc<Record>, Error> {
        let ObjectMeta {
            namespace, name, ..
        } = &object.metadata;
        let current = self.store.view().get(K::RESOURCE, namespace, name).cloned();
        let current = current.ok_or_else(|| not_found(&K::NAMES, name))?;
        let writes = self.writes_for::<K>(Some(&current), object).await?;
        if writes.is_empty() {
            return Ok(current);
        }
        let written = self.store.commit(writes).await?;
        Ok(written.into_iter().next().unwrap_or(current))
    }

    /// The write that [`Self::create`] or [`Self::update`] would commit, for a caller that commits
    /// it along with others. `None` if nothing changes. To remove the last finalizer of an object
    /// that is being deleted, use [`Self::remove_finalizer`].
    pub async fn prepare<K: Kind>(
        &self,
        current: Option<&Arc<Record>>,
        object: &Object<K>,
    ) -> Result<Option<Write>, Error> {
        let mut writes = self.writes_for::<K>(current, object).await?;
        if writes.len() > 1 {
            return Err(Error::BadRequest(
                "this update removes the last finalizer".into(),
            ));
        }
        Ok(writes.pop())
    }

    async fn writes_for<K: Kind>(
        &self,
        current: Option<&Arc<Record>>,
        object: &Object<K>,
    ) -> Result<Vec<Write>, Error> {
        let mut outline = outline_of::<K>(object);
        let mut loaded = None;
        if let Some(record) = current {
            let current = loaded.insert(LoadedObject::read(&self.store, record.clone()).await?);
            // Keep the stored spec if it is equivalent, since serialising the typed one could
            // change its digest. Also keep the metadata that the cache does not hold.
            if parse_stored::<K::Spec>(&current.spec, record)? == object.spec {
                let stored = current.spec_outline(K::MANIFESTS)?;
                outline.value["spec"] = stored.value["spec"].clone();
                outline.remember_all(stored);
            }
            let value = &mut outline.value;
            value["metadata"]["managedFields"] = current.meta.managed_fields.clone().into();
            if let Some(applied) = current.meta.annotations.get(LAST_APPLIED) {
                value["metadata"]["annotations"][LAST_APPLIED] = applied.as_str().into();
            }
        }
        let submission = Submission {
            kind: self.kind(K::RESOURCE)?,
            current: loaded.as_ref(),
            object: outline,
            writer: Writer::Hub,
            author: None,
            strict: false,
        };
        Ok(prepare(&self.store, submission)?.writes)
    }

    /// Deletes the object with this UID, or begins to if it has finalizers. Succeeds if it is gone.
    pub async fn delete(&self, record: &Record) -> Result<(), Error> {
        self.retry(record, |current| {
            self.prepare_delete(current, &DeleteOptions::default())
        })
        .await
    }

    /// The writes that delete an object, or mark it as being deleted. There are none if it is
    /// marked already, unless this request is the first to ask for its data to be deleted.
    pub fn prepare_delete(
        &self,
        record: &Record,
        options: &DeleteOptions,
    ) -> Result<Vec<Write>, Error> {
        let kind = self.kind(&record.key().resource)?;
        metadata::check_preconditions(
            kind.names(),
            record,
            &options.uid,
            &options.resource_version,
        )?;
        let deletion = kind.plan_deletion(record, options.propagation, &self.store.view())?;
        if let Some(why) = deletion.refusal {
            return Err(Error::BadRequest(why));
        }
        let asks_for_data = options.delete_data && record.private(store::DELETE_DATA).is_none();
        let mark = |write: Write| match asks_for_data {
            true => write.set_private(store::DELETE_DATA, "true"),
            false => write,
        };
        if record.meta().deletion_timestamp.is_some() {
            return Ok(Vec::from_iter(
                asks_for_data.then(|| mark(Write::touch(record))),
            ));
        }
        // An object exported from Open Cluster Management has finalizers that nothing here would
        // remove.
        let mut finalizers = record.meta().finalizers.to_vec();
        finalizers.retain(|name| {
            name.split_once('/')
                .is_none_or(|(owner, _)| ![cluster::GROUP, add_on::GROUP].contains(&owner))
                && Some(name.as_str()) != deletion.finalizer
        });
        finalizers.extend(deletion.finalizer.map(str::to_owned));
        let mut writes = match finalizers.is_empty() {
            true => kind.removal(record),
            false => vec![mark(Write::metadata(record, |meta| {
                meta.finalizers = finalizers;
                meta.deletion_timestamp = Some(clock::now());
                meta.deletion_grace_period_seconds = Some(0);
            }))],
        };
        writes.extend(deletion.preconditions);
        Ok(writes)
    }

    /// Removes a finalizer from the object with this UID. If the object is being deleted and has no
    /// other finalizer, it is removed.
    pub async fn remove_finalizer(&self, record: &Record, finalizer: &str) -> Result<(), Error> {
        let kind = self.kind(&record.key().resource)?;
        self.retry(record, |current| {
            let meta = current.meta();
            let is_this_finalizer = |name: &String| name == finalizer;
            Ok(if !meta.finalizers.iter().any(is_this_finalizer) {
                Vec::new()
            } else if meta.deletion_timestamp.is_some()
                && meta.finalizers.iter().all(is_this_finalizer)
            {
                kind.removal(current)
            } else {
                vec![Write::metadata(current, |meta| {
                    meta.finalizers.retain(|name| !is_this_finalizer(name))
                })]
            })
        })
        .await
    }

    /// Commits the writes that `plan` makes from the object's latest record, unless the object is
    /// gone.
    async fn retry(
        &self,
        record: &Record,
        plan: impl Fn(&Record) -> Result<Vec<Write>, Error>,
    ) -> Result<(), Error> {
        let is_conflict = |error: &_| matches!(error, Error::Store(error) if error.is_conflict());
        retry_on_conflict(is_conflict, || async {
            let current = self.store.view().at(record.key()).cloned();
            let Some(current) = current.filter(|it| it.meta().uid == record.meta().uid) else {
                return Ok(());
            };
            let writes = plan(&current)?;
            if !writes.is_empty() {
                self.store.commit(writes).await?;
            }
            Ok(())
        })
        .await
    }
}

pub(crate) fn not_found(names: &'static crate::kinds::Names, name: &str) -> Error {
    Error::NotFound {
        names,
        name: name.to_owned(),
    }
}
