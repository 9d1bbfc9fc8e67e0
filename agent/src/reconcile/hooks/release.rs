//! Whether Helm or an earlier work has installed a work's manifests before. Its install hooks
//! have then run, and running them again could replace a generated password.

use futures::{StreamExt, stream};
use roadstead_model::kubernetes::manifest::annotation;
use serde_json::Value;

use crate::{
    kubernetes::{ApiError, Verb},
    ledger::is_container,
    reconcile::{
        apply::resolve::{ManifestState, ResolveError},
        context::{MAX_CONCURRENT_OBJECTS, ReconcileContext},
        desired::DEFAULT_MANAGER_PREFIX,
        failure::ReconcileError,
        object::{body::AGENT_LABEL, managed_fields},
    },
};

/// One object that Helm wrote, or that a work orphaned, proves that a release exists. Ruling one
/// out takes a response about every object, since any of them may be new in this version of the
/// chart.
pub async fn exists(
    ctx: &ReconcileContext<'_>,
    manifest_states: &[ManifestState],
) -> Result<bool, ReconcileError> {
    let ordinary = manifest_states.iter().enumerate().filter(|(ordinal, manifest_state)| {
        let is_invalid =
            matches!(manifest_state, ManifestState::Unresolved(it) if matches!(it.problem, ResolveError::Invalid(_)));
        ctx.desired.hook(*ordinal).is_none() && !is_invalid
    });
    let questions: Vec<_> = ordinary
        .map(|(ordinal, _)| was_installed(ctx, ordinal))
        .collect();
    let mut answers = stream::iter(questions).buffer_unordered(MAX_CONCURRENT_OBJECTS);
    let mut found = Ok(false);
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(true) => return Ok(true),
            Ok(false) => {}
            // The other objects would only add to the load on a server that is in trouble.
            Err(failure) if failure.unanswered => return Err(failure),
            Err(failure) => found = Err(failure),
        }
    }
    found
}

/// Whether a work wrote the object and then let go of it.
fn is_orphan(object: &Value) -> bool {
    object["metadata"]["labels"][AGENT_LABEL].is_null()
        && managed_fields::managers(object).any(|it| it.name().starts_with(DEFAULT_MANAGER_PREFIX))
}

async fn was_installed(ctx: &ReconcileContext<'_>, ordinal: usize) -> Result<bool, ReconcileError> {
    let object = ctx.desired.identity(ordinal);
    let failure = |error: ApiError| ReconcileError {
        unanswered: error.is_unanswered(),
        ..ReconcileError::new(format!(
            "no hook runs until it is known whether Helm installed this before: cannot read {object}: {error}"
        ))
    };
    let discovery = &ctx.shared.discovery;
    let found = discovery.find(object.group, object.version, object.kind, ctx.began);
    let Some(resource_type) = found.await.map_err(failure)? else {
        return Ok(false);
    };
    let target = ctx.desired.target(ordinal, &resource_type);
    // A Namespace or a CRD may be another release's.
    if is_container(&target.id) {
        return Ok(false);
    }
    let read = ctx.send_as_agent(&target.id, &target.version, Verb::GetMetadata);
    match read.await {
        Ok(reply) => Ok(
            annotation(&reply.object, "meta.helm.sh/release-name").is_some()
                || is_orphan(&reply.object),
        ),
        Err(error) if error.is_object_missing() => Ok(false),
        Err(error) => {
            if error.is_not_found() {
                discovery.forget(object.group, object.version);
            }
            Err(failure(error))
        }
    }
}
