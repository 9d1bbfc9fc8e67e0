//! The queue scheduler, which decides which job goes to which cluster, and when.
//!
//! Unlike the other planners it has state. The controller tells it what the store and the agents
//! hold, and it keeps indexes over that. It assumes that its own updates succeed, so the caller
//! must commit all of a plan or none, and after a failure call `observe` again for each job that
//! the plan touched.

mod admit;
mod cluster_state;
mod grow;
mod index;
mod place;
mod preempt;
mod queue_order;
mod queues;
mod reclaim;
mod users;
mod wait_reasons;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use jiff::Timestamp;

use self::{cluster_state::ClusterState, preempt::can_preempt, users::Users};
use super::{
    ClusterLiveness, Id, Job, JobAction, PriorityRequest, WorkView,
    flavors::FlavorGroups,
    lifecycle::Transition,
    ordering::Rank,
    quota::{Charge, MemberId, QuotaForest},
};
use crate::{
    api::batch::{
        Capacity, Cause, KindName, Memberships, QueueDirectory, QueueSpec, Reservation, Resources,
        Stage, Submitter, WrapperStatus, reason,
    },
    canonical,
};

/// Keeps one commit from holding up the hub's other writes.
const MAX_UPDATES: usize = 1000;
const MAX_KINDS: usize = 1000;

/// A wrapper's new status, and what must be committed with it.
#[derive(Debug, Clone, PartialEq)]
pub struct JobUpdate {
    pub id: Id,
    pub status: WrapperStatus,
    pub actions: Vec<JobAction>,
    /// The reservations that have ended, for the usage records.
    pub ended: Vec<Reservation>,
}

/// The clusters and kinds for which the planner needs capacity reports.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Watches {
    pub clusters: BTreeSet<String>,
    pub kinds: BTreeSet<KindName>,
}

/// A job's namespace and submitter, unless the submitter may use every cluster.
type SubmitterScope = Option<Arc<(String, Submitter)>>;

struct JobEntry {
    job: Job,
    demand: Resources,
    /// A hash that is equal for jobs with the same needs and the same `scope`.
    shape: u64,
    scope: SubmitterScope,
    wake: Option<Timestamp>,
    /// Why it waits, if that has yet to be written to its status.
    wait_reason: Option<Arc<Cause>>,
    /// A queue that does not allow the job's objects, and why.
    refusal: Option<(String, Arc<Cause>)>,
}

impl JobEntry {
    fn rank(&self, id: &Id) -> Rank {
        Rank::of(id, &self.job)
    }

    fn is_waiting(&self) -> bool {
        let Job {
            status,
            requirements,
            ..
        } = &self.job;
        status.stage == Stage::Queued
            && status.not_before.is_none()
            && !(status.queue.is_empty() || requirements.suspend || self.job.deleting)
    }
}

/// The jobs of one queue. It outlives a deleted Queue, since jobs may still hold its quota.
#[derive(Default)]
struct QueueState {
    users: Users,
    /// How many of the waiting jobs have each scope.
    scopes: HashMap<SubmitterScope, usize>,
    admitted: BTreeSet<Id>,
    /// The admitted jobs that are being stopped or deleted.
    leaving: BTreeSet<Id>,
    /// The sum of the admitted jobs' reservations.
    used: Resources,
    /// The part of `used` that waiting will not free, since its jobs never end by themselves.
    long_running: Resources,
}

struct QueueEntry {
    spec: QueueSpec,
    member: MemberId,
    flavors: FlavorGroups,
    /// Queues that select the same clusters share this list.
    clusters: Arc<[String]>,
}

