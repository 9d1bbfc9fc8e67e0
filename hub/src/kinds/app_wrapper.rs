//! The AppWrapper kind, in the three versions that MCAD and CodeFlare use. The queue controller
//! writes its status.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use roadstead_model::{
    api::{
        batch::{
            self, Choice, FINALIZER, JobRequirements, QueueDirectory, QueueNamespaces, QueueSpec,
            Submitter, WrapperSpec, WrapperStatus,
            versions::{self, StatusV1Beta1, StatusV1Beta2, Version},
        },
        diagnostics::DiagnosticError,
    },
    canonical, confinement,
    kubernetes::{
        meta::{ObjectMeta, Resource},
        validation::{FieldError, FieldErrorType},
    },
    planners::queue,
};
use serde_json::Value;

use super::{
    AccessRule, Admission, BelongsTo, Column, Conversion, Deletion, Field, Kind, Names,
    Propagation, Queues, ServedVersion, Subresource, job_priority, row::or_empty, schema_of,
};
use crate::store::{Cache, Error, HistoryVerdict, Record, Revision, Store, Summary, WORKS, Write};

/// In a wrapper's private data: the digest of its objects, which cannot be changed.
const CONTENT: &str = "content";
/// In a wrapper's private data: a [`Submitter`], as JSON.
const SUBMITTER: &str = "submitter";

#[derive(Default)]
pub struct Wrappers {
    /// With the last edit to a queue that it reflects. There may be thousands of queues, so they are
    /// not read for each job.
    directory: Mutex<Option<(Revision, Arc<QueueDirectory>)>>,
}

/// With the mark that a spec gets when it is shown in its other version.
fn served_schema<Status>() -> serde_json::Value
where
    Resource<WrapperSpec, Status>: schemars::JsonSchema,
{
    let mut schema = schema_of::<Resource<WrapperSpec, Status>>();
    let mark = serde_json::json!({"type": "string", "description": "The version in which the spec was written."});
    schema["properties"]["spec"]["properties"]["roadstead"] = serde_json::json!({
        "type": "object", "description": "Set by the hub.", "properties": {"convertedFrom": mark},
    });
    schema
}

impl Kind for Wrappers {
    type Spec = WrapperSpec;
    type Status = WrapperStatus;
    type CachedSpec = Option<JobRequirements>;
    type CachedStatus = WrapperStatus;

    const NAMES: Names = Names {
        group: batch::MCAD_GROUP,
        version: "v1beta1",
        kind: batch::KIND,
        resource: "appwrappers",
        short_names: &["aw"],
        namespaced: true,
        description: "A job's objects, queued until all of its pods fit on one cluster.",
    };

    const ACCESS: AccessRule = AccessRule::editable(BelongsTo::Tenant);

    const SUBRESOURCES: &[Subresource] = &[
        Subresource::log(current_work),
        Subresource::warnings(current_work),
        Subresource::HISTORY,
    ];

    const CHECKS_AUTHOR: bool = true;

    const COLUMNS: &[Column] = &[
        Column::new("State", |row| {
            row.show_status::<Self>(|status| versions::state(&status).into())
        }),
        Column::new("Reason", |row| {
            row.show_status::<Self>(|status| status.health(true, 0).reason)
        }),
        Column::new("Queue", |row| {
            row.show_status::<Self>(|status| status.queue)
        }),
        Column::new("Cluster", |row| {
            row.show_status::<Self>(|status| {
                let run = status.run_with_work();
                run.map(|run| run.cluster.clone()).unwrap_or_default()
            })
        }),
        Column::wide("Priority", |row| {
            row.show::<Self>(|job| {
                let priority = job.status.priority.or(job.spec.map(|it| it.priority));
                or_empty(priority.filter(|priority| *priority != 0))
            })
        }),
        Column::wide("Message", |row| {
            row.show_status::<Self>(|status| status.explanation())
        }),
    ];

    const FIELDS: &[Field] = &[
        Field::new("status.state", |row| {
            row.show_status::<Self>(|status| versions::state(&status).into())
        }),
        Field::new("status.phase", |row| {
            match row.record.meta().deletion_timestamp {
                Some(_) => "Terminating".into(),
                None => row.show_status::<Self>(|status| versions::phase(&status).into()),
            }
        }),
        Field::new("status.roadstead.stage", |row| {
            row.show_status::<Self>(|status| format!("{:?}", status.stage))
        }),
        Field::new("status.roadstead.queue", |row| {
            row.show_status::<Self>(|status| status.queue)
        }),
    ];

