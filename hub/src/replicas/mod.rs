//! Lets several hubs share one database: leases, leader election, and calls between replicas. The
//! server runs it. The controllers ask it who leads, `agents` calls peers through it, and the API
//! waits on it before each request.
//!
//! Each replica keeps renewing one record, which is its lease. Whatever it writes as the leader or
//! for an agent is fenced by that record. The replica with the oldest record leads. No older record
//! can appear, so a leader stays the leader for exactly as long as its record lasts.
//!
//! None of this runs on SQLite, where the lock on the data directory rules out a second hub.

mod client;
mod failure_detector;
mod heartbeat;
mod peer_auth;
mod records;

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use http::uri::Authority as HostAndPort;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use self::failure_detector::FailureDetector;
pub use self::{
    client::{CallError, PeerClient},
    peer_auth::{PeerReplica, only_for_peers},
    records::{Lease, StreamOwner},
};
use crate::{
    pki::Authorities,
    store::{Cache, Record, Store, Write},
    system::{addresses::public_url, flags::duration, moment::Moment},
};

/// The resource of the leases. The API does not serve it.
pub use crate::store::REPLICAS;
/// The resource of the records that name each stream's owner. The API does not serve it.
pub const STREAM_OWNERS: &str = "seats";
/// The key of a replica's private data that has the time of its last renewal.
const RENEWED_KEY: &str = "renewed";
/// The key of a replica's private data that has the ID of its newest encryption key.
const ENCRYPTION_KEY_KEY: &str = "encryptionKey";
/// Twice the time for which a replica that hangs in a transaction keeps the database's write lock.
const MIN_SAFE_TIMEOUT: Duration = Duration::from_secs(6);

#[derive(Debug, Clone, clap::Args)]
#[group(id = "replicas")]
pub struct Options {
    /// Where other replicas reach this one's port for agents, if not at --agent-listen
    #[arg(long, env = "ROADSTEAD_REPLICA_ADDRESS", value_name = "HOST[:PORT]", value_parser = host_and_port)]
    pub replica_address: Option<HostAndPort>,

    /// How long a replica may be silent before the others take over its work, and its agents leave
    #[arg(long, env = "ROADSTEAD_REPLICA_TIMEOUT", value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub replica_timeout: Duration,
}

fn host_and_port(text: &str) -> Result<HostAndPort, &'static str> {
    let parsed = match text.parse() {
        Ok(IpAddr::V6(_)) => format!("[{text}]").parse().ok(),
        _ => text.parse::<HostAndPort>().ok(),
    };
    let is_plain = |it: &HostAndPort| {
        !it.host().is_empty()
            && !text.contains('@')
            && (it.port_u16().is_some() || it.host() == it.as_str())
    };
    parsed.filter(is_plain).ok_or("must be HOST or HOST:PORT")
}

impl Options {
    fn address(&self, listening: SocketAddr) -> String {
        match &self.replica_address {
            Some(given) => {
                let port = given.port_u16().unwrap_or(listening.port());
                format!("{}:{port}", given.host())
            }
            None => public_url(None, listening).replace("https://", ""),
        }
    }
}

pub struct Replicas {
    store: Store,
    authorities: Arc<Authorities>,
    address: String,
    timeout: Duration,
    /// Also signalled when any other replica joins or leaves.
    membership: watch::Sender<Option<Arc<Membership>>>,
    detector: Mutex<FailureDetector>,
}

/// One lease of this process. If the lease is lost, the process joins again under a new name.
pub struct Membership {
    record: Arc<Record>,
    /// Writes through this fail once the lease's record is gone.
    pub store: Store,
    /// Cancelled when the lease is lost, or at `shutdown`.
    pub ended: CancellationToken,
    shutdown: CancellationToken,
    /// About when the other replicas will remove the lease, unless it is renewed. The replica stops
    /// serving at that time. Its writes are kept safe by the fence, and not by this.
    expires: Mutex<Instant>,
}

/// This replica has no lease, so its cache may be out of date and it must not serve.
#[derive(Debug, thiserror::Error)]
#[error("this replica of the hub is stopping, or cannot reach its database")]
pub struct NotAMember;

impl From<NotAMember> for tonic::Status {
    fn from(error: NotAMember) -> Self {
        Self::unavailable(error.to_string())
    }
}

impl Membership {
    /// Resolves when the lease is lost. It does not resolve at a shutdown, at which each stream
    /// ends in an orderly way by itself.
    pub async fn expired(&self) {
        self.ended.cancelled().await;
        if self.shutdown.is_cancelled() {
            std::future::pending::<()>().await;
        }
    }

    pub fn name(&self) -> &str {
        &self.record.key().name
    }

    /// Whether the lease is still held. If not, this cancels `ended`, since a process that wakes
    /// from a pause may ask before any timer has fired.
    fn is_valid(&self, view: &Cache) -> bool {
        if Instant::now() >= *self.expires.lock() || view.at(self.record.key()).is_none() {
            self.ended.cancel();
        }
        !self.ended.is_cancelled()
    }
}

