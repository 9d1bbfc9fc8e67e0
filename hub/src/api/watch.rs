//! Serves watches. Each reads the store's change feed at its own pace, so a slow client delays no
//! other. Watches share a large event, and `slow_readers` ends one whose client stops reading.

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use futures::StreamExt;
use http::StatusCode;

use roadstead_model::health::work_status::Reachability;
use serde_json::json;
use tokio::{
    sync::mpsc,
    time::{Instant, interval_at, sleep},
};
use tokio_stream::wrappers::ReceiverStream;

use super::{
    ApiError, Call,
    memory::reserve_response,
    read::CHUNK_BYTES,
    render::{Renderer, wait_for_budget},
    response::{self, JSON},
    select::{ListItem, Selection},
};
use crate::{
    auth::WatchAuthorizer,
    kinds::Row,
    store::{Change, Lagged, Record, Revision},
};

/// A watch without a timeout ends after a random time between this and twice this, so that clients
/// do not all reconnect at once.
const MIN_WATCH_LIFETIME: Duration = Duration::from_secs(1800);
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(30);

pub(super) async fn start(call: Arc<Call>) -> Result<Response, ApiError> {
    let (renderer, selection) = (Renderer::new(call.clone())?, Selection::new(call.clone())?);
    let grant = call.caller.open_watch().map_err(ApiError::too_many)?;
    let (sender, receiver) = mpsc::channel(1);
    let watch = Watch {
        authorizer: WatchAuthorizer::new(
            &call.caller,
            &call.grant,
            call.query
                .resource_version
                .filter(|_| call.query.initial_events != Some(true)),
        ),
        call,
        renderer,
        selection,
        sender,
        pending: String::new(),
    };
    tokio::spawn(watch.run());
    // The body holds the permit, so a watch counts for as long as anything is buffered for it.
    let chunks = ReceiverStream::new(receiver).map(move |chunk| {
        let _counted = &grant;
        Ok::<_, Infallible>(chunk)
    });
    Ok(response::with_type(
        StatusCode::OK,
        JSON,
        Body::from_stream(chunks),
    ))
}

struct Watch {
    authorizer: WatchAuthorizer,
    call: Arc<Call>,
    renderer: Renderer,
    selection: Selection,
    sender: mpsc::Sender<Bytes>,
    /// Complete events that have not been sent to the connection yet.
    pending: String,
}

enum WatchEnd {
    /// The client has left, or stopped reading.
    Gone,
    Failed(ApiError),
}

impl From<ApiError> for WatchEnd {
    fn from(error: ApiError) -> Self {
        Self::Failed(error)
    }
}

impl Watch {
    async fn run(mut self) {
        match self.follow().await {
            Ok(()) => {}
            Err(WatchEnd::Gone) => return,
            // The error is sent as an event and not as the response's code, because that is where
            // clients look for a 410.
            Err(WatchEnd::Failed(error)) => self.push("ERROR", &error.status().to_string()),
        }
        self.send_pending().await.ok();
    }

    async fn follow(&mut self) -> Result<(), WatchEnd> {
        let call = self.call.clone();
        let usual = MIN_WATCH_LIFETIME.mul_f64(1.0 + fastrand::f64());
        let mut expiry = std::pin::pin!(sleep(
            call.query
                .timeout
                .map_or(usual, |asked| asked.min(2 * MIN_WATCH_LIFETIME))
        ));
        let mut bookmarks = interval_at(Instant::now() + BOOKMARK_INTERVAL, BOOKMARK_INTERVAL);
        let works = self.selection.clusters_of_works();
        let _counted = works.map(|cluster| call.store().watch_works(cluster));
        let mut feed = call.store().subscribe_after(self.begin().await?);
        let mut open = true;
        while open {
            self.flush().await?;
            let position = feed.position();
            tokio::select! {
                changes = feed.next() => {
                    for change in changes.map_err(|Lagged| ApiError::expired(position))? {
                        if let Some((event, item)) = event_for(&self.selection, change) {
                            self.send(event, &item).await?;
                        }
                    }
                    continue;
                }
                _ = bookmarks.tick() => {}
                () = self.authorizer.expiry() => continue,
                () = &mut expiry => open = false,
                () = call.api.shutdown.cancelled() => open = false,
                () = self.sender.closed() => return Err(WatchEnd::Gone),
            }
            if call.query.bookmarks {
                self.bookmark(json!({"resourceVersion": position.to_string()}));
            }
        }
        Ok(())
    }

