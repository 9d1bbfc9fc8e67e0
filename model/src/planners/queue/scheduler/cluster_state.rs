//! The scheduler's state of one cluster: its liveness, its admitted jobs and its free capacity.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{Id, JobEntry};
use crate::{
    api::batch::{Capacity, Cause, KindName, Needs, Stage, after, reason},
    planners::queue::{
        ClusterLiveness, flavors,
        node_fit::{FitFailure, FreeCapacity},
    },
};

/// How long capacity stays reserved for a running job whose pods are not all in the capacity
/// report.
const MAX_POD_REPORT_DELAY_SECONDS: u32 = 60;
/// How long a job waits for the first report of a cluster that it prefers.
const MAX_FIRST_REPORT_SECONDS: u32 = 2;

#[derive(Default)]
pub(super) struct ClusterState {
    pub liveness: ClusterLiveness,
    capacity: Option<Arc<Capacity>>,
    pub admitted: BTreeSet<Id>,
    /// Attempts whose pods are gone, though the capacity report may still show them.
    departed: HashSet<String>,
    /// Computed when first needed, with the time at which the first reservation in it expires.
    free_capacity: Option<(FreeCapacity, Option<Timestamp>)>,
    first_report: FirstReport,
}

/// Capacity is watched only on demand, so an idle cluster's is unknown when a job arrives.
#[derive(Default, PartialEq)]
enum FirstReport {
    #[default]
    NotAwaited,
    AwaitedUntil(Timestamp),
    Overdue,
}

/// Why a job cannot go to a cluster. Later variants matter more to the job's owner: a cluster that
/// could never take the job comes before one that might, and that before one that is only full.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ClusterRejection {
    Lacks(KindName),
    NoNode(FitFailure),
    NoTopology,
    Unreachable,
    CapacityUnknown(String),
    NotReported,
    Full(FitFailure),
    Reserved,
}

impl From<FitFailure> for ClusterRejection {
    fn from(failure: FitFailure) -> Self {
        match failure {
            FitFailure::NoNode(_) => Self::NoNode(failure),
            failure => Self::Full(failure),
        }
    }
}

impl ClusterRejection {
    /// Whether waiting would not help on this cluster.
    pub fn rules_out(&self) -> bool {
        *self <= Self::NoTopology
    }

    pub fn explain(&self, cluster: &str) -> Cause {
        let (reason, message) = match self {
            Self::Unreachable => (
                reason::NO_CLUSTER,
                format!("cluster {cluster} is not connected"),
            ),
            Self::CapacityUnknown(why) => (
                reason::NO_CLUSTER,
                format!("the agent of {cluster} cannot see what is free: {why}"),
            ),
            Self::Lacks(KindName(version, kind)) => (
                reason::NO_CLUSTER,
                format!(
                    "needs the namespaced kind {kind} in {version}, which {cluster} does not serve"
                ),
            ),
            Self::NoNode(failure) => (reason::CAPACITY, failure.explain(cluster)),
            Self::NoTopology => (
                reason::AGENT_TOO_OLD,
                format!(
                    "it requires a topology, which the agent of {cluster} cannot enforce; upgrade that agent"
                ),
            ),
            Self::Full(fit_failure) => (reason::CAPACITY, fit_failure.explain(cluster)),
            Self::NotReported => (
                reason::NO_CLUSTER,
                format!("waiting for {cluster} to report what is free"),
            ),
            Self::Reserved => (
                reason::BEHIND,
                format!("the room on {cluster} is being kept for another job"),
            ),
        };
        Cause::new(reason, message)
    }
}

impl ClusterState {
    pub fn is_synced(&self) -> bool {
        matches!(self.liveness, ClusterLiveness::Synced { .. })
    }

    pub fn record_departure(&mut self, attempt: &str) {
        if self.is_synced() && self.capacity.is_some() {
            self.departed.insert(attempt.into());
        }
    }

    /// Forgets that an attempt departed, since a resumed attempt's pods have the same label as
    /// before.
    pub fn record_return(&mut self, attempt: &str) {
        if self.departed.remove(attempt) {
            self.invalidate_free_capacity();
        }
    }

    pub fn set_capacity(&mut self, capacity: Option<Arc<Capacity>>) {
        let nodes = capacity.iter().flat_map(|capacity| capacity.nodes.values());
        let shown = nodes.flat_map(|node| node.jobs.keys());
        self.departed = shown
            .filter(|job| self.departed.contains(*job))
            .cloned()
            .collect();
        if capacity.is_some() {
            self.first_report = FirstReport::NotAwaited;
        }
        self.capacity = capacity;
    }

    pub fn gates_pods(&self) -> bool {
        self.capacity.as_ref().is_some_and(|it| it.gates_pods)
    }

    /// Whether a job should still wait for the report that it lacks. The first call starts the wait.
    pub fn awaits_report(&mut self, now: Timestamp) -> bool {
        if self.capacity.is_none() && self.first_report == FirstReport::NotAwaited {
            self.first_report = FirstReport::AwaitedUntil(after(now, MAX_FIRST_REPORT_SECONDS));
        }
        matches!(self.first_report, FirstReport::AwaitedUntil(_))
    }

