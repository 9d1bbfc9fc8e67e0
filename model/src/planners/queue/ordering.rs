//! The orders in which the scheduler admits jobs, tries clusters and preempts jobs.
//!
//! Each is a sort key, and the smallest key goes first.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{Id, Job};

/// A waiting job's position among its user's jobs.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    priority_then_age: (Reverse<i32>, Timestamp),
    /// Breaks ties.
    pub id: Id,
}

impl Rank {
    pub fn of(id: &Id, job: &Job) -> Self {
        Self {
            priority_then_age: job.status.rank(job.requirements.priority),
            id: id.clone(),
        }
    }

    pub fn priority(&self) -> i32 {
        self.priority_then_age.0.0
    }
}

pub type ClusterKey = (bool, Option<usize>, bool, usize);

/// The cluster where the job can resume comes first, and last come those that have refused it
/// and the one where its last attempt was given up. Between them, those with fewer admitted jobs come
/// first.
pub fn cluster_key(job: &Job, cluster: &str, admitted: usize) -> ClusterKey {
    let status = &job.status;
    let can_resume = (status.suspended_run.as_ref()).is_some_and(|run| run.cluster == cluster);
    let was_given_up = (status.setback.as_ref()).is_some_and(|it| it.cluster == cluster);
    let refusal = status.refused_by.iter().position(|it| it == cluster);
    (!can_resume, refusal, was_given_up, admitted)
}

/// The lowest priority is preempted first, and within it the job that has run for the least time.
pub fn victim_key(job: &Job) -> impl Ord + use<> {
    // A job that has ended holds quota only for pods that it has left behind.
    let is_at_work = !job.status.stage.is_final();
    (is_at_work, job.priority(), Reverse(job.status.since))
}
