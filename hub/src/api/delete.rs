//! Serves delete and delete-collection. The registry decides what a deletion writes.

use std::sync::Arc;

use axum::{body::Body, response::Response};
use futures::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use roadstead_model::kubernetes::decode::decode;
use serde::Deserialize;
use serde_json::json;

use super::{
    ApiError, Call, body,
    commit::{self, AttemptError},
    error,
    read::send_list,
    render::Renderer,
    response::{self, JSON},
    select::{ListItem, Selection},
};
use crate::{
    kinds::Propagation,
    registry::DeleteOptions,
    store::{Key, Record},
};

/// This many deletes are enough for their commits to share a batch.
const MAX_CONCURRENT_DELETES: usize = 64;

/// Kubernetes' DeleteOptions, and Roadstead's `deleteData`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct DeleteOptionsBody {
    propagation_policy: Option<Propagation>,
    orphan_dependents: bool,
    preconditions: Preconditions,
    dry_run: Vec<DryRun>,
    delete_data: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Preconditions {
    uid: String,
    resource_version: String,
}

#[derive(Deserialize)]
enum DryRun {
    All,
}

struct DeleteRequest {
    options: DeleteOptions,
    dry_run: bool,
}

async fn read_request(call: &Call, body: Body) -> Result<DeleteRequest, ApiError> {
    let body = body::read(call, body).await?;
    body.memory.reserve(body.size(None), Default::default())?;
    let mut value = body.parse(None)?.value;
    let sent: DeleteOptionsBody = match value.is_null() {
        true => DeleteOptionsBody::default(),
        false => {
            decode(&mut value)
                .map_err(|error| ApiError::bad_request(format!("DeleteOptions: {error}")))?
                .typed
        }
    };
    let orphan = sent.orphan_dependents.then_some(Propagation::Orphan);
    Ok(DeleteRequest {
        dry_run: call.query.dry_run || !sent.dry_run.is_empty(),
        options: DeleteOptions {
            delete_data: sent.delete_data,
            uid: sent.preconditions.uid,
            resource_version: sent.preconditions.resource_version,
            propagation: orphan
                .or(sent.propagation_policy)
                .or(call.query.propagation)
                .unwrap_or_default(),
        },
    })
}

/// Responds with the object if finalizers keep it, and with a Status if it is gone.
pub(super) async fn one(call: Arc<Call>, body: Body) -> Result<Response, ApiError> {
    let renderer = Renderer::new(call.clone())?;
    let request = read_request(&call, body).await?;
    let deleted = delete(&call, &call.key(), &request, |_| true).await?;
    let item = deleted.ok_or_else(|| call.not_found())?;
    if item.record.meta().deletion_timestamp.is_some() {
        let (json, warnings) = match renderer.single(&item).await {
            // The object is being deleted, so the request must not look refused.
            Err(error) if error.is_too_many() => {
                let why =
                    "the hub is busy with other large requests, so this shows only the metadata";
                (renderer.without_content(&item).into(), vec![why.into()])
            }
            rendered => (rendered?, Vec::new()),
        };
        let response = response::with_type(StatusCode::OK, JSON, json.into_body());
        return Ok(response::warn(response, warnings));
    }
    let mut details = error::status_details(&call.endpoint.version.names, &call.name);
    details["uid"] = item.record.meta().uid.as_str().into();
    let status = json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "details": details});
    Ok(response::json(StatusCode::OK, &status))
}

pub(super) async fn collection(call: Arc<Call>, body: Body) -> Result<Response, ApiError> {
    let (renderer, selection) = (Renderer::new(call.clone())?, Selection::new(call.clone())?);
    let request = read_request(&call, body).await?;
    if call.query.continue_token.is_some() || call.query.limit.is_some() {
        return Err(ApiError::bad_request(
            "a collection is deleted whole, with no limit or continue",
        ));
    }
    let revision = call.store().view().revision();
    let (call, request, selection) = (&call, &request, &selection);
    let listed = selection.all(revision).await?;
    // All are checked before any is deleted, so that a refusal does not leave the request half
    // done.
    for item in &listed {
        check_deletable(call, &item.record).await?;
    }
    let deletes = stream::iter(listed).map(|listed| async move {
        // An object that has stopped matching since it was listed is not deleted.
        let is_wanted = |record: &Arc<Record>| {
            selection.matches(&ListItem::current(record.clone(), &call.store().view()).row())
        };
        delete(call, listed.record.key(), request, is_wanted).await
    });
    let deleted: Vec<_> = deletes
        .buffered(MAX_CONCURRENT_DELETES)
        .try_collect()
        .await?;
    let metadata = json!({"resourceVersion": revision.to_string()});
    Ok(send_list(
        renderer,
        &metadata,
        deleted.into_iter().flatten().collect(),
    ))
}

async fn check_deletable(call: &Call, record: &Record) -> Result<(), ApiError> {
    call.check_protection(record.key()).await?;
    let kind = &call.endpoint.kind;
    match kind.refuse_user_deletion(record, &call.store().view())? {
        Some(why) => Err(ApiError::bad_request(why)),
        None => Ok(()),
    }
}

/// The object's last state, or `None` if there is no such object.
async fn delete(
    call: &Call,
    key: &Key,
    request: &DeleteRequest,
    is_wanted: impl Fn(&Arc<Record>) -> bool,
) -> Result<Option<ListItem>, ApiError> {
    let store = call.store();
    commit::retry(key, || async {
        let record = store.view().at(key).cloned();
        let Some(record) = record.filter(&is_wanted) else {
            return Ok(None);
        };
        check_deletable(call, &record).await?;
        let mut writes = call
            .api
            .registry
            .prepare_delete(&record, &request.options)?;
        call.origin().attach_to(&mut writes);
        let written = call.commit(writes, request.dry_run).await;
        let written = written.map_err(AttemptError::of_commit)?;
        let last = written.into_iter().next().unwrap_or(record);
        Ok(Some(ListItem::current(last, &store.view())))
    })
    .await
}
