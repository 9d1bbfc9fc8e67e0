//! The agent's durable state, stored in Secrets in its own cluster: each work, and the objects that
//! it may have written. The reconciler edits it in memory, and a committer task stores the changes.
//!
//! ```text
//! workers ──edit──▶ state ──unstored records──▶ committer ──▶ pages (Secrets)
//!    └────────────────store: wait until durable◀────┘
//! ```

mod codec;
mod pages;
mod record;
mod state;

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout, timeout_at},
};

pub use self::state::{LedgerState, ObjectOwner, contains, is_container};
use pages::{Pages, RejectedSecret};
pub use record::{
    DeleteHooks, DeletionMode, HookLog, LastWrite, ObjectEntry, PastRuns, Record, RunOutcome,
};

use crate::{
    backoff::{Backoff, Retry},
    kubernetes::{ApiError, Cluster},
};

/// Raise it with any change that an older agent would misread, and migrate on load.
pub const FORMAT_VERSION: u32 = 1;

/// Changes that nobody waits for, such as UIDs, are batched for this long before they are stored.
const BATCH_INTERVAL: Duration = Duration::from_millis(500);
/// A commit with at least this many waiters is part of a burst.
const MIN_BURST_WAITERS: usize = 4;
/// With this many waiters, the pause between commits ends early. It is over half of the 64 new,
/// edited or deleted works that the engine handles at once, so the cluster would soon be idle.
const MAX_PAUSED_WAITERS: usize = 40;
const MAX_COMMIT_PAUSE: Duration = Duration::from_millis(200);
/// How long commits must be refused before that is reported as a fault of the agent. A deleted
/// namespace is restored in less time.
const REFUSED_FAULT_THRESHOLD: Duration = Duration::from_secs(3);
/// The same for commits that get no answer.
const UNANSWERED_FAULT_THRESHOLD: Duration = Duration::from_mins(1);
/// Past this, compressing a spec would hold up the other tasks on its thread.
const LARGE_SPEC_BYTES: usize = 128 * 1024;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("cannot use the ledger's Secrets: {}", .0.without_content())]
    Cluster(ApiError),
    /// Only this work's record was refused. The others are stored.
    #[error("cannot store this work in the ledger's Secrets: {}", .0.without_content())]
    Refused(ApiError),
    #[error("the ledger's Secret {secret} changed while it was being written")]
    Conflict { secret: String },
    #[error(
        "the ledger's Secret {secret} has format {format:?} and this agent reads format {FORMAT_VERSION}; run the newer agent that wrote it"
    )]
    UnknownFormat { secret: String, format: String },
    #[error(
        "the ledger's Secret {secret} is damaged: {cause}. Restore it, or delete it and the hub will deliver its works again"
    )]
    Damaged { secret: String, cause: String },
    #[error(
        "another agent wrote the ledger's Secret {secret}; run one agent for each namespace, or use --leader-elect"
    )]
    OtherWriter { secret: String },
    #[error("the task that stores the ledger has crashed")]
    Crashed,
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self::Cluster(error)
    }
}

impl Error {
    pub fn is_transient(&self) -> bool {
        matches!(
            self,
            Self::Cluster(_) | Self::Refused(_) | Self::Conflict { .. }
        )
    }

    pub fn is_unanswered(&self) -> bool {
        matches!(self, Self::Cluster(error) if error.is_unanswered())
    }
}

/// The pause after a commit. Each commit rewrites whole pages, so back-to-back commits in a burst
/// would take much of the API server's time from the works' own objects.
fn pause_after(waiters: usize, took: Duration) -> Duration {
    if waiters < MIN_BURST_WAITERS {
        return Duration::ZERO;
    }
    (took * 5).min(MAX_COMMIT_PAUSE)
}

async fn encode(record: Option<Record>) -> Result<Option<codec::Encoded>, ApiError> {
    match record {
        Some(record) if record.spec.len() > LARGE_SPEC_BYTES => {
            let encoding = tokio::task::spawn_blocking(move || Some(codec::encode(&record)));
            // Only a runtime that is shutting down fails this.
            encoding
                .await
                .map_err(|error| ApiError::Transport(error.to_string()))
        }
        record => Ok(record.as_ref().map(codec::encode)),
    }
}

#[derive(Clone, Default)]
struct CommitProgress {
    /// Every change up to this time is durable, unless its work is in `refused`.
    stored: u64,
    refused: BTreeMap<String, RejectedSecret>,
    /// Since when a page has been refused.
    page_refused_since: Option<Instant>,
    /// Why the last attempt failed, if it did.
    error: Option<Error>,
    failing_since: Option<Instant>,
}

/// What the watch on the namespace's Secrets has shown since the last commit.
#[derive(Default)]
struct SecretEvents {
    listed: Option<BTreeSet<String>>,
    deleted: BTreeSet<String>,
}

pub struct Ledger {
    state: Mutex<LedgerState>,
    secret_events: Mutex<SecretEvents>,
    changed: Notify,
    awaited: Notify,
    missing: Notify,
    /// How many have begun to wait since the last commit began.
    waiters: AtomicUsize,
    progress: watch::Sender<CommitProgress>,
}

