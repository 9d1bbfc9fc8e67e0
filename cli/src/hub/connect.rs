//! Loads the kubeconfig as kubectl does, and connects a [`Hub`]. `doctor` and `token` also use the
//! loader.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use kube::config::{Config, KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde_json::{Value, json};

use super::error::root_cause;
use super::{Hub, discovery};
use crate::args::Global;

const ADVICE: &str =
    "set KUBECONFIG or --kubeconfig to the admin.kubeconfig in the hub's data directory";

impl Hub {
    /// Fails unless the server is a Roadstead hub, or has one behind it.
    pub async fn connect(global: &Global) -> anyhow::Result<Self> {
        let (config, source) = load(global).await?;
        let mut hub = Self::new(config, &source, global)?;
        hub.resources = discovery::discover(&hub).await?;
        if !hub.resources.iter().any(|resource| resource.is_ours) {
            bail!(
                "the server at {} is not a Roadstead hub, so nothing was done\n\
                 choose another --context, or {ADVICE}",
                hub.description
            );
        }
        Ok(hub)
    }

    /// With no credentials, for signing in. `cluster` is as in a kubeconfig.
    pub async fn anonymous(cluster: &Value, global: &Global) -> anyhow::Result<Self> {
        let kubeconfig = serde_json::from_value(json!({
            "clusters": [{"name": "hub", "cluster": cluster}],
            "contexts": [{"name": "hub", "context": {"cluster": "hub"}}],
            "current-context": "hub",
        }))?;
        let config =
            Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        Self::new(config, "not signed in", global)
    }

    fn new(mut config: Config, source: &str, global: &Global) -> anyhow::Result<Self> {
        config.connect_timeout = Some(global.request_timeout);
        let url = &config.cluster_url;
        let port = url
            .port()
            .map(|port| format!(":{port}"))
            .unwrap_or_default();
        let description = format!("{}{port} ({source})", url.host().unwrap_or_default());
        let client = roadstead_kubeclient::connect(config)
            .map_err(|error| anyhow!("cannot use {source}: {}", root_cause(&error)))?;
        Ok(Self {
            client,
            description,
            timeout: global.request_timeout,
            resources: Vec::new(),
        })
    }
}

/// Returns the configuration, and a description of its source for error messages.
pub async fn load(global: &Global) -> anyhow::Result<(Config, String)> {
    let paths = match &global.kubeconfig {
        Some(path) => vec![path.clone()],
        None => {
            let candidates = default_paths();
            let found: Vec<_> = candidates.iter().filter(|path| path.exists()).collect();
            if found.is_empty() {
                if let (None, Ok(config)) = (&global.context, Config::incluster()) {
                    return Ok((config, "this pod's service account".to_owned()));
                }
                let tried: Vec<_> = candidates.iter().map(|p| p.display().to_string()).collect();
                bail!("there is no kubeconfig at {}\n{ADVICE}", tried.join(" or "));
            }
            found.into_iter().cloned().collect()
        }
    };
    let mut kubeconfig = Kubeconfig::default();
    for path in &paths {
        kubeconfig = kubeconfig.merge(read(path)?)?;
    }
    let context = (global.context.clone())
        .or_else(|| kubeconfig.current_context.clone())
        .filter(|name| !name.is_empty())
        .with_context(|| {
            format!("the kubeconfig has no current context\npass --context, or {ADVICE}")
        })?;
    let known: Vec<_> = kubeconfig
        .contexts
        .iter()
        .map(|c| c.name.as_str())
        .collect();
    if !known.contains(&context.as_str()) {
        bail!("the kubeconfig has no context {context:?}, only {known:?}");
    }
    let source = format!("context {context:?}");
    let options = KubeConfigOptions {
        context: Some(context),
        ..KubeConfigOptions::default()
    };
    let config = Config::from_custom_kubeconfig(kubeconfig, &options)
        .await
        .map_err(|error| anyhow!("cannot use {source}: {error}"))?;
    Ok((config, source))
}

/// The paths to try. The caller skips those that do not exist, as kubectl does and kube-rs does
/// not.
pub fn default_paths() -> Vec<PathBuf> {
    match std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => std::env::split_paths(&list).collect(),
        None => vec![
            std::env::home_dir()
                .unwrap_or_default()
                .join(".kube/config"),
        ],
    }
}

fn read(path: &Path) -> anyhow::Result<Kubeconfig> {
    let file = path.display();
    Kubeconfig::read_from(path).map_err(|error| match error {
        // The parser's message shows the lines around the mistake, which may hold a token.
        KubeconfigError::Parse(error) => {
            let line = error.location().map(|at| format!(":{}", at.line()));
            anyhow!("{file}{}: not a valid kubeconfig", line.unwrap_or_default())
        }
        other => anyhow!("cannot read the kubeconfig {file}: {}", root_cause(&other)),
    })
}
