//! The reachability that is stored with each version of a cluster or a work.

use std::sync::Arc;

use arcstr::ArcStr;
use roadstead_model::health::work_status::Reachability;
use serde::{Deserialize, Serialize};

use super::{CLUSTERS, WORKS};
use crate::store::{Key, Record};

/// On a cluster, this is its reachability. On a work, it is the cluster's reachability at the last
/// write to the work, which is what the work's watchers have been told.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ReachabilityStamp {
    /// Counts the changes of reachability, so that a loss and a recovery do not cancel out.
    pub epoch: u32,
    pub reachability: Reachability,
}

/// The stamp for a record that is being committed. `current` finds an object as the commit sees it.
///
/// The commit decides this under its lock, so that a work's events are never ahead of its cluster's
/// events, or behind them.
pub(in crate::store) fn stamp_for(
    record: &Record,
    current: impl FnOnce(&Key) -> Option<Arc<Record>>,
) -> Arc<ReachabilityStamp> {
    if record.key().resource == WORKS {
        let cluster = current(&Key {
            resource: arcstr::literal!(CLUSTERS),
            namespace: ArcStr::new(),
            name: record.key().namespace.clone(),
        });
        return cluster
            .map(|cluster| cluster.reachability_stamp.clone())
            .unwrap_or_default();
    }
    match record.cluster_status().map(Reachability::of) {
        Some(reachability) if reachability != record.reachability_stamp.reachability => {
            Arc::new(ReachabilityStamp {
                epoch: record.reachability_stamp.epoch.wrapping_add(1),
                reachability,
            })
        }
        _ => record.reachability_stamp.clone(),
    }
}