    pub fn invalidate_free_capacity(&mut self) {
        self.free_capacity = None;
    }

    pub fn expiry(&self) -> Option<Timestamp> {
        match self.first_report {
            FirstReport::AwaitedUntil(end) => Some(end),
            _ => self.free_capacity.as_ref()?.1,
        }
    }

    /// Ends the wait for a report, or drops the cached capacity if a reservation in it has expired.
    /// Returns whether it did either.
    pub fn expire(&mut self, now: Timestamp) -> bool {
        let has_expired = self.expiry().is_some_and(|end| end <= now);
        if has_expired {
            self.free_capacity = None;
            if self.capacity.is_none() {
                self.first_report = FirstReport::Overdue;
            }
        }
        has_expired
    }

    /// Checks everything except whether the pods fit.
    pub fn check(&self, needs: &Needs, provisions: bool) -> Result<(), ClusterRejection> {
        if !self.is_synced() {
            return Err(ClusterRejection::Unreachable);
        }
        let capacity = self
            .capacity
            .as_ref()
            .ok_or(ClusterRejection::NotReported)?;
        let request = provisions.then(KindName::provisioning_request);
        for kind in needs.kinds.iter().chain(&request) {
            if !*capacity
                .kinds
                .get(kind)
                .ok_or(ClusterRejection::NotReported)?
            {
                return Err(ClusterRejection::Lacks(kind.clone()));
            }
        }
        let mut topologies = needs
            .sets
            .iter()
            .filter_map(|it| it.constraints.topology.as_ref());
        if !capacity.gates_pods && topologies.any(|it| it.is_required) {
            return Err(ClusterRejection::NoTopology);
        }
        match &capacity.unavailable_reason {
            Some(why) if !provisions && !needs.sets.is_empty() => {
                Err(ClusterRejection::CapacityUnknown(why.clone()))
            }
            _ => Ok(()),
        }
    }

    pub fn free_capacity(
        &mut self,
        jobs: &HashMap<Id, JobEntry>,
        now: Timestamp,
    ) -> &mut FreeCapacity {
        let free_capacity = self
            .free_capacity
            .take()
            .unwrap_or_else(|| self.compute_free_capacity(jobs, now, |_, _| false));
        &mut self.free_capacity.insert(free_capacity).0
    }

    /// The capacity that will be free when some jobs are gone.
    pub fn free_capacity_without(
        &self,
        jobs: &HashMap<Id, JobEntry>,
        now: Timestamp,
        is_leaving: impl Fn(&Id, &JobEntry) -> bool,
    ) -> FreeCapacity {
        self.compute_free_capacity(jobs, now, is_leaving).0
    }

    fn compute_free_capacity(
        &self,
        jobs: &HashMap<Id, JobEntry>,
        now: Timestamp,
        is_leaving: impl Fn(&Id, &JobEntry) -> bool,
    ) -> (FreeCapacity, Option<Timestamp>) {
        let Some(capacity) = &self.capacity else {
            return Default::default();
        };
        let admitted = self.admitted.iter().filter_map(|id| {
            let entry = jobs.get(id)?;
            Some((id, entry, entry.job.status.run.as_ref()?))
        });
        let (leaving, mut staying): (Vec<_>, Vec<_>) =
            admitted.partition(|(id, entry, _)| is_leaving(id, entry));
        let leaving: HashSet<_> = leaving.iter().map(|(.., run)| run.id.as_str()).collect();
        let mut free_capacity = FreeCapacity::new(capacity, |job| {
            leaving.contains(job) || self.departed.contains(job)
        });
        let mut shown: HashMap<&str, u32> = HashMap::new();
        for (job, usage) in capacity.nodes.values().flat_map(|node| &node.jobs) {
            let pods = shown.entry(job).or_default();
            *pods = pods.saturating_add(usage.pods);
        }
        // In the order of admission, so that each job is assigned the capacity that it was admitted
        // to.
        staying.sort_by_key(|(id, entry, _)| (entry.job.status.since, entry.rank(id)));
        let mut first_end = None;
        for (_, entry, run) in staying {
            let (status, needs) = (&entry.job.status, &entry.job.requirements.needs);
            let shown = shown.get(run.id.as_str()).copied().unwrap_or_default();
            if run.awaits_capacity || (needs.awaited > 0 && shown >= needs.awaited) {
                continue;
            }
            // While a job is starting, its start deadline bounds the reservation instead.
            if !matches!(status.stage, Stage::Starting | Stage::Stopping) {
                let end = after(status.since, MAX_POD_REPORT_DELAY_SECONDS);
                if end <= now {
                    continue;
                }
                first_end = first_end.into_iter().chain([end]).min();
            }
            let sets = flavors::pod_sets(needs, &run.flavors);
            free_capacity.reserve(sets.as_deref().unwrap_or(&needs.sets), shown);
        }
        (free_capacity, first_end)
    }
}
