//! Carries the leader's capacity watches to every other replica, and their agents' reports back, over
//! `ReplicaService.RelayCapacity`. Nothing is stored.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{Stream, stream};
use roadstead_model::{
    api::batch::{Capacity, CapacityReport},
    planners::queue::Watches,
};
use roadstead_proto::replica::{RelayCapacityRequest, RelayCapacityResponse};
use tokio::sync::{OwnedMutexGuard, mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::Streaming;

use super::Capacities;
use crate::{
    agents::Agents,
    replicas::{self, REPLICAS, Replicas},
};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Relay {
    /// What this replica is watching. While it leads, this is what it asks of the others.
    pub(super) watches: watch::Sender<Watches>,
    lock: Arc<tokio::sync::Mutex<()>>,
    /// Cancelled to tell the holder of `lock` that a later leader waits for it.
    superseded: parking_lot::Mutex<CancellationToken>,
}

/// The sole right to set this replica's capacity watches and to take the resulting changes. The
/// leader's own queues hold it on the leader, and the leader's call holds it on every other replica.
pub struct CapacityGuard {
    agents: Arc<Agents>,
    superseded: CancellationToken,
    _lock: OwnedMutexGuard<()>,
}

impl CapacityGuard {
    /// Waits for the previous holder to let go. Nothing is watched or known at first.
    pub(super) async fn acquire(agents: &Arc<Agents>) -> Self {
        let superseded = CancellationToken::new();
        std::mem::replace(&mut *agents.relay.superseded.lock(), superseded.clone()).cancel();
        let lock = agents.relay.lock.clone().lock_owned().await;
        agents.watch_capacity(Watches::default());
        Self {
            agents: agents.clone(),
            superseded,
            _lock: lock,
        }
    }
}

impl Drop for CapacityGuard {
    fn drop(&mut self) {
        self.agents.watch_capacity(Watches::default());
    }
}

/// The leader's side. Keeps one call open to each other replica, until dropped.
pub(super) async fn collect(agents: Arc<Agents>, replicas: Arc<Replicas>) {
    let (mut changes, mut calls) = (replicas.subscribe(), HashMap::new());
    loop {
        let peers: Vec<_> = {
            let view = agents.store().view();
            let names = view.all(REPLICAS).map(|replica| &replica.key().name);
            let leader = replicas::leader(&view);
            names
                .filter(|it| Some(it.as_str()) != leader)
                .map(ToString::to_string)
                .collect()
        };
        calls.retain(|name, _| peers.contains(name));
        for peer in peers {
            calls.entry(peer.clone()).or_insert_with(|| {
                let call = collect_from(agents.clone(), replicas.clone(), peer);
                AbortOnDropHandle::new(tokio::spawn(call))
            });
        }
        // The sender lives in `replicas`, so the channel cannot close.
        changes.changed().await.ok();
    }
}

/// Calls `peer` again whenever the call ends. Only the first of a run of failures is logged.
async fn collect_from(agents: Arc<Agents>, replicas: Arc<Replicas>, peer: String) {
    let mut has_warned = false;
    loop {
        let mut watches = agents.relay.watches.subscribe();
        watches.mark_changed();
        let requests = stream::unfold(watches, async |mut watches| {
            watches.changed().await.ok()?;
            let latest = watches.borrow_and_update().clone();
            Some((RelayCapacityRequest::from(latest), watches))
        });
        let call = replicas.call(&peer, |mut client| async move {
            client.relay_capacity(requests).await
        });
        match call.await {
            Ok(responses) => {
                has_warned = false;
                if let Err(status) = receive(&agents.capacities, &peer, responses).await {
                    tracing::debug!(peer, why = status.message(), "a capacity relay ended");
                }
            }
            Err(error) if !std::mem::replace(&mut has_warned, true) => {
                tracing::warn!("{error}; no job is admitted to its clusters meanwhile");
            }
            Err(_) => {}
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

async fn receive(
    capacities: &Capacities,
    peer: &str,
    mut responses: Streaming<RelayCapacityResponse>,
) -> Result<(), tonic::Status> {
    let mut received = PeerCapacities {
        capacities,
        peer,
        clusters: HashMap::new(),
    };
    while let Some(response) = responses.message().await? {
        received.apply(&response.cluster, response.read_report()?);
    }
    Ok(())
}

/// What the leader has received over one call. It is withdrawn when the call ends, since it would
/// then go out of date.
struct PeerCapacities<'a> {
    capacities: &'a Capacities,
    peer: &'a str,
    clusters: HashMap<String, Arc<Capacity>>,
}

impl PeerCapacities<'_> {
    fn apply(&mut self, cluster: &str, report: Option<CapacityReport>) {
        let Some(report) = report else {
            self.clusters.remove(cluster);
            return self.capacities.set_relayed(self.peer, cluster, None);
        };
        let is_complete = !report.more;
        let capacity = self.clusters.entry(cluster.to_owned()).or_default();
        Arc::make_mut(capacity).apply(report);
        if is_complete {
            self.capacities
                .set_relayed(self.peer, cluster, Some(capacity.clone()));
        }
    }
}

impl Drop for PeerCapacities<'_> {
    fn drop(&mut self) {
        for cluster in self.clusters.keys() {
            self.capacities.set_relayed(self.peer, cluster, None);
        }
    }
}

/// The other replicas' side. Serves the leader until it hangs up, or a later leader takes over.
pub async fn serve(
    agents: &Arc<Agents>,
    mut requests: Streaming<RelayCapacityRequest>,
) -> impl Stream<Item = RelayCapacityResponse> + use<> {
    let guard = CapacityGuard::acquire(agents).await;
    let (sender, receiver) = mpsc::channel(1);
    agents.spawn(async move {
        // Captures the whole guard and not only the fields used below, so that the lock stays held.
        let guard = guard;
        let follow_requests = async {
            while let Ok(Some(request)) = requests.message().await {
                guard.agents.watch_capacity(request.into());
            }
        };
        tokio::select! {
            () = guard.superseded.cancelled() => {}
            () = sender.closed() => {}
            () = follow_requests => {}
            _ = send_changes(&guard.agents.capacities, &sender) => {}
        }
    });
    ReceiverStream::new(receiver)
}

/// Sends the difference between each cluster's latest snapshot and the one sent before. So a slow
/// leader gets fewer reports, and no backlog builds up.
async fn send_changes(
    capacities: &Capacities,
    leader: &mpsc::Sender<RelayCapacityResponse>,
) -> Option<()> {
    let mut sent = HashMap::<String, Arc<Capacity>>::new();
    loop {
        capacities.changed().await;
        for (cluster, latest) in capacities.take_changes() {
            let reports = match (&latest, sent.remove(&cluster)) {
                (None, None) => continue,
                (None, Some(_)) => vec![None],
                (Some(latest), before) => {
                    let reports = latest.reports_since(&before.unwrap_or_default(), 0);
                    reports.into_iter().map(Some).collect()
                }
            };
            for report in reports {
                let response = RelayCapacityResponse {
                    cluster: cluster.clone(),
                    report: report.as_ref().map(Into::into),
                };
                leader.send(response).await.ok()?;
            }
            sent.extend(latest.map(|latest| (cluster, latest)));
        }
    }
}
