//! Finds the objects that a list, a watch or a delete-collection selects, as they were at one
//! revision.

use std::{collections::BTreeMap, sync::Arc};

use roadstead_model::{
    api::health::HealthState, health::work_status::Reachability, kubernetes::selector::FieldTerm,
};

use super::{ApiError, Call};
use crate::{
    kinds::{Field, Row, STATE_FIELD},
    store::{Cache, Expired, Key, Record, Revision, StateSet, WORKS},
};

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";
const COMMON_FIELDS: [Field; 2] = [
    Field::new(NAME, |row| row.record.key().name.to_string()),
    Field::new(NAMESPACE, |row| row.record.key().namespace.to_string()),
];
/// Commits wait while a scan holds the cache's lock, so a scan releases it after this many records.
const MAX_RECORDS_PER_LOCK: usize = 4096;

/// A record, and the reachability of its cluster to show it with.
#[derive(Clone)]
pub(super) struct ListItem {
    pub record: Arc<Record>,
    pub reachability: Reachability,
}

impl ListItem {
    pub fn current(record: Arc<Record>, cache: &Cache) -> Self {
        Self {
            reachability: cache.reachability(&record.key().namespace),
            record,
        }
    }

    /// With the reachability at the time that the record was written.
    pub fn as_written(record: Arc<Record>) -> Self {
        Self {
            reachability: record.reachability_stamp.reachability,
            record,
        }
    }

    pub fn row(&self) -> Row<'_> {
        Row {
            record: &self.record,
            reachability: self.reachability,
        }
    }
}

pub(super) struct Selection {
    call: Arc<Call>,
    terms: Vec<(Field, FieldTerm)>,
}

/// Objects in order of namespace and name.
pub(super) struct ListPage {
    pub items: Vec<ListItem>,
    pub more: bool,
}

impl Selection {
    pub fn new(call: Arc<Call>) -> Result<Self, ApiError> {
        let supported = || COMMON_FIELDS.iter().chain(call.endpoint.kind.fields());
        let terms = call.query.fields.0.iter().map(|term| {
            let field = supported()
                .find(|field| field.path == term.field)
                .ok_or_else(|| {
                    let paths: Vec<_> = supported().map(|field| field.path).collect();
                    ApiError::bad_request(format!(
                        "field label not supported: {}; the supported fields are {}",
                        term.field,
                        paths.join(", ")
                    ))
                })?;
            // A mistyped state would match nothing, and a monitor would see all well.
            if field.path == STATE_FIELD {
                let state = term.value.parse::<HealthState>();
                state.map_err(|error| ApiError::bad_request(format!("{STATE_FIELD}: {error}")))?;
            }
            Ok((*field, term.clone()))
        });
        let terms = terms.collect::<Result<_, ApiError>>()?;
        Ok(Self { call, terms })
    }

    /// Whether the object is in the collection that the path names.
    pub fn covers(&self, key: &Key) -> bool {
        let Call {
            endpoint,
            namespace,
            name,
            ..
        } = &*self.call;
        key.resource == endpoint.kind.resource()
            && (namespace.is_empty() || *namespace == key.namespace)
            && (name.is_empty() || *name == key.name)
    }

    /// The cluster whose works are selected, which is empty for all clusters. `None` if the kind is
    /// not ManifestWork.
    pub fn clusters_of_works(&self) -> Option<&str> {
        (self.call.endpoint.kind.resource() == WORKS).then_some(&self.call.namespace)
    }

    pub fn matches(&self, row: &Row) -> bool {
        self.covers(row.record.key())
            && self.call.grant.covers(row.record)
            && self.call.query.labels.matches(&row.record.meta().labels)
            && self
                .terms
                .iter()
                .all(|(field, term)| term.accepts(&(field.value)(row)))
    }

    /// A key that sorts before every object of the collection.
    pub fn start(&self) -> Key {
        Key::new(self.call.endpoint.kind.resource(), &self.call.namespace, "")
    }

    pub async fn all(&self, revision: Revision) -> Result<Vec<ListItem>, ApiError> {
        Ok(self.page(revision, self.start(), usize::MAX).await?.items)
    }

    /// Up to `limit` of the objects after `cursor`, as they were at `revision`.
    pub async fn page(
        &self,
        revision: Revision,
        mut cursor: Key,
        limit: usize,
    ) -> Result<ListPage, ApiError> {
        let mut items = Vec::new();
        // The first scan reads just enough to fill the page if every record matches.
        let mut length = MAX_RECORDS_PER_LOCK.min(limit.saturating_add(1));
        loop {
            let scan = self.scan(&self.call.store().view(), revision, &cursor, length);
            length = MAX_RECORDS_PER_LOCK.min(8 * length);
            let (found, end) = scan.map_err(|Expired| ApiError::expired(revision))?;
            for item in found.into_iter().filter(|item| self.matches(&item.row())) {
                if items.len() == limit {
                    return Ok(ListPage { items, more: true });
                }
                items.push(item);
            }
            match end {
                Some(end) => cursor = end,
                None => return Ok(ListPage { items, more: false }),
            }
            tokio::task::yield_now().await;
        }
    }

    /// The health states that the field selector accepts, if this is a list of works that selects
    /// by state.
    fn work_states(&self) -> Option<StateSet> {
        let terms = || {
            self.terms
                .iter()
                .filter(|(field, _)| field.path == STATE_FIELD)
        };
        let is_left = |state: &HealthState| terms().all(|(_, term)| term.accepts(state.as_str()));
        let narrows = self.call.endpoint.kind.resource() == WORKS && terms().next().is_some();
        narrows.then(|| HealthState::ALL.into_iter().filter(is_left).collect())
    }

    /// The next `length` records that may match, and the key to continue from unless there are no
    /// more.
    ///
    /// The cache holds only the latest records, so this undoes the changes since `revision`.
    fn scan(
        &self,
        cache: &Cache,
        revision: Revision,
        cursor: &Key,
        length: usize,
    ) -> Result<(Vec<ListItem>, Option<Key>), Expired> {
        let Call {
            namespace, query, ..
        } = &*self.call;
        let present: Vec<_> = match query.fields.required(NAME) {
            Some(name) if !namespace.is_empty() => {
                let found = cache.get(&cursor.resource, namespace, name);
                found
                    .filter(|record| record.key() > cursor)
                    .into_iter()
                    .collect()
            }
            _ => {
                let is_covered = |record: &&Arc<Record>| self.covers_namespace(record);
                match self.work_states() {
                    Some(states) => cache
                        .works_in(states, cursor, |_| true)
                        .take_while(is_covered)
                        .take(length)
                        .collect(),
                    None => cache
                        .after(cursor, |_| true)
                        .take_while(is_covered)
                        .take(length)
                        .collect(),
                }
            }
        };
        let end = present.get(length - 1).map(|last| last.key());
        let mut then = BTreeMap::new();
        for change in cache.changes_after(revision)? {
            let key = change.record.key();
            if self.covers(key) && key > cursor && end.is_none_or(|end| key <= end) {
                then.entry(key).or_insert(change.before.as_ref());
            }
        }
        let unchanged = present
            .iter()
            .copied()
            .filter(|record| record.revision <= revision);
        let mut records: Vec<_> = unchanged.chain(then.into_values().flatten()).collect();
        records.sort_by_key(|record| record.key());
        let items = records
            .into_iter()
            .map(|record| ListItem::current(record.clone(), cache));
        Ok((items.collect(), end.cloned()))
    }

    fn covers_namespace(&self, record: &Record) -> bool {
        self.call.namespace.is_empty() || self.call.namespace == record.key().namespace
    }
}
