//! The signal with which watches, and other tasks, wake the task that depends on them.
//!
//! It also tells a work's task which of its objects the signal was about, so that one change in a
//! large work does not make it look at all the others.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Clones wake the same task.
#[derive(Clone, Default)]
pub struct Wake {
    signal: Arc<Signal>,
    ordinal: Option<usize>,
}

#[derive(Default)]
struct Signal {
    notify: Notify,
    changed: Mutex<Changed>,
}

/// What has changed since the task last asked.
#[derive(Debug, Default, PartialEq)]
pub enum Changed {
    #[default]
    Anything,
    /// Only the objects of the manifests at these positions, or their pods, Jobs or events.
    Objects(BTreeSet<usize>),
}

impl Wake {
    /// A signal for the same task that is about the object of one manifest.
    pub fn for_object(&self, ordinal: usize) -> Self {
        Self {
            signal: self.signal.clone(),
            ordinal: Some(ordinal),
        }
    }

    pub fn notify_one(&self) {
        match (&mut *self.signal.changed.lock(), self.ordinal) {
            (Changed::Objects(ordinals), Some(ordinal)) => _ = ordinals.insert(ordinal),
            (changed, _) => *changed = Changed::Anything,
        }
        self.signal.notify.notify_one();
    }

    /// As [`Notify::notified`].
    pub async fn notified(&self) {
        self.signal.notify.notified().await;
    }

    /// Call it before reading any state, so that a later change is not missed.
    pub fn take_changed(&self) -> Changed {
        let none = Changed::Objects(BTreeSet::new());
        std::mem::replace(&mut self.signal.changed.lock(), none)
    }
}

impl PartialEq for Wake {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.signal, &other.signal) && self.ordinal == other.ordinal
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_that_names_no_object_overrides_those_that_do() {
        let wake = Wake::default();
        assert_eq!(wake.take_changed(), Changed::Anything);
        wake.for_object(7).notify_one();
        wake.for_object(2).notify_one();
        assert_eq!(wake.take_changed(), Changed::Objects([2, 7].into()));
        for signal in [wake.for_object(1), wake.clone(), wake.for_object(3)] {
            signal.notify_one();
        }
        assert_eq!(wake.take_changed(), Changed::Anything);
        assert_eq!(wake.take_changed(), Changed::Objects([].into()));
    }
}
