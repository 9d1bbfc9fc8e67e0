//! Sends a diagnostic request to an agent that is connected to this replica, and receives the
//! response on the `Answer` stream that the agent opens for it.
//!
//! The agent sends one piece for each `More`, and a piece is requested only when there is room for it
//! here. So no unread data fills the connection's window, which the `Sync` stream shares.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use roadstead_model::api::diagnostics::{DiagnosticError, DiagnosticRequest, HEARTBEAT_SECONDS};
use roadstead_proto::agent::{self as wire, AnswerPiece, More, hub_message::Message as Down};
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::agents::Agents;

/// Longer than the agent searches for pods, so that it can say why the search failed.
const FIRST_PIECE_TIMEOUT: Duration = Duration::from_secs(25);
/// A quiet log still has heartbeats.
const PIECE_TIMEOUT: Duration = Duration::from_secs(3 * HEARTBEAT_SECONDS);

/// The JSON records of each piece of a response. It ends early if the agent is lost.
pub type DiagnosticsStream = BoxStream<'static, Vec<u8>>;

type Responder = oneshot::Sender<Result<DiagnosticsStream, DiagnosticError>>;

/// The requests whose `Answer` stream has not been opened yet, by cluster and ID. The cluster is part
/// of the key so that one agent cannot answer for another.
#[derive(Default)]
pub struct PendingDiagnostics(Mutex<HashMap<(String, u64), Responder>>);

pub async fn request(
    agents: &Agents,
    cluster: &str,
    request: DiagnosticRequest,
) -> Result<DiagnosticsStream, DiagnosticError> {
    let not_connected =
        || DiagnosticError::unavailable(format!("cluster {cluster} is not connected"));
    let session = agents.session(cluster).ok_or_else(not_connected)?;
    let needed = request.question.capability();
    if !session.has_capability(needed) {
        return Err(DiagnosticError::unsupported(format!(
            "the agent of cluster {cluster}, version {}, lacks the capability {needed}; upgrade it",
            session.agent_version
        )));
    }
    let (id, (responder, response)) = (fastrand::u64(..), oneshot::channel());
    {
        let mut pending = agents.pending_diagnostics.0.lock();
        pending.retain(|_, responder| !responder.is_closed());
        pending.insert((cluster.to_owned(), id), responder);
    }
    let exchange = async {
        let message = Down::Inquiry(wire::Inquiry::new(id, request));
        session.send(message).await.map_err(|_| not_connected())?;
        response.await.map_err(|_| not_connected())?
    };
    timeout(FIRST_PIECE_TIMEOUT, exchange).await.map_err(|_| {
        DiagnosticError::unavailable(format!(
            "the agent of cluster {cluster} did not answer within {FIRST_PIECE_TIMEOUT:?}"
        ))
    })?
}

/// Passes an agent's `Answer` stream to the caller of [`request`]. The returned stream ends when that
/// caller stops reading, which tells the agent to stop.
pub async fn receive(
    agents: &Agents,
    cluster: String,
    mut incoming: Streaming<AnswerPiece>,
) -> Result<BoxStream<'static, Result<More, Status>>, Status> {
    let first = next_piece(&mut incoming).await;
    let first = first.ok_or_else(|| Status::invalid_argument("the answer is empty"))?;
    let responder = agents
        .pending_diagnostics
        .0
        .lock()
        .remove(&(cluster, first.inquiry));
    let responder =
        responder.ok_or_else(|| Status::not_found("no request is waiting for this answer"))?;
    let (more, outgoing) = mpsc::channel(1);
    // Either send fails only if the caller has timed out meanwhile.
    if let Some(refusal) = first.refusal {
        _ = responder.send(Err(refusal.into()));
    } else {
        let (pieces, received) = mpsc::channel(1);
        let response =
            futures::stream::iter([first.records_json]).chain(ReceiverStream::new(received));
        _ = responder.send(Ok(response.boxed()));
        agents.spawn(async move {
            tokio::select! {
                () = pieces.closed() => {}
                _ = pull_pieces(incoming, more, &pieces) => {}
            }
        });
    }
    Ok(ReceiverStream::new(outgoing).map(Ok).boxed())
}

async fn pull_pieces(
    mut incoming: Streaming<AnswerPiece>,
    more: mpsc::Sender<More>,
    pieces: &mpsc::Sender<Vec<u8>>,
) -> Option<()> {
    loop {
        let slot = pieces.reserve().await.ok()?;
        more.try_send(More {}).ok()?;
        slot.send(next_piece(&mut incoming).await?.records_json);
    }
}

async fn next_piece(incoming: &mut Streaming<AnswerPiece>) -> Option<AnswerPiece> {
    timeout(PIECE_TIMEOUT, incoming.message())
        .await
        .ok()?
        .ok()?
}
