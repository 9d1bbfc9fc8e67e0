//! Checks how best-effort and required subscribers share a watch.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use kube::client::Body;
use tokio::time::sleep;

use super::*;
use crate::kubernetes::ApiClient;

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
            &Arc::default(),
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
