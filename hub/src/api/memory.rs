//! How much of the hub's memory budget a request needs. The handlers reserve it before they parse or
//! copy anything. The factors follow what `cargo benchmark hub-limits` measures.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use roadstead_model::kubernetes::outline::ParsedSize;

use super::ApiError;
use crate::auth::{Caller, OverBudget, Reservation};

/// A write that needs less than this is not counted. It lasts only until its commit.
const MIN_WRITE_BYTES: usize = 1 << 20;
/// A response of less than this is not counted. It lasts as long as its reader likes.
pub(super) const MIN_RESPONSE_BYTES: usize = 32 << 10;
/// Of an object's text while it is written: the body, the outlines before and after, the canonical
/// and the sealed form, and the response.
const TEXT_COPIES: usize = 6;
const OUTLINE_COPIES: usize = 4;
/// Two manifests are parsed at once to compare them.
const MANIFEST_COPIES: usize = 2;
/// For what a request holds apart from manifests. Its copies alone would pass the hub's usual limit.
const MAX_OUTLINE_BYTES: usize = 256 << 20;

/// The memory of one write or preview. It only grows, until the response is made.
pub(super) struct WriteMemory {
    reservation: Mutex<Reservation>,
}

/// The size of a request's body, or of what is stored.
#[derive(Clone, Copy, Default)]
pub(super) struct Size {
    pub text: usize,
    pub parsed: ParsedSize,
}

impl Size {
    pub fn of_text(text: usize) -> Self {
        Self {
            text,
            ..Self::default()
        }
    }

    fn needed(self) -> usize {
        let ParsedSize { rest, manifest } = self.parsed;
        TEXT_COPIES * self.text + OUTLINE_COPIES * rest + MANIFEST_COPIES * manifest
    }
}

impl WriteMemory {
    pub fn new(caller: &Caller) -> Self {
        Self {
            reservation: caller.reservation(MIN_WRITE_BYTES).into(),
        }
    }

    pub fn reserve_bytes(&self, bytes: usize) -> Result<(), ApiError> {
        Ok(self.reservation.lock().grow_to(bytes)?)
    }

    pub fn reserve(&self, sent: Size, stored: Size) -> Result<(), ApiError> {
        if sent.parsed.rest > MAX_OUTLINE_BYTES {
            return Err(ApiError::too_large(format!(
                "apart from the manifests of a work or a replica set, the request holds more values than fit the limit of {} MiB in memory",
                MAX_OUTLINE_BYTES >> 20
            )));
        }
        // Most copies are of the result, which is about as large as the larger of the two.
        let both = Size {
            text: sent.text.max(stored.text),
            parsed: sent.parsed + stored.parsed,
        };
        self.reserve_bytes(both.needed() + sent.text.min(stored.text))
    }

    /// Keeps only what the response needs, until that is dropped.
    pub fn into_response(self: Arc<Self>, json: String) -> Bytes {
        struct Counted(
            String,
            #[expect(dead_code, reason = "held to be dropped")] Arc<WriteMemory>,
        );
        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                self.0.as_bytes()
            }
        }
        self.reservation.lock().shrink_to(json.len());
        Bytes::from_owner(Counted(json, self))
    }
}

/// For a response that is built in full, or a list of the objects that it will show.
pub fn reserve_response(caller: &Caller, bytes: usize) -> Result<Reservation, OverBudget> {
    let mut reservation = caller.reservation(MIN_RESPONSE_BYTES);
    reservation.grow_to(bytes)?;
    Ok(reservation)
}
