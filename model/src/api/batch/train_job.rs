//! The pods of a Kubeflow TrainJob. The hub counts those that the TrainJob itself describes. The
//! agent counts all of them, from the runtime on its cluster, before it creates the TrainJob.

use serde_json::{Value, json};

use super::{
    AssignedFlavor, FlavorSpec, Resources, pod_request,
    pod_set::placeholder_pod,
    templates::{count, job_pods},
};
use crate::kubernetes::manifest::{Identity, items, slot};

pub const GROUP: &str = "trainer.kubeflow.org";
/// The name of the container that trains, and usually of its replicated job.
const NODE: &str = "node";
const STEP_LABEL: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
const PATCH_MANAGER: &str = "roadstead.dev/flavors";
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
    let mut patch = json!({"manager": PATCH_MANAGER});
    *slot(&mut patch, &PATCHED_JOBS) =
        json!([{"name": NODE, "template": {"spec": {"template": {"spec": pod}}}}]);
    let patches = [patches, &[patch]].concat();
    *slot(train_job, &["spec", "runtimePatches"]) = patches.into();
}

pub fn has_flavors(train_job: &Value) -> bool {
    let mut patches = items(&train_job["spec"]["runtimePatches"]).iter();
    is_train_job(train_job) && patches.any(|it| it["manager"] == PATCH_MANAGER)
}

/// What all its pods request, given its runtime and the LimitRanges of its namespace.
pub fn demand(
    train_job: &Value,
    runtime: &Value,
    limit_ranges: &[Value],
) -> Result<Resources, String> {
    let (trainer, policy) = (&train_job["spec"]["trainer"], &runtime["spec"]["mlPolicy"]);
    let nodes = count(trainer.get("numNodes").unwrap_or(&policy["numNodes"]));
    let jobs = items(&runtime["spec"]["template"]["spec"]["replicatedJobs"]);
    // An MPI runtime labels its launcher as the trainer, and has the other pods in `node`.
    let has_workers = policy["mpi"].is_object() && jobs.iter().any(|job| job["name"] == NODE);
    let launcher_trains = has_workers && policy["mpi"]["runLauncherAsNode"] == true;
    let mut total = Resources::default();
    for job in jobs {
        let is_labelled = job["template"]["metadata"]["labels"][STEP_LABEL] == "trainer";
        let own_count = count(&job["replicas"]).saturating_mul(job_pods(&job["template"]["spec"]));
        let (pods, trains) = match (job["name"] == NODE, is_labelled) {
            (true, _) if launcher_trains => (nodes.saturating_sub(1).max(1), true),
            (false, true) if has_workers => (own_count, launcher_trains),
            (false, false) => (own_count, false),
            _ => (nodes, true),
        };
        let mut spec = job["template"]["spec"]["template"]["spec"].clone();
        for list in ["initContainers", "containers"] {
            let containers = spec.get_mut(list).and_then(Value::as_array_mut);
            for container in containers.into_iter().flatten() {
                if trains && container["name"] == NODE {
                    overlay(container, &trainer["resourcesPerNode"]);
                }
                limit_ranges
                    .iter()
                    .for_each(|it| add_defaults(container, it));
            }
        }
        total.add(&pod_request(&spec)?, pods.into());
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
