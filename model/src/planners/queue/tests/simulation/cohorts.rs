//! Random trees of cohorts under demand that never ends.

use super::super::{
    fixture::{PlannerFixture, gang},
    *,
};

/// A queue, or a cohort with its members. The arithmetic here is independent of the planner's.
struct Member {
    name: String,
    quota: i64,
    borrowing_limit: Option<i64>,
    lending_limit: Option<i64>,
    members: Vec<Member>,
}

impl Member {
    fn random(name: String, depth: u32, random: &mut fastrand::Rng) -> Self {
        let count = if depth == 0 || (depth < 3 && random.u32(0..3) == 0) {
            random.usize(2..=3)
        } else {
            0
        };
        let mut limit = || (depth > 0 && random.u32(0..4) == 0).then(|| random.i64(0..8));
        Self {
            borrowing_limit: limit(),
            lending_limit: limit(),
            quota: random.i64(0..8),
            members: (0..count)
                .map(|it| Self::random(format!("{name}-{it}"), depth + 1, random))
                .collect(),
            name,
        }
    }

    fn describe(
        &self,
        parent: &str,
        random: &mut fastrand::Rng,
        queues: &mut Value,
        sharing: &mut SharingObjects,
    ) {
        let limit = |it: Option<i64>| it.map_or(json!({}), |it| json!({GPU: it}));
        let spec = json!({
            "parent": parent, "cohort": parent, "quota": {GPU: self.quota}, "weight": random.u32(0..4),
            "borrowingLimit": limit(self.borrowing_limit), "lendingLimit": limit(self.lending_limit),
            "preemption": if random.bool() { "LowerPriority" } else { "Never" },
        });
        match self.members.is_empty() {
            true => queues[&self.name] = spec,
            false => _ = sharing.cohorts.insert(self.name.clone(), typed(spec)),
        }
        self.members
            .iter()
            .for_each(|it| it.describe(&self.name, random, queues, sharing));
    }

    /// Returns what it lends to its cohort, and what it takes from it.
    fn check(&self, used: &dyn Fn(&str) -> i64, is_root: bool) -> (i64, i64) {
        let (mut quota, mut usage) = (self.quota, used(&self.name));
        for (lent, taken) in self.members.iter().map(|it| it.check(used, false)) {
            (quota, usage) = (quota + lent, usage + taken);
        }
        let limit = if is_root {
            Some(0)
        } else {
            self.borrowing_limit
        };
        assert!(
            limit.is_none_or(|it| usage <= quota + it),
            "{} uses {usage} of {quota}",
            self.name
        );
        let kept = self.lending_limit.map_or(0, |it| (quota - it).max(0));
        (quota - kept, (usage - kept).max(0))
    }
}

#[test]
fn no_cohort_exceeds_its_quota_own_quota_comes_back_and_steady_demand_settles() {
    let seeds = std::env::var("ROADSTEAD_SEEDS").map_or(40, |count| count.parse().unwrap());
    let (mut preemptions, mut borrowers) = (0, 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let random = &mut fastrand::Rng::with_seed(seed);
        let (root, mut queues, mut sharing) = (
            Member::random("q".into(), 0, random),
            json!({}),
            SharingObjects::default(),
        );
        root.describe("", random, &mut queues, &mut sharing);
        let mut fixture = PlannerFixture::sharing(queues.clone(), sharing, vec![node("n", 1000)]);
        let (mut names, mut jobs) = (Vec::new(), Vec::new());
        for number in 0..30 {
            let queue = random.choice(queues.as_object().unwrap().keys()).unwrap();
            let (name, gpus) = (format!("{queue}/job-{number}"), random.u32(1..=6));
            fixture.submit(&name, gang(1, gpus, json!({"priority": random.i32(0..3)})));
            names.push(name.clone());
            jobs.push((name, queue, i64::from(gpus)));
            let used = |fixture: &PlannerFixture, queue: &str| {
                let holding = jobs.iter().filter(|(name, own, _)| {
                    *own == queue && fixture.status(name).quota_reservation().is_some()
                });
                holding.map(|(.., gpus)| gpus).sum::<i64>()
            };
            root.check(&|queue| used(&fixture, queue), true);
            preemptions += fixture.finish_stops(&names).len();
            root.check(&|queue| used(&fixture, queue), true);
            for (name, queue, gpus) in jobs
                .iter()
                .filter(|(name, ..)| fixture.status(name).stage == Stage::Queued)
            {
                let own = queues[queue]["quota"][GPU].as_i64().unwrap();
                assert!(
                    used(&fixture, queue) + gpus > own,
                    "{name} waits within its quota: {:?}",
                    fixture.status(name).cause
                );
                borrowers += usize::from(used(&fixture, queue) > own);
            }
        }
    }
    assert!(preemptions > 0 && borrowers > 0);
}
