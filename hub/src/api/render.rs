//! Formats objects for the handlers' responses: whole, as metadata only, or as the rows of a table.
//! It hides what the caller's grant does not allow it to see.

use std::{sync::Arc, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header::ACCEPT};
use roadstead_model::kubernetes::{
    meta::ObjectMeta,
    outline::{Outline, ParsedSize},
    secrets,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    ApiError, Call,
    body::run_blocking,
    memory::{MIN_RESPONSE_BYTES, reserve_response},
    query::IncludeObject,
    select::ListItem,
    shared_objects::Variant,
    slow_readers::STALL_TIMEOUT,
};
use crate::{
    auth::Reservation,
    kinds::{Row, UNREADABLE, age, parse_stored, parse_value, to_json, unreadable},
    registry::{LAST_APPLIED, LoadedObject, StoredTexts},
    system::clock,
};

pub(super) const LIST_END: &str = "]}";
const META_VERSION: &str = "meta.k8s.io/v1";
const PARTIAL: &str = "PartialObjectMetadata";
/// How often a response that has begun asks for memory again.
const BUDGET_RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// Of an object's text while it is rendered. Hiding Secrets takes as many again.
const TEXT_COPIES: usize = 3;

/// JSON text, of which one large object may be shared with other responses.
pub(super) struct Rendered {
    text: String,
    /// With the offset in `text` at which it belongs.
    shared: Option<(usize, Bytes)>,
}

impl From<String> for Rendered {
    fn from(text: String) -> Self {
        Self { text, shared: None }
    }
}

impl Rendered {
    pub fn between(self, before: &str, after: &str) -> Self {
        Self {
            text: [before, &self.text, after].concat(),
            shared: self
                .shared
                .map(|(offset, json)| (before.len() + offset, json)),
        }
    }

    /// Appends it to `pending`. If it has a shared part, this returns what must be sent before the
    /// text that is then pending.
    pub fn append_to(self, pending: &mut String) -> Option<[Bytes; 2]> {
        let Some((offset, shared)) = self.shared else {
            pending.push_str(&self.text);
            return None;
        };
        let (head, tail) = self.text.split_at(offset);
        let before = std::mem::replace(pending, tail.to_owned()) + head;
        Some([before.into(), shared])
    }

    pub fn into_body(self) -> Body {
        match self.shared {
            None => self.text.into(),
            Some((_, shared)) if self.text.is_empty() => shared.into(),
            Some(_) => {
                let mut tail = String::new();
                let parts = self.append_to(&mut tail).into_iter().flatten();
                let parts = parts
                    .chain([tail.into()])
                    .map(Ok::<_, std::convert::Infallible>);
                Body::from_stream(futures::stream::iter(parts))
            }
        }
    }
}

/// For a list or a watch, which has sent its status code and so cannot answer 429. It waits for
/// longer than a stalled response can hold memory.
pub(super) async fn wait_for_budget<T, F>(mut attempt: impl FnMut() -> F) -> Result<T, ApiError>
where
    F: Future<Output = Result<T, ApiError>>,
{
    let mut deadline = None;
    loop {
        match attempt().await {
            Err(error) if error.is_too_many() => {
                let now = Instant::now();
                if now >= *deadline.get_or_insert(now + 2 * STALL_TIMEOUT) {
                    return Err(error);
                }
            }
            outcome => return outcome,
        }
        sleep(BUDGET_RETRY_INTERVAL.mul_f64(1.0 + 3.0 * fastrand::f64())).await;
    }
}

