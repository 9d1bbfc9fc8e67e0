//! What becomes of one job, admission aside.
//!
//! A job is queued again only after its agent has said that nothing of the attempt is left, and
//! that it had not succeeded. The one exception is a move that a user asks for.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    Cause, Directory, JobReport, JobState, MOVE_ANNOTATION, PodCounts, Policy, QueueSpec,
    RequestState, Run, Setback, Stage, Terms, WrapperStatus, after, doubled, reason,
};
use crate::{
    findings::Findings,
    meta::{Labels, ObjectMeta},
};

const LONGEST_PAUSE_AFTER_REFUSAL: u32 = 8;

/// A wrapper, as the planner sees it.
#[derive(Debug, Clone, PartialEq)]
pub struct Job {
    pub uid: String,
    pub labels: Labels,
    pub terms: Arc<Terms>,
    pub policy: Policy,
    pub deleting: bool,
    /// The attempt that a user wants moved.
    pub to_move: Option<u32>,
    pub status: WrapperStatus,
    /// The work that `status.run` names, if it exists.
    pub work: Option<WorkView>,
}

impl Job {
    pub fn new(
        meta: &ObjectMeta,
        terms: Terms,
        status: WrapperStatus,
        work: Option<WorkView>,
    ) -> Self {
        Self {
            uid: meta.uid.clone(),
            labels: meta.labels.clone(),
            policy: Policy::of(&terms, &meta.annotations, &mut Findings::default()),
            terms: Arc::new(terms),
            deleting: meta.deletion_timestamp.is_some(),
            to_move: meta
                .annotations
                .get(MOVE_ANNOTATION)
                .and_then(|it| it.parse().ok()),
            status,
            work,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct WorkView {
    pub deleting: bool,
    /// On the work's current generation.
    pub report: Option<JobReport>,
}

/// How far a cluster's reports can be trusted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Contact {
    #[default]
    Lost,
    /// Reachable as far as anyone knows, but its agent is not connected or not caught up.
    Silent,
    InStep {
        since: Timestamp,
    },
}

/// What must be committed with a new status. All but the last two are about the work that it names.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Create,
    /// Add the job's objects to its request for capacity.
    Start,
    Stop,
    Delete {
        cluster: String,
        work: String,
    },
    /// Take the finalizer off the wrapper.
    LetGo,
}

/// One look at one job.
pub(super) struct Turn<'a> {
    job: &'a Job,
    queue: &'a QueueSpec,
    now: Timestamp,
    pub status: WrapperStatus,
    pub actions: Vec<Action>,
    /// When to look again.
    pub wake: Option<Timestamp>,
}

impl<'a> Turn<'a> {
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

