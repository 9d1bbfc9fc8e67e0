//! The bearer tokens of add-ons. Their digests are in the private data of the ManagedClusterAddOn, so they
//! end with it. The add-on controller issues them, and `auth` checks them.

use jiff::Timestamp;

use super::{AccessTokens, to_json};
use crate::{
    store::{Record, Write},
    system::random,
};

/// A key of private data: a JSON list of digests and their expiry times, the latest first.
pub const TOKENS: &str = "tokens";
/// Earlier tokens stay valid until they expire, since a pod sees its new Secret only after a while.
const MAX_TOKENS: usize = 3;
const PREFIX: &str = "roadstead-addon1.";

pub fn new_bearer(cluster: &str, add_on: &str) -> String {
    format!(
        "{PREFIX}{cluster}.{add_on}.{}",
        hex::encode(random::bytes::<32>())
    )
}

/// The cluster and the add-on that a bearer token claims to be for.
pub fn owner(bearer: &str) -> Option<(&str, &str)> {
    let (names, _) = bearer.strip_prefix(PREFIX)?.rsplit_once('.')?;
    names.split_once('.')
}

/// `None` if the add-on has no such token.
pub fn expiry(record: &Record, digest: &str) -> Option<Timestamp> {
    let found = tokens(record).into_iter().find(|(it, _)| it == digest);
    found.map(|(_, expiry)| expiry)
}

/// Adds a token. Those of `earlier` stay valid, and any others end.
pub fn add(write: Write, earlier: Option<&Record>, bearer: &str, expires: Timestamp) -> Write {
    let mut all = vec![(AccessTokens::digest(bearer), expires)];
    all.extend(earlier.into_iter().flat_map(tokens).take(MAX_TOKENS - 1));
    write.set_private(TOKENS, to_json(&all))
}

/// If the list cannot be read, no token works.
fn tokens(record: &Record) -> Vec<(String, Timestamp)> {
    serde_json::from_str(record.private(TOKENS).unwrap_or_default()).unwrap_or_default()
}
