//! Searches a Namespace for objects that would be deleted with it. It is called once the works' own
//! objects have been removed.

use std::{collections::HashSet, pin::pin};

use futures::{StreamExt, TryStreamExt, future::ready, stream};
use roadstead_model::{
    api::data::{self, RemovalCause},
    kubernetes::manifest::{Identity, items},
};
use serde_json::Value;

use super::owners::is_ephemeral;
use crate::{
    kubernetes::{self, ApiError, Query},
    reconcile::{
        context::MAX_CONCURRENT_OBJECTS,
        object::{
            managed_fields,
            metadata::{is_terminating, other_agent_of, uid_of},
        },
        shared::Shared,
    },
};

/// Each group and kind that a namespace can hold.
type Kinds<'a> = HashSet<(&'a str, &'a str)>;
type Predicate<'a> = dyn Fn(Identity, &Value, &Kinds) -> bool + Sync + 'a;

/// Names an object that Kubernetes did not create by itself and that is not being deleted. Data is
/// searched first.
pub async fn first_foreign_object(
    shared: &Shared,
    namespace: &str,
) -> Result<Option<String>, ApiError> {
    first_match(shared, namespace, &is_foreign).await
}

/// Names an object that consent to delete the Namespace does not cover: another agent's, one that
/// an annotation keeps, or kept data whose UID is not among `requested`.
pub async fn first_protected_object(
    shared: &Shared,
    namespace: &str,
    requested: &[String],
) -> Result<Option<String>, ApiError> {
    let mut kept = shared.kept.objects();
    kept.retain(|it| !requested.contains(&it.uid));
    let is_protected = |_: Identity, object: &Value, _: &Kinds| {
        !is_terminating(object)
            && (other_agent_of(object, &shared.settings.namespace).is_some()
                || data::is_kept(object, RemovalCause::Delete)
                || kept.iter().any(|it| it.uid == uid_of(object)))
    };
    first_match(shared, namespace, &is_protected).await
}

async fn first_match(
    shared: &Shared,
    namespace: &str,
    matches: &Predicate<'_>,
) -> Result<Option<String>, ApiError> {
    let _permit = shared.data_searches.namespace_permit().await;
    let mut queries = every_resource(shared, namespace).await?;
    queries.sort_by_key(|query| !data::is_data(&query.group, &query.kind));
    let kinds: Kinds = (queries.iter())
        .map(|query| (query.group.as_str(), query.kind.as_str()))
        .collect();
    let searches: Vec<_> = (queries.iter())
        .map(|query| search(shared, query, &kinds, matches))
        .collect();
    let found = stream::iter(searches).buffered(MAX_CONCURRENT_OBJECTS);
    pin!(found.try_filter_map(|found| ready(Ok(found))))
        .try_next()
        .await
}

/// Every resource that the namespace controller would delete, except Events.
async fn every_resource(shared: &Shared, namespace: &str) -> Result<Vec<Query>, ApiError> {
    let cluster = &shared.cluster;
    let (mut queries, mut seen) = (Vec::new(), HashSet::new());
    for (group, version) in cluster.group_versions().await? {
        for found in cluster.resource_types(&group, &version).await? {
            let is_event = found.kind == "Event" && matches!(&*group, "" | "events.k8s.io");
            if found.namespaced
                && found.deletable
                && !is_event
                && seen.insert((group.clone(), found.resource.clone()))
            {
                queries.push(Query::of(&group, &version, found, namespace));
            }
        }
    }
    Ok(queries)
}

async fn search(
    shared: &Shared,
    query: &Query,
    kinds: &Kinds<'_>,
    matches: &Predicate<'_>,
) -> Result<Option<String>, ApiError> {
    let mut objects = pin!(kubernetes::list_all(&*shared.cluster, query));
    while let Some(object) = objects.try_next().await? {
        let identity = Identity {
            group: &query.group,
            kind: &query.kind,
            ..Identity::of(&object)
        };
        if matches(identity, &object, kinds) {
            return Ok(Some(identity.to_string()));
        }
    }
    Ok(None)
}

fn is_foreign(identity: Identity, object: &Value, kinds: &Kinds) -> bool {
    if is_terminating(object) {
        return false;
    }
    if data::is_data(identity.group, identity.kind) {
        return !is_ephemeral(object);
    }
    // A dependent object is deleted with its owners, and each owner is either gone or checked
    // separately.
    let owners = items(&object["metadata"]["ownerReferences"]);
    let is_inside = |owner: Identity| kinds.contains(&(owner.group, owner.kind));
    let is_dependent = !owners.is_empty() && owners.iter().map(Identity::of).all(is_inside);
    !is_dependent && !is_made_by_kubernetes(identity, object)
}

fn is_made_by_kubernetes(identity: Identity, object: &Value) -> bool {
    match (identity.group, identity.kind, identity.name) {
        ("", "ServiceAccount", "default") | ("", "ConfigMap", "kube-root-ca.crt") => true,
        // They have no owner reference, and outlive their Service for a moment.
        ("", "Endpoints", _) => {
            object["metadata"]["labels"]["endpoints.kubernetes.io/managed-by"]
                == "endpoint-controller"
                || managed_fields::managers(object).any(|it| it.name() == "kube-controller-manager")
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_foreign_objects_keep_a_namespace() {
        let kinds = Kinds::from([("", "Pod"), ("apps", "StatefulSet")]);
        let owned_by = |api_version, kind| {
            let owner =
                json!({"apiVersion": api_version, "kind": kind, "name": "db", "controller": true});
            json!({"ownerReferences": [owner]})
        };
        let written_by = |manager| json!({"managedFields": [{"manager": manager}]});
        let claim = "PersistentVolumeClaim";
        for (kind, name, mut metadata, expected) in [
            ("ConfigMap", "theirs", json!({}), true),
            ("ConfigMap", "kube-root-ca.crt", json!({}), false),
            ("ServiceAccount", "default", json!({}), false),
            ("ServiceAccount", "builder", json!({}), true),
            ("Secret", "a", json!({"deletionTimestamp": "now"}), false),
            ("Pod", "db-0", owned_by("apps/v1", "StatefulSet"), false),
            ("Secret", "a", owned_by("example.com/v1", "Tenant"), true),
            (claim, "data-db-0", owned_by("apps/v1", "StatefulSet"), true),
            (claim, "db-scratch", owned_by("v1", "Pod"), false),
            (claim, "results", owned_by("v1", "Pod"), true),
            (
                "Endpoints",
                "a",
                written_by("kube-controller-manager"),
                false,
            ),
            ("Endpoints", "a", written_by("kubectl"), true),
        ] {
            metadata["name"] = name.into();
            let object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
            let found = is_foreign(Identity::of(&object), &object, &kinds);
            assert_eq!(found, expected, "{object}");
        }
    }
}
