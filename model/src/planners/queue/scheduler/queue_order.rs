//! Decides which queue's next job admission takes: among the members of each cohort, the one whose
//! share with that job is lowest, and then the one whose job is oldest.
//!
//! Priority does not count here, so that no queue can get ahead of another by it.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap, HashMap},
};

use jiff::Timestamp;

use crate::planners::queue::quota::{Charge, MemberId, QuotaForest, Share};

/// A queue's next job.
#[derive(Clone)]
pub(super) struct Head {
    pub queue: MemberId,
    pub submitted: Timestamp,
    pub charge: Charge,
}

/// A member's share with its next job, and when that job was submitted.
type Contender = (Share, Timestamp, MemberId);

#[derive(Default)]
pub(super) struct QueueOrder {
    /// For each cohort, and with `None` for the roots: the members that have a job waiting.
    members: HashMap<Option<MemberId>, BinaryHeap<Reverse<Contender>>>,
    /// For each such member, the job that it would admit.
    heads: HashMap<MemberId, Head>,
}

impl QueueOrder {
    pub fn new(forest: &QuotaForest, heads: impl Iterator<Item = Head>) -> Self {
        let (mut order, mut cohorts) = (Self::default(), BTreeSet::new());
        for head in heads {
            cohorts.extend(forest.path(head.queue).skip(1));
            order.enter(forest, head.queue, head);
        }
        // A cohort's position is before those of its members.
        for cohort in cohorts.into_iter().rev() {
            order.enter_cohort(forest, cohort);
        }
        order
    }

    fn enter(&mut self, forest: &QuotaForest, member: MemberId, head: Head) {
        let parent = forest.member(member).parent;
        let share = parent.map_or_else(Share::default, |_| {
            (forest.view().with(head.queue, &head.charge)).share_for(member, &head.charge)
        });
        (self.members.entry(parent).or_default()).push(Reverse((share, head.submitted, member)));
        self.heads.insert(member, head);
    }

    fn enter_cohort(&mut self, forest: &QuotaForest, cohort: MemberId) {
        let first = self.members.get(&Some(cohort)).and_then(BinaryHeap::peek);
        if let Some(head) = first.and_then(|Reverse((.., member))| self.heads.get(member)) {
            self.enter(forest, cohort, head.clone());
        }
    }

    /// The queue whose turn it is. The caller must then call [`Self::put_back`].
    pub fn pop(&mut self) -> Option<MemberId> {
        let mut found = None;
        while let Some(Reverse((.., member))) =
            self.members.get_mut(&found).and_then(BinaryHeap::pop)
        {
            found = Some(member);
        }
        found
    }

    /// Only the shares of the queue and its cohorts can have changed since it was popped.
    pub fn put_back(&mut self, forest: &QuotaForest, queue: MemberId, next: Option<Head>) {
        if let Some(head) = next {
            self.enter(forest, queue, head);
        }
        for cohort in forest.path(queue).skip(1) {
            self.enter_cohort(forest, cohort);
        }
    }
}
