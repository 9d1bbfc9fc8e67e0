//! Tells the queue planner what has changed in the store and at the agents. Each round starts here.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use roadstead_model::planners::queue::{ClusterLiveness, Id, render::OWNER_ANNOTATIONS};

use super::{QueueController, read, usage::EndedReservation};
use crate::{
    kinds::{
        Bindings, ClusterSets, Cohorts, Decisions, Flavors, Kind, PriorityClasses, Queues, Wrappers,
    },
    store::{CLUSTERS, Cache, Change, Record, WORKS},
};

/// What must be read again.
#[derive(Default)]
struct Outdated {
    jobs: BTreeSet<Id>,
    queues: bool,
    /// Which clusters each queue and each namespace may use, and what the queues share.
    allowed_clusters: bool,
    liveness: bool,
}

impl Outdated {
    fn add(&mut self, change: &Change) {
        let (record, before) = (&change.record, change.before.as_deref());
        let is_edit = change.removed
            || before.is_none_or(|it| it.desired.revision != record.desired.revision);
        match record.key().resource.as_str() {
            Wrappers::RESOURCE => _ = self.jobs.insert(id_of(record)),
            WORKS => {
                let owner = OWNER_ANNOTATIONS.map(|name| record.meta().annotations.get(name));
                if let [Some(namespace), Some(name)] = owner {
                    self.jobs
                        .insert(Arc::new((namespace.clone(), name.clone())));
                }
            }
            Queues::RESOURCE => {
                self.queues = true;
                self.allowed_clusters |= is_edit;
            }
            CLUSTERS => {
                let selectable = |it: &Record| {
                    it.cluster_status()
                        .map(|it| (it.has_joined(), it.cluster_claims.clone()))
                };
                self.allowed_clusters |=
                    is_edit || before.and_then(selectable) != selectable(record);
                self.liveness |= change.removed
                    || before.is_none_or(|it| it.reachability_stamp != record.reachability_stamp);
            }
            ClusterSets::RESOURCE | Bindings::RESOURCE => self.allowed_clusters |= is_edit,
            Decisions::RESOURCE
            | Cohorts::RESOURCE
            | Flavors::RESOURCE
            | PriorityClasses::RESOURCE => self.allowed_clusters = true,
            _ => {}
        }
    }
}

pub(super) fn id_of(wrapper: &Record) -> Id {
    Arc::new((
        wrapper.key().namespace.to_string(),
        wrapper.key().name.to_string(),
    ))
}

impl QueueController {
    pub(super) fn observe(&mut self) {
        // Before the store is read, so that it has every report of the clusters that are synced.
        let has_synced_changed = self.read_synced();
        for (cluster, capacity) in self.agents.capacities().take_changes() {
            self.planner.observe_capacity(&cluster, capacity);
        }
        let store = self.registry.store().clone();
        let view = store.view();
        let mut outdated = self.read_changes(&view);
        for id in std::mem::take(&mut self.stale) {
            self.wrappers.remove(&id);
            outdated.jobs.insert(id);
        }
        outdated.jobs.extend(self.failure_logs.receive());
        if outdated.queues {
            outdated.allowed_clusters |= self.read_queues(&view);
        }
        if outdated.liveness || has_synced_changed {
            self.read_liveness(&view);
        }
        let holds_before = self.unreadable_jobs.clone();
        for id in &outdated.jobs {
            self.read_job(id, &view);
        }
        // The fleet snapshot takes its own view.
        drop(view);
        // Before the queues, whose allowance may have changed since.
        for (id, queue, why) in std::mem::take(&mut self.refused) {
            self.planner.refuse(&id, queue, why);
        }
        if outdated.allowed_clusters || self.unreadable_jobs != holds_before {
            self.observe_queues();
        }
        for (id, why) in std::mem::take(&mut self.unusable) {
            self.planner.reject(&id, why, Timestamp::now());
        }
    }

    /// Returns whether the synced clusters have changed.
    fn read_synced(&mut self) -> bool {
        let latest = self.synced_updates.borrow_and_update();
        if latest.has_changed() {
            self.synced = latest.clone();
        }
        latest.has_changed()
    }

