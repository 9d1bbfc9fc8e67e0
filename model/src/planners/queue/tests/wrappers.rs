use super::*;
use crate::{
    api::{
        batch::versions::{Version, restore, serve},
        health::{Health, HealthState},
    },
    kubernetes::meta::{Labels, ObjectMeta},
};

fn meta() -> ObjectMeta {
    typed(json!({"name": "a", "namespace": "team", "uid": "u"}))
}

#[test]
fn a_wrapper_that_could_not_run_is_refused_by_field() {
    let good = job(1, json!({"cpu": 1}));
    let with = |patch| wrapping(&[merged(good.clone(), patch)]);
    let item = "spec.resources.GenericItems[0].generictemplate";
    let declared = |set| json!({"components": [{"template": good, "podSets": [set]}]});
    for (spec, expected) in [
        (json!({}), "spec: must hold an object".to_owned()),
        (
            with(json!({"metadata": {"namespace": "other"}})),
            format!("{item}.metadata.namespace: must be the wrapper's own"),
        ),
        (
            with(json!({"apiVersion": "v1", "kind": "Namespace"})),
            format!("{item}: a Namespace is cluster-scoped"),
        ),
        (
            with(json!({"kind": "AppWrapper"})),
            format!("{item}: a wrapper cannot hold another"),
        ),
        (with(json!({"kind": null})), format!("{item}.kind: ")),
        (
            with(json!({"spec": {"template": 3}})),
            format!("{item}.spec.template.spec: must be a pod's spec"),
        ),
        (
            wrapping(&[job(1, json!({"cpu": "-1"}))]),
            format!("{item}.spec.template.spec.containers[0].resources.requests: \"cpu\" must be"),
        ),
        (
            wrapping(&[good.clone(), good.clone()]),
            "spec.resources.GenericItems[1].generictemplate: Job team/job is already".into(),
        ),
        (
            declared(json!({"path": "template.spec.template", "replicas": 2})),
            "spec.components[0].podSets[0]: it declares 2".into(),
        ),
        (
            declared(json!({"path": "spec.template"})),
            "spec.components[0].podSets[0]: its path".into(),
        ),
    ] {
        let errors = validate(&meta(), &typed(spec)).errors;
        assert!(
            errors.len() == 1 && errors[0].to_string().starts_with(&expected),
            "{expected}: {errors:?}"
        );
    }
    assert_eq!(
        validate(&meta(), &typed(wrapping(&[good]))),
        Default::default()
    );
}

#[test]
fn a_wrapper_goes_to_the_queue_that_it_names_or_that_lists_its_namespace() {
    let queues = [
        ("bronze", "team"),
        ("gold", "team"),
        ("open", "*"),
        ("private", "other"),
    ];
    let directory = QueueDirectory::new(
        queues.map(|(queue, namespace)| (queue.into(), typed(json!({"namespaces": [namespace]})))),
    );
    for (namespace, labels, expected, ignored) in [
        ("team", json!({}), Ok("bronze"), 0),
        ("new", json!({}), Ok("default"), 0),
        ("team", json!({QUEUE_LABEL: "gold"}), Ok("gold"), 0),
        ("new", json!({QUEUE_LABEL: "open"}), Ok("open"), 0),
        (
            "team",
            json!({QUEUE_LABEL: "private"}),
            Err("namespace team may not use queue private"),
            0,
        ),
        (
            "team",
            json!({QUEUE_LABEL: "default"}),
            Err("namespace team may not use queue default"),
            0,
        ),
        (
            "team",
            json!({QUEUE_LABEL: "typo"}),
            Err("there is no queue named typo"),
            0,
        ),
        (
            "team",
            json!({"quota_context": "gold", "quota_service": "default"}),
            Ok("gold"),
            1,
        ),
        ("team", json!({"quota_context": "private"}), Ok("bronze"), 1),
        ("team", json!({KUEUE_LABEL: "gold"}), Ok("gold"), 0),
        (
            "new",
            json!({KUEUE_LABEL: "default-queue"}),
            Ok("default"),
            1,
        ),
    ] {
        let choice = directory.choose(namespace, &typed::<Labels>(labels.clone()));
        let found = (
            choice.queue.as_deref().map_err(String::as_str),
            choice.ignored.len(),
        );
        assert_eq!(found, (expected, ignored), "{namespace} {labels}");
    }
}

#[test]
fn a_queue_uses_the_clusters_that_pass_every_test() {
    let cluster = |taint: &str| {
        let taints: Vec<_> = taint
            .split_terminator(' ')
            .map(|key| json!({"key": key, "effect": "NoSelect"}))
            .collect();
        typed(
            json!({"metadata": {"name": "eu", "labels": {"gpu": "yes"}}, "spec": {"taints": taints}}),
        )
    };
    for (clusters, taint, placed, expected) in [
        (json!({}), "", false, true),
        (json!({"names": ["us"]}), "", false, false),
        (
            json!({"clusterSets": ["global"], "labelSelector": {"matchLabels": {"gpu": "yes"}}}),
            "",
            false,
            true,
        ),
        (json!({"clusterSets": ["missing"]}), "", false, false),
        (
            json!({"names": ["eu"], "labelSelector": {"matchLabels": {"gpu": "no"}}}),
            "",
            false,
            false,
        ),
        (json!({}), "maintenance", false, false),
        (
            json!({}),
            crate::api::placement::taints::UNREACHABLE,
            false,
            true,
        ),
        (json!({"placement": "a/b"}), "maintenance", true, true),
        (json!({"placement": "a/b"}), "", false, false),
    ] {
        let allowed = typed::<QueueClusters>(clusters.clone()).allow(
            &cluster(taint),
            &[(
                "global".into(),
                crate::api::placement::ClusterSetSpec::built_in("global").unwrap(),
            )]
            .into(),
            placed,
        );
        assert_eq!(allowed, expected, "{clusters} {taint}");
    }
}

