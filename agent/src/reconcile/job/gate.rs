//! Removes the scheduling gate from a job's pods when they are within its reservation and, for a
//! gang, when all exist and have a place. The model's `release` decides.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use roadstead_model::{
    api::batch::{Capacity, Cause, JobRun, PodGate, PodUsage, Resources, reason},
    kubernetes::manifest::{items, text},
    planners::queue::release::{self, Destination, JobPod},
};
use serde_json::Value;
use tokio::time::Instant;

use super::demand::Devices;
use crate::{
    backoff::Retry,
    kubernetes::{Verb, core_id, nodes::CapacityWatches},
    reconcile::{
        context::{MAX_CONCURRENT_OBJECTS, ReconcileContext},
        object::metadata::{is_terminating, uid_of},
        pod_releases::{Recent, Scheduling, TURN_INTERVAL},
    },
};

#[derive(Default)]
pub struct Gate {
    has_started: bool,
    /// By UID, the pods that are to be released, until the watch shows that they have been.
    chosen: HashMap<String, Chosen>,
    devices: Devices,
    /// Open while a gang waits for a place.
    capacity: Option<CapacityWatches>,
    retry: Retry,
    /// Why the last attempt failed.
    failure: Option<String>,
    /// Why pods are held, unless that is only for a moment.
    pub cause: Option<Cause>,
    /// The reservation that would let more pods go, if the job has less.
    pub demand: Option<Resources>,
}

struct Chosen {
    destination: Destination,
    is_patched: bool,
}

impl Gate {
    /// `has_progress` says that some pods have finished, though they may have been deleted since.
    pub async fn release(
        &mut self,
        ctx: &ReconcileContext<'_>,
        job: &JobRun,
        pods: &[Value],
        has_progress: bool,
    ) {
        let Some(gate) = &job.gate else {
            return;
        };
        let by_uid: HashMap<_, _> = pods.iter().map(|pod| (uid_of(pod), pod)).collect();
        let is_held = |pod: &Value| release::is_gated(pod) && release::is_live(pod);
        self.chosen
            .retain(|uid, _| by_uid.get(uid.as_str()).is_some_and(|pod| is_held(pod)));
        (ctx.shared.pod_releases.lock())
            .update(&job.id, |uid| scheduling_of(by_uid.get(uid).copied()));
        self.has_started |= has_progress
            || pods
                .iter()
                .any(|pod| !release::is_gated(pod) && !is_terminating(pod));
        if !pods.iter().any(is_held) {
            (self.cause, self.demand, self.capacity) = (None, None, None);
            return;
        }
        if self.retry.is_due() {
            self.failure = match self.choose(ctx, job, gate, pods).await {
                Ok(()) => self.patch(ctx, job, &by_uid).await.err(),
                Err(why) => Some(why),
            };
            match self.failure {
                Some(_) => self.retry.fail(Retry::MAX_DELAY),
                None => self.retry.clear(),
            }
        }
        ctx.requeue_at(self.retry.at);
        if let Some(why) = &self.failure {
            self.cause = Some(Cause::new(
                reason::GATED,
                format!("its pods are not released: {why}"),
            ));
        }
    }

    async fn choose(
        &mut self,
        ctx: &ReconcileContext<'_>,
        job: &JobRun,
        gate: &PodGate,
        all: &[Value],
    ) -> Result<(), String> {
        let (mut pods, mut shared_claims) = (Vec::new(), HashSet::new());
        for object in all.iter().filter(|pod| release::is_live(pod)) {
            pods.push(JobPod {
                object,
                is_gated: release::is_gated(object) && !self.chosen.contains_key(uid_of(object)),
                demand: (self
                    .devices
                    .demand_of(ctx, job, &gate.limit, object, &mut shared_claims))
                .await?,
            });
        }
        let mut terminating = Resources::default();
        for pod in all {
            let left =
                release::terminates_at(pod).map(|time| time.duration_since(Timestamp::now()));
            if let Some(Ok(left)) = left.map(Duration::try_from) {
                let demand =
                    (self.devices).demand_of(ctx, job, &gate.limit, pod, &mut shared_claims);
                terminating.add(&demand.await?, 1);
                ctx.requeue_at(Instant::now().checked_add(left));
            }
        }
        let mut gate = gate.clone();
        let mut has_started = self.has_started;
        if let Some(size) = release::unstarted_gang(&pods, all) {
            gate.gang = size.saturating_add(if has_started { 0 } else { gate.gang });
            has_started = false;
        }
        let decision = release::decide(&gate, &pods, &terminating, has_started);
        self.cause = decision.demand.as_ref().map(|demand| {
            Cause::new(
                reason::QUOTA,
                format!("pods wait for quota, since the job would need {demand}"),
            )
        });
        self.demand = decision.demand;
        let is_gang = !decision.gang.is_empty();
        let positions = if is_gang {
            decision.gang
        } else {
            decision.singles
        };
        let next: Vec<_> = positions.into_iter().map(|it| &pods[it]).collect();
        if next.is_empty() {
            return Ok(());
        }
        if is_gang && !ctx.shared.settings.is_namespace_scoped() {
            (self.capacity)
                .get_or_insert_with(|| CapacityWatches::open(&ctx.shared.informer, ctx.wake));
        }
        let mut recent = ctx.shared.pod_releases.lock();
        if recent.must_wait(&job.id, is_gang) {
            ctx.requeue_at(Some(Instant::now() + TURN_INTERVAL));
            return Ok(());
        }
        let of_flavors = |pod: &JobPod| Destination::of_flavors(&gate.flavors, &pod.demand);
        let destinations: Vec<_> = if is_gang {
            let objects = Vec::from_iter(next.iter().map(|it| of_flavors(it).apply_to(it.object)));
            let places = self.place_gang(&Vec::from_iter(&objects), &gate, &recent);
            places.into_iter().map(Some).collect()
        } else {
            let released = pods.iter().map(|it| it.object);
            let released = Vec::from_iter(released.filter(|it| !release::is_gated(it)));
            (next.iter())
                .map(|pod| release::destination_beside(pod.object, &released))
                .collect()
        };
        for (pod, place) in next.iter().zip(destinations) {
            let Some(place) = place else {
                continue;
            };
            let mut destination = of_flavors(pod);
            destination.node_labels.extend(place.node_labels);
            destination.node = place.node;
            let pod = pod.object;
            recent.add(&job.id, pod, is_gang);
            self.chosen.insert(
                uid_of(pod).into(),
                Chosen {
                    destination,
                    is_patched: false,
                },
            );
            self.has_started = true;
        }
        Ok(())
    }

