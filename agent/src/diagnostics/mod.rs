//! Answers the hub's diagnostic requests about a work: its pods' logs, its warning events, and
//! which of its new objects exist already. The link passes the requests in.
//!
//! ```text
//! ledger ─▶ owner_chain ─┬─▶ choice ─▶ log ─▶ lines ─┬─▶ reply ─▶ hub
//!                        └─▶ warnings ───────────────┘
//! ```
//!
//! Each response has its own task and gRPC stream, and uses none of the engine's permits for API
//! calls. So nothing here can delay a delivery or a report.

mod choice;
mod error;
mod executor;
mod existing;
mod lines;
mod log;
mod owner_chain;
mod reply;
mod warnings;

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use roadstead_model::api::{
    adoption,
    diagnostics::{
        DiagnosticError, DiagnosticQuery, DiagnosticRequest, LOG_CAPABILITY, LogOptions,
        WARNINGS_CAPABILITY,
    },
};
use roadstead_proto::agent as wire;
use tokio::{sync::Semaphore, task::JoinSet, time::timeout};

use self::{
    owner_chain::OwnerChain,
    reply::{HubClient, RateLimiter, Responder},
};
use crate::{kubernetes::ApiClient, ledger::Record, reconcile::Engine};

/// An agent whose logs are turned off offers them too, so that it can say why it refuses.
pub const CAPABILITIES: [&str; 3] = [LOG_CAPABILITY, WARNINGS_CAPABILITY, adoption::CAPABILITY];

const MAX_CONCURRENT_LOGS: usize = 16;
/// Further searches wait for a permit, until their timeout.
const MAX_CONCURRENT_SEARCHES: usize = 4;
const SEARCH_TIMEOUT: Duration = Duration::from_secs(20);
/// Past this limit, a request is dropped without a response.
const MAX_TASKS: usize = 128;

pub struct Diagnostics {
    engine: Engine,
    cluster: ApiClient,
    serves_logs: bool,
    logs: Semaphore,
    searches: Semaphore,
    rate_limiter: RateLimiter,
}

/// The responses in progress on one connection. They are cancelled when this is dropped.
pub struct DiagnosticTasks {
    diagnostics: Arc<Diagnostics>,
    hub: HubClient,
    tasks: JoinSet<()>,
}

impl DiagnosticTasks {
    pub fn start(&mut self, request: wire::Inquiry) {
        while self.tasks.try_join_next().is_some() {}
        if self.tasks.len() < MAX_TASKS {
            let (diagnostics, hub) = (self.diagnostics.clone(), self.hub.clone());
            self.tasks.spawn(async move {
                let reply = Responder::new(hub, request.id);
                if let Err(refusal) = diagnostics.answer(request, &reply).await {
                    reply.refuse(refusal).await;
                }
            });
        }
    }
}

impl Diagnostics {
    pub fn new(engine: Engine, client: kube::Client, serves_logs: bool) -> Arc<Self> {
        Arc::new(Self {
            engine,
            cluster: ApiClient::new(client),
            serves_logs,
            logs: Semaphore::new(MAX_CONCURRENT_LOGS),
            searches: Semaphore::new(MAX_CONCURRENT_SEARCHES),
            rate_limiter: RateLimiter::default(),
        })
    }

    pub fn for_connection(self: &Arc<Self>, hub: HubClient) -> DiagnosticTasks {
        DiagnosticTasks {
            diagnostics: self.clone(),
            hub,
            tasks: JoinSet::new(),
        }
    }

    async fn answer(
        &self,
        request: wire::Inquiry,
        reply: &Responder,
    ) -> Result<(), DiagnosticError> {
        let request = DiagnosticRequest::try_from(request).map_err(DiagnosticError::unsupported)?;
        let record = || {
            let record = self.engine.record(&request.work);
            record.filter(|it| it.uid == request.uid).ok_or_else(|| {
                DiagnosticError::not_found(format!(
                    "work {} has not reached its cluster",
                    request.work
                ))
            })
        };
        match request.question {
            DiagnosticQuery::Log(options) => self.answer_log(record()?, options, reply).await,
            DiagnosticQuery::Existing(lookup) => {
                let found = self.search(existing::find(self, &lookup).map(Ok)).await?;
                reply.send(&found).await;
                Ok(())
            }
            DiagnosticQuery::Warnings(objects) => {
                let found = self
                    .search(warnings::find(self, &record()?, &objects))
                    .await?;
                reply.send(&found).await;
                Ok(())
            }
        }
    }

    async fn answer_log(
        &self,
        record: Record,
        options: LogOptions,
        reply: &Responder,
    ) -> Result<(), DiagnosticError> {
        if !self.serves_logs {
            return Err(DiagnosticError::forbidden(
                "this cluster's agent does not pass on logs: it runs with --no-pod-logs (podLogs: false in its chart)",
            ));
        }
        let _permit = self.logs.try_acquire().map_err(|_| {
            DiagnosticError::busy(format!(
                "this cluster's agent is at its limit of {MAX_CONCURRENT_LOGS} open logs"
            ))
        })?;
        let pods = self.search(async {
            let owners = owner_chain::pod_owners(&self.cluster, &record).await?;
            OwnerChain::new(self, owners).pods(&options.pod).await
        });
        let choice = choice::choose(&record.name, pods.await?, &options)?;
        // Free the record, since it holds a whole spec and a log may be followed for hours.
        drop(record);
        log::send(self, choice, &options, reply).await;
        Ok(())
    }

    async fn search<T>(
        &self,
        search: impl Future<Output = Result<T, DiagnosticError>>,
    ) -> Result<T, DiagnosticError> {
        let with_permit = async {
            let _permit = self.searches.acquire().await;
            search.await
        };
        timeout(SEARCH_TIMEOUT, with_permit).await.map_err(|_| {
            DiagnosticError::unavailable(format!(
                "the agent could not search its cluster within {SEARCH_TIMEOUT:?}"
            ))
        })?
    }
}
