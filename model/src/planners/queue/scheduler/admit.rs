//! Admission: goes through the waiting jobs of all queues, and admits those that fit. `queue_order`
//! says which queue is next, `users` which of its jobs, and `place` where that job goes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    Id, JobEntry, MAX_UPDATES, Planner, QueueEntry,
    place::provisions,
    queue_order::{Head, QueueOrder},
    users::Turns,
};
use crate::{
    api::batch::{Cause, Order, after, reason},
    planners::queue::quota::{Charge, MemberId, QuotaView},
};

/// Why jobs of one shape cannot be admitted. Free capacity only shrinks during a scan, so the
/// result can be reused.
#[derive(Clone)]
struct Inadmissible {
    cause: Arc<Cause>,
    /// The cluster on which such a job will fit once the running jobs have ended, if there is one.
    /// It is computed when first needed.
    reservation_target: Option<Option<String>>,
}

#[derive(Default)]
struct Scan {
    /// By queue and [`situation`]. A job that has a promise or a measured demand has its own entry.
    inadmissible: HashMap<(MemberId, u64, Option<Id>), Inadmissible>,
    reserved_clusters: BTreeMap<String, Id>,
}

/// A hash of a job's shape, and of what its earlier attempts mean for its admission.
fn situation(JobEntry { job, shape, .. }: &JobEntry) -> u64 {
    let mut hasher = DefaultHasher::new();
    let setback = job.status.setback.as_ref().map(|it| &it.cause.reason);
    (shape, job.bound_to(), &job.avoided, setback).hash(&mut hasher);
    if let Some(run) = &job.status.suspended_run {
        (&run.cluster, run.awaits_capacity).hash(&mut hasher);
        run.flavors.iter().for_each(|it| it.name.hash(&mut hasher));
    }
    hasher.finish()
}

impl Planner {
    pub(super) fn admit(&mut self, now: Timestamp) {
        let names = self.take_queues_to_scan();
        let mut scan = Scan::default();
        self.keep_promises(&names, &mut scan, now);
        self.grow_reservations(&names, now);
        let mut turns: HashMap<_, _> = (names.iter())
            .filter_map(|name| {
                let (queue, users) = (
                    self.queues.get(name)?,
                    &mut self.queue_states.get_mut(name)?.users,
                );
                let (limited, by_use) = (
                    self.quotas.keys(queue.member),
                    queue.spec.order != Order::Strict,
                );
                (users.waiting() > 0)
                    .then(|| (queue.member, (name, users.start_scan(limited, by_use, now))))
            })
            .collect();
        let heads = turns
            .values()
            .filter_map(|(name, turns)| self.head(name, turns));
        let mut order = QueueOrder::new(&self.quotas, heads);
        while let Some(member) = order.pop()
            && let Some((name, turns)) = turns.get_mut(&member)
            && let Some(id) = turns.current().map(|rank| rank.id.clone())
        {
            if self.updates.len() >= MAX_UPDATES {
                self.to_scan.extend(names.iter().cloned());
                return;
            }
            let holds_up_others = self.consider(&id, name, &mut scan, now);
            let users = &self.queue_states[*name].users;
            turns.advance(users);
            if let Some(cause) = holds_up_others {
                (turns.take_rest(users).iter())
                    .for_each(|rank| self.set_wait_reason(&rank.id, &cause));
            }
            order.put_back(&self.quotas, member, self.head(name, turns));
        }
        self.renew_cluster_reservations(&names, scan.reserved_clusters);
    }

    /// A job that has preempted others goes before all that wait. It loses what was kept for it once it
    /// is admitted, or would no longer fit.
    fn keep_promises(&mut self, names: &BTreeSet<String>, scan: &mut Scan, now: Timestamp) {
        for (id, (member, _)) in self.promised_quota.clone() {
            let name = &self.quotas.member(member).name.clone();
            if !names.contains(name) {
                continue;
            }
            let is_waiting = |it: &JobEntry| it.is_waiting() && it.job.status.queue == *name;
            let is_preempting = self.jobs.get(&id).is_some_and(is_waiting)
                && self.consider(&id, name, scan, now).is_some()
                && self.jobs.get(&id).is_some_and(|it| {
                    it.wait_reason
                        .as_deref()
                        .unwrap_or(&it.job.status.cause)
                        .reason
                        == reason::PREEMPTING
                });
            if !is_preempting {
                self.promised_quota.remove(&id);
            }
        }
    }

