//! Takes in the queues and what they share, and reports each queue's status.

use std::{collections::BTreeMap, sync::Arc};

use super::{Planner, QueueEntry};
use crate::{
    api::batch::{QueueDirectory, QueueSpec, QueueStatus, SharingObjects},
    planners::queue::{flavors::FlavorGroups, quota::QuotaForest},
};

impl Planner {
    /// Every queue, with the clusters that it may use.
    pub fn observe_queues(
        &mut self,
        queues: BTreeMap<String, (QueueSpec, Arc<[String]>)>,
        sharing: SharingObjects,
    ) {
        let listed = (queues.iter()).map(|(name, (spec, _))| (name.clone(), spec.users()));
        let directory = QueueDirectory::new(listed);
        let specs = queues.iter().map(|(name, (spec, _))| (name, spec));
        self.quotas = QuotaForest::new(specs, &sharing.cohorts);
        let entries = queues.into_iter().filter_map(|(name, (spec, clusters))| {
            let entry = QueueEntry {
                member: self.quotas.queue(&name)?,
                flavors: FlavorGroups::new(&spec.flavors, &sharing.flavors),
                spec,
                clusters,
            };
            Some((name, Arc::new(entry)))
        });
        let before = std::mem::replace(&mut self.queues, entries.collect());
        self.count_reservations();
        let has_changed = |part: fn(&QueueSpec, &QueueSpec) -> bool| {
            (before.iter()).any(|(name, old)| {
                self.queues
                    .get(name)
                    .is_none_or(|new| !part(&old.spec, &new.spec))
            })
        };
        if has_changed(|old, new| old.allow == new.allow) {
            self.jobs
                .values_mut()
                .for_each(|entry| entry.refusal = None);
        }
        if self.priority_classes != sharing.priority_classes
            || self.directory != directory
            || has_changed(|old, new| {
                old.max_priority == new.max_priority && old.priority_classes == new.priority_classes
            })
        {
            self.to_advance.extend(self.jobs.keys().cloned());
        }
        (self.directory, self.priority_classes) = (directory, sharing.priority_classes);
        for (name, queue_state) in &self.queue_states {
            // Their deadlines may have changed.
            if before.get(name).map(|it| &it.spec) != self.queues.get(name).map(|it| &it.spec) {
                self.to_advance.extend(queue_state.admitted.iter().cloned());
            }
        }
        // These name quotas by their positions. The next scan makes them again.
        self.promised_quota.clear();
        self.scan_all = true;
    }

    /// Adds the admitted jobs to a new forest.
    fn count_reservations(&mut self) {
        for (name, state) in &self.queue_states {
            let runs = state
                .admitted
                .iter()
                .filter_map(|id| self.jobs.get(id)?.job.status.run.as_ref());
            for run in runs {
                if let Some((queue, amounts)) =
                    self.quotas.queue(name).zip(run.quota_reservation.as_ref())
                {
                    self.quotas
                        .add(queue, &self.quotas.charge(queue, amounts, &run.flavors), 1);
                }
            }
        }
    }

    pub fn queue(&self, name: &str) -> Option<&QueueSpec> {
        self.queues.get(name).map(|queue| &queue.spec)
    }

    pub fn queue_status(&self, name: &str) -> QueueStatus {
        let mut status = QueueStatus::default();
        if let Some(state) = self.queue_states.get(name) {
            status.used = state.used.clone();
            (status.admitted, status.waiting) = (state.admitted.len(), state.users.waiting());
        }
        let Some(queue) = self.queues.get(name) else {
            return status;
        };
        let view = self.quotas.view();
        for (position, key) in self.quotas.keys(queue.member).iter().enumerate() {
            let used = view.usage(queue.member, position);
            if !key.flavor.is_empty() && used.nanos() > 0 {
                (status.flavors.entry(key.flavor.clone()).or_default()).set(&key.resource, used);
            }
            let borrowed =
                status.borrowed.get(&key.resource) + view.borrowed(queue.member, position);
            if borrowed.nanos() > 0 && !queue.spec.cohort.is_empty() {
                status.borrowed.set(&key.resource, borrowed);
            }
        }
        status.share = view.share(queue.member).rounded_up();
        status.clusters = queue.clusters.len();
        status
    }
}
