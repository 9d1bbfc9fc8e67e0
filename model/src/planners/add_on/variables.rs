//! Substitutes `{{NAME}}` in a template. Only the text of a string changes, in one pass, so a value can
//! add no field. Whatever is not a known variable stays, such as a Prometheus alert's `{{ $labels.pod }}`.

use serde_json::Value;

const OPENING: &str = "{{";

pub(super) fn may_have_variable(text: &str) -> bool {
    text.contains(OPENING)
}

pub(crate) fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit()) && name.chars().all(is_name_character)
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// `value` gives a variable's value, if it has one.
pub(crate) fn substitute(json: &mut Value, value: &mut impl FnMut(&str) -> Option<String>) {
    match json {
        Value::String(text) if may_have_variable(text) => *text = in_text(text, value),
        Value::Array(items) => items.iter_mut().for_each(|item| substitute(item, value)),
        Value::Object(fields) => {
            fields
                .values_mut()
                .for_each(|field| substitute(field, value));
            if fields.keys().any(|key| may_have_variable(key)) {
                let entries = std::mem::take(fields).into_iter();
                *fields = entries
                    .map(|(key, field)| (in_text(&key, value), field))
                    .collect();
            }
        }
        _ => {}
    }
}

pub(super) fn in_text(mut rest: &str, value: &mut impl FnMut(&str) -> Option<String>) -> String {
    let mut result = String::new();
    while let Some(start) = rest.find(OPENING) {
        let inner = &rest[start + OPENING.len()..];
        let (name, after) = inner.split_at(
            inner
                .find(|it| !is_name_character(it))
                .unwrap_or(inner.len()),
        );
        let after = after.strip_prefix("}}").filter(|_| is_variable_name(name));
        match after.and_then(|after| Some((value(name)?, after))) {
            Some((value, after)) => {
                result.extend([&rest[..start], &value]);
                rest = after;
            }
            // The next brace may open a variable, as in `{{{NAME}}}`.
            None => {
                result.push_str(&rest[..=start]);
                rest = &rest[start + 1..];
            }
        }
    }
    result + rest
}
