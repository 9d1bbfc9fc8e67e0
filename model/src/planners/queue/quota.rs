//! The quotas of all queues and cohorts as a forest, with what each uses, may borrow and has as its
//! share. The scheduler asks it to admit a job, to order the queues, and to choose whom to preempt.
//!
//! A tree limits the resources that any of its members lists, and no others.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use crate::{
    api::batch::{AssignedFlavor, CohortSpec, MAX_COHORT_DEPTH, QueueSpec, Resources, flavor_of},
    kubernetes::quantity::Quantity,
};

/// The position of a queue or a cohort in its [`QuotaForest`].
pub type MemberId = usize;

#[derive(Default)]
pub struct QuotaForest {
    members: Vec<Member>,
    queues: HashMap<String, MemberId>,
}

/// A resource on one flavor's nodes, or with no flavor on all nodes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct QuotaKey {
    pub resource: String,
    pub flavor: String,
}

#[derive(Default)]
pub struct Member {
    pub name: String,
    pub parent: Option<MemberId>,
    pub root: MemberId,
    pub depth: usize,
    weight: f64,
    /// One for each of its tree's keys.
    amounts: Vec<Amounts>,
    /// Of a root: its tree's keys, in order, and its tree's queues.
    keys: Vec<QuotaKey>,
    queues: Vec<MemberId>,
}

#[derive(Clone, Default)]
struct Amounts {
    /// Its own quota, and what its members lend.
    quota: Quantity,
    /// The part of `quota` that it does not lend.
    kept: Quantity,
    borrowing_limit: Option<Quantity>,
    /// What it could use if no job ran.
    maximum: Quantity,
    /// A queue's reservations. For a cohort, what its members use beyond what they keep.
    usage: Quantity,
}

/// What a job takes from its tree, by the position of each key.
#[derive(Debug, Clone, Default)]
pub struct Charge(pub Vec<(usize, Quantity)>);

/// The largest fraction that a member borrows of any resource, in thousandths, over its weight.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Share {
    /// It borrows with a weight of zero. `value` is then unweighted.
    is_infinite: bool,
    value: f64,
}

impl Eq for Share {}

impl Ord for Share {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.is_infinite.cmp(&other.is_infinite)).then(self.value.total_cmp(&other.value))
    }
}

impl PartialOrd for Share {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Share {
    pub fn rounded_up(self) -> i64 {
        if self.is_infinite {
            i64::MAX
        } else {
            self.value.ceil() as i64
        }
    }
}

impl QuotaForest {
    pub fn new<'a>(
        queues: impl Iterator<Item = (&'a String, &'a QueueSpec)>,
        cohorts: &BTreeMap<String, CohortSpec>,
    ) -> Self {
        let (mut forest, mut specs, mut cohort_ids) = (Self::default(), Vec::new(), HashMap::new());
        for (name, queue) in queues {
            let mut parent = None;
            for cohort in ancestry(&queue.cohort, cohorts).into_iter().rev() {
                parent = Some(*cohort_ids.entry(cohort.to_owned()).or_insert_with(|| {
                    specs.push(cohorts.get(cohort).cloned().unwrap_or_default());
                    forest.push(cohort, parent)
                }));
            }
            specs.push(queue.as_member());
            let id = forest.push(name, parent);
            let root = forest.members[id].root;
            forest.members[root].queues.push(id);
            forest.queues.insert(name.clone(), id);
        }
        forest.fill(&specs);
        forest
    }

    /// A parent always comes before its members.
    fn push(&mut self, name: &str, parent: Option<MemberId>) -> MemberId {
        let (id, above) = (self.members.len(), parent.map(|it| &self.members[it]));
        self.members.push(Member {
            name: name.into(),
            parent,
            root: above.map_or(id, |it| it.root),
            depth: above.map_or(0, |it| it.depth + 1),
            ..Member::default()
        });
        id
    }

