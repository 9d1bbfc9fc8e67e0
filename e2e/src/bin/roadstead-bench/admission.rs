//! How fast the hub admits jobs when nothing has to wait for room.
//!
//! Every job is submitted while the agents have yet to say what is free. The clock runs from their
//! answer until the last job's work has reached its agent, which is after it was committed.

use std::{
    sync::mpsc::{self, Sender},
    thread,
    time::Instant,
};

use roadstead_e2e::{
    OrFail, WAIT_TIMEOUT,
    prelude::*,
    scripted::{Down, ScriptedAgent, ScriptedStream, Up},
};
use roadstead_model::api::batch::{CapacityReport, CapacityWatch, Node, Resources};

use crate::mcad::{mcad_wrapper, short_job};

const SUBMITTERS: usize = 16;
const NODES_PER_CLUSTER: usize = 20;

#[derive(clap::Args)]
pub struct Options {
    /// How many jobs wait when the clock starts
    #[arg(long, default_value_t = 50_000)]
    jobs: usize,
    /// Each has a quota and a namespace of its own
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..))]
    queues: u16,
    /// Puts the queues in this many cohorts, inside one more. Half of the queues must then borrow
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    cohorts: Option<u16>,
    /// Each has a simulated agent, which takes works over the real protocol and runs nothing
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=1000))]
    clusters: u16,
}

pub fn run(options: &Options) {
    let (jobs, queues, clusters) = (options.jobs, usize::from(options.queues), options.clusters);
    let mut hub = Hub::start("--unreachable-after 24h");
    let connect = |index| {
        let mut agent = ScriptedAgent::joined(&hub, &format!("c{index}"));
        // It uses nothing of a later version, and so can measure any release's hub.
        agent.hello.protocol_version = 1;
        agent.connect(&hub, &[]).0
    };
    let streams: Vec<_> = (0..clusters).map(connect).collect();
    let team = |index: usize| format!("team-{}", index % queues);
    let cohort = |index: usize| {
        options
            .cohorts
            .map(|count| format!("cohort-{}", index / 2 % usize::from(count)))
    };
    create_all(&hub, options.cohorts.unwrap_or_default().into(), |index| {
        object(
            "roadstead.dev/v1alpha1",
            "Cohort",
            "",
            &format!("cohort-{index}"),
        )
        .with("/spec/parent", "all")
    });
    create_all(&hub, queues, |index| {
        let spec = match cohort(index) {
            Some(cohort) => json!({"cohort": cohort, "quota": {"cpu": jobs * ((index + 1) % 2)}}),
            None => json!({"quota": {"cpu": jobs}}),
        };
        queue(&team(index)).with("/spec", spec.with("/namespaces", [team(index)]))
    });
    let started = Instant::now();
    create_all(&hub, jobs, |index| {
        mcad_wrapper(short_job(&team(index), index))
    });
    let took = started.elapsed().as_secs_f64();
    println!(
        "submitted {jobs} jobs to {queues} queues in {took:.1} s: {:.0} a second",
        jobs as f64 / took
    );
    eventually(
        "every job to wait",
        || total(&hub, "waiting"),
        |waiting| *waiting == jobs,
    );

    let (deliver, deliveries) = mpsc::channel();
    let started = Instant::now();
    for stream in streams {
        let deliver = deliver.clone();
        thread::spawn(move || act_as_agent(stream, jobs, &deliver));
    }
    for _ in 0..jobs {
        deliveries
            .recv_timeout(WAIT_TIMEOUT)
            .or_fail("receive the next job");
    }
    let took = started.elapsed().as_secs_f64();
    hub.restart();
    println!(
        "admitted {jobs} jobs to {clusters} simulated clusters in {took:.2} s: {:.0} a second",
        jobs as f64 / took
    );

    let pending =
        "/apis/mcad.ibm.com/v1beta1/appwrappers?limit=1&fieldSelector=status.state%3DPending";
    assert_eq!(
        hub.get_path(pending).ok()["items"],
        json!([]),
        "an admission was lost"
    );
    eventually(
        "every reservation to be counted",
        || total(&hub, "admitted"),
        |admitted| *admitted == jobs,
    );
    println!("all {jobs} were still admitted after the hub was killed");
}

fn create_all(hub: &Client, count: usize, make: impl Fn(usize) -> Value + Sync) {
    thread::scope(|scope| {
        for first in 0..SUBMITTERS {
            let make = &make;
            scope.spawn(move || {
                let hub = Client::from_kubeconfig(&hub.kubeconfig).or_fail("read the kubeconfig");
                (first..count)
                    .step_by(SUBMITTERS)
                    .for_each(|index| drop(hub.create(&make(index))))
            });
        }
    });
}

fn total(hub: &Client, field: &str) -> usize {
    let queues = hub.list("roadstead.dev/v1alpha1", "Queue", "");
    queues
        .iter()
        .filter_map(|queue| queue["status"][field].as_u64())
        .sum::<u64>() as usize
}

/// Ends with its stream. Any one of its nodes could take all `jobs`.
fn act_as_agent(mut stream: ScriptedStream, jobs: usize, deliver: &Sender<()>) {
    let free = json!({"cpu": jobs, "memory": format!("{jobs}Gi"), "pods": jobs});
    let node = |index| Node {
        name: format!("node-{index}"),
        free: Resources::read(&free).or_fail("describe a node"),
        ..Node::default()
    };
    while let Ok(message) = stream.try_receive() {
        match message {
            Down::Delivery(_) if deliver.send(()).is_err() => return,
            Down::WatchCapacity(request) => {
                let CapacityWatch { epoch, kinds } = request.into();
                let report = CapacityReport {
                    epoch,
                    nodes: (0..NODES_PER_CLUSTER).map(node).collect(),
                    kinds: kinds.into_iter().map(|kind| (kind, true)).collect(),
                    ..CapacityReport::default()
                };
                stream.send(Up::Capacity((&report).into()));
            }
            _ => {}
        }
    }
}
