//! How to stop each of a job's objects without losing its progress, and how to resume it. The agent
//! applies these patches.

use serde_json::{Value, json};

use crate::{
    api::data,
    kubernetes::{
        builtin,
        manifest::{Identity, annotation, items, slot},
        names,
        workloads::runs_once,
    },
};

/// On an object that the agent has suspended, so that it never resumes one that someone else
/// suspended.
pub const STOPPED_ANNOTATION: &str = "roadstead.dev/job-stopped";

/// What a stop does to one object.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StopAction {
    /// It has no pod that runs, and makes none.
    Leave,
    Suspend,
    /// It is created again when the job resumes.
    Delete,
    /// It has succeeded, but may have pods that run on. It is never created again.
    DeleteFinished,
}

/// A field that stops an object's pods.
struct Switch {
    path: &'static [&'static str],
    stopped: Value,
}

fn switches(object: &Value) -> Vec<Switch> {
    let (Identity { group, kind, .. }, spec) = (Identity::of(object), &object["spec"]);
    let switch = |path, stopped| Switch { path, stopped };
    let suspend = || vec![switch(&["spec", "suspend"], json!(true))];
    match (group, kind) {
        ("batch", "Job")
        | ("jobset.x-k8s.io", "JobSet")
        | ("trainer.kubeflow.org", "TrainJob")
        | ("ray.io", "RayCluster") => suspend(),
        // KubeRay suspends only a job that has a cluster to itself, and shuts that down.
        ("ray.io", "RayJob")
            if spec["shutdownAfterJobFinishes"] == true
                && (spec["clusterSelector"].as_object()).is_none_or(|it| it.is_empty()) =>
        {
            suspend()
        }
        ("kubeflow.org", _) if runs_once(object) => {
            vec![switch(&["spec", "runPolicy", "suspend"], json!(true))]
        }
        ("apps", "StatefulSet") => {
            const WHEN_SCALED: &[&str] =
                &["spec", "persistentVolumeClaimRetentionPolicy", "whenScaled"];
            let retain = (*at(object, WHEN_SCALED) == "Delete")
                .then(|| switch(WHEN_SCALED, json!("Retain")));
            let scale = switch(&["spec", "replicas"], json!(0));
            retain.into_iter().chain([scale]).collect()
        }
        _ => Vec::new(),
    }
}

fn at<'a>(object: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(object, |value, key| &value[key])
}

/// How to stop an object that has not failed. `makes_pods` is whether it is one of the job's parts.
pub fn stop_action(manifest: &Value, makes_pods: bool, has_succeeded: bool) -> StopAction {
    let Identity { group, kind, .. } = Identity::of(manifest);
    match (group, kind) {
        _ if data::is_data(group, kind) => StopAction::Leave,
        ("kubeflow.org" | "ray.io", _) if has_succeeded => StopAction::DeleteFinished,
        _ if has_succeeded => StopAction::Leave,
        _ if !switches(manifest).is_empty() => StopAction::Suspend,
        // An operator may make pods for a custom resource that shows no template.
        _ if makes_pods || !builtin::is_group(group) => StopAction::Delete,
        _ => StopAction::Leave,
    }
}

/// A merge patch.
pub fn suspend_patch(manifest: &Value, uid: &str) -> Value {
    let mut patch = json!({"metadata": {"uid": uid, "annotations": {STOPPED_ANNOTATION: "true"}}});
    for Switch { path, stopped } in switches(manifest) {
        *slot(&mut patch, path) = stopped;
    }
    patch
}

/// The merge patch that puts back what the manifest says, if the agent has suspended the object.
pub fn resume_patch(manifest: &Value, live: &Value) -> Option<Value> {
    annotation(live, STOPPED_ANNOTATION)?;
    let uid = &live["metadata"]["uid"];
    let mut patch = json!({"metadata": {"uid": uid, "annotations": {STOPPED_ANNOTATION: null}}});
    for Switch { path, .. } in switches(manifest) {
        *slot(&mut patch, path) = at(manifest, path).clone();
    }
    Some(patch)
}

/// It stays false after the patch if the cluster's version of the kind has no such field.
pub fn is_suspended(manifest: &Value, live: &Value) -> bool {
    annotation(live, STOPPED_ANNOTATION).is_some()
        && (switches(manifest).iter()).all(|switch| *at(live, switch.path) == switch.stopped)
}

/// Whether the controller has seen the suspension, and so creates no more pods. One that has never
/// written a status is not waited for: it may not be installed.
pub fn is_acknowledged(live: &Value) -> bool {
    let (identity, status) = (Identity::of(live), &live["status"]);
    let is_suspended = |it: &Value| {
        it["status"] == "True" && (it["type"] == "Suspended" || it["type"] == "RayClusterSuspended")
    };
    if identity.is("apps", "StatefulSet") {
        let seen = &status["observedGeneration"];
        return seen.is_null() || *seen == live["metadata"]["generation"];
    }
    status.as_object().is_none_or(|it| it.is_empty())
        || items(&status["conditions"]).iter().any(is_suspended)
        || status["jobDeploymentStatus"] == "Suspended"
        || status["state"] == "suspended"
}

/// Whether a suspended object records finished pods or Jobs, which it does not run again.
pub fn has_progress(live: &Value) -> bool {
    let status = &live["status"];
    let children = ["replicatedJobsStatus", "jobsStatus"].map(|list| items(&status[list]));
    let mut counters = children.into_iter().flatten().chain([status]);
    counters.any(|counter| counter["succeeded"].as_i64().is_some_and(|count| count > 0))
        || !items(&status["uncountedTerminatedPods"]["succeeded"]).is_empty()
}

/// Selects the pods of an object that has no template to put the job's label in.
pub fn unlabelled_pods(manifest: &Value) -> Option<(&'static str, String)> {
    let identity = Identity::of(manifest);
    // No pod has a label with an invalid value, and the API server refuses a selector with one. That
    // selector is shared with other jobs.
    (identity.is("trainer.kubeflow.org", "TrainJob") && names::label_value(identity.name).is_ok())
        .then(|| ("jobset.sigs.k8s.io/jobset-name", identity.name.into()))
}
