//! `roadstead agent upgrade`, which changes the image of agents' own Deployments through a replica set.
//!
//! The set gets three revisions. The first only reads each cluster's image. The second pins those images, and so
//! changes nothing but gives a rollback somewhere to return to. The third has the new image.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Context, bail};
use http::Method;
use roadstead_model::{
    api::{
        placement::{self, Amount, GLOBAL_SET, LabelQuery},
        replica_set::{self, Period, Phase, annotation, label},
        work::{FieldValue, ManifestWork},
    },
    kubernetes::manifest::Identity,
};
use serde_json::{Value, json};

use crate::{
    args::{self, Global},
    builder::fleet::{CANARY_GROUP, canary_strategy, concurrency, selector},
    commands::wait,
    hub::{Hub, Query},
    kinds::{self, BINDING, PLACEMENT},
    output,
    target::CommandTarget,
    typed,
    waiting::{self, Deadline, Generation},
};

/// On the hub: the set and its Placement.
const NAMESPACE: &str = "roadstead-system";
const NAME: &str = "agent";
const CONTAINER: &str = "agent";
/// For a revision that changes no pod: on one cluster, and on all.
const PREPARATION_DEADLINE: Period = Period(30);
const PREPARATION_TIMEOUT: Duration = Duration::from_mins(5);

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Each agent changes the image of its own Deployment. The old pod works on until the new one has reached
the hub. If the image fails on a cluster, every cluster returns to the image that it had. Upgrade the
hub first.

The rollout goes on if this command is interrupted; see `roadstead rollout status agent -n roadstead-system`

Examples:
  roadstead agent upgrade --image registry.example.com/roadstead-agent:2 --cluster-selector env=prod --canary ring=0")]
pub struct Args {
    /// The new image
    #[arg(long, value_parser = args::name)]
    image: String,
    /// Upgrade the agent of every cluster with these labels
    #[arg(long, value_name = "SELECTOR", value_parser = selector)]
    cluster_selector: LabelQuery,
    /// Of those, the clusters that go first and must all succeed
    #[arg(long, value_name = "SELECTOR", value_parser = selector)]
    canary: Option<LabelQuery>,
    /// How many clusters change at a time: a count or a percentage
    #[arg(long, value_name = "N", default_value = "10%", value_parser = concurrency)]
    max_concurrency: Amount,
    /// How long a new agent must stay healthy before the rollout goes on
    #[arg(long, value_name = "DURATION", default_value = "60s")]
    soak: Period,
    /// How long a new agent may take to start and reach the hub
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    progress_deadline: Period,
    /// The namespace in which the agents run
    #[arg(long, value_name = "NAME", default_value = "roadstead-agent", value_parser = args::dns_label)]
    agent_namespace: String,
    /// The name of their Deployment
    #[arg(long, value_name = "NAME", default_value = "roadstead-agent", value_parser = args::dns_label)]
    deployment: String,
    /// How long to follow the rollout
    #[arg(long, value_name = "DURATION", default_value = "24h", value_parser = args::duration)]
    timeout: Duration,
}

/// The clusters that run each image.
type Images = BTreeMap<String, BTreeSet<String>>;

