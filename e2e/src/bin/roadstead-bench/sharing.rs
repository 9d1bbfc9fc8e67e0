//! How busy a fleet's GPUs stay under four teams' uneven demand, with and without borrowing.
//!
//! It runs the hub's own queue planner in simulated time. Pods start at once, a stop takes half a
//! minute, and a preempted job loses its progress.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use roadstead_e2e::{OrFail, prelude::*};
use roadstead_model::{
    api::batch::{
        Capacity, JobReport, JobRequirements, JobState, KindName, Node, PodCounts, SharingObjects,
        Submitter, WrapperStatus,
    },
    kubernetes::meta::ObjectMeta,
    planners::queue::{ClusterLiveness, Id, Job, JobAction, Planner, WorkView},
};
use serde::de::DeserializeOwned;

const GPU: &str = "nvidia.com/gpu";
const GPUS_PER_TEAM: u32 = 8;
/// Each team's demand, as a multiple of its quota.
const DEMAND: [f64; 4] = [3.0, 1.0, 0.4, 0.1];
const JOB_GPUS: [u32; 6] = [1, 1, 1, 2, 2, 4];
const JOB_SECONDS: std::ops::Range<i64> = 600..7200;
const STOP_SECONDS: i64 = 30;
const STEP_SECONDS: i64 = 10;
const CLUSTER: &str = "fleet";

#[derive(clap::Args)]
pub struct Options {
    /// Simulated hours
    #[arg(long, default_value_t = 72, value_parser = clap::value_parser!(u16).range(1..=1000))]
    hours: u16,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub fn run(options: &Options) {
    for (label, cohort) in [("without borrowing", ""), ("in one cohort", "all")] {
        let totals = simulate(options, cohort);
        let all_gpus = f64::from(GPUS_PER_TEAM) * DEMAND.len() as f64;
        println!(
            "{label}: {:.1}% of the GPUs booked while jobs waited; {} jobs completed; {} preemptions lost {:.1}% of the booked time",
            100.0 * totals.booked_while_waiting / (all_gpus * totals.waiting_steps.max(1.0)),
            totals.completed,
            totals.preemptions,
            100.0 * totals.lost / totals.booked.max(1.0),
        );
    }
}

#[derive(Default)]
struct Totals {
    /// GPUs multiplied by steps.
    booked: f64,
    booked_while_waiting: f64,
    lost: f64,
    waiting_steps: f64,
    completed: usize,
    preemptions: usize,
}

struct SimulatedJob {
    gpus: u32,
    length: SignedDuration,
    started: Timestamp,
    /// What its agent reports next, and when.
    next: Option<(Timestamp, JobState)>,
}

fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).or_fail("build an object")
}

fn team(number: usize) -> String {
    format!("team-{number}")
}

fn planner(cohort: &str, now: Timestamp) -> Planner {
    let mut planner = Planner::default();
    let queues = (0..DEMAND.len()).map(|number| {
        let spec =
            json!({"namespaces": [team(number)], "cohort": cohort, "quota": {GPU: GPUS_PER_TEAM}});
        (team(number), (typed(spec), Arc::from([CLUSTER.to_owned()])))
    });
    planner.observe_queues(queues.collect(), SharingObjects::default());
    planner.observe_liveness(CLUSTER, ClusterLiveness::Synced { since: now });
    // Only the quotas limit the jobs.
    let node = Node {
        free: typed(json!({GPU: 1000, "pods": 1000})),
        ..Node::default()
    };
    let capacity = Capacity {
        nodes: [(String::new(), node.into())].into(),
        kinds: [(KindName("batch/v1".into(), "Job".into()), true)].into(),
        ..Capacity::default()
    };
    planner.observe_capacity(CLUSTER, Some(capacity.into()));
    planner
}

