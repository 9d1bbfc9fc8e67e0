//! Chooses the jobs to preempt for one that waits: those of other queues that borrow too much, and
//! those of lower priority in its own. `admit` calls it, and `reclaim` picks among other queues' jobs.

use std::collections::HashSet;

use jiff::Timestamp;

use super::{
    Id, JobEntry, Planner, QueueEntry,
    place::{Choice, provisions},
    reclaim::Claim,
};
use crate::{
    api::batch::{self, Cause, JobRequirements, Reclaim, Stage, WrapperStatus, reason},
    planners::queue::{
        ordering,
        quota::{Charge, MemberId, QuotaView},
    },
};

/// A job can be preempted only if stopping it keeps its claims. And while its pods cannot be
/// watched, a stop would free no quota.
pub(super) fn can_preempt(status: &WrapperStatus, requirements: &JobRequirements) -> bool {
    (status.run.as_ref()).is_some_and(|run| run.can_stop(requirements) && !run.unobserved)
}

/// Where a job will run once its victims are gone.
pub(super) struct Preemption {
    pub cluster: String,
    pub charge: Charge,
    /// It needs the victims' nodes, and not only their quota.
    pub frees_nodes: bool,
}

/// An admitted job on a cluster that answers. Nothing can be stopped on any other.
#[derive(Clone)]
pub(super) struct Admitted<'a> {
    pub id: &'a Id,
    pub entry: &'a JobEntry,
    pub queue: MemberId,
    pub cluster: &'a str,
    pub charge: Charge,
}

/// The admitted jobs that matter to one that waits.
#[derive(Default)]
struct Rivals<'a> {
    /// They are being stopped or deleted already.
    leaving: Vec<Admitted<'a>>,
    /// Some of those were preempted for this job.
    awaits_victims: bool,
    /// Of lower priority, in its own queue, in the order in which they are preempted.
    own: Vec<Admitted<'a>>,
    /// Of queues that borrow.
    others: Vec<Admitted<'a>>,
}

impl Planner {
    /// Stops a minimal set of jobs. They keep their quota reservations until their pods are gone.
    pub(super) fn preempt(
        &mut self,
        id: &Id,
        queue: &QueueEntry,
        now: Timestamp,
    ) -> Option<Preemption> {
        let entry = self.jobs.get(id)?;
        let rivals = self.rivals(id, entry, queue)?;
        let (choices, clusters) = (entry.choices(queue), self.by_preference(entry, queue));
        let pairs = choices
            .iter()
            .flat_map(|choice| clusters.iter().map(move |it| (choice, *it)));
        let options = pairs
            .filter_map(|(choice, cluster)| self.victims(id, queue, choice, cluster, &rivals, now));
        let (victims, preemption) = options.min_by_key(|(victims, _)| victims.len())?;
        if victims.is_empty() && !rivals.awaits_victims {
            return None;
        }
        let (priority, name) = (entry.job.priority(), &entry.job.status.queue);
        let causes = victims.into_iter().map(|victim| {
            let message = match victim.queue == queue.member {
                true => format!("preempted by a job of priority {priority}"),
                false => format!("preempted to return borrowed quota, for a job of queue {name}"),
            };
            (victim.id.clone(), Cause::new(reason::PREEMPTED, message))
        });
        for (victim, cause) in Vec::from_iter(causes) {
            self.apply_transition(&victim, now, |transition, _| transition.preempt(cause));
        }
        Some(preemption)
    }

