//! The direction of a `Sync` stream from the hub to the agent: works, removals, health probes and
//! capacity watches.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
};

use futures::future::try_join_all;
use roadstead_model::{
    api::{
        agent::{Delivery, WorkRemoval},
        capability,
        cluster::UnclaimedWork,
        work::WorkStatus,
    },
    canonical,
};
use roadstead_proto::agent::{self as wire, hub_message::Message as Down};
use roadstead_telemetry::traces::{Span, SpanKind};
use tonic::Status;

use super::{
    action::{HubWork, SyncAction, decide},
    cluster_report, compatibility, report,
};
use crate::{
    agents::{
        Agents,
        connection::ClusterConnection,
        registration::ClusterRegistration,
        session::{CompactHeader, Session},
    },
    kinds::{HealthProbes, Kind, Works},
    store::{
        self, CLUSTERS, DELETE_DATA, HELD, RESTORED, Record, Store, WORKS, Write, retry_on_conflict,
    },
};

/// How many works are read from one view, and have their writes committed together.
const MAX_BATCH_WORKS: usize = 256;
/// Keeps the ManagedCluster small. As the listed works are reclaimed, the next ones appear.
const MAX_UNCLAIMED_SHOWN: usize = 1000;

pub struct Outbound<'a> {
    agents: &'a Agents,
    connection: &'a ClusterConnection,
    session: &'a Session,
    unclaimed: BTreeMap<String, UnclaimedWork>,
    /// True until a restarted agent has been sent the statuses that it reported before.
    ledger_may_be_behind: bool,
}

impl<'a> Outbound<'a> {
    pub fn new(
        agents: &'a Agents,
        connection: &'a ClusterConnection,
        session: &'a Session,
    ) -> Self {
        Self {
            agents,
            connection,
            session,
            unclaimed: BTreeMap::new(),
            ledger_may_be_behind: session.restarted,
        }
    }

    /// Sends the difference from the agent's inventory, and then each change until the stream ends.
    pub async fn run(mut self) -> Result<Infallible, Status> {
        let interval = self.agents.options.heartbeat_interval();
        let idle_timeout = self.agents.agent_idle_timeout().unwrap_or_default();
        let welcome = wire::Welcome {
            protocol_version: wire::PROTOCOL_VERSION,
            hub_version: env!("CARGO_PKG_VERSION").into(),
            heartbeat_millis: interval.as_millis().try_into().unwrap_or(u32::MAX),
            probes: Some(self.probes()),
            kept_data_json: cluster_report::stored_kept_data(self.session),
            stored_reports: report::stored_fingerprints(self.store(), self.session.cluster()),
            patience_millis: idle_timeout.as_millis().try_into().unwrap_or(u32::MAX),
        };
        self.session.send(Down::Welcome(welcome)).await?;
        if self.agents.capacities.restart_watch(self.session.cluster()) {
            self.session.mark_dirty(|dirty| dirty.capacity_watch = true);
        }
        self.reconcile(self.all_works()).await?;
        self.ledger_may_be_behind = false;
        self.publish_unclaimed();
        self.session.send(Down::CaughtUp(wire::CaughtUp {})).await?;
        self.connection.update_liveness(self.session, |liveness| {
            liveness.advance(|progress| progress.hub_caught_up = true);
        });
        loop {
            let dirty = self.session.next_dirty().await;
            if dirty.probes {
                self.session.send(Down::Probes(self.probes())).await?;
            }
            if dirty.renewal {
                self.session.send(Down::RenewNow(wire::RenewNow {})).await?;
            }
            for name in dirty.missing_reports {
                let request = Down::ResendReport(wire::ResendReport { name });
                self.session.send(request).await?;
            }
            if dirty.capacity_watch {
                let request = self.agents.capacities.watch_of(self.session.cluster());
                self.session
                    .send(Down::WatchCapacity(request.into()))
                    .await?;
            }
            let works = if dirty.all_works {
                self.all_works()
            } else {
                dirty.works
            };
            if self.reconcile(works).await? {
                self.publish_unclaimed();
            }
        }
    }

    fn store(&self) -> &Store {
        self.session.store()
    }

    fn probes(&self) -> wire::Probes {
        let records: Vec<_> = self
            .store()
            .view()
            .all(HealthProbes::RESOURCE)
            .cloned()
            .collect();
        let spec_json = records
            .iter()
            .map(|probe| match probe.read_spec::<HealthProbes>() {
                Ok(spec) => canonical::to_value(&spec).to_string(),
                // A newer replica wrote it, and would send it too. Leaving it out would make the
                // agent judge the kind by other rules, and perhaps call a broken object healthy.
                Err(error) => {
                    tracing::warn!(%error, "sending a HealthProbe to an agent as it is stored");
                    probe.desired.cached_spec.to_string()
                }
            });
        wire::Probes {
            spec_json: spec_json.collect(),
        }
    }

