//! Probes that users write: for one object in a work, or as a HealthProbe for a whole kind.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::health::HealthState;
use crate::kubernetes::meta::{Resource, is_default};

pub type HealthProbe = Resource<HealthProbeSpec, HealthProbeStatus>;

/// Decides the health of every object of one kind on every cluster, unless its work has a probe for
/// it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct HealthProbeSpec {
    /// The API group of the objects to probe. Empty for the core group.
    #[serde(skip_serializing_if = "is_default")]
    pub group: String,
    /// The kind of the objects to probe.
    pub kind: String,
    /// How to decide their health.
    pub probe: Probe,
}

/// A HealthProbe has nothing to report.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct HealthProbeStatus {}

/// Replaces the built-in probe. Set `existenceIsEnough` or `renewedWithinSeconds`, or else `healthy` or `succeeded`.
///
/// Each expression is CEL over `object`. The first that is true decides, in the order `failed`,
/// `degraded`, `suspended`, `succeeded`, `healthy`; with none true the object is Progressing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Probe {
    /// The object is Healthy as soon as it exists.
    #[serde(skip_serializing_if = "is_default")]
    pub existence_is_enough: bool,
    /// For a Lease: it is Healthy while its `spec.renewTime` is at most this old, and Degraded after.
    #[serde(skip_serializing_if = "is_default")]
    pub renewed_within_seconds: Option<u32>,
    /// True when the object has ended badly and will not recover.
    #[serde(skip_serializing_if = "is_default")]
    pub failed: Option<String>,
    /// True when the object is broken.
    #[serde(skip_serializing_if = "is_default")]
    pub degraded: Option<String>,
    /// True when the object is paused.
    #[serde(skip_serializing_if = "is_default")]
    pub suspended: Option<String>,
    /// True when the object has run to completion.
    #[serde(skip_serializing_if = "is_default")]
    pub succeeded: Option<String>,
    /// True when the object is working.
    #[serde(skip_serializing_if = "is_default")]
    pub healthy: Option<String>,
    /// Yields the verdict's message.
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<String>,
}

impl Probe {
    /// The name, verdict and source of each test that is set, in the order in which they decide.
    pub(crate) fn tests(&self) -> impl Iterator<Item = (&'static str, HealthState, &str)> {
        let all = [
            ("failed", HealthState::Failed, &self.failed),
            ("degraded", HealthState::Degraded, &self.degraded),
            ("suspended", HealthState::Suspended, &self.suspended),
            ("succeeded", HealthState::Succeeded, &self.succeeded),
            ("healthy", HealthState::Healthy, &self.healthy),
        ];
        all.into_iter()
            .filter_map(|(name, state, source)| Some((name, state, source.as_deref()?)))
    }

    /// The name and source of every expression.
    pub(crate) fn sources(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let message = self.message.as_deref().map(|source| ("message", source));
        self.tests()
            .map(|(name, _, source)| (name, source))
            .chain(message)
    }
}
