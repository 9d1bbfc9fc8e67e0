//! Which jobs of other queues a waiting job may preempt, and in which order. `preempt` calls it.
//!
//! A job within its queue's own quota may preempt any that borrow. One that must borrow too may
//! preempt only where the other side's share is higher than its own will be.
//!
//! Two rules make steady demand settle, whatever the jobs' sizes. A job that has been preempted does
//! not preempt in order to borrow. And one that has taken back its queue's own quota goes last, by
//! when that queue no longer borrows.

use std::collections::{BTreeMap, VecDeque};

use super::preempt::Admitted;
use crate::planners::queue::quota::{Charge, MemberId, QuotaForest, QuotaView};

/// What the waiting job needs.
pub(super) struct Claim<'a> {
    pub forest: &'a QuotaForest,
    pub queue: MemberId,
    pub charge: &'a Charge,
    /// The cluster on which it needs nodes too.
    pub cluster: Option<&'a str>,
    pub was_preempted: bool,
}

impl Claim<'_> {
    /// `jobs` are in the order in which each queue loses them. Any part of the result may be spared,
    /// since that only leaves the victims' shares higher.
    pub fn victims<'r, 'a>(
        &self,
        mut view: QuotaView,
        jobs: &'r [Admitted<'a>],
    ) -> Vec<&'r Admitted<'a>> {
        let with_job = view.clone().with(self.queue, self.charge);
        let is_within_quota = !with_job.borrows(self.queue, self.charge);
        if self.was_preempted && !is_within_quota {
            return Vec::new();
        }
        let is_elsewhere = |job: &Admitted| self.cluster.is_some_and(|it| it != job.cluster);
        let mut by_queue = BTreeMap::<_, VecDeque<_>>::new();
        let (elsewhere, near): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| is_elsewhere(job));
        for job in near.into_iter().chain(elsewhere) {
            by_queue.entry(job.queue).or_default().push_back(job);
        }
        let mut victims = Vec::new();
        loop {
            let has_quota = view.shortfall(self.queue, self.charge).is_none();
            if has_quota && self.cluster.is_none() {
                return victims;
            }
            let offers = by_queue.iter_mut().filter_map(|(queue, jobs)| {
                let (ours, theirs) = self.forest.siblings_above(self.queue, *queue);
                // Usage only falls in this loop, so a job that is passed over never qualifies later.
                while let Some(job) = jobs.front()
                    && ((has_quota && is_elsewhere(job)) || !self.is_borrowed(&view, job, theirs))
                {
                    jobs.pop_front();
                }
                let (job, share) = (jobs.front()?, view.share(theirs));
                (is_within_quota || with_job.share_for(ours, self.charge) < share)
                    .then(|| (!is_elsewhere(job), share, view.share(*queue), *queue))
            });
            let richest = offers
                .max()
                .and_then(|(.., queue)| by_queue.get_mut(&queue));
            let Some(victim) = richest.and_then(VecDeque::pop_front) else {
                return victims;
            };
            view.add(victim.queue, &victim.charge, -1);
            victims.push(victim);
        }
    }

    /// Whether the job uses something that the claim needs, and that its queue and each cohort up to
    /// `top` borrow.
    fn is_borrowed(&self, view: &QuotaView, job: &Admitted, top: MemberId) -> bool {
        let depth = self.forest.member(top).depth;
        let is_needed = |key: usize| self.charge.0.iter().any(|(needed, _)| *needed == key);
        job.charge.0.iter().any(|&(key, _)| {
            let mut path = self
                .forest
                .path(job.queue)
                .take_while(|it| self.forest.member(*it).depth >= depth);
            is_needed(key) && path.all(|member| view.borrowed(member, key).nanos() > 0)
        })
    }
}
