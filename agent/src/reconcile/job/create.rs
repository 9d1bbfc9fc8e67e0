//! Creates a job's objects: all or none, at most once, and never in place of an existing object.

use roadstead_model::api::{
    batch::{JobRun, reason, train_job},
    data,
    health::{Health, HealthState},
};
use serde_json::Value;

use super::{demand, job_of, preflight};
use crate::{
    kubernetes::{ApiError, Verb},
    ledger::{ObjectOwner, RunOutcome},
    reconcile::{
        apply::{
            managed_object::{ApplyProgress, ManagedObject},
            resolve::{ManifestState, ResolveError},
        },
        context::ReconcileContext,
        decide,
        desired::Target,
        failure::{ReconcileError, WriteError},
        object::metadata::{is_terminating, uid_of},
        write_gate::WriteGate,
    },
};

/// Objects that make no pods are created first. The others are tried in a dry run, so that the
/// refusal of one does not leave another running.
pub async fn converge(
    ctx: &ReconcileContext<'_>,
    job: &JobRun,
    manifest_states: &mut [ManifestState],
    gate: &WriteGate,
    blocker: Option<String>,
) {
    let unresolved = manifest_states
        .iter()
        .find_map(|manifest_state| match manifest_state {
            ManifestState::Resolved(_) => None,
            ManifestState::Unresolved(unresolved) => Some(match &unresolved.problem {
                ResolveError::Invalid(why) => why.clone(),
                ResolveError::NoKind(failure) => failure.message.clone(),
                ResolveError::NotTried | ResolveError::AwaitingCrd => {
                    "a kind is not served yet".into()
                }
            }),
        });
    let mut blocker = unresolved
        .map(|why| format!("not created, because {why}"))
        .or(blocker);
    let mut all: Vec<_> = manifest_states
        .iter_mut()
        .filter_map(ManifestState::managed)
        .collect();
    all.sort_by_key(|managed| ctx.desired.rank(managed.target.ordinal));
    if job.awaits_capacity {
        let own = all.extract_if(.., |it| !job.asks_for_capacity(it.target.ordinal));
        for managed in Vec::from_iter(own) {
            Box::pin(managed.converge(ctx, &WriteGate::Suspended)).await;
        }
    }
    let (mut active, passive): (Vec<_>, Vec<_>) = all.into_iter().partition(|managed| {
        job.part(managed.target.ordinal).is_some() || job.request == Some(managed.target.ordinal)
    });
    create_in_order(ctx, passive, gate, &mut blocker).await;
    let is_new = |managed: &ManagedObject| ctx.entry(&managed.target.id).uid.is_none();
    if blocker.is_none()
        && *gate == WriteGate::Open
        && active.iter().filter(|it| is_new(it)).count() > 1
    {
        for position in 0..active.len() {
            if is_new(active[position]) && !passes_dry_run(ctx, active[position]).await {
                blocker = Some(blocked_by(ctx, active.remove(position)));
                break;
            }
        }
    }
    create_in_order(ctx, active, gate, &mut blocker).await;
}

async fn create_in_order(
    ctx: &ReconcileContext<'_>,
    objects: Vec<&mut ManagedObject>,
    gate: &WriteGate,
    blocker: &mut Option<String>,
) {
    for managed in objects {
        let blocked = blocker.as_ref().filter(|_| *gate == WriteGate::Open);
        let blocked = blocked.map(|why| WriteGate::Blocked(ReconcileError::new(why)));
        Box::pin(managed.converge(ctx, blocked.as_ref().unwrap_or(gate))).await;
        if blocker.is_none() && ctx.entry(&managed.target.id).uid.is_none() {
            *blocker = Some(blocked_by(ctx, managed));
        }
    }
}

fn blocked_by(ctx: &ReconcileContext, managed: &ManagedObject) -> String {
    let id = &managed.target.id;
    match (ctx.entry(id).outcome, &managed.progress) {
        (Some(outcome), _) => format!(
            "not created, because {id} was not created: {}",
            outcome.health.message
        ),
        (None, ApplyProgress::Failed(failure)) => format!(
            "not created, because {id} was not created: {}",
            failure.message
        ),
        _ => format!("waiting for {id} to be created"),
    }
}

