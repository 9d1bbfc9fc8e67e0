//! The errors of requests to the hub.

use http::StatusCode;
use roadstead_model::kubernetes::manifest::{items, text};
use serde_json::Value;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach the hub at {hub}: {cause}")]
    Unreachable { hub: String, cause: String },
    #[error("the hub at {hub} did not answer within {limit}; --request-timeout allows longer")]
    TimedOut { hub: String, limit: String },
    #[error("the hub at {hub} refused the credentials; the token may be wrong, expired or revoked")]
    Unauthorized { hub: String },
    #[error("the server at {hub} does not answer as a Kubernetes-style API does")]
    InvalidResponse { hub: String },
    #[error("cannot make a request: {0}")]
    Request(String),
    /// An object that was to be edited, and is left as it is.
    #[error(transparent)]
    Unreadable(anyhow::Error),
    #[error("{}", .0.message)]
    Refused(ApiStatus),
}

/// A Kubernetes `Status`.
#[derive(Debug)]
pub struct ApiStatus {
    pub code: StatusCode,
    pub message: String,
    /// Each reads `field: detail`.
    pub causes: Vec<String>,
}

impl ApiStatus {
    /// `status` is null when something other than an API server answered, such as a proxy.
    pub(super) fn new(code: StatusCode, status: &Value) -> Self {
        let causes = items(&status["details"]["causes"]).iter().map(|cause| {
            match (text(&cause["field"]), text(&cause["message"])) {
                ("", message) => message.to_owned(),
                (field, message) => format!("{field}: {message}"),
            }
        });
        Self {
            code,
            message: match text(&status["message"]) {
                "" => format!("the hub answered {code}"),
                message => message.to_owned(),
            },
            causes: causes.collect(),
        }
    }
}

impl Error {
    pub fn has_code(&self, code: StatusCode) -> bool {
        matches!(self, Self::Refused(status) if status.code == code)
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::TimedOut { .. } | Self::InvalidResponse { .. } => true,
            Self::Unauthorized { .. } | Self::Request(_) | Self::Unreadable(_) => false,
            Self::Refused(ApiStatus { code, .. }) => {
                code.is_server_error() || matches!(code.as_u16(), 408 | 410 | 429)
            }
        }
    }
}

/// Whether the hub answered 403, for an error that may have another cause, such as unreadable JSON.
pub fn is_forbidden(error: &anyhow::Error) -> bool {
    (error.downcast_ref::<Error>()).is_some_and(|error| error.has_code(StatusCode::FORBIDDEN))
}

/// The innermost error's message. The outer errors of a failed connection name only the layers that
/// it passed through.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