    /// Sends the existing objects, if the client asked for them. Returns the revision to watch
    /// from.
    async fn begin(&mut self) -> Result<Revision, WatchEnd> {
        let (asked, streaming_list) = (
            self.call.query.resource_version,
            self.call.query.initial_events,
        );
        let latest = self.call.store().view().revision();
        if let Some(future) = asked.filter(|asked| *asked > latest) {
            return Err(ApiError::expired(future).into());
        }
        if !streaming_list.unwrap_or(asked.is_none()) {
            return Ok(asked.unwrap_or(latest));
        }
        let items = self.selection.all(latest).await?;
        let _reserved =
            reserve_response(&self.call.caller, size_of_val(&*items)).map_err(ApiError::from)?;
        for item in items {
            self.send("ADDED", &item).await?;
        }
        if streaming_list.is_some() {
            let annotations = json!({"k8s.io/initial-events-end": "true"});
            self.bookmark(
                json!({"resourceVersion": latest.to_string(), "annotations": annotations}),
            );
        }
        Ok(latest)
    }

    async fn send(&mut self, event: &str, item: &ListItem) -> Result<(), WatchEnd> {
        let object = match self.renderer.single(item).await {
            Err(error) if error.is_too_many() => {
                self.flush().await?;
                tokio::select! {
                    object = wait_for_budget(|| self.renderer.single(item)) => object?,
                    () = self.sender.closed() => return Err(WatchEnd::Gone),
                }
            }
            object => object?,
        };
        let event = object.between(&format!(r#"{{"type":"{event}","object":"#), "}\n");
        if let Some(ready) = event.append_to(&mut self.pending) {
            // Checked once, since an error must not come in the middle of an event.
            self.check_authorized()?;
            for chunk in ready {
                self.sender.send(chunk).await.map_err(|_| WatchEnd::Gone)?;
            }
            return self.send_pending().await;
        }
        if self.pending.len() >= CHUNK_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    fn bookmark(&mut self, metadata: serde_json::Value) {
        self.push("BOOKMARK", &self.renderer.bookmark(metadata).to_string());
    }

    fn push(&mut self, event: &str, object: &str) {
        self.pending
            .extend([r#"{"type":""#, event, r#"","object":"#, object, "}\n"]);
    }

    /// Sends the pending events, if the caller is still authorised.
    async fn flush(&mut self) -> Result<(), WatchEnd> {
        self.check_authorized()?;
        self.send_pending().await
    }

    fn check_authorized(&mut self) -> Result<(), WatchEnd> {
        if let Err(revoked) = self.authorizer.check() {
            self.pending.clear();
            return Err(WatchEnd::Failed(revoked.into()));
        }
        Ok(())
    }

    async fn send_pending(&mut self) -> Result<(), WatchEnd> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let chunk = std::mem::take(&mut self.pending);
        self.sender
            .send(chunk.into())
            .await
            .map_err(|_| WatchEnd::Gone)
    }
}

/// An object that starts to match is added, and one that stops is deleted.
fn event_for(selection: &Selection, change: Change) -> Option<(&'static str, ListItem)> {
    if !selection.covers(change.record.key()) {
        return None;
    }
    let matched = |record: &Record, reachability| {
        selection.matches(&Row {
            record,
            reachability,
        })
    };
    let item = ListItem::as_written(change.record);
    let matches = !change.removed && selection.matches(&item.row());
    let Some(before) = change.before else {
        return matches.then_some(("ADDED", item));
    };
    let matched_before = matched(&before, before.reachability_stamp.reachability);
    // The client may have listed the object after its cluster was lost or came back, and before an
    // event reported that. It may then have the object though no event said that it matched.
    let may_have_listed = || {
        let unreachable = |unconfirmed| Reachability::Unreachable {
            since: None,
            last_contact: None,
            unconfirmed,
        };
        match item
            .record
            .reachability_stamp
            .epoch
            .wrapping_sub(before.reachability_stamp.epoch)
        {
            0 => false,
            1 => matched(&before, item.reachability),
            _ => [
                unreachable(false),
                unreachable(true),
                Reachability::Reachable { since: None },
            ]
            .into_iter()
            .any(|reachability| matched(&before, reachability)),
        }
    };
    match (matched_before, matches) {
        (true, true) => Some(("MODIFIED", item)),
        (false, true) => Some(("ADDED", item)),
        (true, false) => Some(("DELETED", item)),
        (false, false) => may_have_listed().then(|| ("DELETED", item.clone())),
    }
}
