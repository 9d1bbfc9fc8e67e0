//! Builds the ManifestWork for one attempt at a job. The hub's queue controller calls it when it
//! commits a plan.

use serde_json::{Value, json};

use super::release;
use crate::{
    api::{
        batch::{
            JOB_LABEL, JobRun, KindName, PodGate, Policy, Provisioning, QueueSpec, Resources, Run,
            SCHEDULING_GATE, WrapperSpec, pod_request,
            requirements::{self, ParsedItem},
            train_job,
        },
        work::WorkSpec,
    },
    canonical,
    kubernetes::{
        manifest::{Identity, SUSPEND_ANNOTATION, slot, text},
        meta::ObjectMeta,
        validation::FieldError,
    },
};

/// On a job's work: its wrapper's UID.
pub const OWNER_LABEL: &str = "roadstead.dev/appwrapper-uid";
/// On a job's work: its wrapper's namespace and name.
pub const OWNER_ANNOTATIONS: [&str; 2] = [
    "roadstead.dev/appwrapper-namespace",
    "roadstead.dev/appwrapper-name",
];
const CONSUME: &str = "autoscaling.x-k8s.io/consume-provisioning-request";
const CLASS: &str = "autoscaling.x-k8s.io/provisioning-class-name";
/// A job that may borrow does not decide how long the lender waits for its pods to go.
const MAX_RECLAIM_SECONDS: u32 = 600;
/// A Job's name becomes a label's value.
pub const MAX_JOB_NAME: usize = 63;

/// The start of `name`, trimmed so that a hyphen and a suffix can follow.
fn stem(name: &str, max_length: usize) -> &str {
    name[..name.floor_char_boundary(max_length)].trim_end_matches(['-', '.'])
}

/// The names of an attempt's work and pods. The UID makes them unique, and they are never parsed.
pub fn new_run(name: &str, uid: &str, attempt: u32, cluster: &str) -> Run {
    let id = format!("{uid}-{attempt}");
    Run {
        cluster: cluster.into(),
        work: format!("{}-{id}", stem(name, 40)),
        id,
        ..Run::default()
    }
}

pub fn metadata(wrapper: &ObjectMeta, run: &Run) -> ObjectMeta {
    let owner = [&wrapper.namespace, &wrapper.name];
    ObjectMeta {
        name: run.work.clone(),
        namespace: run.cluster.clone(),
        labels: [(OWNER_LABEL.into(), wrapper.uid.clone())].into(),
        annotations: OWNER_ANNOTATIONS
            .map(String::from)
            .into_iter()
            .zip(owner.map(String::clone))
            .collect(),
        ..ObjectMeta::default()
    }
}

/// A new attempt: its request for capacity if it needs one, and otherwise its objects.
pub fn work(
    wrapper: &ObjectMeta,
    spec: &WrapperSpec,
    policy: &Policy,
    queue: &QueueSpec,
    run: &Run,
) -> Result<WorkSpec, FieldError> {
    let mut work = WorkSpec::default();
    set_executor(&mut work, wrapper, queue);
    work.roadstead.create_namespace = queue.create_namespace.then(|| wrapper.namespace.clone());
    let job = work.roadstead.job.insert(JobRun {
        id: run.id.clone(),
        namespace: wrapper.namespace.clone(),
        force_deletion_after_seconds: match queue.cohort.is_empty() {
            true => policy.force_deletion_after,
            false => policy.force_deletion_after.min(MAX_RECLAIM_SECONDS),
        },
        ..JobRun::default()
    });
    match queue.provisioning.as_ref().filter(|_| run.awaits_capacity) {
        Some(provisioning) => {
            let manifests = request(wrapper, spec, provisioning, run)?;
            work.workload.manifests = manifests.into_iter().map(Into::into).collect();
            job.request = Some(work.workload.manifests.len() - 1);
        }
        None => start(&mut work, wrapper, spec, run)?,
    }
    Ok(work)
}

fn set_executor(work: &mut WorkSpec, wrapper: &ObjectMeta, queue: &QueueSpec) {
    work.executor = (queue.executor.as_ref()).map(|it| it.in_namespace(&wrapper.namespace));
}

/// Resumes a stopped work, with the executor that its queue has at this time.
pub fn resume(work: &mut WorkSpec, wrapper: &ObjectMeta, queue: &QueueSpec, run: &Run) {
    set_executor(work, wrapper, queue);
    let job = work.roadstead.job.get_or_insert_default();
    (job.stop, job.awaits_capacity) = (false, run.awaits_capacity);
    set_gate_limit(work, run);
}

/// Tells the agent of the run's present reservation.
pub fn set_gate_limit(work: &mut WorkSpec, run: &Run) {
    let gate = work
        .roadstead
        .job
        .as_mut()
        .and_then(|job| job.gate.as_mut());
    if let Some((gate, limit)) = gate.zip(run.gate_limit.as_ref()) {
        gate.limit = limit.clone();
    }
}

fn total_request(contents: &[ParsedItem]) -> Resources {
    let mut total = Resources::default();
    (contents.iter().flat_map(|it| &it.sets)).for_each(|(set, _)| total.add(&set.request, 1));
    total
}