    fn admit(&self, admission: &mut Admission<Self>) {
        let Resource { metadata, spec, .. } = admission.object;
        let found = queue::validate(metadata, spec);
        let findings = &mut admission.findings;
        findings.errors.extend(found.errors);
        findings.warnings.extend(found.warnings);
        let content = canonical::digest_of(&canonical::to_value(&spec.items()));
        if let Some(current) = admission.current {
            if current.private(CONTENT) != Some(&content) {
                let detail =
                    "a wrapper's objects cannot be changed: delete it, and submit it again";
                findings.error(FieldErrorType::Forbidden, "spec", detail);
            }
            // Only a change of the priority grants one. Otherwise an administrator who suspends a job
            // would grant what its tenant has asked for.
            if Self::requirements_of(current).is_none_or(|it| it.priority != spec.priority) {
                let name = current
                    .read_status::<Self>()
                    .map(|it| it.queue)
                    .unwrap_or_default();
                let queue = queue_spec(admission.store, &name).unwrap_or_default();
                job_priority::admit(admission, &queue);
            }
            return;
        }
        let choice = match self.directory(&admission.store.view()) {
            Ok(directory) => directory.choose(&metadata.namespace, &metadata.labels),
            // The unreadable queue may be this job's. The queue controller chooses one later.
            Err(_) => Choice {
                queue: Err("a queue's namespaces are unreadable".into()),
                ignored: Vec::new(),
            },
        };
        let submitter = admission
            .author
            .map(|it| it.submitter.clone())
            .unwrap_or_default();
        let stored = queue_spec(admission.store, choice.queue.as_deref().unwrap_or_default());
        match &choice.queue {
            Err(why) => findings.warn("metadata", format_args!("{why}; the job waits")),
            Ok(queue) => {
                // The queue controller checks again, so an unreadable queue is left to it.
                if let Ok(stored) = &stored
                    && let Err(error) = Self::confine(metadata, spec, &submitter, stored)
                {
                    findings.errors.push(error);
                }
                for label in choice.ignored {
                    let detail =
                        format!("is not used to choose a queue; the job goes to queue {queue}");
                    findings.warn(format_args!("metadata.labels[{label}]"), detail);
                }
            }
        }
        job_priority::admit(admission, &stored.unwrap_or_default());
        admission.private.insert(CONTENT.into(), content);
        admission.private.insert(
            SUBMITTER.into(),
            canonical::to_value(&submitter).to_string(),
        );
        // The creation time has whole seconds. This time is finer, so that jobs keep the order in
        // which they were submitted.
        admission.status = Some(WrapperStatus {
            user: admission
                .author
                .map(|it| it.user.clone())
                .unwrap_or_default(),
            ..WrapperStatus::new(choice.queue.unwrap_or_default(), Timestamp::now())
        });
    }

    /// The cache keeps what the job needs in order to be queued, and none of its objects.
    fn cached_spec(spec: &WrapperSpec) -> Value {
        JobRequirements::of(spec)
            .map(|requirements| canonical::to_value(&requirements))
            .unwrap_or_default()
    }

    /// `state` and `phase` follow from the rest, but are part of the stored format.
    fn summarize(status: &WrapperStatus) -> Summary {
        let mut summary = canonical::to_value(status);
        summary["state"] = versions::state(status).into();
        summary["phase"] = versions::phase(status).into();
        Summary::Other(summary)
    }

    fn verdict(status: &WrapperStatus, record: Option<&Record>) -> Option<HistoryVerdict> {
        let ends = match record {
            Some(record) => (record.read_spec::<Self>().ok()?).is_some_and(|it| it.needs.completes),
            None => true,
        };
        let health = status.health(ends, 0);
        Some(HistoryVerdict::new(
            0,
            health.state,
            &health.reason,
            &health.message,
        ))
    }

    fn deletion(record: &Record, propagation: Propagation, _: &Cache) -> Result<Deletion, Error> {
        let has_work = record.read_status::<Self>()?.run_with_work().is_some();
        let refusal = "--cascade=orphan is not supported: an orphaned job would run without quota";
        Ok(Deletion {
            refusal: (propagation == Propagation::Orphan).then(|| refusal.into()),
            finalizer: has_work.then_some(FINALIZER),
            // The queue controller may be admitting the job right now.
            preconditions: vec![Write::check(record)],
        })
    }

    /// The wrapper holds the reservation, so a tenant who could drop it would get past the quota.
    fn admit_finalizer_removal(admission: &mut Admission<Self>, removed: &[&str]) {
        let (Some(job), Some(author)) = (admission.current, admission.author) else {
            return;
        };
        if !removed.contains(&FINALIZER) {
            return;
        }
        if author.submitter != Submitter::Everywhere && uses_quota(job, &admission.store.view()) {
            let detail =
                "the job keeps its quota until its pods are gone, unless its cluster is lost";
            (admission.findings).error(FieldErrorType::Forbidden, "metadata.finalizers", detail);
        } else {
            let warning = "the job's pods may still be running, though its quota is now free";
            admission.findings.warnings.push(warning.into());
        }
    }

