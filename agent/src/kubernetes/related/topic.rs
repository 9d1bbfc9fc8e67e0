//! What a worker can subscribe to, and which topic an object belongs to.

use std::sync::Arc;

use roadstead_model::{
    health::probes,
    kubernetes::{manifest::text, meta::Labels},
};

use crate::kubernetes::{
    Query,
    informer::{CachedObject, Trim},
};

/// Topics share a watch only if they have the same label key, so the usual keys are preferred.
const USUAL_LABEL_KEYS: [&str; 4] = [
    "app.kubernetes.io/instance",
    "app.kubernetes.io/name",
    "app",
    "k8s-app",
];

/// A type of object, and the field that assigns each such object to a topic.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TopicSource {
    /// By the value of the label with this key.
    PodsByLabel(String),
    /// For a workload whose pods have no label at all.
    AllPods,
    /// By the UID of their owner.
    Jobs,
    /// By the UID of the object that they are about.
    Warnings,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Topic {
    pub(super) source: TopicSource,
    pub(super) namespace: String,
    pub(super) value: String,
}

impl Topic {
    /// The topic selects by only one of the labels, so it may hold more pods than were asked for.
    pub fn pods(namespace: &str, labels: &Labels) -> Self {
        let mut usual = USUAL_LABEL_KEYS.iter();
        let label = usual.find_map(|key| labels.get_key_value(*key));
        match label.or(labels.iter().next()) {
            Some((key, value)) => {
                Self::new(TopicSource::PodsByLabel(key.clone()), namespace, value)
            }
            None => Self::new(TopicSource::AllPods, namespace, ""),
        }
    }

    pub fn jobs(namespace: &str, owner_uid: &str) -> Self {
        Self::new(TopicSource::Jobs, namespace, owner_uid)
    }

    pub fn warnings(namespace: &str, uid: &str) -> Self {
        Self::new(TopicSource::Warnings, namespace, uid)
    }

    fn new(source: TopicSource, namespace: &str, value: &str) -> Self {
        Self {
            source,
            namespace: namespace.into(),
            value: value.into(),
        }
    }
}

impl TopicSource {
    /// Every such object of a namespace, or of the cluster if that is empty.
    pub fn query(&self, namespace: &str) -> (Query, Trim) {
        match self {
            Self::PodsByLabel(_) | Self::AllPods => {
                (Query::core("pods", "Pod", namespace), probes::trim_pod)
            }
            Self::Jobs => {
                let query = Query {
                    group: "batch".into(),
                    ..Query::core("jobs", "Job", namespace)
                };
                (query, probes::trim_job)
            }
            Self::Warnings => {
                let query = Query {
                    field_selector: "type=Warning".into(),
                    ..Query::core("events", "Event", namespace)
                };
                (query, probes::trim_event)
            }
        }
    }
}

/// One state of one watched object, with its topic and labels, so that it need not be parsed again
/// to be sorted.
#[derive(Debug)]
pub struct RelatedObject {
    pub live: Arc<CachedObject>,
    pub(super) topic: Topic,
    labels: Labels,
}

impl RelatedObject {
    pub(super) fn new(source: &TopicSource, live: Arc<CachedObject>) -> Self {
        let object = live.parse();
        let metadata = &object["metadata"];
        let value = match source {
            TopicSource::PodsByLabel(key) => text(&metadata["labels"][key]),
            TopicSource::AllPods => "",
            TopicSource::Jobs => text(&probes::controller_of(&object)["uid"]),
            TopicSource::Warnings => text(&object["involvedObject"]["uid"]),
        };
        Self {
            topic: Topic::new(source.clone(), text(&metadata["namespace"]), value),
            labels: probes::labels_in(&metadata["labels"]),
            live,
        }
    }

    pub fn has_labels(&self, wanted: &Labels) -> bool {
        (wanted.iter()).all(|(key, value)| self.labels.get(key) == Some(value))
    }
}

impl PartialEq for RelatedObject {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.live, &other.live)
    }
}
