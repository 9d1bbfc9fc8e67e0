//! One canonical encoding and one digest for each JSON value.
//!
//! Hubs and agents store these digests and compare them, so the encoding must never change.

use roadstead_expr::literal::Literal;
pub(crate) use roadstead_expr::literal::RESERVED_KEY;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use sha2::{Digest, Sha256};

/// Compact JSON with the keys of every object in byte order.
pub fn to_bytes(value: &Value) -> Vec<u8> {
    serde_json::to_vec(&Sorted(value)).expect("a JSON value serialises")
}

/// [`to_bytes`] as text.
pub fn to_string(value: &Value) -> String {
    serde_json::to_string(&Sorted(value)).expect("a JSON value serialises")
}

/// As [`from_slice`], but it reads a manifest as the hub's validation did, whatever its keys.
pub fn manifest_from_slice(bytes: &[u8]) -> serde_json::Result<Value> {
    from_slice(bytes).map(|Literal(value)| value)
}

/// The value from which [`to_string`] made `json`.
pub(crate) fn parse_own(json: &str) -> Value {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    deserializer.disable_recursion_limit();
    let parsed = Literal::deserialize(&mut deserializer);
    parsed.expect("what serde_json writes is JSON").0
}

/// One of this crate's types as JSON. They have string keys only, so this cannot fail.
pub fn to_value(typed: &impl Serialize) -> Value {
    serde_json::to_value(typed).expect("model types have string keys")
}

/// A [`digest`] in binary, which takes less memory where many are kept.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hash([u8; 32]);

impl Hash {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    pub fn digest(&self) -> String {
        hex::encode(self.0)
    }
}

/// SHA-256, in lower-case hex.
pub fn digest(bytes: &[u8]) -> String {
    Hash::of(bytes).digest()
}

pub fn digest_of(value: &Value) -> String {
    digest(&to_bytes(value))
}

/// Parses JSON nested up to twice the limit on input, so that whatever was accepted can still be
/// read inside an envelope. `serde_json`'s own recursion limit is lower than the limit on input.
pub fn from_slice<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> serde_json::Result<T> {
    let most = 2 * crate::limits::MAX_NESTING_LEVELS;
    if nesting(bytes) > most {
        return Err(serde::de::Error::custom(format!(
            "nested deeper than the limit of {} levels",
            crate::limits::MAX_NESTING_LEVELS
        )));
    }
    let mut deserializer = serde_json::Deserializer::from_slice(bytes);
    deserializer.disable_recursion_limit();
    let parsed = T::deserialize(&mut deserializer)?;
    deserializer.end()?;
    Ok(parsed)
}

/// How deeply the objects and arrays of a JSON text nest, found without parsing it.
pub fn nesting(json: &[u8]) -> usize {
    let (mut depth, mut deepest) = (0_usize, 0);
    let (mut in_string, mut escaped) = (false, false);
    for byte in json {
        match byte {
            _ if escaped => escaped = false,
            b'\\' if in_string => escaped = true,
            b'"' => in_string = !in_string,
            b'{' | b'[' if !in_string => {
                depth += 1;
                deepest = deepest.max(depth);
            }
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    deepest
}

/// Sorts the keys explicitly, because any dependency could switch on `serde_json`'s
/// `preserve_order`.
struct Sorted<'a>(&'a Value);

impl Serialize for Sorted<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Object(map) => {
                let mut entries: Vec<_> = map.iter().map(|(k, v)| (k, Sorted(v))).collect();
                entries.sort_unstable_by_key(|(key, _)| *key);
                serializer.collect_map(entries)
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(Sorted)),
            scalar => scalar.serialize(serializer),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_sorted_at_every_level() {
        let value = from_slice(br#"{"b": [{"z": 1, "a": null}], "a": 1.5}"#).unwrap();
        assert_eq!(to_bytes(&value), br#"{"a":1.5,"b":[{"a":null,"z":1}]}"#);
    }

    #[test]
    fn brackets_inside_strings_do_not_nest() {
        assert_eq!(nesting(br#"{"a": "[[\"[", "b": [[1]]}"#), 3);
    }

    #[test]
    fn input_at_the_limit_parses_and_far_deeper_input_is_refused() {
        let nested = |levels| format!("{}{}", "[".repeat(levels), "]".repeat(levels));
        assert!(from_slice::<Value>(nested(140).as_bytes()).is_ok());
        let error = from_slice::<Value>(nested(100_000).as_bytes()).unwrap_err();
        assert!(error.to_string().contains("128 levels"), "{error}");
    }
}
