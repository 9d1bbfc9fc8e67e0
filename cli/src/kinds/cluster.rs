//! Offline validation and merge rules for ManagedCluster, and the reader of its health.

use roadstead_model::{
    api::cluster::{API_VERSION, ClusterHealth, ClusterStatus, ManagedCluster},
    kubernetes::validation::ValidationResult,
};
use serde_json::Value;

use super::{KindHandler, validate_as};
use crate::typed;

pub(super) struct Cluster;

impl KindHandler for Cluster {
    fn aliases(&self) -> &'static [&'static str] {
        &["cluster", "clusters"]
    }

    fn validate(&self, object: &Value) -> Option<ValidationResult> {
        let check = |_: &ManagedCluster| ValidationResult::default();
        Some(validate_as(object, API_VERSION, check))
    }

    /// A file that only labels a cluster must not lock its agent out or lift its taints.
    fn carry_over(&self, live: &Value, spec: &mut Value) -> anyhow::Result<()> {
        for field in ["hubAcceptsClient", "taints"] {
            if spec[field].is_null() && !live["spec"][field].is_null() {
                spec[field] = live["spec"][field].clone();
            }
        }
        Ok(())
    }
}

pub fn cluster_health(cluster: &Value) -> anyhow::Result<ClusterHealth> {
    Ok(typed::status::<ClusterStatus>(cluster)?.health)
}
