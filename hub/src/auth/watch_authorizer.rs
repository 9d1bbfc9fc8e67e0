//! Ends a watch or a log stream when the rights with which it was opened end. The API and the gRPC
//! health service keep one of these for each stream.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;

use super::{
    AccessRevoked, Caller, Grant,
    authorization::{
        HeldRights,
        grant::{Coverage, Scope},
    },
    caller::Credential,
};
use crate::store::Revision;

pub struct WatchAuthorizer {
    caller: Caller,
    /// The rights that allowed the request.
    sources: Vec<HeldRights>,
    /// When the caller's credentials expire, as of the last check.
    expires: Option<Timestamp>,
    /// For a token that names cluster sets: its scope, and the revision up to which that scope is
    /// known to be unchanged.
    scope: Option<(Arc<Scope>, Revision)>,
}

impl WatchAuthorizer {
    /// `resumed` is the revision from which the client resumes, and so the last at which it knew
    /// which objects the grant covers.
    pub fn new(caller: &Caller, grant: &Grant, resumed: Option<Revision>) -> Self {
        Self {
            caller: caller.clone(),
            sources: grant.sources.clone(),
            // Due at once, in case nothing else causes the first check.
            expires: Some(Timestamp::now()),
            scope: match &grant.coverage {
                Coverage::Scope(scope) if scope.follows_sets() => Some((
                    scope.clone(),
                    scope.revision.min(resumed.unwrap_or(Revision::MAX)),
                )),
                _ => None,
            },
        }
    }

    /// Call it before sending anything, after every change in the store, and at [`Self::expiry`].
    pub fn check(&mut self) -> Result<(), AccessRevoked> {
        let Caller {
            credential,
            session,
            shared,
            ..
        } = &self.caller;
        let (view, now) = (shared.store.view(), Timestamp::now());
        let session_end = session
            .as_ref()
            .map(|it| it.check_valid(&view, now))
            .transpose()?;
        let credential_end = match credential {
            Credential::Token(token) => token.check_valid(&view, now)?,
            Credential::Person(person) if now >= person.expires => {
                return Err(AccessRevoked::Expired);
            }
            Credential::Person(person) => Some(person.expires),
            Credential::AddOn(token) => Some(token.check_valid(&view, now)?),
            Credential::Proxied(..) => None,
        };
        self.expires = session_end.into_iter().chain(credential_end).min();
        if !self
            .sources
            .iter_mut()
            .all(|it| it.is_still_held(credential, &view))
        {
            return Err(AccessRevoked::GrantChanged);
        }
        if let Some((scope, through)) = &mut self.scope {
            let mut changes = view
                .changes_after(*through)
                .map_err(|_| AccessRevoked::ScopeChanged)?;
            if changes.any(|change| scope.is_changed_by(change)) {
                return Err(AccessRevoked::ScopeChanged);
            }
            *through = view.revision();
        }
        Ok(())
    }

    /// Resolves when the credentials are due to expire.
    pub fn expiry(&self) -> impl Future<Output = ()> + use<> {
        let left = self
            .expires
            .map(|time| time.duration_since(Timestamp::now()).try_into());
        tokio::time::sleep(left.map_or(Duration::MAX, Result::unwrap_or_default))
    }

    /// Passes `items` on while the rights last, and then ends with the reason.
    pub fn guard<S: Stream + Unpin>(
        self,
        items: S,
    ) -> impl Stream<Item = Result<S::Item, AccessRevoked>> {
        let feed = self.caller.shared.store.subscribe();
        stream::try_unfold(
            (self, items, feed),
            |(mut authorizer, mut items, mut feed)| async {
                loop {
                    authorizer.check()?;
                    tokio::select! {
                        item = items.next() => {
                            authorizer.check()?;
                            return Ok(item.map(|item| (item, (authorizer, items, feed))));
                        }
                        _ = feed.next() => {}
                        () = authorizer.expiry() => {}
                    }
                }
            },
        )
    }
}
