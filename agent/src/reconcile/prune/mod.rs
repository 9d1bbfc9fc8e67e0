//! Removes the objects that a work has dropped, or all of its objects when it is deleted. The
//! reconciler calls it after applying, and a job calls it to stop.

pub mod data;
mod delete;
mod object;
mod remaining;
mod transfer;

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use roadstead_model::{
    api::{health::Health, work::ResourceIdentifier},
    kubernetes::manifest::{Identity, items},
};

use self::{object::PendingRemoval, remaining::removing};
use super::{
    context::{MAX_CONCURRENT_OBJECTS, ReconcileContext},
    order::Rank,
};
use crate::{
    backoff::Retry,
    kubernetes::informer::{CacheEntry, ObjectWatch},
    ledger::ObjectEntry,
};

pub use self::{
    delete::{delete, find, reserve_memory},
    remaining::{RemainingObject, identity, removal_health},
};

#[derive(Default)]
pub struct Pruner {
    pending: BTreeMap<ResourceIdentifier, PendingRemoval>,
}

impl Pruner {
    /// Removes the object of every entry that the work has dropped. With a `blocked_reason`, it
    /// only lists them.
    ///
    /// `never_applied` are the manifests that have never been applied. An object stays while one of
    /// them may be its replacement: the same object renamed, or with a mistyped kind, group or
    /// namespace.
    pub async fn run(
        &mut self,
        ctx: &ReconcileContext<'_>,
        mut blocked_reason: Option<Health>,
        never_applied: &[Identity<'_>],
    ) -> Vec<RemainingObject> {
        let entries = unwanted_entries(ctx);
        self.pending.retain(|id, _| entries.contains_key(id));
        for (id, entry) in &entries {
            self.pending
                .entry(id.clone())
                .or_insert_with(|| PendingRemoval {
                    watch: ctx.shared.informer.follow(
                        ctx.our_objects(id, &entry.version, &entry.kind),
                        &id.namespace,
                        &id.name,
                        ctx.wake,
                    ),
                    retry: Retry::default(),
                    blocked_reason: None,
                    unreachable_webhook: None,
                });
        }
        let mut ranks: BTreeMap<Rank, Vec<_>> = BTreeMap::new();
        for (id, pending) in &mut self.pending {
            let object = identity(id, &entries[id]);
            let may_replace = |manifest: &&Identity| {
                manifest.name == object.name
                    || (manifest.is(object.group, object.kind)
                        && manifest.namespace == object.namespace)
            };
            if let Some(successor) = never_applied
                .iter()
                .find(may_replace)
                .filter(|_| entries[id].uid.is_some())
            {
                pending.blocked_reason =
                    Some(removing(format!("it stays until {successor} is applied")));
                continue;
            }
            ranks
                .entry(Rank::of(&id.group, &entries[id].kind))
                .or_default()
                .push((id, pending));
        }
        for (rank, mut objects) in ranks.into_iter().rev() {
            if blocked_reason.is_some() {
                objects
                    .iter_mut()
                    .for_each(|(_, pending)| pending.blocked_reason.clone_from(&blocked_reason));
                continue;
            }
            let steps: Vec<_> = objects
                .iter_mut()
                .map(|(id, pending)| pending.advance(ctx, id))
                .collect();
            stream::iter(steps)
                .buffer_unordered(MAX_CONCURRENT_OBJECTS)
                .count()
                .await;
            // Custom resources and Ingresses must be gone before anything else is deleted. Their
            // finalizers need their controller, and the controller needs its permissions.
            if rank.may_need_its_controller()
                && let Some((id, _)) = objects
                    .iter()
                    .find(|(_, pending)| pending.blocked_reason.is_some())
            {
                let first = identity(id, &entries[*id]);
                blocked_reason = Some(removing(format!("waiting for {first} to go first")));
            }
        }
        let blocking = self.pending.values_mut();
        let blocking: BTreeSet<_> = blocking
            .filter_map(|it| it.unreachable_webhook.take())
            .collect();
        for webhook in blocking {
            self.remove_webhook(ctx, &webhook).await;
        }
        self.remaining(ctx)
    }

    /// Removes the configuration of this webhook out of turn, if the work has dropped it. A webhook
    /// that cannot be called would otherwise block the steps that come before its own removal.
    pub async fn remove_webhook(&mut self, ctx: &ReconcileContext<'_>, name: &str) {
        for (id, pending) in &mut self.pending {
            let rank = Rank::of(&id.group, &ctx.entry(id).kind);
            if rank.is_webhook_configuration() && has_webhook(&pending.watch, name) {
                pending.advance(ctx, id).await;
            }
        }
    }

    /// What is still to be removed, the worst first.
    fn remaining(&mut self, ctx: &ReconcileContext) -> Vec<RemainingObject> {
        let entries = unwanted_entries(ctx);
        self.pending.retain(|id, _| entries.contains_key(id));
        let remaining = entries.into_iter().filter_map(|(id, entry)| {
            Some(RemainingObject {
                health: self.pending.get(&id)?.blocked_reason.clone()?,
                id,
                entry,
            })
        });
        let mut remaining: Vec<_> = remaining.collect();
        remaining.sort_by_key(|object| {
            (
                object.health.state,
                std::cmp::Reverse(Rank::of(&object.id.group, &object.entry.kind)),
            )
        });
        remaining
    }
}

/// Whether the live webhook configuration has a webhook of this name.
pub fn has_webhook(configuration: &ObjectWatch, name: &str) -> bool {
    let CacheEntry::Present(live) = configuration.seen() else {
        return false;
    };
    (items(&live.parse()["webhooks"]).iter()).any(|webhook| webhook["name"] == name)
}

fn unwanted_entries(ctx: &ReconcileContext) -> BTreeMap<ResourceIdentifier, ObjectEntry> {
    ctx.shared.ledger.read(|state| {
        let record = state.record(ctx.desired.work());
        let entries = record.into_iter().flat_map(|record| &record.entries);
        entries
            .filter(|(_, entry)| entry.wanted.is_none())
            .map(|(id, entry)| (id.clone(), ObjectEntry::clone(entry)))
            .collect()
    })
}
