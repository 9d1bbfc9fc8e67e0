//! One agent's `Sync` stream: the state that its two directions share, and the handle through which
//! the rest of the hub sends to the agent. `sync` runs the stream.

mod connect_limiter;
mod handshake;
mod inventory;

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use roadstead_proto::agent::{
    self as wire, HubMessage, agent_message::Message as Up, hub_message::Message as Down,
};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::Status;

pub use self::{
    connect_limiter::{ConnectLimiter, ConnectPermit},
    handshake::Handshake,
    inventory::{AgentInventory, CompactHeader},
};
use crate::{
    pki::AgentIdentity,
    store::{Revision, Store},
};

/// Low, because one message can hold 16 MiB and the agent may never read it.
const MAX_QUEUED_MESSAGES: usize = 2;
const LARGE_MESSAGE_BYTES: usize = 1 << 20;

/// What has changed on the hub since the session last looked.
///
/// It holds only names. The session reads each work's latest state when it gets to it, so a slow
/// agent has no growing backlog and delays no other agent.
#[derive(Default)]
pub struct DirtySet {
    pub works: BTreeSet<String>,
    pub all_works: bool,
    /// The works whose last patch did not fit the stored status.
    pub missing_reports: BTreeSet<String>,
    pub probes: bool,
    pub capacity_watch: bool,
    pub renewal: bool,
}

pub struct Session {
    pub identity: AgentIdentity,
    pub agent_version: String,
    pub capabilities: Vec<String>,
    /// The agent has just loaded its ledger, which may be older than what it once reported.
    pub restarted: bool,
    /// The CAs that the agent trusts, the oldest first. Empty if it does not say.
    pub ca_fingerprints: Vec<String>,
    pub only_namespaces: Vec<String>,
    is_renewal_requested: AtomicBool,
    /// The works that the agent has, or will have once it has read all that was sent.
    pub inventory: Mutex<AgentInventory>,
    /// On a hub with replicas, the revision at which this replica became the stream's owner.
    pub owner_revision: Option<Revision>,
    store: Store,
    /// Boxed, since a channel allocates room for dozens of messages however low its limit is.
    queue: mpsc::Sender<Box<HubMessage>>,
    dirty: Mutex<DirtySet>,
    dirtied: Notify,
    /// The callers that wait for the agent's response, by request number.
    pending: Mutex<HashMap<u64, oneshot::Sender<Up>>>,
    ended: CancellationToken,
    end_status: OnceLock<Status>,
}

impl Session {
    /// Also returns the hub's half of the stream, which finishes with an error status once `ended`
    /// is cancelled.
    pub fn new(
        identity: AgentIdentity,
        handshake: Handshake,
        owner_revision: Option<Revision>,
        store: Store,
        ended: CancellationToken,
    ) -> (Arc<Self>, impl Stream<Item = Result<HubMessage, Status>>) {
        let (queue, queued) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let session = Arc::new(Self {
            identity,
            agent_version: handshake.agent_version,
            capabilities: handshake.capabilities,
            restarted: handshake.restarted,
            ca_fingerprints: handshake.ca_fingerprints,
            only_namespaces: handshake.only_namespaces,
            is_renewal_requested: AtomicBool::new(false),
            inventory: Mutex::new(handshake.inventory),
            owner_revision,
            store,
            queue,
            dirty: Mutex::default(),
            dirtied: Notify::new(),
            pending: Mutex::default(),
            ended: ended.clone(),
            end_status: OnceLock::new(),
        });
        let for_status = session.clone();
        let end_status = async move { Err(for_status.end_status()) };
        let messages = ReceiverStream::new(queued)
            .map(|message| Ok(*message))
            .take_until(ended.cancelled_owned())
            .chain(futures::stream::once(end_status));
        (session, messages)
    }

    pub fn cluster(&self) -> &str {
        &self.identity.cluster
    }

