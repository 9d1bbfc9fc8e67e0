//! The list of objects that left their works and were not deleted, because they hold data. Pruning
//! adds to it, and the engine shows it to the hub.

pub mod secret;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use jiff::Timestamp;
use roadstead_model::api::{data::KeptObject, work::ResourceIdentifier};
use tokio::sync::{Mutex, watch};

use super::failure::ReconcileError;
use crate::{
    kubernetes::Cluster,
    ledger::{self, ObjectEntry},
    wake::Wake,
};

pub use secret::NAME as SECRET_NAME;

type List = BTreeMap<ResourceIdentifier, KeptObject>;

pub struct KeptObjects {
    cluster: Arc<dyn Cluster>,
    namespace: String,
    pub list: watch::Sender<List>,
    /// What the Secret holds, if that is known. It stays locked during a write, so that writes land
    /// in order.
    stored: Mutex<Option<Vec<KeptObject>>>,
    /// Wakes the task that keeps the list up to date and stored.
    pub changed: Wake,
    /// There was no Secret at the start, so the hub may know of more.
    may_be_lost: AtomicBool,
}

impl KeptObjects {
    pub async fn load(cluster: Arc<dyn Cluster>, namespace: &str) -> Result<Self, ledger::Error> {
        let found = secret::load(&*cluster, namespace).await?;
        let (may_be_lost, objects) = (found.is_none().into(), found.unwrap_or_default());
        let list = objects.iter().map(|object| (object.id(), object.clone()));
        Ok(Self {
            cluster,
            namespace: namespace.into(),
            list: watch::Sender::new(list.collect()),
            stored: Mutex::new(Some(objects)),
            changed: Wake::default(),
            may_be_lost,
        })
    }

    /// Returns once the entry is stored, after which the work may forget the object.
    pub async fn add(
        &self,
        work: &str,
        id: &ResourceIdentifier,
        entry: ObjectEntry,
        message: String,
        stateful_set: &str,
    ) -> Result<(), ReconcileError> {
        let object = KeptObject {
            group: id.group.clone(),
            version: entry.version,
            kind: entry.kind,
            resource: id.resource.clone(),
            namespace: id.namespace.clone(),
            name: id.name.clone(),
            uid: entry.uid.unwrap_or_default(),
            work: work.into(),
            stateful_set: stateful_set.into(),
            message,
            since: Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default(),
        };
        if !self.contains(id, &object.uid) {
            tracing::info!(work = object.work, object = %id, why = object.message, "keeping");
            self.list
                .send_modify(|list| drop(list.insert(id.clone(), object)));
            self.changed.notify_one();
        }
        Ok(self.store().await?)
    }

    /// Adds the hub's copy of the list, once, if the agent started without its own.
    pub fn restore(&self, objects: Vec<KeptObject>) {
        if self.may_be_lost.swap(false, Relaxed) {
            self.list.send_modify(|list| {
                for object in objects {
                    list.entry(object.id()).or_insert(object);
                }
            });
            self.changed.notify_one();
        }
    }

    pub fn contains(&self, id: &ResourceIdentifier, uid: &str) -> bool {
        self.list.borrow().get(id).is_some_and(|it| it.uid == uid)
    }

    /// Takes an object off the list. Returns whether it was there.
    pub fn remove(&self, id: &ResourceIdentifier, uid: &str) -> bool {
        let removed = self.list.send_if_modified(|list| {
            list.get(id).is_some_and(|it| it.uid == uid) && list.remove(id).is_some()
        });
        if removed {
            self.changed.notify_one();
        }
        removed
    }

    /// Has the list checked again, because a work's new objects may use what was kept.
    pub fn review(&self) {
        if !self.list.borrow().is_empty() {
            self.changed.notify_one();
        }
    }

    /// Schedules a write, because the Secret may have been deleted.
    pub fn store_again(&self) {
        // A write that holds the lock makes the Secret anyway.
        if let Ok(mut stored) = self.stored.try_lock() {
            stored.take_if(|objects| !objects.is_empty());
        }
        self.changed.notify_one();
    }

    pub fn objects(&self) -> Vec<KeptObject> {
        self.list.borrow().values().cloned().collect()
    }

    pub async fn store(&self) -> Result<(), ledger::Error> {
        let mut stored = self.stored.lock().await;
        let objects = self.objects();
        if stored.as_ref() != Some(&objects) {
            // A write that gets no answer may still land.
            *stored = None;
            secret::save(&*self.cluster, &self.namespace, &objects).await?;
            *stored = Some(objects);
        }
        Ok(())
    }
}
