//! The gate as it is when nobody has written a soak, a deadline or a grace period.

use serde_json::{Value, json};

use super::{super::timing::Timing, world::*};

fn workload(api_version: &str, kind: &str, container: Value) -> Value {
    json!({
        "apiVersion": api_version, "kind": kind, "metadata": {"name": "web", "namespace": "shop"},
        "spec": {"template": {"spec": {"containers": [container]}}},
    })
}

fn deployment(image: &str) -> Value {
    workload("apps/v1", "Deployment", json!({"image": image}))
}

fn release(world: &mut World, manifest: Value) {
    world.spec.manifest_work_template = typed(json!({"workload": {"manifests": [manifest]}}));
}

/// A Deployment's first revision is complete, and its second is about to start.
fn releasing(names: &str, strategy: Value) -> World {
    let mut world = World::new(names, strategy);
    release(&mut world, deployment("1"));
    world.settle();
    release(&mut world, deployment("2"));
    world
}

#[test]
fn timing_comes_from_the_manifests() {
    let probed = |probe: Value| workload("apps/v1", "DaemonSet", json!({"livenessProbe": probe}));
    let with = |mut object: Value, path: [&str; 2], value: Value| {
        object[path[0]][path[1]] = value;
        object
    };
    let annotations = ["metadata", "annotations"];
    let job = || workload("batch/v1", "Job", json!({}));
    for (manifest, soak, deadline) in [
        (template("1")["workload"]["manifests"][0].take(), 0, 600),
        (deployment("1"), 60, 600),
        (
            workload("argoproj.io/v1alpha1", "Rollout", json!({})),
            60,
            600,
        ),
        (job(), 0, 600),
        (workload("batch/v1", "CronJob", json!({})), 60, 600),
        (
            with(
                deployment("1"),
                annotations,
                json!({"helm.sh/hook": "test"}),
            ),
            0,
            600,
        ),
        (probed(json!({"periodSeconds": 1})), 60, 600),
        // Three failures 10 s apart, a timeout, 30 s to stop, and 5 s to be reported.
        (probed(json!({})), 66, 600),
        (
            probed(json!({"initialDelaySeconds": 120, "terminationGracePeriodSeconds": 1})),
            157,
            600,
        ),
        (probed(json!({"periodSeconds": i64::MAX})), u32::MAX, 600),
        (
            with(
                deployment("1"),
                ["spec", "progressDeadlineSeconds"],
                json!(30),
            ),
            60,
            600,
        ),
        (
            with(
                deployment("1"),
                ["spec", "progressDeadlineSeconds"],
                json!(1800),
            ),
            60,
            1800,
        ),
        (
            with(job(), ["spec", "activeDeadlineSeconds"], json!(7200)),
            0,
            7200,
        ),
        (
            with(
                job(),
                annotations,
                json!({"roadstead.dev/progress-deadline-seconds": "900"}),
            ),
            0,
            900,
        ),
    ] {
        let timing = Timing::of(&[manifest.clone().into()]);
        assert_eq!(
            (timing.soak.0, timing.progress_deadline().0),
            (soak, deadline),
            "{manifest}"
        );
    }
}

#[test]
fn pods_soak_only_where_the_gate_has_a_consequence() {
    let canaries = json!([{"groupName": "canary"}]);
    let one_by_one = || progressive(json!({"maxConcurrency": 1}));
    let written =
        |soak| progressive(json!({"minSuccessTime": soak, "mandatoryDecisionGroups": canaries}));
    // How many seconds a rollout takes in which every work is healthy at once.
    for (names, strategy, automatic, has_pods, expected) in [
        ("abc", json!({}), false, true, 0),
        ("abc", json!({}), true, true, 61),
        ("a", one_by_one(), false, true, 0),
        ("abc", one_by_one(), false, true, 61),
        ("A", canary_first(), false, true, 0),
        ("Abc", canary_first(), false, true, 61),
        ("ABc", canary_first(), false, true, 122),
        ("Abcde", canary_first(), true, true, 122),
        ("Abc", canary_first(), true, false, 0),
        ("Abc", written("0s"), true, true, 0),
        ("Abc", written("5s"), true, true, 12),
    ] {
        let mut world = World::new(names, strategy.clone());
        if automatic {
            world.roll_back_automatically();
        }
        if has_pods {
            release(&mut world, deployment("1"));
        }
        let start = world.now;
        world.settle();
        assert_eq!(
            (
                world.rollout().last_good_revision,
                world.now.duration_since(start).as_secs()
            ),
            (Some(1), expected),
            "{names} {strategy} {automatic} {has_pods}"
        );
        world.join("z");
        world.step();
        world.succeed("z");
        if expected != 12 {
            assert_eq!(
                world.idle(),
                Phase::Complete,
                "the last good revision does not soak"
            );
        }
    }
}

