//! Rebuilds a work's record from the hub's copy of its last status, when the ledger is missing or
//! behind. The engine calls it for each delivery, and the reconciler for each report.
//!
//! Each report carries the few facts that cannot be read back from the cluster: what has run, what
//! must outlive the work, and what it has yet to remove. The hub stores them without reading them,
//! and sends them back.

use std::collections::HashSet;

use roadstead_model::{
    api::{
        agent::Delivery,
        health::Health,
        work::{self, ManifestStatus, ResourceIdentifier, ResourceMeta, StrategyType, WorkStatus},
    },
    canonical,
    kubernetes::{
        helm::{HookPhase, Operation},
        meta::is_default,
    },
    limits,
};
use serde::{Deserialize, Serialize};

use super::{context::ReconcileContext, desired::DesiredWork, failure::ReconcileError, hooks};
use crate::ledger::{
    HookLog, LastWrite, LedgerState, ObjectEntry, PastRuns, Record, RunOutcome, is_container,
};
use roadstead_expr::text;

/// Keeps the facts of the largest work within the limit of a status.
const MAX_MESSAGE_BYTES: usize = 96;
const MAX_FACTS_BYTES: usize = limits::MAX_WORK_STATUS_BYTES * 3 / 4;

/// A stored format, since hubs and their backups hold it: fields may be added and never changed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct RecoveryFacts {
    generation: i64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    runs: Vec<RunFacts>,
    #[serde(skip_serializing_if = "is_default")]
    hooks: HookLog,
    #[serde(rename = "claims", skip_serializing_if = "Vec::is_empty")]
    entries: Vec<(ResourceIdentifier, ObjectEntry)>,
    #[serde(skip_serializing_if = "is_default")]
    past_runs: PastRuns,
}

/// An object that runs to an end, and has been created.
#[derive(Serialize, Deserialize)]
struct RunFacts {
    id: ResourceIdentifier,
    version: String,
    kind: String,
    uid: Option<String>,
    digest: String,
    outcome: Option<Health>,
}

fn shortened(mut health: Health) -> Health {
    text::truncate(&mut health.message, MAX_MESSAGE_BYTES);
    health
}

impl RunFacts {
    fn of(id: &ResourceIdentifier, entry: &ObjectEntry) -> Option<Self> {
        let ended = entry.outcome.as_ref().map(|outcome| &outcome.run);
        let digest = ended.or(entry.written.as_ref().map(|written| &written.run));
        Some(Self {
            digest: digest?.clone(),
            id: id.clone(),
            version: entry.version.clone(),
            kind: entry.kind.clone(),
            uid: entry.uid.clone(),
            outcome: (entry.outcome.as_ref()).map(|outcome| shortened(outcome.health.clone())),
        })
    }
}

impl RecoveryFacts {
    fn of_record(desired: &DesiredWork, record: &Record) -> Self {
        let manifests = desired.summaries().iter();
        let run_once = manifests.filter(|it| it.runs_once).map(|it| it.identity());
        let run_once: HashSet<_> = run_once.map(|it| (it.kind, it.name)).collect();
        let runs = record.entries.iter().filter(|(id, entry)| {
            entry.exclusive
                || entry.outcome.is_some()
                || run_once.contains(&(&*entry.kind, &*id.name))
        });
        let mut hooks = HookLog::default();
        if !record.hooks.workload.is_empty() {
            hooks = record.hooks.clone();
            for result in hooks.runs.values_mut() {
                *result = result.take().map(shortened);
            }
        }
        // Only the entries that could not be rebuilt from the spec and the live object.
        let entries = record.entries.iter().filter(|(id, entry)| {
            // Without its UID, a Namespace or CRD that another work created would look adopted.
            let is_known_container = entry.uid.is_some() && is_container(id);
            let is_inherited = entry.uid.is_some() && entry.written.is_none();
            entry.keep
                || entry.has_foreign_objects
                || entry.wanted.is_none()
                || is_inherited
                || is_known_container
        });
        let essentials = |entry: &ObjectEntry| ObjectEntry {
            version: entry.version.clone(),
            kind: entry.kind.clone(),
            managers: entry.managers.clone(),
            keep: entry.keep,
            exclusive: entry.exclusive,
            has_foreign_objects: entry.has_foreign_objects,
            uid: entry.uid.clone(),
            ..ObjectEntry::default()
        };
        Self {
            generation: record.generation,
            runs: runs
                .filter_map(|(id, entry)| RunFacts::of(id, entry))
                .collect(),
            hooks,
            past_runs: record.past_runs.clone(),
            entries: entries
                .map(|(id, entry)| (id.clone(), essentials(entry)))
                .collect(),
        }
    }

