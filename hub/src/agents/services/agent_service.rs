//! `roadstead.agent.v1.AgentService`: the calls that agents make.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use jiff::Timestamp;
use rcgen::PublicKey;
use roadstead_model::api::join_token::Token;
use roadstead_proto::agent::{
    AgentMessage, AnswerPiece, Credentials, HubMessage, JoinRequest, More, RenewRequest,
    agent_service_server::AgentService,
};
use tonic::{Request, Response, Status, Streaming};

use super::framing::Incoming;
use crate::{
    agents::{
        Agents,
        registration::{CertificateGenerations, ClusterRegistration},
        renewal,
        requests::diagnostics,
        session::Handshake,
        sync,
    },
    auth::TOO_MANY_FAILURES,
    pki::{self, AgentIdentity},
    store::CLUSTERS,
    system::listener::Peer,
};

pub struct AgentServer(pub Arc<Agents>);

impl AgentServer {
    /// The caller's identity, if its certificate is valid and its cluster accepts it.
    fn authorize<T>(&self, request: &Request<T>) -> Result<AgentIdentity, Status> {
        let peer = request.extensions().get::<Peer>();
        let identity = peer.and_then(|peer| AgentIdentity::of(peer.certificate.as_ref()?));
        let identity = identity
            .ok_or_else(|| Status::unauthenticated("this call needs an agent's certificate"))?;
        // TLS checked the dates only when the connection was opened.
        if identity.expires < Timestamp::now() {
            return Err(Status::unauthenticated(
                "this agent's certificate has expired",
            ));
        }
        if !self.0.authorities.get().accepts(&identity.certificate) {
            return Err(renewal::retired_ca());
        }
        let cluster = self
            .0
            .store()
            .view()
            .get(CLUSTERS, "", &identity.cluster)
            .cloned();
        ClusterRegistration::of(cluster.as_deref()).authorize(&identity)?;
        if cluster.is_some_and(|it| identity.generation < CertificateGenerations::of(&it).accepted)
        {
            return Err(Status::unauthenticated(
                "this agent's certificate is revoked: it has been rotated, and another agent has the new one",
            ));
        }
        Ok(identity)
    }

    /// Serves `Sync`.
    pub async fn open_stream(
        &self,
        request: Request<Incoming>,
    ) -> Result<BoxStream<'static, Result<HubMessage, Status>>, Status> {
        self.0.catch_up().await?;
        let caller = self.authorize(&request)?;
        let permit = self.0.connect_limiter.acquire(&caller.cluster).await?;
        self.0
            .revoke_certificates_before(&caller.cluster, caller.generation)
            .await?;
        let mut incoming = request.into_inner();
        let handshake = Handshake::read(&mut incoming, self.0.store(), &caller.cluster).await?;
        Ok(sync::open(&self.0, caller, handshake, permit, incoming)
            .await?
            .boxed())
    }

    fn issue_certificate(
        &self,
        key: &PublicKey,
        cluster: &str,
        registration: &str,
        trusts_all_cas: bool,
    ) -> Result<Response<Credentials>, Status> {
        let set = self.0.authorities.get();
        // An agent that can trust only one CA must stay with the one that the hub serves under.
        let (issuer, ca_pem) = match set.next.as_ref().filter(|_| trusts_all_cas) {
            Some(next) => (next, set.bundle()),
            None => (&set.current, set.current.certificate_pem().to_owned()),
        };
        let record = self.0.store().view().get(CLUSTERS, "", cluster).cloned();
        let generation = record.map_or(0, |it| CertificateGenerations::of(&it).wanted);
        let lifetime = self.0.options.agent_certificate_lifetime;
        let issued = issuer.issue_agent(key, cluster, registration, generation, lifetime);
        Ok(Response::new(Credentials {
            certificate_pem: issued.map_err(|error| Status::internal(error.to_string()))?,
            ca_pem,
        }))
    }
}

fn requested_key(request: &[u8]) -> Result<PublicKey, Status> {
    pki::requested_key(request).map_err(|error| {
        Status::invalid_argument(format!("the certificate request is not valid: {error}"))
    })
}

#[tonic::async_trait]
impl AgentService for AgentServer {
    type SyncStream = BoxStream<'static, Result<HubMessage, Status>>;
    type AnswerStream = BoxStream<'static, Result<More, Status>>;

    async fn join(&self, request: Request<JoinRequest>) -> Result<Response<Credentials>, Status> {
        let from = request
            .extensions()
            .get::<Peer>()
            .map(|peer| peer.address.ip().to_canonical());
        let request = request.into_inner();
        self.0.catch_up().await?;
        let (authenticator, cluster) = (&self.0.authenticator, &request.cluster);
        let joined = async {
            let key = requested_key(&request.certificate_request)?;
            let registration = self.0.registrar.join(cluster, &request.token, &key).await?;
            self.issue_certificate(&key, cluster, &registration, request.trusts_all_cas)
        };
        match joined.await {
            Ok(credentials) => {
                tracing::info!(cluster, ?from, "an agent joined");
                let token = request.token.parse::<Token>().map(|token| token.name);
                authenticator.audit_join(from, cluster, &token.unwrap_or_default());
                Ok(credentials)
            }
            Err(status)
                if authenticator
                    .record_failed_join(from, cluster, status.message())
                    .await =>
            {
                tracing::info!(?from, error = status.message(), "an agent could not join");
                Err(status)
            }
            Err(_) => Err(Status::resource_exhausted(TOO_MANY_FAILURES)),
        }
    }

    async fn renew(&self, request: Request<RenewRequest>) -> Result<Response<Credentials>, Status> {
        self.0.catch_up().await?;
        let caller = self.authorize(&request)?;
        let key = requested_key(&request.get_ref().certificate_request)?;
        self.issue_certificate(
            &key,
            &caller.cluster,
            &caller.registration,
            request.get_ref().trusts_all_cas,
        )
    }

    async fn answer(
        &self,
        request: Request<Streaming<AnswerPiece>>,
    ) -> Result<Response<Self::AnswerStream>, Status> {
        let caller = self.authorize(&request)?;
        let more = diagnostics::receive(&self.0, caller.cluster, request.into_inner());
        Ok(Response::new(more.await?))
    }

    /// The router passes this call to [`AgentServer::open_stream`].
    async fn sync(
        &self,
        _: Request<Streaming<AgentMessage>>,
    ) -> Result<Response<Self::SyncStream>, Status> {
        Err(Status::internal(
            "the stream was routed to the wrong handler",
        ))
    }
}
