//! `roadstead logs`, which streams the `log` subresource of a work, a replica set or a batch job.

use anyhow::bail;
use roadstead_model::api::diagnostics::{LOG, LogRecord};

use crate::args::{self, Cluster, Global, Scope, Usage};
use crate::hub::{Hub, Log};
use crate::output::{self, LogLines, Screen};
use crate::target::CommandTarget;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
With several containers, each line starts with [POD/CONTAINER]. Colours are dropped, and other
control characters are spelled out.

Examples:
  roadstead logs shop --cluster edge-1 --tail 50
  roadstead logs shop --cluster edge-1 --previous -c web
  roadstead logs rollout/shop    # on the cluster where it is least healthy
  roadstead logs rollout/shop --failure
  roadstead logs appwrapper/train -n ml -f")]
pub struct Args {
    /// A work, a rollout or a batch job. A bare name is a work's
    #[arg(value_name = "[KIND/]NAME", required = true, num_args = 1..=2)]
    name: Vec<String>,
    #[command(flatten)]
    cluster: Cluster,
    /// Keep printing until the containers end, and wait for those that have yet to start
    #[arg(long, short, conflicts_with = "previous")]
    follow: bool,
    /// The run before each container's last restart
    #[arg(long, short)]
    previous: bool,
    /// Only this container [default: all, but init containers that have succeeded]
    #[arg(long, short, value_name = "NAME", value_parser = args::name)]
    container: Option<String>,
    /// Only this pod
    #[arg(long, value_name = "NAME", value_parser = args::name)]
    pod: Option<String>,
    /// Only the last N lines of each container
    #[arg(long, value_name = "N")]
    tail: Option<u64>,
    /// The failing container's last lines, as kept from a rollout's or a job's latest failure
    #[arg(long, conflicts_with_all = ["cluster", "follow", "previous", "container", "pod", "tail"])]
    failure: bool,
}

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let hub = Hub::connect(global).await?;
        let target = self.target(&hub, global)?.locate(&hub).await?;
        let log = hub.log(&self.url(&target)).await?;
        let names_cluster =
            target.resource.is_on_cluster() || self.cluster.cluster.is_some() || self.failure;
        let mut lines = LogLines::default();
        let outcome = print(log, &mut lines, !names_cluster, self.failure).await;
        lines.end_line();
        lines.flush()?;
        outcome
    }

    fn target<'a>(&self, hub: &'a Hub, global: &Global) -> anyhow::Result<CommandTarget<'a>> {
        let one =
            |scope| match <[_; 1]>::try_from(CommandTarget::parse_all(hub, &self.name, scope)?) {
                Ok([target]) => anyhow::Ok(target),
                Err(_) => bail!(Usage("name one work, rollout or job".into())),
            };
        // `--cluster` is part of the address only for a work. For other kinds it is a query
        // parameter.
        let scope = self.cluster.scope(global);
        let target = one(Scope {
            cluster: None,
            ..scope
        })?;
        if !target.resource.has_pods() {
            bail!(Usage(format!(
                "{target} has no pods; name a work, a rollout, a job or an add-on"
            )));
        }
        if target.resource.is_on_cluster() {
            one(scope)
        } else {
            Ok(target)
        }
    }

    fn url(&self, target: &CommandTarget) -> String {
        let flag = |set: bool| set.then(|| "true".to_owned());
        let parameters = [
            ("cluster", self.cluster.cluster.clone()),
            ("pod", self.pod.clone()),
            ("container", self.container.clone()),
            ("follow", flag(self.follow)),
            ("previous", flag(self.previous)),
            ("failure", flag(self.failure)),
            ("tailLines", self.tail.map(|lines| lines.to_string())),
        ];
        let given = parameters
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)));
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(given)
            .finish();
        format!("{}/{LOG}?{query}", target.path())
    }
}

async fn print(
    mut log: Log<'_>,
    lines: &mut LogLines,
    tell_cluster: bool,
    is_kept: bool,
) -> anyhow::Result<()> {
    let mut is_whole = true;
    while let Some(records) = log.next().await? {
        for record in records {
            match record {
                LogRecord::Start {
                    cluster, sources, ..
                } => {
                    *lines = LogLines::new(Screen::stdout(), &sources);
                    if tell_cluster {
                        output::note(&format!("From cluster {cluster}:"));
                    }
                }
                LogRecord::Line {
                    source,
                    text,
                    partial,
                } => lines.add(source, &text, partial),
                LogRecord::Notice { message } if is_kept => output::note(&format!("{message}:")),
                LogRecord::Notice { message } => output::warning(&message),
                LogRecord::Failure { message } => {
                    lines.flush()?;
                    output::error(&message);
                    is_whole = false;
                }
                LogRecord::End if is_whole => return Ok(()),
                LogRecord::End => bail!("some of the log could not be read"),
                LogRecord::Heartbeat | LogRecord::Unknown => {}
            }
        }
        lines.flush()?;
        if output::is_closed() {
            return Ok(());
        }
    }
    match is_whole {
        true => bail!("the log was cut off: the hub stopped, or lost the cluster's agent"),
        false => bail!("the log was cut off"),
    }
}
