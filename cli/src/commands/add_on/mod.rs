//! `roadstead addon`, which lists add-ons, and enables and disables them on named clusters.

mod disable;
mod enable;
mod show;

use roadstead_model::api::add_on::kind::CLUSTER_ADD_ON;

use crate::{args::Global, hub::Hub, target::CommandTarget};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List the add-ons, or those of one cluster
    List(show::List),
    /// Show an add-on's rollout, and how it is on each cluster
    Status(show::Status),
    /// Install an add-on on clusters, whatever its Placements choose
    Enable(enable::Args),
    /// Remove an add-on from clusters
    Disable(disable::Args),
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let hub = &Hub::connect(global).await?;
        match self {
            Self::List(args) => args.run(hub).await,
            Self::Status(args) => args.run(hub).await,
            Self::Enable(args) => args.run(hub).await,
            Self::Disable(args) => args.run(hub).await,
        }
    }
}

/// The ManagedClusterAddOn.
fn on_cluster<'a>(hub: &'a Hub, add_on: &str, cluster: &str) -> anyhow::Result<CommandTarget<'a>> {
    Ok(CommandTarget {
        resource: hub.resource(CLUSTER_ADD_ON)?,
        namespace: cluster.into(),
        name: add_on.into(),
    })
}

/// `NAME`, or `addon/NAME` as other commands take it.
fn add_on_name(text: &str) -> Result<String, &'static str> {
    crate::args::name(text.strip_prefix("addon/").unwrap_or(text))
}