    /// The names of the works that the hub or the agent has, or that were last listed as unclaimed.
    fn all_works(&self) -> BTreeSet<String> {
        let mut names: BTreeSet<_> = self
            .session
            .inventory
            .lock()
            .keys()
            .map(ToString::to_string)
            .collect();
        names.extend(self.unclaimed.keys().cloned());
        let view = self.store().view();
        let known = view.in_namespace(WORKS, self.session.cluster());
        names.extend(known.map(|work| work.key().name.to_string()));
        names
    }

    fn publish_unclaimed(&self) {
        let shown = self
            .unclaimed
            .values()
            .take(MAX_UNCLAIMED_SHOWN)
            .cloned()
            .collect();
        self.connection.update_liveness(self.session, |liveness| {
            liveness.reported.unclaimed = Some(shown)
        });
    }

    /// Returns whether the unclaimed works changed.
    async fn reconcile(&mut self, names: BTreeSet<String>) -> Result<bool, Status> {
        let mut unclaimed_changed = false;
        // Removals go last. An agent that has lost its ledger then knows which objects the
        // remaining works share, and keeps them.
        let mut names = Vec::from_iter(names);
        {
            let (view, cluster) = (self.store().view(), self.session.cluster());
            names.sort_by_cached_key(|name| {
                let work = view.get(WORKS, cluster, name);
                work.is_some_and(|work| work.meta().deletion_timestamp.is_some())
            });
        }
        for names in names.chunks(MAX_BATCH_WORKS) {
            let mut actions = Vec::new();
            for (name, work) in names.iter().zip(self.read(names)?) {
                let on_agent = self.session.on_agent(name);
                let action = decide(
                    work.as_deref().and_then(HubWork::of).as_ref(),
                    on_agent.as_ref(),
                );
                unclaimed_changed |= self
                    .track_unclaimed(name, on_agent.filter(|_| action == SyncAction::Unclaimed));
                let work = work.filter(|work| !self.is_in_step(work, &action));
                actions.extend(work.map(|work| (work, action)));
            }
            let committed = try_join_all(
                actions
                    .iter()
                    .map(|(work, action)| self.commit_before_send(work, action)),
            );
            for ((work, action), is_committed) in actions.iter().zip(committed.await?) {
                if is_committed {
                    self.send(work, action).await?;
                }
            }
        }
        Ok(unclaimed_changed)
    }

    /// Whether there is nothing to commit or send, as for most works of an agent that reconnects.
    fn is_in_step(&self, work: &Record, action: &SyncAction) -> bool {
        *action == SyncAction::Nothing
            && work.private(RESTORED).is_none()
            && !self.needs_last_status(work)
    }

    fn needs_last_status(&self, work: &Record) -> bool {
        work.work_summary().is_some_and(|it| it.has_recovery_facts)
            && self.may_have_forgotten(work)
            && HubWork::of(work).is_some_and(|it| !it.held)
    }

    /// Reads the registration and the works from one view, so that an agent gets nothing that was
    /// written after it was revoked.
    fn read(&self, names: &[String]) -> Result<Vec<Option<Arc<Record>>>, Status> {
        let (view, cluster) = (self.store().view(), self.session.cluster());
        let registration =
            ClusterRegistration::of(view.get(CLUSTERS, "", cluster).map(AsRef::as_ref));
        registration.authorize(&self.session.identity)?;
        Ok(names
            .iter()
            .map(|name| view.get(WORKS, cluster, name).cloned())
            .collect())
    }

    /// Updates the list of unclaimed works. Returns whether it may have changed.
    fn track_unclaimed(&mut self, name: &str, unclaimed: Option<CompactHeader>) -> bool {
        let Some(header) = unclaimed else {
            return self.unclaimed.remove(name).is_some();
        };
        let work = UnclaimedWork {
            name: name.to_owned(),
            uid: header.uid.to_string(),
            generation: header.generation,
        };
        self.unclaimed.insert(name.to_owned(), work);
        true
    }

    /// Commits what must be stored before the action is sent. Returns false if the work has changed
    /// meanwhile, and the action does not apply.
    async fn commit_before_send(&self, work: &Record, action: &SyncAction) -> Result<bool, Status> {
        let write = match action {
            SyncAction::Hold(why) => {
                tracing::warn!("holding {}: {why}", work.key());
                Write::touch(work).set_private(HELD, why)
            }
            SyncAction::Drop => {
                let key = work.key();
                tracing::warn!("dropping {key}: its job may have run after the backup");
                Write::remove(work)
            }
            SyncAction::Create if report::has_agent_report(work) => {
                let cleared = report::clear_verdicts(self.store(), work, Write::touch(work)).await;
                match self.unless_outdated(work, cleared)? {
                    Some(write) => write,
                    None => return Ok(false),
                }
            }
            _ if work.private(RESTORED).is_some() => Write::touch(work),
            _ => return Ok(true),
        };
        let write = write.clear_private(RESTORED).if_unchanged(work);
        let committed = self.store().commit(vec![write]).await;
        Ok(self.unless_outdated(work, committed)?.is_some())
    }

