//! The priority that a job gets, which may be less than it asks for. The scheduler applies it, and
//! the hub warns of a difference when the job is written.

use std::collections::BTreeMap;

use crate::{
    api::batch::{QueueSpec, priority_class_of},
    kubernetes::meta::Labels,
};

pub struct PriorityRequest<'a> {
    /// `spec.priority`. Unless it is zero, a class is not used.
    pub own: i32,
    pub labels: &'a Labels,
    /// What someone who may write any work has given the job.
    pub granted: i32,
}

impl PriorityRequest<'_> {
    fn class<'a>(&self, classes: &'a BTreeMap<String, i32>) -> Option<(&'a String, &'a i32)> {
        let (_, name) = priority_class_of(self.labels).filter(|_| self.own == 0)?;
        classes.get_key_value(name)
    }

    pub fn asked(&self, classes: &BTreeMap<String, i32>) -> i32 {
        self.class(classes).map_or(self.own, |(_, value)| *value)
    }

    pub fn allowed(&self, queue: &QueueSpec, classes: &BTreeMap<String, i32>) -> i32 {
        match self.class(classes) {
            Some((name, value)) if queue.priority_classes.contains(name) => *value,
            _ => (self.asked(classes)).min(queue.max_priority().max(self.granted)),
        }
    }
}