impl Ledger {
    /// The future that comes with the ledger stores its changes, and ends only with a fatal error.
    pub async fn open(
        cluster: Arc<dyn Cluster>,
        namespace: &str,
    ) -> Result<(Arc<Self>, impl Future<Output = ()> + use<>), Error> {
        let (pages, records) = Pages::load(cluster, namespace).await?;
        let ledger = Arc::new(Self {
            state: Mutex::new(LedgerState::from_stored(records)),
            secret_events: Mutex::default(),
            changed: Notify::new(),
            awaited: Notify::new(),
            missing: Notify::new(),
            waiters: AtomicUsize::new(0),
            progress: watch::Sender::default(),
        });
        let progress = ledger.progress.clone();
        let committer = AssertUnwindSafe(ledger.clone().run_committer(pages)).catch_unwind();
        let supervised = committer.map(move |ended| {
            if ended.is_err() {
                progress.send_modify(|progress| progress.error = Some(Error::Crashed));
            }
        });
        Ok((ledger, supervised))
    }

    pub fn read<T>(&self, read: impl FnOnce(&LedgerState) -> T) -> T {
        read(&self.state.lock())
    }

    /// The change is visible at once, and stored soon.
    pub fn edit<T>(&self, edit: impl FnOnce(&mut LedgerState) -> T) -> T {
        let mut state = self.state.lock();
        let before = state.clock;
        let result = edit(&mut state);
        if state.clock != before {
            self.changed.notify_one();
        }
        result
    }

    /// Waits until the work's record is durable as it stands now.
    pub async fn store(&self, work: &str) -> Result<(), Error> {
        let Some(changed) = self.read(|state| state.dirty.get(work).copied()) else {
            return Ok(());
        };
        self.store_until(changed).await?;
        let refusal = self.progress.borrow().refused.get(work).cloned();
        refusal.map_or(Ok(()), |refusal| Err(Error::Refused(refusal.error)))
    }

    /// Whether the cluster has refused this work's record, while the ledger as a whole works.
    pub fn is_refused(&self, work: &str) -> bool {
        let progress = self.progress.borrow();
        progress.error.is_none() && progress.refused.contains_key(work)
    }

    pub async fn store_all(&self) -> Result<(), Error> {
        self.store_until(self.read(|state| state.clock)).await
    }

    async fn store_until(&self, time: u64) -> Result<(), Error> {
        self.waiters.fetch_add(1, Relaxed);
        self.awaited.notify_one();
        let mut progress = self.progress.subscribe();
        let settled = progress
            .wait_for(|progress| progress.stored >= time || progress.error.is_some())
            .await;
        let settled = settled.expect("the ledger holds the sender");
        settled
            .error
            .clone()
            .filter(|_| settled.stored < time)
            .map_or(Ok(()), Err)
    }

    /// Why the ledger cannot be stored, once that has lasted.
    pub fn persistent_error(&self) -> Option<String> {
        let progress = self.progress.borrow();
        if let Some(since) = progress.page_refused_since
            && since.elapsed() >= REFUSED_FAULT_THRESHOLD
            && let Some(refusal) = progress.refused.values().find(|it| it.is_page)
        {
            return Some(Error::Cluster(refusal.error.clone()).to_string());
        }
        let lasted = progress.failing_since?.elapsed();
        match progress.error.as_ref()? {
            error if error.is_unanswered() => (lasted >= UNANSWERED_FAULT_THRESHOLD)
                .then(|| "the API server throttles its writes, or does not answer them".into()),
            error => (lasted >= REFUSED_FAULT_THRESHOLD).then(|| error.to_string()),
        }
    }

    /// Resolves when a commit finds a page or the namespace gone.
    pub async fn missing(&self) {
        self.missing.notified().await;
    }

    /// Schedules every record to be stored again, which restores any page or part that was deleted.
    pub fn rewrite(&self) {
        self.edit(|state| {
            let works: Vec<_> = state.records().map(|it| it.name.clone()).collect();
            works.iter().for_each(|work| state.mark_dirty(work));
        });
    }

    /// Schedules a deleted Secret to be written again, if it is part of the ledger.
    pub fn note_deleted(&self, secret: String) {
        self.secret_events.lock().deleted.insert(secret);
        self.changed.notify_one();
    }

    /// As [`Self::note_deleted`], for every Secret that is not among `secrets`.
    pub fn note_listed(&self, secrets: BTreeSet<String>) {
        *self.secret_events.lock() = SecretEvents {
            listed: Some(secrets),
            deleted: BTreeSet::new(),
        };
        self.changed.notify_one();
    }

    /// Resolves when the ledger can never be stored again.
    pub async fn failure(&self) -> Error {
        let fatal = |progress: &CommitProgress| {
            progress.error.clone().filter(|error| !error.is_transient())
        };
        let mut progress = self.progress.subscribe();
        let failed = progress
            .wait_for(|progress| fatal(progress).is_some())
            .await;
        failed
            .ok()
            .and_then(|progress| fatal(&progress))
            .expect("the ledger holds the sender")
    }

