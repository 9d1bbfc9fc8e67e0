//! The agent's one Kubernetes client, which implements [`Cluster`] over HTTP. kube supplies
//! credentials and connections. The requests are built here, so that names are escaped, every call
//! has a timeout, and objects stay untyped.

mod body;
mod config;
mod housekeeping;
mod paging;
#[cfg(test)]
mod tests;
mod url;

use std::time::Duration;

use async_trait::async_trait;
use http::{Method, header};
use kube::client::Body;
use roadstead_model::{
    canonical,
    kubernetes::manifest::{items, text},
};
use serde_json::{Value, json};
use tokio::time::timeout;

pub use self::{
    body::parse_object,
    config::connect,
    housekeeping::{MAX_RETRY_DELAY, retry_transient},
};
use self::{
    body::{read_all, read_at_most, transport, watch_events, wire_json},
    paging::{MAX_PAGE_BYTES, PageLimits, parse_page},
    url::{collection_path, query_url, segment, version_path, with_query},
};
use super::{
    ApiError, Changes, Cluster, Page, Query, Reply, Request, ResourceType, Verb, throttle::Throttle,
};
use crate::metrics::RequestMetrics;

/// Longer than the 30 s that an admission webhook may take, so that the agent receives the
/// webhook's error.
const CALL_TIMEOUT: Duration = Duration::from_secs(35);
/// Shorter, because no webhook is involved and an API group that hangs delays the rest of its work
/// for this long.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(20);
const HOUSEKEEPING_TIMEOUT: Duration = Duration::from_secs(10);
/// Nodes are large, and a cluster that has thousands is slow to list them.
const NODE_PAGE_TIMEOUT: Duration = Duration::from_mins(1);
const JSON: &str = "application/json";
const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_ONLY_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";

pub struct ApiClient {
    client: kube::Client,
    throttle: Throttle,
    page_limits: PageLimits,
    is_housekeeping: bool,
}

struct Call<'a> {
    method: Method,
    /// The request's path without any object name. A `Retry-After` pause applies to every request
    /// with this path.
    collection: String,
    url: String,
    body: Option<(&'static str, &'a Value)>,
    accept: &'static str,
    as_user: Option<&'a str>,
}

impl Call<'_> {
    fn get(url: String) -> Self {
        Self {
            method: Method::GET,
            collection: url.split('?').next().unwrap_or_default().into(),
            url,
            body: None,
            accept: JSON,
            as_user: None,
        }
    }
}

impl ApiClient {
    /// A client for works and the ledger. `client` should not retry by itself, because callers back
    /// off and report the cause.
    pub fn new(client: kube::Client) -> Self {
        Self {
            client,
            throttle: Throttle::default(),
            page_limits: PageLimits::default(),
            is_housekeeping: false,
        }
    }

    /// A client for the agent's own Lease, credentials and liveness checks. Its calls have a
    /// shorter timeout, and are left out of the request metrics. It sends every call, even during a
    /// `Retry-After` pause, because a Lease that is not renewed stops the agent. Callers that can
    /// wait use [`ApiError::retry_after`].
    pub fn for_housekeeping(client: kube::Client) -> Self {
        Self {
            is_housekeeping: true,
            ..Self::new(client)
        }
    }

    fn call_timeout(&self) -> Duration {
        if self.is_housekeeping {
            HOUSEKEEPING_TIMEOUT
        } else {
            CALL_TIMEOUT
        }
    }

    /// Opens a pod's log. Reading the body has no timeout.
    pub async fn log(
        &self,
        namespace: &str,
        pod: &str,
        options: &[(&str, &str)],
    ) -> Result<Body, ApiError> {
        let pods = collection_path("", "v1", namespace, "pods");
        let url = with_query(format!("{pods}/{}/log", segment(pod)), options);
        let opened = timeout(self.call_timeout(), self.open(Call::get(url))).await;
        Ok(opened.map_err(|_| ApiError::TimedOut)??.into_body())
    }

