//! Validates the four kinds of add-ons. The hub and the command line call it.

use std::collections::BTreeSet;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;

use crate::{
    api::{
        add_on::{
            AddOnSpec, CONFIGS, ClusterAddOnSpec, ConfigRef, ConfigSpec, GROUP, InstallType,
            NAMESPACE, PermissionType, Registration, TEMPLATES, TemplateSpec,
        },
        replica_set::{Period, set_label},
        work::WorkSpec,
    },
    canonical,
    kubernetes::{
        meta::ObjectMeta,
        names,
        validation::{FieldErrorType::*, ValidationResult},
    },
    planners::{
        add_on::{is_variable_name, substitute},
        placement::check_length,
        rollout,
    },
};

const MAX_VALUE_CHARACTERS: usize = 1024;
const MIN_CREDENTIAL_LIFETIME: Period = Period(10);
/// The hub's library for certificates can write a subject's field only this often.
const MAX_SUBJECT_VALUES: usize = 2;

fn check_name(meta: &ObjectMeta, found: &mut ValidationResult) {
    names::check(names::dns_label, &meta.name, "metadata.name", found);
    let longest = 63 - set_label(NAMESPACE, "").len();
    if meta.name.len() > longest {
        found.error(
            TooLong,
            "metadata.name",
            format!("may have at most {longest} characters"),
        );
    }
}

fn check_configs(configs: &[ConfigRef], list: &str, found: &mut ValidationResult) {
    check_length(configs.len(), list, found);
    if configs.iter().filter(|it| it.is_template()).count() > 1 {
        found.error(TooMany, list, "may name only one AddOnTemplate");
    }
    for (index, config) in configs.iter().enumerate() {
        let field = format!("{list}[{index}]");
        if config.resource.is_empty() || config.name.is_empty() {
            found.error(Required, field, "must have a resource and a name");
        } else if config.is_deployment_config() && config.namespace.is_empty() {
            found.error(
                Required,
                field,
                "must give the AddOnDeploymentConfig's namespace",
            );
        } else if config.group.is_empty() && config.resource.starts_with("addon") {
            found.error(Required, field, format!("must have the group {}", GROUP));
        }
    }
}

pub fn validate_add_on(meta: &ObjectMeta, spec: &AddOnSpec) -> ValidationResult {
    let mut result = ValidationResult::default();
    let found = &mut result;
    check_name(meta, found);
    check_length(spec.supported_configs.len(), "spec.supportedConfigs", found);
    check_configs(&spec.default_configs(), "spec.supportedConfigs", found);
    for (index, config) in spec.supported_configs.iter().enumerate() {
        if config.group == GROUP && ![TEMPLATES, CONFIGS].contains(&config.resource.as_str()) {
            let field = format!("spec.supportedConfigs[{index}].resource");
            found.error(Invalid, field, format!("must be {TEMPLATES} or {CONFIGS}"));
        }
    }
    let (strategy, list) = (&spec.install_strategy, "spec.installStrategy.placements");
    if strategy.r#type == InstallType::Manual && !strategy.placements.is_empty() {
        found.warn(list, "has no effect unless the type is Placements");
    }
    // Its replica set has one more entry.
    check_length(strategy.placements.len() + 1, list, found);
    let mut seen = BTreeSet::new();
    for (index, placement) in strategy.placements.iter().enumerate() {
        let field = |name: &str| format!("{list}[{index}].{name}");
        names::check(
            names::dns_label,
            &placement.namespace,
            &field("namespace"),
            found,
        );
        names::check(names::dns_subdomain, &placement.name, &field("name"), found);
        if !seen.insert(placement.key()) {
            found.error(Duplicate, field("name"), "is listed twice");
        }
        check_configs(&placement.configs, &field("configs"), found);
        if let Some(config) = placement.configs.iter().find(|it| !spec.supports(it)) {
            found.warn(
                field("configs"),
                format!("{config} is ignored, since the add-on does not support its kind"),
            );
        }
        rollout::check_strategy(
            &placement.rollout_strategy,
            &field("rolloutStrategy"),
            found,
        );
    }
    rollout::check_strategy(
        &spec.roadstead.rollout_strategy,
        "spec.roadstead.rolloutStrategy",
        found,
    );
    if spec
        .roadstead
        .credential_lifetime
        .is_some_and(|it| it.0 < MIN_CREDENTIAL_LIFETIME.0)
    {
        found.error(
            Invalid,
            "spec.roadstead.credentialLifetime",
            format!("must be at least {MIN_CREDENTIAL_LIFETIME}"),
        );
    }
    result
}

pub fn validate_cluster_add_on(meta: &ObjectMeta, spec: &ClusterAddOnSpec) -> ValidationResult {
    let mut found = ValidationResult::default();
    check_name(meta, &mut found);
    check_configs(&spec.configs, "spec.configs", &mut found);
    check_namespace(&spec.install_namespace, "spec.installNamespace", &mut found);
    found
}

fn check_namespace(namespace: &str, field: &str, found: &mut ValidationResult) {
    if !namespace.is_empty() {
        names::check(names::dns_label, namespace, field, found);
    }
}

