//! One change to one object, with its preconditions. Callers build writes and pass them to
//! [`super::Store::commit`].

use std::sync::Arc;

use arcstr::ArcStr;
use jiff::Timestamp;
use roadstead_model::{canonical, kubernetes::meta::ObjectMeta};
use serde_json::Value;

use super::{Digests, Error, HistoryVerdict, Key, Origin, Record, Revision, Summary};
use crate::system::clock;

/// A text that is stored once, however many objects use it.
#[derive(Clone)]
pub struct Content {
    digest: ArcStr,
    text: Arc<str>,
}

impl Content {
    pub fn new(text: impl Into<Arc<str>>) -> Self {
        let text = text.into();
        Self {
            digest: canonical::digest(text.as_bytes()).into(),
            text,
        }
    }

    /// Canonical JSON.
    pub fn of(value: &Value) -> Self {
        Self::new(String::from_utf8_lossy(&canonical::to_bytes(value)))
    }

    pub fn digest(&self) -> &ArcStr {
        &self.digest
    }

    pub fn text(&self) -> &Arc<str> {
        &self.text
    }
}

/// A [`super::DesiredState`] that has no revision yet.
#[derive(Clone)]
pub struct NewDesiredState {
    pub meta: ObjectMeta,
    pub generation_time: Timestamp,
    pub cached_spec: Value,
    pub digests: Digests,
    /// The text for each digest that the object's current desired state does not have.
    pub contents: Vec<Content>,
}

impl NewDesiredState {
    /// For a record that the API does not serve. It gets a new UID.
    pub fn internal(name: &str, spec: &Value, cached_spec: Value) -> Self {
        let (spec, now) = (Content::of(spec), clock::now());
        Self {
            meta: ObjectMeta {
                name: name.to_owned(),
                uid: uuid::Uuid::new_v4().to_string(),
                creation_timestamp: Some(now),
                ..ObjectMeta::default()
            },
            generation_time: now,
            cached_spec,
            digests: Digests {
                spec: spec.digest().to_owned(),
                ..Digests::default()
            },
            contents: vec![spec],
        }
    }
}

#[derive(Clone)]
#[must_use = "a write does nothing until it is committed"]
pub struct Write {
    pub(super) key: Key,
    pub(super) effect: Effect,
    expected: Vec<Precondition>,
    pub(super) desired: Option<NewDesiredState>,
    pub(super) status: Option<(Summary, String)>,
    /// Holds the status's text after [`Self::pack`].
    pub(super) packed: Option<Packed>,
    pub(super) origin: Option<Arc<Origin>>,
    pub(super) verdict: Option<HistoryVerdict>,
    /// `None` removes the key.
    pub(super) private: Vec<(String, Option<String>)>,
}

/// A status as it is kept in memory, and as it is stored.
#[derive(Clone)]
pub(super) struct Packed {
    pub text: Arc<str>,
    pub stored: Vec<u8>,
}

