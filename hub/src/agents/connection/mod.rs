//! The hub's state for one cluster, which outlasts the agent's sessions: the current session, the
//! cluster's liveness, and the task that writes the ManagedCluster's status. `sync` attaches
//! sessions to it, and tells it what they receive.

pub mod stream_owner;

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use roadstead_model::api::cluster::{ClusterHealth, ClusterStatus};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout_at},
};
use tonic::Status;

use self::stream_owner::{GraceChange, OwnershipView};
use super::{
    Agents,
    liveness::{Liveness, StoredCluster},
    registration::ClusterRegistration,
    session::Session,
};
use crate::{
    kinds::Clusters,
    replicas::Replicas,
    store::{CLUSTERS, Record, Revision, Store, Write},
    system::moment::Moment,
};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub struct ClusterConnection {
    cluster: String,
    /// Lock this before taking a view of the store, never after.
    state: Mutex<State>,
    notify: Notify,
    /// Held by the session that is being served. A session that was replaced takes a moment to
    /// stop, and the next one waits for that.
    pub serving: tokio::sync::Mutex<()>,
    synced_clusters: watch::Sender<HashSet<String>>,
}

struct State {
    /// The registration that `liveness` belongs to. When it changes, `liveness` starts again.
    registration: ClusterRegistration,
    liveness: Liveness,
    session: Option<Arc<Session>>,
    /// `None` on a hub without replicas.
    owner_view: Option<OwnershipView>,
    /// The ManagedCluster has been deleted, and this connection has been removed from [`Agents`].
    closed: bool,
}

impl State {
    fn is_synced(&self) -> bool {
        match &self.owner_view {
            Some(OwnershipView { ownership, .. }) if !ownership.is_local() => ownership.synced,
            _ => self.liveness.is_synced(),
        }
    }

    fn owner_revision(&self) -> Option<Revision> {
        self.owner_view.as_ref()?.ownership.revision
    }
}

/// What the task that writes the status does next.
enum NextStep {
    Write {
        store: Store,
        writes: Vec<Write>,
        cluster: Arc<Record>,
        health: Box<ClusterHealth>,
    },
    /// Sleep until woken, or until the end of a grace period.
    Wait(Option<Instant>),
    Close,
}

impl ClusterConnection {
    pub fn new(cluster: &str, synced_clusters: watch::Sender<HashSet<String>>) -> Self {
        Self {
            cluster: cluster.to_owned(),
            state: Mutex::new(State {
                registration: ClusterRegistration::default(),
                liveness: Liveness::new(Instant::now()),
                session: None,
                owner_view: None,
                closed: false,
            }),
            notify: Notify::new(),
            serving: tokio::sync::Mutex::default(),
            synced_clusters,
        }
    }

    /// Makes the task compute the status again.
    pub fn wake(&self) {
        self.notify.notify_one();
    }

    pub fn session(&self) -> Option<Arc<Session>> {
        self.state.lock().session.clone()
    }

    /// Makes `session` the cluster's only one. The previous one is ended, since its connection may
    /// be dead without the hub knowing.
    pub fn attach(&self, agents: &Agents, session: &Arc<Session>) -> Result<(), Status> {
        self.change(|state| {
            self.refresh(state, agents);
            state.registration.authorize(&session.identity)?;
            if state.closed {
                return Err(Status::unavailable(
                    "the ManagedCluster was recreated; connect again",
                ));
            }
            if session.owner_revision != state.owner_revision() {
                return Err(self.replaced_status());
            }
            if let Some(earlier) = state.session.replace(session.clone()) {
                earlier.end(self.replaced_status());
            }
            state.liveness.connect();
            state.liveness.reported.agent_version = Some(session.agent_version.clone());
            state.liveness.reported.certificate_expiry = Some(session.identity.expires);
            let newest_ca = session.ca_fingerprints.last().cloned();
            state.liveness.reported.certificate_authority = Some(newest_ca.unwrap_or_default());
            state.liveness.reported.agent_namespaces = Some(session.only_namespaces.clone());
            self.wake();
            Ok(())
        })
    }

