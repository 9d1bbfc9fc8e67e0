//! Builds JSON values, or JSON text, from the tokens of `events`, which has already checked their depth and
//! expanded size.

use std::collections::{BTreeMap, HashSet};

use serde_json::{Map, Value};

use super::{
    Document, Error, YamlErrorKind,
    events::{Kind, Token},
    scalar::{self, Form},
};

pub(super) fn documents(tokens: &[Token]) -> Result<Vec<Document>, Error> {
    all(tokens, |builder| builder.value())
}

pub(super) fn json_documents(tokens: &[Token]) -> Result<Vec<Document<String>>, Error> {
    all(tokens, |builder| builder.json())
}

/// The value that starts at this token.
pub(super) fn json_at(tokens: &[Token], start: usize) -> Result<Document<String>, Error> {
    Builder::at(tokens, start).document(|builder| builder.json())
}

type Read<T> = fn(&mut Builder) -> Result<T, Error>;

fn all<T>(tokens: &[Token], read: Read<T>) -> Result<Vec<Document<T>>, Error> {
    let mut builder = Builder::at(tokens, 0);
    let mut documents = Vec::new();
    while builder.position < tokens.len() {
        documents.push(builder.document(read)?);
    }
    Ok(documents)
}

struct Builder<'a> {
    tokens: &'a [Token<'a>],
    position: usize,
    repeated_keys: Vec<usize>,
}

impl<'a> Builder<'a> {
    fn at(tokens: &'a [Token<'a>], position: usize) -> Self {
        Self {
            tokens,
            position,
            repeated_keys: Vec::new(),
        }
    }

    fn document<T>(&mut self, read: Read<T>) -> Result<Document<T>, Error> {
        Ok(Document {
            line: self.tokens[self.position].line,
            value: read(self)?,
            repeated_keys: std::mem::take(&mut self.repeated_keys),
        })
    }

    /// The next token, or none at the end of a list or map.
    fn next(&mut self) -> Option<&'a Token<'a>> {
        let token = self.tokens.get(self.position)?;
        self.position += 1;
        (!matches!(token.kind, Kind::End)).then_some(token)
    }

    fn value(&mut self) -> Result<Value, Error> {
        self.next()
            .map_or(Ok(Value::Null), |token| self.value_from(token))
    }

    fn value_from(&mut self, token: &Token) -> Result<Value, Error> {
        match &token.kind {
            Kind::Scalar(text, form) => {
                scalar::value(text, *form).map_err(|cause| cause.at(token.line))
            }
            Kind::Alias(start) => Self::at(self.tokens, *start).value(),
            Kind::List => {
                let mut items = Vec::new();
                while let Some(item) = self.next() {
                    items.push(self.value_from(item)?);
                }
                Ok(items.into())
            }
            Kind::Map => Ok(Value::from_iter(self.map(|it| it.value(), |value| value)?)),
            Kind::End => Ok(Value::Null),
            // Only a merge key needs the value of what was folded.
            Kind::Folded(folded) => {
                self.repeated_keys.extend(&folded.repeated_keys);
                super::parse_json(&folded.value).map_err(|_| YamlErrorKind::BadMerge.at(token.line))
            }
        }
    }

    fn json(&mut self) -> Result<String, Error> {
        self.next()
            .map_or(Ok("null".into()), |token| self.json_from(token))
    }

    fn json_from(&mut self, token: &Token) -> Result<String, Error> {
        let separator = |json: &str| if json.len() > 1 { "," } else { "" };
        Ok(match &token.kind {
            Kind::Scalar(..) | Kind::End => self.value_from(token)?.to_string(),
            Kind::Alias(start) => Self::at(self.tokens, *start).json()?,
            Kind::List => {
                let mut json = String::from("[");
                while let Some(item) = self.next() {
                    json.extend([separator(&json), &self.json_from(item)?]);
                }
                json + "]"
            }
            Kind::Map => {
                let mut json = String::from("{");
                for (key, field) in self.map(|it| it.json(), |value| value.to_string())? {
                    json.extend([separator(&json), &Value::from(key).to_string(), ":", &field]);
                }
                json + "}"
            }
            Kind::Folded(folded) => {
                self.repeated_keys.extend(&folded.repeated_keys);
                folded.value.clone()
            }
        })
    }

    /// `convert` is for the entries that a merge key brings.
    fn map<T>(
        &mut self,
        read: Read<T>,
        convert: fn(Value) -> T,
    ) -> Result<BTreeMap<String, T>, Error> {
        let mut map = BTreeMap::new();
        // The keys that came from a merge. Overriding them is normal, so it is not reported as a
        // repeated key.
        let mut merged = HashSet::new();
        while let Some(key) = self.next() {
            if matches!(&key.kind, Kind::Scalar(text, Form::Plain) if text == "<<") {
                // Unlike the YAML specification, kubectl lets a merge override earlier keys.
                let entries = merge(self.value()?).ok_or(YamlErrorKind::BadMerge.at(key.line))?;
                merged.extend(entries.keys().cloned());
                map.extend(
                    entries
                        .into_iter()
                        .map(|(key, value)| (key, convert(value))),
                );
                continue;
            }
            let name = self.key(key).map_err(|cause| cause.at(key.line))?;
            let overrides_merge = merged.remove(&name);
            if map.insert(name, read(self)?).is_some() && !overrides_merge {
                self.repeated_keys.push(key.line);
            }
        }
        Ok(map)
    }

    fn key(&self, token: &Token) -> Result<String, YamlErrorKind> {
        match &token.kind {
            Kind::Scalar(text, form) => scalar::key(text, *form),
            Kind::Alias(start) => self.key(&self.tokens[*start]),
            _ => Err(YamlErrorKind::CollectionKey),
        }
    }
}

/// The entries that the value of a merge key brings. Of several maps, the first wins.
fn merge(value: Value) -> Option<Map<String, Value>> {
    match value {
        Value::Object(map) => Some(map),
        Value::Array(maps) => {
            let mut entries = Map::new();
            for map in maps.into_iter().rev() {
                let Value::Object(map) = map else { return None };
                entries.extend(map);
            }
            Some(entries)
        }
        _ => None,
    }
}
