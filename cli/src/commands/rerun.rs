//! `roadstead rerun`, which annotates a batch job that has ended so that the hub queues it again.

use anyhow::bail;
use roadstead_model::api::batch::RERUN_ANNOTATION;
use serde_json::Value;

use crate::{
    args::{self, Global},
    hub::{ApiResponse, Hub},
    kinds::job_status,
    output,
    target::CommandTarget,
};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The job's objects are removed and created again, and its claims are kept. Its history stays.

Examples:
  roadstead rerun training -n team-a")]
pub struct Args {
    /// The AppWrappers
    #[arg(value_name = "NAME", value_parser = args::job_name, required = true)]
    names: Vec<String>,
}

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let hub = Hub::connect(global).await?;
        for name in self.names {
            let target = CommandTarget::job(&hub, global, name)?;
            target.fetch(&hub).await?;
            let annotate = |wrapper: &mut Value| {
                let status = job_status(wrapper)?;
                if !status.stage.is_final() {
                    bail!(
                        "{target} is {:?}; only a job that has ended can run again",
                        status.stage
                    );
                }
                if wrapper["spec"]["suspend"] == true {
                    wrapper["spec"]["suspend"] = false.into();
                }
                let count = status.reruns.saturating_add(1);
                wrapper["metadata"]["annotations"][RERUN_ANNOTATION] = count.to_string().into();
                Ok(())
            };
            (hub.edit(&target.path(), annotate).await?).map(ApiResponse::print_warnings);
            output::line(&format!("{target} will run again"))?;
        }
        Ok(())
    }
}