#[derive(Default)]
pub struct Planner {
    jobs: HashMap<Id, JobEntry>,
    queues: BTreeMap<String, Arc<QueueEntry>>,
    directory: QueueDirectory,
    quotas: QuotaForest,
    priority_classes: BTreeMap<String, i32>,
    /// The jobs in cohorts that wait for those they have preempted, and the quota that each will take.
    promised_quota: BTreeMap<Id, (MemberId, Charge)>,
    /// The admitted jobs whose agents ask for a larger reservation.
    growing: BTreeSet<Id>,
    memberships: Memberships,
    queue_states: BTreeMap<String, QueueState>,
    cluster_states: BTreeMap<String, ClusterState>,
    /// The kinds that the waiting jobs use, and how many jobs use each.
    kinds: BTreeMap<KindName, usize>,
    /// The clusters that are reserved for one waiting job, with that job.
    reserved_clusters: BTreeMap<String, Id>,
    timers: BTreeSet<(Timestamp, Id)>,
    to_advance: BTreeSet<Id>,
    to_scan: BTreeSet<String>,
    scan_all: bool,
    unwritten_reasons: VecDeque<Id>,
    reasons_due: Timestamp,
    updates: BTreeMap<Id, (Vec<JobAction>, Vec<Reservation>)>,
}

impl Planner {
    /// `None` for a wrapper that is gone.
    pub fn observe(&mut self, id: &Id, job: Option<Job>) {
        let before = self.unindex(id);
        let status_of = |job: &Job| {
            job.status
                .run
                .clone()
                .filter(|run| run.quota_reservation.is_some())
        };
        for run in before
            .iter()
            .map(|entry| &entry.job)
            .chain(&job)
            .filter_map(status_of)
        {
            self.invalidate_cluster(&run.cluster);
        }
        let same =
            (before.as_ref()).filter(|it| job.as_ref().is_some_and(|job| job.uid == it.job.uid));
        let refusal = same.and_then(|entry| entry.refusal.clone());
        let is_new = same.is_none();
        self.to_scan
            .extend(before.map(|entry| entry.job.status.queue));
        let Some(job) = job else {
            return;
        };
        if let Some(ended) = job.status.last_reservation.as_ref().filter(|_| is_new) {
            self.record_past_use(&job.status, ended);
        }
        let mut hasher = DefaultHasher::new();
        canonical::to_value(&job.requirements.needs).hash(&mut hasher);
        let scope = (job.submitter != Submitter::Everywhere)
            .then(|| Arc::new((id.0.clone(), job.submitter.clone())));
        scope.hash(&mut hasher);
        self.to_scan.insert(job.status.queue.clone());
        self.to_advance.insert(id.clone());
        let entry = JobEntry {
            demand: job.requirements.needs.total(),
            shape: hasher.finish(),
            scope,
            wake: None,
            wait_reason: None,
            refusal,
            job,
        };
        self.index(id, entry);
    }

    /// Takes a change of a job's work, when the wrapper itself has not changed.
    pub fn observe_work(&mut self, id: &Id, work: Option<WorkView>) {
        if let Some(entry) = self.jobs.get_mut(id).filter(|entry| entry.job.work != work) {
            entry.job.work = work;
            if let Some(state) = self.queue_states.get_mut(&entry.job.status.queue) {
                index::set_membership(
                    &mut state.leaving,
                    id.clone(),
                    entry.is_leaving() && state.admitted.contains(id),
                );
            }
            if entry.job.status.suspended_run.is_some() {
                self.to_scan.insert(entry.job.status.queue.clone());
            }
            self.to_advance.insert(id.clone());
        }
    }

    fn record_past_use(&mut self, status: &WrapperStatus, ended: &Reservation) {
        let state = self.queue_states.entry(status.queue.clone()).or_default();
        state.users.add_past(&status.user, ended);
    }

    pub fn observe_memberships(&mut self, memberships: Memberships) {
        self.memberships = memberships;
        self.scan_all = true;
    }

    pub fn observe_liveness(&mut self, cluster: &str, liveness: ClusterLiveness) {
        let cluster_state = self.cluster_states.entry(cluster.into()).or_default();
        if std::mem::replace(&mut cluster_state.liveness, liveness) != liveness {
            self.to_advance
                .extend(cluster_state.admitted.iter().cloned());
            self.scan_all = true;
        }
    }

    pub fn observe_capacity(&mut self, cluster: &str, capacity: Option<Arc<Capacity>>) {
        self.cluster_states
            .entry(cluster.into())
            .or_default()
            .set_capacity(capacity);
        self.invalidate_cluster(cluster);
    }

