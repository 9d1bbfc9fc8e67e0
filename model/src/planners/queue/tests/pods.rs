//! What really runs: counting it, and holding it at the scheduling gate.

use super::{
    Stage::*,
    fixture::{PlannerFixture, gang},
    *,
};
use crate::planners::queue::release::{self, Destination, JobPod, Release};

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

fn in_rack(set: &str, gpus: u32) -> Value {
    let annotations =
        json!({"kueue.x-k8s.io/podset-required-topology": "rack", "roadstead.dev/pod-set": set});
    merged(
        template(json!({GPU: gpus})),
        json!({"metadata": {"annotations": annotations}}),
    )
}

#[test]
fn pods_leave_the_gate_together_and_within_the_limit() {
    let (plain, racked) = (template(json!({})), in_rack("0.0/2", 1));
    let gate = PodGate {
        gang: 2,
        limit: typed(json!({GPU: 3})),
        flavors: Vec::new(),
    };
    let over = Some(typed::<Resources>(json!({GPU: 4})));
    // Gated, released or terminating. A capital requires a topology.
    for (letters, has_started, gang, singles, demand) in [
        ("g", false, vec![], vec![], None),
        ("gg", false, vec![0, 1], vec![], None),
        ("ggtt", false, vec![], vec![], None),
        ("gggg", false, vec![], vec![], over.clone()),
        ("rg", true, vec![], vec![1], None),
        ("rggt", true, vec![], vec![1], None),
        ("rrggggg", true, vec![], vec![2], over),
        ("rGG", true, vec![1, 2], vec![], None),
        ("RG", true, vec![], vec![1], None),
    ] {
        let pods = letters.chars().filter(|it| *it != 't').map(|it| JobPod {
            object: if it.is_uppercase() { &racked } else { &plain },
            is_gated: "gG".contains(it),
            demand: typed(json!({GPU: 1})),
        });
        let terminating = typed(json!({GPU: letters.matches('t').count()}));
        assert_eq!(
            release::decide(&gate, &Vec::from_iter(pods), &terminating, has_started),
            Release {
                gang,
                singles,
                demand
            },
            "{letters}"
        );
    }
}

#[test]
fn each_pod_set_gets_a_domain_with_room_for_all_its_pods() {
    let cluster = capacity([("a", 2), ("b", 1), ("c", 2)].map(|(name, gpus)| Node {
        labels: typed(json!({"rack": name})),
        ..node(name, gpus)
    }));
    let unlabelled = release::place(&[&in_rack("", 1)], &capacity([node("a", 1)]));
    assert!(unlabelled.unwrap_err().contains("the topology label rack"));
    let [one, other] = ["0.0/2", "0.1/2"].map(|set| in_rack(set, 1));
    for pods in [&[&one, &other][..], &[&one, &other, &one, &other]] {
        let places = release::place(pods, &cluster).unwrap();
        let mut racks = Vec::from_iter(places[..2].iter().map(|it| &it.node_labels["rack"]));
        racks.sort();
        assert_eq!(racks, ["a", "c"]);
        let released = places[1].apply_to(&other);
        let beside = |pod| release::destination_beside(pod, &[&released]).map(|it| it.node_labels);
        assert_eq!(
            [&one, &other].map(beside),
            [None, Some(places[1].node_labels.clone())]
        );
    }
}

/// The work of a job that has a quota, and the flavor `h100`.
fn rendered(object: Value, queue: Value) -> (Value, JobRun) {
    let flavor = json!({"name": "h100", "resources": [GPU], "nodeLabels": {"gpu": "h100"}, "tolerations": [{"key": "h100"}]});
    let run = typed(json!({"gateLimit": {GPU: 8}, "flavors": [flavor]}));
    let policy = Policy {
        force_deletion_after: 86_400,
        ..Policy::default()
    };
    let spec = typed(wrapping(&[object]));
    let work = render::work(&Default::default(), &spec, &policy, &typed(queue), &run).unwrap();
    (
        work.workload.manifests[0].parse(),
        work.roadstead.job.unwrap(),
    )
}

