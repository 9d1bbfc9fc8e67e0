//! A slow and unreliable client for the simulated objects. It records every call that breaks an
//! invariant.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use roadstead_model::api::work::ResourceIdentifier;
use serde_json::{Value, json, value::to_raw_value};
use tokio::{sync::watch, time::sleep};

use super::objects::{Event, Objects};
use crate::kubernetes::{
    ApiError, Change, Changes, Cluster, Page, Query, Reply, Request, ResourceType, Verb,
};

pub const KINDS: [(&str, &str, &str); 4] = [
    ("", "Namespace", "namespaces"),
    ("", "ConfigMap", "configmaps"),
    ("", "PersistentVolumeClaim", "persistentvolumeclaims"),
    ("batch", "Job", "jobs"),
];

#[derive(Default)]
pub struct State {
    pub objects: Objects,
    /// The share of calls that fail: half before they take effect, and half after.
    pub fault_rate: f64,
    /// Each object that must not be deleted, with who says so.
    pub protected: BTreeSet<(ResourceIdentifier, String)>,
    /// The UIDs of the Namespaces that existed while the ledger was lost.
    pub namespaces_in_doubt: BTreeSet<String>,
    /// Someone has asked for the kept data to be deleted.
    pub data_may_go: bool,
    /// A webhook refuses every write to these.
    pub unwritable: BTreeSet<ResourceIdentifier>,
    pub violations: Vec<String>,
    pub writes: usize,
    pub lists: usize,
    /// How many have been opened.
    pub watches: usize,
    /// So many of the first watches send nothing more, and never end.
    pub stalled_watches: usize,
    /// How long a call takes to arrive. Events are not delayed.
    pub delay: Duration,
    /// Given to every call about one object.
    pub answer: Option<ApiError>,
    /// A call about this resource panics, as a bug in the caller would.
    pub panics_on: Option<&'static str>,
}

#[derive(Clone, Default)]
pub struct SimulatedCluster {
    state: Arc<Mutex<State>>,
    changed: watch::Sender<()>,
}

fn selects(query: &Query, id: &ResourceIdentifier, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    let has_label = match query.label_selector.split_once('=') {
        Some((key, value)) => labels[key] == value,
        None => query.label_selector.is_empty() || labels.get(&query.label_selector).is_some(),
    };
    query.resource == id.resource
        && has_label
        && (query.namespace.is_empty() || query.namespace == id.namespace)
}

fn change(query: &Query, event: &Event, revision: usize) -> Option<Change> {
    let selected = |object: &Option<Value>| {
        object
            .clone()
            .filter(|object| selects(query, &event.id, object))
    };
    selected(&event.after).map(Change::Present).or_else(|| {
        let mut last = selected(&event.before)?;
        last["metadata"]["resourceVersion"] = revision.to_string().into();
        Some(Change::Gone(last))
    })
}

impl SimulatedCluster {
    pub fn with<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let before = state.objects.history.len();
        let result = act(&mut state);
        if state.objects.history.len() > before {
            self.changed.send_replace(());
        }
        result
    }

    async fn cross_the_network(&self) -> Result<(), ApiError> {
        sleep(Duration::from_millis(fastrand::u64(0..20))).await;
        let fails = fastrand::f64() < self.state.lock().fault_rate / 2.0;
        if fails {
            Err(ApiError::TimedOut)
        } else {
            Ok(())
        }
    }

    async fn arrive(&self, resource: &str) {
        let (delay, panics_on) = self.with(|state| (state.delay, state.panics_on));
        assert_ne!(panics_on, Some(resource), "a simulated bug");
        if !delay.is_zero() {
            sleep(delay).await;
        }
    }

    async fn call<T>(
        &self,
        act: impl FnOnce(&mut State) -> Result<T, ApiError>,
    ) -> Result<T, ApiError> {
        self.cross_the_network().await?;
        let result = self.with(act);
        self.cross_the_network().await?;
        result
    }
}

