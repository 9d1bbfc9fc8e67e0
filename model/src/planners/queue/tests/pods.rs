//! What really runs: counting it, and holding it at the scheduling gate.

use super::{
    Stage::*,
    fixture::{PlannerFixture, gang},
    *,
};
use crate::planners::queue::release::{self, JobPod, Release};

fn object(version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": "job"}, "spec": spec})
}

#[test]
fn autoscalers_count_at_their_maximum_and_only_the_pods_that_are_made_are_awaited() {
    let gpu = template(json!({GPU: 1}));
    let ray = |scales: bool, group: Value| {
        let group = merged(json!({"groupName": "g", "template": gpu}), group);
        vec![object(
            "ray.io/v1",
            "RayCluster",
            json!({"enableInTreeAutoscaling": scales, "workerGroupSpecs": [group]}),
        )]
    };
    let elastic = json!({"elasticPolicy": {"minReplicas": 1, "maxReplicas": 5}, "pytorchReplicaSpecs": {"Worker": {"replicas": 2, "template": gpu}}});
    let target = json!({"scaleTargetRef": {"kind": "Deployment", "name": "job"}, "maxReplicas": 7});
    let scaled = vec![
        object("apps/v1", "Deployment", json!({"template": gpu})),
        object("autoscaling/v2", "HorizontalPodAutoscaler", target),
    ];
    let trainer = json!({"trainer": {"numNodes": 4, "resourcesPerNode": {"limits": {GPU: 4}}}});
    for (objects, gpus, awaited) in [
        (ray(false, json!({"replicas": 6, "maxReplicas": 3})), 3, 3),
        (ray(false, json!({"replicas": 2, "suspend": true})), 0, 0),
        (
            ray(
                true,
                json!({"replicas": 1, "minReplicas": 1, "maxReplicas": 4, "numOfHosts": 2}),
            ),
            8,
            2,
        ),
        (
            ray(true, json!({"replicas": 1, "maxReplicas": i32::MAX})),
            1,
            0,
        ),
        (vec![object("kubeflow.org/v1", "PyTorchJob", elastic)], 5, 1),
        (scaled, 7, 1),
        (
            vec![object("trainer.kubeflow.org/v1alpha1", "TrainJob", trainer)],
            16,
            0,
        ),
    ] {
        let needs = needs_of(wrapping(&objects));
        assert_eq!(
            (needs.total().get(GPU), needs.awaited),
            (gpus.into(), awaited),
            "{objects:?}"
        );
    }
    let set = json!({"path": "template.spec.workerGroupSpecs[0].template", "replicas": 2});
    let component = json!({"template": ray(false, json!({"replicas": 2, "numOfHosts": 4}))[0], "podSets": [set]});
    assert_eq!(needs_of(json!({"components": [component]})).awaited, 8);
}

#[test]
fn a_kind_whose_pods_cannot_be_counted_waits_where_there_is_a_quota() {
    let mut fixture = PlannerFixture::new(json!({"quota": {GPU: 1}}), &[("eu", 8)]);
    let item = json!({"generictemplate": object("sparkoperator.k8s.io/v1", "SparkApplication", json!({}))});
    let declared = merged(
        item.clone(),
        json!({"custompodresources": [{"replicas": 0}]}),
    );
    for (name, item, is_refused) in [
        ("a", &item, true),
        ("b", &declared, false),
        ("other/c", &item, false),
    ] {
        fixture.submit(name, json!({"resources": {"GenericItems": [item]}}));
        assert_eq!(
            fixture.reason(name) == reason::UNCOUNTED,
            is_refused,
            "{name}"
        );
    }
}

