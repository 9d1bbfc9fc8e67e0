//! A failed request as a Kubernetes `Status` object.
//!
//! This is the one place where the hub's errors get their HTTP status codes. Handlers convert them
//! with `?`.

use axum::response::{IntoResponse, Response};
use http::{
    HeaderValue, StatusCode,
    header::{RETRY_AFTER, WWW_AUTHENTICATE},
};
use roadstead_expr::text::truncate;
use roadstead_model::{api::diagnostics::DiagnosticError, kubernetes::validation::FieldErrorType};
use serde_json::{Value, json};

use super::response::json;
use crate::{
    auth::{AccessRevoked, Denied, OverBudget, Unauthenticated},
    kinds::Names,
    registry, store,
};

/// A message may quote a name or a field, and those can be of any length.
const MAX_MESSAGE_BYTES: usize = 32 * 1024;

#[derive(Debug)]
pub struct ApiError {
    code: StatusCode,
    reason: &'static str,
    message: String,
    details: Value,
}

impl ApiError {
    pub fn new(code: StatusCode, reason: &'static str, message: impl ToString) -> Self {
        let mut message = message.to_string();
        truncate(&mut message, MAX_MESSAGE_BYTES);
        Self {
            code,
            reason,
            message,
            details: json!({}),
        }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    pub fn not_allowed(message: impl ToString) -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message)
    }

    pub fn too_large(message: impl ToString) -> Self {
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "RequestEntityTooLarge",
            message,
        )
    }

    pub fn unsupported_type(message: impl ToString) -> Self {
        Self::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "UnsupportedMediaType",
            message,
        )
    }

    pub fn too_many(message: impl ToString) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "InternalError", message)
    }

    pub(super) fn no_such_path() -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            "NotFound",
            "the server could not find the requested resource",
        )
    }

    /// Clients answer this by listing again.
    pub(super) fn expired(revision: store::Revision) -> Self {
        let message =
            format!("resource version {revision} is too old, or not from this hub; list again");
        Self::new(StatusCode::GONE, "Expired", message)
    }

    pub(super) fn is_too_many(&self) -> bool {
        self.code == StatusCode::TOO_MANY_REQUESTS
    }

    pub fn status(&self) -> Value {
        json!({
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": self.message,
            "reason": self.reason,
            "details": self.details,
            "code": self.code.as_u16(),
        })
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = json(self.code, &self.status());
        let header = match self.code {
            StatusCode::UNAUTHORIZED => {
                Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
            }
            StatusCode::TOO_MANY_REQUESTS => Some((RETRY_AFTER, HeaderValue::from_static("1"))),
            _ => None,
        };
        response.headers_mut().extend(header);
        response
    }
}

impl From<Unauthenticated> for ApiError {
    fn from(error: Unauthenticated) -> Self {
        match error {
            Unauthenticated::Throttled => Self::too_many(error),
            Unauthenticated::ProviderUnavailable(_) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", error)
            }
            Unauthenticated::NoProvider => Self::bad_request(error),
            Unauthenticated::Impersonation => Self::new(StatusCode::FORBIDDEN, "Forbidden", error),
            _ => Self::new(StatusCode::UNAUTHORIZED, "Unauthorized", error),
        }
    }
}

impl From<OverBudget> for ApiError {
    fn from(error: OverBudget) -> Self {
        Self::too_many(error)
    }
}

impl From<AccessRevoked> for ApiError {
    fn from(revoked: AccessRevoked) -> Self {
        match revoked {
            AccessRevoked::ScopeChanged | AccessRevoked::GrantChanged => {
                Self::new(StatusCode::GONE, "Expired", revoked)
            }
            _ => Unauthenticated::Invalid(revoked).into(),
        }
    }
}

impl From<Denied> for ApiError {
    fn from(error: Denied) -> Self {
        match error {
            Denied::Forbidden { .. } => Self::new(StatusCode::FORBIDDEN, "Forbidden", error),
            Denied::Undecided(_) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", error)
            }
        }
    }
}

