use roadstead_model::api::{
    cluster::{ClusterStatus, ManagedCluster},
    health::HealthState::{self, *},
    work::{CLEANUP_FINALIZER, ManifestWork, WorkStatus},
};
use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::{
    controllers::reachability,
    kinds::{Clusters, Works},
    store::Settings,
};

struct Fixture {
    registry: Registry,
    store: Store,
    dir: TempDir,
}

impl Fixture {
    async fn new() -> Self {
        Self::open(tempfile::tempdir().unwrap()).await
    }

    async fn open(dir: TempDir) -> Self {
        let store = Store::open(dir.path(), Settings::default()).await.unwrap();
        let registry = Registry::new(store.clone(), Kinds::all());
        Self {
            registry,
            store,
            dir,
        }
    }

    async fn work(&self, cluster: &str, name: &str, state: HealthState) -> Arc<Record> {
        let record = self
            .registry
            .create::<Works>(&work(cluster, name))
            .await
            .unwrap();
        let status =
            serde_json::from_value(json!({"health": {"state": state, "observedGeneration": 1}}));
        let write = Write::status::<Works>(&record, &status.unwrap());
        self.store.commit(vec![write]).await.unwrap().remove(0)
    }

    async fn joined(&self, name: &str) -> Arc<Record> {
        let mut cluster = ManagedCluster::default();
        cluster.metadata.name = name.into();
        let record = self.registry.create::<Clusters>(&cluster).await.unwrap();
        self.reach(&record, Healthy).await;
        record
    }

    async fn reach(&self, cluster: &Record, state: HealthState) {
        let joined = json!({"type": "ManagedClusterJoined", "status": "True"});
        let status = serde_json::from_value::<ClusterStatus>(
            json!({"conditions": [joined], "health": {"state": state}}),
        );
        self.store
            .commit(vec![Write::status::<Clusters>(cluster, &status.unwrap())])
            .await
            .unwrap();
    }

    async fn get(&self, cluster: &str, name: &str) -> Option<ManifestWork> {
        self.registry.get::<Works>(cluster, name).await.unwrap()
    }
}

fn work(cluster: &str, name: &str) -> ManifestWork {
    let manifest = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}});
    let object = json!({"metadata": {"namespace": cluster, "name": name}, "spec": {"workload": {"manifests": [manifest]}}});
    serde_json::from_value(object).unwrap()
}

#[tokio::test]
async fn a_resource_version_goes_stale_only_by_a_write_to_metadata_or_spec() {
    let hub = Fixture::new().await;
    let created = hub
        .registry
        .create::<Works>(&work("c1", "w"))
        .await
        .unwrap();
    let mut read = hub.get("c1", "w").await.unwrap();
    assert_eq!(
        hub.registry.update::<Works>(&read).await.unwrap(),
        created,
        "nothing changed"
    );

    hub.store
        .commit(vec![Write::status::<Works>(
            &created,
            &WorkStatus::default(),
        )])
        .await
        .unwrap();
    read.metadata.labels.insert("env".into(), "prod".into());
    assert_eq!(
        hub.registry
            .update::<Works>(&read)
            .await
            .unwrap()
            .meta()
            .generation,
        1
    );
    read.spec.roadstead.suspend = true;
    assert!(matches!(
        hub.registry.update::<Works>(&read).await,
        Err(Error::Conflict(_))
    ));
    read.metadata.resource_version.clear();
    assert_eq!(
        hub.registry
            .update::<Works>(&read)
            .await
            .unwrap()
            .meta()
            .generation,
        2
    );
}

#[tokio::test]
async fn a_work_waits_for_its_agent_only_if_its_cluster_has_joined() {
    let hub = Fixture::new().await;
    hub.joined("c1").await;
    let mut exported = work("c2", "w");
    exported.metadata.finalizers =
        vec!["cluster.open-cluster-management.io/manifest-work-cleanup".into()];
    let never_sent = hub.registry.create::<Works>(&exported).await.unwrap();
    hub.registry.delete(&never_sent).await.unwrap();
    assert_eq!(hub.get("c2", "w").await, None);

    let sent = hub.work("c1", "w", Healthy).await;
    hub.registry.delete(&sent).await.unwrap();
    let deleting = hub.get("c1", "w").await.unwrap();
    assert_eq!(deleting.metadata.finalizers, [CLEANUP_FINALIZER]);
    assert_eq!(deleting.status.health.reason, "Deleting");
    hub.registry
        .remove_finalizer(&sent, CLEANUP_FINALIZER)
        .await
        .unwrap();
    assert_eq!(hub.get("c1", "w").await, None);

    hub.work("c1", "w", Healthy).await;
    hub.registry.delete(&sent).await.unwrap();
    assert_eq!(
        hub.get("c1", "w")
            .await
            .unwrap()
            .metadata
            .deletion_timestamp,
        None,
        "another UID"
    );
}