    fn served_versions() -> Vec<ServedVersion> {
        let v1beta1 = |group, short_names| ServedVersion {
            names: Names {
                group,
                short_names,
                ..Self::NAMES
            },
            schema: served_schema::<StatusV1Beta1>,
            conversion: Some(Conversion {
                to_stored: |served| Ok(versions::restore(served)),
                from_stored: |stored| versions::serve(stored, Version::V1Beta1),
            }),
        };
        let v1beta2 = ServedVersion {
            names: Names {
                group: batch::CODEFLARE_GROUP,
                version: "v1beta2",
                short_names: &[],
                ..Self::NAMES
            },
            schema: served_schema::<StatusV1Beta2>,
            conversion: Some(Conversion {
                to_stored: |served| Ok(versions::restore(served)),
                from_stored: |stored| versions::serve(stored, Version::V1Beta2),
            }),
        };
        // A plain `kubectl get appwrappers` shows the first version, and MCAD's scripts rely on
        // that. Only that version has the short name, since kubectl warns if two groups have the
        // same one.
        vec![
            v1beta1(batch::MCAD_GROUP, Self::NAMES.short_names),
            v1beta2,
            v1beta1(batch::CODEFLARE_GROUP, &[]),
        ]
    }
}

impl Wrappers {
    fn directory(&self, cache: &Cache) -> Result<Arc<QueueDirectory>, Error> {
        let (mut known, last_edit) = (self.directory.lock(), cache.last_edit(Queues::RESOURCE));
        if let Some((_, directory)) = known.as_ref().filter(|(edit, _)| *edit == last_edit) {
            return Ok(directory.clone());
        }
        let queues = cache.all(Queues::RESOURCE).map(|queue| {
            Ok((
                queue.key().name.to_string(),
                queue.read_spec_as::<QueueNamespaces>()?,
            ))
        });
        let directory = Arc::new(QueueDirectory::new(
            queues.collect::<Result<Vec<_>, Error>>()?,
        ));
        *known = Some((last_edit, directory.clone()));
        Ok(directory)
    }

    /// Holds a job to the tenants' rules, unless its submitter could have written any work.
    pub fn confine(
        meta: &ObjectMeta,
        spec: &WrapperSpec,
        submitter: &Submitter,
        queue: &QueueSpec,
    ) -> Result<(), FieldError> {
        if *submitter == Submitter::Everywhere {
            return Ok(());
        }
        confinement::check_job(spec, &meta.namespace, &queue.allow).map_err(|violation| {
            FieldError {
                field: "spec".into(),
                fault: FieldErrorType::Forbidden,
                detail: violation.to_string(),
            }
        })
    }

    /// If the record is missing or unreadable, the submitter has no rights.
    pub fn submitter_of(record: &Record) -> Submitter {
        let text = record.private(SUBMITTER).unwrap_or_default();
        serde_json::from_str(text).unwrap_or_default()
    }

    /// `None` if the requirements are absent or unreadable.
    pub fn requirements_of(record: &Record) -> Option<JobRequirements> {
        record.read_spec::<Self>().ok()?
    }
}

/// Whether the job has a reservation on a cluster that is not lost. An unreadable status may have one.
fn uses_quota(job: &Record, cache: &Cache) -> bool {
    let Ok(status) = job.read_status::<Wrappers>() else {
        return true;
    };
    let run = status.quota_reservation().and(status.run_with_work());
    run.map(|run| cache.reachability(&run.cluster))
        .is_some_and(|it| it.is_reachable() || it.is_unconfirmed())
}

/// The defaults for a queue that does not exist.
fn queue_spec(store: &Store, name: &str) -> Result<QueueSpec, Error> {
    let stored = store.view().get(Queues::RESOURCE, "", name).cloned();
    Ok(stored
        .map(|it| it.read_spec::<Queues>())
        .transpose()?
        .unwrap_or_default())
}

/// The work of the job's current attempt.
fn current_work(
    job: &Arc<Record>,
    _: &str,
    store: &Store,
) -> Result<Option<Arc<Record>>, DiagnosticError> {
    let status = job
        .read_status::<Wrappers>()
        .map_err(DiagnosticError::unavailable)?;
    let run = status.run.as_ref();
    let work = run.and_then(|run| store.view().get(WORKS, &run.cluster, &run.work).cloned());
    work.map(Some).ok_or_else(|| {
        DiagnosticError::not_found(format!(
            "job {} has no pods on any cluster; it is {:?}: {}",
            job.key().name,
            status.stage,
            status.explanation()
        ))
    })
}
