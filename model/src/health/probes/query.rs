//! Which other objects a probe needs, and which of their fields. The agent's informers watch and
//! keep only those.

use serde_json::{Map, Value, json};

use super::{Subject, cron_job, evaluate, pod, read::when_true, related::labels_in, service};
use crate::canonical;
use crate::{
    api::health::HealthState,
    kubernetes::{
        manifest::{Identity, items, text},
        meta::Labels,
    },
};

/// What to watch, in the object's namespace.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RelatedQuery {
    /// The pods that have all these labels.
    pub pods: Option<Labels>,
    /// The Jobs that the object owns.
    pub jobs: bool,
    /// The warning events about the objects with these UIDs.
    pub warnings_about: Vec<String>,
}

/// The objects found may call for more, as a slow pod calls for its events, so ask again after each
/// change.
pub fn related_query(subject: &Subject) -> RelatedQuery {
    let (object, identity) = (subject.object, Identity::of(subject.object));
    match (identity.group, identity.kind) {
        _ if subject.custom.is_some() => RelatedQuery::default(),
        ("apps", "Deployment" | "ReplicaSet") | ("", "ReplicationController") => {
            of_workload(subject, false)
        }
        ("batch", "Job") if when_true(object, "Complete").is_some() => RelatedQuery::default(),
        ("apps", "StatefulSet" | "DaemonSet") | ("batch", "Job") => of_workload(subject, true),
        ("batch", "CronJob") if cron_job::needs_jobs(object) => {
            let run = cron_job::run_to_explain(subject);
            let of_run = run.map(|object| of_workload(&Subject { object, ..*subject }, true));
            RelatedQuery {
                jobs: true,
                ..of_run.unwrap_or_default()
            }
        }
        ("", "Service") => RelatedQuery {
            pods: service::selector(object),
            ..RelatedQuery::default()
        },
        ("", "Pod") if pod::is_slow_to_set_up(object, subject.clock) => RelatedQuery {
            warnings_about: vec![uid(object)],
            ..RelatedQuery::default()
        },
        _ => RelatedQuery::default(),
    }
}

/// Some controllers report a refused pod only in an event.
fn of_workload(subject: &Subject, failures_are_events: bool) -> RelatedQuery {
    let spec = &subject.object["spec"];
    // Every pod of the current template has that template's labels, whatever the selector's form.
    let choices = [
        &spec["selector"]["matchLabels"],
        &spec["template"]["metadata"]["labels"],
    ];
    let labels = choices.map(labels_in).into_iter().find(|it| !it.is_empty());
    let mut slow = subject.related.pods_beside(subject.object);
    slow.retain(|pod| pod::is_slow_to_set_up(pod, subject.clock));
    let may_lack_pods = || {
        let state = evaluate(&Subject::alone(subject.object)).state;
        matches!(state, HealthState::Progressing | HealthState::Degraded)
    };
    slow.extend((failures_are_events && may_lack_pods()).then_some(subject.object));
    RelatedQuery {
        pods: Some(labels.unwrap_or_default()),
        jobs: false,
        warnings_about: slow.into_iter().map(uid).collect(),
    }
}

fn uid(object: &Value) -> String {
    text(&object["metadata"]["uid"]).to_owned()
}

/// A pod with only its identity and what probes read.
pub fn trim_pod(pod: &Value) -> Value {
    let container_status = [
        "name",
        "image",
        "ready",
        "started",
        "restartCount",
        "state",
        "lastState",
    ];
    let status = &pod["status"];
    let mut trimmed = trim_template(pod);
    (trimmed["apiVersion"], trimmed["kind"]) = ("v1".into(), "Pod".into());
    // The agent counts and places a batch job's pods.
    if !pod["metadata"]["labels"][crate::api::batch::JOB_LABEL].is_null() {
        trimmed["spec"] = pod["spec"].clone();
    }
    trimmed["status"] = json!({
        "phase": status["phase"],
        "message": status["message"],
        "startTime": status["startTime"],
        "conditions": pick_each(&status["conditions"], &CONDITION),
        "containerStatuses": pick_each(&status["containerStatuses"], &container_status),
        "initContainerStatuses": pick_each(&status["initContainerStatuses"], &container_status),
    });
    trimmed
}

/// A CronJob's Job with only what probes read.
pub fn trim_job(job: &Value) -> Value {
    let mut spec = pick(
        &job["spec"],
        &["selector", "parallelism", "completions", "suspend"],
    );
    spec["template"] = trim_template(&job["spec"]["template"]);
    spec[cron_job::POD_SPEC_DIGEST] = canonical::digest_of(&job["spec"]["template"]["spec"]).into();
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": pick(&job["metadata"], &METADATA),
        "spec": spec,
        "status": job["status"],
    })
}

/// An event with only what probes read.
pub fn trim_event(event: &Value) -> Value {
    let mut trimmed = pick(
        event,
        &[
            "involvedObject",
            "reason",
            "message",
            "series",
            "lastTimestamp",
            "eventTime",
        ],
    );
    trimmed["metadata"] = pick(&event["metadata"], &METADATA);
    trimmed
}

const METADATA: [&str; 8] = [
    "name",
    "namespace",
    "uid",
    "labels",
    "annotations",
    "ownerReferences",
    "creationTimestamp",
    "deletionTimestamp",
];
const CONDITION: [&str; 5] = ["type", "status", "reason", "message", "lastTransitionTime"];

fn trim_template(pod: &Value) -> Value {
    let container = [
        "name",
        "image",
        "command",
        "args",
        "env",
        "ports",
        "restartPolicy",
        "startupProbe",
        "readinessProbe",
        "livenessProbe",
    ];
    let mut spec = pick(
        &pod["spec"],
        &["restartPolicy", "schedulingGates", "readinessGates"],
    );
    for list in ["containers", "initContainers"] {
        spec[list] = pick_each(&pod["spec"][list], &container);
    }
    json!({"metadata": pick(&pod["metadata"], &METADATA), "spec": spec})
}

fn pick_each(list: &Value, keys: &[&str]) -> Value {
    items(list).iter().map(|item| pick(item, keys)).collect()
}

fn pick(object: &Value, keys: &[&str]) -> Value {
    let present = keys
        .iter()
        .filter_map(|&key| Some((key.to_owned(), object.get(key)?.clone())));
    present.collect::<Map<_, _>>().into()
}