#[tokio::test]
async fn deleting_a_cluster_removes_its_works_without_marking_them_deleted() {
    let hub = Fixture::new().await;
    let cluster = hub.joined("c1").await;
    for (cluster, name) in [("c1", "a"), ("c1", "b"), ("c2", "a")] {
        hub.work(cluster, name, Healthy).await;
    }
    let mut feed = hub.store.subscribe();
    hub.registry.delete(&cluster).await.unwrap();
    let changes = feed.next().await.unwrap();
    assert_eq!(changes.len(), 3);
    assert!(
        changes
            .iter()
            .all(|change| change.removed && change.record.meta().deletion_timestamp.is_none())
    );
    assert!(hub.get("c2", "a").await.is_some());
}

#[tokio::test]
async fn a_lost_cluster_counts_at_once_and_its_events_follow_even_after_a_restart() {
    let hub = Fixture::new().await;
    let cluster = hub.joined("c1").await;
    for (name, state) in [("a", Healthy), ("b", Degraded), ("c", Succeeded)] {
        hub.work("c1", name, state).await;
    }
    let counts = |hub: &Fixture| {
        [Healthy, Degraded, Succeeded, Unknown]
            .map(|state| hub.store.view().counts_on("c1").get(state))
    };
    assert_eq!(counts(&hub), [1, 1, 1, 0]);
    hub.reach(&cluster, Unknown).await;
    assert_eq!(counts(&hub), [0, 0, 1, 2]);
    assert_eq!(
        hub.get("c1", "a").await.unwrap().status.health.reason,
        "ClusterUnreachable"
    );

    // Back before any event went out. Whoever listed in between must still hear of it.
    hub.reach(&cluster, Healthy).await;
    hub.store.close().await;
    let hub = Fixture::open(hub.dir).await;
    assert_eq!(counts(&hub), [1, 1, 1, 0]);
    let mut feed = hub.store.subscribe();
    let _elsewhere = hub.store.watch_works("c2");
    tokio::spawn(reachability::run(hub.store.clone()));
    let unwatched = tokio::time::timeout(std::time::Duration::from_millis(200), feed.next());
    assert!(unwatched.await.is_err(), "a work was written for nobody");
    let _watch = hub.store.watch_works("c1");
    let touched = tokio::time::timeout(std::time::Duration::from_secs(60), feed.next())
        .await
        .unwrap()
        .unwrap();
    let links: Vec<_> = touched
        .iter()
        .map(|change| *change.record.reachability_stamp)
        .collect();
    assert_eq!(links, [hub.store.view().reachability_stamp("c1"); 3]);
}

#[tokio::test]
async fn a_taint_keeps_the_time_at_which_it_was_added() {
    let hub = Fixture::new().await;
    let cluster = |taints| {
        serde_json::from_value(json!({"metadata": {"name": "c1"}, "spec": {"taints": taints}}))
            .unwrap()
    };
    let old = json!({"key": "old", "effect": "NoSelect", "timeAdded": "2020-01-01T00:00:00Z"});
    hub.registry
        .create::<Clusters>(&cluster(json!([old])))
        .await
        .unwrap();
    let both = cluster(
        json!([{"key": "old", "effect": "NoSelect"}, {"key": "new", "effect": "NoSelect"}]),
    );
    let record = hub.registry.update::<Clusters>(&both).await.unwrap();
    let taints = record.read_spec::<Clusters>().unwrap().taints;
    assert_eq!(roadstead_model::canonical::to_value(&taints[0]), old);
    assert!(taints[1].time_added > taints[0].time_added);
    assert_eq!(
        hub.registry.update::<Clusters>(&both).await.unwrap(),
        record
    );
}
