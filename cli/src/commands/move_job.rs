//! `roadstead move`, which annotates batch jobs so that the hub takes them off their cluster.

use anyhow::bail;
use roadstead_model::api::batch::{self, AVOID_ANNOTATION, MOVE_ANNOTATION, WrapperStatus};
use serde_json::Value;

use crate::args::{self, Global};
use crate::hub::{ApiResponse, Hub};
use crate::kinds::job_status;
use crate::output;
use crate::selection::Selection;
use crate::target::CommandTarget;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The job starts again from the beginning, on another cluster if one has room. Its
PersistentVolumeClaims stay where they are. If its cluster is unreachable, the first copy may run on
until that cluster is back, so the job may run twice.

Examples:
  roadstead move training -n team-a
  roadstead move -l sweep=lr -n team-a
  roadstead move --from edge-1")]
pub struct Args {
    /// The AppWrapper
    #[arg(value_parser = args::job_name, required_unless_present_any = ["from", "selector", "all"],
          conflicts_with_all = ["from", "selector", "all"])]
    name: Option<String>,
    #[command(flatten)]
    selection: Selection,
    /// The unfinished jobs of this cluster, in all namespaces unless one is given. They do not return to it
    #[arg(long, visible_alias = "cluster", value_name = "CLUSTER", value_parser = args::name)]
    from: Option<String>,
}

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let hub = Hub::connect(global).await?;
        if let Some(name) = &self.name {
            let target = CommandTarget::job(&hub, global, name.clone())?;
            let status = job_status(&target.fetch(&hub).await?)?;
            return self.request_move(&hub, &target, &status).await;
        }
        let (resource, cluster) = (hub.resource(batch::KIND)?, self.from.as_deref());
        let usual = if cluster.is_some() {
            ""
        } else {
            hub.default_namespace()
        };
        let namespace = global.namespace.as_deref().unwrap_or(usual);
        let mut has_moved = false;
        for (target, wrapper) in self
            .selection
            .list(&hub, resource, namespace, cluster)
            .await?
        {
            let status = job_status(&wrapper)?;
            if status.depends_on().is_some() {
                self.request_move(&hub, &target, &status).await?;
                has_moved = true;
            }
        }
        match has_moved {
            true => Ok(()),
            false => output::line(&format!(
                "No unfinished job is on {}.",
                cluster.unwrap_or("a cluster")
            )),
        }
    }

    async fn request_move(
        &self,
        hub: &Hub,
        target: &CommandTarget<'_>,
        status: &WrapperStatus,
    ) -> anyhow::Result<()> {
        let Some(cluster) = status.depends_on() else {
            bail!(
                "{target} is {:?}, so there is nothing to move",
                status.stage
            );
        };
        let annotate = |wrapper: &mut Value| {
            let annotations = &mut wrapper["metadata"]["annotations"];
            annotations[MOVE_ANNOTATION] = status.attempts.to_string().into();
            if self.from.is_some() {
                annotations[AVOID_ANNOTATION] = cluster.into();
            }
            Ok(())
        };
        hub.edit(&target.path(), annotate)
            .await?
            .map(ApiResponse::print_warnings);
        if status.run.as_ref().is_some_and(|run| run.unreachable) {
            output::warning(&format!(
                "{cluster} is unreachable, so the job may run twice"
            ));
        }
        output::line(&format!("{target} is being taken off {cluster}"))
    }
}
