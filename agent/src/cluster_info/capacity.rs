//! Reports what is free on each node, and which kinds are served, for the hub's batch queues. The
//! stream to the hub runs it, and the hub turns it on and off.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use roadstead_model::{
    api::batch::{Capacity, CapacityReport, CapacityWatch, KindName},
    kubernetes::builtin,
};

use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    backoff::Retry,
    kubernetes::{
        Query,
        informer::{CachedObject, SetWatch},
        nodes::CapacityWatches,
    },
    reconcile::Engine,
    wake::Wake,
};

/// After computing a report the agent pauses for as long as that took, up to this limit, so that a
/// busy cluster's changes are reported in batches.
const MAX_REPORT_PAUSE: Duration = Duration::from_secs(1);

pub async fn report<Sent: Future<Output = ()>>(
    engine: &Engine,
    mut requests: watch::Receiver<CapacityWatch>,
    send: impl Fn(CapacityReport) -> Sent,
) -> Infallible {
    let wake = Wake::default();
    let mut current: Option<CapacityReporter> = None;
    loop {
        let request = requests.borrow_and_update().clone();
        current.take_if(|reporter| reporter.epoch != request.epoch);
        let mut retry_at = None;
        if request.epoch != 0 {
            let reporter =
                current.get_or_insert_with(|| CapacityReporter::new(engine, request.epoch, &wake));
            reporter.kinds.check(engine, &request.kinds, &wake).await;
            retry_at = reporter.kinds.retry.at;
            let started = Instant::now();
            let reports = reporter.new_reports();
            let took = started.elapsed();
            for report in reports {
                send(report).await;
            }
            sleep(took.min(MAX_REPORT_PAUSE)).await;
        }
        tokio::select! {
            Ok(()) = requests.changed() => {}
            () = wake.notified() => {}
            () = sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => {}
        }
    }
}

struct CapacityReporter {
    epoch: u64,
    /// `None` for a namespace-scoped agent, which may not read nodes or all pods.
    watches: Option<CapacityWatches>,
    kinds: ServedKinds,
    sent: Option<Capacity>,
}

impl CapacityReporter {
    fn new(engine: &Engine, epoch: u64, wake: &Wake) -> Self {
        let watches =
            (!engine.is_namespace_scoped()).then(|| CapacityWatches::open(engine.informer(), wake));
        Self {
            epoch,
            watches,
            kinds: ServedKinds::default(),
            sent: None,
        }
    }

    /// The reports to send. There are none until both watches have listed, or while nothing has
    /// changed.
    fn new_reports(&mut self) -> Vec<CapacityReport> {
        let unavailable = |why: String, gates_pods| Capacity {
            unavailable_reason: Some(why),
            gates_pods,
            ..Capacity::default()
        };
        let mut capacity = match (self.watches.as_ref()).map(|it| it.capacity(std::iter::empty())) {
            None => unavailable("it manages only some namespaces".into(), true),
            Some(None) => return Vec::new(),
            Some(Some(Err(why))) => unavailable(why, false),
            Some(Some(Ok(capacity))) => Capacity {
                gates_pods: true,
                ..capacity
            },
        };
        capacity.kinds = self.kinds.served.clone();
        if self.sent.as_ref() == Some(&capacity) {
            return Vec::new();
        }
        let reports = capacity.reports_since(&self.sent.take().unwrap_or_default(), self.epoch);
        self.sent = Some(capacity);
        reports
    }
}

#[derive(Default)]
struct ServedKinds {
    served: BTreeMap<KindName, bool>,
    /// The kinds whose discovery has failed, so that it is unknown whether they are served.
    unanswered: BTreeSet<KindName>,
    /// The watch on CRDs, and what it showed at the last check. It runs only while a custom kind is
    /// missing.
    definitions: Option<(SetWatch, Vec<Arc<CachedObject>>)>,
    retry: Retry,
}

impl ServedKinds {
    /// Runs discovery for new kinds, and again for missing ones when a CRD has changed. Missing
    /// kinds are also retried with back-off, because discovery lags behind CRDs and aggregated
    /// kinds have none.
    async fn check(&mut self, engine: &Engine, wanted: &[KindName], wake: &Wake) {
        if let Some((watch, seen)) = &mut self.definitions {
            let before = std::mem::replace(seen, watch.all());
            if !before
                .iter()
                .map(Arc::as_ptr)
                .eq(seen.iter().map(Arc::as_ptr))
            {
                self.retry.clear();
            }
        }
        self.served.retain(|kind, _| wanted.contains(kind));
        self.unanswered.retain(|kind| wanted.contains(kind));
        let (started, is_due) = (Instant::now(), self.retry.is_due());
        let (mut lacks_any, mut lacks_custom) = (false, false);
        for kind in wanted {
            let (group, version) = kind.0.split_once('/').unwrap_or(("", &kind.0));
            let is_new = !self.served.contains_key(kind) && !self.unanswered.contains(kind);
            if is_new || (is_due && self.served.get(kind) != Some(&true)) {
                let found = engine
                    .discovery()
                    .find(group, version, &kind.1, started)
                    .await;
                match found {
                    Ok(found) => {
                        self.unanswered.remove(kind);
                        let is_served = found.is_some_and(|found| found.namespaced);
                        self.served.insert(kind.clone(), is_served);
                    }
                    Err(error) => {
                        if self.unanswered.insert(kind.clone()) {
                            tracing::warn!(%error, "cannot tell whether {} is served", kind.1);
                        }
                    }
                }
            }
            let is_missing = self.served.get(kind) == Some(&false);
            lacks_any |= is_missing;
            lacks_custom |= is_missing && !builtin::is_group(group);
        }
        match (self.unanswered.is_empty(), lacks_any) {
            (true, false) => self.retry.clear(),
            _ if !is_due => {}
            (true, true) => self.retry.fail(Retry::MAX_DELAY_IF_PERMANENT),
            (false, _) => self.retry.fail(Retry::MAX_DELAY),
        }
        if !lacks_custom || engine.is_namespace_scoped() {
            self.definitions = None;
        } else if self.definitions.is_none() {
            let query = Query {
                group: "apiextensions.k8s.io".into(),
                ..Query::core("customresourcedefinitions", "CustomResourceDefinition", "")
            };
            let watch = engine
                .informer()
                .follow_all(query, Some(|_| json!({})), wake);
            self.definitions = Some((watch, Vec::new()));
        }
    }
}
