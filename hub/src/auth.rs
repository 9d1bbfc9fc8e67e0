//! Who is calling, and what they may do.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use http::{HeaderMap, header::AUTHORIZATION};
use roadstead_model::canonical;

use crate::store::WORKS;

const ADMINISTRATORS: &str = "roadstead:admins";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Caller {
    pub name: String,
    pub groups: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unauthenticated {
    #[error("this call needs a bearer token; the hub's data directory has admin.kubeconfig")]
    NoToken,
    #[error("this hub does not know the bearer token")]
    UnknownToken,
}

/// Holds digests of tokens, never the tokens.
pub struct Authenticator {
    admin_digest: String,
}

impl Authenticator {
    pub fn new(admin_token: &str) -> Self {
        Self {
            admin_digest: canonical::digest(admin_token.as_bytes()),
        }
    }

    pub fn authenticate(&self, headers: &HeaderMap) -> Result<Caller, Unauthenticated> {
        let header = headers
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok());
        let (_, token) = header
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .ok_or(Unauthenticated::NoToken)?;
        // How long it takes to compare two digests says nothing about the token.
        if canonical::digest(token.trim().as_bytes()) != self.admin_digest {
            return Err(Unauthenticated::UnknownToken);
        }
        Ok(Caller {
            name: "admin".into(),
            groups: vec![ADMINISTRATORS.into()],
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
    DeleteCollection,
}

impl Verb {
    pub const ALL: [Self; 8] = [
        Self::Get,
        Self::List,
        Self::Watch,
        Self::Create,
        Self::Update,
        Self::Patch,
        Self::Delete,
        Self::DeleteCollection,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
            Self::DeleteCollection => "deletecollection",
        }
    }

    pub fn writes(self) -> bool {
        !matches!(self, Self::Get | Self::List | Self::Watch)
    }
}

/// What a request is about to do. An empty namespace or name means all of them.
#[derive(Debug, Clone, Copy)]
pub struct Access<'a> {
    pub verb: Verb,
    /// As the store names it.
    pub resource: &'a str,
    pub subresource: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{caller:?} may not {} {resource}", verb.as_str())]
pub struct Denied {
    caller: String,
    verb: Verb,
    resource: String,
}

/// Every request for an object passes through here.
pub fn authorize(caller: &Caller, access: &Access) -> Result<(), Denied> {
    if caller.groups.iter().any(|group| group == ADMINISTRATORS) {
        return Ok(());
    }
    Err(Denied {
        caller: caller.name.clone(),
        verb: access.verb,
        resource: access.resource.to_owned(),
    })
}

/// Admits to the gRPC health service those who may list every work.
pub async fn guard_grpc(
    State(authenticator): State<Arc<Authenticator>>,
    request: Request,
    next: Next,
) -> Response {
    let access = Access {
        verb: Verb::List,
        resource: WORKS,
        subresource: "",
        namespace: "",
        name: "",
    };
    match authenticator
        .authenticate(request.headers())
        .map(|caller| authorize(&caller, &access))
    {
        Ok(Ok(())) => next.run(request).await,
        Ok(Err(denied)) => tonic::Status::permission_denied(denied.to_string()).into_http(),
        Err(error) => tonic::Status::unauthenticated(error.to_string()).into_http(),
    }
}
