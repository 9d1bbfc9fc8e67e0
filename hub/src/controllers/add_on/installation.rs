//! Writes one ManagedClusterAddOn's status, and the two works beside its main one.

use std::sync::Arc;

use jiff::Timestamp;
use roadstead_model::{
    api::{
        add_on::{ClusterAddOnStatus, HealthCheck, kind, label},
        cluster::ManagedCluster,
        work::{ManifestWork, WorkSpec},
    },
    canonical,
    confinement::Tenant,
    health::work_status::Reachability,
    kubernetes::meta::ObjectMeta,
    planners::add_on::{
        ClusterObservation, Installation, WorkObservation, cluster_status, side_works,
    },
};

use crate::{
    controllers::{
        context::ControllerContext,
        rollout::{AddOnPlan, rendered_digest},
    },
    kinds::{self, AddOns, ClusterAddOns, Clusters, parse_stored, to_json},
    registry::{DeleteOptions, Error},
    store::{Origin, Record, WORKS, Write},
    system::clock,
};

/// A key of private data: the [`Installation`] that the work has. While a cluster waits for its turn, the
/// revision that its work came from may be gone.
const INSTALLED: &str = "installed";

#[derive(Default)]
pub struct Works {
    pub main: Option<Arc<Record>>,
    pub credentials: Option<Arc<Record>>,
    pub lease: Option<Arc<Record>>,
}

impl Works {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Record>> {
        [&self.main, &self.credentials, &self.lease]
            .into_iter()
            .flatten()
    }
}

/// One add-on on one cluster.
pub struct Installed<'a> {
    pub context: &'a ControllerContext,
    /// The ManagedClusterAddOn.
    pub record: &'a Record,
    pub add_on: Option<&'a Record>,
    pub plan: Option<&'a AddOnPlan>,
    pub cluster: Option<&'a Record>,
    pub reachability: Reachability,
    pub works: &'a Works,
}

#[derive(Default)]
pub struct Outcome {
    /// `None` if nothing is known of the cluster yet.
    pub status: Option<ClusterAddOnStatus>,
    pub renew_at: Option<Timestamp>,
}

/// The writes of one commit.
pub(super) struct Changes {
    /// To the ManagedClusterAddOn.
    pub own: Option<Write>,
    pub works: Vec<Write>,
}

impl Changes {
    pub fn edit(&mut self, record: &Record, edit: impl FnOnce(Write) -> Write) {
        let write = self
            .own
            .take()
            .unwrap_or_else(|| Write::touch(record).if_unchanged(record));
        self.own = Some(edit(write));
    }
}

