//! Collects the parser's events into a flat list of tokens, for `build`. Aliases are measured here
//! but not expanded, so that an alias bomb is refused before it has cost anything.

use std::borrow::Cow;
use std::collections::HashMap;

use serde_saphyr::granit_parser::{self, ErrorKind, Event, Parser, ScalarStyle, ScanError, Tag};

use super::{Document, Error, YamlErrorKind, build, scalar::Form, size, text::Text};
use crate::limits::MAX_NESTING_LEVELS;

pub(super) struct Token<'a> {
    pub kind: Kind<'a>,
    pub line: usize,
}

pub(super) enum Kind<'a> {
    Scalar(Cow<'a, str>, Form),
    /// The index of the token that starts the anchored value.
    Alias(usize),
    List,
    Map,
    End,
    /// A whole list or map, in place of its tokens.
    Folded(Box<Document<String>>),
}

/// A list or map of this many tokens is folded, since they take several times the size of its JSON.
const MIN_FOLDED_TOKENS: usize = 1024;

/// The position and size of a value in the token list, with its aliases counted as if expanded.
#[derive(Clone, Copy)]
struct Extent {
    start: usize,
    bytes: usize,
    levels: usize,
}

#[derive(Default)]
struct Tokenizer<'a> {
    tokens: Vec<Token<'a>>,
    /// The lists and maps that have not ended yet, each with its anchor or 0.
    open: Vec<(Extent, usize)>,
    anchors: HashMap<usize, Extent>,
    bytes: usize,
    alias_bytes: usize,
    /// The last token that an alias may refer to.
    last_anchored: usize,
}

pub(super) fn options() -> granit_parser::Options {
    granit_parser::options! { emit_comments: false, bom_inside_document_as_content: true }
}

pub(super) enum TokenizeError {
    Syntax(ScanError),
    Refused(Error),
}

/// The root values of all documents, one after the other. With `folds`, large lists and maps become
/// JSON as soon as they end.
pub(super) fn tokenize<'a>(text: &'a Text, folds: bool) -> Result<Vec<Token<'a>>, TokenizeError> {
    let mut tokenizer = Tokenizer::default();
    for event in Parser::new_from_str_with_options(&text.content, options()) {
        let (event, span) = event.map_err(TokenizeError::Syntax)?;
        let line = span.start.line();
        if let Some((value, _)) = event.scalar() {
            text.check_intact(value, line)
                .map_err(TokenizeError::Refused)?;
        }
        let (depth, innermost) = (
            tokenizer.open.len(),
            tokenizer.open.last().map(|it| it.0.start),
        );
        tokenizer
            .take(event, line)
            .map_err(|cause| TokenizeError::Refused(cause.at(line)))?;
        if let Some(ended) = innermost.filter(|_| folds && tokenizer.open.len() < depth) {
            tokenizer.fold(ended).map_err(TokenizeError::Refused)?;
        }
    }
    Ok(tokenizer.tokens)
}

