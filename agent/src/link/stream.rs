//! One stream to the hub, from the handshake until it breaks. It passes the hub's messages to the
//! engine, and sends reports and heartbeats back.

use std::{convert::Infallible, sync::atomic::Ordering::Relaxed, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_model::api::{
    agent::{Delivery, InventoryDigest, WorkHeader},
    batch::{CapacityReport, CapacityWatch},
    capability,
};
use roadstead_proto::{
    agent::{
        self as wire, AgentMessage, HubMessage, agent_message::Message as Up,
        hub_message::Message as Down,
    },
    to_timestamp,
};
use tokio::{
    sync::{Notify, mpsc, watch},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming};

use super::{
    Credentials, Error, HANDSHAKE_TIMEOUT, Link, dial::HubClient, kept_data, reports::SentReports,
};
use crate::{
    cluster_info::{AgentProblems, ApiServerState, capacity},
    diagnostics::{self, DiagnosticTasks},
    reconcile::{Update, Updates},
};

/// Fits in one message even if every work has the most labels that the hub allows.
const MAX_INVENTORY_CHUNK: usize = 50;
/// The queue is short, because reports that wait in the engine are coalesced and those that wait
/// here are not.
const QUEUE_CAPACITY: usize = 8;
const MIN_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(100);
const MAX_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
/// Detects a hub that answers pings but sends nothing. It is long enough to receive the largest
/// work on a slow link.
const SILENCE_TIMEOUT: Duration = Duration::from_mins(5);

type Queue = mpsc::Sender<AgentMessage>;

pub struct Stream {
    client: HubClient,
    incoming: Streaming<HubMessage>,
    queue: Queue,
    updates: Updates,
    reports: SentReports,
    period: Duration,
}

pub async fn open(link: &Link<'_>, credentials: &Credentials) -> Result<Stream, Error> {
    let opened = timeout(HANDSHAKE_TIMEOUT, handshake(link, credentials)).await;
    opened.map_err(|_| Error::timed_out())?
}

async fn handshake(link: &Link<'_>, credentials: &Credentials) -> Result<Stream, Error> {
    let fingerprints = &credentials.ca_fingerprints;
    let mut client = link.hub.connect(fingerprints, Some(credentials)).await?;
    // Subscribe before taking the inventory, so that every work in the inventory gets a report.
    let updates = link.engine.subscribe();
    let (hello, inventory) = (hello(link, credentials), link.engine.inventory());
    let (queue, mut incoming) = match call_sync(&mut client, by_digest(&hello, &inventory)).await {
        // The hub has other works, or does not know digests.
        Err(status) if status.code() == Code::FailedPrecondition => {
            call_sync(&mut client, with_inventory(hello, &inventory)).await?
        }
        opened => opened?,
    };
    let Some(Down::Welcome(welcome)) = receive(&mut incoming).await? else {
        return Err(roadstead_proto::Error::Missing("the welcome").into());
    };
    let reports = SentReports::new(&welcome);
    link.hub.watchdog.set_silence_limit(welcome.patience_millis);
    link.engine
        .set_probes(welcome.probes.unwrap_or_default().try_into()?);
    if !welcome.kept_data_json.is_empty() {
        match serde_json::from_slice(&welcome.kept_data_json) {
            Ok(objects) => link.engine.restore_kept_data(objects),
            Err(error) => tracing::warn!(%error, "cannot read the hub's list of kept data"),
        }
    }
    let hub_version = welcome.hub_version.as_str();
    tracing::info!(hub_version, "connected to the hub at {}", link.hub);
    Ok(Stream {
        client,
        incoming,
        queue,
        updates,
        reports,
        period: Duration::from_millis(welcome.heartbeat_millis.into())
            .clamp(MIN_HEARTBEAT_INTERVAL, MAX_HEARTBEAT_INTERVAL),
    })
}

async fn call_sync(
    client: &mut HubClient,
    handshake: Vec<Up>,
) -> Result<(Queue, Streaming<HubMessage>), Status> {
    let (queue, queued) = mpsc::channel(QUEUE_CAPACITY);
    // The handshake is part of the request, since the hub may wait for it before it responds.
    let handshake = futures::stream::iter(handshake).map(AgentMessage::from);
    let incoming = client.sync(handshake.chain(ReceiverStream::new(queued)));
    Ok((queue, incoming.await?.into_inner()))
}

fn hello(link: &Link<'_>, credentials: &Credentials) -> wire::Hello {
    wire::Hello {
        protocol_version: wire::FIRST_VERSION,
        agent_version: env!("CARGO_PKG_VERSION").into(),
        capabilities: [
            &capability::ALL[..],
            &diagnostics::CAPABILITIES,
            &[capability::RECOVERY],
        ]
        .concat()
        .into_iter()
        .map(String::from)
        .collect(),
        restarted: !link.was_caught_up.load(Relaxed),
        ca_fingerprints: credentials.ca_fingerprints.clone(),
        only_namespaces: link.engine.only_namespaces().to_vec(),
        inventory_digest: Vec::new(),
    }
}

fn by_digest(hello: &wire::Hello, inventory: &[WorkHeader]) -> Vec<Up> {
    vec![Up::Hello(wire::Hello {
        protocol_version: wire::INCREMENTAL_VERSION,
        inventory_digest: InventoryDigest::of(inventory),
        ..hello.clone()
    })]
}

fn with_inventory(hello: wire::Hello, inventory: &[WorkHeader]) -> Vec<Up> {
    let piece = |works: &[WorkHeader]| {
        Up::Inventory(wire::Inventory {
            last: works.is_empty(),
            works: works.iter().cloned().map(Into::into).collect(),
        })
    };
    let pieces = inventory
        .chunks(MAX_INVENTORY_CHUNK)
        .chain([&[][..]])
        .map(piece);
    [Up::Hello(hello)].into_iter().chain(pieces).collect()
}

/// `None` stands for a message from a newer hub that this agent does not know.
async fn receive(incoming: &mut Streaming<HubMessage>) -> Result<Option<Down>, Error> {
    match timeout(SILENCE_TIMEOUT, incoming.message()).await {
        Ok(message) => Ok(message?.ok_or_else(closed)?.message),
        Err(_) => Err(Error::Unreachable("the hub fell silent".into())),
    }
}

fn closed() -> Error {
    Error::Unreachable("the stream closed".into())
}

impl Stream {
    /// For other calls on the same connection.
    pub fn client(&self) -> HubClient {
        self.client.clone()
    }

    /// Sending and receiving run concurrently, so that neither end can block the other by not
    /// reading. `renewal` is signalled when the hub asks for one.
    pub async fn run(mut self, link: &Link<'_>, renewal: &Notify) -> Error {
        let (requests, requested) = watch::channel(CapacityWatch::default());
        let report = |report: CapacityReport| send(&self.queue, Up::Capacity((&report).into()));
        let answers = link.diagnostics.for_connection(self.client.clone());
        let (deletions, asked_deletions) = mpsc::channel(QUEUE_CAPACITY);
        let queue = &self.queue;
        let send_up = move |message: Up| send(queue, message);
        let reports = Mutex::new(self.reports);
        let recipients = Recipients {
            capacity: &requests,
            answers,
            deletions,
            renewal,
            reports: &reports,
        };
        let Err(error) = tokio::select! {
            ended = receive_messages(&mut self.incoming, &self.queue, link, recipients) => ended,
            never = kept_data::serve(link.engine, asked_deletions, send_up) => match never {},
            error = link.hub.watchdog.stopped() => Err(error),
            never = capacity::report(link.engine, requested, report) => match never {},
            never = send_updates(&self.queue, self.updates, &reports, link, self.period) => match never {},
        };
        error
    }
}

/// Those who take the hub's messages, besides the engine.
struct Recipients<'a> {
    capacity: &'a watch::Sender<CapacityWatch>,
    answers: DiagnosticTasks,
    deletions: mpsc::Sender<wire::DeleteKeptData>,
    renewal: &'a Notify,
    reports: &'a Mutex<SentReports>,
}

