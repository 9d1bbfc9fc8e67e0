//! The planner against clusters that lag, refuse and vanish, and a hub that loses commits and restarts.

mod cluster;
mod cohorts;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;

use self::cluster::{Cluster, History, SIZES, Script, Work};
use super::{
    fixture::{id, new_job},
    *,
};

const CLUSTERS: [(&str, usize); 3] = [("a", 1), ("b", 2), ("c", 3)];
const SECONDS_OF_FAULTS: u32 = 400;

fn queues() -> BTreeMap<String, QueueSpec> {
    let common = json!({"startDeadlineSeconds": 15, "reserveAfterSeconds": 30});
    [
        ("open", json!({})),
        ("strict", json!({"order": "Strict", "quota": {GPU: 7}})),
        (
            "ranked",
            json!({"preemption": "LowerPriority", "quota": {GPU: 9, "pods": 10}}),
        ),
        (
            "lender",
            json!({"cohort": "shared", "quota": {GPU: 7}, "lendingLimit": {GPU: 5}}),
        ),
        (
            "borrower",
            json!({"cohort": "shared", "quota": {GPU: 1}, "preemption": "LowerPriority"}),
        ),
        (
            "elastic",
            json!({"quota": {"pods": 9}, "provisioning": {"className": "c", "backoffSeconds": 2}}),
        ),
    ]
    .map(|(name, spec)| {
        let spec = merged(merged(common.clone(), spec), json!({"namespaces": [name]}));
        (name.to_owned(), typed(spec))
    })
    .into()
}

