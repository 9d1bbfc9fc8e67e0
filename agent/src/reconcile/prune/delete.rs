//! Finds and deletes one live object. Pruning, hooks and jobs all delete through here, so that the
//! check for data cannot be skipped.

use roadstead_model::api::work::ResourceIdentifier;
use serde_json::Value;
use tokio::sync::SemaphorePermit;

use super::data;
use crate::{
    kubernetes::{
        ApiError, Verb,
        informer::{CacheEntry, ObjectWatch},
    },
    ledger::is_container,
    reconcile::{
        context::ReconcileContext,
        failure::ReconcileError,
        object::metadata::{is_terminating, uid_of},
    },
};

/// What is reserved for an object whose size no watch shows and whose manifest may be gone.
const UNKNOWN_OBJECT_BYTES: usize = 4 << 20;

/// Waits until [`find`] may parse the object.
pub async fn reserve_memory<'a>(
    ctx: &ReconcileContext<'a>,
    watch: &ObjectWatch,
) -> Option<SemaphorePermit<'a>> {
    let largest = ctx.desired.manifests.most_parsed_bytes();
    let bytes = match watch.seen() {
        CacheEntry::Present(live) => live.parsed_bytes(),
        CacheEntry::Absent { .. } => 0,
        _ if ctx.deletion.is_some() => largest,
        _ => largest.max(UNKNOWN_OBJECT_BYTES),
    };
    ctx.shared.removal_memory.reserve(bytes).await
}

/// The live object and a version that serves it. `None` only when it is proven to be gone: the
/// watch misses an object that lost our label, and a version may be retired while it lives on.
pub async fn find(
    ctx: &ReconcileContext<'_>,
    id: &ResourceIdentifier,
    watch: &ObjectWatch,
) -> Result<Option<(Value, String)>, ReconcileError> {
    let mut version = ctx.entry(id).version;
    if let CacheEntry::Present(live) = watch.seen() {
        return Ok(Some((live.parse(), version)));
    }
    let failure = |error: ApiError| ReconcileError::of_call(id, &error);
    let mut answer = ctx.send_as_agent(id, &version, Verb::Get).await;
    if answer
        .as_ref()
        .is_err_and(|error| error.is_not_found() && !error.is_object_missing())
    {
        let Some(served) = ctx
            .shared
            .discovery
            .served_version(&id.group, &id.resource)
            .await
            .map_err(failure)?
        else {
            return Ok(None);
        };
        version = served;
        answer = ctx.send_as_agent(id, &version, Verb::Get).await;
    }
    // With its conversion webhook gone, only the version in which it is stored can serve it.
    if answer.as_ref().is_err_and(ApiError::is_failed_conversion) {
        for other in ctx
            .shared
            .cluster
            .versions(&id.group)
            .await
            .map_err(failure)?
        {
            if let Ok(reply) = ctx.send_as_agent(id, &other, Verb::Get).await {
                return Ok(Some((reply.object, other)));
            }
        }
    }
    match answer {
        Ok(reply) => Ok(Some((reply.object, version))),
        Err(error) if error.is_object_missing() => Ok(None),
        // No write is known to have succeeded, and the cluster refuses even to read the object, so
        // it was never created.
        Err(error)
            if matches!(error.code(), Some(400 | 403..=405)) && ctx.entry(id).uid.is_none() =>
        {
            Ok(None)
        }
        Err(error) => Err(failure(error)),
    }
}

/// Returns the object if finalizers or a grace period keep it for now. The agent deletes with its
/// own permissions, because an executor's were checked before applying and its account may be gone
/// by now.
pub async fn delete(
    ctx: &ReconcileContext<'_>,
    id: &ResourceIdentifier,
    version: &str,
    object: &Value,
) -> Result<Option<Value>, ReconcileError> {
    // A hook's object comes here unchecked. Namespaces and CRDs never do, and are costly to check.
    if !is_container(id)
        && let Some(why) = data::why_kept(ctx, id, object).await?
    {
        return Err(ReconcileError::new(format!(
            "it is not deleted, since {why}. Set spec.roadstead.deleteData to allow that"
        )));
    }
    // The search for data may have waited long for its turn.
    if ctx.is_superseded() {
        return Err(ReconcileError::new(
            "it is not deleted, since the work has changed",
        ));
    }
    match ctx
        .send_as_agent(
            id,
            version,
            Verb::Delete {
                uid: uid_of(object),
            },
        )
        .await
    {
        Ok(reply) => Ok(Some(reply.object).filter(is_terminating)),
        Err(error) if error.is_object_missing() => Ok(None),
        Err(error) => Err(ReconcileError::of_call(id, &error)),
    }
}
