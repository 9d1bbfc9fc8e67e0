//! Keeps the replica set of each add-on equal to its ClusterManagementAddOn, templates and configs, and writes
//! that object's status.
//!
//! The rollout controller does this just before it plans the set, from one reading of the inputs. Otherwise a
//! cluster could get the add-on before the set had that cluster's configs.

mod inputs;
mod plans;

use std::sync::Arc;

use roadstead_model::{
    api::{
        add_on::{AddOnStatus, NAMESPACE, annotation, label},
        health::Health,
        replica_set::{ReplicaSet, ReplicaSetStatus},
        work::CLEANUP_FINALIZER,
    },
    kubernetes::{helm, meta::ObjectMeta},
    planners::add_on::{add_on_status, set_settings, status_without_rollout, with_least_healthy},
};

pub use self::{
    inputs::{AddOnInputs, ProposedAddOn, cluster_add_ons},
    plans::{AddOnPlan, AddOnPlans},
};
use super::RolloutInput;
use crate::{
    controllers::{fleet::OwnedObjects, runtime::MAX_WRITES_PER_COMMIT},
    kinds::{AddOns, ClusterAddOns, Freezes, Kind, Propagation, ReplicaSets, Works},
    registry::{DeleteOptions, Error, Registry},
    store::{Origin, Record, Store, Write},
    system::clock,
};

/// A key of the set's private data: the fingerprint of the inputs that its content was last made from. The
/// content is left alone until that changes, so that an undo lasts.
const MADE_FROM: &str = "addOnInputs";

pub struct AddOnSets {
    pub registry: Registry,
    pub plans: AddOnPlans,
}

pub enum SetState {
    /// Something was written that the snapshot lacks. That write enqueues the set again.
    Outdated,
    /// The set is gone, is being deleted, or cannot be made.
    Unmanaged,
    Current(Box<PlannedAddOn>),
}

pub struct PlannedAddOn {
    pub inputs: AddOnInputs,
    record: Arc<Record>,
    clusters: Vec<Arc<Record>>,
}

impl AddOnSets {
    fn store(&self) -> &Store {
        self.registry.store()
    }

    pub async fn sync(&self, name: &str, owned: &OwnedObjects) -> Result<SetState, Error> {
        let record = self.store().view().get(AddOns::RESOURCE, "", name).cloned();
        let clusters = cluster_add_ons(self.store(), name);
        if self.commit(self.removals(&clusters, owned).await?).await? {
            return Ok(SetState::Outdated);
        }
        match record {
            Some(record) if record.meta().deletion_timestamp.is_none() => {
                self.update(record, clusters, owned).await
            }
            record => self.delete(name, record.as_deref(), &clusters, owned).await,
        }
    }

    /// Returns whether there was anything to commit.
    async fn commit(&self, writes: Vec<Vec<Write>>) -> Result<bool, Error> {
        let writes = Vec::from_iter(writes.into_iter().filter(|it| !it.is_empty()));
        for chunk in writes.chunks(MAX_WRITES_PER_COMMIT) {
            self.store().commit(chunk.concat()).await?;
        }
        Ok(!writes.is_empty())
    }

    /// Deletes the works of the ManagedClusterAddOns that are being deleted. A user named those clusters, so
    /// only a freeze holds this.
    async fn removals(
        &self,
        clusters: &[Arc<Record>],
        owned: &OwnedObjects,
    ) -> Result<Vec<Vec<Write>>, Error> {
        let mut writes = Vec::new();
        for work in owned.works.values() {
            let found =
                clusters.binary_search_by(|it| it.key().namespace.cmp(&work.key().namespace));
            let Some(owner) = found
                .ok()
                .map(|index| &clusters[index])
                .filter(|it| it.meta().deletion_timestamp.is_some())
            else {
                continue;
            };
            let is_frozen =
                Freezes::of_cluster(&work.key().namespace, &self.store().view()).is_some();
            if is_frozen && work.meta().deletion_timestamp.is_none() {
                continue;
            }
            let skips_hooks = owner.meta().annotations.get(annotation::SKIP_HOOKS);
            if skips_hooks.is_some_and(|it| it == "true")
                && let Some(write) = self.without_delete_hooks(work).await?
            {
                writes.push(vec![write]);
                continue;
            }
            let mut deletion = self
                .registry
                .prepare_delete(work, &DeleteOptions::for_works_of(owner))?;
            Origin::owner(ClusterAddOns::NAMES.kind, owner).attach_to(&mut deletion);
            writes.push(deletion);
        }
        Ok(writes)
    }