    /// Keeps a job waiting until a queue's allowance changes. The planner cannot find this out itself,
    /// since it does not hold jobs' objects.
    pub fn refuse(&mut self, id: &Id, queue: String, why: String) {
        if let Some(entry) = self.jobs.get_mut(id) {
            entry.refusal = Some((queue, Arc::new(Cause::new(reason::NOT_ALLOWED, why))));
        }
    }

    /// Fails a job whose work the hub would refuse.
    pub fn reject(&mut self, id: &Id, why: String, now: Timestamp) {
        self.apply_transition(id, now, |transition, _| {
            transition.enter(Stage::Failed, Cause::new(reason::UNUSABLE, why), true);
        });
    }

    pub fn plan(&mut self, now: Timestamp) -> Vec<JobUpdate> {
        while self.timers.first().is_some_and(|(time, _)| *time <= now) {
            self.to_advance
                .extend(self.timers.pop_first().map(|(_, id)| id));
        }
        while self.updates.len() < MAX_UPDATES
            && let Some(id) = self.to_advance.pop_first()
        {
            self.advance(&id, now);
        }
        for cluster_state in self.cluster_states.values_mut() {
            self.scan_all |= cluster_state.expire(now);
        }
        // Admission waits until every job has had its transition, since a job may otherwise be in
        // the wrong queue.
        if self.to_advance.is_empty() {
            self.admit(now);
            self.write_wait_reasons(now);
        }
        let updates = std::mem::take(&mut self.updates).into_iter();
        let step = |(id, (actions, ended))| {
            let status = self.jobs.get(&id)?.job.status.clone();
            Some(JobUpdate {
                id,
                status,
                actions,
                ended,
            })
        };
        updates.filter_map(step).collect()
    }

    /// When to plan again if nothing is observed until then. It may be in the past.
    pub fn next_plan(&self) -> Option<Timestamp> {
        let is_behind = self.scan_all || !self.to_scan.is_empty() || !self.to_advance.is_empty();
        let timer = self.timers.first().map(|(time, _)| *time);
        let reasons = (!self.unwritten_reasons.is_empty()).then_some(self.reasons_due);
        let expiries = self
            .cluster_states
            .values()
            .filter_map(ClusterState::expiry);
        expiries
            .chain(timer)
            .chain(reasons)
            .chain(is_behind.then_some(Timestamp::UNIX_EPOCH))
            .min()
    }

    pub fn job(&self, id: &Id) -> Option<&Job> {
        self.jobs.get(id).map(|entry| &entry.job)
    }

    /// The clusters on which a job runs, or to which one that waits could go.
    pub fn watches(&self) -> Watches {
        let busy = self
            .cluster_states
            .iter()
            .filter(|(_, cluster_state)| !cluster_state.admitted.is_empty());
        let mut clusters: BTreeSet<_> = busy.map(|(name, _)| name).collect();
        let (mut lists, mut provisions) = (HashSet::new(), false);
        for (name, queue_state) in self
            .queue_states
            .iter()
            .filter(|(_, queue_state)| queue_state.users.waiting() > 0)
        {
            let Some(queue) = self.queues.get(name) else {
                continue;
            };
            provisions |= queue.spec.provisioning.is_some();
            if !queue.spec.grants_clusters() {
                clusters.extend(
                    queue_state
                        .scopes
                        .keys()
                        .flat_map(|scope| self.open_to(scope, queue)),
                );
            } else if lists.insert(queue.clusters.as_ptr()) {
                clusters.extend(queue.clusters.iter());
            }
        }
        let kinds = self.kinds.keys().take(MAX_KINDS).cloned();
        Watches {
            clusters: clusters.into_iter().cloned().collect(),
            kinds: kinds
                .chain(provisions.then(KindName::provisioning_request))
                .collect(),
        }
    }