    /// Destinations for the first pods, or none while the gang must wait.
    fn place_gang(&mut self, pods: &[&Value], gate: &PodGate, recent: &Recent) -> Vec<Destination> {
        let listed = match &self.capacity {
            Some(watches) => watches.capacity(recent.bound()),
            None => Some(Err("the agent manages only some namespaces".into())),
        };
        let needs_nodes = pods.iter().any(|pod| release::requires_topology(pod));
        let placed = match listed {
            None => return Vec::new(),
            // The hub admits a job to such a cluster only if an autoscaler has made room for it.
            Some(Err(_)) if !needs_nodes => Ok(vec![Destination::default(); pods.len()]),
            Some(Err(why)) => Err(format!("the nodes cannot be seen: {why}")),
            Some(Ok(capacity)) if self.has_started => release::place(pods, &capacity),
            Some(Ok(capacity)) => place_enough(pods, gate, &capacity),
        };
        placed.unwrap_or_else(|why| {
            self.cause = Some(Cause::new(
                reason::GATED,
                format!("no pod starts until all have a place; it {why}"),
            ));
            Vec::new()
        })
    }

    async fn patch(
        &mut self,
        ctx: &ReconcileContext<'_>,
        job: &JobRun,
        pods: &HashMap<&str, &Value>,
    ) -> Result<(), String> {
        let due = self.chosen.iter_mut().filter(|(_, it)| !it.is_patched);
        let due = due.filter_map(|(uid, chosen)| Some((*pods.get(uid.as_str())?, chosen)));
        let calls: Vec<_> = due
            .map(|(pod, chosen)| patch_one(ctx, job, pod, chosen))
            .collect();
        let outcomes: Vec<_> = stream::iter(calls)
            .buffer_unordered(MAX_CONCURRENT_OBJECTS)
            .collect()
            .await;
        outcomes.into_iter().collect()
    }
}

/// An elastic job may start with its minimum.
fn place_enough(
    pods: &[&Value],
    gate: &PodGate,
    capacity: &Capacity,
) -> Result<Vec<Destination>, String> {
    release::place(pods, capacity).or_else(|why| {
        let fewer = pods
            .get(..gate.gang.max(1) as usize)
            .filter(|it| it.len() < pods.len());
        release::place(fewer.ok_or(why)?, capacity)
    })
}

async fn patch_one(
    ctx: &ReconcileContext<'_>,
    job: &JobRun,
    pod: &Value,
    chosen: &mut Chosen,
) -> Result<(), String> {
    if ctx.is_superseded() {
        return Ok(());
    }
    let id = core_id("pods", &job.namespace, text(&pod["metadata"]["name"]));
    let verb = Verb::MergePatch {
        body: &release::patch(pod, &chosen.destination),
        manager: "roadstead-agent",
    };
    match ctx.send_as_agent(&id, "v1", verb).await {
        Err(error) if !error.is_object_missing() => {
            return Err(format!("cannot patch pod {}: {error}", id.name));
        }
        _ => chosen.is_patched = true,
    }
    Ok(())
}

fn scheduling_of(pod: Option<&Value>) -> Scheduling {
    let is_refused = |it: &Value| it["type"] == "PodScheduled" && it["reason"] == "Unschedulable";
    match pod {
        Some(pod) if !text(&pod["spec"]["nodeName"]).is_empty() => {
            Scheduling::Bound(PodUsage::of(pod))
        }
        Some(pod)
            if release::is_live(pod)
                && !items(&pod["status"]["conditions"]).iter().any(is_refused) =>
        {
            Scheduling::Pending
        }
        _ => Scheduling::Over,
    }
}
