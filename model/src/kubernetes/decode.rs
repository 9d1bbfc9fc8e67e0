//! Decodes the JSON that a user wrote into a typed value, with errors that name the field.

use roadstead_expr::path::{self, Step};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use super::validation::{FieldError, FieldErrorType};

/// Each misplaced null costs one more pass over the input.
const MAX_NULLS_DROPPED: usize = 32;

#[derive(Debug)]
pub struct Decoded<T> {
    pub typed: T,
    /// The paths of the fields that the type does not have, such as `spec.workload.manifest`.
    pub unknown: Vec<String>,
}

/// Reads `value` as a `T`, and removes from it what `T` would not read: unknown fields, and
/// nulls, which Kubernetes takes as absent fields. All else stays as it was written.
pub fn decode<T: DeserializeOwned>(value: &mut Value) -> Result<Decoded<T>, FieldError> {
    let mut nulls_dropped = 0;
    loop {
        let mut unknown = Vec::new();
        let mut note = |path: serde_ignored::Path| unknown.push(steps_of(&path));
        let reader = serde_ignored::Deserializer::new(&*value, &mut note);
        let error = match serde_path_to_error::deserialize(reader) {
            Ok(typed) => {
                for path in &unknown {
                    remove_if(value, path, |_| true);
                }
                let unknown = unknown.iter().map(|path| display(path)).collect();
                return Ok(Decoded { typed, unknown });
            }
            Err(error) => error,
        };
        let path: Vec<_> = error.path().iter().filter_map(step_of).collect();
        nulls_dropped += 1;
        if nulls_dropped > MAX_NULLS_DROPPED || !remove_if(value, &path, Value::is_null) {
            return Err(explain(path, &error.into_inner().to_string()));
        }
    }
}

fn step_of(segment: &Segment) -> Option<Step> {
    match segment {
        Segment::Seq { index } => Some(Step::Index(*index)),
        Segment::Map { key } => Some(Step::Key(key.clone())),
        Segment::Enum { .. } | Segment::Unknown => None,
    }
}

fn steps_of(path: &serde_ignored::Path) -> Vec<Step> {
    use serde_ignored::Path;
    let (parent, step) = match path {
        Path::Root => return Vec::new(),
        Path::Seq { parent, index } => (parent, Some(Step::Index(*index))),
        Path::Map { parent, key } => (parent, Some(Step::Key(key.clone()))),
        Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => (parent, None),
    };
    let mut steps = steps_of(parent);
    steps.extend(step);
    steps
}

fn display(path: &[Step]) -> String {
    let steps = path.iter().enumerate().map(|(position, step)| match step {
        Step::Key(key) if position == 0 => key.clone(),
        Step::Key(key) => format!(".{key}"),
        Step::Index(index) => format!("[{index}]"),
    });
    steps.collect()
}

/// Removes the field at `path` if its value passes `test`, and says whether it did.
fn remove_if(root: &mut Value, path: &[Step], test: fn(&Value) -> bool) -> bool {
    let Some((Step::Key(last), parents)) = path.split_last() else {
        return false;
    };
    let parent = path::get_mut(root, parents);
    let fields = parent.and_then(Value::as_object_mut);
    fields.is_some_and(|fields| fields.get(last).is_some_and(test) && fields.remove(last).is_some())
}

/// Rewords serde's message, which names Rust types and quotes strings that may be secret.
fn explain(mut path: Vec<Step>, message: &str) -> FieldError {
    let (fault, detail) = if let Some(field) = message.strip_prefix("missing field ") {
        path.push(Step::Key(field.trim_matches('`').to_owned()));
        (FieldErrorType::Required, "must be set".to_owned())
    } else if let Some(rest) = message.strip_prefix("unknown variant ") {
        // A blank is accepted as unset, and is not worth offering.
        let choices = rest.replace("one of ``, ", "one of ").replace(", ``", "");
        (FieldErrorType::NotSupported, choices.replace('`', "\""))
    } else if let Some((found, wanted)) = mismatch(message) {
        (
            FieldErrorType::Invalid,
            format!("must be {wanted}, not {found}"),
        )
    } else {
        (FieldErrorType::Invalid, message.to_owned())
    };
    let field = display(&path);
    FieldError {
        field,
        fault,
        detail,
    }
}

fn mismatch(message: &str) -> Option<(&str, &str)> {
    let rest = message.strip_prefix("invalid type: ");
    let rest = rest.or_else(|| message.strip_prefix("invalid value: "))?;
    let (found, wanted) = rest.rsplit_once(", expected ")?;
    Some((json_type(found), json_type(wanted)))
}

fn json_type(serde_words: &str) -> &str {
    match serde_words.trim_start_matches("a ").split(' ').next() {
        Some("string") => "a string",
        Some("struct" | "map") => "an object",
        Some("sequence") => "a list",
        Some("i32" | "i64") => "an integer",
        Some("u32" | "u64" | "usize") => "an integer of 0 or more",
        _ => serde_words,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::work::ManifestWork;

    #[test]
    fn unknown_fields_and_nulls_go_and_the_rest_stays_as_written() {
        let manifest = json!({"metadata": {"creationTimestamp": null}, "anything": 1});
        let mut value = json!({"spek": 1, "spec": {
            "workload": {"manifests": [manifest]},
            "manifestConfigs": [{"resourceIdentifier": {"group": "", "nam": "x"}}],
            "roadstead": {"suspend": null},
        }});
        let decoded = decode::<ManifestWork>(&mut value).unwrap();
        assert_eq!(
            decoded.unknown,
            ["spec.manifestConfigs[0].resourceIdentifier.nam", "spek"]
        );
        let expected = json!({"spec": {
            "workload": {"manifests": [manifest]},
            "manifestConfigs": [{"resourceIdentifier": {"group": ""}}],
            "roadstead": {},
        }});
        assert_eq!(value, expected);
    }

    #[test]
    fn an_error_names_the_field_and_quotes_no_string() {
        for (spec, expected) in [
            (
                json!({"workload": {"manifests": "hunter2"}}),
                "spec.workload.manifests: must be a list, not a string",
            ),
            (
                json!({"deleteOption": {"ttlSecondsAfterFinished": true}}),
                "spec.deleteOption.ttlSecondsAfterFinished: must be an integer, not boolean `true`",
            ),
            (
                json!({"manifestConfigs": [{"feedbackRules": [{}]}]}),
                "spec.manifestConfigs[0].feedbackRules[0].type: must be set",
            ),
            (
                json!({"manifestConfigs": [{"feedbackScrapeType": "Push"}]}),
                r#"spec.manifestConfigs[0].feedbackScrapeType: "Push", expected one of "Poll", "Watch""#,
            ),
        ] {
            let error = decode::<ManifestWork>(&mut json!({"spec": spec})).unwrap_err();
            assert_eq!(error.to_string(), expected);
        }
    }
}