impl Replicas {
    /// `None` unless other hubs can share the store. `listening` is the port for agents.
    pub fn new(
        store: &Store,
        authorities: &Arc<Authorities>,
        options: &Options,
        listening: SocketAddr,
    ) -> Option<Arc<Self>> {
        store.is_shared().then(|| {
            if options.replica_timeout < MIN_SAFE_TIMEOUT {
                tracing::warn!(
                    "--replica-timeout is under {MIN_SAFE_TIMEOUT:?}, so one hung replica may make the others count as gone"
                );
            }
            Arc::new(Self {
                store: store.clone(),
                authorities: authorities.clone(),
                address: options.address(listening),
                timeout: options.replica_timeout,
                membership: watch::Sender::new(None),
                detector: Mutex::default(),
            })
        })
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// `None` while this replica has no lease, as when it cannot reach the database.
    pub fn membership(&self, view: &Cache) -> Option<Arc<Membership>> {
        let current = self.membership.borrow().clone();
        current.filter(|membership| membership.is_valid(view))
    }

    /// Waits until the cache holds every write that any replica has acknowledged.
    pub async fn catch_up(&self) -> Result<Arc<Membership>, NotAMember> {
        let membership = self.membership(&self.store.view()).ok_or(NotAMember)?;
        let synced = membership.ended.run_until_cancelled(self.store.sync());
        synced.await.and_then(Result::ok).ok_or(NotAMember)?;
        Ok(membership)
    }

    /// This replica's membership, if it leads.
    pub fn leadership(&self, view: &Cache) -> Option<Arc<Membership>> {
        let membership = self.membership(view);
        membership.filter(|it| leader(view).is_some_and(|leader| leader == it.name()))
    }

    /// Signalled when this replica or any other has joined or left.
    pub fn subscribe(&self) -> watch::Receiver<Option<Arc<Membership>>> {
        self.membership.subscribe()
    }

    /// Whether a peer has renewed its lease within the timeout. This is for a process that has just
    /// started, whose failure detector knows nothing yet. It compares two machines' clocks, but a
    /// mistake is harmless: a live replica confirms its clusters again.
    pub fn seems_alive(&self, view: &Cache, replica: &str) -> bool {
        view.get(REPLICAS, "", replica).is_some_and(|record| {
            let renewed = record.private(RENEWED_KEY).and_then(|it| it.parse().ok());
            let age = renewed.map(|renewed| Timestamp::now().duration_since(renewed));
            address_of(record) != Some(&self.address)
                && age.is_none_or(|age| age.as_secs_f64() < self.timeout.as_secs_f64())
        })
    }

    /// Tells the other replicas that this one has a new encryption key. It always commits.
    pub async fn announce_key(&self, id: &str) -> anyhow::Result<()> {
        let membership = self.membership(&self.store.view()).ok_or(NotAMember)?;
        let write = Write::touch(&membership.record).set_private(ENCRYPTION_KEY_KEY, id);
        membership.store.commit(vec![write]).await?;
        Ok(())
    }

    /// The addresses of the replicas that have not announced this key.
    pub fn without_key(&self, id: &str) -> Vec<String> {
        let view = self.store.view();
        let lacking = (view.all(REPLICAS)).filter(|it| it.private(ENCRYPTION_KEY_KEY) != Some(id));
        lacking
            .map(|it| address_of(it).unwrap_or(&it.key().name).to_owned())
            .collect()
    }

    /// When a peer was last seen to renew its lease. It is forgotten after ten timeouts.
    pub fn last_seen(&self, replica: &str) -> Option<Moment> {
        self.detector.lock().last_seen(replica)
    }
}

/// The name of the replica with the oldest lease.
pub fn leader(view: &Cache) -> Option<&str> {
    let oldest = view.all(REPLICAS).min_by_key(|it| it.desired.revision);
    oldest.map(|record| record.key().name.as_str())
}

fn address_of(replica: &Record) -> Option<&str> {
    Lease::read(replica)?.address
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_defaults_to_the_port_for_agents() {
        for (given, listening, expected) in [
            (None, "10.0.0.1:7", "10.0.0.1:7"),
            (None, "0.0.0.0:7", "127.0.0.1:7"),
            (Some("10.0.0.2"), "0.0.0.0:7", "10.0.0.2:7"),
            (Some("fd00::2"), "[::]:7", "[fd00::2]:7"),
            (Some("[fd00::2]:8"), "[::]:7", "[fd00::2]:8"),
            (Some("hub-0.example:8"), "0.0.0.0:7", "hub-0.example:8"),
        ] {
            let options = Options {
                replica_address: given.map(|text| host_and_port(text).unwrap()),
                replica_timeout: Duration::ZERO,
            };
            assert_eq!(options.address(listening.parse().unwrap()), expected);
        }
        for bad in ["", ":7", "https://hub", "hub:http", "hub:99999", "a@hub:7"] {
            assert!(host_and_port(bad).is_err(), "{bad}");
        }
    }
}
