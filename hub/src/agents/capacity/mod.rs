//! The free capacity of the clusters that the queues ask about, for the queue controller.
//!
//! Agents report capacity only while it is watched. `tracker` holds their reports in memory, and
//! `relay` brings the leader those of the agents that are connected to other replicas.

pub mod relay;
mod tracker;

use std::{sync::Arc, time::Instant};

use roadstead_model::{kubernetes::outline::ParsedSize, planners::queue::Watches};
use roadstead_proto::agent::Capacity;
use tonic::Status;

use self::relay::CapacityGuard;
pub use self::{relay::Relay, tracker::Capacities};
use super::{Agents, session::Session};
use crate::replicas::Replicas;

impl Agents {
    pub fn capacities(&self) -> &Capacities {
        &self.capacities
    }

    pub(super) fn apply_capacity_report(
        &self,
        session: &Session,
        report: Capacity,
    ) -> Result<(), Status> {
        // An agent sends at most a hundred nodes at a time, and they are nowhere near this.
        if ParsedSize::of(&report.report_json, None).rest > tracker::MAX_BYTES {
            return Err(Status::resource_exhausted(
                "a capacity report is too large to parse",
            ));
        }
        if (self.capacities).apply_report(session.cluster(), report.try_into()?, Instant::now()) {
            session.mark_dirty(|dirty| dirty.capacity_watch = true);
        }
        Ok(())
    }

    /// Makes the agents of these clusters report their capacity, and all others stop.
    pub fn watch_capacity(&self, watches: Watches) {
        if self.replicas.is_some() && *self.relay.watches.borrow() != watches {
            self.relay.watches.send_replace(watches.clone());
        }
        for cluster in self.capacities.set_watches(watches) {
            if let Some(session) = self.session(&cluster) {
                session.mark_dirty(|dirty| dirty.capacity_watch = true);
            }
        }
    }

    /// A replica calls this when it becomes the leader, and keeps the guard while it leads. It ends
    /// the relay to the previous leader.
    pub async fn lock_capacity(self: &Arc<Self>) -> CapacityGuard {
        CapacityGuard::acquire(self).await
    }

    /// Collects capacity from the other replicas until dropped. Only the leader runs it.
    pub async fn collect_capacity(self: Arc<Self>, replicas: Arc<Replicas>) {
        relay::collect(self, replicas).await;
    }
}
