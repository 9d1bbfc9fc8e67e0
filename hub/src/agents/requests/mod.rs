//! Requests that need a cluster's agent. The API's subresources and the controllers make them on
//! any replica. Each runs here if the agent is connected here, and is otherwise forwarded to the
//! replica that owns the cluster's stream.

pub mod diagnostics;
pub mod kept_data;
pub mod reclaim;

use futures::{StreamExt, future::ready};
use roadstead_model::api::{
    cluster::Reclaim,
    data::DeleteKeptData,
    diagnostics::{DiagnosticError, DiagnosticRequest},
};
use roadstead_proto::{
    agent as wire,
    replica::{DeleteKeptDataRequest, DiagnoseRequest, ReclaimRequest},
};
use tonic::{Response, Status};

use self::diagnostics::DiagnosticsStream;
use super::{Agents, stream_owner_of};
use crate::{
    registry::Error,
    replicas::{CallError, PeerClient, Replicas},
};

impl Agents {
    /// Resolves a held or unclaimed work in the way that `request` chooses.
    pub async fn reclaim(&self, cluster: &str, request: Reclaim) -> Result<(), Error> {
        let Some(owner) = RemoteOwner::of(self, cluster) else {
            return reclaim::run(self, cluster, request).await;
        };
        let request = ReclaimRequest::new(cluster, request);
        owner
            .call(|mut peer| async move { peer.reclaim(request).await })
            .await?;
        Ok(())
    }

    /// Asks the cluster's agent to delete kept objects, and waits until it has.
    pub async fn delete_kept_data(
        &self,
        cluster: &str,
        DeleteKeptData { uids }: DeleteKeptData,
    ) -> Result<(), Error> {
        kept_data::check_uids(&uids)?;
        let Some(owner) = RemoteOwner::of(self, cluster) else {
            return Ok(kept_data::delete(self, cluster, uids).await?);
        };
        let cluster = cluster.to_owned();
        let request = DeleteKeptDataRequest { cluster, uids };
        owner
            .call(|mut peer| async move { peer.delete_kept_data(request).await })
            .await?;
        Ok(())
    }

    /// Asks the cluster's agent for logs, warnings or existing objects. Dropping the stream stops
    /// the agent's work on it.
    pub async fn request_diagnostics(
        &self,
        cluster: &str,
        request: DiagnosticRequest,
    ) -> Result<DiagnosticsStream, DiagnosticError> {
        let Some(owner) = RemoteOwner::of(self, cluster) else {
            return diagnostics::request(self, cluster, request).await;
        };
        let request = DiagnoseRequest {
            cluster: cluster.to_owned(),
            inquiry: Some(wire::Inquiry::new(0, request)),
        };
        let pieces = owner
            .call(|mut peer| async move { peer.diagnose(request).await })
            .await?;
        // A lost replica ends the stream early, as a lost agent does. The reader finds that out
        // from the records.
        let pieces = pieces.scan((), |(), piece| ready(piece.ok()));
        Ok(pieces.map(|piece| piece.records_json).boxed())
    }
}

/// The peer replica that owns a cluster's stream.
struct RemoteOwner<'a> {
    replicas: &'a Replicas,
    name: String,
    cluster: &'a str,
}

impl<'a> RemoteOwner<'a> {
    /// `None` if this replica owns the stream, or none does.
    fn of(agents: &'a Agents, cluster: &'a str) -> Option<Self> {
        let (replicas, view) = (agents.replicas.as_deref()?, agents.store().view());
        let membership = replicas.membership(&view);
        let owner = stream_owner_of(&view, cluster)?;
        let is_remote = membership.is_none_or(|own| own.name() != owner);
        is_remote.then(|| Self {
            replicas,
            name: owner.to_owned(),
            cluster,
        })
    }

    async fn call<T, F>(&self, rpc: impl FnOnce(PeerClient) -> F) -> Result<T, DiagnosticError>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let response = self.replicas.call(&self.name, rpc).await;
        response.map_err(|error| match error {
            CallError::Refused(refusal) => refusal,
            CallError::Failed(_) => DiagnosticError::unavailable(format!(
                "cluster {} is on another replica: {error}",
                self.cluster
            )),
        })
    }
}
