//! One list-and-watch loop. It never gives up: after any error it backs off and lists again.
//!
//! A connection can die silently, as when a load balancer drops it. So a required watch must
//! receive something every minute. Usually that is a bookmark, which costs no request. The API
//! server does not promise bookmarks, so a watch that gets none asks the server to end it after a
//! minute instead.

use std::{
    any::TypeId, collections::HashMap, ops::Range, panic::AssertUnwindSafe, sync::Arc,
    time::Duration,
};

use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;
use roadstead_model::kubernetes::manifest::text;
use serde_json::Value;
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    BestEffort, Criticality, Trim, WatchEvent,
    cache::{AnySummary, Cache, CachedObject, ObjectKey, key_of},
};
use crate::{
    backoff::Backoff,
    kubernetes::{ApiError, Change, Changes, Cluster, Query},
    wake::Wake,
};

/// An API server that is starting refuses requests for a moment, so only repeated refusals count.
const MAX_CONSECUTIVE_REFUSALS: u32 = 3;
/// A server that ends each watch at once must not be asked in a tight loop.
const MIN_WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// The API server sends a bookmark every minute, give or take two seconds.
const MAX_SILENCE: Duration = Duration::from_secs(64);
/// After a silence, how long the next watch may take to open before all reports are withdrawn.
const REOPEN_TIMEOUT: Duration = Duration::from_secs(8);
/// A watch that gets no bookmarks asks the server to end it this long before it would count as
/// silent.
const SILENCE_MARGIN: Duration = Duration::from_secs(4);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(15);
/// Jittered to spread renewals.
const LIFETIME_SECONDS_WITH_BOOKMARKS: Range<u64> = 900..1200;
const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(5);

/// New subscribers that need a list wait this long, so that one list serves many.
const NEW_SUBSCRIBER_DELAY: Duration = Duration::from_millis(250);

/// What the cache keeps of each object.
#[derive(Clone, Copy)]
pub enum Transform {
    None,
    /// Nothing of an object that has no subscriber. A new subscriber has to wait for another list.
    FollowedOnly,
    Trim(Trim),
    Summarize(TypeId, fn(&Value) -> Arc<dyn AnySummary>),
}

impl Transform {
    /// Tells apart the watches of one query that cannot be shared.
    pub fn kept_type(self) -> Option<TypeId> {
        match self {
            Self::Summarize(summary_type, _) => Some(summary_type),
            Self::FollowedOnly => Some(TypeId::of::<ObjectKey>()),
            Self::None | Self::Trim(_) => None,
        }
    }
}

#[derive(Default)]
struct State {
    cache: Cache,
    /// `None` follows every object.
    subscribers: HashMap<Option<ObjectKey>, Vec<Wake>>,
    required_subscribers: usize,
    best_effort: Option<BestEffort>,
    behind: bool,
    /// A list has begun, and its objects are not in the cache yet.
    is_listing: bool,
    /// When a silence was noticed, until a watch is open again.
    silence_noticed: Option<Instant>,
    refusals: u32,
    /// The status code behind the cache's refusal.
    refused_with: Option<u16>,
}

struct OpenWatch {
    changes: Changes,
    max_silence: Duration,
}

/// How one request to watch ended.
struct WatchEnd {
    in_silence: bool,
    had_bookmarks: bool,
}

impl State {
    /// `None` while a required subscriber sets the timing.
    fn best_effort(&self) -> Option<BestEffort> {
        self.best_effort.filter(|_| self.required_subscribers == 0)
    }

    /// Marks this watch's objects as unknown. The watch then does not count as behind, so the other
    /// watches' objects are still reported.
    fn refuse(&mut self, code: Option<u16>, why: String) {
        (self.behind, self.silence_noticed) = (false, None);
        // The error's text varies during one outage. Keep the first, or each change would send a
        // new report for every work.
        if self.cache.refusal.is_none() || self.refused_with != code {
            (self.cache.refusal, self.refused_with) = (Some(why), code);
            self.wake_all();
        }
    }

