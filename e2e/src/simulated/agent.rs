//! One simulated agent of a [`super::Fleet`]. Its handshake, reports and back-off are those of the
//! real one.

use std::{
    collections::HashSet,
    convert::Infallible,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use parking_lot::Mutex;
use roadstead_model::api::health::HealthState;
use roadstead_proto::agent::{self as wire, agent_service_client::AgentServiceClient};
use rustls::ClientConfig;
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval, sleep, timeout},
};
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tonic::{Code, Status, Streaming, transport::Channel};

use super::{FleetTotals, status};
use crate::{
    grpc,
    scripted::{Down, Up, inventory_digest},
};

const MIN_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(10);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
const INVENTORY_CHUNK_SIZE: usize = 50;
const QUEUE: usize = 8;
const CHANGES_PER_CRASH: u32 = 20;

pub enum Event {
    Change,
    Mark,
}

struct Work {
    header: wire::WorkHeader,
    state: HealthState,
    /// Grows with each change, so that no status repeats the one before.
    replicas: u32,
}

impl Work {
    fn name(&self) -> &str {
        let version = self.header.version.as_ref();
        version.map_or("", |version| &version.name)
    }

    fn generation(&self) -> i64 {
        self.header
            .version
            .as_ref()
            .map_or(0, |version| version.generation)
    }

    fn fingerprint(&self) -> u64 {
        let uid = self.header.version.as_ref().map(|version| &version.uid);
        let status = (uid, self.generation(), self.state, self.replicas);
        BuildHasherDefault::<DefaultHasher>::new().hash_one(status)
    }

    fn report(&self) -> Up {
        let version = self.header.version.clone().unwrap_or_default();
        Up::Report(wire::Report {
            status_json: status::whole(&version, self.state, self.replicas),
            version: Some(version),
            fingerprint: self.fingerprint(),
        })
    }

    /// Returns the message that reports the change.
    fn change(&mut self, state: HealthState, as_patch: bool) -> Up {
        let (base, before) = (self.fingerprint(), self.state);
        (self.state, self.replicas) = (state, self.replicas + 1);
        if !as_patch {
            return self.report();
        }
        let version = self.header.version.clone().unwrap_or_default();
        Up::ReportPatch(wire::ReportPatch {
            patch_json: status::patch(&version, [before, state], self.replicas),
            version: Some(version),
            base,
            fingerprint: self.fingerprint(),
        })
    }
}

pub struct Agent {
    hello: wire::Hello,
    events: mpsc::Receiver<Event>,
    totals: Arc<Mutex<FleetTotals>>,
    /// In order of name.
    works: Vec<Work>,
    retry_delay: Duration,
    /// Whether the hub of the current stream takes them.
    sends_patches: bool,
}

impl Agent {
    pub(super) fn new(
        hello: wire::Hello,
        events: mpsc::Receiver<Event>,
        totals: Arc<Mutex<FleetTotals>>,
    ) -> Self {
        Self {
            hello,
            events,
            totals,
            works: Vec::new(),
            retry_delay: MIN_RETRY_DELAY,
            sends_patches: false,
        }
    }

    /// After each failure it tries the next replica, as if behind a balancer.
    pub async fn run(mut self, replicas: Arc<[SocketAddr]>, tls: Arc<ClientConfig>) {
        for hub in replicas.iter().copied().cycle() {
            // The error is dropped: the benchmark sees for itself that the hub is down.
            let Err(_) = self.stream(hub, tls.clone()).await;
            sleep(self.retry_delay.mul_f64(0.75 + fastrand::f64() / 4.0)).await;
            self.retry_delay = MAX_RETRY_DELAY.min(self.retry_delay * 2);
        }
    }

    async fn stream(
        &mut self,
        hub: SocketAddr,
        tls: Arc<ClientConfig>,
    ) -> anyhow::Result<Infallible> {
        let connected = timeout(HANDSHAKE_TIMEOUT, grpc::connect(hub, tls));
        let mut client = AgentServiceClient::new(connected.await??);
        let handshake = async {
            match self.call_sync(&mut client, Self::by_digest).await {
                Err(status) if status.code() == Code::FailedPrecondition => {
                    self.call_sync(&mut client, Self::with_inventory).await
                }
                opened => opened,
            }
        };
        let (outgoing, mut incoming) = timeout(HANDSHAKE_TIMEOUT, handshake).await??;
        let Some(Down::Welcome(welcome)) = incoming.message().await?.and_then(|it| it.message)
        else {
            anyhow::bail!("the hub sent no welcome");
        };
        self.retry_delay = MIN_RETRY_DELAY;
        self.sends_patches = welcome.protocol_version >= wire::INCREMENTAL_VERSION;
        outgoing.send(heartbeat()).await?;
        outgoing
            .send(Up::ClusterInfo(status::cluster_info()))
            .await?;
        while let Ok(event) = self.events.try_recv() {
            self.apply_event(event);
        }
        let stored = HashSet::<u64>::from_iter(welcome.stored_reports);
        for work in &self.works {
            if !stored.contains(&work.fingerprint()) {
                outgoing.send(work.report()).await?;
            }
        }
        drop(stored);
        outgoing.send(Up::CaughtUp(wire::CaughtUp {})).await?;

        let mut heartbeats = interval(Duration::from_millis(
            welcome.heartbeat_millis.max(1).into(),
        ));
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        heartbeats.reset();
        loop {
            let message = tokio::select! {
                _ = heartbeats.tick() => Some(heartbeat()),
                event = self.events.recv() => self.apply_event(event.context("the fleet is gone")?),
                received = incoming.message() => self.on_message(received?.context("the stream ended")?),
            };
            if let Some(message) = message {
                outgoing.send(message).await?;
            }
        }
    }

