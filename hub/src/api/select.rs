//! Finding the objects that a list or a watch asks for.

use std::{collections::BTreeMap, sync::Arc};

use roadstead_model::{health::HealthState, selector::FieldTerm, work::Reachability};

use super::{Call, Failure};
use crate::{
    kinds::{Field, Row, STATE_FIELD},
    store::{Cache, Expired, Key, Record, Revision},
};

const NAME: &str = "metadata.name";
const NAMESPACE: &str = "metadata.namespace";
const COMMON_FIELDS: [Field; 2] = [
    Field::new(NAME, |row| row.record.key().name.clone()),
    Field::new(NAMESPACE, |row| row.record.key().namespace.clone()),
];
/// Commits wait for a scan, so it lets go of the cache this often.
const RECORDS_PER_LOCK: usize = 4096;

/// A record, and the reachability in which to show it.
#[derive(Clone)]
pub(super) struct Item {
    pub record: Arc<Record>,
    pub reachability: Reachability,
}

impl Item {
    pub fn current(record: Arc<Record>, cache: &Cache) -> Self {
        Self {
            reachability: cache.reachability(&record.key().namespace),
            record,
        }
    }

    /// As the record was when it was written.
    pub fn as_written(record: Arc<Record>) -> Self {
        Self {
            reachability: record.link.reachability,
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
pub(super) struct Page {
    pub items: Vec<Item>,
    pub more: bool,
}

impl Selection {
    pub fn new(call: Arc<Call>) -> Result<Self, Failure> {
        let supported = || COMMON_FIELDS.iter().chain(call.endpoint.kind.fields());
        let terms = call.query.fields.0.iter().map(|term| {
            let field = supported()
                .find(|field| field.path == term.field)
                .ok_or_else(|| {
                    let paths: Vec<_> = supported().map(|field| field.path).collect();
                    Failure::bad_request(format!(
                        "field label not supported: {}; the supported fields are {}",
                        term.field,
                        paths.join(", ")
                    ))
                })?;
            // A mistyped state would match nothing, and a monitor would see all well.
            if field.path == STATE_FIELD {
                let state = term.value.parse::<HealthState>();
                state.map_err(|error| Failure::bad_request(format!("{STATE_FIELD}: {error}")))?;
            }
            Ok((*field, term.clone()))
        });
        let terms = terms.collect::<Result<_, Failure>>()?;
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

    pub fn matches(&self, row: &Row) -> bool {
        self.covers(row.record.key())
            && self.call.permit.covers(row.record)
            && self.call.query.labels.matches(&row.record.meta().labels)
            && self
                .terms
                .iter()
                .all(|(field, term)| term.accepts(&(field.value)(row)))
    }

    /// Comes before every object of the collection.
    pub fn start(&self) -> Key {
        Key::new(self.call.endpoint.kind.resource(), &self.call.namespace, "")
    }

    pub async fn all(&self, revision: Revision) -> Result<Vec<Item>, Failure> {
        Ok(self.page(revision, self.start(), usize::MAX).await?.items)
    }

    /// Up to `limit` of the objects after `cursor`, as they were at `revision`.
    pub async fn page(
        &self,
        revision: Revision,
        mut cursor: Key,
        limit: usize,
    ) -> Result<Page, Failure> {
        let mut items = Vec::new();
        loop {
            let stretch = self.stretch(&self.call.store().view(), revision, &cursor);
            let (found, end) = stretch.map_err(|Expired| Failure::expired(revision))?;
            for item in found.into_iter().filter(|item| self.matches(&item.row())) {
                if items.len() == limit {
                    return Ok(Page { items, more: true });
                }
                items.push(item);
            }
            match end {
                Some(end) => cursor = end,
                None => return Ok(Page { items, more: false }),
            }
            tokio::task::yield_now().await;
        }
    }

    /// The next records that may match, and the key at which it stopped unless that was the end.
    ///
    /// The cache has only the present, so the changes since `revision` are undone.
    fn stretch(
        &self,
        cache: &Cache,
        revision: Revision,
        cursor: &Key,
    ) -> Result<(Vec<Item>, Option<Key>), Expired> {
        let Call {
            endpoint,
            namespace,
            query,
            ..
        } = &*self.call;
        let worth_visiting = |namespace: &str| {
            let mut required = query.fields.0.iter().filter(|term| term.equal);
            required.all(|term| {
                endpoint
                    .kind
                    .namespace_may_hold(cache, namespace, &term.field, &term.value)
            })
        };
        let present: Vec<_> = match query.fields.required(NAME) {
            Some(name) if !namespace.is_empty() => {
                let found = cache.get(&cursor.resource, namespace, name);
                found
                    .filter(|record| record.key() > cursor)
                    .into_iter()
                    .collect()
            }
            _ => {
                let wanted = |other: &str| !namespace.is_empty() || worth_visiting(other);
                let records = cache
                    .after(cursor, wanted)
                    .take_while(|record| self.covers_namespace(record));
                records.take(RECORDS_PER_LOCK).collect()
            }
        };
        let end = present.get(RECORDS_PER_LOCK - 1).map(|last| last.key());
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
            .map(|record| Item::current(record.clone(), cache));
        Ok((items.collect(), end.cloned()))
    }

    fn covers_namespace(&self, record: &Record) -> bool {
        self.call.namespace.is_empty() || self.call.namespace == record.key().namespace
    }
}
