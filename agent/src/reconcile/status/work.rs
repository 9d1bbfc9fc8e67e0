//! Builds the status of a whole work from those of its manifests, or from what is still to be
//! removed. The reconciler calls it last.

use roadstead_model::{
    api::{
        health::Health,
        work::{ManifestStatus, ResourceMeta, WorkStatus, condition},
    },
    health::work_status::{self, Group},
    kubernetes::meta::Condition,
};

use crate::reconcile::{
    context::ReconcileContext,
    prune::{RemainingObject, removal_health},
};

/// `remaining` are the objects that the work has dropped, the worst first.
pub fn summarize(
    ctx: &ReconcileContext,
    manifests: Vec<ManifestStatus>,
    remaining: &[RemainingObject],
) -> WorkStatus {
    let generation = ctx.desired.version.generation;
    let mut status = work_status::summarize(manifests, generation);
    if let Some(worst) = remaining
        .first()
        .filter(|worst| worst.health.state < status.health.state)
    {
        status.health = removal_health(remaining, worst, generation);
    }
    let suspension = suspension(ctx, status.resource_status.manifests.iter());
    status.conditions.extend(suspension);
    status
}

/// As [`summarize`] with nothing to remove, and without the manifests.
pub fn summarize_groups(ctx: &ReconcileContext, groups: &[Group]) -> WorkStatus {
    let mut status = work_status::summarize_groups(groups, ctx.desired.version.generation);
    status
        .conditions
        .extend(suspension(ctx, groups.iter().map(|group| group.first)));
    status
}

fn suspension<'a>(
    ctx: &ReconcileContext,
    manifests: impl Iterator<Item = &'a ManifestStatus>,
) -> Option<Condition> {
    let mut manifest_conditions = manifests.flat_map(|manifest| &manifest.conditions);
    let suspension = if ctx.desired.spec.roadstead.suspend {
        Some((
            "WorkSuspended",
            "The agent leaves this work's objects alone",
        ))
    } else {
        manifest_conditions
            .any(|found| found.r#type == condition::SUSPENDED)
            .then_some((
                "SuspendedByAnnotation",
                "The agent leaves some objects alone",
            ))
    };
    suspension.map(|(reason, message)| Condition {
        observed_generation: ctx.desired.version.generation,
        ..Condition::new(condition::SUSPENDED, true, reason, message)
    })
}

pub fn deleting_status(health: Health, remaining: Vec<RemainingObject>) -> WorkStatus {
    let generation = health.observed_generation;
    let deleting = Condition {
        observed_generation: generation,
        ..Condition::new(condition::DELETING, true, "WorkDeleting", &health.message)
    };
    let mut status = WorkStatus {
        conditions: vec![deleting],
        health,
        ..Default::default()
    };
    status.resource_status.manifests = remaining
        .into_iter()
        .enumerate()
        .map(|(ordinal, object)| remaining_status(ordinal, object, generation))
        .collect();
    status
}

fn remaining_status(
    ordinal: usize,
    RemainingObject { id, entry, health }: RemainingObject,
    generation: i64,
) -> ManifestStatus {
    ManifestStatus {
        resource_meta: ResourceMeta {
            ordinal,
            group: id.group,
            version: entry.version,
            kind: entry.kind,
            resource: id.resource,
            name: id.name,
            namespace: id.namespace,
        },
        health: Health {
            observed_generation: generation,
            ..health
        },
        ..Default::default()
    }
}
