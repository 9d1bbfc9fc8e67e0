//! The HTTP handlers of `log` and `warnings`: they parse the query and encode the response.

use std::{convert::Infallible, sync::Arc};

use async_trait::async_trait;
use axum::{
    Json,
    body::Body,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use http::header::CONTENT_TYPE;
use roadstead_model::{api::diagnostics::LogOptions, kubernetes::names};

use super::{Diagnostics, find_work};
use crate::{
    api::{ApiError, GetHandler, GetRequest},
    controllers::FailureLog,
    kinds::{FindWork, Kind, Wrappers, to_json},
};

const JSON_LINES: &str = "application/jsonl";
const RECORDS_PER_CHUNK: usize = 64;

pub struct LogHandler(pub Arc<Diagnostics>, pub FindWork);

#[async_trait]
impl GetHandler for LogHandler {
    async fn get(&self, request: GetRequest<'_>) -> Result<Response, ApiError> {
        let options = LogOptions {
            pod: name(&request, "pod")?,
            container: name(&request, "container")?,
            follow: request.flag("follow"),
            previous: request.flag("previous"),
            tail_lines: tail_lines(&request)?,
        };
        let cluster = name(&request, "cluster")?;
        let Self(diagnostics, finder) = self;
        let work = find_work(*finder, &request.record, &cluster, &diagnostics.store);
        // A job whose objects have been removed has only the lines that were kept.
        let has_only_kept_lines = work.is_err()
            && request.record.key().resource == Wrappers::RESOURCE
            && FailureLog::kept_in(&request.record).is_some();
        let records = match request.flag("failure") || has_only_kept_lines {
            true => stream::iter(super::failure_log(&request)?).boxed(),
            false => diagnostics.log(&request, &*work?, options).await?,
        };
        let chunks = records.ready_chunks(RECORDS_PER_CHUNK).map(|records| {
            let lines = records.iter().map(|record| to_json(record) + "\n");
            Ok::<String, Infallible>(lines.collect())
        });
        Ok(([(CONTENT_TYPE, JSON_LINES)], Body::from_stream(chunks)).into_response())
    }
}

pub struct WarningsHandler(pub Arc<Diagnostics>, pub FindWork);

#[async_trait]
impl GetHandler for WarningsHandler {
    async fn get(&self, request: GetRequest<'_>) -> Result<Response, ApiError> {
        let cluster = name(&request, "cluster")?;
        let Self(diagnostics, finder) = self;
        let work = find_work(*finder, &request.record, &cluster, &diagnostics.store)?;
        let warnings = diagnostics.warnings(&work).await?;
        Ok(Json(warnings).into_response())
    }
}

/// A query parameter that must be a Kubernetes name. It is empty if the parameter is absent.
fn name(request: &GetRequest, parameter: &str) -> Result<String, ApiError> {
    let Some(name) = request.parameter(parameter) else {
        return Ok(String::new());
    };
    names::dns_subdomain(&name)
        .map_err(|why| ApiError::bad_request(format!("{parameter}: {why}")))?;
    Ok(name)
}

fn tail_lines(request: &GetRequest) -> Result<Option<u64>, ApiError> {
    let parsed = request.parameter("tailLines").map(|text| text.parse());
    parsed
        .transpose()
        .map_err(|_| ApiError::bad_request("tailLines: must be a whole number of 0 or more"))
}