    /// `None` if there is nobody to preempt, and no preempted job to wait for.
    fn rivals(&self, id: &Id, entry: &JobEntry, queue: &QueueEntry) -> Option<Rivals<'_>> {
        let (forest, priority) = (&self.quotas, entry.job.priority());
        let within_queue = queue.spec.preemption == batch::Preemption::LowerPriority;
        let reclaims = !queue.spec.cohort.is_empty() && queue.spec.reclaim != Reclaim::Never;
        let (mut rivals, view) = (Rivals::default(), self.quota_view(id));
        for &member in forest
            .queues_beside(queue.member)
            .iter()
            .filter(|_| within_queue || reclaims)
        {
            let Some(state) = self.queue_states.get(&forest.member(member).name) else {
                continue;
            };
            let is_own = member == queue.member;
            let may_lose_jobs = match is_own {
                true => within_queue,
                false => {
                    reclaims
                        && (0..forest.keys(member).len())
                            .any(|key| view.borrowed(member, key).nanos() > 0)
                }
            };
            let ids = if may_lose_jobs {
                &state.admitted
            } else {
                &state.leaving
            };
            for other in ids.iter().filter_map(|id| self.reachable(id, member)) {
                let job = &other.entry.job;
                let is_lower = job.priority() < priority;
                if state.leaving.contains(other.id) {
                    // In a cohort, only the job that has preempted it may count on its quota.
                    rivals.awaits_victims |= match queue.spec.cohort.is_empty() {
                        true => is_lower,
                        false => self.promised_quota.contains_key(id),
                    };
                    rivals.leaving.push(other);
                } else if !can_preempt(&job.status, &job.requirements) {
                } else if is_own {
                    rivals.own.extend(is_lower.then_some(other));
                } else if is_lower || queue.spec.reclaim == Reclaim::Any {
                    rivals.others.push(other);
                }
            }
        }
        rivals
            .own
            .sort_by_key(|it| ordering::victim_key(&it.entry.job));
        rivals.others.sort_by_key(|it| {
            let job = &it.entry.job;
            (
                job.status.run.as_ref().is_some_and(|run| run.reclaimed),
                ordering::victim_key(job),
            )
        });
        (rivals.awaits_victims || !rivals.own.is_empty() || !rivals.others.is_empty())
            .then_some(rivals)
    }

    fn reachable<'a>(&'a self, id: &'a Id, queue: MemberId) -> Option<Admitted<'a>> {
        let entry = self.jobs.get(id)?;
        let run = entry.job.status.run.as_ref()?;
        self.cluster_states
            .get(&run.cluster)
            .filter(|it| it.is_synced())?;
        let charge = self
            .quotas
            .charge(queue, run.quota_reservation.as_ref()?, &run.flavors);
        Some(Admitted {
            id,
            entry,
            queue,
            cluster: &run.cluster,
            charge,
        })
    }

    /// The jobs that must go for this one to run on this cluster with these flavors.
    fn victims<'r, 'a>(
        &self,
        id: &Id,
        queue: &QueueEntry,
        choice: &Choice,
        cluster: &str,
        rivals: &'r Rivals<'a>,
        now: Timestamp,
    ) -> Option<(Vec<&'r Admitted<'a>>, Preemption)> {
        let entry = self.jobs.get(id)?;
        let (demand, cluster_state) = (
            entry.demand_on(cluster, choice)?,
            self.cluster_states.get(cluster)?,
        );
        let (member, provisions) = (queue.member, provisions(&queue.spec, entry, cluster));
        cluster_state
            .check(&entry.job.requirements.needs, provisions)
            .ok()?;
        if self.is_reserved(cluster, entry)
            || self
                .quotas
                .lacks_flavor(member, demand, &choice.flavors)
                .is_some()
        {
            return None;
        }
        let charge = self.quotas.charge(member, demand, &choice.flavors);
        let quota_without = |victims: &[&Admitted]| -> QuotaView {
            let mut view = self.quota_view(id);
            rivals
                .leaving
                .iter()
                .for_each(|it| view.add(it.queue, &it.charge, -1));
            victims
                .iter()
                .for_each(|it| view.add(it.queue, &it.charge, -1));
            view
        };
        let fits_on_nodes = |gone: HashSet<&Id>| {
            let free =
                || cluster_state.free_capacity_without(&self.jobs, now, |id, _| gone.contains(id));
            provisions || free().fit(&choice.sets).is_ok()
        };
        let fits = |victims: &[&Admitted]| {
            let gone = rivals
                .leaving
                .iter()
                .map(|it| it.id)
                .chain(victims.iter().map(|it| it.id));
            quota_without(victims).shortfall(member, &charge).is_none()
                && fits_on_nodes(gone.collect())
        };
        let frees_nodes = !fits_on_nodes(HashSet::new());
        let claim = Claim {
            forest: &self.quotas,
            queue: member,
            charge: &charge,
            cluster: frees_nodes.then_some(cluster),
            was_preempted: (entry.job.status.setback.as_ref())
                .is_some_and(|it| it.cause.reason == reason::PREEMPTED),
        };
        let own: Vec<_> = rivals.own.iter().collect();
        let after = |first: Vec<&'r Admitted<'a>>, last: &[&'r Admitted<'a>]| {
            let candidates = [
                &claim.victims(quota_without(&first), &rivals.others)[..],
                last,
            ]
            .concat();
            let more = fewest(&candidates, |more| fits(&[&first[..], more].concat()))?;
            Some([first, more].concat())
        };
        // Failing that, its own queue's jobs may go first, to bring it within its own quota.
        let victims = after(Vec::new(), &own).or_else(|| {
            let is_within = |gone: &[&Admitted]| {
                !quota_without(gone)
                    .with(member, &charge)
                    .borrows(member, &charge)
            };
            after(fewest(&own, is_within).filter(|it| !it.is_empty())?, &[])
        })?;
        Some((
            victims,
            Preemption {
                cluster: cluster.into(),
                charge,
                frees_nodes,
            },
        ))
    }
}

impl JobEntry {
    /// Whether its reservation will be freed without anything more being done.
    pub(super) fn is_leaving(&self) -> bool {
        self.job.status.stage == Stage::Stopping
            || self.job.work.as_ref().is_none_or(|work| work.deleting)
    }
}

/// Takes candidates in order until `is_enough`, and then drops each that is not needed, the last
/// first.
fn fewest<T: Copy>(candidates: &[T], is_enough: impl Fn(&[T]) -> bool) -> Option<Vec<T>> {
    if !is_enough(candidates) {
        return None;
    }
    // Each test recomputes the whole cluster's capacity, so this uses a binary search.
    let (mut too_few, mut count) = (0, candidates.len());
    while too_few < count {
        let middle = too_few.midpoint(count);
        match is_enough(&candidates[..middle]) {
            true => count = middle,
            false => too_few = middle + 1,
        }
    }
    let mut victims = candidates[..count].to_vec();
    for position in (0..count).rev() {
        let spared = victims.remove(position);
        if !is_enough(&victims) {
            victims.insert(position, spared);
        }
    }
    Some(victims)
}
