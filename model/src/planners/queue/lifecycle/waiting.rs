//! Decides whether a job that has no work is waiting for admission, and in which queue.

use super::{JobAction, Transition};
use crate::api::batch::{Cause, Claims, QueueDirectory, Stage, WrapperStatus, after, reason};

/// A cluster's defaults may change, so what they added to a waiting job is forgotten after this long.
const MEASUREMENT_SECONDS: u32 = 600;

impl Transition<'_> {
    /// The attempts go on being counted, since they name the works.
    fn rerun(&mut self) {
        let ended = std::mem::take(&mut self.status);
        let has_data = self.job.requirements.claims() != Claims::None && ended.pods.created() > 0;
        self.status = WrapperStatus {
            user: ended.user,
            attempts: ended.attempts,
            reruns: self.job.wanted_reruns,
            resumes_on: (ended.last_reservation.as_ref())
                .filter(|_| has_data)
                .map(|it| it.cluster.clone()),
            last_reservation: ended.last_reservation,
            ..WrapperStatus::new(ended.queue, self.now)
        };
    }

    pub(super) fn wait(&mut self, namespace: &str, directory: &QueueDirectory) {
        if self.job.deleting {
            return self.actions.push(JobAction::RemoveFinalizer);
        }
        if self.wants_rerun() {
            self.rerun();
        }
        if self.status.stage.is_final() {
            return;
        }
        if !self.status.measured.is_empty()
            && self.status.stage == Stage::Queued
            && self.is_past(after(self.status.since, MEASUREMENT_SECONDS))
        {
            self.status.measured.clear();
        }
        if self.wants_moving() {
            self.status.resumes_on = None;
        }
        if let Some(cause) = self.exceeded_duration() {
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
        // Admission writes why a waiting job is not admitted, so that reason is left as it is.
        let is_out_of_date = self.status.stage != Stage::Queued
            || [reason::NO_QUEUE, reason::BACKOFF].contains(&self.status.cause.reason.as_str());
        match (choice, self.status.not_before) {
            _ if self.job.requirements.suspend => {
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
}
