use std::sync::Arc;

use super::{
    Stage::*,
    fixture::{PlannerFixture, gang, id},
    suspension::StopAction,
    *,
};

fn object(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "a", "uid": "u"}, "spec": spec})
}

fn claim() -> Value {
    object("v1", "PersistentVolumeClaim", json!({}))
}

/// Takes a whole cluster, and brings its own claim.
fn with_claim() -> Value {
    wrapping(&[claim(), job(1, json!({GPU: 8}))])
}

fn start(queue: Value, spec: Value) -> PlannerFixture {
    let mut fixture = PlannerFixture::new(queue, &[("eu", 8), ("us", 8)]);
    fixture.submit("a", spec);
    fixture
}

fn report(fixture: &mut PlannerFixture, pods: Value) {
    fixture.report(
        "a",
        json!({"state": "Created", "keepsData": true, "pods": pods}),
    );
}

fn set_suspend(fixture: &mut PlannerFixture, suspend: bool) {
    fixture.edit("a", |job| {
        Arc::make_mut(&mut job.requirements).suspend = suspend
    });
}

fn suspend(fixture: &mut PlannerFixture, remains: &str) {
    set_suspend(fixture, true);
    fixture.report("a", json!({"state": "Stopped", "remains": remains}));
    assert_eq!(fixture.stages(["a"]), [Suspended]);
    assert_eq!(fixture.planner.queue_status("team").admitted, 0);
}

fn cluster(fixture: &PlannerFixture) -> Option<&str> {
    Some(&fixture.status("a").run.as_ref()?.cluster)
}

fn has_deleted(fixture: &PlannerFixture) -> bool {
    (fixture.actions.iter()).any(|(_, action)| matches!(action, JobAction::Delete { .. }))
}

#[test]
fn a_stopped_job_waits_for_its_cluster_only_if_it_has_data_or_progress_there() {
    let plain = || gang(1, 8, json!({}));
    for (spec, pods, remains, waits) in [
        (with_claim(), json!({"running": 1}), "Objects", true),
        (with_claim(), json!({"pending": 1}), "Objects", false),
        (plain(), json!({"running": 1}), "Progress", true),
        (plain(), json!({"running": 1}), "Objects", false),
    ] {
        let mut fixture = start(json!({}), spec);
        report(&mut fixture, pods.clone());
        let work = fixture.status("a").run.clone().unwrap().work;
        suspend(&mut fixture, remains);
        fixture.show("eu", node("n", 0));
        set_suspend(&mut fixture, false);
        assert_eq!(
            cluster(&fixture),
            (!waits).then_some("us"),
            "{pods} {remains}"
        );
        assert_eq!(has_deleted(&fixture), !waits);
        if waits {
            fixture.show("eu", node("n", 8));
            assert_eq!(fixture.status("a").run.as_ref().unwrap().work, work);
            assert_eq!(fixture.actions.last().unwrap().1, JobAction::Resume);
        }
    }
}

#[test]
fn a_requeue_after_a_fault_starts_afresh_unless_that_would_lose_something() {
    for (remains, expected) in [("Objects", "us"), ("Progress", "eu")] {
        let mut fixture = start(json!({}), gang(2, 1, json!({})));
        report(&mut fixture, json!({"pending": 2}));
        fixture.pass(300);
        fixture.report("a", json!({"state": "Stopped", "remains": remains}));
        fixture.pass(2);
        assert_eq!(cluster(&fixture), Some(expected));
    }
}

#[test]
fn pods_that_succeeded_before_a_stop_do_not_count_as_a_start() {
    let mut fixture = start(json!({}), gang(2, 1, json!({})));
    report(&mut fixture, json!({"running": 2, "succeeded": 4}));
    suspend(&mut fixture, "Progress");
    set_suspend(&mut fixture, false);
    for (pods, stage) in [
        (json!({"succeeded": 4}), Starting),
        (
            json!({"succeeded": 4, "running": 1, "pending": 1}),
            Starting,
        ),
        // The last index.
        (json!({"succeeded": 4, "running": 1}), Running),
    ] {
        report(&mut fixture, pods.clone());
        assert_eq!(fixture.stages(["a"]), [stage], "{pods}");
    }
}

