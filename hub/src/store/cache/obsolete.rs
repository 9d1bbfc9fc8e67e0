//! The rows that a change makes obsolete. Compaction deletes them once the change has left the
//! watch history.

use arcstr::ArcStr;

use super::Change;
use crate::store::{Record, Revision, database::Garbage};

/// A version that no reader needs, with the rows that no later version of its object uses.
pub struct ObsoleteVersion {
    pub version: Revision,
    pub status: Option<Revision>,
    pub desired: Option<Revision>,
    /// Digests. Other objects may still use the same content.
    pub contents: Box<[ArcStr]>,
}

impl ObsoleteVersion {
    fn new(old: &Record, next: Option<&Record>) -> Self {
        let is_kept = |digest: &ArcStr| {
            next.is_some_and(|next| next.desired.digests.all().any(|it| it == digest))
        };
        let desired = old.desired.revision;
        Self {
            version: old.revision,
            status: old
                .status_revision()
                .filter(|it| next.and_then(Record::status_revision) != Some(*it)),
            desired: next
                .is_none_or(|next| next.desired.revision != desired)
                .then_some(desired),
            contents: old
                .desired
                .digests
                .all()
                .filter(|digest| !is_kept(digest))
                .cloned()
                .collect(),
        }
    }

    /// The versions that a change makes obsolete. A removal is a version too, which uses the rows
    /// of the version before it.
    pub fn of(change: &Change) -> impl Iterator<Item = Self> + use<> {
        let replaced = change
            .before
            .as_ref()
            .map(|before| Self::new(before, Some(&change.record)));
        let removal = change.removed.then(|| Self::new(&change.record, None));
        replaced.into_iter().chain(removal)
    }
}

impl Garbage {
    pub fn of(through: Revision, obsolete: &[ObsoleteVersion]) -> Self {
        let all = || obsolete.iter();
        Self {
            through,
            versions: all().map(|old| old.version).collect(),
            desired_states: all().filter_map(|old| old.desired).collect(),
            statuses: all().filter_map(|old| old.status).collect(),
            contents: all()
                .flat_map(|old| &old.contents)
                .map(ArcStr::to_string)
                .collect(),
        }
    }
}
