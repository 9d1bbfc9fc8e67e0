//! The rule that a user cannot delete a replica set's copy on one cluster. The set would create the
//! work again at once, so its objects would be deleted, and its Jobs run again, for nothing.
//!
//! [`super::Works`] applies the rule to delete requests.

use roadstead_model::api::{add_on, placement, replica_set};

use super::{ClusterAddOns, Decisions, Kind, ReplicaSets};
use crate::store::{Cache, Error, Record};

/// Why the work cannot be deleted, if it cannot. A copy can be deleted once its set is gone or has
/// stopped selecting its cluster, because nothing would then create it again.
pub(super) fn deletion_refusal(work: &Record, cache: &Cache) -> Result<Option<String>, Error> {
    let is_live = |record: &Record| record.meta().deletion_timestamp.is_none();
    let label = work.meta().labels.get(replica_set::label::SET);
    let owner = label.and_then(|label| replica_set::parse_set_label(label));
    let Some((namespace, name)) = owner.filter(|_| is_live(work)) else {
        return Ok(None);
    };
    let set = cache.get(ReplicaSets::RESOURCE, namespace, name);
    let Some(set) = set.filter(|set| is_live(set)) else {
        return Ok(None);
    };
    let (cluster, work) = (&work.key().namespace, &work.key().name);
    if namespace == add_on::NAMESPACE {
        let is_enabled = cache
            .get(ClusterAddOns::RESOURCE, cluster, name)
            .is_some_and(|it| is_live(it));
        return Ok(is_enabled.then(|| format!(
            "work {work} on cluster {cluster} belongs to an add-on, which would create it again. \
             To remove it, run `roadstead addon disable {name} --cluster {cluster}`"
        )));
    }
    Ok(placement_selecting(cluster, set, cache)?.map(|placement| {
        format!(
            "work {work} on cluster {cluster} is a copy of the replica set {namespace}/{name}, which would create it again. \
             To take the set off this cluster, change the cluster's labels or the Placement {placement} (--cluster-selector). \
             To leave the copy as it is, run `roadstead suspend {work} --cluster {cluster}`. \
             To delete the set everywhere, run `roadstead delete manifestworkreplicaset/{name} -n {namespace}`"
        )
    }))
}

/// The name of one of the set's Placements that selects the cluster.
fn placement_selecting(
    cluster: &str,
    set: &Record,
    cache: &Cache,
) -> Result<Option<String>, Error> {
    for reference in set.read_spec::<ReplicaSets>()?.placement_refs {
        if selects(&set.key().namespace, &reference.name, cluster, cache)? {
            return Ok(Some(reference.name));
        }
    }
    Ok(None)
}

/// Whether a Placement's decisions have the cluster.
pub(super) fn selects(
    namespace: &str,
    name: &str,
    cluster: &str,
    cache: &Cache,
) -> Result<bool, Error> {
    for decision in cache.in_namespace(Decisions::RESOURCE, namespace) {
        let placement = decision.meta().labels.get(placement::label::PLACEMENT);
        if placement.is_some_and(|it| it == name) {
            let selected = decision.read_status::<Decisions>()?.decisions;
            if selected.iter().any(|it| it.cluster_name == cluster) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
