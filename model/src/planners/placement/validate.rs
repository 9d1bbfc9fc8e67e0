//! Validates Placements, cluster sets, bindings and scores. The hub and the command line call it.

use std::collections::BTreeSet;

use super::{SCHEDULING_DISABLED, expression};
use crate::{
    api::placement::{
        BindingSpec, ClusterSetSpec, PlacementSpec, ScoreStatus, SetSelectorType,
        TolerationOperator,
    },
    kubernetes::{
        meta::{ObjectMeta, is_default},
        names,
        validation::{FieldErrorType, ValidationResult},
    },
};

/// For each list in a spec. Every entry is tried against every cluster.
const MAX_ENTRIES: usize = 100;
const IGNORED: &str = "accepted for compatibility, but has no effect";

pub fn validate(meta: &ObjectMeta, spec: &PlacementSpec) -> ValidationResult {
    let mut validation = validate_spec(spec);
    if (meta.annotations.get(SCHEDULING_DISABLED)).is_some_and(|value| value == "true") {
        validation.warn(
            format!("metadata.annotations[{SCHEDULING_DISABLED}]"),
            "the Placement keeps its decisions as they are; only the hub can write decisions",
        );
    }
    // Decisions and works carry the name in a label.
    names::check(
        names::label_value,
        &meta.name,
        "metadata.name",
        &mut validation,
    );
    validation
}

/// Records an error, and returns false, if a list is too long to plan with.
pub(crate) fn check_length(length: usize, field: &str, validation: &mut ValidationResult) -> bool {
    if length > MAX_ENTRIES {
        validation.error(
            FieldErrorType::TooMany,
            field,
            format!("has {length} entries, and the limit is {MAX_ENTRIES}"),
        );
    }
    length <= MAX_ENTRIES
}

pub fn validate_spec(spec: &PlacementSpec) -> ValidationResult {
    let mut validation = ValidationResult::default();
    check_predicates(spec, &mut validation);
    check_tolerations(spec, &mut validation);
    check_prioritizers(spec, &mut validation);
    check_groups(spec, &mut validation);
    for (field, set) in [
        ("spec.spreadPolicy", !is_default(&spec.spread_policy)),
        ("spec.sortBy", spec.sort_by.is_some()),
        ("spec.scoreRateLimit", spec.score_rate_limit.is_some()),
    ] {
        if set {
            validation.warn(field, IGNORED);
        }
    }
    validation
}

fn check_predicates(spec: &PlacementSpec, validation: &mut ValidationResult) {
    let selectors = spec.predicates.iter().map(|p| &p.required_cluster_selector);
    let expressions = selectors
        .clone()
        .map(|s| s.cel_selector.cel_expressions.len())
        .sum();
    if !check_length(
        spec.predicates.len().max(expressions),
        "spec.predicates",
        validation,
    ) {
        return;
    }
    for (index, selector) in selectors.enumerate() {
        let field = format!("spec.predicates[{index}].requiredClusterSelector");
        selector
            .label_selector
            .check(&format!("{field}.labelSelector"), validation);
        selector
            .claim_selector
            .check(&format!("{field}.claimSelector"), validation);
        for (index, source) in selector.cel_selector.cel_expressions.iter().enumerate() {
            if let Err(error) = expression::compile(source) {
                let field = format!("{field}.celSelector.celExpressions[{index}]");
                validation.error(FieldErrorType::Invalid, field, error.to_string());
            }
        }
    }
}

fn check_tolerations(spec: &PlacementSpec, validation: &mut ValidationResult) {
    check_length(spec.tolerations.len(), "spec.tolerations", validation);
    for (index, toleration) in spec.tolerations.iter().enumerate() {
        let field = |name: &str| format!("spec.tolerations[{index}].{name}");
        let exists = toleration.operator == Some(TolerationOperator::Exists);
        if toleration.key.is_empty() && !exists {
            validation.error(
                FieldErrorType::Invalid,
                field("operator"),
                "must be Exists when the key is empty",
            );
        }
        if exists && !toleration.value.is_empty() {
            validation.error(
                FieldErrorType::Forbidden,
                field("value"),
                "must be empty when the operator is Exists",
            );
        }
    }
}

fn check_prioritizers(spec: &PlacementSpec, validation: &mut ValidationResult) {
    let configurations = &spec.prioritizer_policy.configurations;
    let list = "spec.prioritizerPolicy.configurations";
    check_length(configurations.len(), list, validation);
    for (index, config) in configurations.iter().enumerate() {
        if config
            .weight
            .is_some_and(|weight| !(-10..=10).contains(&weight))
        {
            validation.error(
                FieldErrorType::Invalid,
                format!("{list}[{index}].weight"),
                "must be from -10 to 10",
            );
        }
        let coordinate = &config.score_coordinate;
        let field = format!("{list}[{index}].scoreCoordinate");
        if coordinate.prioritizer().is_none() {
            validation.error(
                FieldErrorType::Required,
                field,
                "needs builtIn, or else addOn and the type AddOn",
            );
        } else if coordinate.built_in.is_some() && coordinate.add_on.is_some() {
            validation.warn(
                field,
                "of builtIn and addOn, only the one that the type names has an effect",
            );
        }
    }
    if !configurations.is_empty() && spec.number_of_clusters.is_none() {
        validation.warn(
            "spec.prioritizerPolicy",
            "has no effect without spec.numberOfClusters",
        );
    }
}

