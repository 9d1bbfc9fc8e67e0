//! Removes one object that its work has dropped: deletes it, orphans it, transfers it or keeps it
//! as data. The pruner calls this for each.

use futures::{TryStreamExt, future::ready};
use roadstead_model::{
    api::{
        data::{RemovalCause, is_kept},
        health::{Health, HealthState},
        work::ResourceIdentifier,
    },
    kubernetes::manifest::{SUSPEND_ANNOTATION, items, text},
};
use serde_json::Value;

use super::{
    data,
    delete::{delete, find, reserve_memory},
    remaining::removing,
    transfer::{leave_to_other_owners, orphan, transfer_ownership},
};
use crate::{
    backoff::Retry,
    kubernetes::{
        self, Query,
        informer::{CacheEntry, ObjectWatch},
    },
    ledger::{DeletionMode, ObjectEntry, is_container},
    reconcile::{
        context::ReconcileContext,
        decide::{self, PruneAction},
        failure::ReconcileError,
        object::metadata::{is_terminating, uid_of},
    },
};

/// How often to retry a failed search of a Namespace or a CRD before keeping it. The retries take
/// about six seconds.
const MAX_SEARCH_RETRIES: u32 = 6;

pub struct PendingRemoval {
    pub watch: ObjectWatch,
    pub retry: Retry,
    /// `None` for a Namespace or CRD that stays as long as the work has objects in it.
    pub blocked_reason: Option<Health>,
    /// The name of the webhook that the last attempt failed on.
    pub unreachable_webhook: Option<Box<str>>,
}

enum PruneOutcome {
    Done,
    StillNeeded,
    /// `watched` means that a change to the object, or to another of this work, triggers the next
    /// reconcile, so no retry is needed.
    Waiting {
        health: Box<Health>,
        watched: bool,
    },
}

impl PendingRemoval {
    pub async fn advance(&mut self, ctx: &ReconcileContext<'_>, id: &ResourceIdentifier) {
        if self.retry.is_due() {
            let outcome = prune_object(ctx, id, &self.watch, self.retry.failures).await.unwrap_or_else(|failure| {
                if self.retry.failures == 0 {
                    tracing::warn!(work = ctx.desired.work(), object = %id, cause = failure.message, "cannot remove");
                }
                self.unreachable_webhook = failure.unreachable_webhook.as_ref().map(|it| it.name.clone());
                PruneOutcome::Waiting { health: Box::new(failure.health("RemovalFailed")), watched: false }
            });
            match &outcome {
                PruneOutcome::Waiting { watched: false, .. } => self.retry.fail(Retry::MAX_DELAY),
                _ => self.retry.clear(),
            }
            self.blocked_reason = match outcome {
                PruneOutcome::Waiting { health, .. } => Some(*health),
                PruneOutcome::Done | PruneOutcome::StillNeeded => None,
            };
        }
        ctx.requeue_at(self.retry.at);
    }
}

async fn prune_object(
    ctx: &ReconcileContext<'_>,
    id: &ResourceIdentifier,
    watch: &ObjectWatch,
    failures: u32,
) -> Result<PruneOutcome, ReconcileError> {
    let (work, ledger) = (ctx.desired.work(), &ctx.shared.ledger);
    let _memory = reserve_memory(ctx, watch).await;
    let _lock = ctx.shared.locks.lock(id).await;
    let waiting = |health, watched| {
        Ok(PruneOutcome::Waiting {
            health: Box::new(health),
            watched,
        })
    };
    let own_contents = ledger.read(|state| {
        state
            .entries_inside(id)
            .filter(|(owner, _)| *owner == work)
            .map(|(_, entry)| entry.wanted.is_some())
            .max()
    });
    match own_contents {
        Some(true) => return Ok(PruneOutcome::StillNeeded),
        Some(false) => return waiting(removing("waiting for the objects in it to go first"), true),
        None => {}
    }
    let watched = matches!(watch.seen(), CacheEntry::Present(_));
    let live = find(ctx, id, watch).await?;
    if ctx.is_superseded() {
        return waiting(removing("the work has changed"), true);
    }
    let (entry, others) = (ctx.entry(id), ctx.other_owners(id));
    if let Some((object, version)) = live {
        let removal = ctx
            .deletion
            .map_or(RemovalCause::Prune, |_| RemovalCause::Delete);
        let spared = ctx.deletion == Some(DeletionMode::Release)
            || ctx.desired.spares(id)
            || is_kept(&object, removal);
        match decide::prune_action(id, &entry, &object, &others, spared, ctx.agent()) {
            PruneAction::Forget => {}
            PruneAction::Orphan => orphan(ctx, id, &version, &object, &entry, &others).await?,
            PruneAction::LeaveToOtherOwners => {
                leave_to_other_owners(ctx, id, &version, &object, &entry, &others).await?
            }
            PruneAction::Suspended => {
                let cause = format!("the live object has the annotation {SUSPEND_ANNOTATION}");
                return waiting(
                    Health::new(HealthState::Suspended, "WritesSuspended", cause),
                    watched,
                );
            }
            PruneAction::AwaitDeletion => return waiting(awaiting_deletion(&object), watched),
            PruneAction::Delete if transfer_ownership(ctx, id, &entry, &object).await? => {}
            PruneAction::Delete
                if may_have_foreign_instances(ctx, id, &object, failures).await? =>
            {
                orphan(ctx, id, &version, &object, &entry, &others).await?;
            }
            PruneAction::Delete if keep_if_data(ctx, id, &version, &object, failures).await? => {}
            PruneAction::Delete => {
                data::stateful_set::keep_claims(ctx, id, &object).await?;
                if let Some(terminating) = delete(ctx, id, &version, &object).await? {
                    let health = awaiting_deletion(&terminating);
                    if watched {
                        watch.record_write(terminating);
                    }
                    return waiting(health, watched);
                }
            }
        }
    }
    ledger.edit(|state| state.remove_entry(work, id));
    Ok(PruneOutcome::Done)
}

