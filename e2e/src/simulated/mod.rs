//! Thousands of agents in one process. Each has its own certificate and connection, speaks the real
//! protocol, and holds its works in memory in place of a cluster.

mod agent;
mod status;

use std::{collections::HashMap, sync::Arc, thread};

use parking_lot::Mutex;
use roadstead_model::api::health::HealthState;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::{runtime::Runtime, sync::mpsc};

use self::agent::{Agent, Event};
use crate::{Hub, OrFail, grpc, scripted::ScriptedAgent};

/// Joins with the same token are serialised, so each of these threads has its own token.
const JOINERS: usize = 16;
const CLUSTERS_PER_TOKEN: usize = 50;
const MAX_QUEUED_EVENTS: usize = 1024;
/// For the process's other files and connections.
const SPARE_FILES: u64 = 256;

/// Totals over all the simulated agents.
#[derive(Default)]
struct FleetTotals {
    /// By work name and generation.
    agents_with: HashMap<(String, i64), usize>,
    states: HashMap<HealthState, usize>,
    events: usize,
}

/// The agents stop when this is dropped.
pub struct Fleet {
    agents: Vec<mpsc::Sender<Event>>,
    totals: Arc<Mutex<FleetTotals>>,
    _runtime: Runtime,
}

impl Fleet {
    /// Joins this many clusters and starts their agents, which connect again whenever they must.
    /// They start on `hub`, and move to `spare` when that fails.
    pub fn join(hub: &Hub, spare: Option<&Hub>, clusters: usize) -> Self {
        let replicas = [hub].into_iter().chain(spare);
        let replicas: Arc<[_]> = replicas.map(|it| it.agent_port.address()).collect();
        allow_files(clusters as u64 + SPARE_FILES);
        // The other half of the machine is the hub's.
        let threads = thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(threads).enable_all().build();
        let runtime = runtime.or_fail("start a runtime");
        let totals = Arc::<Mutex<FleetTotals>>::default();
        let start = |scripted: ScriptedAgent| {
            let identity = scripted
                .certificate
                .as_deref()
                .map(|pem| (pem, &scripted.key));
            let tls = grpc::tls(&hub.ca, identity).or_fail("set up TLS");
            let (sender, events) = mpsc::channel(MAX_QUEUED_EVENTS);
            let agent = Agent::new(scripted.hello, events, totals.clone());
            runtime.spawn(agent.run(replicas.clone(), tls));
            sender
        };
        let agents = join_all(hub, clusters).into_iter().map(start).collect();
        Self {
            agents,
            totals,
            _runtime: runtime,
        }
    }

    /// How many agents hold this generation of a work.
    pub fn agents_with(&self, work: &str, generation: i64) -> usize {
        let agents_with = &self.totals.lock().agents_with;
        agents_with
            .get(&(work.to_owned(), generation))
            .copied()
            .unwrap_or(0)
    }

    /// How many works are in this state, as their agents see it.
    pub fn works_in(&self, state: HealthState) -> usize {
        self.totals.lock().states.get(&state).copied().unwrap_or(0)
    }

    /// Changes the status of a random work: its Deployment is scaled, or one time in twenty crashes.
    pub fn change_a_status(&self) {
        self.send_event(
            &self.agents[fastrand::usize(..self.agents.len())],
            Event::Change,
        );
    }

    /// Turns one work of each cluster `Progressing`. On a new stream its agent reports that work
    /// last, so a hub that shows them all has received every report.
    pub fn mark_every_cluster(&self) {
        for agent in &self.agents {
            self.send_event(agent, Event::Mark);
        }
    }

    /// How many of those changes the agents have yet to make.
    pub fn pending(&self) -> usize {
        self.totals.lock().events
    }

    fn send_event(&self, agent: &mpsc::Sender<Event>, event: Event) {
        self.totals.lock().events += 1;
        agent
            .blocking_send(event)
            .ok()
            .ok_or("it has ended")
            .or_fail("reach a simulated agent");
    }
}

fn join_all(hub: &Hub, clusters: usize) -> Vec<ScriptedAgent> {
    let numbers: Vec<_> = (0..clusters).collect();
    let join_some = |numbers: &[usize]| -> Vec<_> {
        let spec = json!({"clusterNamePattern": "cluster-*", "maxUses": numbers.len()});
        let token = hub.join_token_with(spec);
        let join = |number| {
            let mut scripted = ScriptedAgent::new(&format!("cluster-{number:05}"));
            scripted.join(hub, &token).or_fail("join");
            scripted
        };
        numbers.iter().map(join).collect()
    };
    thread::scope(|scope| {
        let shares = numbers.chunks(clusters.div_ceil(JOINERS).max(1));
        let joiners = shares.map(|share| {
            scope.spawn(|| Vec::from_iter(share.chunks(CLUSTERS_PER_TOKEN).flat_map(join_some)))
        });
        let joined = Vec::from_iter(joiners)
            .into_iter()
            .map(|joiner| joiner.join());
        joined
            .flat_map(|peers| peers.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

fn allow_files(needed: u64) {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    assert!(
        maximum.is_none_or(|maximum| needed <= maximum),
        "this fleet needs {needed} open files, which is over the hard limit; see `ulimit -Hn`"
    );
    if current.is_some_and(|current| current < needed) {
        let raised = Rlimit {
            current: Some(needed),
            maximum,
        };
        setrlimit(Resource::Nofile, raised).or_fail("raise the limit on open files");
    }
}
