//! The agent's client for the hub. It joins the hub and keeps one stream to it open. The daemon
//! runs it.

mod credential_store;
mod credentials;
mod dial;
mod kept_data;
mod own_objects;
mod pinned;
mod registration;
mod reports;
mod secrets;
mod stream;
mod watchdog;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use roadstead_telemetry::metrics::GaugeGuard;
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use tonic::Code;

use self::credentials::Credentials;
pub use self::{dial::Hub, own_objects::OwnObjectRestorer, registration::Registration};
use crate::{
    backoff::Backoff,
    cluster_info::ClusterMonitor,
    deduped_warning::{DedupedWarning, explain},
    diagnostics::Diagnostics,
    metrics::METERS,
    readiness::Readiness,
    reconcile::Engine,
};

const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(10);
/// Covers connecting, the TLS handshake and the hub's first response.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
/// How long workers wait at start-up for the hub to send any pending edit or deletion.
const STARTUP_SYNC_TIMEOUT: Duration = Duration::from_secs(5);
/// Only a stream that lasted this long resets the back-off, so two agents that keep displacing each
/// other slow down.
const MIN_STABLE_CONNECTION: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Retrying will not help until someone acts.
    #[error("{0}")]
    Refused(String),
    /// The two agents would share one ledger, so this one must exit.
    #[error(
        "a running agent uses this namespace, as cluster {cluster} of another hub or under another name; stop it, or give this one its own --namespace"
    )]
    NamespaceInUse { cluster: String },
    /// The hub cannot be reached. The cause varies from try to try.
    #[error("{0}")]
    Unreachable(String),
    /// Any other reason to try again later.
    #[error("{0}")]
    Retryable(String),
}

impl Error {
    fn timed_out() -> Self {
        Self::Unreachable(format!("no answer in {} s", HANDSHAKE_TIMEOUT.as_secs()))
    }
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        let message = status.message().replace(char::is_control, " ");
        match status.code() {
            Code::Unauthenticated | Code::InvalidArgument | Code::FailedPrecondition => {
                Self::Refused(format!("the hub refused: {message}"))
            }
            Code::PermissionDenied | Code::Aborted | Code::ResourceExhausted => {
                Self::Retryable(format!("the hub says: {message}"))
            }
            _ => Self::Unreachable(message),
        }
    }
}

impl From<roadstead_proto::Error> for Error {
    fn from(error: roadstead_proto::Error) -> Self {
        Self::Retryable(format!("the hub sent a bad message: {error}"))
    }
}

impl From<credential_store::Error> for Error {
    fn from(error: credential_store::Error) -> Self {
        if error.is_transient() {
            Self::Retryable(explain(&error))
        } else {
            Self::Refused(explain(&error))
        }
    }
}

impl From<credentials::Error> for Error {
    fn from(error: credentials::Error) -> Self {
        Self::Retryable(explain(&error))
    }
}

pub struct Link<'a> {
    pub hub: Hub,
    pub engine: &'a Engine,
    pub monitor: &'a ClusterMonitor,
    pub readiness: &'a Readiness,
    pub diagnostics: Arc<Diagnostics>,
    /// Whether a hub has sent all its pending changes since this process started.
    pub was_caught_up: AtomicBool,
}

impl Link<'_> {
    /// Returns only when the hub refuses an agent that has no works to look after, or when another
    /// agent has the namespace.
    pub async fn run(&self, registration: Registration) -> Error {
        if registration.credentials().is_some() || self.has_works() {
            self.readiness.set();
        }
        let startup_timeout = async {
            sleep(STARTUP_SYNC_TIMEOUT).await;
            self.engine.begin();
            std::future::pending().await
        };
        tokio::select! {
            error = self.keep_connected(registration) => error,
            error = startup_timeout => error,
        }
    }

    fn has_works(&self) -> bool {
        !self.engine.inventory().is_empty()
    }

    async fn keep_connected(&self, mut registration: Registration) -> Error {
        let mut backoff = Backoff::up_to(MAX_RECONNECT_DELAY);
        let mut warning = DedupedWarning::default();
        loop {
            let mut connected = None;
            let outcome = self.attempt(&mut registration, &mut connected).await;
            if !matches!(outcome, Err(Error::NamespaceInUse { .. })) {
                self.engine.begin();
            }
            if let Some(since) = connected {
                warning.clear();
                if outcome.is_ok() || since.elapsed() >= MIN_STABLE_CONNECTION {
                    backoff.reset();
                }
            }
            match outcome {
                Ok(()) => continue,
                Err(error @ Error::NamespaceInUse { .. }) => return error,
                Err(refusal @ Error::Refused(_)) if !self.has_works() => return refusal,
                Err(Error::Refused(why)) => {
                    warning.warn(format!("{why}; still looking after this cluster's works"));
                }
                Err(Error::Retryable(why)) => warning.warn(format!("{why}; retrying")),
                Err(Error::Unreachable(why)) => {
                    let problem = format!("cannot reach the hub at {}", self.hub);
                    warning.warn_with_detail(problem, &format!("{why}; retrying"));
                }
            }
            backoff.pause().await;
        }
    }

    /// Runs one stream until it ends, or makes one attempt to join. `Ok` means that there are new
    /// credentials to connect with.
    async fn attempt(
        &self,
        registration: &mut Registration,
        connected: &mut Option<Instant>,
    ) -> Result<(), Error> {
        // The credentials come first even if the token names another CA. Only one of the two CAs
        // is at the hub's address, and a token left over from an earlier hub must do no harm.
        let refusal = match registration.credentials() {
            None => None,
            Some(credentials) => {
                METERS
                    .certificate_expiry
                    .set(credentials.expires.as_second());
                let opened = stream::open(self, credentials).await;
                let ended = match opened {
                    Ok(stream) => {
                        *connected = Some(Instant::now());
                        METERS.connections.inc();
                        let _connected = GaugeGuard::increment(&METERS.connected);
                        let (client, renewal) = (stream.client(), Notify::new());
                        tokio::select! {
                            error = stream.run(self, &renewal) => error,
                            () = registration.renew_when_due(client, &renewal) => return Ok(()),
                        }
                    }
                    Err(error) => error,
                };
                match ended {
                    Error::Refused(why) => Some(why),
                    other => return Err(other),
                }
            }
        };
        match (registration.join(&self.hub).await, refusal) {
            (Ok(()), _) => {
                self.readiness.set();
                Ok(())
            }
            (Err(Error::Refused(why)), Some(first)) if why != first => {
                Err(Error::Refused(format!("{first}; cannot join again: {why}")))
            }
            (Err(error), _) => Err(error),
        }
    }
}
