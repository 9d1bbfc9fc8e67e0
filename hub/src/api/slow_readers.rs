//! Ends the responses whose clients read too slowly. The API and the gRPC health service pass their
//! responses through here.
//!
//! The HTTP server keeps a body, and all that it refers to, for as long as the client likes. So a task
//! owns the real body, and gives the server copies of a few small pieces at a time.

use std::{io, sync::Arc, time::Duration};

use axum::{
    body::{Body, HttpBody},
    extract::Request,
    middleware::Next,
    response::Response,
};
use bytes::Bytes;
use futures::stream;
use http::{Version, header::CONTENT_LENGTH};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout_at},
};

use super::memory::MIN_RESPONSE_BYTES;
use crate::{
    auth::Reservation,
    system::{listener::Peer, unauthenticated::Connection},
};

const PIECE_BYTES: usize = 64 << 10;
/// How long a client may read nothing while there is something to read.
pub(super) const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// A large object must also be read at one piece in this time, on average.
const TIME_PER_PIECE: Duration = Duration::from_secs(1);

/// Among a response's extensions: memory that stays reserved until the response has ended.
#[derive(Clone)]
pub(super) struct Reserved(
    #[expect(dead_code, reason = "held to be dropped")] pub Arc<Reservation>,
);

/// The connection to cut if the response stalls. One in HTTP/2 stays, since it carries other
/// requests too; the stream then fails when its client reads on.
pub(super) fn connection_of(request: &Request) -> Option<Arc<Connection>> {
    let peer = request.extensions().get::<Peer>();
    let peer = peer.filter(|_| request.version() < Version::HTTP_2);
    peer.map(|peer| peer.connection.clone())
}

pub(super) async fn middleware(request: Request, next: Next) -> Response {
    let connection = connection_of(&request);
    bound(next.run(request).await, connection)
}

pub(super) fn bound(response: Response, connection: Option<Arc<Connection>>) -> Response {
    bound_with(response, connection, STALL_TIMEOUT)
}

enum Sent {
    Frame(Result<Frame<Bytes>, axum::Error>),
    End,
}

fn bound_with(
    mut response: Response,
    connection: Option<Arc<Connection>>,
    stall_timeout: Duration,
) -> Response {
    match response.body().size_hint().exact() {
        Some(length) if length < MIN_RESPONSE_BYTES as u64 => return response,
        Some(length) => _ = response.headers_mut().insert(CONTENT_LENGTH, length.into()),
        None => {}
    }
    let reserved = response.extensions_mut().remove::<Reserved>();
    response.map(|body| {
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            let _reserved = reserved;
            if forward(body, &sender, stall_timeout).await.is_err() {
                tracing::debug!("a client has stopped reading its response");
                connection.inspect(|it| it.close());
            }
        });
        let frames = stream::unfold(Some(receiver), async |receiver| {
            let mut receiver = receiver?;
            match receiver.recv().await {
                Some(Sent::Frame(frame)) => Some((frame, Some(receiver))),
                Some(Sent::End) => None,
                // The client must not take a part for the whole.
                None => {
                    let error = io::Error::other("the client read too slowly");
                    Some((Err(axum::Error::new(error)), None))
                }
            }
        });
        Body::new(StreamBody::new(frames))
    })
}

struct Stalled;

async fn forward(
    mut body: Body,
    sender: &mpsc::Sender<Sent>,
    stall_timeout: Duration,
) -> Result<(), Stalled> {
    // If the client has left, the send fails and the loop then ends.
    let send = async |sent, deadline: Instant| {
        let deadline = deadline.min(Instant::now() + stall_timeout);
        timeout_at(deadline, sender.send(sent))
            .await
            .map(drop)
            .map_err(|_| Stalled)
    };
    loop {
        let frame = tokio::select! {
            biased;
            () = sender.closed() => return Ok(()),
            frame = body.frame() => frame,
        };
        let mut deadline = Instant::now() + stall_timeout;
        match frame.map(|frame| frame.map(Frame::into_data)) {
            None => return send(Sent::End, deadline).await,
            Some(Err(error)) => return send(Sent::Frame(Err(error)), deadline).await,
            Some(Ok(Err(trailers))) => send(Sent::Frame(Ok(trailers)), deadline).await?,
            Some(Ok(Ok(data))) => {
                for piece in data.chunks(PIECE_BYTES).take_while(|_| !sender.is_closed()) {
                    let piece = Frame::data(Bytes::copy_from_slice(piece));
                    send(Sent::Frame(Ok(piece)), deadline).await?;
                    deadline += TIME_PER_PIECE;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use axum::body::to_bytes;

    use super::*;
    use crate::system::unauthenticated::UnauthenticatedConnections;

    #[tokio::test]
    async fn a_response_that_is_read_arrives_whole() {
        let text = Bytes::from_iter((0..5 * PIECE_BYTES + 1).map(|it| (it % 251) as u8));
        let response = bound(Response::new(text.clone().into()), None);
        assert_eq!(response.headers()[CONTENT_LENGTH], text.len().to_string());
        assert_eq!(
            to_bytes(response.into_body(), usize::MAX).await.unwrap(),
            text
        );
    }

    #[tokio::test]
    async fn a_response_that_is_not_read_is_freed_and_fails() {
        let port = UnauthenticatedConnections::new(1);
        let connection = port.accept([127, 0, 0, 1].into(), std::time::Instant::now());
        let text: Arc<[u8]> = vec![0; 5 * PIECE_BYTES].into();
        let response = Response::new(Bytes::from_owner(text.clone()).into());
        let response = bound_with(response, Some(connection.clone()), Duration::from_millis(1));
        connection.closed().await;
        assert_eq!(Arc::strong_count(&text), 1);
        assert!(to_bytes(response.into_body(), usize::MAX).await.is_err());
    }
}