impl From<store::Error> for ApiError {
    fn from(error: store::Error) -> Self {
        use store::Error::*;
        match error {
            Exists(_) | Missing(_) | Changed(_) => {
                Self::new(StatusCode::CONFLICT, "Conflict", error)
            }
            Compacted => Self::new(StatusCode::GONE, "Expired", error),
            Timeout => Self::new(StatusCode::GATEWAY_TIMEOUT, "Timeout", error),
            Closed | Fenced(_) | Unavailable(_) | Rewound(_) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", error)
            }
            Full => Self::new(
                StatusCode::INSUFFICIENT_STORAGE,
                "InsufficientStorage",
                error,
            ),
            NewerFormat { .. } | BadUrl(_) | Damaged(_) | Database(_) | Key(_) => {
                Self::internal(error)
            }
        }
    }
}

/// An agent may have chosen the code, so only the codes that a refusal can have are passed on.
impl From<DiagnosticError> for ApiError {
    fn from(refusal: DiagnosticError) -> Self {
        let (code, reason) = match refusal.code {
            400 | 413 | 422 => return Self::bad_request(refusal),
            403 => (StatusCode::FORBIDDEN, "Forbidden"),
            404 => (StatusCode::NOT_FOUND, "NotFound"),
            409 => (StatusCode::CONFLICT, "Conflict"),
            429 => return Self::too_many(refusal),
            501 => (StatusCode::NOT_IMPLEMENTED, "NotImplemented"),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable"),
        };
        Self::new(code, reason, refusal)
    }
}

impl From<registry::Error> for ApiError {
    fn from(error: registry::Error) -> Self {
        use registry::Error::*;
        let (code, reason, details) = match &error {
            Store(cause) => return cause.clone().into(),
            Refused(refusal) => return refusal.clone().into(),
            BadRequest(_) => return Self::bad_request(error),
            TooLarge(_) => return Self::too_large(error),
            Forbidden(_) => (StatusCode::FORBIDDEN, "Forbidden", json!({})),
            Unavailable(_) => (
                StatusCode::SERVICE_UNAVAILABLE,
                "ServiceUnavailable",
                json!({}),
            ),
            Conflict(_) => (StatusCode::CONFLICT, "Conflict", json!({})),
            NotFound { names, name } => (
                StatusCode::NOT_FOUND,
                "NotFound",
                status_details(names, name),
            ),
            AlreadyExists { names, name } => (
                StatusCode::CONFLICT,
                "AlreadyExists",
                status_details(names, name),
            ),
            Owned(fields) => {
                let causes = fields.iter().map(|owned| {
                    let message = format!("conflict with {:?}", owned.manager);
                    json!({"reason": "FieldManagerConflict", "message": message, "field": owned.field})
                });
                (
                    StatusCode::CONFLICT,
                    "Conflict",
                    json!({"causes": Value::from_iter(causes)}),
                )
            }
            Invalid {
                names,
                name,
                errors,
            } => {
                let causes = errors.iter().map(|error| {
                    json!({"reason": cause_type(error.fault), "message": error.detail, "field": error.field})
                });
                let causes = Value::from_iter(causes);
                let details = json!({"name": name, "group": names.group, "kind": names.kind, "causes": causes});
                (StatusCode::UNPROCESSABLE_ENTITY, "Invalid", details)
            }
        };
        Self {
            details,
            ..Self::new(code, reason, error)
        }
    }
}

/// Kubernetes puts the resource, not the kind, under `kind` here.
pub(super) fn status_details(names: &Names, name: &str) -> Value {
    json!({"name": name, "group": names.group, "kind": names.resource})
}

fn cause_type(fault: FieldErrorType) -> &'static str {
    match fault {
        FieldErrorType::Required => "FieldValueRequired",
        FieldErrorType::Invalid => "FieldValueInvalid",
        FieldErrorType::Duplicate => "FieldValueDuplicate",
        FieldErrorType::NotSupported => "FieldValueNotSupported",
        FieldErrorType::Forbidden => "FieldValueForbidden",
        FieldErrorType::TooLong => "FieldValueTooLong",
        FieldErrorType::TooMany => "FieldValueTooMany",
    }
}
