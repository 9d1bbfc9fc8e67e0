//! One list-and-watch loop. It never gives up: after any error it backs off and lists again.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::TryStreamExt;
use parking_lot::Mutex;
use roadstead_model::manifest::text;
use serde_json::Value;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Trim,
    cache::{Cache, Key, Live, key_of},
};
use crate::{
    backoff::Backoff,
    cluster::{ApiError, Change, Cluster, Query},
};

/// An API server that is starting refuses for a moment. Only a run of refusals means anything.
const REFUSALS_TOLERATED: u32 = 3;
/// A server that ends each watch at once must not be asked in a tight loop.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

#[derive(Default)]
struct State {
    cache: Cache,
    /// `None` follows every object.
    subscribers: HashMap<Option<Key>, Vec<Arc<Notify>>>,
    behind: bool,
    refusals: u32,
}

impl State {
    fn wake_all(&self) {
        self.subscribers
            .values()
            .flatten()
            .for_each(|wake| wake.notify_one());
    }
}

pub struct Watch {
    query: Query,
    trim: Option<Trim>,
    state: Mutex<State>,
    relist: Notify,
}

impl Watch {
    pub fn new(query: Query, trim: Option<Trim>) -> Self {
        Self {
            query,
            trim,
            state: Mutex::default(),
            relist: Notify::new(),
        }
    }

    pub fn read<T>(&self, read: impl FnOnce(&Cache) -> T) -> T {
        read(&self.state.lock().cache)
    }

    pub fn is_behind(&self) -> bool {
        self.state.lock().behind
    }

    pub fn relist(&self) {
        self.state.lock().behind = true;
        self.relist.notify_one();
    }

    pub fn subscribe(&self, key: Option<Key>, wake: Arc<Notify>) {
        self.state
            .lock()
            .subscribers
            .entry(key)
            .or_default()
            .push(wake);
    }

    pub fn unsubscribe(&self, key: &Option<Key>, wake: &Arc<Notify>) {
        let mut state = self.state.lock();
        let Some(wakes) = state.subscribers.get_mut(key) else {
            return;
        };
        if let Some(position) = wakes.iter().position(|other| Arc::ptr_eq(other, wake)) {
            wakes.swap_remove(position);
        }
        if wakes.is_empty() {
            state.subscribers.remove(key);
            if let Some(key) = key {
                state.cache.forget_if_gone(key);
            }
        }
    }

    pub fn put(&self, object: Value, gone: bool) {
        let (key, live) = self.digest(object);
        let mut state = self.state.lock();
        if !state.cache.put(key.clone(), live, gone) {
            return;
        }
        let followers = state.subscribers.get(&Some(key.clone()));
        followers
            .into_iter()
            .chain(state.subscribers.get(&None))
            .flatten()
            .for_each(|wake| wake.notify_one());
        if followers.is_none() {
            state.cache.forget_if_gone(&key);
        }
    }

    fn digest(&self, mut object: Value) -> (Key, Arc<Live>) {
        if let Some(fields) = object.as_object_mut() {
            fields.insert("apiVersion".into(), self.query.api_version().into());
            fields.insert("kind".into(), self.query.kind.as_str().into());
        }
        let live = match self.trim {
            Some(trim) => Live::new(&trim(&object)),
            None => Live::new(&object),
        };
        (key_of(&object), live)
    }

    pub async fn run(self: Arc<Self>, cluster: Arc<dyn Cluster>) {
        let mut backoff = Backoff::up_to(Duration::from_secs(15));
        loop {
            let attempt = async {
                let Err(error) = self.list_and_watch(cluster.as_ref(), &mut backoff).await;
                self.note_failure(&error, cluster.as_ref()).await;
                sleep(backoff.next_delay()).await;
            };
            tokio::select! {
                biased;
                () = self.relist.notified() => {}
                () = attempt => {}
            }
        }
    }

    async fn list_and_watch(
        &self,
        cluster: &dyn Cluster,
        backoff: &mut Backoff,
    ) -> Result<std::convert::Infallible, ApiError> {
        let (listed, mut revision) = self.list(cluster).await?;
        // The list counts only once its watch is open, or it would stand for ever with no news.
        let mut changes = cluster.watch(&self.query, &revision).await?;
        {
            let state = &mut *self.state.lock();
            state.cache.finish_listing(
                listed,
                revision.parse().unwrap_or(0),
                state.subscribers.keys().flatten(),
            );
            (state.behind, state.refusals) = (false, 0);
            state.wake_all();
        }
        loop {
            let opened = Instant::now();
            while let Some(change) = changes.try_next().await? {
                let (Change::Present(object) | Change::Gone(object) | Change::Bookmark(object)) =
                    &change;
                revision = text(&object["metadata"]["resourceVersion"]).into();
                match change {
                    Change::Present(object) => self.put(object, false),
                    Change::Gone(object) => self.put(object, true),
                    Change::Bookmark(_) => {}
                }
                backoff.reset();
            }
            sleep_until(opened + SHORTEST_WATCH).await;
            changes = cluster.watch(&self.query, &revision).await?;
            backoff.reset();
        }
    }

    async fn list(
        &self,
        cluster: &dyn Cluster,
    ) -> Result<(HashMap<Key, Arc<Live>>, String), ApiError> {
        self.state.lock().cache.begin_listing();
        let (mut listed, mut continue_from) = (HashMap::new(), String::new());
        loop {
            let page = cluster.list(&self.query, &continue_from).await?;
            listed.extend(page.items.into_iter().map(|object| self.digest(object)));
            continue_from = page.continue_from;
            if continue_from.is_empty() {
                return Ok((listed, page.revision));
            }
        }
    }

    /// A lost API server makes the whole cluster unreachable. A failure of this resource alone,
    /// such as a missing right or a broken aggregated API, makes only its objects unknown.
    async fn note_failure(&self, error: &ApiError, cluster: &dyn Cluster) {
        tracing::debug!(resource = self.query.resource, %error, "listing again");
        {
            let mut state = self.state.lock();
            state.behind = state.cache.refusal.is_none();
        }
        let is_expired = error.code() == Some(410);
        let is_ours_alone = !is_expired
            && (matches!(error.code(), Some(403..=405))
                || cluster.resource_types("", "v1").await.is_ok());
        let mut state = self.state.lock();
        state.refusals = if is_ours_alone { state.refusals + 1 } else { 0 };
        if state.refusals > REFUSALS_TOLERATED {
            state.behind = false;
            state.cache.refusal = Some(format!("cannot watch {}: {error}", self.query.resource));
            state.wake_all();
        }
    }
}