    fn agent_has(&self, work: &Record) -> bool {
        let on_agent = self.session.on_agent(&work.key().name);
        on_agent.is_some_and(|header| *header.uid == work.meta().uid)
    }

    /// Whether the agent may know less about the work than it has reported.
    fn may_have_forgotten(&self, work: &Record) -> bool {
        self.session.has_capability(capability::RECOVERY)
            && (self.ledger_may_be_behind || !self.agent_has(work))
    }

    /// The stored status, if the agent needs it to rebuild its ledger entry.
    async fn last_status(&self, work: &Record) -> Result<Option<Box<WorkStatus>>, Status> {
        if work.work_summary().is_none() || !self.may_have_forgotten(work) {
            return Ok(None);
        }
        let status = retry_on_conflict(store::Error::is_conflict, || async {
            let now = self.store().view().at(work.key()).cloned();
            match now.filter(|now| now.meta().uid == work.meta().uid) {
                Some(now) => self.store().status::<Works>(&now).await.map(Some),
                None => Ok(None),
            }
        });
        Ok(status.await?.map(Box::new))
    }

    /// Turns a conflict with a later change of the work into `None`, and marks the work dirty.
    fn unless_outdated<T>(
        &self,
        work: &Record,
        outcome: Result<T, store::Error>,
    ) -> Result<Option<T>, Status> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(error)
                if error.is_conflict()
                    && self
                        .store()
                        .view()
                        .at(work.key())
                        .is_none_or(|now| now.revision != work.revision) =>
            {
                self.session.mark_work_dirty(&work.key().name);
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }

    async fn send(&self, work: &Record, action: &SyncAction) -> Result<(), Status> {
        let removal = |latest| WorkRemoval {
            name: work.key().name.to_string(),
            uid: work.meta().uid.to_string(),
            release: false,
            delete_data: work.private(DELETE_DATA).is_some(),
            latest,
        };
        // Declared here so that the span lasts until the message is queued.
        let mut span;
        let action = match action {
            // The spec is unchanged. It is sent only because a delivery carries the last status.
            SyncAction::Nothing if self.needs_last_status(work) => &SyncAction::Update,
            SyncAction::Remove { .. }
                if !self.agent_has(work) && !self.may_have_forgotten(work) =>
            {
                &SyncAction::Remove { with_spec: false }
            }
            action => action,
        };
        let message = match action {
            SyncAction::Nothing
            | SyncAction::Hold(_)
            | SyncAction::Drop
            | SyncAction::Unclaimed => None,
            SyncAction::Create | SyncAction::Update => {
                span = Span::follow("deliver", SpanKind::Producer, work.traceparent());
                span.set("roadstead.cluster", self.session.cluster());
                span.set("roadstead.work", &work.key().name);
                let delivery = self.prepare_delivery(work).await?;
                delivery.map(|delivery| {
                    Down::Delivery(wire::Delivery {
                        traceparent: span.traceparent().unwrap_or_default(),
                        ..delivery.into()
                    })
                })
            }
            SyncAction::Remove { with_spec: false } => {
                let is_withheld = self.withhold(work, None).await?;
                (!is_withheld).then(|| Down::Removal(removal(None).into()))
            }
            SyncAction::Remove { with_spec: true } => {
                let delivery = self.prepare_delivery(work).await?;
                delivery.map(|latest| Down::Removal(removal(Some(latest)).into()))
            }
        };
        match message {
            Some(message) => self.session.send(message).await,
            None => Ok(()),
        }
    }

    /// Builds the delivery, and adds the work to the agent's inventory. `None` if the work has
    /// changed meanwhile, or is withheld.
    async fn prepare_delivery(&self, work: &Record) -> Result<Option<Delivery>, Status> {
        let Some(spec_json) = self.unless_outdated(work, self.store().spec_json(work).await)?
        else {
            return Ok(None);
        };
        let header = work.work_header();
        if self.withhold(work, Some(&spec_json)).await? {
            return Ok(None);
        }
        let last_status = self.last_status(work).await?;
        let name = work.key().name.clone();
        self.session.inventory.lock().insert(name, work.into());
        Ok(Some(Delivery {
            header,
            spec_json,
            last_status,
        }))
    }

    /// Returns whether the agent is too old for this spec or for the work's removal. If so, the
    /// reason is stored as the work's status.
    async fn withhold(&self, work: &Record, spec_json: Option<&str>) -> Result<bool, Status> {
        let Some(why) = compatibility::reason_to_withhold(self.session, work, spec_json).await?
        else {
            return Ok(false);
        };
        let report = report::lacks_capability(work.work_header().version, why);
        report::store(self.store(), self.session.cluster(), &report).await?;
        Ok(true)
    }
}
