//! Roadstead's additions to a work's spec, under `spec.roadstead`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ResourceIdentifier;
use crate::{
    api::{extension::set_extension, health::HealthState, health_probe::Probe, job::JobRun},
    kubernetes::meta::{is_default, null_as_default},
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkExtensions {
    /// The agent goes on reporting, but creates, changes and deletes nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// A namespace to create if it is missing. It is never removed with the work.
    #[serde(skip_serializing_if = "is_default")]
    pub create_namespace: Option<String>,
    /// Delete claims, volumes, snapshots, and whatever holds or owns them, when they leave the work.
    /// By default they are kept.
    #[serde(skip_serializing_if = "is_default")]
    pub delete_data: bool,
    /// Settings for the objects that each entry matches. For each setting, the first match wins.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub objects: Vec<ObjectConfig>,
    /// Set by the hub on the works that it makes for AppWrappers.
    #[serde(skip_serializing_if = "is_default")]
    pub job: Option<JobRun>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ObjectConfig {
    /// The objects that this entry applies to. In name and namespace, `*` matches any run of
    /// characters.
    pub resource_identifier: ResourceIdentifier,
    /// Replaces the built-in probe.
    #[serde(skip_serializing_if = "is_default")]
    pub probe: Option<Probe>,
    /// Feedback that does not decide health when it is empty or fails: names of JSONPaths,
    /// `WellKnownStatus`, or `*` for all.
    #[serde(
        skip_serializing_if = "is_default",
        deserialize_with = "null_as_default"
    )]
    pub informational_feedback: Vec<String>,
    /// Delete and create the object when the manifest changes an immutable field.
    #[serde(skip_serializing_if = "is_default")]
    pub recreate: Option<bool>,
    /// The object has already run elsewhere. While its manifest stays the same, it is not created.
    #[serde(skip_serializing_if = "is_default")]
    pub finished: Option<Finished>,
}

/// A run that ended before this work existed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Finished {
    pub outcome: Outcome,
    /// The digest of the manifest that ran, as `roadstead import` writes it.
    pub run_digest: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Outcome {
    Succeeded,
    Failed,
}

impl From<Outcome> for HealthState {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Succeeded => Self::Succeeded,
            Outcome::Failed => Self::Failed,
        }
    }
}

/// Identifies what a manifest would run. Metadata is left out, so that a new label does not run
/// a finished Job again.
pub fn run_digest(manifest: &serde_json::Value) -> String {
    let mut content = manifest.as_object().cloned().unwrap_or_default();
    content.retain(|key, _| !matches!(key.as_str(), "apiVersion" | "metadata" | "status"));
    crate::canonical::digest_of(&content.into())
}

/// Resuming removes the field, so that the work's file applies as unchanged afterwards.
pub fn set_suspended(work: &mut serde_json::Value, suspended: bool) {
    set_extension(work, "suspend", suspended.then_some(true).into());
}
