//! Objects that run to an end, and must not run twice.

use super::*;

/// A Job that runs until the test tells its pod to end.
fn long_job(t: &World, name: &str) -> Value {
    job(&t.ns, name, image::NEVER_READY)
}

fn finish(t: &World, job: &Value) {
    let selector = format!("app={}", job.text("/metadata/name"));
    let is_its_pod = |pod: &Value| pod["metadata"]["labels"]["app"] == job["metadata"]["name"];
    eventually(
        "its pod",
        || t.cluster.list("v1", "Pod", &t.ns),
        |pods| pods.iter().any(is_its_pod),
    );
    t.cluster.steer_pods(&t.ns, &selector, image::COMPLETES);
}

fn creations(t: &World, job: &Value) -> usize {
    let is_creation = |write: &roadstead_e2e::ApiRequest| {
        write.code == 201 && write.name == job.text("/metadata/name")
    };
    t.agent.wait_quiet().into_iter().filter(is_creation).count()
}

#[test]
fn a_job_that_its_ttl_removed_keeps_its_outcome_and_runs_again_only_for_a_new_spec() {
    let mut t = World::start();
    let [good, bad] = [("good", image::COMPLETES), ("bad", image::FAILS)]
        .map(|(name, image)| job(&t.ns, name, image).with("/spec/ttlSecondsAfterFinished", 0));
    let work = t.work("app", [&good, &bad]);
    t.deliver(&work, "Failed");
    t.cluster.wait_gone(&good);
    t.cluster.wait_gone(&bad);

    t.hub.restart();
    t.agent.start();
    let live = t.deliver(
        &t.work("app", [&good.with("/metadata/labels/chart", "2"), &bad]),
        "Failed",
    );
    assert_eq!(live.entry("good")["health"]["state"], "Succeeded");
    t.deliver(
        &t.work(
            "app",
            [
                &good,
                &bad.with("/spec/template/spec/containers/0/image", image::COMPLETES),
            ],
        ),
        "Succeeded",
    );
    assert_eq!((creations(&t, &good), creations(&t, &bad)), (1, 2));
}

#[test]
fn a_job_that_ends_while_the_agent_is_down_is_not_run_again() {
    let mut t = World::start();
    let (ends, vanishes) = (
        long_job(&t, "ends").with("/spec/ttlSecondsAfterFinished", 0),
        long_job(&t, "vanishes"),
    );
    let (first, second) = (t.work("ends", [&ends]), t.work("vanishes", [&vanishes]));
    t.deliver(&first, "Progressing");
    t.deliver(&second, "Progressing");
    t.agent.process().kill();
    finish(&t, &ends);
    t.cluster
        .wait(&ends, |live| live.condition("Complete")["status"] == "True");
    t.cluster.delete(&vanishes);

    t.agent.start();
    t.hub.wait_health(&first, "Succeeded");
    t.cluster.wait_gone(&ends);
    assert!(
        health_message(&t.hub.wait_health(&second, "Unknown/NoProbeResult"))
            .contains("outcome is unknown")
    );
    assert_eq!((creations(&t, &ends), creations(&t, &vanishes)), (1, 1));
}

#[test]
fn a_dropped_link_evicts_nothing() {
    let t = World::builder().hub_flags("--unreachable-after 3s").start();
    let training = long_job(&t, "training");
    let work = t.work("app", [&training]);
    t.deliver(&work, "Progressing");
    let uid = t.cluster.uid(&training);
    t.link.cut();
    let last_known =
        t.hub.wait_health(&work, "Unknown/ClusterUnreachable")["status"]["health"]["lastKnown"]
            .take();
    assert!(
        last_known["state"] == "Progressing" && last_known["time"].is_string(),
        "{last_known}"
    );
    finish(&t, &training);
    t.link.restore();
    t.hub.wait_health(&work, "Succeeded");
    assert_eq!(t.cluster.uid(&training), uid);
}

