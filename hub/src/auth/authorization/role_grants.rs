//! Finds the rights that a token or a person holds: a token's own, and those of each RoleGrant that
//! names the caller. They are looked up for every request, so a change to a grant counts at once.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use roadstead_model::api::{access_token::Rights, role_grant::RoleGrantSpec};

use crate::{
    auth::caller::Credential,
    kinds::{Kind, RoleGrants},
    store::{Cache, Record, Revision},
};

#[derive(Clone)]
pub(in crate::auth) struct HeldRights {
    pub rights: Arc<Rights>,
    /// The RoleGrant that gives them. `None` for a token's own.
    pub grant: Option<Arc<Record>>,
}

/// The grants as parsed, by the revision that wrote each. One that is unreadable, or is being
/// deleted, gives nothing.
#[derive(Default)]
pub(in crate::auth) struct RoleGrantIndex(Mutex<HashMap<Revision, Option<RoleGrantSpec>>>);

impl RoleGrantIndex {
    pub fn held_by(&self, credential: &Credential, cache: &Cache) -> Vec<HeldRights> {
        let mut held = Vec::new();
        if let Credential::Token(token) = credential {
            held.extend(token.rights.clone().map(|rights| HeldRights {
                rights,
                grant: None,
            }));
        }
        let (mut parsed, mut count) = (self.0.lock(), 0);
        for record in cache.all(RoleGrants::RESOURCE) {
            count += 1;
            let spec = parsed
                .entry(record.revision)
                .or_insert_with(|| read(record));
            let rights = spec.as_ref().and_then(|spec| given_to(credential, spec));
            held.extend(rights.map(|rights| HeldRights {
                rights: rights.into(),
                grant: Some(record.clone()),
            }));
        }
        // Some entries are for grants that have been replaced.
        if parsed.len() > count {
            parsed.clear();
        }
        held
    }
}

impl HeldRights {
    /// Whether the caller still holds exactly these rights. An edit of a grant's other subjects does
    /// not count.
    pub fn is_still_held(&mut self, credential: &Credential, cache: &Cache) -> bool {
        let Some(grant) = &mut self.grant else {
            return true;
        };
        let Some(current) = cache.at(grant.key()) else {
            return false;
        };
        if current.revision != grant.revision {
            let rights = read(current).and_then(|spec| given_to(credential, &spec));
            if rights.as_ref() != Some(&self.rights) {
                return false;
            }
            *grant = current.clone();
        }
        true
    }
}

fn read(record: &Record) -> Option<RoleGrantSpec> {
    let spec = crate::kinds::unreadable::or_report(record, record.read_spec::<RoleGrants>());
    spec.filter(|_| record.meta().deletion_timestamp.is_none())
}

fn given_to(credential: &Credential, grant: &RoleGrantSpec) -> Option<Rights> {
    let is_named = match credential {
        Credential::Token(token) => grant.tokens.contains(token.record.key().name.as_str()),
        Credential::Person(person) => {
            grant.users.contains(&person.name)
                || person.groups.iter().any(|it| grant.groups.contains(it))
        }
        Credential::AddOn(token) => {
            let mut rights = grant
                .rights()
                .filter(|_| grant.add_ons.contains(token.add_on()))?;
            rights.clusters.insert(token.cluster().into());
            return Some(rights);
        }
        Credential::Proxied(..) => false,
    };
    is_named.then(|| grant.rights())?
}