    fn wake_all(&self) {
        self.subscribers
            .values()
            .flatten()
            .for_each(|wake| wake.notify_one());
    }
}

pub struct Watch {
    query: Query,
    transform: Transform,
    events: Option<mpsc::UnboundedSender<WatchEvent>>,
    state: Mutex<State>,
    relist: Notify,
    /// Notified when a subscriber's object has not been listed.
    unlisted: Notify,
}

impl Watch {
    pub fn new(
        query: Query,
        transform: Transform,
        events: Option<mpsc::UnboundedSender<WatchEvent>>,
    ) -> Self {
        Self {
            query,
            transform,
            events,
            state: Mutex::default(),
            relist: Notify::new(),
            unlisted: Notify::new(),
        }
    }

    pub fn read<T>(&self, read: impl FnOnce(&Cache) -> T) -> T {
        read(&self.state.lock().cache)
    }

    pub fn is_required(&self) -> bool {
        self.state.lock().required_subscribers > 0
    }

    pub fn is_behind(&self) -> bool {
        self.is_stalled() || self.state.lock().behind
    }

    pub fn is_stalled(&self) -> bool {
        let noticed = self.state.lock().silence_noticed;
        noticed.is_some_and(|noticed| noticed.elapsed() >= REOPEN_TIMEOUT)
    }

    pub fn forbidden(&self) -> Option<&Query> {
        let state = self.state.lock();
        (state.cache.refusal.is_some() && state.refused_with == Some(403)).then_some(&self.query)
    }

    pub fn relist(&self) {
        self.state.lock().behind = true;
        self.relist.notify_one();
    }

    pub fn subscribe(&self, key: Option<ObjectKey>, criticality: Criticality, wake: Wake) {
        let mut state = self.state.lock();
        match criticality {
            Criticality::BestEffort(timing) => state.best_effort = Some(timing),
            Criticality::Required => {
                // The watch may be in a long pause, or be waiting out a long silence.
                if state.best_effort().is_some() {
                    self.relist.notify_one();
                }
                state.required_subscribers += 1;
            }
        }
        if self.keeps_followed_only() && !state.subscribers.contains_key(&key) {
            state.cache.unlisted.extend(key.clone());
            self.unlisted.notify_one();
        }
        state.subscribers.entry(key).or_default().push(wake);
    }

    pub fn unsubscribe(&self, key: &Option<ObjectKey>, is_required: bool, wake: &Wake) {
        let mut state = self.state.lock();
        state.required_subscribers -= usize::from(is_required);
        let Some(wakes) = state.subscribers.get_mut(key) else {
            return;
        };
        if let Some(position) = wakes.iter().position(|other| other == wake) {
            wakes.swap_remove(position);
        }
        if wakes.is_empty() {
            state.subscribers.remove(key);
            match key {
                Some(key) if self.keeps_followed_only() => state.cache.forget(key),
                Some(key) => state.cache.forget_if_gone(key),
                None => {}
            }
        }
    }

    fn keeps_followed_only(&self) -> bool {
        matches!(self.transform, Transform::FollowedOnly)
    }

    fn keeps(&self, object: &Value) -> bool {
        !self.keeps_followed_only()
            || (self.state.lock().subscribers).contains_key(&Some(key_of(object)))
    }

