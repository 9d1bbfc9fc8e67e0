//! Reads YAML and JSON as kubectl does, for the command line's files and the hub's request bodies.
//!
//! kubectl's YAML is version 1.1 as Go reads it, converted to JSON. No serde front end agrees with
//! it on every scalar, so only the syntax comes from a library:
//!
//! ```text
//! bytes ─ text ─┬─ events (parse and measure) ─ build (expand aliases) ─┬─ Document
//!               └─ json ────────────────────────────────────────────────┘
//! ```
//!
//! Errors give a line and a cause. They never quote the input, which may be a Secret.

mod build;
mod compat_fixups;
mod events;
mod json;
mod locate;
mod scalar;
mod size;
#[cfg(test)]
mod tests;
mod text;

use serde_json::Value;

pub use self::{
    json::parse_json,
    locate::line_of,
    size::{MAP as MAP_BYTES, VALUE as VALUE_BYTES},
};

use crate::limits;

/// One document of a file.
#[derive(Debug, Clone, PartialEq)]
pub struct Document<T = Value> {
    pub value: T,
    /// Where its content starts, counted from 1.
    pub line: usize,
    /// The lines of keys that repeat an earlier key. As with kubectl, the last one counts.
    pub repeated_keys: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Error {
    pub line: usize,
    pub cause: YamlErrorKind,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum YamlErrorKind {
    #[error("the input is larger than the limit of {} MiB", limits::MAX_INPUT_BYTES >> 20)]
    TooLarge,
    #[error("the input holds more values than fit the limit of {} MiB in memory", size::MAX_MEMORY_BYTES >> 20)]
    TooManyValues,
    #[error(
        "values are nested deeper than the limit of {} levels",
        limits::MAX_NESTING_LEVELS
    )]
    TooDeep,
    #[error("aliases expand past the limit of {} MiB in memory", size::MAX_ALIAS_BYTES >> 20)]
    AliasesTooLarge,
    #[error("an alias refers to the value that contains it")]
    AliasCycle,
    #[error("the text is not valid UTF-8 or UTF-16; save the file as UTF-8")]
    Encoding,
    #[error("control character U+{0:04X} is not allowed; is this a text file?")]
    ControlCharacter(u32),
    #[error("U+0000 is not allowed; if this is UTF-16 without a byte-order mark, save it as UTF-8")]
    Nul,
    #[error("invalid YAML at column {column}: {problem}")]
    Yaml { column: usize, problem: String },
    #[error("invalid JSON at column {column}: {problem}")]
    Json { column: usize, problem: String },
    #[error("a key is a list or a map; is this a template whose {{{{ … }}}} was not filled in?")]
    CollectionKey,
    #[error("a key is null; put it in quotes")]
    NullKey,
    #[error("a merge key (<<) needs a map or a list of maps")]
    BadMerge,
    #[error("JSON has no infinity or NaN; put the value in quotes")]
    NotFinite,
    #[error("the value does not fit its tag !!{0}")]
    WrongTag(&'static str),
    #[error("the input holds no document")]
    NoDocument,
    #[error("a second document starts here, and only one is expected")]
    SeveralDocuments,
}

impl YamlErrorKind {
    fn at(self, line: usize) -> Error {
        Error { line, cause: self }
    }
}

impl Error {
    /// Whether the input was refused for its size rather than its form.
    pub fn is_too_large(&self) -> bool {
        matches!(
            self.cause,
            YamlErrorKind::TooLarge | YamlErrorKind::TooManyValues | YamlErrorKind::AliasesTooLarge
        )
    }
}

/// Reads every document of a YAML or JSON file, in UTF-8 or UTF-16.
///
/// Empty documents are dropped. A `List` stays one document.
pub fn read_documents(bytes: &[u8]) -> Result<Vec<Document>, Error> {
    let mut documents = read(bytes, &['{'], parse_json, |text| {
        read_yaml(text, false, build::documents)
    })?;
    documents.retain(|document| !document.value.is_null());
    Ok(documents)
}

/// As [`read_documents`], but each document stays JSON text, which takes far less memory. Read it, or
/// parts of it, with [`parse_json`].
pub fn read_documents_as_json(bytes: &[u8]) -> Result<Vec<Document<String>>, Error> {
    let mut documents = read(bytes, &['{', '['], json::validated, |text| {
        read_yaml(text, true, build::json_documents)
    })?;
    documents.retain(|document| document.value != "null");
    Ok(documents)
}

/// Text that starts with one of `json_openers` is tried as JSON first. For kubectl that is `{`.
fn read<T>(
    bytes: &[u8],
    json_openers: &[char],
    from_json: fn(&str) -> serde_json::Result<T>,
    from_yaml: fn(text::Text) -> Result<Vec<Document<T>>, Error>,
) -> Result<Vec<Document<T>>, Error> {
    if bytes.len() > limits::MAX_INPUT_BYTES {
        return Err(YamlErrorKind::TooLarge.at(1));
    }
    let text = text::decode(bytes)?;
    if !text.content.trim_start().starts_with(json_openers) {
        return from_yaml(text);
    }
    // `{` also opens a YAML flow map. If the text is neither valid JSON nor valid YAML, report the
    // error of the parser that got further: that is the format the author meant.
    json::read(&text, from_json).or_else(|as_json| match as_json.cause {
        YamlErrorKind::Json { .. } => from_yaml(text).map_err(|as_yaml| {
            let is_syntax = matches!(as_yaml.cause, YamlErrorKind::Yaml { .. });
            if is_syntax && as_yaml.line <= as_json.line {
                as_json
            } else {
                as_yaml
            }
        }),
        _ => Err(as_json),
    })
}

/// Reads input that must hold exactly one document, such as a request body.
pub fn read_one(bytes: &[u8]) -> Result<Value, Error> {
    let mut documents = read_documents(bytes)?.into_iter();
    match (documents.next(), documents.next()) {
        (Some(only), None) => Ok(only.value),
        (_, Some(second)) => Err(YamlErrorKind::SeveralDocuments.at(second.line)),
        (None, None) => Err(YamlErrorKind::NoDocument.at(1)),
    }
}

fn read_yaml<T>(
    mut text: text::Text,
    folds: bool,
    build: fn(&[events::Token]) -> Result<T, Error>,
) -> Result<T, Error> {
    text.check_printable()?;
    let mut reparsed = 0;
    loop {
        let error = match events::tokenize(&text, folds) {
            Ok(tokens) => return build(&tokens),
            Err(events::TokenizeError::Refused(error)) => return Err(error),
            Err(events::TokenizeError::Syntax(error)) => error,
        };
        let fixed = (reparsed < compat_fixups::MAX_REPARSE_BYTES)
            .then(|| compat_fixups::fix_up(text.content.to_mut(), &error));
        match fixed.flatten() {
            Some(offset) => reparsed += offset,
            None => return Err(events::explain(&error, &text.content)),
        }
    }
}
