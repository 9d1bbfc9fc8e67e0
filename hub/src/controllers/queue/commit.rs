//! Turns the steps of one round of the queue planner into one commit. `reconcile` calls it.

use std::{collections::BTreeSet, sync::Arc};

use futures::future::{join_all, try_join_all};
use roadstead_model::{
    api::{batch::FINALIZER, work::ManifestWork},
    kubernetes::{
        meta::ObjectMeta,
        validation::{FieldError, FieldErrorType},
    },
    planners::queue::{JobAction, JobUpdate, render},
};

use super::{
    QueueController,
    observe::id_of,
    usage::{self, EndedReservation},
};
use crate::{
    controllers::FailureLog,
    kinds::{Kind, Works, Wrappers},
    registry::{self, DeleteOptions, Error},
    store::{self, Key, Origin, Record, WORKS, Write},
};

impl QueueController {
    /// The planner takes its steps as done. If they are not stored, their jobs are marked as stale,
    /// so that the next round reads them again.
    pub(super) async fn commit(&mut self, steps: Vec<JobUpdate>) -> Result<(), Error> {
        let outcome = self.try_commit(&steps).await;
        if !matches!(outcome, Ok(true)) {
            self.stale.extend(steps.into_iter().map(|step| step.id));
        }
        outcome.map(drop)
    }

    /// Returns false, with nothing written, if one of the jobs turns out to be unusable or refused.
    async fn try_commit(&mut self, steps: &[JobUpdate]) -> Result<bool, Error> {
        let (mut writes, mut admitting, mut finalized) = (Vec::new(), BTreeSet::new(), Vec::new());
        let mut ended = Vec::new();
        let known: Vec<_> = steps
            .iter()
            .filter_map(|step| Some((step, self.wrappers.get(&step.id)?)))
            .collect();
        // Concurrently, so that the specs that are not in memory are read in one query.
        let prepared: Vec<_> = known
            .iter()
            .map(|(step, wrapper)| self.work_writes(step, wrapper))
            .collect();
        let prepared = join_all(prepared).await;
        for ((step, wrapper), work_writes) in known.into_iter().zip(prepared) {
            match work_writes {
                Ok(mut more) => {
                    Origin::owner(Wrappers::NAMES.kind, wrapper).attach_to(&mut more);
                    writes.extend(more);
                }
                Err(error @ Error::Invalid { .. }) => {
                    self.unusable.push((step.id.clone(), error.to_string()))
                }
                Err(Error::Forbidden(why)) => {
                    self.refused
                        .push((step.id.clone(), step.status.queue.clone(), why))
                }
                Err(error) => return Err(error),
            }
            if step.actions.contains(&JobAction::Create)
                || step.actions.contains(&JobAction::Resume)
                || step.actions.contains(&JobAction::RaiseLimit)
            {
                admitting.insert(&step.status.queue);
            }
            if step.actions.contains(&JobAction::RemoveFinalizer) {
                finalized.push(wrapper.clone());
            }
            if !step.actions.is_empty()
                && step
                    .actions
                    .iter()
                    .all(|it| *it == JobAction::RemoveFinalizer)
                && wrapper.read_status::<Wrappers>()? == step.status
            {
                continue;
            }
            let write = Write::status::<Wrappers>(wrapper, &step.status).if_unchanged(wrapper);
            writes.push(match self.failure_logs.fetched(&step.id) {
                Some(log) => FailureLog::store(Some(log), write),
                None => write,
            });
            // A job that waits again may have changed queues since.
            for reservation in &step.ended {
                ended.push(EndedReservation::new(
                    &step.id.0,
                    &wrapper.read_status::<Wrappers>()?,
                    reservation.clone(),
                ));
            }
        }
        if !self.unusable.is_empty() || !self.refused.is_empty() {
            return Ok(false);
        }
        // The commit must fail if a quota has just been lowered, or a queue put on hold.
        let queues = admitting
            .into_iter()
            .filter_map(|name| self.queues.get(name));
        writes.extend(queues.map(|queue| Write::check(&queue.record)));
        writes.extend(usage::writes(&self.registry, &ended).await?);
        if !writes.is_empty() {
            let written = self.registry.store().commit(writes).await?.into_iter();
            let wrappers = written.filter(|record| record.key().resource == Wrappers::RESOURCE);
            self.wrappers
                .extend(wrappers.map(|record| (id_of(&record), record)));
        }
        for step in steps {
            if self.failure_logs.fetched(&step.id).is_some() {
                self.failure_logs.forget(&step.id);
            }
        }
        try_join_all(
            finalized
                .iter()
                .map(|wrapper| self.registry.remove_finalizer(wrapper, FINALIZER)),
        )
        .await?;
        Ok(true)
    }

