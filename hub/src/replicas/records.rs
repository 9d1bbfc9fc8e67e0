//! The content of a replica's lease and of a stream's owner record. `heartbeat` and `agents` write
//! them, and the registry reads the leases too.
//!
//! Replicas of different releases read each other's records, so a field may be added but not changed.

use roadstead_model::canonical;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    kinds::unreadable,
    store::{NewDesiredState, Record},
};

const FORMAT_VERSION: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease<'a> {
    /// Where the other replicas reach it.
    pub address: Option<&'a str>,
    /// The first release records none.
    pub schema_version: Option<u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct StreamOwner<'a> {
    /// The name of its lease.
    pub replica: &'a str,
}

impl<'a> Lease<'a> {
    /// `None` if it is unreadable, which is logged.
    pub fn read(record: &'a Record) -> Option<Self> {
        unreadable::or_report(record, record.read_spec_as())
    }

    pub(super) fn desired(&self, name: &str) -> NewDesiredState {
        desired(name, self)
    }
}

impl<'a> StreamOwner<'a> {
    /// `None` if it is unreadable, which is logged.
    pub fn read(record: &'a Record) -> Option<Self> {
        unreadable::or_report(record, record.read_spec_as())
    }

    pub fn desired(&self, cluster: &str) -> NewDesiredState {
        desired(cluster, self)
    }
}

/// All of a record's content is in its cached spec.
fn desired(name: &str, content: &impl Serialize) -> NewDesiredState {
    let mut cached_spec = canonical::to_value(content);
    cached_spec["formatVersion"] = FORMAT_VERSION.into();
    NewDesiredState::internal(name, &json!({}), cached_spec)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_records_keep_their_stored_field_names() {
        let lease = Lease {
            address: Some("hub-0:7444"),
            schema_version: Some(2),
        };
        assert_eq!(
            lease.desired("a-1").cached_spec,
            json!({"address": "hub-0:7444", "schemaVersion": 2, "formatVersion": 1})
        );
        assert_eq!(
            StreamOwner { replica: "a-1" }.desired("edge").cached_spec,
            json!({"replica": "a-1", "formatVersion": 1})
        );
    }
}