    /// A change in one queue concerns all that share quota with it.
    fn take_queues_to_scan(&mut self) -> BTreeSet<String> {
        let mut names = std::mem::take(&mut self.to_scan);
        if std::mem::take(&mut self.scan_all) {
            names.extend(self.queue_states.keys().cloned());
            return names;
        }
        let members = names.iter().filter_map(|name| self.quotas.queue(name));
        for root in BTreeSet::from_iter(members.map(|it| self.quotas.member(it).root)) {
            let queues = self.quotas.queues_beside(root).iter();
            names.extend(queues.map(|it| self.quotas.member(*it).name.clone()));
        }
        names
    }

    fn head(&self, name: &str, turns: &Turns) -> Option<Head> {
        let (queue, entry) = (self.queues.get(name)?, self.jobs.get(&turns.current()?.id)?);
        let mut charge = Charge::default();
        if !queue.spec.cohort.is_empty() {
            let choices = entry.choices(queue).into_iter();
            let charges =
                choices.map(|it| self.quotas.charge(queue.member, &entry.demand, &it.flavors));
            let first_that_fits =
                charges.min_by_key(|it| self.quotas.view().shortfall(queue.member, it).is_some());
            charge = first_that_fits.unwrap_or_default();
        }
        Some(Head {
            queue: queue.member,
            submitted: entry.job.status.submitted,
            charge,
        })
    }

