//! Enforces a job's deadlines.

use jiff::Timestamp;

use super::{Job, Transition, reports::is_unschedulable};
use crate::api::batch::{Cause, JobReport, JobState, Run, Stage, WrapperStatus, after, reason};

/// How long some of a job's pods may run while another of its objects cannot be created.
const MAX_PARTLY_CREATED_SECONDS: u32 = 10;
/// How long some of a gang's pods may run while the scheduler refuses others. The agent had found a
/// place for all, so another pod has taken it, or a rule applies that the agent cannot see.
const MAX_PARTLY_SCHEDULED_SECONDS: u32 = 30;

impl Transition<'_> {
    /// No deadline runs while the agent is unsynced, so each starts again at `synced_since`.
    pub(super) fn enforce_deadlines(
        &mut self,
        report: Option<&JobReport>,
        synced_since: Timestamp,
    ) {
        if let Some(cause) = self.exceeded_duration() {
            return self.abandon(cause);
        }
        if self.run().unobserved {
            return;
        }
        let (
            Job {
                requirements,
                policy,
                ..
            },
            needed,
        ) = (self.job, self.needed());
        let Run {
            short_since,
            failing_since,
            ..
        } = *self.run();
        let is_gated = self.run().gate_limit.is_some();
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
            start.is_some_and(|start| self.is_past(after(start.max(synced_since), seconds)))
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
        let mut limit = policy.time_to_start(requirements, queue.start_deadline(), requeues);
        if stage == Stage::Starting && pods.created() < needed {
            limit = limit.min(policy.admission_grace.unwrap_or(limit));
        }
        let is_stuck = |report: &JobReport| report.state == JobState::Creating && report.troubled;
        if stage == Stage::Starting && pods.active() > 0 && report.is_some_and(is_stuck) {
            limit = limit.min(MAX_PARTLY_CREATED_SECONDS);
        }
        if is_gated
            && stage == Stage::Starting
            && pods.running > 0
            && report.is_some_and(is_unschedulable)
        {
            limit = limit.min(MAX_PARTLY_SCHEDULED_SECONDS);
        }
        if has_lasted(starting_since.or(short_since), limit) {
            let message = match needed {
                0 if stage == Stage::Running => format!("it has lacked pods for {limit} s: {why}"),
                0 => format!("it did not start within {limit} s: {why}"),
                _ if pods.available() >= needed && stage == Stage::Running => {
                    format!("some of its pods have had no node for {limit} s: {why}")
                }
                _ if pods.available() >= needed => {
                    format!("its pods did not resume within {limit} s: {why}")
                }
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

    pub(super) fn exceeded_duration(&mut self) -> Option<Cause> {
        let limit = self.job.requirements.scheduling.dispatch_duration.limit;
        let first = self.status.first_admitted.filter(|_| limit > 0)?;
        let message = || format!("it has not finished within its dispatchDuration of {limit} s");
        self.is_past(after(first, limit))
            .then(|| Cause::new(reason::DURATION, message()))
    }

    /// Removes a finished job's objects when their retention time has passed.
    pub(super) fn clean_up(&mut self) {
        let (policy, holds_quota) = (&self.job.policy, self.status.quota_reservation().is_some());
        let keep = match self.status.stage {
            Stage::Completed => policy.keep_completed,
            _ => policy
                .keep_failed
                .or(holds_quota.then_some(policy.failure_grace)),
        };
        let keep = keep
            .into_iter()
            .chain(self.job.requirements.time_to_live)
            .min();
        let since = self.status.since;
        if keep.is_some_and(|seconds| self.is_past(after(since, seconds)))
            || (holds_quota && self.exceeded_duration().is_some())
        {
            self.delete_work();
        }
    }
}
