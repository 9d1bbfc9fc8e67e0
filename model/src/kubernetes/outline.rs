//! An object as a JSON value in which a digest stands for each manifest. The hub patches, merges and
//! compares objects in this form, so that it never parses all of a large work at once.
//!
//! A list is always replaced whole, and equal manifests have equal digests. So code that does not
//! look inside a manifest can treat the value as the object itself.

use std::collections::{BTreeMap, HashMap};

use roadstead_expr::yaml::{MAP_BYTES, VALUE_BYTES};
use serde_json::{Value, value::RawValue};

use super::raw_manifest::{RawManifest, splice};
use crate::canonical;

/// The keys that lead to a list of manifests, or `None` where there is no such list.
pub type ManifestsPath = Option<&'static [&'static str]>;

/// Parses a part of the text that [`Outline::read`] is given.
pub type Parser = fn(&str) -> serde_json::Result<Value>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Outline {
    /// An item of the list that is not a known digest is itself the manifest.
    pub value: Value,
    path: ManifestsPath,
    /// By digest.
    manifests: HashMap<String, RawManifest>,
}

/// For a value that has no list of manifests.
impl From<Value> for Outline {
    fn from(value: Value) -> Self {
        Self {
            value,
            ..Self::default()
        }
    }
}

impl Outline {
    /// `value` has an empty list at `path`, into which the manifests go.
    pub fn join(value: Value, path: ManifestsPath, manifests: Vec<RawManifest>) -> Self {
        let mut outline = Self {
            path,
            ..value.into()
        };
        outline.set_manifests(manifests);
        outline
    }

    pub fn read(json: &str, path: ManifestsPath, parse: Parser) -> serde_json::Result<Self> {
        let mut outline = Self::join(Value::Null, path, Vec::new());
        outline.value = outline.read_part(json, path, parse)?;
        Ok(outline)
    }

    /// Reads a value that is to become a part of this one. `path` leads from that part to the list.
    pub fn read_part(
        &mut self,
        json: &str,
        path: ManifestsPath,
        parse: Parser,
    ) -> serde_json::Result<Value> {
        match (json.trim_start().bytes().next(), path) {
            (Some(b'['), Some([])) => {
                let items: Vec<&RawValue> = serde_json::from_str(json)?;
                let digest = |item: &RawValue| Ok(self.remember(parse(item.get())?.into()));
                items.into_iter().map(digest).collect()
            }
            (Some(b'{'), Some([next, rest @ ..])) => {
                let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json)?;
                let read = |(key, field): (String, &RawValue)| {
                    let path = (key == *next).then_some(rest);
                    Ok((key, self.read_part(field.get(), path, parse)?))
                };
                fields.into_iter().map(read).collect()
            }
            _ => parse(json),
        }
    }

    /// Returns the item that stands for the manifest in the list.
    pub fn remember(&mut self, manifest: RawManifest) -> Value {
        let digest = canonical::digest(manifest.json().as_bytes());
        self.manifests.entry(digest.clone()).or_insert(manifest);
        digest.into()
    }

    /// Call it before parts of `other` are copied into this value.
    pub fn remember_all(&mut self, other: &Self) {
        self.manifests.extend(other.manifests.clone());
    }

    /// Frees the manifests that are no longer in the list.
    pub fn forget_unused(&mut self) {
        let mut known = std::mem::take(&mut self.manifests);
        let digests = self.list().into_iter().flatten().filter_map(Value::as_str);
        self.manifests = digests.filter_map(|it| known.remove_entry(it)).collect();
    }

    /// The part under `key`, as an outline of its own.
    pub fn take(&mut self, key: &str) -> Self {
        let value = self.value.get_mut(key).map(Value::take).unwrap_or_default();
        match self.path {
            Some([first, rest @ ..]) if *first == key => Self {
                value,
                path: Some(rest),
                manifests: std::mem::take(&mut self.manifests),
            },
            _ => value.into(),
        }
    }

    pub fn path(&self) -> ManifestsPath {
        self.path
    }

    pub fn list(&self) -> Option<&Vec<Value>> {
        let mut steps = self.path?.iter();
        steps
            .try_fold(&self.value, |value, key| value.get(key))?
            .as_array()
    }

    pub fn list_mut(&mut self) -> Option<&mut Vec<Value>> {
        let mut steps = self.path?.iter();
        steps
            .try_fold(&mut self.value, |value, key| value.get_mut(key))?
            .as_array_mut()
    }

    /// The manifest that an item of the list stands for.
    pub fn manifest(&self, item: &Value) -> RawManifest {
        let known = item.as_str().and_then(|digest| self.manifests.get(digest));
        known.cloned().unwrap_or_else(|| item.clone().into())
    }

    /// `None` if the value has no list at the path.
    pub fn manifests(&self) -> Option<Vec<RawManifest>> {
        Some(
            self.list()?
                .iter()
                .map(|item| self.manifest(item))
                .collect(),
        )
    }

    /// Does nothing if the value has no list at the path.
    pub fn set_manifests(&mut self, manifests: Vec<RawManifest>) {
        self.manifests.clear();
        let items = manifests.into_iter().map(|it| self.remember(it)).collect();
        if let Some(list) = self.list_mut() {
            *list = items;
        }
    }

    /// The canonical JSON of the whole object.
    pub fn to_json(&self) -> String {
        self.json_under(&[])
    }

    /// The canonical JSON of the part that these keys lead to, which may hold the whole list.
    pub fn json_under(&self, keys: &[&str]) -> String {
        let part = keys.iter().fold(&self.value, |value, key| &value[key]);
        match self.path.and_then(|path| path.strip_prefix(keys)) {
            Some(rest) => splice(part, rest, &self.manifests().unwrap_or_default()),
            None => canonical::to_string(part),
        }
    }
}

