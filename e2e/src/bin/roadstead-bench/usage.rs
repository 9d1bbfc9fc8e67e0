//! What a process has used, from Linux's `/proc`.

use std::{
    fs,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use roadstead_e2e::{OrFail, Postgres};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};

/// `USER_HZ`, the unit of the times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;
/// In `stat`, after the name: the times in user and kernel mode, then those of ended children.
const FIRST_TIME: usize = 11;
const OWN: usize = 2;
const WITH_ENDED_CHILDREN: usize = 4;

fn read(process: u32, file: &str) -> String {
    let path = format!("/proc/{process}/{file}");
    fs::read_to_string(&path).or_fail(format_args!("read {path}"))
}

fn field(process: u32, file: &str, name: &str) -> u64 {
    let text = read(process, file);
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    value
        .unwrap_or_default()
        .parse()
        .or_fail(format_args!("read {name} in /proc"))
}

pub fn resident_mib(process: u32) -> f64 {
    field(process, "status", "VmRSS:") as f64 / 1024.0
}

pub fn peak_resident_mib(process: u32) -> u64 {
    field(process, "status", "VmHWM:") >> 10
}

/// From now on, the peak counts from the present resident size.
pub fn reset_peak(process: u32) {
    fs::write(format!("/proc/{process}/clear_refs"), "5").or_fail("reset the peak of memory");
}

/// Kills one of the benchmark's processes if it passes a resident size, as a container's limit would.
/// It stops watching when it is dropped.
pub struct MemoryCap {
    _watching: mpsc::Sender<()>,
}

impl MemoryCap {
    pub fn on(process: u32, mib: u64) -> Self {
        let (watching, dropped) = mpsc::channel();
        let resident_mib = move || {
            let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
            let kib = status.split_once("VmRSS:")?.1.split_whitespace().next()?;
            Some(kib.parse::<u64>().ok()? >> 10)
        };
        thread::spawn(move || {
            while dropped.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout)
                && let Some(resident) = resident_mib()
            {
                if resident > mib {
                    eprintln!("process {process} has passed the cap of {mib} MiB, and is killed");
                    let id = Pid::from_raw(process.cast_signed())
                        .ok_or("it has no ID")
                        .or_fail("name a process");
                    return kill_process(id, Signal::KILL).or_fail("kill a process");
                }
            }
        });
        Self {
            _watching: watching,
        }
    }
}

/// For a load of thousands of connections.
pub fn raise_open_file_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let limit = Rlimit {
        current: maximum,
        maximum,
    };
    setrlimit(Resource::Nofile, limit).or_fail("raise the limit on open files");
}

pub fn bytes_written(process: u32) -> u64 {
    field(process, "io", "write_bytes:")
}

/// Nothing, if the process has just ended.
fn cpu_seconds(process: u32, fields: usize) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    let ticks = after_name.split_whitespace().skip(FIRST_TIME).take(fields);
    let ticks = ticks.map(|ticks| ticks.parse::<f64>().or_fail("read a CPU time"));
    ticks.sum::<f64>() / TICKS_PER_SECOND
}

pub fn own_cpu_seconds(process: u32) -> f64 {
    cpu_seconds(process, OWN)
}

fn database_seconds(postgres: Option<&Postgres>) -> f64 {
    let processes = postgres.into_iter().flat_map(Postgres::process_ids);
    processes.fold(0.0, |sum, process| {
        sum + cpu_seconds(process, WITH_ENDED_CHILDREN)
    })
}

/// Times one part of the benchmark.
pub struct Meter {
    started: Instant,
    hub: f64,
    database: f64,
    generator: f64,
}

impl Meter {
    /// For [`Self::line`].
    pub const HEADINGS: &str =
        "                        hub                     generator      PostgreSQL
part          seconds   cores    MiB   peak     cores    MiB   cores";

    /// With no hub, the one that is measured later is yet to start.
    pub fn start(hub: Option<u32>, postgres: Option<&Postgres>) -> Self {
        Self {
            started: Instant::now(),
            hub: hub.map_or(0.0, |hub| cpu_seconds(hub, OWN)),
            database: database_seconds(postgres),
            generator: cpu_seconds(std::process::id(), OWN),
        }
    }

    /// The peak is since the hub started.
    pub fn line(&self, part: &str, hub: u32, postgres: Option<&Postgres>) -> String {
        let (seconds, generator) = (self.started.elapsed().as_secs_f64(), std::process::id());
        format!(
            "{part:<13} {seconds:>7.1} {:>7.2} {:>6.0} {:>6} {:>9.2} {:>6.0} {:>7.2}",
            (cpu_seconds(hub, OWN) - self.hub) / seconds,
            resident_mib(hub),
            peak_resident_mib(hub),
            (cpu_seconds(generator, OWN) - self.generator) / seconds,
            resident_mib(generator),
            (database_seconds(postgres) - self.database) / seconds,
        )
    }
}