#[test]
fn a_reservation_grows_with_the_pods_or_the_job_waits_with_what_they_request() {
    let mut fixture = PlannerFixture::new(json!({"quota": {GPU: 8}}), &[("eu", 99)]);
    let asking = |gpus: u32| json!({"state": "Created", "pods": {"pending": 2}, "demand": {GPU: gpus, "cpu": 9}});
    for name in ["a", "b"] {
        fixture.submit(name, gang(2, 0, json!({})));
        fixture.report(name, asking(6));
    }
    assert_eq!(fixture.stages(["a", "b"]), [Starting, Stopping]);
    assert_eq!(
        fixture.planner.queue_status("team").used,
        typed(json!({GPU: 6, "pods": 4}))
    );
    assert!(
        fixture
            .actions
            .contains(&("a".into(), JobAction::RaiseLimit))
    );
    fixture.stops("b");
    fixture.pass(1);
    assert_eq!(
        (fixture.status("b").stage, fixture.reason("b")),
        (Queued, reason::QUOTA)
    );
    fixture.succeeds("a");
    assert_eq!(
        fixture.status("b").run.as_ref().unwrap().gate_limit,
        Some(typed(json!({GPU: 6})))
    );

    // A job that runs is not stopped for the pods that an autoscaler adds.
    fixture.runs("b", 2);
    fixture.submit("c", gang(1, 2, json!({})));
    fixture.report(
        "b",
        json!({"state": "Created", "pods": {"running": 2, "pending": 1}, "demand": {GPU: 8}}),
    );
    assert_eq!(
        (
            fixture.status("b").stage,
            fixture.planner.queue_status("team").used.get(GPU)
        ),
        (Running, 8.into())
    );
    fixture.succeeds("c");
    assert_eq!(
        fixture.status("b").quota_reservation().unwrap().get(GPU),
        8.into()
    );
}

#[test]
fn a_gang_that_has_lost_a_node_is_queued_again_at_its_deadline() {
    let mut fixture = PlannerFixture::new(json!({}), &[("eu", 8)]);
    fixture.submit("a", gang(2, 1, json!({})));
    fixture.runs("a", 2);
    fixture.report("a", json!({"state": "Created", "pods": {"running": 1, "pending": 1}, "troubled": true, "cause": {"reason": "Unschedulable"}}));
    fixture.pass(299);
    assert_eq!(fixture.status("a").stage, Running);
    fixture.pass(1);
    assert_eq!(
        (fixture.status("a").stage, fixture.reason("a")),
        (Stopping, reason::START_DEADLINE)
    );
}

#[test]
fn an_idle_cluster_is_waited_for_briefly() {
    for (reports, expected) in [(true, "us"), (false, "eu")] {
        let mut fixture = PlannerFixture::new(json!({}), &[("eu", 8), ("us", 8)]);
        fixture.submit("busy", gang(1, 1, json!({})));
        fixture.planner.observe_capacity("us", None);
        fixture.submit("a", gang(1, 1, json!({})));
        assert_eq!(fixture.status("a").stage, Queued);
        match reports {
            true => fixture.show("us", node("n", 8)),
            false => fixture.pass(1),
        }
        assert_eq!(fixture.status("a").run.as_ref().unwrap().cluster, expected);
    }
}

#[test]
fn a_job_that_has_ended_runs_again_once_for_each_request() {
    let mut fixture = PlannerFixture::new(json!({}), &[("eu", 8)]);
    fixture.submit("a", gang(1, 1, json!({})));
    fixture.succeeds("a");
    fixture.edit("a", |job| job.wanted_reruns = 1);
    assert_eq!(fixture.status("a").stage, Completed);
    fixture.edit("a", |job| job.work = None);
    assert_eq!(
        (fixture.status("a").stage, fixture.status("a").attempts),
        (Starting, 2)
    );
    fixture.succeeds("a");
    fixture.edit("a", |job| job.work = None);
    assert_eq!(fixture.status("a").stage, Completed);
}

#[test]
fn an_init_container_at_work_has_started_and_one_that_crashes_has_not() {
    let running = json!({"restartCount": 0, "state": {"running": {}}});
    for (containers, initialized, expected) in [
        (json!([running]), "False", 1),
        (json!([running]), "True", 0),
        (
            json!([{"restartCount": 3, "state": {"running": {}}}]),
            "False",
            0,
        ),
        (
            json!([running, {"state": {"waiting": {"reason": "ImagePullBackOff"}}}]),
            "False",
            0,
        ),
    ] {
        let status = json!({"phase": "Pending", "initContainerStatuses": containers, "conditions": [{"type": "Initialized", "status": initialized}]});
        assert_eq!(
            PodCounts::of([&json!({"status": status})]).running,
            expected,
            "{containers}"
        );
    }
}

