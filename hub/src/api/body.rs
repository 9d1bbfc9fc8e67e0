//! Reads and parses a request's body for the handlers, within limits on size, time and memory.

use std::{sync::Arc, time::Duration};

use axum::body::{Body, HttpBody};
use http::{StatusCode, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use roadstead_expr::yaml;
use roadstead_model::{
    kubernetes::outline::{ManifestsPath, Outline, ParsedSize},
    limits::MAX_REQUEST_BODY_BYTES,
};
use serde::de::IgnoredAny;
use tokio::time::timeout;

use super::{
    ApiError, Call,
    memory::{Size, WriteMemory},
    response::JSON,
};

pub(super) const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// What reading YAML may take for each byte, if nothing in it can be folded.
const YAML_BYTES_PER_BYTE: usize = 20;

/// A request's body as JSON text.
pub(super) struct RequestBody {
    /// `null` for an empty body.
    pub json: String,
    /// The lines on which a key repeats an earlier one.
    pub repeated_keys: Vec<usize>,
    pub memory: Arc<WriteMemory>,
}

impl RequestBody {
    pub fn size(&self, path: ManifestsPath) -> Size {
        Size {
            text: self.json.len(),
            parsed: ParsedSize::of(self.json.as_bytes(), path),
        }
    }

    /// Reserve its [`Self::size`] first.
    pub fn parse(&self, path: ManifestsPath) -> Result<Outline, ApiError> {
        Outline::read(&self.json, path, yaml::parse_json).map_err(unreadable)
    }
}

/// The body has been checked as a whole, so this is about one string or number, and quotes neither.
pub(super) fn unreadable(error: serde_json::Error) -> ApiError {
    ApiError::bad_request(format!("cannot read the request body: {error}"))
}

/// The content type without parameters such as `charset`. JSON if the request has none.
pub(super) fn media_type(call: &Call) -> &str {
    let header = call
        .headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    header
        .and_then(|value| value.split(';').next())
        .map_or(JSON, str::trim)
}

pub(super) fn unsupported(call: &Call, supported: &[&str]) -> ApiError {
    let message = format!(
        "the content type {:?} is not one of {}",
        media_type(call),
        supported.join(", ")
    );
    ApiError::unsupported_type(message)
}

/// Reads one JSON or YAML document.
pub(super) async fn read(call: &Call, mut body: Body) -> Result<RequestBody, ApiError> {
    let memory = Arc::new(WriteMemory::new(&call.caller));
    let bytes = match timeout(READ_TIMEOUT, receive(&mut body, &memory)).await {
        Ok(Ok(bytes)) => bytes,
        Ok(Err(error)) => {
            drop(memory);
            discard(body).await;
            return Err(error);
        }
        Err(_) => {
            let message = format!("the request body did not arrive within {READ_TIMEOUT:?}");
            return Err(ApiError::new(
                StatusCode::REQUEST_TIMEOUT,
                "Timeout",
                message,
            ));
        }
    };
    memory.reserve(Size::of_text(bytes.len()), Size::default())?;
    let convert = move || {
        if serde_json::from_slice::<IgnoredAny>(&bytes).is_err() {
            memory.reserve_bytes(YAML_BYTES_PER_BYTE * bytes.len())?;
        }
        let (json, repeated_keys) = to_json(&bytes)?;
        Ok(RequestBody {
            json,
            repeated_keys,
            memory,
        })
    };
    run_blocking(convert).await
}

/// A slow sender holds only the body's own size of the budget.
async fn receive(body: &mut Body, memory: &WriteMemory) -> Result<Vec<u8>, ApiError> {
    let make_room = |bytes: &mut Vec<u8>, length: usize| {
        if length > MAX_REQUEST_BODY_BYTES {
            return Err(ApiError::too_large(format!(
                "the request body is past the limit of {} MiB",
                MAX_REQUEST_BODY_BYTES >> 20
            )));
        }
        if length > bytes.capacity() {
            let capacity = length.max(2 * bytes.capacity()).min(MAX_REQUEST_BODY_BYTES);
            memory.reserve_bytes(capacity)?;
            bytes.reserve_exact(capacity - bytes.len());
        }
        Ok(())
    };
    let mut bytes = Vec::new();
    let declared = body.size_hint().lower();
    make_room(&mut bytes, declared.try_into().unwrap_or(usize::MAX))?;
    while let Some(frame) = body.frame().await {
        let failed =
            |error| ApiError::bad_request(format!("cannot read the request body: {error}"));
        let data = frame.map_err(failed)?.into_data().unwrap_or_default();
        let length = bytes.len() + data.len();
        make_room(&mut bytes, length)?;
        bytes.extend_from_slice(&data);
    }
    Ok(bytes)
}

/// Reads and drops the rest of a body. A client that is disconnected while it is still sending sees
/// a broken pipe, and never the error response.
pub(super) async fn discard(mut body: Body) {
    let drained = async { while let Some(Ok(_)) = body.frame().await {} };
    timeout(Duration::from_secs(2), drained).await.ok();
}

fn to_json(bytes: &[u8]) -> Result<(String, Vec<usize>), ApiError> {
    let mut documents = yaml::read_documents_as_json(bytes).map_err(|error| {
        let message = format!("cannot read the request body: {error}");
        if error.is_too_large() {
            ApiError::too_large(message)
        } else {
            ApiError::bad_request(message)
        }
    })?;
    if let Some(second) = documents.get(1) {
        let message = format!(
            "the request body has a second document at line {}",
            second.line
        );
        return Err(ApiError::bad_request(message));
    }
    Ok(documents
        .pop()
        .map(|document| (document.value, document.repeated_keys))
        .unwrap_or_else(|| ("null".into(), Vec::new())))
}

/// Runs `work` on a blocking thread. Parsing and validating a large work would otherwise delay
/// agents' streams.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|_| Err(ApiError::internal("the request could not be processed")))
}

/// A short JSON body, for the routes that serve no kind.
pub(super) async fn read_small<T: serde::de::DeserializeOwned>(body: Body) -> Result<T, ApiError> {
    const MAX_BYTES: usize = 32 << 10;
    let bytes = tokio::time::timeout(READ_TIMEOUT, axum::body::to_bytes(body, MAX_BYTES)).await;
    let parsed = (bytes.ok().and_then(Result::ok)).and_then(|it| serde_json::from_slice(&it).ok());
    // The parser's own message could quote a secret.
    parsed.ok_or_else(|| ApiError::bad_request("the body is not what this path takes"))
}
