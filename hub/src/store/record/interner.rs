//! Makes equal parts of records share their memory. The works of one rollout have the same name,
//! labels, spec and mostly the same health, and those of one cluster have the same namespace. Every
//! record passes through here when it is committed or loaded.

use std::{
    collections::HashSet,
    hash::Hash,
    sync::{Arc, LazyLock},
};

use arcstr::ArcStr;
use parking_lot::Mutex;
use roadstead_model::{api::health::Health, kubernetes::text_map::TextMap};

use super::{DesiredState, ReachabilityStamp, Summary};

/// With fewer values than this, a search for the unused ones is not worth its time.
const MIN_SIZE_TO_PRUNE: usize = 64;

/// A reference-counted value.
pub trait Internable: Clone + Eq + Hash + Sized + 'static {
    fn interner() -> &'static Mutex<Interner<Self>>;

    /// Whether anything but the interner holds it.
    fn is_in_use(&self) -> bool;

    /// Replaces it with an equal one that is in use, if there is one.
    fn intern(&mut self) {
        Self::interner().lock().intern(self);
    }
}

macro_rules! internable {
    ($type:ty, $is_in_use:expr) => {
        impl Internable for $type {
            fn interner() -> &'static Mutex<Interner<Self>> {
                static INTERNER: LazyLock<Mutex<Interner<$type>>> =
                    LazyLock::new(|| Mutex::new(Interner::new()));
                &INTERNER
            }

            fn is_in_use(&self) -> bool {
                $is_in_use(self)
            }
        }
    };
}

internable!(TextMap, TextMap::is_shared);
internable!(ArcStr, |it| ArcStr::strong_count(it) > Some(1));
internable!(Arc<Health>, |it| Arc::strong_count(it) > 1);
internable!(Arc<ReachabilityStamp>, |it| Arc::strong_count(it) > 1);

pub struct Interner<T> {
    values: HashSet<T>,
    /// How many were in use after the last pruning. The interner holds at most twice as many.
    in_use: usize,
}

impl<T: Internable> Interner<T> {
    fn new() -> Self {
        Self {
            values: HashSet::new(),
            in_use: 0,
        }
    }

    fn intern(&mut self, value: &mut T) {
        if let Some(known) = self.values.get(value) {
            *value = known.clone();
            return;
        }
        if self.values.len() >= MIN_SIZE_TO_PRUNE.max(2 * self.in_use) {
            self.values.retain(T::is_in_use);
            self.in_use = self.values.len();
        }
        self.values.insert(value.clone());
    }
}

pub fn intern_map(map: &mut TextMap) {
    match map.is_empty() {
        true => *map = TextMap::new(),
        false => map.intern(),
    }
}

/// `like` is a desired state that has been interned. Taking the equal parts from it saves look-ups.
pub fn intern_desired(desired: &mut DesiredState, like: Option<&DesiredState>) {
    fn share<T: Internable>(value: &mut T, like: Option<&T>, intern: fn(&mut T)) {
        match like.filter(|like| *like == value) {
            Some(like) => value.clone_from(like),
            None => intern(value),
        }
    }
    let DesiredState {
        key, meta, digests, ..
    } = desired;
    let text = ArcStr::intern;
    share(&mut key.resource, like.map(|it| &it.key.resource), text);
    share(&mut key.namespace, like.map(|it| &it.key.namespace), text);
    share(&mut key.name, like.map(|it| &it.key.name), text);
    share(&mut digests.spec, like.map(|it| &it.digests.spec), text);
    share(&mut meta.namespace, Some(&key.namespace), text);
    share(&mut meta.name, Some(&key.name), text);
    share(&mut meta.uid, like.map(|it| &it.meta.uid), |_| {});
    let like = like.map(|it| &it.meta);
    share(&mut meta.labels, like.map(|it| &it.labels), intern_map);
    let annotations = like.map(|it| &it.annotations);
    share(&mut meta.annotations, annotations, intern_map);
}

pub fn intern_summary(summary: &mut Summary) {
    if let Summary::Work(work) = summary {
        work.health.intern();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_maps_become_one_and_unused_ones_are_dropped() {
        let mut interner = Interner::new();
        let mut shared = |value: usize| {
            let mut map = TextMap::from([("key".into(), value.to_string())]);
            interner.intern(&mut map);
            map
        };
        let kept = shared(0);
        (1..1000).for_each(|value| drop(shared(value)));
        assert!(std::ptr::eq(&*kept, &*shared(0)));
        assert!(interner.values.len() <= MIN_SIZE_TO_PRUNE);
    }
}
