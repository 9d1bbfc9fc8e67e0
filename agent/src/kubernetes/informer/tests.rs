//! Checks how subscribers share watches.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use kube::client::Body;
use serde_json::{json, value::to_raw_value};
use tokio::time::sleep;

use super::*;
use crate::kubernetes::{ApiClient, Changes, Page, Reply, Request, ResourceType};

#[derive(Debug, PartialEq)]
struct Exists;

impl CachedSummary for Exists {
    fn of(_: &Value) -> Self {
        Self
    }
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_watch_is_a_problem_only_while_it_is_required() {
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = requests.clone();
    let service = tower::service_fn(move |_: http::Request<Body>| {
        counter.fetch_add(1, Relaxed);
        std::future::ready(http::Response::builder().status(403).body(Body::empty()))
    });
    let informer = Informer::new(Arc::new(ApiClient::new(kube::Client::new(
        service, "default",
    ))));
    let follow = |criticality| {
        informer.follow_summaries::<Exists>(
            Query::core("nodes", "Node", ""),
            criticality,
            &Wake::default(),
        )
    };
    let best_effort = follow(Criticality::BestEffort(BestEffort {
        max_silence: Duration::from_mins(5),
        retry_delay: |_, _| Duration::from_mins(10),
    }));
    sleep(Duration::from_mins(5)).await;
    assert!(best_effort.is_forbidden() && informer.forbidden().is_empty() && informer.is_current());
    assert_eq!(requests.load(Relaxed), 1);

    let required = follow(Criticality::Required);
    sleep(Duration::from_secs(5)).await;
    assert_eq!(informer.forbidden().len(), 1);
    assert!(requests.load(Relaxed) > 1, "the long pause goes on");

    drop(required);
    assert!(informer.forbidden().is_empty());
}

/// Lists the ConfigMap `present` in each of `namespaces`, whatever is asked for. Its watches stay silent.
struct Listing {
    namespaces: usize,
}

#[async_trait::async_trait]
impl Cluster for Listing {
    async fn list(&self, _: &Query, _: &str) -> Result<Page, ApiError> {
        sleep(Duration::from_secs(1)).await;
        let object = |n| json!({"metadata": {"namespace": format!("team-{n}"), "name": "present"}});
        Ok(Page {
            items: (0..self.namespaces)
                .map(|n| to_raw_value(&object(n)).unwrap())
                .collect(),
            revision: "1".into(),
            continue_from: String::new(),
        })
    }

    async fn watch(&self, _: &Query, _: &str, _: Duration) -> Result<Changes, ApiError> {
        Ok(Box::pin(futures::stream::pending()))
    }

    async fn send(&self, _: Request<'_>) -> Result<Reply, ApiError> {
        Err(ApiError::TimedOut)
    }

    async fn resource_types(&self, _: &str, _: &str) -> Result<Vec<ResourceType>, ApiError> {
        Err(ApiError::TimedOut)
    }

    async fn versions(&self, _: &str) -> Result<Vec<String>, ApiError> {
        Err(ApiError::TimedOut)
    }

    async fn group_versions(&self) -> Result<Vec<(String, String)>, ApiError> {
        Err(ApiError::TimedOut)
    }
}

#[tokio::test(start_paused = true)]
async fn many_unlabelled_objects_share_watches_and_none_is_absent_before_its_list() {
    let informer = Informer::new(Arc::new(Listing { namespaces: 200 }));
    let follow = |n: usize, name| {
        let query = Query::core("configmaps", "ConfigMap", "");
        informer.follow_unlabelled(query, &format!("team-{n}"), name, &Wake::default())
    };
    let mut present = Vec::new();
    // They come before, during and after the lists of the shared watch.
    for n in 0..150 {
        present.push(follow(n, "present"));
        sleep(Duration::from_millis(100)).await;
        assert!(
            !present
                .iter()
                .any(|it| matches!(it.seen(), CacheEntry::Absent { .. }))
        );
    }
    let missing = follow(149, "missing");
    assert!(matches!(missing.seen(), CacheEntry::NotListed));
    sleep(Duration::from_secs(5)).await;
    assert!(
        present
            .iter()
            .all(|it| matches!(it.seen(), CacheEntry::Present(_)))
    );
    assert!(matches!(missing.seen(), CacheEntry::Absent { .. }));
    assert_eq!(
        informer.required_watches().len(),
        MAX_WATCHES_BY_NAMESPACE + 1
    );
    let kept = missing.subscription.running.watch.read(cache::Cache::all);
    assert_eq!(kept.len(), 150 - MAX_WATCHES_BY_NAMESPACE);
}
