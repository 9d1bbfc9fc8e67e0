//! From the body of a create, replace, patch or apply to the writes that carry it out. No I/O.
//!
//! `write` calls this for each attempt. It applies a patch, converts the object from the version
//! that the path names to the stored one, and gives it to the registry to validate.

use http::header::USER_AGENT;
use roadstead_model::kubernetes::manifest::text;
use serde_json::Value;

use super::{
    ApiError, Call,
    body::{self, RequestBody},
    memory::Size,
    patch::apply_json_patch,
    query::FieldValidation,
    response::JSON,
};
use crate::{
    auth::Verb,
    kinds::{AuthorRights, StatusWriter},
    registry::{self, LoadedObject, Prepared, Submission, Writer, ownership::Manager},
};

const YAML: &str = "application/yaml";
pub(super) const PATCH_TYPES: [&str; 3] = [MERGE_PATCH, JSON_PATCH, APPLY_PATCH];
const MERGE_PATCH: &str = "application/merge-patch+json";
const JSON_PATCH: &str = "application/json-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Edit {
    Create,
    Replace,
    MergePatch,
    JsonPatch,
    Apply,
}

pub(super) fn edit_of(call: &Call) -> Result<Edit, ApiError> {
    Ok(match (call.verb, body::media_type(call)) {
        (Verb::Patch, MERGE_PATCH) => Edit::MergePatch,
        (Verb::Patch, JSON_PATCH) => Edit::JsonPatch,
        (Verb::Patch, APPLY_PATCH) if call.query.manager.is_none() => {
            return Err(ApiError::bad_request(
                "fieldManager: a server-side apply must name one",
            ));
        }
        (Verb::Patch, APPLY_PATCH) => Edit::Apply,
        (Verb::Patch, "application/strategic-merge-patch+json") => {
            let message = "the hub takes no strategic merge patch; give kubectl patch --type merge or --type json";
            return Err(ApiError::unsupported_type(message));
        }
        (Verb::Patch, _) => return Err(body::unsupported(call, &PATCH_TYPES)),
        (Verb::Create, JSON | YAML) => Edit::Create,
        (_, JSON | YAML) => Edit::Replace,
        _ => return Err(body::unsupported(call, &[JSON, YAML])),
    })
}

/// `stored_status` is given for a write to the status alone. `stored_size` has been reserved.
pub(super) fn prepare(
    call: &Call,
    edit: Edit,
    sent: &RequestBody,
    stored_size: Size,
    current: Option<&LoadedObject>,
    stored_status: Option<Value>,
    author: Option<&AuthorRights>,
) -> Result<Prepared, ApiError> {
    let kind = &*call.endpoint.kind;
    let live = || {
        let mut live = registry::live_object(kind, current)?;
        if let Some(status) = &stored_status {
            live.value["status"] = status.clone();
        }
        live.value = to_served(call, live.value);
        Ok::<_, ApiError>(live)
    };
    let mut object = match edit {
        Edit::JsonPatch => {
            let reserve = |size| sent.memory.reserve(size, stored_size);
            apply_json_patch(live()?, &sent.json, reserve)?
        }
        _ => {
            sent.memory
                .reserve(sent.size(kind.manifests_path()), stored_size)?;
            sent.parse(kind.manifests_path())?
        }
    };
    if edit == Edit::MergePatch {
        let patch = std::mem::replace(&mut object, live()?);
        object.remember_all(&patch);
        json_patch::merge(&mut object.value, &patch.value);
    }
    object.value = to_stored_object(call, object.value)?;
    let api_version = call.endpoint.version.names.api_version();
    let manager = Manager {
        name: manager_name(call),
        api_version: &api_version,
    };
    let force = call.query.force;
    let submission = Submission {
        kind,
        current,
        object,
        writer: match edit {
            Edit::Apply => Writer::Apply { manager, force },
            _ => Writer::Update(manager),
        },
        author,
        strict: call.query.validation == FieldValidation::Strict,
    };
    Ok(match stored_status {
        Some(stored) => registry::prepare_status(submission, stored)?,
        None => registry::prepare(call.store(), submission)?,
    })
}

/// Kubernetes' default is the client's name, from its User-Agent.
fn manager_name(call: &Call) -> &str {
    let agent = call
        .headers
        .get(USER_AGENT)
        .and_then(|value| value.to_str().ok());
    let client = agent
        .and_then(|agent| agent.split('/').next())
        .filter(|name| (1..=128).contains(&name.len()));
    call.query
        .manager
        .as_deref()
        .or(client)
        .unwrap_or("unknown")
}

fn to_served(call: &Call, mut stored: Value) -> Value {
    let version = call.endpoint.version;
    stored["apiVersion"] = version.names.api_version().into();
    stored["kind"] = version.names.kind.into();
    match version.conversion {
        Some(conversion) => (conversion.from_stored)(stored),
        None => stored,
    }
}

/// Checks that the object is the one that the path names, and fills in what it leaves out.
fn to_stored_object(call: &Call, mut object: Value) -> Result<Value, ApiError> {
    let version = call.endpoint.version;
    let keeps_status = call.is_for_status_only()
        || call.endpoint.kind.status_writer() == StatusWriter::UsersAsSpec;
    let status = object.get("status").filter(|_| keeps_status).cloned();
    registry::drop_server_fields(&mut object)?;
    if let Some(status) = status {
        object["status"] = status;
    }
    if !(object["metadata"].is_object() || object["metadata"].is_null()) {
        return Err(ApiError::bad_request("metadata: must be an object"));
    }
    let agree = |given: &mut Value, field: &str, expected: &str| {
        if given.is_null() || given == "" {
            *given = expected.into();
        }
        match given.as_str() {
            Some(given) if given == expected || expected.is_empty() => Ok(()),
            Some(given) => Err(ApiError::bad_request(format!(
                "{field}: the body has {given:?}, and the path is for {expected:?}"
            ))),
            None => Err(ApiError::bad_request(format!("{field}: must be a string"))),
        }
    };
    agree(
        &mut object["apiVersion"],
        "apiVersion",
        &version.names.api_version(),
    )?;
    agree(&mut object["kind"], "kind", version.names.kind)?;
    agree(
        &mut object["metadata"]["namespace"],
        "metadata.namespace",
        &call.namespace,
    )?;
    agree(&mut object["metadata"]["name"], "metadata.name", &call.name)?;
    let Some(conversion) = version.conversion else {
        return Ok(object);
    };
    let name = text(&object["metadata"]["name"]).to_owned();
    Ok((conversion.to_stored)(object)
        .map_err(|error| registry::invalid(&*call.endpoint.kind, &name, vec![error]))?)
}
