//! Which replica owns a cluster's stream, and so writes the cluster's status. Only a hub with
//! replicas uses it.
//!
//! Each cluster has an owner record. It names the replica that the agent last connected to, and
//! says whether the cluster is synced there. It is written only when one of those changes. It needs
//! no renewal, because it counts only while the replica's own lease lasts. The leader writes the
//! status of every cluster that has no live owner.

use std::sync::Arc;

use tonic::Status;

use crate::{
    replicas::{self, Membership, REPLICAS, Replicas, STREAM_OWNERS, StreamOwner},
    store::{self, Cache, Key, Record, Revision, Store, Write, retry_on_conflict},
};

/// The key of an owner record's private data that is present while the cluster is synced.
const SYNCED_KEY: &str = "inStep";

/// Makes this replica the owner, in place of any other. When this returns, the cache holds all that
/// the previous owner wrote.
///
/// Returns the record's revision, and a store whose writes fail once another stream has acquired
/// the cluster or this replica has lost its lease.
pub async fn acquire(membership: &Membership, cluster: &str) -> Result<(Revision, Store), Status> {
    let (store, key) = (&membership.store, &Key::new(STREAM_OWNERS, "", cluster));
    let attempt = || async {
        let replica = membership.name();
        let desired = StreamOwner { replica }.desired(cluster);
        let write = match store.view().at(key) {
            Some(record) => Write::replace(record, desired).clear_private(SYNCED_KEY),
            None => Write::create(key.clone(), desired),
        };
        let record = store.commit(vec![write]).await?.pop();
        record.ok_or_else(|| store::Error::Missing(key.clone()))
    };
    let record = retry_on_conflict(store::Error::is_conflict, attempt).await?;
    Ok((record.desired.revision, store.fence(&record)))
}

/// The replica that a cluster's agent last connected to, if it still has its lease. An unreadable
/// record names none, so it cannot keep a cluster reachable. The next stream replaces it.
pub fn stream_owner_of<'a>(view: &'a Cache, cluster: &str) -> Option<&'a str> {
    let name = StreamOwner::read(view.get(STREAM_OWNERS, "", cluster)?)?.replica;
    view.get(REPLICAS, "", name).and(Some(name))
}

/// What one view of the store says about the owner of one cluster's stream.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StreamOwnership {
    /// This replica's name, unless it has lost its lease.
    pub this_replica: Option<String>,
    pub is_leader: bool,
    /// `None` if the recorded owner has lost its lease, or there is no record.
    pub owner: Option<String>,
    /// Of the owner record. It changes with each new stream.
    pub revision: Option<Revision>,
    /// Whether a live owner has recorded the cluster as synced.
    pub synced: bool,
    /// Changes each time the cluster turns reachable.
    pub reachable_epoch: Option<u32>,
}

/// What a change of ownership means for the cluster's grace period, as this replica counts it.
#[derive(Debug, PartialEq, Eq)]
pub enum GraceChange<'a> {
    Continues,
    /// The agent has left this replica, so what was received here is not the latest.
    HandedOver,
    /// This replica has lost or regained its lease, and knows as little as one that has just
    /// started.
    Reset,
    /// The cluster was synced on a peer replica until this moment.
    StartsNow,
    /// The cluster was synced on this peer until the peer lost its lease. The period started when
    /// the peer was last seen alive.
    StartedAtLossOf(&'a str),
}

impl StreamOwnership {
    pub fn is_local(&self) -> bool {
        self.this_replica.is_some() && self.this_replica == self.owner
    }

    /// Whether this replica is the one that writes the cluster's status.
    pub fn writes_status(&self) -> bool {
        self.is_local() || (self.is_leader && self.owner.is_none())
    }

    pub fn remote_owner(&self) -> Option<&str> {
        self.owner.as_deref().filter(|_| !self.is_local())
    }

    /// A move to another replica does not by itself start a new period. Otherwise an agent that
    /// never gets synced could stay healthy for ever by reconnecting.
    pub fn grace_since<'a>(&self, before: &'a Self) -> GraceChange<'a> {
        if self.this_replica != before.this_replica {
            return GraceChange::Reset;
        }
        if before.is_local() {
            return match self.is_local() {
                true => GraceChange::Continues,
                false => GraceChange::HandedOver,
            };
        }
        let became_reachable =
            self.reachable_epoch.is_some() && self.reachable_epoch != before.reachable_epoch;
        match &before.owner {
            Some(lost)
                if before.synced && self.owner.is_none() && self.revision == before.revision =>
            {
                GraceChange::StartedAtLossOf(lost)
            }
            _ if before.synced || became_reachable => GraceChange::StartsNow,
            _ => GraceChange::Continues,
        }
    }
}

/// A [`StreamOwnership`], with the records that a write based on it needs.
#[derive(Default)]
pub struct OwnershipView {
    pub ownership: StreamOwnership,
    pub membership: Option<Arc<Membership>>,
    record: Option<Arc<Record>>,
}

