//! Teams that share quota, and the commands with which they see and manage their jobs.

use roadstead_e2e::LOG_ANNOTATION;

use super::*;

fn tenant(t: &World, namespace: &str) -> Client {
    let command =
        format!("token create {namespace} -o kubeconfig --role editor --tenant {namespace}");
    Client::from_kubeconfig(scratch_file("kubeconfig", t.hub.roadstead(&command).ok())).unwrap()
}

#[test]
fn queues_imported_from_kueue_lend_and_take_back_their_quota() {
    let t = World::start();
    let other = t.cluster.new_namespace("other");
    let kueue =
        |kind, namespace: &str, name| object("kueue.x-k8s.io/v1beta2", kind, namespace, name);
    let mut files = vec![
        kueue("ResourceFlavor", "", "linux")
            .with("/spec/nodeLabels", json!({"kubernetes.io/os": "linux"})),
    ];
    for (name, namespace) in [("lender", &t.ns), ("borrower", &other)] {
        let flavor = json!({"name": "linux", "resources": [{"name": "cpu", "nominalQuota": 1}]});
        let spec = json!({
            "cohortName": "all", "namespaceSelector": {}, "preemption": {"reclaimWithinCohort": "Any"},
            "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [flavor]}],
        });
        files.push(kueue("ClusterQueue", "", name).with("/spec", spec));
        files.push(kueue("LocalQueue", namespace, "main").with("/spec/clusterQueue", name));
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": files});
    t.hub.roadstead("import -f -").stdin(list.to_string()).ok();

    let borrower = tenant(&t, &other);
    let [_, second] = ["first", "second"].map(|name| {
        let labels = json!({"kueue.x-k8s.io/queue-name": "main"});
        let job = wrapped_job(&other, name, image::RUNS).with("/metadata/labels", labels);
        borrower.wait_health(
            &borrower.create(&job.with("/spec/priority", i32::MAX)),
            "Progressing/Running",
        )
    });
    assert_eq!(second["status"]["roadstead"]["priority"], 100);
    let pod = &t.cluster.list("v1", "Pod", &other)[0];
    assert_eq!(pod["spec"]["nodeSelector"]["kubernetes.io/os"], "linux");
    borrower.wait(&queue("borrower"), |live| live["status"]["share"] == 500);
    let shown = borrower.roadstead("queue").ok();
    assert!(
        shown.contains("cpu 2/1") && shown.contains("cpu=1") && !shown.contains("lender"),
        "{shown}"
    );
    assert_eq!(borrower.find(&queue("lender")), None);

    let own = t.hub.create(&wrapped_job(&t.ns, "own", image::RUNS));
    t.hub.wait_health(&own, "Progressing/Running");
    wait_message(&t.hub, &second, "preempted to return borrowed quota");
}

#[test]
fn a_tenant_cannot_raise_what_an_administrator_has_granted() {
    let t = World::start();
    queue_for(&t, json!({"hold": true}));
    let tenant = tenant(&t, &t.ns);
    let admins = t
        .hub
        .create(&wrapped_job(&t.ns, "admins", image::RUNS).with("/spec/priority", 1000));
    tenant.patch(&admins, json!({"spec": {"priority": 5000}}));
    t.hub.wait(&admins, |live| {
        live["status"]["roadstead"]["priority"] == 1000
    });

    let own = tenant.create(&wrapped_job(&t.ns, "own", image::RUNS).with("/spec/priority", 5000));
    t.hub
        .roadstead(&format!("suspend appwrapper/own -n {}", t.ns))
        .ok();
    let suspended = t.hub.wait_health(&own, "Suspended");
    assert_eq!(suspended["status"]["roadstead"]["priority"], 100);
}

#[test]
fn usage_outlasts_the_jobs_and_the_hub() {
    let mut t = World::start();
    let tenant = tenant(&t, &t.ns);
    queue_for(&t, json!({}));
    for (name, sweep) in [("a", "lr"), ("b", "lr"), ("c", "other")] {
        let job = wrapped_job(&t.ns, name, image::RUNS).with("/metadata/labels/sweep", sweep);
        tenant.wait_health(&tenant.create(&job), "Progressing/Running");
    }
    let hours = |client: &Client| {
        let report = client
            .roadstead("usage --since 2020-01-01 --by tenant,queue -o json")
            .json();
        report["rows"][0]["cpuHours"].as_f64()
    };
    let while_running = hours(&tenant).unwrap();
    let deleted = tenant
        .roadstead(&format!("delete appwrappers -l sweep=lr -n {}", t.ns))
        .ok();
    assert_eq!(deleted.lines().count(), 2, "{deleted}");
    tenant
        .roadstead(&format!(
            "delete appwrappers --all --cluster c1 --force -n {}",
            t.ns
        ))
        .ok();
    wait_nothing_reserved(&t.hub, "team");
    let total = hours(&tenant).unwrap();
    assert!(total > while_running && while_running > 0.0);

    t.hub.restart();
    assert_eq!(hours(&t.hub), Some(total));
    assert_eq!(hours(&self::tenant(&t, "stranger")), None);
    let csv = t.hub.roadstead("usage --since 2020-01-01 -o csv").ok();
    assert!(
        csv.starts_with(&format!(
            "queue,tenant,user,flavor,gpu-hours,cpu-hours\nteam,{},",
            t.ns
        )),
        "{csv}"
    );
}

#[test]
fn a_failed_job_keeps_its_last_lines_and_can_run_again() {
    let t = World::start();
    let inner = (job(&t.ns, "train", image::FAILS).with("/spec/backoffLimit", 0))
        .with("/spec/ttlSecondsAfterFinished", 0)
        .with(
            "/spec/template/metadata/annotations",
            json!({LOG_ANNOTATION: "out of patience"}),
        );
    let submitted = t.hub.create(&wrapper(&inner));
    for attempt in 1..=2 {
        t.hub.wait(&submitted, |live| {
            let status = &live["status"]["roadstead"];
            status["stage"] == "Failed" && status["attempts"] == attempt && status["run"].is_null()
        });
        let logs = t
            .hub
            .roadstead(&format!("logs appwrapper/train -n {}", t.ns))
            .ok();
        assert!(logs.contains("out of patience"), "{logs}");
        if attempt == 1 {
            t.hub.patch(&submitted, json!({"spec": {"suspend": true}}));
            t.hub.roadstead(&format!("rerun train -n {}", t.ns)).ok();
        }
    }
    assert_eq!(created(&t.agent, "jobs"), ["train", "train"]);
}

#[test]
fn a_tenant_cannot_free_the_quota_of_pods_that_may_run_unless_their_cluster_is_lost() {
    let t = World::builder().hub_flags("--unreachable-after 3s").start();
    let team = queue_for(&t, json!({"quota": {"cpu": 1}}));
    let tenant = tenant(&t, &t.ns);
    let submitted = tenant.create(&wrapped_job(&t.ns, "a", image::RUNS));
    t.hub.wait_health(&submitted, "Progressing/Running");
    t.hub
        .wait(&team, |live| live["status"]["used"]["cpu"] == "1");
    t.cluster.patch(
        &job(&t.ns, "a", image::RUNS),
        json!({"metadata": {"finalizers": ["example.com/hold"]}}),
    );

    let force = || {
        tenant
            .roadstead(&format!("delete appwrapper/a --force -n {}", t.ns))
            .ok()
    };
    assert!(force().contains("is being deleted"));
    let used = || t.hub.get(&team)["status"]["used"]["cpu"].clone();
    stays("the reservation", used, |cpu| cpu == "1");

    t.agent.process().kill();
    t.hub.wait_health(&managed_cluster("c1"), "Unknown");
    assert!(force().ends_with(" deleted\n"));
    wait_nothing_reserved(&t.hub, "team");
}
