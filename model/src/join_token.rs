//! JoinToken: lets one agent join under one cluster name.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::meta::{Resource, is_default};

pub const DEFAULT_TTL_SECONDS: u64 = 3600;

pub type JoinToken = Resource<JoinTokenSpec, JoinTokenStatus>;

/// Lets an agent join. It cannot be changed once made.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct JoinTokenSpec {
    /// The name under which the agent may join.
    pub cluster_name: String,
    /// How long the token is valid. One hour by default.
    #[serde(skip_serializing_if = "is_default")]
    pub ttl_seconds: Option<u64>,
    /// Allows a name that has joined before, and revokes that agent's certificate.
    #[serde(skip_serializing_if = "is_default")]
    pub replace: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct JoinTokenStatus {
    /// The token. It appears only in the answer to the request that made it.
    #[serde(skip_serializing_if = "is_default")]
    pub token: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub expiration_time: Option<Timestamp>,
    /// When an agent joined with it.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub used_time: Option<Timestamp>,
}