    /// The quotas as one job sees them. What another job's victims free is kept for that job, even
    /// from its own queue. A larger job could otherwise take it, and be preempted in turn for ever.
    pub(super) fn quota_view(&self, id: &Id) -> QuotaView<'_> {
        let mut view = self.quotas.view();
        for (other, (queue, charge)) in &self.promised_quota {
            if other != id && self.jobs.get(other).is_some_and(JobEntry::is_waiting) {
                view.add(*queue, charge, 1);
            }
        }
        view
    }

    /// A cluster reservation lasts from one scan of its job's queue to the next, so that it also
    /// applies to the jobs of other queues that come earlier in the order.
    fn renew_cluster_reservations(
        &mut self,
        scanned: &BTreeSet<String>,
        renewed: BTreeMap<String, Id>,
    ) {
        let before = self.reserved_clusters.len();
        self.reserved_clusters.retain(|cluster, id| {
            let entry = self.jobs.get(id).filter(|entry| entry.is_waiting());
            renewed.get(cluster) == Some(id)
                || entry.is_some_and(|entry| !scanned.contains(&entry.job.status.queue))
        });
        self.scan_all |= self.reserved_clusters.len() < before;
    }

    /// Whether the cluster is reserved for another queue's job. Within a queue, a job that has a
    /// reservation holds up those behind it, and those ahead of it may use the cluster.
    pub(super) fn is_reserved(&self, cluster: &str, entry: &JobEntry) -> bool {
        let holder = self
            .reserved_clusters
            .get(cluster)
            .and_then(|id| self.jobs.get(id));
        holder.is_some_and(|it| it.is_waiting() && it.job.status.queue != entry.job.status.queue)
    }

    fn reserve_cluster(&mut self, cluster: String, id: &Id, scan: &mut Scan) {
        self.reserved_clusters.insert(cluster.clone(), id.clone());
        scan.reserved_clusters.insert(cluster, id.clone());
    }

    /// Why the job is not admitted to this queue, whatever is free.
    fn refusal(&self, entry: &JobEntry, name: &str, queue: &QueueEntry) -> Option<Arc<Cause>> {
        if let Some((_, cause)) = entry.refusal.as_ref().filter(|(queue, _)| queue == name) {
            return Some(cause.clone());
        }
        let kind = entry.job.requirements.needs.uncounted.as_ref()?;
        let message = format!(
            "queue {name} has a quota, and the pods of a {kind} cannot be counted; declare them in custompodresources, with replicas: 0 if it makes none"
        );
        (!self.quotas.keys(queue.member).is_empty())
            .then(|| Arc::new(Cause::new(reason::UNCOUNTED, message)))
    }

    /// Admits a job, or records why it waits. Returns why the rest of its queue must wait, if it
    /// must.
    fn consider(
        &mut self,
        id: &Id,
        name: &str,
        scan: &mut Scan,
        now: Timestamp,
    ) -> Option<Arc<Cause>> {
        let behind = |message: &str| Some(Arc::new(Cause::new(reason::BEHIND, message)));
        let queue = self.queues.get(name)?.clone();
        if queue.spec.hold {
            let held = Arc::new(Cause::new(reason::HELD, format!("queue {name} is on hold")));
            self.set_wait_reason(id, &held);
            return Some(held);
        }
        let entry = self.jobs.get(id)?;
        if let Some(cause) = self.refusal(entry, name, &queue) {
            self.set_wait_reason(id, &cause);
            return None;
        }
        let status = &entry.job.status;
        let is_starved = now >= after(status.since, queue.spec.reserve_after());
        let is_particular = self.promised_quota.contains_key(id) || !status.measured.is_empty();
        let key = (
            queue.member,
            situation(entry),
            is_particular.then(|| id.clone()),
        );
        let mut inadmissible = match scan.inadmissible.get(&key) {
            Some(inadmissible) => inadmissible.clone(),
            None => {
                let cause = self.place(id, &queue, now)?;
                if cause.reason != reason::AWAITING_REPORT
                    && let Some(preemption) = self.preempt(id, &queue, now)
                {
                    let cluster = preemption.cluster;
                    let message =
                        format!("waiting for the pods of other jobs to go, to run on {cluster}");
                    self.set_wait_reason(id, &Arc::new(Cause::new(reason::PREEMPTING, message)));
                    if preemption.frees_nodes {
                        self.reserve_cluster(cluster, id, scan);
                    }
                    if !queue.spec.cohort.is_empty() {
                        (self.promised_quota).insert(id.clone(), (queue.member, preemption.charge));
                    }
                    return behind("a job ahead of it is waiting for those that it preempted");
                }
                Inadmissible {
                    cause: Arc::new(cause),
                    reservation_target: None,
                }
            }
        };
        self.set_wait_reason(id, &inadmissible.cause);
        let reservation_target = match is_starved {
            true => inadmissible
                .reservation_target
                .get_or_insert_with(|| self.reservation_target(id, &queue, now))
                .clone(),
            false => None,
        };
        let lacks_quota = inadmissible.cause.reason == reason::QUOTA;
        let is_granted = ![reason::NOT_GRANTED, reason::CLUSTER_EXCLUDED]
            .contains(&inadmissible.cause.reason.as_str());
        scan.inadmissible.insert(key, inadmissible);
        if let Some(cluster) = reservation_target {
            if !lacks_quota {
                self.reserve_cluster(cluster, id, scan);
            }
            return behind("room is being kept for a job ahead of it that has waited long");
        }
        behind("the queue is strict, and a job ahead of it does not fit")
            .filter(|_| queue.spec.order == Order::Strict && is_granted)
    }

    /// A cluster on which the job will fit if it only waits. If there is none, reserving capacity
    /// for it would block the other jobs for ever. Borrowed quota may never be free, so it does not
    /// count.
    fn reservation_target(&self, id: &Id, queue: &QueueEntry, now: Timestamp) -> Option<String> {
        let entry = self.jobs.get(id)?;
        let needs = &entry.job.requirements.needs;
        let long_running = &self.queue_states.get(&entry.job.status.queue)?.long_running;
        // It prefers the cluster that has already been draining for it.
        let mut clusters = self.by_preference(entry, queue);
        clusters.sort_by_key(|cluster| self.reserved_clusters.get(*cluster) != Some(id));
        let choices = entry.choices(queue);
        let mut pairs = choices
            .iter()
            .flat_map(|choice| clusters.iter().map(move |it| (choice, *it)));
        let found = pairs.find(|(choice, cluster)| {
            let (Some(demand), Some(cluster_state)) = (
                entry.demand_on(cluster, choice),
                self.cluster_states.get(*cluster),
            ) else {
                return false;
            };
            let (forest, provisions) = (&self.quotas, provisions(&queue.spec, entry, cluster));
            let has_quota = forest
                .charge(queue.member, demand, &choice.flavors)
                .0
                .iter()
                .all(|(key, amount)| {
                    let taken = long_running.get(&forest.keys(queue.member)[*key].resource);
                    taken + *amount <= forest.quota(queue.member, *key)
                });
            let drained = || {
                cluster_state.free_capacity_without(&self.jobs, now, |_, other| {
                    other.job.requirements.needs.ends
                })
            };
            has_quota
                && forest
                    .lacks_flavor(queue.member, demand, &choice.flavors)
                    .is_none()
                && !self.is_reserved(cluster, entry)
                && cluster_state.check(needs, provisions).is_ok()
                && (provisions || drained().fit(&choice.sets).is_ok())
        });
        found.map(|(_, cluster)| cluster.clone())
    }
}
