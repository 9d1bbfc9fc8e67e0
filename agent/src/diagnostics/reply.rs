//! Sends a diagnostic response to the hub, one piece each time that the hub asks for more.

use std::time::Duration;

use futures::{StreamExt, stream};
use parking_lot::Mutex;
use roadstead_expr::text::truncate;
use roadstead_model::api::diagnostics::{DiagnosticError, HEARTBEAT_SECONDS, LogRecord};
use roadstead_proto::agent::{AnswerPiece, More, agent_service_client::AgentServiceClient};
use serde::Serialize;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Streaming, transport::Channel};

pub type HubClient = AgentServiceClient<Channel>;

/// A piece is full at this size. Small, because a report waits for a piece that is on the wire.
const PIECE_BYTES: usize = 64 << 10;
/// The limit for all logs together, so that they use neither the whole link nor a whole CPU.
const MAX_BYTES_PER_SECOND: f64 = (4 << 20) as f64;
const MAX_REFUSAL_BYTES: usize = 8 << 10;
const OPEN_TIMEOUT: Duration = Duration::from_secs(20);
/// A reader that accepts nothing for this long is disconnected.
const STALL_TIMEOUT: Duration = Duration::from_mins(5);

/// Limits the rate of all logs together. It holds the time at which the next piece may be sent.
pub struct RateLimiter(Mutex<Instant>);

impl Default for RateLimiter {
    fn default() -> Self {
        Self(Mutex::new(Instant::now()))
    }
}

impl RateLimiter {
    async fn admit(&self, bytes: usize) {
        let send_at = {
            let mut next = self.0.lock();
            let send_at = Instant::now().max(*next);
            *next = send_at + Duration::from_secs_f64(bytes as f64 / MAX_BYTES_PER_SECOND);
            send_at
        };
        sleep_until(send_at).await;
    }
}

pub struct Responder {
    hub: HubClient,
    request_id: u64,
}

struct Call {
    pieces: mpsc::Sender<AnswerPiece>,
    more: Streaming<More>,
}

// Failures on this stream are not reported, since they mean that the requester has left or the link
// has broken.
impl Responder {
    pub fn new(hub: HubClient, request_id: u64) -> Self {
        Self { hub, request_id }
    }

    pub async fn refuse(&self, mut refusal: DiagnosticError) {
        truncate(&mut refusal.message, MAX_REFUSAL_BYTES);
        let piece = AnswerPiece {
            refusal: Some(refusal.into()),
            ..AnswerPiece::default()
        };
        if let Some(call) = self.open(piece).await {
            call.close().await;
        }
    }

    pub async fn send(&self, whole: &(impl Serialize + Sync)) {
        if let Some(call) = self.open(piece_of(whole)).await {
            call.close().await;
        }
    }

    pub async fn stream(
        &self,
        start: &LogRecord,
        mut rest: mpsc::Receiver<LogRecord>,
        rate_limiter: &RateLimiter,
    ) {
        let Some(mut call) = self.open(piece_of(start)).await else {
            return;
        };
        while let Ok(Ok(Some(More {}))) = timeout(STALL_TIMEOUT, call.more.message()).await {
            let piece = tokio::select! {
                piece = next_piece(&mut rest, rate_limiter) => piece,
                // Until it gets a piece, the hub sends nothing but the end of the stream.
                _ = call.more.message() => return,
            };
            let Some(piece) = piece else {
                return call.close().await;
            };
            if call.pieces.try_send(piece).is_err() {
                return;
            }
        }
    }

    async fn open(&self, mut first: AnswerPiece) -> Option<Call> {
        first.inquiry = self.request_id;
        let (pieces, queued) = mpsc::channel(1);
        let request = stream::iter([first]).chain(ReceiverStream::new(queued));
        let mut hub = self.hub.clone();
        let response = timeout(OPEN_TIMEOUT, hub.answer(request)).await;
        let more = response.ok()?.ok()?.into_inner();
        Some(Call { pieces, more })
    }
}

impl Call {
    /// Waits for the hub to end the stream, since one that is dropped before that is reset.
    async fn close(mut self) {
        drop(self.pieces);
        let ended = async { while let Ok(Some(More {})) = self.more.message().await {} };
        _ = timeout(OPEN_TIMEOUT, ended).await;
    }
}

/// `None` when there are no more records.
async fn next_piece(
    records: &mut mpsc::Receiver<LogRecord>,
    rate_limiter: &RateLimiter,
) -> Option<AnswerPiece> {
    let first = timeout(Duration::from_secs(HEARTBEAT_SECONDS), records.recv()).await;
    let mut piece = piece_of(&first.unwrap_or(Some(LogRecord::Heartbeat))?);
    while piece.records_json.len() < PIECE_BYTES {
        if records.is_empty() {
            // Lets the reader, which shares this task, queue what it has ready.
            tokio::task::yield_now().await;
        }
        match records.try_recv() {
            Ok(record) => append(&mut piece, &record),
            Err(_) => break,
        }
    }
    rate_limiter.admit(piece.records_json.len()).await;
    Some(piece)
}

fn piece_of(record: &impl Serialize) -> AnswerPiece {
    let mut piece = AnswerPiece::default();
    append(&mut piece, record);
    piece
}

fn append(piece: &mut AnswerPiece, record: &impl Serialize) {
    serde_json::to_writer(&mut piece.records_json, record).expect("records have string keys");
    piece.records_json.push(b'\n');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_quiet_log_yields_heartbeats_and_ends_with_its_reader() {
        let (records, mut queued) = mpsc::channel(1);
        let rate_limiter = RateLimiter::default();
        let piece = next_piece(&mut queued, &rate_limiter).await;
        assert_eq!(piece, Some(piece_of(&LogRecord::Heartbeat)));
        drop(records);
        assert_eq!(next_piece(&mut queued, &rate_limiter).await, None);
    }

    #[tokio::test(start_paused = true)]
    async fn logs_share_one_rate() {
        let (rate_limiter, began) = (RateLimiter::default(), Instant::now());
        futures::future::join_all((0..9).map(|_| rate_limiter.admit(1 << 20))).await;
        assert_eq!(began.elapsed().as_secs(), 2);
    }
}
