//! Finds the flavors and the cluster on which one job fits now, and admits it there. `admit` calls it.

use std::{borrow::Cow, cmp::Reverse};

use jiff::Timestamp;

use super::{Id, JobEntry, Planner, QueueEntry, cluster_state::ClusterRejection};
use crate::{
    api::batch::{
        AssignedFlavor, Cause, PodCounts, PodSet, QueueSpec, Resources, Run, Stage, reason,
    },
    planners::queue::{JobAction, flavors, ordering, quota::MemberId, render},
};

/// One way to run a job, apart from the cluster.
pub(super) struct Choice<'a> {
    pub flavors: Vec<AssignedFlavor>,
    pub sets: Cow<'a, [PodSet]>,
}

/// Whether the job needs a ProvisioningRequest. A work that resumes makes one only if it did at
/// first, since its pods name the request.
pub(super) fn provisions(queue: &QueueSpec, entry: &JobEntry, cluster: &str) -> bool {
    let suspended = entry.job.status.suspended_run.as_ref();
    queue.provisioning.is_some()
        && !entry.job.requirements.needs.sets.is_empty()
        && suspended.is_none_or(|run| run.cluster != cluster || run.awaits_capacity)
}

impl JobEntry {
    /// In the order of the queue's flavors.
    pub(super) fn choices(&self, queue: &QueueEntry) -> Vec<Choice<'_>> {
        let mut demand = Cow::Borrowed(&self.demand);
        (self.job.status.measured.values()).for_each(|it| demand.to_mut().raise_to(it));
        let choices = queue.flavors.choices(&demand).into_iter();
        let usable = choices.filter_map(|flavors| {
            let sets = flavors::pod_sets(&self.job.requirements.needs, &flavors)?;
            Some(Choice { flavors, sets })
        });
        usable.collect()
    }

    /// What it must reserve on this cluster. `None` if it would resume there with other flavors than
    /// its pods select.
    pub(super) fn demand_on(&self, cluster: &str, choice: &Choice) -> Option<&Resources> {
        let status = &self.job.status;
        let suspended = status
            .suspended_run
            .as_ref()
            .filter(|run| run.cluster == cluster);
        let names = choice.flavors.iter().map(|it| &it.name);
        suspended
            .is_none_or(|run| run.flavors.iter().map(|it| &it.name).eq(names))
            .then(|| status.measured.get(cluster).unwrap_or(&self.demand))
    }
}

