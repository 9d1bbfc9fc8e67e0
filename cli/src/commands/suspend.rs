//! `roadstead suspend` and `roadstead resume`, which edit a work's `spec.roadstead.suspend` or a
//! batch job's `spec.suspend`.

use anyhow::bail;
use http::StatusCode;
use roadstead_model::api::{batch, work};
use serde_json::Value;

use crate::args::{Cluster, Global, Usage};
use crate::hub::{ApiResponse, Hub};
use crate::target::CommandTarget;
use crate::{kinds, output};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
While a work is suspended, its agent creates, repairs and deletes nothing. Applying the work again
does not resume it. A suspended job's pods are stopped and its quota is free; it keeps its progress.

Examples:
  roadstead suspend shop --cluster edge-1
  roadstead resume shop --cluster edge-1
  roadstead suspend appwrapper/training -n team-a")]
pub struct Args {
    /// The works or jobs. A bare name is a work's
    #[arg(value_name = "[KIND/]NAME", required = true)]
    names: Vec<String>,
    #[command(flatten)]
    cluster: Cluster,
}

impl Args {
    pub async fn run(self, global: &Global, suspend: bool) -> anyhow::Result<()> {
        let hub = Hub::connect(global).await?;
        let mut targets = Vec::new();
        for target in CommandTarget::parse_all(&hub, &self.names, self.cluster.scope(global))? {
            if !target.resource.is_work() && target.resource.kind != batch::KIND {
                bail!(Usage(format!(
                    "only a work or a job can be suspended, not a {}",
                    target.resource.kind
                )));
            }
            targets.push(target.locate(&hub).await?);
        }
        for target in targets {
            let answer = match hub.edit(&target.path(), |work| set(work, suspend)).await {
                Err(error) if error.has_code(StatusCode::NOT_FOUND) => {
                    return Err(target.not_found());
                }
                answer => answer?,
            };
            let outcome = match (suspend, answer.map(ApiResponse::print_warnings).is_some()) {
                (true, true) => "suspended",
                (true, false) => "was suspended already",
                (false, true) => "resumed",
                (false, false) => "was not suspended",
            };
            output::line(&format!("{target} {outcome}"))?;
        }
        Ok(())
    }
}

/// Suspending reads nothing, so that it also works on a spec that only a newer hub can read.
fn set(work: &mut Value, suspend: bool) -> anyhow::Result<()> {
    if work["kind"] == batch::KIND {
        if suspend && kinds::job_status(work).is_ok_and(|it| it.stage.is_final()) {
            bail!("the job has ended, so there is nothing to suspend");
        }
        if suspend || work["spec"]["suspend"] == true {
            work["spec"]["suspend"] = suspend.into();
        }
    } else if suspend || kinds::is_suspended(work)? {
        work::set_suspended(work, suspend);
    }
    Ok(())
}
