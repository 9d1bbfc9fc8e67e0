//! Defaults, validation and preconditions for the metadata of every kind. Each of the registry's
//! write paths calls this.

use jiff::Timestamp;
use roadstead_model::kubernetes::{
    meta::ObjectMeta,
    names,
    validation::{FieldErrorType, ValidationResult},
};

use super::{Error, LAST_APPLIED};
use crate::{
    kinds::Names,
    store::{CachedMeta, Record, Revision},
};

/// Kubernetes' limit on annotations. The cache holds all of the metadata, so here the limit covers
/// all of it.
const MAX_METADATA_BYTES: usize = 256 * 1024;
/// Kubernetes' alphabet for generated names, which cannot spell a word.
const SUFFIX_CHARACTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
const MAX_PREFIX_LENGTH: usize = 63 - SUFFIX_LENGTH;

/// Sets the fields that belong to the hub, whatever the writer sent, and checks the rest.
pub(super) fn complete(
    meta: &mut ObjectMeta,
    kind: &Names,
    current: Option<&CachedMeta>,
    now: Timestamp,
    findings: &mut ValidationResult,
) {
    meta.resource_version.clear();
    if !kind.namespaced {
        meta.namespace.clear();
    }
    match current {
        Some(current) => carry_over(meta, &current.to_object_meta(), findings),
        None => initialize(meta, kind, now, findings),
    }
    validate(meta, findings);
}

fn initialize(
    meta: &mut ObjectMeta,
    kind: &Names,
    now: Timestamp,
    findings: &mut ValidationResult,
) {
    if meta.name.is_empty() && !meta.generate_name.is_empty() {
        let suffix = (0..SUFFIX_LENGTH).filter_map(|_| fastrand::choice(SUFFIX_CHARACTERS));
        let prefix = meta.generate_name.chars().take(MAX_PREFIX_LENGTH);
        meta.name = prefix.chain(suffix.map(|byte| char::from(*byte))).collect();
    }
    names::check(names::dns_subdomain, &meta.name, "metadata.name", findings);
    if kind.namespaced {
        names::check(
            names::dns_label,
            &meta.namespace,
            "metadata.namespace",
            findings,
        );
    }
    meta.uid = uuid::Uuid::new_v4().to_string();
    meta.generation = 1;
    meta.creation_timestamp = Some(now);
    meta.deletion_timestamp = None;
    meta.deletion_grace_period_seconds = None;
}

fn carry_over(meta: &mut ObjectMeta, current: &ObjectMeta, findings: &mut ValidationResult) {
    if meta.name != current.name {
        findings.error(
            FieldErrorType::Invalid,
            "metadata.name",
            "cannot be changed",
        );
    }
    if meta.namespace != current.namespace {
        findings.error(
            FieldErrorType::Invalid,
            "metadata.namespace",
            "cannot be changed",
        );
    }
    let adds_finalizer = meta
        .finalizers
        .iter()
        .any(|name| !current.finalizers.contains(name));
    if current.deletion_timestamp.is_some() && adds_finalizer {
        let detail = "none can be added once the object is being deleted";
        findings.error(FieldErrorType::Forbidden, "metadata.finalizers", detail);
    }
    meta.uid = current.uid.clone();
    meta.generation = current.generation;
    meta.creation_timestamp = current.creation_timestamp;
    meta.deletion_timestamp = current.deletion_timestamp;
    meta.deletion_grace_period_seconds = current.deletion_grace_period_seconds;
}

fn validate(meta: &ObjectMeta, findings: &mut ValidationResult) {
    let annotations = meta
        .annotations
        .iter()
        .filter(|(key, _)| *key != LAST_APPLIED);
    let pairs = annotations
        .chain(&meta.labels)
        .map(|(key, value)| key.len() + value.len());
    let owners = meta.owner_references.iter().map(|owner| {
        owner.api_version.len() + owner.kind.len() + owner.name.len() + owner.uid.len()
    });
    let others = meta
        .finalizers
        .iter()
        .chain([&meta.generate_name])
        .map(String::len);
    if pairs.chain(owners).chain(others).sum::<usize>() > MAX_METADATA_BYTES {
        let detail =
            format!("annotations, labels and the rest may take at most {MAX_METADATA_BYTES} bytes");
        return findings.error(FieldErrorType::TooLong, "metadata", detail);
    }
    names::check_labels(&meta.labels, "metadata.labels", findings);
    for key in meta.annotations.keys() {
        names::check(
            names::qualified_name,
            &key.to_lowercase(),
            "metadata.annotations",
            findings,
        );
    }
    for finalizer in &meta.finalizers {
        names::check(
            names::qualified_name,
            finalizer,
            "metadata.finalizers",
            findings,
        );
    }
    for (index, owner) in meta.owner_references.iter().enumerate() {
        let parts = [
            ("apiVersion", &owner.api_version),
            ("kind", &owner.kind),
            ("name", &owner.name),
            ("uid", &owner.uid),
        ];
        for (part, _) in parts.iter().filter(|(_, text)| text.is_empty()) {
            let field = format!("metadata.ownerReferences[{index}].{part}");
            findings.error(FieldErrorType::Required, field, "must not be empty");
        }
    }
}

/// Checks the UID and the resource version that a writer says it read. Empty ones are not checked.
///
/// A version from before a status write still counts as current. The writer cannot overwrite the
/// status, so it cannot undo the change that it missed.
pub(super) fn check_preconditions(
    kind: &Names,
    current: &Record,
    uid: &str,
    resource_version: &str,
) -> Result<(), Error> {
    check_identity(
        kind,
        current,
        uid,
        resource_version,
        current.desired.revision,
    )
}

/// As [`check_preconditions`] for a write to the status, which must have seen the latest version.
pub(super) fn check_status_preconditions(
    kind: &Names,
    current: &Record,
    uid: &str,
    resource_version: &str,
) -> Result<(), Error> {
    check_identity(kind, current, uid, resource_version, current.revision)
}

fn check_identity(
    kind: &Names,
    current: &Record,
    uid: &str,
    resource_version: &str,
    oldest_accepted: Revision,
) -> Result<(), Error> {
    let name = &current.meta().name;
    if !uid.is_empty() && uid != current.meta().uid {
        let how = format!(
            "the request is for UID {uid:?}, and the object has {:?}",
            current.meta().uid
        );
        return Err(Error::modified(kind, name, &how));
    }
    if resource_version.is_empty() {
        return Ok(());
    }
    let seen: Revision = resource_version.parse().map_err(|_| {
        Error::BadRequest(format!(
            "metadata.resourceVersion: {resource_version:?} is not a number"
        ))
    })?;
    if !(oldest_accepted..=current.revision).contains(&seen) {
        let how = "the object has been modified; please apply your changes to the latest version and try again";
        return Err(Error::modified(kind, name, how));
    }
    Ok(())
}