#[test]
fn a_changed_immutable_field_is_named_and_recreation_is_opt_in() {
    let t = World::start();
    let first = job(&t.ns, "migrate", image::COMPLETES);
    let complete = json!([{"resourceIdentifier": resource_identifier(&first, "jobs"), "conditionRules": [{"type": "WellKnownConditions", "condition": "Complete"}]}]);
    t.deliver(&t.work("app", [&first]), "Succeeded");
    let uid = t.cluster.uid(&first);
    let second = first.with("/spec/template/spec/containers/0/args", json!(["--again"]));
    let live = t.deliver(
        &t.work("app", [&second])
            .with("/spec/manifestConfigs", complete),
        "Degraded/ApplyFailed",
    );
    assert!(
        ["spec.template", "immutable", "recreate"]
            .iter()
            .all(|part| health_message(&live).contains(part)),
        "{live}"
    );
    assert_eq!(
        live.condition("Complete")["status"],
        "Unknown",
        "the old run says nothing of the new spec"
    );

    let recreating = |job| {
        t.work("app", [job]).with(
            "/spec/roadstead/objects",
            json!([{"resourceIdentifier": resource_identifier(job, "jobs"), "recreate": true}]),
        )
    };
    let invalid = second.with("/spec/parallelism", -1);
    assert!(
        health_message(&t.deliver(&recreating(&invalid), "Degraded/ApplyFailed"))
            .contains("parallelism")
    );
    assert_eq!(
        t.cluster.uid(&first),
        uid,
        "nothing is deleted for a replacement that would be refused"
    );
    t.deliver(&recreating(&second), "Succeeded");
    assert_ne!(t.cluster.uid(&first), uid);
}

#[test]
fn a_job_exported_from_another_cluster_runs_and_a_manual_selector_stays() {
    let t = World::start();
    let original = t.cluster.create(&job(&t.ns, "original", image::COMPLETES));
    let exported = original.with("/metadata/name", "exported");
    let selector = json!({"matchLabels": {"app": "manual"}});
    let manual = job(&t.ns, "manual", image::COMPLETES)
        .with("/spec/manualSelector", true)
        .with("/spec/selector", selector.clone());
    t.deliver(&t.work("app", [&exported, &manual]), "Succeeded");
    assert_ne!(
        t.cluster.get(&exported)["spec"]["selector"],
        original["spec"]["selector"]
    );
    assert_eq!(t.cluster.get(&manual)["spec"]["selector"], selector);
}

#[test]
fn a_jobs_ttl_holds_under_a_probe_of_its_own_and_after_it_is_orphaned() {
    let t = World::start();
    let [probed, orphaned] = ["probed", "orphaned"]
        .map(|name| long_job(&t, name).with("/spec/ttlSecondsAfterFinished", 0));
    let probe = json!([{"resourceIdentifier": resource_identifier(&probed, "jobs"), "probe": {"existenceIsEnough": true}}]);
    let work = orphaning(&t.work("app", [&probed, &orphaned]), &orphaned, "jobs")
        .with("/spec/roadstead/objects", probe);
    t.deliver(&work, "Progressing");
    finish(&t, &probed);
    t.cluster.wait_gone(&probed);
    assert_eq!(creations(&t, &probed), 1);
    t.remove(&work);
    finish(&t, &orphaned);
    t.cluster.wait_gone(&orphaned);
}

#[test]
fn a_work_is_deleted_by_its_ttl_once_its_job_is_complete() {
    let t = World::start();
    let once = long_job(&t, "once");
    let complete = json!([{"resourceIdentifier": resource_identifier(&once, "jobs"), "conditionRules": [{"type": "WellKnownConditions", "condition": "Complete"}]}]);
    let work = t
        .work("app", [&once])
        .with("/spec/manifestConfigs", complete)
        .with("/spec/deleteOption/ttlSecondsAfterFinished", 1);
    assert_eq!(
        t.deliver(&work, "Progressing").condition("Complete")["status"],
        "False"
    );
    finish(&t, &once);
    t.hub.wait_gone(&work);
    assert_eq!(t.cluster.find(&once), None);
}
