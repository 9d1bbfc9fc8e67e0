//! Finds the fields that `ignoreFields` names in a manifest. The agent leaves them alone, and
//! `work_validation` checks the entries.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use crate::api::work::IgnoreFields;
use roadstead_expr::{
    budget::Budget,
    jq,
    jsonpath::{self, JsonPath},
    path::{Path, Step},
};

/// Says which entry is wrong, and never quotes the manifest, which may be a Secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{notation}[{index}]: {cause}")]
pub struct Error {
    /// `jsonPaths`, `jsonPointers` or `jqPathExpressions`.
    pub notation: &'static str,
    pub index: usize,
    pub cause: ErrorKind,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ErrorKind {
    #[error(transparent)]
    JsonPath(#[from] jsonpath::Error),
    #[error("a JSON pointer starts with `/`, and `~` is followed by 0 or 1")]
    Pointer,
    #[error(transparent)]
    Jq(#[from] jq::Error),
    #[error("the object's apiVersion, kind, name and namespace cannot be ignored")]
    Identity,
}

/// The paths that exist in `manifest`, sorted, with none inside another.
pub fn locate(fields: &IgnoreFields, manifest: &Value) -> Result<Vec<Path>, Error> {
    let mut budget = Budget::new(jsonpath::STEPS_PER_OBJECT);
    let mut found = BTreeSet::new();
    for entry in entries(fields) {
        let paths = entry.locate(manifest, &mut budget);
        found.extend(paths.map_err(|cause| entry.error(cause))?);
    }
    let mut outermost: Vec<Path> = found.into_iter().collect();
    outermost.dedup_by(|later, earlier| later.starts_with(earlier));
    Ok(outermost)
}

/// The entries that are wrong whatever the manifest.
pub fn check(fields: &IgnoreFields) -> Vec<Error> {
    let faults = entries(fields).filter_map(|entry| Some(entry.error(entry.check().err()?)));
    faults.collect()
}

#[derive(Clone, Copy)]
enum Notation {
    JsonPath,
    Pointer,
    Jq,
}

struct Entry<'a> {
    notation: Notation,
    index: usize,
    text: &'a str,
}

fn entries(fields: &IgnoreFields) -> impl Iterator<Item = Entry<'_>> {
    let lists = [
        (Notation::JsonPath, &fields.json_paths),
        (Notation::Pointer, &fields.json_pointers),
        (Notation::Jq, &fields.jq_path_expressions),
    ];
    lists.into_iter().flat_map(|(notation, list)| {
        list.iter().enumerate().map(move |(index, text)| Entry {
            notation,
            index,
            text,
        })
    })
}

impl Entry<'_> {
    fn error(&self, cause: ErrorKind) -> Error {
        let notation = match self.notation {
            Notation::JsonPath => "jsonPaths",
            Notation::Pointer => "jsonPointers",
            Notation::Jq => "jqPathExpressions",
        };
        Error {
            notation,
            index: self.index,
            cause,
        }
    }

    fn check(&self) -> Result<(), ErrorKind> {
        match self.notation {
            Notation::JsonPath => drop(JsonPath::parse(self.text)?),
            Notation::Pointer => drop(pointer_tokens(self.text)?),
            Notation::Jq => jq::check(self.text)?,
        }
        Ok(())
    }

    fn locate(&self, manifest: &Value, budget: &mut Budget) -> Result<Vec<Path>, ErrorKind> {
        let paths = match self.notation {
            Notation::JsonPath => {
                let path = JsonPath::parse(self.text)?;
                paths_to(&path.select_present(manifest, budget)?, manifest)
            }
            Notation::Pointer => follow_pointer(pointer_tokens(self.text)?, manifest)
                .into_iter()
                .collect(),
            Notation::Jq => jq::paths(self.text, manifest, budget)?,
        };
        if paths.iter().any(|path| holds_identity(path)) {
            return Err(ErrorKind::Identity);
        }
        Ok(paths)
    }
}

fn holds_identity(path: &[Step]) -> bool {
    match path {
        [] => true,
        [Step::Key(key)] => matches!(key.as_str(), "apiVersion" | "kind" | "metadata"),
        [Step::Key(outer), Step::Key(key)] => {
            outer == "metadata" && (key == "name" || key == "namespace")
        }
        _ => false,
    }
}

/// The paths of `targets`, which are references into `root`.
fn paths_to(targets: &[&Value], root: &Value) -> Vec<Path> {
    fn visit(
        value: &Value,
        here: &mut Path,
        targets: &HashSet<*const Value>,
        found: &mut Vec<Path>,
    ) {
        if targets.contains(&std::ptr::from_ref(value)) {
            return found.push(here.clone());
        }
        let fields = value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, child)| (Step::Key(key.clone()), child));
        let items = value
            .as_array()
            .into_iter()
            .flatten()
            .enumerate()
            .map(|(at, child)| (Step::Index(at), child));
        for (step, child) in fields.chain(items) {
            here.push(step);
            visit(child, here, targets, found);
            here.pop();
        }
    }
    let targets = targets
        .iter()
        .map(|&target| std::ptr::from_ref(target))
        .collect();
    let mut found = Vec::new();
    visit(root, &mut Path::new(), &targets, &mut found);
    found
}

fn pointer_tokens(pointer: &str) -> Result<Vec<String>, ErrorKind> {
    let tokens = pointer.strip_prefix('/').ok_or(ErrorKind::Pointer)?;
    if !tokens
        .split('~')
        .skip(1)
        .all(|escaped| escaped.starts_with(['0', '1']))
    {
        return Err(ErrorKind::Pointer);
    }
    Ok(tokens
        .split('/')
        .map(|token| token.replace("~1", "/").replace("~0", "~"))
        .collect())
}

fn follow_pointer(tokens: Vec<String>, mut value: &Value) -> Option<Path> {
    let steps = tokens.into_iter().map(|token| {
        if value.is_array() {
            let index: usize = token.parse().ok()?;
            value = value.get(index)?;
            Some(Step::Index(index))
        } else {
            value = value.get(&token)?;
            Some(Step::Key(token))
        }
    });
    steps.collect()
}
