//! Validates each manifest's identity. Its cluster validates the rest.

use std::collections::HashMap;

use serde_json::Value;

use crate::{
    api::work::WorkSpec,
    canonical::RESERVED_KEY,
    kubernetes::{
        builtin,
        helm::Hook,
        manifest::Identity,
        names, secrets,
        validation::{FieldErrorType, ValidationResult},
    },
};

pub(super) fn check(spec: &WorkSpec, validation: &mut ValidationResult) {
    let manifests = &spec.workload.manifests;
    // A batch job creates each object once, and counts each against its quota.
    let is_job = spec.roadstead.job.is_some();
    if manifests.is_empty() {
        validation.error(
            FieldErrorType::Required,
            "spec.workload.manifests",
            "must hold at least one manifest",
        );
    }
    let mut first_with = HashMap::new();
    let reserved_key = format!("\"{RESERVED_KEY}\":");
    for (index, raw) in manifests.iter().enumerate() {
        let manifest = &raw.parse();
        let field = format!("spec.workload.manifests[{index}]");
        let errors_before = validation.errors.len();
        check_identity(manifest, &field, validation);
        if validation.errors.len() > errors_before {
            continue;
        }
        let identity = raw.identity();
        if raw.json().contains(&reserved_key) {
            let detail = format!("{identity} has the key {RESERVED_KEY}, which is reserved");
            validation.error(FieldErrorType::Invalid, &field, detail);
        }
        if secrets::has_hidden_value(manifest) {
            let detail =
                format!("{identity} is a viewer's copy, with its values hidden; use the original");
            validation.error(FieldErrorType::Invalid, &field, detail);
        }
        if let Some((place, fault)) = secrets::malformed_value(manifest) {
            validation.warn(format!("{field}.{place}"), fault);
        }
        let hook = Hook::of(manifest);
        if let Some(why) = hook.as_ref().and_then(|hook| why_never_run(hook, is_job)) {
            validation.warn(&field, format!("{identity} is never created: {why}"));
            continue;
        }
        // As in Helm, a hook may have the name of another manifest.
        if hook.is_some() && !is_job {
            continue;
        }
        // One object can be written in several versions, and with a namespace that is ignored.
        let namespace = if builtin::is_cluster_scoped(identity.group, identity.kind) {
            ""
        } else {
            identity.namespace
        };
        let first = *first_with
            .entry(Identity {
                version: "",
                namespace,
                ..identity
            })
            .or_insert(index);
        if first != index && (is_job || manifests[first] != *raw) {
            let how = if is_job { "" } else { ", with other content" };
            let detail = format!("{identity} is already listed as manifests[{first}]{how}");
            validation.error(FieldErrorType::Duplicate, field, detail);
        }
    }
}

fn why_never_run(hook: &Hook, is_job: bool) -> Option<&'static str> {
    match hook.ever_runs() {
        false if hook.is_argo => Some("Argo CD's SyncFail and Skip are not run"),
        false => Some("test hooks are not run"),
        true if is_job && !hook.runs_on_release() => Some("a batch job runs no delete hooks"),
        true => None,
    }
}

type Rule = fn(&str) -> Result<(), &'static str>;

fn check_identity(manifest: &Value, field: &str, validation: &mut ValidationResult) {
    if !manifest.is_object() {
        return validation.error(
            FieldErrorType::Invalid,
            field,
            "must be a Kubernetes object",
        );
    }
    let identity = Identity::of(manifest);
    if identity.kind.ends_with("List") && manifest["items"].is_array() {
        return validation.error(
            FieldErrorType::Invalid,
            field,
            "is a list: give each of its items as a manifest",
        );
    }
    let metadata = &manifest["metadata"];
    let is_set = |value: &Value| !value.is_null() && value != "";
    // An exported object has both, and the API server then ignores the prefix.
    if is_set(&metadata["generateName"]) && !is_set(&metadata["name"]) {
        let detail = "is not supported, because an object needs a fixed name to be tracked: set metadata.name";
        return validation.error(
            FieldErrorType::Forbidden,
            format!("{field}.metadata.generateName"),
            detail,
        );
    }
    let parts: [(&str, &Value, Rule); 4] = [
        ("apiVersion", &manifest["apiVersion"], api_version),
        ("kind", &manifest["kind"], names::kind_name),
        ("metadata.name", &metadata["name"], path_segment),
        (
            "metadata.namespace",
            &metadata["namespace"],
            names::dns_label,
        ),
    ];
    for (part, value, rule) in parts {
        let field = format!("{field}.{part}");
        if !is_set(value) {
            if part != "metadata.namespace" {
                validation.error(FieldErrorType::Required, field, "must be set");
            }
        } else if let Err(detail) = value
            .as_str()
            .map_or(Err("must be a string: put it in quotes"), rule)
        {
            validation.error(FieldErrorType::Invalid, field, detail);
        }
    }
}

fn api_version(text: &str) -> Result<(), &'static str> {
    let checked = match text.split_once('/') {
        Some((group, version)) => names::dns_subdomain(group).and(names::dns_label(version)),
        None => names::dns_label(text),
    };
    checked.map_err(|_| "must be a version or group/version, such as v1 or apps/v1")
}

/// The one rule that holds for every kind. RBAC's names, for one, may have colons and capitals.
fn path_segment(text: &str) -> Result<(), &'static str> {
    let unusable =
        matches!(text, "." | "..") || text.contains(['/', '%']) || text.contains(char::is_control);
    if unusable {
        Err("must not be '.' or '..', or contain '/', '%' or control characters")
    } else if text.len() > 1024 {
        Err("must be at most 1024 bytes")
    } else {
        Ok(())
    }
}
