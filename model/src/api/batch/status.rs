//! A wrapper's status as the queue planner writes it and the hub stores it. Each served version
//! derives its own shape from this.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AssignedFlavor, Cause, Claims, JobRequirements, PodCounts, Reservation, Resources};
use crate::{
    api::health::{Health, HealthState, unknown},
    kubernetes::meta::is_default,
};

/// The reasons that the planner itself gives in a wrapper's status. Other reasons come from the
/// health of the job's objects.
pub mod reason {
    pub const SUBMITTED: &str = "Submitted";
    pub const NO_QUEUE: &str = "NoQueue";
    pub const NOT_GRANTED: &str = "NoClusterGranted";
    pub const NOT_ALLOWED: &str = "NotAllowed";
    pub const HELD: &str = "QueueHeld";
    pub const QUOTA: &str = "InsufficientQuota";
    pub const UNCOUNTED: &str = "PodsNotCountable";
    pub const NO_FLAVOR: &str = "NoFlavor";
    pub const AWAITING_REPORT: &str = "AwaitingCapacityReport";
    pub const MISSING_DEPENDENCY: &str = "MissingDependency";
    pub const GATED: &str = "PodsGated";
    pub const CAPACITY: &str = "InsufficientCapacity";
    pub const NO_CLUSTER: &str = "NoCluster";
    pub const CLUSTER_EXCLUDED: &str = "ClusterExcluded";
    pub const BEHIND: &str = "BehindOthers";
    pub const PREEMPTING: &str = "Preempting";
    pub const BACKOFF: &str = "Backoff";
    pub const ADMITTED: &str = "Admitted";
    pub const PROVISIONING: &str = "AwaitingProvisioning";
    pub const PROVISIONING_FAILED: &str = "ProvisioningFailed";
    pub const REJECTED: &str = "Rejected";
    pub const STARTING: &str = "Starting";
    pub const RUNNING: &str = "Running";
    pub const REFUSED: &str = "CreateRefused";
    pub const NAME_TAKEN: &str = "NameConflict";
    pub const VANISHED: &str = "ObjectDeleted";
    pub const START_DEADLINE: &str = "StartDeadlineExceeded";
    pub const FAILED_PODS: &str = "FailedPods";
    pub const PREEMPTED: &str = "Preempted";
    pub const SUSPENDED: &str = "Suspended";
    pub const MOVED: &str = "Moved";
    pub const DELETING: &str = "Deleting";
    pub const COMPLETED: &str = "Completed";
    pub const REQUEUE_LIMIT: &str = "RequeueLimitReached";
    pub const DURATION: &str = "DispatchDurationExceeded";
    pub const WORK_DELETED: &str = "WorkDeleted";
    pub const AGENT_TOO_OLD: &str = "AgentTooOld";
    pub const UNUSABLE: &str = "Unusable";
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Stage {
    #[default]
    Queued,
    Suspended,
    Provisioning,
    Starting,
    Running,
    /// Its pods are being stopped, and then it is queued again.
    Stopping,
    Completed,
    Failed,
}

impl Stage {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Failed)
    }
}

impl From<&Health> for Cause {
    fn from(health: &Health) -> Self {
        Self::new(&health.reason, &health.message)
    }
}

