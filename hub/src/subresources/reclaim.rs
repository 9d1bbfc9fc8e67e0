//! A ManagedCluster's `reclaim` subresource: reads the request and passes it to [`Agents::reclaim`].

use std::sync::Arc;

use roadstead_model::api::cluster::Reclaim;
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

pub struct ReclaimWork(pub Arc<Agents>);

#[async_trait::async_trait]
impl PostHandler for ReclaimWork {
    async fn post(&self, _: &Caller, key: Key, body: Outline) -> Result<String, Error> {
        let cluster = self.0.store().view().at(&key).cloned();
        cluster.ok_or_else(|| not_found(&Clusters::NAMES, &key.name))?;
        let request = Reclaim::deserialize(&body.value).map_err(|error| {
            Error::BadRequest(format!("the body must be {{\"work\": NAME, \"action\": Take, Overrule or Release}}: {error}"))
        })?;
        self.0.reclaim(&key.name, request).await?;
        Ok(body.to_json())
    }
}
