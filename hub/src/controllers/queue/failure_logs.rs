//! Keeps the last log lines of a job that has failed. `observe` asks here before it tells the planner
//! of a failure, since the planner may then remove the pods.

use std::{collections::HashMap, sync::Arc};

use roadstead_model::{
    api::batch::JobState,
    planners::queue::{Id, Job, WorkView},
};

use crate::{
    agents::Agents,
    controllers::{
        failure_log::{FailureLog, LogFetcher},
        runtime::{NamespacedName, Triggers},
    },
    store::Record,
};

pub struct FailureLogs {
    fetcher: LogFetcher,
    /// The jobs whose logs are being fetched, and those whose logs have yet to be stored.
    logs: HashMap<Id, Option<FailureLog>>,
}

impl FailureLogs {
    pub fn new(agents: &Arc<Agents>) -> Self {
        Self {
            fetcher: LogFetcher::new(agents),
            logs: HashMap::new(),
        }
    }

    pub fn triggers(&self) -> Triggers {
        self.fetcher.triggers()
    }

    /// Returns the jobs whose log has arrived.
    pub fn receive(&mut self) -> Vec<Id> {
        let arrived = self.fetcher.receive().into_iter().map(|name| {
            let id = Arc::new((name.namespace.to_string(), name.name.to_string()));
            let log = self.fetcher.take(&name);
            self.logs.entry(id.clone()).and_modify(|it| *it = log);
            id
        });
        arrived.collect()
    }

    /// Takes a new failure out of `view` until its log has been fetched.
    pub fn delay_failure(
        &mut self,
        id: &Id,
        job: &Job,
        wrapper: &Record,
        work: &Arc<Record>,
        view: &mut WorkView,
    ) {
        let attempt = u64::from(job.status.attempts);
        let Some(report) = view
            .report
            .as_ref()
            .filter(|it| it.state == JobState::Failed)
        else {
            return;
        };
        let is_this_attempts = |log: &FailureLog| log.revision == attempt;
        if job.status.stage.is_final()
            || self.fetched(id).is_some_and(is_this_attempts)
            || FailureLog::kept_in(wrapper)
                .as_ref()
                .is_some_and(is_this_attempts)
        {
            return;
        }
        self.logs.insert(id.clone(), None);
        (self.fetcher).fetch(
            &NamespacedName::new(&id.0, &id.1),
            work,
            attempt,
            &report.cause.reason,
        );
        view.report = None;
    }

    pub fn fetched(&self, id: &Id) -> Option<&FailureLog> {
        self.logs.get(id)?.as_ref()
    }

    /// For a log that has been stored, or whose job is gone.
    pub fn forget(&mut self, id: &Id) {
        self.logs.remove(id);
    }
}