/// Lists the object as kept if data would go with it. `failures` counts the earlier attempts.
async fn keep_if_data(
    ctx: &ReconcileContext<'_>,
    id: &ResourceIdentifier,
    version: &str,
    object: &Value,
    failures: u32,
) -> Result<bool, ReconcileError> {
    let why = match data::why_kept(ctx, id, object).await {
        Ok(None) => return Ok(false),
        Ok(Some(why)) => why,
        // One broken aggregated API hides part of every Namespace, and must not hold the work for
        // ever. Any other object may be a running workload, so its removal stays pending.
        Err(failure) if id.resource == "namespaces" && failures >= MAX_SEARCH_RETRIES => {
            failure.message
        }
        Err(failure) => return Err(failure),
    };
    let entry = ObjectEntry {
        version: version.into(),
        uid: Some(uid_of(object).into()),
        ..ctx.entry(id)
    };
    ctx.shared
        .kept
        .add(ctx.desired.work(), id, entry, why, "")
        .await?;
    Ok(true)
}

fn awaiting_deletion(object: &Value) -> Health {
    let finalizers: Vec<_> = items(&object["metadata"]["finalizers"])
        .iter()
        .map(text)
        .collect();
    match finalizers[..] {
        [] => removing("it is being deleted"),
        _ => removing(format!(
            "its deletion waits for the finalizers {}",
            finalizers.join(", ")
        )),
    }
}

/// Whether this is a CRD whose deletion could destroy custom resources that no work wrote.
async fn may_have_foreign_instances(
    ctx: &ReconcileContext<'_>,
    id: &ResourceIdentifier,
    crd: &Value,
    failures: u32,
) -> Result<bool, ReconcileError> {
    // The storage version needs no conversion webhook, which has usually been removed by now.
    let served = items(&crd["spec"]["versions"]).iter();
    let served = served.filter(|version| version["served"] == true);
    let served = served.max_by_key(|version| version["storage"] == true);
    let Some(version) = served.filter(|_| is_container(id)) else {
        return Ok(false);
    };
    let instances = Query {
        group: text(&crd["spec"]["group"]).into(),
        version: text(&version["name"]).into(),
        resource: text(&crd["spec"]["names"]["plural"]).into(),
        ..Query::default()
    };
    let all = kubernetes::list_all(&*ctx.shared.cluster, &instances);
    match all.try_any(|it| ready(!is_terminating(&it))).await {
        Ok(found) => Ok(found),
        Err(error) if error.is_not_found() => Ok(false),
        // Objects that are stored in an older version cannot be listed without that webhook.
        Err(error) if error.is_failed_conversion() => Ok(true),
        Err(error) if failures >= MAX_SEARCH_RETRIES && !error.is_unanswered() => {
            tracing::warn!(object = %id, cause = %error, "keeping a CRD whose objects cannot be listed");
            Ok(true)
        }
        Err(error) => Err(ReconcileError::of_call(id, &error)),
    }
}
