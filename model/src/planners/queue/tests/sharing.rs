//! Borrowing, fair shares, flavors and priorities.

use super::{
    Stage::*,
    fixture::{PlannerFixture, gang, id, new_job},
    *,
};
use crate::planners::queue::quota::QuotaForest;

fn member(cohort: &str, gpus: u32, more: Value) -> Value {
    merged(
        json!({"cohort": cohort, "parent": cohort, "quota": {GPU: gpus}}),
        more,
    )
}

fn plain(gpus: u32) -> Value {
    member("all", gpus, json!({}))
}

fn cohorts(specs: Value) -> SharingObjects {
    SharingObjects {
        cohorts: typed(specs),
        ..SharingObjects::default()
    }
}

fn fleet(queues: Value, sharing: SharingObjects) -> PlannerFixture {
    PlannerFixture::sharing(queues, sharing, vec![node("n", 1000)])
}

/// Submits `(name, GPUs, priority)` in turn, and returns the jobs that were preempted.
fn run(fixture: &mut PlannerFixture, jobs: &[(&str, u32, i32)]) -> Vec<String> {
    let (mut names, mut stopped) = (Vec::new(), Vec::new());
    for (name, gpus, priority) in jobs {
        fixture.submit(name, gang(1, *gpus, json!({"priority": priority})));
        names.push(name.to_string());
        stopped.extend(fixture.finish_stops(&names));
    }
    stopped
}

fn used(fixture: &PlannerFixture, queue: &str) -> f64 {
    fixture.planner.queue_status(queue).used.get(GPU).as_f64()
}

#[test]
fn what_is_available_follows_the_limits_up_the_tree() {
    let borrowing =
        json!({"a": member("all", 8, json!({"borrowingLimit": {GPU: 3}})), "b": plain(12)});
    let lending = json!({"a": member("all", 10, json!({"lendingLimit": {GPU: 4}})), "b": plain(6)});
    let nested =
        json!({"a": member("x", 5, json!({})), "b": member("x", 5, json!({})), "c": plain(10)});
    let tree =
        json!({"all": {"quota": {GPU: 4}}, "x": {"parent": "all", "borrowingLimit": {GPU: 2}}});
    let flat = json!({});
    for (queues, cohorts, (busy, gpus), asking, expected) in [
        (&borrowing, &flat, ("a", 0), "a", 11),
        (&borrowing, &flat, ("a", 0), "b", 20),
        (&lending, &flat, ("b", 10), "a", 6),
        (&lending, &flat, ("a", 8), "b", 8),
        (&nested, &tree, ("a", 0), "c", 24),
        (&nested, &tree, ("a", 0), "a", 12),
        (&nested, &tree, ("b", 7), "a", 5),
        (&nested, &tree, ("c", 21), "a", 3),
    ] {
        let queues: std::collections::BTreeMap<String, QueueSpec> = typed(queues.clone());
        let mut forest = QuotaForest::new(queues.iter(), &typed(cohorts.clone()));
        let [busy, asking] = [busy, asking].map(|it| forest.queue(it).unwrap());
        forest.add(
            busy,
            &forest.charge(busy, &typed(json!({GPU: gpus})), &[]),
            1,
        );
        assert_eq!(
            forest.view().available(asking, 0),
            expected.into(),
            "{queues:?}"
        );
    }
}

#[test]
fn a_share_is_the_dominant_borrowed_fraction_over_the_weight() {
    for (weight, expected) in [(1, 250), (2, 125), (3, 84), (0, i64::MAX)] {
        let a = json!({"cohort": "all", "weight": weight, "quota": {"cpu": 10, GPU: 2}});
        let b = json!({"cohort": "all", "quota": {"cpu": 30, GPU: 6}});
        let mut fixture = fleet(json!({"a": a, "b": b}), cohorts(json!({})));
        fixture.submit("a/1", wrapping(&[job(1, json!({"cpu": 16, GPU: 4}))]));
        let status = fixture.planner.queue_status("a");
        assert_eq!(
            (status.share, status.borrowed),
            (expected, typed(json!({"cpu": 6, GPU: 2})))
        );
    }
}

#[test]
fn own_quota_is_taken_back_from_the_fewest_borrowers_whatever_their_priority() {
    for (reclaim, expected) in [
        ("Any", &["b/2"][..]),
        ("LowerPriority", &[]),
        ("Never", &[]),
    ] {
        let queues = json!({"a": member("all", 6, json!({"reclaim": reclaim})), "b": plain(6)});
        let mut fixture = fleet(queues, cohorts(json!({})));
        let stopped = run(
            &mut fixture,
            &[("b/1", 2, 0), ("b/2", 5, 1), ("b/3", 5, 2), ("a/1", 5, 0)],
        );
        assert_eq!(stopped, expected);
        assert_eq!(fixture.status("a/1").stage == Starting, reclaim == "Any");
    }
}

