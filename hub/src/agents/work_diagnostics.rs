//! Sends a diagnostic request about one work to its agent, and parses the log that comes back. The
//! `log` and `warnings` subresources and the rollout controller call it.

use roadstead_model::api::diagnostics::{
    DiagnosticError, DiagnosticQuery, DiagnosticRequest, LogRecord,
};

use super::{Agents, requests::diagnostics::DiagnosticsStream};
use crate::store::Record;

pub async fn ask(
    agents: &Agents,
    work: &Record,
    question: DiagnosticQuery,
) -> Result<DiagnosticsStream, DiagnosticError> {
    let request = DiagnosticRequest {
        work: work.key().name.to_string(),
        uid: work.meta().uid.to_string(),
        question,
    };
    agents
        .request_diagnostics(&work.key().namespace, request)
        .await
}

/// The hub fills in where a log is from, so that an agent cannot pass it off as another cluster's.
pub fn read_records(piece: &[u8], cluster: &str, work: &str) -> Vec<LogRecord> {
    let mut records = Vec::new();
    for record in serde_json::Deserializer::from_slice(piece).into_iter() {
        match record {
            Ok(LogRecord::Start { sources, .. }) => records.push(LogRecord::Start {
                cluster: cluster.to_owned(),
                work: work.to_owned(),
                sources,
            }),
            Ok(LogRecord::Unknown) => {}
            Ok(record) => records.push(record),
            Err(_) => {
                let message = "a part of the agent's answer cannot be read".to_owned();
                records.push(LogRecord::Failure { message });
                break;
            }
        }
    }
    records
}