    fn fill(&mut self, specs: &[CohortSpec]) {
        let quotas: Vec<_> = specs.iter().map(CohortSpec::quotas).collect();
        let mut keys = vec![BTreeSet::new(); specs.len()];
        for (member, quotas) in self.members.iter().zip(&quotas) {
            for listed in quotas {
                let names = listed.quota.iter().chain(listed.borrowing_limit.iter());
                keys[member.root].extend(names.map(|(resource, _)| QuotaKey {
                    resource: resource.into(),
                    flavor: listed.name.clone(),
                }));
            }
        }
        for member in &mut self.members {
            member.amounts = vec![Amounts::default(); keys[member.root].len()];
        }
        for id in (0..specs.len()).rev() {
            self.members[id].weight = specs[id].weight.unwrap_or(1.0);
            for (position, key) in keys[self.members[id].root].iter().enumerate() {
                let listed = quotas[id].iter().find(|it| it.name == key.flavor);
                let amounts = &mut self.members[id].amounts[position];
                if let Some(listed) = listed {
                    amounts.quota = amounts.quota + listed.quota.get(&key.resource);
                    amounts.borrowing_limit = listed.borrowing_limit.find(&key.resource);
                    let lent = listed.lending_limit.find(&key.resource);
                    amounts.kept = lent.map_or(Quantity::ZERO, |it| positive(amounts.quota - it));
                }
                let lent = amounts.quota - amounts.kept;
                if let Some(parent) = self.members[id].parent {
                    let quota = &mut self.members[parent].amounts[position].quota;
                    *quota = *quota + lent;
                }
            }
        }
        for (id, keys) in keys.into_iter().enumerate() {
            self.members[id].keys = keys.into_iter().collect();
            for key in 0..self.members[id].amounts.len() {
                self.members[id].amounts[key].maximum = self.view().available(id, key);
            }
        }
    }

    pub fn queue(&self, name: &str) -> Option<MemberId> {
        self.queues.get(name).copied()
    }

    pub fn member(&self, id: MemberId) -> &Member {
        &self.members[id]
    }

    pub fn keys(&self, id: MemberId) -> &[QuotaKey] {
        &self.members[self.members[id].root].keys
    }

    /// All queues of the member's tree.
    pub fn queues_beside(&self, id: MemberId) -> &[MemberId] {
        &self.members[self.members[id].root].queues
    }

    /// The member itself, and then each cohort above it.
    pub fn path(&self, id: MemberId) -> impl Iterator<Item = MemberId> {
        std::iter::successors(Some(id), |id| self.members[*id].parent)
    }

    /// For two queues of one tree: their ancestors that are members of the same cohort.
    pub fn siblings_above(&self, mut one: MemberId, mut other: MemberId) -> (MemberId, MemberId) {
        while self.members[one].parent != self.members[other].parent {
            let is_deeper = self.members[one].depth > self.members[other].depth;
            let deeper = if is_deeper { &mut one } else { &mut other };
            *deeper = self.members[*deeper].parent.unwrap_or(*deeper);
        }
        (one, other)
    }

    pub fn quota(&self, id: MemberId, key: usize) -> Quantity {
        self.members[id].amounts[key].quota
    }

    pub fn maximum(&self, id: MemberId, key: usize) -> Quantity {
        self.members[id].amounts[key].maximum
    }

    pub fn charge(
        &self,
        queue: MemberId,
        amounts: &Resources,
        flavors: &[AssignedFlavor],
    ) -> Charge {
        let keys = self.keys(queue).iter().enumerate();
        let keys = keys.filter(|(_, key)| {
            key.flavor.is_empty() || key.flavor == flavor_of(flavors, &key.resource)
        });
        let charged = keys.map(|(position, key)| (position, amounts.get(&key.resource)));
        Charge(
            charged
                .filter(|(_, amount)| *amount > Quantity::ZERO)
                .collect(),
        )
    }

    /// A resource that the tree limits by flavor, and for which the job has none.
    pub fn lacks_flavor(
        &self,
        queue: MemberId,
        amounts: &Resources,
        flavors: &[AssignedFlavor],
    ) -> Option<&str> {
        let lacking = self.keys(queue).iter().find(|key| {
            !key.flavor.is_empty()
                && amounts.lists(&key.resource)
                && flavor_of(flavors, &key.resource).is_empty()
        });
        lacking.map(|key| key.resource.as_str())
    }

    /// Adds a job's reservation if `sign` is 1, and takes it away if `sign` is -1.
    pub fn add(&mut self, queue: MemberId, charge: &Charge, sign: i64) {
        let mut view = self.view();
        view.add(queue, charge, sign);
        for ((id, key), usage) in view.changed {
            self.members[id].amounts[key].usage = usage;
        }
    }

    pub fn view(&self) -> QuotaView<'_> {
        QuotaView {
            forest: self,
            changed: BTreeMap::new(),
        }
    }
}

