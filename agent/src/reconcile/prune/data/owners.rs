//! Finds the objects whose deletion would make the garbage collector delete data.

use std::{collections::HashMap, pin::pin, time::Duration};

use futures::TryStreamExt;
use roadstead_model::{
    api::{data, work::ResourceIdentifier},
    kubernetes::manifest::{Identity, items, text},
};
use serde_json::Value;
use tokio::time::Instant;

use crate::{
    kubernetes::{self, ApiError, Query, ResourceType, Verb},
    reconcile::{
        context::ReconcileContext,
        data_searches::OwnersOfData,
        object::metadata::{is_terminating, uid_of},
    },
};

/// How long to trust discovery's answer that a kind is not served. Most clusters have no volume
/// snapshots, and every removal would otherwise ask again.
const MISSING_KIND_LIFETIME: Duration = Duration::from_secs(10);

/// Names some data that the object with this UID owns.
pub(super) async fn data_owned_by(
    ctx: &ReconcileContext<'_>,
    namespace: &str,
    uid: &str,
) -> Result<Option<String>, ApiError> {
    let mut known = ctx.owners_of_data.lock().await;
    if !known.contains_key(namespace) {
        let search = Box::pin(find_owners(ctx, namespace));
        let found = ctx.shared.data_searches.share(namespace, search).await;
        known.insert(namespace.into(), found);
    }
    let owners = known[namespace].as_ref().map_err(Clone::clone)?;
    Ok(owners.get(uid).cloned())
}

async fn find_owners(ctx: &ReconcileContext<'_>, namespace: &str) -> OwnersOfData {
    // Works whose reconciles began later than this one's may share the result.
    let (mut owners, began) = (HashMap::new(), Instant::now());
    for query in data_queries(ctx, namespace, began).await? {
        let mut objects = pin!(kubernetes::list_all(&*ctx.shared.cluster, &query));
        while let Some(object) = objects.try_next().await? {
            if !is_terminating(&object) && !is_ephemeral(&object) {
                let name = Identity {
                    kind: &query.kind,
                    ..Identity::of(&object)
                };
                add_ancestors(ctx, &mut owners, name.to_string(), object, began).await?;
            }
        }
    }
    Ok(owners.into())
}

/// A namespaced object can own only what is in its namespace.
async fn data_queries(
    ctx: &ReconcileContext<'_>,
    namespace: &str,
    began: Instant,
) -> Result<Vec<Query>, ApiError> {
    let discovery = &ctx.shared.discovery;
    let since = began.checked_sub(MISSING_KIND_LIFETIME);
    let mut queries = Vec::new();
    for (group, kind) in data::KINDS {
        let found = discovery.find_in_any_version(group, kind, since.unwrap_or(began));
        if let Some((version, found)) = found.await?
            && (found.namespaced || namespace.is_empty())
        {
            queries.push(Query::of(group, &version, found, namespace));
        }
    }
    Ok(queries)
}

async fn add_ancestors(
    ctx: &ReconcileContext<'_>,
    owners: &mut HashMap<String, String>,
    data: String,
    object: Value,
    began: Instant,
) -> Result<(), ApiError> {
    let mut dependents = vec![object];
    while let Some(dependent) = dependents.pop() {
        let metadata = &dependent["metadata"];
        for reference in items(&metadata["ownerReferences"]) {
            let uid = text(&reference["uid"]);
            if !owners.contains_key(uid) {
                owners.insert(uid.into(), data.clone());
                let owner = get_owner(ctx, reference, text(&metadata["namespace"]), began).await?;
                dependents.extend(owner.filter(|owner| uid_of(owner) == uid));
            }
        }
    }
    Ok(())
}

async fn get_owner(
    ctx: &ReconcileContext<'_>,
    reference: &Value,
    namespace: &str,
    began: Instant,
) -> Result<Option<Value>, ApiError> {
    let Identity { group, kind, .. } = Identity::of(reference);
    let found = (ctx.shared.discovery).find_in_any_version(group, kind, began);
    let Some((version, found)) = found.await? else {
        return Ok(None);
    };
    let ResourceType {
        resource,
        namespaced,
        ..
    } = found;
    let id = ResourceIdentifier {
        group: group.into(),
        resource,
        namespace: if namespaced { namespace } else { "" }.into(),
        name: text(&reference["name"]).into(),
    };
    match ctx.send_as_agent(&id, &version, Verb::Get).await {
        Ok(reply) => Ok(Some(reply.object)),
        Err(error) if error.is_object_missing() => Ok(None),
        Err(error) => Err(error),
    }
}

/// Whether this is the claim of a pod's generic ephemeral volume, which is scratch space.
/// Kubernetes names it after the pod and makes the pod its controller.
pub(super) fn is_ephemeral(claim: &Value) -> bool {
    let metadata = &claim["metadata"];
    items(&metadata["ownerReferences"]).iter().any(|owner| {
        Identity::of(owner).is("", "Pod")
            && owner["controller"] == true
            && text(&metadata["name"]).starts_with(&format!("{}-", text(&owner["name"])))
    })
}
