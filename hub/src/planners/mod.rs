//! The edges of the placement and rollout planners, which are pure functions in the model.
//!
//! ```text
//! store ─▶ picture ─▶ tasks ─▶ model's planners ─▶ conditional writes ─▶ store
//! ```
//!
//! One task runs at a time, from a picture that includes every earlier task's writes. A task runs
//! when something that it reads has changed, or at the time that its last plan named.

mod picture;
mod placements;
mod preview;
mod sets;
mod upkeep;
mod works;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use roadstead_model::{placement::Fleet, work::Reachability};
use tokio_util::sync::CancellationToken;

use self::picture::{Name, Picture, Task};
pub use self::preview::{Explain, PreviewSet};
use crate::{
    agents::Agents,
    clock,
    registry::{Error, Registry},
    store::Write,
};

/// After a failure. The write that wins a conflict usually wakes the task sooner.
const RETRY_AFTER: SignedDuration = SignedDuration::from_secs(2);
/// The clock may be set while a timer runs.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
/// After a round the planners rest as long as it took, up to this, so that a stream of reports is
/// planned in batches.
const LONGEST_REST: Duration = Duration::from_secs(1);
/// Keeps one transaction from holding up agents' reports.
const WRITES_PER_COMMIT: usize = 500;

pub struct Planners {
    registry: Registry,
    agents: Arc<Agents>,
    seen: Mutex<(Picture, BTreeSet<Task>)>,
}

/// What a restart may lose, since it is worked out again.
#[derive(Default)]
struct Memory {
    timers: BTreeMap<Task, Timestamp>,
    selections: BTreeMap<Name, placements::Planned>,
    renderers: BTreeMap<Name, sets::Renderers>,
    silent: BTreeSet<String>,
}

impl Planners {
    pub fn new(registry: Registry, agents: Arc<Agents>) -> Arc<Self> {
        Arc::new(Self {
            registry,
            agents,
            seen: Mutex::default(),
        })
    }

    /// Runs until dropped.
    pub async fn run(self: Arc<Self>) {
        let (stop, runtime) = (CancellationToken::new(), tokio::runtime::Handle::current());
        let _stop_on_drop = stop.clone().drop_guard();
        // Planning a large fleet computes for too long to share a thread with requests.
        let thread = tokio::task::spawn_blocking(move || {
            runtime.block_on(stop.run_until_cancelled(self.follow_changes()));
        });
        if let Err(Ok(panic)) = thread.await.map_err(|error| error.try_into_panic()) {
            std::panic::resume_unwind(panic);
        }
    }

    async fn follow_changes(&self) {
        let mut feed = self.registry.store().subscribe();
        let mut steps = self.agents.subscribe();
        let mut memory = Memory::default();
        loop {
            let started = Instant::now();
            let agents_changed = steps.borrow_and_update().has_changed();
            self.round(&mut memory, agents_changed).await;
            tokio::time::sleep(started.elapsed().min(LONGEST_REST)).await;
            if !self.seen.lock().1.is_empty() {
                continue;
            }
            let next = memory.timers.values().min().map(|time| {
                let wait = Timestamp::now().duration_until(*time);
                Duration::try_from(wait)
                    .unwrap_or_default()
                    .min(LONGEST_SLEEP)
            });
            tokio::select! {
                // The picture reads the changes itself, and scans again if it has fallen behind.
                _ = feed.next() => feed = self.registry.store().subscribe(),
                Ok(()) = steps.changed() => steps.mark_changed(),
                () = tokio::time::sleep(next.unwrap_or_default()), if next.is_some() => {}
            }
        }
    }

    async fn round(&self, memory: &mut Memory, agents_changed: bool) {
        let picture = self.picture();
        let mut tasks = std::mem::take(&mut self.seen.lock().1);
        let now = clock::now();
        tasks.extend(
            memory
                .timers
                .iter()
                .filter(|(_, time)| **time <= now)
                .map(|(task, _)| task.clone()),
        );
        if agents_changed || tasks.contains(&Task::Upkeep) {
            let silent = self.silent(&picture.fleet);
            if silent != memory.silent {
                tasks.extend(picture.sets.keys().cloned().map(Task::Set));
                memory.silent = silent;
            }
        }
        drop(picture);
        for task in tasks {
            memory.timers.remove(&task);
            let outcome = match &task {
                Task::Upkeep => self.upkeep().await,
                Task::Placement(name) => self.place(name, &self.picture(), memory).await,
                Task::Set(name) => self.roll_out(name, memory).await,
            };
            match outcome {
                Ok(()) => continue,
                Err(error) if error.is_conflict() => {
                    tracing::debug!(?task, %error, "planning again")
                }
                Err(error) => tracing::warn!(?task, %error, "a planner failed, and will try again"),
            }
            memory.timers.insert(task, clock::now() + RETRY_AFTER);
        }
    }

    /// The store as it is now.
    fn picture(&self) -> Picture {
        let (picture, tasks) = &mut *self.seen.lock();
        picture.catch_up(&self.registry.store().view(), tasks);
        picture.clone()
    }

    /// The reachable clusters whose reports may be old. Ask before taking the picture to plan from,
    /// so that it has the reports of every cluster that is not among these.
    fn silent(&self, fleet: &Fleet) -> BTreeSet<String> {
        let reachable = fleet
            .clusters
            .iter()
            .filter(|(_, cluster)| Reachability::of(&cluster.status).is_reachable());
        let names = reachable.map(|(name, _)| name);
        names
            .filter(|name| !self.agents.is_in_step(name))
            .cloned()
            .collect()
    }

    async fn commit(&self, writes: Vec<Write>) -> Result<(), Error> {
        if !writes.is_empty() {
            self.registry.store().commit(writes).await?;
        }
        Ok(())
    }
}
