//! MCAD's `perf.sh`, beside the same Jobs sent straight to the same cluster.

use std::{
    net::Ipv4Addr,
    sync::Arc,
    time::{Duration, Instant},
};

use roadstead_e2e::prelude::*;

use crate::slots::{MILLICORES_PER_SLOT, Slots};

#[derive(clap::Args)]
pub struct Options {
    /// How many jobs each round has
    #[arg(long, value_delimiter = ',', default_value = "50,100,200,300")]
    sizes: Vec<usize>,
    /// How many pods run at once
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(u16).range(1..=100))]
    slots: u16,
    /// How long each pod runs
    #[arg(long, default_value_t = 10)]
    seconds: u16,
}

pub fn run(options: &Options) {
    let (slots, run_time) = (
        usize::from(options.slots),
        Duration::from_secs(options.seconds.into()),
    );
    let cluster = Arc::new(ControlPlane::for_real_nodes(Ipv4Addr::LOCALHOST));
    let node = Slots::start(&cluster, slots, run_time);
    let hub = Hub::start("");
    let _agent = Agent::join(&hub, &cluster, "c1");
    println!(
        "A real API server and Job controller. Pods are simulated: {slots} at once, {run_time:?} each."
    );
    println!(
        "{:>6} {:>9} {:>10} {:>10} {:>7}",
        "jobs", "floor (s)", "direct (s)", "queued (s)", "ratio"
    );
    for &size in &options.sizes {
        let time = |client: &Client,
                    wrap: fn(Value) -> Value,
                    (version, kind),
                    is_done: fn(&Value) -> bool| {
            let namespace = cluster.new_namespace("bench");
            let started = Instant::now();
            for index in 0..size {
                client.create(&wrap(short_job(&namespace, index)));
            }
            // Listing any sooner would only take CPU time from what is measured.
            node.wait_for(size);
            let done = || {
                client
                    .list(version, kind, &namespace)
                    .iter()
                    .filter(|it| is_done(it))
                    .count()
            };
            eventually("every job to show as succeeded", done, |done| *done == size);
            let took = started.elapsed().as_secs_f64();
            assert_eq!(
                cluster.list("v1", "Pod", &namespace).len(),
                size,
                "a job ran twice"
            );
            took
        };
        let direct = time(
            &cluster,
            |job| job,
            ("v1", "Pod"),
            |pod| pod["status"]["phase"] == "Succeeded",
        );
        let queued = time(&hub, mcad_wrapper, (MCAD, "AppWrapper"), |wrapper| {
            wrapper["status"]["Succeeded"] == 1
        });
        let floor = size.div_ceil(slots) * usize::from(options.seconds);
        println!(
            "{size:>6} {floor:>9} {direct:>10.1} {queued:>10.1} {:>7.3}",
            queued / direct
        );
    }
}

const MCAD: &str = "mcad.ibm.com/v1beta1";

pub fn short_job(namespace: &str, index: usize) -> Value {
    let requests = json!({"cpu": format!("{MILLICORES_PER_SLOT}m"), "memory": "128Mi"});
    job(namespace, &format!("job-{index}"), "busybox").with(
        "/spec/template/spec/containers/0/resources/requests",
        requests,
    )
}

/// With the settings of MCAD's own benchmark.
pub fn mcad_wrapper(job: Value) -> Value {
    let declared = json!({"replicas": 1, "requests": {"cpu": format!("{MILLICORES_PER_SLOT}m"), "memory": "128M"}});
    let scheduling = json!({"minAvailable": 1, "requeuing": {"timeInSeconds": 120, "growthType": "exponential"}});
    wrapper(&job)
        .with("/spec/priority", 9)
        .with("/spec/schedulingSpec", scheduling)
        .with(
            "/spec/resources/GenericItems/0/completionstatus",
            "Complete",
        )
        .with(
            "/spec/resources/GenericItems/0/custompodresources",
            [declared],
        )
}
