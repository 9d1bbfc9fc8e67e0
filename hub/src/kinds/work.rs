//! The ManifestWork kind. The `agents` module delivers works, and stores their agents' reports as
//! the status.

use jiff::{SignedDuration, Timestamp};
use roadstead_model::{
    api::replica_set::label,
    api::work::{
        self, CLEANUP_FINALIZER, DeleteOption, ManifestWork, WorkSpec, WorkStatus, condition,
    },
    canonical,
    health::work_status::{self, Reachability},
    kubernetes::{
        meta::{ConditionStatus, find_condition, is_default},
        outline::ManifestsPath,
        raw_manifest::RawManifest,
    },
    planners::rollout::RuleResults,
};
use serde_json::Value;

use super::{
    AccessRule, AddedField, Admission, BelongsTo, Column, Deletion, Field, Handler, Kind, Names,
    Propagation, Protection, Row, STATE_FIELD, Subresource, replica_set_copy, row::or_empty,
    unreadable,
};
use crate::store::{
    CLUSTERS, Cache, Error, HELD, HistoryVerdict, Key, Record, Summary, WORKS, WorkSummary, Write,
};

/// A warning is an HTTP header, and must stay short.
const MAX_OBJECTS_IN_WARNING: usize = 20;

pub struct Works;

impl Kind for Works {
    type Spec = WorkSpec;
    type Status = WorkStatus;
    type CachedSpec = WorkSpec;
    type CachedStatus = WorkStatus;

    const NAMES: Names = Names {
        group: work::GROUP,
        version: "v1",
        kind: "ManifestWork",
        resource: WORKS,
        short_names: &["mw"],
        namespaced: true,
        description: "Objects to keep on the cluster that the namespace names, and their health.",
    };

    const ACCESS: AccessRule = AccessRule::editable(BelongsTo::ClusterInNamespace);

    const SUBRESOURCES: &[Subresource] = &[
        Subresource::preview(Handler::PreviewWork),
        Subresource::log(|work, _, _| Ok(Some(work.clone()))),
        Subresource::warnings(|work, _, _| Ok(Some(work.clone()))),
        Subresource::HISTORY,
    ];

    /// The agent is told nothing, so the works' objects keep running.
    const REMOVED_WITH: Option<&str> = Some(CLUSTERS);

    const ADDED_FIELDS: &[AddedField] = &[
        AddedField::new("spec.roadstead.deleteData", 2),
        AddedField::new("spec.roadstead.job.awaitsCapacity", 2),
        AddedField::new("spec.roadstead.job.gate", 2),
        AddedField::new("spec.roadstead.objects[].probe.renewedWithinSeconds", 2),
    ];

    const COLUMNS: &[Column] = &[
        Column::new("Health", state),
        Column::new("Reason", reason),
        Column::new("Applied", |row| current(row, |summary| summary.applied)),
        Column::new("Available", |row| current(row, |summary| summary.available)),
        // `roadstead health` reads these by name, so that it need not fetch a fleet's manifests.
        Column::wide("Suspended", |row| {
            row.show_spec::<Self>(|spec| or_empty(spec.roadstead.suspend.then_some(true)))
        }),
        Column::wide("Since", |row| {
            let since = row.work_health().since;
            since.map(|time| time.to_string()).unwrap_or_default()
        }),
        Column::wide("Message", |row| row.work_health().message),
    ];

    const FIELDS: &[Field] = &[
        Field::new(STATE_FIELD, state),
        Field::new("status.health.reason", reason),
    ];

    const MANIFESTS: ManifestsPath = Some(&["spec", "workload", "manifests"]);

    fn manifests_mut(spec: &mut WorkSpec) -> Option<&mut Vec<RawManifest>> {
        Some(&mut spec.workload.manifests)
    }

    fn admit(&self, admission: &mut Admission<Self>) {
        let ManifestWork { metadata, spec, .. } = admission.object;
        let found = roadstead_model::work_validation::validate(metadata, spec);
        admission.findings.errors.extend(found.errors);
        admission.findings.warnings.extend(found.warnings);
        let cluster = &metadata.namespace;
        if admission.store.view().reachability(cluster) == Reachability::NotJoined {
            let detail = format!("no cluster named {cluster:?} has joined; the work waits for it");
            admission.findings.warnings.push(detail);
        }
    }

    /// Only the time to live and the suspension. Most works have neither, and keep null.
    fn cached_spec(spec: &WorkSpec) -> Value {
        let option = spec.delete_option.as_ref();
        let ttl = option.and_then(|option| option.ttl_seconds_after_finished);
        let mut kept = WorkSpec {
            delete_option: ttl.map(|ttl| DeleteOption {
                ttl_seconds_after_finished: Some(ttl),
                ..DeleteOption::default()
            }),
            ..WorkSpec::default()
        };
        kept.roadstead.suspend = spec.roadstead.suspend;
        if is_default(&kept) {
            return Value::Null;
        }
        let mut cached_spec = canonical::to_value(&kept);
        if let Some(fields) = cached_spec.as_object_mut() {
            fields.remove("workload");
        }
        cached_spec
    }