async fn receive_messages(
    incoming: &mut Streaming<HubMessage>,
    queue: &Queue,
    link: &Link<'_>,
    recipients: Recipients<'_>,
) -> Result<Infallible, Error> {
    let Recipients {
        capacity,
        mut answers,
        deletions,
        renewal,
        reports,
    } = recipients;
    let engine = link.engine;
    loop {
        match receive(incoming).await? {
            Some(Down::Delivery(delivery)) => {
                crate::traces::note(&delivery);
                reports.lock().doubt_stored();
                match Delivery::try_from(delivery) {
                    Ok(delivery) => engine.deliver(delivery),
                    Err(error) => tracing::warn!("ignoring a work from the hub: {error}"),
                }
            }
            Some(Down::Removal(removal)) => match removal.try_into() {
                Ok(removal) => engine.remove(removal),
                Err(error) => tracing::warn!("ignoring a removal from the hub: {error}"),
            },
            Some(Down::Probes(probes)) => engine.set_probes(probes.try_into()?),
            Some(Down::Fetch(fetch)) => {
                let fetched = wire::Fetched {
                    request: fetch.request,
                    delivery: engine.fetch(&fetch.name).map(Into::into),
                };
                send(queue, Up::Fetched(fetched)).await;
            }
            Some(Down::WatchCapacity(request)) => _ = capacity.send_replace(request.into()),
            Some(Down::Inquiry(request)) => answers.start(request),
            Some(Down::DeleteKeptData(deletion)) => {
                let request = deletion.request;
                if deletions.try_send(deletion).is_err() {
                    let failures = vec!["the agent is busy with other deletions".into()];
                    let busy = wire::KeptDataDeleted { request, failures };
                    send(queue, Up::KeptDataDeleted(busy)).await;
                }
            }
            Some(Down::ResendReport(wire::ResendReport { name })) => {
                reports.lock().forget(&name);
                engine.report_again(&name);
            }
            Some(Down::RenewNow(_)) => renewal.notify_one(),
            Some(Down::CaughtUp(_)) => {
                link.was_caught_up.store(true, Relaxed);
                engine.begin();
            }
            Some(Down::Heartbeat(_) | Down::Welcome(_)) | None => {}
        }
    }
}