impl From<String> for Packed {
    fn from(text: String) -> Self {
        Self {
            stored: super::database::compression::pack(&text),
            text: text.into(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Nothing,
    Put,
    Remove,
    RemoveNamespace,
}

#[derive(Clone)]
enum Precondition {
    Absent,
    Uid(ArcStr),
    Revision(Revision),
    DesiredState(Revision),
}

impl Write {
    fn new(key: Key, effect: Effect, expected: Vec<Precondition>) -> Self {
        Self {
            key,
            effect,
            expected,
            desired: None,
            status: None,
            packed: None,
            origin: None,
            verdict: None,
            private: Vec::new(),
        }
    }

    fn on(record: &Record, effect: Effect) -> Self {
        let same_object = Precondition::Uid(record.meta().uid.clone());
        Self::new(record.key().clone(), effect, vec![same_object])
    }

    /// A new object, if the key is free.
    pub fn create(key: Key, desired: NewDesiredState) -> Self {
        Self {
            desired: Some(desired),
            ..Self::new(key, Effect::Put, vec![Precondition::Absent])
        }
    }

    /// A new record that the API does not serve. All of its content is in the cache.
    pub fn create_internal(resource: &str, name: &str, cached_spec: Value) -> Self {
        let desired = NewDesiredState::internal(name, &Value::Null, cached_spec);
        Self::create(Key::new(resource, "", name), desired)
    }

    /// New metadata and spec, unless those of `record` have been replaced.
    pub fn replace(record: &Record, desired: NewDesiredState) -> Self {
        Self {
            desired: Some(desired),
            ..Self::touch(record).if_desired_unchanged(record)
        }
    }

    /// As [`Self::replace`], keeping the spec.
    pub fn metadata(record: &Record, edit: impl FnOnce(&mut ObjectMeta)) -> Self {
        let mut desired = NewDesiredState {
            meta: record.meta().to_object_meta(),
            generation_time: record.desired.generation_time,
            cached_spec: record.desired.cached_spec.clone(),
            digests: record.desired.digests.clone(),
            contents: Vec::new(),
        };
        edit(&mut desired.meta);
        Self::replace(record, desired)
    }

    /// A new revision of the object with this UID. Add a status or private data to it.
    pub fn touch(record: &Record) -> Self {
        Self::on(record, Effect::Put)
    }

    /// Removes the object with this UID, whatever its finalizers.
    pub fn remove(record: &Record) -> Self {
        Self::on(record, Effect::Remove)
    }

    /// Removes whatever the namespace holds of this resource at the moment of the commit.
    pub fn remove_all(resource: &str, namespace: &str) -> Self {
        Self::new(
            Key::new(resource, namespace, ""),
            Effect::RemoveNamespace,
            Vec::new(),
        )
    }

    /// Writes nothing, and fails the commit if the object has changed in any way.
    pub fn check(record: &Record) -> Self {
        Self::on(record, Effect::Nothing).if_unchanged(record)
    }

    /// As [`Self::check`], for its metadata and spec alone.
    pub fn check_desired(record: &Record) -> Self {
        Self::on(record, Effect::Nothing).if_desired_unchanged(record)
    }

    /// Writes nothing, and fails the commit if the object exists.
    pub fn check_absent(key: Key) -> Self {
        Self::new(key, Effect::Nothing, vec![Precondition::Absent])
    }

    pub fn if_unchanged(mut self, record: &Record) -> Self {
        self.expected.push(Precondition::Revision(record.revision));
        self
    }

    pub fn if_desired_unchanged(mut self, record: &Record) -> Self {
        self.expected
            .push(Precondition::DesiredState(record.desired.revision));
        self
    }

    pub fn with_status_json(mut self, summary: Summary, json: impl Into<String>) -> Self {
        self.status = Some((summary, json.into()));
        self
    }

    /// What the status that is written means for the object's history.
    pub fn with_verdict(mut self, verdict: Option<HistoryVerdict>) -> Self {
        self.verdict = verdict;
        self
    }

    /// Whether the write fails if the metadata or spec has changed since it was read.
    pub(super) fn requires_same_desired_state(&self) -> bool {
        let holds = |it: &_| {
            matches!(
                it,
                Precondition::Absent | Precondition::Revision(_) | Precondition::DesiredState(_)
            )
        };
        self.expected.iter().any(holds)
    }

    pub fn set_private(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.private.push((key.into(), Some(value.into())));
        self
    }

    /// Sets each key as `source` has it, or clears it.
    pub fn copy_private(mut self, source: &Record, keys: &[&str]) -> Self {
        let entry = |key: &&str| ((*key).to_owned(), source.private(key).map(str::to_owned));
        self.private.extend(keys.iter().map(entry));
        self
    }

    pub fn clear_private(mut self, key: impl Into<String>) -> Self {
        self.private.push((key.into(), None));
        self
    }

    /// Compresses the final status. This runs in the caller's task, because all writes share one
    /// committer.
    pub(super) fn pack(&mut self) {
        if let Some((_, text)) = &mut self.status {
            self.packed
                .get_or_insert_with(|| std::mem::take(text).into());
        }
    }

    pub(super) fn verify(&self, current: Option<&Record>) -> Result<(), Error> {
        for expected in &self.expected {
            let (holds, otherwise): (bool, fn(Key) -> Error) = match (expected, current) {
                (Precondition::Absent, _) => (current.is_none(), Error::Exists),
                (_, None) => (false, Error::Missing),
                (Precondition::Uid(uid), Some(now)) => (now.meta().uid == *uid, Error::Missing),
                (Precondition::Revision(seen), Some(now)) => {
                    (now.revision == *seen, Error::Changed)
                }
                (Precondition::DesiredState(seen), Some(now)) => {
                    (now.desired.revision == *seen, Error::Changed)
                }
            };
            if !holds {
                return Err(otherwise(self.key.clone()));
            }
        }
        Ok(())
    }
}
