//! A ManagedCluster's `deletekeptdata` subresource: reads the request and passes it to
//! [`Agents::delete_kept_data`].

use std::sync::Arc;

use roadstead_model::api::data::DeleteKeptData;
use roadstead_model::kubernetes::outline::Outline;
use serde::Deserialize;

use crate::{
    agents::Agents,
    api::PostHandler,
    auth::Caller,
    kinds::{Clusters, Kind},
    registry::{Error, not_found},
    store::Key,
};

pub struct KeptDataDeletion(pub Arc<Agents>);

#[async_trait::async_trait]
impl PostHandler for KeptDataDeletion {
    async fn post(&self, _: &Caller, key: Key, body: Outline) -> Result<String, Error> {
        let cluster = self.0.store().view().at(&key).cloned();
        cluster.ok_or_else(|| not_found(&Clusters::NAMES, &key.name))?;
        let request = DeleteKeptData::deserialize(&body.value).map_err(|error| {
            Error::BadRequest(format!("the body must be {{\"uids\": [UID]}}: {error}"))
        })?;
        self.0.delete_kept_data(&key.name, request).await?;
        Ok(body.to_json())
    }
}
