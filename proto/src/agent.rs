//! `roadstead.agent.v1`: the protocol between a hub and its agents.

use std::fmt;

use std::sync::Arc;

use prost::bytes::Bytes;
use roadstead_model::{
    api::{agent, health_probe::HealthProbeSpec},
    canonical, limits,
};

use crate::{Error, from_timestamp, to_timestamp};

tonic::include_proto!("agent/roadstead.agent.v1");

/// Raised only for a change that an older peer cannot ignore.
pub const PROTOCOL_VERSION: u32 = INCREMENTAL_VERSION;
/// The version that a handshake with a whole `Inventory` needs.
pub const FIRST_VERSION: u32 = 1;
/// Adds `Hello.inventory_digest` and `ReportPatch`.
pub const INCREMENTAL_VERSION: u32 = 2;

/// Longer than any name, UID or hash that a hub gives out.
const MAX_IDENTIFIER_BYTES: usize = 253;

impl From<agent_message::Message> for AgentMessage {
    fn from(message: agent_message::Message) -> Self {
        Self {
            message: Some(message),
        }
    }
}

impl From<hub_message::Message> for HubMessage {
    fn from(message: hub_message::Message) -> Self {
        Self {
            message: Some(message),
        }
    }
}

/// Leaves out the spec, which holds Secrets' values.
impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("header", &self.header)
            .finish_non_exhaustive()
    }
}

/// Leaves out the token.
impl fmt::Debug for JoinRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinRequest")
            .field("cluster", &self.cluster)
            .finish_non_exhaustive()
    }
}

fn identifier(text: String, field: &'static str) -> Result<String, Error> {
    match text.len() {
        0 => Err(Error::Missing(field)),
        1..=MAX_IDENTIFIER_BYTES => Ok(text),
        _ => Err(Error::TooLong(field, MAX_IDENTIFIER_BYTES)),
    }
}

/// Keeps only the position, because serde's message can quote a value from a Secret.
pub(crate) fn json_error(field: &'static str, error: &serde_json::Error) -> Error {
    Error::Json {
        field,
        line: error.line(),
        column: error.column(),
    }
}

impl From<agent::WorkVersion> for WorkVersion {
    fn from(version: agent::WorkVersion) -> Self {
        Self {
            name: version.name,
            uid: version.uid,
            generation: version.generation,
            spec_hash: version.spec_hash,
        }
    }
}

impl TryFrom<WorkVersion> for agent::WorkVersion {
    type Error = Error;

    fn try_from(version: WorkVersion) -> Result<Self, Error> {
        // The upper limit lets the hub add to any generation that an agent names without overflow.
        if !(1..i64::MAX / 2).contains(&version.generation) {
            return Err(Error::OutOfRange("version.generation"));
        }
        Ok(Self {
            name: identifier(version.name, "version.name")?,
            uid: identifier(version.uid, "version.uid")?,
            generation: version.generation,
            spec_hash: identifier(version.spec_hash, "version.spec_hash")?,
        })
    }
}

impl From<agent::WorkHeader> for WorkHeader {
    fn from(header: agent::WorkHeader) -> Self {
        Self {
            version: Some(header.version.into()),
            created: Some(to_timestamp(header.created)),
            labels: header.labels.into(),
        }
    }
}

impl TryFrom<WorkHeader> for agent::WorkHeader {
    type Error = Error;

    fn try_from(header: WorkHeader) -> Result<Self, Error> {
        Ok(Self {
            version: (header.version.ok_or(Error::Missing("header.version"))?).try_into()?,
            created: from_timestamp(header.created, "header.created")?,
            labels: header.labels.into(),
        })
    }
}

impl From<agent::Delivery> for Delivery {
    fn from(delivery: agent::Delivery) -> Self {
        Self {
            header: Some(delivery.header.into()),
            spec_json: Bytes::from_owner(Arc::<[u8]>::from(delivery.spec_json)),
            traceparent: String::new(),
            last_status_json: (delivery.last_status)
                .map(|status| serde_json::to_vec(&status).expect("a status has string keys"))
                .unwrap_or_default(),
        }
    }
}

impl TryFrom<Delivery> for agent::Delivery {
    type Error = Error;

    fn try_from(delivery: Delivery) -> Result<Self, Error> {
        let header = delivery.header.ok_or(Error::Missing("delivery.header"))?;
        let header = agent::WorkHeader::try_from(header)?;
        if canonical::digest(&delivery.spec_json) != header.version.spec_hash {
            return Err(Error::Hash(header.version.name));
        }
        let last_status = Some(&delivery.last_status_json).filter(|json| !json.is_empty());
        let last_status = last_status.map(|json| canonical::from_slice(json));
        Ok(Self {
            header,
            last_status: (last_status.transpose())
                .map_err(|error| json_error("delivery.last_status_json", &error))?,
            spec_json: (str::from_utf8(&delivery.spec_json))
                .map_err(|_| Error::Missing("a spec in UTF-8"))?
                .into(),
        })
    }
}

