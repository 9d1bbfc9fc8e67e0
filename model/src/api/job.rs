//! One attempt at a batch job: the hub's instructions in the work's spec, and the agent's report in
//! its health.
//!
//! `work` and `health` embed these types, so this module depends on neither. `batch` exports them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::flavor::AssignedFlavor;
use crate::kubernetes::{
    manifest::{items, text},
    meta::is_default,
    resources::Resources,
};

/// Makes a work one attempt at a job: its objects are created together or not at all, and
/// never adopted, shared or repaired.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct JobRun {
    /// The value of the label `roadstead.dev/job` on its pods.
    pub id: String,
    /// The namespace of its objects.
    pub namespace: String,
    /// The manifests that make pods or decide the outcome.
    #[serde(skip_serializing_if = "is_default")]
    pub parts: Vec<Part>,
    /// The position of its ProvisioningRequest. The manifests before it are that request's templates.
    #[serde(skip_serializing_if = "is_default")]
    pub request: Option<usize>,
    /// Stop its pods, unless the job has succeeded. Clearing this resumes the job.
    #[serde(skip_serializing_if = "is_default")]
    pub stop: bool,
    /// The job resumes once its ProvisioningRequest is granted. Until then only that is created.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_capacity: bool,
    /// How long pods may remain after a stop or a deletion before they are deleted by force.
    pub force_deletion_after_seconds: u32,
    /// Its pods are created with a scheduling gate, which the agent removes.
    #[serde(skip_serializing_if = "is_default")]
    pub gate: Option<PodGate>,
}

/// On a pod with a topology, or of a TrainJob: `NAME/COUNT` of its pod set. Each set gets a domain of
/// its own.
pub const POD_SET_ANNOTATION: &str = "roadstead.dev/pod-set";
/// On a TrainJob's pod: `NAME/COUNT` of the pods that must start together. Only the cluster's runtime
/// tells, so [`PodGate::gang`] does not count them.
pub const GANG_ANNOTATION: &str = "roadstead.dev/gang";

/// The pods that name a gang for themselves, by its name and size.
pub fn named_gangs<'a>(
    pods: impl IntoIterator<Item = &'a Value>,
) -> BTreeMap<(&'a str, u32), Vec<&'a Value>> {
    let mut gangs = BTreeMap::<_, Vec<_>>::new();
    for pod in pods {
        let mark = text(&pod["metadata"]["annotations"][GANG_ANNOTATION]).rsplit_once('/');
        if let Some(key) = mark.and_then(|(name, size)| Some((name, size.parse().ok()?))) {
            gangs.entry(key).or_default().push(pod);
        }
    }
    gangs
}

/// When a job's pods may be scheduled.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodGate {
    /// No pod starts until this many exist and have a place.
    pub gang: u32,
    /// The most that its pods may request together. A resource that is not listed is not limited.
    #[serde(skip_serializing_if = "is_default")]
    pub limit: Resources,
    /// A pod that requests a flavor's resources goes to its nodes, also if its template does not.
    #[serde(skip_serializing_if = "is_default")]
    pub flavors: Vec<AssignedFlavor>,
}

impl JobRun {
    pub fn part(&self, manifest: usize) -> Option<&Part> {
        self.parts.iter().find(|part| part.manifest == manifest)
    }

    /// Whether the manifest is the ProvisioningRequest, or one of its templates.
    pub fn asks_for_capacity(&self, manifest: usize) -> bool {
        self.request.is_some_and(|request| manifest <= request)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Part {
    /// Its position in the work.
    pub manifest: usize,
    /// How many pods it should run at once, if that is known.
    pub pods: u32,
    /// The job is complete when all such parts have succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub decides: bool,
    /// The part has also ended when one of these conditions is True, whatever its probe says.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PodCounts {
    pub pending: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
}

/// Whether an init container is at work, as in a long download. The pod's phase is still `Pending`.
fn is_initializing(pod: &Value) -> bool {
    let status = &pod["status"];
    let is_done = |it: &Value| it["type"] == "Initialized" && it["status"] == "True";
    let containers = items(&status["initContainerStatuses"]);
    let is_stuck = |it: &Value| {
        let waiting = text(&it["state"]["waiting"]["reason"]);
        it["restartCount"].as_u64() > Some(0) || !matches!(waiting, "" | "PodInitializing")
    };
    !items(&status["conditions"]).iter().any(is_done)
        && containers
            .iter()
            .any(|it| it["state"]["running"].is_object())
        && !containers.iter().any(is_stuck)
}

impl PodCounts {
    pub fn of<'a>(pods: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut counts = Self::default();
        for pod in pods {
            *match text(&pod["status"]["phase"]) {
                "Succeeded" => &mut counts.succeeded,
                "Failed" => &mut counts.failed,
                "Running" => &mut counts.running,
                _ if is_initializing(pod) => &mut counts.running,
                _ => &mut counts.pending,
            } += 1;
        }
        counts
    }

    pub fn active(self) -> u32 {
        self.pending.saturating_add(self.running)
    }

    pub fn available(self) -> u32 {
        self.running.saturating_add(self.succeeded)
    }

    pub fn created(self) -> u32 {
        self.active()
            .saturating_add(self.succeeded)
            .saturating_add(self.failed)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum JobState {
    #[default]
    Creating,
    /// The cluster refused to create an object, and this attempt will not try again.
    Refused,
    Created,
    Succeeded,
    Failed,
    /// Someone else deleted an object before the job had ended.
    Vanished,
    Stopping,
    /// No pod runs, and nothing is left that would make one.
    Stopped,
}

/// What a stopped job has left on its cluster.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Remains {
    #[default]
    Nothing,
    /// Objects that it can resume with.
    Objects,
    /// As `Objects`, and they record finished work that would be repeated on another cluster.
    Progress,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum RequestState {
    Pending,
    Provisioned,
    Failed,
    BookingExpired,
    CapacityRevoked,
}

/// How one attempt at a job is going.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct JobReport {
    pub state: JobState,
    pub cause: Cause,
    /// `cause` describes a failure, and not normal progress.
    #[serde(skip_serializing_if = "is_default")]
    pub troubled: bool,
    /// The controller of some object has not written a status yet.
    #[serde(skip_serializing_if = "is_default")]
    pub unanswered: bool,
    pub pods: PodCounts,
    /// Some pods of a TrainJob's gang are pending, and too few run. The hub does not know its size.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_gang_pods: bool,
    /// No pod is running, and nothing is left that would make one.
    #[serde(skip_serializing_if = "is_default")]
    pub idle: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub request: Option<RequestState>,
    /// The agent cannot watch the job's pods or objects, so `pods` is not valid.
    #[serde(skip_serializing_if = "is_default")]
    pub unobserved: bool,
    /// The agent stops a job without deleting its PersistentVolumeClaims.
    #[serde(skip_serializing_if = "is_default")]
    pub keeps_data: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub remains: Remains,
    /// The reservation that would let more of its pods start, if the gate's limit is less.
    #[serde(skip_serializing_if = "is_default")]
    pub demand: Option<Resources>,
}

/// Why a job is in its state.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cause {
    /// One word, for programs.
    pub reason: String,
    /// For people.
    pub message: String,
}

impl Cause {
    pub fn new(reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            message: message.into(),
        }
    }
}
