//! Builds the status of each manifest, as Open Cluster Management's conditions and as a health
//! result. It is the reconciler's last stage.

pub mod work;

use roadstead_model::{
    api::{
        health::{Health, HealthState, unknown},
        work::{
            ConditionRule, FeedbackValue, ManifestStatus, ResourceMeta, StatusFeedback,
            StrategyType, condition,
        },
    },
    kubernetes::{
        manifest::SUSPEND_ANNOTATION,
        meta::{Condition, ConditionStatus, find_condition},
    },
};
use tokio::time::Instant;

use super::{
    apply::{
        flapping::FlapDetector,
        managed_object::{ApplyProgress, ManagedObject},
        resolve::{ManifestState, ResolveError},
    },
    context::ReconcileContext,
    evaluate::evaluator::Evaluation,
    failure::ReconcileError,
    write_gate::waiting_for_hooks,
};
use crate::{
    kubernetes::informer::CacheEntry,
    ledger::{ObjectEntry, RunOutcome},
};

/// `None` while a watch has yet to list, since any status would be a guess.
pub fn of_manifest(
    ctx: &ReconcileContext,
    ordinal: usize,
    manifest_state: &mut ManifestState,
) -> Option<ManifestStatus> {
    let resource_meta = resource_meta(ctx, ordinal, manifest_state);
    let status = match manifest_state {
        ManifestState::Resolved(managed) => of_managed_object(ctx, managed)?,
        ManifestState::Unresolved(unresolved) => {
            of_unresolved(ctx, &resource_meta, &unresolved.problem)
        }
    };
    Some(ManifestStatus {
        resource_meta,
        ..status
    })
}

/// The status of a manifest whose kind an earlier sync wave may yet install.
pub fn of_later_wave(
    ctx: &ReconcileContext,
    ordinal: usize,
    manifest_state: &mut ManifestState,
    health: Health,
) -> Option<ManifestStatus> {
    let mut status = of_manifest(ctx, ordinal, manifest_state)?;
    for applied in (status.conditions.iter_mut()).filter(|it| it.r#type == condition::APPLIED) {
        *applied = Condition::new(condition::APPLIED, false, &health.reason, &health.message);
    }
    Some(ManifestStatus { health, ..status })
}

/// The status of a hook that is not running. Its object may have been deleted on purpose, which is
/// not an error.
pub fn of_idle_hook(
    ctx: &ReconcileContext,
    ordinal: usize,
    manifest_state: &mut ManifestState,
    result: Health,
) -> Option<ManifestStatus> {
    let is_through = result.state != HealthState::Progressing;
    let conditions = [condition::APPLIED, condition::AVAILABLE]
        .map(|kind| Condition::new(kind, is_through, &result.reason, &result.message));
    let health = match manifest_state.managed() {
        Some(managed) if result.state.is_good() => of_hook_object(ctx, managed, result)?,
        _ => result,
    };
    Some(ManifestStatus {
        resource_meta: resource_meta(ctx, ordinal, manifest_state),
        conditions: conditions.into(),
        health,
        ..Default::default()
    })
}

/// A hook that does not run to an end, such as a Deployment, counts for as long as it exists.
fn of_hook_object(
    ctx: &ReconcileContext,
    managed: &mut ManagedObject,
    result: Health,
) -> Option<Health> {
    if managed.target.runs_once || ctx.entry(&managed.target.id).uid.is_none() {
        return Some(result);
    }
    match managed.observe(ctx) {
        (CacheEntry::NotListed, _) => None,
        (CacheEntry::Refused(cause), _) => Some(Health::no_probe_result(cause)),
        (_, Some(evaluation)) if evaluation.is_provisional => None,
        (_, Some(evaluation)) if !evaluation.assessment.health.state.is_good() => {
            Some(evaluation.assessment.health.clone())
        }
        _ => Some(result),
    }
}

pub fn not_yet_applied(cause: &str) -> Health {
    Health::new(HealthState::Unknown, unknown::NOT_APPLIED, cause)
}

fn resource_meta(
    ctx: &ReconcileContext,
    ordinal: usize,
    manifest_state: &mut ManifestState,
) -> ResourceMeta {
    let identity = ctx.desired.identity(ordinal);
    let id = manifest_state.managed().map(|managed| &managed.target.id);
    ResourceMeta {
        ordinal,
        group: identity.group.into(),
        version: identity.version.into(),
        kind: identity.kind.into(),
        resource: id.map(|id| id.resource.clone()).unwrap_or_default(),
        name: identity.name.into(),
        namespace: id.map_or(identity.namespace, |id| &id.namespace).into(),
    }
}

fn not_applied(failure: &ReconcileError) -> (Condition, Health) {
    let applied = Condition::new(condition::APPLIED, false, failure.reason, &failure.message);
    (applied, failure.health("ApplyFailed"))
}

