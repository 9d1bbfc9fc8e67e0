//! Taking a set off the clusters that are no longer chosen, unless that looks like a mistake.

use jiff::Timestamp;

use super::{Intent, Removal, annotation};
use crate::canonical;

/// The state of the removal, or None when nothing is to go. `leaving` is in name order, and `live`
/// counts the clusters that have the work, those included.
pub(super) fn review<'a>(
    leaving: &[&str],
    live: usize,
    staying: impl Iterator<Item = &'a str>,
    before: Option<&Removal>,
    intent: &Intent,
    now: Timestamp,
) -> Option<Removal> {
    if leaving.is_empty() {
        return None;
    }
    // A mistyped selector may add clusters too, and those must not make the loss look small.
    let out_of = before.map_or(live, |before| before.out_of.min(live));
    let since = before.and_then(|before| before.since).unwrap_or(now);
    let mut removal = Removal {
        clusters: leaving.iter().copied().collect(),
        out_of,
        since: Some(since),
        ..Removal::default()
    };
    let drastic = leaving.len() >= out_of
        || intent
            .settings
            .removal_limit()
            .is_exceeded(leaving.len(), out_of);
    if !drastic {
        return Some(removal);
    }
    let id = short_digest(leaving.iter().copied().chain([since.to_string().as_str()]));
    let staying = short_digest(staying);
    let under_way = before.is_some_and(|before| {
        before.confirmed_for == staying && leaving.len() <= before.clusters.count
    });
    if under_way || intent.meta.annotations.get(annotation::CONFIRM_REMOVAL) == Some(&id) {
        removal.confirmed_for = staying;
    } else {
        removal.held = true;
        removal.id = id;
    }
    Some(removal)
}

pub(super) fn short_digest<'a>(parts: impl Iterator<Item = &'a str>) -> String {
    let mut digest = canonical::digest(parts.collect::<Vec<_>>().join("/").as_bytes());
    digest.truncate(16);
    digest
}
