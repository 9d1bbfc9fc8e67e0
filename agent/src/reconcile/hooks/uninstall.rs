//! Whether a work's deletion uninstalls its application. A delete hook may destroy what the
//! application has stored, so `delete` runs none for one that stays, or that was never the work's.

use roadstead_model::{
    api::{
        data::is_data,
        work::{PropagationPolicy, ResourceIdentifier},
    },
    kubernetes::workloads::is_long_running,
};

use crate::{
    kubernetes::Verb,
    ledger::{LedgerState, ObjectEntry, is_container},
    reconcile::{context::ReconcileContext, decide, failure::ReconcileError},
};

/// Whether the spec or another work keeps the application. That can change during a removal.
pub fn application_stays(ctx: &ReconcileContext, state: &LedgerState) -> bool {
    let (desired, work) = (ctx.desired, ctx.desired.work());
    let policy = (desired.spec.delete_option.as_ref()).and_then(|it| it.propagation_policy);
    let mut entries = state.record(work).into_iter().flat_map(|it| &it.entries);
    policy == Some(PropagationPolicy::Orphan)
        || entries.any(|(id, entry)| {
            (is_long_running(&id.group, &entry.kind) || is_data(&id.group, &entry.kind))
                && stays(ctx, state, id)
        })
}

fn stays(ctx: &ReconcileContext, state: &LedgerState, id: &ResourceIdentifier) -> bool {
    ctx.desired.spec.orphans(id) || !state.other_owners(ctx.desired.work(), id).is_empty()
}

/// Asked once, before anything is removed.
pub async fn is_uninstall(ctx: &ReconcileContext<'_>) -> Result<bool, ReconcileError> {
    let workloads = ctx.shared.ledger.read(|state| {
        let record = state.record(ctx.desired.work())?;
        let ordinary: Vec<_> = (record.entries.iter())
            .filter(|(id, entry)| !entry.managers.is_empty() && !is_only_a_hook(ctx, id, entry))
            .collect();
        let was_installed = record.hooks.installed
            || (ordinary.iter()).any(|(id, entry)| entry.uid.is_some() && !is_container(id));
        let removes_any =
            ordinary.is_empty() || ordinary.iter().any(|(id, _)| !stays(ctx, state, id));
        let workloads = (ordinary.into_iter())
            .filter(|(id, entry)| is_long_running(&id.group, &entry.kind))
            .map(|(id, entry)| (id.clone(), entry.clone()));
        (was_installed && removes_any && !ctx.desired.is_exclusive())
            .then(|| Vec::from_iter(workloads))
    });
    let Some(workloads) = workloads else {
        return Ok(false);
    };
    for (id, entry) in &workloads {
        if belongs_to_another(ctx, id, entry).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn is_only_a_hook(ctx: &ReconcileContext, id: &ResourceIdentifier, entry: &ObjectEntry) -> bool {
    let summaries = ctx.desired.summaries().iter().enumerate();
    let mut hooks = summaries.filter(|(_, manifest)| manifest.hook.is_some());
    hooks.any(|(ordinal, manifest)| {
        let hook = manifest.identity();
        hook.is(&id.group, &entry.kind)
            && hook.name == id.name
            && ctx.desired.manifest_named_like(ordinal).is_none()
    })
}

/// Whether the workload is still Helm's, as after a failed adoption, or is now another agent's.
async fn belongs_to_another(
    ctx: &ReconcileContext<'_>,
    id: &ResourceIdentifier,
    entry: &ObjectEntry,
) -> Result<bool, ReconcileError> {
    match (ctx.send_as_agent(id, &entry.version, Verb::GetMetadata)).await {
        Ok(reply) => Ok(!decide::is_ours(entry, &reply.object, ctx.agent())),
        Err(error) if error.is_not_found() => Ok(false),
        Err(error) => Err(ReconcileError::of_call(id, &error)),
    }
}
