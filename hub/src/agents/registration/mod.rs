//! Which agent may speak for a cluster. `join` trades a join token for a registration, whose ID goes
//! into the agent's certificate. Every later call of the agent is checked against
//! [`ClusterRegistration`], so replacing or deleting the registration revokes the certificate.

mod join;

use roadstead_model::api::cluster::ClusterAcceptance;
use tonic::Status;

pub use self::join::{JoinError, Registrar};
use crate::{
    kinds::unreadable,
    pki::AgentIdentity,
    store::{Record, Write},
};

/// The key of a ManagedCluster's private data that holds the ID of its current registration.
const REGISTRATION_KEY: &str = "registration";
/// The keys of its [`CertificateGenerations`].
const WANTED_KEY: &str = "wantedCertificate";
const ACCEPTED_KEY: &str = "acceptedCertificate";

/// The part of a ManagedCluster that decides which agent may connect. The default is that of a
/// cluster that does not exist.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ClusterRegistration {
    id: Option<String>,
    pub accepted: bool,
}

impl ClusterRegistration {
    pub fn of(cluster: Option<&Record>) -> Self {
        cluster.map_or_else(Self::default, |cluster| Self {
            id: cluster.private(REGISTRATION_KEY).map(str::to_owned),
            // An unreadable value denies.
            accepted: unreadable::or_report(cluster, cluster.read_spec_as::<ClusterAcceptance>())
                .is_some_and(|it| it.hub_accepts_client),
        })
    }

    pub fn has_agent(&self) -> bool {
        self.id.is_some()
    }

    pub fn authorize(&self, agent: &AgentIdentity) -> Result<(), Status> {
        let cluster = &agent.cluster;
        match &self.id {
            None => Err(Status::unauthenticated(format!(
                "this agent's certificate is revoked: cluster {cluster} was deleted, or never joined this hub"
            ))),
            Some(id) if *id != agent.registration => Err(Status::unauthenticated(format!(
                "this agent's certificate is revoked: another agent has joined as cluster {cluster}"
            ))),
            Some(_) if !self.accepted => Err(Status::permission_denied(format!(
                "cluster {cluster} is waiting for approval: set spec.hubAcceptsClient in its ManagedCluster"
            ))),
            Some(_) => Ok(()),
        }
    }
}

/// Changes when another agent joins as the cluster, and when an administrator rotates its certificate.
pub fn agent_identity(cluster: &Record) -> String {
    let registration = cluster.private(REGISTRATION_KEY).unwrap_or_default();
    format!(
        "{registration}/{}",
        CertificateGenerations::of(cluster).wanted
    )
}

/// Each rotation of a cluster's certificate has a number, which its certificates carry.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CertificateGenerations {
    /// That of the next certificate to be issued.
    pub wanted: u64,
    /// Certificates before this one are revoked.
    pub accepted: u64,
}

impl CertificateGenerations {
    /// A number that cannot be read revokes every certificate.
    pub fn of(cluster: &Record) -> Self {
        let read = |key: &str| {
            cluster
                .private(key)
                .map_or(0, |it| it.parse().unwrap_or(u64::MAX))
        };
        let accepted = read(ACCEPTED_KEY);
        Self {
            wanted: read(WANTED_KEY).max(accepted),
            accepted,
        }
    }
}

/// `None` if the cluster has no agent.
pub fn request_rotation(cluster: &Record) -> Option<Write> {
    cluster.private(REGISTRATION_KEY)?;
    let next = CertificateGenerations::of(cluster).wanted.saturating_add(1);
    Some(
        Write::touch(cluster)
            .if_unchanged(cluster)
            .set_private(WANTED_KEY, next.to_string()),
    )
}

/// `None` if the earlier certificates are revoked already.
pub fn accept_from(cluster: &Record, generation: u64) -> Option<Write> {
    (generation > CertificateGenerations::of(cluster).accepted).then(|| {
        Write::touch(cluster)
            .if_unchanged(cluster)
            .set_private(ACCEPTED_KEY, generation.to_string())
    })
}

/// Makes a restored cluster accept the agent that a later version of it did, or no agent if it had
/// been deleted.
pub fn carry_over_registration(restored: &Record, later: Option<&Record>) -> Write {
    match later {
        Some(later) => Write::touch(restored)
            .copy_private(later, &[REGISTRATION_KEY, WANTED_KEY, ACCEPTED_KEY]),
        None => Write::touch(restored).clear_private(REGISTRATION_KEY),
    }
}