impl Planner {
    /// Admits the job, or returns why it cannot be admitted.
    pub(super) fn place(&mut self, id: &Id, queue: &QueueEntry, now: Timestamp) -> Option<Cause> {
        let entry = self.jobs.get(id)?;
        let (name, needs) = (&entry.job.status.queue, &entry.job.requirements.needs);
        let clusters = self.by_preference(entry, queue);
        if let Some(cause) = self
            .why_no_cluster(id, entry, queue)
            .filter(|_| clusters.is_empty())
        {
            return Some(cause);
        }
        let (mut lacks_quota, mut nearest, mut found) = (None, None, None);
        'choices: for choice in entry.choices(queue) {
            if let Some(cause) =
                self.quota_shortfall(id, queue.member, &entry.demand, &choice.flavors)
            {
                lacks_quota.get_or_insert(cause);
                continue;
            }
            // A cluster that is only now being asked for its capacity is not passed over.
            let mut awaited = None;
            for cluster in &clusters {
                let Some(demand) = entry.demand_on(cluster, &choice) else {
                    continue;
                };
                if *demand != entry.demand
                    && let Some(cause) =
                        self.quota_shortfall(id, queue.member, demand, &choice.flavors)
                {
                    lacks_quota.get_or_insert(cause);
                    continue;
                }
                let provisions = provisions(&queue.spec, entry, cluster);
                let (is_reserved, key) = (
                    self.is_reserved(cluster, entry),
                    self.cluster_key(entry, cluster),
                );
                let cluster_state = self.cluster_states.entry((*cluster).clone()).or_default();
                let checked = cluster_state.check(needs, provisions);
                if checked == Err(ClusterRejection::NotReported) && cluster_state.awaits_report(now)
                {
                    awaited.get_or_insert((key, *cluster));
                }
                if awaited.is_some_and(|(better, _)| better < key) {
                    continue;
                }
                let outcome = checked.and_then(|()| {
                    if provisions || needs.sets.is_empty() {
                        return Ok(());
                    }
                    let free_capacity = cluster_state.free_capacity(&self.jobs, now);
                    let assignment = free_capacity.fit(&choice.sets)?;
                    if is_reserved {
                        return Err(ClusterRejection::Reserved);
                    }
                    free_capacity.take(assignment);
                    Ok(())
                });
                match outcome {
                    Ok(()) => {
                        found = Some((*cluster, provisions, demand.clone(), choice.flavors));
                        break 'choices;
                    }
                    Err(rejection) => nearest = nearest.max(Some((rejection, Reverse(*cluster)))),
                }
            }
            if let Some((_, cluster)) = awaited {
                let message = format!("waiting for {cluster} to report what is free");
                return Some(Cause::new(reason::AWAITING_REPORT, message));
            }
        }
        if let Some((cluster, provisions, demand, flavors)) = found {
            self.admit_to(id, queue, cluster, provisions, (demand, flavors), now);
            return None;
        }
        Some(match (nearest, lacks_quota) {
            (Some((rejection, _)), Some(cause)) if rejection.rules_out() => cause,
            (Some((rejection, Reverse(cluster))), _) => rejection.explain(cluster),
            (None, Some(cause)) => cause,
            (None, None) if clusters.is_empty() => Cause::new(
                reason::NO_CLUSTER,
                format!("queue {name} has no cluster to use"),
            ),
            (None, None) => {
                let message = match entry.job.status.suspended_run {
                    Some(_) => format!(
                        "queue {name} no longer has the flavors that it ran on; `roadstead move` starts it afresh"
                    ),
                    None => format!(
                        "queue {name} has no existing ResourceFlavor that its node selector and affinity allow"
                    ),
                };
                Cause::new(reason::NO_FLAVOR, message)
            }
        })
    }

    /// For a job that may use none of its queue's clusters.
    fn why_no_cluster(&self, id: &Id, entry: &JobEntry, queue: &QueueEntry) -> Option<Cause> {
        let name = &entry.job.status.queue;
        if !self.open_to(&entry.scope, queue).is_empty() {
            let message = match entry.job.bound_to() {
                Some(cluster) => format!(
                    "its data or progress is on {cluster}, which it may not use now; `roadstead move` starts it afresh elsewhere"
                ),
                None => format!("it was moved off the only cluster of queue {name}"),
            };
            return Some(Cause::new(reason::CLUSTER_EXCLUDED, message));
        }
        let message = format!(
            "namespace {} has been granted no cluster: an administrator must list it in a Queue's spec.namespaces, or bind a ManagedClusterSet to it",
            id.0
        );
        (!queue.clusters.is_empty()).then(|| Cause::new(reason::NOT_GRANTED, message))
    }

    /// Why `demand` does not fit in the quota now, if it does not.
    pub(super) fn quota_shortfall(
        &self,
        id: &Id,
        queue: MemberId,
        demand: &Resources,
        flavors: &[AssignedFlavor],
    ) -> Option<Cause> {
        let (forest, member) = (&self.quotas, self.quotas.member(queue));
        if let Some(resource) = forest.lacks_flavor(queue, demand, flavors) {
            let message = format!(
                "needs {resource}, for which it has no flavor in queue {}",
                member.name
            );
            return Some(Cause::new(reason::QUOTA, message));
        }
        let (key, wanted) = self
            .quota_view(id)
            .shortfall(queue, &forest.charge(queue, demand, flavors))?;
        // The message leaves out how much is in use. That changes too often to be written into
        // every waiting job.
        let (limit, maximum, name) = (
            forest.quota(queue, key),
            forest.maximum(queue, key),
            &member.name,
        );
        let why = match (member.parent.is_some(), wanted > maximum) {
            (false, true) => format!(", more than the whole quota of {limit} in queue {name}"),
            (false, false) => {
                format!("; too little is left of the quota of {limit} in queue {name}")
            }
            (true, true) => {
                format!(", more than the {maximum} that queue {name} can have with borrowing")
            }
            (true, false) => format!(
                "; too little is left of the quota of {limit} in queue {name}, and of what it may borrow"
            ),
        };
        let key = &forest.keys(queue)[key];
        let of_flavor = if key.flavor.is_empty() {
            ""
        } else {
            " of flavor "
        };
        let message = format!(
            "needs {wanted} {}{of_flavor}{}{why}",
            key.resource, key.flavor
        );
        Some(Cause::new(reason::QUOTA, message))
    }

    fn cluster_key(&self, entry: &JobEntry, cluster: &str) -> ordering::ClusterKey {
        let admitted = self
            .cluster_states
            .get(cluster)
            .map_or(0, |it| it.admitted.len());
        ordering::cluster_key(&entry.job, cluster, admitted)
    }

    /// The clusters that the job may use, the most preferred first.
    pub(super) fn by_preference<'a>(
        &self,
        entry: &JobEntry,
        queue: &'a QueueEntry,
    ) -> Vec<&'a String> {
        let mut clusters = self.open_to(&entry.scope, queue);
        clusters.retain(|cluster| {
            entry.job.bound_to().is_none_or(|only| only == *cluster)
                && entry.job.avoided.as_ref() != Some(cluster)
        });
        clusters.sort_by_cached_key(|cluster| self.cluster_key(entry, cluster));
        clusters
    }

    /// The part of a reservation that the agent holds the pods to: the resources that have a quota.
    pub(super) fn gate_limit(&self, queue: MemberId, reservation: &Resources) -> Resources {
        let mut limit = Resources::default();
        for key in self.quotas.keys(queue) {
            limit.set(&key.resource, reservation.get(&key.resource));
        }
        limit
    }

    fn admit_to(
        &mut self,
        id: &Id,
        queue: &QueueEntry,
        cluster: &str,
        provisions: bool,
        (demand, flavors): (Resources, Vec<AssignedFlavor>),
        now: Timestamp,
    ) {
        let Some(JobEntry { job, .. }) = self.jobs.get(id) else {
            return;
        };
        let attempt = job.status.attempts.saturating_add(1);
        let (mut run, mut pods) = (
            render::new_run(&id.1, &job.uid, attempt, cluster),
            PodCounts::default(),
        );
        let mut is_gated = !job.requirements.needs.sets.is_empty()
            && self
                .cluster_states
                .get(cluster)
                .is_some_and(|it| it.gates_pods());
        run.flavors = flavors;
        let actions = match job.status.suspended_run.clone() {
            Some(suspended) if suspended.cluster == cluster => {
                pods.succeeded = job.status.pods.succeeded;
                is_gated = suspended.gate_limit.is_some();
                run = Run {
                    resumed: true,
                    ..suspended
                };
                vec![JobAction::Resume]
            }
            Some(Run { cluster, work, .. }) => {
                vec![JobAction::Delete { cluster, work }, JobAction::Create]
            }
            None => vec![JobAction::Create],
        };
        run.reclaimed = (self.promised_quota.get(id)).is_some_and(|(_, charge)| {
            !(self.quotas.view().with(queue.member, charge)).borrows(queue.member, charge)
        });
        run.gate_limit = is_gated.then(|| self.gate_limit(queue.member, &demand));
        (run.quota_reservation, run.reserved_at) = (Some(demand), Some(now));
        run.awaits_capacity = provisions;
        if let Some(cluster_state) = self.cluster_states.get_mut(cluster) {
            cluster_state.record_return(&run.id);
        }
        self.apply_transition(id, now, |transition, _| {
            transition.status.attempts = attempt;
            transition.status.first_admitted.get_or_insert(now);
            transition.status.pods = pods;
            (transition.status.run, transition.status.suspended_run) = (Some(run), None);
            let stage = if provisions {
                Stage::Provisioning
            } else {
                Stage::Starting
            };
            transition.enter(
                stage,
                Cause::new(reason::ADMITTED, format!("admitted to {cluster}")),
                false,
            );
            transition.actions.extend(actions);
        });
    }
}
