//! `roadstead addon enable`, which makes ManagedClusterAddOns.

use std::time::Duration;

use anyhow::{bail, ensure};
use http::Method;
use roadstead_model::{
    api::add_on::{self, AddOnSpec, ConfigRef, label},
    kubernetes::manifest::{items, slot},
};
use serde_json::{Value, json};

use super::{add_on_name, on_cluster};
use crate::{
    args,
    commands::wait,
    hub::{ApiResponse, Hub},
    kinds, output,
    target::CommandTarget,
    typed,
    waiting::{self, Deadline, Generation},
};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
The add-on then stays on these clusters until it is disabled. A flag that is left out keeps its value.

Examples:
  roadstead addon enable metrics --cluster edge-1,edge-2 --wait
  roadstead addon enable metrics --cluster edge-1 --config default/behind-proxy")]
pub struct Args {
    /// The ClusterManagementAddOn
    #[arg(value_name = "NAME", value_parser = add_on_name)]
    name: String,
    /// The clusters
    #[arg(long = "cluster", value_name = "NAMES", required = true, value_delimiter = ',', value_parser = args::name)]
    clusters: Vec<String>,
    /// The AddOnTemplate for these clusters, in place of the default
    #[arg(long, value_name = "NAME", value_parser = args::name)]
    template: Option<String>,
    /// The AddOnDeploymentConfig for these clusters, in place of the default
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = config)]
    config: Option<(String, String)>,
    /// Where it runs on these clusters [default: what its config or template says]
    #[arg(long, value_name = "NAMESPACE", value_parser = args::dns_label)]
    install_namespace: Option<String>,
    /// Wait until it is available on each
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = args::duration, requires = "wait")]
    timeout: Duration,
}

fn config(text: &str) -> Result<(String, String), &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("it must be NAMESPACE/NAME")?;
    Ok((args::name(namespace)?, args::name(name)?))
}

impl Args {
    pub async fn run(self, hub: &Hub) -> anyhow::Result<()> {
        // Everything is looked up first, so that a mistyped name changes nothing.
        let spec: AddOnSpec =
            typed::spec(&CommandTarget::add_on(hub, &self.name)?.fetch(hub).await?)?;
        for config in self.configs() {
            ensure!(
                spec.supports(&config),
                "the add-on {} does not list {} in its supportedConfigs",
                self.name,
                config.resource
            );
            let path = hub
                .resource(&config.resource)?
                .path(&config.namespace, &config.name);
            ensure!(hub.get(&path).await?.is_some(), "there is no {config}");
        }
        for cluster in &self.clusters {
            CommandTarget::cluster(hub, cluster)?.fetch(hub).await?;
        }
        let mut enabled = Vec::new();
        for cluster in &self.clusters {
            let target = on_cluster(hub, &self.name, cluster)?;
            let (object, outcome) = self.enable(hub, &target).await?;
            output::line(&format!("{target} {outcome}"))?;
            enabled.push((target, object));
        }
        let deadline = Deadline::after(self.timeout);
        for (target, object) in enabled.iter().filter(|_| self.wait) {
            let object =
                waiting::until_healthy(hub, target, object, Generation::Applied, deadline).await?;
            wait::announce(target, &object)?;
        }
        Ok(())
    }

    fn configs(&self) -> impl Iterator<Item = ConfigRef> {
        let template = self
            .template
            .clone()
            .map(|name| (add_on::TEMPLATES, (String::new(), name)));
        let all = template
            .into_iter()
            .chain(self.config.clone().map(|it| (add_on::CONFIGS, it)));
        all.map(|(resource, (namespace, name))| ConfigRef {
            group: add_on::GROUP.into(),
            resource: resource.into(),
            namespace,
            name,
        })
    }

    fn edit(&self, object: &mut Value) {
        if let Some(Value::Object(labels)) = object.pointer_mut("/metadata/labels") {
            labels.remove(label::BY_PLACEMENT);
        }
        if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
            annotations.remove(add_on::annotation::FOLLOWS_PLACEMENTS);
        }
        if let Some(namespace) = &self.install_namespace {
            *slot(object, &["spec", "installNamespace"]) = namespace.as_str().into();
        }
        for config in self.configs() {
            let others = items(&object["spec"]["configs"])
                .iter()
                .filter(|it| it["resource"] != config.resource);
            *slot(object, &["spec", "configs"]) = others.cloned().chain([json!(config)]).collect();
        }
    }

    async fn enable(
        &self,
        hub: &Hub,
        target: &CommandTarget<'_>,
    ) -> anyhow::Result<(Value, &'static str)> {
        let Some(live) = hub.get(&target.path()).await? else {
            let metadata = json!({"name": target.name, "namespace": target.namespace});
            let mut object = json!({"apiVersion": add_on::API_VERSION, "kind": target.resource.kind, "metadata": metadata});
            self.edit(&mut object);
            let created = hub
                .write(
                    Method::POST,
                    &target.resource.collection(&target.namespace),
                    &object,
                    false,
                )
                .await?;
            return Ok((created.print_warnings(), "enabled"));
        };
        if kinds::is_deleting(&live) {
            bail!("{target} is still being removed; enable it when it is gone");
        }
        let edit = |object: &mut Value| {
            self.edit(object);
            Ok(())
        };
        Ok(
            match hub
                .edit(&target.path(), edit)
                .await?
                .map(ApiResponse::print_warnings)
            {
                Some(object) => (object, "configured"),
                None => (live, "was enabled already"),
            },
        )
    }
}
