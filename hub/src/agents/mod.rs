//! The hub's side of the protocol with agents. The server starts it and serves its router. The
//! controllers ask it which clusters are synced and what capacity they have, and the API's
//! subresources send it requests for agents.
//!
//! | Module | Owns |
//! |---|---|
//! | `services` | The gRPC services and the join check on the port for agents |
//! | `registration` | Join tokens, and which agent's certificate a cluster accepts |
//! | `renewal` | Asking agents to renew their certificates, when the CA or one certificate is rotated |
//! | `session` | One `Sync` stream: its handshake, its send queue and the agent's inventory |
//! | `sync` | Sending works down a session, and storing the reports that come up |
//! | `connection` | One cluster across its sessions: the stream's owner, and the task that writes its status |
//! | `liveness` | Whether a cluster is reachable, as a pure function of heartbeats and time |
//! | `capacity` | Free capacity for the queues, and its relay to the leader |
//! | `requests` | Reclaiming, deleting kept data and diagnostics, forwarded between replicas |
//!
//! ```text
//! change feed ─▶ sync::dispatch ─▶ sync::outbound ─▶ agent ─▶ sync::inbound ─▶ works' statuses
//!                      └──────────▶ connection ◀───────────────────┘
//!                                       └─▶ the ManagedCluster's status
//! ```
//!
//! A cluster is *synced* while its agent is connected, can reach its API server, has been sent every
//! work, and has reported on each of its works over the current stream.

mod capacity;
mod connection;
mod liveness;
mod options;
mod registration;
mod renewal;
mod requests;
mod services;
mod session;
mod sync;
pub mod work_diagnostics;

