//! Who is calling, and what they may do. The API, the dashboard, `/metrics` and the gRPC services
//! all ask here. Agents prove who they are by certificate, and only their joins are recorded here.
//!
//! ```text
//! request ─▶ Authenticator::authenticate ─▶ Caller::authorize ─▶ Grant
//!              │ authentication/              │ authorization/     which objects, and how
//!              ├─ token, oidc                 ├─ policy            much of each is shown
//!              ├─ session                     ├─ role_grants
//!              └─ front_proxy                 └─ subject_access_review
//! ```
//!
//! In each column, the last line is for the users of a management cluster,
//! in [`aggregation`] mode. Changes and refusals go to the [`audit`] log.

pub mod admin_kubeconfig;
pub mod aggregation;
pub mod audit;
mod authentication;
mod authenticator;
mod authorization;
mod caller;
mod credentials;
mod grpc;
mod management_cluster;
mod memory_budget;
mod per_caller_limit;
mod submitter;
mod watch_authorizer;

pub use self::{
    authentication::{
        AccessRevoked, TOO_MANY_FAILURES, Unauthenticated,
        session::{SESSION_LIFETIME, SESSIONS},
    },
    authenticator::{Authenticator, Options},
    authorization::{Access, Grant, Verb},
    caller::{Caller, Denied},
    credentials::{credentials_in, describe_credential},
    grpc::{authenticate_grpc, authorize_grpc},
    memory_budget::{OverBudget, Reservation},
    per_caller_limit::PerCallerLimit,
    watch_authorizer::WatchAuthorizer,
};
