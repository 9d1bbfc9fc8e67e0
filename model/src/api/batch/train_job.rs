//! The pods of a Kubeflow TrainJob. The hub counts those that the TrainJob itself describes. The
//! agent counts all of them, from the runtime on its cluster, and gives those that train a scheduling
//! gate when it creates the TrainJob.

use serde_json::{Value, json};

use super::{
    AssignedFlavor, FlavorSpec, GANG_ANNOTATION, JOB_LABEL, POD_SET_ANNOTATION, Resources,
    SCHEDULING_GATE, pod_request,
    pod_set::placeholder_pod,
    templates::{count, job_pods},
};
use crate::kubernetes::manifest::{Identity, items, slot, text};

pub const GROUP: &str = "trainer.kubeflow.org";
/// The name of the container that trains, and usually of its replicated job.
const NODE: &str = "node";
const STEP_LABEL: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
const FLAVORS_MANAGER: &str = "roadstead.dev/flavors";
const GATE_MANAGER: &str = "roadstead.dev/gate";
const PATCHED_JOBS: [&str; 4] = ["trainingRuntimeSpec", "template", "spec", "replicatedJobs"];

pub fn is_train_job(object: &Value) -> bool {
    Identity::of(object).is(GROUP, "TrainJob")
}

/// How many training pods there are at least, and a template like theirs.
pub(super) fn declared_pods(train_job: &Value) -> (u32, Value) {
    let (trainer, mut pod) = (
        &train_job["spec"]["trainer"],
        placeholder_pod(&Value::Null, json!({})),
    );
    pod["spec"]["containers"][0]["resources"] = trainer["resourcesPerNode"].clone();
    (count(&trainer["numNodes"]), pod)
}

/// Sends the training pods to the flavors' nodes. Trainer applies the patches in order, so this one
/// is the last.
pub(crate) fn add_flavors(train_job: &mut Value, flavors: &[AssignedFlavor]) {
    if flavors.iter().all(|it| it.nodes == FlavorSpec::default()) {
        return;
    }
    let patches = items(&train_job["spec"]["runtimePatches"]);
    let labels = flavors.iter().flat_map(|it| it.nodes.node_labels.clone());
    let mut pod = json!({"nodeSelector": Value::from_iter(labels)});
    let added = Vec::from_iter(flavors.iter().flat_map(|it| it.nodes.tolerations.clone()));
    if !added.is_empty() {
        // A patch replaces the whole list, so it repeats the job's own.
        let own = (patches.iter())
            .flat_map(|patch| items(PATCHED_JOBS.iter().fold(patch, |it, key| &it[key])))
            .filter(|job| job["name"] == NODE)
            .flat_map(|job| items(&job["template"]["spec"]["template"]["spec"]["tolerations"]));
        pod["tolerations"] = own.cloned().chain(added).collect();
    }
    let jobs = vec![job_patch(NODE, json!({"spec": pod}))];
    push_patch(train_job, FLAVORS_MANAGER, jobs);
}

fn job_patch(name: &str, pod: Value) -> Value {
    json!({"name": name, "template": {"spec": {"template": pod}}})
}

fn push_patch(train_job: &mut Value, manager: &str, jobs: Vec<Value>) {
    let mut patch = json!({"manager": manager});
    *slot(&mut patch, &PATCHED_JOBS) = jobs.into();
    let patches = [items(&train_job["spec"]["runtimePatches"]), &[patch]].concat();
    *slot(train_job, &["spec", "runtimePatches"]) = patches.into();
}

