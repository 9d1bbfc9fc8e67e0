//! Asks the management cluster, with SubjectAccessReviews, what its users may do in aggregated
//! mode.

use std::time::{Duration, Instant};

use hashlink::LruCache;
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Access, BINDINGS, Decision, Grant, SETS, Verb, grant::Coverage};
use crate::{
    auth::{
        authentication::front_proxy::User,
        management_cluster::{Client, ManagementClusterError},
    },
    kinds::Names,
};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
/// As long as Kubernetes' own extension servers keep an answer.
const ANSWER_TTL: Duration = Duration::from_secs(10);
const MAX_CACHED_ANSWERS: usize = 4096;

const CONTROLLER_MANAGER_USERS: [&str; 3] = [
    "system:kube-controller-manager",
    "system:serviceaccount:kube-system:namespace-controller",
    "system:serviceaccount:kube-system:generic-garbage-collector",
];
/// Some distributions run the controller manager as another user, so it is also recognised by its
/// user agent.
const CONTROLLER_MANAGER_AGENT: &str = "kube-controller-manager/";

pub(in crate::auth) struct Reviewer {
    client: Client,
    /// Each group and version in which a resource is served, by the resource's name in the store.
    served_versions: Vec<(&'static str, Names)>,
    /// Recent answers, by the digest of their question, each with the time at which it was asked.
    answers: Mutex<LruCache<String, (Instant, bool)>>,
}

/// The management cluster's own clean-up must be able to finish, but must delete nothing on the
/// hub, because that would remove workloads from other clusters.
fn for_controller_manager(access: &Access) -> Decision {
    let coverage = match access.verb {
        // The namespace controller deletes each collection, and then lists it to see that it is
        // empty. Both calls succeed, and cover no object.
        Verb::List | Verb::DeleteCollection if !access.namespace.is_empty() => Coverage::Nothing,
        verb if verb.writes() => {
            return Decision::Deny("only an explicit delete deletes on a hub".into());
        }
        // The garbage collector must find our objects, or it would delete what they own. It is
        // shown no owner references, so it neither deletes our objects nor waits for them.
        _ => Coverage::All,
    };
    Decision::Allow(Grant {
        coverage,
        hides_secrets: true,
        hides_owners: true,
        sources: Vec::new(),
    })
}

impl Reviewer {
    pub fn new(client: Client, served_versions: Vec<(&'static str, Names)>) -> Self {
        Self {
            client,
            served_versions,
            answers: Mutex::new(LruCache::new(MAX_CACHED_ANSWERS)),
        }
    }

    pub async fn decide(
        &self,
        user: &User,
        access: &Access<'_>,
    ) -> Result<Decision, ManagementClusterError> {
        if !self.allows(user, access).await? {
            return Ok(Decision::Deny(
                "the management cluster does not allow it".into(),
            ));
        }
        if CONTROLLER_MANAGER_USERS.contains(&user.name.as_str())
            || user.user_agent.starts_with(CONTROLLER_MANAGER_AGENT)
        {
            return Ok(for_controller_manager(access));
        }
        // This catches a namespace controller that was not recognised above.
        if access.verb == Verb::DeleteCollection && self.is_terminating(access.namespace).await? {
            let why = "the namespace is being deleted, which must not remove workloads; delete objects by name";
            return Ok(Decision::Deny(why.into()));
        }
        // As in Open Cluster Management, creating a binding needs the right to bind its set. A
        // binding has the name of its set.
        if (access.resource, access.verb) == (BINDINGS, Verb::Create) && !access.name.is_empty() {
            let bind = Access {
                subresource: "bind",
                ..Access::new(Verb::Create, SETS, "", access.name)
            };
            if !self.allows(user, &bind).await? {
                return Ok(Decision::Deny(format!("that needs the right to {bind}")));
            }
        }
        let update = Access::new(Verb::Update, access.resource, access.namespace, access.name);
        let may_write = matches!(access.verb, Verb::Create | Verb::Update | Verb::Patch)
            || self.allows(user, &update).await?;
        Ok(Decision::Allow(Grant {
            coverage: Coverage::All,
            hides_secrets: !may_write,
            hides_owners: false,
            sources: Vec::new(),
        }))
    }

    /// A kind that is served in several groups is one kind, so a right in any of them counts.
    async fn allows(
        &self,
        user: &User,
        access: &Access<'_>,
    ) -> Result<bool, ManagementClusterError> {
        for (resource, names) in &self.served_versions {
            if *resource != access.resource {
                continue;
            }
            // Kubernetes authorises a create before it knows the name.
            let is_creation = access.verb == Verb::Create && access.subresource.is_empty();
            let attributes = json!({
                "verb": access.verb.as_str(),
                "group": names.group,
                "version": names.version,
                "resource": names.resource,
                "subresource": access.subresource,
                "namespace": access.namespace,
                "name": if is_creation { "" } else { access.name },
            });
            if self.review(user, attributes).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn review(&self, user: &User, attributes: Value) -> Result<bool, ManagementClusterError> {
        let question = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SubjectAccessReview",
            "spec": {"user": user.name, "uid": user.uid, "groups": user.groups, "extra": user.extra, "resourceAttributes": attributes},
        });
        let key = roadstead_model::canonical::digest_of(&question);
        let known = self.answers.lock().get(&key).copied();
        if let Some((_, allowed)) = known.filter(|(asked, _)| asked.elapsed() < ANSWER_TTL) {
            return Ok(allowed);
        }
        let asked = Instant::now();
        let answer = self.client.send(Method::POST, REVIEWS, &question).await?;
        let allowed = answer["status"]["allowed"] == true;
        self.answers.lock().insert(key, (asked, allowed));
        Ok(allowed)
    }

    async fn is_terminating(&self, namespace: &str) -> Result<bool, ManagementClusterError> {
        if namespace.is_empty() {
            return Ok(false);
        }
        let found = self.client.find("/api/v1/namespaces", namespace).await?;
        Ok(found.is_some_and(|found| !found["metadata"]["deletionTimestamp"].is_null()))
    }
}
