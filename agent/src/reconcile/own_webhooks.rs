//! Keeps a work from waiting for ever on an admission webhook that it installs itself. The
//! reconciler asks here when hooks wait for objects, and when objects wait for hooks.

use super::{
    apply::{
        managed_object::{ApplyProgress, ManagedObject},
        resolve::ManifestState,
    },
    context::ReconcileContext,
    order::Rank,
    prune::{Pruner, has_webhook},
    write_gate::WriteGate,
};

/// These retries take over a minute, which a webhook's pods may need to start.
const MAX_RETRIES_WHILE_STARTING: u32 = 14;
/// These take about 15 seconds, in which an injector such as cert-manager gives it its CA.
const MAX_RETRIES_WHILE_UNTRUSTED: u32 = 7;

/// The webhook that refuses this object and is not expected to recover by itself.
fn blocking_webhook(manifest_state: &mut ManifestState) -> Option<Box<str>> {
    let managed = manifest_state.managed()?;
    let ApplyProgress::Failed(failure) = &managed.progress else {
        return None;
    };
    let webhook = failure.unreachable_webhook.as_ref()?;
    let max_retries = match webhook.is_untrusted {
        true => MAX_RETRIES_WHILE_UNTRUSTED,
        false => MAX_RETRIES_WHILE_STARTING,
    };
    (managed.retry.failures > max_retries).then(|| webhook.name.clone())
}

fn configuration_of<'a>(
    manifest_states: &'a mut [ManifestState],
    webhook: &str,
) -> Option<&'a mut ManagedObject> {
    let mut objects = manifest_states
        .iter_mut()
        .filter_map(ManifestState::managed);
    objects.find(|it| {
        Rank::of(&it.target.id.group, &it.target.kind).is_webhook_configuration()
            && has_webhook(&it.watch, webhook)
    })
}

/// Whether the work's own webhooks are all that refuses these manifests. `post-` hooks then run,
/// since one of them may give a webhook its CA or its certificate.
pub fn block_all(manifest_states: &mut [ManifestState], unapplied: &[usize]) -> bool {
    let webhooks =
        (unapplied.iter()).map(|ordinal| blocking_webhook(&mut manifest_states[*ordinal]));
    let Some(mut webhooks) = webhooks.collect::<Option<Vec<_>>>() else {
        return false;
    };
    webhooks.sort();
    webhooks.dedup();
    (webhooks.iter()).all(|webhook| configuration_of(manifest_states, webhook).is_some())
}

/// When the last release's webhook refuses a `pre-` hook, gives that webhook its new manifest, or
/// removes it, without waiting for the hook.
pub async fn unblock_hooks(
    ctx: &ReconcileContext<'_>,
    manifest_states: &mut [ManifestState],
    pruner: &mut Pruner,
) {
    let states = manifest_states.iter_mut().enumerate();
    let mut hooks = states.filter(|(ordinal, _)| ctx.desired.hook(*ordinal).is_some());
    let Some(webhook) = hooks.find_map(|(_, hook)| blocking_webhook(hook)) else {
        return;
    };
    match configuration_of(manifest_states, &webhook) {
        Some(managed) if ctx.desired.hook(managed.target.ordinal).is_none() => {
            Box::pin(managed.converge(ctx, &WriteGate::Open)).await
        }
        _ => Box::pin(pruner.remove_webhook(ctx, &webhook)).await,
    }
}