impl From<agent::WorkRemoval> for Removal {
    fn from(removal: agent::WorkRemoval) -> Self {
        Self {
            name: removal.name,
            uid: removal.uid,
            release: removal.release,
            delete_data: removal.delete_data,
            latest: removal.latest.map(Into::into),
        }
    }
}

impl TryFrom<Removal> for agent::WorkRemoval {
    type Error = Error;

    fn try_from(removal: Removal) -> Result<Self, Error> {
        Ok(Self {
            name: identifier(removal.name, "removal.name")?,
            uid: identifier(removal.uid, "removal.uid")?,
            release: removal.release,
            delete_data: removal.delete_data,
            latest: removal.latest.map(TryInto::try_into).transpose()?,
        })
    }
}

impl From<&agent::Report> for Report {
    fn from(report: &agent::Report) -> Self {
        Self {
            version: Some(report.version.clone().into()),
            status_json: serde_json::to_vec(&report.status).expect("a status has string keys"),
            fingerprint: 0,
        }
    }
}

impl TryFrom<Report> for agent::Report {
    type Error = Error;

    fn try_from(report: Report) -> Result<Self, Error> {
        let field = "report.status_json";
        if report.status_json.len() > limits::MAX_WORK_STATUS_BYTES {
            return Err(Error::TooLong(field, limits::MAX_WORK_STATUS_BYTES));
        }
        Ok(Self {
            version: (report.version.ok_or(Error::Missing("report.version"))?).try_into()?,
            status: canonical::from_slice(&report.status_json)
                .map_err(|error| json_error(field, &error))?,
        })
    }
}

impl TryFrom<Probes> for Vec<HealthProbeSpec> {
    type Error = Error;

    fn try_from(probes: Probes) -> Result<Self, Error> {
        let parse = |json: &String| {
            serde_json::from_str(json).map_err(|error| json_error("probes.spec_json", &error))
        };
        probes.spec_json.iter().map(parse).collect()
    }
}

#[cfg(test)]
mod tests {
    use roadstead_model::api::work::WorkStatus;

    use super::*;

    const SPEC: &str = r#"{"password":"hunter2"}"#;

    fn delivery() -> agent::Delivery {
        agent::Delivery {
            last_status: Some(Box::default()),
            header: agent::WorkHeader {
                version: agent::WorkVersion {
                    name: "web".into(),
                    uid: "u1".into(),
                    generation: 3,
                    spec_hash: canonical::digest(SPEC.as_bytes()),
                },
                created: "2026-01-02T03:04:05.5Z".parse().unwrap(),
                labels: [("team".into(), "shop".into())].into(),
            },
            spec_json: SPEC.into(),
        }
    }

    #[test]
    fn a_removal_and_a_report_survive_the_wire() {
        let removal = agent::WorkRemoval {
            name: "web".into(),
            uid: "u1".into(),
            release: true,
            delete_data: true,
            latest: Some(delivery()),
        };
        assert!(agent::WorkRemoval::try_from(Removal::from(removal.clone())).unwrap() == removal);
        let report = agent::Report {
            version: delivery().header.version,
            status: WorkStatus::default(),
        };
        assert_eq!(agent::Report::try_from(Report::from(&report)), Ok(report));
    }

    #[test]
    fn a_spec_that_does_not_match_its_hash_is_refused() {
        let mut wire = Delivery::from(delivery());
        wire.spec_json = format!("{SPEC} ").into();
        let error = agent::Delivery::try_from(wire).err();
        assert_eq!(error, Some(Error::Hash("web".into())));
    }

    #[test]
    fn bad_reports_are_refused_without_quoting_them() {
        let version = WorkVersion::from(delivery().header.version);
        let oversize = vec![b' '; limits::MAX_WORK_STATUS_BYTES + 1];
        let nameless = WorkVersion {
            name: String::new(),
            ..version.clone()
        };
        for (version, status_json, expected) in [
            (None, b"{}".to_vec(), "report.version is missing"),
            (Some(nameless), b"{}".to_vec(), "version.name is missing"),
            (
                Some(version.clone()),
                br#"{"health":"hunter2"}"#.to_vec(),
                "report.status_json is not valid at line 1, column 19",
            ),
            (
                Some(version),
                oversize,
                "report.status_json is longer than the limit of 4194304 bytes",
            ),
        ] {
            let report = Report {
                version,
                status_json,
                fingerprint: 0,
            };
            let error = agent::Report::try_from(report).unwrap_err();
            assert_eq!(error.to_string(), expected);
        }
    }

    #[test]
    fn debug_output_hides_specs_and_tokens() {
        let join = JoinRequest {
            token: "hunter2".into(),
            ..JoinRequest::default()
        };
        let shown = format!("{join:?} {:?}", Delivery::from(delivery()));
        assert!(
            shown.contains("web") && !shown.contains("hunter2"),
            "{shown}"
        );
    }
}
