//! What the rollout controller last planned for each add-on. The add-on controller reads it, and so needs no
//! copy of the revisions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use roadstead_model::planners::rollout::Renderer;
use tokio::sync::watch;

use crate::{
    controllers::runtime::{Triggers, trigger_on},
    store::{Record, Revision},
};

pub struct AddOnPlan {
    /// The revision that stands, or why there is none.
    pub revision: Result<Arc<Renderer>, String>,
    /// The clusters that are to have the add-on, each with its entry of `placementRefs`.
    pub chosen: BTreeMap<String, String>,
    /// Whether a cluster that is not among `chosen` is known to be unwanted.
    pub is_complete: bool,
    /// The latest revision, if it has failed, with the rollout's message.
    pub failed: Option<(Arc<Renderer>, String)>,
    /// The store's revision of each ManagedClusterAddOn that it was made from, by cluster.
    made_from: BTreeMap<String, Revision>,
}

impl AddOnPlan {
    /// It chooses no cluster yet.
    pub(super) fn new(
        revision: Result<Arc<Renderer>, String>,
        is_complete: bool,
        clusters: &[Arc<Record>],
    ) -> Self {
        Self {
            revision,
            chosen: BTreeMap::new(),
            is_complete,
            failed: None,
            made_from: clusters
                .iter()
                .map(|it| (it.key().namespace.to_string(), it.desired.revision))
                .collect(),
        }
    }

    /// Until it does, a status would take the cluster's earlier configs for the ones that it now names.
    pub fn follows(&self, cluster_add_on: &Record) -> bool {
        self.made_from.get(cluster_add_on.key().namespace.as_str())
            == Some(&cluster_add_on.desired.revision)
    }

    fn has_same_revisions(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|it| {
            let failed = it
                .failed
                .as_ref()
                .map(|(revision, message)| (revision.digest(), message));
            (
                it.revision.as_ref().map(|it| it.digest()),
                it.is_complete,
                failed,
            )
        });
        own == others
    }
}

/// The clusters for which a plan has changed.
#[derive(Default)]
pub struct AffectedClusters {
    pub all: bool,
    pub named: BTreeSet<String>,
}

#[derive(Default)]
struct State {
    plans: BTreeMap<String, Arc<AddOnPlan>>,
    affected: AffectedClusters,
}

/// Clones share their state.
#[derive(Clone, Default)]
pub struct AddOnPlans {
    state: Arc<Mutex<State>>,
    changed: watch::Sender<()>,
}

impl AddOnPlans {
    /// By the add-on's name. It lacks those that this leader has not planned yet.
    pub fn all(&self) -> BTreeMap<String, Arc<AddOnPlan>> {
        self.state.lock().plans.clone()
    }

    pub(super) fn set(&self, name: &str, plan: Option<AddOnPlan>) {
        let State { plans, affected } = &mut *self.state.lock();
        match (plans.remove(name), &plan) {
            (None, None) => return,
            (Some(old), Some(new)) if old.has_same_revisions(new) => {
                affected.named.extend(
                    differing(&old.chosen, &new.chosen)
                        .chain(differing(&old.made_from, &new.made_from)),
                );
            }
            _ => affected.all = true,
        }
        plans.extend(plan.map(|plan| (name.to_owned(), Arc::new(plan))));
        if affected.all || !affected.named.is_empty() {
            self.changed.send_replace(());
        }
    }

    /// Yields when [`Self::take_affected`] has something.
    pub fn triggers(&self) -> Triggers {
        trigger_on(self.changed.subscribe())
    }

    pub fn take_affected(&self) -> AffectedClusters {
        std::mem::take(&mut self.state.lock().affected)
    }
}

fn differing<'a, T: PartialEq>(
    old: &'a BTreeMap<String, T>,
    new: &'a BTreeMap<String, T>,
) -> impl Iterator<Item = String> {
    old.keys()
        .chain(new.keys())
        .filter(|it| old.get(*it) != new.get(*it))
        .cloned()
}