use std::{
    collections::{HashMap, HashSet},
    panic::AssertUnwindSafe,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use self::{
    capacity::{Capacities, Relay},
    connection::ClusterConnection,
    registration::Registrar,
    requests::diagnostics::PendingDiagnostics,
    session::{ConnectLimiter, Session},
};
pub use self::{
    connection::stream_owner::stream_owner_of,
    options::Options,
    registration::{ClusterRegistration, agent_identity, carry_over_registration},
    sync::report::was_delivered,
};
use crate::{
    auth::Authenticator,
    pki::Authorities,
    registry::Registry,
    replicas::{NotAMember, Replicas, STREAM_OWNERS},
    store::{self, Store},
};

pub struct Agents {
    registry: Registry,
    /// `None` on SQLite, where there can be only one hub.
    replicas: Option<Arc<Replicas>>,
    authorities: Arc<Authorities>,
    authenticator: Arc<Authenticator>,
    options: Options,
    shutdown: CancellationToken,
    /// Cancelled when a task that [`Self::spawn`] started has panicked.
    crashed: CancellationToken,
    /// By cluster name. There is one for every ManagedCluster, whether or not its agent is connected.
    connections: Mutex<HashMap<String, Arc<ClusterConnection>>>,
    /// Kept apart from the connections, so that it can be read while a view of the store is held.
    synced_clusters: watch::Sender<HashSet<String>>,
    registrar: Registrar,
    connect_limiter: ConnectLimiter,
    /// One permit for each report that is being stored.
    report_permits: Semaphore,
    pending_diagnostics: PendingDiagnostics,
    capacities: Capacities,
    relay: Relay,
}

impl Agents {
    /// Starts to follow the store. Every cluster's grace period begins at this call.
    pub fn start(
        registry: Registry,
        replicas: Option<Arc<Replicas>>,
        authorities: Arc<Authorities>,
        authenticator: Arc<Authenticator>,
        options: Options,
        shutdown: CancellationToken,
    ) -> Arc<Self> {
        let agents = Arc::new(Self {
            registrar: Registrar::new(registry.clone()),
            registry,
            replicas,
            authorities,
            authenticator,
            options,
            shutdown,
            crashed: CancellationToken::new(),
            connections: Mutex::default(),
            synced_clusters: watch::Sender::default(),
            connect_limiter: ConnectLimiter::for_this_machine(),
            report_permits: Semaphore::new(sync::MAX_CONCURRENT_REPORTS),
            pending_diagnostics: PendingDiagnostics::default(),
            capacities: Capacities::default(),
            relay: Relay::default(),
        });
        agents.spawn(sync::dispatch::run(
            agents.clone(),
            agents.store().subscribe(),
        ));
        agents.spawn(renewal::run(agents.clone()));
        if let Some(replicas) = agents.replicas.clone() {
            if agents.options.unreachable_after < 2 * replicas.timeout() {
                tracing::warn!(
                    "--unreachable-after is less than twice --replica-timeout, so works may turn Unknown while their agent leaves a hung replica"
                );
            }
            agents.spawn(agents.clone().follow_replicas(replicas));
        }
        agents
    }

    /// Everything that is served on the port for agents.
    pub fn router(self: &Arc<Self>) -> axum::Router {
        services::router(self)
    }

    /// Whether the cluster is synced at this moment, on any replica. This is stricter than its
    /// published health, which does not change during a short outage.
    pub fn is_synced(&self, cluster: &str) -> bool {
        self.synced_clusters.borrow().contains(cluster)
    }

    /// The names of the synced clusters.
    pub fn subscribe_synced(&self) -> watch::Receiver<HashSet<String>> {
        self.synced_clusters.subscribe()
    }

    /// Resolves when a background task has panicked. The hub must then stop: if that task wrote a
    /// cluster's status, the cluster would keep its last health for ever.
    pub async fn crashed(&self) {
        self.crashed.cancelled().await;
    }

    pub fn store(&self) -> &Store {
        self.registry.store()
    }

    /// When a replica joins or leaves, another one may become responsible for any cluster's status.
    async fn follow_replicas(self: Arc<Self>, replicas: Arc<Replicas>) {
        let mut changes = replicas.subscribe();
        changes.mark_changed();
        while changes.changed().await.is_ok() {
            let mut names: HashSet<_> = self.connections.lock().keys().cloned().collect();
            names.extend(
                self.store()
                    .view()
                    .all(STREAM_OWNERS)
                    .map(|it| it.key().name.to_string()),
            );
            names.iter().for_each(|name| self.connection(name).wake());
        }
    }

    /// How long an agent should wait for any message before it connects again. `None` if there is no
    /// other replica that it could reach.
    fn agent_idle_timeout(&self) -> Option<Duration> {
        self.replicas.as_ref().map(|replicas| replicas.timeout())
    }

    /// Call this before checking a token or a certificate, which another replica may have just issued.
    async fn catch_up(&self) -> Result<(), NotAMember> {
        if let Some(replicas) = &self.replicas {
            replicas.catch_up().await?;
        }
        Ok(())
    }

    /// Runs `task` until it ends or the hub stops. A panic in it resolves [`Self::crashed`].
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let (stop, crashed) = (self.shutdown.child_token(), self.crashed.clone());
        let task = AssertUnwindSafe(stop.run_until_cancelled_owned(task)).catch_unwind();
        tokio::spawn(task.map(move |ended| {
            if ended.is_err() {
                crashed.cancel();
            }
        }));
    }

    /// The cluster's session, if its agent is connected to this replica.
    fn session(&self, cluster: &str) -> Option<Arc<Session>> {
        let connection = self.connections.lock().get(cluster).cloned();
        connection?.session()
    }

    fn all_connections(&self) -> Vec<Arc<ClusterConnection>> {
        self.connections.lock().values().cloned().collect()
    }

    /// Creates the connection, and starts its task, if the cluster has none.
    fn connection(self: &Arc<Self>, cluster: &str) -> Arc<ClusterConnection> {
        let mut connections = self.connections.lock();
        let connection = connections.entry(cluster.to_owned()).or_insert_with(|| {
            let connection = Arc::new(ClusterConnection::new(
                cluster,
                self.synced_clusters.clone(),
            ));
            self.spawn(connection.clone().write_status(self.clone()));
            connection
        });
        connection.clone()
    }
}

/// A failed write ends the stream. The agent connects again and repeats its state, so nothing is lost.
impl From<store::Error> for Status {
    fn from(error: store::Error) -> Self {
        Self::unavailable(error.to_string())
    }
}
