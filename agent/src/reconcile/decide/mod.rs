//! Decides whether to write an object, and whether to delete one. Applying and pruning act on the
//! answers. The functions are pure, so that every case has a test.

use roadstead_model::{
    api::{
        health::{Health, HealthState},
        work::{ResourceIdentifier, StrategyType},
    },
    kubernetes::helm,
};
use serde_json::Value;

use super::{
    desired::Target,
    object::{
        body, managed_fields,
        metadata::{is_suspended, is_terminating, other_agent_of, uid_of},
    },
};
use crate::ledger::{ObjectEntry, ObjectOwner, is_container};

/// What decisions need to know of a live object.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ObjectSummary {
    pub uid: String,
    pub fingerprint: String,
    pub order: Option<String>,
    pub suspended: bool,
    pub terminating: bool,
    pub has_ocm_owner: bool,
    /// Its manifest has a time to live that the object does not.
    pub lacks_ttl: bool,
}

impl ObjectSummary {
    pub fn of(object: &Value, withheld_ttl: Option<u64>, manager: &str) -> Self {
        Self {
            uid: uid_of(object).into(),
            fingerprint: managed_fields::fingerprint(object, manager),
            order: managed_fields::order_fingerprint(object, manager),
            suspended: is_suspended(object),
            terminating: is_terminating(object),
            has_ocm_owner: adopt::has_ocm_owner(object),
            lacks_ttl: withheld_ttl.is_some_and(|ttl| object["spec"][body::JOB_TTL] != ttl),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum ObservedState {
    NotListed,
    Refused,
    Present(ObjectSummary),
    /// `witnessed` means that the watch saw our object being deleted, and so saw its last status.
    Absent {
        witnessed: bool,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum ApplyAction {
    AwaitWatch,
    AwaitDeletion,
    Settled,
    /// It has run, and is neither updated nor created again.
    Finished,
    /// The outcome is known, so the Job may now have its time to live.
    StartTtl,
    /// It may already have run. If the object exists it is written. Otherwise this health is
    /// recorded as its outcome.
    WriteIfPresent(Box<Health>),
    /// The work wants something else than was written.
    Change,
    /// Someone changed or deleted what was written.
    Repair,
}

pub fn next_action(target: &Target, entry: &ObjectEntry, observed: &ObservedState) -> ApplyAction {
    let is_ours = |summary: &ObjectSummary| entry.uid.as_ref() == Some(&summary.uid);
    if entry
        .outcome
        .as_ref()
        .is_some_and(|outcome| outcome.run == target.run_digest)
    {
        return match observed {
            ObservedState::NotListed => ApplyAction::AwaitWatch,
            ObservedState::Present(summary)
                if summary.lacks_ttl && is_ours(summary) && !summary.terminating =>
            {
                ApplyAction::StartTtl
            }
            _ => ApplyAction::Finished,
        };
    }
    let Some(written) = &entry.written else {
        return match (observed, target.finished_elsewhere) {
            (ObservedState::Present(summary), _) if summary.terminating => {
                ApplyAction::AwaitDeletion
            }
            (_, Some(state)) => ApplyAction::WriteIfPresent(Box::new(Health::new(
                state,
                "FinishedBefore",
                "it has ended before, and does not run again",
            ))),
            (_, None) => ApplyAction::Change,
        };
    };
    let is_current = written.digest == target.digest;
    let is_intact = |summary: &ObjectSummary| {
        target.strategy == StrategyType::CreateOnly
            || (summary.fingerprint == written.fingerprint
                && (written.order.is_none() || summary.order == written.order))
    };
    match observed {
        ObservedState::NotListed => ApplyAction::AwaitWatch,
        ObservedState::Present(summary) if summary.terminating => ApplyAction::AwaitDeletion,
        ObservedState::Present(summary)
            if is_current && is_ours(summary) && is_intact(summary) && !summary.has_ocm_owner =>
        {
            ApplyAction::Settled
        }
        ObservedState::Refused if is_current => ApplyAction::Settled,
        ObservedState::Refused | ObservedState::Absent { witnessed: false }
            if target.runs_once && written.run == target.run_digest =>
        {
            ApplyAction::WriteIfPresent(Box::new(Health::no_probe_result(
                "it was deleted while the agent was not watching, so its outcome is unknown; it runs again only if its spec changes",
            )))
        }
        _ if is_current => ApplyAction::Repair,
        _ => ApplyAction::Change,
    }
}

/// The health to remember for an object that has run to its end, or `None` while it has not.
pub fn outcome(can_end: bool, probed: &Health, complete_by_rule: bool) -> Option<Health> {
    match probed.state {
        HealthState::Succeeded | HealthState::Failed if can_end || complete_by_rule => {
            Some(probed.clone())
        }
        _ if !complete_by_rule => None,
        HealthState::Healthy => Some(Health::new(
            HealthState::Succeeded,
            "Complete",
            "its Complete condition turned True",
        )),
        _ => Some(Health::no_probe_result(
            "its Complete condition turned True, but its probe never said that it went well",
        )),
    }
}

/// A ledger entry alone does not prove ownership. An object is ours if we recorded its UID. After a
/// crash or a lost response, it is also ours if it carries both our label and our field manager;
/// the label alone is not enough, since labels get copied. An object that another agent has taken
/// over is not ours.
pub fn is_ours(entry: &ObjectEntry, object: &Value, agent: &str) -> bool {
    let we_wrote_it = || {
        managed_fields::managers(object)
            .any(|manager| entry.managers.iter().any(|ours| ours == manager.name()))
    };
    let is_recorded = entry.uid.as_deref() == Some(uid_of(object));
    (is_recorded && other_agent_of(object, agent).is_none())
        || (object["metadata"]["labels"][body::AGENT_LABEL] == agent && we_wrote_it())
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PruneAction {
    /// The object is not ours, or another job shares it. Drop the entry and leave the object alone.
    Forget,
    /// It stays, by request.
    Orphan,
    /// Someone has asked us to leave it alone for now.
    Suspended,
    /// Other works have entries for it, and the last of them deletes it.
    LeaveToOtherOwners,
    AwaitDeletion,
    Delete,
}

/// What to do with a live object that a work has dropped. `spared` means that the work asks to
/// leave it in place.
pub fn prune_action(
    id: &ResourceIdentifier,
    entry: &ObjectEntry,
    object: &Value,
    others: &[ObjectOwner],
    spared: bool,
    agent: &str,
) -> PruneAction {
    let is_another_jobs =
        |it: &ObjectOwner| it.entry.exclusive && it.entry.uid.as_deref() == Some(uid_of(object));
    if !is_ours(entry, object, agent) || (entry.exclusive && others.iter().any(is_another_jobs)) {
        PruneAction::Forget
    } else if spared
        || entry.keep
        || has_foreign_objects(id, entry, object, others)
        || helm::is_kept(object)
        || is_indispensable(id, agent)
    {
        PruneAction::Orphan
    } else if is_suspended(object) {
        PruneAction::Suspended
    } else if !others.is_empty() && !entry.exclusive {
        PruneAction::LeaveToOtherOwners
    } else if is_terminating(object) {
        PruneAction::AwaitDeletion
    } else {
        PruneAction::Delete
    }
}

/// Whether a Namespace or CRD may hold objects that no work owns. A crash may have kept its
/// adoption out of the ledger, so an unrecorded object's field managers are checked too.
pub fn has_foreign_objects(
    id: &ResourceIdentifier,
    entry: &ObjectEntry,
    object: &Value,
    others: &[ObjectOwner],
) -> bool {
    let is_unrecorded = is_container(id) && entry.uid.as_deref() != Some(uid_of(object));
    entry.has_foreign_objects
        || others.iter().any(|owner| owner.entry.has_foreign_objects)
        || (is_unrecorded && adopt::previous_managers(object, entry, others).is_some())
}

/// Kubernetes' own namespaces, and the one that holds the ledger.
fn is_indispensable(id: &ResourceIdentifier, agent: &str) -> bool {
    let names = [
        "default",
        "kube-system",
        "kube-public",
        "kube-node-lease",
        agent,
    ];
    id.group.is_empty() && id.resource == "namespaces" && names.contains(&id.name.as_str())
}

pub mod adopt;
#[cfg(test)]
mod tests;
