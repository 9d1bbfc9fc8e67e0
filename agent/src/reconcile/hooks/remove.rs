//! Deletes a hook's object, before a new run or because its delete policy says so.

use roadstead_model::{api::data, kubernetes::helm::Hook};
use serde_json::Value;

use crate::{
    backoff::Retry,
    kubernetes::informer::CacheEntry,
    ledger::is_container,
    reconcile::{
        apply::{
            managed_object::{ApplyProgress, ManagedObject},
            other_agent,
            write::Writer,
        },
        context::ReconcileContext,
        decide,
        failure::ReconcileError,
        object::metadata,
        prune,
        write_gate::WriteGate,
    },
};

/// Clears the hook's name for a new run. Returns whether that is done.
///
/// An earlier Job is deleted whatever the delete policy, or its outcome would be taken for this
/// run's.
pub async fn clear_for_run(
    ctx: &ReconcileContext<'_>,
    hook: &Hook,
    managed: &mut ManagedObject,
) -> bool {
    let is_a_run = managed.target.runs_once && ctx.rules.replaces_earlier_runs();
    if (hook.delete_before_creation || is_a_run) && !remove(ctx, managed).await {
        return false;
    }
    if !is_a_run || managed.target.finished_elsewhere.is_some() {
        return true;
    }
    if !managed.retry.is_due() {
        ctx.requeue_at(managed.retry.at);
        return false;
    }
    let outcome = try_remove_leftover(ctx, managed).await;
    record_result(ctx, managed, outcome)
}

/// Follows the delete policy of a hook that has ended. Returns `false` while an object that must go
/// still holds the name of another manifest.
pub async fn clean_up(
    ctx: &ReconcileContext<'_>,
    hook: &Hook,
    succeeded: bool,
    managed: &mut ManagedObject,
    gate: &WriteGate,
) -> bool {
    let (id, entry) = (managed.target.id.clone(), ctx.entry(&managed.target.id));
    let shares_its_name = ctx.desired.summaries()[managed.target.ordinal]
        .shared_name
        .is_some();
    let wrote_last = (entry.written).is_some_and(|it| it.digest == managed.target.digest);
    if shares_its_name && !wrote_last {
        return true;
    }
    let is_unwanted = match succeeded {
        true => hook.delete_when_succeeded,
        false => hook.delete_when_failed,
    };
    let is_open = *gate == WriteGate::Open;
    if !is_unwanted {
        if is_open && managed.target.runs_once && entry.outcome.is_some() {
            // Starts its time to live, if it has one.
            managed.converge(ctx, gate).await;
        }
        return true;
    }
    let is_gone = is_open && remove(ctx, managed).await;
    if is_gone && shares_its_name {
        ctx.update_entry(&id, |entry| (entry.written, entry.outcome) = (None, None));
    }
    is_gone || !shares_its_name
}

/// Deletes a hook's object if it is ours alone. Returns whether it is out of the way.
async fn remove(ctx: &ReconcileContext<'_>, managed: &mut ManagedObject) -> bool {
    let target = &managed.target;
    let is_kept = (data::is_data(&target.id.group, &target.kind) && !ctx.may_delete_data())
        || ctx.desired.is_kept_for_manifest(target.ordinal, &target.id);
    if ctx.entry(&target.id).uid.is_none() || is_container(&target.id) || is_kept {
        return true;
    }
    if !managed.retry.is_due() {
        ctx.requeue_at(managed.retry.at);
        return false;
    }
    let outcome = try_remove(ctx, managed).await;
    record_result(ctx, managed, outcome)
}

fn record_result(
    ctx: &ReconcileContext<'_>,
    managed: &mut ManagedObject,
    is_gone: Result<bool, ReconcileError>,
) -> bool {
    match is_gone {
        Ok(true) => {
            ctx.update_entry(&managed.target.id, |entry| entry.uid = None);
            managed.record_result(ctx, Ok(ApplyProgress::Unobserved));
            return true;
        }
        Ok(false) if matches!(managed.watch.seen(), CacheEntry::Present(_)) => {
            managed.retry.clear()
        }
        Ok(false) => managed.retry.fail(Retry::MAX_DELAY),
        Err(failure) => managed.record_result(ctx, Err(failure.into())),
    }
    ctx.requeue_at(managed.retry.at);
    false
}

async fn try_remove(
    ctx: &ReconcileContext<'_>,
    managed: &ManagedObject,
) -> Result<bool, ReconcileError> {
    let id = &managed.target.id;
    // Its result is stored first, or a crash would leave no trace that it ran.
    ctx.store().await.map_err(ReconcileError::new)?;
    let _memory = prune::reserve_memory(ctx, &managed.watch).await;
    let _lock = ctx.shared.locks.lock(id).await;
    let Some((object, version)) = prune::find(ctx, id, &managed.watch).await? else {
        return Ok(true);
    };
    if !decide::is_ours(&ctx.entry(id), &object, ctx.agent()) || !ctx.other_owners(id).is_empty() {
        return Ok(true);
    }
    delete(ctx, managed, object, &version).await
}

/// Deletes the Job that the same hook left behind under Helm, Argo CD or an earlier work.
async fn try_remove_leftover(
    ctx: &ReconcileContext<'_>,
    managed: &ManagedObject,
) -> Result<bool, ReconcileError> {
    let target = &managed.target;
    let _lock = ctx.shared.locks.lock(&target.id).await;
    let Some(object) = (Writer { ctx, target }).get().await? else {
        return Ok(true);
    };
    // If this work made it and the ledger does not know, it may be this very run.
    if decide::is_ours(&ctx.entry(&target.id), &object, ctx.agent())
        || !ctx.other_owners(&target.id).is_empty()
    {
        return Ok(true);
    }
    other_agent::check(ctx, &object).await?;
    if Hook::of(&object).is_none() {
        return Err(ReconcileError::new(format!(
            "a {} of this name exists and is not a hook; delete it, or rename the hook",
            target.kind
        )));
    }
    delete(ctx, managed, object, &target.version).await
}

async fn delete(
    ctx: &ReconcileContext<'_>,
    managed: &ManagedObject,
    object: Value,
    version: &str,
) -> Result<bool, ReconcileError> {
    let id = &managed.target.id;
    if ctx.is_superseded() || metadata::is_terminating(&object) || metadata::is_suspended(&object) {
        return Ok(false);
    }
    ctx.check_executor_may("delete", id)
        .await
        .map_err(ReconcileError::new)?;
    let is_gone = prune::delete(ctx, id, version, &object).await?.is_none();
    if is_gone {
        managed.watch.record_deletion(object);
    }
    Ok(is_gone)
}
