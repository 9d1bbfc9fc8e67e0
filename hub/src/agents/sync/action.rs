//! Decides what to do about one work, given the hub's copy and the agent's. It does no I/O.
//! `outbound` carries the action out.

use roadstead_model::api::work::{CLEANUP_FINALIZER, MISSING_MESSAGE};

use super::report::was_delivered;
use crate::{
    agents::session::CompactHeader,
    kinds::restored::Restored,
    store::{HELD, Record},
};

/// The hub's copy of a work, as far as the decision depends on it.
#[derive(Debug, Clone)]
pub struct HubWork {
    pub header: CompactHeader,
    pub deleting: bool,
    /// Nothing may be sent until someone reclaims the work.
    pub held: bool,
    /// An agent has reported on it.
    pub delivered: bool,
    pub restored: Option<Restored>,
}

impl HubWork {
    /// `None` for a deleted work that only someone else's finalizer keeps. The agent has removed it.
    pub fn of(work: &Record) -> Option<Self> {
        let meta = work.meta();
        let deleting = meta.deletion_timestamp.is_some();
        let awaits_removal = meta.finalizers.iter().any(|name| name == CLEANUP_FINALIZER);
        (!deleting || awaits_removal).then(|| Self {
            header: CompactHeader::from(work),
            deleting,
            // If a work is held because the cluster lacks it, deleting it resolves the disagreement.
            held: (work.private(HELD))
                .is_some_and(|why| !deleting || !why.starts_with(MISSING_MESSAGE)),
            delivered: was_delivered(work),
            restored: Restored::of(work),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SyncAction {
    Nothing,
    /// The agent does not have the work, so any earlier report on it is void.
    Create,
    Update,
    Remove {
        /// The agent has an older spec or has lost the work, and needs the last spec to know what
        /// to delete.
        with_spec: bool,
    },
    /// Hold the work for this reason: nothing more is sent until someone reclaims it.
    Hold(String),
    /// Delete the hub's copy. It is a batch job's work from a backup, and may have run and been
    /// removed since. Its wrapper then ends, as it does for any lost work.
    Drop,
    /// The hub does not know the work, and leaves it running.
    Unclaimed,
}

pub fn decide(on_hub: Option<&HubWork>, on_agent: Option<&CompactHeader>) -> SyncAction {
    let Some(on_hub) = on_hub else {
        return on_agent.map_or(SyncAction::Nothing, |_| SyncAction::Unclaimed);
    };
    // A held work stays held, even if edits have raised its generation above the agent's.
    if on_hub.held {
        return SyncAction::Nothing;
    }
    let ours = &on_hub.header;
    let Some(theirs) = on_agent.filter(|theirs| theirs.uid == ours.uid) else {
        return match on_agent {
            // The agent has another work of this name. A removal names its UID, so it cannot affect
            // that one.
            Some(other) if on_hub.deleting => SyncAction::Remove {
                // If the agent's work is the older one and ours was delivered, the ledger has been
                // rolled back since, and our objects may exist.
                with_spec: on_hub.delivered && other.created < ours.created,
            },
            None if on_hub.deleting => SyncAction::Remove { with_spec: true },
            Some(other) if other.created > ours.created => hold(format!(
                "a later work of this name, created at {}",
                other.created
            )),
            _ => match on_hub.restored {
                Some(Restored::Job) => SyncAction::Drop,
                Some(Restored::Delivered | Restored::Release) => {
                    SyncAction::Hold(missing_message())
                }
                Some(Restored::Pending) | None => SyncAction::Create,
            },
        };
    };
    let generation = theirs.generation;
    let is_behind = generation < ours.generation;
    if generation > ours.generation {
        hold(format!(
            "generation {generation}, which this hub never sent"
        ))
    } else if !is_behind && theirs.spec_hash != ours.spec_hash {
        hold(format!("another spec as generation {generation}"))
    } else if on_hub.deleting {
        SyncAction::Remove {
            with_spec: is_behind,
        }
    } else if is_behind && on_hub.restored == Some(Restored::Release) {
        hold(format!(
            "generation {generation}, and the backup's next one may have been rolled back since"
        ))
    } else if is_behind || theirs.labels_hash != ours.labels_hash {
        SyncAction::Update
    } else {
        SyncAction::Nothing
    }
}

/// Why a work is held that the cluster should have and does not.
pub fn missing_message() -> String {
    format!(
        "{MISSING_MESSAGE}, which may have been deleted after the backup. `roadstead reclaim --take` drops it from the hub, and `--overrule` delivers it again"
    )
}

/// `what` completes "The cluster has".
fn hold(what: String) -> SyncAction {
    SyncAction::Hold(format!(
        "The cluster has {what}. Nothing is sent until `roadstead reclaim` settles which is right"
    ))
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use proptest::prelude::*;
    use roadstead_model::api::agent::{WorkHeader, WorkVersion};

    use super::*;

    fn header(uid: &str, created: i64, generation: i64, hash: &str) -> CompactHeader {
        CompactHeader::from(&WorkHeader {
            version: WorkVersion {
                name: "web".into(),
                uid: uid.into(),
                generation,
                spec_hash: hash.into(),
            },
            created: Timestamp::from_second(created).unwrap(),
            labels: [].into(),
        })
    }

    fn on_hub(deleting: bool) -> HubWork {
        HubWork {
            header: header("a", 10, 2, "x"),
            deleting,
            held: false,
            delivered: false,
            restored: None,
        }
    }

    #[test]
    fn each_version_that_an_agent_may_have_leads_to_its_action() {
        let relabelled = CompactHeader {
            labels_hash: 0,
            ..header("a", 10, 2, "x")
        };
        let remove = |with_spec| SyncAction::Remove { with_spec };
        let ahead = hold("generation 3, which this hub never sent".into());
        let differs = hold("another spec as generation 2".into());
        let later = hold("a later work of this name, created at 1970-01-01T00:00:11Z".into());
        for (on_agent, while_live, while_deleting) in [
            (None, SyncAction::Create, remove(true)),
            (
                Some(header("a", 10, 2, "x")),
                SyncAction::Nothing,
                remove(false),
            ),
            (Some(relabelled), SyncAction::Update, remove(false)),
            (
                Some(header("a", 10, 1, "y")),
                SyncAction::Update,
                remove(true),
            ),
            (Some(header("a", 10, 3, "x")), ahead.clone(), ahead),
            (Some(header("a", 10, 2, "y")), differs.clone(), differs),
            (
                Some(header("b", 10, 9, "y")),
                SyncAction::Create,
                remove(false),
            ),
            (Some(header("b", 11, 1, "x")), later, remove(false)),
        ] {
            let found = [false, true].map(|flag| decide(Some(&on_hub(flag)), on_agent.as_ref()));
            assert_eq!(found, [while_live, while_deleting], "{on_agent:?}");
        }
        assert_eq!(
            decide(None, Some(&header("a", 1, 1, "x"))),
            SyncAction::Unclaimed
        );
        assert_eq!(decide(None, None), SyncAction::Nothing);
    }

    #[test]
    fn a_restored_work_is_sent_only_if_that_cannot_repeat_anything() {
        let (behind, missing) = (header("a", 10, 1, "y"), SyncAction::Hold(missing_message()));
        let undecided = "generation 1, and the backup's next one may have been rolled back since";
        for (restored, if_missing, if_behind) in [
            (Restored::Job, SyncAction::Drop, SyncAction::Update),
            (Restored::Delivered, missing.clone(), SyncAction::Update),
            (Restored::Release, missing, hold(undecided.into())),
            (Restored::Pending, SyncAction::Create, SyncAction::Update),
        ] {
            let on_hub = HubWork {
                restored: Some(restored),
                ..on_hub(false)
            };
            let found = [None, Some(&behind), Some(&on_hub.header)];
            let found = found.map(|on_agent| decide(Some(&on_hub), on_agent));
            assert_eq!(found, [if_missing, if_behind, SyncAction::Nothing]);
        }
    }

    fn any_header() -> impl Strategy<Value = CompactHeader> {
        ("[ab]", 0..3_i64, 1..4_i64, "[xy]").prop_map(|(u, c, g, h)| header(&u, c, g, &h))
    }

    proptest! {
        #[test]
        fn only_a_delete_removes_and_nothing_rolls_back(
            header in any_header(),
            theirs in any_header(),
            deleting: bool,
            held: bool,
        ) {
            let on_hub = HubWork { header, held, ..on_hub(deleting) };
            match decide(Some(&on_hub), Some(&theirs)) {
                SyncAction::Remove { .. } => prop_assert!(deleting && !held),
                SyncAction::Create => prop_assert!(!held && theirs.created <= on_hub.header.created),
                SyncAction::Update => {
                    prop_assert!(!held && theirs.generation < on_hub.header.generation);
                    prop_assert_eq!(decide(Some(&on_hub), Some(&on_hub.header)), SyncAction::Nothing);
                }
                SyncAction::Nothing | SyncAction::Hold(_) => {}
                SyncAction::Unclaimed | SyncAction::Drop => prop_assert!(false, "it is known and not restored"),
            }
        }
    }
}