fn check_groups(spec: &PlacementSpec, validation: &mut ValidationResult) {
    let strategy = &spec.decision_strategy.group_strategy;
    let field = "spec.decisionStrategy.groupStrategy";
    if strategy
        .clusters_per_decision_group
        .is_some_and(|size| size.is_set() && size.is_zero())
    {
        validation.error(
            FieldErrorType::Invalid,
            format!("{field}.clustersPerDecisionGroup"),
            "must be more than zero",
        );
    }
    check_length(
        strategy.decision_groups.len(),
        &format!("{field}.decisionGroups"),
        validation,
    );
    for (index, rule) in strategy.decision_groups.iter().enumerate() {
        let field = format!("{field}.decisionGroups[{index}]");
        names::check(
            names::label_value,
            &rule.group_name,
            &format!("{field}.groupName"),
            validation,
        );
        rule.group_cluster_selector
            .check(&format!("{field}.groupClusterSelector"), validation);
    }
}

pub fn validate_set(meta: &ObjectMeta, spec: &ClusterSetSpec) -> ValidationResult {
    let mut validation = ValidationResult::default();
    names::check(
        names::label_value,
        &meta.name,
        "metadata.name",
        &mut validation,
    );
    let selector = &spec.cluster_selector;
    let selector_type = selector.selector_type.unwrap_or_default();
    let field = "spec.clusterSelector.labelSelector";
    match (selector_type, &selector.label_selector) {
        (SetSelectorType::LabelSelector, Some(query)) => query.check(field, &mut validation),
        (SetSelectorType::LabelSelector, None) => {
            validation.warn(field, "is missing, so the set is empty")
        }
        (_, Some(_)) => {
            validation.warn(field, "has no effect unless selectorType is LabelSelector")
        }
        (_, None) => {}
    }
    if !spec.managed_namespaces.is_empty() {
        validation.warn("spec.managedNamespaces", IGNORED);
    }
    let fixed = ClusterSetSpec::built_in(&meta.name).map(|set| set.cluster_selector);
    if fixed.is_some_and(|fixed| {
        fixed.selector_type != Some(selector_type)
            || fixed.label_selector != selector.label_selector
    }) {
        validation.error(
            FieldErrorType::Forbidden,
            "spec.clusterSelector",
            "cannot be changed on a built-in set",
        );
    }
    validation
}

pub fn validate_binding(meta: &ObjectMeta, spec: &BindingSpec) -> ValidationResult {
    let mut validation = ValidationResult::default();
    if spec.cluster_set != meta.name {
        validation.error(
            FieldErrorType::Invalid,
            "spec.clusterSet",
            "must equal metadata.name",
        );
    }
    let settings = &spec.roadstead;
    settings
        .allow
        .validate("spec.roadstead.allow", &mut validation);
    if let Some(executor) = &settings.executor {
        executor.validate("spec.roadstead.executor", &mut validation);
    }
    validation
}

pub fn validate_scores(status: &ScoreStatus) -> ValidationResult {
    let mut validation = ValidationResult::default();
    check_length(status.scores.len(), "status.scores", &mut validation);
    let mut names = BTreeSet::new();
    for (index, score) in status.scores.iter().enumerate() {
        if !names.insert(&score.name) {
            validation.error(
                FieldErrorType::Duplicate,
                format!("status.scores[{index}].name"),
                "is used twice",
            );
        }
        if !(-100..=100).contains(&score.value) {
            validation.error(
                FieldErrorType::Invalid,
                format!("status.scores[{index}].value"),
                "must be from -100 to 100",
            );
        }
    }
    validation
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::planners::placement::fixtures::typed;

    #[test]
    fn fields_that_do_nothing_get_a_warning() {
        let spec = json!({
            "spreadPolicy": {"spreadConstraints": [{"topologyKey": "zone", "topologyKeyType": "Label"}]},
            "sortBy": "Score",
            "prioritizerPolicy": {"configurations": [{"scoreCoordinate": {"builtIn": "Balance"}}]},
        });
        let validation = validate(&ObjectMeta::default(), &typed(spec));
        let fields: Vec<_> = validation
            .warnings
            .iter()
            .filter_map(|w| w.split(':').next())
            .collect();
        assert_eq!(
            fields,
            ["spec.prioritizerPolicy", "spec.spreadPolicy", "spec.sortBy"]
        );
        assert_eq!(validation.errors, []);
    }
}
