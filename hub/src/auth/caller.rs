//! An authenticated caller. Handlers authorize each request through it, and write to the audit log
//! through it.

use std::{net::IpAddr, sync::Arc, time::Instant};

use tokio::sync::OwnedSemaphorePermit;

use super::{
    Access, Grant, PerCallerLimit,
    aggregation::Aggregation,
    audit::{AuditLog, Entry, Outcome},
    authentication::{
        add_on::AddOnToken, front_proxy::User, oidc::Person, session::BrowserSession,
        throttle::Throttle, token::Token,
    },
    authorization::{Decision, RoleGrantIndex, add_on, decide},
    management_cluster::ManagementClusterError,
    memory_budget::{MemoryBudget, Reservation},
};
use crate::store::Store;

#[derive(Clone)]
pub struct Caller {
    pub name: String,
    pub groups: Vec<String>,
    pub(super) address: Option<IpAddr>,
    pub(super) credential: Credential,
    /// Set if the request came with the dashboard's cookie.
    pub(super) session: Option<Arc<BrowserSession>>,
    pub(super) shared: Arc<Shared>,
}

#[derive(Clone)]
pub(super) enum Credential {
    Token(Arc<Token>),
    /// Someone who has signed in through the OIDC provider.
    Person(Arc<Person>),
    /// One cluster's copy of an add-on.
    AddOn(Arc<AddOnToken>),
    /// A user whom the management cluster's API server has authenticated.
    Proxied(Arc<Aggregation>, Arc<User>),
}

/// The state that all callers have in common.
pub(super) struct Shared {
    pub store: Store,
    pub audit: AuditLog,
    pub watches: PerCallerLimit,
    pub memory: Arc<MemoryBudget>,
    /// Limits the refusals that are logged for each caller. Otherwise any caller could push the
    /// changes of others out of the audit log.
    pub denials: Throttle<String>,
    pub grants: RoleGrantIndex,
}

#[derive(Debug, thiserror::Error)]
pub enum Denied {
    #[error("{caller:?} may not {access}: {why}")]
    Forbidden {
        caller: String,
        access: String,
        why: String,
    },
    #[error("cannot ask the management cluster what the caller may do: {0}")]
    Undecided(#[from] ManagementClusterError),
}

impl Caller {
    /// Every request for an object, by any protocol, is decided here.
    pub async fn authorize(&self, access: &Access<'_>) -> Result<Grant, Denied> {
        let decision = match &self.credential {
            credential @ (Credential::Token(_) | Credential::Person(_)) => {
                let view = self.shared.store.view();
                decide(self.shared.grants.held_by(credential, &view), access, &view)
            }
            credential @ Credential::AddOn(token) => {
                let view = self.shared.store.view();
                match decide(self.shared.grants.held_by(credential, &view), access, &view) {
                    Decision::Deny(_) => add_on::decide(token.cluster(), token.add_on(), access),
                    granted => granted,
                }
            }
            Credential::Proxied(aggregation, user) => {
                aggregation.reviewer.decide(user, access).await?
            }
        };
        match decision {
            Decision::Allow(grant) => Ok(grant),
            Decision::Deny(why) => Err(Denied::Forbidden {
                caller: self.name.clone(),
                access: access.to_string(),
                why,
            }),
        }
    }

    /// As [`Self::authorize`], and a refusal goes to the audit log. Use it for a request that is
    /// being made, and not to find out whether one could be.
    pub async fn authorize_audited(&self, access: &Access<'_>) -> Result<Grant, Denied> {
        let decision = self.authorize(access).await;
        if matches!(decision, Err(Denied::Forbidden { .. }))
            && let Some(skipped) = self.shared.denials.pass(self.name.clone(), Instant::now())
        {
            let entry = self.entry(Outcome::Forbidden, access);
            self.audit(Entry { skipped, ..entry });
        }
        decision
    }

    /// Counts a watch against the caller's limit, until the result is dropped.
    pub fn open_watch(&self) -> Result<OwnedSemaphorePermit, String> {
        let watches = &self.shared.watches;
        let slot = watches.of(&self.name).try_acquire_owned();
        slot.map_err(|_| {
            format!(
                "{:?} has reached the limit of {} open watches",
                self.name,
                watches.each()
            )
        })
    }

    /// An empty share of the hub's memory budget, which stays free below `min_bytes`.
    pub fn reservation(&self, min_bytes: usize) -> Reservation {
        Reservation::empty(self.shared.memory.clone(), self.name.clone(), min_bytes)
    }

    /// An entry for the audit log, about a request of this caller.
    pub fn entry<'a>(&'a self, outcome: Outcome, access: &Access<'a>) -> Entry<'a> {
        Entry {
            user: &self.name,
            via: match self.credential {
                Credential::Token(_) => "token",
                Credential::Person(_) => "oidc",
                Credential::AddOn(_) => "addOn",
                Credential::Proxied(..) => "aggregation",
            },
            verb: access.verb.as_str(),
            resource: access.resource,
            subresource: access.subresource,
            namespace: access.namespace,
            name: access.name,
            ..Entry::new(outcome, self.address)
        }
    }

    pub fn audit(&self, entry: Entry) {
        self.shared.audit.write(entry);
    }
}
