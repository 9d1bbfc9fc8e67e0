//! `roadstead addon list` and `roadstead addon status`.

use roadstead_model::api::add_on::{AddOn, ClusterAddOn, condition, kind};
use roadstead_model::kubernetes::meta::find_condition;
use serde_json::Value;

use super::{add_on_name, on_cluster};
use crate::{
    args::Cluster,
    hub::{self, Hub, Query},
    kinds,
    output::{self, Cell, Format, Screen, Table, Text},
    target::CommandTarget,
    typed,
};

/// `status` lists at most this many clusters, the worst first.
const MAX_CLUSTERS: usize = 50;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  roadstead addon list\n  roadstead addon list --cluster edge-1"
)]
pub struct List {
    #[command(flatten)]
    cluster: Cluster,
    /// Instead of the table
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Format>,
}

impl List {
    pub async fn run(self, hub: &Hub) -> anyhow::Result<()> {
        let list = async |kind, namespace| {
            anyhow::Ok(
                hub.list(Query::all(hub.resource(kind)?, namespace), |it| it)
                    .await?,
            )
        };
        let (objects, is_by_cluster) = match &self.cluster.cluster {
            Some(cluster) => {
                CommandTarget::cluster(hub, cluster)?.fetch(hub).await?;
                (list(kind::CLUSTER_ADD_ON, cluster).await?, true)
            }
            None => match list(kind::ADD_ON, "").await {
                // A token for some clusters sees only their copies.
                Err(error) if hub::is_forbidden(&error) => {
                    (list(kind::CLUSTER_ADD_ON, "").await?, true)
                }
                listed => (listed?, false),
            },
        };
        match self.output {
            Some(format) => format.print_list(objects),
            None if objects.is_empty() => {
                output::note("There are no add-ons.");
                Ok(())
            }
            None if is_by_cluster => clusters_table(&objects, usize::MAX)?.flush(),
            None => add_ons_table(&objects)?.flush(),
        }
    }
}

fn add_ons_table(objects: &[Value]) -> anyhow::Result<Table> {
    let mut table = Table::new([
        "name",
        "health",
        "rollout",
        "succeeded",
        "installed by",
        "message",
    ]);
    for object in objects {
        let AddOn {
            metadata,
            spec,
            status,
            ..
        } = typed::read(object)?;
        let placements = spec
            .placements()
            .iter()
            .map(|it| format!("{}/{}", it.namespace, it.name));
        let installed_by = Some(output::first_few(placements, 3, ", ")).filter(|it| !it.is_empty());
        table.row([
            metadata.name.into(),
            status.health.state.into(),
            Cell::or_dash(&status.roadstead.phase),
            Cell::or_dash(&status.roadstead.succeeded),
            installed_by.unwrap_or("hand".into()).into(),
            status.health.message.into(),
        ]);
    }
    Ok(table)
}

/// The worst first.
fn clusters_table(objects: &[Value], limit: usize) -> anyhow::Result<Table> {
    let mut all = objects
        .iter()
        .map(typed::read::<ClusterAddOn>)
        .collect::<anyhow::Result<Vec<_>>>()?;
    all.sort_by_key(|it| (it.status.health.state, remark(it).is_none()));
    let mut table = Table::new([
        "cluster",
        "add-on",
        "health",
        "reason",
        "namespace",
        "message",
    ]);
    for it in all.iter().take(limit) {
        let health = &it.status.health;
        table.row([
            it.metadata.namespace.as_str().into(),
            it.metadata.name.as_str().into(),
            health.state.into(),
            Cell::or_dash(&health.reason),
            Cell::or_dash(&it.status.namespace),
            remark(it)
                .filter(|_| health.state.is_good())
                .unwrap_or(&health.message)
                .into(),
        ]);
    }
    Ok(table)
}

/// What is amiss apart from its health.
fn remark(add_on: &ClusterAddOn) -> Option<&str> {
    let types = [condition::CONFIGURED, condition::REGISTRATION_APPLIED];
    let mut found = types
        .into_iter()
        .filter_map(|it| find_condition(&add_on.status.conditions, it));
    found.find(|it| !it.is_true()).map(|it| it.message.as_str())
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Looks once. `rollout status addon/NAME` follows a rollout.

Examples:
  roadstead addon status metrics
  roadstead addon status metrics --cluster edge-1")]
pub struct Status {
    /// The add-on
    #[arg(value_name = "NAME", value_parser = add_on_name)]
    name: String,
    #[command(flatten)]
    cluster: Cluster,
    /// Print the ManagedClusterAddOns instead
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Format>,
}

impl Status {
    pub async fn run(self, hub: &Hub) -> anyhow::Result<()> {
        let cluster = self.cluster.cluster.as_deref();
        let target = on_cluster(hub, &self.name, cluster.unwrap_or_default())?;
        let mut text = Text::new(Screen::stdout());
        if cluster.is_some() {
            let object = target.fetch(hub).await?;
            if let Some(format) = self.output {
                return format.print(&object);
            }
            show_conditions(&object, &mut text)?;
            return text.print();
        }
        match show_rollout(hub, &self.name, &mut text).await {
            Err(error) if hub::is_forbidden(&error) => {}
            shown => shown?,
        }
        let objects = hub.list(target.query(), |it| it).await?;
        if let Some(format) = self.output {
            return format.print_list(objects);
        }
        text.section("Clusters", &clusters_table(&objects, MAX_CLUSTERS)?);
        if let more @ 1.. = objects.len().saturating_sub(MAX_CLUSTERS) {
            text.line(&format!("  and {more} more, which are no worse"));
        }
        text.print()
    }
}

async fn show_rollout(hub: &Hub, name: &str, text: &mut Text) -> anyhow::Result<()> {
    let add_on: AddOn = typed::read(&CommandTarget::add_on(hub, name)?.fetch(hub).await?)?;
    let (health, mut fields) = (add_on.status.health, Table::default());
    fields.field("Add-on", name);
    fields.field("Health", health.state);
    fields.field("Message", health.message);
    text.table(&fields);
    if let Some(set) = hub
        .get(&CommandTarget::add_on_set(hub, name)?.path())
        .await?
    {
        text.section("Rollout", &kinds::rollout_fields(&kinds::rollout_of(&set)?));
    }
    Ok(())
}

fn show_conditions(object: &Value, text: &mut Text) -> anyhow::Result<()> {
    let status = typed::read::<ClusterAddOn>(object)?.status;
    let mut fields = Table::default();
    fields.field("Health", status.health.state);
    fields.field("Namespace", status.namespace);
    let configs = status.config_references.iter().filter_map(|it| {
        Some(format!(
            "{}/{}",
            it.resource,
            it.desired_config.as_ref()?.name
        ))
    });
    fields.field("Configs", Vec::from_iter(configs).join(", "));
    text.table(&fields);
    let mut conditions = Table::new(["type", "status", "reason", "message"]);
    for it in status.conditions {
        conditions.row([
            it.r#type.into(),
            format!("{:?}", it.status).into(),
            it.reason.into(),
            it.message.into(),
        ]);
    }
    text.section("Conditions", &conditions);
    Ok(())
}