fn missing() -> Condition {
    Condition::new(
        condition::AVAILABLE,
        false,
        "ResourceNotAvailable",
        "Resource is not available",
    )
}

/// A rule that cannot be evaluated still counts, or its siblings alone would complete the work.
fn unevaluated(rule: &ConditionRule) -> Condition {
    Condition::new(
        &rule.condition,
        ConditionStatus::Unknown,
        "ConditionRuleNotEvaluated",
        "The object is not there as the manifest describes it",
    )
}

fn of_unresolved(
    ctx: &ReconcileContext,
    meta: &ResourceMeta,
    problem: &ResolveError,
) -> ManifestStatus {
    let incomplete = Condition::new(
        condition::AVAILABLE,
        ConditionStatus::Unknown,
        "IncompleteResourceMeta",
        "The cluster does not serve this kind",
    );
    let ((applied, health), available) = match problem {
        ResolveError::Invalid(cause) => (not_applied(&ReconcileError::new(cause)), missing()),
        ResolveError::NoKind(failure) => (not_applied(failure), incomplete),
        ResolveError::NotTried | ResolveError::AwaitingCrd => {
            let health = Health::new(
                HealthState::Progressing,
                "WaitingForCRD",
                "waiting for its CustomResourceDefinition to be served",
            );
            (
                (
                    Condition::new(condition::APPLIED, false, &health.reason, &health.message),
                    health,
                ),
                incomplete,
            )
        }
    };
    // Without a plural, any config for this group and name may be meant.
    let configs = ctx.desired.spec.manifest_configs.iter();
    let mut configs = configs.filter(|config| {
        let pattern = &config.resource_identifier;
        pattern.group == meta.group
            && roadstead_model::api::work::wildcard_matches(&pattern.name, &meta.name)
            && !config.condition_rules.is_empty()
    });
    let rules = configs
        .next()
        .into_iter()
        .flat_map(|config| &config.condition_rules);
    ManifestStatus {
        conditions: [applied, available]
            .into_iter()
            .chain(rules.map(unevaluated))
            .collect(),
        health,
        ..Default::default()
    }
}

fn of_managed_object(
    ctx: &ReconcileContext,
    managed: &mut ManagedObject,
) -> Option<ManifestStatus> {
    let (seen, evaluation) = managed.observe(ctx);
    if evaluation.as_ref().is_some_and(|it| it.is_provisional) {
        return None;
    }
    let entry = ctx.entry(&managed.target.id);
    let is_read_only = managed.target.strategy == StrategyType::ReadOnly;
    let may_read = managed.read_check.covers(ctx, &managed.target, &seen);
    let progress = &match (&managed.progress, &managed.read_check.denial) {
        (ApplyProgress::Failed(failure), _) | (_, Some(failure)) => {
            ApplyProgress::Failed(failure.clone())
        }
        // The object has just changed, and the next reconcile checks the permission again.
        _ if !may_read => return None,
        (progress, None) => progress.clone(),
    };
    let is_applied = match progress {
        ApplyProgress::Unobserved => return None,
        ApplyProgress::Settled | ApplyProgress::Finished => true,
        ApplyProgress::Failed(_) => false,
        ApplyProgress::Terminating
        | ApplyProgress::WaitingForHooks
        | ApplyProgress::WaitingForWave(_)
        | ApplyProgress::WritesSuspended => entry.is_current(),
    };
    // The object was written in this reconcile and has gone again. The next one says what that
    // means.
    let has_just_gone = matches!(seen, CacheEntry::Absent { .. })
        && *progress == ApplyProgress::Settled
        && !is_read_only
        && entry.outcome.is_none()
        && managed.flapping.lasts_until(Instant::now()).is_none();
    if has_just_gone {
        return None;
    }
    let available = availability(&seen)?;
    // Under an executor, an object that the work could not write is someone else's.
    let may_see =
        may_read && (ctx.desired.executor.is_none() || is_read_only || entry.written.is_some());
    let evaluation = evaluation.filter(|_| may_see);
    let outcome = entry
        .outcome
        .as_ref()
        .filter(|outcome| outcome.run == managed.target.run_digest);
    let (observed, values, found) = observation(evaluation.as_deref(), outcome, &seen);
    let has_outcome =
        evaluation.is_none() && outcome.is_some_and(|outcome| outcome.health.state.is_outcome());
    let mut health = health(ctx, progress, &managed.flapping, observed);
    if let Some(failure) = &managed.stuck_pods.failure {
        health.message = format!("{}; {failure}", health.message);
    }
    let applied = applied_condition(progress, is_applied, &health);
    let mut conditions = vec![applied, available];
    conditions.extend(find_condition(found, condition::FEEDBACK_SYNCED).cloned());
    // A rule's result for an object from an earlier generation must not count for this generation.
    for rule in ctx.desired.settings(&managed.target).condition_rules {
        conditions.extend(match find_condition(found, &rule.condition) {
            _ if !is_applied => Some(unevaluated(rule)),
            Some(evaluated) => Some(evaluated.clone()),
            None if evaluation.is_some() => None,
            None if has_outcome && rule.condition == condition::COMPLETE => Some(Condition::new(
                condition::COMPLETE,
                true,
                "ConditionRuleEvaluated",
                "Manifest is Complete",
            )),
            None => Some(unevaluated(rule)),
        });
    }
    conditions.extend(adopted(&entry));
    let images = evaluation.as_ref().and_then(|it| it.images.clone());
    if evaluation.is_some_and(|evaluation| evaluation.summary.suspended) {
        conditions.push(Condition::new(
            condition::SUSPENDED,
            true,
            "SuspendedByAnnotation",
            format!("The live object has the annotation {SUSPEND_ANNOTATION}"),
        ));
    }
    Some(ManifestStatus {
        conditions,
        status_feedback: StatusFeedback { values },
        images,
        health,
        ..Default::default()
    })
}

