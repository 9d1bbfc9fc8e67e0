//! Who is calling, and what they may do.
//!
//! ```text
//! request ─▶ Gate::authenticate ─▶ Caller::authorize ─▶ Permit ─▶ which objects, how much of each
//!                                    ├─ a token: policy
//!                                    └─ a user of the management cluster: aggregation
//! ```

mod access;
pub mod audit;
mod caller;
mod gate;
mod grpc;
mod permit;
mod policy;
#[cfg(test)]
mod policy_tests;
mod quota;
mod session;
mod submitter;
mod throttle;
mod vigil;

pub use self::{
    access::{Access, Verb},
    caller::{Caller, Denied},
    gate::{Gate, TOO_MANY_FAILURES, Unauthenticated},
    grpc::{authorize_grpc, guard_grpc},
    permit::Permit,
    policy::{BINDINGS, SETS},
    quota::Quota,
    session::SESSION_LIFETIME,
    vigil::{Lapse, Vigil},
};
