//! Reads from the cluster what a job requests that its pod templates do not show: the devices of
//! its ResourceClaims, and a TrainJob's runtime. `gate` and `create` hold that to the reservation.

use std::collections::{HashMap, HashSet};

use futures::TryStreamExt;
use roadstead_model::{
    api::{
        batch::{JobRun, Resources, devices, pod_request, train_job},
        work::ResourceIdentifier,
    },
    kubernetes::manifest::{items, text},
};
use serde_json::Value;

use crate::{
    kubernetes::{self, Query, Verb},
    reconcile::context::ReconcileContext,
};

const DEVICE_GROUP: &str = "resource.k8s.io";

/// The devices of each claim or template, by its kind and name. Their specs are immutable.
#[derive(Default)]
pub struct Devices(HashMap<(&'static str, String), Resources>);

impl Devices {
    /// `shared` holds the claims that earlier pods have named, which count once.
    pub async fn demand_of(
        &mut self,
        ctx: &ReconcileContext<'_>,
        job: &JobRun,
        limit: &Resources,
        pod: &Value,
        shared: &mut HashSet<String>,
    ) -> Result<Resources, String> {
        let mut demand = pod_request(&pod["spec"])?;
        for claim in items(&pod["spec"]["resourceClaims"])
            .iter()
            .filter(|_| !limit.is_empty())
        {
            // Before Kubernetes 1.31 the names were under `source`.
            let claim = claim.get("source").unwrap_or(claim);
            let (kind, name, pointer) = match text(&claim["resourceClaimName"]) {
                "" => (
                    "ResourceClaimTemplate",
                    text(&claim["resourceClaimTemplateName"]),
                    "/spec/spec",
                ),
                name if shared.insert(name.into()) => ("ResourceClaim", name, "/spec"),
                _ => continue,
            };
            let key = (kind, name.to_owned());
            if !self.0.contains_key(&key) {
                let object = read(ctx, DEVICE_GROUP, kind, &job.namespace, name).await?;
                let mut total = Resources::default();
                for (class, count) in
                    devices::requested(object.pointer(pointer).unwrap_or(&Value::Null))
                {
                    let class = read(ctx, DEVICE_GROUP, "DeviceClass", "", class).await?;
                    devices::add(&mut total, devices::resource_of(&class), count, limit)?;
                }
                self.0.insert(key.clone(), total);
            }
            demand.add(&self.0[&key], 1);
        }
        Ok(demand)
    }
}

/// What the job's TrainJobs will request. Their initializers' pods have no scheduling gate.
pub async fn of_train_jobs(ctx: &ReconcileContext<'_>, job: &JobRun) -> Result<Resources, String> {
    let mut total = Resources::default();
    for (ordinal, manifest) in ctx.desired.summaries().iter().enumerate() {
        if !manifest.identity().is(train_job::GROUP, "TrainJob") {
            continue;
        }
        let object = ctx.desired.manifests.parse(ordinal);
        let runtime = runtime_of(ctx, job, &object).await?;
        let query = Query::core("limitranges", "LimitRange", &job.namespace);
        let limit_ranges = kubernetes::list_all(&*ctx.shared.cluster, &query)
            .try_collect::<Vec<_>>()
            .await;
        let limit_ranges =
            limit_ranges.map_err(|error| format!("cannot list the LimitRanges: {error}"))?;
        total.add(&train_job::demand(&object, &runtime, &limit_ranges)?, 1);
    }
    Ok(total)
}

pub async fn runtime_of(
    ctx: &ReconcileContext<'_>,
    job: &JobRun,
    train_job: &Value,
) -> Result<Value, String> {
    let reference = &train_job["spec"]["runtimeRef"];
    let kind = reference["kind"]
        .as_str()
        .unwrap_or("ClusterTrainingRuntime");
    read(
        ctx,
        train_job::GROUP,
        kind,
        &job.namespace,
        text(&reference["name"]),
    )
    .await
}

async fn read(
    ctx: &ReconcileContext<'_>,
    group: &str,
    kind: &str,
    namespace: &str,
    name: &str,
) -> Result<Value, String> {
    let failure = |error| format!("cannot read {kind} {name}: {error}");
    let found = (ctx.shared.discovery)
        .find_in_any_version(group, kind, ctx.began)
        .await;
    let (version, resource_type) =
        (found.map_err(failure)?).ok_or_else(|| format!("the cluster does not serve {kind}"))?;
    let id = ResourceIdentifier {
        group: group.into(),
        resource: resource_type.resource,
        namespace: if resource_type.namespaced {
            namespace
        } else {
            ""
        }
        .into(),
        name: name.into(),
    };
    Ok((ctx.send_as_agent(&id, &version, Verb::Get).await)
        .map_err(failure)?
        .object)
}
