//! Applies a JSON Patch for `edit`, within limits. Without them, a few `copy` operations could
//! double an object's size again and again.

use std::collections::BTreeMap;

use http::StatusCode;
use json_patch::{AddOperation, PatchOperation, RemoveOperation, jsonptr::Pointer};
use roadstead_expr::yaml::parse_json;
use roadstead_model::{
    canonical,
    kubernetes::outline::{Outline, ParsedSize},
    limits,
};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{ApiError, body::unreadable, memory::Size};

/// Kubernetes' own limit.
const MAX_OPERATIONS: usize = 10_000;
/// A manifest is parsed again whenever the operations return to it.
const MAX_PARSED_TEXT_BYTES: usize = 8 * limits::MAX_WORK_SPEC_BYTES;
/// Manifests that were replaced are freed after this much text has been handled.
const MAX_UNUSED_BYTES: usize = 4 << 20;

/// `reserve` is told the size of what the patch has added, before that is parsed.
pub(super) fn apply_json_patch(
    object: Outline,
    patch: &str,
    reserve: impl Fn(Size) -> Result<(), ApiError>,
) -> Result<Outline, ApiError> {
    let not_a_list = |_| ApiError::bad_request("a JSON patch must be a list of operations");
    let counted: Vec<serde::de::IgnoredAny> = serde_json::from_str(patch).map_err(not_a_list)?;
    if counted.len() > MAX_OPERATIONS {
        return Err(ApiError::too_large(format!(
            "a JSON patch may have at most {MAX_OPERATIONS} operations"
        )));
    }
    let operations: Vec<&RawValue> = serde_json::from_str(patch).map_err(not_a_list)?;
    let mut patching = Patching {
        object,
        reserve: &reserve,
        added: Size::of_text(patch.len()),
        open: None,
        open_bytes: 0,
        relocated: 0,
        parsed: 0,
        unused: 0,
    };
    for (index, operation) in operations.into_iter().enumerate() {
        let (operation, value) = read_operation(operation).ok_or_else(|| {
            ApiError::bad_request(format!("operation {index} of the JSON patch needs a known op, a path that starts with /, and its value or from"))
        })?;
        patching.apply(index, operation, value)?;
    }
    patching.focus(Pointer::root())?;
    patching.object.forget_unused();
    Ok(patching.object)
}

/// The operation with a null for its value, and the value's text.
fn read_operation(operation: &RawValue) -> Option<(PatchOperation, &str)> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(operation.get()).ok()?;
    let value = fields.get("value").map(|value| value.get());
    let mut known = serde_json::Map::from_iter(value.map(|_| ("value".into(), Value::Null)));
    for key in ["op", "path", "from"] {
        let text = fields
            .get(key)
            .map(|it| serde_json::from_str::<String>(it.get()));
        known.extend(
            text.and_then(Result::ok)
                .map(|text| (key.into(), text.into())),
        );
    }
    let operation = PatchOperation::deserialize(Value::Object(known)).ok()?;
    Some((operation, value.unwrap_or_default()))
}

/// Where a pointer leads, in relation to the list of manifests.
enum Place {
    /// To the list or a value that holds it, with the keys from the root and those to the list.
    AroundList(&'static [&'static str], &'static [&'static str]),
    Manifest,
    /// The index is absent if it is no number.
    InManifest(Option<usize>),
    Elsewhere,
}

struct Patching<'a> {
    object: Outline,
    reserve: &'a dyn Fn(Size) -> Result<(), ApiError>,
    added: Size,
    /// The index of the one manifest that is parsed in place of its digest, and its size in memory.
    open: Option<usize>,
    open_bytes: usize,
    /// These count bytes of text, toward the limits.
    relocated: usize,
    parsed: usize,
    unused: usize,
}

