//! Where each kind keeps its pod templates, and how many pods it makes of each. `requirements`
//! reads jobs with it.

use serde_json::Value;

use crate::kubernetes::{
    manifest::{Identity, items, text},
    workloads::runs_once,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Template {
    /// A JSON pointer into the object. The template may be absent if the operator has a default.
    pub pointer: String,
    /// The most pods that run at once.
    pub count: u32,
    /// How many of them must run for the job to have started.
    pub awaited: u32,
    /// How many of those are created before any runs, and so can start together.
    pub gang: u32,
    /// How many more than `count` an autoscaler may add.
    pub extra: u32,
}

impl Template {
    pub fn new(pointer: impl Into<String>, count: u32) -> Self {
        Self {
            pointer: pointer.into(),
            count,
            awaited: count,
            gang: count,
            extra: 0,
        }
    }

    fn not_awaited(self) -> Self {
        self.awaiting(0)
    }

    fn awaiting(self, pods: u32) -> Self {
        let awaited = pods.min(self.count);
        Self {
            awaited,
            gang: awaited,
            ..self
        }
    }

    /// `most` is an autoscaler's maximum. KubeRay writes the largest integer for none, and those
    /// pods are counted as they appear.
    pub fn scaling_to(self, most: &Value, pods_each: u32) -> Self {
        let most = most.as_i64().filter(|it| *it < i32::MAX.into());
        let most = most
            .and_then(|it| u32::try_from(it).ok())
            .unwrap_or_default();
        Self {
            extra: most.saturating_mul(pods_each).saturating_sub(self.count),
            ..self
        }
    }
}

/// `None` for a kind whose shape is not known.
pub fn of_known_kind(object: &Value) -> Option<Vec<Template>> {
    let (identity, spec) = (Identity::of(object), &object["spec"]);
    Some(match (identity.group, identity.kind) {
        ("", "Pod") => vec![Template::new("", 1)],
        ("apps", "StatefulSet") if spec["podManagementPolicy"] != "Parallel" => {
            let template = Template::new("/spec/template", count(&spec["replicas"]));
            vec![Template {
                gang: template.count.min(1),
                ..template
            }]
        }
        ("apps", "Deployment" | "StatefulSet" | "ReplicaSet") | ("", "ReplicationController") => {
            vec![Template::new("/spec/template", count(&spec["replicas"]))]
        }
        ("batch", "Job") => vec![Template::new("/spec/template", job_pods(spec))],
        ("jobset.x-k8s.io", "JobSet") => job_set(object),
        ("kubeflow.org", _) if runs_once(object) => kubeflow_job(spec),
        ("ray.io", "RayCluster") => ray_cluster(spec, "/spec"),
        ("ray.io", "RayJob") => {
            let mut templates = ray_cluster(&spec["rayClusterSpec"], "/spec/rayClusterSpec");
            if matches!(text(&spec["submissionMode"]), "" | "K8sJobMode") {
                templates.push(Template::new(RAY_SUBMITTER, 1).not_awaited());
            }
            templates
        }
        ("", _) | ("trainer.kubeflow.org", "TrainJob") => Vec::new(),
        _ => return None,
    })
}

const EXCLUSIVE_TOPOLOGY: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
pub const RAY_SUBMITTER: &str = "/spec/submitterPodTemplate";

/// Finds anything that looks like a pod template, with the `replicas` beside it. It is not known
/// when or whether its pods are made, so none is awaited.
pub fn by_shape(object: &Value) -> Vec<Template> {
    fn search(value: &Value, pointer: String, replicas: &Value, found: &mut Vec<Template>) {
        match value {
            _ if value["spec"]["containers"].is_array() => {
                found.push(Template::new(pointer, count(replicas)).not_awaited());
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    search(field, child(&pointer, key), &value["replicas"], found);
                }
            }
            Value::Array(entries) => {
                for (index, entry) in entries.iter().enumerate() {
                    search(entry, format!("{pointer}/{index}"), &Value::Null, found);
                }
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    search(
        object,
        String::new(),
        &object["spec"]["replicas"],
        &mut found,
    );
    found
}

/// Converts a component's path, such as `template.spec.workers[0].template`, to a JSON pointer.
pub fn pointer_of(path: &str) -> Option<String> {
    let rest = path.strip_prefix("template")?;
    let is_whole_word = rest.is_empty() || rest.starts_with('.');
    is_whole_word.then(|| rest.replace(']', "").replace(['.', '['], "/"))
}

fn child(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// A count of replicas, which is one by default.
pub(super) fn count(value: &Value) -> u32 {
    // A custom resource's schema takes 4.0 for an integer. The cast saturates.
    let count = value.as_f64().filter(|count| *count >= 0.0);
    count.map_or(1, |count| count.ceil() as u32)
}

pub(super) fn job_pods(spec: &Value) -> u32 {
    match &spec["completions"] {
        Value::Null => count(&spec["parallelism"]),
        completions => count(&spec["parallelism"]).min(count(completions)),
    }
}

fn job_set(object: &Value) -> Vec<Template> {
    let spec = &object["spec"];
    let is_exclusive = |it: &Value| !it["metadata"]["annotations"][EXCLUSIVE_TOPOLOGY].is_null();
    let in_order = spec["startupPolicy"]["startupPolicyOrder"] == "InOrder";
    let template = |(index, job): (usize, &Value)| {
        let template = Template::new(
            format!("/spec/replicatedJobs/{index}/template/spec/template"),
            count(&job["replicas"]).saturating_mul(job_pods(&job["template"]["spec"])),
        );
        if (in_order && index > 0) || !items(&job["dependsOn"]).is_empty() {
            template.not_awaited()
        } else if is_exclusive(object) || is_exclusive(&job["template"]) {
            // JobSet's webhook refuses a Job's other pods until its first has a node.
            let gang = template.gang.min(count(&job["replicas"]));
            Template { gang, ..template }
        } else {
            template
        }
    };
    items(&spec["replicatedJobs"])
        .iter()
        .enumerate()
        .map(template)
        .collect()
}

fn kubeflow_job(spec: &Value) -> Vec<Template> {
    let fields = spec.as_object().into_iter().flatten();
    let mut templates = Vec::new();
    for (field, roles) in fields.filter(|(field, _)| field.ends_with("ReplicaSpecs")) {
        for (role, replicas) in roles.as_object().into_iter().flatten() {
            let pointer = child(&child("/spec", field), role) + "/template";
            let mut template = Template::new(pointer, count(&replicas["replicas"]));
            let elastic = &spec["elasticPolicy"];
            if role == "Worker" && !elastic["minReplicas"].is_null() {
                template = template.awaiting(count(&elastic["minReplicas"]));
            }
            if role == "Worker" {
                template = template.scaling_to(&elastic["maxReplicas"], 1);
            }
            // MPI's operators may create it only when the workers run.
            if role == "Launcher" {
                template.gang = 0;
            }
            templates.push(template);
        }
    }
    templates
}

fn ray_cluster(spec: &Value, at: &str) -> Vec<Template> {
    let head = spec["headGroupSpec"].is_object();
    let head = head.then(|| Template::new(format!("{at}/headGroupSpec/template"), 1));
    let groups = items(&spec["workerGroupSpecs"]).iter().enumerate();
    let workers = groups.map(|(index, group)| {
        let field = |name: &str, default: u32| {
            group
                .get(name)
                .filter(|it| !it.is_null())
                .map_or(default, count)
        };
        let (least, most, hosts) = (
            field("minReplicas", 0),
            field("maxReplicas", u32::MAX),
            field("numOfHosts", 1),
        );
        let replicas = match group["suspend"] == true {
            true => 0,
            false => field("replicas", 0).max(least).min(most),
        };
        let pointer = format!("{at}/workerGroupSpecs/{index}/template");
        let template = Template::new(pointer, replicas.saturating_mul(hosts));
        match spec["enableInTreeAutoscaling"] == true {
            true => (template.awaiting(least.saturating_mul(hosts)))
                .scaling_to(&group["maxReplicas"], hosts),
            false => template,
        }
    });
    head.into_iter().chain(workers).collect()
}
