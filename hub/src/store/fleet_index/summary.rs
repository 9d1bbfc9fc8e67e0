//! The part of a status that the cache holds, and what follows from it for a work.
//!
//! The serialised forms here are part of the database's format.

use std::{num::NonZeroU64, sync::Arc};

use jiff::Timestamp;
use roadstead_model::{
    api::{
        agent::{WorkHeader, WorkVersion},
        cluster::ClusterStatus,
        health::{Health, HealthState},
    },
    health::work_status::{self, PublishContext, Reachability},
    kubernetes::meta::{ConditionStatus, is_default},
    planners::rollout::RuleResults,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::store::{HELD, Record, Write};

/// The part of a status that the cache holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Summary {
    Work(WorkSummary),
    Cluster(Box<ClusterStatus>),
    Other(Value),
}

/// From a work's last report, whichever generation that report was about.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct WorkSummary {
    pub health: Arc<Health>,
    pub applied: ConditionStatus,
    pub available: ConditionStatus,
    /// Boxed, since few works have such rules and every work has a summary.
    #[serde(skip_serializing_if = "is_default")]
    pub rules: Option<Box<RuleResults>>,
    /// When the `Complete` condition turned True.
    #[serde(skip_serializing_if = "is_default")]
    pub complete_since: Option<Timestamp>,
    /// Whether the full status holds what an agent needs to get back if its ledger is out of date.
    #[serde(skip_serializing_if = "is_default")]
    pub has_recovery_facts: bool,
    /// A hash of the report as the agent sent it, so that a repeated report is recognised without
    /// reading the status.
    #[serde(skip_serializing_if = "is_default")]
    pub fingerprint: Option<NonZeroU64>,
}

impl Record {
    pub fn cluster_status(&self) -> Option<&ClusterStatus> {
        match self.summary()? {
            Summary::Cluster(status) => Some(status),
            _ => None,
        }
    }

    pub fn work_summary(&self) -> Option<&WorkSummary> {
        match self.summary()? {
            Summary::Work(summary) => Some(summary),
            _ => None,
        }
    }

    /// Whether two versions of a work have the same summary, even if it came from different
    /// reports.
    pub fn has_same_summary(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|work| {
            work.work_summary().map(|summary| {
                let WorkSummary {
                    health,
                    applied,
                    available,
                    rules,
                    complete_since,
                    has_recovery_facts: _,
                    fingerprint: _,
                } = summary;
                (health, applied, available, rules, complete_since)
            })
        });
        own == other
    }

    pub fn work_header(&self) -> WorkHeader {
        let meta = self.meta();
        WorkHeader {
            version: WorkVersion {
                name: meta.name.to_string(),
                uid: meta.uid.to_string(),
                generation: meta.generation,
                spec_hash: self.spec_digest().to_owned(),
            },
            created: meta.creation_timestamp.unwrap_or_default(),
            labels: meta.labels.clone(),
        }
    }

    pub fn publish_context(&self, reachability: Reachability) -> PublishContext<'_> {
        PublishContext {
            generation: self.meta().generation,
            generation_time: self.desired.generation_time,
            deletion_time: self.meta().deletion_timestamp,
            held: self.private(HELD),
            reachability,
        }
    }

    /// The state in [`Self::work_health`], computed much more cheaply.
    pub fn work_state(&self, reachability: Reachability) -> HealthState {
        self.work_summary().map_or(HealthState::Unknown, |summary| {
            work_status::published_state(&summary.health, &self.publish_context(reachability))
        })
    }

    /// A work's published health, given its cluster's reachability.
    pub fn work_health(&self, reachability: Reachability) -> Health {
        let none = Health::default();
        let reported = self
            .work_summary()
            .map_or(&none, |summary| &*summary.health);
        work_status::published_health(reported, &self.publish_context(reachability))
    }
}

impl Write {
    /// Sets [`WorkSummary::fingerprint`]. Call it after the write has been given a work's status.
    pub fn with_fingerprint(mut self, fingerprint: Option<NonZeroU64>) -> Self {
        if let Some((Summary::Work(summary), _)) = &mut self.status {
            summary.fingerprint = fingerprint;
        }
        self
    }
}
