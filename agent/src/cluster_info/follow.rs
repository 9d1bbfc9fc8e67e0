//! Follows a cluster-scoped resource for the cluster's description, on a best-effort basis. The
//! node totals and the ClusterClaims both use it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use crate::{
    kubernetes::{
        MAX_RETRY_DELAY, Query,
        informer::{BestEffort, CachedSummary, Criticality, Informer},
    },
    wake::Wake,
};

/// A missing permission is usually deliberate, so it is checked again only rarely.
const FORBIDDEN_RETRY_INTERVAL: Duration = Duration::from_mins(10);

const TIMING: BestEffort = BestEffort {
    // No verdict depends on these watches. On a server that sends no bookmarks, a longer silence
    // saves requests.
    max_silence: Duration::from_secs(295),
    retry_delay: |error, backoff| match error.code() {
        Some(403) => FORBIDDEN_RETRY_INTERVAL,
        _ => backoff.next_delay_up_to(MAX_RETRY_DELAY),
    },
};

/// Calls `publish` with every object's summary after each list, and after each change to one.
/// If the agent may not list the resource, it publishes that there are none. After any other
/// failure, what was last published stands.
pub async fn follow<T: CachedSummary>(
    informer: &Informer,
    query: Query,
    publish: impl Fn(&[Arc<T>]),
) -> Infallible {
    let (resource, wake) = (query.resource.clone(), Wake::default());
    let watch = informer.follow_summaries(query, Criticality::BestEffort(TIMING), &wake);
    loop {
        match watch.listed() {
            Some(Ok(summaries)) => publish(&summaries),
            Some(Err(why)) if watch.is_forbidden() => {
                tracing::info!("not reporting on {resource}: {why}");
                publish(&[]);
            }
            Some(Err(_)) | None => {}
        }
        wake.notified().await;
    }
}
