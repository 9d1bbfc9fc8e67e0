//! Holds each work's latest report, and which reports the hub has yet to receive. Workers publish
//! to it, and the link reads it through [`Updates`].
//!
//! It holds state and not events, so it stays bounded however long the hub is away.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use roadstead_model::{
    api::{
        agent::WorkVersion,
        health::{Health, HealthState},
        health_probe::HealthProbeSpec,
        work::{WorkStatus, condition},
    },
    kubernetes::meta::Condition,
};
use tokio::sync::Notify;

use crate::reconcile::{desired::InvalidSpec, work_report::WorkReport};

#[derive(Debug, Clone)]
pub enum Update {
    Report(Arc<WorkReport>),
    /// The agent has no work of this name and UID.
    Removed {
        name: String,
        uid: String,
    },
    /// Every work that the agent had at subscription has been reported. It is sent once.
    CaughtUp,
}

#[derive(Default)]
struct OutboxSubscription {
    queue: VecDeque<String>,
    queued: HashSet<String>,
    removed: BTreeSet<(String, String)>,
    /// `None` once `CaughtUp` has been sent.
    unreported: Option<HashSet<String>>,
    wake: Arc<Notify>,
}

#[derive(Default)]
struct State {
    reports: HashMap<String, Arc<WorkReport>>,
    /// Reports on deliveries that were refused. They are sent in place of the reports on the last
    /// accepted version.
    refusals: HashMap<String, Arc<WorkReport>>,
    subscription: Option<OutboxSubscription>,
    probes: Arc<[HealthProbeSpec]>,
    probes_version: u64,
}

impl State {
    fn enqueue(&mut self, work: &str) {
        if let Some(subscription) = &mut self.subscription
            && subscription.queued.insert(work.into())
        {
            subscription.queue.push_back(work.into());
            subscription.wake.notify_one();
        }
    }
}

#[derive(Default)]
pub struct Outbox {
    state: Mutex<State>,
}

impl Outbox {
    /// The fleet's probes live here because a change to them voids every report at once.
    pub fn probes(&self) -> (u64, Arc<[HealthProbeSpec]>) {
        let state = self.state.lock();
        (state.probes_version, state.probes.clone())
    }

    /// Returns whether they differ from those before.
    pub fn set_probes(&self, probes: Vec<HealthProbeSpec>) -> bool {
        let mut state = self.state.lock();
        let changed = *state.probes != probes;
        if changed {
            state.probes = probes.into();
            state.probes_version += 1;
            state.reports.clear();
        }
        changed
    }

    /// Returns the report as it is kept, sharing what it can with the last one.
    pub fn publish(&self, mut report: WorkReport, probes_version: u64) -> Arc<WorkReport> {
        let mut state = self.state.lock();
        let work = report.version.name.clone();
        if let Some(last) = state
            .reports
            .get(&work)
            .filter(|last| report.share_with(last))
        {
            return last.clone();
        }
        let report = Arc::new(report);
        if probes_version == state.probes_version {
            state.enqueue(&work);
            state.reports.insert(work, report.clone());
        }
        report
    }

    pub fn states(&self) -> Vec<HealthState> {
        let State {
            reports, refusals, ..
        } = &*self.state.lock();
        let accepted = reports
            .iter()
            .filter(|(work, _)| !refusals.contains_key(*work));
        let all = accepted.chain(refusals);
        all.map(|(_, report)| report.status.health.state).collect()
    }

    /// The last verdict on this version, if there is one.
    pub fn health(&self, version: &WorkVersion) -> Option<Health> {
        let state = self.state.lock();
        let report = state.reports.get(&version.name)?;
        (report.version == *version).then(|| report.status.health.clone())
    }

    /// Publishes a placeholder report for this version, unless it already has a report.
    pub fn report_delay(&self, version: &WorkVersion, health: Health) {
        let mut state = self.state.lock();
        if state
            .reports
            .get(&version.name)
            .is_none_or(|last| last.version != *version)
        {
            let health = Health {
                observed_generation: version.generation,
                ..health
            };
            let status = WorkStatus {
                health,
                ..WorkStatus::default()
            };
            let report = WorkReport::new(version.clone(), status);
            state.enqueue(&version.name);
            state.reports.insert(version.name.clone(), Arc::new(report));
        }
    }

