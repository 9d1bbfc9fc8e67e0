//! One watch that serves many topics, and how topics are shared out among such watches.
//!
//! Pods are selected by `KEY in (VALUE, …)`, so the agent gets its own pods and few others, on one
//! connection for many workloads. Jobs and events have no label to go by, and are watched by
//! namespace, or across the cluster if that takes too many, for as long as a probe needs them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::topic::{RelatedObject, Topic, TopicSource};
use crate::{
    kubernetes::{
        Query,
        informer::{Informer, SetWatch, Trim},
    },
    wake::Wake,
};

/// Keeps the request line under the 8 KiB that proxies commonly allow.
const MAX_SELECTOR_BYTES: usize = 6000;
/// A comma, as a URL encodes it.
const SEPARATOR_BYTES: usize = 3;

/// Past this many namespaces, a source that has no label to go by is watched across the cluster.
const MAX_NAMESPACE_WATCHES: usize = 16;

/// What a batch watches.
#[derive(Debug, Clone, PartialEq)]
pub struct Scope {
    source: TopicSource,
    /// Empty for the whole cluster.
    namespace: String,
    /// The topics that the watch was opened for.
    topics: BTreeSet<Topic>,
}

pub enum BatchContents {
    Refused(String),
    Listed(HashMap<Topic, Vec<Arc<RelatedObject>>>),
}

pub struct Batch {
    scope: Scope,
    watch: SetWatch,
    /// `None` until the watch has listed.
    members: Option<BatchContents>,
    /// A later batch has taken its topics over.
    is_replaced: bool,
}

impl Scope {
    fn new(source: TopicSource, topics: BTreeSet<Topic>) -> Self {
        let mut namespaces = topics.iter().map(|topic| &topic.namespace);
        let first = namespaces.next().cloned();
        let shared = first.filter(|first| namespaces.all(|other| other == first));
        Self {
            source,
            namespace: shared.unwrap_or_default(),
            topics,
        }
    }

    pub fn query(&self) -> (Query, Trim) {
        let (mut query, trim) = self.source.query(&self.namespace);
        if let TopicSource::PodsByLabel(key) = &self.source {
            let values: BTreeSet<_> = self.topics.iter().map(|it| it.value.as_str()).collect();
            query.label_selector = format!("{key} in ({})", Vec::from_iter(values).join(","));
        }
        (query, trim)
    }

    pub fn open(self, informer: &Informer, wake: &Wake) -> Batch {
        let (query, trim) = self.query();
        Batch {
            watch: informer.follow_all(query, Some(trim), wake),
            scope: self,
            members: None,
            is_replaced: false,
        }
    }
}

impl Batch {
    pub fn covers(&self, topic: &Topic) -> bool {
        match self.scope.source {
            TopicSource::PodsByLabel(_) => self.scope.topics.contains(topic),
            _ => {
                topic.source == self.scope.source
                    && (self.scope.namespace.is_empty() || topic.namespace == self.scope.namespace)
            }
        }
    }

    pub fn members(&self) -> Option<&BatchContents> {
        self.members.as_ref()
    }

    /// Sorts the watch's objects by topic. Only those that have changed are parsed.
    pub fn refresh(&mut self) {
        let known: HashMap<_, _> = match self.members.take() {
            Some(BatchContents::Listed(by_topic)) => (by_topic.into_values().flatten())
                .map(|member| (Arc::as_ptr(&member.live), member))
                .collect(),
            _ => HashMap::new(),
        };
        self.members = self.watch.listed().map(|listed| match listed {
            Err(why) => BatchContents::Refused(why),
            Ok(objects) => {
                let mut by_topic: HashMap<Topic, Vec<_>> = HashMap::new();
                for live in objects {
                    let member = known.get(&Arc::as_ptr(&live)).cloned();
                    let member = member
                        .unwrap_or_else(|| Arc::new(RelatedObject::new(&self.scope.source, live)));
                    by_topic
                        .entry(member.topic.clone())
                        .or_default()
                        .push(member);
                }
                BatchContents::Listed(by_topic)
            }
        });
    }
}

