//! The hub's explanation of a Placement's choices, for `describe`.

use http::Method;
use roadstead_model::api::placement::Explanation;
use serde_json::json;

use crate::hub::Hub;
use crate::output::{Table, Text};
use crate::target::CommandTarget;
use crate::typed;

/// Why each cluster was or was not chosen, the chosen first.
pub async fn explain_placement(
    hub: &Hub,
    target: &CommandTarget<'_>,
    text: &mut Text,
) -> anyhow::Result<()> {
    let path = format!("{}/explanation", target.path());
    let Explanation { mut clusters } =
        typed::read(&hub.send(Method::POST, &path, &json!({})).await?.object)?;
    clusters.sort_by_key(|verdict| !verdict.chosen);
    let mut table = Table::new(["cluster", "chosen", "reason", "message"]);
    for verdict in clusters {
        let chosen = if verdict.chosen { "yes" } else { "no" };
        table.row([
            verdict.name.into(),
            chosen.into(),
            verdict.reason.into(),
            verdict.message.into(),
        ]);
    }
    text.section("Clusters", &table);
    Ok(())
}