#[test]
fn pods_leave_the_gate_together_and_within_the_limit() {
    let pod = template(json!({}));
    let gate = PodGate {
        gang: 2,
        limit: typed(json!({GPU: 3})),
    };
    let over = Some(typed::<Resources>(json!({GPU: 4})));
    for (pods, has_started, gang, singles, demand) in [
        ("g", false, vec![], vec![], None),
        ("gg", false, vec![0, 1], vec![], None),
        ("gggg", false, vec![], vec![], over.clone()),
        ("rg", true, vec![], vec![1], None),
        ("rrgg", true, vec![], vec![2], over),
    ] {
        let pods = pods.chars().map(|it| JobPod {
            object: &pod,
            is_gated: it == 'g',
            demand: typed(json!({GPU: 1})),
        });
        assert_eq!(
            release::decide(&gate, &Vec::from_iter(pods), has_started),
            Release {
                gang,
                singles,
                demand
            }
        );
    }
}

#[test]
fn a_gang_gets_one_domain_and_pods_that_differ_get_nodes() {
    let nodes = [("a", "r1", 4), ("b", "r2", 4), ("c", "r2", 2)];
    let cluster = capacity(nodes.map(|(name, rack, gpus)| Node {
        labels: typed(json!({"rack": rack})),
        ..node(name, gpus)
    }));
    let racks = |annotation: &str, pods: usize| {
        let pod = merged(
            template(json!({GPU: 2})),
            json!({"metadata": {"annotations": {format!("kueue.x-k8s.io/podset-{annotation}-topology"): "rack"}}}),
        );
        let places = release::place(&vec![&pod; pods], &cluster).ok()?;
        assert!(
            places
                .iter()
                .all(|it| *it == places[0] && it.node.is_none())
        );
        Some(places[0].node_labels.get("rack").cloned())
    };
    assert_eq!(
        [racks("required", 3), racks("preferred", 3)],
        [0; 2].map(|_| Some(Some("r2".into())))
    );
    assert_eq!(
        [
            racks("required", 4),
            racks("preferred", 4),
            racks("preferred", 6)
        ],
        [None, Some(None), None]
    );

    let [large, small] = [4, 2].map(|gpus| template(json!({GPU: gpus})));
    let places = release::place(&[&small, &large, &large], &cluster).unwrap();
    assert_eq!(places[0].node.as_deref(), Some("c"));
}

#[test]
fn kueues_fields_are_honoured_or_earn_a_warning() {
    let annotations = json!({"kueue.x-k8s.io/podset-required-topology": "rack", "kueue.x-k8s.io/podset-slice-size": "2"});
    let written = merged(
        job(1, json!({GPU: 1})),
        json!({
            "metadata": {"labels": {KUEUE_LABEL: "gpus"}},
            "spec": {"suspend": true, "managedBy": "kueue.x-k8s.io/multikueue", "template": {"metadata": {"annotations": annotations}}},
        }),
    );
    let labels = json!({KUEUE_LABEL: "gpus", "kueue.x-k8s.io/max-exec-time-seconds": "9"});
    let (meta, spec) = (
        typed(json!({"name": "a", "namespace": "team", "uid": "u", "labels": labels})),
        typed(wrapping(&[written])),
    );
    let warnings = validate(&meta, &spec).warnings;
    assert!(
        matches!(&warnings[..], [one, two] if one.contains("max-exec-time") && two.contains("slice-size")),
        "{warnings:?}"
    );
    let work = render::work(
        &meta,
        &spec,
        &Policy::default(),
        &QueueSpec::default(),
        &Run::default(),
    )
    .unwrap();
    let sent = work.workload.manifests[0].parse();
    assert_eq!(
        (
            &sent["metadata"]["labels"],
            &sent["spec"]["suspend"],
            sent["spec"].get("managedBy")
        ),
        (&json!({}), &json!(false), None)
    );
    assert_eq!(
        sent["spec"]["template"]["spec"]["tolerations"][0]["key"],
        GPU
    );
}