    pub fn advance(&mut self, namespace: &str, directory: &Directory, contact: Contact) {
        match &self.job.work {
            _ if self.status.run.is_none() => {}
            Some(work) => self.follow(work, contact),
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

    /// Whether `time` has come. If not, the job is looked at again then.
    fn is_past(&mut self, time: Timestamp) -> bool {
        if self.now < time {
            self.wake = self.wake.into_iter().chain([time]).min();
        }
        self.now >= time
    }

    fn run(&mut self) -> &mut Run {
        self.status.run.get_or_insert_default()
    }

    /// The job has no work.
    fn wait(&mut self, namespace: &str, directory: &Directory) {
        if self.job.deleting {
            return self.actions.push(Action::LetGo);
        }
        if self.status.stage.is_final() {
            return;
        }
        if let Some(cause) = self.overrun() {
            return self.enter(Stage::Failed, cause, true);
        }
        let choice = directory.choose(namespace, &self.job.labels).queue;
        self.status.queue = choice.clone().unwrap_or_default();
        if self
            .status
            .not_before
            .is_some_and(|time| self.is_past(time))
        {
            self.status.not_before = None;
        }
        // Admission says why a job in line waits.
        let is_out_of_date = self.status.stage != Stage::Queued
            || [reason::NO_QUEUE, reason::BACKOFF].contains(&self.status.cause.reason.as_str());
        match (choice, self.status.not_before) {
            _ if self.job.terms.suspend => {
                self.enter(
                    Stage::Suspended,
                    Cause::new(reason::SUSPENDED, "spec.suspend is set"),
                    false,
                );
            }
            (Err(why), _) => self.enter(Stage::Queued, Cause::new(reason::NO_QUEUE, why), false),
            (Ok(_), Some(time)) => {
                let message = format!("will try again at {}", time.strftime("%FT%TZ"));
                self.enter(
                    Stage::Queued,
                    Cause::new(reason::BACKOFF, message),
                    self.status.troubled,
                );
            }
            (Ok(_), None) if is_out_of_date => {
                self.enter(
                    Stage::Queued,
                    Cause::new(reason::SUBMITTED, "waiting for its turn"),
                    false,
                );
            }
            (Ok(_), None) => {}
        }
    }

    fn overrun(&mut self) -> Option<Cause> {
        let limit = self.job.terms.scheduling.dispatch_duration.limit;
        let first = self.status.first_admitted.filter(|_| limit > 0)?;
        let message = || format!("it has not finished within its dispatchDuration of {limit} s");
        self.is_past(after(first, limit))
            .then(|| Cause::new(reason::DURATION, message()))
    }

    /// Nobody can tell how far it got, so it is not run again.
    fn lose_work(&mut self) {
        let cluster = self.end_run().cluster;
        if !self.status.stage.is_final() && !self.job.deleting {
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
            self.actions.push(Action::Delete { cluster, work });
        }
    }

    fn follow(&mut self, work: &WorkView, contact: Contact) {
        self.run().unreachable = contact == Contact::Lost;
        if self.job.deleting {
            return self.delete_work();
        }
        let report = work.report.as_ref().filter(|_| !work.deleting);
        if let Some(report) = report {
            self.hear(report);
        }
        let wants_moving = self.job.to_move == Some(self.status.attempts);
        let moved = || Cause::new(reason::MOVED, "a user asked for it to be moved");
        match (self.status.stage, contact) {
            _ if self.status.run.is_none() || !self.actions.is_empty() => {}
            (Stage::Completed | Stage::Failed, _) if work.deleting => {}
            (Stage::Completed | Stage::Failed, _) => self.tidy(),
            (_, Contact::Lost) if wants_moving => {
                self.note_setback(moved());
                self.delete_work();
                self.end_run();
            }
            // Until the agent has caught up, the job may have ended without our knowing.
            (_, Contact::Lost | Contact::Silent) | (Stage::Stopping, _) => {}
            _ if work.deleting => {}
            _ if wants_moving => self.stop(moved(), None),
            _ if self.job.terms.suspend => {
                self.stop(Cause::new(reason::SUSPENDED, "spec.suspend was set"), None)
            }
            (_, Contact::InStep { since }) => self.enforce_deadlines(report, since),
        }
    }

    fn hear(&mut self, report: &JobReport) {
        let (stage, cause) = (self.status.stage, report.cause.clone());
        if !matches!(report.state, JobState::Stopping | JobState::Stopped) {
            // Pods are collected in the end, and what they did must outlast them.
            self.status.pods = PodCounts {
                succeeded: report.pods.succeeded.max(self.status.pods.succeeded),
                failed: report.pods.failed.max(self.status.pods.failed),
                ..report.pods
            };
        }
        match (stage, report.state) {
            (Stage::Completed | Stage::Failed, _) => {}
            (_, JobState::Succeeded) => {
                self.status.not_before = None;
                self.enter(Stage::Completed, cause, false);
            }
            (Stage::Stopping, JobState::Stopped) => {
                self.delete_work();
                self.end_run();
            }
            (Stage::Stopping, _) => {}
            (_, JobState::Refused) => {
                self.status.refusals = self.status.refusals.saturating_add(1);
                self.stop(
                    cause,
                    Some(doubled(
                        1,
                        self.status.refusals,
                        LONGEST_PAUSE_AFTER_REFUSAL,
                    )),
                );
            }
            (Stage::Provisioning, _) => self.hear_request(report),
            (_, JobState::Failed) if self.job.policy.retries_failure => self.requeue(cause),
            (_, JobState::Failed) => self.enter(Stage::Failed, cause, true),
            (_, JobState::Vanished) => self.abandon(cause),
            _ if report.request == Some(RequestState::CapacityRevoked) => {
                self.abandon(Cause::new(reason::REJECTED, cause.message));
            }
            _ => self.hear_pods(report),
        }
        if self.status.stage.is_final() && report.idle {
            self.run().booking = None;
        }
    }

    fn hear_request(&mut self, report: &JobReport) {
        let message = &report.cause.message;
        match report.request {
            _ if report.state == JobState::Vanished => self.retry_request(message.clone()),
            Some(RequestState::Provisioned) => {
                self.status.provisioning_failures = 0;
                self.run().awaits_capacity = false;
                let message = format!("capacity is provisioned on {}", self.run().cluster);
                self.enter(
                    Stage::Starting,
                    Cause::new(reason::ADMITTED, message),
                    false,
                );
                self.actions.push(Action::Start);
            }
            Some(RequestState::Failed | RequestState::BookingExpired) => {
                self.retry_request(message.clone())
            }
            Some(RequestState::CapacityRevoked) => {
                self.abandon(Cause::new(reason::REJECTED, message))
            }
            Some(RequestState::Pending) | None => {
                self.enter(
                    Stage::Provisioning,
                    Cause::new(reason::PROVISIONING, message),
                    report.troubled,
                );
            }
        }
    }

    fn retry_request(&mut self, message: String) {
        self.status.provisioning_failures += 1;
        let provisioning = self.queue.provisioning.clone().unwrap_or_default();
        match provisioning.backoff(self.status.provisioning_failures) {
            Some(pause) => self.stop(
                Cause::new(reason::PROVISIONING_FAILED, message),
                Some(pause),
            ),
            None => self.abandon(Cause::new(reason::REJECTED, message)),
        }
    }

    /// How many pods must run or have succeeded.
    fn needed(&self) -> u32 {
        match self.job.terms.scheduling.min_available {
            0 => self.job.terms.needs.awaited,
            asked => asked,
        }
    }

    fn hear_pods(&mut self, report: &JobReport) {
        let (job, now) = (self.job, self.now);
        let is_whole = report.state == JobState::Created
            && match self.needed() {
                0 => report.pods.available() > 0 || !(report.unanswered || report.troubled),
                needed => self.status.pods.available() >= needed,
            };
        let has_started = is_whole || self.status.stage == Stage::Running;
        let must_stay_whole = job.terms.scheduling.min_available > 0 || job.policy.retries_failure;
        let is_short = has_started && !is_whole && must_stay_whole;
        let is_failing = job.policy.retries_failure && report.pods.failed > 0;
        let run = self.run();
        run.short_since = is_short.then(|| run.short_since.unwrap_or(now));
        run.failing_since = is_failing.then(|| run.failing_since.unwrap_or(now));
        let running = Cause::new(reason::RUNNING, format!("running on {}", run.cluster));
        match has_started {
            true if !report.troubled => self.enter(Stage::Running, running, false),
            true => self.enter(Stage::Running, report.cause.clone(), true),
            false if report.troubled => self.enter(Stage::Starting, report.cause.clone(), true),
            false => self.enter(
                Stage::Starting,
                Cause::new(reason::STARTING, &report.cause.message),
                false,
            ),
        }
    }

    /// No deadline runs while the agent is away, so each starts again at `in_step_since`.
    fn enforce_deadlines(&mut self, report: Option<&JobReport>, in_step_since: Timestamp) {
        if let Some(cause) = self.overrun() {
            return self.abandon(cause);
        }
        let (Job { terms, policy, .. }, needed) = (self.job, self.needed());
        let Run {
            short_since,
            failing_since,
            ..
        } = *self.run();
        let WrapperStatus {
            stage,
            since,
            pods,
            requeues,
            ..
        } = self.status;
        let why = match report {
            Some(report) => report.cause.message.as_str(),
            None => "the agent has not reported on it",
        };
        let queue = self.queue;
        let mut has_lasted = |start: Option<Timestamp>, seconds| {
            start.is_some_and(|start| self.is_past(after(start.max(in_step_since), seconds)))
        };
        if stage == Stage::Provisioning {
            let limit = queue.provisioning.clone().unwrap_or_default().deadline();
            let is_ignored = report.is_none_or(|report| report.unanswered);
            let limit = if is_ignored {
                limit.min(queue.start_deadline())
            } else {
                limit
            };
            if has_lasted(Some(since), limit) {
                self.retry_request(format!("not provisioned within {limit} s: {why}"));
            }
            return;
        }
        let starting_since = (stage == Stage::Starting).then_some(since);
        let mut limit = policy.time_to_start(terms, queue.start_deadline(), requeues);
        if stage == Stage::Starting && pods.created() < needed {
            limit = limit.min(policy.admission_grace.unwrap_or(limit));
        }
        if has_lasted(starting_since.or(short_since), limit) {
            let message = match needed {
                0 => format!("it did not start within {limit} s: {why}"),
                _ => format!(
                    "{} of {needed} pods were running after {limit} s: {why}",
                    pods.available()
                ),
            };
            self.requeue(Cause::new(reason::START_DEADLINE, message));
        } else if has_lasted(failing_since, policy.failure_grace) {
            self.requeue(Cause::new(
                reason::FAILED_PODS,
                format!("{} of its pods failed", pods.failed),
            ));
        }
    }

    /// Tries again after a fault, as often as the job allows.
    fn requeue(&mut self, cause: Cause) {
        let policy = &self.job.policy;
        if policy
            .most_requeues
            .is_none_or(|most| self.status.requeues < most)
        {
            self.status.requeues += 1;
            self.stop(cause, Some(policy.pause_after(self.status.requeues)));
        } else if policy.retries_failure {
            self.enter(Stage::Failed, cause, true);
            self.tidy();
        } else {
            let message = format!(
                "gave up after {} requeues: {}",
                self.status.requeues, cause.message
            );
            self.abandon(Cause::new(reason::REQUEUE_LIMIT, message));
        }
    }

    fn note_setback(&mut self, cause: Cause) {
        let cluster = self.run().cluster.clone();
        self.status.setback = Some(Setback { cluster, cause });
    }

    /// A `pause` before the next attempt marks a fault.
    pub fn stop(&mut self, cause: Cause, pause: Option<u32>) {
        self.status.not_before = pause.map(|seconds| after(self.now, seconds));
        self.note_setback(cause.clone());
        self.enter(Stage::Stopping, cause, pause.is_some());
        self.actions.push(Action::Stop);
    }

    /// Fails the job and removes its objects. The booking goes with the last pod.
    fn abandon(&mut self, cause: Cause) {
        self.enter(Stage::Failed, cause, true);
        self.delete_work();
    }

    /// Removes a finished job's objects when their time is up.
    fn tidy(&mut self) {
        let (policy, is_booked) = (&self.job.policy, self.status.booking().is_some());
        let keep = match self.status.stage {
            Stage::Completed => policy.keep_completed,
            _ => policy
                .keep_failed
                .or(is_booked.then_some(policy.failure_grace)),
        };
        let since = self.status.since;
        if keep.is_some_and(|seconds| self.is_past(after(since, seconds)))
            || (is_booked && self.overrun().is_some())
        {
            self.delete_work();
        }
    }
}
