//! Which nodes a pod may use, by its selectors, affinity and tolerations. The queue planner's node
//! fit asks.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{FlavorSpec, Node, NodeTaint, kueue};
use crate::{
    api::placement::LabelQuery,
    kubernetes::{
        manifest::{items, text},
        meta::{Labels, is_default, null_as_default},
    },
};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Constraints {
    #[serde(skip_serializing_if = "is_default")]
    node_name: String,
    #[serde(skip_serializing_if = "is_default")]
    node_selector: Labels,
    /// One of them must hold.
    #[serde(skip_serializing_if = "is_default")]
    terms: Vec<Term>,
    #[serde(skip_serializing_if = "is_default")]
    tolerations: Vec<Toleration>,
    /// Node labels in which any two pods of the set must differ.
    #[serde(skip_serializing_if = "is_default")]
    pub apart_by: Vec<String>,
    /// Node labels in which all pods of the set must agree.
    #[serde(skip_serializing_if = "is_default")]
    pub together_by: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub topology: Option<Topology>,
}

/// A node label in which the set's pods are to agree. The scheduler does not know of it, so the agent
/// chooses the domain. A required one is in `together_by` too.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Topology {
    pub label: String,
    pub is_required: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Term {
    #[serde(deserialize_with = "null_as_default")]
    match_expressions: Vec<Requirement>,
    #[serde(deserialize_with = "null_as_default")]
    match_fields: Vec<Requirement>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    #[serde(deserialize_with = "null_as_default")]
    values: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct Toleration {
    key: String,
    any_value: bool,
    value: String,
    effect: String,
}

impl Constraints {
    /// An error starts with the path of the field, relative to the pod's spec.
    pub fn of(template: &Value) -> Result<Self, String> {
        let (spec, affinity) = (&template["spec"], &template["spec"]["affinity"]);
        let labels = Labels::deserialize(&template["metadata"]["labels"]).unwrap_or_default();
        // Only affinity among the set's own pods can be checked, since a capacity report does not
        // list other pods.
        let among_themselves = |kind: &str| {
            let terms = items(&affinity[kind][REQUIRED]).iter().filter(|term| {
                LabelQuery::deserialize(&term["labelSelector"]).is_ok_and(|it| it.matches(&labels))
            });
            terms
                .map(|term| text(&term["topologyKey"]).to_owned())
                .collect()
        };
        let annotated = |key: &str, is_required| {
            let label = template["metadata"]["annotations"][key]
                .as_str()?
                .to_owned();
            Some(Topology { label, is_required })
        };
        let required = annotated(kueue::REQUIRED_TOPOLOGY, true);
        let mut together_by: Vec<_> = among_themselves("podAffinity");
        together_by.extend(required.iter().map(|it| it.label.clone()));
        Ok(Self {
            node_name: text(&spec["nodeName"]).into(),
            node_selector: null_as_default(&spec["nodeSelector"])
                .map_err(|_| "nodeSelector: must be a map of strings")?,
            terms: null_as_default(&affinity["nodeAffinity"][REQUIRED]["nodeSelectorTerms"])
                .map_err(|_| "affinity.nodeAffinity: its nodeSelectorTerms are malformed")?,
            tolerations: items(&spec["tolerations"])
                .iter()
                .map(Toleration::of)
                .collect(),
            apart_by: among_themselves("podAntiAffinity"),
            together_by,
            topology: required.or_else(|| annotated(kueue::PREFERRED_TOPOLOGY, false)),
        })
    }

    pub fn require_preferred_topology(&mut self) {
        let preferred = self.topology.iter().filter(|it| !it.is_required);
        self.together_by
            .extend(preferred.map(|it| it.label.clone()));
    }

    /// These constraints on a flavor's nodes. `None` if they rule out its labels.
    pub fn on(&self, flavor: &FlavorSpec) -> Option<Self> {
        let labels = &flavor.node_labels;
        let allows_labels = |term: &Term| {
            let mut rules = term.match_expressions.iter();
            rules.all(|rule| {
                labels
                    .get(&rule.key)
                    .is_none_or(|it| rule.accepts(Some(it)))
            })
        };
        let mut narrowed = self.clone();
        for (key, value) in labels {
            let own = narrowed.node_selector.insert(key.clone(), value.clone());
            if own.is_some_and(|own| own != *value) {
                return None;
            }
        }
        (narrowed.tolerations).extend(flavor.tolerations.iter().map(Toleration::of));
        (self.terms.is_empty() || self.terms.iter().any(allows_labels)).then_some(narrowed)
    }

    pub(crate) fn tolerates(&self, taint: &NodeTaint) -> bool {
        self.tolerations.iter().any(|one| one.covers(taint))
    }

    pub fn allow(&self, node: &Node) -> bool {
        let has = |(key, value)| node.labels.get(key) == Some(value);
        (self.node_name.is_empty() || self.node_name == node.name)
            && self.node_selector.iter().all(has)
            && (self.terms.is_empty() || self.terms.iter().any(|term| term.holds(node)))
            && node.taints.iter().all(|taint| self.tolerates(taint))
            && self
                .together_by
                .iter()
                .all(|key| node.labels.contains_key(key))
    }
}

impl Term {
    /// An empty term matches no node.
    fn holds(&self, node: &Node) -> bool {
        let mut labels = self.match_expressions.iter();
        *self != Self::default()
            && labels.all(|rule| rule.accepts(node.labels.get(&rule.key)))
            && self
                .match_fields
                .iter()
                .all(|rule| rule.accepts(Some(&node.name)))
    }
}

impl Requirement {
    fn accepts(&self, actual: Option<&String>) -> bool {
        let is_listed = || actual.is_some_and(|actual| self.values.contains(actual));
        let number = |text: Option<&String>| text?.parse::<i64>().ok();
        let numbers = || number(actual).zip(number(self.values.first()));
        match self.operator.as_str() {
            "In" => is_listed(),
            "NotIn" => !is_listed(),
            "Exists" => actual.is_some(),
            "DoesNotExist" => actual.is_none(),
            "Gt" => numbers().is_some_and(|(actual, bound)| actual > bound),
            "Lt" => numbers().is_some_and(|(actual, bound)| actual < bound),
            _ => false,
        }
    }
}

impl Toleration {
    fn of(written: &Value) -> Self {
        Self {
            key: text(&written["key"]).into(),
            any_value: written["operator"] == "Exists",
            value: text(&written["value"]).into(),
            effect: text(&written["effect"]).into(),
        }
    }

    fn covers(&self, taint: &NodeTaint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.any_value || self.value == taint.value)
    }
}
