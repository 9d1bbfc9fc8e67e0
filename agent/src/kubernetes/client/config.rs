//! Finds the managed cluster's address and credentials. The daemon calls it once, at start-up.

use std::path::Path;

use anyhow::Context;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

/// Never falls back to `KUBECONFIG` or `~/.kube/config`, which may name the hub or any cluster.
pub async fn connect(kubeconfig: Option<&Path>, context: Option<String>) -> anyhow::Result<Client> {
    let config = match kubeconfig {
        Some(path) => {
            let place = || format!("cannot use the kubeconfig {}", path.display());
            let file = Kubeconfig::read_from(path).with_context(place)?;
            let options = KubeConfigOptions {
                context,
                ..KubeConfigOptions::default()
            };
            let config = Config::from_custom_kubeconfig(file, &options).await;
            config.with_context(place)?
        }
        None => Config::incluster()
            .context("not running in a pod; name the managed cluster with --kubeconfig")?,
    };
    roadstead_kubeclient::connect(config).context("cannot set up a client for the managed cluster")
}
