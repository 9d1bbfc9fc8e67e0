//! Reading a stream of JSON objects, which need no separator.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::{
    Document, Error, YamlErrorKind, scalar, size,
    text::{Text, line_breaks},
};
use crate::{
    limits::MAX_NESTING_LEVELS,
    literal::{Literal, RESERVED_KEY},
};

pub(super) fn read<T>(
    text: &Text,
    parse: fn(&str) -> serde_json::Result<T>,
) -> Result<Vec<Document<T>>, Error> {
    let mut documents = Vec::new();
    let mut rest = &*text.content;
    let mut line = 1;
    let mut bytes = 0;
    loop {
        let content = rest.trim_start();
        line += line_breaks(&rest[..rest.len() - content.len()]);
        if content.is_empty() {
            return Ok(documents);
        }
        let (source, after) = content.split_at(measure(content, line, &mut bytes)?);
        let value = parse(source).map_err(|error| explain(&error, line))?;
        text.check_intact(source, line)?;
        documents.push(Document {
            value,
            line,
            repeated_keys: repeated_keys(source, line),
        });
        line += line_breaks(source);
        rest = after;
    }
}

/// Finds where the first value ends, and checks it against the limits without building it.
fn measure(text: &str, first_line: usize, bytes: &mut usize) -> Result<usize, Error> {
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    for (offset, byte) in text.bytes().enumerate() {
        if in_string {
            in_string = escaped || byte != b'"';
            escaped = !escaped && byte == b'\\';
            continue;
        }
        match byte {
            b'"' => in_string = true,
            b',' | b':' => *bytes += size::VALUE,
            b'{' | b'[' => {
                depth += 1;
                *bytes += if byte == b'{' { size::MAP } else { size::VALUE };
            }
            b'}' | b']' if depth <= 1 => return Ok(offset + 1),
            b'}' | b']' => depth -= 1,
            _ => continue,
        }
        let refuse =
            |cause: YamlErrorKind| Err(cause.at(first_line + line_breaks(&text[..offset])));
        if depth > MAX_NESTING_LEVELS {
            return refuse(YamlErrorKind::TooDeep);
        }
        if *bytes > size::MAX_MEMORY_BYTES {
            return refuse(YamlErrorKind::TooManyValues);
        }
    }
    Ok(text.len())
}

pub(super) fn validated(source: &str) -> serde_json::Result<String> {
    serde_json::from_str::<serde::de::IgnoredAny>(source).map(|_| source.to_owned())
}

/// Reads JSON whose depth has been checked, with its numbers as kubectl writes them.
pub fn parse_json(source: &str) -> serde_json::Result<Value> {
    let mut deserializer = serde_json::Deserializer::from_str(source);
    // The library's limit is one level lower than ours, and `measure` has already enforced ours.
    deserializer.disable_recursion_limit();
    let Literal(mut value) = Literal::deserialize(&mut deserializer)?;
    deserializer.end()?;
    if has_reserved_key(&value) {
        let problem = format!("the key {RESERVED_KEY} is reserved");
        return Err(serde::de::Error::custom(problem));
    }
    normalise_numbers(&mut value);
    Ok(value)
}

fn has_reserved_key(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_reserved_key),
        Value::Object(map) => map.contains_key(RESERVED_KEY) || map.values().any(has_reserved_key),
        _ => false,
    }
}

/// The lines of the keys that are spelt like an earlier key of the same object. `source` must be
/// valid JSON.
fn repeated_keys(source: &str, mut line: usize) -> Vec<usize> {
    let (mut lines, mut objects) = (Vec::new(), Vec::new());
    let (mut string, mut in_string, mut escaped, mut counted) = (0..0, false, false, 0);
    for (offset, byte) in source.bytes().enumerate() {
        if in_string {
            in_string = escaped || byte != b'"';
            escaped = !escaped && byte == b'\\';
            string.end = offset;
            continue;
        }
        match byte {
            b'"' => (in_string, string.start) = (true, offset + 1),
            b'{' => objects.push(BTreeSet::new()),
            b'}' => drop(objects.pop()),
            b':' if objects
                .last_mut()
                .is_some_and(|keys| !keys.insert(&source[string.clone()])) =>
            {
                line += line_breaks(&source[counted..string.start]);
                counted = string.start;
                lines.push(line);
            }
            _ => {}
        }
    }
    lines
}

fn normalise_numbers(value: &mut Value) {
    match value {
        Value::Number(number) if !number.is_i64() => {
            if let Some(float) = number.as_f64() {
                *value = scalar::number(float);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(normalise_numbers),
        Value::Object(map) => map.values_mut().for_each(normalise_numbers),
        _ => {}
    }
}

fn explain(error: &serde_json::Error, first_line: usize) -> Error {
    let message = error.to_string();
    let problem = message.split(" at line ").next().unwrap_or_default();
    let cause = YamlErrorKind::Json {
        column: error.column().max(1),
        problem: problem.to_owned(),
    };
    cause.at(first_line + error.line().saturating_sub(1))
}
