//! The dashboard's sessions. A browser sends a random secret in a cookie, and the hub stores a
//! record under the secret's digest. So every replica accepts the session, and signing out ends it
//! for every copy of the cookie.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use roadstead_model::canonical;
use serde::{Deserialize, Serialize};

use super::{AccessRevoked, oidc::Person, token::Token};
use crate::{
    auth::caller::Credential,
    store::{Cache, Record, Write},
    system::random,
};

/// The API serves no such resource.
pub const SESSIONS: &str = "sessions";
pub const SESSION_LIFETIME: SignedDuration = SignedDuration::from_hours(12);
/// One more ends the user's oldest.
const MAX_SESSIONS_PER_USER: usize = 50;

#[derive(Serialize, Deserialize)]
struct Stored {
    name: String,
    identity: Identity,
    expires: Timestamp,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Identity {
    /// The session ends with the secret that began it.
    Token { digest: String },
    /// With the groups at the time of signing in.
    Person { groups: Vec<String> },
}

fn read(record: &Record) -> Option<Stored> {
    Stored::deserialize(&record.desired.cached_spec).ok()
}

pub struct BrowserSession {
    record: Arc<Record>,
    expires: Timestamp,
}

impl BrowserSession {
    /// The secret for the cookie, and the writes that store the session and remove ended ones. `None`
    /// for a management cluster's user, and for an add-on.
    pub(in crate::auth) fn begin(
        credential: &Credential,
        cache: &Cache,
        now: Timestamp,
    ) -> Option<(String, Vec<Write>)> {
        let (name, identity) = match credential {
            Credential::Token(token) => (
                token.record.key().name.as_str(),
                Identity::Token {
                    digest: token.digest.clone(),
                },
            ),
            Credential::Person(person) => (
                person.name.as_str(),
                Identity::Person {
                    groups: person.groups.clone(),
                },
            ),
            Credential::Proxied(..) | Credential::AddOn(_) => return None,
        };
        let (mut ended, mut own) = (Vec::new(), Vec::new());
        for (record, stored) in cache.all(SESSIONS).filter_map(|it| Some((it, read(it)?))) {
            if stored.expires <= now {
                ended.push(record);
            } else if stored.name == *name {
                own.push(record);
            }
        }
        own.sort_by_key(|record| std::cmp::Reverse(record.revision));
        ended.extend(own.into_iter().skip(MAX_SESSIONS_PER_USER - 1));

        let secret = hex::encode(random::bytes::<32>());
        let stored = Stored {
            name: name.to_owned(),
            identity,
            expires: now + SESSION_LIFETIME,
        };
        let creation = Write::create_internal(
            SESSIONS,
            &record_name(&secret),
            canonical::to_value(&stored),
        );
        let removals = ended.into_iter().map(|record| Write::remove(record));
        Some((secret, removals.chain([creation]).collect()))
    }

    /// The session and who it is for, if both it and its token are still valid.
    pub(in crate::auth) fn resume(
        secret: &str,
        cache: &Cache,
        now: Timestamp,
    ) -> Option<(Self, Credential)> {
        let record = cache.get(SESSIONS, "", &record_name(secret))?.clone();
        let Stored {
            name,
            identity,
            expires,
        } = read(&record).filter(|it| now < it.expires)?;
        let credential = match identity {
            Identity::Token { digest } => {
                Credential::Token(Token::from_digest(&name, digest, cache, now).ok()?.into())
            }
            Identity::Person { groups } => Credential::Person(
                Person {
                    name,
                    groups,
                    expires,
                }
                .into(),
            ),
        };
        Some((Self { record, expires }, credential))
    }

    /// `None` if it has ended already.
    pub fn end(secret: &str, cache: &Cache) -> Option<Write> {
        cache
            .get(SESSIONS, "", &record_name(secret))
            .map(|record| Write::remove(record))
    }

    /// Fails if the session has ended, and otherwise returns when it will.
    pub fn check_valid(&self, cache: &Cache, now: Timestamp) -> Result<Timestamp, AccessRevoked> {
        match cache.at(self.record.key()) {
            None => Err(AccessRevoked::SignedOut),
            Some(_) if now >= self.expires => Err(AccessRevoked::Expired),
            Some(_) => Ok(self.expires),
        }
    }
}

fn record_name(secret: &str) -> String {
    canonical::digest(secret.as_bytes())
}
