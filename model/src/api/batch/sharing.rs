//! The kinds with which queues share capacity: Cohort, ResourceFlavor and WorkloadPriorityClass.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AssignedFlavor, FlavorSpec, Resources};
use crate::kubernetes::meta::{Labels, is_default};

/// On a wrapper: the WorkloadPriorityClass that it asks for. The second is Kueue's.
pub const PRIORITY_CLASS_LABELS: [&str; 2] = [
    "roadstead.dev/priority-class",
    "kueue.x-k8s.io/priority-class",
];
/// How deeply cohorts may nest.
pub const MAX_COHORT_DEPTH: usize = 16;

/// The quota of a queue or a cohort on one flavor's nodes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FlavorQuota {
    /// A ResourceFlavor.
    pub name: String,
    pub quota: Resources,
    /// The most that it may use beyond `quota`. A resource that is not listed has no such limit.
    #[serde(skip_serializing_if = "is_default")]
    pub borrowing_limit: Resources,
    /// The most of `quota` that others may use. A resource that is not listed is lent in full.
    #[serde(skip_serializing_if = "is_default")]
    pub lending_limit: Resources,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CohortSpec {
    /// The cohort that this one is a member of.
    #[serde(skip_serializing_if = "is_default")]
    pub parent: String,
    /// Quota that its members share, on top of their own.
    #[serde(skip_serializing_if = "is_default")]
    pub quota: Resources,
    /// The most that its members together may borrow from outside it.
    #[serde(skip_serializing_if = "is_default")]
    pub borrowing_limit: Resources,
    /// The most that its members together lend outside it.
    #[serde(skip_serializing_if = "is_default")]
    pub lending_limit: Resources,
    /// The same three fields for each flavor.
    #[serde(skip_serializing_if = "is_default")]
    pub flavors: Vec<FlavorQuota>,
    /// Its weight when its parent's idle quota is shared out. 1 by default.
    #[serde(skip_serializing_if = "is_default")]
    pub weight: Option<f64>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PriorityClassSpec {
    /// The priority of the jobs that name it. Their pods' priority does not change.
    pub value: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub description: String,
}

/// All objects of these kinds, by name.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SharingObjects {
    pub cohorts: BTreeMap<String, CohortSpec>,
    pub flavors: BTreeMap<String, FlavorSpec>,
    pub priority_classes: BTreeMap<String, i32>,
}

impl CohortSpec {
    /// Its quotas. The first has no name, and counts jobs of every flavor.
    pub fn quotas(&self) -> Vec<FlavorQuota> {
        let overall = FlavorQuota {
            name: String::new(),
            quota: self.quota.clone(),
            borrowing_limit: self.borrowing_limit.clone(),
            lending_limit: self.lending_limit.clone(),
        };
        [&[overall], &self.flavors[..]].concat()
    }
}

/// The name of the flavor that a resource is counted against, or nothing.
pub fn flavor_of<'a>(flavors: &'a [AssignedFlavor], resource: &str) -> &'a str {
    let flavor = flavors.iter().find(|it| it.covers(resource));
    flavor.map_or("", |it| &it.name)
}

pub fn priority_class_of(labels: &Labels) -> Option<(&String, &String)> {
    (PRIORITY_CLASS_LABELS.iter()).find_map(|key| labels.get_key_value(*key))
}