    async fn without_delete_hooks(&self, record: &Arc<Record>) -> Result<Option<Write>, Error> {
        let mut work = record.read::<Works>()?;
        work.spec = self.store().spec::<Works>(record).await?;
        work.spec
            .workload
            .manifests
            .retain(|it| !helm::is_delete_hook(&it.parse()));
        self.registry.prepare::<Works>(Some(record), &work).await
    }

    /// Without its ClusterManagementAddOn, the set goes and leaves its works running. That is what
    /// `--cascade=orphan` and a forced deletion ask for.
    async fn delete(
        &self,
        name: &str,
        record: Option<&Record>,
        clusters: &[Arc<Record>],
        owned: &OwnedObjects,
    ) -> Result<SetState, Error> {
        let plan = record
            .map(|_| AddOnPlan::new(Err("The add-on is being deleted".into()), false, clusters));
        self.plans.set(name, plan);
        let set = owned
            .owner
            .iter()
            .filter(|it| it.meta().labels.contains_key(label::ADD_ON));
        let (options, clusters) = match record {
            Some(record)
                if record
                    .meta()
                    .finalizers
                    .iter()
                    .any(|it| it == CLEANUP_FINALIZER) =>
            {
                (DeleteOptions::for_works_of(record), clusters)
            }
            _ => (
                DeleteOptions {
                    propagation: Propagation::Orphan,
                    ..DeleteOptions::default()
                },
                &[][..],
            ),
        };
        let writes = clusters
            .iter()
            .chain(set)
            .map(|it| self.registry.prepare_delete(it, &options));
        if self.commit(writes.collect::<Result<_, _>>()?).await? {
            return Ok(SetState::Outdated);
        }
        if let Some(record) = record.filter(|_| clusters.is_empty() && owned.owner.is_none()) {
            self.registry
                .remove_finalizer(record, CLEANUP_FINALIZER)
                .await?;
        }
        Ok(SetState::Unmanaged)
    }

    async fn update(
        &self,
        record: Arc<Record>,
        clusters: Vec<Arc<Record>>,
        owned: &OwnedObjects,
    ) -> Result<SetState, Error> {
        let (name, spec) = (&record.key().name, record.read_spec::<AddOns>()?);
        let inputs = AddOnInputs::read(self.store(), name, spec, &clusters, Default::default())?;
        let add_on = PlannedAddOn {
            inputs,
            record,
            clusters,
        };
        let set = owned.owner.as_ref();
        if set.is_some_and(|it| it.meta().deletion_timestamp.is_some()) {
            self.report_no_rollout(
                &add_on,
                Some("An earlier add-on of this name is still being removed"),
            )
            .await?;
            return Ok(SetState::Unmanaged);
        }
        if !add_on.inputs.is_wanted() && owned.works.is_empty() {
            let options = DeleteOptions {
                propagation: Propagation::Orphan,
                ..DeleteOptions::default()
            };
            let deletion = set
                .map(|it| self.registry.prepare_delete(it, &options))
                .transpose()?;
            if self.commit(Vec::from_iter(deletion)).await? {
                return Ok(SetState::Outdated);
            }
            self.report_no_rollout(&add_on, None).await?;
            return Ok(SetState::Unmanaged);
        }
        match self.set_write(&add_on, set).await {
            Ok(None) => Ok(SetState::Current(add_on.into())),
            Ok(Some(write)) => {
                let mut writes = vec![write];
                Origin::owner(AddOns::NAMES.kind, &add_on.record).attach_to(&mut writes);
                self.store().commit(writes).await?;
                Ok(SetState::Outdated)
            }
            Err(invalid @ Error::Invalid { .. }) => {
                self.report_no_rollout(&add_on, Some(&invalid.to_string()))
                    .await?;
                Ok(SetState::Outdated)
            }
            Err(error) => Err(error),
        }
    }