impl Patching<'_> {
    fn apply(
        &mut self,
        index: usize,
        mut operation: PatchOperation,
        value: &str,
    ) -> Result<(), ApiError> {
        let path = operation.path().to_owned();
        let run = |object: &mut Outline, operation| {
            json_patch::patch_unsafe(&mut object.value, &[operation]).map_err(|error| {
                let kind = error.kind;
                let message =
                    format!("operation {index} of the JSON patch failed at {path}: {kind}");
                ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", message)
            })
        };
        // A copy or a move goes through the text, since it may take a value into or out of the list.
        let (from, is_move) = match &operation {
            PatchOperation::Copy(copy) => (Some(copy.from.clone()), false),
            PatchOperation::Move(moved) => (Some(moved.from.clone()), true),
            _ => (None, false),
        };
        let mut source = None;
        if let Some(from) = from {
            self.focus(&from)?;
            let is_into_itself = is_move && path != from && path.starts_with(&from);
            source = self.json_at(&from).filter(|_| !is_into_itself);
            let Some(json) = &source else {
                // The library says why it fails.
                return run(&mut self.object, operation);
            };
            self.relocated += json.len();
            self.added.text += json.len();
            if self.relocated > limits::MAX_WORK_SPEC_BYTES {
                let max = limits::MAX_WORK_SPEC_BYTES >> 20;
                return Err(ApiError::too_large(format!(
                    "a JSON patch may copy and move at most {max} MiB"
                )));
            }
            if is_move {
                let removal = PatchOperation::Remove(RemoveOperation { path: from });
                run(&mut self.object, removal)?;
            }
            operation = PatchOperation::Add(AddOperation {
                path: path.clone(),
                value: Value::Null,
            });
        }
        let json = source.as_deref().unwrap_or(value);
        let is_test = matches!(operation, PatchOperation::Test(_));
        self.focus(&path)?;
        let slot = match &mut operation {
            PatchOperation::Add(add) => &mut add.value,
            PatchOperation::Replace(replace) => &mut replace.value,
            PatchOperation::Test(test) => &mut test.value,
            _ => return run(&mut self.object, operation),
        };
        let levels = path.count() + canonical::nesting(json.as_bytes());
        if levels > limits::MAX_NESTING_LEVELS && !is_test {
            let max = limits::MAX_NESTING_LEVELS;
            return Err(ApiError::bad_request(format!(
                "operation {index} of the JSON patch nests deeper than the limit of {max} levels"
            )));
        }
        *slot = self.read_for(&path, json)?;
        run(&mut self.object, operation)
    }

    fn place(&self, pointer: &Pointer) -> Place {
        let Some(list) = self.object.path() else {
            return Place::Elsewhere;
        };
        if !(pointer.tokens().zip(list)).all(|(token, key)| token.decoded() == *key) {
            return Place::Elsewhere;
        }
        if let Some((keys, rest)) = list.split_at_checked(pointer.count()) {
            return Place::AroundList(keys, rest);
        }
        let index = pointer.tokens().nth(list.len());
        match self.object.list() {
            None => Place::Elsewhere,
            Some(_) if pointer.count() == list.len() + 1 => Place::Manifest,
            Some(_) => Place::InManifest(index.and_then(|it| it.decoded().parse().ok())),
        }
    }

    /// Leaves parsed the manifest that the pointer leads into, and no other.
    fn focus(&mut self, pointer: &Pointer) -> Result<(), ApiError> {
        let length = self.object.list().map_or(0, Vec::len);
        let wanted = match self.place(pointer) {
            Place::InManifest(index) => index.filter(|index| *index < length),
            _ => None,
        };
        if wanted == self.open {
            return Ok(());
        }
        if let Some(index) = self.open.take() {
            let parsed = self.swap_item(index, Value::Null);
            let digest = self.object.remember(parsed.into());
            self.swap_item(index, digest);
        }
        if self.unused > MAX_UNUSED_BYTES {
            self.object.forget_unused();
            self.unused = 0;
        }
        if let Some(index) = wanted {
            let digest = self.swap_item(index, Value::Null);
            let manifest = self.object.manifest(&digest);
            self.parsed += manifest.json().len();
            self.unused += manifest.json().len();
            if self.parsed > MAX_PARSED_TEXT_BYTES {
                return Err(ApiError::too_large(
                    "the JSON patch returns to large manifests too often; group its operations by manifest",
                ));
            }
            self.open_bytes = ParsedSize::of(manifest.json().as_bytes(), None).rest;
            self.grow(0, self.open_bytes)?;
            self.swap_item(index, manifest.parse());
        }
        self.open = wanted;
        Ok(())
    }

    fn swap_item(&mut self, index: usize, item: Value) -> Value {
        let slot = self.object.list_mut().and_then(|list| list.get_mut(index));
        slot.map(|slot| std::mem::replace(slot, item))
            .unwrap_or_default()
    }

    fn grow(&mut self, rest: usize, manifest: usize) -> Result<(), ApiError> {
        self.added.parsed = self.added.parsed + ParsedSize { rest, manifest };
        (self.reserve)(self.added)
    }

    /// The pointer must be in focus.
    fn json_at(&self, pointer: &Pointer) -> Option<String> {
        let value = self.object.value.pointer(pointer.as_str())?;
        Some(match self.place(pointer) {
            Place::AroundList(keys, _) => self.object.json_under(keys),
            Place::Manifest => self.object.manifest(value).json().to_owned(),
            Place::InManifest(_) | Place::Elsewhere => value.to_string(),
        })
    }

    /// The value that stands for `json` at the pointer, which must be in focus.
    fn read_for(&mut self, pointer: &Pointer, json: &str) -> Result<Value, ApiError> {
        let place = self.place(pointer);
        let to_list = match place {
            Place::AroundList(_, rest) => Some(rest),
            _ => None,
        };
        let size = ParsedSize::of(json.as_bytes(), to_list);
        match place {
            Place::Manifest => self.grow(0, size.rest)?,
            Place::InManifest(_) => {
                self.open_bytes += size.rest;
                self.grow(0, self.open_bytes)?;
            }
            _ => self.grow(size.rest, size.manifest)?,
        }
        let value = self
            .object
            .read_part(json, to_list, parse_json)
            .map_err(unreadable)?;
        Ok(match place {
            Place::Manifest => self.object.remember(value.into()),
            _ => value,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Random patches over a few pointers, so that most of them cross the list of manifests.
    #[test]
    fn a_patch_of_an_outline_does_what_it_does_to_the_whole_object() {
        let pointers = [
            "",
            "/other",
            "/spec",
            "/spec/list",
            "/spec/list/0",
            "/spec/list/1",
            "/spec/list/-",
            "/spec/list/0/a",
            "/spec/list/1/a",
            "/spec/list/1/list",
            "/spec/list/1/list/0",
            "/spec/list/7/a",
        ];
        let spec = json!({"list": [{"a": 1}, {"a": {"a": 2}, "list": [{"a": 3}]}]});
        let object = json!({"spec": spec, "other": [{"a": 4}]});
        let values = [
            &object,
            &spec,
            &spec["list"],
            &spec["list"][0],
            &json!(1),
            &json!(null),
        ];
        let operations = ["add", "remove", "replace", "copy", "move", "test"];
        let (mut random, mut succeeded) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let operation = |_| {
                let [path, from] = [(); 2].map(|()| random.choice(pointers));
                json!({"op": random.choice(operations), "path": path, "from": from, "value": random.choice(values)})
            };
            let patch = Value::from_iter((0..3).map(operation));
            let mut whole = object.clone();
            let typed = json_patch::Patch::deserialize(&patch).unwrap();
            let expected = json_patch::patch_unsafe(&mut whole, &typed).map(|()| whole.to_string());
            let outline = Outline::read(&object.to_string(), Some(&["spec", "list"]), parse_json);
            let patched = apply_json_patch(outline.unwrap(), &patch.to_string(), |_| Ok(()));
            succeeded += usize::from(patched.is_ok());
            assert_eq!(
                patched.ok().map(|it| it.to_json()),
                expected.ok(),
                "{patch}"
            );
        }
        assert!(succeeded > 500, "{succeeded}");
    }

    #[test]
    fn patches_that_fail_or_multiply_an_object_are_refused() {
        let repeated = |operation: Value, times| Value::from(vec![operation; times]);
        for (patch, code, expected) in [
            (
                json!([{"op": "test", "path": "/map", "value": 1}]),
                422,
                "operation 0 of the JSON patch failed at /map",
            ),
            (
                json!([{"op": "remove", "path": "/map"}, {"op": "frob"}]),
                400,
                "operation 1",
            ),
            (
                repeated(
                    json!({"op": "copy", "from": "/list", "path": "/list/-"}),
                    64,
                ),
                413,
                "16 MiB",
            ),
            (
                repeated(
                    json!({"op": "copy", "from": "/map", "path": "/map/in"}),
                    200,
                ),
                400,
                "128 levels",
            ),
        ] {
            let object = json!({"list": ["x".repeat(1 << 20)], "map": {}});
            let outcome = apply_json_patch(object.into(), &patch.to_string(), |_| Ok(()));
            let status = outcome.unwrap_err().status();
            assert_eq!(status["code"], code);
            assert!(
                status["message"].as_str().unwrap().contains(expected),
                "{status}"
            );
        }
    }
}
