//! Evaluates a work's status feedback rules on a live object, for `assess`.

use serde::Serialize;
use serde_json::Value;

use super::probes;
use crate::{
    api::work::{FeedbackPath, FeedbackRule, FeedbackType, FeedbackValue, FieldValue},
    kubernetes::manifest::{Identity, items},
    limits::MAX_FEEDBACK_VALUE_BYTES,
};
use roadstead_expr::{
    budget::Budget,
    jsonpath::{self, JsonPath},
};

/// The name of the well-known rule in messages and in `informationalFeedback`.
pub const WELL_KNOWN: &str = "WellKnownStatus";

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("kind {0} has no well-known status")]
    NotWellKnown(String),
    #[error("the path is for version {wanted}, but the object is {found}")]
    Version { wanted: String, found: String },
    #[error("the value is over the limit of {} KiB", MAX_FEEDBACK_VALUE_BYTES / 1024)]
    TooLarge,
    #[error(transparent)]
    Path(#[from] jsonpath::Error),
}

/// What one path, or the well-known rule, yielded.
#[derive(Debug, Clone, PartialEq)]
pub struct RuleValues<'a> {
    pub rule: &'a str,
    pub values: Result<Vec<FeedbackValue>, Error>,
}

pub fn read<'a>(object: &Value, rules: &'a [FeedbackRule]) -> Vec<RuleValues<'a>> {
    let mut budget = Budget::new(jsonpath::STEPS_PER_OBJECT);
    let mut results = Vec::new();
    for rule in rules {
        match rule.r#type {
            FeedbackType::WellKnownStatus => results.push(RuleValues {
                rule: WELL_KNOWN,
                values: well_known(object),
            }),
            FeedbackType::JsonPaths => results.extend(rule.json_paths.iter().map(|path| {
                RuleValues {
                    rule: &path.name,
                    values: follow(object, path, &mut budget)
                        .map(|found| named(&path.name, found).into_iter().collect()),
                }
            })),
        }
    }
    results
}

fn named(name: &str, value: Option<FieldValue>) -> Option<FeedbackValue> {
    value.map(|field_value| FeedbackValue {
        name: name.to_owned(),
        field_value,
    })
}

/// Where in `status` a well-known value is.
enum WellKnownField {
    Count(&'static str),
    Condition(&'static str),
    Phase,
}

fn well_known_sources(
    group: &str,
    kind: &str,
) -> Option<&'static [(&'static str, WellKnownField)]> {
    Some(match (group, kind) {
        ("apps", "Deployment" | "StatefulSet") => &[
            ("ReadyReplicas", WellKnownField::Count("readyReplicas")),
            ("Replicas", WellKnownField::Count("replicas")),
            (
                "AvailableReplicas",
                WellKnownField::Count("availableReplicas"),
            ),
        ],
        ("apps", "DaemonSet") => &[
            ("NumberReady", WellKnownField::Count("numberReady")),
            (
                "DesiredNumberScheduled",
                WellKnownField::Count("desiredNumberScheduled"),
            ),
            ("NumberAvailable", WellKnownField::Count("numberAvailable")),
        ],
        ("batch", "Job") => &[
            ("JobComplete", WellKnownField::Condition("Complete")),
            ("JobSucceeded", WellKnownField::Count("succeeded")),
        ],
        ("", "Pod") => &[
            ("PodReady", WellKnownField::Condition("Ready")),
            ("PodPhase", WellKnownField::Phase),
        ],
        _ => return None,
    })
}

pub fn has_well_known_status(group: &str, kind: &str) -> bool {
    well_known_sources(group, kind).is_some()
}

fn well_known(object: &Value) -> Result<Vec<FeedbackValue>, Error> {
    let Identity { group, kind, .. } = Identity::of(object);
    let sources =
        well_known_sources(group, kind).ok_or_else(|| Error::NotWellKnown(kind.into()))?;
    let status = &object["status"];
    let has_evidence = probes::has_evidence(object);
    let string = |value: &Value| {
        value.as_str().map(|text| FieldValue::String {
            string: text.into(),
        })
    };
    let values = sources.iter().filter_map(|(name, source)| {
        let value = match source {
            // Until a controller has written the status, a zero is only the server's default.
            WellKnownField::Count(field) => Some(status[field].as_i64().unwrap_or(0))
                .filter(|&count| has_evidence || count != 0)
                .map(|integer| FieldValue::Integer { integer }),
            WellKnownField::Condition(r#type) => {
                let found = items(&status["conditions"])
                    .iter()
                    .find(|c| c["type"] == *r#type);
                string(&found?["status"])
            }
            WellKnownField::Phase => string(&status["phase"]),
        };
        named(name, value)
    });
    Ok(values.collect())
}

fn follow(
    object: &Value,
    path: &FeedbackPath,
    budget: &mut Budget,
) -> Result<Option<FieldValue>, Error> {
    let found = Identity::of(object).version;
    if let Some(wanted) = path
        .version
        .as_deref()
        .filter(|&v| !v.is_empty() && v != found)
    {
        return Err(Error::Version {
            wanted: wanted.into(),
            found: found.into(),
        });
    }
    let path = JsonPath::parse(&path.path)?;
    let matches = path.select(object, budget)?;
    Ok(Some(match matches[..] {
        [] | [Value::Null] => return Ok(None),
        [Value::Bool(boolean)] => FieldValue::Boolean { boolean: *boolean },
        [Value::String(string)] if string.len() > MAX_FEEDBACK_VALUE_BYTES => {
            return Err(Error::TooLarge);
        }
        [Value::String(string)] => FieldValue::String {
            string: string.clone(),
        },
        [only] => match only.as_i64() {
            Some(integer) => FieldValue::Integer { integer },
            None => raw(only)?,
        },
        _ => raw(&matches)?,
    }))
}

fn raw(value: &impl Serialize) -> Result<FieldValue, Error> {
    // Writing stops at the end of the buffer, however much a path has matched.
    let mut buffer = vec![0; MAX_FEEDBACK_VALUE_BYTES];
    let mut free = buffer.as_mut_slice();
    serde_json::to_writer(&mut free, value).map_err(|_| Error::TooLarge)?;
    let length = MAX_FEEDBACK_VALUE_BYTES - free.len();
    Ok(FieldValue::JsonRaw {
        json_raw: String::from_utf8_lossy(&buffer[..length]).into_owned(),
    })
}
