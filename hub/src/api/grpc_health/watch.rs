//! The health service's watch: the works that match at its start, and then each change to what the
//! caller would see.

use std::{collections::HashMap, sync::Arc};

use futures::{Stream, StreamExt, stream};
use roadstead_model::health::work_status::Reachability;
use roadstead_proto::health::{WatchWorksResponse, Work, watch_works_response::Type};
use tonic::Status;

use super::query::WorkFilter;
use crate::{
    api::reserve_response,
    auth::{Caller, Reservation},
    store::{Change, Feed, Key, Lagged, Store, WORKS, WorkWatch},
};

/// A key with its names, and its place in a map.
const SHOWN_ENTRY_BYTES: usize = 256;

struct HealthWatch {
    query: Arc<WorkFilter>,
    feed: Feed,
    _counted: WorkWatch,
    /// The works that were first sent with a newer reachability than their record has. That happens
    /// because a cluster's loss is written to its works gradually. Their next change is compared
    /// with this reachability.
    shown_with: HashMap<Key, Reachability>,
    shown_memory: Reservation,
    unsent: std::vec::IntoIter<Change>,
}

pub fn events(
    store: &Store,
    query: WorkFilter,
    caller: &Caller,
) -> Result<impl Stream<Item = Result<WatchWorksResponse, Status>> + use<>, Status> {
    let query = Arc::new(query);
    let (mut present, mut shown_with) = (Vec::new(), HashMap::new());
    let revision = {
        let view = store.view();
        for record in view.after(&Key::new(WORKS, "", ""), |cluster| query.covers(cluster)) {
            let reachability = view.reachability(&record.key().namespace);
            if reachability != record.reachability_stamp.reachability {
                shown_with.insert(record.key().clone(), reachability);
            }
            present.push((record.clone(), reachability));
        }
        view.revision()
    };
    let present_memory = reserve_response(caller, size_of_val(&*present))?;
    let watch = HealthWatch {
        shown_memory: reserve_response(caller, shown_with.len() * SHOWN_ENTRY_BYTES)?,
        unsent: Vec::new().into_iter(),
        query: query.clone(),
        feed: store.subscribe_after(revision),
        _counted: store.watch_works(query.cluster()),
        shown_with,
    };
    // Each event is made only when it can be sent, so a slow reader holds one at most.
    let state = (present.into_iter(), query, present_memory);
    let present = stream::unfold(state, async |(mut works, query, memory)| {
        loop {
            let (record, reachability) = works.next()?;
            tokio::task::consume_budget().await;
            if let Some(work) = query.select(&record, reachability) {
                break Some((Ok(event(Type::Current, Some(work))), (works, query, memory)));
            }
        }
    });
    let synced = stream::iter([Ok(event(Type::Synced, None))]);
    let changes = stream::try_unfold(watch, async |mut watch| {
        loop {
            while let Some(change) = watch.unsent.next() {
                if let Some(event) = watch.event_for(&change) {
                    return Ok(Some((event, watch)));
                }
            }
            (watch.shown_memory).shrink_to(watch.shown_with.len() * SHOWN_ENTRY_BYTES);
            let changes = watch.feed.next().await;
            let lagged = |Lagged| Status::aborted("the watch fell too far behind; start it again");
            watch.unsent = changes.map_err(lagged)?.into_iter();
        }
    });
    Ok(present.chain(synced).chain(changes))
}

impl HealthWatch {
    fn event_for(&mut self, change: &Change) -> Option<WatchWorksResponse> {
        let key = change.record.key();
        if key.resource != WORKS {
            return None;
        }
        let shown_with = self.shown_with.remove(key);
        let before = change.before.as_ref().and_then(|before| {
            self.query.select(
                before,
                shown_with.unwrap_or(before.reachability_stamp.reachability),
            )
        });
        let reachability = change.record.reachability_stamp.reachability;
        match change
            .after()
            .and_then(|after| self.query.select(after, reachability))
        {
            after if after == before => None,
            Some(after) => Some(event(Type::Current, Some(after))),
            None => Some(event(
                Type::Removed,
                Some(super::work(&change.record, reachability)),
            )),
        }
    }
}

fn event(r#type: Type, work: Option<Work>) -> WatchWorksResponse {
    WatchWorksResponse {
        r#type: r#type.into(),
        work,
    }
}