    /// Derives the facts from a status that has none, as an earlier release stored it. Its outcomes
    /// count only if they are for this exact spec.
    fn of_status(desired: &DesiredWork, status: &WorkStatus) -> Self {
        let generation = desired.version.generation;
        let mut facts = Self::default();
        for manifest_status in &status.resource_status.manifests {
            let (meta, health) = (&manifest_status.resource_meta, &manifest_status.health);
            let has_ended = health.state.is_outcome() && health.observed_generation == generation;
            let manifest = desired.summaries().get(meta.ordinal);
            let Some(manifest) = manifest.filter(|it| has_ended && it.identity().name == meta.name)
            else {
                continue;
            };
            facts.generation = generation;
            if desired.hook(meta.ordinal).is_some() {
                facts.hooks.workload = desired.manifests.digest().into();
                (facts.hooks.installed, facts.hooks.upgrade) = (true, true);
                for phase in [HookPhase::Before, HookPhase::After] {
                    let key = hooks::key(Operation::Upgrade, phase, meta.ordinal);
                    facts.hooks.runs.insert(key, Some(health.clone()));
                }
            }
            if manifest.runs_once {
                facts.runs.push(RunFacts {
                    id: id_of(meta),
                    version: meta.version.clone(),
                    kind: meta.kind.clone(),
                    uid: None,
                    digest: work::run_digest(&desired.manifests.parse(meta.ordinal)),
                    outcome: Some(health.clone()),
                });
            }
        }
        facts
    }
}

fn id_of(meta: &ResourceMeta) -> ResourceIdentifier {
    ResourceIdentifier {
        group: meta.group.clone(),
        resource: meta.resource.clone(),
        namespace: meta.namespace.clone(),
        name: meta.name.clone(),
    }
}

/// For [`WorkStatus::recovery`]. Empty for most works.
pub fn facts_for_hub(ctx: &ReconcileContext) -> String {
    let facts = ctx.shared.ledger.read(|state| {
        let record = state.record(ctx.desired.work())?;
        Some(RecoveryFacts::of_record(ctx.desired, record))
    });
    let has_any = |it: &RecoveryFacts| {
        !it.runs.is_empty()
            || !it.entries.is_empty()
            || !is_default(&it.hooks)
            || !is_default(&it.past_runs)
    };
    let Some(mut facts) = facts.filter(has_any) else {
        return String::new();
    };
    loop {
        let json = canonical::to_value(&facts).to_string();
        if json.len() <= MAX_FACTS_BYTES || facts.entries.is_empty() {
            return json;
        }
        // Entries for objects that must be kept matter more than those for objects that must be
        // deleted.
        facts.entries.sort_by_key(|(_, entry)| !entry.keep);
        facts.entries.truncate(facts.entries.len() / 2);
    }
}

/// Accepts a delivery into the ledger, and adds whatever its last status knows and the ledger does
/// not.
pub fn accept(state: &mut LedgerState, desired: &DesiredWork, delivery: Delivery) {
    let work = desired.work();
    let stored = state
        .record(work)
        .filter(|it| it.uid == desired.version.uid);
    let stored_generation = stored.map_or(0, |record| record.generation);
    state.accept(delivery.header, desired.manifests.spec().clone());
    let Some(status) = delivery.last_status else {
        return;
    };
    let Some(record) = state
        .record(work)
        .filter(|it| it.version() == desired.version)
    else {
        return;
    };
    let facts: RecoveryFacts = match serde_json::from_str(&status.recovery) {
        Ok(facts) => facts,
        Err(_) if status.recovery.is_empty() => RecoveryFacts::of_status(desired, &status),
        Err(_) => {
            tracing::error!(
                work,
                "cannot read what the hub has kept for this work's ledger entry, so only its status is used; a newer agent may have written it"
            );
            RecoveryFacts::of_status(desired, &status)
        }
    };
    let reported = facts.generation.max(status.health.observed_generation);
    let is_behind = stored_generation == 0 || stored_generation < reported;
    let progress = |log: &HookLog| {
        (!log.workload.is_empty()).then(|| {
            let steps = log.runs.len() + log.runs.values().flatten().count();
            (
                log.workload == desired.manifests.digest(),
                steps,
                log.installed,
            )
        })
    };
    let (ours, theirs) = (progress(&record.hooks), progress(&facts.hooks));
    // The ledger is ahead. A hook may have begun a new run since, which the old outcome must not
    // end.
    if !is_behind && (stored_generation > facts.generation || ours > theirs) {
        return;
    }
    if theirs.is_some() && (is_behind || theirs > ours) {
        state.set_hooks(work, &facts.hooks);
    }
    if is_behind {
        state.set_past_runs(work, facts.past_runs);
    }
    let manifest_statuses = &status.resource_status.manifests;
    for (id, theirs) in facts.entries {
        if is_behind || state.entry(work, &id).is_none() {
            state.upsert_entry(work, &id, |entry| {
                let (written, outcome) = (entry.written.take(), entry.outcome.take());
                *entry = ObjectEntry {
                    written,
                    outcome,
                    ..theirs
                };
            });
        }
    }
    if is_behind {
        let objects = manifest_statuses
            .iter()
            .map(|manifest_status| &manifest_status.resource_meta);
        for meta in objects.filter(|meta| !meta.resource.is_empty()) {
            add_entry_if_missing(state, desired, &id_of(meta), &meta.version, &meta.kind);
        }
    }
    for run in facts.runs {
        let id = run.id.clone();
        let mut named = manifest_statuses
            .iter()
            .filter(|it| it.resource_meta.name == id.name);
        let manifest_status = named.find(|it| id_of(&it.resource_meta) == id);
        add_entry_if_missing(state, desired, &id, &run.version, &run.kind);
        state.update_entry(work, &id, |entry| {
            restore_run(entry, run, manifest_status, is_behind)
        });
    }
}