pub fn validate_config(spec: &ConfigSpec) -> ValidationResult {
    let mut result = ValidationResult::default();
    let found = &mut result;
    check_namespace(
        &spec.agent_install_namespace,
        "spec.agentInstallNamespace",
        found,
    );
    check_length(spec.registries.len(), "spec.registries", found);
    check_length(
        spec.resource_requirements.len(),
        "spec.resourceRequirements",
        found,
    );
    let mut seen = BTreeSet::new();
    for (index, variable) in spec.customized_variables.iter().enumerate() {
        let field = |name: &str| format!("spec.customizedVariables[{index}].{name}");
        if !is_variable_name(&variable.name) {
            found.error(
                Invalid,
                field("name"),
                "must be letters, digits and _, and not start with a digit",
            );
        } else if !seen.insert(&variable.name) {
            found.error(Duplicate, field("name"), "is listed twice");
        } else if variable.name == "CLUSTER_NAME" {
            found.warn(
                field("name"),
                "is ignored, since CLUSTER_NAME is always the cluster's",
            );
        }
        if variable.value.chars().count() > MAX_VALUE_CHARACTERS {
            found.error(
                TooLong,
                field("value"),
                format!("may have at most {MAX_VALUE_CHARACTERS} characters"),
            );
        }
    }
    for (index, _) in spec
        .registries
        .iter()
        .enumerate()
        .filter(|(_, it)| it.mirror.is_empty())
    {
        found.error(
            Required,
            format!("spec.registries[{index}].mirror"),
            "must not be empty",
        );
    }
    for (index, rule) in spec.resource_requirements.iter().enumerate() {
        let field = |name: &str| format!("spec.resourceRequirements[{index}].{name}");
        if rule.container_id.split(':').count() != 3 {
            found.error(
                Invalid,
                field("containerID"),
                "must be RESOURCE:NAME:CONTAINER, such as deployments:*:*",
            );
        }
        if !rule.resources.is_object() {
            found.error(
                Required,
                field("resources"),
                "must be an object with requests or limits",
            );
        }
    }
    if BASE64_STANDARD
        .decode(&spec.proxy_config.ca_bundle)
        .is_err()
    {
        found.error(
            Invalid,
            "spec.proxyConfig.caBundle",
            "must be PEM in base64",
        );
    }
    result
}

/// Each cluster's rendered work is checked again.
pub fn validate_template(spec: &TemplateSpec) -> ValidationResult {
    let mut found = ValidationResult::default();
    names::check(
        names::dns_label,
        &spec.addon_name,
        "spec.addonName",
        &mut found,
    );
    // Valid in any name, and as base64.
    let mut stand_in = |name: &str| Some(format!("v{:.7}", canonical::digest(name.as_bytes())));
    let mut settings = canonical::to_value(&spec.agent_spec.without_manifests());
    substitute(&mut settings, &mut stand_in);
    let mut work =
        WorkSpec::deserialize(settings).unwrap_or_else(|_| spec.agent_spec.without_manifests());
    work.workload = spec.agent_spec.workload.clone();
    for manifest in work
        .workload
        .manifests
        .iter_mut()
        .filter(|it| it.json().contains("{{"))
    {
        manifest.edit(|it| substitute(it, &mut stand_in));
    }
    found.extend(rollout::check_template_at(&work, "spec.agentSpec"));
    let registration = spec.registration.as_deref().unwrap_or_default();
    check_length(registration.len(), "spec.registration", &mut found);
    let mut seen = BTreeSet::new();
    for (index, entry) in registration.iter().enumerate() {
        let field = format!("spec.registration[{index}]");
        check_registration(entry, &spec.addon_name, &field, &mut found);
        if !seen.insert(entry.signer().map(|it| it.slug())) {
            found.error(
                Duplicate,
                field,
                "repeats an earlier entry's type and signer",
            );
        }
    }
    found
}

fn check_registration(
    entry: &Registration,
    add_on: &str,
    field: &str,
    found: &mut ValidationResult,
) {
    for (index, permission) in entry.permissions().enumerate() {
        let (is_given, block) = match permission.r#type {
            PermissionType::CurrentCluster => {
                (permission.current_cluster.is_some(), "currentCluster")
            }
            PermissionType::SingleNamespace => {
                (permission.single_namespace.is_some(), "singleNamespace")
            }
        };
        if !is_given {
            found.error(
                Required,
                format!("{field}.kubeClient.hubPermissions[{index}].{block}"),
                "is needed for this type",
            );
        }
    }
    if entry.is_kube_client() {
        return;
    }
    let field = format!("{field}.customSigner");
    let Some(signer) = entry.signer() else {
        return found.error(Required, field, "is needed for this type");
    };
    if !signer.signer_name.contains('/')
        || names::dns_subdomain(&signer.secret_name(add_on)).is_err()
    {
        found.error(
            Invalid,
            format!("{field}.signerName"),
            "must be DOMAIN/NAME, in lower case",
        );
    }
    names::check(
        names::dns_subdomain,
        &signer.signing_ca.name,
        &format!("{field}.signingCA.name"),
        found,
    );
    if let Some(subject) = &signer.subject
        && subject.groups.len().max(subject.organization_unit.len()) > MAX_SUBJECT_VALUES
    {
        let detail =
            format!("may have at most {MAX_SUBJECT_VALUES} groups, and as many organization units");
        found.error(TooMany, format!("{field}.subject"), detail);
    }
}