    /// Everything is outdated in the first round, and when the store's history has been compacted
    /// past the last round.
    fn read_changes(&mut self, view: &Cache) -> Outdated {
        let position = self.position.replace(view.revision());
        let Some(changes) = position.and_then(|position| view.changes_after(position).ok()) else {
            let stored = view.all(Wrappers::RESOURCE).map(|wrapper| id_of(wrapper));
            return Outdated {
                jobs: stored.chain(self.wrappers.keys().cloned()).collect(),
                queues: true,
                allowed_clusters: true,
                liveness: true,
            };
        };
        let mut outdated = Outdated::default();
        changes.for_each(|change| outdated.add(change));
        outdated
    }

    fn read_job(&mut self, id: &Id, view: &Cache) {
        let record = view.get(Wrappers::RESOURCE, &id.0, &id.1);
        let known = self.planner.job(id);
        let known_work = known.and_then(|job| job.status.run_with_work());
        let known_work = known_work.and_then(|run| view.get(WORKS, &run.cluster, &run.work));
        if record.is_some()
            && record.map(|it| it.revision) == self.wrappers.get(id).map(|it| it.revision)
        {
            let mut work = known_work.map(|work| read::work(work));
            if let (Some(job), Some(wrapper), Some(record), Some(work)) =
                (known, record, known_work, &mut work)
            {
                self.failure_logs
                    .delay_failure(id, job, wrapper, record, work);
            }
            return self.planner.observe_work(id, work);
        }
        if known.map(|job| &*job.uid) != record.map(|record| &*record.meta().uid) {
            self.orphaned_works.extend(known_work.cloned());
            self.failure_logs.forget(id);
            if let Some(status) = known.map(|job| &job.status) {
                let ended = status.reservation_until(Timestamp::now());
                (self.unrecorded).extend(ended.map(|it| EndedReservation::new(&id.0, status, it)));
            }
        }
        match record {
            Some(record) => self.wrappers.insert(id.clone(), record.clone()),
            None => self.wrappers.remove(id),
        };
        // The planner forgets a job that cannot be read, and so takes no step for it.
        let mut job = record.map(|record| read::job(record, view));
        if let (Some(Ok(job)), Some(wrapper)) = (&mut job, record)
            && let Some(record) = job
                .status
                .run
                .as_ref()
                .and_then(|run| view.get(WORKS, &run.cluster, &run.work))
            && let Some(mut work) = job.work.take()
        {
            self.failure_logs
                .delay_failure(id, job, wrapper, record, &mut work);
            job.work = Some(work);
        }
        match &job {
            Some(Err(Some(hold))) => self.unreadable_jobs.insert(id.clone(), hold.clone()),
            _ => self.unreadable_jobs.remove(id),
        };
        self.planner.observe(id, job.and_then(Result::ok));
    }

    /// Returns whether any queue has become readable or unreadable.
    fn read_queues(&mut self, view: &Cache) -> bool {
        let (mut before, mut has_readability_changed) = (std::mem::take(&mut self.queues), false);
        for record in view.all(Queues::RESOURCE) {
            let name = &record.key().name;
            let queue = match before.remove(name.as_str()) {
                Some(known) if known.record.revision == record.revision => known,
                known => {
                    let queue = read::queue(record);
                    has_readability_changed |=
                        known.is_some_and(|it| it.status.is_some() != queue.status.is_some());
                    queue
                }
            };
            self.queues.insert(name.to_string(), queue);
        }
        has_readability_changed
    }

    fn read_liveness(&mut self, view: &Cache) {
        let mut before = std::mem::take(&mut self.liveness);
        for cluster in view.all(CLUSTERS) {
            let name = &cluster.key().name;
            let liveness = match before.remove(name.as_str()) {
                _ if cluster.reachability_stamp.reachability.is_unconfirmed() => {
                    ClusterLiveness::Unconfirmed
                }
                _ if !cluster.reachability_stamp.reachability.is_reachable() => {
                    ClusterLiveness::Lost
                }
                _ if !self.synced.contains(name.as_str()) => ClusterLiveness::Unsynced,
                Some(synced @ ClusterLiveness::Synced { .. }) => synced,
                _ => ClusterLiveness::Synced {
                    since: Timestamp::now(),
                },
            };
            self.planner.observe_liveness(name, liveness);
            self.liveness.insert(name.to_string(), liveness);
        }
        for deleted in before.keys() {
            self.planner
                .observe_liveness(deleted, ClusterLiveness::Lost);
        }
    }
}
