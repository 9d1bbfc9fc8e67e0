//! The agent's memory, open files and CPU time under the largest loads that the limits allow.

use std::{
    fs,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use clap::ValueEnum;
use roadstead_e2e::{OrFail, prelude::*};
use roadstead_model::kubernetes::manifest::items;

use crate::usage::{self, MemoryCap};

const CLUSTER: &str = "c1";
/// With this many address blocks, a NetworkPolicy takes 0.5 MiB.
const BLOCKS_PER_POLICY: usize = 14_000;
const DEPLOYMENTS_PER_WORK: usize = 50;
const STATUS_CHANGES: usize = 100;
/// The agent is at rest once it uses less CPU time than `MAX_RESTING_SECONDS` in this long.
const RESTING_PERIOD: Duration = Duration::from_secs(3);
const MAX_RESTING_SECONDS: f64 = 0.05;
const MAX_RESTING_PERIODS: usize = 200;

#[derive(Clone, Copy, ValueEnum)]
enum Load {
    /// 20 works of 1.5 MiB of small maps
    ManyWorks,
    /// One such work of 15 MiB
    LargeWork,
    /// 1,200 Deployments that have no ready pods
    UnhealthyDeployments,
    /// Changes to one Deployment's status, in a work of 300 manifests and in one of 3,000
    StatusChange,
}

#[derive(clap::Args)]
pub struct Options {
    /// The loads to run, each with a hub, a cluster and an agent of its own. By default, all
    #[arg(value_enum)]
    loads: Vec<Load>,
    /// Multiplies the number of works in each load
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=10))]
    times: u8,
    /// The agent is killed, and the benchmark fails, past this resident memory. The default is the chart's limit
    #[arg(long, default_value_t = 1024)]
    cap_mib: u64,
}

pub fn run(options: &Options) {
    let times = usize::from(options.times);
    let loads = match &options.loads[..] {
        [] => Load::value_variants(),
        chosen => chosen,
    };
    println!(
        "{:<44} seconds  CPU seconds  peak MiB  resting MiB  open files",
        ""
    );
    for load in loads {
        let mut fixture = LimitsFixture::start(options.cap_mib);
        match load {
            Load::ManyWorks => large_works(&mut fixture, 20 * times, 3),
            Load::LargeWork => large_works(&mut fixture, times, 30),
            Load::UnhealthyDeployments => unhealthy_deployments(&mut fixture, 1200 * times),
            Load::StatusChange => [300, 3000]
                .into_iter()
                .for_each(|size| status_changes(&mut fixture, size, times)),
        }
    }
}

struct LimitsFixture {
    cap: Option<MemoryCap>,
    cap_mib: u64,
    agent: Agent,
    hub: Hub,
    cluster: Arc<ControlPlane>,
}

impl LimitsFixture {
    fn start(cap_mib: u64) -> Self {
        let (cluster, hub) = (ControlPlane::for_measuring(), Hub::start(""));
        let agent = Agent::new(&hub, &cluster, CLUSTER);
        let mut fixture = Self {
            cap: None,
            cap_mib,
            agent,
            hub,
            cluster,
        };
        fixture.start_agent("No works");
        fixture
    }

    fn start_agent(&mut self, title: &str) {
        self.cap = None;
        self.agent.start();
        self.cap = Some(MemoryCap::on(self.agent.process().id(), self.cap_mib));
        self.measure(title, |it| it.agent.wait_connected(&it.hub));
    }

    /// Prints what the agent uses from the start of `act` until it is at rest again.
    fn measure(&self, title: &str, act: impl FnOnce(&Self)) {
        let agent = self.agent.process().id();
        usage::reset_peak(agent);
        let (began, cpu_before) = (Instant::now(), usage::own_cpu_seconds(agent));
        act(self);
        let is_at_rest = |_| {
            let before = usage::own_cpu_seconds(agent);
            thread::sleep(RESTING_PERIOD);
            usage::own_cpu_seconds(agent) - before < MAX_RESTING_SECONDS
        };
        assert!(
            (0..MAX_RESTING_PERIODS).any(is_at_rest),
            "the agent never comes to rest"
        );
        let files = fs::read_dir(format!("/proc/{agent}/fd")).or_fail("list the agent's files");
        println!(
            "{title:<44} {:>7.1} {:>12.2} {:>9} {:>12.1} {:>11}",
            (began.elapsed() - RESTING_PERIOD).as_secs_f64(),
            usage::own_cpu_seconds(agent) - cpu_before,
            usage::peak_resident_mib(agent),
            usage::resident_mib(agent),
            files.count(),
        );
    }

    /// Waits until `count` works match the field selector. It gives up only if their number
    /// stands still while the agent is idle.
    fn wait_for_works(&self, selector: &str, count: usize) {
        let works = self.hub.collection_path(&work(CLUSTER, "", []));
        let path = format!("{works}?includeObject=None&fieldSelector={selector}");
        let table = [("accept", "application/json;as=Table;g=meta.k8s.io;v=v1")];
        let observe = || {
            let answer = self.hub.try_send("GET", &path, &table, &[]);
            items(&answer.or_fail("list the works").ok()["rows"]).len()
        };
        let cpu_seconds = || usage::own_cpu_seconds(self.agent.process().id());
        let progress = || (observe(), cpu_seconds().floor());
        let mut seen = progress();
        while seen.0 != count {
            seen = eventually("the works to make progress", progress, |now| *now != seen);
        }
    }

