//! The agent's informer, which runs every list-and-watch loop. Subscribers with the same query
//! share one watch, which ends with its last subscriber.

mod cache;
#[cfg(test)]
mod tests;
mod watch;

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    fmt::Debug,
    marker::PhantomData,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use cache::ObjectKey;
pub use cache::{CacheEntry, CachedObject};
use watch::{Transform, Watch};

use super::{ApiError, Cluster, Query};
use crate::{backoff::Backoff, wake::Wake};

/// After this many watches of unlabelled objects, a new one covers a whole namespace.
const MAX_WATCHES_BY_NAME: usize = 32;
/// After this many, a new one covers as many namespaces as it may.
const MAX_WATCHES_BY_NAMESPACE: usize = 64;

/// Cuts an object down to what its subscribers read.
pub type Trim = fn(&Value) -> Value;

/// What a watch keeps in place of each object. A change that leaves it equal wakes nobody.
pub trait CachedSummary: Any + Debug + PartialEq + Send + Sync {
    fn of(object: &Value) -> Self;
}

/// How much the agent's reports depend on a subscription.
#[derive(Clone, Copy)]
pub enum Criticality {
    /// A watch that is behind, stalled or forbidden is reported to the hub as a problem.
    Required,
    /// Failures are only retried. A watch that also has a required subscriber counts as required.
    BestEffort(BestEffort),
}

/// The timing of a watch that has no required subscriber.
#[derive(Clone, Copy)]
pub struct BestEffort {
    /// A watch that sends nothing for this long is replaced.
    pub max_silence: Duration,
    /// How long to wait before listing again after this error.
    pub retry_delay: fn(&ApiError, &mut Backoff) -> Duration,
}

/// For a subscriber that must see every deletion, and not just the latest state.
pub enum WatchEvent {
    Listed(Vec<Arc<CachedObject>>),
    Changed(Arc<CachedObject>),
    Deleted { name: String },
}

/// Watches are shared only among subscribers that expect the same to be kept.
type WatchKey = (Query, Option<TypeId>);

struct Running {
    watch: Arc<Watch>,
    _task: AbortOnDropHandle<()>,
}

pub struct Informer {
    cluster: Arc<dyn Cluster>,
    running: Mutex<HashMap<WatchKey, Weak<Running>>>,
}

impl Informer {
    pub fn new(cluster: Arc<dyn Cluster>) -> Self {
        Self {
            cluster,
            running: Mutex::default(),
        }
    }

    /// Wakes `wake` whenever one object of the query changes.
    pub fn follow(&self, query: Query, namespace: &str, name: &str, wake: &Wake) -> ObjectWatch {
        self.follow_key(
            query,
            Transform::None,
            (namespace.into(), name.into()),
            wake,
        )
    }

    /// As [`Self::follow`], for an object that the query's label selector may not select.
    ///
    /// A watch by name brings no other objects, but takes a connection. So once there are many,
    /// objects share the watch of a namespace, and then that of `query`'s whole scope.
    pub fn follow_unlabelled(
        &self,
        query: Query,
        namespace: &str,
        name: &str,
        wake: &Wake,
    ) -> ObjectWatch {
        let widest = Query {
            label_selector: String::new(),
            ..query
        };
        let by_namespace = Query {
            namespace: namespace.into(),
            ..widest.clone()
        };
        let escaped = name
            .replace('\\', r"\\")
            .replace(',', r"\,")
            .replace('=', r"\=");
        let by_name = Query {
            field_selector: format!("metadata.name={escaped}"),
            ..by_namespace.clone()
        };
        let (choices, transform) = ([by_name, by_namespace, widest], Transform::FollowedOnly);
        let query = {
            let all = self.running.lock();
            let running = all
                .iter()
                .filter(|((_, kept), it)| *kept == transform.kept_type() && it.strong_count() > 0);
            let running: Vec<_> = running.map(|((query, _), _)| query).collect();
            let new = match running.len() {
                ..MAX_WATCHES_BY_NAME => &choices[0],
                MAX_WATCHES_BY_NAME..MAX_WATCHES_BY_NAMESPACE => &choices[1],
                _ => &choices[2],
            };
            choices
                .iter()
                .find(|it| running.contains(it))
                .unwrap_or(new)
                .clone()
        };
        self.follow_key(query, transform, (namespace.into(), name.into()), wake)
    }

    fn follow_key(
        &self,
        query: Query,
        transform: Transform,
        key: ObjectKey,
        wake: &Wake,
    ) -> ObjectWatch {
        ObjectWatch {
            subscription: self.subscribe(
                query,
                transform,
                Some(key.clone()),
                Criticality::Required,
                wake,
            ),
            key,
        }
    }

    /// Wakes `wake` whenever any object of the query changes.
    pub fn follow_all(&self, query: Query, trim: Option<Trim>, wake: &Wake) -> SetWatch {
        let transform = trim.map_or(Transform::None, Transform::Trim);
        SetWatch(self.subscribe(query, transform, None, Criticality::Required, wake))
    }

    /// Wakes `wake` whenever the summary of any object of the query changes.
    pub fn follow_summaries<T: CachedSummary>(
        &self,
        query: Query,
        criticality: Criticality,
        wake: &Wake,
    ) -> SummaryWatch<T> {
        let transform = Transform::Summarize(TypeId::of::<T>(), |object| Arc::new(T::of(object)));
        SummaryWatch(
            SetWatch(self.subscribe(query, transform, None, criticality, wake)),
            PhantomData,
        )
    }

