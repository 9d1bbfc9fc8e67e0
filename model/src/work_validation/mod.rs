//! Validates a ManifestWork. The hub, the command line, and the planners that render works call it.

mod expressions;
mod manifests;
mod rules;
mod targets;
#[cfg(test)]
mod tests;

use crate::{
    api::work::{DeleteOption, ExecutorSubject, PropagationPolicy, WorkSpec, condition::COMPLETE},
    kubernetes::{
        meta::ObjectMeta,
        names,
        validation::{FieldErrorType, ValidationResult},
    },
    limits::{MAX_WORK_MANIFESTS, MAX_WORK_SPEC_BYTES},
};
use roadstead_expr::text::json_length;
use targets::RuleTargets;

/// As in Open Cluster Management, so that a work can move there and back.
pub const MAX_NAME_LENGTH: usize = 188;
/// An answer lists at most this many errors and warnings. Warnings are sent as HTTP headers, so
/// they are fewer.
const MAX_ERRORS: usize = 100;
const MAX_WARNINGS: usize = 20;

/// The limit on feedback paths, condition rules or ignored fields in one entry.
const MAX_RULES: usize = 256;

/// Field paths start at the work's root, as in `spec.workload.manifests[2].kind`.
pub fn validate(meta: &ObjectMeta, spec: &WorkSpec) -> ValidationResult {
    let mut validation = ValidationResult::default();
    if meta.name.len() > MAX_NAME_LENGTH {
        let detail = format!("must be at most {MAX_NAME_LENGTH} characters");
        validation.error(FieldErrorType::TooLong, "metadata.name", detail);
    }
    if !within_limits(spec, &mut validation) || !expressions::within_limits(spec, &mut validation) {
        return validation;
    }
    manifests::check(spec, &mut validation);
    let targets = RuleTargets::new(&spec.workload.manifests);
    rules::check(spec, &targets, &mut validation);
    if let Some(option) = &spec.delete_option {
        check_delete_option(option, spec, &targets, &mut validation);
    }
    if let Some(executor) = &spec.executor {
        check_executor(&executor.subject, &mut validation);
    }
    if let Some(namespace) = &spec.roadstead.create_namespace {
        names::check(
            names::dns_label,
            namespace,
            "spec.roadstead.createNamespace",
            &mut validation,
        );
    }

    validation.errors.truncate(MAX_ERRORS);
    let surplus = validation.warnings.len().saturating_sub(MAX_WARNINGS);
    if surplus > 0 {
        validation.warnings.truncate(MAX_WARNINGS);
        validation.warn("spec", format!("{surplus} more warnings are not shown"));
    }
    validation
}

fn within_limits(spec: &WorkSpec, validation: &mut ValidationResult) -> bool {
    let selected = spec
        .delete_option
        .as_ref()
        .and_then(|option| option.selectively_orphans.as_ref());
    let lists = [
        ("spec.workload.manifests", spec.workload.manifests.len()),
        ("spec.manifestConfigs", spec.manifest_configs.len()),
        ("spec.roadstead.objects", spec.roadstead.objects.len()),
        (
            ORPHANING_RULES,
            selected.map_or(0, |selected| selected.orphaning_rules.len()),
        ),
    ];
    let too_long = lists
        .into_iter()
        .find(|(_, length)| *length > MAX_WORK_MANIFESTS);
    if let Some((field, length)) = too_long {
        let detail = format!("has {length} entries, over the limit of {MAX_WORK_MANIFESTS}");
        validation.error(FieldErrorType::TooMany, field, detail);
        return false;
    }
    let manifests = spec.workload.manifests.iter();
    let with_commas: usize = manifests.map(|it| it.json().len() + 1).sum();
    let size = json_length(&spec.without_manifests()) + with_commas.saturating_sub(1);
    if size > MAX_WORK_SPEC_BYTES {
        let detail = format!(
            "is {size} bytes as JSON, over the limit of {} MiB",
            MAX_WORK_SPEC_BYTES >> 20
        );
        validation.error(FieldErrorType::TooLong, "spec", detail);
    }
    size <= MAX_WORK_SPEC_BYTES
}

const ORPHANING_RULES: &str = "spec.deleteOption.selectivelyOrphans.orphaningRules";

fn check_delete_option(
    option: &DeleteOption,
    spec: &WorkSpec,
    targets: &RuleTargets,
    validation: &mut ValidationResult,
) {
    let rules = option
        .selectively_orphans
        .as_ref()
        .map_or(&[][..], |selected| &selected.orphaning_rules);
    match option.propagation_policy.unwrap_or_default() {
        PropagationPolicy::SelectivelyOrphan if rules.is_empty() => {
            validation.warn(ORPHANING_RULES, "there are no rules, so every object is deleted with the work");
        }
        PropagationPolicy::Foreground if !rules.is_empty() => validation.warn(
            ORPHANING_RULES,
            "has no effect unless propagationPolicy is SelectivelyOrphan: these objects are deleted with the work",
        ),
        _ => {}
    }
    for (index, rule) in rules.iter().enumerate() {
        let field = format!("{ORPHANING_RULES}[{index}]");
        if rule.name.contains('*') || rule.namespace.contains('*') {
            validation.warn(
                field,
                "orphaning rules have no wildcards, so this one keeps nothing",
            );
        } else if targets.matching(rule).next().is_none() {
            validation.warn(
                field,
                format!("{}, so it keeps none of them", targets.explain_miss(rule)),
            );
        }
    }
    let mut condition_rules = spec
        .manifest_configs
        .iter()
        .flat_map(|config| &config.condition_rules);
    if option.ttl_seconds_after_finished.is_some()
        && !condition_rules.any(|rule| rule.condition == COMPLETE)
    {
        validation.warn(
            "spec.deleteOption.ttlSecondsAfterFinished",
            "has no effect without a condition rule for Complete",
        );
    }
}

fn check_executor(subject: &ExecutorSubject, validation: &mut ValidationResult) {
    const FIELD: &str = "spec.executor.subject.serviceAccount";
    let Some(account) = &subject.service_account else {
        return validation.error(
            FieldErrorType::Required,
            FIELD,
            "must name a ServiceAccount",
        );
    };
    for (part, text) in [("namespace", &account.namespace), ("name", &account.name)] {
        names::check(
            names::dns_subdomain,
            text,
            &format!("{FIELD}.{part}"),
            validation,
        );
    }
}

fn within_rule_limit(count: usize, field: &str, validation: &mut ValidationResult) -> bool {
    if count > MAX_RULES {
        validation.error(
            FieldErrorType::TooMany,
            field,
            format!("has {count} entries, over the limit of {MAX_RULES}"),
        );
    }
    count <= MAX_RULES
}
