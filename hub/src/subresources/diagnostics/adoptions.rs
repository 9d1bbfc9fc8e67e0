//! Asks clusters which of the objects that a change adds exist already, and so would be adopted.
//! The previews call this.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, future::join_all};
use roadstead_model::api::{
    adoption::{Adoption, Adoptions, Existing, LOOKUP_TIMEOUT, Lookup, MAX_LOOKUP_OBJECTS},
    diagnostics::{DiagnosticQuery, DiagnosticRequest},
    replica_set::Clusters,
};
use tokio::time::timeout;

use crate::agents::Agents;

/// Only a few clusters are asked, so that a preview is quick for a fleet of any size.
const MAX_CLUSTERS_ASKED: usize = 10;
const ANSWER_TIMEOUT: Duration = LOOKUP_TIMEOUT.saturating_add(Duration::from_secs(1));

/// Asks the first few clusters. `others` is how many more clusters may get new objects.
///
/// The caller must have checked that the user may deliver these objects to these clusters.
pub async fn adoptions(agents: &Agents, lookups: &[(&str, &Lookup)], others: usize) -> Adoptions {
    let asked = || lookups.iter().take(MAX_CLUSTERS_ASKED);
    let questions = asked().map(|(cluster, lookup)| ask(agents, cluster, lookup));
    let answers = join_all(questions.collect::<Vec<_>>()).await;
    let mut found = BTreeMap::<_, Clusters>::new();
    let mut unknown = Vec::new();
    for ((cluster, lookup), answer) in asked().zip(answers) {
        let existing = match answer {
            Ok(existing) => existing,
            Err(cause) => {
                unknown.push(cause);
                continue;
            }
        };
        for it in existing.found {
            if let Some(object) = lookup.objects.get(it.index) {
                let key = (object.identity().to_string(), it.managers);
                found.entry(key).or_default().add(cluster);
            }
        }
        let total = lookup.objects.len();
        if existing.unknown > 0 {
            unknown.push(format!(
                "{} of {total} could not be read on cluster {cluster}: {}",
                existing.unknown, existing.cause
            ));
        }
        if total > MAX_LOOKUP_OBJECTS {
            unknown.push(format!(
                "only the first {MAX_LOOKUP_OBJECTS} of {total} were looked for on cluster {cluster}"
            ));
        }
    }
    let (count, total) = (asked().count(), lookups.len() + others);
    if count < total {
        unknown.push(format!("only {count} of {total} clusters were asked"));
    }
    let adoption = |((object, managers), clusters)| Adoption {
        object,
        managers,
        clusters,
    };
    Adoptions {
        objects: found.into_iter().map(adoption).collect(),
        unknown,
    }
}

async fn ask(agents: &Agents, cluster: &str, lookup: &Lookup) -> Result<Existing, String> {
    let objects = lookup.objects.iter().take(MAX_LOOKUP_OBJECTS);
    let request = DiagnosticRequest {
        work: String::new(),
        uid: String::new(),
        question: DiagnosticQuery::Existing(Lookup {
            objects: objects.cloned().collect(),
            executor: lookup.executor.clone(),
        }),
    };
    let asked = async {
        let chunks = agents.request_diagnostics(cluster, request).await;
        let chunk = chunks.map_err(|refusal| refusal.message)?.next().await;
        serde_json::from_slice(&chunk.unwrap_or_default())
            .map_err(|_| format!("the answer of cluster {cluster} cannot be read"))
    };
    (timeout(ANSWER_TIMEOUT, asked).await)
        .map_err(|_| format!("cluster {cluster} did not answer within {ANSWER_TIMEOUT:?}"))?
}