#[test]
fn an_override_lengthens_the_soak_of_its_clusters() {
    let mut world = releasing("Ab", canary_first());
    let probe = json!({"op": "add", "path": "/spec/template/spec/containers/0/livenessProbe", "value": {"initialDelaySeconds": 100}});
    world.spec.roadstead.overrides = typed(json!([{"patches": [{"json": [probe]}]}]));
    world.step();
    world.succeed("a");
    assert_eq!(world.step_after(166), "");
    assert_eq!(world.step_after(1), "b2");
}

#[test]
fn a_restart_begins_the_soak_again_and_fails_nothing_even_past_the_deadline() {
    let mut world = releasing("Ab", canary_first());
    world.step();
    world.pass(590);
    world.succeed("a");
    assert_eq!(world.idle(), Phase::Progressing);
    assert!(world.rollout().message.ends_with("soaking on a"));
    world.pass(50);
    world.restart();
    for (reason, seconds) in [("ContainerRestarted", 10), ("PodsNotAvailable", 45)] {
        world.report("a", Progressing, reason);
        assert_eq!(world.idle(), Phase::Progressing);
        world.pass(seconds);
    }
    world.succeed("a");
    assert_eq!(world.step_after(60), "");
    assert_eq!(world.step_after(1), "b2");
}

#[test]
fn a_release_that_keeps_relapsing_fails() {
    let mut world = releasing("Ab", canary_first());
    let start = world.now;
    world.step();
    while world.rollout().failure.is_none() {
        assert!(world.now.duration_since(start).as_secs() < 850);
        world.succeed("a");
        assert_eq!(world.step_after(15), "");
        world.report("a", Progressing, "PodsNotAvailable");
        assert_eq!(world.step_after(10), "");
    }
    assert!(world.now.duration_since(start).as_secs() >= 780);
}

#[test]
fn a_release_that_crashes_after_the_last_stage_is_still_rolled_back() {
    let mut world = releasing("ab", json!({}));
    world.roll_back_automatically();
    world.step();
    world.succeed("ab");
    assert_eq!(world.idle(), Phase::Progressing);
    world.pass(50);
    world.report("b", Degraded, "CrashLoopBackOff");
    assert_eq!(world.step_after(6), "a1 b1");
}

#[test]
fn a_cluster_that_is_lost_during_the_final_soak_verifies_nothing() {
    let mut world = releasing("a", json!({}));
    world.roll_back_automatically();
    world.step();
    world.succeed("a");
    world.step();
    world.set_reachable("a", false);
    world.step_after(100);
    assert_eq!(world.rollout().last_good_revision, Some(1));
}

/// The seconds until the rollout fails, if it does within an hour.
fn time_to_failure(world: &mut World) -> Option<i64> {
    (0..3600).find(|second| {
        world.pass(i64::from(*second > 0));
        world.idle() == Phase::Failed
    })
}

#[test]
fn each_cause_has_its_time_to_recover() {
    for (state, reason, grace, deadline, expected) in [
        (Degraded, "ProgressDeadlineExceeded", None, None, Some(0)),
        (
            Degraded,
            "ProgressDeadlineExceeded",
            Some(90),
            None,
            Some(0),
        ),
        (Degraded, "CrashLoopBackOff", None, None, Some(6)),
        (Degraded, "ImagePullBackOff", None, None, Some(46)),
        (Degraded, "CreateContainerConfigError", None, None, Some(46)),
        (Degraded, "ImagePullBackOff", Some(1), None, Some(2)),
        (Degraded, "Unschedulable", None, None, Some(601)),
        (Progressing, "RollingOut", None, None, Some(601)),
        (Progressing, "RollingOut", None, Some("None"), None),
    ] {
        let mut world = releasing("a", progressive(json!({"progressDeadline": deadline})));
        world.spec.roadstead.degraded_grace_period = grace.map(Period);
        world.step();
        world.report("a", state, reason);
        assert_eq!(time_to_failure(&mut world), expected, "{reason} {grace:?}");
    }
}

#[test]
fn a_fix_for_an_overdue_workload_gets_its_whole_deadline() {
    let mut world = releasing("a", json!({}));
    world.step();
    world.report("a", Degraded, "ProgressDeadlineExceeded");
    assert_eq!(world.idle(), Phase::Failed);
    let mut fix = deployment("3");
    fix["spec"]["progressDeadlineSeconds"] = 120.into();
    release(&mut world, fix);
    assert_eq!(world.step(), "a3");
    world.report("a", Degraded, "ProgressDeadlineExceeded");
    assert_eq!(time_to_failure(&mut world), Some(121));
}

#[test]
fn progress_is_expected_within_the_deadline_and_the_soak() {
    let mut world = releasing("Abc", canary_first());
    let time_left = |world: &mut World| {
        world.step();
        let expected = world.rollout().progress_expected_by;
        expected.map(|time| time.duration_since(world.now).as_secs())
    };
    assert_eq!(time_left(&mut world), Some(661));
    world.unsynced.insert("a".into());
    world.pass(700);
    assert_eq!(time_left(&mut world), Some(-39));
    world.unsynced.clear();
    world.succeed("a");
    world.pass(61);
    assert_eq!(time_left(&mut world), Some(661));
    world.spec.roadstead.paused = true;
    assert_eq!(time_left(&mut world), None);
}
