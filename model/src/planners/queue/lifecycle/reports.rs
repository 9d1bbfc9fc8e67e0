//! Applies an agent's report to a job's status.

use super::{JobAction, Transition};
use crate::{
    api::batch::{Cause, JobReport, JobState, PodCounts, RequestState, Stage, doubled, reason},
    health::probes::cause,
};

const MAX_PAUSE_AFTER_REFUSAL: u32 = 8;

pub(super) fn is_unschedulable(report: &JobReport) -> bool {
    report.troubled && report.pods.pending > 0 && report.cause.reason == cause::UNSCHEDULABLE
}

impl Transition<'_> {
    pub(super) fn apply_report(&mut self, report: &JobReport) {
        let (stage, cause) = (self.status.stage, report.cause.clone());
        let run = self.run();
        run.keeps_data |= report.keeps_data;
        run.unobserved = report.unobserved;
        if !report.unobserved && !matches!(report.state, JobState::Stopping | JobState::Stopped) {
            // Finished pods are eventually garbage-collected, so their counts never go down.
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
            (Stage::Stopping, JobState::Stopped) => self.apply_stopped(report),
            (Stage::Stopping, _) if report.unobserved => self.status.cause = cause,
            (Stage::Stopping, _) => {
                let setback = self.status.setback.as_ref();
                self.status.cause = setback.map_or(cause, |it| it.cause.clone());
            }
            (_, JobState::Refused) if !self.may_stop(&cause) => {}
            (_, JobState::Refused) => {
                self.record_refusal();
                self.stop(
                    cause,
                    Some(doubled(1, self.status.refusals, MAX_PAUSE_AFTER_REFUSAL)),
                );
            }
            (Stage::Provisioning, _) => self.apply_provisioning_state(report),
            (_, JobState::Failed) if self.job.policy.retries_failure && self.may_stop(&cause) => {
                self.requeue(cause)
            }
            (_, JobState::Failed) => self.enter(Stage::Failed, cause, true),
            (_, JobState::Vanished) => self.abandon(cause),
            _ if report.request == Some(RequestState::CapacityRevoked) => {
                self.abandon(Cause::new(reason::REJECTED, cause.message));
            }
            _ if report.unobserved => {
                let run = self.run();
                (run.short_since, run.failing_since) = (None, None);
                self.enter(stage, cause, false);
            }
            _ => self.apply_pod_counts(report),
        }
        if self.status.stage.is_final() && report.idle {
            self.run().quota_reservation = None;
        }
    }

    fn apply_provisioning_state(&mut self, report: &JobReport) {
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
                self.actions.push(JobAction::Start);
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

    pub(super) fn retry_request(&mut self, message: String) {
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
    pub(super) fn needed(&self) -> u32 {
        match self.job.requirements.scheduling.min_available {
            0 => self.job.requirements.needs.awaited,
            asked => asked,
        }
    }

    /// Pods that succeeded before a stop do not show that the job has started again.
    fn is_resuming(&self) -> bool {
        let (pods, before) = (self.status.pods, self.job.status.pods);
        let has_moved_on = pods.running >= self.needed()
            || (pods.running > 0 && pods.pending == 0)
            || pods.succeeded > before.succeeded;
        self.status.stage == Stage::Starting
            && self.status.run.as_ref().is_some_and(|run| run.resumed)
            && !has_moved_on
    }

    fn apply_pod_counts(&mut self, report: &JobReport) {
        let (job, now) = (self.job, self.now);
        let has_all_pods = report.state == JobState::Created
            && !self.is_resuming()
            && !report.lacks_gang_pods
            && match self.needed() {
                0 => report.pods.available() > 0 || !(report.unanswered || report.troubled),
                needed => self.status.pods.available() >= needed,
            };
        let must_keep_all_pods =
            job.requirements.scheduling.min_available > 0 || job.policy.retries_failure;
        // A pod that fails at once is never seen running, but its job counts as started. Requeueing
        // the job would reset its own count of failures, and it would run for ever.
        let pods = self.status.pods;
        let has_run_and_failed = !must_keep_all_pods
            && pods.failed > 0
            && pods.pending == 0
            && pods.created() >= self.needed();
        // A TrainJob starts once for its initializers, and again for the pods that train.
        let starts_again = report.lacks_gang_pods && pods.running == 0;
        let has_started = has_all_pods
            || (self.status.stage == Stage::Running && !starts_again)
            || (report.state == JobState::Created && has_run_and_failed);
        // The rest of a gang is idle while the pods of a lost node find no other. An elastic job
        // works on without its optional pods.
        let lacks_a_node = report.lacks_gang_pods
            || (self.needed() > pods.running.max(1) && is_unschedulable(report));
        let is_short = has_started && ((!has_all_pods && must_keep_all_pods) || lacks_a_node);
        if has_started {
            self.status.refused_by.clear();
        }
        let is_failing = job.policy.retries_failure && report.pods.failed > 0;
        let run = self.run();
        run.short_since = is_short.then(|| run.short_since.unwrap_or(now));
        run.failing_since = is_failing.then(|| run.failing_since.unwrap_or(now));
        let running = Cause::new(reason::RUNNING, format!("running on {}", run.cluster));
        match has_started {
            true if !report.troubled && !report.lacks_gang_pods => {
                self.enter(Stage::Running, running, false)
            }
            true => self.enter(Stage::Running, report.cause.clone(), true),
            false if report.troubled => self.enter(Stage::Starting, report.cause.clone(), true),
            false => self.enter(
                Stage::Starting,
                Cause::new(reason::STARTING, &report.cause.message),
                false,
            ),
        }
    }
}
