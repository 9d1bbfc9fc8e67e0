//! The `log` and `warnings` subresources, which fetch from a cluster when a user asks. The hub
//! stores none of it except a [`FailureLog`].

mod adoptions;
mod handlers;

use std::sync::Arc;

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use roadstead_model::api::{
    diagnostics::{DiagnosticError, DiagnosticQuery, LOG, LogOptions, LogRecord, Warnings},
    health::HealthState,
    work::{ResourceIdentifier, WorkStatus},
};
use tokio_util::sync::CancellationToken;

pub use self::{
    adoptions::adoptions,
    handlers::{LogHandler, WarningsHandler},
};
use crate::{
    agents::{
        Agents,
        work_diagnostics::{ask, read_records},
    },
    api::GetRequest,
    auth::{Access, PerCallerLimit, Verb, WatchAuthorizer, audit::Outcome},
    controllers::FailureLog,
    kinds::{FindWork, Kind, Works, Wrappers},
    store::{Record, Store},
};

/// The limit for one caller on one cluster, so that no caller can use up an agent's own limit.
const MAX_CONCURRENT_LOGS: usize = 8;
/// The agent looks for the events of at most this many objects, the worst first.
const MAX_OBJECTS: usize = 20;
const NOT_ASKED: &str =
    "the cluster was not asked: the work is Unknown, and no object was last reported as unhealthy";

/// Asks agents for logs and warnings. The API has authorised the caller.
pub struct Diagnostics {
    store: Store,
    agents: Arc<Agents>,
    open_logs: PerCallerLimit,
    shutdown: CancellationToken,
}

impl Diagnostics {
    /// Logs end at `shutdown`.
    pub fn new(store: Store, agents: Arc<Agents>, shutdown: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            store,
            agents,
            open_logs: PerCallerLimit::new(MAX_CONCURRENT_LOGS),
            shutdown,
        })
    }

    /// The stream ends early if the caller's access is revoked or the agent disconnects. Dropping
    /// it cancels the agent's request.
    async fn log(
        &self,
        request: &GetRequest<'_>,
        work: &Record,
        options: LogOptions,
    ) -> Result<BoxStream<'static, LogRecord>, DiagnosticError> {
        let caller = request.caller;
        let (cluster, name) = (work.key().namespace.clone(), work.key().name.clone());
        let semaphore = self.open_logs.of(&format!("{cluster}/{}", caller.name));
        let permit = semaphore.try_acquire_owned().map_err(|_| {
            DiagnosticError::busy(format!(
                "{:?} has reached the limit of {MAX_CONCURRENT_LOGS} open logs on cluster {cluster}",
                caller.name
            ))
        })?;
        let authorizer = WatchAuthorizer::new(caller, request.grant, None);
        let chunks = ask(&self.agents, work, DiagnosticQuery::Log(options)).await?;
        audit_log_read(request);

        let records = authorizer.guard(chunks).flat_map(move |chunk| {
            let _permit = &permit;
            stream::iter(match chunk {
                Ok(chunk) => read_records(&chunk, &cluster, &name),
                Err(revoked) => vec![LogRecord::Failure {
                    message: revoked.to_string(),
                }],
            })
        });
        let stopping = self.shutdown.clone().cancelled_owned();
        Ok(records.take_until(stopping).boxed())
    }

    /// The warning events of the work's unhealthy objects. If none is unhealthy, the cluster is not
    /// asked.
    async fn warnings(&self, work: &Record) -> Result<Warnings, DiagnosticError> {
        let status = self.store.status::<Works>(work).await;
        let objects = unhealthy(status.map_err(DiagnosticError::unavailable)?);
        let mut found = Warnings::default();
        if !objects.is_empty() {
            let mut chunks = ask(&self.agents, work, DiagnosticQuery::Warnings(objects)).await?;
            found = serde_json::from_slice(&chunks.next().await.unwrap_or_default())
                .map_err(|_| DiagnosticError::unavailable("the agent's answer cannot be read"))?;
        } else if self.store.view().work_state(work) == HealthState::Unknown {
            // Without this notice, an empty list would look as if the cluster had reported no
            // warnings.
            found.notices.push(NOT_ASKED.to_owned());
        }
        Ok(Warnings {
            cluster: work.key().namespace.to_string(),
            work: work.key().name.to_string(),
            ..found
        })
    }
}

/// The log that was kept when a rollout or a job last failed.
fn failure_log(request: &GetRequest) -> Result<Vec<LogRecord>, DiagnosticError> {
    let key = request.record.key();
    let kept = FailureLog::kept_in(&request.record)
        .ok_or_else(|| DiagnosticError::not_found(format!("{key} has no log of a failure")))?;
    audit_log_read(request);
    kept.into_records(if key.resource == Wrappers::RESOURCE {
        "attempt"
    } else {
        "revision"
    })
}

/// The work to ask about. An empty `cluster` leaves the choice of cluster to the object's kind.
fn find_work(
    finder: FindWork,
    object: &Arc<Record>,
    cluster: &str,
    store: &Store,
) -> Result<Arc<Record>, DiagnosticError> {
    let (key, work) = (object.key(), finder(object, cluster, store)?);
    let work = work.filter(|work| cluster.is_empty() || work.key().namespace == cluster);
    work.ok_or_else(|| {
        DiagnosticError::not_found(match cluster {
            "" => format!("{key} is on no cluster"),
            _ => format!("{key} is not on cluster {cluster:?}"),
        })
    })
}

/// Reading a log is audited, unlike other reads, because a log can hold secrets.
fn audit_log_read(request: &GetRequest) {
    let (caller, key) = (request.caller, request.record.key());
    let access = Access {
        subresource: LOG,
        ..Access::new(Verb::Get, &key.resource, &key.namespace, &key.name)
    };
    caller.audit(caller.entry(Outcome::Done, &access));
}

fn unhealthy(status: WorkStatus) -> Vec<ResourceIdentifier> {
    let mut manifests = status.resource_status.manifests;
    manifests.retain(|it| !it.health.state.is_good() && !it.resource_meta.resource.is_empty());
    manifests.sort_by_key(|it| it.health.state);
    let objects = manifests.into_iter().map(|it| ResourceIdentifier {
        group: it.resource_meta.group,
        resource: it.resource_meta.resource,
        namespace: it.resource_meta.namespace,
        name: it.resource_meta.name,
    });
    objects.take(MAX_OBJECTS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hub_names_the_cluster_and_reports_what_it_cannot_read() {
        let chunk = br#"{"type":"start","cluster":"other","sources":[]}
            {"type":"fromANewerAgent"}
            {"type":"end"}
            {"type":"line""#;
        let records = read_records(chunk, "edge", "web");
        assert!(
            matches!(
                &records[..],
                [LogRecord::Start { cluster, .. }, LogRecord::End, LogRecord::Failure { .. }]
                    if cluster == "edge"
            ),
            "{records:?}"
        );
    }
}
