//! `roadstead agent manifest`, which prints the objects that install an agent, and `agent upgrade`.

mod objects;
mod reinstall;
mod upgrade;

use anyhow::Context;
use roadstead_model::{api::join_token::JoinTokenSpec, kubernetes::names};

use super::join_token;
use crate::args::{Global, dns_label, https_url};
use crate::output::{self, Format};

const IMAGE: &str = concat!("localhost/roadstead-agent:", env!("CARGO_PKG_VERSION"));

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print what installs an agent without Helm, with a new join token in it
    Manifest(Manifest),
    /// Replace the image of many agents, a canary first, and take it back if it fails
    Upgrade(upgrade::Args),
}

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  roadstead agent manifest --cluster edge-1 | kubectl --context edge-1 apply -f -
  roadstead agent manifest --cluster edge-1 --image registry.example.com/roadstead-agent:1
  roadstead agent manifest --cluster edge-1 --only-namespaces shop,billing
  roadstead agent manifest --cluster edge-1 --hub https://hub.example.com:7444 --no-token --all-namespaces --pod-logs")]
pub struct Manifest {
    /// The cluster's name on the hub
    #[arg(long, value_name = "NAME", value_parser = dns_label)]
    cluster: String,
    /// Where the agent reaches the hub [default: the address that the hub advertises to agents]
    #[arg(long, value_name = "URL", value_parser = https_url)]
    hub: Option<String>,
    /// The agent's image
    #[arg(long, default_value = IMAGE, value_parser = crate::args::name)]
    image: String,
    /// The namespace in which the agent runs and keeps its ledger
    #[arg(long, value_name = "NAME", default_value = "roadstead-agent", value_parser = dns_label)]
    agent_namespace: String,
    /// Work only in these namespaces, with Roles there in place of cluster-admin
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = dns_label)]
    only_namespaces: Vec<String>,
    /// Bind the agent to cluster-admin. It is the default only for a first install
    #[arg(long, conflicts_with = "only_namespaces")]
    all_namespaces: bool,
    /// Have the agent pass pods' logs on to the hub. It is the default only for a first install
    #[arg(long, conflicts_with = "no_pod_logs")]
    pod_logs: bool,
    /// Have the agent refuse to pass pods' logs on to the hub
    #[arg(long)]
    no_pod_logs: bool,
    /// Allow a name that has joined before, and revoke that agent's certificate
    #[arg(long)]
    replace: bool,
    /// Make no token, to upgrade an agent that has joined
    #[arg(long, requires = "hub", conflicts_with = "replace")]
    no_token: bool,
}

impl Command {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let manifest = match self {
            Self::Manifest(manifest) => manifest,
            Self::Upgrade(args) => return args.run(global).await,
        };
        let earlier = reinstall::find_earlier(&manifest, global).await?;
        let (token, advertised) = if manifest.no_token {
            (None, None)
        } else {
            let spec = JoinTokenSpec {
                cluster_name: manifest.cluster.clone(),
                replace: manifest.replace,
                ..JoinTokenSpec::default()
            };
            let (token, status) = join_token::issue(global, &spec).await?;
            (
                Some(token),
                Some(status.hub_url).filter(|url| !url.is_empty()),
            )
        };
        let hub = manifest.hub.clone().or(advertised);
        let hub = hub.context("the hub does not say where agents reach it; give --hub")?;
        if is_loopback(&hub) {
            output::warning(&format!(
                "an agent in a pod cannot reach {hub}; give --hub, or start the hub with \
                 --agent-advertise-url"
            ));
        }
        let mut objects = objects::render(&manifest, &hub, token.as_deref());
        // The cluster may have an agent that this hub does not know, as after a move between hubs.
        if earlier.is_none() && manifest.only_namespaces.is_empty() && !manifest.all_namespaces {
            output::note(
                "This binds the agent to cluster-admin. To give it less, use --only-namespaces.",
            );
        }
        objects.extend(objects::withdrawn_rights(
            &manifest,
            &earlier.unwrap_or_default().namespaces,
        ));
        objects
            .iter()
            .try_for_each(|object| Format::Yaml.print_item(object))
    }
}

fn is_loopback(url: &str) -> bool {
    let url: http::Uri = url.parse().unwrap_or_default();
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    names::is_loopback(host)
}
