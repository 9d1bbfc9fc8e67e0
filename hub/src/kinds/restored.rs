//! The private mark on a work or replica set that may be older than what runs on the clusters.
//!
//! `recovery` sets it after a restore, and a reclaim sets it on the work's replica set. Agents'
//! sessions, the rollout controller and the API's apply read it.

use std::sync::Arc;

use roadstead_model::{
    api::replica_set::{self, label},
    kubernetes::meta::Labels,
};

use super::{Kind, ReplicaSets};
use crate::store::{Cache, Content, Error, NewDesiredState, RESTORED, Record, Store, Write};

/// What a work was in the backup, which decides what happens if its agent does not have it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Restored {
    /// The work of an admitted batch job. The job may have run since the backup, so the work is
    /// dropped.
    Job,
    /// A work that an agent has had, or may have had. It may have been deleted since the backup, so
    /// it is held.
    Delivered,
    /// The work of a replica set. It is held like `Delivered`, and also if its agent has an older
    /// version, since the release may have been rolled back.
    Release,
    /// A work on which no agent has reported, and which has nothing that runs to completion. It is
    /// delivered as usual.
    Pending,
}

impl Restored {
    /// These strings are stored, so they must never change.
    fn as_str(self) -> &'static str {
        match self {
            Self::Job => "",
            Self::Delivered => "delivered",
            Self::Release => "release",
            Self::Pending => "pending",
        }
    }

    /// `None` once the work has been compared with what its agent has.
    pub fn of(work: &Record) -> Option<Self> {
        let stored = work.private(RESTORED)?;
        let mut others = [Self::Job, Self::Release, Self::Pending].into_iter();
        Some((others.find(|it| it.as_str() == stored)).unwrap_or(Self::Delivered))
    }
}

pub fn mark(work: &Record, restored: Restored) -> Write {
    Write::touch(work).set_private(RESTORED, restored.as_str())
}

/// The replica set that a work with these labels belongs to.
pub fn set_of(view: &Cache, labels: &Labels) -> Option<Arc<Record>> {
    let (namespace, name) = replica_set::parse_set_label(labels.get(label::SET)?)?;
    view.get(ReplicaSets::RESOURCE, namespace, name).cloned()
}

/// Keeps a set from changing any cluster, until it agrees with them or is applied again.
pub async fn halt(store: &Store, set: &Record) -> Result<Write, Error> {
    let write = match &set.desired.digests.last_applied {
        None => Write::touch(set),
        // `kubectl apply` sends nothing if the last-applied annotation is what it would write. So
        // replace the annotation's final newline with a space: applying the same file again then
        // reaches the hub.
        Some(digest) => {
            let text = store.content(digest).await?;
            let altered = Content::new(format!("{} ", text.trim_end()));
            let mut digests = set.desired.digests.clone();
            let is_new = digest != altered.digest();
            digests.last_applied = Some(altered.digest().to_owned());
            let desired = NewDesiredState {
                meta: set.meta().to_object_meta(),
                generation_time: set.desired.generation_time,
                cached_spec: set.desired.cached_spec.clone(),
                digests,
                contents: Vec::from_iter(is_new.then_some(altered)),
            };
            Write::replace(set, desired)
        }
    };
    Ok(write.set_private(RESTORED, ""))
}

pub fn is_halted(record: &Record) -> bool {
    record.key().resource == ReplicaSets::RESOURCE && record.private(RESTORED).is_some()
}
