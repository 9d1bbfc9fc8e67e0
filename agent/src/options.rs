//! The agent's flags. `main` parses them, and the daemon reads them.

use std::{net::SocketAddr, path::PathBuf};

use clap::{Parser, builder::BoolishValueParser};
use http::Uri;
use jiff::SignedDuration;
use roadstead_model::{api::cluster::ClusterClaim, kubernetes::names};

const EXAMPLES: &str = "\
Examples:
  # Join a hub, from outside the cluster
  export ROADSTEAD_TOKEN=$(roadstead join-token create --cluster edge-1)
  roadstead-agent --hub https://hub.example.com:7444 --cluster edge-1 --kubeconfig edge-1.kubeconfig

  # Later starts need no token
  roadstead-agent --hub https://hub.example.com:7444 --cluster edge-1 --kubeconfig edge-1.kubeconfig

HTTPS_PROXY and NO_PROXY apply to the connection to the hub.";

/// Runs a Roadstead hub's works on one cluster, and reports their health.
// No `Debug`, because of the token.
#[derive(Parser)]
#[command(name = "roadstead-agent", version, after_help = EXAMPLES)]
pub struct Options {
    /// The hub's address for agents
    #[arg(long, env = "ROADSTEAD_HUB", value_name = "URL", value_parser = hub_url)]
    pub hub: Uri,

    /// This cluster's name on the hub
    #[arg(long, env = "ROADSTEAD_CLUSTER", value_name = "NAME", value_parser = dns_label)]
    pub cluster: String,

    /// From `roadstead join-token create`. Needed only to join
    // Parsed later, because clap quotes a value that it refuses.
    #[arg(long, env = "ROADSTEAD_TOKEN", hide_env_values = true)]
    pub token: Option<String>,

    /// The managed cluster's kubeconfig. Without it, the agent must run in a pod of that cluster
    #[arg(long, env = "ROADSTEAD_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context, if not its current one
    #[arg(
        long,
        env = "ROADSTEAD_CONTEXT",
        value_name = "NAME",
        requires = "kubeconfig"
    )]
    pub context: Option<String>,

    /// Where the agent keeps its credentials and its ledger
    #[arg(long, env = "ROADSTEAD_NAMESPACE", value_name = "NAME", default_value = "roadstead-agent", value_parser = dns_label)]
    pub namespace: String,

    /// Work only in these namespaces, so that Roles are enough
    #[arg(long, env = "ROADSTEAD_ONLY_NAMESPACES", value_name = "NAMES", value_delimiter = ',', value_parser = dns_label)]
    pub only_namespaces: Vec<String>,

    /// A claim to report about this cluster. May be repeated
    #[arg(long = "claim", env = "ROADSTEAD_CLAIM", value_name = "NAME=VALUE", value_delimiter = ',', value_parser = claim)]
    pub claims: Vec<ClusterClaim>,

    /// Refuse to pass pods' logs on to the hub
    #[arg(long, env = "ROADSTEAD_NO_POD_LOGS", value_parser = BoolishValueParser::new())]
    pub no_pod_logs: bool,

    /// How long a work's removal waits for its pre-delete hooks, and again for its post-delete hooks
    #[arg(long, env = "ROADSTEAD_DELETE_HOOK_TIMEOUT", value_name = "DURATION", default_value = "5m", value_parser = timeout)]
    pub delete_hook_timeout: SignedDuration,

    /// Work only while holding a Lease, so that replicas can stand by
    #[arg(long, env = "ROADSTEAD_LEADER_ELECT", value_parser = BoolishValueParser::new())]
    pub leader_elect: bool,

    /// Serve /healthz, /readyz and /metrics over HTTP at this address
    #[arg(long, env = "ROADSTEAD_LISTEN", value_name = "ADDR")]
    pub listen: Option<SocketAddr>,

    /// What to log: a level, or a filter such as `info,roadstead_agent::link=debug`
    #[arg(
        long,
        env = "ROADSTEAD_LOG",
        value_name = "FILTER",
        default_value = "info"
    )]
    pub log: String,

    #[command(flatten)]
    pub telemetry: roadstead_telemetry::Options,
}

fn hub_url(text: &str) -> Result<Uri, &'static str> {
    let is_plain = |url: &Uri| {
        url.scheme_str() == Some("https")
            && url.host().is_some_and(|host| !host.is_empty())
            && url.path_and_query().is_none_or(|path| path == "/")
            && !text.contains('@')
    };
    let url = text.parse().ok().filter(is_plain);
    url.ok_or("must be https://HOST:PORT, such as https://hub.example.com:7444")
}

fn timeout(text: &str) -> Result<SignedDuration, &'static str> {
    let allowed = SignedDuration::from_secs(1)..=SignedDuration::from_hours(24);
    let parsed = text.parse().ok().filter(|found| allowed.contains(found));
    parsed.ok_or("must be a duration from 1s to 24h, such as 30s or 5m")
}

fn dns_label(text: &str) -> Result<String, &'static str> {
    names::dns_label(text).map(|()| text.to_owned())
}

fn claim(text: &str) -> Result<ClusterClaim, String> {
    let (name, value) = text.split_once('=').ok_or("must be NAME=VALUE")?;
    let claim = ClusterClaim {
        name: name.to_owned(),
        value: value.to_owned(),
    };
    claim.check().map(|()| claim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hub_is_a_bare_https_address() {
        for good in ["https://hub:7444", "https://hub/", "https://[::1]:1"] {
            assert!(hub_url(good).is_ok(), "{good}");
        }
        for bad in [
            "hub:7444",
            "http://hub",
            "https://hub/x",
            "https://u:p@hub",
            "https://:1",
        ] {
            assert!(hub_url(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_claim_has_a_name_and_a_value() {
        assert_eq!(claim("region.example.com=a=b").unwrap().value, "a=b");
        for bad in ["region", "=eu", "Region=eu", "region="] {
            assert!(claim(bad).is_err(), "{bad}");
        }
    }
}
