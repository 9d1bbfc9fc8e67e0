//! Reads the cluster's ClusterClaims, which are Open Cluster Management's way for a cluster to
//! describe itself. The monitor calls it.

use std::{collections::BTreeMap, convert::Infallible};

use roadstead_model::{
    api::cluster::{self, ClusterClaim},
    kubernetes::manifest::text,
};
use serde_json::Value;
use tokio::sync::watch;

use crate::kubernetes::{
    Query,
    informer::{CachedSummary, Informer},
};

type Claims = BTreeMap<String, String>;

/// All that matters about the ClusterClaim CRD is whether it exists.
#[derive(Debug, PartialEq)]
struct Definition;

impl CachedSummary for Definition {
    fn of(_: &Value) -> Self {
        Self
    }
}

impl CachedSummary for ClusterClaim {
    fn of(claim: &Value) -> Self {
        Self {
            name: text(&claim["metadata"]["name"]).into(),
            value: text(&claim["spec"]["value"]).into(),
        }
    }
}

fn definition_query() -> Query {
    Query {
        group: "apiextensions.k8s.io".into(),
        field_selector: format!("metadata.name=clusterclaims.{}", cluster::GROUP),
        metadata_only: true,
        ..Query::core("customresourcedefinitions", "CustomResourceDefinition", "")
    }
}

fn claims_query() -> Query {
    Query {
        group: cluster::GROUP.into(),
        version: "v1alpha1".into(),
        ..Query::core("clusterclaims", "ClusterClaim", "")
    }
}

/// Watches for the CRD too, since most clusters lack it and some gain it later.
pub async fn follow(informer: &Informer, publish: impl Fn(Claims)) -> Infallible {
    let (announce, mut defined) = watch::channel(None);
    let definition = super::follow::follow::<Definition>(informer, definition_query(), |found| {
        _ = announce.send_replace(Some(!found.is_empty()))
    });
    let claims = async {
        loop {
            let is_defined = *defined.borrow_and_update();
            if is_defined == Some(false) {
                publish(Claims::new());
            }
            let objects =
                super::follow::follow::<ClusterClaim>(informer, claims_query(), |found| {
                    let pairs = found.iter().map(|it| (it.name.clone(), it.value.clone()));
                    publish(pairs.collect());
                });
            tokio::select! {
                never = objects, if is_defined == Some(true) => break never,
                _ = defined.changed() => {}
            }
        }
    };
    tokio::select! {
        never = definition => never,
        never = claims => never,
    }
}

/// A claim from a flag overrides one of the same name in the cluster. Past the limit, the cluster's
/// are dropped first.
pub fn merge(found: Claims, fixed: &[ClusterClaim]) -> Claims {
    let mut merged = Claims::new();
    let found = found
        .into_iter()
        .map(|(name, value)| ClusterClaim { name, value });
    for claim in fixed.iter().rev().cloned().chain(found) {
        if merged.contains_key(&claim.name) {
            continue;
        }
        if merged.len() == cluster::MAX_CLAIMS {
            tracing::warn!("reporting only the first {} claims", cluster::MAX_CLAIMS);
            break;
        }
        match claim.check() {
            Ok(()) => _ = merged.insert(claim.name, claim.value),
            Err(fault) => tracing::warn!("not reporting the claim {:?}: {fault}", claim.name),
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_wins_and_survives_the_limit() {
        let mut found: Claims = (0..500).map(|n| (format!("c{n}"), "x".into())).collect();
        found.insert("a-blank".into(), String::new());
        let fixed = ["zone", "c0"].map(|name| ClusterClaim {
            name: name.into(),
            value: "flag".into(),
        });
        let merged = merge(found, &fixed);
        assert_eq!(merged.len(), cluster::MAX_CLAIMS);
        assert_eq!(
            [&merged["zone"], &merged["c0"], &merged["c1"]],
            ["flag", "flag", "x"]
        );
        assert!(!merged.contains_key("a-blank"));
    }
}
