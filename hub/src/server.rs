//! Puts the hub's parts together.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Context;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    admin_kubeconfig,
    agents::Agents,
    api::Api,
    auth::{self, Authenticator},
    data_dir::DataDir,
    events, expiry, health_service,
    kinds::{Clusters, JoinTokens, Kinds},
    listener,
    options::{Options, public_url},
    pki::{self, Authority},
    registry::Registry,
    republish,
    store::Store,
    tls,
};

/// Serves until `shutdown`.
pub async fn run(options: Options, shutdown: CancellationToken) -> anyhow::Result<()> {
    let data_dir = DataDir::lock(&options.data_dir)?;
    let dir = data_dir.path();
    let store = Store::open(dir, options.store_settings()).await;
    let store = store.with_context(|| format!("cannot open the database in {}", dir.display()))?;
    let authority = Authority::open(dir)?;

    let (api_socket, api_address) = bind(options.listen, "--listen").await?;
    let (agent_socket, agent_address) = bind(options.agent_listen, "--agent-listen").await?;
    let api_url = public_url(options.advertise_url.as_ref(), api_address);
    let agent_url = public_url(options.agent_advertise_url.as_ref(), agent_address);
    let advertised = [&options.advertise_url, &options.agent_advertise_url];
    let advertised: Vec<_> = advertised.into_iter().flatten().cloned().collect();
    let mut names = pki::serving_names(&[api_address, agent_address], &advertised);
    names.extend(options.tls_san.into_iter().filter(|name| !name.is_empty()));
    let api_tls = tls::api_config(&authority, names.clone())?;
    let agent_tls = tls::agent_config(&authority, names)?;

    let token = admin_kubeconfig::refresh(dir, &api_url, authority.certificate_pem())?;
    let authenticator = Arc::new(Authenticator::new(&token));
    let join_tokens = JoinTokens {
        ca_fingerprint: authority.fingerprint(),
        hub_url: agent_url.clone(),
    };
    let registry = Registry::new(store.clone(), Kinds::all(join_tokens));
    let agents = Agents::start(
        registry.clone(),
        authority,
        options.agents,
        shutdown.clone(),
    );
    let health = health_service::router(store.clone(), shutdown.clone())?;
    let guard = axum::middleware::from_fn_with_state(authenticator.clone(), auth::guard_grpc);
    let api = Api::new(
        registry.clone(),
        authenticator,
        options.max_watches,
        shutdown.clone(),
    )
    .subresource::<Clusters>("reclaim", agents.clone())
    .into_router()
    .merge(health.route_layer(guard))
    .merge(health_service::signpost());

    // Each of these runs for as long as the hub does.
    let mut tasks = JoinSet::new();
    tasks.spawn(republish::run(store.clone()));
    tasks.spawn(expiry::run(registry.clone()));
    tasks.spawn(events::run(registry));

    let kubeconfig = dir.join(admin_kubeconfig::FILE_NAME);
    tracing::info!(api = api_url, agents = agent_url, kubeconfig = %kubeconfig.display(), "serving");
    let served = futures::future::join(
        listener::serve(api_socket, api_tls, api, shutdown.clone()),
        listener::serve(agent_socket, agent_tls, agents.router(), shutdown),
    );
    let outcome = tokio::select! {
        _ = served => Ok(()),
        Some(Err(failure)) = tasks.join_next() => Err(failure).context("a part of the hub failed"),
    };
    tasks.shutdown().await;
    store.close().await;
    outcome
}

async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<(TcpListener, SocketAddr)> {
    let socket = TcpListener::bind(address).await;
    let socket = socket.with_context(|| format!("cannot listen on {address} ({flag})"))?;
    let bound = socket.local_addr()?;
    Ok((socket, bound))
}
