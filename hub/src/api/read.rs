//! Serves get and list. `select` finds the objects, and `render` formats them.

use std::sync::Arc;

use axum::{body::Body, response::Response};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures::{StreamExt, TryStreamExt, stream};
use http::StatusCode;
use serde_json::{Value, json};

use super::{
    ApiError, Call,
    memory::reserve_response,
    render::{LIST_END, Renderer, wait_for_budget},
    response::{self, JSON},
    select::{ListItem, Selection},
    slow_readers::Reserved,
};
use crate::{
    kinds::to_json,
    store::{Key, Revision},
};

/// A list is sent in pieces of about this size, so that it is never in memory whole.
pub(super) const CHUNK_BYTES: usize = 32 * 1024;

pub(super) async fn get(call: Arc<Call>) -> Result<Response, ApiError> {
    let renderer = Renderer::new(call.clone())?;
    let item = {
        let view = call.store().view();
        view.at(&call.key())
            .filter(|record| call.grant.covers(record))
            .map(|record| ListItem::current(record.clone(), &view))
    };
    let json = renderer
        .single(&item.ok_or_else(|| call.not_found())?)
        .await?;
    Ok(response::with_type(StatusCode::OK, JSON, json.into_body()))
}

/// All the pages of one list show the objects as they were at one revision.
pub(super) async fn list(call: Arc<Call>) -> Result<Response, ApiError> {
    let (renderer, selection) = (Renderer::new(call.clone())?, Selection::new(call.clone())?);
    let latest = call.store().view().revision();
    let (revision, cursor) = match (&call.query.continue_token, call.query.resource_version) {
        (Some(token), _) => read_token(token, selection.start())?,
        (None, Some(asked)) if asked > latest => return Err(ApiError::expired(asked)),
        (None, Some(asked)) if call.query.exact => (asked, selection.start()),
        (None, _) => (latest, selection.start()),
    };
    let page = selection
        .page(revision, cursor, call.query.limit.unwrap_or(usize::MAX))
        .await?;
    let mut metadata = json!({"resourceVersion": revision.to_string()});
    if let Some(last) = page.items.last().filter(|_| page.more) {
        let Key {
            namespace, name, ..
        } = last.record.key();
        metadata["continue"] = BASE64_URL_SAFE_NO_PAD
            .encode(to_json(&(revision, namespace, name)))
            .into();
    }
    let reservation = reserve_response(&call.caller, size_of_val(&*page.items))?;
    let mut response = send_list(renderer, &metadata, page.items);
    (response.extensions_mut()).insert(Reserved(Arc::new(reservation)));
    Ok(response)
}

fn read_token(token: &str, start: Key) -> Result<(Revision, Key), ApiError> {
    let json = BASE64_URL_SAFE_NO_PAD.decode(token).ok();
    let parts =
        json.and_then(|json| serde_json::from_slice::<(Revision, String, String)>(&json).ok());
    let parts = parts
        .filter(|(_, namespace, _)| start.namespace.is_empty() || start.namespace == *namespace);
    let (revision, namespace, name) = parts
        .ok_or_else(|| ApiError::bad_request("continue: this is not a token from this list"))?;
    Ok((
        revision,
        Key {
            namespace: namespace.into(),
            name: name.into(),
            ..start
        },
    ))
}

pub(super) fn send_list(renderer: Renderer, metadata: &Value, items: Vec<ListItem>) -> Response {
    let start = renderer.list_start(metadata);
    let chunks = stream::try_unfold(Some((start, renderer, items.into_iter())), async |state| {
        let Some((mut chunk, renderer, mut items)) = state else {
            return Ok::<_, std::io::Error>(None);
        };
        while let Some(item) = items.next() {
            // The status code has been sent, so the only way to report an error is to abort the
            // body.
            let element = wait_for_budget(|| renderer.element(&item))
                .await
                .map_err(|error| {
                    tracing::warn!(object = %item.record.key(), ?error, "cannot finish a list");
                    std::io::Error::other("cannot finish the list")
                })?;
            let ready = element.append_to(&mut chunk);
            if items.len() > 0 {
                chunk.push(',');
            }
            if let Some(ready) = ready {
                return Ok(Some((Vec::from(ready), Some((chunk, renderer, items)))));
            }
            if chunk.len() >= CHUNK_BYTES {
                return Ok(Some((
                    vec![chunk.into()],
                    Some((String::new(), renderer, items)),
                )));
            }
        }
        Ok(Some((vec![(chunk + LIST_END).into()], None)))
    });
    let chunks = chunks
        .map_ok(|ready| stream::iter(ready).map(Ok::<_, std::io::Error>))
        .try_flatten();
    response::with_type(StatusCode::OK, JSON, Body::from_stream(chunks))
}
