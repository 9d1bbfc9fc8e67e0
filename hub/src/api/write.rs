//! Serves create, replace, patch and server-side apply: reads the current object, commits the
//! writes that `edit` makes of the request, and responds with the result.

use std::sync::Arc;

use axum::{body::Body, response::Response};
use http::StatusCode;
use roadstead_model::kubernetes::outline::ParsedSize;
use tokio::sync::OnceCell;

use super::{
    ApiError, Call,
    body::{self, RequestBody, run_blocking},
    changed_fields::changed_fields,
    commit::{self, AttemptError},
    edit::{self, Edit},
    memory::{Size, WriteMemory},
    query::FieldValidation,
    render::Renderer,
    response::{self, JSON},
    select::ListItem,
};
use crate::{
    kinds::parse_stored,
    registry::{Error, LAST_APPLIED, LoadedObject, Prepared, StoredTexts},
    store::{self, Record, Write},
};

/// A body can repeat a key millions of times, and each warning takes more memory than the key.
const MAX_DUPLICATES: usize = 10_000;

pub(super) async fn write(call: Arc<Call>, body: Body) -> Result<Response, ApiError> {
    let renderer = Renderer::new(call.clone())?;
    let edit = edit::edit_of(&call)?;
    let received = body::read(&call, body).await?;
    let duplicates = received.repeated_keys.iter().take(MAX_DUPLICATES);
    let duplicates =
        Vec::from_iter(duplicates.map(|line| format!("duplicate field at line {line}")));
    if let (FieldValidation::Strict, Some(first)) = (call.query.validation, duplicates.first()) {
        return Err(ApiError::bad_request(format!(
            "strict decoding error: {first}"
        )));
    }
    let (sent, key, lock) = (Arc::new(received), call.key(), OnceCell::new());
    let committed = commit::retry(&key, || async {
        let outcome = attempt(&call, edit, &sent).await;
        if matches!(outcome, Err(AttemptError::Conflict)) {
            lock.get_or_init(|| call.api.retry_locks.lock(&key)).await;
        }
        outcome
    })
    .await?;
    drop(lock);
    let memory = sent.memory.clone();
    drop(sent);
    respond(&call, &renderer, committed, duplicates, memory).await
}

struct Committed {
    before: Option<Arc<Record>>,
    after: Arc<Record>,
    prepared: Prepared,
}

async fn attempt(
    call: &Arc<Call>,
    edit: Edit,
    sent: &Arc<RequestBody>,
) -> Result<Committed, AttemptError> {
    let before = call.store().view().at(&call.key()).cloned();
    let mut prepared = prepare(call, edit, sent.clone(), before.clone()).await?;
    let writes = std::mem::take(&mut prepared.writes);
    if before.is_none() {
        call.authorize_creation(&prepared.meta.name).await?;
    }
    if !writes.is_empty() {
        let mut key = call.key();
        key.name = prepared.meta.name.as_str().into();
        call.check_protection(&key).await?;
    }
    let written = match call.commit(writes, call.query.dry_run).await {
        // If the name was generated, the next attempt generates another.
        Err(store::Error::Exists(key)) if edit == Edit::Create && !prepared.has_generated_name => {
            let (names, name) = (call.endpoint.kind.names(), key.name.to_string());
            return Err(Error::AlreadyExists { names, name }.into());
        }
        written => written.map_err(AttemptError::of_commit)?,
    };
    let after = written.into_iter().next().or(before.clone());
    Ok(Committed {
        before,
        after: after.ok_or_else(|| call.not_found())?,
        prepared,
    })
}

