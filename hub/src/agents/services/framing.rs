//! gRPC's framing for the `Sync` stream. `agent_service` serves that call through it.
//!
//! tonic's own buffers keep the size of the largest message or burst for as long as a stream lasts,
//! which is for days, and for each of thousands of agents. An idle stream here holds no buffer, and
//! all the streams that deliver one large spec share it.

use std::convert::Infallible;

use axum::{body::Body, response::Response};
use bytes::{Buf, BufMut, Bytes};
use futures::{FutureExt, Stream, StreamExt, stream};
use http::{HeaderMap, header::CONTENT_TYPE};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use prost::{
    Message,
    encoding::{WireType, encode_key, encode_varint},
};
use roadstead_model::limits::MAX_STREAM_MESSAGE_BYTES;
use roadstead_proto::agent::{AgentMessage, HubMessage, hub_message::Message as Down};
use tonic::Status;

/// A flag for compression, and the message's length.
const PREFIX_BYTES: usize = 5;
/// Messages that are ready together are sent together, until they reach this size.
const BATCH_BYTES: usize = 32 << 10;

/// The numbers of the fields that lead from a `HubMessage` to a spec.
const DELIVERY_SPEC_FIELDS: [u32; 2] = [3, 2];
const REMOVAL_SPEC_FIELDS: [u32; 3] = [4, 4, 2];

/// The messages that an agent sends.
pub struct Incoming {
    body: Body,
    unread: Bytes,
    /// The start of a message that spans frames, with its prefix.
    partial: Vec<u8>,
}

impl Incoming {
    pub fn new(body: Body) -> Self {
        Self {
            body,
            unread: Bytes::new(),
            partial: Vec::new(),
        }
    }

    /// `None` once the agent has ended the stream. Cancel-safe.
    pub async fn message(&mut self) -> Result<Option<AgentMessage>, Status> {
        loop {
            if let Some(message) = self.next_buffered()? {
                return Ok(Some(message));
            }
            // Even an empty slice would keep the connection's old buffer allocated.
            self.unread = Bytes::new();
            match self.body.frame().await {
                Some(Ok(frame)) => self.unread = frame.into_data().unwrap_or_default(),
                Some(Err(error)) => match Status::from_error(error.into_inner()) {
                    status if status.code() == tonic::Code::Cancelled => return Ok(None),
                    status => return Err(status),
                },
                None if self.partial.is_empty() => return Ok(None),
                None => return Err(Status::internal("the stream ended inside a message")),
            }
        }
    }

    fn next_buffered(&mut self) -> Result<Option<AgentMessage>, Status> {
        let length = framed_length(&self.unread).filter(|_| self.partial.is_empty());
        if let Some(length) = length.transpose()?.filter(|it| *it <= self.unread.len()) {
            let message = decode(&self.unread[..length]);
            self.unread.advance(length);
            return message.map(Some);
        }
        loop {
            let length = framed_length(&self.partial).transpose()?;
            if length == Some(self.partial.len()) {
                return decode(&std::mem::take(&mut self.partial)).map(Some);
            }
            if self.unread.is_empty() {
                return Ok(None);
            }
            let missing = length.unwrap_or(PREFIX_BYTES) - self.partial.len();
            let taken = missing.min(self.unread.len());
            self.partial.extend_from_slice(&self.unread[..taken]);
            self.unread.advance(taken);
        }
    }
}

/// The length of the first message with its prefix. `None` if the prefix is incomplete.
fn framed_length(bytes: &[u8]) -> Option<Result<usize, Status>> {
    let mut prefix = bytes.get(..PREFIX_BYTES)?;
    Some(match (prefix.get_u8(), prefix.get_u32() as usize) {
        (0, length @ ..=MAX_STREAM_MESSAGE_BYTES) => Ok(PREFIX_BYTES + length),
        (0, length) => Err(Status::out_of_range(format!(
            "a message of {length} bytes is past the limit of {MAX_STREAM_MESSAGE_BYTES}"
        ))),
        _ => Err(Status::unimplemented(
            "the hub takes no compressed messages",
        )),
    })
}

fn decode(framed: &[u8]) -> Result<AgentMessage, Status> {
    AgentMessage::decode(&framed[PREFIX_BYTES..])
        .map_err(|error| Status::internal(error.to_string()))
}

