//! The state machine of one job, apart from admission. The scheduler runs it as a [`Transition`].
//!
//! A job is queued again only after its agent has reported that no pod of the attempt is left, and
//! that it had not succeeded. The one exception is a move that a user asks for.

mod deadlines;
mod reports;
mod stopping;
mod waiting;

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    api::batch::{
        AVOID_ANNOTATION, Cause, JobReport, JobRequirements, JobState, MOVE_ANNOTATION, Policy,
        QueueDirectory, QueueSpec, RERUN_ANNOTATION, Resources, Run, Stage, Submitter,
        WrapperStatus, reason,
    },
    kubernetes::{
        meta::{Labels, ObjectMeta},
        validation::ValidationResult,
    },
};

/// A wrapper's namespace and name.
pub type Id = Arc<(String, String)>;

/// A wrapper, as the planner sees it.
#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub uid: String,
    pub labels: Labels,
    pub requirements: Arc<JobRequirements>,
    pub policy: Policy,
    pub submitter: Submitter,
    /// The priority that it may have whatever its queue's cap.
    pub granted_priority: i32,
    pub deleting: bool,
    /// How many times a user wants it run again.
    pub wanted_reruns: u32,
    /// The attempt that a user wants moved.
    pub to_move: Option<u32>,
    /// A cluster that a user wants it kept off.
    pub avoided: Option<String>,
    pub status: WrapperStatus,
    /// The work of [`WrapperStatus::run_with_work`], if it exists.
    pub work: Option<WorkView>,
}

impl Job {
    pub fn new(
        meta: &ObjectMeta,
        requirements: JobRequirements,
        submitter: Submitter,
        status: WrapperStatus,
        work: Option<WorkView>,
    ) -> Self {
        Self {
            uid: meta.uid.clone(),
            labels: meta.labels.clone(),
            policy: Policy::of(
                &requirements,
                &meta.annotations,
                &mut ValidationResult::default(),
            ),
            requirements: Arc::new(requirements),
            granted_priority: match submitter {
                Submitter::Everywhere => i32::MAX,
                Submitter::Only { .. } => i32::MIN,
            },
            wanted_reruns: (meta.annotations.get(RERUN_ANNOTATION))
                .and_then(|it| it.parse().ok())
                .unwrap_or_default(),
            submitter,
            deleting: meta.deletion_timestamp.is_some(),
            to_move: meta
                .annotations
                .get(MOVE_ANNOTATION)
                .and_then(|it| it.parse().ok()),
            avoided: meta.annotations.get(AVOID_ANNOTATION).cloned(),
            status,
            work,
        }
    }

    pub fn priority(&self) -> i32 {
        self.status.priority.unwrap_or(self.requirements.priority)
    }

    /// The only cluster that the job may be admitted to, if it is restricted to one. Unless the
    /// last report says that it has stopped, a suspended run may have finished, and must not start
    /// again elsewhere.
    pub fn bound_to(&self) -> Option<&String> {
        let report = self.work.as_ref().and_then(|work| work.report.as_ref());
        let is_stopped = report.is_some_and(|report| report.state == JobState::Stopped);
        let unsure = self.status.suspended_run.as_ref().filter(|_| !is_stopped);
        (self.status.resumes_on.as_ref()).or(unsure.map(|run| &run.cluster))
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct WorkView {
    pub deleting: bool,
    /// The report on the work's current generation.
    pub report: Option<JobReport>,
}

/// How far a cluster's reports can be trusted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ClusterLiveness {
    #[default]
    Lost,
    /// Counted as reachable, but its agent is not connected or has not caught up.
    Unsynced,
    /// As `Unsynced`, and its last reports are not taken as current.
    Unconfirmed,
    Synced {
        since: Timestamp,
    },
}

/// What must be committed with a new status. All but the last two apply to the work that the status
/// names.
#[derive(Debug, Clone, PartialEq)]
pub enum JobAction {
    Create,
    /// Add the job's objects to its request for capacity.
    Start,
    Stop,
    /// Resume a stopped work.
    Resume,
    /// Tell the agent that the reservation has grown.
    RaiseLimit,
    Delete {
        cluster: String,
        work: String,
    },
    /// Remove the wrapper's finalizer.
    RemoveFinalizer,
}

/// One step of one job's state machine: the new status, and the actions that go with it.
pub struct Transition<'a> {
    job: &'a Job,
    queue: &'a QueueSpec,
    now: Timestamp,
    pub status: WrapperStatus,
    pub actions: Vec<JobAction>,
    /// When the job needs its next transition, if nothing happens before then.
    pub wake: Option<Timestamp>,
}

impl<'a> Transition<'a> {
    pub fn new(job: &'a Job, queue: &'a QueueSpec, now: Timestamp) -> Self {
        Self {
            job,
            queue,
            now,
            status: job.status.clone(),
            actions: Vec::new(),
            wake: None,
        }
    }

