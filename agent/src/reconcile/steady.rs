//! Updates the report of a work that has nothing to write, by evaluating only the objects that have
//! changed. The reconciler tries this first, and runs all its stages whenever this declines.

use std::{collections::BTreeSet, sync::Arc};

use roadstead_model::health::work_status::{self, ManifestGroups};
use tokio::time::Instant;

use super::{
    apply::{managed_object::ApplyProgress, resolve::ManifestState},
    context::ReconcileContext,
    status,
    work_report::WorkReport,
    write_gate::WriteGate,
};

/// Each object may need a call to check its executor's rights, and they are made in turn here.
const MAX_CHANGED_OBJECTS: usize = 64;

/// What a whole reconcile left, if it had no hook to wait for and no object to remove.
pub struct SteadyWork {
    pub report: Arc<WorkReport>,
    /// The versions of the fleet's probes and of the work's ledger record that the report is for.
    pub probes: u64,
    pub record: u64,
    /// How many bytes the status may grow before it has to be cut.
    pub room: usize,
    /// When a retry or a deadline is due. A whole reconcile finds out which.
    pub requeue_time: Option<Instant>,
    /// Made at the first change, since most works never have one.
    pub groups: Option<Box<ManifestGroups>>,
}

impl SteadyWork {
    /// Publishes the report after a change to these objects. `None` if more may have changed than
    /// their own statuses, in which case nothing is published.
    pub async fn update(
        mut self,
        ctx: &ReconcileContext<'_>,
        manifest_states: &mut [ManifestState],
        changed: &BTreeSet<usize>,
    ) -> Option<Self> {
        if changed.len() > MAX_CHANGED_OBJECTS || !self.stands(ctx) {
            return None;
        }
        let mut statuses = Vec::new();
        for &ordinal in changed {
            let manifest_state = manifest_states.get_mut(ordinal)?;
            let managed = manifest_state.managed()?;
            let progress = managed.progress.clone();
            if ctx.desired.hook(ordinal).is_some()
                || !matches!(progress, ApplyProgress::Settled | ApplyProgress::Finished)
                || managed.needs_write(ctx)
            {
                return None;
            }
            Box::pin(managed.converge(ctx, &WriteGate::Open)).await;
            if managed.progress != progress {
                return None;
            }
            let mut status = status::of_manifest(ctx, ordinal, manifest_state)?;
            work_status::set_generation(&mut status, ctx.desired.version.generation);
            if status != *self.report.manifests[ordinal] {
                statuses.push((ordinal, Arc::new(status)));
            }
        }
        // Evaluating an object may have recorded its outcome.
        if !self.stands(ctx) {
            return None;
        }
        let last = &self.report;
        let mut report = WorkReport::clone(last);
        if !statuses.is_empty() {
            let all = || Box::new(ManifestGroups::of(last.manifests.iter().map(Arc::as_ref)));
            let groups = self.groups.get_or_insert_with(all);
            for (ordinal, status) in &statuses {
                groups.replace(*ordinal, &last.manifests[*ordinal], status);
                report.manifests[*ordinal] = status.clone();
            }
            let groups = groups.list(|ordinal| &report.manifests[ordinal]);
            let summary = status::work::summarize_groups(ctx, &groups);
            (report.status.conditions, report.status.health) = (summary.conditions, summary.health);
            work_status::fit_status(&mut report.status)?;
            let ordinals = || statuses.iter().map(|(ordinal, _)| *ordinal);
            let room_with = |it: &WorkReport| work_status::fit_status(&mut it.excerpt(ordinals()));
            self.room = (self.room + room_with(&report)?).checked_sub(room_with(last)?)?;
        }
        // Also if nothing has changed, since a slow call above may have had the verdict withdrawn.
        self.report = ctx.shared.outbox.publish(report, self.probes);
        ctx.requeue_at(self.requeue_time);
        self.requeue_time = *ctx.requeue_time.lock();
        Some(self)
    }

    /// Whether everything but the live objects is as it was.
    fn stands(&self, ctx: &ReconcileContext) -> bool {
        self.requeue_time.is_none_or(|due| Instant::now() < due)
            && self.probes == ctx.shared.outbox.probes().0
            && Some(self.record) == ctx.record_version()
    }
}
