//! One cluster's place at the hub: its current stream, and the writer of its status.

use std::{collections::HashSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use roadstead_model::cluster::ClusterStatus;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout_at},
};
use tonic::Status;

use super::{
    Agents,
    contact::{Contact, Moment, Stored},
    join::Admission,
    session::Session,
};
use crate::{
    kinds::Clusters,
    store::{CLUSTERS, Record, Store, Write},
};

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Seat {
    cluster: String,
    /// Taken before the store's view, never after.
    state: Mutex<State>,
    woken: Notify,
    in_step: watch::Sender<HashSet<String>>,
}

struct State {
    /// What `contact` was gathered under.
    admission: Admission,
    contact: Contact,
    session: Option<Arc<Session>>,
    /// The cluster is gone, and this seat with it.
    retired: bool,
}

impl Seat {
    pub fn new(cluster: &str, in_step: watch::Sender<HashSet<String>>) -> Self {
        Self {
            cluster: cluster.to_owned(),
            state: Mutex::new(State {
                admission: Admission::default(),
                contact: Contact::new(Instant::now()),
                session: None,
                retired: false,
            }),
            woken: Notify::new(),
            in_step,
        }
    }

    /// Has the status looked at again.
    pub fn wake(&self) {
        self.woken.notify_one();
    }

    pub fn session(&self) -> Option<Arc<Session>> {
        self.state.lock().session.clone()
    }

    /// Makes `session` the cluster's only one. The one before may be half-open.
    pub fn attach(&self, store: &Store, session: &Arc<Session>) -> Result<(), Status> {
        self.change(|state| {
            self.review(state, store);
            state.admission.check(&session.identity)?;
            if state.retired {
                return Err(Status::unavailable("the cluster was just made anew"));
            }
            if let Some(earlier) = state.session.replace(session.clone()) {
                earlier.end(Status::aborted(format!(
                    "another agent has connected as cluster {}; replicas need --leader-elect",
                    self.cluster
                )));
            }
            state.contact.connect();
            state.contact.facts.agent_version = Some(session.agent_version.clone());
            state.contact.facts.certificate_expiry = Some(session.identity.expires);
            self.wake();
            Ok(())
        })
    }

    pub fn detach(&self, session: &Session, grace: Duration) {
        self.change(|state| {
            if state
                .session
                .take_if(|current| std::ptr::eq(&**current, session))
                .is_some()
            {
                state.contact.disconnect(Moment::now(), grace);
                self.wake();
            }
        });
    }

    /// Notes what `session` heard, unless it has been replaced.
    pub fn note(&self, session: &Session, news: impl FnOnce(&mut Contact)) {
        self.note_if(session, |contact| {
            news(contact);
            true
        });
    }

    /// As [`Self::note`], where `news` says whether the status may change.
    pub fn note_if(&self, session: &Session, news: impl FnOnce(&mut Contact) -> bool) {
        self.change(|state| {
            let current = state.session.as_deref();
            if current.is_some_and(|current| std::ptr::eq(current, session))
                && news(&mut state.contact)
            {
                self.wake();
            }
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let was_in_step = state.contact.is_in_step();
        let outcome = change(&mut state);
        if state.contact.is_in_step() != was_in_step {
            self.in_step.send_modify(|clusters| {
                if was_in_step {
                    clusters.remove(&self.cluster);
                } else {
                    clusters.insert(self.cluster.clone());
                }
            });
        }
        outcome
    }

    /// Reads the ManagedCluster, and ends a stream that it no longer admits.
    fn review(&self, state: &mut State, store: &Store) -> Option<Arc<Record>> {
        let record = store.view().get(CLUSTERS, "", &self.cluster).cloned();
        let admission = Admission::of(record.as_deref());
        if admission != state.admission {
            if let Some(session) = state.session.take()
                && let Err(refusal) = admission.check(&session.identity)
            {
                session.end(refusal);
            }
            state.admission = admission;
            state.contact = Contact::new(Instant::now());
        }
        record
    }

    /// Runs for as long as the ManagedCluster exists. It sleeps until something is heard or a
    /// grace period ends, and writes only a status that differs.
    pub async fn keep_status(self: Arc<Self>, agents: Arc<Agents>) {
        let grace = agents.options.unreachable_after;
        loop {
            let Some((record, status, deadline)) = self.assess(agents.store(), grace) else {
                if self.retire(&agents) {
                    return;
                }
                continue;
            };
            if record.cluster_status() != Some(&status) {
                let write = Write::status::<Clusters>(&record, &status).if_unchanged(&record);
                match agents.store().commit(vec![write]).await {
                    Ok(_) => log_change(&record, &status),
                    Err(error) if error.is_conflict() => {}
                    Err(error) => {
                        tracing::warn!(cluster = self.cluster, %error, "cannot write a status");
                        sleep(PAUSE_AFTER_FAILURE).await;
                    }
                }
                continue;
            }
            drop((record, status));
            match deadline {
                Some(deadline) => _ = timeout_at(deadline, self.woken.notified()).await,
                None => self.woken.notified().await,
            }
        }
    }

    fn assess(
        &self,
        store: &Store,
        grace: Duration,
    ) -> Option<(Arc<Record>, ClusterStatus, Option<Instant>)> {
        self.change(|state| {
            let record = self.review(state, store)?;
            let (now, none) = (Moment::now(), ClusterStatus::default());
            let stored = Stored {
                generation: record.meta().generation,
                accepted: state.admission.accepted,
                status: record.cluster_status().unwrap_or(&none),
            };
            let status = state.contact.status(&stored, now, grace);
            Some((record, status, state.contact.deadline(now.instant, grace)))
        })
    }

    /// Under the lock on all seats, so that a cluster made anew either keeps this one or gets another.
    fn retire(&self, agents: &Agents) -> bool {
        let mut seats = agents.seats.lock();
        self.change(|state| {
            state.retired = self.review(state, agents.store()).is_none();
            if state.retired {
                seats.remove(&self.cluster);
            }
            state.retired
        })
    }
}

fn log_change(before: &Record, after: &ClusterStatus) {
    let (cluster, health) = (&before.key().name, &after.health);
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
