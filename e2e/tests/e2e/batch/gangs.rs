//! What the agent holds a job's pods to, and what it checks before it creates them.

use super::*;

const GPU: &str = "nvidia.com/gpu";

fn gang(t: &World, name: &str, pods: u32) -> Value {
    (job(&t.ns, name, image::RUNS).with("/spec/parallelism", pods)).with("/spec/completions", pods)
}

fn bound_pods(t: &World) -> usize {
    let pods = t.cluster.list("v1", "Pod", &t.ns).into_iter();
    pods.filter(|pod| !pod.text("/spec/nodeName").is_empty())
        .count()
}

#[test]
fn what_a_limit_range_adds_counts_against_the_quota() {
    let t = World::start();
    let team = queue_for(&t, json!({"quota": {"cpu": 3}}));
    let defaults = json!([{"type": "Container", "default": {"cpu": 1}}]);
    t.cluster
        .create(&object("v1", "LimitRange", &t.ns, "defaults").with("/spec/limits", defaults));
    let large = t.hub.create(&wrapper(&gang(&t, "large", 4)));
    wait_message(&t.hub, &large, "needs 4 cpu, more than the whole quota");
    assert_eq!(bound_pods(&t), 0);
    let small = t.hub.create(&wrapper(&gang(&t, "small", 3)));
    t.hub.wait_health(&small, "Progressing/Running");
    t.hub
        .wait(&team, |live| live["status"]["used"]["cpu"] == "3");
}

#[test]
fn no_pod_starts_until_the_whole_gang_exists() {
    let t = World::start();
    let quota = object("v1", "ResourceQuota", &t.ns, "pods").with("/spec/hard/pods", "2");
    t.cluster.create(&quota);
    t.cluster
        .wait(&quota, |live| live["status"]["used"].is_object());
    let submitted = t.hub.create(&wrapper(&gang(&t, "gang", 3)));
    t.hub
        .wait(&submitted, |live| live["status"]["pending"] == 2);
    t.agent.wait_quiet();
    assert_eq!(bound_pods(&t), 0);
    t.cluster.delete(&quota);
    t.hub
        .wait(&submitted, |live| live["status"]["running"] == 3);
}

#[test]
fn a_gang_is_sent_to_one_rack_and_pods_that_differ_to_their_nodes() {
    let t = World::builder().no_controllers().private().start();
    for (name, rack, gpus) in [("a", "r1", 5), ("b", "r2", 4), ("c", "r2", 2)] {
        let status = json!({"allocatable": {GPU: gpus, "pods": 10}, "conditions": [{"type": "Ready", "status": "True"}]});
        let node = object("v1", "Node", "", name).with("/metadata/labels/rack", rack);
        t.cluster.create(&node.with("/status", status).with(
            "/spec/taints",
            json!([{"key": GPU, "effect": "NoSchedule"}]),
        ));
    }
    let required = json!({"kueue.x-k8s.io/podset-required-topology": "rack"});
    let pods = [("small", 2), ("large", 4)].map(|(name, gpus)| {
        (pod(&t.ns, name, image::RUNS).with("/metadata/annotations", required.clone()))
            .with("/spec/containers/0/resources/limits", json!({GPU: gpus}))
    });
    let items = pods.clone().map(|it| json!({"generictemplate": it}));
    t.hub
        .create(&wrapper(&pods[0]).with("/spec/resources/GenericItems", items));
    for (pod, node) in pods.iter().zip(["c", "b"]) {
        t.cluster.wait_exists(pod);
        let live = t
            .cluster
            .wait(pod, |live| live["spec"]["schedulingGates"].is_null());
        assert_eq!(live["spec"]["nodeSelector"], json!({"rack": "r2"}));
        let terms = &live["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        assert_eq!(
            terms["nodeSelectorTerms"][0]["matchFields"][0]["values"],
            json!([node])
        );
    }
}

