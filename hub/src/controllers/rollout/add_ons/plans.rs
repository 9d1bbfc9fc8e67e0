//! What the rollout controller last planned for each add-on. The add-on controller reads it, and so needs no
//! copy of the revisions.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use roadstead_model::planners::rollout::Renderer;
use tokio::sync::watch;

use crate::controllers::runtime::{Triggers, trigger_on};

pub struct AddOnPlan {
    /// The revision that stands, or why there is none.
    pub revision: Result<Arc<Renderer>, String>,
    /// The clusters that are to have the add-on, each with its entry of `placementRefs`.
    pub chosen: BTreeMap<String, String>,
    /// Whether a cluster that is not among `chosen` is known to be unwanted.
    pub is_complete: bool,
    /// The generation of each edited ManagedClusterAddOn that the revision was made from.
    pub generations: BTreeMap<String, i64>,
}

impl AddOnPlan {
    pub(super) fn without_revision(why: impl Into<String>, is_complete: bool) -> Self {
        Self {
            revision: Err(why.into()),
            chosen: BTreeMap::new(),
            is_complete,
            generations: BTreeMap::new(),
        }
    }

    /// Until it does, a status would take the cluster's earlier configs for the ones that it now names.
    pub fn follows(&self, cluster: &str, generation: i64) -> bool {
        self.revision.is_err() || self.generations.get(cluster).copied().unwrap_or(1) == generation
    }

    fn identity(&self) -> (Result<&str, &String>, bool) {
        (
            self.revision.as_ref().map(|it| it.digest()),
            self.is_complete,
        )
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
            (Some(old), Some(new)) if old.identity() == new.identity() => {
                affected.named.extend(
                    differing(&old.chosen, &new.chosen)
                        .chain(differing(&old.generations, &new.generations)),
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
