//! What the hub serves on its port for agents. These modules check the caller, convert the messages,
//! and pass them to the rest of `agents`.

mod agent_service;
mod framing;
mod join_check;
mod replica_service;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    response::Response,
    routing::post,
};
use roadstead_model::api::{diagnostics, join_check::PATH as JOIN_CHECK_PATH};
use roadstead_proto::{
    agent::agent_service_server::{self, AgentServiceServer},
    replica::{
        self,
        replica_service_server::{self, ReplicaServiceServer},
    },
};

pub use self::framing::Incoming;
use self::{agent_service::AgentServer, replica_service::ReplicaServer};
use super::Agents;
use crate::replicas::only_for_peers;

/// For `Join` and `Renew`. Anyone may call `Join`, so the limit is low.
const MAX_UNARY_REQUEST_BYTES: usize = 16 << 10;

pub fn router(agents: &Arc<Agents>) -> Router {
    let router = agent_routes(agents)
        .route(
            JOIN_CHECK_PATH,
            post(join_check::serve).with_state(agents.clone()),
        )
        .fallback(async || {
            let message = "This is a Roadstead hub's port for agents. Its API is on --listen.\n";
            (http::StatusCode::NOT_FOUND, message)
        });
    match &agents.replicas {
        Some(replicas) => router.merge(only_for_peers(replica_routes(agents), replicas)),
        None => router,
    }
}

/// tonic limits the size of messages for a whole service, so each limit needs a server of its own.
fn agent_routes(agents: &Arc<Agents>) -> Router {
    let path = |method| format!("/{}/{method}", agent_service_server::SERVICE_NAME);
    let server = |max_bytes| {
        AgentServiceServer::new(AgentServer(agents.clone())).max_decoding_message_size(max_bytes)
    };
    Router::new()
        .route(&path("Sync"), post(sync).with_state(agents.clone()))
        .route_service(&path("Answer"), server(diagnostics::MAX_CHUNK_BYTES))
        .route_service(&path("{method}"), server(MAX_UNARY_REQUEST_BYTES))
}

async fn sync(State(agents): State<Arc<Agents>>, request: Request) -> Response {
    let request = tonic::Request::from_http(request.map(Incoming::new));
    match AgentServer(agents).open_stream(request).await {
        Ok(messages) => framing::respond(messages),
        Err(status) => status.into_http(),
    }
}

fn replica_routes(agents: &Arc<Agents>) -> Router {
    let path = format!("/{}/{{method}}", replica_service_server::SERVICE_NAME);
    let server = ReplicaServiceServer::new(ReplicaServer(agents.clone()))
        .max_decoding_message_size(replica::MAX_MESSAGE_BYTES)
        .max_encoding_message_size(replica::MAX_MESSAGE_BYTES);
    Router::new().route_service(&path, server)
}