/// The forest as it would be with some jobs more or fewer.
#[derive(Clone)]
pub struct QuotaView<'a> {
    forest: &'a QuotaForest,
    changed: BTreeMap<(MemberId, usize), Quantity>,
}

impl QuotaView<'_> {
    pub fn usage(&self, id: MemberId, key: usize) -> Quantity {
        let changed = self.changed.get(&(id, key)).copied();
        changed.unwrap_or(self.forest.members[id].amounts[key].usage)
    }

    pub fn add(&mut self, queue: MemberId, charge: &Charge, sign: i64) {
        for &(key, amount) in &charge.0 {
            let mut change = amount * sign;
            for id in self.forest.path(queue) {
                let (before, kept) = (
                    self.usage(id, key),
                    self.forest.members[id].amounts[key].kept,
                );
                self.changed.insert((id, key), before + change);
                change = positive(before + change - kept) - positive(before - kept);
            }
        }
    }

    pub fn with(mut self, queue: MemberId, charge: &Charge) -> Self {
        self.add(queue, charge, 1);
        self
    }

    /// It is negative after a quota has been lowered.
    pub fn available(&self, id: MemberId, key: usize) -> Quantity {
        let (member, usage) = (&self.forest.members[id], self.usage(id, key));
        let amounts = &member.amounts[key];
        let Some(parent) = member.parent else {
            return amounts.quota - usage;
        };
        let available = positive(amounts.kept - usage) + positive(self.available(parent, key));
        let allowed = (amounts.borrowing_limit).map(|limit| amounts.quota + limit - usage);
        allowed.map_or(available, |it| it.min(available))
    }

    /// The first key of which too little is available, and the amount that is wanted.
    pub fn shortfall(&self, queue: MemberId, charge: &Charge) -> Option<(usize, Quantity)> {
        (charge.0.iter().copied()).find(|(key, amount)| *amount > self.available(queue, *key))
    }

    pub fn borrowed(&self, id: MemberId, key: usize) -> Quantity {
        positive(self.usage(id, key) - self.forest.quota(id, key))
    }

    /// Whether the member uses more than its quota of anything in the charge.
    pub fn borrows(&self, id: MemberId, charge: &Charge) -> bool {
        (charge.0.iter()).any(|(key, _)| self.borrowed(id, *key) > Quantity::ZERO)
    }

    pub fn share(&self, id: MemberId) -> Share {
        let member = &self.forest.members[id];
        let Some(parent) = member.parent else {
            return Share::default();
        };
        let (mut largest, mut first) = (0.0_f64, 0);
        for flavors in self
            .forest
            .keys(id)
            .chunk_by(|one, next| one.resource == next.resource)
        {
            let keys = first..first + flavors.len();
            first = keys.end;
            let borrowed: Quantity = keys.clone().map(|key| self.borrowed(id, key)).sum();
            let lendable: Quantity = keys.map(|key| self.forest.maximum(parent, key)).sum();
            if lendable > Quantity::ZERO {
                largest = largest.max(1000.0 * borrowed.as_f64() / lendable.as_f64());
            }
        }
        match member.weight > 0.0 {
            true => Share {
                is_infinite: false,
                value: largest / member.weight,
            },
            false => Share {
                is_infinite: largest > 0.0,
                value: largest,
            },
        }
    }

    /// The share by which a job competes, once it is in the view. What the member borrows of other
    /// resources does not count against a job that it has quota for.
    pub fn share_for(&self, id: MemberId, charge: &Charge) -> Share {
        match self.borrows(id, charge) {
            true => self.share(id),
            false => Share::default(),
        }
    }
}

fn positive(amount: Quantity) -> Quantity {
    amount.max(Quantity::ZERO)
}

/// A cohort and those above it. One that is in a cycle, or too deep, stands alone: it then shares
/// less, and never more.
fn ancestry<'a>(cohort: &'a str, cohorts: &'a BTreeMap<String, CohortSpec>) -> Vec<&'a str> {
    let parent = |name: &&str| cohorts.get(*name).map(|it| it.parent.as_str());
    let names = std::iter::successors(Some(cohort), parent).take_while(|it| !it.is_empty());
    let mut names: Vec<_> = names.take(MAX_COHORT_DEPTH + 1).collect();
    if names.len() > MAX_COHORT_DEPTH {
        names.truncate(1);
    }
    names
}