struct World {
    random: fastrand::Rng,
    now: Timestamp,
    queues: BTreeMap<String, QueueSpec>,
    /// The store: wrappers, and works by cluster and name.
    jobs: BTreeMap<Id, (Job, Script)>,
    works: BTreeMap<String, BTreeMap<String, Work>>,
    clusters: BTreeMap<String, Cluster>,
    planner: Planner,
    history: History,
    submitted: usize,
    /// Every reason that a job was given.
    reasons: BTreeSet<String>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut world = Self {
            random: fastrand::Rng::with_seed(seed),
            now: Timestamp::from_second(1_000_000).unwrap(),
            queues: queues(),
            jobs: BTreeMap::new(),
            works: CLUSTERS
                .map(|(name, _)| (name.into(), BTreeMap::new()))
                .into(),
            clusters: CLUSTERS
                .map(|(name, nodes)| (name.into(), Cluster::new(nodes)))
                .into(),
            planner: Planner::default(),
            history: History::default(),
            submitted: 0,
            reasons: BTreeSet::new(),
        };
        world.restart();
        world
    }

    fn chance(&mut self, one_in: u32) -> bool {
        self.random.u32(0..one_in) == 0
    }

    fn restart(&mut self) {
        self.planner = Planner::default();
        let clusters: Arc<[_]> = self.clusters.keys().cloned().collect();
        let queues = self.queues.clone().into_iter();
        self.planner.observe_queues(
            queues
                .map(|(name, spec)| (name, (spec, clusters.clone())))
                .collect(),
            SharingObjects::default(),
        );
        for cluster in clusters.iter() {
            let is_lost = self.clusters[cluster].liveness == ClusterLiveness::Lost;
            self.set_liveness(
                cluster,
                if is_lost {
                    ClusterLiveness::Lost
                } else {
                    ClusterLiveness::Unsynced
                },
            );
        }
        self.jobs
            .keys()
            .cloned()
            .collect::<Vec<_>>()
            .iter()
            .for_each(|id| self.reload(id));
    }

    fn set_liveness(&mut self, cluster: &str, liveness: ClusterLiveness) {
        self.clusters.get_mut(cluster).unwrap().liveness = liveness;
        self.planner.observe_capacity(cluster, None);
        self.planner.observe_liveness(cluster, liveness);
    }

    fn work_of(&self, job: &Job) -> Option<WorkView> {
        let run = job.status.run_with_work()?;
        Some(self.works[&run.cluster].get(&run.work)?.view.clone())
    }

    fn reload(&mut self, id: &Id) {
        let job = self.jobs.get(id).map(|(job, _)| Job {
            work: self.work_of(job),
            ..job.clone()
        });
        self.planner.observe(id, job);
    }

    fn submit(&mut self) {
        let random = &mut self.random;
        let script = Script {
            pods: [random.u32(1..=6), random.u32(0..=3)],
            seconds: random.u32(1..15),
            fails: random.u32(0..8) == 0,
            has_progress: random.bool(),
        };
        let objects =
            [0, 1].map(|size| job(script.pods[size], json!({SIZES[size].0: SIZES[size].1})));
        let spec = match random.bool() {
            true => wrapping(&objects),
            false => json!({"components": objects.map(|it| json!({"template": it}))}),
        };
        let more = json!({"priority": random.i32(0..4), "schedulingSpec": {"requeuing": {"pauseTimeInSeconds": 2}}});
        let name = format!(
            "{}/job-{}",
            random.choice(self.queues.keys()).unwrap(),
            self.submitted
        );
        self.submitted += 1;
        self.jobs.insert(
            id(&name),
            (new_job(&name, merged(spec, more), self.now), script),
        );
        self.reload(&id(&name));
    }

    fn edit(&mut self, id: &Id, change: impl FnOnce(&mut Job)) {
        change(&mut self.jobs.get_mut(id).unwrap().0);
        self.reload(id);
    }

    fn disturb(&mut self) {
        if self.chance(4) {
            self.submit();
        }
        let open = self
            .jobs
            .iter()
            .filter(|(_, (job, _))| !job.status.stage.is_final());
        if let Some(id) = self
            .random
            .choice(open.map(|(id, _)| id.clone()).collect::<Vec<_>>())
        {
            match self.random.u32(0..60) {
                0 => self.edit(&id, |job| job.deleting = true),
                1..=3 => self.edit(&id, |job| {
                    Arc::make_mut(&mut job.requirements).suspend ^= true
                }),
                _ => {}
            }
        }
        let (cluster, _) = self.random.choice(CLUSTERS).unwrap();
        match self.random.u32(0..60) {
            0 => self.restart(),
            1 | 2 => self.set_liveness(cluster, ClusterLiveness::Unsynced),
            3 | 4 => self.set_liveness(cluster, ClusterLiveness::Lost),
            _ => {}
        }
    }

    fn second(&mut self, faults: bool) {
        self.now = after(self.now, 1);
        let watched = self.planner.watches().clusters;
        for (name, _) in CLUSTERS {
            let (cluster, random) = (self.clusters.get_mut(name).unwrap(), &mut self.random);
            cluster.run(&mut self.history, random, faults);
            let works = self.works.get_mut(name).unwrap();
            if matches!(cluster.liveness, ClusterLiveness::Synced { .. }) {
                cluster.talk(works, &mut || random.u32(0..3) > 0);
                if random.bool() {
                    self.planner.observe_capacity(
                        name,
                        watched.contains(name).then(|| cluster.capacity().into()),
                    );
                }
            } else if random.u32(
                0..if cluster.liveness == ClusterLiveness::Lost {
                    20
                } else {
                    3
                },
            ) == 0
            {
                cluster.talk(works, &mut || true);
                self.set_liveness(name, ClusterLiveness::Synced { since: self.now });
            }
        }
        for (id, (job, _)) in &self.jobs {
            let work = self.work_of(job);
            self.planner.observe_work(id, work);
        }
        let mut rounds = 0..100;
        while self
            .planner
            .next_plan()
            .is_some_and(|time| time <= self.now)
        {
            assert!(rounds.next().is_some(), "the planner does not come to rest");
            let steps = self.planner.plan(self.now);
            if faults && self.chance(10) {
                steps.iter().for_each(|step| self.reload(&step.id));
            } else {
                steps.into_iter().for_each(|step| self.commit(step));
                self.check();
            }
        }
        self.check();
    }

    fn commit(
        &mut self,
        JobUpdate {
            id,
            status,
            actions,
            ..
        }: JobUpdate,
    ) {
        let (job, script) = self.jobs.get_mut(&id).unwrap();
        let script = *script;
        self.reasons.insert(status.cause.reason.clone());
        let run = status.run.clone().unwrap_or_default();
        job.status = status;
        for action in actions {
            let (cluster, name) = match &action {
                JobAction::RemoveFinalizer => {
                    self.jobs.remove(&id);
                    return self.reload(&id);
                }
                JobAction::Delete { cluster, work } => (cluster, work),
                _ => (&run.cluster, &run.work),
            };
            let works = self.works.get_mut(cluster).unwrap();
            assert_eq!(works.contains_key(name), action != JobAction::Create);
            let work = works.entry(name.clone()).or_insert_with(|| Work {
                job: id.clone(),
                label: run.id.clone(),
                script,
                generation: 0,
                awaits_capacity: run.awaits_capacity,
                stop: false,
                view: WorkView::default(),
            });
            work.generation += 1;
            work.view.report = None;
            if action == JobAction::Resume {
                (work.stop, work.awaits_capacity) = (false, run.awaits_capacity);
            }
            work.awaits_capacity &= action != JobAction::Start;
            work.stop |= action == JobAction::Stop;
            work.view.deleting |= matches!(action, JobAction::Delete { .. });
        }
    }

    fn check(&self) {
        let attempts = self
            .clusters
            .values()
            .flat_map(|cluster| cluster.attempts.values());
        let mut running = BTreeSet::new();
        for Work { job, label, .. } in attempts.filter(|it| it.is_running()).map(|it| &it.work) {
            assert!(running.insert(job), "{job:?} runs twice at once");
            let run = self
                .jobs
                .get(job)
                .and_then(|(job, _)| job.status.run.as_ref());
            assert!(
                run.is_some_and(|run| run.id == *label && run.quota_reservation.is_some()),
                "{job:?} runs with no quota reservation"
            );
        }
        let mut pooled = 0;
        for (name, queue) in &self.queues {
            let booked = self.jobs.values().filter(|(job, _)| {
                job.status.quota_reservation().is_some() && job.status.queue == *name
            });
            let (gpus, pods) = booked.fold((0, 0), |(gpus, pods), (_, script)| {
                (
                    gpus + script.pods[0],
                    pods + script.pods[0] + script.pods[1],
                )
            });
            if !queue.cohort.is_empty() {
                pooled += gpus.saturating_sub(if name == "lender" { 2 } else { 0 });
                assert!(
                    pooled <= 6,
                    "the cohort has reserved {pooled} of the 6 that are lent"
                );
                continue;
            }
            for (resource, used) in [(GPU, gpus), ("pods", pods)] {
                let is_within = !queue.quota.lists(resource)
                    || queue.quota.get(resource) >= i64::from(used).into();
                assert!(is_within, "queue {name} has reserved {used} {resource}");
            }
        }
    }

    fn settle(&mut self) {
        for id in self.jobs.keys().cloned().collect::<Vec<_>>() {
            self.edit(&id, |job| {
                Arc::make_mut(&mut job.requirements).suspend = false
            });
        }
        let is_over = |(job, _): &(Job, Script)| {
            job.status.stage.is_final() && job.status.quota_reservation().is_none()
        };
        for _ in 0..3000 {
            if self.jobs.values().all(is_over)
                && self
                    .works
                    .values()
                    .flatten()
                    .all(|(_, work)| !work.view.deleting)
            {
                return;
            }
            self.second(false);
        }
        let left = self.jobs.iter().filter(|(_, job)| !is_over(job));
        panic!(
            "never settled: {:#?}",
            left.map(|(id, (job, _))| (id, &job.status))
                .collect::<Vec<_>>()
        );
    }
}

