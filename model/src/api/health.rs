//! Health states, and the reasons for `Unknown`. The crate's `health` module decides which applies.

use std::{fmt, str::FromStr};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::job::JobReport;
use crate::kubernetes::meta::{ConditionStatus, is_default};

/// The reasons for [`HealthState::Unknown`].
pub mod unknown {
    /// The agent has not yet reported on this generation.
    pub const NOT_APPLIED: &str = "NotApplied";
    /// The status that a probe needs is not there yet, or feedback rules yield no value.
    pub const NO_PROBE_RESULT: &str = "NoProbeResult";
    /// A feedback rule could not be evaluated.
    pub const FEEDBACK_NOT_SYNCED: &str = "FeedbackNotSynced";
    /// The agent, or its API server, has not answered for longer than the grace period.
    pub const CLUSTER_UNREACHABLE: &str = "ClusterUnreachable";
    /// The agent has yet to confirm its reports, after a hub's start or a stalled watch.
    pub const UNCONFIRMED: &str = "Unconfirmed";
    /// The task that reconciles the work has crashed, and is being restarted.
    pub const AGENT_ERROR: &str = "AgentError";
}

// Ordered worst first: a work's state is the least of its objects' states.
/// How an object or a work is doing.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
pub enum HealthState {
    Failed,
    Degraded,
    #[default]
    Unknown,
    Progressing,
    Suspended,
    Succeeded,
    Healthy,
}

impl HealthState {
    pub const ALL: [Self; 7] = [
        Self::Failed,
        Self::Degraded,
        Self::Unknown,
        Self::Progressing,
        Self::Suspended,
        Self::Succeeded,
        Self::Healthy,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Failed => "Failed",
            Self::Degraded => "Degraded",
            Self::Unknown => "Unknown",
            Self::Progressing => "Progressing",
            Self::Suspended => "Suspended",
            Self::Succeeded => "Succeeded",
            Self::Healthy => "Healthy",
        }
    }

    /// The status of the `Healthy` condition.
    pub fn healthy_condition(self) -> ConditionStatus {
        match self {
            Self::Unknown => ConditionStatus::Unknown,
            _ => self.is_good().into(),
        }
    }

    pub fn is_good(self) -> bool {
        matches!(self, Self::Succeeded | Self::Healthy)
    }

    /// Whether the state is final. A final state remains valid even when its cluster is lost.
    pub fn is_outcome(self) -> bool {
        matches!(self, Self::Failed | Self::Succeeded)
    }
}

impl fmt::Display for HealthState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a health state; the states are {states}", states = HealthState::ALL.map(HealthState::as_str).join(", "))]
pub struct UnknownState(String);

impl FromStr for HealthState {
    type Err = UnknownState;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::ALL
            .into_iter()
            .find(|state| state.as_str() == text)
            .ok_or_else(|| UnknownState(text.to_owned()))
    }
}

/// A verdict and its cause.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Health {
    /// Failed, Degraded, Unknown, Progressing, Suspended, Succeeded or Healthy.
    pub state: HealthState,
    /// Why, as one word for programs.
    pub reason: String,
    /// Why, for people.
    pub message: String,
    /// The generation that this verdict describes.
    pub observed_generation: i64,
    /// When this state began, by the hub's clock.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    /// While the cluster is unconfirmed or unreachable, the last verdict before that.
    #[serde(skip_serializing_if = "is_default")]
    pub last_known: Option<Box<LastKnown>>,
    /// On a work with `spec.roadstead.job`: how the job is going.
    #[serde(skip_serializing_if = "is_default")]
    pub job: Option<Box<JobReport>>,
}

/// The last verdict before a cluster was lost.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LastKnown {
    pub state: HealthState,
    pub reason: String,
    pub message: String,
    /// When that state began.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
    /// When the hub last knew it to be valid.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub time: Option<Timestamp>,
}

impl Health {
    /// A verdict with no generation or time yet.
    pub fn new(state: HealthState, reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            state,
            reason: reason.into(),
            message: message.into(),
            ..Self::default()
        }
    }

    /// `Unknown`, because a status or feedback is missing. The message names what is missing.
    pub fn no_probe_result(message: impl Into<String>) -> Self {
        Self::new(HealthState::Unknown, unknown::NO_PROBE_RESULT, message)
    }
}
