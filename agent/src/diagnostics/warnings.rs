//! Finds the warning events about some of a work's objects, and about what they own.

use std::{cmp::Reverse, collections::BTreeSet};

use jiff::Timestamp;
use roadstead_expr::text::truncate;
use roadstead_model::{
    api::{
        diagnostics::{DiagnosticError, ObjectName, Warning, Warnings},
        work::ResourceIdentifier,
    },
    kubernetes::manifest::text,
};
use serde_json::Value;

use super::{
    Diagnostics,
    executor::Executor,
    owner_chain::{self, OwnerChain, Root},
};
use crate::{
    kubernetes::{Cluster, Query},
    ledger::Record,
};

const MAX_OBJECTS: usize = 20;
/// The limit for each namespace. A page holds up to 100 events.
const MAX_PAGES: usize = 20;
/// Only the newest events are traced to their owners, since each may take an API call.
const MAX_TRACED: usize = 500;
const MAX_PER_OBJECT: usize = 10;
const MAX_WARNINGS: usize = 50;
const MAX_TEXT_BYTES: usize = 1 << 10;

pub async fn find(
    diagnostics: &Diagnostics,
    record: &Record,
    objects: &[ResourceIdentifier],
) -> Result<Warnings, DiagnosticError> {
    let roots = roots(diagnostics, record, objects).await?;
    let mut found = Warnings::default();
    // Kubernetes keeps the events of objects outside namespaces in `default`.
    let event_namespace = |root: &Root| match root.id.namespace.as_str() {
        "" => "default".to_owned(),
        namespace => namespace.to_owned(),
    };
    let mut events = Vec::new();
    for namespace in roots.iter().map(event_namespace).collect::<BTreeSet<_>>() {
        let listed = list(&diagnostics.cluster, &namespace, &mut events).await;
        found.notices.extend(listed.err());
    }
    events.sort_by_key(|(_, warning)| Reverse(warning.last_seen));
    if events.len() > MAX_TRACED {
        events.truncate(MAX_TRACED);
        let notice = format!("only the newest {MAX_TRACED} warnings were looked at");
        found.notices.push(notice);
    }

    let mut counts = vec![0; roots.len()];
    let mut chain = OwnerChain::new(diagnostics, roots);
    for (subject, warning) in events {
        if let Some(root) = chain.root_of_subject(&subject).await?
            && counts[root] < MAX_PER_OBJECT
        {
            counts[root] += 1;
            let object = chain.roots[root].name();
            found.warnings.push(Warning { object, ..warning });
            if found.warnings.len() == MAX_WARNINGS {
                break;
            }
        }
    }
    Ok(found)
}

/// Objects that the hub names are ignored unless the ledger has them for this work.
async fn roots(
    diagnostics: &Diagnostics,
    record: &Record,
    objects: &[ResourceIdentifier],
) -> Result<Vec<Root>, DiagnosticError> {
    let executor = Executor::of(record)?;
    let mut roots = Vec::new();
    for id in objects.iter().take(MAX_OBJECTS) {
        let Some(entry) = record.entries.get(id) else {
            continue;
        };
        let mut uid = entry.uid.clone();
        if !entry.may_own() && executor.may(&diagnostics.cluster, "get", id).await? {
            let observed = owner_chain::get(&diagnostics.cluster, id, &entry.version).await?;
            uid = observed.map(|object| text(&object["metadata"]["uid"]).to_owned());
        }
        roots.extend(uid.map(|uid| Root::new(id, entry, uid)));
    }
    Ok(roots)
}

/// Adds each event, with the reference to its subject. The error says what was left out.
async fn list(
    cluster: &dyn Cluster,
    namespace: &str,
    events: &mut Vec<(Value, Warning)>,
) -> Result<(), String> {
    let query = Query {
        field_selector: "type=Warning".into(),
        ..Query::core("events", "Event", namespace)
    };
    let failure = |error| format!("cannot list the events in {namespace}: {error}");
    let mut continue_from = String::new();
    for _ in 0..MAX_PAGES {
        let page = cluster
            .list(&query, &continue_from)
            .await
            .map_err(failure)?;
        for event in page.objects() {
            let mut event = event.map_err(failure)?;
            let warning = read(&event);
            events.push((event["involvedObject"].take(), warning));
        }
        continue_from = page.continue_from;
        if continue_from.is_empty() {
            return Ok(());
        }
    }
    Err(format!(
        "namespace {namespace} has too many warnings to look at all"
    ))
}

/// Events come in an older form, with counts and times of their own, and in a newer one, with
/// series.
fn read(event: &Value) -> Warning {
    let line = |value: &Value| {
        let mut line = text(value).trim().replace(char::is_control, " ");
        truncate(&mut line, MAX_TEXT_BYTES);
        line
    };
    let (subject, series) = (&event["involvedObject"], &event["series"]);
    let times = [
        &series["lastObservedTime"],
        &event["lastTimestamp"],
        &event["eventTime"],
        &event["metadata"]["creationTimestamp"],
    ];
    Warning {
        object: ObjectName::default(),
        subject: ObjectName {
            kind: line(&subject["kind"]),
            namespace: line(&subject["namespace"]),
            name: line(&subject["name"]),
        },
        reason: line(&event["reason"]),
        message: line(&event["message"]),
        count: series["count"]
            .as_u64()
            .or(event["count"].as_u64())
            .unwrap_or(1),
        last_seen: times
            .into_iter()
            .find_map(|time| text(time).parse::<Timestamp>().ok()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_forms_of_event_give_their_count_and_last_time() {
        let (first, last) = ("2030-01-01T00:00:00Z", "2030-01-01T00:05:00Z");
        for (event, count) in [
            (
                json!({"count": 4, "firstTimestamp": first, "lastTimestamp": last}),
                4,
            ),
            (
                json!({"eventTime": first, "series": {"count": 7, "lastObservedTime": last}}),
                7,
            ),
            (json!({"eventTime": last, "lastTimestamp": null}), 1),
        ] {
            let warning = read(&event);
            assert_eq!(
                (warning.count, warning.last_seen),
                (count, last.parse().ok())
            );
        }
    }
}