impl Args {
    pub async fn run(self, global: &Global) -> anyhow::Result<()> {
        let hub = &Hub::connect(global).await?;
        let target = CommandTarget {
            resource: hub.resource(replica_set::KIND)?,
            namespace: NAMESPACE.into(),
            name: NAME.into(),
        };
        if let Some(set) = hub.get(&target.path()).await? {
            let rollout = kinds::rollout_of(&set)?;
            if matches!(rollout.phase, Phase::Progressing | Phase::RollingBack)
                && !kinds::is_paused(&set)?
            {
                bail!(
                    "an upgrade is under way: {}\nwait for it, or stop it with `roadstead rollout pause {NAME} -n {NAMESPACE}`",
                    rollout.message
                );
            }
        }
        let clusters = Query::all(hub.resource(kinds::CLUSTER)?, "");
        let clusters = hub.try_list(clusters, typed::metadata).await?;
        for selector in [&self.cluster_selector].into_iter().chain(&self.canary) {
            if !clusters
                .iter()
                .any(|it| selector.matches(&it.labels) && self.cluster_selector.matches(&it.labels))
            {
                bail!(
                    "no chosen cluster matches {}, so no agent was changed",
                    selector.describe()
                );
            }
        }
        let until_complete = async |set: &Value, timeout| {
            waiting::until_healthy(
                hub,
                &target,
                set,
                Generation::Applied,
                Deadline::after(timeout),
            )
            .await
        };
        // The set comes before its Placement, or newly chosen clusters would get the last upgrade's image at once.
        let set = put(hub, self.reading_set()).await?;
        put(
            hub,
            object(
                placement::SETS_API_VERSION,
                BINDING,
                GLOBAL_SET,
                json!({"clusterSet": GLOBAL_SET}),
            ),
        )
        .await?;
        put(hub, self.placement()).await?;
        until_complete(
            &confirm_removal(hub, &target, &set).await?,
            PREPARATION_TIMEOUT,
        )
        .await
        .context("not every agent's Deployment is there and healthy, so none was changed")?;

        let images = running_images(hub).await?;
        for (image, clusters) in &images {
            output::note(&format!(
                "{image} runs on {}: {}",
                output::count(clusters.len(), "cluster"),
                output::first_few(clusters.iter().cloned(), 5, ", ")
            ));
        }
        let set = put(hub, self.pinning_set(&images)?).await?;
        until_complete(&set, PREPARATION_TIMEOUT)
            .await
            .context("cannot take over the agents' images, so none was changed")?;

        output::note(&format!("Rolling out {}", self.image));
        let set = put(hub, self.upgrading_set()).await?;
        wait::announce(&target, &until_complete(&set, self.timeout).await?)
    }

    fn placement(&self) -> Value {
        let mut spec = json!({"predicates": [{"requiredClusterSelector": {"labelSelector": self.cluster_selector}}]});
        if let Some(canary) = &self.canary {
            spec["decisionStrategy"] = canary_strategy(canary);
        }
        let mut placement = object(placement::API_VERSION, PLACEMENT, NAME, spec);
        placement["metadata"]["labels"] = json!({label::OWNER: NAME});
        placement
    }

    /// The manifest has only the image, so that the rest of the Deployment stays its installer's.
    fn set(&self, image: &str, mut config: Value, pacing: Value) -> Value {
        let (namespace, name) = (&self.agent_namespace, &self.deployment);
        let manifest = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"namespace": namespace, "name": name},
            "spec": {"template": {"spec": {"containers": [{"name": CONTAINER, "image": image}]}}},
        });
        config["resourceIdentifier"] = json!({"group": "apps", "resource": "deployments", "namespace": namespace, "name": name});
        let spec = json!({
            "placementRefs": [{"name": NAME, "rolloutStrategy": {"type": "Progressive", "progressive": pacing}}],
            "manifestWorkTemplate": {
                "workload": {"manifests": [manifest]},
                "manifestConfigs": [config],
                "deleteOption": {"propagationPolicy": "Orphan"},
            },
            // A cluster that is no longer chosen keeps its agent as it is.
            "roadstead": {"maxUnconfirmedRemovals": "100%"},
        });
        object(replica_set::API_VERSION, replica_set::KIND, NAME, spec)
    }

    fn at_once(&self) -> Value {
        let deadline = Some(self.progress_deadline)
            .filter(|it| it.0 > 0)
            .map_or(PREPARATION_DEADLINE, |it| it.min(PREPARATION_DEADLINE));
        json!({"maxConcurrency": "100%", "minSuccessTime": "0s", "progressDeadline": deadline})
    }

    fn reading_set(&self) -> Value {
        let path = format!(".spec.template.spec.containers[?(@.name==\"{CONTAINER}\")].image");
        let rule = json!({"type": "JSONPaths", "jsonPaths": [{"name": "image", "path": path}]});
        self.set(
            &self.image,
            json!({"updateStrategy": {"type": "ReadOnly"}, "feedbackRules": [rule]}),
            self.at_once(),
        )
    }

    /// A cluster that could not be read gets the commonest image if the upgrade is rolled back.
    fn pinning_set(&self, images: &Images) -> anyhow::Result<Value> {
        let commonest = images.iter().max_by_key(|(_, clusters)| clusters.len());
        let (commonest, _) =
            commonest.context("no chosen cluster has reported its agent's image")?;
        let overrides = images.iter().filter(|(image, _)| *image != commonest).map(|(image, clusters)| {
            let operation = json!({"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": image});
            json!({"clusters": clusters, "patches": [{"target": {"kind": "Deployment"}, "json": [operation]}]})
        });
        let mut set = self.set(commonest, applied_with_force(), self.at_once());
        set["spec"]["roadstead"]["overrides"] = overrides.collect();
        Ok(set)
    }

    fn upgrading_set(&self) -> Value {
        let canary = Vec::from_iter(
            self.canary
                .as_ref()
                .map(|_| json!({"groupName": CANARY_GROUP})),
        );
        let pacing = json!({
            "mandatoryDecisionGroups": canary,
            "maxConcurrency": self.max_concurrency,
            "minSuccessTime": self.soak,
            "progressDeadline": self.progress_deadline,
        });
        let mut set = self.set(&self.image, applied_with_force(), pacing);
        set["spec"]["roadstead"]["rollback"] = json!({"policy": "Automatic"});
        set
    }
}

