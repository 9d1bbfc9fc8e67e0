//! One hub with a large fleet of simulated agents.
//!
//! Each application is a ManifestWorkReplicaSet on every cluster, so the planners do their real
//! work too. After each part the hub must agree with the agents about every state's count.

mod queries;
mod workload;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use roadstead_e2e::{Postgres, WAIT_TIMEOUT, prelude::*, simulated::Fleet};
use roadstead_model::api::health::HealthState;

use self::{
    queries::{Operator, percentiles},
    workload::Content,
};
use crate::usage::{self, Meter};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// The hub counts as settled after this long without a write to a work.
const QUIET_PERIOD: Duration = Duration::from_secs(1);
const COMPACTION_IDLE_PERIOD: Duration = Duration::from_secs(3);
/// Longer than the heartbeat interval.
const MAX_IDLE_PERIOD: Duration = Duration::from_secs(12);
const RELEASES: usize = 3;
const LOAD_STEP: Duration = Duration::from_millis(2);
const LOAD_STEPS_PER_COUNT: u32 = 50;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Database {
    Sqlite,
    /// A PostgreSQL that is started on this machine for the run
    Postgres,
    /// Two replicas on such a PostgreSQL. The one with all the agents is killed, and not restarted
    Replicas,
}

#[derive(clap::Args)]
pub struct Options {
    /// Each has a simulated agent
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    clusters: u32,
    /// Each has about 10 KiB of manifests
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
    works_per_cluster: u32,
    #[arg(long, value_enum, default_value_t = Content::Shared)]
    content: Content,
    #[arg(long, value_enum, default_value_t = Database::Sqlite)]
    database: Database,
    /// How many status changes the agents make in a second, unless the hub falls a second behind
    #[arg(long, default_value_t = 30_000, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// How long that load lasts
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: u64,
}

struct Run<'a> {
    options: &'a Options,
    clusters: usize,
    applications: usize,
    fleet: Fleet,
    hub: Hub,
    postgres: Option<Postgres>,
    /// The results of the part that is running.
    results: Vec<(&'static str, String)>,
}

pub fn run(options: &Options) {
    let (clusters, applications) = (
        options.clusters as usize,
        options.works_per_cluster as usize,
    );
    println!(
        "{clusters} clusters, {} works with {:.1} KiB of manifests each\n\n{}",
        clusters * applications,
        workload::manifest_bytes(&workload::set(0, 1, options.content)) as f64 / 1024.0,
        Meter::HEADINGS
    );
    let postgres = (options.database != Database::Sqlite).then(Postgres::start);
    let meter = Meter::start(None, postgres.as_ref());
    let hub = postgres
        .as_ref()
        .map_or_else(|| Hub::start(""), |postgres| Hub::on(postgres, ""));
    let spare = postgres
        .as_ref()
        .filter(|_| options.database == Database::Replicas);
    let spare = spare.map(|postgres| Hub::on(postgres, ""));
    let fleet = Fleet::join(&hub, spare.as_ref(), clusters);
    let mut run = Run {
        options,
        clusters,
        applications,
        fleet,
        hub,
        postgres,
        results: Vec::new(),
    };
    run.await_clusters();
    run.print("join", &meter);
    run.part("deliver all", Run::populate);
    run.await_compaction();
    run.part("settled", Run::watch_settled);
    run.part("releases", Run::release);
    run.part("status load", Run::load);
    run.part("dashboard", Run::browse);
    run.restart(spare);
}

