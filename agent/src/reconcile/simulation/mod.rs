//! Drives the real engine, in simulated time, through random edits, deletes, drift, crashes, failed
//! calls, lost messages, lost ledgers and restores. Nothing wanted may be deleted, no data unasked,
//! no Job may run twice, writes must stop, and nothing owned may be left behind unlisted.
//!
//! `ROADSTEAD_SIMULATION_SEEDS=0..5000` runs other seeds.

mod burst;
mod cluster;
mod invariants;
mod objects;
mod recovery;
mod staleness;
mod steady;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use roadstead_model::{
    api::{
        agent::{Delivery, WorkHeader, WorkRemoval, WorkVersion},
        work::{ResourceIdentifier, WorkStatus},
    },
    canonical,
    kubernetes::manifest::Identity,
};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{Engine, Settings, Update, Updates, object::body::AGENT_LABEL};
use crate::kubernetes::{Verb, core_id};
use cluster::{KINDS, SimulatedCluster};

const AGENT: &str = "agent";
const STEPS: usize = 60;
const LONG_ENOUGH: Duration = Duration::from_secs(200);

/// A work as the hub has it.
#[derive(Clone)]
struct Work {
    uid: String,
    generation: i64,
    manifests: BTreeMap<ResourceIdentifier, Value>,
    deleting: bool,
    is_good: bool,
    status: Option<WorkStatus>,
}

impl Work {
    fn delivery(&self, name: &str) -> Delivery {
        let manifests: Vec<_> = self.manifests.values().collect();
        let json = canonical::to_bytes(&json!({"workload": {"manifests": manifests}}));
        let version = WorkVersion {
            name: name.into(),
            uid: self.uid.clone(),
            generation: self.generation,
            spec_hash: canonical::digest(&json),
        };
        let header = WorkHeader {
            version,
            created: jiff::Timestamp::UNIX_EPOCH,
            labels: Default::default(),
        };
        Delivery {
            header,
            spec_json: String::from_utf8(json).unwrap().into(),
            last_status: None,
        }
    }
}

struct Simulation {
    cluster: SimulatedCluster,
    engine: Engine,
    updates: Updates,
    works: BTreeMap<String, Work>,
    sent: Vec<Delivery>,
    serial: usize,
    backup: recovery::Backup,
}

fn manifest(
    kind: &str,
    namespace: &str,
    name: &str,
    mut rest: Value,
) -> (ResourceIdentifier, Value) {
    let (group, _, resource) = KINDS
        .into_iter()
        .find(|(_, known, _)| *known == kind)
        .unwrap();
    rest["apiVersion"] = format!("{group}/v1").trim_start_matches('/').into();
    rest["kind"] = kind.into();
    (rest["metadata"]["namespace"], rest["metadata"]["name"]) = (namespace.into(), name.into());
    (
        ResourceIdentifier {
            group: group.into(),
            ..core_id(resource, namespace, name)
        },
        rest,
    )
}

fn pick<T: Clone>(items: impl IntoIterator<Item = T>) -> Option<T> {
    fastrand::choice(items.into_iter().collect::<Vec<_>>())
}

async fn start_engine(cluster: &SimulatedCluster) -> (Engine, Updates) {
    loop {
        let settings = Settings {
            namespace: AGENT.into(),
            only_namespaces: Vec::new(),
            delete_hook_timeout: jiff::SignedDuration::from_mins(5),
        };
        match Engine::start(Arc::new(cluster.clone()), settings).await {
            Ok(engine) => return (engine.clone(), engine.subscribe()),
            Err(error) => assert!(error.is_transient(), "{error}"),
        }
    }
}