    fn summarize(status: &WorkStatus) -> Summary {
        let find = |name| find_condition(&status.conditions, name);
        let status_of = |name| find(name).map(|found| found.status).unwrap_or_default();
        let complete = find(condition::COMPLETE).filter(|found| found.is_true());
        Summary::Work(WorkSummary {
            health: status.health.clone().into(),
            applied: status_of(condition::APPLIED),
            available: status_of(condition::AVAILABLE),
            rules: Some(RuleResults::of(status))
                .filter(|rules| !is_default(rules))
                .map(Box::new),
            complete_since: complete.and_then(|found| found.last_transition_time),
            has_recovery_facts: !status.recovery.is_empty(),
            fingerprint: None,
        })
    }

    fn verdict(status: &WorkStatus, _: Option<&Record>) -> Option<HistoryVerdict> {
        let health = &status.health;
        let (reason, message) = match health.observed_generation {
            0 => (
                roadstead_model::api::health::unknown::NOT_APPLIED,
                "Waiting for a new report",
            ),
            _ => (&*health.reason, &*health.message),
        };
        Some(HistoryVerdict::new(
            health.observed_generation,
            health.state,
            reason,
            message,
        ))
    }

    fn publish(stored: WorkStatus, row: &Row) -> WorkStatus {
        work_status::publish(stored, &row.record.publish_context(row.reachability))
    }

    fn expiry(work: &Record) -> Option<Timestamp> {
        let (meta, summary) = (work.meta(), work.work_summary()?);
        let completed = summary.complete_since?;
        // A replica set would only create its work again.
        if meta.labels.contains_key(label::SET)
            || summary.health.observed_generation != meta.generation
            || work.private(HELD).is_some()
        {
            return None;
        }
        let spec = unreadable::or_report(work, work.read_spec::<Self>())?;
        let seconds = spec.delete_option?.ttl_seconds_after_finished?;
        completed
            .checked_add(SignedDuration::from_secs(seconds.max(0)))
            .ok()
    }

    fn protection(key: &Key, cache: &Cache) -> Result<Option<Protection>, Error> {
        Ok(super::freeze::protection(&key.namespace, cache))
    }

    fn user_deletion_refusal(work: &Record, cache: &Cache) -> Result<Option<String>, Error> {
        replica_set_copy::deletion_refusal(work, cache)
    }

    fn deletion(
        record: &Record,
        propagation: Propagation,
        cache: &Cache,
    ) -> Result<Deletion, Error> {
        let mut deletion = Deletion::default();
        let key = Key::new(CLUSTERS, "", &record.key().namespace);
        match cache.at(&key) {
            // A user who asks for this expects the objects to keep running, and they would not.
            _ if propagation == Propagation::Orphan => {
                deletion.refusal = Some(
                    "--cascade=orphan does not reach a work's objects; to leave them running, set \
                     spec.deleteOption.propagationPolicy to Orphan and then delete the work"
                        .into(),
                );
            }
            None => deletion.preconditions.push(Write::check_absent(key)),
            Some(cluster) if cluster.reachability_stamp.reachability == Reachability::NotJoined => {
                deletion.preconditions.push(Write::check(cluster));
            }
            Some(_) => deletion.finalizer = Some(CLEANUP_FINALIZER),
        }
        Ok(deletion)
    }

    fn admit_finalizer_removal(admission: &mut Admission<Self>, removed: &[&str]) {
        if !removed.contains(&CLEANUP_FINALIZER) {
            return;
        }
        let work = admission.object;
        let manifests = &work.spec.workload.manifests;
        let named = manifests.iter().take(MAX_OBJECTS_IN_WARNING);
        let mut objects: Vec<_> = named
            .map(|manifest| manifest.identity().to_string())
            .collect();
        if manifests.len() > objects.len() {
            objects.push(format!("and {} more", manifests.len() - objects.len()));
        }
        admission.findings.warnings.push(format!(
            "the agent has not confirmed the removal, so these may remain on cluster {}: {}",
            work.metadata.namespace,
            objects.join(", ")
        ));
    }
}

fn state(row: &Row) -> String {
    row.record.work_state(row.reachability).to_string()
}

fn reason(row: &Row) -> String {
    row.work_health().reason
}

/// A condition's status, if the last report was of the current generation.
fn current(row: &Row, condition: fn(&WorkSummary) -> ConditionStatus) -> String {
    let generation = row.record.meta().generation;
    let summary = row.record.work_summary();
    let summary = summary.filter(|summary| summary.health.observed_generation == generation);
    format!("{:?}", summary.map(condition).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_cached_spec_keeps_its_stored_form() {
        let cached = |spec| Works::cached_spec(&serde_json::from_value(spec).unwrap());
        let orphan = json!({"deleteOption": {"propagationPolicy": "Orphan"}});
        assert_eq!(cached(orphan), Value::Null);
        for kept in [
            json!({"deleteOption": {"ttlSecondsAfterFinished": 0}}),
            json!({"roadstead": {"suspend": true}}),
        ] {
            let mut spec = kept.clone();
            spec["workload"] = json!({"manifests": [{"kind": "ConfigMap"}]});
            assert_eq!(cached(spec), kept);
        }
    }
}
