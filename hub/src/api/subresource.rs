//! What a subresource's handler must implement, and how the API calls it.
//!
//! The kinds declare the subresources, and the `subresources` module implements the handlers.

use std::sync::Arc;

use async_trait::async_trait;
use axum::{body::Body, response::Response};
use http::StatusCode;
use roadstead_model::kubernetes::outline::{ManifestsPath, Outline};

use super::{ApiError, Call, body, memory::Size, response};
use crate::{
    auth::{Caller, Grant, Verb},
    kinds,
    registry::{self, StoredTexts},
    store::{Key, Record},
};

#[derive(Clone)]
pub enum SubresourceHandler {
    Get(Arc<dyn GetHandler>),
    Post(Arc<dyn PostHandler>),
}

impl SubresourceHandler {
    /// The one verb that the subresource takes.
    pub(super) fn verb(&self) -> Verb {
        match self {
            Self::Get(_) => Verb::Get,
            Self::Post(_) => Verb::Create,
        }
    }
}

/// An action on an object, asked for by a POST to `.../NAME/SUBRESOURCE`.
#[async_trait]
pub trait PostHandler: Send + Sync {
    /// Where the body has its manifests. Such a handler may also read the stored object's.
    fn manifests_path(&self) -> ManifestsPath {
        None
    }

    /// The object need not exist. Returns the response's JSON.
    async fn post(
        &self,
        caller: &Caller,
        key: Key,
        body: Outline,
    ) -> Result<String, registry::Error>;
}

/// A subresource that is read by a GET of `.../NAME/SUBRESOURCE`.
#[async_trait]
pub trait GetHandler: Send + Sync {
    async fn get(&self, request: GetRequest<'_>) -> Result<Response, ApiError>;
}

/// The object exists, and the caller has the right to get this subresource of it.
pub struct GetRequest<'a> {
    pub caller: &'a Caller,
    pub grant: &'a Grant,
    pub record: Arc<Record>,
    query: &'a str,
}

impl GetRequest<'_> {
    /// The value of a query parameter. As elsewhere in the API, the last one counts and an empty
    /// one is ignored.
    pub fn parameter(&self, name: &str) -> Option<String> {
        form_urlencoded::parse(self.query.as_bytes())
            .filter(|(key, value)| key == name && !value.is_empty())
            .last()
            .map(|(_, value)| value.into_owned())
    }

    pub fn flag(&self, name: &str) -> bool {
        self.parameter(name)
            .is_some_and(|value| super::query::is_true(&value))
    }
}

pub(super) async fn get(
    call: &Call,
    view: &dyn GetHandler,
    query: &str,
) -> Result<Response, ApiError> {
    let record = call.store().view().at(&call.key()).cloned();
    let record = record.filter(|record| call.grant.covers(record));
    let request = GetRequest {
        caller: &call.caller,
        grant: &call.grant,
        record: record.ok_or_else(|| call.not_found())?,
        query,
    };
    view.get(request).await
}

pub(super) async fn post(
    call: &Call,
    declared: &kinds::Subresource,
    action: &dyn PostHandler,
    body: Body,
) -> Result<Response, ApiError> {
    if call.query.dry_run {
        return Err(ApiError::bad_request(format!(
            "{} has no dry run",
            declared.name
        )));
    }
    let (received, path) = (body::read(call, body).await?, action.manifests_path());
    let record = path.and_then(|_| call.store().view().at(&call.key()).cloned());
    let stored = match record {
        Some(record) => Some(StoredTexts::read(call.store(), &record).await?),
        None => None,
    };
    let (memory, stored_path) = (received.memory.clone(), call.endpoint.kind.manifests_path());
    let text = stored.as_ref().map_or(0, |it| it.spec.len());
    memory.reserve(Size::of_text(received.json.len()), Size::of_text(text))?;
    let sent = body::run_blocking(move || {
        let parsed = stored
            .map(|it| it.parsed_size(stored_path))
            .unwrap_or_default();
        (received.memory).reserve(received.size(path), Size { text, parsed })?;
        received.parse(path)
    });
    let outcome = action.post(&call.caller, call.key(), sent.await?).await?;
    if let Some(detail) = declared.audit_detail {
        let outcome = serde_json::from_str(&outcome).map_err(ApiError::internal)?;
        call.audit_action(&detail(&outcome));
    }
    let json = memory.into_response(outcome);
    Ok(response::with_type(StatusCode::OK, response::JSON, json))
}