    /// Starts a watch that is not shared, and passes on each of its events.
    pub fn follow_events(&self, query: Query, timing: BestEffort) -> EventWatch {
        let (sender, events) = mpsc::unbounded_channel();
        let watch = Watch::new(query, Transform::None, Some(sender));
        watch.subscribe(None, Criticality::BestEffort(timing), Wake::default());
        EventWatch {
            events,
            _running: self.start(Arc::new(watch)),
        }
    }

    fn start(&self, watch: Arc<Watch>) -> Running {
        let task = tokio::spawn(watch.clone().run(self.cluster.clone()));
        Running {
            watch,
            _task: AbortOnDropHandle::new(task),
        }
    }

    fn subscribe(
        &self,
        query: Query,
        transform: Transform,
        key: Option<ObjectKey>,
        criticality: Criticality,
        wake: &Wake,
    ) -> Subscription {
        let watch_key = (query, transform.kept_type());
        let mut all = self.running.lock();
        let running = match all.get(&watch_key).and_then(Weak::upgrade) {
            Some(running) => {
                running
                    .watch
                    .subscribe(key.clone(), criticality, wake.clone());
                running
            }
            None => {
                all.retain(|_, running| running.strong_count() > 0);
                let watch = Watch::new(watch_key.0.clone(), transform, None);
                watch.subscribe(key.clone(), criticality, wake.clone());
                let running = Arc::new(self.start(Arc::new(watch)));
                all.insert(watch_key, Arc::downgrade(&running));
                running
            }
        };
        Subscription {
            running,
            key,
            is_required: matches!(criticality, Criticality::Required),
            wake: wake.clone(),
        }
    }

    fn required_watches(&self) -> Vec<Arc<Running>> {
        let all = self.running.lock();
        let running = all.values().filter_map(Weak::upgrade);
        running.filter(|it| it.watch.is_required()).collect()
    }

    /// False while a required watch has lost the API server, and so may have missed changes.
    pub fn is_current(&self) -> bool {
        self.required_watches()
            .iter()
            .all(|running| !running.watch.is_behind())
    }

    /// Whether a required watch has fallen silent, and no other has been opened in its place.
    pub fn is_stalled(&self) -> bool {
        self.required_watches()
            .iter()
            .any(|it| it.watch.is_stalled())
    }

    /// The required watches that RBAC denies.
    pub fn forbidden(&self) -> Vec<Query> {
        let watches = self.required_watches();
        let queries = watches.iter().filter_map(|it| it.watch.forbidden());
        queries.cloned().collect()
    }

    pub fn relist_all(&self) {
        for running in self.required_watches() {
            running.watch.relist();
        }
    }
}

struct Subscription {
    running: Arc<Running>,
    key: Option<ObjectKey>,
    is_required: bool,
    wake: Wake,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.running
            .watch
            .unsubscribe(&self.key, self.is_required, &self.wake);
    }
}

pub struct ObjectWatch {
    subscription: Subscription,
    key: ObjectKey,
}

impl ObjectWatch {
    pub fn seen(&self) -> CacheEntry {
        self.subscription
            .running
            .watch
            .read(|cache| cache.get(&self.key))
    }

    /// Caches the response to a write, without waiting for the watch to show it.
    pub fn record_write(&self, object: Value) {
        self.subscription.running.watch.put(object, false);
    }

    /// Records that we have deleted the object. `object` is its last known state.
    pub fn record_deletion(&self, object: Value) {
        self.subscription.running.watch.put(object, true);
    }
}

pub struct SetWatch(Subscription);

impl SetWatch {
    /// As [`Self::all`], but `None` before the first list, and an error while the watch is refused.
    pub fn listed(&self) -> Option<Result<Vec<Arc<CachedObject>>, String>> {
        self.0
            .running
            .watch
            .read(|cache| match cache.get(&ObjectKey::default()) {
                CacheEntry::NotListed => None,
                CacheEntry::Refused(why) => Some(Err(why)),
                _ => Some(Ok(cache.all())),
            })
    }

    pub fn all(&self) -> Vec<Arc<CachedObject>> {
        self.0.running.watch.read(cache::Cache::all)
    }
}

pub struct SummaryWatch<T>(SetWatch, PhantomData<T>);

impl<T: CachedSummary> SummaryWatch<T> {
    /// `None` before the first list, and an error while the watch is refused.
    pub fn listed(&self) -> Option<Result<Vec<Arc<T>>, String>> {
        let summaries =
            |all: Vec<Arc<CachedObject>>| all.iter().filter_map(|it| it.summary()).collect();
        Some(self.0.listed()?.map(summaries))
    }

    /// Whether the watch is refused because the agent lacks the permission.
    pub fn is_forbidden(&self) -> bool {
        self.0.0.running.watch.forbidden().is_some()
    }
}

pub struct EventWatch {
    events: mpsc::UnboundedReceiver<WatchEvent>,
    _running: Running,
}

impl EventWatch {
    /// Safe to cancel.
    pub async fn next(&mut self) -> WatchEvent {
        let event = self.events.recv().await;
        event.expect("the watch holds the sender")
    }
}
