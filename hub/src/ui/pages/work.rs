//! The page of one work, and the logs and warning events that it fetches once it is open.

use askama::Template;
use axum::{
    Extension,
    body::Body,
    extract::{Path, RawQuery},
    response::{Html, Response},
};
use http::Method;
use roadstead_model::{
    api::{
        diagnostics::{self, Warnings},
        replica_set::{self, ClusterProgress},
        work::{FieldValue, ManifestStatus, WorkStatus},
    },
    kubernetes::meta::ObjectMeta,
    planners::queue::render::OWNER_ANNOTATIONS,
};
use serde::Deserialize;

use super::timeline::{EventList, Timeline};
use crate::{
    auth::{Access, Verb},
    kinds::{Kind, ReplicaSets, UNREADABLE, Works},
    store::StateCounts,
    ui::{
        frame::{Page, PageError},
        links::{self, Link},
        parts::*,
        user::DashboardUser,
    },
};

const MAX_OBJECTS: usize = 200;
const MAX_FEEDBACK_BYTES: usize = 2048;

/// A work as the API returns it. The spec is skipped, since it may be large.
#[derive(Deserialize)]
struct WorkWithoutSpec {
    metadata: ObjectMeta,
    #[serde(default)]
    status: WorkStatus,
}

#[derive(Template)]
#[template(path = "work.html")]
struct WorkPage {
    href: String,
    cluster: Link,
    meta: ObjectMeta,
    /// Its objects are sorted, the worst first.
    status: WorkStatus,
    objects: StateCounts,
    more_objects: usize,
    set: Option<Link>,
    revision: Option<String>,
    job: Option<String>,
    may_read_logs: bool,
    timeline: Timeline,
    events: EventList,
}

pub async fn page(
    Extension(user): Extension<DashboardUser>,
    Path((cluster, name)): Path<(String, String)>,
) -> Result<Page, PageError> {
    let path = links::object::<Works>(&cluster, &name);
    let WorkWithoutSpec {
        metadata: meta,
        mut status,
    } = user.get(&path).await?;
    let manifests = &mut status.resource_status.manifests;
    manifests.sort_by_key(|it| {
        (
            it.health.state,
            it.health.last_known.as_ref().map(|it| it.state),
        )
    });
    let read_logs = Access {
        subresource: diagnostics::LOG,
        ..Access::new(Verb::Get, Works::RESOURCE, &cluster, &name)
    };
    let [job_namespace, job_name] = OWNER_ANNOTATIONS.map(|key| meta.annotations.get(key));
    let page = WorkPage {
        href: links::work(&cluster, &name),
        cluster: Link::new(&cluster, links::cluster(&cluster)),
        objects: manifests.iter().map(|it| (it.health.state, 1)).collect(),
        more_objects: cut(manifests, MAX_OBJECTS),
        set: set_of(&user, &meta).await?,
        revision: match ClusterProgress::read(&meta) {
            Ok(progress) => progress.map(|it| it.revision.to_string()),
            Err(_) => Some(UNREADABLE.into()),
        },
        job: (job_namespace.zip(job_name)).map(|(namespace, name)| format!("{namespace}/{name}")),
        may_read_logs: user.may(&read_logs).await?,
        timeline: Timeline::of::<Works>(&user, &meta).await,
        events: EventList::of(&user, &meta).await?,
        meta,
        status,
    };
    Ok(Page::new(
        links::WORKS,
        format!("{name} on {cluster}"),
        &page,
    ))
}

/// The replica set that made the work, if there is one and the user may see it.
async fn set_of(user: &DashboardUser, work: &ObjectMeta) -> Result<Option<Link>, PageError> {
    let label = work.labels.get(replica_set::label::SET);
    let Some((namespace, name)) = label.and_then(|label| replica_set::parse_set_label(label))
    else {
        return Ok(None);
    };
    let grant = user.list_grant::<ReplicaSets>(namespace).await?;
    Ok(grant.map(|_| Link::new(name, links::rollout(namespace, name))))
}

trait Feedback {
    fn feedback(&self) -> Vec<(&str, String)>;
}

impl Feedback for ManifestStatus {
    fn feedback(&self) -> Vec<(&str, String)> {
        let values = self.status_feedback.values.iter().map(|value| {
            let mut text = match &value.field_value {
                FieldValue::Integer { integer } => integer.to_string(),
                FieldValue::Boolean { boolean } => boolean.to_string(),
                FieldValue::String { string: text } | FieldValue::JsonRaw { json_raw: text } => {
                    text.clone()
                }
            };
            roadstead_expr::text::truncate(&mut text, MAX_FEEDBACK_BYTES);
            (value.name.as_str(), text)
        });
        values.collect()
    }
}

/// Relays the API's log stream, because the API itself does not accept a session cookie.
pub async fn log(
    Extension(user): Extension<DashboardUser>,
    Path((cluster, name)): Path<(String, String)>,
    RawQuery(query): RawQuery,
) -> Result<Response, PageError> {
    let work = links::object::<Works>(&cluster, &name);
    let path = format!("{work}/{}?{}", diagnostics::LOG, query.unwrap_or_default());
    user.call(Method::GET, &path, Body::empty()).await
}

#[derive(Template)]
#[template(path = "parts/warnings.html")]
struct WarningList {
    found: Warnings,
}

/// Fetched separately, so that a slow cluster does not delay the page.
pub async fn warnings(
    Extension(user): Extension<DashboardUser>,
    Path((cluster, name)): Path<(String, String)>,
) -> Html<String> {
    let work = links::object::<Works>(&cluster, &name);
    let found = user.get(&format!("{work}/{}", diagnostics::WARNINGS)).await;
    let found = found.unwrap_or_else(|problem| Warnings {
        notices: vec![problem.message],
        ..Warnings::default()
    });
    Html(WarningList { found }.to_string())
}
