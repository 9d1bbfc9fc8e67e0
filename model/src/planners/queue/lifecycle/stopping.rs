//! Stops a job, and tracks what it leaves on its cluster until it resumes.

use super::{JobAction, Transition};
use crate::api::batch::{
    Cause, Claims, JobReport, JobState, Remains, Resources, Run, Setback, Stage, after, reason,
};

/// Bounds the lists of clusters in a job's status.
const MAX_REMEMBERED_CLUSTERS: usize = 64;

impl Transition<'_> {
    pub(super) fn record_refusal(&mut self) {
        let (cluster, refused_by) = (self.run().cluster.clone(), &mut self.status.refused_by);
        refused_by.retain(|it| *it != cluster);
        refused_by.push(cluster);
        if refused_by.len() > MAX_REMEMBERED_CLUSTERS {
            refused_by.remove(0);
        }
        self.status.refusals = self.status.refusals.saturating_add(1);
    }

    /// Queues a job again whose pods, none of which has started, request more than the quota has left.
    pub fn requeue_with(&mut self, demand: Resources) {
        let cluster = self.run().cluster.clone();
        let message = format!("with the cluster's defaults, its pods request {demand}");
        if self.status.measured.len() >= MAX_REMEMBERED_CLUSTERS {
            self.status.measured.pop_first();
        }
        self.status.measured.insert(cluster, demand);
        self.stop(Cause::new(reason::QUOTA, message), Some(0));
    }

    pub(super) fn record_setback(&mut self, cause: Cause) {
        let cluster = self.run().cluster.clone();
        self.status.setback = Some(Setback { cluster, cause });
    }

    pub(super) fn wants_moving(&self) -> bool {
        self.job.to_move == Some(self.status.attempts)
    }

    /// Whether the agent can stop the job without deleting its claims. If not, the status says why
    /// the job is not stopped.
    pub(super) fn may_stop(&mut self, cause: &Cause) -> bool {
        let requirements = &self.job.requirements;
        if self.run().can_stop(requirements) {
            return true;
        }
        // The agent's first report will say whether it keeps claims.
        if (self.job.work.as_ref()).is_none_or(|work| work.report.is_none()) {
            return false;
        }
        let message = format!(
            "it is not stopped, because the agent of {} may delete its PersistentVolumeClaims; upgrade that agent. It should stop because: {}",
            self.run().cluster,
            cause.message
        );
        let cause = Cause::new(reason::AGENT_TOO_OLD, message);
        self.enter(self.status.stage, cause, true);
        false
    }

    /// A job that has ended will not resume, so the objects that still run its pods are removed.
    pub fn preempt(&mut self, cause: Cause) {
        match self.status.stage.is_final() {
            true => self.delete_work(),
            false => self.stop(cause, None),
        }
    }

    /// `pause` is the wait before the next attempt. It is set only if the stop is due to a failure.
    pub fn stop(&mut self, cause: Cause, pause: Option<u32>) {
        if !self.may_stop(&cause) {
            return;
        }
        self.status.not_before = pause.map(|seconds| after(self.now, seconds));
        self.record_setback(cause.clone());
        self.pin_to_data();
        self.enter(Stage::Stopping, cause, pause.is_some());
        self.actions.push(JobAction::Stop);
    }

    /// Ties the job to its cluster if it may have written data there. A job that has never had a
    /// running pod is free to try elsewhere.
    fn pin_to_data(&mut self) {
        let pods = self.status.pods;
        let has_run = self.status.stage == Stage::Running || pods.created() > pods.pending;
        if has_run && self.job.requirements.claims() != Claims::None {
            self.status.resumes_on = Some(self.run().cluster.clone());
        }
    }

    /// The work is kept for the job to resume in, unless a fresh start loses nothing or was asked
    /// for.
    pub(super) fn apply_stopped(&mut self, report: &JobReport) {
        if report.remains == Remains::Progress {
            self.status.resumes_on = Some(self.run().cluster.clone());
        }
        // The same cluster may take it again, where its old objects would still have its names.
        if self.wants_moving() && report.remains != Remains::Nothing {
            return self.delete_work();
        }
        let is_fresh_start = self.wants_moving()
            || report.remains == Remains::Nothing
            || !self.run().has_objects()
            || (self.status.troubled && self.status.resumes_on.is_none());
        if is_fresh_start {
            self.delete_work();
            self.end_run();
            return;
        }
        let ended = self.end_run();
        if report.remains != Remains::Progress {
            self.status.pods.succeeded = 0;
        }
        self.status.suspended_run = Some(Run {
            cluster: ended.cluster,
            work: ended.work,
            id: ended.id,
            awaits_capacity: report.request.is_some(),
            keeps_data: ended.keeps_data,
            flavors: ended.flavors,
            gate_limit: ended.gate_limit,
            ..Run::default()
        });
    }

    /// Makes a suspended run the current one again if the job ends without being admitted.
    pub(super) fn follow_suspended(&mut self) {
        let work = self.job.work.as_ref();
        let report = work.and_then(|work| work.report.as_ref());
        if self.job.deleting
            || self.status.stage.is_final()
            || report.is_some_and(|report| report.state == JobState::Succeeded)
        {
            self.status.run = self.status.suspended_run.take();
        } else if work.is_none_or(|work| work.deleting) {
            self.status.run = self.status.suspended_run.take();
            self.lose_work();
        } else if let Some(cause) = self.exceeded_duration() {
            self.status.run = self.status.suspended_run.take();
            self.abandon(cause);
        } else if self.wants_moving() {
            self.status.run = self.status.suspended_run.take();
            self.leave_cluster();
        }
    }

    /// Gives up the attempt without waiting for its agent.
    pub(super) fn leave_cluster(&mut self) {
        self.record_setback(moved());
        self.delete_work();
        self.end_run();
    }
}

pub(super) fn moved() -> Cause {
    Cause::new(reason::MOVED, "a user asked for it to be moved")
}
