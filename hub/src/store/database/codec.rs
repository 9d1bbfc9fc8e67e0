//! Encodes records as rows for the committer, and decodes them for replication. The encoding is
//! part of the database's format.

use std::{borrow::Cow, sync::Arc};

use roadstead_model::{canonical, kubernetes::meta::is_default};
use serde::{Deserialize, Serialize};

use super::{DesiredRow, Rows, VersionRow};
use crate::store::{
    DesiredState, Error, ObservedState, Private, ReachabilityStamp, Record, Revision,
    record::interner::{self, Internable},
};

/// The usual size of an encoded version of a work.
const TYPICAL_VERSION_BYTES: usize = 512;

/// A record without its desired state, which many versions share.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Version<'a> {
    #[serde(skip_serializing_if = "is_default")]
    removed: bool,
    #[serde(skip_serializing_if = "is_default")]
    observed: Option<Cow<'a, ObservedState>>,
    #[serde(skip_serializing_if = "is_default")]
    private: Cow<'a, Private>,
    #[serde(rename = "link", skip_serializing_if = "is_default")]
    reachability_stamp: ReachabilityStamp,
}

/// Adds the row of this version, and that of its desired state if this version wrote it.
pub fn add_version(rows: &mut Rows, record: &Record, removed: bool) {
    let (revision, desired) = (record.revision, &record.desired);
    let version = Version {
        removed,
        observed: record.observed.as_deref().map(Cow::Borrowed),
        private: Cow::Borrowed(&record.private),
        reachability_stamp: *record.reachability_stamp,
    };
    rows.revision = revision;
    rows.versions.push(VersionRow {
        revision,
        desired: desired.revision,
        body: encode(&version),
    });
    if desired.revision == revision {
        rows.desired_states.push(DesiredRow {
            revision,
            digests: desired.digests.clone(),
            body: encode(desired),
        });
    }
}

/// The record, and whether this version removed it. `desired` is `None` only if the database is
/// damaged.
pub fn record_of(
    revision: Revision,
    body: Vec<u8>,
    desired: Option<Arc<DesiredState>>,
) -> Result<(Arc<Record>, bool), Error> {
    let version: Version = decode(&body, revision)?;
    let no_desired_state = || Error::Damaged(format!("revision {revision} has no metadata"));
    let mut private = version.private.into_owned();
    interner::intern_map(&mut private);
    let mut observed = version.observed.map(Cow::into_owned);
    if let Some(observed) = &mut observed {
        interner::intern_summary(&mut observed.summary);
    }
    let mut reachability_stamp = Arc::new(version.reachability_stamp);
    reachability_stamp.intern();
    let record = Record {
        revision,
        desired: desired.ok_or_else(no_desired_state)?,
        observed: observed.map(Arc::new),
        private,
        reachability_stamp,
    };
    Ok((Arc::new(record), version.removed))
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut body = Vec::with_capacity(TYPICAL_VERSION_BYTES);
    serde_json::to_writer(&mut body, value).expect("records have string keys");
    body
}

pub(super) fn decode<'a, T: Deserialize<'a>>(
    body: &'a [u8],
    revision: Revision,
) -> Result<T, Error> {
    // Checking the encoding once is faster than the parser's check of each string. Only a deeply
    // nested cached spec needs the slower parser.
    match str::from_utf8(body).map(serde_json::from_str) {
        Ok(Ok(decoded)) => Ok(decoded),
        _ => canonical::from_slice(body).map_err(|error| unreadable(revision, &error)),
    }
}

/// The parser's own message could quote private data.
pub(super) fn unreadable(revision: Revision, error: &serde_json::Error) -> Error {
    let byte = error.column();
    Error::Damaged(format!("revision {revision} is unreadable at byte {byte}"))
}
