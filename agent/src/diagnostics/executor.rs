//! Checks an executor's permissions, so that diagnostics reveal nothing about objects that its
//! account may not access.

use roadstead_model::{
    api::{
        diagnostics::DiagnosticError,
        work::{self, ResourceIdentifier, WorkSpec},
    },
    canonical,
};
use serde::Deserialize;
use serde_json::json;

use super::error::refusal;
use crate::{
    kubernetes::{Cluster, Request, Verb},
    ledger::Record,
};

/// The user that a work is applied as, unless that is the agent.
pub struct Executor(Option<String>);

impl Executor {
    pub fn of(record: &Record) -> Result<Self, DiagnosticError> {
        #[derive(Deserialize)]
        struct Spec {
            executor: Option<work::Executor>,
        }
        let Spec { executor } = canonical::from_slice(record.spec.text().as_bytes())
            .map_err(|_| DiagnosticError::unavailable("the agent cannot read the work's spec"))?;
        let spec = WorkSpec {
            executor,
            ..WorkSpec::default()
        };
        Ok(Self(spec.executor_user()))
    }

    pub async fn may(
        &self,
        cluster: &dyn Cluster,
        verb: &str,
        id: &ResourceIdentifier,
    ) -> Result<bool, DiagnosticError> {
        let Some(user) = &self.0 else {
            return Ok(true);
        };
        let attributes = json!({"verb": verb, "group": id.group, "resource": id.resource, "namespace": id.namespace, "name": id.name});
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": attributes}});
        let request = Request {
            id: &ResourceIdentifier {
                group: "authorization.k8s.io".into(),
                resource: "selfsubjectaccessreviews".into(),
                ..ResourceIdentifier::default()
            },
            version: "v1",
            verb: Verb::Create {
                body: &review,
                manager: "",
                dry_run: false,
            },
            as_user: Some(user),
        };
        let reply = cluster.send(request).await;
        let reply = reply.map_err(|error| refusal("check the executor's rights", &error))?;
        Ok(reply.object["status"]["allowed"] == true)
    }
}
