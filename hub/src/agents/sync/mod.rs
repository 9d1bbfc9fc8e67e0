//! Runs an agent's `Sync` stream, which `services` opens: works go down, and reports come up.
//!
//! `dispatch` marks what has changed in each session, `action` decides what to do about one work, and
//! `outbound` does it. `inbound` reads what the agent sends, and `report` stores its reports.

pub mod action;
mod cluster_report;
pub mod compatibility;
pub mod dispatch;
mod inbound;
mod outbound;
pub mod report;

use std::{convert::Infallible, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, Stream};
use jiff::Timestamp;
use roadstead_proto::{
    agent::{self as wire, HubMessage, hub_message::Message as Down},
    to_timestamp,
};
use roadstead_telemetry::metrics::GaugeGuard;
use tokio::time::sleep;
use tonic::Status;

pub use self::inbound::MAX_CONCURRENT_REPORTS;
use self::outbound::Outbound;
use super::{
    Agents,
    connection::{ClusterConnection, stream_owner},
    session::{ConnectPermit, Handshake, Session, hub_unavailable},
};
use crate::{
    agents::services::Incoming, pki::AgentIdentity, process_metrics::METERS, store::Error,
};

/// Starts serving an agent, and returns the hub's half of the stream.
pub async fn open(
    agents: &Arc<Agents>,
    identity: AgentIdentity,
    handshake: Handshake,
    permit: ConnectPermit,
    incoming: Incoming,
) -> Result<impl Stream<Item = Result<HubMessage, Status>> + use<>, Status> {
    let (owner_revision, store, ended) = match &agents.replicas {
        None => (None, agents.store().clone(), agents.shutdown.child_token()),
        Some(replicas) => {
            let membership = replicas.membership(&agents.store().view());
            let membership = membership.ok_or_else(hub_unavailable)?;
            let (revision, store) = stream_owner::acquire(&membership, &identity.cluster).await?;
            (Some(revision), store, membership.ended.child_token())
        }
    };
    let (session, outgoing) = Session::new(identity, handshake, owner_revision, store, ended);
    let connection = agents.connection(session.cluster());
    connection.attach(agents, &session)?;
    tokio::spawn(run(agents.clone(), connection, session, permit, incoming));
    Ok(outgoing)
}

/// Serves the session until it ends for any reason, and then detaches it.
async fn run(
    agents: Arc<Agents>,
    connection: Arc<ClusterConnection>,
    session: Arc<Session>,
    permit: ConnectPermit,
    incoming: Incoming,
) {
    let _counted = GaugeGuard::increment(&METERS.agent_streams);
    let cluster = session.cluster();
    tracing::debug!(cluster, "an agent connected");
    let certificate_life = session.identity.expires.duration_since(Timestamp::now());
    // Even after a panic the connection must learn that the stream is over. The agent reconnects.
    let serving = serve(&agents, &connection, &session, permit, incoming);
    let serving = AssertUnwindSafe(serving).catch_unwind();
    let Err(status) = tokio::select! {
        biased;
        status = session.ended() => Err(status),
        () = sleep(certificate_life.try_into().unwrap_or_default()) => {
            Err(Status::unauthenticated("this agent's certificate has expired"))
        }
        ended = serving => ended.unwrap_or_else(|_| Err(Status::internal("the hub failed on this stream"))),
    };
    tracing::debug!(cluster, why = status.message(), "an agent's stream ended");
    session.end(status);
    connection.detach(&session, agents.options.unreachable_after);
}

async fn serve(
    agents: &Agents,
    connection: &ClusterConnection,
    session: &Session,
    permit: ConnectPermit,
    incoming: Incoming,
) -> Result<Infallible, Status> {
    let _serving = connection.serving.lock().await;
    await_earlier_writes(session).await?;
    let interval = agents.options.heartbeat_interval();
    let interval = (agents.agent_idle_timeout()).map_or(interval, |it| interval.min(it / 3));
    tokio::select! {
        biased;
        ended = inbound::run(agents, connection, session, permit, incoming) => ended,
        ended = Outbound::new(agents, connection, session).run() => ended,
        ended = send_heartbeats(session, interval) => ended,
    }
}

/// The previous session's reports may still be queued for the database. This session would drop a
/// report that equals the stored one, and a queued one would then overwrite that. Commits are made in
/// order, so an empty commit waits for them all.
async fn await_earlier_writes(session: &Session) -> Result<(), Status> {
    // With replicas, acquiring the stream has already fenced those writes.
    if session.owner_revision.is_some() {
        return Ok(());
    }
    match session.store().commit(Vec::new()).await {
        Err(error @ (Error::Timeout | Error::Closed)) => Err(error.into()),
        // A batch that failed, as on a full disk, cannot be written later either.
        _ => Ok(()),
    }
}

/// These are real messages, because some load balancers do not count HTTP/2 pings as traffic.
async fn send_heartbeats(session: &Session, interval: Duration) -> Result<Infallible, Status> {
    loop {
        sleep(interval.mul_f64(0.9 + fastrand::f64() / 5.0)).await;
        let heartbeat = wire::Heartbeat {
            sent: Some(to_timestamp(Timestamp::now())),
            ..wire::Heartbeat::default()
        };
        session.send(Down::Heartbeat(heartbeat)).await?;
    }
}