/// Sends a template's pods to the nodes of the run's flavors. `total` lists what any pod requests.
fn add_flavors(template: &mut Value, run: &Run, total: &Resources) {
    for flavor in &run.flavors {
        if pod_request(&template["spec"]).is_ok_and(|it| flavor.applies_to(&it, total)) {
            let destination = release::Destination {
                node_labels: flavor.nodes.node_labels.clone(),
                node: None,
                tolerations: flavor.nodes.tolerations.clone(),
            };
            *template = destination.apply_to(template);
        }
    }
}

/// PodTemplates, and then the ProvisioningRequest.
fn request(
    wrapper: &ObjectMeta,
    spec: &WrapperSpec,
    provisioning: &Provisioning,
    run: &Run,
) -> Result<Vec<Value>, FieldError> {
    let metadata = |name: &str| json!({"name": name, "namespace": wrapper.namespace, "labels": {JOB_LABEL: run.id}});
    let (mut manifests, mut pod_sets) = (Vec::new(), Vec::new());
    let contents = requirements::contents(spec)?;
    let total = total_request(&contents);
    let sets = contents.into_iter().flat_map(|content| content.sets);
    for (index, (set, pod)) in sets.filter(|(set, _)| set.count > 0).enumerate() {
        let name = format!("{}-{index}", run.work);
        let mut template = json!({"spec": pod["spec"]});
        add_flavors(&mut template, run, &total);
        if let Some(labels) = pod["metadata"].get("labels") {
            template["metadata"] = json!({"labels": labels});
        }
        manifests.push(json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": metadata(&name), "template": template}));
        pod_sets.push(json!({"podTemplateRef": {"name": name}, "count": set.count}));
    }
    let KindName(api_version, kind) = KindName::provisioning_request();
    let spec = json!({"provisioningClassName": provisioning.class_name, "parameters": provisioning.parameters, "podSets": pod_sets});
    manifests.push(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata(&run.work), "spec": spec}));
    Ok(manifests)
}

/// Adds the job's own objects to its work.
pub fn start(
    work: &mut WorkSpec,
    wrapper: &ObjectMeta,
    spec: &WrapperSpec,
    run: &Run,
) -> Result<(), FieldError> {
    let (manifests, job) = (
        &mut work.workload.manifests,
        work.roadstead.job.get_or_insert_default(),
    );
    // A work that resumes has its objects already.
    if std::mem::take(&mut job.awaits_capacity) {
        return Ok(());
    }
    let request = job.request.and_then(|request| manifests.get(request));
    let consumed = request.map(|request| {
        let request = request.parse();
        [
            (CONSUME, request["metadata"]["name"].clone()),
            (CLASS, request["spec"]["provisioningClassName"].clone()),
        ]
    });
    let mut contents = requirements::contents(spec)?;
    requirements::take_time_to_live(&mut contents);
    job.parts = requirements::parts(spec, &contents, manifests.len());
    let (total, mut gang) = (total_request(&contents), 0_u32);
    for (index, mut content) in contents.into_iter().enumerate() {
        let object = &mut content.object;
        *slot(object, &["metadata", "name"]) = object_name(object, &wrapper.name, index).into();
        object["metadata"]["namespace"] = wrapper.namespace.as_str().into();
        // These annotations would make the agent run an object as a hook, or leave it behind.
        if let Some(Value::Object(annotations)) = object["metadata"].get_mut("annotations") {
            annotations.retain(|key, _| !key.starts_with("helm.sh/") && key != SUSPEND_ANNOTATION);
        }
        if train_job::is_train_job(object) {
            train_job::add_flavors(object, &run.flavors);
        }
        for (position, template) in content.templates.iter().enumerate() {
            let Some(pod) = object.pointer_mut(&template.pointer) else {
                continue;
            };
            *slot(pod, &["metadata", "labels", JOB_LABEL]) = job.id.as_str().into();
            add_flavors(pod, run, &total);
            // The API server refuses a gate on a pod that names its node.
            if run.gate_limit.as_ref().is_some_and(|it| !it.is_empty()) {
                release::replace_node_name(pod);
            }
            if run.gate_limit.is_some() && text(&pod["spec"]["nodeName"]).is_empty() {
                requirements::push(pod, "schedulingGates", json!({"name": SCHEDULING_GATE}));
                release::mark_pod_set(pod, &format!("{index}.{position}"), template.count);
                gang = gang.saturating_add(template.gang);
            }
            for (key, value) in consumed.iter().flatten() {
                *slot(pod, &["metadata", "annotations", key]) = value.clone();
            }
        }
        manifests.push(content.object.into());
    }
    if spec.scheduling_spec.min_available > 0 {
        gang = gang.min(spec.scheduling_spec.min_available);
    }
    job.gate = (run.gate_limit.clone()).map(|limit| PodGate {
        gang,
        limit,
        flavors: run.flavors.clone(),
    });
    Ok(())
}

/// An object keeps its name, unless it has none or Kubernetes would refuse it as too long.
pub fn object_name(object: &Value, wrapper: &str, index: usize) -> String {
    let name = match text(&object["metadata"]["name"]) {
        "" if index == 0 => wrapper.to_owned(),
        "" => format!("{wrapper}-{index}"),
        name => name.to_owned(),
    };
    if name.len() <= MAX_JOB_NAME || !Identity::of(object).is("batch", "Job") {
        return name;
    }
    let digest = &canonical::digest(name.as_bytes())[..10];
    format!("{}-{digest}", stem(&name, MAX_JOB_NAME - digest.len() - 1))
}