async fn prepare(
    call: &Arc<Call>,
    edit: Edit,
    sent: Arc<RequestBody>,
    record: Option<Arc<Record>>,
) -> Result<Prepared, ApiError> {
    let (store, status_only) = (call.store(), call.is_for_status_only());
    let current = match record {
        Some(record) => Some((StoredTexts::read(store, &record).await?, record)),
        None if matches!(edit, Edit::Create | Edit::Apply) && !status_only => None,
        None => return Err(call.not_found()),
    };
    let mut stored_size = Size::of_text(current.as_ref().map_or(0, |(texts, _)| texts.bytes()));
    sent.memory
        .reserve(Size::of_text(sent.json.len()), stored_size)?;
    let mut stored_status = None;
    if let Some((_, record)) = current.as_ref().filter(|_| status_only) {
        let json = store.status_json(record).await?;
        stored_status = Some(parse_stored(json.as_deref().unwrap_or("{}"), record)?);
    }
    let author = match call.endpoint.kind.checks_author() {
        true => Some(call.caller.author_rights().await?),
        false => None,
    };
    let (call, mut origin) = (call.clone(), call.origin());
    run_blocking(move || {
        let path = call.endpoint.kind.manifests_path();
        if let Some((texts, _)) = &current {
            stored_size.parsed = texts.parsed_size(path);
            // A server-side apply may compare with it.
            if let Some(applied) = texts.last_applied.as_ref().filter(|_| edit == Edit::Apply) {
                stored_size.parsed = stored_size.parsed + ParsedSize::of(applied.as_bytes(), path);
            }
            sent.memory
                .reserve(Size::of_text(sent.json.len()), stored_size)?;
        }
        let current = current.map(|(texts, record)| LoadedObject::parse(texts, record));
        let current = current.transpose()?;
        let mut prepared = edit::prepare(
            &call,
            edit,
            &sent,
            stored_size,
            current.as_ref(),
            stored_status,
            author.as_ref(),
        )?;
        let after = std::mem::take(&mut prepared.spec_outline);
        if let Some(current) = current.filter(|_| !status_only) {
            if current.spec != prepared.spec {
                origin.summary = changed_fields(current.spec_outline(path)?, &after);
            }
            if let Some(marker) = call.endpoint.kind.halt_marker()
                && current.record.private(marker).is_some()
                && confirms_spec(edit, &current, &prepared)
            {
                clear_halt(&current.record, marker, &mut prepared);
            }
        }
        origin.attach_to(&mut prepared.writes);
        Ok(prepared)
    })
    .await
}

/// Whether the user has stated that the spec is right. A patch of a label or a finalizer does not.
fn confirms_spec(edit: Edit, current: &LoadedObject, prepared: &Prepared) -> bool {
    let [before, after] =
        [&current.meta, &prepared.meta].map(|it| it.annotations.get(LAST_APPLIED));
    matches!(edit, Edit::Replace | Edit::Apply) || current.spec != prepared.spec || before != after
}

/// Lets the object's controller act again. See [`crate::kinds::Kind::HALT_MARKER`].
fn clear_halt(record: &Record, marker: &str, prepared: &mut Prepared) {
    let write = if prepared.writes.is_empty() {
        // A new generation keeps a client that waits for the result from trusting the old status.
        prepared.meta.generation += 1;
        Write::metadata(record, |meta| meta.generation += 1)
    } else {
        prepared.writes.remove(0)
    };
    prepared.writes.insert(0, write.clear_private(marker));
}

async fn respond(
    call: &Call,
    renderer: &Renderer,
    Committed {
        before,
        after,
        prepared,
    }: Committed,
    duplicate_fields: Vec<String>,
    memory: Arc<WriteMemory>,
) -> Result<Response, ApiError> {
    let store = call.store();
    // A dry run used up no revision, and a token that it made would not work.
    let (revision, one_time_status) = match call.query.dry_run {
        true => (before.as_ref().map(|record| record.revision), None),
        false => (Some(after.revision), prepared.one_time_status),
    };
    let status = match one_time_status.or(prepared.status) {
        Some(status) => Some(status),
        None => (store.status_json(&after).await?.as_deref()).map(Arc::from),
    };
    let item = ListItem::current(after.clone(), &store.view());
    let mut loaded = LoadedObject::new(after, prepared.meta, prepared.spec);
    loaded.meta.resource_version = revision.map(|it| it.to_string()).unwrap_or_default();
    let json = renderer.single_from(&item, &loaded, status.as_deref())?;

    let mut warnings = prepared.warnings;
    if call.query.validation == FieldValidation::Warn {
        let unknown = prepared.unknown_fields.iter();
        warnings.extend(unknown.map(|field| format!("unknown field {field:?}")));
        warnings.extend(duplicate_fields);
    }
    let code = match before {
        Some(_) => StatusCode::OK,
        None => StatusCode::CREATED,
    };
    Ok(response::warn(
        response::with_type(code, JSON, memory.into_response(json)),
        warnings,
    ))
}