impl<'a> Tokenizer<'a> {
    fn take(&mut self, event: Event<'a>, line: usize) -> Result<(), YamlErrorKind> {
        let start = self.tokens.len();
        let extent = |bytes, levels| Extent {
            start,
            bytes,
            levels,
        };
        let kind = match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let scalar = extent(size::VALUE + value.len(), 0);
                self.check_limits(scalar)?;
                self.finish(scalar, anchor_id);
                Kind::Scalar(value, form(style, tag.as_deref()))
            }
            Event::Alias { anchor_id, .. } => {
                let anchored = *self
                    .anchors
                    .get(&anchor_id)
                    .ok_or(YamlErrorKind::AliasCycle)?;
                self.alias_bytes += anchored.bytes;
                if self.alias_bytes > size::MAX_ALIAS_BYTES {
                    return Err(YamlErrorKind::AliasesTooLarge);
                }
                self.check_limits(anchored)?;
                self.finish(anchored, 0);
                Kind::Alias(anchored.start)
            }
            Event::SequenceStart { anchor_id, .. } => {
                self.begin(extent(size::VALUE, 1), anchor_id)?;
                Kind::List
            }
            Event::MappingStart { anchor_id, .. } => {
                self.begin(extent(size::MAP, 1), anchor_id)?;
                Kind::Map
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                if let Some((collection, anchor)) = self.open.pop() {
                    self.finish(collection, anchor);
                }
                Kind::End
            }
            _ => return Ok(()),
        };
        self.tokens.push(Token { kind, line });
        Ok(())
    }

    /// Folds the tokens from `start` on, unless an alias may refer to one inside.
    fn fold(&mut self, start: usize) -> Result<(), Error> {
        if self.tokens.len() - start >= MIN_FOLDED_TOKENS && self.last_anchored <= start {
            let folded = build::json_at(&self.tokens, start)?;
            self.tokens.truncate(start + 1);
            self.tokens[start].kind = Kind::Folded(Box::new(folded));
        }
        Ok(())
    }

    fn check_limits(&mut self, value: Extent) -> Result<(), YamlErrorKind> {
        self.bytes += value.bytes;
        if self.bytes > size::MAX_MEMORY_BYTES {
            Err(YamlErrorKind::TooManyValues)
        } else if self.open.len() + value.levels > MAX_NESTING_LEVELS {
            Err(YamlErrorKind::TooDeep)
        } else {
            Ok(())
        }
    }

    fn begin(&mut self, collection: Extent, anchor: usize) -> Result<(), YamlErrorKind> {
        self.check_limits(collection)?;
        self.open.push((collection, anchor));
        Ok(())
    }

    fn finish(&mut self, value: Extent, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, value);
            self.last_anchored = self.last_anchored.max(value.start);
        }
        if let Some((parent, _)) = self.open.last_mut() {
            parent.bytes += value.bytes;
            parent.levels = parent.levels.max(value.levels + 1);
        }
    }
}

fn form(style: ScalarStyle, tag: Option<&Tag>) -> Form {
    match tag {
        None if matches!(style, ScalarStyle::Plain { .. }) => Form::Plain,
        None => Form::Text,
        Some(tag) => match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
            Some("null") => Form::Null,
            Some("bool") => Form::Bool,
            Some("int") => Form::Int,
            Some("float") => Form::Float,
            Some("binary") => Form::Binary,
            Some("merge") => Form::Plain,
            _ => Form::Text,
        },
    }
}

pub(super) fn explain(error: &ScanError, text: &str) -> Error {
    let column = error.marker().col() + 1;
    let line = error.marker().line();
    if let Some(paste_error) = paste_error(text, line) {
        return paste_error;
    }
    let problem = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return YamlErrorKind::TooDeep.at(line),
        // The parser's own message would quote the character.
        ErrorKind::UnexpectedCharacter { .. } => {
            "a value cannot start with this character; put it in quotes".to_owned()
        }
        ErrorKind::UnknownAnchor => {
            "the alias has no anchor; put a value that starts with * in quotes".to_owned()
        }
        kind @ (ErrorKind::MappingValueNotAllowed | ErrorKind::InvalidColonPlacement) => {
            format!("{kind}; check the indentation, and put a value that holds \": \" in quotes")
        }
        kind @ (ErrorKind::ExpectedBlockMappingKey | ErrorKind::ExpectedBlockSequenceEntry) => {
            format!("{kind}; check the indentation")
        }
        kind => kind.to_string(),
    };
    YamlErrorKind::Yaml { column, problem }.at(line)
}

/// Looks for characters that come from copying a web page. The parser may fail only on the line
/// after them.
fn paste_error(text: &str, error_line: usize) -> Option<Error> {
    let nearby = text.lines().zip(1..=error_line);
    nearby
        .skip(error_line.saturating_sub(2))
        .find_map(|(content, line)| {
            let (column, problem) = match content.chars().position(|c| c == '\u{A0}') {
                Some(index) => (
                    index + 1,
                    "this is a no-break space; replace it with a plain one",
                ),
                None if content.starts_with("```") => {
                    (1, "this is a Markdown code fence; remove it")
                }
                None => return None,
            };
            let problem = problem.to_owned();
            Some(YamlErrorKind::Yaml { column, problem }.at(line))
        })
}