    async fn work_writes(
        &self,
        step: &JobUpdate,
        wrapper: &Arc<Record>,
    ) -> Result<Vec<Write>, Error> {
        let (registry, store) = (&self.registry, self.registry.store());
        let mut writes = Vec::new();
        for action in &step.actions {
            if let JobAction::Delete { cluster, work } = action {
                let work = store.view().get(WORKS, cluster, work).cloned();
                let deletion = work.map(|work| {
                    registry.prepare_delete(&work, &DeleteOptions::for_works_of(wrapper))
                });
                writes.extend(deletion.transpose()?.unwrap_or_default());
            }
        }
        let has_action = |action| step.actions.contains(&action);
        let (Some(run), Some(job)) = (&step.status.run, self.planner.job(&step.id)) else {
            return Ok(writes);
        };
        let invalid = |error: FieldError| registry::invalid(&Works, &run.work, vec![error]);
        let key = Key::new(WORKS, &run.cluster, &run.work);
        let (mut work, current) = (ManifestWork::default(), store.view().at(&key).cloned());
        // A job is admitted only through a queue that the planner has.
        let queue = || {
            let gone = || Error::Conflict(format!("queue {} is gone", step.status.queue));
            self.planner.queue(&step.status.queue).ok_or_else(gone)
        };
        // The job may have changed queues, or its queue may allow less, since it was submitted.
        let confine = |spec: &_, queue| {
            Wrappers::confine(
                &wrapper.meta().to_object_meta(),
                spec,
                &Wrappers::submitter_of(wrapper),
                queue,
            )
        };
        let refused = |error: FieldError| Error::Forbidden(error.detail);
        if has_action(JobAction::Create) {
            let (spec, queue) = (store.spec::<Wrappers>(wrapper).await?, queue()?);
            confine(&spec, queue).map_err(refused)?;
            work.metadata = render::metadata(&wrapper.meta().to_object_meta(), run);
            if let Some(existing) = &current {
                work.metadata =
                    resumed(&existing.meta().to_object_meta(), &work.metadata).map_err(invalid)?;
            }
            work.spec = render::work(
                &wrapper.meta().to_object_meta(),
                &spec,
                &job.policy,
                queue,
                run,
            )
            .map_err(invalid)?;
        } else if has_action(JobAction::Start)
            || has_action(JobAction::Stop)
            || has_action(JobAction::Resume)
            || has_action(JobAction::RaiseLimit)
        {
            let record = current.as_ref().ok_or(store::Error::Missing(key))?;
            work.metadata = record.meta().to_object_meta();
            work.spec = store.spec::<Works>(record).await?;
        } else {
            return Ok(writes);
        }
        if has_action(JobAction::Resume) {
            confine(&store.spec::<Wrappers>(wrapper).await?, queue()?).map_err(refused)?;
            render::resume(
                &mut work.spec,
                &wrapper.meta().to_object_meta(),
                queue()?,
                run,
            );
        }
        if has_action(JobAction::Start) {
            let spec = store.spec::<Wrappers>(wrapper).await?;
            // It has its capacity and so cannot wait, and none of its objects exists yet.
            if let Ok(queue) = queue() {
                confine(&spec, queue).map_err(invalid)?;
            }
            render::start(&mut work.spec, &wrapper.meta().to_object_meta(), &spec, run)
                .map_err(invalid)?;
        }
        render::set_gate_limit(&mut work.spec, run);
        work.spec.roadstead.job.get_or_insert_default().stop = has_action(JobAction::Stop);
        writes.extend(registry.prepare::<Works>(current.as_ref(), &work).await?);
        Ok(writes)
    }
}

/// The metadata for an attempt whose work already exists. A restored hub may have reclaimed that
/// work from its agent, and the job then continues in it. Trying to create it would fail every
/// round, and so stop all queues.
fn resumed(existing: &ObjectMeta, wanted: &ObjectMeta) -> Result<ObjectMeta, FieldError> {
    if existing.labels.get(render::OWNER_LABEL) != wanted.labels.get(render::OWNER_LABEL) {
        return Err(FieldError {
            field: "metadata.name".into(),
            fault: FieldErrorType::Forbidden,
            detail: "is taken by a work that is not this job's".into(),
        });
    }
    Ok(ObjectMeta {
        annotations: wanted.annotations.clone(),
        ..existing.clone()
    })
}
