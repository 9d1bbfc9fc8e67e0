//! Fetches the log lines that the hub keeps with a rollout's failure, for a failed wait and for
//! `rollout status`.

use anyhow::anyhow;
use roadstead_model::api::diagnostics::{LOG, LogRecord};

use crate::hub::{self, Hub};
use crate::output::LogLines;
use crate::target::CommandTarget;

/// Adds the lines to the error about a failed set. They are an extra: if the hub has none, or the
/// caller may not read logs, the error stays as it is, and `logs --failure` says why.
pub async fn with_failure_log(
    hub: &Hub,
    set: &CommandTarget<'_>,
    error: anyhow::Error,
) -> anyhow::Error {
    match read(hub, set).await {
        Ok(log) => anyhow!("{error:#}\n{}", log.trim_end()),
        Err(_) => error,
    }
}

async fn read(hub: &Hub, set: &CommandTarget<'_>) -> Result<String, hub::Error> {
    let mut log = hub
        .log(&format!("{}/{LOG}?failure=true", set.path()))
        .await?;
    let mut lines = LogLines::default();
    while let Some(records) = log.next().await? {
        for record in records {
            match record {
                LogRecord::Notice { message } => lines.add(0, &format!("{message}:"), false),
                LogRecord::Line { text, .. } => lines.add(0, &format!("| {text}"), false),
                _ => {}
            }
        }
    }
    Ok(lines.into_text())
}