    fn wait_for_state(&self, state: &str, count: usize) {
        self.wait_for_works(&format!("status.health.state={state}"), count);
    }

    /// Plays the Deployment controller.
    fn set_ready_replicas(&self, deployment: &Value, ready: usize) {
        let status = json!({
            "observedGeneration": 1, "replicas": 1, "updatedReplicas": 1,
            "readyReplicas": ready, "availableReplicas": ready,
        });
        self.cluster.set_status(deployment, status);
    }
}

fn large_works(fixture: &mut LimitsFixture, count: usize, policies: usize) {
    let namespace = fixture.cluster.new_namespace("bench");
    let names: Vec<_> = (0..count).map(|index| format!("large-{index}")).collect();
    // As text, since the benchmark would take gigabytes to hold the works parsed.
    let apply = |it: &LimitsFixture, network: u8| {
        let block = |n: usize| json!({"ipBlock": {"cidr": format!("{network}.{}.{}.0/24", n >> 8, n & 255)}});
        let from = Value::from_iter((0..BLOCKS_PER_POLICY).map(block)).to_string();
        for name in &names {
            let policy = |index| {
                object(
                    "networking.k8s.io/v1",
                    "NetworkPolicy",
                    &namespace,
                    &format!("{name}-{index}"),
                )
                .with(
                    "/spec",
                    json!({"podSelector": {}, "ingress": [{"from": "BLOCKS"}]}),
                )
            };
            let outline = work(CLUSTER, name, &Vec::from_iter((0..policies).map(policy)));
            let (method, path, outline) = match it.hub.find(&outline) {
                None => ("POST", it.hub.collection_path(&outline), outline),
                Some(live) => (
                    "PUT",
                    it.hub.path(&outline),
                    outline.with("/metadata", live["metadata"].clone()),
                ),
            };
            let body = outline.to_string().replace(r#""BLOCKS""#, &from);
            let json = [("content-type", "application/json")];
            (it.hub.try_send(method, &path, &json, body.as_bytes()))
                .or_fail("write a work")
                .ok();
        }
        it.wait_for_state("Healthy", count);
    };
    let title = format!(
        "{count} × {:.1} MiB of small maps: created",
        policies as f64 / 2.0
    );
    fixture.measure(&title, |it| apply(it, 10));
    fixture.measure("  edited", |it| apply(it, 11));
    fixture.start_agent("  the agent restarted");
    fixture.measure("  deleted", |it| {
        names
            .iter()
            .for_each(|name| it.hub.delete(&work(CLUSTER, name, [])));
        it.wait_for_works("", 0);
    });
}

fn unhealthy_deployments(fixture: &mut LimitsFixture, count: usize) {
    fixture.measure(&format!("{count} unhealthy Deployments"), |it| {
        for number in 0..count / DEPLOYMENTS_PER_WORK {
            let namespace = it.cluster.new_namespace("bench");
            let one = |index| deployment(&namespace, &format!("app-{number}-{index}"), image::RUNS);
            let deployments: Vec<_> = (0..DEPLOYMENTS_PER_WORK).map(one).collect();
            it.hub.create(&work(CLUSTER, &namespace, &deployments));
            for deployment in &deployments {
                it.cluster.wait_exists(deployment);
                it.set_ready_replicas(deployment, 0);
            }
        }
        it.wait_for_state("Progressing", count / DEPLOYMENTS_PER_WORK);
    });
    fixture.start_agent("  the agent restarted");
}

fn status_changes(fixture: &mut LimitsFixture, size: usize, count: usize) {
    let namespace = fixture.cluster.new_namespace("bench");
    let names: Vec<_> = (0..count)
        .map(|index| format!("size-{size}-{index}"))
        .collect();
    let workload = |name: &str| deployment(&namespace, name, image::RUNS);
    fixture.measure(&format!("{count} × {size} manifests: created"), |it| {
        for name in &names {
            let filler =
                (1..size).map(|index| config_map(&namespace, &format!("{name}-{index}"), "value"));
            let manifests: Vec<_> = filler.chain([workload(name)]).collect();
            let created = it.hub.create(&work(CLUSTER, name, &manifests));
            it.cluster.wait_exists(&workload(name));
            it.set_ready_replicas(&workload(name), 1);
            it.hub.wait_health(&created, "Healthy");
        }
    });
    fixture.measure(&format!("  {STATUS_CHANGES} status changes"), |it| {
        for change in 0..STATUS_CHANGES {
            let (name, ready) = (&names[change / 2 % count], change % 2);
            it.set_ready_replicas(&workload(name), ready);
            it.wait_for_works("status.health.state!=Healthy", 1 - ready);
        }
    });
}