    /// Replaces the last verdict on this version with `health`. The outcome of a finished run stays
    /// true, so it is kept.
    pub fn withdraw(&self, version: &WorkVersion, health: Health) {
        self.report_delay(version, health.clone());
        let mut state = self.state.lock();
        let Some(report) = state.reports.get_mut(&version.name) else {
            return;
        };
        let WorkReport {
            status, manifests, ..
        } = Arc::make_mut(report);
        let parts = manifests.iter_mut().map(Arc::make_mut);
        for old in parts.map(|it| &mut it.health).chain([&mut status.health]) {
            if !old.state.is_outcome() {
                *old = Health {
                    observed_generation: version.generation,
                    ..health.clone()
                };
            }
        }
        state.enqueue(&version.name);
    }

    pub fn refuse(&self, version: WorkVersion, cause: &InvalidSpec) {
        tracing::warn!(work = version.name, generation = version.generation, %cause, "refusing a spec");
        let observed_generation = version.generation;
        let status = WorkStatus {
            conditions: vec![Condition {
                observed_generation,
                ..Condition::new(
                    condition::APPLIED,
                    false,
                    "AppliedManifestWorkFailed",
                    cause.to_string(),
                )
            }],
            health: Health {
                observed_generation,
                ..Health::new(HealthState::Degraded, "SpecRefused", cause.to_string())
            },
            ..WorkStatus::default()
        };
        let mut state = self.state.lock();
        state.enqueue(&version.name);
        state.refusals.insert(
            version.name.clone(),
            Arc::new(WorkReport::new(version, status)),
        );
    }

    /// Queues the work's report again, since a hub that has just delivered the work may lack it.
    pub fn delivered(&self, work: &str) {
        let mut state = self.state.lock();
        state.refusals.remove(work);
        state.enqueue(work);
    }

    pub fn report_again(&self, work: &str) {
        self.state.lock().enqueue(work);
    }

    pub fn removed(&self, work: &str, uid: &str) {
        let state = &mut *self.state.lock();
        for reports in [&mut state.reports, &mut state.refusals] {
            if reports
                .get(work)
                .is_some_and(|report| report.version.uid == uid)
            {
                reports.remove(work);
            }
        }
        if let Some(subscription) = &mut state.subscription {
            subscription.removed.insert((work.into(), uid.into()));
            subscription.wake.notify_one();
        }
    }

    /// Stops waiting for a report on a work that has been removed.
    pub fn retire(&self, work: &str) {
        let state = &mut *self.state.lock();
        state.reports.remove(work);
        if let Some(subscription) = &mut state.subscription {
            subscription
                .unreported
                .as_mut()
                .map(|unreported| unreported.remove(work));
            subscription.wake.notify_one();
        }
    }

    pub fn subscribe(self: &Arc<Self>, works: HashSet<String>) -> Updates {
        let mut state = self.state.lock();
        let subscription = OutboxSubscription {
            queue: works.iter().cloned().collect(),
            queued: works.clone(),
            unreported: Some(works),
            ..Default::default()
        };
        let wake = subscription.wake.clone();
        state.subscription = Some(subscription);
        Updates {
            outbox: self.clone(),
            wake,
        }
    }
}

pub struct Updates {
    outbox: Arc<Outbox>,
    /// Also distinguishes this subscription from a later one.
    wake: Arc<Notify>,
}

impl Updates {
    /// Safe to cancel. Never resolves once a later subscription has replaced this one.
    pub async fn next(&mut self) -> Update {
        loop {
            if let Some(update) = self.take() {
                return update;
            }
            self.wake.notified().await;
        }
    }

    fn take(&self) -> Option<Update> {
        let state = &mut *self.outbox.state.lock();
        let subscription = state
            .subscription
            .as_mut()
            .filter(|current| Arc::ptr_eq(&current.wake, &self.wake))?;
        if let Some((name, uid)) = subscription.removed.pop_first() {
            return Some(Update::Removed { name, uid });
        }
        if subscription
            .unreported
            .take_if(|unreported| unreported.is_empty())
            .is_some()
        {
            return Some(Update::CaughtUp);
        }
        while let Some(work) = subscription.queue.pop_front() {
            subscription.queued.remove(&work);
            if let Some(report) = state.refusals.get(&work).or(state.reports.get(&work)) {
                subscription
                    .unreported
                    .as_mut()
                    .map(|unreported| unreported.remove(&work));
                return Some(Update::Report(report.clone()));
            }
        }
        None
    }
}

impl Drop for Updates {
    fn drop(&mut self) {
        self.outbox
            .state
            .lock()
            .subscription
            .take_if(|current| Arc::ptr_eq(&current.wake, &self.wake));
    }
}
