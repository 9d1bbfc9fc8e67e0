//! `roadstead describe`. The sections that are particular to a kind come from `kinds`.

mod placement;
mod warnings;

use jiff::Timestamp;
use serde_json::Value;

use crate::args::{Cluster, Global};
use crate::hub::{Hub, Resource};
use crate::output::{self, Cell, Screen, Table, Text};
use crate::target::CommandTarget;
use crate::{kinds, typed};

/// Never shown, because it holds a copy of the whole work, Secrets included.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  roadstead describe shop --cluster edge-1
  roadstead describe cluster edge-1")]
pub struct Args {
    /// What to describe. A bare name is a work's
    #[arg(value_name = "[KIND/]NAME", required = true)]
    names: Vec<String>,
    #[command(flatten)]
    cluster: Cluster,
}

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let hub = Hub::connect(global).await?;
        let mut text = Text::new(Screen::stdout());
        for target in CommandTarget::parse_all(&hub, &self.names, self.cluster.scope(global))? {
            let target = target.locate(&hub).await?;
            let object = target.fetch(&hub).await?;
            text.blank();
            describe(target.resource, &object, Timestamp::now(), &mut text)?;
            if target.resource.kind == kinds::PLACEMENT {
                placement::explain_placement(&hub, &target, &mut text).await?;
            }
            let health = target.resource.handler().health(&object)?;
            if target.resource.has_pods() && health.is_some_and(|it| !it.state.is_good()) {
                warnings::describe_warnings(&hub, &target, &mut text).await;
            }
        }
        text.print()
    }
}

fn describe(
    resource: &Resource,
    object: &Value,
    now: Timestamp,
    text: &mut Text,
) -> anyhow::Result<()> {
    let kind = resource.handler();
    let metadata = typed::metadata(object)?;
    let when = |time: Option<Timestamp>| {
        time.map(|at| format!("{at} ({} ago)", output::age(time, now)))
            .unwrap_or_default()
    };
    let mut fields = Table::default();
    fields.field("Name", metadata.name);
    fields.field(
        if resource.is_work() {
            "Cluster"
        } else {
            "Namespace"
        },
        metadata.namespace,
    );
    fields.field("Kind", resource.kind.as_str());
    fields.field("Generation", metadata.generation.to_string());
    fields.field("Created", when(metadata.creation_timestamp));
    fields.field("Deleting since", when(metadata.deletion_timestamp));
    fields.field("Finalizers", metadata.finalizers.join(", "));
    let owners = metadata
        .owner_references
        .iter()
        .map(|owner| format!("{}/{}", owner.kind, owner.name));
    fields.field("Owned by", owners.collect::<Vec<_>>().join(", "));
    for (heading, map) in [
        ("Labels:", metadata.labels),
        ("Annotations:", metadata.annotations),
    ] {
        for (index, (key, value)) in map
            .iter()
            .filter(|(key, _)| *key != LAST_APPLIED)
            .enumerate()
        {
            fields.row([
                if index == 0 { heading } else { "" }.into(),
                format!("{key}={value}").into(),
            ]);
        }
    }
    if let Some(health) = kind.health(object)? {
        fields.field("Health", health.state);
        fields.field("Reason", health.reason.as_str());
        fields.field("Message", health.message.as_str());
        fields.field("Since", when(health.since));
    }
    text.table(&fields);

    kind.describe(object, text)?;

    let mut conditions = Table::new(["type", "status", "reason", "since", "message"]);
    for condition in kinds::conditions(object)? {
        conditions.row([
            condition.r#type.into(),
            format!("{:?}", condition.status).into(),
            Cell::or_dash(&condition.reason),
            output::age(condition.last_transition_time, now).into(),
            condition.message.into(),
        ]);
    }
    text.section("Conditions", &conditions);
    Ok(())
}
