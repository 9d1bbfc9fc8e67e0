//! Logs the objects that this release cannot read, such as those that a newer replica wrote during
//! a rolling upgrade. Controllers and other readers of the cache call it, and then leave the object
//! alone.

use std::{collections::BTreeSet, fmt::Display};

use parking_lot::Mutex;

use crate::store::Record;

/// The UIDs and generations that have been logged. A controller meets the same object each time it
/// reconciles, and several controllers may meet it.
static REPORTED: Mutex<BTreeSet<(String, i64)>> = Mutex::new(BTreeSet::new());

/// Logs once for each generation of the object. Returns whether this call did.
pub fn report(record: &Record, error: impl Display) -> bool {
    let meta = record.meta();
    let is_new = REPORTED
        .lock()
        .insert((meta.uid.to_string(), meta.generation));
    if is_new {
        tracing::error!(
            %error,
            "cannot read {}, so it and what depends on it are left as they are; a newer release may have written it",
            record.key()
        );
    }
    is_new
}

/// What was read from `record`, or `None` after reporting the failure.
pub fn or_report<T>(record: &Record, read: Result<T, impl Display>) -> Option<T> {
    read.map_err(|error| report(record, error)).ok()
}
