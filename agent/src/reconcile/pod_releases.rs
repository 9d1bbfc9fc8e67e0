//! The pods of batch jobs that have left their scheduling gate lately. Jobs take turns through it, so
//! that one job's pods cannot take the nodes on which another's gang was just found to fit.

use std::{collections::HashMap, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use roadstead_model::api::batch::PodUsage;
use tokio::time::Instant;

/// A scheduler that says nothing of a pod for this long is not waited for.
const SCHEDULING_TIMEOUT: Duration = Duration::from_secs(30);
/// By then the watch on all pods shows a pod that the job's own watch has shown to be bound.
const MAX_WATCH_DELAY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct PodReleases(Mutex<Recent>);

/// By the pods' UIDs.
#[derive(Default)]
pub struct Recent(HashMap<String, Released>);

struct Released {
    job: String,
    is_in_gang: bool,
    /// Set once it has a node.
    bound: Option<PodUsage>,
    until: Instant,
}

impl PodReleases {
    pub fn lock(&self) -> MutexGuard<'_, Recent> {
        let (mut recent, now) = (self.0.lock(), Instant::now());
        recent.0.retain(|_, pod| pod.until > now);
        recent
    }
}

impl Recent {
    /// A gang waits for every other job's pods to be scheduled. Other pods wait only for a gang's.
    pub fn must_wait(&self, job: &str, is_gang: bool) -> bool {
        (self.0.values())
            .any(|it| it.job != job && it.bound.is_none() && (is_gang || it.is_in_gang))
    }

    pub fn bound(&self) -> impl Iterator<Item = &PodUsage> {
        self.0.values().filter_map(|it| it.bound.as_ref())
    }

    pub fn add(&mut self, job: &str, uid: &str, is_in_gang: bool) {
        let until = Instant::now() + SCHEDULING_TIMEOUT;
        self.0.insert(
            uid.into(),
            Released {
                job: job.into(),
                is_in_gang,
                bound: None,
                until,
            },
        );
    }

    /// `state` says what has become of each of the job's pods that had no node.
    pub fn update(&mut self, job: &str, state: impl Fn(&str) -> Scheduling) {
        self.0.retain(|uid, pod| {
            if pod.job != job || pod.bound.is_some() {
                return true;
            }
            match state(uid) {
                Scheduling::Pending => {}
                Scheduling::Bound(usage) => {
                    (pod.bound, pod.until) = (Some(usage), Instant::now() + MAX_WATCH_DELAY)
                }
                Scheduling::Over => return false,
            }
            true
        });
    }
}

pub enum Scheduling {
    Pending,
    Bound(PodUsage),
    /// It is unschedulable, or gone.
    Over,
}
