//! Adds ended reservations to the usage records. `commit` stores the writes with the statuses that
//! end those reservations, so each is counted exactly once.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use jiff::civil::Date;
use roadstead_model::api::batch::{
    Reservation, WrapperStatus,
    usage::{self, Hours},
};

use crate::{
    kinds::{Kind, Object, UsageRecords, unreadable},
    registry::{Error, Registry},
    store::{self, Write},
};

/// A reservation that has ended, and whose it was.
#[derive(Clone)]
pub struct EndedReservation {
    namespace: String,
    queue: String,
    user: String,
    reservation: Reservation,
}

impl EndedReservation {
    pub fn new(namespace: &str, status: &WrapperStatus, reservation: Reservation) -> Self {
        Self {
            namespace: namespace.into(),
            queue: status.queue.clone(),
            user: status.user.clone(),
            reservation,
        }
    }
}

pub async fn writes(registry: &Registry, all: &[EndedReservation]) -> Result<Vec<Write>, Error> {
    let mut by_record = BTreeMap::new();
    for ended in all {
        for (day, hours) in ended.reservation.hours_by_day() {
            let key = (
                &ended.namespace,
                usage::record_name(day, &ended.queue, &ended.user),
            );
            by_record
                .entry(key)
                .or_insert((ended, Vec::new()))
                .1
                .push((day, hours));
        }
    }
    let writes = by_record
        .into_iter()
        .map(|((_, name), (owner, days))| write(registry, owner, name, days));
    Ok(try_join_all(writes).await?.into_iter().flatten().collect())
}

async fn write(
    registry: &Registry,
    owner: &EndedReservation,
    name: String,
    days: Vec<(Date, Hours)>,
) -> Result<Option<Write>, Error> {
    let (store, mut object) = (registry.store(), Object::<UsageRecords>::default());
    let current = store
        .view()
        .get(UsageRecords::RESOURCE, &owner.namespace, &name)
        .cloned();
    (object.metadata.namespace, object.metadata.name) = (owner.namespace.clone(), name);
    (object.spec.queue, object.spec.user) = (owner.queue.clone(), owner.user.clone());
    if let Some(current) = &current {
        object.metadata = current.meta().to_object_meta();
        object.spec = match store.spec::<UsageRecords>(current).await {
            // Failing the round would stop every queue.
            Err(error @ store::Error::Damaged(_)) => {
                unreadable::report(current, error);
                return Ok(None);
            }
            spec => spec?,
        };
    }
    days.iter()
        .for_each(|(day, hours)| object.spec.add(*day, hours));
    registry
        .prepare::<UsageRecords>(current.as_ref(), &object)
        .await
}