/// Makes the pods that train one gang. Initializers run before those exist, and a job that depends on
/// one of them is created after they have started, so neither is part of it.
pub fn add_gate(train_job: &mut Value, runtime: &Value, run_id: &str) {
    let mut gang = replicated_jobs(train_job, runtime);
    gang.retain(|it| it.trains);
    let names = Vec::from_iter(gang.iter().map(|it| &it.spec["name"]));
    gang.retain(|it| {
        let mut awaited = items(&it.spec["dependsOn"]).iter();
        // The API server refuses a gate on a pod that names its node.
        !awaited.any(|other| names.contains(&&other["name"])) && it.pod()["nodeName"].is_null()
    });
    let size = gang.iter().fold(0, |sum, it| it.pods.saturating_add(sum));
    let patches = gang.iter().map(|job| {
        let (name, owner) = (text(&job.spec["name"]), Identity::of(train_job).name);
        let annotations = json!({
            GANG_ANNOTATION: format!("{owner}/{size}"),
            POD_SET_ANNOTATION: format!("{owner}.{name}/{}", job.pods),
        });
        let pod = json!({
            "metadata": {"labels": {JOB_LABEL: run_id}, "annotations": annotations},
            "spec": {"schedulingGates": [{"name": SCHEDULING_GATE}]},
        });
        job_patch(name, pod)
    });
    let patches = Vec::from_iter(patches);
    if !patches.is_empty() {
        push_patch(train_job, GATE_MANAGER, patches);
    }
}

pub fn has_flavors(train_job: &Value) -> bool {
    let mut patches = items(&train_job["spec"]["runtimePatches"]).iter();
    is_train_job(train_job) && patches.any(|it| it["manager"] == FLAVORS_MANAGER)
}

/// One of a runtime's replicated jobs, as a TrainJob runs it.
struct ReplicatedJob<'a> {
    spec: &'a Value,
    pods: u32,
    trains: bool,
}

impl ReplicatedJob<'_> {
    fn pod(&self) -> &Value {
        &self.spec["template"]["spec"]["template"]["spec"]
    }
}

fn replicated_jobs<'a>(train_job: &Value, runtime: &'a Value) -> Vec<ReplicatedJob<'a>> {
    let (trainer, policy) = (&train_job["spec"]["trainer"], &runtime["spec"]["mlPolicy"]);
    let nodes = count(trainer.get("numNodes").unwrap_or(&policy["numNodes"]));
    let jobs = items(&runtime["spec"]["template"]["spec"]["replicatedJobs"]);
    // An MPI runtime labels its launcher as the trainer, and has the other pods in `node`.
    let has_workers = policy["mpi"].is_object() && jobs.iter().any(|job| job["name"] == NODE);
    let launcher_trains = has_workers && policy["mpi"]["runLauncherAsNode"] == true;
    let read = |spec: &'a Value| {
        let is_labelled = spec["template"]["metadata"]["labels"][STEP_LABEL] == "trainer";
        let own_count =
            count(&spec["replicas"]).saturating_mul(job_pods(&spec["template"]["spec"]));
        let (pods, trains) = match (spec["name"] == NODE, is_labelled) {
            (true, _) if launcher_trains => (nodes.saturating_sub(1).max(1), true),
            (false, true) if has_workers => (own_count, launcher_trains),
            (false, false) => (own_count, false),
            _ => (nodes, true),
        };
        ReplicatedJob { spec, pods, trains }
    };
    jobs.iter().map(read).collect()
}

/// What all its pods request, given its runtime and the LimitRanges of its namespace.
pub fn demand(
    train_job: &Value,
    runtime: &Value,
    limit_ranges: &[Value],
) -> Result<Resources, String> {
    let trainer = &train_job["spec"]["trainer"];
    let mut total = Resources::default();
    for job in replicated_jobs(train_job, runtime) {
        let mut spec = job.pod().clone();
        for list in ["initContainers", "containers"] {
            let containers = spec.get_mut(list).and_then(Value::as_array_mut);
            for container in containers.into_iter().flatten() {
                if job.trains && container["name"] == NODE {
                    overlay(container, &trainer["resourcesPerNode"]);
                }
                limit_ranges
                    .iter()
                    .for_each(|it| add_defaults(container, it));
            }
        }
        total.add(&pod_request(&spec)?, job.pods.into());
    }
    Ok(total)
}