impl Run<'_> {
    fn part(&mut self, name: &str, part: fn(&mut Self)) {
        let meter = Meter::start(Some(self.hub.process.id()), self.postgres.as_ref());
        part(self);
        self.print(name, &meter);
    }

    fn print(&mut self, part: &str, meter: &Meter) {
        println!(
            "{}",
            meter.line(part, self.hub.process.id(), self.postgres.as_ref())
        );
        for (measure, result) in self.results.drain(..) {
            println!("  {measure}: {result}");
        }
    }

    fn result(&mut self, measure: &'static str, result: String) {
        self.results.push((measure, result));
    }

    fn await_clusters(&self) {
        let operator = Operator::of(&self.hub);
        let reachable = || operator.summary().reachable_clusters as usize;
        await_count("reachable clusters", self.clusters, reachable);
    }

    /// Waits until the hub shows what the agents have.
    fn agree(&self) {
        let operator = Operator::of(&self.hub);
        await_count("changes to make", 0, || self.fleet.pending());
        for state in HealthState::ALL {
            await_count(state.as_str(), self.fleet.works_in(state), || {
                operator.works_in(state)
            });
        }
    }

    fn await_complete(&self, number: usize) {
        let set = workload::set(number, 1, self.options.content);
        self.hub.wait(&set, |set| {
            let health = &set["status"]["health"];
            health["observedGeneration"] == set["metadata"]["generation"]
                && health["rollout"]["phase"] == "Complete"
        });
    }

    fn populate(&mut self) {
        for object in workload::placement() {
            self.hub.create(&object);
        }
        for number in 0..self.applications {
            self.hub
                .create(&workload::set(number, 1, self.options.content));
            await_count("holders", self.clusters, || {
                self.fleet.agents_with(&workload::name(number), 1)
            });
        }
        self.agree();
        (0..self.applications).for_each(|number| self.await_complete(number));
        self.await_quiet();
    }

    /// A complete rollout still notes its result on each work.
    fn await_quiet(&self) {
        let operator = Operator::of(&self.hub);
        let written = || {
            let before = operator.revision();
            thread::sleep(QUIET_PERIOD);
            operator.revision() - before
        };
        eventually("the hub to settle", written, |written| {
            *written < self.clusters.min(10)
        });
    }

    /// The rows that earlier writes replaced are deleted shortly after them.
    fn await_compaction(&self) {
        let written = || {
            let before = usage::bytes_written(self.hub.process.id());
            thread::sleep(
                COMPACTION_IDLE_PERIOD.min(Duration::from_secs(self.options.seconds) / 4),
            );
            usage::bytes_written(self.hub.process.id()) - before
        };
        eventually("compaction to end", written, |bytes| *bytes == 0);
    }

    fn watch_settled(&mut self) {
        let (operator, process) = (Operator::of(&self.hub), self.hub.process.id());
        let period = Duration::from_secs(self.options.seconds).min(MAX_IDLE_PERIOD);
        let before = (operator.revision(), usage::bytes_written(process));
        thread::sleep(period);
        let (writes, bytes) = (
            operator.revision() - before.0,
            usage::bytes_written(process) - before.1,
        );
        self.result(
            "writes",
            format!("{writes}, and {bytes} bytes to the hub's disk"),
        );
    }

    /// The clock starts before the request that changes the set.
    fn release(&mut self) {
        let mut times = Vec::new();
        for number in 0..RELEASES.min(self.applications) {
            let set = workload::set(number, 2, self.options.content);
            let started = Instant::now();
            self.hub.patch(&set, json!({"spec": set["spec"]}));
            await_count("holders", self.clusters, || {
                self.fleet.agents_with(&workload::name(number), 2)
            });
            times.push(format!("{:.2} s", started.elapsed().as_secs_f64()));
            self.await_complete(number);
            self.await_quiet();
        }
        self.agree();
        self.result("one change held by every agent", times.join(", "));
    }

    fn load(&mut self) {
        let (done, asker) = (AtomicBool::new(false), Operator::of(&self.hub));
        let (stored, latencies) = thread::scope(|scope| {
            let asking = scope.spawn(|| asker.keep_querying(&done));
            let changing = scope.spawn(|| self.change_statuses()).join();
            done.store(true, Ordering::Relaxed);
            changing.and_then(|stored| Ok((stored, asking.join()?)))
        })
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        self.agree();
        self.result("status changes stored", format!("{stored:.0} a second"));
        self.result(
            "fleet summary under that load",
            percentiles(&latencies.summary),
        );
        self.result(
            "page of unhealthy works, gRPC",
            percentiles(&latencies.page),
        );
        self.result(
            "page of unhealthy works, kubectl",
            percentiles(&latencies.table),
        );
    }

    /// The load has left works degraded all over the fleet.
    fn browse(&mut self) {
        let operator = Operator::of(&self.hub);
        let set = workload::set(0, 1, self.options.content);
        let (namespace, name) = (set.text("/metadata/namespace"), workload::name(0));
        for (page, path) in [
            ("fleet page", String::new()),
            ("fleet page, searched by name", format!("?name={name}")),
            ("list of works", "works".into()),
            ("rollout page", format!("rollouts/{namespace}/{name}")),
        ] {
            self.result(page, operator.time_page(&path));
        }
    }

    /// Returns how many were stored in a second. Each has a revision, as do the few writes of sets'
    /// statuses and Events, so the count is the lesser of the revisions and the changes made.
    fn change_statuses(&self) -> f64 {
        let (operator, rate) = (Operator::of(&self.hub), self.options.rate as usize);
        let (first, started) = (operator.revision(), Instant::now());
        let (mut made, mut stored) = (0, 0);
        while started.elapsed().as_secs() < self.options.seconds {
            for _ in 0..LOAD_STEPS_PER_COUNT {
                let due = (started.elapsed().as_secs_f64() * rate as f64) as usize;
                while made < due.min(stored + rate) {
                    self.fleet.change_a_status();
                    made += 1;
                }
                thread::sleep(LOAD_STEP);
            }
            stored = made.min(operator.revision() - first);
        }
        stored as f64 / started.elapsed().as_secs_f64()
    }

    /// For each cluster, in order. It changes only if the cluster has been lost.
    fn reachable_since(&self) -> Vec<Value> {
        let group = "cluster.open-cluster-management.io/v1";
        let clusters = self.hub.list(group, "ManagedCluster", "").into_iter();
        let since = clusters.map(|it| {
            let health = &it["status"]["health"];
            health
                .get("reachableSince")
                .unwrap_or(&health["since"])
                .clone()
        });
        since.collect()
    }

    /// The clock starts when the hub is killed.
    fn restart(&mut self, spare: Option<Hub>) {
        let reachable_since = self.reachable_since();
        let (meter, started) = (Meter::start(None, self.postgres.as_ref()), Instant::now());
        self.hub.process.kill();
        self.fleet.mark_every_cluster();
        match spare {
            Some(spare) => self.hub = spare,
            None => self.hub.restart(),
        }
        let (ready, operator) = (started.elapsed().as_secs_f64(), Operator::of(&self.hub));
        await_count("agents synced", self.clusters, || {
            operator.works_in(HealthState::Progressing)
        });
        self.await_clusters();
        let took = started.elapsed().as_secs_f64();
        self.result(
            "every agent synced",
            format!("{took:.1} s; the API answered after {ready:.1} s"),
        );
        self.print("restart", &meter);
        let pairs = reachable_since.into_iter().zip(self.reachable_since());
        let lost = pairs.filter(|(before, after)| before != after).count();
        println!("  clusters that counted as lost meanwhile: {lost}");
        self.agree();
        println!(
            "\nthe hub and the agents agree about {} works",
            operator.summary().works
        );
    }
}

/// Waits until `count` gives `wanted`, for as long as it keeps coming closer.
fn await_count(what: &str, wanted: usize, count: impl Fn() -> usize) {
    let (mut nearest, mut since) = (usize::MAX, Instant::now());
    loop {
        let found = count();
        match found.abs_diff(wanted) {
            0 => return,
            distance if distance < nearest => (nearest, since) = (distance, Instant::now()),
            _ => assert!(
                since.elapsed() < WAIT_TIMEOUT,
                "{what}: {found}, and not {wanted}"
            ),
        }
        thread::sleep(POLL_INTERVAL);
    }
}
