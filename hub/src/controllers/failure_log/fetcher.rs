//! Fetches the log of a failure in the background, before the failure is stored and its pod removed.
//! The rollout and queue controllers call it, and only that replica set or job waits meanwhile.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc, thread};

use futures::FutureExt;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use super::FailureLog;
use crate::{
    agents::Agents,
    controllers::runtime::{NamespacedName, Triggers, trigger_on},
    store::Record,
};

/// A set or a job, and its log or the panic that ended the fetch.
type Fetched = (NamespacedName, thread::Result<FailureLog>);

pub struct LogFetcher {
    agents: Arc<Agents>,
    /// Aborts the fetches when it is dropped.
    tasks: JoinSet<()>,
    /// By owner. `None` while it is being fetched.
    logs: BTreeMap<NamespacedName, Option<FailureLog>>,
    sender: mpsc::UnboundedSender<Fetched>,
    receiver: mpsc::UnboundedReceiver<Fetched>,
    arrived: watch::Sender<()>,
}

impl LogFetcher {
    pub fn new(agents: &Arc<Agents>) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        Self {
            agents: agents.clone(),
            tasks: JoinSet::new(),
            logs: BTreeMap::new(),
            sender,
            receiver,
            arrived: watch::Sender::new(()),
        }
    }

    /// Does nothing while the owner has a fetch under way.
    pub fn fetch(
        &mut self,
        owner: &NamespacedName,
        work: &Arc<Record>,
        revision: u64,
        reason: &str,
    ) {
        if self.logs.insert(owner.clone(), None).is_some() {
            return;
        }
        let (owner, work, reason) = (owner.clone(), work.clone(), reason.to_owned());
        let (agents, sender) = (self.agents.clone(), self.sender.clone());
        let arrived = self.arrived.clone();
        self.tasks.spawn(async move {
            let log = FailureLog::fetch(&agents, &work, revision, &reason);
            let log = AssertUnwindSafe(log).catch_unwind().await;
            sender.send((owner, log)).ok();
            arrived.send_replace(());
        });
    }

    /// Yields when [`Self::receive`] has something.
    pub fn triggers(&self) -> Triggers {
        trigger_on(self.arrived.subscribe())
    }

    /// Returns the owners whose log has arrived since the last call.
    pub fn receive(&mut self) -> Vec<NamespacedName> {
        while self.tasks.try_join_next().is_some() {}
        let mut owners = Vec::new();
        while let Ok((owner, log)) = self.receiver.try_recv() {
            // Pass a panic on, or the owner would wait for ever.
            let log = log.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            self.logs.insert(owner.clone(), Some(log));
            owners.push(owner);
        }
        owners
    }

    /// The log that has been received for an owner.
    pub fn take(&mut self, owner: &NamespacedName) -> Option<FailureLog> {
        self.logs.get(owner)?.as_ref()?;
        self.logs.remove(owner)?
    }
}
