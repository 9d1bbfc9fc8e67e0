//! The pods of batch jobs that have left their scheduling gate lately. Jobs take turns through it, so
//! that one job's pods cannot take the nodes on which another's gang was just found to fit.

use std::{collections::HashMap, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use roadstead_model::{
    api::batch::PodUsage,
    kubernetes::manifest::{items, text},
};
use serde_json::Value;
use tokio::time::Instant;

use super::object::metadata::uid_of;

/// How often a job looks whether another's pods have been scheduled.
pub const TURN_INTERVAL: Duration = Duration::from_millis(50);
/// A scheduler that says nothing of a pod for this long is not waited for.
const SCHEDULING_TIMEOUT: Duration = Duration::from_secs(30);
/// The same for a scheduler that the pod names, which may not exist.
const OTHER_SCHEDULER_TIMEOUT: Duration = Duration::from_secs(2);
/// By then the watch on all pods shows a pod that the job's own watch has shown to be bound.
const MAX_WATCH_DELAY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct PodReleases(Mutex<Recent>);

#[derive(Default)]
pub struct Recent {
    /// By their UIDs.
    pods: HashMap<String, Released>,
    /// When a gang last found that it must wait.
    gang_waited: Option<Instant>,
}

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
        recent.pods.retain(|_, pod| pod.until > now);
        recent
    }
}

impl Recent {
    /// A gang waits for every other job's pods to be scheduled. Other pods wait only for a gang's, and
    /// for a gang that waits, which a steady flow of them would otherwise starve.
    pub fn must_wait(&mut self, job: &str, is_gang: bool) -> bool {
        let must_wait = (self.pods.values())
            .any(|it| it.job != job && it.bound.is_none() && (is_gang || it.is_in_gang));
        if is_gang {
            self.gang_waited = must_wait.then(Instant::now);
        }
        must_wait || (self.gang_waited).is_some_and(|time| time.elapsed() < 4 * TURN_INTERVAL)
    }

    pub fn bound(&self) -> impl Iterator<Item = &PodUsage> {
        self.pods.values().filter_map(|it| it.bound.as_ref())
    }

    pub fn add(&mut self, job: &str, pod: &Value, is_in_gang: bool) {
        let timeout = match text(&pod["spec"]["schedulerName"]) {
            // No scheduler looks at a pod that keeps another gate.
            _ if items(&pod["spec"]["schedulingGates"]).len() > 1 => return,
            "" | "default-scheduler" => SCHEDULING_TIMEOUT,
            _ => OTHER_SCHEDULER_TIMEOUT,
        };
        let until = Instant::now() + timeout;
        self.pods.insert(
            uid_of(pod).into(),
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
        self.pods.retain(|uid, pod| {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn pods_that_no_scheduler_takes_do_not_starve_a_gang() {
        let releases = PodReleases::default();
        let add = |spec: Value| {
            let pod = json!({"metadata": {"uid": "1"}, "spec": spec});
            releases.lock().add("a", &pod, false);
        };
        let must_wait = |is_gang| releases.lock().must_wait("b", is_gang);
        add(json!({"schedulingGates": [{"name": "ours"}, {"name": "theirs"}]}));
        assert!(!must_wait(true));
        add(json!({"schedulerName": "nobody"}));
        assert_eq!([false, true, false].map(must_wait), [false, true, true]);
        tokio::time::advance(OTHER_SCHEDULER_TIMEOUT).await;
        assert_eq!([true, false].map(must_wait), [false, false]);
    }
}
