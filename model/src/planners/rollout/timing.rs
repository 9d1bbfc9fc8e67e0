//! Derives the gate's default soak and progress deadline from a release's manifests.

use serde_json::Value;

use crate::{
    api::replica_set::Period,
    health::probes,
    kubernetes::{
        helm::Hook,
        manifest::{Identity, annotation, items},
        raw_manifest::RawManifest,
        workloads::{is_long_running, pod_specs, runs_once},
    },
};

const MIN_SOAK_SECONDS: i64 = 60;
/// Time for the kubelet and the agent to report that a container has terminated.
const REPORT_SECONDS: i64 = 5;
/// A container that ignores SIGTERM looks healthy throughout its termination grace period, so that
/// period counts toward the soak. It is capped, because some containers are given hours to drain
/// connections, and a new one has few to drain.
const MAX_COUNTED_TERMINATION_SECONDS: i64 = 600;
const DEADLINE_ANNOTATION: &str = "roadstead.dev/progress-deadline-seconds";

/// As for a Deployment.
pub const DEFAULT_DEADLINE: Period = Period(600);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timing {
    /// Whether it makes pods, even if only for a Job or a hook.
    pub has_pods: bool,
    /// Zero if no pod keeps running.
    pub soak: Period,
    /// The longest that any workload may go without progress. Zero if there is none.
    pub workload_deadline: Period,
}

impl Timing {
    pub fn of(manifests: &[RawManifest]) -> Self {
        let (mut has_pods, mut soak, mut deadline) = (false, 0, 0);
        for manifest in manifests {
            let object = &manifest.parse();
            let pods = pod_specs(object);
            has_pods |= !pods.is_empty();
            if keeps_running(object) {
                let kills = pods.iter().map(|pod| liveness_kill_seconds(pod));
                soak = kills.fold(soak, |soak, kill| soak.max(kill).max(MIN_SOAK_SECONDS));
            }
            if !pods.is_empty() || annotation(object, DEADLINE_ANNOTATION).is_some() {
                deadline = deadline.max(deadline_seconds(object));
            }
        }
        let period = |seconds: i64| Period(seconds.try_into().unwrap_or(u32::MAX));
        Self {
            has_pods,
            soak: period(soak),
            workload_deadline: period(deadline),
        }
    }

    pub fn progress_deadline(self) -> Period {
        self.workload_deadline.max(DEFAULT_DEADLINE)
    }
}

fn keeps_running(object: &Value) -> bool {
    let identity = Identity::of(object);
    is_long_running(identity.group, identity.kind)
        && !runs_once(object)
        && Hook::of(object).is_none()
}

/// How long after it is ready a container can still be killed by a probe that never passes.
fn liveness_kill_seconds(pod: &Value) -> i64 {
    // Kubernetes' defaults replace a zero too.
    let number = |value: &Value, default| value.as_i64().filter(|n| *n > 0).unwrap_or(default);
    let containers = items(&pod["containers"]).iter();
    let probes = containers
        .chain(items(&pod["initContainers"]))
        .filter_map(|container| container.get("livenessProbe").filter(|it| it.is_object()));
    let kills = probes.map(|probe| {
        let timeout = number(&probe["timeoutSeconds"], 1);
        let interval = number(&probe["periodSeconds"], 10).max(timeout);
        let termination = [probe, pod]
            .iter()
            .find_map(|owner| owner["terminationGracePeriodSeconds"].as_i64());
        let termination = termination.unwrap_or(30);
        [
            number(&probe["initialDelaySeconds"], 0),
            interval.saturating_mul(number(&probe["failureThreshold"], 3)),
            timeout,
            termination.clamp(0, MAX_COUNTED_TERMINATION_SECONDS),
        ]
        .into_iter()
        .fold(REPORT_SECONDS, i64::saturating_add)
    });
    kills.max().unwrap_or(0)
}

fn deadline_seconds(object: &Value) -> i64 {
    let spec = &object["spec"];
    let annotated = annotation(object, DEADLINE_ANNOTATION).and_then(|it| it.trim().parse().ok());
    let of_run = spec["activeDeadlineSeconds"].as_i64();
    (spec["progressDeadlineSeconds"].as_i64())
        .or(annotated)
        .or(of_run)
        .filter(|seconds| *seconds > 0)
        .unwrap_or_else(|| probes::Deadline::of(object).period.as_secs())
}
