//! The error of every call to the cluster, and how to describe it without revealing a Secret's
//! content.

use std::{fmt, time::Duration};

use roadstead_model::kubernetes::manifest::{items, text};
use serde_json::Value;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ApiError {
    Refused(Box<ErrorStatus>),
    /// The call may still have taken effect.
    TimedOut,
    /// The call may still have taken effect.
    Transport(String),
}

/// A Kubernetes `Status`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ErrorStatus {
    code: u16,
    reason: String,
    message: String,
    /// The object that the answer is about. Empty when the path itself is unknown.
    subject: String,
    causes: Vec<StatusCause>,
    retry_after: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct StatusCause {
    reason: String,
    field: String,
    message: String,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UnreachableWebhook {
    pub name: Box<str>,
    /// It answered with a certificate that its `caBundle` does not cover.
    pub is_untrusted: bool,
}

const MAX_RETRY_AFTER: Duration = Duration::from_mins(1);

/// How the API server words a change to a field that is fixed at creation.
const IMMUTABLE_PHRASES: [&str; 5] = [
    "immutable",
    "cannot change",
    "may not change",
    "updates to statefulset spec",
    "updates to parameters are forbidden",
];

/// The API server passes these on with status 500.
const ETCD_OUTAGES: [&str; 3] = [
    "etcdserver: request timed out",
    "etcdserver: leader changed",
    "etcdserver: no leader",
];

impl ApiError {
    /// `body` is a `Status`, or plain text from whatever stands in front of the API server.
    pub fn refused(code: u16, body: &Value) -> Self {
        let cause = |cause: &Value| StatusCause {
            reason: text(&cause["reason"]).into(),
            field: text(&cause["field"]).into(),
            message: text(&cause["message"]).into(),
        };
        Self::Refused(Box::new(ErrorStatus {
            code,
            reason: text(&body["reason"]).into(),
            message: body
                .as_str()
                .unwrap_or(text(&body["message"]))
                .trim()
                .into(),
            subject: text(&body["details"]["name"]).into(),
            causes: items(&body["details"]["causes"])
                .iter()
                .map(cause)
                .collect(),
            retry_after: Duration::from_secs(
                body["details"]["retryAfterSeconds"].as_u64().unwrap_or(0),
            ),
        }))
    }

    fn refusal(&self) -> Option<&ErrorStatus> {
        match self {
            Self::Refused(refusal) => Some(refusal),
            Self::TimedOut | Self::Transport(_) => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.refusal().map(|refusal| refusal.code)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// The resource is served and the object is not there. A plain 404 proves less: the version
    /// may no longer be served.
    pub fn is_object_missing(&self) -> bool {
        self.refusal()
            .is_some_and(|refusal| refusal.code == 404 && !refusal.subject.is_empty())
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether the cluster was unavailable or throttled the call. That says nothing about the
    /// request, so it is not a failure of the work.
    pub fn is_unanswered(&self) -> bool {
        self.refusal().is_none_or(|refusal| match refusal.code {
            408 | 429 | 502..=504 => true,
            500 => {
                refusal.reason == "ServerTimeout"
                    || ETCD_OUTAGES
                        .iter()
                        .any(|it| refusal.message.starts_with(it))
            }
            _ => false,
        })
    }

    /// Whether the same call may succeed later with nothing changed on our side.
    pub fn is_transient(&self) -> bool {
        matches!(self.code(), None | Some(408 | 409 | 429 | 500..))
    }

    /// How long the API server has asked the caller to wait. Zero if it has not asked.
    pub fn retry_after(&self) -> Duration {
        self.refusal()
            .map_or(Duration::ZERO, |it| it.retry_after.min(MAX_RETRY_AFTER))
    }

    /// The message with the response's status code, for a log line that has no other context.
    pub fn with_status_code(&self) -> String {
        match self.code() {
            Some(code) => format!("the API server answered {code}: {self}"),
            None => self.to_string(),
        }
    }

    /// Whether RBAC denied the call. The status code is not enough, since quotas and admission
    /// rules answer 403 too.
    pub fn is_unauthorized(&self) -> bool {
        self.refusal()
            .is_some_and(|it| it.code == 403 && it.message.contains("is forbidden: User "))
    }

    /// Whether the request itself is invalid, so that retrying it soon is unlikely to help.
    pub fn is_invalid(&self) -> bool {
        // An apply answers 500 to a manifest that does not fit its schema.
        let misfits = |refusal: &ErrorStatus| {
            refusal
                .message
                .starts_with("failed to create typed patch object")
        };
        matches!(self.code(), Some(400 | 413 | 422)) || self.refusal().is_some_and(misfits)
    }

    fn causes(&self) -> &[StatusCause] {
        self.refusal().map_or(&[], |refusal| &refusal.causes)
    }

    /// Whether validation calls a field immutable. Many messages about such a field do not. A
    /// policy's denial names no field, so it does not count.
    pub fn says_immutable(&self) -> bool {
        let says_so = |cause: &StatusCause| {
            !cause.field.is_empty()
                && IMMUTABLE_PHRASES
                    .iter()
                    .any(|it| cause.message.contains(it))
        };
        self.code() == Some(422) && self.causes().iter().any(says_so)
    }

    /// The fields that failed validation, once for each error.
    pub fn invalid_fields(&self) -> Vec<&str> {
        let causes = self.causes().iter().filter(|_| self.code() == Some(422));
        let fields = causes.map(|cause| cause.field.as_str());
        fields.filter(|field| !field.is_empty()).collect()
    }

    pub fn shares_a_cause_with(&self, other: &Self) -> bool {
        self.causes().iter().any(|it| other.causes().contains(it))
    }

    /// The admission webhook that the API server could not call, if that is why it failed.
    pub fn unreachable_webhook(&self) -> Option<UnreachableWebhook> {
        let message = &self.refusal()?.message;
        let (_, rest) = message.split_once("failed calling webhook \"")?;
        let (name, cause) = rest.split_once('"')?;
        Some(UnreachableWebhook {
            name: name.into(),
            is_untrusted: cause.contains("x509:"),
        })
    }

    /// Whether a custom resource could not be converted to the version that was asked for.
    pub fn is_failed_conversion(&self) -> bool {
        (self.refusal()).is_some_and(|it| it.message.contains("conversion webhook for"))
    }

    /// Whether a patch that names a UID found another object of the same name.
    pub fn is_uid_mismatch(&self) -> bool {
        self.causes()
            .iter()
            .any(|cause| cause.field == "metadata.uid")
    }

    /// The field managers that a server-side apply ran into.
    pub fn conflicting_managers(&self) -> Vec<&str> {
        let conflicts = self
            .causes()
            .iter()
            .filter(|cause| cause.reason == "FieldManagerConflict");
        // The name appears only in the message: `conflict with "helm" using apps/v1`.
        conflicts
            .map(|cause| cause.message.split('"').nth(1).unwrap_or_default())
            .collect()
    }

    /// The message for a call that sent a Secret. Validation and webhooks quote what they refuse,
    /// in any encoding, so only responses that are known to quote nothing are passed on.
    pub fn without_content(&self) -> String {
        let Some(refusal) = self.refusal() else {
            return self.to_string();
        };
        let message = refusal.message.as_str();
        let from_admission_rule =
            message.contains("admission webhook") || message.contains("AdmissionPolicy");
        let harmless = match refusal.code {
            401 | 404 | 409 | 429 => true,
            403 => [
                "is forbidden: User ",
                "exceeded quota",
                "is being terminated",
            ]
            .iter()
            .any(|phrase| message.contains(phrase)),
            _ => false,
        };
        if harmless && !from_admission_rule {
            return self.to_string();
        }
        let fields = refusal.causes.iter().map(|cause| cause.field.as_str());
        let fields: Vec<_> = fields.filter(|field| !field.is_empty()).collect();
        let place = match (from_admission_rule, fields.is_empty()) {
            (true, _) => " by an admission webhook or policy".into(),
            (false, true) => String::new(),
            (false, false) if self.says_immutable() => {
                format!(" at immutable {}", fields.join(", "))
            }
            (false, false) => format!(" at {}", fields.join(", ")),
        };
        format!(
            "refused with status {}{}; the explanation is withheld because it may quote the Secret",
            refusal.code,
            abridge(&place)
        )
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const CAUSES_SHOWN: usize = 5;
        match self {
            Self::TimedOut => f.write_str("the API server did not answer in time"),
            Self::Transport(cause) => write!(f, "cannot reach the API server: {cause}"),
            Self::Refused(refusal)
                if refusal.code == 422
                    && refusal.causes.iter().any(|cause| !cause.field.is_empty()) =>
            {
                let causes = refusal.causes.iter().take(CAUSES_SHOWN);
                let causes =
                    causes.map(|cause| format!("{}: {}", cause.field, abridge(&cause.message)));
                f.write_str(&causes.collect::<Vec<_>>().join("; "))
            }
            Self::Refused(refusal) if refusal.message.is_empty() => {
                write!(f, "refused with status {} {}", refusal.code, refusal.reason)
            }
            Self::Refused(refusal) => f.write_str(&abridge(&refusal.message)),
        }
    }
}

impl std::error::Error for ApiError {}

/// Cuts from the middle: the server prints a whole pod template before "field is immutable".
fn abridge(message: &str) -> String {
    const KEPT_AT_EACH_END: usize = 250;
    if message.len() <= 2 * KEPT_AT_EACH_END {
        return message.into();
    }
    let head = &message[..message.floor_char_boundary(KEPT_AT_EACH_END)];
    let tail = &message[message.ceil_char_boundary(message.len() - KEPT_AT_EACH_END)..];
    format!("{head} … {tail}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn invalid(field: &str, message: &str) -> ApiError {
        let causes = json!([{"field": field, "message": message}]);
        ApiError::refused(
            422,
            &json!({"message": message, "details": {"causes": causes}}),
        )
    }

    #[test]
    fn a_long_error_keeps_its_field_and_its_last_words() {
        let error = invalid(
            "spec.template",
            &format!("Invalid value: {}: field is immutable", "é".repeat(900)),
        );
        let shown = error.to_string();
        assert!(shown.starts_with("spec.template: ") && shown.ends_with("field is immutable"));
        assert!(shown.len() < 600 && error.says_immutable());
    }

    #[test]
    fn no_refusal_of_a_secret_is_quoted() {
        let plain = |code, message: &str| ApiError::refused(code, &json!({"message": message}));
        for error in [
            invalid("data[key]", "Invalid value: \"hunter2\""),
            plain(400, "cannot decode hunter2"),
            plain(500, "failed to create typed patch object: hunter2"),
            plain(
                403,
                "admission webhook \"x\" denied the request: exceeded quota for hunter2",
            ),
            plain(409, "ValidatingAdmissionPolicy 'x' denied request: hunter2"),
        ] {
            assert!(
                !error.without_content().contains("hunter2"),
                "{}",
                error.without_content()
            );
        }
        assert!(
            invalid("data[key]", "x")
                .without_content()
                .contains("data[key]")
        );
        assert!(
            plain(403, "secrets \"a\" is forbidden: User \"b\" cannot patch")
                .without_content()
                .contains("cannot patch")
        );
    }

    #[test]
    fn throttling_and_time_outs_are_no_answer() {
        for (code, message, expected) in [
            (429, "", true),
            (502, "", true),
            (504, "", true),
            (500, "etcdserver: request timed out", true),
            (500, "etcdserver: request is too large", false),
            (403, "exceeded quota", false),
            (422, "", false),
        ] {
            let error = ApiError::refused(code, &json!({"message": message}));
            assert_eq!(error.is_unanswered(), expected, "{code} {message}");
        }
    }

    #[test]
    fn only_a_404_that_names_the_object_proves_it_missing() {
        assert!(ApiError::refused(404, &json!({"details": {"name": "web"}})).is_object_missing());
        assert!(!ApiError::refused(404, &json!("404 page not found")).is_object_missing());
    }
}