#[test]
fn a_spec_survives_being_read_and_written_in_either_version() {
    let inner = job(2, json!({"cpu": 1}));
    let old = merged(
        wrapping(std::slice::from_ref(&inner)),
        json!({"priority": 3, "resources": {"Items": []}}),
    );
    for spec in [
        old,
        json!({"suspend": true, "components": [{"template": inner, "podSets": []}]}),
    ] {
        for (version, at) in [
            (
                Version::V1Beta1,
                "/spec/resources/GenericItems/0/generictemplate",
            ),
            (Version::V1Beta2, "/spec/components/0/template"),
        ] {
            let served = serve(json!({"spec": spec}), version);
            assert_eq!(served.pointer(at), Some(&inner));
            assert_eq!(restore(served), json!({"spec": spec}));
        }
    }
}

#[test]
fn a_running_wrapper_whose_spec_is_unreadable_is_not_healthy() {
    let status = crate::api::batch::WrapperStatus {
        stage: Stage::Running,
        ..Default::default()
    };
    let stored = json!({"spec": {"suspend": "maybe"}, "status": status});
    let served = serve(stored, Version::V1Beta2);
    assert_eq!(served["status"]["health"]["state"], "Progressing");
}

#[test]
fn a_work_labels_the_pods_and_keeps_nothing_that_would_leave_objects_behind() {
    let patch = json!({"metadata": {"name": null, "annotations": {"helm.sh/resource-policy": "keep", "mine": "x"}}});
    let info = json!([{"nodeSelector": {"zone": "x"}, "tolerations": [{"key": "gpu"}]}]);
    let spec = json!({"components": [{"template": merged(job(1, json!({})), patch), "podSetInfos": info}]});
    let run = render::new_run("a", "u", 2, "eu");
    let work = render::work(
        &meta(),
        &typed(spec),
        &Policy::default(),
        &QueueSpec::built_in(),
        &run,
    )
    .unwrap();
    let manifest = &work.workload.manifests[0].parse();
    assert_eq!(
        manifest["metadata"],
        json!({"name": "a", "namespace": "team", "annotations": {"mine": "x"}})
    );
    let pod = &manifest["spec"]["template"];
    assert_eq!(
        (
            &pod["metadata"]["labels"][JOB_LABEL],
            &pod["spec"]["nodeSelector"]["zone"]
        ),
        (&json!("u-2"), &json!("x"))
    );
    assert_eq!(work.roadstead.create_namespace.as_deref(), Some("team"));
}

#[test]
fn a_named_condition_ends_an_object_only_when_it_is_true() {
    let run: JobRun =
        typed(json!({"parts": [{"decides": true, "conditions": ["complete", "Failed"]}]}));
    let probed = Health::new(HealthState::Progressing, "", "");
    for (name, status, expected) in [
        ("Complete", "True", Some(HealthState::Succeeded)),
        ("Completed", "True", Some(HealthState::Succeeded)),
        ("Complete", "False", None),
        ("Incomplete", "True", None),
        ("Failed", "True", Some(HealthState::Failed)),
    ] {
        let object = json!({"status": {"conditions": [{"type": name, "status": status}]}});
        assert_eq!(
            run.evaluate(0, &object, &probed).map(|health| health.state),
            expected,
            "{name}={status}"
        );
    }
}

#[test]
fn a_jobs_state_follows_from_its_objects_outcomes() {
    let run: JobRun = typed(
        json!({"parts": [{"manifest": 0, "decides": true}, {"manifest": 1, "decides": true}]}),
    );
    let object = |outcome: &str| ObjectState {
        created: !["-", reason::REFUSED].contains(&outcome),
        outcome: match outcome {
            "" | "-" => None,
            "ok" => Some(Health::new(HealthState::Succeeded, "", "")),
            reason => Some(Health::new(HealthState::Failed, reason, "")),
        },
        ..ObjectState::default()
    };
    for (outcomes, state, idle) in [
        (["", "-", ""], JobState::Creating, false),
        (["ok", "", ""], JobState::Created, false),
        (["ok", "ok", reason::VANISHED], JobState::Succeeded, true),
        (["ok", "", reason::VANISHED], JobState::Vanished, false),
        (["BackoffLimitExceeded", "", ""], JobState::Failed, false),
        (["-", reason::REFUSED, ""], JobState::Refused, false),
    ] {
        let report = run.report(&outcomes.map(object), &[], None);
        assert_eq!((report.state, report.idle), (state, idle), "{outcomes:?}");
    }
}