impl OwnershipView {
    pub fn read(replicas: &Replicas, view: &Cache, cluster: &str) -> Self {
        let (membership, record) = (
            replicas.membership(view),
            view.get(STREAM_OWNERS, "", cluster),
        );
        let this_replica = membership.as_ref().map(|it| it.name().to_owned());
        let (owner, link) = (
            stream_owner_of(view, cluster),
            view.reachability_stamp(cluster),
        );
        let ownership = StreamOwnership {
            is_leader: this_replica.is_some() && this_replica.as_deref() == replicas::leader(view),
            this_replica,
            owner: owner.map(str::to_owned),
            revision: record.map(|record| record.desired.revision),
            synced: owner
                .and(record)
                .is_some_and(|it| it.private(SYNCED_KEY).is_some()),
            reachable_epoch: link.reachability.is_reachable().then_some(link.epoch),
        };
        Self {
            ownership,
            membership,
            record: record.cloned(),
        }
    }

    /// Completes the commit of a cluster's status, in which `writes` is empty if the status is
    /// unchanged. It updates the owner record if that is wrong about `synced`. Any commit is made
    /// conditional on the owner record, so it fails if the stream has moved.
    pub fn add_owner_writes(&self, cluster: &str, synced: bool, writes: &mut Vec<Write>) {
        let is_outdated = self.ownership.is_local() && self.ownership.synced != synced;
        writes.push(match &self.record {
            Some(record) if is_outdated && synced => Write::touch(record)
                .if_unchanged(record)
                .set_private(SYNCED_KEY, ""),
            Some(record) if is_outdated => Write::touch(record)
                .if_unchanged(record)
                .clear_private(SYNCED_KEY),
            _ if writes.is_empty() => return,
            Some(record) => Write::check(record),
            None => Write::check_absent(Key::new(STREAM_OWNERS, "", cluster)),
        });
    }
}

/// Deletes the owner record of a cluster that has been deleted. Every replica tries, and one
/// succeeds.
pub async fn delete(store: &Store, cluster: &str) {
    let record = store.view().get(STREAM_OWNERS, "", cluster).cloned();
    if let Some(record) = record {
        let is_gone = Write::check_absent(Key::new(store::CLUSTERS, "", cluster));
        _ = store.commit(vec![Write::remove(&record), is_gone]).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen_from_a(owner: Option<&str>, revision: Revision, synced: bool) -> StreamOwnership {
        StreamOwnership {
            this_replica: Some("a".into()),
            is_leader: true,
            owner: owner.map(Into::into),
            revision: Some(revision),
            synced,
            reachable_epoch: Some(1),
        }
    }

    #[test]
    fn only_a_synced_agent_starts_a_new_grace_period() {
        let (a, b) = (Some("a"), Some("b"));
        let recovered = StreamOwnership {
            reachable_epoch: Some(3),
            ..seen_from_a(b, 1, false)
        };
        let expired = StreamOwnership {
            this_replica: None,
            ..seen_from_a(a, 1, true)
        };
        for (before, after, expected) in [
            (
                seen_from_a(b, 1, true),
                seen_from_a(b, 1, false),
                GraceChange::StartsNow,
            ),
            (
                seen_from_a(b, 1, true),
                seen_from_a(a, 2, false),
                GraceChange::StartsNow,
            ),
            (seen_from_a(b, 1, false), recovered, GraceChange::StartsNow),
            (
                seen_from_a(b, 1, true),
                seen_from_a(None, 1, false),
                GraceChange::StartedAtLossOf("b"),
            ),
            (
                seen_from_a(b, 1, false),
                seen_from_a(None, 1, false),
                GraceChange::Continues,
            ),
            (
                seen_from_a(b, 1, false),
                seen_from_a(a, 2, false),
                GraceChange::Continues,
            ),
            (
                seen_from_a(a, 1, true),
                seen_from_a(a, 2, false),
                GraceChange::Continues,
            ),
            (
                seen_from_a(a, 1, true),
                seen_from_a(b, 2, false),
                GraceChange::HandedOver,
            ),
            (seen_from_a(a, 1, true), expired, GraceChange::Reset),
        ] {
            assert_eq!(after.grace_since(&before), expected, "{before:?} {after:?}");
        }
    }

    #[test]
    fn exactly_one_replica_writes_each_status() {
        for owner in [None, Some("a"), Some("b")] {
            let leader = seen_from_a(owner, 1, false);
            let follower = StreamOwnership {
                this_replica: Some("b".into()),
                is_leader: false,
                ..leader.clone()
            };
            assert_ne!(
                leader.writes_status(),
                follower.writes_status(),
                "{owner:?}"
            );
        }
        assert!(!StreamOwnership::default().writes_status());
    }
}
