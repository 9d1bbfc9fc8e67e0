//! Pods: alone, and as the cause of a workload's trouble.

use jiff::SignedDuration;
use serde_json::Value;

use super::{
    cause,
    read::{
        behind, condition, conditions, count, degraded, healthy, missing, progressing, time,
        verdict, when_false, when_true,
    },
};
use crate::{
    health::{Health, HealthState},
    manifest::{items, text},
};

/// After a run this long, the kubelet too forgets a container's earlier crashes.
const STABLE_RUN: SignedDuration = SignedDuration::from_mins(10);

pub fn judge(pod: &Value) -> Health {
    let status = &pod["status"];
    match text(&status["phase"]) {
        "Succeeded" => {
            return verdict(HealthState::Succeeded, "Completed", "the pod has completed");
        }
        "Failed" => return failure(pod),
        "Unknown" => return missing("the pod's node to report"),
        // The API server itself sets the phase Pending.
        _ if conditions(pod).is_empty() && containers(pod).next().is_none() => {
            return missing("status.conditions");
        }
        _ => {}
    }
    let observed = status["observedGeneration"].as_i64();
    if let Some(found) = observed
        .and_then(|seen| behind(pod, seen))
        .or_else(|| trouble(pod))
    {
        return found;
    }
    if status["phase"] != "Running" {
        progressing("Pending", "the pod has not started")
    } else if !restarts_always(pod) {
        progressing("Running", "the pod is running to completion")
    } else if is_ready(pod) {
        healthy("Ready", "the pod is ready")
    } else {
        progressing("NotReady", "the pod is running but not ready")
    }
}

pub fn is_ready(pod: &Value) -> bool {
    when_true(pod, "Ready").is_some()
}

fn restarts_always(pod: &Value) -> bool {
    matches!(text(&pod["spec"]["restartPolicy"]), "" | "Always")
}

fn failure(pod: &Value) -> Health {
    let status = &pod["status"];
    let message = status["message"]
        .as_str()
        .map(str::to_owned)
        .or_else(|| bad_exit(pod));
    let reason = status["reason"].as_str().unwrap_or("PodFailed");
    verdict(
        HealthState::Failed,
        reason,
        message.unwrap_or("the pod has failed".into()),
    )
}

fn bad_exit(pod: &Value) -> Option<String> {
    containers(pod).find_map(|container| {
        let ended = &container.status["state"]["terminated"];
        (count(&ended["exitCode"]) != 0)
            .then(|| format!("{container} ended with {}", exit_of(ended)))
    })
}

/// How each pod ended that failed by itself and not by eviction, oldest first.
pub fn crashes(pods: &[&Value]) -> Vec<String> {
    let crashed = pods.iter().filter(|pod| {
        pod["status"]["phase"] == "Failed" && when_true(pod, "DisruptionTarget").is_none()
    });
    let mut crashed: Vec<_> = crashed.collect();
    crashed.sort_by_key(|pod| ["creationTimestamp", "name"].map(|key| text(&pod["metadata"][key])));
    let described = crashed.into_iter().filter_map(|pod| {
        Some(format!(
            "pod {}: {}",
            text(&pod["metadata"]["name"]),
            bad_exit(pod)?
        ))
    });
    described.collect()
}

/// The worst problem among a workload's pods, with `refusal` as the reason why some are missing.
///
/// The first pod by name speaks for the rest, whatever order they were listed in.
pub fn worst_trouble(pods: &[&Value], refusal: Option<Health>) -> Option<Health> {
    let troubled = pods
        .iter()
        .filter_map(|pod| Some((text(&pod["metadata"]["name"]), trouble(pod)?)));
    let worst = troubled.min_by_key(|(name, found)| (found.reason == cause::UNSCHEDULABLE, *name));
    match worst {
        Some((name, found)) if found.reason != cause::UNSCHEDULABLE || refusal.is_none() => Some(
            degraded(&found.reason, format!("pod {name}: {}", found.message)),
        ),
        _ => refusal,
    }
}

fn trouble(pod: &Value) -> Option<Health> {
    if matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed") {
        return None;
    }
    let unschedulable = when_false(pod, "PodScheduled").filter(|c| c["reason"] == "Unschedulable");
    if let Some(found) = unschedulable {
        let message = text(&found["message"]);
        let why = message
            .split_once(" preemption:")
            .map_or(message, |(why, _)| why);
        return Some(degraded(
            cause::UNSCHEDULABLE,
            format!("unschedulable: {why}"),
        ));
    }
    containers(pod).find_map(|container| container.trouble(pod))
}

