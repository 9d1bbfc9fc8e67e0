//! Reads and writes the ledger's Secrets, for the committer. A work stays in one page for life, so
//! each change to it is one atomic write, and works that arrive together share that write.

mod secrets;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    pin::pin,
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use futures::{Stream, TryStreamExt, future::join_all};
use roadstead_model::kubernetes::manifest::{annotation, text};
use serde_json::{Map, Value};

use super::{
    Error, FORMAT_VERSION, Record,
    codec::{self, Encoded},
};
use crate::kubernetes::{self, ApiError, Cluster};

const ROLE_LABEL: &str = "roadstead.dev/ledger";
const FORMAT_ANNOTATION: &str = "roadstead.dev/format-version";
/// Distinguishes our own write, whose response was lost, from another agent's.
const WRITER_ANNOTATION: &str = "roadstead.dev/writer";
const PART_KEY: &str = "part";

/// A work's new entry, or `None` to remove it.
pub type RecordChange = (String, Option<Encoded>);

/// Why the cluster would not create a Secret that a work's record needs, as under a quota.
#[derive(Clone)]
pub struct RejectedSecret {
    pub error: ApiError,
    /// The Secret was a page, which any new work needs, and not a part of one large record.
    pub is_page: bool,
}

/// The same as each [`RecordChange`] for one page, once the parts exist.
type Edits = Vec<(String, Option<Vec<u8>>)>;

#[derive(Default)]
struct LedgerPage {
    stored: Option<StoredSecret>,
    works: BTreeSet<String>,
}

struct StoredSecret {
    uid: String,
    revision: String,
    writer: String,
}

impl StoredSecret {
    fn of(secret: &Value) -> Self {
        Self {
            uid: text(&secret["metadata"]["uid"]).into(),
            revision: text(&secret["metadata"]["resourceVersion"]).into(),
            writer: annotation(secret, WRITER_ANNOTATION)
                .unwrap_or_default()
                .into(),
        }
    }
}

struct Secrets {
    cluster: Arc<dyn Cluster>,
    namespace: String,
    writer: String,
}

pub struct Pages {
    secrets: Secrets,
    pages: BTreeMap<String, LedgerPage>,
    /// Every part that may exist.
    parts: BTreeSet<String>,
    /// Every part that the work's stored entry may name.
    parts_of_work: HashMap<String, BTreeSet<String>>,
}

impl Pages {
    /// Anything unreadable is an error, because an empty ledger would forget what is owned.
    pub async fn load(
        cluster: Arc<dyn Cluster>,
        namespace: &str,
    ) -> Result<(Self, Vec<Record>), Error> {
        let secrets = Secrets {
            cluster,
            namespace: namespace.into(),
            writer: format!("{:032x}", fastrand::u128(..)),
        };
        let (pages, entries, parts) = read_secrets(&secrets).await?;
        let mut ledger = Self {
            secrets,
            pages,
            parts: parts.keys().cloned().collect(),
            parts_of_work: HashMap::new(),
        };
        // Each part is freed as soon as the records that name it are decoded.
        let entries = entries.into_iter().map(|entry| entry.with_parts(&parts));
        let entries: Vec<_> = entries.collect::<Result<_, _>>()?;
        drop(parts);
        let mut records = Vec::new();
        for StoredEntry {
            page,
            part_names,
            content,
        } in entries
        {
            let compressed = Vec::from_iter(content.iter().map(|it| &it[..])).concat();
            drop(content);
            let record = codec::decode(&compressed).map_err(|cause| damaged(&page, cause))?;
            let page = ledger.pages.entry(page).or_default();
            page.works.insert(record.name.clone());
            (ledger.parts_of_work).insert(record.name.clone(), part_names.into_iter().collect());
            records.push(record);
        }
        Ok((ledger, records))
    }

    /// Works whose page is not in the cluster, because it is new or someone deleted it. They must
    /// all be part of the next write.
    pub fn works_without_a_secret(&self) -> impl Iterator<Item = &String> {
        self.pages
            .values()
            .filter(|page| page.stored.is_none())
            .flat_map(|page| &page.works)
    }