#[test]
fn a_suspended_job_ends_or_leaves_by_what_becomes_of_its_work() {
    type Event = fn(&mut PlannerFixture);
    let cases: [(Event, _, _); 3] = [
        (|fixture| fixture.succeeds("a"), Completed, Some("eu")),
        (
            |fixture| fixture.planner.observe_work(&id("a"), None),
            Failed,
            None,
        ),
        (
            |fixture| fixture.edit("a", |job| job.to_move = Some(1)),
            Starting,
            Some("us"),
        ),
    ];
    for (event, stage, expected) in cases {
        let mut fixture = start(json!({}), with_claim());
        report(&mut fixture, json!({"running": 1}));
        suspend(&mut fixture, "Objects");
        assert_eq!(fixture.status("a").depends_on(), Some("eu"));
        event(&mut fixture);
        set_suspend(&mut fixture, false);
        assert_eq!(
            (fixture.status("a").stage, cluster(&fixture)),
            (stage, expected)
        );
    }
}

#[test]
fn an_agent_that_would_delete_claims_is_asked_for_no_stop() {
    let queue = json!({"preemption": "LowerPriority", "quota": {GPU: 8}});
    let mut fixture = start(queue, with_claim());
    fixture.report("a", json!({"state": "Created", "pods": {"pending": 1}}));
    fixture.submit("urgent", gang(1, 8, json!({"priority": 5})));
    fixture.pass(1000);
    assert_eq!(fixture.reason("a"), reason::AGENT_TOO_OLD);
    fixture.runs("a", 1);
    set_suspend(&mut fixture, true);
    assert_eq!(fixture.reason("a"), reason::AGENT_TOO_OLD);
    set_suspend(&mut fixture, false);
    assert_eq!(
        (fixture.actions.len(), fixture.status("a").requeues),
        (1, 0)
    );

    report(&mut fixture, json!({"running": 1}));
    assert_eq!(fixture.reason("a"), reason::PREEMPTED);
}

#[test]
fn a_job_whose_pods_cannot_be_seen_is_unknown_and_is_left_alone() {
    let queue = json!({"preemption": "LowerPriority", "quota": {GPU: 8}});
    let scheduling = json!({"schedulingSpec": {"minAvailable": 2}});
    let mut fixture = start(queue, gang(2, 4, scheduling));
    fixture.runs("a", 2);
    fixture.report("a", json!({"state": "Created", "unobserved": true}));
    fixture.submit("urgent", gang(1, 8, json!({"priority": 5})));
    fixture.pass(100_000);
    let status = fixture.status("a");
    assert_eq!(
        (versions::state(status), status.pods.running),
        ("Unknown", 2)
    );
    assert_eq!(fixture.actions.len(), 1);
}

#[test]
fn each_kind_is_suspended_by_its_own_field_and_resumed_as_it_was() {
    let retention = |when| json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": when}});
    let suspended = || json!({"suspend": true});
    for (api_version, kind, spec, stopped) in [
        ("batch/v1", "Job", json!({}), suspended()),
        (
            "jobset.x-k8s.io/v1alpha2",
            "JobSet",
            json!({"suspend": false}),
            suspended(),
        ),
        (
            "trainer.kubeflow.org/v1alpha1",
            "TrainJob",
            json!({}),
            suspended(),
        ),
        ("ray.io/v1", "RayCluster", json!({}), suspended()),
        (
            "ray.io/v1",
            "RayJob",
            json!({"shutdownAfterJobFinishes": true}),
            suspended(),
        ),
        (
            "kubeflow.org/v2beta1",
            "MPIJob",
            json!({"runPolicy": {}}),
            json!({"runPolicy": suspended()}),
        ),
        (
            "apps/v1",
            "StatefulSet",
            merged(retention("Delete"), json!({"replicas": 3})),
            merged(retention("Retain"), json!({"replicas": 0})),
        ),
    ] {
        let manifest = object(api_version, kind, spec);
        assert_eq!(
            suspension::stop_action(&manifest, true, false),
            StopAction::Suspend,
            "{kind}"
        );
        let patch = suspension::suspend_patch(&manifest, "u");
        assert_eq!(patch["spec"], stopped, "{kind}");
        let by_hand = merged(manifest.clone(), json!({"spec": stopped}));
        assert_eq!(suspension::resume_patch(&manifest, &by_hand), None);

        let live = merged(manifest.clone(), patch);
        assert!(suspension::is_suspended(&manifest, &live), "{kind}");
        let pruned = merged(live.clone(), json!({"spec": null}));
        assert!(!suspension::is_suspended(&manifest, &pruned), "{kind}");
        let resumed = merged(
            live.clone(),
            suspension::resume_patch(&manifest, &live).unwrap(),
        );
        assert_eq!(resumed["spec"], manifest["spec"], "{kind}");
        assert_eq!(suspension::resume_patch(&manifest, &resumed), None);
    }
}

