//! Reclaims a held or unclaimed work, which is one that the hub and a cluster disagree about. The
//! cluster's agent must be connected to this replica.

use std::{sync::Arc, time::Duration};

use roadstead_model::{
    api::{
        agent::{Delivery, WorkRemoval},
        cluster::{Reclaim, ReclaimAction},
    },
    kubernetes::meta::Labels,
};
use roadstead_proto::agent::hub_message::Message as Down;
use tonic::Status;

use crate::{
    agents::{
        Agents,
        session::{CompactHeader, Session},
        sync::{
            action::HubWork,
            compatibility::{PendingChange, data_loss_risk},
            report,
        },
    },
    kinds::restored,
    registry::Error,
    store::{HELD, RESTORED, Record, WORKS, Write, retry_on_conflict},
};

const RECLAIM_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn run(agents: &Agents, cluster: &str, request: Reclaim) -> Result<(), Error> {
    let session = agents.session(cluster).ok_or_else(|| {
        Error::Unavailable(format!(
            "cluster {cluster} is not connected, and reclaiming needs its agent"
        ))
    })?;
    let work = DisputedWork {
        agents,
        session: &session,
        name: &request.work,
    };
    let is_conflict = |error: &Error| matches!(error, Error::Store(error) if error.is_conflict());
    let resolved = retry_on_conflict(is_conflict, || work.resolve(request.action));
    let late = |_| {
        Error::Unavailable(format!(
            "the agent of cluster {cluster} did not answer within {RECLAIM_TIMEOUT:?}"
        ))
    };
    tokio::time::timeout(RECLAIM_TIMEOUT, resolved)
        .await
        .map_err(late)??;
    tracing::info!(cluster, work = request.work, action = ?request.action, "reclaimed a work");
    Ok(())
}

/// The work that is being reclaimed.
struct DisputedWork<'a> {
    agents: &'a Agents,
    session: &'a Session,
    name: &'a str,
}

impl DisputedWork<'_> {
    async fn resolve(&self, action: ReclaimAction) -> Result<(), Error> {
        let (name, cluster) = (self.name, self.session.cluster());
        let ours = self
            .agents
            .store()
            .view()
            .get(WORKS, cluster, name)
            .cloned();
        let theirs = self.session.on_agent(name);
        let held = ours.as_ref().filter(|work| work.private(HELD).is_some());
        let is_unclaimed = theirs.is_some() && ours.as_deref().and_then(HubWork::of).is_none();
        if held.is_none() && !is_unclaimed {
            return Err(Error::Conflict(format!(
                "cluster {cluster} has no unclaimed or held work named {name:?}"
            )));
        }
        match (action, held) {
            (ReclaimAction::Take, Some(work)) if theirs.is_none() => {
                self.commit_and_halt_set(Write::remove(work), &work.meta().labels)
                    .await
            }
            (ReclaimAction::Take, _) => self.take(ours.as_ref()).await,
            (ReclaimAction::Overrule, Some(work)) => {
                let write = overrule(work, theirs.as_ref());
                self.commit(report::clear_verdicts(self.session.store(), work, write).await?)
                    .await
            }
            (ReclaimAction::Overrule, None) => self.remove(theirs, false).await,
            (ReclaimAction::Release, held) => {
                // The agent goes first. If the hub stops in between, the work is still held and the
                // request can be repeated.
                self.remove(theirs, true).await?;
                match held {
                    Some(work) => {
                        self.commit_and_halt_set(Write::remove(work), &work.meta().labels)
                            .await
                    }
                    None => Ok(()),
                }
            }
        }
    }

    /// Replaces the hub's copy, if there is one, with the agent's.
    async fn take(&self, ours: Option<&Arc<Record>>) -> Result<(), Error> {
        let (name, cluster) = (self.name, self.session.cluster());
        let fetched = self.session.fetch(name).await.map_err(unavailable)?;
        let fetched = fetched.ok_or_else(|| {
            Error::Conflict(format!(
                "cluster {cluster} has removed work {name:?} or is removing it, so there is nothing to take"
            ))
        })?;
        let delivery = Delivery::try_from(fetched)
            .ok()
            .filter(|work| work.header.version.name == name);
        let delivery = delivery.ok_or_else(|| {
            Error::BadRequest("the agent's copy of the work is unreadable".into())
        })?;
        let write = self
            .agents
            .registry
            .prepare_takeover(ours, cluster, &delivery)
            .await?;
        let write = write.clear_private(RESTORED);
        self.commit_and_halt_set(write, &delivery.header.labels)
            .await?;
        // The agent's reports on this work were dropped until this commit. A delivery of the work
        // that it already has makes it repeat the last one. If the stream has closed, the next one
        // starts with every report anyway.
        _ = self.session.send(Down::Delivery(delivery.into())).await;
        Ok(())
    }

    /// Returns once the agent has received the removal. Carrying it out may take long.
    async fn remove(&self, theirs: Option<CompactHeader>, release: bool) -> Result<(), Error> {
        let Some(theirs) = theirs else {
            return Ok(());
        };
        let deletion = PendingChange {
            work: self.name,
            spec_json: None,
            is_deletion: true,
        };
        if !release
            && let Some(why) = data_loss_risk(self.session, deletion)
                .await
                .map_err(unavailable)?
        {
            return Err(Error::Conflict(why));
        }
        let removal = WorkRemoval {
            name: self.name.to_owned(),
            uid: theirs.uid.to_string(),
            release,
            delete_data: false,
            latest: None,
        };
        self.session
            .send(Down::Removal(removal.into()))
            .await
            .map_err(unavailable)?;
        // This waits until the agent has read the removal, since it handles messages in order. No
        // work has an empty name.
        self.session.fetch("").await.map(drop).map_err(unavailable)
    }

    /// Also halts the work's replica set, in the same commit. Otherwise the set would write its
    /// template over the version that has just been chosen.
    async fn commit_and_halt_set(&self, write: Write, labels: &Labels) -> Result<(), Error> {
        let store = self.session.store();
        let set = restored::set_of(&store.view(), labels);
        let mut writes = vec![write];
        if let Some(set) = set {
            writes.push(restored::halt(store, &set).await?);
        }
        Ok(store.commit(writes).await.map(drop)?)
    }

    async fn commit(&self, write: Write) -> Result<(), Error> {
        Ok(self.session.store().commit(vec![write]).await.map(drop)?)
    }
}

/// Makes the hub's copy newer than the agent's. The ordinary sync then delivers it, even if the hub
/// crashes first.
fn overrule(work: &Record, theirs: Option<&CompactHeader>) -> Write {
    let write = Write::metadata(work, |meta| match theirs {
        Some(theirs) if *theirs.uid == meta.uid => {
            meta.generation = meta.generation.max(theirs.generation + 1);
        }
        Some(other) => meta.creation_timestamp = meta.creation_timestamp.max(Some(other.created)),
        None => {}
    });
    write.clear_private(HELD).clear_private(RESTORED)
}

fn unavailable(status: Status) -> Error {
    Error::Unavailable(status.message().to_owned())
}
