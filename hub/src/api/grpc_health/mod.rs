//! `roadstead.health.v1.HealthService`, which gives the fleet's health over gRPC. `server` serves
//! it on the API's port.

mod query;
mod watch;

use axum::Router;
use futures::{StreamExt, stream::BoxStream};
use roadstead_model::{api::health::HealthState, health::work_status::Reachability};
use roadstead_proto::{
    agent::agent_service_server,
    health::{
        self as wire,
        health_service_server::{HealthService, HealthServiceServer, SERVICE_NAME},
    },
};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};
use tonic_reflection::server::{Builder as Reflection, Error as ReflectionError};

use self::query::WorkFilter;
use super::{
    reserve_response,
    slow_readers::{self, Reserved},
};
use crate::{
    auth::{Access, Caller, Grant, Verb, WatchAuthorizer, authorize_grpc},
    kinds::{Kind, Row, Works},
    store::{self, Record, Store, WORKS},
};

/// The largest thing in a request is a filter.
const MAX_REQUEST_BYTES: usize = 64 << 10;

/// Routes for the service and for gRPC reflection. The caller must add authentication.
pub fn router(store: Store, shutdown: CancellationToken) -> Result<Router, ReflectionError> {
    let health = HealthServiceServer::new(Service { store, shutdown });
    let reflection =
        || Reflection::configure().register_encoded_file_descriptor_set(wire::FILE_DESCRIPTOR_SET);
    let methods = |service: &str| format!("/{service}/{{method}}");
    Ok(Router::new()
        .route_service(
            &methods(SERVICE_NAME),
            health.max_decoding_message_size(MAX_REQUEST_BYTES),
        )
        .route_service(
            &methods("grpc.reflection.v1.ServerReflection"),
            reflection().build_v1()?,
        )
        .route_service(
            &methods("grpc.reflection.v1alpha.ServerReflection"),
            reflection().build_v1alpha()?,
        )
        .route_layer(axum::middleware::from_fn(slow_readers::middleware)))
}

/// Tells an agent that dialled the API's port that it has the wrong one. This needs no credentials.
pub fn wrong_port_router() -> Router {
    let answer = async || {
        let message =
            "this is the hub's API port; --hub must name its port for agents, 7444 by default";
        Status::failed_precondition(message).into_http::<axum::body::Body>()
    };
    let path = format!("/{}/{{method}}", agent_service_server::SERVICE_NAME);
    Router::new().route(&path, axum::routing::post(answer))
}

struct Service {
    store: Store,
    shutdown: CancellationToken,
}

#[tonic::async_trait]
impl HealthService for Service {
    type WatchWorksStream = BoxStream<'static, Result<wire::WatchWorksResponse, Status>>;

    async fn get_work(
        &self,
        request: Request<wire::GetWorkRequest>,
    ) -> Result<Response<wire::GetWorkResponse>, Status> {
        let wire::GetWorkRequest { cluster, name } = request.get_ref();
        if cluster.is_empty() || name.is_empty() {
            return Err(Status::invalid_argument(
                "both cluster and name are required",
            ));
        }
        let (caller, _) =
            authorize_grpc(&request, Access::new(Verb::Get, WORKS, cluster, name)).await?;
        let (record, reachability) = {
            let view = self.store.view();
            (
                view.get(WORKS, cluster, name).cloned(),
                view.reachability(cluster),
            )
        };
        let record = record.ok_or_else(|| {
            Status::not_found(format!("cluster {cluster:?} has no work {name:?}"))
        })?;
        let stored = self.store.status::<Works>(&record).await?;
        let status = Works::publish(
            stored,
            &Row {
                record: &record,
                reachability,
            },
        );
        counted(
            &caller,
            wire::GetWorkResponse {
                work: Some(work(&record, reachability)),
                objects: status
                    .resource_status
                    .manifests
                    .into_iter()
                    .map(Into::into)
                    .collect(),
            },
        )
    }

    async fn list_works(
        &self,
        request: Request<wire::ListWorksRequest>,
    ) -> Result<Response<wire::ListWorksResponse>, Status> {
        let (caller, grant) =
            authorize_grpc(&request, filtered(Verb::List, &request.get_ref().filter)).await?;
        let request = request.into_inner();
        let query = WorkFilter::new(request.filter, grant)?;
        let page = query.page(&self.store, request.page_size, &request.page_token);
        counted(&caller, page.await?)
    }

    async fn summarize_fleet(
        &self,
        request: Request<wire::SummarizeFleetRequest>,
    ) -> Result<Response<wire::SummarizeFleetResponse>, Status> {
        let (_, grant) = authorize_grpc(&request, filtered(Verb::List, &None)).await?;
        Ok(Response::new(summarize(&self.store.view(), &grant)))
    }

    async fn watch_works(
        &self,
        request: Request<wire::WatchWorksRequest>,
    ) -> Result<Response<Self::WatchWorksStream>, Status> {
        let (caller, grant) =
            authorize_grpc(&request, filtered(Verb::Watch, &request.get_ref().filter)).await?;
        let watch_permit = caller.open_watch().map_err(Status::resource_exhausted)?;
        let authorizer = WatchAuthorizer::new(&caller, &grant, None);
        let query = WorkFilter::new(request.into_inner().filter, grant)?;
        let events = authorizer
            .guard(watch::events(&self.store, query, &caller)?.boxed())
            .map(move |event| {
                let _counted = &watch_permit;
                event?
            })
            .take_until(self.shutdown.child_token().cancelled_owned());
        let final_status = futures::stream::iter([Err(Status::unavailable("the hub is stopping"))]);
        Ok(Response::new(events.chain(final_status).boxed()))
    }
}

/// A response that holds its share of the memory budget until it has been sent.
fn counted<T: prost::Message>(caller: &Caller, message: T) -> Result<Response<T>, Status> {
    let reservation = reserve_response(caller, 2 * message.encoded_len())?;
    let mut response = Response::new(message);
    (response.extensions_mut()).insert(Reserved(std::sync::Arc::new(reservation)));
    Ok(response)
}

fn filtered(verb: Verb, filter: &Option<wire::Filter>) -> Access<'_> {
    Access::new(
        verb,
        WORKS,
        filter.as_ref().map_or("", |filter| &filter.cluster),
        "",
    )
}

fn summarize(cache: &store::Cache, grant: &Grant) -> wire::SummarizeFleetResponse {
    let count = |number: usize| u32::try_from(number).unwrap_or(u32::MAX);
    let fleet = grant.fleet(cache);
    let state_count = |state| wire::StateCount {
        state: wire::State::from(state).into(),
        works: count(fleet.works.get(state)),
    };
    wire::SummarizeFleetResponse {
        clusters: count(fleet.clusters),
        reachable_clusters: count(fleet.reachable_clusters),
        works: count(fleet.works.total()),
        states: HealthState::ALL.map(state_count).into(),
    }
}

fn work(record: &Record, reachability: Reachability) -> wire::Work {
    let meta = record.meta();
    wire::Work {
        cluster: meta.namespace.to_string(),
        name: meta.name.to_string(),
        uid: meta.uid.to_string(),
        generation: meta.generation,
        labels: meta.labels.clone().into(),
        deleting: meta.deletion_timestamp.is_some(),
        health: Some(record.work_health(reachability).into()),
    }
}
