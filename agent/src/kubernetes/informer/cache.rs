//! The cache of one watch, merged with the responses to our own writes.
//!
//! Events and responses arrive in any order. If an event from before a write could replace the
//! write's response, the old generation's status would be reported for the new one. So the later
//! revision always wins.

use std::{
    any::Any,
    collections::{HashMap, HashSet},
    fmt::Debug,
    sync::Arc,
};

use roadstead_model::{canonical, kubernetes::manifest::text};
use serde_json::Value;

use crate::packed_json::PackedJson;

/// Namespace and name.
pub type ObjectKey = (String, String);

pub fn key_of(object: &Value) -> ObjectKey {
    let metadata = &object["metadata"];
    (
        text(&metadata["namespace"]).into(),
        text(&metadata["name"]).into(),
    )
}

/// A [`CachedSummary`](super::CachedSummary) of any type.
pub trait AnySummary: Any + Debug + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
}

impl<T: Any + Debug + PartialEq + Send + Sync> AnySummary for T {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }
}

/// One state of one object.
#[derive(Debug)]
pub struct CachedObject {
    pub uid: String,
    revision: u64,
    json: PackedJson,
    /// Set in place of the JSON by a watch that keeps only summaries.
    summary: Option<Arc<dyn AnySummary>>,
}

impl CachedObject {
    pub fn new(object: &Value) -> Arc<Self> {
        Arc::new(Self {
            uid: text(&object["metadata"]["uid"]).into(),
            // A server whose revisions are not numbers gets the order of arrival.
            revision: text(&object["metadata"]["resourceVersion"])
                .parse()
                .unwrap_or(0),
            json: PackedJson::new(&object.to_string()),
            summary: None,
        })
    }

    /// Summaries are never merged with the responses to writes, so they go by order of arrival.
    pub(super) fn from_summary(summary: Arc<dyn AnySummary>) -> Arc<Self> {
        Arc::new(Self {
            uid: String::new(),
            revision: 0,
            json: PackedJson::new("null"),
            summary: Some(summary),
        })
    }

    pub(super) fn summary<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        let summary: Arc<dyn Any + Send + Sync> = self.summary.clone()?;
        summary.downcast().ok()
    }

    fn has_same_summary(&self, other: &Self) -> bool {
        let both = self.summary.as_deref().zip(other.summary.as_deref());
        both.is_some_and(|(ours, theirs)| ours.equals(theirs))
    }

    /// Roughly the memory that [`Self::parse`] takes.
    pub fn parsed_bytes(&self) -> usize {
        self.json.parsed_bytes()
    }

    pub fn parse(&self) -> Value {
        canonical::from_slice(self.json.text().as_bytes())
            .expect("this text was made from parsed JSON")
    }
}

#[derive(Debug, Clone)]
pub enum CacheEntry {
    /// The first list has not arrived.
    NotListed,
    /// The cluster refuses the watch, so nothing is known.
    Refused(String),
    Present(Arc<CachedObject>),
    /// Deleted, or no longer selected. `last` is its final state, if the watch saw it go.
    Absent {
        last: Option<Arc<CachedObject>>,
    },
}

struct Stored {
    revision: u64,
    live: Option<Arc<CachedObject>>,
    gone: bool,
    written_since_listing_began: bool,
}

#[derive(Default)]
pub struct Cache {
    objects: HashMap<ObjectKey, Stored>,
    listed: bool,
    /// The objects that the last list may have dropped, because nobody followed them then.
    pub unlisted: HashSet<ObjectKey>,
    /// Those of `unlisted` that the list under way will keep.
    being_listed: HashSet<ObjectKey>,
    pub refusal: Option<String>,
}

impl Cache {
    pub fn get(&self, key: &ObjectKey) -> CacheEntry {
        match (&self.refusal, self.objects.get(key)) {
            (Some(refusal), _) => CacheEntry::Refused(refusal.clone()),
            _ if self.unlisted.contains(key) => CacheEntry::NotListed,
            (
                None,
                Some(Stored {
                    live: Some(live),
                    gone: false,
                    ..
                }),
            ) => CacheEntry::Present(live.clone()),
            (None, Some(stored)) => CacheEntry::Absent {
                last: stored.live.clone(),
            },
            (None, None) if self.listed => CacheEntry::Absent { last: None },
            (None, None) => CacheEntry::NotListed,
        }
    }

    /// In order of namespace and name.
    pub fn all(&self) -> Vec<Arc<CachedObject>> {
        let mut present: Vec<_> = self
            .objects
            .iter()
            .filter(|(_, stored)| !stored.gone)
            .collect();
        present.sort_unstable_by_key(|(key, _)| *key);
        present
            .into_iter()
            .filter_map(|(_, stored)| stored.live.clone())
            .collect()
    }