#[test]
fn no_pod_gets_past_its_gate_or_its_flavor() {
    let pinned = json!({"spec": {"template": {"spec": {"nodeName": "n1"}}}});
    let (sent, run) = rendered(merged(job(1, json!({})), pinned), json!({}));
    let pod = &sent["spec"]["template"];
    assert!(release::is_gated(pod) && pod["spec"]["nodeName"].is_null());
    let constraints = Constraints::of(pod).unwrap();
    let labels = || typed(json!({"gpu": "h100"}));
    let allows = |name| {
        constraints.allow(&Node {
            labels: labels(),
            ..node(name, 1)
        })
    };
    assert_eq!(["n1", "n2"].map(allows), [true, false]);

    let flavors = run.gate.unwrap().flavors;
    let patch = |demand| {
        release::patch(
            &template(json!({})),
            &Destination::of_flavors(&flavors, &typed(demand)),
        )["spec"]
            .take()
    };
    assert_eq!(patch(json!({"cpu": 1})), json!({"schedulingGates": []}));
    let on_flavor = json!({"nodeSelector": {"gpu": "h100"}, "tolerations": [{"key": "h100"}]});
    assert_eq!(
        patch(json!({GPU: 1})),
        merged(on_flavor.clone(), json!({"schedulingGates": []}))
    );

    let (sent, _) = rendered(
        object("trainer.kubeflow.org/v1alpha1", "TrainJob", json!({})),
        json!({}),
    );
    let patched = &sent["spec"]["runtimePatches"][0]["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
        [0];
    assert_eq!(patched["template"]["spec"]["template"]["spec"], on_flavor);
}

#[test]
fn a_job_that_may_borrow_has_ten_minutes_to_stop() {
    let limit = |queue| {
        rendered(job(1, json!({})), queue)
            .1
            .force_deletion_after_seconds
    };
    assert_eq!(
        [json!({}), json!({"cohort": "all"})].map(limit),
        [86_400, 600]
    );
}

#[test]
fn a_job_set_with_exclusive_placement_starts_with_its_leaders() {
    let jobs = json!([{"replicas": 2, "template": job(3, json!({GPU: 1}))}]);
    let plain = object(
        "jobset.x-k8s.io/v1alpha2",
        "JobSet",
        json!({"replicatedJobs": jobs}),
    );
    let annotations = json!({"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"});
    let exclusive = merged(
        plain.clone(),
        json!({"metadata": {"annotations": annotations}}),
    );
    assert_eq!(
        [plain, exclusive].map(|it| rendered(it, json!({})).1.gate.unwrap().gang),
        [6, 2]
    );
}

#[test]
fn a_job_with_all_that_it_needs_outlasts_its_unschedulable_extra_pods() {
    let mut fixture = PlannerFixture::new(json!({}), &[("eu", 8)]);
    fixture.submit("a", gang(2, 1, json!({})));
    fixture.runs("a", 2);
    fixture.report("a", json!({"state": "Created", "pods": {"running": 2, "pending": 1}, "troubled": true, "cause": {"reason": "Unschedulable"}}));
    fixture.pass(3600);
    assert_eq!(fixture.status("a").stage, Running);
}

#[test]
fn a_job_whose_first_pod_exceeds_the_quota_waits_in_the_queue() {
    let mut fixture = PlannerFixture::new(json!({"quota": {GPU: 1}}), &[("eu", 8)]);
    let spec = json!({"jobTemplate": job(1, json!({}))});
    fixture.submit("a", wrapping(&[object("batch/v1", "CronJob", spec)]));
    fixture.runs("a", 0);
    assert_eq!(fixture.status("a").stage, Running);
    fixture.report(
        "a",
        json!({"state": "Created", "pods": {"pending": 1}, "demand": {GPU: 2}}),
    );
    assert_eq!(
        (fixture.status("a").stage, fixture.reason("a")),
        (Stopping, reason::QUOTA)
    );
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

#[test]
fn each_named_gang_is_awaited_whole_and_only_until_it_has_started() {
    let of = |gang: &str| json!({"metadata": {"annotations": {"roadstead.dev/gang": gang}}});
    let (a, b) = (of("a/2"), of("b/3"));
    // A capital is released.
    for (letters, awaited) in [
        ("a", Some(2)),
        ("ab", Some(5)),
        ("Aa", None),
        ("AAb", Some(3)),
        ("Aabb", Some(4)),
    ] {
        let pods = Vec::from_iter(letters.chars().map(|it| JobPod {
            object: if "aA".contains(it) { &a } else { &b },
            is_gated: it.is_lowercase(),
            demand: Resources::default(),
        }));
        assert_eq!(release::unstarted_gang(&pods, &[]), awaited, "{letters}");
    }
}

#[test]
fn a_train_job_that_lacks_pods_after_its_start_is_queued_again_at_its_deadline() {
    for (running, stage) in [(0, Starting), (1, Running)] {
        let mut fixture = PlannerFixture::new(json!({}), &[("eu", 8)]);
        fixture.submit("a", gang(2, 1, json!({})));
        fixture.runs("a", 2);
        fixture.report("a", json!({"state": "Created", "pods": {"running": running, "pending": 1}, "lacksGangPods": true}));
        fixture.pass(299);
        assert_eq!(fixture.status("a").stage, stage);
        fixture.pass(1);
        assert_eq!(
            (fixture.status("a").stage, fixture.reason("a")),
            (Stopping, reason::START_DEADLINE)
        );
    }
}