    /// The works that have a page or a part in a Secret that is gone.
    pub fn works_in(&self, is_gone: impl Fn(&str) -> bool) -> Vec<&String> {
        let pages = self.pages.iter().filter(|(name, _)| is_gone(name));
        let with_parts = self.parts_of_work.iter();
        let with_parts = with_parts.filter(|(_, parts)| parts.iter().any(|name| is_gone(name)));
        (pages.flat_map(|(_, page)| &page.works))
            .chain(with_parts.map(|(work, _)| work))
            .collect()
    }

    /// Returns the works whose change was refused. All others are stored. After an error, any of
    /// the changes may have been stored; writing them again is safe.
    pub async fn write(
        &mut self,
        changes: impl Stream<Item = Result<RecordChange, Error>>,
    ) -> Result<BTreeMap<String, RejectedSecret>, Error> {
        let mut edits: BTreeMap<String, Edits> = BTreeMap::new();
        let (mut refused, mut new_parts) = (BTreeMap::new(), Vec::new());
        let mut changes = pin!(changes);
        while let Some((work, encoded)) = changes.try_next().await? {
            let parts = encoded.as_ref().map_or(&[][..], |encoded| &encoded.parts);
            match self.create_parts(parts).await {
                Err(error) if is_refusal(&error) => {
                    let is_page = false;
                    refused.insert(work, RejectedSecret { error, is_page });
                    continue;
                }
                created => created?,
            }
            let known = self
                .pages
                .iter()
                .find(|(_, page)| page.works.contains(&work));
            let page = match (known, &encoded) {
                (Some((name, _)), _) => name.clone(),
                (None, Some(_)) => self.assign_page(&work),
                (None, None) => {
                    new_parts.push((work, BTreeSet::new()));
                    continue;
                }
            };
            let parts: BTreeSet<_> = parts.iter().map(|(name, _)| name.clone()).collect();
            let named = self.parts_of_work.entry(work.clone()).or_default();
            named.extend(parts.iter().cloned());
            new_parts.push((work.clone(), parts));
            edits
                .entry(page)
                .or_default()
                .push((work, encoded.map(|encoded| encoded.entry)));
        }
        let secrets = &self.secrets;
        let writes = self.pages.iter_mut().filter_map(|(name, page)| {
            let edits = edits.remove(name)?;
            let removed = edits.iter().filter(|(_, entry)| entry.is_none());
            let removed: BTreeSet<_> = removed.map(|(work, _)| work.clone()).collect();
            Some(async move { (secrets.edit_page(name, page, edits).await, page, removed) })
        });
        let mut failures = Vec::new();
        for (written, page, removed) in join_all(writes).await {
            match written {
                Ok(()) => {}
                Err(Error::Cluster(error)) if page.stored.is_none() && is_refusal(&error) => {
                    let is_page = true;
                    let refusal = RejectedSecret { error, is_page };
                    // The works that were not removed go to whichever page has room at the next
                    // try.
                    let works = std::mem::take(&mut page.works).into_iter();
                    let works = works.filter(|work| !removed.contains(work));
                    refused.extend(works.map(|work| (work, refusal.clone())));
                }
                Err(error) => failures.push(error),
            }
        }
        failures.sort_by_key(|error| !error.is_transient());
        failures.pop().map_or(Ok(()), Err)?;
        self.parts_of_work.extend(new_parts);
        Ok(refused)
    }

