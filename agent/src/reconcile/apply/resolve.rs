//! Resolves each manifest to an object on this cluster, by discovery. It is the reconciler's first
//! stage.

use std::collections::HashMap;

use roadstead_model::{
    api::work::ResourceIdentifier,
    kubernetes::{helm::Operation, manifest::Identity},
};

use super::managed_object::ManagedObject;
use crate::{
    backoff::Retry,
    reconcile::{
        context::ReconcileContext, desired::Target, failure::ReconcileError,
        manifests::MAX_MANIFEST_BYTES,
    },
};

/// A CRD is served within moments of being created. After this many tries, something is wrong.
const MAX_NEW_CRD_TRIES: u32 = 7;
/// A manifest that takes this much when parsed takes milliseconds to digest.
const MIN_SLOW_PARSED_BYTES: usize = 1 << 20;

/// One manifest of a work.
pub enum ManifestState {
    Unresolved(Unresolved),
    Resolved(Box<ManagedObject>),
}

#[derive(Default)]
pub struct Unresolved {
    pub problem: ResolveError,
    retry: Retry,
}

#[derive(Default)]
pub enum ResolveError {
    #[default]
    NotTried,
    /// The work's own CRD is not served yet.
    AwaitingCrd,
    /// The kind is unknown, or discovery failed. A retry may succeed.
    NoKind(ReconcileError),
    /// Only an edit of the work can fix it.
    Invalid(String),
}

impl ManifestState {
    pub fn managed(&mut self) -> Option<&mut ManagedObject> {
        match self {
            Self::Resolved(managed) => Some(managed),
            Self::Unresolved(_) => None,
        }
    }
}

/// Resolves the manifests that can be resolved, and adds their ledger entries. Returns whether any
/// was resolved. Of a work that is being removed, only the delete hooks count.
pub async fn resolve_all(
    ctx: &ReconcileContext<'_>,
    manifest_states: &mut [ManifestState],
) -> bool {
    let mut taken: Option<HashMap<ResourceIdentifier, usize>> = None;
    let mut resolved_any = false;
    let shares_its_name = |ordinal: usize| {
        ctx.desired.summaries()[ordinal].shared_name.is_some() && !ctx.desired.is_exclusive()
    };
    for ordinal in 0..manifest_states.len() {
        let ManifestState::Unresolved(unresolved) = &mut manifest_states[ordinal] else {
            continue;
        };
        let hook = ctx.desired.hook(ordinal);
        let is_needed = match ctx.deletion {
            None => hook.is_none_or(|hook| hook.runs_on_release()),
            Some(_) => hook.is_some_and(|hook| hook.runs_on(Operation::Delete)),
        };
        if matches!(unresolved.problem, ResolveError::Invalid(_)) || !is_needed {
            continue;
        }
        if !unresolved.retry.is_due() {
            ctx.requeue_at(unresolved.retry.at);
            continue;
        }
        let target = match resolve(ctx, ordinal, unresolved.retry.failures).await {
            Ok(target) => target,
            Err(problem) => {
                unresolved.problem = problem;
                unresolved.retry.fail(Retry::MAX_DELAY);
                ctx.requeue_at(unresolved.retry.at);
                continue;
            }
        };
        let taken = taken.get_or_insert_with(|| {
            let resolved = manifest_states
                .iter_mut()
                .filter_map(ManifestState::managed);
            resolved
                .filter(|managed| !shares_its_name(managed.target.ordinal))
                .map(|managed| (managed.target.id.clone(), managed.target.ordinal))
                .collect()
        });
        let first = match shares_its_name(ordinal) {
            true => ordinal,
            false => *taken.entry(target.id.clone()).or_insert(ordinal),
        };
        let is_repeat = (manifest_states[first].managed())
            .is_some_and(|it| it.target.digest == target.digest && !ctx.desired.is_exclusive());
        manifest_states[ordinal] = if first == ordinal || is_repeat {
            ctx.shared
                .ledger
                .edit(|state| ctx.desired.add_entry(state, &target));
            resolved_any = true;
            ManifestState::Resolved(Box::new(ManagedObject::new(ctx, target)))
        } else {
            let problem =
                ResolveError::Invalid(format!("manifest {first} already describes this object"));
            ManifestState::Unresolved(Unresolved {
                problem,
                retry: Retry::default(),
            })
        };
    }
    resolved_any
}

async fn resolve(
    ctx: &ReconcileContext<'_>,
    ordinal: usize,
    failures: u32,
) -> Result<Target, ResolveError> {
    let identity = ctx.desired.identity(ordinal);
    let Identity {
        group,
        version,
        kind,
        ..
    } = identity;
    if version.is_empty() || kind.is_empty() || identity.name.is_empty() {
        return Err(ResolveError::Invalid(
            "it needs apiVersion, kind and metadata.name".into(),
        ));
    }
    if ctx.desired.summaries()[ordinal].is_oversized() {
        return Err(ResolveError::Invalid(format!(
            "it is larger than the {} MiB that an API server accepts",
            MAX_MANIFEST_BYTES >> 20
        )));
    }
    let api_version = match group {
        "" => version.to_owned(),
        _ => format!("{group}/{version}"),
    };
    let resource_type = match ctx
        .shared
        .discovery
        .find(group, version, kind, ctx.began)
        .await
    {
        Ok(Some(resource_type)) => resource_type,
        _ if failures < MAX_NEW_CRD_TRIES && ctx.desired.manifests.defines_kind(group, kind) => {
            return Err(ResolveError::AwaitingCrd);
        }
        Ok(None) => {
            return Err(ResolveError::NoKind(ReconcileError::new(format!(
                "the cluster does not serve the kind {kind} in {api_version}"
            ))));
        }
        Err(error) => {
            return Err(ResolveError::NoKind(ReconcileError {
                unanswered: error.is_unanswered(),
                ..ReconcileError::new(format!("discovery of {api_version} failed: {error}"))
            }));
        }
    };
    // Its digests take time, and other works share this thread.
    match ctx.desired.summaries()[ordinal].parsed_bytes {
        ..MIN_SLOW_PARSED_BYTES => tokio::task::coop::consume_budget().await,
        _ => tokio::task::yield_now().await,
    }
    let target = ctx.desired.target(ordinal, &resource_type);
    let allowed = &ctx.shared.settings.only_namespaces;
    if resource_type.namespaced && identity.namespace.is_empty() {
        Err(ResolveError::Invalid(format!(
            "a {kind} needs metadata.namespace; set it, or apply with --target-namespace"
        )))
    } else if let Err(why) = ctx.rules.check_target(&target) {
        Err(ResolveError::Invalid(why.into()))
    } else if !allowed.is_empty() && !allowed.contains(&target.id.namespace) {
        Err(ResolveError::Invalid(format!(
            "this agent manages only objects in the namespaces {}",
            allowed.join(", ")
        )))
    } else {
        Ok(target)
    }
}