impl Simulation {
    async fn new() -> Self {
        let cluster = SimulatedCluster::default();
        cluster.with(|state| {
            // These foreign objects carry our label, as an operator's objects do. The works try to
            // write one of them.
            let labelled = json!({"metadata": {"labels": {AGENT_LABEL: AGENT}}, "data": {"owner": "operator"}});
            let namespaces = [AGENT, "home"].map(|name| manifest("Namespace", "", name, json!({})));
            let foreign = ["stranger", "guarded"].map(|name| manifest("ConfigMap", "home", name, labelled.clone()));
            for (id, body) in namespaces.into_iter().chain(foreign) {
                state.objects.handle(&id, Verb::Create { body: &body, manager: "operator", dry_run: false }).unwrap();
                state.protected.insert((id, "its owner".into()));
            }
            state.unwritable.insert(core_id("configmaps", "home", "guarded"));
        });
        let (engine, updates) = start_engine(&cluster).await;
        engine.begin();
        Self {
            cluster,
            engine,
            updates,
            works: BTreeMap::new(),
            sent: Vec::new(),
            serial: 0,
            backup: Default::default(),
        }
    }

    fn random_manifest(&mut self, work: &str) -> (ResourceIdentifier, Value) {
        self.serial += 1;
        let namespace = pick(["home", "one", "two"]).unwrap();
        let data = json!({"data": {"common": "value", work: self.serial.to_string()}});
        match fastrand::u8(0..13) {
            0..3 => manifest("Namespace", "", pick(["one", "two"]).unwrap(), json!({})),
            3..5 => manifest(
                "Job",
                namespace,
                &format!("job-{}", self.serial),
                json!({"spec": {"ttlSecondsAfterFinished": 0}}),
            ),
            5 if fastrand::u8(0..3) == 0 => manifest(
                "ConfigMap",
                namespace,
                "kept",
                json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}}),
            ),
            5 => manifest("ConfigMap", "home", "guarded", data),
            6 => manifest("PersistentVolumeClaim", namespace, "volume", json!({})),
            _ => manifest("ConfigMap", namespace, pick(["a", "b"]).unwrap(), data),
        }
    }

    fn edit(&mut self, name: &str) {
        let additions: Vec<_> = (0..fastrand::u8(1..4))
            .map(|_| self.random_manifest(name))
            .collect();
        let uid = format!("work-{}", self.serial);
        let work = self.works.entry(name.into()).or_insert(Work {
            uid,
            generation: 0,
            manifests: BTreeMap::new(),
            deleting: false,
            is_good: false,
            status: None,
        });
        if !work.deleting {
            work.manifests.retain(|_, _| fastrand::u8(0..3) > 0);
            work.manifests.extend(additions);
            (work.generation, work.is_good) = (work.generation + 1, false);
            self.cluster.with(|state| {
                state
                    .protected
                    .retain(|(id, by)| by != name || work.manifests.contains_key(id))
            });
        }
    }

    fn delete(&mut self, name: &str) {
        if let Some(work) = self.works.get_mut(name) {
            work.deleting = true;
            self.cluster
                .with(|state| state.protected.retain(|(_, by)| by != name));
        }
    }

    fn send(&mut self, name: &str) {
        match self.works.get(name) {
            Some(work) if work.deleting => self.engine.remove(WorkRemoval {
                name: name.into(),
                uid: work.uid.clone(),
                release: false,
                delete_data: false,
                latest: Some(work.delivery(name)),
            }),
            Some(work) => {
                self.sent.push(work.delivery(name));
                self.engine.deliver(work.delivery(name));
            }
            None => {}
        }
    }

    fn reconnect(&mut self) {
        self.updates = self.engine.subscribe();
        for name in self.works.keys().cloned().collect::<Vec<_>>() {
            self.send(&name);
        }
    }

    /// What the cluster's own controllers and users do.
    fn change_externally(&mut self) {
        self.cluster.with(|state| {
            let candidates = state
                .objects
                .live
                .keys()
                .filter(|id| id.resource == "jobs" || ["a", "b"].contains(&id.name.as_str()));
            let Some(id) = pick(candidates.cloned()) else {
                return;
            };
            let patch = match id.resource.as_str() {
                "jobs" => return finish_job(&mut state.objects, &id),
                _ if fastrand::bool() => return state.objects.delete(&id),
                _ => pick([
                    json!({"data": {"common": "edited"}}),
                    json!({"metadata": {"labels": {AGENT_LABEL: null}}}),
                ])
                .unwrap(),
            };
            // Losing the label before the UID is stored leaves no proof of ownership, by design.
            if patch.get("data").is_some() || state.fault_rate == 0.0 {
                state
                    .objects
                    .handle(
                        &id,
                        Verb::MergePatch {
                            body: &patch,
                            manager: "kubectl-edit",
                        },
                    )
                    .unwrap();
            }
        });
    }

    /// Lets time pass, and processes the agent's updates as a hub would.
    async fn wait(&mut self, time: Duration, lose_messages: bool) {
        let deadline = Instant::now() + time;
        while let Ok(update) = timeout_at(deadline, self.updates.next()).await {
            match update {
                _ if lose_messages && fastrand::bool() => {}
                Update::Removed { name, uid } => self
                    .works
                    .retain(|known, work| *known != name || work.uid != uid || !work.deleting),
                Update::Report(report) => {
                    let name = &report.version.name;
                    let Some(work) = self.works.get_mut(name).filter(|work| {
                        !work.deleting && work.delivery(name).header.version == report.version
                    }) else {
                        continue;
                    };
                    work.status = Some(report.whole().status);
                    work.is_good = report.status.health.state.is_good();
                    if work.is_good {
                        let wanted = work.manifests.keys().map(|id| (id.clone(), name.clone()));
                        self.cluster.with(|state| state.protected.extend(wanted));
                    }
                }
                Update::CaughtUp => {}
            }
        }
        self.cluster.with(|state| {
            let kept = state.objects.live.keys().filter(|id| id.name == "kept");
            state
                .protected
                .extend(kept.map(|id| (id.clone(), "its resource policy".into())));
            assert_eq!(state.violations, Vec::<String>::new());
        });
    }

    async fn step(&mut self) {
        let name = pick(["red", "green", "blue"]).unwrap();
        let action = fastrand::u8(0..18);
        match action {
            0..6 => self.edit(name),
            6..8 => self.delete(name),
            8..12 => self.change_externally(),
            12 => self.reconnect(),
            16.. => self.lose_state().await,
            13 => {
                let is_held = |late: &&Delivery| {
                    self.engine
                        .fetch(&late.header.version.name)
                        .is_some_and(|held| held.header.version.uid == late.header.version.uid)
                };
                pick(self.sent.iter().filter(is_held).cloned())
                    .into_iter()
                    .for_each(|late| self.engine.deliver(late));
            }
            _ => {
                self.engine.abort().await;
                (0..fastrand::u8(0..3)).for_each(|_| self.change_externally());
                (self.engine, self.updates) = start_engine(&self.cluster).await;
                if fastrand::bool() {
                    self.reconnect();
                }
                self.engine.begin();
            }
        }
        if action < 8 && fastrand::u8(0..5) > 0 {
            self.send(name);
        }
        self.wait(
            Duration::from_millis(pick([0, 10, 40, 150, 1500]).unwrap()),
            true,
        )
        .await;
    }
}