impl State {
    fn handle(&mut self, Request { id, verb, .. }: Request) -> Result<Reply, ApiError> {
        self.writes += usize::from(!matches!(verb, Verb::Get));
        if self.unwritable.contains(id)
            && matches!(
                verb,
                Verb::Apply { .. } | Verb::Create { .. } | Verb::MergePatch { .. }
            )
        {
            return Err(ApiError::refused(403, &json!("denied")));
        }
        let before = self.objects.history.len();
        let reply = self.objects.handle(id, verb);
        let (earlier, caused) = self.objects.history.split_at(before);
        for event in caused {
            let mut protectors = self
                .protected
                .iter()
                .filter(|(id, _)| *id == event.id && event.after.is_none());
            self.violations.extend(
                protectors
                    .next()
                    .map(|(id, by)| format!("deleted {id}, which {by} wants")),
            );
            if event.id.resource == "persistentvolumeclaims"
                && event.after.is_none()
                && !self.data_may_go
            {
                self.violations
                    .push(format!("deleted {} unasked", event.id));
            }
            if event.id.resource == "jobs"
                && event.before.is_none()
                && earlier.iter().any(|other| other.id == event.id)
            {
                self.violations.push(format!("ran {} twice", event.id));
            }
        }
        reply
    }
}

#[async_trait]
impl Cluster for SimulatedCluster {
    async fn send(&self, request: Request<'_>) -> Result<Reply, ApiError> {
        self.arrive(&request.id.resource).await;
        self.call(|state| {
            state
                .answer
                .clone()
                .map_or_else(|| state.handle(request), Err)
        })
        .await
    }

    async fn list(&self, query: &Query, _: &str) -> Result<Page, ApiError> {
        self.arrive(&query.resource).await;
        self.call(|State { objects, lists, .. }| {
            *lists += 1;
            let selected = objects
                .live
                .iter()
                .filter(|(id, object)| selects(query, id, object));
            Ok(Page {
                items: selected
                    .map(|(_, object)| to_raw_value(object).unwrap())
                    .collect(),
                revision: objects.history.len().to_string(),
                continue_from: String::new(),
            })
        })
        .await
    }

    async fn watch(
        &self,
        query: &Query,
        revision: &str,
        lifetime: Duration,
    ) -> Result<Changes, ApiError> {
        self.arrive(&query.resource).await;
        self.cross_the_network().await?;
        let start = (
            self.clone(),
            query.clone(),
            revision.parse::<usize>().unwrap(),
        );
        let changes = stream::try_unfold(start, |(cluster, query, mut sent)| async move {
            let mut changed = cluster.changed.subscribe();
            loop {
                let next = cluster
                    .state
                    .lock()
                    .objects
                    .history
                    .get(sent)
                    .map(|event| change(&query, event, sent + 1));
                sent += usize::from(next.is_some());
                match next {
                    Some(Some(change)) => {
                        return cluster
                            .cross_the_network()
                            .await
                            .map(|()| Some((change, (cluster, query, sent))));
                    }
                    Some(None) => {}
                    None => changed.changed().await.unwrap(),
                }
            }
        });
        let number = self.with(|state| {
            state.watches += 1;
            state.watches
        });
        let state = self.state.clone();
        let unless_stalled = move |next| {
            let is_stalled = number <= state.lock().stalled_watches;
            async move {
                if is_stalled {
                    std::future::pending::<()>().await;
                }
                next
            }
        };
        let changes = changes.take_until(sleep(lifetime)).map(Some);
        let with_end = changes.chain(stream::iter([None]));
        Ok(with_end.filter_map(unless_stalled).boxed())
    }

    async fn resource_types(&self, group: &str, _: &str) -> Result<Vec<ResourceType>, ApiError> {
        let served = KINDS.iter().filter(|(theirs, ..)| *theirs == group);
        let describe = |(_, kind, resource): &(&str, &str, &str)| ResourceType {
            kind: (*kind).into(),
            resource: (*resource).into(),
            namespaced: *kind != "Namespace",
            declares_status: false,
            deletable: true,
        };
        self.call(|_| Ok(served.map(describe).collect())).await
    }

    async fn versions(&self, _: &str) -> Result<Vec<String>, ApiError> {
        self.call(|_| Ok(vec!["v1".into()])).await
    }

    async fn group_versions(&self) -> Result<Vec<(String, String)>, ApiError> {
        let served = ["", "batch"].map(|group| (group.into(), "v1".into()));
        self.call(|_| Ok(served.into())).await
    }
}