    async fn run_committer(self: Arc<Self>, mut pages: Pages) {
        let mut backoff = Backoff::up_to(Duration::from_secs(5));
        let mut refusals = Retry::default();
        loop {
            let (began, waiters) = (Instant::now(), self.waiters.swap(0, Relaxed));
            let committed = self.commit(&mut pages, &mut refusals).await;
            let is_missing = match &committed {
                Err(Error::Conflict { .. }) => pages.works_without_a_secret().next().is_some(),
                Err(Error::Cluster(error)) => error.is_not_found(),
                _ => false,
            };
            if is_missing {
                self.missing.notify_one();
            }
            match committed {
                Ok(()) => {
                    backoff.reset();
                    let took = began.elapsed();
                    let resume_at = Instant::now() + pause_after(waiters, took);
                    // A failure is harmless, since the next commit tries again.
                    if let Err(error) = pages.delete_unused().await {
                        tracing::debug!(%error, "unused ledger Secrets remain");
                        self.changed.notify_one();
                        sleep(BATCH_INTERVAL).await;
                    }
                    match refusals.at {
                        Some(due) => drop(timeout_at(due, self.changed.notified()).await),
                        None => self.changed.notified().await,
                    }
                    let _ = timeout(BATCH_INTERVAL, self.awaited.notified()).await;
                    // Skip the timer if no pause is due. It rounds up to the next millisecond,
                    // which would delay a single work.
                    if Instant::now() < resume_at {
                        let _ = timeout_at(resume_at, self.enough_waiters(took)).await;
                    }
                }
                // The page has been read again, so the next attempt should succeed. Waiters need
                // not see this error.
                Err(Error::Conflict { .. }) => sleep(backoff.next_delay()).await,
                Err(error) => {
                    let previous = self.progress.borrow().error.is_some();
                    self.progress.send_modify(|progress| {
                        progress.error = Some(error.clone());
                        progress.failing_since.get_or_insert(began);
                    });
                    if !error.is_transient() {
                        return;
                    }
                    if !previous {
                        tracing::warn!(%error, "cannot store the ledger; trying again");
                    }
                    sleep(backoff.next_delay()).await;
                }
            }
        }
    }

    /// Resolves when so many workers wait for the ledger that the cluster would soon be idle, or when
    /// none has come for `patience`, as at the end of a burst.
    async fn enough_waiters(&self, patience: Duration) {
        while self.waiters.load(Relaxed) < MAX_PAUSED_WAITERS
            && timeout(patience, self.awaited.notified()).await.is_ok()
        {}
    }

    /// `refusals` says when to retry the refused works. Until then they are left out, so that they
    /// do not slow the others.
    async fn commit(&self, pages: &mut Pages, refusals: &mut Retry) -> Result<(), Error> {
        let SecretEvents { listed, deleted } = std::mem::take(&mut *self.secret_events.lock());
        let is_gone = |secret: &str| {
            deleted.contains(secret) || listed.as_ref().is_some_and(|all| !all.contains(secret))
        };
        let CommitProgress {
            stored,
            mut refused,
            page_refused_since,
            ..
        } = self.progress.borrow().clone();
        let is_retry = refusals.is_due();
        let (time, records) = {
            let mut state = self.state.lock();
            for work in pages
                .works_without_a_secret()
                .chain(pages.works_in(is_gone))
            {
                state.mark_dirty(work);
            }
            refused.retain(|work, _| {
                !is_retry && state.dirty.get(work).is_some_and(|at| *at <= stored)
            });
            let due = state.dirty.keys();
            let due = due.filter(|work| !refused.contains_key(*work));
            let record = |work: &String| (work.clone(), state.record(work).cloned());
            (state.clock, due.map(record).collect::<Vec<_>>())
        };
        // Each is encoded only when the last one's parts are stored, so that one is in memory at a time.
        let changes = stream::iter(records)
            .then(|(work, record)| async { Ok((work, encode(record).await?)) });
        refused.extend(pages.write(changes).await?);
        if refused.is_empty() {
            refusals.clear();
        } else if is_retry {
            refusals.fail(Retry::MAX_DELAY);
        }
        self.state
            .lock()
            .dirty
            .retain(|work, changed| *changed > time || refused.contains_key(work));
        let lacks_page = refused.values().any(|refusal| refusal.is_page);
        self.progress.send_replace(CommitProgress {
            stored: time,
            page_refused_since: lacks_page.then(|| page_refused_since.unwrap_or_else(Instant::now)),
            refused,
            error: None,
            failing_since: None,
        });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_burst_is_slowed_and_never_for_long() {
        for (waiters, took, rest) in [(0, 30, 0), (3, 30, 0), (4, 30, 150), (64, 35_000, 200)] {
            let [took, rest] = [took, rest].map(Duration::from_millis);
            assert_eq!(pause_after(waiters, took), rest, "{waiters} waiters");
        }
    }
}
