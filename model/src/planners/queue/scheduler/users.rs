//! One queue's waiting jobs by user, and the order in which admission takes them: by priority, then
//! the user who has used least of late, then by age.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap},
    ops::Bound,
    sync::Arc,
};

use jiff::Timestamp;

use crate::{
    api::batch::{Reservation, Resources},
    planners::queue::{ordering::Rank, quota::QuotaKey},
};

/// After this long, past use counts half as much.
const HALF_LIFE_SECONDS: f64 = 3600.0;
/// A user who holds nothing is forgotten after this many half-lives.
const MAX_HALF_LIVES: f64 = 24.0;

type Amounts = BTreeMap<String, f64>;

#[derive(Default)]
pub(super) struct Users {
    by_name: BTreeMap<Arc<str>, User>,
    waiting: usize,
}

#[derive(Default)]
struct User {
    waiting: BTreeSet<Rank>,
    held: Resources,
    /// The decaying average of the reservations that have ended, at `as_of`.
    past: Amounts,
    as_of: Timestamp,
}

fn half_lives(from: Timestamp, until: Timestamp) -> f64 {
    from.duration_until(until).as_secs_f64().max(0.0) / HALF_LIFE_SECONDS
}

fn decay(from: Timestamp, until: Timestamp) -> f64 {
    0.5_f64.powf(half_lives(from, until))
}

impl User {
    /// What it holds counts at once, so that a burst of jobs cannot outrun the average.
    fn recent_use(&self, now: Timestamp) -> impl Iterator<Item = (&str, f64)> {
        let factor = decay(self.as_of, now);
        let past = self
            .past
            .iter()
            .map(move |(name, it)| (name.as_str(), it * factor));
        past.chain(
            self.held
                .iter()
                .map(|(name, amount)| (name, amount.as_f64())),
        )
    }
}

fn sum<'a>(amounts: impl Iterator<Item = (&'a str, f64)>) -> Amounts {
    let mut total = Amounts::new();
    amounts.for_each(|(name, amount)| *total.entry(name.into()).or_default() += amount);
    total
}

impl Users {
    pub fn waiting(&self) -> usize {
        self.waiting
    }

    fn user(&mut self, name: &str) -> &mut User {
        self.by_name.entry(name.into()).or_default()
    }

    pub fn set_waiting(&mut self, user: &str, rank: Rank, is_waiting: bool) {
        let waiting = &mut self.user(user).waiting;
        match is_waiting {
            true => self.waiting += usize::from(waiting.insert(rank)),
            false => self.waiting -= usize::from(waiting.remove(&rank)),
        }
    }

    pub fn add_held(&mut self, user: &str, amounts: &Resources, sign: i64) {
        self.user(user).held.add(amounts, sign);
    }

    pub fn add_past(&mut self, user: &str, ended: &Reservation) {
        let user = self.user(user);
        let now = user.as_of.max(ended.until);
        let factor = decay(std::mem::replace(&mut user.as_of, now), now);
        user.past.values_mut().for_each(|it| *it *= factor);
        let weight = decay(ended.until, now) - decay(ended.from, now);
        for (name, amount) in ended.resources.iter() {
            *user.past.entry(name.into()).or_default() += amount.as_f64() * weight.max(0.0);
        }
    }

    /// `limited` are the resources that count. If there are none, all do. With `by_use` false, the
    /// users make no difference.
    pub fn start_scan(&mut self, limited: &[QuotaKey], by_use: bool, now: Timestamp) -> Turns {
        self.by_name.retain(|_, user| {
            !user.waiting.is_empty()
                || user.held != Resources::default()
                || half_lives(user.as_of, now) < MAX_HALF_LIVES
        });
        let waiting = || {
            self.by_name
                .iter()
                .filter_map(|(name, it)| Some((name, it.waiting.first()?)))
        };
        let totals = (by_use && waiting().nth(1).is_some())
            .then(|| sum(self.by_name.values().flat_map(|it| it.recent_use(now))));
        let mut turns = Turns {
            next: BinaryHeap::new(),
            counted: limited.iter().map(|it| it.resource.clone()).collect(),
            totals,
            now,
        };
        waiting().for_each(|(name, rank)| turns.push(self, name.clone(), rank.clone()));
        turns
    }

    fn behind(&self, user: &str, rank: &Rank) -> impl Iterator<Item = &Rank> + use<'_> {
        let range = (Bound::Excluded(rank.clone()), Bound::Unbounded);
        let user = self.by_name.get(user);
        user.map(|it| it.waiting.range(range)).into_iter().flatten()
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    priority: Reverse<i32>,
    /// The user's largest fraction of all users' recent use, in millionths.
    recent_use: u64,
    rank: Rank,
    user: Arc<str>,
}

/// How far one scan has got in one queue: each user's next job.
pub(super) struct Turns {
    next: BinaryHeap<Reverse<Turn>>,
    counted: BTreeSet<String>,
    /// All users' recent use when the scan began. `None` if it does not decide the order.
    totals: Option<Amounts>,
    now: Timestamp,
}

impl Turns {
    fn push(&mut self, users: &Users, user: Arc<str>, rank: Rank) {
        let mut largest = 0.0_f64;
        if let Some((totals, own)) = self.totals.as_ref().zip(users.by_name.get(&user)) {
            for (name, amount) in sum(own.recent_use(self.now)) {
                if self.counted.is_empty() || self.counted.contains(&name) {
                    largest = largest.max(amount / totals.get(&name).map_or(1.0, |it| it.max(1.0)));
                }
            }
        }
        self.next.push(Reverse(Turn {
            priority: Reverse(rank.priority()),
            recent_use: (largest * 1e6) as u64,
            rank,
            user,
        }));
    }

    pub fn current(&self) -> Option<&Rank> {
        self.next.peek().map(|Reverse(turn)| &turn.rank)
    }

    pub fn advance(&mut self, users: &Users) {
        if let Some(Reverse(Turn { rank, user, .. })) = self.next.pop()
            && let Some(next) = users.behind(&user, &rank).next()
        {
            self.push(users, user, next.clone());
        }
    }

    /// Ends the scan of this queue, and returns the jobs that it has not reached.
    pub fn take_rest(&mut self, users: &Users) -> Vec<Rank> {
        let mut rest = Vec::new();
        for Reverse(Turn { rank, user, .. }) in self.next.drain() {
            rest.push(rank.clone());
            rest.extend(users.behind(&user, &rank).cloned());
        }
        rest
    }
}