    pub fn advance(
        &mut self,
        namespace: &str,
        directory: &QueueDirectory,
        liveness: ClusterLiveness,
    ) {
        if self.status.suspended_run.is_some() {
            self.follow_suspended();
        }
        match &self.job.work {
            _ if self.status.run.is_none() => {}
            Some(work) => self.follow(work, liveness),
            None => self.lose_work(),
        }
        if self.status.run.is_none() {
            self.wait(namespace, directory);
        }
    }

    pub fn enter(&mut self, stage: Stage, cause: Cause, troubled: bool) {
        if self.status.stage != stage {
            (self.status.stage, self.status.since) = (stage, self.now);
        }
        (self.status.cause, self.status.troubled) = (cause, troubled);
    }

    pub fn reserve_more(&mut self, reservation: Resources, gate_limit: Resources) {
        let now = self.now;
        let run = self.run();
        (run.quota_reservation, run.reserved_at) = (Some(reservation), Some(now));
        run.gate_limit = Some(gate_limit);
        self.actions.push(JobAction::RaiseLimit);
    }

    fn wants_rerun(&self) -> bool {
        self.status.stage.is_final() && self.job.wanted_reruns > self.status.reruns
    }

    /// Whether `time` has come. If not, this schedules another transition for then.
    fn is_past(&mut self, time: Timestamp) -> bool {
        if self.now < time {
            self.wake = self.wake.into_iter().chain([time]).min();
        }
        self.now >= time
    }

    fn run(&mut self) -> &mut Run {
        self.status.run.get_or_insert_default()
    }

    /// The job's work is gone. It is not known how far the job got, so it runs again only if a user has moved it.
    fn lose_work(&mut self) {
        let cluster = self.end_run().cluster;
        let is_moved = self.status.stage == Stage::Stopping && self.wants_moving();
        if !self.status.stage.is_final() && !self.job.deleting && !is_moved {
            let message = format!("its work, or cluster {cluster}, was deleted from the hub");
            self.enter(
                Stage::Failed,
                Cause::new(reason::WORK_DELETED, message),
                true,
            );
        }
    }

    fn end_run(&mut self) -> Run {
        (self.status.pods.pending, self.status.pods.running) = (0, 0);
        self.status.run.take().unwrap_or_default()
    }

    fn delete_work(&mut self) {
        if self.job.work.as_ref().is_some_and(|work| !work.deleting) {
            let Run { cluster, work, .. } = self.run().clone();
            self.actions.push(JobAction::Delete { cluster, work });
        }
    }

    fn follow(&mut self, work: &WorkView, liveness: ClusterLiveness) {
        self.run().unreachable = liveness == ClusterLiveness::Lost;
        if self.job.deleting {
            if !self.status.stage.is_final() {
                let message = format!(
                    "it is being deleted, and keeps its quota until its pods on {} have ended",
                    self.run().cluster
                );
                self.status.cause = Cause::new(reason::DELETING, message);
            }
            return self.delete_work();
        }
        let report = work.report.as_ref().filter(|_| !work.deleting);
        if let Some(report) = report {
            self.apply_report(report);
        }
        if let Some(run) = &mut self.status.run {
            run.unconfirmed =
                liveness == ClusterLiveness::Unconfirmed && self.status.stage == Stage::Running;
        }
        let wants_moving = self.wants_moving();
        match (self.status.stage, liveness) {
            _ if self.status.run.is_none() || !self.actions.is_empty() => {}
            (Stage::Completed | Stage::Failed, _) if work.deleting => {}
            _ if self.wants_rerun() => self.delete_work(),
            (Stage::Completed | Stage::Failed, _) => self.clean_up(),
            (_, ClusterLiveness::Lost) if wants_moving => self.leave_cluster(),
            // Until the agent has caught up, the job may have ended without the hub knowing.
            (
                _,
                ClusterLiveness::Lost | ClusterLiveness::Unsynced | ClusterLiveness::Unconfirmed,
            )
            | (Stage::Stopping, _) => {}
            _ if work.deleting => {}
            _ if wants_moving => self.stop(stopping::moved(), None),
            _ if self.job.requirements.suspend => {
                self.stop(Cause::new(reason::SUSPENDED, "spec.suspend was set"), None)
            }
            (_, ClusterLiveness::Synced { since }) => self.enforce_deadlines(report, since),
        }
    }

    /// Queues the job again after a failure, as often as its policy allows.
    fn requeue(&mut self, cause: Cause) {
        let policy = &self.job.policy;
        if policy
            .max_requeues
            .is_none_or(|max| self.status.requeues < max)
        {
            if self.may_stop(&cause) {
                self.status.requeues += 1;
                self.stop(cause, Some(policy.pause_after(self.status.requeues)));
            }
        } else if policy.retries_failure {
            self.enter(Stage::Failed, cause, true);
            self.clean_up();
        } else {
            let message = format!(
                "gave up after {} requeues: {}",
                self.status.requeues, cause.message
            );
            self.abandon(Cause::new(reason::REQUEUE_LIMIT, message));
        }
    }

    /// Fails the job and removes its objects. Its quota is released when the last pod is gone.
    fn abandon(&mut self, cause: Cause) {
        self.enter(Stage::Failed, cause, true);
        self.delete_work();
    }
}
