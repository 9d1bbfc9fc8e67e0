//! `roadstead wait`. `apply --wait` and `submit --wait` print their results through it too.

use std::time::Duration;

use anyhow::bail;
use serde_json::Value;

use crate::args::{self, Cluster, Global, Usage};
use crate::hub::Hub;
use crate::target::CommandTarget;
use crate::waiting::{self, Deadline, Generation};
use crate::{kinds, output};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Succeeds when the current generation is Healthy or Succeeded. Fails at once when it is Failed, and
otherwise at the timeout, with the cause.

Examples:
  roadstead wait shop --cluster edge-1 --timeout 5m
  roadstead wait manifestworkreplicaset/web
  roadstead wait cluster/edge-1")]
pub struct Args {
    /// What to wait for. A bare name is a work's
    #[arg(value_name = "[KIND/]NAME", required = true)]
    names: Vec<String>,
    #[command(flatten)]
    cluster: Cluster,
    /// How long to wait. 0 looks once
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = args::duration)]
    timeout: Duration,
}

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let deadline = Deadline::after(self.timeout);
        let hub = Hub::connect(global).await?;
        for target in CommandTarget::parse_all(&hub, &self.names, self.cluster.scope(global))? {
            let target = target.locate(&hub).await?;
            // A cluster exists only once its agent has joined, which is what is being waited for.
            let object = if target.resource.kind == kinds::CLUSTER {
                waiting::until_exists(&hub, &target, deadline).await?
            } else {
                target.fetch(&hub).await?
            };
            if target.resource.handler().health(&object)?.is_none() {
                bail!(Usage(format!(
                    "a {} has no health to wait for",
                    target.resource.kind
                )));
            }
            let object =
                waiting::until_healthy(&hub, &target, &object, Generation::Latest, deadline)
                    .await?;
            announce(&target, &object)?;
        }
        Ok(())
    }
}

pub(super) fn announce(target: &CommandTarget, object: &Value) -> anyhow::Result<()> {
    if let Some((first, rest)) = target
        .resource
        .handler()
        .summary_lines(object)?
        .split_first()
    {
        output::line(&format!("{target}: {first}"))?;
        return rest.iter().try_for_each(|line| output::line(line));
    }
    match target.resource.handler().health(object)? {
        Some(health) => output::line(&format!("{target} is {}", health.state)),
        None => Ok(()),
    }
}