    async fn open(&self, call: Call<'_>) -> Result<http::Response<Body>, ApiError> {
        let user = call.as_user.unwrap_or_default();
        let scope = format!("{} {} {user}", call.method, call.collection);
        self.throttle.check(&scope)?;
        let mut request = http::Request::builder()
            .method(call.method)
            .uri(call.url)
            .header(header::ACCEPT, call.accept);
        if let Some(user) = call.as_user {
            request = request.header("Impersonate-User", user);
        }
        let request = match call.body {
            Some((content_type, body)) => request
                .header(header::CONTENT_TYPE, content_type)
                .body(Body::from(wire_json(body))),
            None => request.body(Body::empty()),
        };
        let request = request.map_err(transport)?;
        let metered = (!self.is_housekeeping)
            .then(|| RequestMetrics::start(request.method(), request.uri().path()));
        let response = self.client.send(request).await.map_err(transport)?;
        let status = response.status();
        if let Some(mut metered) = metered {
            metered.code = status.as_u16();
        }
        if status.is_success() {
            return Ok(response);
        }
        let retry_after = response.headers().get(header::RETRY_AFTER).cloned();
        let bytes = read_all(response.into_body()).await?;
        let body = canonical::from_slice(&bytes)
            .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        let error = ApiError::refused(status.as_u16(), &body);
        let retry_after = retry_after.as_ref().and_then(|it| it.to_str().ok());
        if let Some(retry_after) =
            retry_after.filter(|_| error.is_unanswered() && !self.is_housekeeping)
        {
            self.throttle.pause(&scope, status.as_u16(), retry_after);
        }
        Err(error)
    }

    async fn exchange(&self, call: Call<'_>, deadline: Duration) -> Result<Reply, ApiError> {
        let exchange = async {
            let response = self.open(call).await?;
            let created = response.status() == http::StatusCode::CREATED;
            let bytes = read_all(response.into_body()).await?;
            Ok(Reply {
                created,
                object: parse_object(&bytes)?,
            })
        };
        timeout(deadline, exchange)
            .await
            .unwrap_or(Err(ApiError::TimedOut))
    }

    /// Null for a document that the cluster does not serve.
    async fn discovery_document(&self, url: String) -> Result<Value, ApiError> {
        match self.exchange(Call::get(url), DISCOVERY_TIMEOUT).await {
            Err(error) if error.is_not_found() => Ok(Value::Null),
            answer => Ok(answer?.object),
        }
    }
}