    /// The clusters of a queue that a job may use.
    fn open_to<'a>(&self, scope: &SubmitterScope, queue: &'a QueueEntry) -> Vec<&'a String> {
        let scope = scope.as_deref().filter(|_| !queue.spec.grants_clusters());
        let is_open = |cluster: &&String| {
            scope.is_none_or(|(namespace, submitter)| {
                self.memberships.allow(namespace, submitter, cluster)
            })
        };
        queue.clusters.iter().filter(is_open).collect()
    }

    fn advance(&mut self, id: &Id, now: Timestamp) {
        let run = self
            .jobs
            .get(id)
            .and_then(|entry| entry.job.status.run.as_ref());
        let cluster_state = run.and_then(|run| self.cluster_states.get(&run.cluster));
        let liveness = cluster_state
            .map(|cluster_state| cluster_state.liveness)
            .unwrap_or_default();
        self.apply_transition(id, now, |transition, directory| {
            transition.advance(&id.0, directory, liveness)
        });
        if let Some(entry) = self
            .jobs
            .get(id)
            .filter(|it| it.wanted_reservation().is_some())
        {
            self.to_scan.insert(entry.job.status.queue.clone());
            self.growing.insert(id.clone());
        }
    }

    /// Every change that the planner makes to a job goes through here.
    fn apply_transition(
        &mut self,
        id: &Id,
        now: Timestamp,
        act: impl FnOnce(&mut Transition, &QueueDirectory),
    ) {
        let Some(mut entry) = self.unindex(id) else {
            return;
        };
        let (was_waiting, none) = (entry.is_waiting(), QueueSpec::default());
        let mut transition = Transition::new(
            &entry.job,
            self.queue(&entry.job.status.queue).unwrap_or(&none),
            now,
        );
        act(&mut transition, &self.directory);
        let Transition {
            status,
            actions,
            wake,
            ..
        } = transition;
        let before = std::mem::replace(&mut entry.job.status, status);
        let job = &mut entry.job;
        if !job.status.stage.is_final() {
            let request = PriorityRequest {
                own: job.requirements.priority,
                labels: &job.labels,
                granted: job.granted_priority,
            };
            let allowed = request.allowed(
                self.queue(&job.status.queue).unwrap_or(&none),
                &self.priority_classes,
            );
            job.status.priority = Some(allowed).filter(|it| *it != request.own);
        }
        let has_ended = before.quota_reservation() != job.status.quota_reservation();
        let ended = has_ended.then(|| before.reservation_until(now)).flatten();
        if let Some(ended) = &ended {
            self.record_past_use(&before, ended);
            job.status.last_reservation = Some(ended.clone());
        }
        for action in &actions {
            job.work = match action {
                JobAction::Create
                | JobAction::Start
                | JobAction::Stop
                | JobAction::Resume
                | JobAction::RaiseLimit => Some(WorkView::default()),
                JobAction::Delete { .. } | JobAction::RemoveFinalizer => {
                    job.status.run_with_work().map(|_| WorkView {
                        deleting: true,
                        report: None,
                    })
                }
            };
        }
        // Its deadlines are set in its next transition.
        if matches!(
            actions.last(),
            Some(JobAction::Create | JobAction::Start | JobAction::Resume)
        ) {
            self.to_advance.insert(id.clone());
        }
        if let (Some(run), Some(_)) = (&before.run, before.quota_reservation())
            && (before.stage != job.status.stage
                || job.status.quota_reservation().is_none()
                || can_preempt(&before, &job.requirements)
                    != can_preempt(&job.status, &job.requirements))
        {
            self.invalidate_cluster(&run.cluster);
            if let (Some(cluster_state), None) = (
                self.cluster_states.get_mut(&run.cluster),
                job.status.quota_reservation(),
            ) {
                cluster_state.record_departure(&run.id);
            }
        }
        if !actions.is_empty() || before != job.status {
            let update = self.updates.entry(id.clone()).or_default();
            update.0.extend(actions);
            update.1.extend(ended);
        }
        let has_moved = before.queue != job.status.queue
            || before.priority != job.status.priority
            || before.measured != job.status.measured
            || was_waiting != entry.is_waiting();
        if has_moved && entry.job.status.run.is_none() {
            self.to_scan
                .extend([before.queue, entry.job.status.queue.clone()]);
            entry.wait_reason = None;
        }
        entry.wake = wake;
        self.index(id, entry);
    }

    /// Capacity on the cluster, or quota, may have been freed, so all queues are scanned again.
    fn invalidate_cluster(&mut self, cluster: &str) {
        self.cluster_states
            .entry(cluster.into())
            .or_default()
            .invalidate_free_capacity();
        self.scan_all = true;
    }
}