#[test]
fn devices_of_claims_count_against_the_quota() {
    let t = World::start();
    queue_for(&t, json!({"quota": {GPU: 3}}));
    let api = "resource.k8s.io/v1";
    t.cluster
        .create(&object(api, "DeviceClass", "", "gpu.nvidia.com").with("/spec", json!({})));
    let request =
        json!({"name": "gpus", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}});
    t.cluster.create(
        &object(api, "ResourceClaimTemplate", &t.ns, "two")
            .with("/spec/spec/devices/requests", [request]),
    );
    let claims = json!([{"name": "gpus", "resourceClaimTemplateName": "two"}]);
    let submitted = t.hub.create(&wrapper(
        &gang(&t, "gang", 2).with("/spec/template/spec/resourceClaims", claims),
    ));
    wait_message(
        &t.hub,
        &submitted,
        "needs 4 nvidia.com/gpu, more than the whole quota",
    );
    assert_eq!(bound_pods(&t), 0);
}

#[test]
fn a_train_job_counts_with_its_runtime() {
    let t = World::builder().private().start();
    let group = "trainer.kubeflow.org";
    ["TrainJob", "TrainingRuntime"]
        .iter()
        .for_each(|kind| install_stub_crd(&t.cluster, group, kind));
    let api = format!("{group}/v1");
    let containers = json!([{"name": "node", "resources": {"limits": {"cpu": 2}}}]);
    let node = json!({"name": "node"}).with("/template/spec/template/spec/containers", containers);
    t.cluster.create(
        &object(&api, "TrainingRuntime", &t.ns, "torch")
            .with("/spec/template/spec/replicatedJobs", [node]),
    );
    let team = queue_for(&t, json!({"quota": {"cpu": 4}}));
    let [large, small] = [("large", 3), ("small", 2)].map(|(name, nodes)| {
        let spec = json!({"runtimeRef": {"kind": "TrainingRuntime", "name": "torch"}, "trainer": {"numNodes": nodes}});
        object(&api, "TrainJob", &t.ns, name).with("/spec", spec)
    });
    wait_message(
        &t.hub,
        &t.hub.create(&wrapper(&large)),
        "needs 6 cpu, more than the whole quota",
    );
    t.hub.create(&wrapper(&small));
    t.cluster.wait_exists(&small);
    t.hub
        .wait(&team, |live| live["status"]["used"]["cpu"] == "4");
    assert_eq!(created(&t.agent, "trainjobs"), ["small"]);
}

/// No Trainer runs, so the test makes the pods from the agent's patch, as Trainer would.
#[test]
fn a_train_jobs_pods_start_together() {
    let t = World::builder().private().start();
    let group = "trainer.kubeflow.org";
    install_stub_crd(&t.cluster, group, "TrainJob");
    install_stub_crd(&t.cluster, group, "TrainingRuntime");
    let api = format!("{group}/v1");
    let runtime = object(&api, "TrainingRuntime", &t.ns, "torch");
    t.cluster.create(&runtime.with(
        "/spec/template/spec/replicatedJobs",
        json!([{"name": "node"}]),
    ));
    let spec = json!({"runtimeRef": {"kind": "TrainingRuntime", "name": "torch"}, "trainer": {"numNodes": 2}});
    let train_job = object(&api, "TrainJob", &t.ns, "llm").with("/spec", spec);
    let submitted = t.hub.create(&wrapper(&train_job));
    let live = t.cluster.wait_exists(&train_job);
    let jobs = &live["spec"]["runtimePatches"][0]["trainingRuntimeSpec"]["template"]["spec"];
    let patch = &jobs["replicatedJobs"][0]["template"]["spec"]["template"];
    let create_pod = |name| {
        let mut pod = pod(&t.ns, name, image::RUNS);
        json_patch::merge(&mut pod, patch);
        t.cluster.create(&pod);
    };
    create_pod("first");
    t.hub
        .wait(&submitted, |live| live["status"]["pending"] == 1);
    t.agent.wait_quiet();
    assert_eq!(bound_pods(&t), 0);
    t.cluster.patch(
        &train_job,
        json!({"status": {"jobsStatus": [{"name": "node", "active": 1}]}}),
    );
    wait_message(
        &t.hub,
        &submitted,
        "of the 2 pods of TrainJob llm, 1 exist and 0 run",
    );
    assert_eq!(
        t.hub.get(&submitted)["status"]["roadstead"]["stage"],
        "Starting"
    );
    create_pod("second");
    t.hub
        .wait(&submitted, |live| live["status"]["running"] == 2);
}

