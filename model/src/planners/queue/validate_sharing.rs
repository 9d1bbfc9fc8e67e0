//! Validates the quotas of queues and cohorts, and flavors. The hub and the command line call it.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    api::batch::{CohortSpec, FlavorQuota, FlavorSpec},
    kubernetes::{
        meta::ObjectMeta,
        names,
        validation::{FieldErrorType, ValidationResult},
    },
};

const MAX_FLAVORS: usize = 64;
const MAX_RESOURCES: usize = 64;
/// Admission may try each combination for one job.
const MAX_FLAVOR_COMBINATIONS: usize = 256;
/// A job's status holds a copy of its flavors.
const MAX_FLAVOR_ENTRIES: usize = 16;

pub fn validate_cohort(meta: &ObjectMeta, spec: &CohortSpec) -> ValidationResult {
    let mut found = ValidationResult::default();
    names::check(
        names::dns_subdomain,
        &meta.name,
        "metadata.name",
        &mut found,
    );
    check_member(spec, "spec.parent", &mut found);
    found
}

pub fn validate_flavor(spec: &FlavorSpec) -> ValidationResult {
    let mut found = ValidationResult::default();
    for (key, value) in &spec.node_labels {
        names::check(names::qualified_name, key, "spec.nodeLabels", &mut found);
        names::check(names::label_value, value, "spec.nodeLabels", &mut found);
    }
    for (index, toleration) in spec.tolerations.iter().enumerate() {
        let is_text = |field: &str| toleration[field].is_null() || toleration[field].is_string();
        if !toleration.is_object()
            || !["key", "operator", "value", "effect"]
                .into_iter()
                .all(is_text)
        {
            found.error(
                FieldErrorType::Invalid,
                format!("spec.tolerations[{index}]"),
                "must be a pod's toleration",
            );
        }
    }
    if spec.node_labels.len().max(spec.tolerations.len()) > MAX_FLAVOR_ENTRIES {
        let detail =
            format!("may have at most {MAX_FLAVOR_ENTRIES} node labels, and as many tolerations");
        found.error(FieldErrorType::TooMany, "spec", detail);
    }
    found
}

/// Checks what a queue and a cohort have in common. `parent_field` names the cohort that it is in.
pub(super) fn check_member(member: &CohortSpec, parent_field: &str, found: &mut ValidationResult) {
    if !member.parent.is_empty() {
        names::check(names::dns_subdomain, &member.parent, parent_field, found);
    }
    if member
        .weight
        .is_some_and(|it| !(it == 0.0 || (1e-6..=1e6).contains(&it)))
    {
        found.error(
            FieldErrorType::Invalid,
            "spec.weight",
            "must be 0, or from 0.000001 to 1000000",
        );
    }
    if member.flavors.len() > MAX_FLAVORS {
        return found.error(
            FieldErrorType::TooMany,
            "spec.flavors",
            format!("may have at most {MAX_FLAVORS} entries"),
        );
    }
    for (index, quotas) in member.quotas().iter().enumerate() {
        let field = index
            .checked_sub(1)
            .map_or("spec".into(), |it| format!("spec.flavors[{it}]"));
        check_quotas(quotas, &field, found);
        if member.parent.is_empty()
            && !(quotas.borrowing_limit.is_empty() && quotas.lending_limit.is_empty())
        {
            found.error(
                FieldErrorType::Required,
                parent_field,
                "must be set for a limit on borrowing or lending",
            );
        }
    }
    check_groups(&member.flavors, found);
}

fn check_quotas(quotas: &FlavorQuota, field: &str, found: &mut ValidationResult) {
    let quota_field = format!("{field}.quota");
    if quotas.quota.iter().count() > MAX_RESOURCES {
        return found.error(
            FieldErrorType::TooMany,
            quota_field,
            format!("may list at most {MAX_RESOURCES} resources"),
        );
    }
    for (resource, _) in quotas.quota.iter() {
        names::check(names::qualified_name, resource, &quota_field, found);
        if resource.starts_with("requests.") || resource.starts_with("limits.") {
            let detail =
                format!("{resource} would limit nothing: name the resource alone, as in cpu");
            found.error(FieldErrorType::Invalid, &quota_field, detail);
        }
    }
    for (name, limits) in [
        ("borrowingLimit", &quotas.borrowing_limit),
        ("lendingLimit", &quotas.lending_limit),
    ] {
        for (resource, _) in limits
            .iter()
            .filter(|(resource, _)| !quotas.quota.lists(resource))
        {
            let detail = format!("{resource} must be listed in quota too, if only as 0");
            found.error(FieldErrorType::Invalid, format!("{field}.{name}"), detail);
        }
    }
}

/// A resource must lead to one group of flavors.
fn check_groups(flavors: &[FlavorQuota], found: &mut ValidationResult) {
    let (mut seen, mut groups) = (BTreeSet::new(), BTreeMap::<BTreeSet<_>, usize>::new());
    for (index, flavor) in flavors.iter().enumerate() {
        let field = format!("spec.flavors[{index}]");
        names::check(
            names::dns_subdomain,
            &flavor.name,
            &format!("{field}.name"),
            found,
        );
        let resources: BTreeSet<_> = flavor.quota.iter().map(|(name, _)| name).collect();
        if !seen.insert(&flavor.name) {
            found.error(
                FieldErrorType::Duplicate,
                format!("{field}.name"),
                "is listed twice",
            );
        } else if resources.is_empty() {
            found.error(
                FieldErrorType::Required,
                format!("{field}.quota"),
                "must list a resource",
            );
        } else if groups
            .keys()
            .any(|other| *other != resources && !other.is_disjoint(&resources))
        {
            let detail =
                "must list the same resources as each flavor that it has one in common with";
            found.error(FieldErrorType::Invalid, format!("{field}.quota"), detail);
        }
        *groups.entry(resources).or_default() += 1;
    }
    if groups.into_values().fold(1, usize::saturating_mul) > MAX_FLAVOR_COMBINATIONS {
        let detail = format!("may offer at most {MAX_FLAVOR_COMBINATIONS} combinations");
        found.error(FieldErrorType::TooMany, "spec.flavors", detail);
    }
}