    fn replaced_status(&self) -> Status {
        Status::aborted(format!(
            "another agent has connected as cluster {}; replicas need --leader-elect",
            self.cluster
        ))
    }

    /// Starts the grace period, unless `session` has been replaced already.
    pub fn detach(&self, session: &Session, grace: Duration) {
        self.change(|state| {
            if state
                .session
                .take_if(|current| std::ptr::eq(&**current, session))
                .is_some()
            {
                state.liveness.disconnect(Moment::now(), grace);
                self.wake();
            }
        });
    }

    /// Applies what `session` has received to the cluster's liveness, unless the session has been
    /// replaced.
    pub fn update_liveness(&self, session: &Session, update: impl FnOnce(&mut Liveness)) {
        self.update_liveness_if(session, |liveness| {
            update(liveness);
            true
        });
    }

    /// As [`Self::update_liveness`], but wakes the task only if `update` returns true.
    pub fn update_liveness_if(
        &self,
        session: &Session,
        update: impl FnOnce(&mut Liveness) -> bool,
    ) {
        self.change(|state| {
            let current = state.session.as_deref();
            if current.is_some_and(|current| std::ptr::eq(current, session))
                && update(&mut state.liveness)
            {
                self.wake();
            }
        });
    }

    /// Every change of the state goes through here, so that the set of synced clusters follows it.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let was_synced = state.is_synced();
        let outcome = change(&mut state);
        if state.is_synced() != was_synced {
            // The owner record must be written for the other replicas, even if the status stays the
            // same.
            self.wake();
            self.synced_clusters.send_modify(|clusters| {
                if was_synced {
                    clusters.remove(&self.cluster);
                } else {
                    clusters.insert(self.cluster.clone());
                }
            });
        }
        outcome
    }

    /// Reads the ManagedCluster and the stream's owner from the store, and ends a session that they
    /// do not allow any more.
    fn refresh(&self, state: &mut State, agents: &Agents) -> Option<Arc<Record>> {
        let view = agents.store().view();
        let record = view.get(CLUSTERS, "", &self.cluster).cloned();
        let replicas = agents.replicas.as_deref();
        let owner_view =
            replicas.map(|replicas| OwnershipView::read(replicas, &view, &self.cluster));
        drop(view);
        let registration = ClusterRegistration::of(record.as_deref());
        if registration != state.registration {
            if let Some(session) = state.session.take()
                && let Err(status) = registration.authorize(&session.identity)
            {
                session.end(status);
            }
            state.registration = registration;
            state.liveness = Liveness::new(Instant::now());
        }
        if let Some((replicas, owner_view)) = replicas.zip(owner_view) {
            self.follow_ownership(state, owner_view, agents, replicas);
        }
        record
    }

    /// Follows the stream's moves between replicas. Every replica does, so that whichever writes
    /// the status next knows when the grace period began.
    fn follow_ownership(
        &self,
        state: &mut State,
        owner_view: OwnershipView,
        agents: &Agents,
        replicas: &Replicas,
    ) {
        let before = state.owner_view.take().unwrap_or_default().ownership;
        let (ownership, now) = (&owner_view.ownership, Moment::now());
        if ownership.revision != before.revision || !ownership.is_local() {
            // If it is this replica that lost its lease, the session has ended already, with a
            // status that says so.
            if let Some(session) = state
                .session
                .take()
                .filter(|_| ownership.this_replica == before.this_replica)
            {
                session.end(self.replaced_status());
            }
            state
                .liveness
                .disconnect(now, agents.options.unreachable_after);
        }
        match ownership.grace_since(&before) {
            GraceChange::Continues => {}
            GraceChange::HandedOver => state.liveness.hand_over(),
            GraceChange::Reset => state.liveness = Liveness::new(now.instant),
            GraceChange::StartsNow => state.liveness = Liveness::synced_elsewhere_at(now),
            GraceChange::StartedAtLossOf(lost) => {
                state.liveness =
                    Liveness::synced_elsewhere_at(replicas.last_seen(lost).unwrap_or(now));
            }
        }
        if ownership.remote_owner() != before.remote_owner() {
            agents
                .capacities
                .set_remote_owner(&self.cluster, ownership.remote_owner());
        }
        state.owner_view = Some(owner_view);
    }

    /// The connection's task, which runs for as long as the ManagedCluster exists. It sleeps until
    /// it is woken or a grace period ends, and writes the status only if that has changed.
    pub async fn write_status(self: Arc<Self>, agents: Arc<Agents>) {
        loop {
            match self.change(|state| self.next_step(state, &agents)) {
                NextStep::Write {
                    store,
                    writes,
                    cluster,
                    health,
                } => match store.commit(writes).await {
                    Ok(_) => log_change(&cluster, &health),
                    Err(error) if error.is_conflict() => {}
                    Err(error) => {
                        tracing::warn!(cluster = self.cluster, %error, "cannot write a cluster's status");
                        sleep(RETRY_INTERVAL).await;
                    }
                },
                NextStep::Wait(Some(deadline)) => {
                    _ = timeout_at(deadline, self.notify.notified()).await
                }
                NextStep::Wait(None) => self.notify.notified().await,
                NextStep::Close => {
                    stream_owner::delete(agents.store(), &self.cluster).await;
                    if self.close(&agents) {
                        return;
                    }
                }
            }
        }
    }

    /// Computes the status, and decides what the task does about it.
    fn next_step(&self, state: &mut State, agents: &Agents) -> NextStep {
        let Some(cluster) = self.refresh(state, agents) else {
            return NextStep::Close;
        };
        let store = match &state.owner_view {
            None => agents.store(),
            Some(OwnershipView {
                ownership,
                membership: Some(membership),
                ..
            }) if ownership.writes_status() => &membership.store,
            Some(_) => return NextStep::Wait(None),
        };
        let (now, none) = (Moment::now(), ClusterStatus::default());
        let stored = StoredCluster {
            generation: cluster.meta().generation,
            accepted: state.registration.accepted,
            status: cluster.cluster_status().unwrap_or(&none),
        };
        let grace = agents.options.unreachable_after;
        let status = state.liveness.status(&stored, now, grace);
        let mut writes = Vec::new();
        if cluster.cluster_status() != Some(&status) {
            writes.push(Write::status::<Clusters>(&cluster, &status).if_unchanged(&cluster));
        }
        if let Some(owner_view) = &state.owner_view {
            owner_view.add_owner_writes(&self.cluster, state.liveness.is_synced(), &mut writes);
        }
        match writes.is_empty() {
            true => NextStep::Wait(state.liveness.deadline(now.instant, grace)),
            false => NextStep::Write {
                store: store.clone(),
                writes,
                cluster,
                health: Box::new(status.health),
            },
        }
    }

    /// Removes this connection if the cluster is still gone. It holds the lock on all connections,
    /// so a cluster that is recreated meanwhile either keeps this connection or gets a new one.
    fn close(&self, agents: &Agents) -> bool {
        let mut connections = agents.connections.lock();
        self.change(|state| {
            state.closed = self.refresh(state, agents).is_none();
            if state.closed {
                connections.remove(&self.cluster);
                state.owner_view = None;
                agents.capacities.set_remote_owner(&self.cluster, None);
            }
            state.closed
        })
    }
}

fn log_change(before: &Record, health: &ClusterHealth) {
    let cluster = before.key().name.as_str();
    if before
        .cluster_status()
        .is_some_and(|before| before.health.reason != health.reason)
    {
        tracing::info!(
            cluster,
            reason = health.reason,
            detail = health.message,
            "a cluster's state changed"
        );
    }
}