/// The response that carries `messages`. The first error ends it, and becomes the call's status.
pub fn respond(
    messages: impl Stream<Item = Result<HubMessage, Status>> + Send + Unpin + 'static,
) -> Response {
    let batches = stream::unfold(Some(messages), async |messages| {
        let mut messages = messages?;
        let (mut batch, mut next) = (Vec::new(), messages.next().await);
        let mut spec = Bytes::new();
        let end = loop {
            match next {
                Some(Ok(message)) => spec = encode(message, &mut batch),
                Some(Err(status)) => break Some(status),
                None => break Some(Status::ok("")),
            }
            let ready =
                (batch.len() + spec.len() < BATCH_BYTES).then(|| messages.next().now_or_never());
            match ready.flatten() {
                Some(ready) => next = ready,
                None => break None,
            }
        };
        let rest = end.is_none().then_some(messages);
        let data = [Bytes::from(batch), spec].into_iter();
        let data = data.filter(|it| !it.is_empty()).map(Frame::data);
        Some((stream::iter(data.chain(end.map(trailers))), rest))
    });
    let frames = batches.flatten().map(Ok::<_, Infallible>);
    let mut response = Response::new(Body::new(StreamBody::new(frames)));
    (response.headers_mut()).insert(CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
    response
}

/// Returns the message's large spec, if it has one, which must be sent right after the batch.
///
/// A decoder merges a field that appears twice, so the spec follows the rest as a second delivery
/// with nothing else in it. That way it is not copied.
fn encode(mut message: HubMessage, batch: &mut Vec<u8>) -> Bytes {
    let (delivery, fields): (_, &[u32]) = match &mut message.message {
        Some(Down::Delivery(delivery)) => (Some(delivery), &DELIVERY_SPEC_FIELDS),
        Some(Down::Removal(removal)) => (removal.latest.as_mut(), &REMOVAL_SPEC_FIELDS),
        _ => (None, &[]),
    };
    let large = delivery.filter(|it| it.spec_json.len() >= BATCH_BYTES);
    let spec = large.map_or_else(Bytes::new, |it| std::mem::take(&mut it.spec_json));
    let mut headers = Vec::new();
    for field in fields.iter().rev().filter(|_| !spec.is_empty()) {
        let mut outer = Vec::new();
        encode_key(*field, WireType::LengthDelimited, &mut outer);
        encode_varint((headers.len() + spec.len()) as u64, &mut outer);
        headers = [outer, headers].concat();
    }
    let length = message.encoded_len() + headers.len();
    batch.reserve(PREFIX_BYTES + length);
    batch.put_u8(0);
    batch.put_u32(u32::try_from(length + spec.len()).expect("a spec is far smaller than 4 GiB"));
    message.encode(batch).expect("a Vec has room for anything");
    batch.extend(headers);
    spec
}

fn trailers(status: Status) -> Frame<Bytes> {
    let mut trailers = HeaderMap::new();
    // It percent-encodes the message. Trailers without a status read as an error too.
    status.add_header(&mut trailers).ok();
    Frame::trailers(trailers)
}

#[cfg(test)]
mod tests {
    use roadstead_proto::agent::{Capacity, Delivery, Removal, agent_message::Message as Up};

    use super::*;

    fn message(bytes: usize) -> AgentMessage {
        let report_json = vec![7; bytes];
        let message = (bytes > 0).then_some(Up::Capacity(Capacity { report_json }));
        AgentMessage { message }
    }

    async fn read_all(bytes: &[u8], frame_bytes: usize) -> Result<Vec<AgentMessage>, Status> {
        let frames = bytes.chunks(frame_bytes).map(<[u8]>::to_vec);
        let frames = stream::iter(Vec::from_iter(frames)).map(Ok::<_, Infallible>);
        let (mut incoming, mut all) = (Incoming::new(Body::from_stream(frames)), Vec::new());
        while let Some(message) = incoming.message().await? {
            all.push(message);
        }
        assert_eq!(incoming.partial.capacity(), 0);
        Ok(all)
    }

    #[tokio::test]
    async fn messages_are_read_wherever_the_frames_end() {
        let (sent, mut bytes) = ([3, 0, 200, 0, 1].map(message), Vec::new());
        for message in &sent {
            bytes.put_u8(0);
            bytes.put_u32(message.encoded_len() as u32);
            message.encode(&mut bytes).unwrap();
        }
        for frame_bytes in 1..=bytes.len() {
            assert_eq!(read_all(&bytes, frame_bytes).await.unwrap(), sent);
            assert!(
                read_all(&bytes[..bytes.len() - 1], frame_bytes)
                    .await
                    .is_err()
            );
        }
    }

    #[test]
    fn a_large_spec_is_shared_and_decodes_with_the_rest_of_its_message() {
        let delivery = Delivery {
            spec_json: vec![b'x'; BATCH_BYTES].into(),
            traceparent: "trace".into(),
            ..Delivery::default()
        };
        let removal = Removal {
            name: "web".into(),
            latest: Some(delivery.clone()),
            ..Removal::default()
        };
        let address = delivery.spec_json.as_ptr();
        for message in [Down::Delivery(delivery), Down::Removal(removal)].map(HubMessage::from) {
            let mut bytes = Vec::new();
            let spec = encode(message.clone(), &mut bytes);
            assert_eq!(spec.as_ptr(), address);
            bytes.extend(spec);
            assert_eq!(framed_length(&bytes).unwrap().unwrap(), bytes.len());
            assert!(HubMessage::decode(&bytes[PREFIX_BYTES..]).unwrap() == message);
        }
    }

    #[tokio::test]
    async fn a_message_past_the_limit_is_refused_by_its_prefix() {
        for frame_bytes in [1, 5] {
            let refusal = read_all(&[0, 2, 0, 0, 0], frame_bytes).await.unwrap_err();
            assert_eq!(refusal.code(), tonic::Code::OutOfRange);
        }
    }
}
