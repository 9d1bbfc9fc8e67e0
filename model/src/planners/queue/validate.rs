//! Validates wrappers and queues. The hub and the command line call it.

use serde_json::Value;

use super::{render, validate_sharing};
use crate::{
    api::batch::{
        JobRequirements, KIND, Policy, QueueSpec, WrapperSpec, kueue, requirements::MAX_POD_SETS,
    },
    canonical,
    kubernetes::{
        builtin,
        manifest::Identity,
        meta::{ObjectMeta, is_default},
        names,
        validation::{FieldErrorType, ValidationResult},
    },
};

const MAX_PARAMETERS: usize = 100;
const MAX_ITEMS: usize = 256;
/// Bounded because selectors, tolerations and resource names stay in the hub's memory.
const MAX_REQUIREMENTS_BYTES: usize = 64 << 10;

pub fn validate(meta: &ObjectMeta, spec: &WrapperSpec) -> ValidationResult {
    let mut validation = ValidationResult::default();
    check_shape(spec, &mut validation);
    for (index, item) in spec.items().iter().take(MAX_ITEMS).enumerate() {
        check_object(
            item.object(),
            &spec.fields_of(index).1,
            meta,
            &mut validation,
        );
    }
    if !validation.errors.is_empty() {
        return validation;
    }
    warn_of_kueues_keys(meta, spec, &mut validation);
    match JobRequirements::of(spec) {
        Err(error) => validation.errors.push(error),
        Ok(requirements) => {
            check_requirements(&requirements, &mut validation);
            let policy = Policy::of(&requirements, &meta.annotations, &mut validation);
            check_as_work(meta, spec, &policy, &mut validation);
        }
    }
    for (field, is_unset) in [
        ("spec.priorityslope", is_default(&spec.priorityslope)),
        ("spec.managedBy", spec.managed_by.is_empty()),
        ("spec.selector", spec.selector.is_null()),
        ("spec.service", spec.service.is_null()),
        (
            "spec.schedulingSpec.nodeSelector",
            spec.scheduling_spec.node_selector.is_empty(),
        ),
    ] {
        if !is_unset {
            validation.warn(field, "is ignored");
        }
    }
    validation
}

fn warn_of_kueues_keys(meta: &ObjectMeta, spec: &WrapperSpec, validation: &mut ValidationResult) {
    for (section, entries) in [("labels", &meta.labels), ("annotations", &meta.annotations)] {
        for key in entries
            .keys()
            .filter(|key| kueue::is_ignored_on_wrapper(key))
        {
            validation.warn(format_args!("metadata.{section}[{key}]"), "is ignored");
        }
    }
    for (index, item) in spec.items().iter().enumerate() {
        for key in kueue::ignored_keys(item.object(), &|key| meta.labels.contains_key(key)) {
            validation.warn(
                spec.fields_of(index).1,
                format_args!("{key} is ignored here"),
            );
        }
    }
}

fn check_shape(spec: &WrapperSpec, validation: &mut ValidationResult) {
    if !spec.resources.items.is_empty() {
        validation.error(
            FieldErrorType::NotSupported,
            "spec.resources.Items",
            "move these to GenericItems",
        );
    }
    if spec.has_components() && !spec.resources.generic_items.is_empty() {
        validation.error(
            FieldErrorType::Forbidden,
            "spec.components",
            "cannot be used with spec.resources.GenericItems",
        );
    }
    match spec.items().len() {
        0 => validation.error(
            FieldErrorType::Required,
            "spec",
            "must hold an object, in components or resources.GenericItems",
        ),
        1..=MAX_ITEMS => {}
        _ => validation.error(
            FieldErrorType::TooMany,
            "spec",
            format!("may hold at most {MAX_ITEMS} objects"),
        ),
    }
}

fn check_object(
    object: &Value,
    field: &str,
    wrapper: &ObjectMeta,
    validation: &mut ValidationResult,
) {
    if !object.is_object() {
        return validation.error(
            FieldErrorType::Required,
            field,
            "must be a Kubernetes object",
        );
    }
    let Identity {
        group,
        kind,
        namespace,
        name,
        ..
    } = Identity::of(object);
    if builtin::is_cluster_scoped(group, kind) {
        validation.error(
            FieldErrorType::Forbidden,
            field,
            format!("a {kind} is cluster-scoped, and a wrapper holds only namespaced objects"),
        );
    } else if kind == KIND {
        validation.error(
            FieldErrorType::Forbidden,
            field,
            "a wrapper cannot hold another",
        );
    } else if !namespace.is_empty() && namespace != wrapper.namespace {
        let detail = format!(
            "must be the wrapper's own namespace, {}, or be left out",
            wrapper.namespace
        );
        validation.error(
            FieldErrorType::Forbidden,
            format!("{field}.metadata.namespace"),
            detail,
        );
    } else if !name.is_empty() {
        let used = render::object_name(object, "", 0);
        if used != name {
            let detail = format!(
                "is over {} characters, so the Job is named {used}",
                render::MAX_JOB_NAME
            );
            validation.warn(format_args!("{field}.metadata.name"), detail);
        }
    }
}