fn entries(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

fn overlay(container: &mut Value, resources: &Value) {
    for (name, amount) in entries(&resources["limits"]).chain(entries(&resources["requests"])) {
        *slot(container, &["resources", "requests", name]) = amount.clone();
    }
}

/// The API server has filled in `defaultRequest` from `default` when it stored the LimitRange.
fn add_defaults(container: &mut Value, limit_range: &Value) {
    let limits = items(&limit_range["spec"]["limits"]).iter();
    for limit in limits.filter(|it| it["type"] == "Container") {
        for (name, amount) in entries(&limit["defaultRequest"]) {
            if ["requests", "limits"]
                .iter()
                .all(|it| container["resources"][it][name].is_null())
            {
                *slot(container, &["resources", "requests", name]) = amount.clone();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gang_is_the_pods_that_train_and_are_created_together() {
        let gated = |policy: Value, launcher: Value| {
            let labels = json!({"metadata": {"labels": {STEP_LABEL: "trainer"}}});
            let jobs = json!([
                {"name": "fetch"},
                {"name": "launcher", "template": labels, "dependsOn": launcher},
                {"name": NODE, "dependsOn": [{"name": "fetch"}]},
            ]);
            let runtime = json!({"spec": {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": jobs}}}});
            let mut job =
                json!({"metadata": {"name": "llm"}, "spec": {"trainer": {"numNodes": 4}}});
            add_gate(&mut job, &runtime, "run");
            let patch = &job["spec"]["runtimePatches"][0];
            let jobs = items(PATCHED_JOBS.iter().fold(patch, |it, key| &it[key]));
            Vec::from_iter(jobs.iter().map(|job| {
                let marks = &job["template"]["spec"]["template"]["metadata"]["annotations"];
                let [set, size] = [POD_SET_ANNOTATION, GANG_ANNOTATION].map(|it| text(&marks[it]));
                format!("{set} of {size}")
            }))
        };
        let launcher_trains = json!({"mpi": {"runLauncherAsNode": true}});
        assert_eq!(
            gated(json!({"mpi": {}}), json!([])),
            ["llm.node/4 of llm/4"]
        );
        assert_eq!(
            gated(launcher_trains.clone(), json!([])),
            ["llm.launcher/1 of llm/4", "llm.node/3 of llm/4"]
        );
        assert_eq!(
            gated(launcher_trains, json!([{"name": NODE}])),
            ["llm.node/3 of llm/3"]
        );
    }

    #[test]
    fn the_runtime_and_the_namespace_supply_what_the_job_leaves_out() {
        let job = |name: &str, step: &str, gpus: Value| {
            let container = json!({"name": NODE, "resources": {"limits": gpus}});
            let template = json!({"spec": {"containers": [container]}});
            json!({"name": name, "template": {"metadata": {"labels": {STEP_LABEL: step}}, "spec": {"template": template}}})
        };
        let torch = json!([
            job("fetch", "dataset-initializer", json!({})),
            job(NODE, "trainer", json!({"gpu": 2}))
        ]);
        let mpi = json!([
            job("launcher", "trainer", json!({})),
            job(NODE, "", json!({}))
        ]);
        let four = json!({"numNodes": 4, "resourcesPerNode": {"limits": {"gpu": 8}}});
        let defaults =
            [json!({"spec": {"limits": [{"type": "Container", "defaultRequest": {"gpu": "1"}}]}})];
        for (trainer, policy, jobs, limit_ranges, expected) in [
            (
                &json!({}),
                json!({"numNodes": 3}),
                &torch,
                &[][..],
                "gpu=6, pods=4",
            ),
            (&json!({}), json!({}), &torch, &defaults, "gpu=3, pods=2"),
            (&four, json!({"numNodes": 3}), &torch, &[], "gpu=32, pods=5"),
            (&four, json!({"mpi": {}}), &mpi, &[], "gpu=32, pods=5"),
            (
                &four,
                json!({"mpi": {"runLauncherAsNode": true}}),
                &mpi,
                &[],
                "gpu=32, pods=4",
            ),
        ] {
            let runtime = json!({"spec": {"mlPolicy": policy, "template": {"spec": {"replicatedJobs": jobs}}}});
            let found = demand(
                &json!({"spec": {"trainer": trainer}}),
                &runtime,
                limit_ranges,
            );
            assert_eq!(found.unwrap().to_string(), expected);
        }
    }
}
