//! Starts the agent's parts in order, and stops them. `main` calls it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Context;
use kube::Client;
use roadstead_model::api::join_token::Token;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::Notify,
};
use tokio_util::sync::CancellationToken;

use crate::{
    backoff::Backoff,
    cluster_info::ClusterMonitor,
    deduped_warning::{DedupedWarning, explain},
    diagnostics::Diagnostics,
    kubernetes::{self, ApiClient, election::Election},
    link::{Hub, Link, OwnObjectRestorer, Registration},
    metrics::METERS,
    options::Options,
    readiness::Readiness,
    reconcile::{Engine, Settings},
};

/// How long the ledger gets to reach the cluster at shutdown.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs until SIGTERM or SIGINT, or until the agent cannot go on.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let shutdown = on_signal().context("cannot listen for signals")?;
    // A chart passes an empty variable once the token's Secret is gone.
    let token = options.token.as_deref().filter(|text| !text.is_empty());
    let token = token.map(str::parse::<Token>).transpose()?;
    let hub = Hub::new(options.hub.clone())?;
    let readiness = Readiness::default();
    if let Some(address) = options.listen {
        let serving = readiness.serve(address).await;
        serving.with_context(|| format!("cannot listen on {address}"))?;
    }
    let client =
        kubernetes::connect(options.kubeconfig.as_deref(), options.context.clone()).await?;
    let election = (options.leader_elect).then(|| Election::new(&client, &options.namespace));
    let mut agent = Agent {
        options,
        client,
        readiness,
        shutdown,
    };

    let Some(prepared) = agent.shutdown.run_until_cancelled(agent.prepare()).await else {
        return Ok(());
    };
    prepared?;
    let Some(mut election) = election else {
        return agent.work(hub, token).await;
    };
    let standing_by = Notify::new();
    let campaign = async {
        tokio::select! {
            won = election.win(|| standing_by.notify_one()) => won,
            never = agent.stand_by(&standing_by, &hub, token.as_ref()) => match never {},
        }
    };
    let Some(won) = agent.shutdown.run_until_cancelled(campaign).await else {
        return Ok(());
    };
    won?;
    agent.client = election.fence(agent.client);
    let outcome = tokio::select! {
        biased;
        // Exit at once without storing the ledger, because another replica is about to write.
        lost = election.hold() => return Err(lost.into()),
        outcome = agent.work(hub, token) => outcome,
    };
    // After a failure, writes may still be in flight, so the lease is left to run out.
    if outcome.is_ok() {
        election.resign().await;
    }
    outcome
}

struct Agent {
    options: Options,
    client: Client,
    readiness: Readiness,
    shutdown: CancellationToken,
}

impl Agent {
    fn is_namespace_scoped(&self) -> bool {
        !self.options.only_namespaces.is_empty()
    }

    fn housekeeping_client(&self) -> ApiClient {
        ApiClient::for_housekeeping(self.client.clone())
    }

    async fn prepare(&self) -> anyhow::Result<()> {
        if self.is_namespace_scoped() {
            return Ok(());
        }
        let namespace = &self.options.namespace;
        let ensured = self.housekeeping_client().ensure_namespace(namespace).await;
        ensured.with_context(|| format!("cannot create the namespace {namespace}"))
    }

    /// A rolling update stops the leader once its replacement is ready. So a replica that stands by is ready only
    /// when it has reached the hub, or a cluster could be left with an agent that nothing can take back.
    async fn stand_by(&self, standing_by: &Notify, hub: &Hub, token: Option<&Token>) -> Infallible {
        standing_by.notified().await;
        let client = Arc::new(self.housekeeping_client());
        let (mut backoff, mut warning) = (
            Backoff::up_to(kubernetes::MAX_RETRY_DELAY),
            DedupedWarning::default(),
        );
        let Options {
            cluster, namespace, ..
        } = &self.options;
        let reach = async || {
            Registration::load(client.clone(), namespace, cluster, token.cloned())
                .await?
                .reach(hub)
                .await
        };
        while let Err(error) = reach().await {
            warning.warn_with_detail(
                format!("not ready to take over, since the hub at {hub} cannot be reached"),
                &format!("{error}; retrying"),
            );
            backoff.pause().await;
        }
        self.readiness.set();
        std::future::pending().await
    }

    async fn work(&self, hub: Hub, token: Option<Token>) -> anyhow::Result<()> {
        let Some(engine) = self.shutdown.run_until_cancelled(self.start_engine()).await else {
            return Ok(());
        };
        let engine = engine?;
        let measured = engine.clone();
        METERS
            .work_states
            .get_or_init(|| Box::new(move || measured.states()));
        let outcome = tokio::select! {
            () = self.shutdown.cancelled() => Ok(()),
            failure = engine.failure() => Err(failure),
            outcome = self.serve(&engine, hub, token) => outcome,
        };
        let stopped = tokio::time::timeout(STOP_TIMEOUT, engine.stop()).await;
        outcome?;
        stopped.context("stopped before the API server took the ledger's last changes")
    }

    async fn start_engine(&self) -> anyhow::Result<Engine> {
        let cluster = Arc::new(ApiClient::new(self.client.clone()));
        let mut backoff = Backoff::up_to(kubernetes::MAX_RETRY_DELAY);
        let mut warning = DedupedWarning::default();
        loop {
            let settings = Settings {
                namespace: self.options.namespace.clone(),
                only_namespaces: self.options.only_namespaces.clone(),
                delete_hook_timeout: self.options.delete_hook_timeout,
            };
            match Engine::start(cluster.clone(), settings).await {
                Err(error) if error.is_transient() => {
                    warning.warn(format!("{}; retrying", explain(&error)));
                }
                started => return Ok(started?),
            }
            backoff.pause().await;
        }
    }

    async fn serve(&self, engine: &Engine, hub: Hub, token: Option<Token>) -> anyhow::Result<()> {
        let Options {
            cluster,
            namespace,
            claims,
            ..
        } = &self.options;
        let client = Arc::new(self.housekeeping_client());
        let registration = Registration::load(client.clone(), namespace, cluster, token).await?;
        let monitor = ClusterMonitor::new(claims.clone());
        let link = Link {
            hub,
            engine,
            monitor: &monitor,
            readiness: &self.readiness,
            was_caught_up: false.into(),
            diagnostics: Diagnostics::new(
                engine.clone(),
                self.client.clone(),
                !self.options.no_pod_logs,
            ),
        };
        let restorer = OwnObjectRestorer {
            client: client.clone(),
            namespace,
            store: registration.store(),
            engine,
            monitor: &monitor,
        };
        tokio::select! {
            never = restorer.run() => match never {},
            never = monitor.run(&client, engine, self.is_namespace_scoped()) => match never {},
            refusal = link.run(registration) => Err(refusal.into()),
        }
    }
}

fn on_signal() -> std::io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let shutdown = CancellationToken::new();
    let signalled = shutdown.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        signalled.cancel();
    });
    Ok(shutdown)
}