fn submit(planner: &mut Planner, id: &Id, gpus: u32, now: Timestamp) {
    let job = job(&id.0, &id.1, "train").with(
        "/spec/template/spec/containers/0/resources/limits",
        json!({GPU: gpus}),
    );
    let requirements = JobRequirements::of(&typed(wrapper(&job)["spec"].take())).ok();
    let meta = ObjectMeta {
        uid: id.1.clone(),
        ..ObjectMeta::default()
    };
    let status = WrapperStatus::new(id.0.clone(), now);
    let job = Job::new(
        &meta,
        requirements.expect("a valid job"),
        Submitter::Everywhere,
        status,
        None,
    );
    planner.observe(id, Some(job));
}

fn report(planner: &mut Planner, id: &Id, state: JobState) {
    let is_running = state == JobState::Created;
    let pods = PodCounts {
        running: is_running.into(),
        ..PodCounts::default()
    };
    let report = JobReport {
        state,
        pods,
        idle: !is_running,
        ..JobReport::default()
    };
    planner.observe_work(
        id,
        Some(WorkView {
            deleting: false,
            report: Some(report),
        }),
    );
}

fn simulate(options: &Options, cohort: &str) -> Totals {
    let (mut random, mut now) = (
        fastrand::Rng::with_seed(options.seed),
        Timestamp::UNIX_EPOCH,
    );
    let (mut planner, mut totals) = (planner(cohort, now), Totals::default());
    let mut jobs = BTreeMap::<Id, SimulatedJob>::new();
    let mean_gpus = f64::from(JOB_GPUS.iter().sum::<u32>()) / JOB_GPUS.len() as f64;
    let mean_steps = (JOB_SECONDS.start + JOB_SECONDS.end) as f64 / 2.0 / STEP_SECONDS as f64;
    for step in 0..i64::from(options.hours) * 3600 / STEP_SECONDS {
        now += SignedDuration::from_secs(STEP_SECONDS);
        for (number, demand) in DEMAND.into_iter().enumerate() {
            if random.f64() < demand * f64::from(GPUS_PER_TEAM) / (mean_gpus * mean_steps) {
                let (id, gpus) = (
                    Arc::new((team(number), format!("job-{step}-{number}"))),
                    JOB_GPUS[random.usize(..JOB_GPUS.len())],
                );
                submit(&mut planner, &id, gpus, now);
                let length = SignedDuration::from_secs(random.i64(JOB_SECONDS));
                jobs.insert(
                    id,
                    SimulatedJob {
                        gpus,
                        length,
                        started: now,
                        next: None,
                    },
                );
            }
        }
        jobs.retain(|id, job| {
            let due = job
                .next
                .take_if(|(time, _)| *time <= now)
                .map(|(_, state)| state);
            due.inspect(|state| report(&mut planner, id, *state));
            totals.completed += usize::from(due == Some(JobState::Succeeded));
            due != Some(JobState::Succeeded)
        });
        while planner.next_plan().is_some_and(|time| time <= now) {
            for update in planner.plan(now) {
                let Some(job) = jobs.get_mut(&update.id) else {
                    continue;
                };
                if update.actions.contains(&JobAction::Create) {
                    (job.started, job.next) = (now, Some((now + job.length, JobState::Succeeded)));
                    report(&mut planner, &update.id, JobState::Created);
                } else if update.actions.contains(&JobAction::Stop) {
                    job.next = Some((
                        now + SignedDuration::from_secs(STOP_SECONDS),
                        JobState::Stopped,
                    ));
                    let seconds = job.started.duration_until(now).as_secs() + STOP_SECONDS;
                    totals.lost += f64::from(job.gpus) * (seconds / STEP_SECONDS) as f64;
                    totals.preemptions += 1;
                }
            }
        }
        let statuses = Vec::from_iter((0..DEMAND.len()).map(|it| planner.queue_status(&team(it))));
        let booked: f64 = statuses.iter().map(|it| it.used.get(GPU).as_f64()).sum();
        totals.booked += booked;
        if statuses.iter().any(|it| it.waiting > 0) {
            totals.booked_while_waiting += booked;
            totals.waiting_steps += 1.0;
        }
    }
    totals
}