async fn send_updates(
    queue: &Queue,
    mut updates: Updates,
    reports: &Mutex<SentReports>,
    link: &Link<'_>,
    period: Duration,
) -> Infallible {
    let mut reachability = link.monitor.check_every(period);
    let (mut description, mut problems) = (link.monitor.description(), link.monitor.problems());
    loop {
        // Heartbeats first, so that a flood of reports cannot look like silence.
        let message = tokio::select! {
            biased;
            Ok(()) = reachability.changed() => Some(heartbeat(&mut reachability, &mut problems)),
            Ok(()) = problems.changed() => Some(heartbeat(&mut reachability, &mut problems)),
            Ok(()) = description.changed() => description.borrow_and_update().to_message().map(Up::ClusterInfo),
            update = updates.next() => update_message(update, &mut reports.lock()),
        };
        if let Some(message) = message {
            send(queue, message).await;
        }
    }
}

fn update_message(update: Update, reports: &mut SentReports) -> Option<Up> {
    match update {
        Update::Report(report) => reports.message_for(report),
        Update::Removed { name, uid } => {
            reports.forget(&name);
            Some(Up::Removed(wire::Removed { name, uid }))
        }
        Update::CaughtUp => Some(Up::CaughtUp(wire::CaughtUp {})),
    }
}

async fn send(queue: &Queue, message: Up) {
    // When the stream has closed, it is the reading side that learns why.
    _ = queue.send(message.into()).await;
}

fn heartbeat(
    reachability: &mut watch::Receiver<ApiServerState>,
    problems: &mut watch::Receiver<AgentProblems>,
) -> Up {
    let AgentProblems { stalled, fault } = problems.borrow_and_update().clone();
    Up::Heartbeat(wire::Heartbeat {
        sent: Some(to_timestamp(Timestamp::now())),
        cluster_error: match reachability.borrow_and_update().clone() {
            ApiServerState::Reachable if stalled => "a watch has stalled".into(),
            ApiServerState::Reachable => String::new(),
            ApiServerState::Unreachable(why) => why,
        },
        stalled,
        fault: fault.map(|fault| wire::Fault {
            reason: fault.reason.into(),
            message: fault.message,
        }),
    })
}
