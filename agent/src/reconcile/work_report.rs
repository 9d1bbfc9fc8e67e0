//! A work's report as the agent holds it. The reconciler makes it, the outbox keeps it, and the
//! link sends it.
//!
//! Successive reports share the statuses of the manifests that have not changed, so making one and
//! comparing it with the last take no time for those.

use std::sync::Arc;

use roadstead_model::api::{
    agent::{Report, WorkVersion},
    work::{ManifestStatus, WorkStatus},
};

#[derive(Debug, Clone)]
pub struct WorkReport {
    pub version: WorkVersion,
    /// Without its manifests.
    pub status: WorkStatus,
    pub manifests: Vec<Arc<ManifestStatus>>,
}

impl WorkReport {
    pub fn new(version: WorkVersion, mut status: WorkStatus) -> Self {
        let manifests = std::mem::take(&mut status.resource_status.manifests);
        Self {
            version,
            status,
            manifests: manifests.into_iter().map(Arc::new).collect(),
        }
    }

    /// The status with only the manifests at these positions.
    pub fn excerpt(&self, positions: impl IntoIterator<Item = usize>) -> WorkStatus {
        let manifest = |position: usize| ManifestStatus::clone(&self.manifests[position]);
        let mut status = self.status.clone();
        status.resource_status.manifests = positions.into_iter().map(manifest).collect();
        status
    }

    pub fn whole(&self) -> Report {
        Report {
            version: self.version.clone(),
            status: self.excerpt(0..self.manifests.len()),
        }
    }

    /// The positions at which both reports have a manifest, and its statuses differ.
    pub fn changed_since<'a>(&'a self, last: &'a Self) -> impl Iterator<Item = usize> + 'a {
        let pairs = self.manifests.iter().zip(&last.manifests).enumerate();
        let changed = pairs.filter(|(_, (new, old))| !Arc::ptr_eq(new, old) && new != old);
        changed.map(|(position, _)| position)
    }

    /// Shares with `last` the statuses that are equal. Returns whether the whole report is.
    pub fn share_with(&mut self, last: &Self) -> bool {
        let mut is_equal = self.manifests.len() == last.manifests.len();
        for (new, old) in self.manifests.iter_mut().zip(&last.manifests) {
            match Arc::ptr_eq(new, old) {
                true => {}
                false if new == old => *new = old.clone(),
                false => is_equal = false,
            }
        }
        is_equal && self.version == last.version && self.status == last.status
    }
}