    /// Returns whether anything changed.
    pub fn put(&mut self, key: ObjectKey, live: Arc<CachedObject>, gone: bool) -> bool {
        let cached = self.objects.get(&key);
        let present = cached
            .filter(|stored| !stored.gone)
            .and_then(|stored| stored.live.as_ref());
        if !gone && present.is_some_and(|present| present.has_same_summary(&live)) {
            return false;
        }
        let is_newer = cached.is_none_or(|stored| {
            live.revision == 0
                || live.revision > stored.revision
                || (live.revision == stored.revision && gone)
        });
        if is_newer {
            let stored = Stored {
                revision: live.revision,
                live: Some(live),
                gone,
                written_since_listing_began: true,
            };
            self.objects.insert(key, stored);
        }
        is_newer
    }

    /// Drops the tombstone of a deleted object.
    pub fn forget_if_gone(&mut self, key: &ObjectKey) {
        if self.objects.get(key).is_some_and(|stored| stored.gone) {
            self.objects.remove(key);
        }
    }

    /// Drops an object that is no longer kept up to date.
    pub fn forget(&mut self, key: &ObjectKey) {
        self.objects.remove(key);
        self.unlisted.remove(key);
        self.being_listed.remove(key);
    }

    pub fn begin_listing(&mut self) {
        self.being_listed.clone_from(&self.unlisted);
        for stored in self.objects.values_mut() {
            stored.written_since_listing_began = false;
        }
    }

    /// Replaces the cache with a complete list. The list overrides everything known before it
    /// began, even a later revision, because a cluster that was restored from a backup restarts
    /// from a lower revision.
    pub fn finish_listing<'a>(
        &mut self,
        mut listed: HashMap<ObjectKey, Arc<CachedObject>>,
        revision: u64,
        followed: impl Iterator<Item = &'a ObjectKey>,
    ) {
        let mut before = std::mem::take(&mut self.objects);
        for key in followed {
            let cached = before.remove(key);
            let stored = match cached {
                Some(stored)
                    if stored.written_since_listing_began && stored.revision > revision =>
                {
                    listed.remove(key);
                    stored
                }
                _ if listed.contains_key(key) => continue,
                // A tombstone keeps a late response to a write from bringing the object back.
                cached => {
                    let live = cached
                        .filter(|stored| stored.gone)
                        .and_then(|stored| stored.live);
                    Stored {
                        revision,
                        live,
                        gone: true,
                        written_since_listing_began: false,
                    }
                }
            };
            self.objects.insert(key.clone(), stored);
        }
        for (key, live) in listed {
            self.put(key, live, false);
        }
        for key in std::mem::take(&mut self.being_listed) {
            self.unlisted.remove(&key);
        }
        self.listed = true;
        self.refusal = None;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn key() -> ObjectKey {
        ("shop".into(), "web".into())
    }

    fn at(revision: u64) -> Arc<CachedObject> {
        CachedObject::new(&json!({"metadata": {"resourceVersion": revision.to_string()}}))
    }

    fn shown(cache: &Cache) -> String {
        match cache.get(&key()) {
            CacheEntry::Present(live) => format!("present at {}", live.revision),
            CacheEntry::Absent { last } => {
                format!("absent after {:?}", last.map(|live| live.revision))
            }
            other => format!("{other:?}"),
        }
    }

    fn relist(cache: &mut Cache, object: Option<u64>, revision: u64) {
        let listed = object
            .map(|revision| (key(), at(revision)))
            .into_iter()
            .collect();
        cache.finish_listing(listed, revision, [key()].iter());
    }

    #[test]
    fn a_change_that_leaves_the_summary_alone_is_not_announced() {
        let mut cache = Cache::default();
        let mut put = |summary: u8, gone| {
            cache.put(key(), CachedObject::from_summary(Arc::new(summary)), gone)
        };
        let announced = [(1, false), (1, false), (2, false), (2, true), (2, false)]
            .map(|(summary, gone)| put(summary, gone));
        assert_eq!(announced, [true, false, true, true, true]);
    }

    #[test]
    fn not_listed_yet_differs_from_absent() {
        let mut cache = Cache::default();
        assert_eq!(shown(&cache), "NotListed");
        relist(&mut cache, None, 5);
        assert_eq!(shown(&cache), "absent after None");
    }

    #[test]
    fn an_event_from_before_a_write_does_not_replace_its_answer() {
        let mut cache = Cache::default();
        cache.put(key(), at(9), false);
        assert!(!cache.put(key(), at(8), false));
        assert_eq!(shown(&cache), "present at 9");
    }

    #[test]
    fn a_late_answer_does_not_bring_back_a_deleted_object() {
        let mut cache = Cache::default();
        cache.put(key(), at(9), true);
        cache.put(key(), at(8), false);
        assert_eq!(shown(&cache), "absent after Some(9)");
    }

    #[test]
    fn a_write_during_a_list_outlives_it() {
        let mut cache = Cache::default();
        cache.begin_listing();
        cache.put(key(), at(9), false);
        relist(&mut cache, None, 8);
        assert_eq!(shown(&cache), "present at 9");
    }

    #[test]
    fn a_list_overrules_what_was_known_before_it() {
        for (listed, expected) in [(Some(3), "present at 3"), (None, "absent after None")] {
            let mut cache = Cache::default();
            cache.put(key(), at(900), false);
            cache.begin_listing();
            relist(&mut cache, listed, 4);
            assert_eq!(shown(&cache), expected);
        }
    }
}
