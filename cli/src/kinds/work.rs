//! How the commands validate, merge and show a ManifestWork.

use roadstead_model::{
    api::{
        health::{Health, HealthState, unknown},
        replica_set,
        work::{self, FieldValue, ManifestStatus, ManifestWork, WorkSpec, WorkStatus, condition},
    },
    kubernetes::{
        manifest::{Identity, items},
        meta::{Condition, find_condition},
        validation::ValidationResult,
    },
};
use serde_json::Value;

use super::{CommonStatus, HealthPart, KindHandler, conditions, parts_table, validate_as, without};
use crate::output::{Cell, Table, Text};
use crate::typed;

pub(super) struct Work;

impl KindHandler for Work {
    fn aliases(&self) -> &'static [&'static str] {
        &["work", "works"]
    }

    fn validate(&self, object: &Value) -> Option<ValidationResult> {
        let check = |work: &ManifestWork| {
            roadstead_model::work_validation::validate(&work.metadata, &work.spec)
        };
        Some(validate_as(object, work::API_VERSION, check))
    }

    /// A pipeline that applies during an incident must not resume the work, and the file that a
    /// work was imported from must not run its finished Jobs again.
    fn carry_over(&self, live: &Value, spec: &mut Value) -> anyhow::Result<()> {
        let written = &spec["roadstead"];
        // Values of the wrong type are left for the hub to reject.
        if !matches!(written, Value::Object(_) | Value::Null)
            || !matches!(written["objects"], Value::Array(_) | Value::Null)
        {
            return Ok(());
        }
        let settings = typed::spec::<WorkSpec>(live)?.roadstead;
        let keep_suspended = settings.suspend && written["suspend"].is_null();
        let mut configs = items(&written["objects"]).to_vec();
        let before = configs.len();
        let stored = items(&live["spec"]["roadstead"]["objects"]);
        for (config, stored) in settings.objects.iter().zip(stored) {
            let Some(run) = &config.finished else {
                continue;
            };
            let (identifier, finished) = (&stored["resourceIdentifier"], &stored["finished"]);
            let is_stated = configs.iter().any(|stated| {
                stated["resourceIdentifier"] == *identifier && !stated["finished"].is_null()
            });
            let still_applies = || {
                items(&spec["workload"]["manifests"])
                    .iter()
                    .any(|manifest| {
                        Identity::of(manifest).name == config.resource_identifier.name
                            && run.run_digest == work::run_digest(manifest)
                    })
            };
            if !is_stated && still_applies() {
                configs.push(
                    serde_json::json!({"resourceIdentifier": identifier, "finished": finished}),
                );
            }
        }
        if configs.len() > before {
            spec["roadstead"]["objects"] = configs.into();
        }
        if keep_suspended {
            spec["roadstead"]["suspend"] = true.into();
        }
        Ok(())
    }

    fn apply_warnings(&self, object: &Value) -> anyhow::Result<Vec<String>> {
        let metadata = typed::metadata(object)?;
        let (namespace, name) = (&metadata.namespace, &metadata.name);
        let mut apply_warnings = Vec::new();
        if is_suspended(object)? {
            apply_warnings.push(format!(
                "is suspended: nothing changes on the cluster until \
                 `roadstead resume {name} --cluster {namespace}`"
            ));
        }
        if is_held(object)? {
            apply_warnings.push(format!(
                "is held: see `roadstead reclaim --cluster {namespace}`"
            ));
        }
        if let Some(set) = metadata.labels.get(replica_set::label::SET) {
            apply_warnings.push(format!(
                "belongs to the replica set {set}, which keeps it equal to its template"
            ));
        }
        Ok(apply_warnings)
    }

    fn health(&self, object: &Value) -> anyhow::Result<Option<Health>> {
        // A new work has no status yet.
        let health = typed::status::<CommonStatus>(object)?
            .health
            .unwrap_or_default();
        let generation = typed::metadata(object)?.generation;
        Ok(Some(if health.observed_generation == generation {
            health
        } else {
            Health {
                observed_generation: generation,
                ..Health::new(
                    HealthState::Unknown,
                    unknown::NOT_APPLIED,
                    "no report on this generation yet",
                )
            }
        }))
    }

    /// Until the agent has reported, the spec tells which objects there are.
    fn parts(&self, object: &Value) -> anyhow::Result<Vec<HealthPart>> {
        let reported = entries(object)?;
        if reported.is_empty() {
            let waiting = Health::new(HealthState::Unknown, unknown::NOT_APPLIED, "");
            let manifests = typed::spec::<WorkSpec>(object)?.workload.manifests;
            let identities = manifests.iter().map(|it| it.identity());
            return Ok(identities
                .map(|it| HealthPart::new(it, waiting.clone()))
                .collect());
        }
        let part =
            |entry: ManifestStatus| HealthPart::new(entry.resource_meta.identity(), entry.health);
        Ok(reported.into_iter().map(part).collect())
    }

    /// Leaves out the manifests themselves, which may be Secrets.
    fn describe(&self, object: &Value, text: &mut Text) -> anyhow::Result<()> {
        text.section("Objects", &parts_table(&self.parts(object)?));
        let mut feedback = Table::new(["object", "name", "value"]);
        let mut notable = Table::new(["object", "type", "status", "reason", "message"]);
        for entry in entries(object)? {
            let label = || Cell::from(entry.resource_meta.identity().to_string());
            for value in &entry.status_feedback.values {
                feedback.row([
                    label(),
                    value.name.as_str().into(),
                    show(&value.field_value).into(),
                ]);
            }
            for found in entry.conditions.iter().filter(|found| is_notable(found)) {
                notable.row([
                    label(),
                    found.r#type.as_str().into(),
                    format!("{:?}", found.status).into(),
                    Cell::or_dash(&found.reason),
                    found.message.as_str().into(),
                ]);
            }
        }
        text.section("Object conditions", &notable);
        text.section("Feedback", &feedback);
        text.yaml_section("Settings", &without(&object["spec"], &["workload"]))
    }
}

pub fn is_suspended(work: &Value) -> anyhow::Result<bool> {
    Ok(typed::spec::<WorkSpec>(work)?.roadstead.suspend)
}

fn is_held(work: &Value) -> anyhow::Result<bool> {
    Ok(find_condition(&conditions(work)?, condition::HELD).is_some_and(Condition::is_true))
}

fn entries(work: &Value) -> anyhow::Result<Vec<ManifestStatus>> {
    Ok(typed::status::<WorkStatus>(work)?.resource_status.manifests)
}

/// Every object has the same three conditions, which are worth a line only when they fail.
fn is_notable(found: &Condition) -> bool {
    let routine = [
        condition::APPLIED,
        condition::AVAILABLE,
        condition::FEEDBACK_SYNCED,
    ];
    !(found.is_true() && routine.contains(&found.r#type.as_str()))
}

fn show(value: &FieldValue) -> String {
    match value {
        FieldValue::Integer { integer } => integer.to_string(),
        FieldValue::Boolean { boolean } => boolean.to_string(),
        FieldValue::String { string: text } | FieldValue::JsonRaw { json_raw: text } => {
            text.clone()
        }
    }
}
