//! A store and a registry in a temporary directory, for the controllers' unit tests.

use std::sync::Arc;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    kinds::{Clusters, Kind, Kinds},
    registry::Registry,
    store::{NewDesiredState, Record, Settings, Store, Summary, Write},
};

pub struct TestHub {
    pub registry: Registry,
    pub store: Store,
    _dir: TempDir,
}

impl TestHub {
    pub async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), Settings::default()).await.unwrap();
        Self {
            registry: Registry::new(store.clone(), Kinds::all()),
            store,
            _dir: dir,
        }
    }

    pub async fn create<K: Kind>(&self, namespace: &str, name: &str, spec: Value) -> Arc<Record> {
        let object = json!({"metadata": {"namespace": namespace, "name": name}, "spec": spec});
        let object = serde_json::from_value(object).unwrap();
        self.registry.create::<K>(&object).await.unwrap()
    }

    pub async fn joined_cluster(&self, name: &str) -> Arc<Record> {
        let spec = json!({"hubAcceptsClient": true});
        let cluster = self.create::<Clusters>("", name, spec).await;
        let joined = json!({"type": "ManagedClusterJoined", "status": "True"});
        let status = json!({"conditions": [joined], "health": {"state": "Healthy"}});
        let status = serde_json::from_value(status).unwrap();
        self.write(Write::status::<Clusters>(&cluster, &status))
            .await
    }

    pub async fn write(&self, write: Write) -> Arc<Record> {
        self.store.commit(vec![write]).await.unwrap().remove(0)
    }

    /// Replaces the cached spec without validation, as a newer release could.
    pub async fn overwrite_spec(&self, record: &Record, cached_spec: Value) -> Arc<Record> {
        let desired = NewDesiredState {
            meta: record.meta().to_object_meta(),
            generation_time: record.desired.generation_time,
            cached_spec,
            digests: record.desired.digests.clone(),
            contents: Vec::new(),
        };
        self.write(Write::replace(record, desired)).await
    }

    /// Replaces the status without validation, as a newer release could.
    pub async fn overwrite_status(&self, record: &Record, status: Value) -> Arc<Record> {
        let json = status.to_string();
        let write = Write::touch(record).with_status_json(Summary::Other(status), json);
        self.write(write).await
    }
}