    async fn call_sync(
        &self,
        client: &mut AgentServiceClient<Channel>,
        handshake: fn(&Self) -> Vec<Up>,
    ) -> Result<(mpsc::Sender<Up>, Streaming<wire::HubMessage>), Status> {
        let (outgoing, queued) = mpsc::channel(QUEUE);
        let request = tokio_stream::iter(handshake(self)).chain(ReceiverStream::new(queued));
        let incoming = client.sync(request.map(wire::AgentMessage::from)).await?;
        Ok((outgoing, incoming.into_inner()))
    }

    fn by_digest(&self) -> Vec<Up> {
        vec![Up::Hello(wire::Hello {
            protocol_version: wire::INCREMENTAL_VERSION,
            inventory_digest: inventory_digest(self.works.iter().map(|work| &work.header)),
            ..self.hello.clone()
        })]
    }

    fn with_inventory(&self) -> Vec<Up> {
        let hello = Up::Hello(wire::Hello {
            protocol_version: wire::FIRST_VERSION,
            ..self.hello.clone()
        });
        let piece = |works: &[Work]| {
            Up::Inventory(wire::Inventory {
                last: works.is_empty(),
                works: works.iter().map(|work| work.header.clone()).collect(),
            })
        };
        let pieces = self.works.chunks(INVENTORY_CHUNK_SIZE).chain([&[][..]]);
        [hello].into_iter().chain(pieces.map(piece)).collect()
    }

    fn on_message(&mut self, received: wire::HubMessage) -> Option<Up> {
        match received.message? {
            Down::Delivery(delivery) => {
                let header = delivery.header?;
                let name = header.version.as_ref()?.name.clone();
                let work = Work {
                    header,
                    state: HealthState::Healthy,
                    replicas: 3,
                };
                let report = work.report();
                self.replace(name, Some(work));
                Some(report)
            }
            Down::Removal(wire::Removal { name, uid, .. }) => {
                self.replace(name.clone(), None);
                Some(Up::Removed(wire::Removed { name, uid }))
            }
            Down::ResendReport(wire::ResendReport { name }) => {
                let mut works = self.works.iter();
                works.find(|work| work.name() == name).map(Work::report)
            }
            _ => None,
        }
    }

    fn replace(&mut self, name: String, work: Option<Work>) {
        let mut totals = self.totals.lock();
        let found = self.works.binary_search_by(|work| work.name().cmp(&name));
        if let Ok(index) = found {
            let old = self.works.remove(index);
            *totals
                .agents_with
                .entry((name.clone(), old.generation()))
                .or_default() -= 1;
            *totals.states.entry(old.state).or_default() -= 1;
        }
        if let Some(new) = work {
            *totals
                .agents_with
                .entry((name, new.generation()))
                .or_default() += 1;
            *totals.states.entry(new.state).or_default() += 1;
            self.works.insert(found.unwrap_or_else(|index| index), new);
        }
    }

    fn apply_event(&mut self, event: Event) -> Option<Up> {
        let mut totals = self.totals.lock();
        totals.events -= 1;
        let mut works = self.works.iter_mut();
        let (work, state) = match event {
            Event::Mark => (works.next_back()?, HealthState::Progressing),
            Event::Change if fastrand::u32(..CHANGES_PER_CRASH) == 0 => {
                (fastrand::choice(works)?, HealthState::Degraded)
            }
            Event::Change => (fastrand::choice(works)?, HealthState::Healthy),
        };
        *totals.states.entry(work.state).or_default() -= 1;
        *totals.states.entry(state).or_default() += 1;
        drop(totals);
        Some(work.change(state, self.sends_patches))
    }
}

fn heartbeat() -> Up {
    Up::Heartbeat(wire::Heartbeat {
        sent: Some(roadstead_proto::to_timestamp(jiff::Timestamp::now())),
        ..wire::Heartbeat::default()
    })
}