    async fn create_parts(&mut self, parts: &[(String, Vec<u8>)]) -> Result<(), ApiError> {
        for (name, content) in parts {
            let is_new = self.parts.insert(name.clone());
            let Err(error) = self.secrets.create_part(name, content).await else {
                continue;
            };
            if !is_refusal(&error) {
                return Err(error);
            }
            if is_new {
                self.parts.remove(name);
            }
            // A full quota refuses a Secret before the server finds that it exists.
            if is_new || self.secrets.get(name).await?.is_none() {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Deletes empty pages and unused parts.
    pub async fn delete_unused(&mut self) -> Result<(), Error> {
        self.parts_of_work.retain(|_, parts| !parts.is_empty());
        let used: BTreeSet<_> = self.parts_of_work.values().flatten().cloned().collect();
        for name in &self.parts - &used {
            self.secrets.delete(&name, None).await?;
            self.parts.remove(&name);
        }
        let empty = self.pages.iter().filter(|(_, page)| page.works.is_empty());
        for name in empty.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            if let Some(stored) = &self.pages[&name].stored {
                self.secrets.delete(&name, Some(&stored.uid)).await?;
            }
            self.pages.remove(&name);
        }
        Ok(())
    }

    fn assign_page(&mut self, work: &str) -> String {
        let has_room = |name: &String| {
            self.pages
                .get(name)
                .is_none_or(|page| page.works.len() < codec::MAX_RECORDS_PER_PAGE)
        };
        let mut names = (0..).map(|number: usize| format!("roadstead-ledger-{number}"));
        let name = names.find(has_room).expect("page numbers do not run out");
        self.pages
            .entry(name.clone())
            .or_default()
            .works
            .insert(work.into());
        name
    }
}

/// Whether the cluster rejected this Secret in particular. Any other error concerns the whole
/// ledger.
fn is_refusal(error: &ApiError) -> bool {
    matches!(error.code(), Some(400 | 403 | 413 | 422))
}

fn damaged(secret: &str, cause: String) -> Error {
    Error::Damaged {
        secret: secret.into(),
        cause,
    }
}

/// The content of each part by its name. `None` if it is not base64.
type Parts = HashMap<String, Option<Bytes>>;

/// One work's record as the Secrets hold it.
struct StoredEntry {
    page: String,
    part_names: Vec<String>,
    /// The compressed record, in pieces.
    content: Vec<Bytes>,
}

impl StoredEntry {
    fn with_parts(mut self, parts: &Parts) -> Result<Self, Error> {
        if !self.part_names.is_empty() {
            let part = |name: &String| match parts.get(name) {
                Some(Some(content)) => Ok(content.clone()),
                Some(None) => Err(damaged(
                    &self.page,
                    format!("its part {name} is not base64"),
                )),
                None => Err(damaged(&self.page, format!("its part {name} is missing"))),
            };
            self.content = self.part_names.iter().map(part).collect::<Result<_, _>>()?;
        }
        Ok(self)
    }
}

/// Lists the ledger's Secrets, and keeps only their compressed content.
async fn read_secrets(
    secrets: &Secrets,
) -> Result<(BTreeMap<String, LedgerPage>, Vec<StoredEntry>, Parts), Error> {
    let (mut pages, mut entries, mut parts) = (BTreeMap::new(), Vec::new(), Parts::new());
    let bytes = |value: &Value| BASE64_STANDARD.decode(text(value)).ok().map(Bytes::from);
    let query = secrets.query();
    let mut listed = pin!(kubernetes::list_all(&*secrets.cluster, &query));
    while let Some(secret) = listed.try_next().await? {
        let name = text(&secret["metadata"]["name"]).to_owned();
        let format = annotation(&secret, FORMAT_ANNOTATION).unwrap_or_default();
        if format != FORMAT_VERSION.to_string() {
            return Err(Error::UnknownFormat {
                secret: name,
                format: format.into(),
            });
        }
        if secret["metadata"]["labels"][ROLE_LABEL] == "part" {
            parts.insert(name, bytes(&secret["data"][PART_KEY]));
            continue;
        }
        for entry in secret["data"].as_object().into_iter().flat_map(Map::values) {
            let entry =
                bytes(entry).ok_or_else(|| damaged(&name, "a value is not base64".into()))?;
            entries.push(StoredEntry {
                page: name.clone(),
                part_names: codec::part_names(&entry),
                content: vec![entry],
            });
        }
        pages.insert(
            name,
            LedgerPage {
                stored: Some(StoredSecret::of(&secret)),
                works: BTreeSet::new(),
            },
        );
    }
    Ok((pages, entries, parts))
}
