//! Turns a user's write to the `status` subresource into the write that stores it. No I/O.
//!
//! The API calls this for kinds with [`crate::kinds::StatusWriter::Users`]. The request's metadata
//! and spec are ignored, so the generation stays the same.

use std::sync::Arc;

use roadstead_model::kubernetes::{
    manifest::text,
    validation::{FieldError, FieldErrorType},
};
use serde_json::{Value, json};

use super::{
    Error, Prepared, Submission, Writer, invalid, metadata, not_found, ownership, prepare::prune,
};
use crate::{
    kinds::{parse_stored, to_json},
    store::Record,
    system::clock,
};

/// In private data: the `managedFields` entries for the status. In the metadata they would make
/// each status write a write to the desired state too.
const STATUS_MANAGERS: &str = "statusManagers";
/// The status and its managers are held in memory.
const MAX_STATUS_BYTES: usize = 256 * 1024;

/// `stored` is the current object's stored status, or an empty object.
pub fn prepare_status(mut submission: Submission, stored: Value) -> Result<Prepared, Error> {
    let kind = submission.kind;
    let given = |field| text(&submission.object.value["metadata"][field]);
    let current = (submission.current).ok_or_else(|| not_found(kind.names(), given("name")))?;
    let record = &*current.record;
    let name = &record.key().name;
    let (uid, version) = (given("uid"), given("resourceVersion"));
    metadata::check_status_preconditions(kind.names(), record, uid, version)?;

    let mut sent = json!({"status": submission.object.value["status"].take()});
    let unknown_fields = prune(kind, name, &mut sent, submission.strict)?;
    let live = json!({"metadata": {"managedFields": managers_of(record)?}, "status": stored});
    let mut after = merge(&live, sent, submission.writer)?;
    if after["status"].is_null() {
        after["status"] = json!({});
    }

    let admitted = kind.admit_status(
        record,
        &live["status"],
        &mut after["status"],
        submission.author,
    );
    let (write, mut findings) = admitted.map_err(|error| invalid(kind, name, vec![error]))?;
    let status = to_json(&after["status"]);
    let managers = to_json(&after["metadata"]["managedFields"]);
    if status.len() + managers.len() > MAX_STATUS_BYTES {
        findings.errors.push(FieldError {
            field: "status".into(),
            fault: FieldErrorType::TooLong,
            detail: format!("may take at most {MAX_STATUS_BYTES} bytes, with its field managers"),
        });
    }
    if !findings.errors.is_empty() {
        return Err(invalid(kind, name, findings.errors));
    }
    let write = write.set_private(STATUS_MANAGERS, managers);
    Ok(Prepared {
        writes: Vec::from_iter((after != live).then(|| write.if_unchanged(record))),
        meta: current.meta.clone(),
        spec: current.spec.clone(),
        status: Some(Arc::from(status)),
        spec_outline: Default::default(),
        has_generated_name: false,
        one_time_status: None,
        warnings: findings.warnings,
        unknown_fields,
    })
}

fn managers_of(record: &Record) -> Result<Value, Error> {
    let json = record.private(STATUS_MANAGERS).unwrap_or("[]");
    Ok(parse_stored(json, record)?)
}

/// The status and its managers after the write.
fn merge(live: &Value, mut sent: Value, writer: Writer) -> Result<Value, Error> {
    let now = clock::now();
    sent["metadata"]["managedFields"] = match writer {
        Writer::Apply { manager, force } => {
            let merged = ownership::apply(live.clone().into(), &sent.into(), manager, force, now);
            return Ok(merged.map_err(Error::Owned)?.value);
        }
        Writer::Update(manager) => ownership::after_update(live, &sent, manager, now).into(),
        Writer::Hub => live["metadata"]["managedFields"].clone(),
    };
    Ok(sent)
}
