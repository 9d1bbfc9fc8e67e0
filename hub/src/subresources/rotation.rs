//! An AccessToken's `rotate` subresource, and a ManagedCluster's `rotatecertificate`.

use std::sync::Arc;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use roadstead_model::{api::access_token::TokenRotation, kubernetes::outline::Outline};
use serde::Deserialize;

use crate::{
    agents::Agents,
    api::PostHandler,
    auth::Caller,
    kinds::{AccessTokens, Kind, to_json},
    registry::{Error, not_found, require_upgraded_replicas},
    store::{Key, Store},
};

pub struct RotateToken(pub Store, pub AccessTokens);

#[async_trait]
impl PostHandler for RotateToken {
    async fn post(&self, _: &Caller, key: Key, body: Outline) -> Result<String, Error> {
        let Self(store, tokens) = self;
        let request = TokenRotation::deserialize(&body.value).map_err(|error| {
            Error::BadRequest(format!(
                "the body must be {{\"overlapSeconds\": N}}: {error}"
            ))
        })?;
        require_upgraded_replicas(&store.view())?;
        let record = store.view().at(&key).cloned();
        let record = record.ok_or_else(|| not_found(&AccessTokens::NAMES, &key.name))?;
        let overlap = SignedDuration::from_secs(request.overlap_seconds.into());
        let (write, status) = tokens.rotate(&record, overlap, Timestamp::now())?;
        store.commit(vec![write]).await?;
        Ok(to_json(&status))
    }
}

pub struct RotateCertificate(pub Arc<Agents>);

#[async_trait]
impl PostHandler for RotateCertificate {
    async fn post(&self, _: &Caller, key: Key, _: Outline) -> Result<String, Error> {
        require_upgraded_replicas(&self.0.store().view())?;
        Ok(to_json(&self.0.rotate_certificate(&key.name).await?))
    }
}