/// Returns whether the cluster would create the object.
async fn passes_dry_run(ctx: &ReconcileContext<'_>, managed: &mut ManagedObject) -> bool {
    let is_refused = |target: &Target| ctx.entry(&target.id).outcome.is_some();
    if !is_refused(&managed.target) {
        if !managed.retry.is_due() {
            ctx.requeue_at(managed.retry.at);
            return false;
        }
        let _memory = managed.reserve_memory(ctx).await;
        if let Err(write_error) = get_or_create(ctx, &managed.target, true).await {
            managed.record_result(ctx, Err(write_error));
            return false;
        }
    }
    if is_refused(&managed.target) {
        managed.record_result(ctx, Ok(ApplyProgress::Finished));
    }
    !is_refused(&managed.target)
}

/// Returns the object, after creating it if it has never existed. With `None`, the recorded outcome
/// says why it never will exist, unless this was a dry run or the job is stopped.
pub async fn get_or_create(
    ctx: &ReconcileContext<'_>,
    target: &Target,
    dry_run: bool,
) -> Result<Option<Value>, WriteError> {
    let _lock = ctx.shared.locks.lock_to_write(&target.id).await;
    if ctx.is_superseded() {
        return Err(WriteError::Superseded);
    }
    let entry = ctx.entry(&target.id);
    let keep = |object: Value| {
        ctx.update_entry(&target.id, |entry| entry.uid = Some(uid_of(&object).into()));
        Ok(Some(object))
    };
    let (reason, message) = if entry.uid.is_some() {
        (
            reason::VANISHED,
            "it was deleted before the job was seen to end, and is not created again".into(),
        )
    } else if job_of(ctx.desired).is_some_and(|job| job.stop) {
        (reason::SUSPENDED, String::new())
    } else if let Err(why) = ctx.check_executor_may("delete", &target.id).await {
        if why.unanswered {
            return Err(why.into());
        }
        (reason::REFUSED, why.message)
    } else if let Some(job) = job_of(ctx.desired)
        && let Some(why) = Box::pin(preflight::missing_dependency(ctx, job)).await?
    {
        (reason::MISSING_DEPENDENCY, why)
    } else if Box::pin(drops_flavors(ctx, target)).await? {
        let why = "the cluster's Kubeflow Trainer has no runtimePatches, so the pods cannot be sent to their flavor's nodes; upgrade it";
        (reason::REFUSED, why.into())
    } else {
        let body = Box::pin(body_with_gate(ctx, target)).await?;
        match create(ctx, target, &body, dry_run).await {
            Ok(_) if dry_run => return Ok(None),
            Ok(object) => return keep(object),
            Err(error) if error.is_conflict() => (
                reason::NAME_TAKEN,
                "the name is taken by an object that is not this job's".into(),
            ),
            Err(error) if is_refusal(&error) => (
                reason::REFUSED,
                ReconcileError::of_call(&target.id, &error).message,
            ),
            Err(error) => return Err(ReconcileError::of_call(&target.id, &error).into()),
        }
    };
    // An earlier create may have succeeded although its response was lost. A quota then refuses the
    // next one before the name is checked.
    match ctx
        .send_as_agent(&target.id, &target.version, Verb::Get)
        .await
    {
        Ok(reply) => {
            let is_first = entry
                .uid
                .as_ref()
                .is_none_or(|uid| uid == uid_of(&reply.object));
            if is_first && decide::is_ours(&entry, &reply.object, ctx.agent()) {
                return keep(reply.object);
            }
            // A job that is submitted again reuses the PersistentVolumeClaim that its earlier run
            // left.
            let is_kept_data = data::is_data(&target.id.group, &target.kind)
                && (ctx.shared.kept).contains(&target.id, uid_of(&reply.object));
            if is_first && is_kept_data && ctx.other_owners(&target.id).is_empty() {
                ctx.shared.kept.remove(&target.id, uid_of(&reply.object));
                return keep(reply.object);
            }
            if reason == reason::NAME_TAKEN && is_shared_config(ctx, target, &reply.object) {
                return keep(reply.object);
            }
        }
        Err(error) if !is_refusal(&error) || (entry.uid.is_some() && !error.is_not_found()) => {
            return Err(ReconcileError::of_call(&target.id, &error).into());
        }
        // The conflict was with a write to the namespace's quota, or the other object has just
        // gone.
        Err(_) if reason == reason::NAME_TAKEN => {
            return Err(ReconcileError::new("its creation met a conflict").into());
        }
        Err(_) => {}
    }
    // It is created when the job resumes.
    if reason == reason::SUSPENDED {
        return Ok(None);
    }
    let outcome = RunOutcome {
        run: target.run_digest.clone(),
        health: Health::new(HealthState::Failed, reason, message),
        feedback: Vec::new(),
        conditions: Vec::new(),
    };
    ctx.update_entry(&target.id, |entry| entry.outcome = Some(outcome));
    ctx.store().await?;
    Ok(None)
}

