//! Parses conditions in the many shapes that controllers write them in, for `conditions` and `rules`.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::kubernetes::manifest::{items, text};

/// The condition types that summarise a whole object. The first of them that is present gives the
/// verdict's message.
const SUMMARIES: [&str; 5] = ["Ready", "Available", "Healthy", "Programmed", "Succeeded"];

/// A schema can default a condition's required time only to a constant, and this is the customary
/// one. Such a condition was not written by a controller.
const DEFAULTED_TIME: &str = "1970-01-01T00:00:00Z";

#[derive(Debug, Clone, Copy)]
pub struct ReportedCondition<'a> {
    /// Without a prefix such as `example.com/`.
    pub r#type: &'a str,
    pub status: &'a str,
    pub reason: &'a str,
    pub written: &'a Value,
}

pub fn is_defaulted(condition: &Value) -> bool {
    condition["lastTransitionTime"] == DEFAULTED_TIME
}

/// The latest condition of each type in a list or a map, summaries first.
pub fn parse(conditions: &Value) -> Vec<ReportedCondition<'_>> {
    let listed = items(conditions).iter().map(|written| ("", written));
    let mapped = conditions.as_object().into_iter().flatten();
    let mut latest = BTreeMap::<&str, ReportedCondition>::new();
    for (key, written) in listed.chain(mapped.map(|(key, written)| (key.as_str(), written))) {
        let full_type = written["type"].as_str().unwrap_or(key);
        let status = match &written["status"] {
            Value::Bool(true) => "True",
            Value::Bool(false) => "False",
            Value::String(status) if status.eq_ignore_ascii_case("true") => "True",
            Value::String(status) if status.eq_ignore_ascii_case("false") => "False",
            Value::String(status) => status,
            _ => continue,
        };
        let superseded = latest.get(full_type).is_some_and(|other| {
            text(&other.written["lastTransitionTime"]) > text(&written["lastTransitionTime"])
        });
        if full_type.is_empty() || is_defaulted(written) || superseded {
            continue;
        }
        let condition = ReportedCondition {
            r#type: full_type.rsplit('/').next().unwrap_or(full_type),
            status,
            reason: text(&written["reason"]),
            written,
        };
        latest.insert(full_type, condition);
    }
    let mut all: Vec<_> = latest.into_values().collect();
    all.sort_by_key(|condition| condition.summary_rank().unwrap_or(SUMMARIES.len()));
    all
}

impl ReportedCondition<'_> {
    pub fn summary_rank(&self) -> Option<usize> {
        SUMMARIES
            .iter()
            .position(|summary| summary.eq_ignore_ascii_case(self.r#type))
    }
}
