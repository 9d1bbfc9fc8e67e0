//! Credential: secret values that the hub itself uses, such as an add-on's signing CA.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::kubernetes::meta::{is_default, null_as_default};

pub const KIND: &str = "Credential";

/// Values that can be written and never read back.
// No `Debug`, because of the values.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CredentialSpec {
    /// Plain text. Each is shown as `(hidden)`, and writing that keeps it.
    #[serde(deserialize_with = "null_as_default")]
    pub values: BTreeMap<String, String>,
    /// Counts changes to the values. Set by the hub.
    #[serde(skip_serializing_if = "is_default")]
    pub version: u64,
}