    async fn set_write(
        &self,
        add_on: &PlannedAddOn,
        set: Option<&Arc<Record>>,
    ) -> Result<Option<Write>, Error> {
        let (inputs, name) = (&add_on.inputs, &add_on.record.key().name);
        let stored = set.map(|it| it.read_spec::<ReplicaSets>()).transpose()?;
        let paused = stored.as_ref().is_some_and(|it| it.roadstead.paused);
        let (fingerprint, mut spec) = (inputs.fingerprint(), set_settings(&inputs.spec, paused));
        match set.filter(|it| it.private(MADE_FROM) == Some(&fingerprint)) {
            Some(_) if stored.as_ref() == Some(&spec) => return Ok(None),
            Some(set) => {
                let whole = self.store().spec::<ReplicaSets>(set).await?;
                spec.manifest_work_template = whole.manifest_work_template;
                spec.roadstead.add_on = whole.roadstead.add_on;
            }
            None => {
                spec = inputs
                    .set_spec(self.store(), ProposedAddOn::default(), paused)
                    .await?
            }
        }
        let metadata = set.map_or_else(|| set_metadata(name), |it| it.meta().to_object_meta());
        let object = ReplicaSet {
            metadata,
            spec,
            ..ReplicaSet::default()
        };
        let write = self.registry.prepare::<ReplicaSets>(set, &object).await?;
        let write = write.or(set.map(|it| Write::touch(it).if_desired_unchanged(it)));
        Ok(write.map(|it| it.set_private(MADE_FROM, fingerprint)))
    }

    async fn report_no_rollout(
        &self,
        add_on: &PlannedAddOn,
        problem: Option<&str>,
    ) -> Result<(), Error> {
        let status = status_without_rollout(&add_on.record.read::<AddOns>()?, problem);
        let plan = AddOnPlan::new(
            Err(status.health.message.clone()),
            problem.is_none(),
            &add_on.clusters,
        );
        self.plans.set(&add_on.record.key().name, Some(plan));
        let before = self.store().status::<AddOns>(&add_on.record).await?;
        self.write_status(add_on, status, &before).await
    }

    /// Call this before the plan's works are written, so that the add-on controller knows what they have.
    pub async fn report(
        &self,
        add_on: &PlannedAddOn,
        input: &RolloutInput<'_>,
        set: &ReplicaSetStatus,
    ) -> Result<(), Error> {
        let rollout = &set.health.rollout;
        let mut plan = AddOnPlan::new(
            Ok(input.effective(rollout).clone()),
            !input.has_faulty_placement(),
            &add_on.clusters,
        );
        plan.chosen = input.chosen();
        plan.failed = rollout
            .failure
            .as_ref()
            .map(|_| (input.current.clone(), rollout.message.clone()));
        self.plans.set(&add_on.record.key().name, Some(plan));
        let desired = input.desired();
        let Some(current) = &desired.current.content().add_on else {
            return Ok(());
        };
        let mut object = add_on.record.read::<AddOns>()?;
        object.status = self.store().status::<AddOns>(&add_on.record).await?;
        let last_good = desired
            .last_good
            .and_then(|it| it.content().add_on.as_ref());
        let status = add_on_status(&object, set, current, last_good, clock::now());
        let status = with_least_healthy(status, self.health_by_cluster(&add_on.clusters)?);
        self.write_status(add_on, status, &object.status).await
    }

    fn health_by_cluster<'a>(
        &self,
        clusters: &'a [Arc<Record>],
    ) -> Result<Vec<(&'a str, Health)>, Error> {
        let staying = clusters
            .iter()
            .filter(|it| it.meta().deletion_timestamp.is_none());
        let each = staying.map(|it| {
            let cluster = it.key().namespace.as_str();
            let reachability = self.store().view().reachability(cluster);
            Ok((cluster, ClusterAddOns::health(it, reachability)?))
        });
        each.collect()
    }

    async fn write_status(
        &self,
        add_on: &PlannedAddOn,
        mut status: AddOnStatus,
        before: &AddOnStatus,
    ) -> Result<(), Error> {
        status.roadstead.config_generations = add_on.inputs.config_generations();
        let since = before
            .health
            .since
            .filter(|_| before.health.state == status.health.state);
        status.health.since = since.or(Some(clock::now()));
        if status != *before {
            self.store()
                .commit(vec![Write::status::<AddOns>(&add_on.record, &status)])
                .await?;
        }
        Ok(())
    }
}

/// The set's works get its labels.
pub fn set_metadata(add_on: &str) -> ObjectMeta {
    ObjectMeta {
        name: add_on.into(),
        namespace: NAMESPACE.into(),
        labels: [(label::ADD_ON.into(), add_on.into())].into(),
        ..ObjectMeta::default()
    }
}
