//! Authentication and authorization for the gRPC services on the API's port.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use tonic::Status;

use super::{
    Access, AccessRevoked, Authenticator, Caller, Denied, Grant, OverBudget, Unauthenticated,
};

/// Middleware that authenticates, and leaves the [`Caller`] among the request's extensions.
pub async fn authenticate_grpc(
    State(authenticator): State<Arc<Authenticator>>,
    request: Request,
    next: Next,
) -> Response {
    let (mut parts, body) = request.into_parts();
    match authenticator.authenticate(&parts).await {
        Ok(caller) => {
            parts.extensions.insert(caller);
            next.run(Request::from_parts(parts, body)).await
        }
        Err(error @ Unauthenticated::Throttled) => {
            Status::resource_exhausted(error.to_string()).into_http()
        }
        Err(error @ Unauthenticated::ProviderUnavailable(_)) => {
            Status::unavailable(error.to_string()).into_http()
        }
        Err(error) => Status::unauthenticated(error.to_string()).into_http(),
    }
}

/// For a request that came through [`authenticate_grpc`].
pub async fn authorize_grpc<T>(
    request: &tonic::Request<T>,
    access: Access<'_>,
) -> Result<(Caller, Grant), Status> {
    let caller = request.extensions().get::<Caller>();
    let caller =
        caller.ok_or_else(|| Status::unauthenticated(Unauthenticated::NoToken.to_string()))?;
    match caller.authorize_audited(&access).await {
        Ok(grant) => Ok((caller.clone(), grant)),
        Err(error @ Denied::Forbidden { .. }) => Err(Status::permission_denied(error.to_string())),
        Err(error @ Denied::Undecided(_)) => Err(Status::unavailable(error.to_string())),
    }
}

impl From<OverBudget> for Status {
    fn from(error: OverBudget) -> Self {
        Self::resource_exhausted(error.to_string())
    }
}

impl From<AccessRevoked> for Status {
    fn from(revoked: AccessRevoked) -> Self {
        match revoked {
            AccessRevoked::Revoked | AccessRevoked::Expired | AccessRevoked::SignedOut => {
                Self::unauthenticated(revoked.to_string())
            }
            AccessRevoked::ScopeChanged | AccessRevoked::GrantChanged => {
                Self::aborted(revoked.to_string())
            }
        }
    }
}
