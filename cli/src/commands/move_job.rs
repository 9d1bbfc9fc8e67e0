//! `roadstead move`, which annotates batch jobs so that the hub takes them off their cluster.

use anyhow::bail;
use roadstead_model::{
    api::batch::{self, AVOID_ANNOTATION, MOVE_ANNOTATION, WrapperStatus},
    kubernetes::manifest::Identity,
};
use serde_json::Value;

use crate::args::{self, Global};
use crate::hub::{ApiResponse, Hub, Query};
use crate::kinds::job_status;
use crate::output;
use crate::target::CommandTarget;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The job starts again from the beginning, on another cluster if one has room. Its
PersistentVolumeClaims stay where they are. If its cluster is unreachable, the first copy may run on
until that cluster is back, so the job may run twice.

Examples:
  roadstead move training -n team-a
  roadstead move --from edge-1")]
pub struct Args {
    /// The AppWrapper
    #[arg(value_parser = args::name, required_unless_present = "from")]
    name: Option<String>,
    /// Instead, every unfinished job of this cluster, in all namespaces unless one is given. They do not return to it
    #[arg(long, value_name = "CLUSTER", value_parser = args::name, conflicts_with = "name")]
    from: Option<String>,
}

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let hub = Hub::connect(global).await?;
        let (resource, namespace) = (hub.resource(batch::KIND)?, global.namespace.as_deref());
        let Some(cluster) = &self.from else {
            let target = CommandTarget {
                resource,
                namespace: namespace.unwrap_or(hub.default_namespace()).into(),
                name: self.name.clone().unwrap_or_default(),
            };
            let status = job_status(&target.fetch(&hub).await?)?;
            return self.request_move(&hub, &target, &status).await;
        };
        let read = |wrapper: &Value| {
            let identity = Identity::of(wrapper);
            let target = CommandTarget {
                resource,
                namespace: identity.namespace.into(),
                name: identity.name.into(),
            };
            Ok((target, job_status(wrapper)?))
        };
        let all = Query::all(resource, namespace.unwrap_or_default());
        let mut jobs = hub.try_list(all, read).await?;
        jobs.retain(|(_, status)| status.depends_on() == Some(cluster));
        if jobs.is_empty() {
            return output::line(&format!("No unfinished job is on {cluster}."));
        }
        for (target, status) in &jobs {
            self.request_move(&hub, target, status).await?;
        }
        Ok(())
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