#[test]
fn a_train_job_with_a_flavor_waits_for_a_trainer_that_takes_patches() {
    let t = World::builder().private().start();
    let group = "trainer.kubeflow.org";
    let any = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let spec = json!({"type": "object", "properties": {"runtimeRef": any, "trainer": any}});
    t.cluster.apply(&stub_crd(group, "TrainJob").with(
        "/spec/versions/0/schema/openAPIV3Schema",
        json!({"type": "object", "properties": {"spec": spec}}),
    ));
    wait_established(&t.cluster, group, "TrainJob");
    install_stub_crd(&t.cluster, group, "TrainingRuntime");
    let api = format!("{group}/v1");
    t.cluster
        .create(&object(&api, "TrainingRuntime", &t.ns, "torch"));
    let flavor = object("roadstead.dev/v1alpha1", "ResourceFlavor", "", "spot");
    t.hub
        .create(&flavor.with("/spec/tolerations", json!([{"key": "spot"}])));
    queue_for(
        &t,
        json!({"flavors": [{"name": "spot", "quota": {"cpu": 4}}]}),
    );
    let spec = json!({"runtimeRef": {"kind": "TrainingRuntime", "name": "torch"}, "trainer": {"resourcesPerNode": {"limits": {"cpu": 1}}}});
    let train_job = object(&api, "TrainJob", &t.ns, "a").with("/spec", spec);
    let submitted = t.hub.create(&wrapper(&train_job));
    wait_message(&t.hub, &submitted, "has no runtimePatches");
    assert_eq!(t.cluster.find(&train_job), None);
    install_stub_crd(&t.cluster, group, "TrainJob");
    t.cluster.wait_exists(&train_job);
}

#[test]
fn a_job_is_not_created_where_its_secret_is_missing() {
    let t = World::start();
    let sources = json!([{"secretRef": {"name": "token"}}]);
    let submitted = t.hub.create(&wrapper(
        &job(&t.ns, "a", image::COMPLETES)
            .with("/spec/template/spec/containers/0/envFrom", sources),
    ));
    wait_message(&t.hub, &submitted, "its pods need the Secret token");
    assert_eq!(created(&t.agent, "jobs"), [""; 0]);
    t.cluster.create(&object("v1", "Secret", &t.ns, "token"));
    wait_state(&t.hub, &submitted, "Completed");
}

#[test]
fn jobs_share_an_equal_config_map_until_the_last_is_deleted() {
    let t = World::start();
    let [first, second, other] =
        [("first", "1"), ("second", "1"), ("other", "2")].map(|(name, value)| {
            let inner = job(&t.ns, name, image::RUNS);
            let items = [&inner, &config_map(&t.ns, "settings", value)]
                .map(|it| json!({"generictemplate": it}));
            wrapper(&inner).with("/spec/resources/GenericItems", items)
        });
    for shared in [&first, &second] {
        t.hub
            .wait_health(&t.hub.create(shared), "Progressing/Running");
    }
    wait_message(&t.hub, &t.hub.create(&other), "the name is taken");
    let settings = config_map(&t.ns, "settings", "1");
    for (gone, stays) in [(&other, true), (&first, true), (&second, false)] {
        t.hub.delete(gone);
        t.hub.wait_gone(gone);
        assert_eq!(t.cluster.find(&settings).is_some(), stays);
    }
}
