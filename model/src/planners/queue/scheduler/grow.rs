//! Raises an admitted job's reservation when its pods, as the cluster has admitted them, request
//! more. The agent keeps those pods at its scheduling gate meanwhile. `admit` calls it first.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Id, JobEntry, Planner};
use crate::api::batch::{Resources, Stage};

impl JobEntry {
    /// The reservation that its agent asks for, if that is more than it has.
    pub(super) fn wanted_reservation(&self) -> Option<Resources> {
        let (job, run) = (&self.job, self.job.status.run.as_ref()?);
        let work = job
            .work
            .as_ref()
            .filter(|work| !work.deleting && !job.deleting)?;
        let demand = work.report.as_ref()?.demand.as_ref()?;
        let mut wanted = run.quota_reservation.clone()?;
        for (name, _) in run.gate_limit.as_ref()?.iter() {
            wanted.set(name, wanted.get(name).max(demand.get(name)));
        }
        Some(wanted.without_zeros()).filter(|wanted| {
            matches!(job.status.stage, Stage::Starting | Stage::Running)
                && run.quota_reservation.as_ref() != Some(wanted)
        })
    }
}

impl Planner {
    pub(super) fn grow_reservations(&mut self, queues: &BTreeSet<String>, now: Timestamp) {
        for id in std::mem::take(&mut self.growing) {
            let queue = self.jobs.get(&id).map(|entry| &entry.job.status.queue);
            let is_due = queue.is_some_and(|it| queues.contains(it));
            if !is_due || self.grow(&id, now) == Some(false) {
                self.growing.insert(id);
            }
        }
    }

    /// `Some(false)` if the job runs on, and must wait for the quota.
    fn grow(&mut self, id: &Id, now: Timestamp) -> Option<bool> {
        let entry = self.jobs.get(id)?;
        let (wanted, status) = (entry.wanted_reservation()?, &entry.job.status);
        let (queue, run) = (self.queues.get(&status.queue)?.member, status.run.as_ref()?);
        let mut extra = wanted.clone();
        extra.add(run.quota_reservation.as_ref()?, -1);
        match self.quota_shortfall(id, queue, &extra, &run.flavors) {
            None => {
                let limit = self.gate_limit(queue, &wanted);
                self.apply_transition(id, now, |transition, _| {
                    transition.reserve_more(wanted, limit)
                });
            }
            Some(_) if status.pods.created() > status.pods.pending => {
                return Some(false);
            }
            Some(_) => {
                self.apply_transition(id, now, |transition, _| transition.requeue_with(wanted))
            }
        }
        Some(true)
    }
}
