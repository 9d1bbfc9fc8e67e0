//! Tells a wait whether a replica set's status reflects the latest edits of its Placements.

use std::collections::BTreeMap;

use roadstead_model::api::replica_set::{self, ReplicaSetSpec};
use serde_json::Value;

use crate::hub::Hub;
use crate::kinds::{PLACEMENT, rollout_of};
use crate::target::CommandTarget;
use crate::typed;

/// The generations of a set's Placements. A new selector leaves the set's own generation as it is,
/// so only these tell a status that follows it from one that does not.
#[derive(Default)]
pub struct PlacementGenerations(BTreeMap<String, i64>);

impl PlacementGenerations {
    /// Empty for any other kind.
    pub async fn fetch(
        hub: &Hub,
        target: &CommandTarget<'_>,
        object: &Value,
    ) -> anyhow::Result<Self> {
        let mut generations = Self::default();
        if target.resource.kind != replica_set::KIND {
            return Ok(generations);
        }
        let spec = typed::spec::<ReplicaSetSpec>(object)?;
        for reference in &spec.placement_refs {
            let Some((namespace, name)) =
                spec.roadstead.placement(&target.namespace, &reference.name)
            else {
                continue;
            };
            let path = hub.resource(PLACEMENT)?.path(namespace, name);
            if let Some(placement) = hub.get(&path).await? {
                let generation = typed::metadata(&placement)?.generation;
                generations.0.insert(reference.name.clone(), generation);
            }
        }
        Ok(generations)
    }

    /// Whether the set's status was computed from these generations, or from later ones.
    pub fn is_observed_by(&self, set: &Value) -> anyhow::Result<bool> {
        if self.0.is_empty() {
            return Ok(true);
        }
        let observed = rollout_of(set)?.placement_generations;
        let references = typed::spec::<ReplicaSetSpec>(set)?.placement_refs;
        Ok((references.iter()).all(|it| observed.get(&it.name) >= self.0.get(&it.name)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_status_from_before_a_new_selector_does_not_count() {
        let set = |followed| {
            json!({
                "spec": {"placementRefs": [{"name": "web"}]},
                "status": {"health": {"rollout": {"placementGenerations": {"web": followed}}}},
            })
        };
        let generations = PlacementGenerations([("web".into(), 2)].into());
        assert_eq!(
            [1, 2, 3].map(|followed| generations.is_observed_by(&set(followed)).unwrap()),
            [false, true, true]
        );
    }
}
