//! Watches the pods, Jobs and warning events that the health of the works' objects depends on.
//!
//! Workers subscribe to topics, such as "the pods in `shop` with the label `app=web`". One task
//! serves all topics from a few shared watches, and wakes only the workers whose topic has changed.

mod batch;
#[cfg(test)]
mod tests;
mod topic;

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use batch::{Batch, BatchContents};
pub use topic::{RelatedObject, Topic};

use super::informer::Informer;
use crate::wake::Wake;

/// A watch is opened again to take in new topics. In a burst of works they wait this long, so that
/// one list serves many.
const MIN_REOPEN_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, PartialEq)]
pub enum Listing {
    /// The first list has not arrived.
    NotListed,
    /// The cluster refuses the watch, so nothing is known.
    Refused(String),
    /// In order of name.
    Listed(Vec<Arc<RelatedObject>>),
}

struct Entry {
    listing: Listing,
    subscribers: Vec<Wake>,
}

#[derive(Default)]
pub struct RelatedObjects {
    topics: Mutex<HashMap<Topic, Entry>>,
    /// Notified when a topic is added or removed, or a watch has changed.
    changed: Wake,
}

impl RelatedObjects {
    /// Wakes `wake` whenever the topic's listing changes.
    pub fn subscribe(self: &Arc<Self>, topic: Topic, wake: &Wake) -> Subscription {
        let mut topics = self.topics.lock();
        let entry = topics.entry(topic.clone()).or_insert_with(|| {
            self.changed.notify_one();
            Entry {
                listing: Listing::NotListed,
                subscribers: Vec::new(),
            }
        });
        entry.subscribers.push(wake.clone());
        Subscription {
            objects: self.clone(),
            topic,
            wake: wake.clone(),
        }
    }

    /// A namespace-scoped agent has permissions in some namespaces only, so none of its watches
    /// spans two.
    pub async fn run(&self, informer: &Informer, is_namespace_scoped: bool) -> Infallible {
        let mut batches: Vec<Batch> = Vec::new();
        let mut reopen_at = Instant::now();
        loop {
            batches.iter_mut().for_each(Batch::refresh);
            let unserved = self.publish(&mut batches);
            if unserved.is_empty() {
                self.changed.notified().await;
            } else if Instant::now() < reopen_at {
                // The time-out is the expected end, when nothing else has changed.
                let _ = timeout_at(reopen_at, self.changed.notified()).await;
            } else {
                let is_wanted = |topic: &Topic| self.topics.lock().contains_key(topic);
                let plans = batch::plan(&mut batches, unserved, is_wanted, is_namespace_scoped);
                let opened = plans.into_iter().map(|it| it.open(informer, &self.changed));
                batches.extend(opened);
                reopen_at = Instant::now() + MIN_REOPEN_INTERVAL;
            }
        }
    }

    /// Hands each topic its listing, and ends the watches that serve none. Returns the topics that
    /// no watch covers.
    fn publish(&self, batches: &mut Vec<Batch>) -> Vec<Topic> {
        let mut is_used = vec![false; batches.len()];
        let mut unserved = Vec::new();
        for (topic, entry) in self.topics.lock().iter_mut() {
            let mut covering = (batches.iter().zip(&mut is_used).rev())
                .filter(|(batch, _)| batch.covers(topic))
                .peekable();
            if covering.peek().is_none() {
                unserved.push(topic.clone());
            }
            // A batch that is being replaced serves until its successor has listed.
            let members = covering.find_map(|(batch, is_used)| {
                *is_used = true;
                batch.members()
            });
            let listing = match members {
                None => continue,
                Some(BatchContents::Refused(why)) => Listing::Refused(why.clone()),
                Some(BatchContents::Listed(by_topic)) => {
                    Listing::Listed(by_topic.get(topic).cloned().unwrap_or_default())
                }
            };
            if listing != entry.listing {
                entry.listing = listing;
                entry.subscribers.iter().for_each(|wake| wake.notify_one());
            }
        }
        let mut is_used = is_used.into_iter();
        batches.retain(|_| is_used.next() == Some(true));
        unserved
    }
}

pub struct Subscription {
    objects: Arc<RelatedObjects>,
    topic: Topic,
    wake: Wake,
}

impl Subscription {
    pub fn listing(&self) -> Listing {
        let topics = self.objects.topics.lock();
        let entry = topics.get(&self.topic);
        entry.map_or(Listing::NotListed, |entry| entry.listing.clone())
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut topics = self.objects.topics.lock();
        let Some(Entry { subscribers, .. }) = topics.get_mut(&self.topic) else {
            return;
        };
        if let Some(own) = subscribers.iter().position(|it| *it == self.wake) {
            subscribers.swap_remove(own);
        }
        if subscribers.is_empty() {
            topics.remove(&self.topic);
            self.objects.changed.notify_one();
        }
    }
}