fn applied_with_force() -> Value {
    json!({"updateStrategy": {"type": "ServerSideApply", "serverSideApply": {"force": true}}})
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": NAMESPACE, "name": name}, "spec": spec})
}

/// A set that leaves all of its clusters is held. This one leaves their agents as they are, so that is safe.
/// Returns the set as it is then.
async fn confirm_removal(
    hub: &Hub,
    target: &CommandTarget<'_>,
    set: &Value,
) -> anyhow::Result<Value> {
    let deadline = Deadline::after(PREPARATION_TIMEOUT);
    let held = |set: &Value| anyhow::Ok(kinds::rollout_of(set)?.removal.filter(|it| it.held));
    let planned = waiting::until_planned(hub, target, set, |_| Ok(true), deadline).await?;
    if let Some(removal) = held(&planned)? {
        let confirm = |set: &mut Value| {
            set["metadata"]["annotations"][annotation::CONFIRM_REMOVAL] =
                removal.id.as_str().into();
            Ok(())
        };
        hub.edit(&target.path(), confirm).await?;
        return waiting::until_planned(
            hub,
            target,
            &planned,
            |it| Ok(held(it)?.is_none()),
            deadline,
        )
        .await;
    }
    Ok(planned)
}

/// Creates the object, or replaces its spec.
async fn put(hub: &Hub, object: Value) -> anyhow::Result<Value> {
    let target = CommandTarget::of(hub.resource_for(&Identity::of(&object))?, &object);
    let Some(live) = hub.get(&target.path()).await? else {
        return Ok(hub
            .write(
                Method::POST,
                &target.resource.collection(NAMESPACE),
                &object,
                false,
            )
            .await?
            .object);
    };
    let replace = |live: &mut Value| {
        live["spec"] = object["spec"].clone();
        Ok(())
    };
    Ok(hub
        .edit(&target.path(), replace)
        .await?
        .map_or(live, |it| it.object))
}

async fn running_images(hub: &Hub) -> anyhow::Result<Images> {
    let labels = format!("{}={}", label::SET, replica_set::set_label(NAMESPACE, NAME));
    let works = Query {
        labels: &labels,
        ..Query::all(hub.works()?, "")
    };
    let mut images = Images::new();
    for work in hub.try_list(works, typed::read::<ManifestWork>).await? {
        let cluster = work.metadata.namespace;
        if !work.status.health.state.is_good() || work.metadata.deletion_timestamp.is_some() {
            continue;
        }
        let mut values = work
            .status
            .resource_status
            .manifests
            .into_iter()
            .flat_map(|it| it.status_feedback.values);
        match values.next().map(|it| it.field_value) {
            Some(FieldValue::String { string }) => {
                _ = images.entry(string).or_default().insert(cluster)
            }
            _ => bail!(
                "the agent's Deployment on {cluster} has no container named {CONTAINER}, so no agent was changed"
            ),
        }
    }
    Ok(images)
}
