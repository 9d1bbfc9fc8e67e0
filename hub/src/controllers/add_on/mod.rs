//! The add-on controller: keeps what each cluster has beside an add-on's rollout. That is the
//! ManagedClusterAddOn and its status, its credentials, the work that observes its Lease, and the cluster's label.
//! It runs on the leader, and its key is a cluster.
//!
//! The rollout controller writes the work with the add-on's objects.

mod cluster;
mod credentials;
mod installation;

use std::collections::BTreeSet;

use async_trait::async_trait;
use roadstead_model::api::add_on::WORK_PREFIX;

use super::{
    context::ControllerContext,
    rollout::AddOnPlans,
    runtime::{Controller, Enqueuer, NamespacedName, Priority, Requeue, Triggers},
};
use crate::{
    kinds::{AddOns, ClusterAddOns, Credentials, Kind, RoleGrants},
    pki::ca_store,
    registry::Error,
    store::{CLUSTERS, Change, WORKS},
};

pub struct AddOnController {
    context: ControllerContext,
    plans: AddOnPlans,
}

impl AddOnController {
    pub fn new(context: &ControllerContext, plans: &AddOnPlans) -> Self {
        Self {
            context: context.clone(),
            plans: plans.clone(),
        }
    }
}

fn enqueue(cluster: &str, queue: &mut Enqueuer) {
    queue.add(NamespacedName::new("", cluster), Priority::Normal);
}

#[async_trait]
impl Controller for AddOnController {
    fn name(&self) -> &'static str {
        "add_on"
    }

    fn resync(&mut self, queue: &mut Enqueuer) {
        let view = self.context.store().view();
        let clusters = view.all(CLUSTERS).map(|it| &it.key().name);
        let enabled = view
            .all(ClusterAddOns::RESOURCE)
            .map(|it| &it.key().namespace);
        for cluster in BTreeSet::from_iter(clusters.chain(enabled)) {
            enqueue(cluster, queue);
        }
    }

    fn watch(&mut self, changes: &[Change], queue: &mut Enqueuer) {
        let mut concerns_all = false;
        for change in changes {
            let key = change.record.key();
            match key.resource.as_str() {
                WORKS if !key.name.starts_with(WORK_PREFIX) => {}
                WORKS | ClusterAddOns::RESOURCE => enqueue(&key.namespace, queue),
                CLUSTERS => enqueue(&key.name, queue),
                AddOns::RESOURCE => {
                    let before = change.before.as_ref().map(|it| it.desired.revision);
                    concerns_all |= before != change.after().map(|it| it.desired.revision);
                }
                Credentials::RESOURCE | RoleGrants::RESOURCE | ca_store::RESOURCE => {
                    concerns_all = true
                }
                _ => {}
            }
        }
        if concerns_all {
            self.resync(queue);
        }
    }

    async fn reconcile(&mut self, key: &NamespacedName) -> Result<Requeue, Error> {
        let renewal = cluster::reconcile(&self.context, &self.plans.all(), &key.name).await?;
        Ok(Requeue::at_whole_second(renewal))
    }

    fn triggers(&self) -> Triggers {
        self.plans.triggers()
    }

    fn triggered(&mut self, queue: &mut Enqueuer) {
        let affected = self.plans.take_affected();
        if affected.all {
            self.resync(queue);
        }
        affected.named.iter().for_each(|it| enqueue(it, queue));
    }

    fn requeue_priority(&self) -> Priority {
        Priority::Normal
    }
}