impl Installed<'_> {
    pub async fn reconcile(&self) -> Result<Outcome, Error> {
        // A hub that has just started would otherwise mark a whole fleet's add-ons unreachable.
        if self.reachability.is_unconfirmed() {
            return Ok(Outcome::default());
        }
        let (store, record) = (self.context.store(), self.record);
        let mut object = record.read::<ClusterAddOns>()?;
        object.status = store.status::<ClusterAddOns>(record).await?;
        let add_on = self.add_on.map(Record::read_spec::<AddOns>).transpose()?;
        let mut changes = Changes {
            own: None,
            works: Vec::new(),
        };

        let cluster = self.cluster.map(Record::read::<Clusters>).transpose()?;
        let desired = self.desired(cluster.as_ref());
        let digest = self.works.main.as_deref().map(rendered_digest);
        let current = desired
            .as_ref()
            .ok()
            .filter(|(_, it)| Some(&**it) == digest);
        let known = record
            .private(INSTALLED)
            .map(|json| parse_stored::<Installation>(json, record))
            .transpose()?;
        let installed = current
            .map(|(it, _)| it)
            .or(known.as_ref())
            .filter(|_| digest.is_some());
        if installed != known.as_ref() {
            changes.edit(record, |write| match installed {
                Some(installed) => write.set_private(INSTALLED, to_json(installed)),
                None => write.clear_private(INSTALLED),
            });
        }

        let registration = self
            .credentials(installed, &object.status, add_on.as_ref(), &mut changes)
            .await?;
        let status = cluster_status(&ClusterObservation {
            object: &object,
            add_on: add_on.as_ref(),
            reachability: self.reachability,
            desired: desired.as_ref().map(|(it, _)| it).map_err(String::as_str),
            is_current: current.is_some(),
            failed: self.failed_revision(cluster.as_ref()),
            installed,
            work: self.observe_work().await?,
            lease: self
                .works
                .lease
                .as_ref()
                .map(|it| it.work_health(self.reachability)),
            registration: registration.condition,
            now: clock::now(),
        });
        self.lease(installed, &status, &mut changes).await?;
        if status != object.status {
            changes.edit(record, |write| write.with_status::<ClusterAddOns>(&status));
        }
        Origin::owner(kind::CLUSTER_ADD_ON, record).attach_to(&mut changes.works);
        let writes = Vec::from_iter(changes.own.into_iter().chain(changes.works));
        if !writes.is_empty() {
            store.commit(writes).await?;
        }
        Ok(Outcome {
            status: Some(status),
            renew_at: registration.renew_at,
        })
    }

    /// What the revision that stands gives the cluster, with the digest of that work's spec, or why it gives nothing.
    fn desired(
        &self,
        cluster: Option<&ManagedCluster>,
    ) -> Result<(Installation, Arc<str>), String> {
        let key = self.record.key();
        let plan = self
            .plan
            .ok_or_else(|| format!("There is no ClusterManagementAddOn {}", key.name))?;
        let cluster = cluster.ok_or_else(|| format!("There is no cluster {}", key.namespace))?;
        let revision = plan.revision.as_ref()?;
        let target = revision
            .add_on_target(cluster)
            .ok_or("Its replica set has no templates")??;
        Ok((
            target.installation(),
            revision.spec_digest(cluster, &Tenant::default())?,
        ))
    }

    /// The rollout's message, if it has failed and has left this cluster without the latest revision, or unhealthy.
    fn failed_revision(&self, cluster: Option<&ManagedCluster>) -> Option<&str> {
        let (revision, message) = self.plan?.failed.as_ref()?;
        let wanted = revision.spec_digest(cluster?, &Tenant::default());
        let has_it = |work: &Arc<Record>| {
            wanted.as_deref() == Ok(rendered_digest(work))
                && work.work_state(self.reachability).is_good()
        };
        (!self.works.main.as_ref().is_some_and(has_it)).then_some(message)
    }

    async fn observe_work(&self) -> Result<Option<WorkObservation>, Error> {
        let Some(work) = &self.works.main else {
            return Ok(None);
        };
        let (health, mut report) = (work.work_health(self.reachability), None);
        let is_reported = work
            .work_summary()
            .is_some_and(|it| it.health.observed_generation == work.meta().generation);
        if is_reported && !health.state.is_good() {
            report = Some(self.context.store().status::<kinds::Works>(work).await?);
        }
        Ok(Some(WorkObservation { health, report }))
    }

    async fn lease(
        &self,
        installed: Option<&Installation>,
        status: &ClusterAddOnStatus,
        changes: &mut Changes,
    ) -> Result<(), Error> {
        let (name, current) = (&self.record.key().name, self.works.lease.as_ref());
        match installed.filter(|_| status.decided_by() == HealthCheck::Lease) {
            None => self.delete(current, changes),
            Some(installed) => {
                let spec = side_works::lease(name, installed.namespace_given(status));
                if current
                    .is_none_or(|it| it.spec_digest() != canonical::digest(&spec.canonical_json()))
                {
                    self.write(side_works::lease_name(name), current, spec, changes)
                        .await?;
                }
                Ok(())
            }
        }
    }

    /// Returns false if the name is not free: a user's work has it, or the last one is still being deleted.
    pub(super) async fn write(
        &self,
        name: String,
        current: Option<&Arc<Record>>,
        spec: WorkSpec,
        changes: &mut Changes,
    ) -> Result<bool, Error> {
        let key = self.record.key();
        let is_taken = match current {
            Some(current) => current.meta().deletion_timestamp.is_some(),
            None => self
                .context
                .store()
                .view()
                .get(WORKS, &key.namespace, &name)
                .is_some(),
        };
        if is_taken {
            return Ok(false);
        }
        let new = || ObjectMeta {
            name,
            namespace: key.namespace.to_string(),
            labels: [(label::ADD_ON.into(), key.name.to_string())].into(),
            ..ObjectMeta::default()
        };
        let metadata = current.map_or_else(new, |it| it.meta().to_object_meta());
        let work = ManifestWork {
            metadata,
            spec,
            ..ManifestWork::default()
        };
        changes.works.extend(
            self.context
                .registry
                .prepare::<kinds::Works>(current, &work)
                .await?,
        );
        Ok(true)
    }

    pub(super) fn delete(
        &self,
        work: Option<&Arc<Record>>,
        changes: &mut Changes,
    ) -> Result<(), Error> {
        if let Some(work) = work {
            let options = DeleteOptions::for_works_of(self.record);
            changes
                .works
                .extend(self.context.registry.prepare_delete(work, &options)?);
        }
        Ok(())
    }
}
