//! Checks the bearer token of one cluster's copy of an add-on.

use std::sync::Arc;

use jiff::Timestamp;

use super::{AccessRevoked, Unauthenticated};
use crate::{
    kinds::{AccessTokens, ClusterAddOns, Clusters, Kind, add_on_token},
    store::{CLUSTERS, Cache, Record},
};

pub struct AddOnToken {
    /// The ManagedClusterAddOn.
    record: Arc<Record>,
    digest: String,
}

impl AddOnToken {
    pub fn from_bearer(
        bearer: &str,
        cache: &Cache,
        now: Timestamp,
    ) -> Result<Self, Unauthenticated> {
        let digest = AccessTokens::digest(bearer);
        let record = add_on_token::owner(bearer)
            .and_then(|(cluster, add_on)| cache.get(ClusterAddOns::RESOURCE, cluster, add_on))
            .filter(|it| add_on_token::expiry(it, &digest).is_some())
            .ok_or(Unauthenticated::UnknownToken)?;
        let token = Self {
            record: record.clone(),
            digest,
        };
        token.check_valid(cache, now)?;
        Ok(token)
    }

    pub fn cluster(&self) -> &str {
        &self.record.key().namespace
    }

    pub fn add_on(&self) -> &str {
        &self.record.key().name
    }

    /// Returns when it will expire. It ends as soon as the add-on's removal begins, since a lost cluster
    /// never finishes that, and it is refused while its cluster's agent is.
    pub fn check_valid(&self, cache: &Cache, now: Timestamp) -> Result<Timestamp, AccessRevoked> {
        let cluster = cache.get(CLUSTERS, "", self.cluster());
        let is_accepted = cluster.is_some_and(|it| {
            it.read_spec::<Clusters>()
                .is_ok_and(|it| it.hub_accepts_client)
        });
        let current = cache
            .at(self.record.key())
            .filter(|it| is_accepted && it.meta().deletion_timestamp.is_none());
        match current.and_then(|it| add_on_token::expiry(it, &self.digest)) {
            None => Err(AccessRevoked::Revoked),
            Some(expiry) if now >= expiry => Err(AccessRevoked::Expired),
            Some(expiry) => Ok(expiry),
        }
    }
}