#[async_trait]
impl Cluster for ApiClient {
    async fn send(&self, request: Request<'_>) -> Result<Reply, ApiError> {
        let id = request.id;
        let collection = collection_path(&id.group, request.version, &id.namespace, &id.resource);
        let object = format!("{collection}/{}", segment(&id.name));
        let (delete_options, mut untracked);
        let mut accept = JSON;
        let (method, url, body) = match request.verb {
            Verb::Get => (Method::GET, object, None),
            Verb::GetMetadata => {
                accept = METADATA_ONLY;
                (Method::GET, object, None)
            }
            Verb::Replace { body } => (Method::PUT, object, Some((JSON, body))),
            Verb::Create {
                body,
                manager,
                dry_run,
            } => {
                let options = [
                    ("fieldManager", manager),
                    ("dryRun", if dry_run { "All" } else { "" }),
                ];
                (
                    Method::POST,
                    with_query(collection, &options),
                    Some((JSON, body)),
                )
            }
            Verb::Apply {
                body,
                manager,
                force,
            } => {
                let options = [
                    ("fieldManager", manager),
                    ("force", if force { "true" } else { "" }),
                ];
                (
                    Method::PATCH,
                    with_query(object, &options),
                    Some(("application/apply-patch+yaml", body)),
                )
            }
            Verb::MergePatch { body, manager } => {
                let url = with_query(object, &[("fieldManager", manager)]);
                (Method::PATCH, url, Some((MERGE_PATCH, body)))
            }
            Verb::PatchOwn { body } => {
                (untracked, accept) = (body.clone(), METADATA_ONLY);
                // A single empty entry clears `managedFields`. The server then tracks no managers
                // until the next apply.
                untracked["metadata"]["managedFields"] = json!([{}]);
                (Method::PATCH, object, Some((MERGE_PATCH, &untracked)))
            }
            Verb::DeleteNow { uid } => {
                delete_options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
                (Method::DELETE, object, Some((JSON, &delete_options)))
            }
            Verb::Delete { uid } => {
                delete_options =
                    json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}});
                (Method::DELETE, object, Some((JSON, &delete_options)))
            }
        };
        self.exchange(
            Call {
                method,
                collection: collection_path(&id.group, request.version, "", &id.resource),
                url,
                body,
                accept,
                as_user: request.as_user,
            },
            self.call_timeout(),
        )
        .await
    }

    async fn list(&self, query: &Query, continue_from: &str) -> Result<Page, ApiError> {
        let deadline = match (query.group.as_str(), query.resource.as_str()) {
            ("", "nodes") => NODE_PAGE_TIMEOUT,
            _ => self.call_timeout(),
        };
        let mut limit = self.page_limits.get(query);
        loop {
            let options = [("limit", &*limit.to_string()), ("continue", continue_from)];
            let mut call = Call::get(query_url(query, &options));
            if query.metadata_only {
                call.accept = METADATA_ONLY_LIST;
            }
            // No page is smaller than one object, and an aggregated API may ignore the limit.
            let most = if limit > 1 {
                MAX_PAGE_BYTES
            } else {
                usize::MAX
            };
            let read = async { read_at_most(self.open(call).await?.into_body(), most).await };
            if let Some(bytes) = timeout(deadline, read)
                .await
                .map_err(|_| ApiError::TimedOut)??
            {
                let page = parse_page(&bytes)?;
                self.page_limits.note(query, &page);
                return Ok(page);
            }
            limit = limit.div_ceil(10);
        }
    }

    async fn watch(
        &self,
        query: &Query,
        revision: &str,
        lifetime: Duration,
    ) -> Result<Changes, ApiError> {
        let options = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", revision),
            ("timeoutSeconds", &lifetime.as_secs().to_string()),
        ];
        let mut call = Call::get(query_url(query, &options));
        if query.metadata_only {
            call.accept = METADATA_ONLY;
        }
        let opened = timeout(self.call_timeout(), self.open(call)).await;
        Ok(watch_events(
            opened.map_err(|_| ApiError::TimedOut)??.into_body(),
        ))
    }

    async fn resource_types(
        &self,
        group: &str,
        version: &str,
    ) -> Result<Vec<ResourceType>, ApiError> {
        let document = self
            .discovery_document(version_path(group, version))
            .await?;
        let listed = items(&document["resources"]);
        let resources = listed
            .iter()
            .filter(|entry| !text(&entry["name"]).contains('/'));
        let described = resources.map(|entry| {
            let status = format!("{}/status", text(&entry["name"]));
            ResourceType {
                kind: text(&entry["kind"]).into(),
                resource: text(&entry["name"]).into(),
                namespaced: entry["namespaced"] == true,
                declares_status: listed.iter().any(|other| other["name"] == status),
                deletable: ["list", "delete"]
                    .iter()
                    .all(|verb| items(&entry["verbs"]).iter().any(|known| known == verb)),
            }
        });
        Ok(described.collect())
    }

    async fn versions(&self, group: &str) -> Result<Vec<String>, ApiError> {
        if group.is_empty() {
            return Ok(vec!["v1".into()]);
        }
        let document = self
            .discovery_document(format!("/apis/{}", segment(group)))
            .await?;
        let versions = items(&document["versions"]).iter();
        Ok(versions
            .map(|entry| text(&entry["version"]).into())
            .collect())
    }

    async fn group_versions(&self) -> Result<Vec<(String, String)>, ApiError> {
        let answer = self.exchange(Call::get("/apis".into()), DISCOVERY_TIMEOUT);
        let document = answer.await?.object;
        let mut all = vec![(String::new(), "v1".to_owned())];
        for group in items(&document["groups"]) {
            let name = text(&group["name"]);
            let versions = items(&group["versions"]).iter();
            all.extend(versions.map(|entry| (name.into(), text(&entry["version"]).into())));
        }
        Ok(all)
    }
}