/// The hub has put the scheduling gate in every pod template. A TrainJob's are in its runtime.
async fn body_with_gate(
    ctx: &ReconcileContext<'_>,
    target: &Target,
) -> Result<Value, ReconcileError> {
    let mut body = ctx.desired.body(target, ctx.agent());
    let may_read_runtime = !ctx.shared.settings.is_namespace_scoped()
        || body["spec"]["runtimeRef"]["kind"] == "TrainingRuntime";
    if let Some(job) = job_of(ctx.desired).filter(|job| job.gate.is_some())
        && train_job::is_train_job(&body)
        && may_read_runtime
    {
        let runtime = demand::runtime_of(ctx, job, &body).await;
        train_job::add_gate(&mut body, &runtime.map_err(ReconcileError::new)?, &job.id);
    }
    Ok(body)
}

/// Whether the cluster would prune the patch that sends a TrainJob to its flavors' nodes.
async fn drops_flavors(ctx: &ReconcileContext<'_>, target: &Target) -> Result<bool, WriteError> {
    if target.id.group != train_job::GROUP {
        return Ok(false);
    }
    let body = ctx.desired.body(target, ctx.agent());
    if !train_job::has_flavors(&body) {
        return Ok(false);
    }
    match create(ctx, target, &body, true).await {
        Ok(object) => Ok(!train_job::has_flavors(&object)),
        // The real call gets the same refusal, and reports it.
        Err(error) if is_refusal(&error) => Ok(false),
        Err(error) => Err(ReconcileError::of_call(&target.id, &error).into()),
    }
}

/// Whether `live` is a ConfigMap or Secret that another job has created with the same content. The
/// jobs then share it, and the last of them deletes it.
fn is_shared_config(ctx: &ReconcileContext, target: &Target, live: &Value) -> bool {
    let is_its_job = |owner: &ObjectOwner| {
        owner.entry.exclusive && owner.entry.uid.as_deref() == Some(uid_of(live))
    };
    let has_same_content = || {
        let body = ctx.desired.body(target, ctx.agent());
        let entries = |value: &Value| value.as_object().filter(|it| !it.is_empty()).cloned();
        ["data", "binaryData"]
            .iter()
            .all(|field| entries(&body[field]) == entries(&live[field]))
            && (body["type"].is_null() || body["type"] == live["type"])
    };
    target.id.group.is_empty()
        && matches!(&*target.kind, "ConfigMap" | "Secret")
        && !is_terminating(live)
        && ctx.other_owners(&target.id).iter().any(is_its_job)
        && has_same_content()
}

/// Whether the cluster has definitely refused the call. After any other error the call may have
/// taken effect, or may succeed next time.
pub fn is_refusal(error: &ApiError) -> bool {
    error
        .code()
        .is_some_and(|code| code < 500 && ![401, 408, 429].contains(&code))
}

async fn create(
    ctx: &ReconcileContext<'_>,
    target: &Target,
    body: &Value,
    dry_run: bool,
) -> Result<Value, ApiError> {
    let verb = Verb::Create {
        body,
        manager: &target.manager,
        dry_run,
    };
    let mut answer = ctx.send_as_work(&target.id, &target.version, verb).await;
    if answer.as_ref().is_err_and(ApiError::is_not_found)
        && ctx.desired.namespace_to_create().is_some()
    {
        ctx.create_namespace().await?;
        answer = ctx.send_as_work(&target.id, &target.version, verb).await;
    }
    Ok(answer?.object)
}