/// One step of the Job controller and the one that collects finished Jobs.
fn finish_job(objects: &mut objects::Objects, id: &ResourceIdentifier) {
    let job = &objects.live[id];
    if job.get("status").is_none() {
        let body = json!({"status": {"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}});
        objects
            .handle(
                id,
                Verb::MergePatch {
                    body: &body,
                    manager: "controller",
                },
            )
            .unwrap();
    } else if job["spec"].get("ttlSecondsAfterFinished").is_some() {
        objects.delete(id);
    }
}

#[test]
fn nothing_wanted_is_deleted_nothing_owned_is_leaked_and_writes_stop() {
    let seeds = std::env::var("ROADSTEAD_SIMULATION_SEEDS").unwrap_or_else(|_| "0..40".into());
    let (first, last) = seeds
        .split_once("..")
        .expect("seeds are a range, such as 0..5000");
    for seed in first.parse::<u64>().unwrap()..last.parse().unwrap() {
        println!("seed {seed}");
        fastrand::seed(seed);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        runtime.block_on(async {
            let mut simulation = Simulation::new().await;
            simulation
                .cluster
                .with(|state| state.fault_rate = [0.01, 0.1, 0.3][seed as usize % 3]);
            for _ in 0..STEPS {
                simulation.step().await;
            }
            simulation.settle().await;
            simulation.delete_everything().await;
        });
    }
}
