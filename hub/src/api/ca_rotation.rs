//! Serves the steps of a rotation of the CA, and the CAs that clients should trust.
//!
//! After `Start` the hub accepts certificates of both CAs, and `agents/renewal.rs` gives each agent
//! the new one. The hub's own certificates stay with the old CA until `Retire`.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{Request, State},
    routing::get,
};
use http::Method;
use jiff::Timestamp;
use roadstead_model::api::ca_rotation::{self, CaRotation, CaRotationStep, TrustedAuthorities};

use super::{ApiError, body};
use crate::{
    agents::ClusterRegistration,
    auth::{
        Access, Authenticator, Caller, Verb,
        audit::{Entry, Outcome},
        credentials_in, describe_credential,
    },
    kinds::{AccessTokens, JoinTokens, Kind},
    pki::{self, ClientTrust, ca_store},
    registry::{Error, require_upgraded_replicas},
    store::{CLUSTERS, Key, Record, Store},
};

const MAX_CLUSTERS_NAMED: usize = 20;

struct Rotator {
    store: Store,
    authenticator: Arc<Authenticator>,
    trust: ClientTrust,
}

pub fn router(store: Store, authenticator: Arc<Authenticator>, trust: ClientTrust) -> Router {
    let trusted = async |State(rotator): State<Arc<Rotator>>| {
        Json(TrustedAuthorities {
            ca_bundle: rotator.trust.ca_bundle(),
        })
    };
    Router::new()
        .route(ca_rotation::TRUST_PATH, get(trusted))
        .route(ca_rotation::PATH, get(serve).post(serve))
        .with_state(Arc::new(Rotator {
            store,
            authenticator,
            trust,
        }))
}

async fn serve(
    State(rotator): State<Arc<Rotator>>,
    request: Request,
) -> Result<Json<CaRotation>, ApiError> {
    let (head, body) = request.into_parts();
    let caller = rotator.authenticator.authenticate(&head).await?;
    let verb = if head.method == Method::POST {
        Verb::Update
    } else {
        Verb::Get
    };
    // No kind declares this resource, so it is for admins of the whole hub.
    let access = Access::new(verb, ca_store::RESOURCE, "", "");
    caller.authorize_audited(&access).await?;
    let record = rotator.record()?;
    let before = rotator.status(&record, &caller)?;
    if verb == Verb::Get {
        return Ok(Json(before));
    }
    let step: CaRotationStep = body::read_small(body).await?;
    require_upgraded_replicas(&rotator.store.view())?;
    let write = match step {
        CaRotationStep::Start => ca_store::start_rotation(&record),
        CaRotationStep::Retire { force: false } if !before.clusters_left.is_empty() => {
            let left = &before.clusters_left;
            let named = left[..left.len().min(MAX_CLUSTERS_NAMED)].join(", ");
            let message = format!("{} clusters do not have the new CA: {named}", left.len());
            return Err(Error::Conflict(message).into());
        }
        CaRotationStep::Retire { .. } => ca_store::retire(&record),
    };
    if let Some(write) = write.map_err(ApiError::internal)? {
        rotator.store.commit(vec![write]).await?;
        let detail = &format!("{step:?}");
        caller.audit(Entry {
            detail,
            ..caller.entry(Outcome::Done, &access)
        });
    }
    let mut after = rotator.status(&*rotator.record()?, &caller)?;
    if after.next.is_none() {
        after.clusters_left = before.clusters_left;
    }
    Ok(Json(after))
}

impl Rotator {
    fn record(&self) -> Result<Arc<Record>, ApiError> {
        ca_store::record(&self.store.view()).ok_or_else(|| ApiError::internal(pki::Error::Missing))
    }

    fn status(&self, record: &Record, caller: &Caller) -> Result<CaRotation, ApiError> {
        let set = ca_store::parse(record).map_err(ApiError::internal)?;
        let mut status = CaRotation {
            current: set.current.fingerprint(),
            ..CaRotation::default()
        };
        let Some(next) = set.next.map(|next| next.fingerprint()) else {
            return Ok(status);
        };
        let view = self.store.view();
        let left = view.all(CLUSTERS).filter(|cluster| {
            ClusterRegistration::of(Some(cluster)).has_agent()
                && (cluster.cluster_status())
                    .is_none_or(|it| it.health.certificate_authority != next)
        });
        status.clusters_left = left.map(|cluster| cluster.key().name.to_string()).collect();
        let own = Key::new(AccessTokens::RESOURCE, "", &caller.name);
        // A join token pins the hub's own CA, whatever certificate the API shows.
        let is_affected = |key: &&Key| {
            key.resource == JoinTokens::RESOURCE
                || !(self.trust.is_provided_advertised || **key == own)
        };
        let clients = credentials_in(&view, Timestamp::now());
        status.clients = (clients.iter().filter(is_affected))
            .map(describe_credential)
            .collect();
        status.next = Some(next);
        Ok(status)
    }
}