#[test]
fn a_job_that_has_ended_and_left_pods_running_returns_borrowed_quota_first() {
    let mut fixture = fleet(json!({"a": plain(4), "b": plain(4)}), cohorts(json!({})));
    run(&mut fixture, &[("b/ended", 4, 9), ("b/runs", 4, 0)]);
    fixture.report(
        "b/ended",
        json!({"state": "Succeeded", "pods": {"running": 1}}),
    );
    run(&mut fixture, &[("a/1", 4, 0)]);
    assert!(
        matches!(fixture.actions.last(), Some((name, JobAction::Delete { .. })) if name == "ended")
    );
    fixture.edit("b/ended", |job| job.work = None);
    assert_eq!(
        fixture.stages(["b/ended", "b/runs", "a/1"]),
        [Completed, Starting, Starting]
    );
}

#[test]
fn priority_buys_no_more_than_a_fair_share() {
    let mut fixture = fleet(
        json!({"a": plain(4), "b": plain(4), "c": plain(4)}),
        cohorts(json!({})),
    );
    let stopped = run(
        &mut fixture,
        &[
            ("b/1", 4, 10),
            ("b/2", 4, 20),
            ("b/3", 4, 60),
            ("a/1", 8, 100),
        ],
    );
    assert!(stopped.is_empty() && fixture.status("a/1").stage == Queued);
}

#[test]
fn the_queue_whose_share_will_be_lowest_goes_first() {
    let queue = |weight: u32| member("all", 0, json!({"weight": weight, "reclaim": "Never"}));
    let mut fixture = fleet(
        json!({"a": queue(3), "b": queue(1)}),
        cohorts(json!({"all": {"quota": {GPU: 16}}})),
    );
    run(
        &mut fixture,
        &[
            ("a/1", 9, 0),
            ("b/1", 2, 0),
            ("b/filler", 5, 0),
            ("b/2", 3, 9),
            ("a/2", 3, 0),
        ],
    );
    fixture.succeeds("b/filler");
    assert_eq!(fixture.stages(["a/2", "b/2"]), [Starting, Queued]);
}

#[test]
fn borrowers_settle_at_equal_shares() {
    let pool = |gpus: u32| {
        fleet(
            json!({"a": plain(0), "b": plain(0)}),
            cohorts(json!({"all": {"quota": {GPU: gpus}}})),
        )
    };
    let mut fixture = pool(12);
    let names = [
        "b/1", "b/2", "b/3", "b/4", "b/5", "b/6", "a/1", "a/2", "a/3", "a/4",
    ];
    assert_eq!(
        run(&mut fixture, &names.map(|it| (it, 2, 0))),
        ["b/6", "b/5", "b/4"]
    );
    assert_eq!([used(&fixture, "a"), used(&fixture, "b")], [6.0, 6.0]);

    let mut fixture = pool(10);
    assert_eq!(run(&mut fixture, &[("b/1", 10, 0), ("a/1", 4, 0)]), ["b/1"]);
    assert_eq!(fixture.stages(["a/1", "b/1"]), [Starting, Queued]);
}

#[test]
fn quota_that_a_preemption_frees_is_kept_for_its_job() {
    let mut fixture = fleet(
        json!({"a": plain(4), "b": plain(0), "c": plain(0)}),
        cohorts(json!({})),
    );
    run(&mut fixture, &[("b/1", 2, 0), ("b/2", 2, 0)]);
    fixture.submit("a/1", gang(1, 4, json!({})));
    fixture.submit("c/1", gang(1, 1, json!({})));
    fixture.stops("b/1");
    assert_eq!(
        fixture.stages(["a/1", "b/1", "b/2", "c/1"]),
        [Queued, Queued, Stopping, Queued]
    );
    fixture.stops("b/2");
    assert_eq!(
        fixture.stages(["a/1", "b/1", "c/1"]),
        [Starting, Queued, Queued]
    );
}

#[test]
fn a_member_that_lists_no_quota_only_borrows() {
    let mut fixture = fleet(
        json!({"a": plain(4), "b": {"cohort": "all"}}),
        cohorts(json!({})),
    );
    run(&mut fixture, &[("b/1", 4, 0), ("b/2", 1, 0)]);
    assert_eq!(fixture.stages(["b/1", "b/2"]), [Starting, Queued]);
}

