//! Images that tell the simulated node what a container does.
//!
//! Any other image runs and is ready, or completes if its container is not meant to keep running.

/// Runs and is ready, in a Job too, until the pod is steered to another image.
pub const RUNS: &str = "simulated/runs";
/// Runs and never passes its readiness probe.
pub const NEVER_READY: &str = "simulated/never-ready";
/// Stays in `ContainerCreating`.
pub const NEVER_STARTS: &str = "simulated/never-starts";
/// Cannot be pulled.
pub const MISSING: &str = "simulated/missing";
/// Exits with 0.
pub const COMPLETES: &str = "simulated/exits:0";
/// Exits with 3; the tag is the exit code. Where the pod restarts it, that is a crash loop.
pub const FAILS: &str = "simulated/exits:3";
/// [`FAILS`], under the name of what it does in a Deployment.
pub const CRASH_LOOPS: &str = FAILS;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Behaviour {
    Runs { ready: bool },
    NeverStarts,
    Missing,
    Exits(u8),
}

impl Behaviour {
    pub fn of(image: &str) -> Option<Self> {
        match image.split_once(':').unwrap_or((image, "")) {
            (RUNS, _) => Some(Self::Runs { ready: true }),
            (NEVER_READY, _) => Some(Self::Runs { ready: false }),
            (NEVER_STARTS, _) => Some(Self::NeverStarts),
            (MISSING, _) => Some(Self::Missing),
            ("simulated/exits", code) => code.parse().ok().map(Self::Exits),
            _ => None,
        }
    }
}
