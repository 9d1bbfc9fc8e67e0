//! What an add-on may do with no RoleGrant: read its own ManagedClusterAddOn, write that object's status,
//! and keep its own cluster's scores.

use super::{Access, Decision, Grant, Verb, grant::Coverage};
use crate::{
    kinds::{ClusterAddOns, Kind, Scores},
    store::Key,
};

pub(in crate::auth) fn decide(cluster: &str, add_on: &str, access: &Access) -> Decision {
    // A list or a watch may name neither, and is then filtered.
    let is_own =
        |asked: &str, own: &str| asked == own || (asked.is_empty() && !access.verb.writes());
    let name = match (access.resource, access.subresource, access.verb) {
        (Scores::RESOURCE, "" | "status", _) => Some(""),
        (ClusterAddOns::RESOURCE, "" | "status", Verb::Get | Verb::List | Verb::Watch)
        | (ClusterAddOns::RESOURCE, "status", Verb::Update | Verb::Patch) => {
            Some(add_on).filter(|it| is_own(access.name, it))
        }
        _ => None,
    };
    match name.filter(|_| is_own(access.namespace, cluster)) {
        Some(name) => Decision::Allow(Grant {
            coverage: Coverage::Own(Key::new(access.resource, cluster, name)),
            hides_secrets: false,
            hides_owners: false,
            sources: Vec::new(),
        }),
        None => Decision::Deny(
            "an add-on reaches only its own status and its cluster's AddOnPlacementScores, and what a RoleGrant gives it".into(),
        ),
    }
}