fn check_requirements(requirements: &JobRequirements, validation: &mut ValidationResult) {
    if requirements.needs.sets.len() > MAX_POD_SETS {
        validation.error(
            FieldErrorType::TooMany,
            "spec",
            format!("may have at most {MAX_POD_SETS} pod sets"),
        );
    } else if canonical::to_bytes(&canonical::to_value(requirements)).len() > MAX_REQUIREMENTS_BYTES
    {
        let detail = format!(
            "its pods' requests, selectors and tolerations may take at most {} KiB",
            MAX_REQUIREMENTS_BYTES >> 10
        );
        validation.error(FieldErrorType::TooLong, "spec", detail);
    }
    let pods = requirements
        .needs
        .sets
        .iter()
        .fold(0, |sum, set| set.count.saturating_add(sum));
    if requirements.scheduling.min_available > pods {
        validation.warn(
            "spec.schedulingSpec.minAvailable",
            format!("is more than the {pods} pods that were found"),
        );
    }
}

/// Validates the work that the job would get, so that its errors are reported at submission, under
/// the wrapper's field names.
fn check_as_work(
    meta: &ObjectMeta,
    spec: &WrapperSpec,
    policy: &Policy,
    validation: &mut ValidationResult,
) {
    let run = render::new_run(&meta.name, &meta.uid, 1, "");
    let errors = match render::work(meta, spec, policy, &QueueSpec::default(), &run) {
        Ok(rendered) => {
            crate::work_validation::validate(&render::metadata(meta, &run), &rendered).errors
        }
        Err(error) => vec![error],
    };
    for mut error in errors {
        let manifest = error
            .field
            .strip_prefix("spec.workload.manifests[")
            .and_then(|rest| {
                let (index, rest) = rest.split_once(']')?;
                Some(spec.fields_of(index.parse().ok()?).1 + rest)
            });
        error.field = manifest.unwrap_or(error.field);
        validation.errors.push(error);
    }
}

pub fn validate_queue(meta: &ObjectMeta, spec: &QueueSpec) -> ValidationResult {
    let mut validation = ValidationResult::default();
    let found = &mut validation;
    // Wrappers name it in a label.
    names::check(names::label_value, &meta.name, "metadata.name", found);
    validate_sharing::check_member(&spec.as_member(), "spec.cohort", found);
    for (index, local) in spec.local_queues.iter().enumerate() {
        let namespace = local.split_once('/').map(|(namespace, _)| namespace);
        if !namespace.is_some_and(|namespace| {
            spec.namespaces
                .iter()
                .any(|it| it == namespace || it == "*")
        }) {
            let detail = "must be NAMESPACE/NAME, with one of spec.namespaces";
            found.error(
                FieldErrorType::Invalid,
                format!("spec.localQueues[{index}]"),
                detail,
            );
        }
    }
    for (index, namespace) in spec
        .namespaces
        .iter()
        .enumerate()
        .filter(|(_, it)| *it != "*")
    {
        names::check(
            names::dns_label,
            namespace,
            &format!("spec.namespaces[{index}]"),
            found,
        );
    }
    if spec.namespaces.is_empty() && meta.name != crate::api::batch::DEFAULT_QUEUE {
        found.warn("spec.namespaces", "is empty, so no job can use this queue");
    }
    let clusters = &spec.clusters;
    clusters
        .label_selector
        .check("spec.clusters.labelSelector", found);
    clusters
        .claim_selector
        .check("spec.clusters.claimSelector", found);
    if !clusters.placement.is_empty() && !clusters.placement.contains('/') {
        found.error(
            FieldErrorType::Invalid,
            "spec.clusters.placement",
            "must be NAMESPACE/NAME",
        );
    }
    if let Some(executor) = &spec.executor {
        executor.validate("spec.executor", found);
    }
    spec.allow.validate("spec.allow", found);
    if !spec.allow.namespaces.is_empty() {
        let detail = "a job holds objects in its own namespace only";
        found.error(FieldErrorType::Forbidden, "spec.allow.namespaces", detail);
    }
    if let Some(provisioning) = &spec.provisioning {
        names::check(
            names::dns_subdomain,
            &provisioning.class_name,
            "spec.provisioning.className",
            found,
        );
        if provisioning.parameters.len() > MAX_PARAMETERS {
            found.error(
                FieldErrorType::TooMany,
                "spec.provisioning.parameters",
                format!("may have at most {MAX_PARAMETERS} entries"),
            );
        }
    }
    let request_deadline = spec
        .provisioning
        .as_ref()
        .and_then(|it| it.deadline_seconds);
    for (field, seconds) in [
        ("spec.startDeadlineSeconds", spec.start_deadline_seconds),
        ("spec.provisioning.deadlineSeconds", request_deadline),
    ] {
        if seconds == Some(0) {
            found.error(FieldErrorType::Invalid, field, "must be at least 1");
        }
    }
    validation
}
