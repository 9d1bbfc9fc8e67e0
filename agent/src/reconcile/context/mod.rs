//! The context that every stage of one reconcile of one work receives. It gives access to the
//! desired state, the ledger and the cluster. The worker creates it.

mod rules;

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use roadstead_model::api::work::ResourceIdentifier;
use serde_json::{Value, json};
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout},
};

use super::{
    data_searches::OwnersOfData, desired::DesiredWork, failure::ReconcileError, shared::Shared,
};
use crate::{
    kubernetes::{ApiError, Query, Reply, Request, Verb, core_id},
    ledger::{DeletionMode, ObjectEntry, ObjectOwner},
    wake::Wake,
};

pub use self::rules::{Creation, ObjectRules, OrdinaryRules};

/// A call that takes longer is waiting on something other than the API server's capacity, such as a
/// webhook. It changes its permit for one of many more, so that it does not starve other works.
pub const MAX_PERMIT_HOLD: Duration = Duration::from_secs(1);

/// How many objects of one work are written at once.
pub const MAX_CONCURRENT_OBJECTS: usize = 8;

pub struct ReconcileContext<'a> {
    pub shared: &'a Shared,
    pub desired: &'a DesiredWork,
    pub rules: &'a dyn ObjectRules,
    pub deletion: Option<DeletionMode>,
    pub wake: &'a Wake,
    pub began: Instant,
    pub namespace_created: OnceCell<Result<(), ApiError>>,
    /// Cached by namespace. The empty name stands for the whole cluster.
    pub owners_of_data: tokio::sync::Mutex<HashMap<String, OwnersOfData>>,
    /// The earliest time for which a stage has asked for another reconcile.
    pub requeue_time: Mutex<Option<Instant>>,
}

impl ReconcileContext<'_> {
    pub fn agent(&self) -> &str {
        &self.shared.settings.namespace
    }

    /// Whether the work has changed since this reconcile began. A long reconcile must not act on a
    /// spec that has been replaced.
    pub fn is_superseded(&self) -> bool {
        let stands = |record: &crate::ledger::Record| {
            record.deletion == self.deletion && record.version() == self.desired.version
        };
        !self
            .shared
            .ledger
            .read(|state| state.record(self.desired.work()).is_some_and(stands))
    }

    /// Differs after any change to the work's ledger record.
    pub fn record_version(&self) -> Option<u64> {
        let work = self.desired.work();
        (self.shared.ledger).read(|state| Some(state.record(work)?.changed_at))
    }

    pub fn requeue_at(&self, time: Option<Instant>) {
        let mut requeue_time = self.requeue_time.lock();
        *requeue_time = requeue_time.iter().copied().chain(time).min();
    }

    pub fn entry(&self, id: &ResourceIdentifier) -> ObjectEntry {
        self.shared
            .ledger
            .read(|state| state.entry(self.desired.work(), id).cloned())
            .unwrap_or_default()
    }

    pub fn update_entry(&self, id: &ResourceIdentifier, change: impl FnOnce(&mut ObjectEntry)) {
        self.shared
            .ledger
            .edit(|state| state.update_entry(self.desired.work(), id, change));
    }

    pub fn other_owners(&self, id: &ResourceIdentifier) -> Vec<ObjectOwner> {
        self.shared
            .ledger
            .read(|state| state.other_owners(self.desired.work(), id))
    }

    /// Waits until this work's record is durable.
    pub async fn store(&self) -> Result<(), ReconcileError> {
        Ok(self.shared.ledger.store(self.desired.work()).await?)
    }

    pub fn our_objects(&self, id: &ResourceIdentifier, version: &str, kind: &str) -> Query {
        self.shared.our_objects(id, version, kind)
    }

    /// Whether the work's spec, or the hub's removal, allows data to be deleted. The spec of a
    /// rollback does not count, because data may have been created after that revision.
    pub fn may_delete_data(&self) -> bool {
        let is_ordered = |record: &crate::ledger::Record| record.delete_data;
        let (ledger, work) = (&self.shared.ledger, self.desired.work());
        (self.desired.spec.roadstead.delete_data && !self.desired.is_rollback())
            || (self.deletion.is_some()
                && ledger.read(|it| it.record(work).is_some_and(is_ordered)))
    }

    pub async fn send(&self, request: Request<'_>) -> Result<Reply, ApiError> {
        let permit = self.shared.call_permits.acquire().await;
        let mut call = self.shared.cluster.send(request);
        if let Ok(answer) = timeout(MAX_PERMIT_HOLD, &mut call).await {
            return answer;
        }
        let _slow = tokio::select! {
            biased;
            answer = &mut call => return answer,
            slow = self.shared.slow_call_permits.acquire() => slow,
        };
        drop(permit);
        call.await
    }

    /// Sends the request with the agent's own permissions.
    pub async fn send_as_agent(
        &self,
        id: &ResourceIdentifier,
        version: &str,
        verb: Verb<'_>,
    ) -> Result<Reply, ApiError> {
        self.send(Request {
            id,
            version,
            verb,
            as_user: None,
        })
        .await
    }

    /// Sends the request as the work's executor, if it names one.
    pub async fn send_as_work(
        &self,
        id: &ResourceIdentifier,
        version: &str,
        verb: Verb<'_>,
    ) -> Result<Reply, ApiError> {
        self.send(Request {
            id,
            version,
            verb,
            as_user: self.desired.executor.as_deref(),
        })
        .await
    }

    /// Asks the cluster whether the executor, if there is one, may do what the agent does for it.
    pub async fn check_executor_may(
        &self,
        verb: &str,
        id: &ResourceIdentifier,
    ) -> Result<(), ReconcileError> {
        let Some(executor) = &self.desired.executor else {
            return Ok(());
        };
        let reviews = ResourceIdentifier {
            group: "authorization.k8s.io".into(),
            resource: "selfsubjectaccessreviews".into(),
            ..Default::default()
        };
        // The API server authorises a request on a Namespace within that namespace.
        let namespace = if *id == core_id("namespaces", "", &id.name) {
            &id.name
        } else {
            &id.namespace
        };
        let attributes = json!({"verb": verb, "group": id.group, "resource": id.resource, "namespace": namespace, "name": id.name});
        let body = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": attributes}});
        match self
            .send_as_work(
                &reviews,
                "v1",
                Verb::Create {
                    body: &body,
                    manager: "",
                    dry_run: false,
                },
            )
            .await
        {
            Ok(review) if review.object["status"]["allowed"] == true => Ok(()),
            Ok(_) => Err(ReconcileError::new(format!(
                "the executor {executor} is not allowed to {verb} {id}"
            ))),
            Err(error) => Err(ReconcileError {
                unanswered: error.is_unanswered(),
                ..ReconcileError::new(format!("cannot check the executor's rights: {error}"))
            }),
        }
    }

    /// Creates `spec.roadstead.createNamespace`, at most once in each reconcile. The namespace gets
    /// no ledger entry and no label.
    pub async fn create_namespace(&self) -> Result<(), ApiError> {
        let make = || async {
            let Some(name) = self.desired.namespace_to_create() else {
                return Ok(());
            };
            let body: Value =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
            let create = Verb::Create {
                body: &body,
                manager: "roadstead-agent",
                dry_run: false,
            };
            match self
                .send_as_work(&core_id("namespaces", "", name), "v1", create)
                .await
            {
                Err(error) if !error.is_conflict() => Err(error),
                _ => Ok(()),
            }
        };
        self.namespace_created.get_or_init(make).await.clone()
    }
}
