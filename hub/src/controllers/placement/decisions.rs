//! Makes a Placement's choice, and stores it as the Placement's status and PlacementDecisions.
//!
//! The placement controller calls it. So does the rollout controller, which must plan a replica set
//! from the same snapshot as its Placements' choices. The two share a worker, so their calls never
//! overlap, and no call has an older snapshot than the one before.

use std::{collections::BTreeMap, sync::Arc};

use compact_str::CompactString;
use parking_lot::Mutex;
use roadstead_model::{
    api::placement::PlacementDecision,
    health::work_status,
    kubernetes::meta::{ObjectMeta, OwnerReference},
    planners::placement::Selection,
};
use tokio::sync::watch;

use super::choice::{PlacementChoice, choose, is_disabled};
use crate::{
    controllers::{
        fleet::{FleetSnapshot, Records},
        runtime::{NamespacedName, Priority, Triggers, trigger_on},
    },
    kinds::{Decisions, Kind, Placements},
    registry::{Error, Registry},
    store::{Key, Record, Revision, Write},
    system::clock,
};

/// Clones share their state.
#[derive(Clone)]
pub struct PlacementDecider {
    registry: Registry,
    state: Arc<Mutex<DeciderState>>,
    choice_changed: watch::Sender<()>,
}

/// A restart may lose this, since it is worked out again.
#[derive(Default)]
struct DeciderState {
    choices: BTreeMap<NamespacedName, CachedChoice>,
    /// The namespaces whose replica sets must be planned again, and how urgently.
    changed: Vec<(CompactString, Priority)>,
}

struct CachedChoice {
    choice: PlacementChoice,
    /// The revisions of the Placement's spec and of the fleet from which the choice was made and
    /// stored. `None` if an unreadable object prevented that.
    made_from: Option<(Revision, Revision)>,
}

impl CachedChoice {
    fn is_current(&self, revisions: (Revision, Revision)) -> bool {
        let expiry = self.choice.selection.wake_at;
        self.made_from == Some(revisions) && expiry.is_none_or(|time| time > clock::now())
    }
}

impl PlacementDecider {
    pub fn new(registry: &Registry) -> Self {
        Self {
            registry: registry.clone(),
            state: Arc::default(),
            choice_changed: watch::Sender::new(()),
        }
    }

    /// The Placement's choice for `snapshot`, once it is stored. `None` if the Placement is gone.
    pub async fn decide(
        &self,
        name: &NamespacedName,
        snapshot: &FleetSnapshot,
    ) -> Result<Option<PlacementChoice>, Error> {
        let owned = snapshot.placement(name);
        let earlier = self.state.lock().choices.remove(name);
        let Some(placement) = &owned.owner else {
            let removals = owned.children.values().map(|it| Write::remove(it));
            self.commit(removals.collect()).await?;
            return Ok(None);
        };
        let revisions = (placement.desired.revision, snapshot.fleet_revision);
        let cached = match earlier {
            Some(cached) if cached.is_current(revisions) => cached,
            earlier => {
                let (selection, made_from) = match choose(snapshot, placement) {
                    Ok(selection) if is_disabled(placement) => (selection, Some(revisions)),
                    Ok(selection) => {
                        let writes = self.writes(placement, &selection, owned.children.clone());
                        self.commit(writes.await?).await?;
                        (selection, Some(revisions))
                    }
                    Err(unreadable) => (unreadable.into(), None),
                };
                self.announce(name, earlier, &selection);
                let choice = PlacementChoice {
                    generation: placement.meta().generation,
                    selection: Arc::new(selection),
                };
                CachedChoice { choice, made_from }
            }
        };
        let choice = cached.choice.clone();
        self.state.lock().choices.insert(name.clone(), cached);
        Ok(Some(choice))
    }

    /// Yields when [`Self::take_changed_namespaces`] has something.
    pub fn triggers(&self) -> Triggers {
        trigger_on(self.choice_changed.subscribe())
    }

    /// The namespaces in which a choice has changed since the last call.
    pub fn take_changed_namespaces(&self) -> Vec<(CompactString, Priority)> {
        std::mem::take(&mut self.state.lock().changed)
    }

    fn announce(
        &self,
        name: &NamespacedName,
        earlier: Option<CachedChoice>,
        selection: &Selection,
    ) {
        let priority = match earlier {
            // The leader has just started, or the Placement's creation has already enqueued the sets.
            None => Priority::Low,
            Some(earlier) if *earlier.choice.selection == *selection => return,
            Some(_) => Priority::Normal,
        };
        let entry = (name.namespace.clone(), priority);
        self.state.lock().changed.push(entry);
        self.choice_changed.send_replace(());
    }

    async fn commit(&self, writes: Vec<Write>) -> Result<(), Error> {
        if !writes.is_empty() {
            self.registry.store().commit(writes).await?;
        }
        Ok(())
    }

    /// They must be one commit, or a reader could miss a cluster that moves between two decisions.
    async fn writes(
        &self,
        placement: &Record,
        selection: &Selection,
        mut existing: Records,
    ) -> Result<Vec<Write>, Error> {
        let meta = placement.meta();
        let before = placement.read_status::<Placements>()?;
        let (mut status, decisions) = selection.publish(&meta.name);
        // A misconfigured Placement has no groups, and keeps its last decisions.
        if selection.groups.is_empty() {
            (status.number_of_selected_clusters, status.decision_groups) = (
                before.number_of_selected_clusters,
                before.decision_groups.clone(),
            );
            existing.clear();
        }
        work_status::stamp_hub_conditions(
            &mut status.conditions,
            &before.conditions,
            meta.generation,
            clock::now(),
        );
        let mut writes = Vec::from_iter(
            (status != before).then(|| Write::status::<Placements>(placement, &status)),
        );
        for decision in decisions {
            let current = existing.remove(&Key::new(
                Decisions::RESOURCE,
                &meta.namespace,
                &decision.name,
            ));
            let metadata = ObjectMeta {
                name: decision.name,
                namespace: meta.namespace.to_string(),
                labels: decision.labels,
                owner_references: vec![owner_reference(&meta.to_object_meta())],
                ..ObjectMeta::default()
            };
            let write = match &current {
                Some(current)
                    if (&current.meta().labels, &*current.meta().owner_references)
                        == (&metadata.labels, &*metadata.owner_references) =>
                {
                    (current.read_status::<Decisions>()? != decision.status)
                        .then(|| Write::touch(current))
                }
                _ => {
                    self.registry
                        .prepare::<Decisions>(
                            current.as_ref(),
                            &PlacementDecision {
                                metadata,
                                ..Default::default()
                            },
                        )
                        .await?
                }
            };
            writes.extend(write.map(|write| write.with_status::<Decisions>(&decision.status)));
        }
        writes.extend(existing.values().map(|surplus| Write::remove(surplus)));
        Ok(writes)
    }
}

fn owner_reference(placement: &ObjectMeta) -> OwnerReference {
    OwnerReference {
        api_version: Placements::NAMES.api_version(),
        kind: Placements::NAMES.kind.into(),
        name: placement.name.clone(),
        uid: placement.uid.clone(),
        controller: Some(true),
        block_owner_deletion: None,
    }
}
