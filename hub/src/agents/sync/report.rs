//! Stores an agent's report as a work's status, if it is about the version of the work that the hub
//! has. `inbound` calls it, and `outbound` for a work that it withholds.

use std::{
    hash::{DefaultHasher, Hasher},
    num::NonZeroU64,
    sync::Arc,
};

use roadstead_expr::text;
use roadstead_model::{
    api::{
        agent::{Report, WorkVersion},
        health::{Health, HealthState, unknown},
        work::{WorkStatus, condition},
    },
    health::work_status::{self, StatusPatch},
    kubernetes::meta::Condition,
    limits,
};
use roadstead_proto::agent as wire;

use crate::{
    kinds::{Kind, Works},
    store::{Cache, Error, Record, Store, WORKS, Write, retry_on_conflict},
    system::clock,
};

const LACKS_CAPABILITY: &str = "AgentLacksCapability";
/// A work's health is kept in the cache, so an agent must not be able to choose its size.
const MAX_REASON_BYTES: usize = 128;
const MAX_MESSAGE_BYTES: usize = 4096;
/// The stored status has timestamps, which the agent's limit does not count.
const MAX_STORED_STATUS_BYTES: usize = 2 * limits::MAX_WORK_STATUS_BYTES;

/// What one batch of an agent's messages says about one work. Nothing is parsed unless it differs
/// from the stored status.
pub struct ReceivedReport {
    pub version: WorkVersion,
    whole: Option<wire::Report>,
    /// They follow `whole`, or else the stored status. Each one's base is the one before it.
    patches: Vec<wire::ReportPatch>,
}

/// The stored status is not the one that the agent's patch is based on.
pub struct BaseMissing {
    pub work: String,
}

impl ReceivedReport {
    pub fn whole(report: wire::Report) -> Result<Self, roadstead_proto::Error> {
        Ok(Self {
            version: report.version.clone().unwrap_or_default().try_into()?,
            whole: Some(report),
            patches: Vec::new(),
        })
    }

    pub fn patch(mut patch: wire::ReportPatch) -> Result<Self, roadstead_proto::Error> {
        Ok(Self {
            version: patch.version.take().unwrap_or_default().try_into()?,
            whole: None,
            patches: vec![patch],
        })
    }

    /// Adds a later message about the same work. It replaces this one unless it is a patch to it.
    pub fn follow_with(&mut self, later: Self) {
        let base = later.patches.first().map(|patch| patch.base);
        match self.version == later.version && base == self.fingerprint().map(NonZeroU64::get) {
            true if later.whole.is_none() => self.patches.extend(later.patches),
            _ => *self = later,
        }
    }

    fn fingerprint(&self) -> Option<NonZeroU64> {
        match self.patches.last() {
            Some(patch) => NonZeroU64::new(patch.fingerprint),
            None => self.whole.as_ref().and_then(fingerprint_of),
        }
    }

    /// Whether the stored status was made from exactly this report.
    pub fn is_stored(&self, cache: &Cache, cluster: &str) -> bool {
        let work = cache.get(WORKS, cluster, &self.version.name);
        let stored = work.and_then(|work| stored_fingerprint(work));
        stored.is_some() && stored == self.fingerprint()
    }

    pub async fn store(self, store: &Store, cluster: &str) -> Result<Option<BaseMissing>, Error> {
        if let Some(whole) = &self.whole {
            let decoded = || decode(whole, self.version.generation);
            // Boxed, since most reports are patches and this is the larger future.
            Box::pin(store_with(store, cluster, &self.version, decoded)).await?;
        }
        if self.patches.is_empty() {
            return Ok(None);
        }
        retry_on_conflict(Error::is_conflict, || self.store_patches(store, cluster)).await
    }

    async fn store_patches(
        &self,
        store: &Store,
        cluster: &str,
    ) -> Result<Option<BaseMissing>, Error> {
        let Some(work) = work_at(store, cluster, &self.version) else {
            return Ok(None);
        };
        let stored = store.status_json(&work).await?;
        let Some(write) = stored.and_then(|stored| self.patched(&work, &stored)) else {
            let work = self.version.name.clone();
            return Ok(Some(BaseMissing { work }));
        };
        store.commit(vec![write]).await?;
        Ok(None)
    }