#[test]
fn what_cannot_be_suspended_is_deleted_only_if_it_may_run_pods() {
    use StopAction::*;
    for (api_version, kind, makes_pods, has_succeeded, expected) in [
        ("v1", "PersistentVolumeClaim", true, false, Leave),
        (
            "snapshot.storage.k8s.io/v1",
            "VolumeSnapshot",
            false,
            false,
            Leave,
        ),
        ("v1", "ConfigMap", false, false, Leave),
        ("v1", "Pod", true, false, Delete),
        ("v1", "Pod", true, true, Leave),
        ("ray.io/v1", "RayJob", true, false, Delete),
        ("ray.io/v1", "RayJob", true, true, DeleteFinished),
        (
            "sparkoperator.k8s.io/v1beta2",
            "SparkApplication",
            false,
            false,
            Delete,
        ),
    ] {
        let manifest = object(api_version, kind, json!({}));
        let found = suspension::stop_action(&manifest, makes_pods, has_succeeded);
        assert_eq!(found, expected, "{kind}");
    }
}

#[test]
fn claims_are_found_wherever_a_job_has_them() {
    let mounting = |volume: Value| {
        let volumes = json!({"spec": {"template": {"spec": {"volumes": [volume]}}}});
        merged(job(1, json!({})), volumes)
    };
    for (object, expected) in [
        (claim(), Claims::Owned),
        (
            object("example.com/v1", "Db", json!({"volumeClaimTemplate": {}})),
            Claims::Owned,
        ),
        (
            mounting(json!({"persistentVolumeClaim": {}})),
            Claims::Mounted,
        ),
        (
            mounting(json!({"ephemeral": {"volumeClaimTemplate": {}}})),
            Claims::None,
        ),
    ] {
        let requirements =
            JobRequirements::of(&typed(wrapping(std::slice::from_ref(&object)))).unwrap();
        assert_eq!(requirements.claims(), expected, "{object}");
    }
    let stored_earlier = json!({"needs": {"kinds": [["v1", "PersistentVolumeClaim"]]}});
    assert_eq!(
        typed::<JobRequirements>(stored_earlier).claims(),
        Claims::Owned
    );
}

#[test]
fn a_moved_job_keeps_its_place_until_its_old_objects_are_gone() {
    let mut fixture = PlannerFixture::new(json!({"quota": {GPU: 1}}), &[("eu", 8)]);
    fixture.submit("a", gang(1, 1, json!({})));
    report(&mut fixture, json!({"running": 1}));
    fixture.submit("b", gang(1, 1, json!({})));
    fixture.edit("a", |job| job.to_move = Some(1));
    fixture.report("a", json!({"state": "Stopped", "remains": "Objects"}));
    assert_eq!(fixture.stages(["a", "b"]), [Stopping, Queued]);
    assert!(matches!(
        fixture.actions.last(),
        Some((_, JobAction::Delete { .. }))
    ));
    fixture.planner.observe_work(&id("a"), None);
    fixture.pass(1);
    assert_eq!(fixture.stages(["a", "b"]), [Starting, Queued]);

    fixture.runs("a", 1);
    fixture.edit("a", |job| job.deleting = true);
    assert_eq!(fixture.reason("a"), reason::DELETING);
}
