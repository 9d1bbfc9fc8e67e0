//! The credentials that prove who is calling, and why one is refused. [`super::Authenticator`]
//! tries them on each request.

pub(super) mod add_on;
pub(super) mod front_proxy;
pub(super) mod oidc;
pub(super) mod session;
pub(super) mod throttle;
pub(super) mod token;

use roadstead_model::api::sign_in::CallbackError;

pub const TOO_MANY_FAILURES: &str =
    "too many attempts from this address have failed; check the token";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unauthenticated {
    #[error("this call needs a bearer token; the hub's data directory has admin.kubeconfig")]
    NoToken,
    #[error("this hub does not know the bearer token; it is mistyped or revoked")]
    UnknownToken,
    #[error("this hub cannot read the stored token; a newer release may have made it")]
    UnreadableToken,
    #[error("this hub does not support impersonation (--as); use that caller's own token")]
    Impersonation,
    #[error("this hub has no single sign-on; start it with --oidc-issuer-url")]
    NoProvider,
    #[error("the hub cannot ask its OIDC provider: {0}")]
    ProviderUnavailable(String),
    #[error("the OIDC provider refused: {0}")]
    ProviderRefused(String),
    #[error(transparent)]
    Callback(CallbackError),
    #[error("the OIDC token is not valid: {0}")]
    BadIdToken(String),
    #[error(transparent)]
    Invalid(#[from] AccessRevoked),
    #[error("{TOO_MANY_FAILURES}")]
    Throttled,
}

/// Why a token, or a watch that was opened with it, is not valid any more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum AccessRevoked {
    #[error("the token has been revoked")]
    Revoked,
    #[error("the token has expired")]
    Expired,
    /// Objects entered or left the token's scope without changing themselves, so no watch event
    /// could report it.
    #[error("the clusters in the token's sets have changed; list again")]
    ScopeChanged,
    #[error("a RoleGrant that allowed this has been changed or deleted")]
    GrantChanged,
    #[error("you have signed out")]
    SignedOut,
}