/// The object's health, feedback and conditions: from the live object, or else from its recorded
/// outcome.
fn observation<'a>(
    evaluation: Option<&'a Evaluation>,
    outcome: Option<&'a RunOutcome>,
    seen: &CacheEntry,
) -> (Health, Vec<FeedbackValue>, &'a [Condition]) {
    match (evaluation, outcome, seen) {
        (Some(evaluation), _, _) => (
            evaluation.assessment.health.clone(),
            evaluation.assessment.feedback.clone(),
            &evaluation.assessment.conditions[..],
        ),
        (None, Some(outcome), _) => (
            outcome.health.clone(),
            outcome.feedback.clone(),
            &outcome.conditions[..],
        ),
        (None, None, CacheEntry::Refused(cause)) => {
            (Health::no_probe_result(cause), Vec::new(), &[][..])
        }
        (None, None, _) => (
            Health::no_probe_result("the object does not exist"),
            Vec::new(),
            &[][..],
        ),
    }
}

fn availability(seen: &CacheEntry) -> Option<Condition> {
    Some(match seen {
        CacheEntry::NotListed => return None,
        CacheEntry::Absent { .. } => missing(),
        CacheEntry::Refused(cause) => Condition::new(
            condition::AVAILABLE,
            ConditionStatus::Unknown,
            "FetchingResourceFailed",
            cause,
        ),
        CacheEntry::Present(_) => Condition::new(
            condition::AVAILABLE,
            true,
            "ResourceAvailable",
            "Resource is available",
        ),
    })
}

fn applied_condition(progress: &ApplyProgress, is_applied: bool, health: &Health) -> Condition {
    match progress {
        ApplyProgress::Failed(failure) => not_applied(failure).0,
        _ if is_applied => Condition::new(
            condition::APPLIED,
            true,
            "AppliedManifestComplete",
            "Apply manifest complete",
        ),
        _ => Condition::new(condition::APPLIED, false, &health.reason, &health.message),
    }
}

/// The manifest's health. The probe's result, `observed`, counts only when the object is as the
/// work wants it.
fn health(
    ctx: &ReconcileContext,
    progress: &ApplyProgress,
    flapping: &FlapDetector,
    observed: Health,
) -> Health {
    let flapping_ends = flapping.lasts_until(Instant::now());
    ctx.requeue_at(flapping_ends);
    match progress {
        ApplyProgress::Failed(failure) => not_applied(failure).1,
        ApplyProgress::Terminating => Health::new(
            HealthState::Progressing,
            "Terminating",
            "the object is being deleted, and will be created again",
        ),
        ApplyProgress::WaitingForHooks => waiting_for_hooks(),
        ApplyProgress::WaitingForWave(wave) => wave.waiting(),
        ApplyProgress::WritesSuspended if observed.state == HealthState::Degraded => observed,
        ApplyProgress::WritesSuspended => Health::new(
            HealthState::Suspended,
            "WritesSuspended",
            "the object differs from its manifest, and writes to it are suspended",
        ),
        ApplyProgress::Settled if flapping_ends.is_some() => {
            let cause = match &flapping.conflicting_manager {
                Some(conflicting_manager) => {
                    format!("the field manager {conflicting_manager:?} keeps reverting it")
                }
                None => "something keeps deleting it".into(),
            };
            Health::new(
                HealthState::Degraded,
                "Contested",
                format!("{cause}; repairs are slowed down"),
            )
        }
        ApplyProgress::Unobserved | ApplyProgress::Settled | ApplyProgress::Finished => observed,
    }
}

fn adopted(entry: &ObjectEntry) -> Option<Condition> {
    let message = match entry.adopted_from.as_deref()? {
        [] => "Adopted an object that already existed".to_owned(),
        managers => format!(
            "Adopted an object that already existed, managed by {}",
            managers.join(", ")
        ),
    };
    Some(Condition::new(
        condition::ADOPTED,
        true,
        "ExistingObject",
        message,
    ))
}
