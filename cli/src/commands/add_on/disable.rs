//! `roadstead addon disable`, which deletes ManagedClusterAddOns.

use std::time::Duration;

use http::{Method, StatusCode};
use roadstead_model::{
    api::add_on::{annotation, label},
    kubernetes::manifest::slot,
};
use serde_json::{Value, json};

use super::{add_on_name, on_cluster};
use crate::{
    args,
    commands::delete::remove_cleanup_finalizer,
    hub::{self, ApiResponse, Hub, Query},
    output,
    target::CommandTarget,
    waiting::{self, Deadline},
};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Its token is revoked, its pre-delete hooks run, and then its objects go. Claims and other data stay
unless you pass --delete-data. It is refused for a cluster that one of its Placements chooses.

Examples:
  roadstead addon disable metrics --cluster edge-1
  roadstead addon disable metrics --cluster edge-1 --skip-hooks")]
pub struct Args {
    /// The add-on
    #[arg(value_name = "NAME", value_parser = add_on_name)]
    name: String,
    /// The clusters
    #[arg(long = "cluster", value_name = "NAMES", required = true, value_delimiter = ',', value_parser = args::name)]
    clusters: Vec<String>,
    /// Run no pre-delete hook, and stop waiting for one that has failed
    #[arg(long)]
    skip_hooks: bool,
    /// Delete its claims, volumes and snapshots too, and its Namespaces with everything in them
    #[arg(long)]
    delete_data: bool,
    /// Do not wait for the agent, as for a cluster that is gone for good. Objects may remain
    #[arg(long)]
    force: bool,
    /// Wait until it is gone
    #[arg(long, value_name = "BOOL", default_value_t = true, num_args = 0..=1, require_equals = true,
          default_missing_value = "true", action = clap::ArgAction::Set)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "6m", value_parser = args::duration)]
    timeout: Duration,
}

impl Args {
    pub async fn run(self, hub: &Hub) -> anyhow::Result<()> {
        let mut options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "deleteData": self.delete_data, "dryRun": ["All"]});
        // Everything is checked first, so that a refusal removes nothing.
        let mut found = Vec::new();
        for cluster in &self.clusters {
            let target = on_cluster(hub, &self.name, cluster)?;
            let object = target.fetch(hub).await?;
            hub.send(Method::DELETE, &target.path(), &options).await?;
            found.push((target, object));
        }
        options["dryRun"] = json!([]);
        for (target, _) in &found {
            ignore_gone(self.disable(hub, target, &options).await)?;
        }
        let deadline = Deadline::after(self.timeout);
        for (target, object) in &found {
            if self.wait {
                waiting::until_gone(hub, target, object, deadline).await?;
            }
            output::line(&format!(
                "{target} {}",
                if self.wait {
                    "disabled"
                } else {
                    "is being disabled"
                }
            ))?;
        }
        Ok(())
    }

    async fn disable(
        &self,
        hub: &Hub,
        target: &CommandTarget<'_>,
        options: &Value,
    ) -> anyhow::Result<()> {
        if self.skip_hooks {
            let mark = |object: &mut Value| {
                *slot(object, &["metadata", "annotations", annotation::SKIP_HOOKS]) = "true".into();
                Ok(())
            };
            hub.edit(&target.path(), mark).await?;
        }
        hub.send(Method::DELETE, &target.path(), options)
            .await?
            .print_warnings();
        if self.force {
            let labels = format!("{}={}", label::ADD_ON, self.name);
            let works = Query {
                labels: &labels,
                ..Query::all(hub.works()?, &target.namespace)
            };
            for work in hub
                .list(works, |it| CommandTarget::of(works.resource, &it).path())
                .await?
            {
                ignore_gone(force_removal(hub, &work, options).await)?;
            }
        }
        Ok(())
    }
}

async fn force_removal(hub: &Hub, work: &str, options: &Value) -> anyhow::Result<()> {
    hub.send(Method::DELETE, work, options).await?;
    let release = |work: &mut Value| {
        remove_cleanup_finalizer(work);
        Ok(())
    };
    hub.edit(work, release)
        .await?
        .map(ApiResponse::print_warnings);
    Ok(())
}

fn ignore_gone(outcome: anyhow::Result<()>) -> anyhow::Result<()> {
    match outcome {
        Err(error)
            if error
                .downcast_ref::<hub::Error>()
                .is_some_and(|it| it.has_code(StatusCode::NOT_FOUND)) =>
        {
            Ok(())
        }
        outcome => outcome,
    }
}