    /// Use this for every write that is based on what the agent said. On a hub with replicas it is
    /// fenced, so those writes fail once the agent has opened another stream.
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn has_capability(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|name| name == capability)
    }

    /// The version of the work that the agent has, if any.
    pub fn on_agent(&self, work: &str) -> Option<CompactHeader> {
        self.inventory.lock().get(work).cloned()
    }

    pub fn mark_dirty(&self, change: impl FnOnce(&mut DirtySet)) {
        change(&mut self.dirty.lock());
        self.dirtied.notify_one();
    }

    /// Once is enough, since the agent goes on trying until it has a new certificate.
    pub fn request_renewal(&self) {
        self.is_renewal_requested.store(true, Relaxed);
        self.mark_dirty(|dirty| dirty.renewal = true);
    }

    pub fn is_renewal_requested(&self) -> bool {
        self.is_renewal_requested.load(Relaxed)
    }

    pub fn mark_work_dirty(&self, work: &str) {
        self.mark_dirty(|dirty| _ = dirty.works.insert(work.to_owned()));
    }

    /// Waits until something is marked, and takes all the marks.
    pub async fn next_dirty(&self) -> DirtySet {
        self.dirtied.notified().await;
        std::mem::take(&mut self.dirty.lock())
    }

    /// Waits for as long as the queue is full, which it is while the agent does not read. After a
    /// large message it waits for the queue to empty, so that the caller loads no other meanwhile.
    pub async fn send(&self, message: Down) -> Result<(), Status> {
        let is_large = message.encoded_len() > LARGE_MESSAGE_BYTES;
        let sent = self.queue.send(Box::new(message.into())).await;
        sent.map_err(|_| stream_closed())?;
        if is_large {
            let emptied = self.queue.reserve_many(MAX_QUEUED_MESSAGES).await;
            drop(emptied.map_err(|_| stream_closed())?);
        }
        Ok(())
    }

    /// The work as the agent's ledger has it. The agent handles messages in order, so a response also
    /// shows that it has read all that was sent before.
    pub async fn fetch(&self, name: &str) -> Result<Option<wire::Delivery>, Status> {
        let name = name.to_owned();
        let response = self.request(|request| Down::Fetch(wire::Fetch { request, name }));
        match response.await? {
            Up::Fetched(fetched) => Ok(fetched.delivery),
            _ => Err(Status::invalid_argument(
                "the agent answered a Fetch with another kind of message",
            )),
        }
    }

    /// Sends the message that `with_number` builds, and waits for the response with that number.
    pub async fn request(&self, with_number: impl FnOnce(u64) -> Down) -> Result<Up, Status> {
        let (number, (sender, receiver)) = (fastrand::u64(..), oneshot::channel());
        {
            let mut pending = self.pending.lock();
            pending.retain(|_, sender| !sender.is_closed());
            pending.insert(number, sender);
        }
        self.send(with_number(number)).await?;
        let response = self.ended.run_until_cancelled(receiver).await;
        response.and_then(Result::ok).ok_or_else(stream_closed)
    }

    /// Passes the agent's response to the caller of [`Self::request`].
    pub fn complete_request(&self, number: u64, response: Up) {
        if let Some(sender) = self.pending.lock().remove(&number) {
            // The caller may have timed out.
            _ = sender.send(response);
        }
    }

    /// Ends the stream. The agent is sent the status of the first call.
    pub fn end(&self, status: Status) {
        self.end_status.get_or_init(|| status);
        self.ended.cancel();
    }

    /// Waits until the session has ended, and returns why.
    pub async fn ended(&self) -> Status {
        self.ended.cancelled().await;
        self.end_status()
    }

    /// Without a call to [`Self::end`], it was a shutdown or the loss of the lease that ended it.
    fn end_status(&self) -> Status {
        self.end_status
            .get()
            .cloned()
            .unwrap_or_else(hub_unavailable)
    }
}

pub fn hub_unavailable() -> Status {
    Status::unavailable("the hub is stopping, or has lost its database")
}

pub fn stream_closed() -> Status {
    Status::unavailable("the agent's stream closed")
}