/// Adds an entry unless there is one. Like any entry it proves no ownership: the live object must
/// carry our label and this field manager.
fn add_entry_if_missing(
    state: &mut LedgerState,
    desired: &DesiredWork,
    id: &ResourceIdentifier,
    version: &str,
    kind: &str,
) {
    if state.entry(desired.work(), id).is_some() {
        return;
    }
    let writes = desired.spec.settings_for(id).strategy != StrategyType::ReadOnly;
    state.upsert_entry(desired.work(), id, |entry| {
        (entry.version, entry.kind) = (version.into(), kind.into());
        entry
            .managers
            .extend(writes.then(|| desired.manager_for(id)));
        entry.exclusive = desired.is_exclusive();
    });
}

/// `manifest_status` has what is too large for the facts: the whole message, the feedback and the
/// conditions.
fn restore_run(
    entry: &mut ObjectEntry,
    run: RunFacts,
    manifest_status: Option<&ManifestStatus>,
    is_behind: bool,
) {
    let known = RunFacts::of(&run.id, entry);
    if known.as_ref().is_none_or(|it| it.digest != run.digest) {
        // At the same generation, another run in the ledger is the later one.
        if known.is_some() && !is_behind {
            return;
        }
        (entry.uid, entry.outcome) = (run.uid, None);
        entry.written = Some(LastWrite {
            run: run.digest.clone(),
            ..LastWrite::default()
        });
    } else if is_behind && run.uid.is_some() && run.uid != entry.uid {
        (entry.uid, entry.outcome) = (run.uid, None);
    }
    // The ledger's outcome is replaced only if it is unknown and the hub's is known.
    let adds_something = |health: &Health| {
        let stored = entry.outcome.as_ref();
        stored.is_none_or(|stored| health.state.is_outcome() && !stored.health.state.is_outcome())
    };
    let Some(health) = run.outcome.filter(adds_something) else {
        return;
    };
    let manifest_status = manifest_status.filter(|it| it.health.state == health.state);
    let mut outcome = RunOutcome {
        run: run.digest,
        health,
        feedback: Vec::new(),
        conditions: Vec::new(),
    };
    if let Some(manifest_status) = manifest_status {
        outcome
            .health
            .message
            .clone_from(&manifest_status.health.message);
        outcome
            .feedback
            .clone_from(&manifest_status.status_feedback.values);
        outcome.conditions.clone_from(&manifest_status.conditions);
    }
    entry.outcome = Some(outcome);
}

/// Adds an entry for every manifest of a work that was deleted while the ledger did not have it, so
/// that the removal is confirmed only once each object has been looked for.
///
/// Returns whether it had to.
pub async fn add_entries_for_removal(ctx: &ReconcileContext<'_>) -> Result<bool, ReconcileError> {
    let (desired, shared) = (ctx.desired, ctx.shared);
    let lacks_entries = |state: &LedgerState| {
        state
            .record(desired.work())
            .is_some_and(|it| it.lacks_entries)
    };
    if !shared.ledger.read(lacks_entries) {
        return Ok(false);
    }
    let allowed = &shared.settings.only_namespaces;
    let mut targets = Vec::new();
    for (ordinal, manifest) in desired.summaries().iter().enumerate() {
        let object = manifest.identity();
        if [object.version, object.kind, object.name].contains(&"") {
            continue;
        }
        let found = (shared.discovery).find(object.group, object.version, object.kind, ctx.began);
        let found = found.await.map_err(|error| ReconcileError {
            unanswered: error.is_unanswered(),
            ..ReconcileError::new(format!("cannot look for {object}: {error}"))
        })?;
        let found = found.filter(|it| !it.namespaced || !object.namespace.is_empty());
        targets.extend(found.map(|resource_type| desired.target(ordinal, &resource_type)));
    }
    targets.retain(|it| allowed.is_empty() || allowed.contains(&it.id.namespace));
    shared.ledger.edit(|state| {
        if state
            .record(desired.work())
            .is_some_and(|it| it.version() == desired.version)
        {
            targets
                .iter()
                .for_each(|target| desired.add_entry(state, target));
            desired.review_entries(state, ctx.deletion);
            state.set_lacks_entries(desired.work(), false);
        }
    });
    Ok(true)
}
