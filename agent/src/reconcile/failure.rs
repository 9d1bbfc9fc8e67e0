//! The errors of a reconcile step, and how they show in a work's health. Every stage returns them.

use roadstead_model::api::{
    health::{Health, HealthState, unknown},
    work::ResourceIdentifier,
};

use crate::{
    kubernetes::{ApiError, UnreachableWebhook},
    ledger,
};

#[derive(Debug, Clone, PartialEq)]
pub enum WriteError {
    Superseded,
    /// The live object carries the annotation that asks to be left alone.
    Suspended,
    Failed(ReconcileError),
}

#[derive(Debug, Clone, PartialEq)]
pub struct ReconcileError {
    pub reason: &'static str,
    pub message: String,
    /// Trying again soon is unlikely to help.
    pub is_permanent: bool,
    /// The API server did not answer, or asked to be tried later.
    pub unanswered: bool,
    pub unreachable_webhook: Option<UnreachableWebhook>,
}

impl ReconcileError {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            reason: "AppliedManifestFailed",
            message: message.into(),
            is_permanent: false,
            unanswered: false,
            unreachable_webhook: None,
        }
    }

    /// `Degraded` for `reason`, unless the cluster has not answered, which says nothing of the
    /// work.
    pub fn health(&self, reason: &str) -> Health {
        match self.unanswered {
            true => Health::new(HealthState::Unknown, unknown::NOT_APPLIED, &self.message),
            false => Health::new(HealthState::Degraded, reason, &self.message),
        }
    }

    pub fn of_call(id: &ResourceIdentifier, error: &ApiError) -> Self {
        let is_secret = id.group.is_empty() && id.resource == "secrets";
        let message = if is_secret {
            error.without_content()
        } else {
            error.to_string()
        };
        Self {
            is_permanent: error.is_invalid(),
            unanswered: error.is_unanswered(),
            unreachable_webhook: error.unreachable_webhook(),
            ..Self::new(message)
        }
    }
}

impl From<ReconcileError> for String {
    fn from(failure: ReconcileError) -> Self {
        failure.message
    }
}

impl From<ledger::Error> for ReconcileError {
    fn from(error: ledger::Error) -> Self {
        Self {
            unanswered: error.is_unanswered(),
            ..Self::new(error.to_string())
        }
    }
}

impl From<ReconcileError> for WriteError {
    fn from(failure: ReconcileError) -> Self {
        Self::Failed(failure)
    }
}