struct Container<'a> {
    spec: &'a Value,
    status: &'a Value,
    init: bool,
}

fn containers(pod: &Value) -> impl Iterator<Item = Container<'_>> {
    let lists = [
        ("initContainers", "initContainerStatuses", true),
        ("containers", "containerStatuses", false),
    ];
    lists.into_iter().flat_map(move |(specs, statuses, init)| {
        items(&pod["status"][statuses]).iter().map(move |status| {
            let spec = items(&pod["spec"][specs])
                .iter()
                .find(|spec| spec["name"] == status["name"]);
            Container {
                spec: spec.unwrap_or(&Value::Null),
                status,
                init,
            }
        })
    })
}

impl std::fmt::Display for Container<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let init = if self.init { "init " } else { "" };
        write!(f, "{init}container {}", text(&self.status["name"]))
    }
}

impl Container<'_> {
    fn trouble(&self, pod: &Value) -> Option<Health> {
        let waiting = &self.status["state"]["waiting"];
        let last = &self.status["lastState"]["terminated"];
        match text(&waiting["reason"]) {
            // The kubelet alternates between these, with different messages.
            "ErrImagePull"
            | "ImagePullBackOff"
            | "InvalidImageName"
            | "ErrImageNeverPull"
            | "ImageInspectError"
            | "RegistryUnavailable"
            | "SignatureValidationFailed" => {
                let image = self.spec["image"]
                    .as_str()
                    .unwrap_or(text(&self.status["image"]));
                Some(degraded(
                    cause::IMAGE_PULL,
                    format!("{self} cannot pull image {image}"),
                ))
            }
            "CrashLoopBackOff" => Some(self.crash_loop(last)),
            "RunContainerError" if !last.is_null() => Some(self.crash_loop(last)),
            "CreateContainerConfigError"
            | "CreateContainerError"
            | "RunContainerError"
            | "PreCreateHookError"
            | "PreStartHookError"
            | "PostStartHookError" => {
                let message = format!("{self} cannot start: {}", text(&waiting["message"]));
                Some(degraded(cause::CONTAINER_CONFIG, message))
            }
            _ => self
                .crash_between_waits(pod)
                .map(|ended| self.crash_loop(ended)),
        }
    }

    /// A crash-looping container is not always waiting: it also runs, and lies terminated.
    fn crash_between_waits(&self, pod: &Value) -> Option<&Value> {
        let restarts = count(&self.status["restartCount"]);
        let ended = &self.status["state"]["terminated"];
        if !ended.is_null() {
            let must_stay_up =
                restarts_always(pod) && (!self.init || self.spec["restartPolicy"] == "Always");
            let crashed = count(&ended["exitCode"]) != 0 || must_stay_up;
            return (crashed && restarts >= 1 && was_brief(ended)).then_some(ended);
        }
        let last = &self.status["lastState"]["terminated"];
        let running = self.status["state"].get("running")?;
        let unready_since = condition(pod, "Ready").and_then(|c| time(&c["lastTransitionTime"]));
        let never_ready =
            self.status["ready"] != true && unready_since <= time(&running["startedAt"]);
        (never_ready && restarts >= 2 && !last.is_null() && was_brief(last)).then_some(last)
    }

    fn crash_loop(&self, ended: &Value) -> Health {
        let reason = if ended["reason"] == "OOMKilled" {
            cause::OUT_OF_MEMORY
        } else {
            cause::CRASH_LOOP
        };
        if ended.is_null() {
            return degraded(reason, format!("{self} is in a crash loop"));
        }
        degraded(
            reason,
            format!("{self} is in a crash loop, with {}", exit_of(ended)),
        )
    }
}

fn was_brief(ended: &Value) -> bool {
    let run = time(&ended["startedAt"]).zip(time(&ended["finishedAt"]));
    run.is_none_or(|(start, end)| end.duration_since(start) < STABLE_RUN)
}

/// The termination message is left out: it is the container's own output, and may hold secrets.
fn exit_of(ended: &Value) -> String {
    let code = count(&ended["exitCode"]);
    match text(&ended["reason"]) {
        "" | "Error" | "Completed" => format!("exit code {code}"),
        reason => format!("exit code {code} ({reason})"),
    }
}
