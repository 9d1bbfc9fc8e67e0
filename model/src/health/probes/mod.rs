//! Health probes: the verdict on one live object. The agent and `roadstead probe` call them.
//!
//! Each probe needs certain status fields, and says `NoProbeResult` without them. Messages hold no
//! times or restart counts, so that an unchanged problem causes no status write.

mod clock;
mod container;
mod conventions;
mod cron_job;
mod custom;
mod daemon_set;
mod deadline;
mod deployment;
mod images;
mod infrastructure;
mod job;
mod pod;
mod query;
mod read;
mod related;
mod restarts;
mod service;
mod stateful_set;
#[cfg(test)]
mod tests;
mod training;
mod validate;
mod workload;

use serde_json::Value;

pub use clock::Clock;
pub use cron_job::config_references;
pub use deadline::Deadline;
pub use images::{running_images, wanted_images};
pub use query::{RelatedQuery, related_query, trim_event, trim_job, trim_pod};
pub use related::{Related, controller_of, labels_in};
pub use service::{PodSelection, PodTemplate, ServiceContext};
pub use stateful_set::stuck_pod;
pub(crate) use validate::check_probe;
pub use validate::validate;

use crate::{
    api::{
        health::{Health, HealthState, unknown},
        health_probe::Probe,
    },
    kubernetes::{builtin, manifest::Identity, workloads::KUBEFLOW_JOBS},
};

/// The reasons that come from a workload's pods, or from their absence.
pub mod cause {
    pub const CRASH_LOOP: &str = "CrashLoopBackOff";
    pub const OUT_OF_MEMORY: &str = "OOMKilled";
    pub const IMAGE_PULL: &str = "ImagePullBackOff";
    pub const CONTAINER_CONFIG: &str = "CreateContainerConfigError";
    /// Given only when no pod has a worse problem: the cluster may merely be full.
    pub const UNSCHEDULABLE: &str = "Unschedulable";
    pub const QUOTA: &str = "QuotaExceeded";
    pub const FAILED_CREATE: &str = "FailedCreate";
    pub const PROGRESS_DEADLINE: &str = "ProgressDeadlineExceeded";
    /// `Progressing`: a container has ended once or twice, and has yet to stay up.
    pub const RESTARTED: &str = "ContainerRestarted";
    /// `Progressing`: under `OnDelete`, someone has to delete the old pods.
    pub const AWAITING_DELETION: &str = "AwaitingPodDeletion";
    pub const NOT_RENEWED: &str = "LeaseNotRenewed";
    pub const RUNNING_DELETE_HOOKS: &str = "RunningDeleteHooks";
    pub const DELETE_HOOK_FAILED: &str = "DeleteHookFailed";
}

/// A live object, and what else is known about it.
#[derive(Debug, Clone, Copy)]
pub struct Subject<'a> {
    /// With `apiVersion` and `kind`.
    pub object: &'a Value,
    pub related: Related<'a>,
    /// Whether discovery shows a status subresource. `None` without a cluster to ask.
    pub declares_status: Option<bool>,
    /// Replaces the built-in probe.
    pub custom: Option<&'a Probe>,
    /// Without one no deadline passes, and a restarted container has recovered once it is ready.
    pub clock: Option<&'a Clock>,
}

impl<'a> Subject<'a> {
    /// An object about which nothing else is known.
    pub fn alone(object: &'a Value) -> Self {
        Self {
            object,
            related: Related::default(),
            declares_status: None,
            custom: None,
            clock: None,
        }
    }
}

pub fn evaluate(subject: &Subject) -> Health {
    let verdict = match subject.custom {
        Some(probe) => match probe.renewed_within_seconds {
            Some(seconds) => custom::lease(subject, seconds),
            None => custom::evaluate(subject.object, probe),
        },
        None => built_in(subject),
    };
    let deleting = !subject.object["metadata"]["deletionTimestamp"].is_null();
    // Deleting a pod terminates its containers, so its phase is then not the result of the run.
    let outcome = verdict.state.is_outcome() && !Identity::of(subject.object).is("", "Pod");
    if deleting && !outcome {
        return terminating();
    }
    verdict
}

/// What to remember in place of `last_selection`, if the object selects pods or nodes now.
pub fn selection(subject: &Subject) -> Option<PodSelection> {
    service::selection(subject).or_else(|| daemon_set::selection(subject))
}

fn built_in(subject: &Subject) -> Health {
    let (object, identity) = (subject.object, Identity::of(subject.object));
    let in_time = |health| workload::unless_stalled(subject, health);
    match (identity.group, identity.kind) {
        ("apps" | "extensions", "Deployment") => in_time(deployment::evaluate(subject)),
        ("apps" | "extensions", "ReplicaSet") | ("", "ReplicationController") => {
            in_time(deployment::evaluate_replica_set(subject))
        }
        ("apps" | "extensions", "DaemonSet") => in_time(daemon_set::evaluate(subject)),
        ("apps", "StatefulSet") => in_time(stateful_set::evaluate(subject)),
        ("batch", "Job") => job::evaluate(subject),
        ("batch", "CronJob") => cron_job::evaluate(subject),
        ("", "Pod") => pod::evaluate(subject),
        ("", "Service") => service::evaluate(subject),
        ("", "PersistentVolumeClaim") => infrastructure::volume_claim(object),
        ("", "PersistentVolume") => infrastructure::volume(object),
        ("", "Namespace") => infrastructure::namespace(object),
        ("networking.k8s.io" | "extensions", "Ingress") => infrastructure::load_balancer(object),
        ("autoscaling", "HorizontalPodAutoscaler") => {
            infrastructure::autoscaler(object, subject.clock)
        }
        ("policy", "PodDisruptionBudget") => infrastructure::disruption_budget(object),
        ("apiregistration.k8s.io", "APIService") => infrastructure::api_service(object),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            infrastructure::resource_definition(object)
        }
        ("kubeflow.org", kind) if KUBEFLOW_JOBS.contains(&kind) => training::kubeflow_job(object),
        ("trainer.kubeflow.org", "TrainJob") => training::train_job(object),
        ("jobset.x-k8s.io", "JobSet") => training::job_set(object),
        ("ray.io", "RayJob") => training::ray_job(object),
        (group, _) if builtin::is_group(group) => exists(),
        _ => conventions::evaluate(object, subject.declares_status),
    }
}

fn terminating() -> Health {
    read::progressing("Terminating", "the object is being deleted")
}

fn exists() -> Health {
    Health::new(HealthState::Healthy, "Exists", "the object exists")
}

/// Whether a controller has written the status that the built-in probe needs.
pub(crate) fn has_evidence(object: &Value) -> bool {
    built_in(&Subject::alone(object)).reason != unknown::NO_PROBE_RESULT
}