    /// `None` if the patches are unreadable or do not fit. The whole report then settles it.
    fn patched(&self, work: &Record, stored: &str) -> Option<Write> {
        if stored_fingerprint(work)?.get() != self.patches.first()?.base {
            return None;
        }
        let mut patches = self.patches.iter().map(|patch| {
            let json =
                Some(&patch.patch_json).filter(|it| it.len() <= limits::MAX_WORK_STATUS_BYTES);
            serde_json::from_str::<StatusPatch>(str::from_utf8(json?).ok()?).ok()
        });
        let first = patches.next()??;
        let patch = patches.try_fold(first, |earlier, later| Some(earlier.then(later?)))?;
        let generation = self.version.generation;
        let patched = patch.apply(stored, |it| sanitize(it, generation), clock::now())?;
        (patched.json.len() <= MAX_STORED_STATUS_BYTES).then(|| {
            Write::touch(work)
                .with_status_json(Works::summarize(&patched.excerpt), patched.json)
                .with_verdict(Works::verdict(&patched.excerpt, Some(work)))
                .with_fingerprint(self.fingerprint())
                .if_unchanged(work)
        })
    }
}

/// The hub hashes the reports of an agent that gives no fingerprints. The hash need not be stable:
/// if another release computes a different one, the statuses themselves are compared.
fn fingerprint_of(report: &wire::Report) -> Option<NonZeroU64> {
    NonZeroU64::new(report.fingerprint).or_else(|| {
        let (version, mut hasher) = (report.version.as_ref()?, DefaultHasher::new());
        hasher.write_i64(version.generation);
        hasher.write(version.spec_hash.as_bytes());
        hasher.write(&report.status_json);
        NonZeroU64::new(hasher.finish())
    })
}

fn stored_fingerprint(work: &Record) -> Option<NonZeroU64> {
    work.work_summary()?.fingerprint
}

/// Those of the reports that the cluster's agent need not repeat.
pub fn stored_fingerprints(store: &Store, cluster: &str) -> Vec<u64> {
    let view = store.view();
    let works = view.in_namespace(WORKS, cluster);
    let fingerprints = works.filter_map(|work| stored_fingerprint(work));
    fingerprints.map(NonZeroU64::get).collect()
}

/// A whole status to store, before it has its times.
struct NewStatus {
    status: WorkStatus,
    fingerprint: Option<NonZeroU64>,
    /// The agent's patches will name the fingerprint, so it is stored even if the status is unchanged.
    is_patch_base: bool,
}

impl From<WorkStatus> for NewStatus {
    fn from(status: WorkStatus) -> Self {
        Self {
            status,
            fingerprint: None,
            is_patch_base: false,
        }
    }
}

/// An unreadable status becomes `Unknown`. It still replaces the stored one, which may be out of
/// date.
fn decode(report: &wire::Report, generation: i64) -> NewStatus {
    // Try the fast parser first. Only a status that is too long, invalid or deeply nested needs the
    // checks of the other.
    let json = Some(&report.status_json).filter(|it| it.len() <= limits::MAX_WORK_STATUS_BYTES);
    let parsed = json.and_then(|json| serde_json::from_str(str::from_utf8(json).ok()?).ok());
    match parsed.map_or_else(|| Report::try_from(report.clone()).map(|it| it.status), Ok) {
        Ok(mut status) => {
            sanitize(&mut status, generation);
            NewStatus {
                status,
                fingerprint: fingerprint_of(report),
                is_patch_base: report.fingerprint != 0,
            }
        }
        Err(error) => {
            let message = format!("The hub refused the agent's report: {error}");
            let health = Health::new(HealthState::Unknown, unknown::NOT_APPLIED, message);
            status_from_hub(health, generation).into()
        }
    }
}

