//! `roadstead.replica.v1.ReplicaService`: serves what peer replicas forward to this one.
//!
//! The replica that took a request has checked its caller's rights. A request is never forwarded a
//! second time: if the agent has moved meanwhile, the cluster counts as not connected.

use std::sync::Arc;

use futures::{StreamExt, TryFutureExt, stream::BoxStream};
use roadstead_model::api::{cluster::Reclaim, diagnostics::DiagnosticError};
use roadstead_proto::replica::{
    DeleteKeptDataRequest, DeleteKeptDataResponse, DiagnoseRequest, DiagnoseResponse,
    ReclaimRequest, ReclaimResponse, RelayCapacityRequest, RelayCapacityResponse,
    refusal_to_status, replica_service_server::ReplicaService,
};
use tonic::{Request, Response, Status, Streaming};

use crate::{
    agents::{
        Agents,
        capacity::relay,
        requests::{diagnostics, kept_data, reclaim},
    },
    registry::Error,
    replicas::{self, NotAMember, PeerReplica},
};

pub struct ReplicaServer(pub Arc<Agents>);

impl ReplicaServer {
    /// Gives up when the hub stops, so that the wait for an agent does not delay that.
    async fn run<T>(
        &self,
        request: impl Future<Output = Result<T, DiagnosticError>>,
    ) -> Result<T, Status> {
        let outcome = self.0.shutdown.run_until_cancelled(request).await;
        outcome.ok_or(NotAMember)?.map_err(refusal_to_status)
    }
}

#[tonic::async_trait]
impl ReplicaService for ReplicaServer {
    type DiagnoseStream = BoxStream<'static, Result<DiagnoseResponse, Status>>;
    type RelayCapacityStream = BoxStream<'static, Result<RelayCapacityResponse, Status>>;

    async fn reclaim(
        &self,
        request: Request<ReclaimRequest>,
    ) -> Result<Response<ReclaimResponse>, Status> {
        let request = request.get_ref();
        let reclaimed = reclaim::run(&self.0, &request.cluster, Reclaim::try_from(request)?);
        self.run(reclaimed.map_err(to_refusal)).await?;
        Ok(Response::new(ReclaimResponse {}))
    }

    async fn delete_kept_data(
        &self,
        request: Request<DeleteKeptDataRequest>,
    ) -> Result<Response<DeleteKeptDataResponse>, Status> {
        let DeleteKeptDataRequest { cluster, uids } = request.into_inner();
        self.run(kept_data::delete(&self.0, &cluster, uids)).await?;
        Ok(Response::new(DeleteKeptDataResponse {}))
    }

    async fn diagnose(
        &self,
        request: Request<DiagnoseRequest>,
    ) -> Result<Response<Self::DiagnoseStream>, Status> {
        let forwarded = request.into_inner();
        let request = forwarded.inquiry.unwrap_or_default().try_into()?;
        let pieces = self
            .run(diagnostics::request(&self.0, &forwarded.cluster, request))
            .await?;
        let pieces = pieces
            .map(|records_json| Ok(DiagnoseResponse { records_json }))
            .take_until(self.0.shutdown.clone().cancelled_owned());
        Ok(Response::new(pieces.boxed()))
    }

    async fn relay_capacity(
        &self,
        request: Request<Streaming<RelayCapacityRequest>>,
    ) -> Result<Response<Self::RelayCapacityStream>, Status> {
        let caller = request.extensions().get::<PeerReplica>();
        let is_leader =
            |PeerReplica(name): &_| replicas::leader(&self.0.store().view()) == Some(name);
        if !caller.is_some_and(is_leader) {
            return Err(Status::failed_precondition("the caller is not the leader"));
        }
        let reports = relay::serve(&self.0, request.into_inner()).await;
        Ok(Response::new(reports.map(Ok).boxed()))
    }
}

/// Keeps what the API's client acts on: whether the request is wrong, conflicts with the present
/// state, or may succeed later.
fn to_refusal(error: Error) -> DiagnosticError {
    match error {
        Error::BadRequest(_) | Error::Forbidden(_) | Error::Invalid { .. } | Error::TooLarge(_) => {
            DiagnosticError {
                code: 400,
                message: error.to_string(),
            }
        }
        _ if error.is_conflict() => DiagnosticError::conflict(error),
        _ => DiagnosticError::unavailable(error),
    }
}