/// Topics may share a watch if this is the same for them.
fn group(topic: &Topic, is_namespace_scoped: bool) -> (TopicSource, String) {
    let spans_namespaces =
        matches!(topic.source, TopicSource::PodsByLabel(_)) && !is_namespace_scoped;
    let namespace = if spans_namespaces {
        ""
    } else {
        &topic.namespace
    };
    (topic.source.clone(), namespace.to_owned())
}

fn selector_bytes<'a>(topics: impl IntoIterator<Item = &'a Topic>) -> usize {
    let values = topics.into_iter().map(|topic| topic.value.len());
    values.map(|bytes| bytes + SEPARATOR_BYTES).sum()
}

/// The watches to open for `unserved`. Each replaces the smallest batch of its group that has room,
/// and takes over its topics, so that the number of watches does not grow with the number of
/// workloads.
pub fn plan(
    batches: &mut [Batch],
    unserved: Vec<Topic>,
    is_wanted: impl Fn(&Topic) -> bool,
    is_namespace_scoped: bool,
) -> Vec<Scope> {
    let mut groups: BTreeMap<_, BTreeSet<Topic>> = BTreeMap::new();
    for topic in unserved {
        let topics = groups
            .entry(group(&topic, is_namespace_scoped))
            .or_default();
        topics.insert(topic);
    }
    let mut scopes = Vec::new();
    for (key, mut topics) in groups {
        let current = batches.iter_mut().filter(|batch| {
            let first = batch.scope.topics.first();
            !batch.is_replaced
                && first.is_some_and(|topic| group(topic, is_namespace_scoped) == key)
        });
        let with_wanted = current.map(|batch| {
            let wanted = batch.scope.topics.iter().filter(|topic| is_wanted(topic));
            (Vec::from_iter(wanted.cloned()), batch)
        });
        let smallest = with_wanted.min_by_key(|(wanted, _)| selector_bytes(wanted));
        if let Some((wanted, batch)) = smallest
            && selector_bytes(wanted.iter().chain(topics.first())) <= MAX_SELECTOR_BYTES
        {
            batch.is_replaced = true;
            topics.extend(wanted);
        }
        scopes.extend(split(key.0, topics));
    }
    if !is_namespace_scoped {
        for source in [
            TopicSource::AllPods,
            TopicSource::Jobs,
            TopicSource::Warnings,
        ] {
            widen(&mut scopes, batches, source);
        }
    }
    scopes
}

/// Replaces the new scopes of `source` by one for the whole cluster, if they would be too many.
/// Once that has listed, it serves the topics of the existing batches too.
fn widen(scopes: &mut Vec<Scope>, batches: &[Batch], source: TopicSource) {
    let new = scopes.iter().filter(|it| it.source == source).count();
    let existing = batches
        .iter()
        .filter(|it| it.scope.source == source)
        .count();
    if new > 0 && new + existing > MAX_NAMESPACE_WATCHES {
        let narrow = scopes.extract_if(.., |it| it.source == source);
        let topics = narrow.flat_map(|it| it.topics).collect();
        scopes.push(Scope {
            source,
            namespace: String::new(),
            topics,
        });
    }
}

fn split(source: TopicSource, topics: BTreeSet<Topic>) -> Vec<Scope> {
    if !matches!(source, TopicSource::PodsByLabel(_)) {
        return vec![Scope::new(source, topics)];
    }
    let (mut parts, mut bytes) = (vec![BTreeSet::new()], 0);
    for topic in topics {
        bytes += selector_bytes([&topic]);
        match parts.last_mut().filter(|_| bytes <= MAX_SELECTOR_BYTES) {
            Some(part) => drop(part.insert(topic)),
            None => {
                bytes = selector_bytes([&topic]);
                parts.push(BTreeSet::from([topic]));
            }
        }
    }
    let scope = |topics| Scope::new(source.clone(), topics);
    parts.into_iter().map(scope).collect()
}
