//! Encodes the client's request bodies, and decodes its responses and watch events.

use std::error::Error;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use kube::client::Body;
use roadstead_model::{canonical, kubernetes::manifest::text};
use serde_json::Value;

use crate::kubernetes::{ApiError, Change, Changes};

pub async fn read_all(body: Body) -> Result<Bytes, ApiError> {
    Ok(body.collect().await.map_err(transport)?.to_bytes())
}

/// `None` if the body is longer, in which case the rest is not read.
pub async fn read_at_most(mut body: Body, most: usize) -> Result<Option<Vec<u8>>, ApiError> {
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        if let Some(data) = frame.map_err(transport)?.data_ref() {
            if bytes.len() + data.len() > most {
                return Ok(None);
            }
            bytes.extend_from_slice(data);
        }
    }
    Ok(Some(bytes))
}

pub fn watch_events(body: Body) -> Changes {
    let lines = Lines {
        body,
        unread: bytes::BytesMut::new(),
    };
    let changes = stream::try_unfold(lines, |mut lines| async move {
        match lines.next().await? {
            Some(line) => Ok(Some((change(parse_object(&line)?)?, lines))),
            None => Ok(None),
        }
    });
    changes.boxed()
}

/// A watch's body, one event to a line.
struct Lines {
    body: Body,
    unread: bytes::BytesMut,
}

impl Lines {
    async fn next(&mut self) -> Result<Option<bytes::BytesMut>, ApiError> {
        let mut searched = 0;
        loop {
            if let Some(end) = self.unread[searched..]
                .iter()
                .position(|byte| *byte == b'\n')
            {
                let line = self.unread.split_to(searched + end + 1);
                // Otherwise an idle watch would keep room for the largest object that it has seen.
                if self.unread.is_empty() {
                    self.unread = bytes::BytesMut::new();
                }
                return Ok(Some(line));
            }
            searched = self.unread.len();
            let Some(frame) = self.body.frame().await else {
                return Ok(None);
            };
            if let Some(data) = frame.map_err(transport)?.data_ref() {
                self.unread.extend_from_slice(data);
            }
        }
    }
}

fn change(mut event: Value) -> Result<Change, ApiError> {
    let object = event["object"].take();
    match text(&event["type"]) {
        "ADDED" | "MODIFIED" => Ok(Change::Present(object)),
        "DELETED" => Ok(Change::Gone(object)),
        "BOOKMARK" => Ok(Change::Bookmark(object)),
        _ => {
            let code = object["code"]
                .as_u64()
                .and_then(|code| code.try_into().ok());
            Err(ApiError::refused(code.unwrap_or(500), &object))
        }
    }
}

pub fn parse_object(bytes: &[u8]) -> Result<Value, ApiError> {
    match canonical::from_slice(bytes) {
        Ok(object @ Value::Object(_)) => Ok(object),
        _ => Err(ApiError::Transport(
            "its answer is not a JSON object".into(),
        )),
    }
}

/// The server reads an apply as YAML, which refuses or folds some characters that JSON leaves bare.
pub fn wire_json(body: &Value) -> Vec<u8> {
    let json = body.to_string();
    let is_unsafe_in_yaml = |c: char| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    if !json.contains(is_unsafe_in_yaml) {
        return json.into_bytes();
    }
    let escape = |c: char| {
        if is_unsafe_in_yaml(c) {
            format!("\\u{:04x}", u32::from(c))
        } else {
            c.to_string()
        }
    };
    json.chars().map(escape).collect::<String>().into_bytes()
}

pub fn transport(error: impl Error) -> ApiError {
    let mut root: &dyn Error = &error;
    while let Some(source) = root.source() {
        root = source;
    }
    ApiError::Transport(root.to_string())
}