/// A job's state in its queue and on its cluster.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WrapperStatus {
    pub stage: Stage,
    /// When the stage began.
    #[schemars(with = "String")]
    pub since: Timestamp,
    pub cause: Cause,
    /// `cause` describes a failure on the cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub troubled: bool,
    /// Empty while the job is in no queue.
    pub queue: String,
    /// Who submitted it. A queue is shared fairly among its users.
    #[serde(skip_serializing_if = "is_default")]
    pub user: String,
    /// The priority that it has, if a class or its queue's cap makes that differ from `spec.priority`.
    #[serde(skip_serializing_if = "is_default")]
    pub priority: Option<i32>,
    /// Orders jobs of one priority.
    #[schemars(with = "String")]
    pub submitted: Timestamp,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub first_admitted: Option<Timestamp>,
    /// It is not admitted before this.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub not_before: Option<Timestamp>,
    /// How often it has been admitted.
    #[serde(skip_serializing_if = "is_default")]
    pub attempts: u32,
    /// The attempts that did not start in time, or failed and were retried.
    #[serde(skip_serializing_if = "is_default")]
    pub requeues: u32,
    /// The attempts whose objects a cluster refused.
    #[serde(skip_serializing_if = "is_default")]
    pub refusals: u32,
    /// The clusters that have refused it since it last ran, the latest last. It tries others first.
    #[serde(skip_serializing_if = "is_default")]
    pub refused_by: Vec<String>,
    /// What its pods turned out to request, on the clusters whose defaults made that more.
    #[serde(skip_serializing_if = "is_default")]
    pub measured: BTreeMap<String, Resources>,
    /// How often it has been run again after it had ended.
    #[serde(skip_serializing_if = "is_default")]
    pub reruns: u32,
    /// The latest quota reservation that has ended.
    #[serde(skip_serializing_if = "is_default")]
    pub last_reservation: Option<Reservation>,
    /// The ProvisioningRequests that have failed since one last succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub provisioning_failures: u32,
    /// Why the attempt before this one was given up.
    #[serde(skip_serializing_if = "is_default")]
    pub setback: Option<Setback>,
    /// The attempt that is admitted, or that has ended and still has its objects.
    #[serde(skip_serializing_if = "is_default")]
    pub run: Option<Run>,
    /// A stopped attempt whose objects are still on their cluster. It holds no quota.
    #[serde(skip_serializing_if = "is_default")]
    pub suspended_run: Option<Run>,
    /// The cluster that has its data or its progress. It runs on no other until it is moved.
    #[serde(skip_serializing_if = "is_default")]
    pub resumes_on: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub pods: PodCounts,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Setback {
    /// The next attempt prefers another cluster, unless it can resume on this one.
    pub cluster: String,
    pub cause: Cause,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Run {
    pub cluster: String,
    /// The ManifestWork, in the cluster's namespace on the hub.
    pub work: String,
    /// The value of the label `roadstead.dev/job` on its pods.
    pub id: String,
    /// Its reservation of the queue's quota. Absent once it has ended and no pod is left.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "booking")]
    pub quota_reservation: Option<Resources>,
    /// When that reservation began.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub reserved_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub flavors: Vec<AssignedFlavor>,
    /// It took its queue's own quota back from borrowers. It is the last to be preempted in turn.
    #[serde(skip_serializing_if = "is_default")]
    pub reclaimed: bool,
    /// What the agent holds its pods to. Absent if the agent does not gate them.
    #[serde(skip_serializing_if = "is_default")]
    pub gate_limit: Option<Resources>,
    /// It needs its ProvisioningRequest granted before it starts or resumes.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_capacity: bool,
    /// It continues in the work of an attempt that was stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub resumed: bool,
    /// Its agent has said that it stops a job without deleting its PersistentVolumeClaims.
    #[serde(skip_serializing_if = "is_default")]
    pub keeps_data: bool,
    /// Its agent cannot watch its pods or objects.
    #[serde(skip_serializing_if = "is_default")]
    pub unobserved: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub unreachable: bool,
    /// The agent has yet to confirm that the job still runs.
    #[serde(skip_serializing_if = "is_default")]
    pub unconfirmed: bool,
    /// Since when too few of its pods have run.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub short_since: Option<Timestamp>,
    /// Since when it has had failed pods.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub failing_since: Option<Timestamp>,
}

impl Run {
    /// Whether its work holds more than a request for capacity.
    pub(crate) fn has_objects(&self) -> bool {
        self.resumed || !self.awaits_capacity
    }

    pub(crate) fn can_stop(&self, requirements: &JobRequirements) -> bool {
        self.keeps_data || !self.has_objects() || requirements.claims() != Claims::Owned
    }
}

impl WrapperStatus {
    pub fn new(queue: String, now: Timestamp) -> Self {
        Self {
            queue,
            since: now,
            submitted: now,
            cause: Cause::new(reason::SUBMITTED, "waiting for its turn"),
            ..Self::default()
        }
    }

    pub fn quota_reservation(&self) -> Option<&Resources> {
        self.run.as_ref()?.quota_reservation.as_ref()
    }

    /// The attempt that has a work, whether or not it is admitted.
    pub fn run_with_work(&self) -> Option<&Run> {
        self.run.as_ref().or(self.suspended_run.as_ref())
    }

    /// The cluster that an unfinished job runs on, or has left its objects or data on.
    pub fn depends_on(&self) -> Option<&str> {
        let cluster = self.run_with_work().map(|run| &run.cluster);
        let cluster = cluster.or(self.resumes_on.as_ref());
        cluster.filter(|_| !self.stage.is_final()).map(|it| &**it)
    }

    /// Whether the hub cannot tell how the job is doing. A final state remains valid when the
    /// cluster is lost.
    pub fn is_unknown(&self) -> bool {
        let is_unseen = |run: &Run| run.unreachable || run.unobserved;
        !self.stage.is_final() && self.run.as_ref().is_some_and(is_unseen)
    }

    fn is_unreachable(&self) -> bool {
        !self.stage.is_final() && self.run.as_ref().is_some_and(|run| run.unreachable)
    }

    fn is_unconfirmed(&self) -> bool {
        self.stage == Stage::Running && self.run.as_ref().is_some_and(|run| run.unconfirmed)
    }

    /// One user's jobs are admitted in the order of this key: highest priority first, then oldest.
    /// `asked` is `spec.priority`.
    pub fn rank(&self, asked: i32) -> (std::cmp::Reverse<i32>, Timestamp) {
        (
            std::cmp::Reverse(self.priority.unwrap_or(asked)),
            self.submitted,
        )
    }

    /// The cause's message. While the job is being retried, it also says why the last attempt was
    /// given up.
    pub fn explanation(&self) -> String {
        match (&self.run, &self.setback) {
            (Some(run), _) if self.is_unreachable() => format!(
                "cluster {} is unreachable; the job keeps its quota, and may still be running",
                run.cluster
            ),
            (Some(run), _) if self.is_unconfirmed() => format!(
                "the agent of cluster {} has yet to confirm that the job still runs",
                run.cluster
            ),
            (Some(_), _) if self.is_unknown() => format!(
                "{}; the job keeps its quota, and may still be running",
                self.cause.message
            ),
            (_, Some(Setback { cluster, cause }))
                if matches!(
                    self.stage,
                    Stage::Queued | Stage::Provisioning | Stage::Starting
                ) =>
            {
                format!(
                    "{}; the last attempt, on {cluster}: {}",
                    self.cause.message, cause.message
                )
            }
            _ => self.cause.message.clone(),
        }
    }

    /// `ends` says that the job is meant to finish, in which case it is not yet healthy merely by
    /// running.
    pub fn health(&self, ends: bool, generation: i64) -> Health {
        let (state, reason) = match self.stage {
            _ if self.is_unreachable() => (HealthState::Unknown, unknown::CLUSTER_UNREACHABLE),
            _ if self.is_unconfirmed() => (HealthState::Unknown, unknown::UNCONFIRMED),
            _ if self.is_unknown() => (HealthState::Unknown, unknown::NO_PROBE_RESULT),
            Stage::Failed => (HealthState::Failed, &*self.cause.reason),
            Stage::Completed => (HealthState::Succeeded, &*self.cause.reason),
            Stage::Suspended => (HealthState::Suspended, &*self.cause.reason),
            _ if self.troubled => (HealthState::Degraded, &*self.cause.reason),
            Stage::Running if !ends => (HealthState::Healthy, &*self.cause.reason),
            _ => (HealthState::Progressing, &*self.cause.reason),
        };
        Health {
            observed_generation: generation,
            since: Timestamp::from_second(self.since.as_second()).ok(),
            ..Health::new(state, reason, self.explanation())
        }
    }
}
