//! Validates the per-object settings: `manifestConfigs` and `roadstead.objects`.

use std::collections::HashSet;

use super::{RuleTargets, expressions::check_condition_rules, within_rule_limit};
use crate::{
    api::work::{
        FeedbackRule, FeedbackType, ManifestConfig, ResourceIdentifier, StrategyType,
        UpdateStrategy, WorkSpec,
    },
    health::{feedback, probes},
    ignore_fields,
    kubernetes::validation::{FieldErrorType, ValidationResult},
};
use roadstead_expr::jsonpath::JsonPath;

/// The API server's limit.
const MAX_FIELD_MANAGER_BYTES: usize = 128;

pub(super) fn check(spec: &WorkSpec, targets: &RuleTargets, validation: &mut ValidationResult) {
    for (index, config) in spec.manifest_configs.iter().enumerate() {
        let field = format!("spec.manifestConfigs[{index}]");
        check_identifier(&config.resource_identifier, &field, targets, validation);
        check_feedback(
            &config.feedback_rules,
            &format!("{field}.feedbackRules"),
            validation,
        );
        check_condition_rules(
            &config.condition_rules,
            &format!("{field}.conditionRules"),
            validation,
        );
        warn_of_unknown_status(config, &field, targets, validation);
        if let Some(strategy) = &config.update_strategy {
            check_strategy(strategy, &format!("{field}.updateStrategy"), validation);
        }
    }
    for (index, config) in spec.roadstead.objects.iter().enumerate() {
        let field = format!("spec.roadstead.objects[{index}]");
        check_identifier(&config.resource_identifier, &field, targets, validation);
        if let Some(probe) = &config.probe {
            probes::check_probe(probe, &format!("{field}.probe"), validation);
        }
    }
    check_informational(spec, validation);
}

fn check_identifier(
    identifier: &ResourceIdentifier,
    entry: &str,
    targets: &RuleTargets,
    validation: &mut ValidationResult,
) {
    let field = format!("{entry}.resourceIdentifier");
    let errors_before = validation.errors.len();
    let ResourceIdentifier {
        group,
        resource,
        namespace,
        name,
    } = identifier;
    for (part, text, required) in [
        ("group", group, false),
        ("resource", resource, true),
        ("namespace", namespace, false),
        ("name", name, true),
    ] {
        if required && text.is_empty() {
            validation.error(
                FieldErrorType::Required,
                format!("{field}.{part}"),
                "must be set",
            );
        } else if text.len() > 1024 {
            validation.error(
                FieldErrorType::TooLong,
                format!("{field}.{part}"),
                "must be at most 1024 bytes",
            );
        }
    }
    if validation.errors.len() == errors_before && targets.matching(identifier).next().is_none() {
        validation.warn(field, targets.explain_miss(identifier));
    }
}

fn check_feedback(rules: &[FeedbackRule], field: &str, validation: &mut ValidationResult) {
    let count = rules.iter().map(|rule| rule.json_paths.len().max(1)).sum();
    if !within_rule_limit(count, field, validation) {
        return;
    }
    let mut names = HashSet::new();
    for (index, rule) in rules.iter().enumerate() {
        let field = format!("{field}[{index}].jsonPaths");
        match (rule.r#type, rule.json_paths.is_empty()) {
            (FeedbackType::JsonPaths, true) => {
                validation.warn(&field, "is empty, so the rule reports nothing")
            }
            (FeedbackType::WellKnownStatus, false) => {
                validation.warn(&field, "has no effect unless the rule's type is JSONPaths");
                continue;
            }
            _ => {}
        }
        for (index, path) in rule.json_paths.iter().enumerate() {
            let field = |part| format!("{field}[{index}].{part}");
            if path.name.is_empty() {
                validation.error(FieldErrorType::Required, field("name"), "must be set");
            } else if path.name.len() > 253 {
                validation.error(
                    FieldErrorType::TooLong,
                    field("name"),
                    "must be at most 253 bytes",
                );
            } else if !names.insert(&path.name) {
                validation.error(
                    FieldErrorType::Duplicate,
                    field("name"),
                    format!("{:?} is used twice", path.name),
                );
            }
            if path.path.is_empty() {
                validation.error(FieldErrorType::Required, field("path"), "must be set");
            } else if let Err(error) = JsonPath::parse(&path.path) {
                validation.error(FieldErrorType::Invalid, field("path"), error.to_string());
            }
        }
    }
}

fn warn_of_unknown_status(
    config: &ManifestConfig,
    field: &str,
    targets: &RuleTargets,
    validation: &mut ValidationResult,
) {
    if !config
        .feedback_rules
        .iter()
        .any(|rule| rule.r#type == FeedbackType::WellKnownStatus)
    {
        return;
    }
    let target = targets
        .matching(&config.resource_identifier)
        .next()
        .map(|target| target.identity);
    if let Some(object) =
        target.filter(|found| !feedback::has_well_known_status(found.group, found.kind))
    {
        let detail = format!(
            "kind {} has no well-known status, so this feedback will fail: use JSONPaths",
            object.kind
        );
        validation.warn(format!("{field}.feedbackRules"), detail);
    }
}

fn check_informational(spec: &WorkSpec, validation: &mut ValidationResult) {
    let rules = spec
        .manifest_configs
        .iter()
        .flat_map(|config| &config.feedback_rules);
    let paths = rules
        .flat_map(|rule| &rule.json_paths)
        .map(|path| path.name.as_str());
    let known: HashSet<_> = paths.chain(["*", feedback::WELL_KNOWN]).collect();
    for (index, config) in spec.roadstead.objects.iter().enumerate() {
        let field = format!("spec.roadstead.objects[{index}].informationalFeedback");
        let names = &config.informational_feedback;
        if within_rule_limit(names.len(), &field, validation)
            && let Some(position) = names.iter().position(|name| !known.contains(name.as_str()))
        {
            validation.warn(
                format!("{field}[{position}]"),
                "no feedback path has this name",
            );
        }
    }
}

fn check_strategy(strategy: &UpdateStrategy, field: &str, validation: &mut ValidationResult) {
    let Some(options) = &strategy.server_side_apply else {
        return;
    };
    let field = format!("{field}.serverSideApply");
    if matches!(
        strategy.r#type,
        Some(StrategyType::CreateOnly | StrategyType::ReadOnly)
    ) {
        validation.warn(&field, "has no effect under this strategy");
    }
    if let Some(manager) = &options.field_manager
        && (manager.len() > MAX_FIELD_MANAGER_BYTES || manager.contains(char::is_control))
    {
        let detail =
            format!("must be at most {MAX_FIELD_MANAGER_BYTES} bytes of printable characters");
        validation.error(
            FieldErrorType::Invalid,
            format!("{field}.fieldManager"),
            detail,
        );
    }
    let mut conditions = Vec::new();
    for (index, ignored) in options.ignore_fields.iter().enumerate() {
        let field = format!("{field}.ignoreFields[{index}]");
        let condition = ignored.condition.unwrap_or_default();
        if conditions.contains(&condition) {
            let detail = format!("{condition:?} already has an entry: merge the two");
            return validation.error(
                FieldErrorType::Duplicate,
                format!("{field}.condition"),
                detail,
            );
        }
        conditions.push(condition);
        let count = ignored.json_paths.len()
            + ignored.json_pointers.len()
            + ignored.jq_path_expressions.len();
        if within_rule_limit(count, &field, validation) {
            for error in ignore_fields::check(ignored) {
                let field = format!("{field}.{}[{}]", error.notation, error.index);
                validation.error(FieldErrorType::Invalid, field, error.cause.to_string());
            }
        }
    }
}