    pub fn put(&self, object: Value, gone: bool) {
        if !self.keeps(&object) {
            return;
        }
        let (key, live) = self.to_cached(object);
        self.emit(|| match gone {
            true => WatchEvent::Deleted {
                name: key.1.clone(),
            },
            false => WatchEvent::Changed(live.clone()),
        });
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

    fn emit(&self, event: impl FnOnce() -> WatchEvent) {
        if let Some(events) = &self.events {
            // This fails only when the receiver is being dropped, which ends the watch.
            _ = events.send(event());
        }
    }

    fn to_cached(&self, mut object: Value) -> (ObjectKey, Arc<CachedObject>) {
        if let Some(fields) = object.as_object_mut() {
            fields.insert("apiVersion".into(), self.query.api_version().into());
            fields.insert("kind".into(), self.query.kind.as_str().into());
        }
        let live = match self.transform {
            Transform::None | Transform::FollowedOnly => CachedObject::new(&object),
            Transform::Trim(trim) => CachedObject::new(&trim(&object)),
            Transform::Summarize(_, summarize) => CachedObject::from_summary(summarize(&object)),
        };
        (key_of(&object), live)
    }

    pub async fn run(self: Arc<Self>, cluster: Arc<dyn Cluster>) {
        let mut backoff = Backoff::up_to(MAX_RETRY_DELAY);
        loop {
            let attempt = async {
                let Err(error) = self.list_and_watch(cluster.as_ref(), &mut backoff).await;
                tracing::debug!(resource = self.query.resource, %error, "listing again");
                let best_effort = {
                    let mut state = self.state.lock();
                    state.behind = state.cache.refusal.is_none();
                    state.best_effort()
                };
                let delay = match best_effort {
                    Some(timing) => (timing.retry_delay)(&error, &mut backoff),
                    None => {
                        self.note_failure(&error, cluster.as_ref()).await;
                        backoff.next_delay()
                    }
                };
                sleep(delay).await;
            };
            tokio::select! {
                biased;
                () = self.relist.notified() => {}
                // The watch is closed until the list ends, so what is cached may go out of date.
                () = self.list_needed() => self.state.lock().behind = true,
                ended = AssertUnwindSafe(attempt).catch_unwind() => if ended.is_err() {
                    let why = format!("the agent's watch of {} has crashed", self.query.resource);
                    self.state.lock().refuse(None, why);
                    sleep(PAUSE_AFTER_PANIC).await;
                }
            }
        }
    }

    /// Resolves when a subscriber waits for a list, and none is under way.
    async fn list_needed(&self) {
        loop {
            self.unlisted.notified().await;
            sleep(NEW_SUBSCRIBER_DELAY).await;
            let state = self.state.lock();
            if !state.is_listing && !state.cache.unlisted.is_empty() {
                return;
            }
        }
    }

    async fn list_and_watch(
        &self,
        cluster: &dyn Cluster,
        backoff: &mut Backoff,
    ) -> Result<std::convert::Infallible, ApiError> {
        let is_best_effort = self.state.lock().best_effort().is_some();
        let (listed, mut revision) = self.list(cluster).await.inspect_err(|error| {
            if is_best_effort && error.code() == Some(403) {
                self.state
                    .lock()
                    .refuse(error.code(), self.cannot_watch(error));
            }
        })?;
        // A required list counts only once its watch is open, or it could go stale unnoticed. A
        // best-effort one counts at once, so that an agent that may list but not watch still polls.
        let mut expects_bookmarks = true;
        let mut open = if is_best_effort {
            self.finish_listing(listed, &revision);
            self.open(cluster, &revision, expects_bookmarks).await?
        } else {
            let open = self.open(cluster, &revision, expects_bookmarks).await?;
            self.finish_listing(listed, &revision);
            open
        };
        if is_best_effort {
            backoff.reset();
        }
        loop {
            let opened = Instant::now();
            let ended = self.read_changes(open, &mut revision, backoff).await?;
            if ended.in_silence {
                self.state.lock().silence_noticed = Some(Instant::now());
                // The server should have ended this watch by now, so the connection is dead and not
                // merely quiet.
                if !expects_bookmarks {
                    return Err(ApiError::TimedOut);
                }
            }
            expects_bookmarks = !ended.in_silence && (expects_bookmarks || ended.had_bookmarks);
            sleep_until(opened + MIN_WATCH_INTERVAL).await;
            open = self.open(cluster, &revision, expects_bookmarks).await?;
            backoff.reset();
        }
    }

    fn finish_listing(&self, listed: HashMap<ObjectKey, Arc<CachedObject>>, revision: &str) {
        let state = &mut *self.state.lock();
        let followed = state.subscribers.keys().flatten();
        state
            .cache
            .finish_listing(listed, revision.parse().unwrap_or(0), followed);
        (state.behind, state.is_listing, state.refusals) = (false, false, 0);
        if !state.cache.unlisted.is_empty() {
            self.unlisted.notify_one();
        }
        state.wake_all();
        self.emit(|| WatchEvent::Listed(state.cache.all()));
    }

    async fn open(
        &self,
        cluster: &dyn Cluster,
        revision: &str,
        expects_bookmarks: bool,
    ) -> Result<OpenWatch, ApiError> {
        let best_effort = self.state.lock().best_effort();
        let max_silence = best_effort.map_or(MAX_SILENCE, |timing| timing.max_silence);
        let lifetime = match expects_bookmarks {
            true => Duration::from_secs(fastrand::u64(LIFETIME_SECONDS_WITH_BOOKMARKS)),
            false => max_silence - SILENCE_MARGIN,
        };
        let changes = cluster.watch(&self.query, revision, lifetime).await?;
        self.state.lock().silence_noticed = None;
        Ok(OpenWatch {
            changes,
            max_silence,
        })
    }

    async fn read_changes(
        &self,
        mut open: OpenWatch,
        revision: &mut String,
        backoff: &mut Backoff,
    ) -> Result<WatchEnd, ApiError> {
        let mut had_bookmarks = false;
        let in_silence = loop {
            let Ok(next) = timeout(open.max_silence, open.changes.try_next()).await else {
                break true;
            };
            let Some(change) = next? else {
                break false;
            };
            let (Change::Present(object) | Change::Gone(object) | Change::Bookmark(object)) =
                &change;
            *revision = text(&object["metadata"]["resourceVersion"]).into();
            match change {
                Change::Present(object) => self.put(object, false),
                Change::Gone(object) => self.put(object, true),
                Change::Bookmark(_) => had_bookmarks = true,
            }
            backoff.reset();
        };
        Ok(WatchEnd {
            in_silence,
            had_bookmarks,
        })
    }

    async fn list(
        &self,
        cluster: &dyn Cluster,
    ) -> Result<(HashMap<ObjectKey, Arc<CachedObject>>, String), ApiError> {
        {
            let mut state = self.state.lock();
            state.is_listing = true;
            state.cache.begin_listing();
        }
        let (mut listed, mut continue_from) = (HashMap::new(), String::new());
        loop {
            let page = cluster.list(&self.query, &continue_from).await?;
            for object in page.objects() {
                let object = object?;
                if self.keeps(&object) {
                    let (key, live) = self.to_cached(object);
                    listed.insert(key, live);
                }
            }
            continue_from = page.continue_from;
            if continue_from.is_empty() {
                return Ok((listed, page.revision));
            }
        }
    }

    /// Losing the API server makes the whole cluster unreachable. A failure of this resource alone,
    /// such as a missing permission or a broken aggregated API, makes only its objects unknown.
    async fn note_failure(&self, error: &ApiError, cluster: &dyn Cluster) {
        let is_expired = error.code() == Some(410);
        let is_ours_alone = !is_expired
            && (matches!(error.code(), Some(403..=405))
                || cluster.resource_types("", "v1").await.is_ok());
        let mut state = self.state.lock();
        state.refusals = if is_ours_alone { state.refusals + 1 } else { 0 };
        if state.refusals > MAX_CONSECUTIVE_REFUSALS {
            state.refuse(error.code(), self.cannot_watch(error));
        }
    }

    fn cannot_watch(&self, error: &ApiError) -> String {
        format!("cannot watch {}: {error}", self.query.resource)
    }
}