#[test]
fn no_quota_is_exceeded_no_gang_is_split_no_job_runs_twice_and_no_quota_stays_reserved() {
    let seeds = std::env::var("ROADSTEAD_SEEDS").map_or(16, |count| count.parse().unwrap());
    let (mut reasons, mut starts, mut resumptions) = (BTreeSet::new(), 0, 0);
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..SECONDS_OF_FAULTS {
            world.disturb();
            world.second(true);
        }
        world.settle();
        for (id, (job, _)) in &world.jobs {
            assert_eq!(
                job.status.stage == Stage::Completed,
                world.history.succeeded.contains(id),
                "{id:?}"
            );
        }
        for name in world.queues.keys() {
            let status = world.planner.queue_status(name);
            assert_eq!(
                (status.used, status.admitted, status.waiting),
                (Resources::default(), 0, 0)
            );
        }
        world.second(false);
        assert_eq!(world.planner.watches(), Watches::default());
        assert_eq!(world.planner.plan(world.now), []);
        reasons.append(&mut world.reasons);
        starts += world.history.starts;
        resumptions += world.history.resumptions;
    }
    println!("{starts} starts");
    assert!(resumptions > 0, "no job ever resumed");
    for reached in [
        reason::PREEMPTED,
        reason::START_DEADLINE,
        reason::PROVISIONING_FAILED,
        reason::REJECTED,
        reason::SUSPENDED,
        reason::QUOTA,
        reason::CAPACITY,
        reason::BEHIND,
    ] {
        assert!(reasons.contains(reached), "no job was ever {reached}");
    }
}