/// Removes the fields that only the hub may set, and shortens the texts.
fn sanitize(status: &mut WorkStatus, generation: i64) {
    let WorkStatus {
        conditions, health, ..
    } = status;
    conditions.retain(|found| ![condition::HEALTHY, condition::HELD].contains(&&*found.r#type));
    health.observed_generation = generation;
    health.last_known = None;
    text::truncate(&mut health.reason, MAX_REASON_BYTES);
    text::truncate(&mut health.message, MAX_MESSAGE_BYTES);
    if let Some(job) = &mut health.job {
        text::truncate(&mut job.cause.reason, MAX_REASON_BYTES);
        text::truncate(&mut job.cause.message, MAX_MESSAGE_BYTES);
        job.demand
            .take_if(|it| it.to_string().len() > MAX_MESSAGE_BYTES);
    }
}

/// The report that the hub writes itself for a work that its agent is too old for.
pub fn lacks_capability(version: WorkVersion, message: String) -> Report {
    let applied = Condition {
        observed_generation: version.generation,
        ..Condition::new(condition::APPLIED, false, LACKS_CAPABILITY, &message)
    };
    let health = Health::new(HealthState::Degraded, LACKS_CAPABILITY, message);
    let mut status = status_from_hub(health, version.generation);
    status.conditions.push(applied);
    Report { version, status }
}

fn status_from_hub(health: Health, generation: i64) -> WorkStatus {
    let mut status = WorkStatus {
        health,
        ..WorkStatus::default()
    };
    sanitize(&mut status, generation);
    status
}

/// Whether the stored status is an agent's report, and not one that the hub wrote in its place.
pub fn has_agent_report(work: &Record) -> bool {
    let health = work.work_summary().map(|summary| &summary.health);
    health.is_some_and(|health| health.observed_generation > 0 && health.reason != LACKS_CAPABILITY)
}

/// Whether an agent has had the work, as far as the hub knows.
pub fn was_delivered(work: &Record) -> bool {
    has_agent_report(work) || work.work_summary().is_some_and(|it| it.has_recovery_facts)
}

/// Adds to `write` a status that is `NotApplied` until the agent reports again. What has already
/// run to its end keeps its outcome.
pub async fn clear_verdicts(store: &Store, work: &Record, write: Write) -> Result<Write, Error> {
    let status = store.status::<Works>(work).await?.without_verdicts();
    Ok(write.with_status::<Works>(&status).if_unchanged(work))
}

/// Ignores a report on any version but the hub's, and writes nothing if the status is unchanged.
pub async fn store(store: &Store, cluster: &str, report: &Report) -> Result<(), Error> {
    store_with(store, cluster, &report.version, || {
        report.status.clone().into()
    })
    .await
}

async fn store_with(
    store: &Store,
    cluster: &str,
    version: &WorkVersion,
    reported: impl Fn() -> NewStatus,
) -> Result<(), Error> {
    retry_on_conflict(Error::is_conflict, || async {
        let Some(work) = work_at(store, cluster, version) else {
            return Ok(());
        };
        let stored = store.status::<Works>(&work).await?;
        // The report is parsed here, after the wait for the stored status. A parsed status is about
        // a hundred allocations, which are cheap only if they are freed before the next wait.
        if let Some(write) = replacement(&work, stored, reported()) {
            store.commit(vec![write]).await?;
        }
        Ok(())
    })
    .await
}

/// `None` if there is nothing new to store.
fn replacement(work: &Record, stored: WorkStatus, new: NewStatus) -> Option<Write> {
    let mut status = new.status;
    if status.is_partial() && status.recovery.is_empty() {
        status.recovery.clone_from(&stored.recovery);
    }
    work_status::stamp(&mut status, &stored, clock::now());
    let is_new_base = new.is_patch_base && stored_fingerprint(work) != new.fingerprint;
    (is_new_base || status != stored).then(|| {
        let write = Write::status::<Works>(work, &status).if_unchanged(work);
        write.with_fingerprint(new.fingerprint)
    })
}

/// The work, if the hub has exactly this version of it.
fn work_at(store: &Store, cluster: &str, version: &WorkVersion) -> Option<Arc<Record>> {
    let work = store.view().get(WORKS, cluster, &version.name).cloned()?;
    let meta = work.meta();
    let is_version = meta.uid == version.uid
        && meta.generation == version.generation
        && work.spec_digest() == version.spec_hash;
    is_version.then_some(work)
}