#[test]
fn a_job_gets_the_first_flavor_that_fits_and_that_its_selector_allows() {
    let flavor = |name: &str| json!({"name": name, "quota": {GPU: 4}});
    let queues = json!({"a": {"cohort": "all", "flavors": [flavor("x"), flavor("y")]}, "b": {"cohort": "all", "flavors": [flavor("x")]}});
    let flavors =
        typed(json!({"x": {"nodeLabels": {"gpu": "x"}}, "y": {"nodeLabels": {"gpu": "y"}}}));
    let nodes = ["x", "y"].map(|name| Node {
        labels: typed(json!({"gpu": name})),
        ..node(name, 100)
    });
    let mut fixture = PlannerFixture::sharing(
        queues,
        SharingObjects {
            flavors,
            ..cohorts(json!({}))
        },
        nodes.into(),
    );
    let selecting = merged(
        job(1, json!({GPU: 1})),
        json!({"spec": {"template": {"spec": {"nodeSelector": {"gpu": "y"}}}}}),
    );
    fixture.submit("a/picky", wrapping(&[selecting]));
    run(
        &mut fixture,
        &[
            ("a/1", 4, 0),
            ("a/2", 2, 0),
            ("a/3", 3, 0),
            ("a/large", 10, 0),
        ],
    );
    let flavor_of = |name| {
        fixture
            .status(name)
            .run
            .as_ref()
            .map(|run| run.flavors[0].name.as_str())
    };
    assert_eq!(
        ["a/picky", "a/1", "a/2", "a/3", "a/large"].map(flavor_of),
        [Some("y"), Some("x"), Some("x"), Some("y"), None]
    );
    assert!(
        fixture
            .status("a/large")
            .cause
            .message
            .contains("more than the 8")
    );
    assert_eq!(
        fixture.planner.queue_status("a").flavors,
        typed(json!({"x": {GPU: 6}, "y": {GPU: 4}}))
    );

    let run = fixture.status("a/3").run.as_ref().unwrap();
    let work = render::work(
        &Default::default(),
        &typed(gang(1, 3, json!({}))),
        &Policy::default(),
        &QueueSpec::default(),
        run,
    );
    let pod = &work.unwrap().workload.manifests[0].parse()["spec"]["template"]["spec"];
    assert_eq!(
        (&pod["nodeSelector"], &pod["schedulingGates"]),
        (&json!({"gpu": "y"}), &json!([{"name": SCHEDULING_GATE}]))
    );
}

fn submit_as(fixture: &mut PlannerFixture, name: &str, spec: Value, change: impl FnOnce(&mut Job)) {
    let mut job = new_job(name, spec, fixture.now);
    change(&mut job);
    fixture.planner.observe(&id(name), Some(job));
    fixture.pass(1);
}

#[test]
fn a_colleagues_job_does_not_wait_behind_a_sweep_unless_the_queue_is_strict() {
    for (order, next) in [("BestEffort", "colleague"), ("Strict", "sweep-1")] {
        let mut fixture =
            PlannerFixture::new(json!({"quota": {GPU: 1}, "order": order}), &[("eu", 8)]);
        for (name, user) in [
            ("sweep-0", "ann"),
            ("sweep-1", "ann"),
            ("sweep-2", "ann"),
            ("colleague", "bo"),
        ] {
            submit_as(&mut fixture, name, gang(1, 1, json!({})), |job| {
                job.status.user = user.into()
            });
        }
        fixture.succeeds("sweep-0");
        assert_eq!(fixture.status(next).stage, Starting);
        let held = fixture.status("sweep-0").last_reservation.as_ref().unwrap();
        assert_eq!(
            (
                held.resources.get(GPU),
                held.from.duration_until(held.until).as_secs()
            ),
            (1.into(), 3)
        );
    }
}

#[test]
fn a_priority_is_capped_unless_it_or_its_class_was_granted() {
    let sharing = SharingObjects {
        priority_classes: typed(json!({"high": 500, "top": 900})),
        ..cohorts(json!({}))
    };
    let mut fixture = fleet(json!({"a": {"priorityClasses": ["high"]}}), sharing);
    for (own, class, granted, expected) in [
        (i32::MAX, "", i32::MIN, 100),
        (i32::MAX, "", 700, 700),
        (-5, "", i32::MIN, -5),
        (0, "high", i32::MIN, 500),
        (0, "top", i32::MIN, 100),
        (0, "missing", i32::MIN, 0),
    ] {
        submit_as(
            &mut fixture,
            "a/job",
            gang(1, 1, json!({"priority": own})),
            |job| {
                job.granted_priority = granted;
                job.labels = typed(json!({PRIORITY_CLASS_LABELS[1]: class}));
            },
        );
        assert_eq!(
            fixture.planner.job(&id("a/job")).unwrap().priority(),
            expected,
            "{own} {class}"
        );
    }
}

#[test]
fn priority_does_not_jump_another_queue_for_a_node() {
    let mut fixture = PlannerFixture::new(json!({}), &[("eu", 1)]);
    run(
        &mut fixture,
        &[("first", 1, 0), ("other/older", 1, 0), ("urgent", 1, 100)],
    );
    fixture.succeeds("first");
    assert_eq!(
        fixture.stages(["other/older", "urgent"]),
        [Starting, Queued]
    );
}