/// The media types in an Accept header, each with the group, version and kind that it asks for.
pub(super) fn accepted(headers: &HeaderMap) -> impl Iterator<Item = (&str, [&str; 3])> {
    let header = headers.get(ACCEPT).and_then(|value| value.to_str().ok());
    let header = header.filter(|value| !value.is_empty()).unwrap_or("*/*");
    header.split(',').map(|choice| {
        let parts = || choice.split(';').map(str::trim);
        let parameter = |key| {
            parts()
                .find_map(|part| part.strip_prefix(key))
                .unwrap_or_default()
        };
        (
            parts().next().unwrap_or_default(),
            ["g=", "v=", "as="].map(parameter),
        )
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum OutputFormat {
    Whole,
    Metadata,
    Table,
}

/// What the database holds of one object.
struct Texts {
    object: StoredTexts,
    status: Option<String>,
}

impl Texts {
    fn bytes(&self) -> usize {
        self.object.bytes() + self.status.as_ref().map_or(0, String::len)
    }
}

#[derive(Clone)]
pub(super) struct Renderer {
    call: Arc<Call>,
    format: OutputFormat,
}

impl Renderer {
    pub fn new(call: Arc<Call>) -> Result<Self, ApiError> {
        let format = accepted(&call.headers)
            .filter(|(media_type, _)| {
                ["application/json", "application/*", "*/*"].contains(media_type)
            })
            .find_map(|(_, wanted)| match wanted {
                [_, _, ""] => Some(OutputFormat::Whole),
                ["meta.k8s.io", "v1", "Table"] => Some(OutputFormat::Table),
                ["meta.k8s.io", "v1", PARTIAL | "PartialObjectMetadataList"] => {
                    Some(OutputFormat::Metadata)
                }
                _ => None,
            });
        let message = "only application/json is served: plain, or as a meta.k8s.io/v1 Table or PartialObjectMetadata";
        let format = format
            .ok_or_else(|| ApiError::new(StatusCode::NOT_ACCEPTABLE, "NotAcceptable", message))?;
        Ok(Self { call, format })
    }

    /// One object as a document of its own.
    pub async fn single(&self, item: &ListItem) -> Result<Rendered, ApiError> {
        let element = self.element(item).await?;
        Ok(self.as_document(element, item))
    }

    /// As [`Self::single`], from a spec and status that the caller has. After a dry run they are
    /// not in the store.
    pub fn single_from(
        &self,
        item: &ListItem,
        loaded: &LoadedObject,
        status: Option<&str>,
    ) -> Result<String, ApiError> {
        let element = match self.format {
            OutputFormat::Whole => self.whole_from(&item.row(), loaded, status)?,
            OutputFormat::Metadata => {
                let mut meta = loaded.meta.clone();
                meta.annotations.remove(LAST_APPLIED);
                self.partial(&meta)
            }
            OutputFormat::Table => {
                self.table_row(
                    &item.row(),
                    self.partial(&item.record.versioned_meta()).into(),
                )
                .text
            }
        };
        Ok(self.as_document(element.into(), item).text)
    }

    /// The object with only the metadata that the cache holds.
    pub fn without_content(&self, item: &ListItem) -> String {
        let (names, meta) = (
            self.call.endpoint.version.names,
            item.record.versioned_meta(),
        );
        let (version, kind, meta) = (names.api_version(), names.kind, self.metadata(&meta));
        format!(r#"{{"apiVersion":"{version}","kind":"{kind}","metadata":{meta}}}"#)
    }

    fn as_document(&self, element: Rendered, item: &ListItem) -> Rendered {
        match self.format {
            OutputFormat::Table => {
                let metadata = json!({"resourceVersion": item.record.revision.to_string()});
                element.between(&self.list_start(&metadata), LIST_END)
            }
            _ => element,
        }
    }

    /// A list up to its first element. [`LIST_END`] closes it.
    pub fn list_start(&self, metadata: &Value) -> String {
        let (api_version, kind) = self.type_names();
        let (suffix, key) = match self.format {
            OutputFormat::Table => (
                "",
                format!(r#""columnDefinitions":{},"rows""#, self.columns()),
            ),
            _ => ("List", r#""items""#.to_owned()),
        };
        format!(
            r#"{{"apiVersion":"{api_version}","kind":"{kind}{suffix}","metadata":{metadata},{key}:["#
        )
    }

    /// An object with nothing but this metadata.
    pub fn bookmark(&self, metadata: Value) -> Value {
        let (api_version, kind) = self.type_names();
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    }

    fn type_names(&self) -> (String, &'static str) {
        let names = self.call.endpoint.version.names;
        match self.format {
            OutputFormat::Whole => (names.api_version(), names.kind),
            OutputFormat::Metadata => (META_VERSION.into(), PARTIAL),
            OutputFormat::Table => (META_VERSION.into(), "Table"),
        }
    }

    /// One object within a list.
    pub async fn element(&self, item: &ListItem) -> Result<Rendered, ApiError> {
        let object = match (self.format, self.call.query.include_object) {
            (OutputFormat::Whole | OutputFormat::Metadata, _) => return self.stored(item).await,
            (OutputFormat::Table, IncludeObject::None) => "null".to_owned().into(),
            // This uses only the cache, so that a table of a large fleet reads nothing from the
            // database.
            (OutputFormat::Table, IncludeObject::Metadata) => {
                self.partial(&item.record.versioned_meta()).into()
            }
            (OutputFormat::Table, IncludeObject::Object) => self.stored(item).await?,
        };
        Ok(self.table_row(&item.row(), object))
    }

    /// The object or its metadata, with the parts that only the database holds.
    async fn stored(&self, item: &ListItem) -> Result<Rendered, ApiError> {
        let Call {
            api,
            endpoint,
            grant,
            ..
        } = &*self.call;
        let variant = Variant {
            version: [endpoint.version.names.group, endpoint.version.names.version],
            reachability: item.reachability,
            is_metadata_only: self.format == OutputFormat::Metadata,
            hides_secrets: grant.hides_secrets(),
            hides_owners: grant.hides_owners(),
        };
        let (shared, loaded) = match api.shared_objects.get(&item.record, variant) {
            Some(shared) => (shared, None),
            None => {
                let texts = self.load(item).await?;
                if texts.bytes() < MIN_RESPONSE_BYTES {
                    return Ok(self.render(item, texts)?.into());
                }
                (
                    api.shared_objects.get_or_add(&item.record, variant),
                    Some(texts),
                )
            }
        };
        let json = shared.read(&self.call.caller, Box::pin(self.render_large(item, loaded)));
        Ok(Rendered {
            text: String::new(),
            shared: Some((0, json.await?)),
        })
    }

    async fn load(&self, item: &ListItem) -> Result<Texts, ApiError> {
        let (store, record) = (self.call.store(), &item.record);
        Ok(match self.format {
            OutputFormat::Metadata => Texts {
                object: StoredTexts::read_for_metadata(store, record).await?,
                status: None,
            },
            _ => Texts {
                object: StoredTexts::read(store, record).await?,
                status: store.status_json(record).await?.as_deref().map(Into::into),
            },
        })
    }

    fn render(&self, item: &ListItem, texts: Texts) -> Result<String, ApiError> {
        let loaded = LoadedObject::parse(texts.object, item.record.clone())?;
        match self.format {
            OutputFormat::Metadata => Ok(self.partial(&loaded.meta)),
            _ => self.whole_from(&item.row(), &loaded, texts.status.as_deref()),
        }
    }

    async fn render_large(
        &self,
        item: &ListItem,
        loaded: Option<Texts>,
    ) -> Result<(String, Reservation), ApiError> {
        let texts = match loaded {
            Some(texts) => texts,
            None => self.load(item).await?,
        };
        let copies = TEXT_COPIES * texts.bytes();
        let mut reservation = reserve_response(&self.call.caller, copies)?;
        let (renderer, item) = (self.clone(), item.clone());
        run_blocking(move || {
            let Call {
                endpoint, grant, ..
            } = &*renderer.call;
            if grant.hides_secrets() || endpoint.version.conversion.is_some() {
                let status = texts.status.as_deref().unwrap_or_default();
                let ParsedSize { rest, manifest } = ParsedSize::of(status.as_bytes(), None)
                    + texts.object.parsed_size(endpoint.kind.manifests_path());
                reservation.grow_to(2 * (copies + rest) + manifest)?;
            }
            Ok((renderer.render(&item, texts)?, reservation))
        })
        .await
    }

    /// Every spec and status that the API shows passes through here. The spec is parsed only to
    /// hide Secrets or to convert it to another version.
    fn whole_from(
        &self,
        row: &Row,
        loaded: &LoadedObject,
        status: Option<&str>,
    ) -> Result<String, ApiError> {
        let endpoint = &self.call.endpoint;
        let names = endpoint.version.names;
        let mut json = [
            &format!(
                r#"{{"apiVersion":"{}","kind":"{}","metadata":"#,
                names.api_version(),
                names.kind
            ),
            &self.metadata(&loaded.meta),
            r#","spec":"#,
            &loaded.spec,
            r#","status":"#,
            &endpoint.kind.published_json(status, row)?,
            "}",
        ]
        .concat();
        if self.call.grant.hides_secrets() {
            let object = Outline::read(&json, endpoint.kind.manifests_path(), parse_value);
            let mut object = object.map_err(|error| unreadable(row.record, &error))?;
            secrets::hide(&mut object);
            json = object.to_json();
        }
        Ok(match endpoint.version.conversion {
            Some(conversion) => {
                (conversion.from_stored)(parse_stored(&json, row.record)?).to_string()
            }
            None => json,
        })
    }

    fn columns(&self) -> Value {
        let column = |name: &str, format: &str, wide: bool| json!({"name": name, "type": "string", "format": format, "description": "", "priority": u8::from(wide)});
        let own = self.call.endpoint.kind.columns().iter();
        let (wide, usual): (Vec<_>, Vec<_>) = own.partition(|own| own.wide);
        let mut columns = vec![column("Name", "name", false)];
        columns.extend(usual.iter().map(|own| column(own.name, "", false)));
        columns.push(column("Age", "", false));
        columns.extend(wide.iter().map(|own| column(own.name, "", true)));
        columns.into()
    }

    fn table_row(&self, row: &Row, object: Rendered) -> Rendered {
        let meta = row.record.meta();
        let is_readable = self.call.endpoint.kind.can_read(row.record);
        let own = |wide| {
            let columns = self.call.endpoint.kind.columns().iter();
            columns
                .filter(move |column| column.wide == wide)
                .map(|column| match is_readable {
                    true => (column.cell)(row),
                    false => UNREADABLE.into(),
                })
        };
        let mut cells = vec![meta.name.to_string()];
        cells.extend(own(false));
        cells.push(age(meta.creation_timestamp, clock::now()));
        cells.extend(own(true));
        object.between(&format!(r#"{{"cells":{},"object":"#, to_json(&cells)), "}")
    }

    fn partial(&self, meta: &ObjectMeta) -> String {
        format!(
            r#"{{"apiVersion":"{META_VERSION}","kind":"{PARTIAL}","metadata":{}}}"#,
            self.metadata(meta)
        )
    }

    /// All metadata that the API shows passes through here.
    fn metadata(&self, meta: &ObjectMeta) -> String {
        to_json(&self.call.grant.redact(meta))
    }
}
