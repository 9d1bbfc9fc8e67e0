//! Fetches the cluster's warning events for `describe`, when an object is not healthy.

use std::time::Duration;

use anyhow::anyhow;
use jiff::Timestamp;
use roadstead_model::api::diagnostics::{WARNINGS, Warnings};
use tokio::time::timeout;

use crate::hub::Hub;
use crate::output::{self, Table, Text};
use crate::target::CommandTarget;
use crate::typed;

/// Short, so that a cluster which does not answer hardly delays the rest of the description.
const WARNINGS_TIMEOUT: Duration = Duration::from_secs(8);

async fn read(hub: &Hub, path: &str) -> anyhow::Result<Option<Warnings>> {
    let answer = timeout(WARNINGS_TIMEOUT, hub.get(path)).await;
    let answer =
        answer.map_err(|_| anyhow!("the cluster did not answer within {WARNINGS_TIMEOUT:?}"))?;
    answer?.as_ref().map(typed::read).transpose()
}

pub async fn describe_warnings(hub: &Hub, target: &CommandTarget<'_>, text: &mut Text) {
    let path = format!("{}/{WARNINGS}", target.path());
    let found = match read(hub, &path).await {
        Ok(Some(found)) => found,
        // It is on no cluster.
        Ok(None) => return,
        Err(why) => {
            text.blank();
            return text.line(&format!("Warning events are not available: {why}"));
        }
    };
    let mut table = Table::new(["last seen", "count", "object", "reason", "message"]);
    for warning in found.warnings {
        table.row([
            output::age(warning.last_seen, Timestamp::now()).into(),
            warning.count.to_string().into(),
            warning.subject.to_string().into(),
            warning.reason.into(),
            warning.message.into(),
        ]);
    }
    if table.is_empty() && found.notices.is_empty() {
        text.blank();
        return text.line(&format!("No recent warning events on {}.", found.cluster));
    }
    text.section(&format!("Warning events on {}", found.cluster), &table);
    for notice in found.notices {
        text.blank();
        text.line(&format!("Warning events may be missing: {notice}"));
    }
}