/// About how much memory JSON text takes as an [`Outline`], apart from copies of the text itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ParsedSize {
    /// The outline's value.
    pub rest: usize,
    /// The largest manifest, while it is parsed.
    pub manifest: usize,
}

impl ParsedSize {
    /// It allocates nothing, so it can come before the decision to parse. A key that is spelt with
    /// escapes is not recognised, which only makes the estimate larger.
    pub fn of(json: &[u8], path: ManifestsPath) -> Self {
        let (mut size, mut current) = (Self::default(), 0);
        // `matched` of the open objects and lists lie on the path. The last of those is the list.
        let (mut depth, mut matched) = (0_usize, 0);
        let list_depth = path.map(|path| path.len() + 1);
        let (mut string, mut in_string, mut escaped) = (0..0, false, false);
        for (offset, byte) in json.iter().enumerate() {
            if in_string {
                in_string = escaped || *byte != b'"';
                escaped = !escaped && *byte == b'\\';
                string.end = offset;
                continue;
            }
            let bytes = match byte {
                b'"' => {
                    (in_string, string.start) = (true, offset + 1);
                    continue;
                }
                b'}' | b']' => {
                    depth = depth.saturating_sub(1);
                    matched = matched.min(depth);
                    continue;
                }
                b',' | b':' => VALUE_BYTES,
                b'{' | b'[' => {
                    let is_on_path = |path: &[&str]| {
                        let opener = if depth == path.len() { b'[' } else { b'{' };
                        let key = || json.get(string.clone()) == Some(path[depth - 1].as_bytes());
                        depth <= path.len() && *byte == opener && (depth == 0 || key())
                    };
                    matched += usize::from(matched == depth && path.is_some_and(is_on_path));
                    depth += 1;
                    if *byte == b'{' {
                        MAP_BYTES
                    } else {
                        4 * VALUE_BYTES
                    }
                }
                _ => continue,
            };
            if Some(matched) != list_depth {
                size.rest += bytes;
            } else if depth == matched {
                // The next item begins. It takes a digest, and the parts of a `RawManifest`.
                (size.rest, current) = (size.rest + 4 * VALUE_BYTES, 0);
            } else {
                current += bytes;
                size.manifest = size.manifest.max(current);
            }
        }
        size
    }
}

impl std::ops::Add for ParsedSize {
    type Output = Self;

    /// Both outlines are held together, but only one manifest is parsed at a time.
    fn add(self, other: Self) -> Self {
        Self {
            rest: self.rest + other.rest,
            manifest: self.manifest.max(other.manifest),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const PATH: ManifestsPath = Some(&["spec", "list"]);

    #[test]
    fn an_outline_gives_back_its_object() {
        for object in [
            json!({"list": [{}], "spec": {"list": [{"b": 1, "a": [2]}, "text", null, {}, {}]}}),
            json!({"spec": {"list": {"0": {}}}}),
            json!({"spec": [[{"a": 1}]]}),
            json!(null),
        ] {
            let text = format!(" {object:#}");
            let outline = Outline::read(&text, PATH, |json| serde_json::from_str(json)).unwrap();
            assert!(outline.list().into_iter().flatten().all(Value::is_string));
            assert_eq!(outline.to_json(), canonical::to_string(&object));
        }
    }

    #[test]
    fn only_the_list_at_the_path_counts_as_parsed_in_turn() {
        let size = |object: Value| ParsedSize::of(object.to_string().as_bytes(), PATH);
        let list = json!(vec![json!({"maps": vec![json!({}); 100]}); 10]);
        let in_turn = size(json!({"a": "\"{[", "spec": {"list": list}}));
        assert!(in_turn.rest < 10 * MAP_BYTES, "{in_turn:?}");
        assert!(
            (100..120).contains(&(in_turn.manifest / MAP_BYTES)),
            "{in_turn:?}"
        );
        for elsewhere in [
            json!({"list": list}),
            json!({"spec": {"list": [], "other": list}}),
            json!({"spec": ["list", list]}),
            json!({"a": {"spec": {"list": list}}}),
        ] {
            assert!(size(elsewhere).rest > 1000 * MAP_BYTES);
        }
    }
}
