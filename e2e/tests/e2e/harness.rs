//! The simulated node must satisfy the real controllers, or no health test means anything.

use roadstead_e2e::prelude::*;

#[test]
fn workloads_roll_out_on_the_simulated_node_and_their_pods_go() {
    let cluster = ControlPlane::shared(Controllers::Running);
    let ns = cluster.new_namespace("node");
    let prepare = json!([{"name": "prepare", "image": "busybox"}]);
    let workloads = [
        (
            deployment(&ns, "web", "nginx").with("/spec/template/spec/initContainers", prepare),
            "availableReplicas",
        ),
        (stateful_set(&ns, "db", image::RUNS), "readyReplicas"),
        (daemon_set(&ns, "logs", image::RUNS), "numberAvailable"),
        (job(&ns, "good", "busybox"), "succeeded"),
        (job(&ns, "bad", image::FAILS), "failed"),
    ];
    for (workload, _) in &workloads {
        cluster.create(workload);
    }
    for (workload, count) in &workloads {
        cluster.wait(workload, |live| live["status"][count] == 1);
        cluster.delete(workload);
    }
    eventually(
        "the pods to go",
        || cluster.list("v1", "Pod", &ns),
        Vec::is_empty,
    );
}

#[test]
fn broken_pods_show_what_a_kubelet_or_scheduler_would_write() {
    let cluster = ControlPlane::shared(Controllers::Running);
    let ns = cluster.new_namespace("node");
    let waiting = "/status/containerStatuses/0/state/waiting/reason";
    let complaint = "/status/conditions/0/message";
    let cases = [
        (
            pod(&ns, "crash", image::CRASH_LOOPS),
            waiting,
            "CrashLoopBackOff",
        ),
        (
            pod(&ns, "pull", image::MISSING),
            waiting,
            "ImagePullBackOff",
        ),
        (
            pod(&ns, "huge", "nginx").with("/spec/containers/0/resources/requests/cpu", "65"),
            complaint,
            "Insufficient cpu",
        ),
        (
            pod(&ns, "picky", "nginx").with("/spec/nodeSelector/disk", "ssd"),
            complaint,
            "didn't match",
        ),
    ];
    for (pod, pointer, expected) in &cases {
        cluster.create(pod);
        let live = cluster.wait(pod, |live| live.text(pointer).contains(expected));
        let version = || cluster.get(pod)["metadata"]["resourceVersion"].clone();
        if *expected == "CrashLoopBackOff" {
            stays("a pod at rest", version, |now| {
                *now == live["metadata"]["resourceVersion"]
            });
        }
    }
}

#[test]
fn a_job_completes_when_told() {
    let cluster = ControlPlane::shared(Controllers::Running);
    let ns = cluster.new_namespace("node");
    let job = cluster.create(&job(&ns, "train", image::RUNS));
    cluster.wait(&job, |live| live["status"]["ready"] == 1);
    cluster.steer_pods(&ns, "app=train", image::COMPLETES);
    cluster.wait(&job, |live| live.condition("Complete")["status"] == "True");
}

#[test]
fn a_private_control_plane_keeps_its_data_across_a_restart() {
    let cluster = ControlPlane::private(Controllers::Absent);
    let settings = cluster.create(&config_map("default", "settings", "kept"));
    let proxy = Proxy::to(cluster.port());
    let kubeconfig = cluster.kubeconfig_for(&proxy.url(), "tester", Some("system:masters"));
    let read = || {
        cluster
            .kubectl("get configmap settings -o json --kubeconfig")
            .arg(&kubeconfig)
    };

    cluster.stop();
    assert!(cluster.try_request("GET", "/readyz", &Value::Null).is_err());
    cluster.start();
    assert_eq!(read().json()["data"], settings["data"]);
    proxy.cut();
    let version = cluster
        .kubectl("get --raw /version --request-timeout 1s --kubeconfig")
        .arg(&kubeconfig);
    version.fails();
    proxy.restore();
    read().ok();
}
