//! Access to the managed cluster's API, for all other modules: the client, discovery, the informer
//! and leader election.
//!
//! [`Cluster`] is a trait so that the seeded simulation can fail any call, or crash the agent
//! during it.

mod client;
mod discovery;
pub mod election;
mod error;
pub mod informer;

pub mod nodes;
pub mod related;
mod throttle;

use std::time::Duration;

use async_trait::async_trait;
use futures::{
    Stream, TryStreamExt,
    stream::{self, BoxStream},
};
use roadstead_model::api::work::ResourceIdentifier;
use serde_json::{Value, value::RawValue};

pub use client::{ApiClient, MAX_RETRY_DELAY, connect, retry_transient};
pub use discovery::{Discovery, ResourceType};
pub use error::{ApiError, UnreachableWebhook};

/// Every call has a timeout.
#[async_trait]
pub trait Cluster: Send + Sync {
    async fn send(&self, request: Request<'_>) -> Result<Reply, ApiError>;

    /// One page of a consistent list.
    async fn list(&self, query: &Query, continue_from: &str) -> Result<Page, ApiError>;

    /// Streams the changes after `revision`. The server ends the stream after `lifetime`. Reading
    /// it has no timeout, since only the caller knows how long a silence is acceptable.
    async fn watch(
        &self,
        query: &Query,
        revision: &str,
        lifetime: Duration,
    ) -> Result<Changes, ApiError>;

    /// The resources of one group and version. Empty if the cluster does not serve it.
    async fn resource_types(
        &self,
        group: &str,
        version: &str,
    ) -> Result<Vec<ResourceType>, ApiError>;

    /// The versions of a group. Empty if the cluster does not serve it.
    async fn versions(&self, group: &str) -> Result<Vec<String>, ApiError>;

    /// Every group and version that the cluster serves. A group's preferred version comes first.
    async fn group_versions(&self) -> Result<Vec<(String, String)>, ApiError>;
}

/// Every object of a query. One page is in memory at a time, and one object is parsed.
pub fn list_all<'a>(
    cluster: &'a dyn Cluster,
    query: &'a Query,
) -> impl Stream<Item = Result<Value, ApiError>> + Send + 'a {
    let pages = stream::try_unfold(Some(String::new()), move |next| async move {
        let Some(continue_from) = next else {
            return Ok(None);
        };
        let page = cluster.list(query, &continue_from).await?;
        let next = Some(page.continue_from).filter(|next| !next.is_empty());
        Ok::<_, ApiError>(Some((
            stream::iter(page.items.into_iter().map(|item| parse_item(&item))),
            next,
        )))
    });
    pages.try_flatten()
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub id: &'a ResourceIdentifier,
    pub version: &'a str,
    pub verb: Verb<'a>,
    /// The user to impersonate.
    pub as_user: Option<&'a str>,
}

/// A `metadata.uid` or `metadata.resourceVersion` in a body is a precondition.
#[derive(Clone, Copy)]
pub enum Verb<'a> {
    Get,
    /// The response holds the object's metadata alone.
    GetMetadata,
    Replace {
        body: &'a Value,
    },
    Create {
        body: &'a Value,
        manager: &'a str,
        dry_run: bool,
    },
    Apply {
        body: &'a Value,
        manager: &'a str,
        force: bool,
    },
    MergePatch {
        body: &'a Value,
        manager: &'a str,
    },
    /// A merge patch of one of the agent's own objects. It is quicker, because the server tracks no
    /// field managers on the object and responds with its metadata alone.
    PatchOwn {
        body: &'a Value,
    },
    /// With background propagation.
    Delete {
        uid: &'a str,
    },
    /// With no grace period.
    DeleteNow {
        uid: &'a str,
    },
}

pub struct Reply {
    pub created: bool,
    /// After a delete, a `Status` or the object's last state.
    pub object: Value,
}

/// A set of objects to list or watch. An empty namespace or selector does not narrow it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Query {
    pub group: String,
    pub version: String,
    pub resource: String,
    /// Lists leave out their items' kind, so the query carries it.
    pub kind: String,
    pub namespace: String,
    pub label_selector: String,
    pub field_selector: String,
    /// The server sends each object's metadata alone.
    pub metadata_only: bool,
}

impl Query {
    pub fn core(resource: &str, kind: &str, namespace: &str) -> Self {
        Self {
            version: "v1".into(),
            resource: resource.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            ..Self::default()
        }
    }

    /// Every object of one type in a namespace.
    pub fn of(group: &str, version: &str, resource_type: ResourceType, namespace: &str) -> Self {
        Self {
            group: group.into(),
            version: version.into(),
            resource: resource_type.resource,
            kind: resource_type.kind,
            namespace: namespace.into(),
            ..Self::default()
        }
    }

    pub fn api_version(&self) -> String {
        match self.group.as_str() {
            "" => self.version.clone(),
            group => format!("{group}/{}", self.version),
        }
    }
}

pub struct Page {
    /// Unparsed, because a page of parsed objects can take forty times its size.
    pub items: Vec<Box<RawValue>>,
    pub revision: String,
    /// Empty on the last page.
    pub continue_from: String,
}

impl Page {
    pub fn objects(&self) -> impl Iterator<Item = Result<Value, ApiError>> {
        self.items.iter().map(|item| parse_item(item))
    }
}

fn parse_item(item: &RawValue) -> Result<Value, ApiError> {
    client::parse_object(item.get().as_bytes())
}

pub type Changes = BoxStream<'static, Result<Change, ApiError>>;

#[derive(Clone)]
pub enum Change {
    Present(Value),
    /// Deleted, or no longer selected.
    Gone(Value),
    /// Carries only a revision to resume from.
    Bookmark(Value),
}

/// An object of the core group.
pub fn core_id(resource: &str, namespace: &str, name: &str) -> ResourceIdentifier {
    ResourceIdentifier {
        group: String::new(),
        resource: resource.into(),
        namespace: namespace.into(),
        name: name.into(),
    }
}
