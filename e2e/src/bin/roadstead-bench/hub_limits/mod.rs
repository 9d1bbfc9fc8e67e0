//! The hub's memory under the heaviest loads that are within its limits. Each load gets a hub of its
//! own, which is killed if it passes the cap.

mod crowds;
mod large_objects;

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use clap::ValueEnum;
use roadstead_e2e::prelude::*;

use crate::usage::{self, MemoryCap};

/// Time for the allocator to return what it has freed, and for a controller to act.
const SETTLING_TIME: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Options {
    /// Multiplies each load: the requests at once, the watches, the connections and the nodes
    #[arg(long, default_value_t = 1)]
    times: usize,
    /// The hub is killed past this resident size. The default is the chart's limit
    #[arg(long, default_value_t = 2048)]
    cap_mib: u64,
    /// How many manifests of 0.5 MiB a large work has
    #[arg(long, default_value_t = 30)]
    manifests: usize,
    /// Runs only these loads
    #[arg(long, value_delimiter = ',')]
    only: Vec<Load>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Load {
    Work,
    Set,
    Watches,
    Connections,
    Capacity,
}

pub fn run(options: &Options) {
    println!(
        "{:<44} {:>7} {:>11} {:>8}  outcome",
        "load", "seconds", "resting MiB", "peak MiB"
    );
    let is_wanted = |load: &&Load| options.only.is_empty() || options.only.contains(load);
    for load in Load::value_variants().iter().filter(is_wanted) {
        let hub = Hub::start("--unreachable-after 1h");
        let _cap = MemoryCap::on(hub.process.id(), options.cap_mib);
        let resting_mib = usage::resident_mib(hub.process.id());
        let run = Run {
            hub,
            options,
            resting_mib,
        };
        match load {
            Load::Work => large_objects::work(&run),
            Load::Set => large_objects::set(&run),
            Load::Watches => large_objects::watches(&run),
            Load::Connections => crowds::connections(&run),
            Load::Capacity => crowds::capacity(&run),
        }
    }
}

struct Run<'a> {
    hub: Hub,
    options: &'a Options,
    /// Of the hub before any load. Later, its allocator keeps some of what earlier requests freed.
    resting_mib: f64,
}

impl Run<'_> {
    /// `load` returns what came of it, and whatever must stay open while the peak is read.
    fn measure<T>(&self, name: &str, load: impl FnOnce() -> (String, T)) {
        let process = self.hub.process.id();
        usage::reset_peak(process);
        let (resting, started) = (self.resting_mib, Instant::now());
        let (outcome, _held) = load();
        let seconds = started.elapsed().as_secs_f64();
        sleep(SETTLING_TIME);
        let peak = usage::peak_resident_mib(process);
        println!("{name:<44} {seconds:>7.1} {resting:>11.0} {peak:>8}  {outcome}");
    }

    fn token(&self, name: &str, role: &str) -> String {
        let token = object("roadstead.dev/v1alpha1", "AccessToken", "", name);
        let created = self.hub.create(&token.with("/spec/role", role));
        created.text("/status/token").to_owned()
    }
}
