//! Keeps the planner's indexes, by queue, cluster, kind and time, in agreement with its jobs.
//!
//! To change a job, the scheduler takes it out with `unindex` and puts it back with `index`.

use std::collections::BTreeSet;

use super::{Id, Job, JobEntry, Planner};

pub(super) fn set_membership<T: Ord>(set: &mut BTreeSet<T>, member: T, present: bool) {
    match present {
        true => set.insert(member),
        false => set.remove(&member),
    };
}

impl Planner {
    pub(super) fn index(&mut self, id: &Id, entry: JobEntry) {
        self.count(id, &entry, true);
        self.jobs.insert(id.clone(), entry);
    }

    pub(super) fn unindex(&mut self, id: &Id) -> Option<JobEntry> {
        let entry = self.jobs.remove(id)?;
        self.count(id, &entry, false);
        Some(entry)
    }

    fn count(&mut self, id: &Id, entry: &JobEntry, present: bool) {
        let Job {
            status,
            requirements,
            ..
        } = &entry.job;
        let sign = if present { 1 } else { -1 };
        if let Some(time) = entry.wake {
            set_membership(&mut self.timers, (time, id.clone()), present);
        }
        let queue_state = self.queue_states.entry(status.queue.clone()).or_default();
        if entry.is_waiting() {
            queue_state
                .users
                .set_waiting(&status.user, entry.rank(id), present);
            let jobs = queue_state.scopes.entry(entry.scope.clone()).or_default();
            *jobs = if present { *jobs + 1 } else { *jobs - 1 };
            if *jobs == 0 {
                queue_state.scopes.remove(&entry.scope);
            }
            for kind in &requirements.needs.kinds {
                let jobs = self.kinds.entry(kind.clone()).or_default();
                *jobs = if present { *jobs + 1 } else { *jobs - 1 };
                if *jobs == 0 {
                    self.kinds.remove(kind);
                }
            }
        }
        if let (Some(run), Some(quota_reservation)) = (&status.run, status.quota_reservation()) {
            set_membership(&mut queue_state.admitted, id.clone(), present);
            set_membership(
                &mut queue_state.leaving,
                id.clone(),
                present && entry.is_leaving(),
            );
            queue_state.used.add(quota_reservation, sign);
            queue_state
                .users
                .add_held(&status.user, quota_reservation, sign);
            if !requirements.needs.ends {
                queue_state.long_running.add(quota_reservation, sign);
            }
            if let Some(queue) = self.quotas.queue(&status.queue) {
                let charge = self.quotas.charge(queue, quota_reservation, &run.flavors);
                self.quotas.add(queue, &charge, sign);
            }
            set_membership(
                &mut self
                    .cluster_states
                    .entry(run.cluster.clone())
                    .or_default()
                    .admitted,
                id.clone(),
                present,
            );
        }
    }
}
