use super::*;

const NO_ENDPOINTS: &str = "Healthy/NoEndpoints";
const SELECTS_NOTHING: &str = "Degraded/SelectsNoPods";

/// The `app` label that the Service selects, that the work's Deployment gives, and that a pod has.
type Edit = (&'static str, Option<&'static str>, Option<&'static str>);

/// The verdict after the last step.
fn after(steps: &[Edit]) -> String {
    let (mut last_selection, mut verdict) = (None, String::new());
    for (selected, made, running) in steps {
        let service = object(
            "v1",
            "Service",
            json!({"selector": {"app": selected}}),
            json!({}),
        );
        let templates = Vec::from_iter(made.and_then(|app| {
            let spec = json!({"template": {"metadata": {"labels": {"app": app}}}});
            PodTemplate::of(&object("apps/v1", "Deployment", spec, json!({})))
        }));
        let pod =
            running.map(|app| json!({"metadata": {"namespace": "shop", "labels": {"app": app}}}));
        let context = ServiceContext {
            pod_templates: &templates,
            last_selection: last_selection.as_ref(),
        };
        let subject = Subject {
            related: Related {
                pods: &Vec::from_iter(&pod),
                service: Some(context),
                ..Related::default()
            },
            ..Subject::alone(&service)
        };
        verdict = state_and_reason(&evaluate(&subject));
        last_selection = selection(&subject).or(last_selection);
    }
    verdict
}

#[test]
fn a_service_is_degraded_only_when_an_edit_has_lost_its_pods() {
    let serving = ("web", Some("web"), Some("web"));
    let typo = ("wbe", Some("web"), Some("web"));
    let cases: [(&[Edit], &str); 10] = [
        (&[serving], "Healthy/Exists"),
        (&[("web", None, None)], NO_ENDPOINTS),
        (&[serving, typo], SELECTS_NOTHING),
        (&[serving, typo, typo], SELECTS_NOTHING),
        (&[serving, typo, serving], "Healthy/Exists"),
        // The pods' labels change, and the selector does not.
        (
            &[
                serving,
                ("web", Some("new"), Some("web")),
                ("web", Some("new"), Some("new")),
            ],
            SELECTS_NOTHING,
        ),
        // Its workload leaves the work.
        (&[serving, ("web", None, None)], SELECTS_NOTHING),
        // Both change, and the new pods are yet to come.
        (&[serving, ("new", Some("new"), Some("web"))], NO_ENDPOINTS),
        // Scaled to zero, in this work or in another.
        (&[serving, ("web", Some("web"), None)], NO_ENDPOINTS),
        (
            &[("web", None, Some("web")), ("web", None, None)],
            NO_ENDPOINTS,
        ),
    ];
    for (steps, expected) in cases {
        assert_eq!(after(steps), expected, "{steps:?}");
    }
}

fn evaluate_with(
    object: &Value,
    pods: &[&Value],
    last_selection: Option<&PodSelection>,
) -> (String, Option<PodSelection>) {
    let context = ServiceContext {
        pod_templates: &[],
        last_selection,
    };
    let subject = Subject {
        related: Related {
            pods,
            service: Some(context),
            ..Related::default()
        },
        ..Subject::alone(object)
    };
    (state_and_reason(&evaluate(&subject)), selection(&subject))
}

#[test]
fn a_service_needs_one_target_port_that_its_pods_have() {
    let pod = trim_pod(&json!({
        "metadata": {"namespace": "shop", "labels": {"app": "web"}},
        "spec": {"containers": [{"ports": [{"name": "web"}]}]},
    }));
    for (targets, expected) in [
        (json!(["web", "metrics"]), "Healthy/Exists"),
        (json!(["http", 80]), "Healthy/Exists"),
        (json!(["http"]), "Degraded/TargetPortNotFound"),
    ] {
        let ports = targets
            .as_array()
            .unwrap()
            .iter()
            .map(|it| json!({"targetPort": it}));
        let spec = json!({"selector": {"app": "web"}, "ports": Vec::from_iter(ports)});
        let service = object("v1", "Service", spec, json!({}));
        assert_eq!(
            evaluate_with(&service, &[&pod], None).0,
            expected,
            "{targets}"
        );
    }
}

#[test]
fn a_daemon_set_is_degraded_only_when_an_edit_has_lost_its_nodes() {
    let set = |disk: &str, nodes: u32| {
        let spec = json!({"template": {"spec": {"nodeSelector": {"disk": disk}}}});
        let mut set = object(
            "apps/v1",
            "DaemonSet",
            spec,
            json!({"desiredNumberScheduled": nodes}),
        );
        set["metadata"]["generation"] = 1.into();
        set["status"]["observedGeneration"] = 1.into();
        set
    };
    let had_nodes = evaluate_with(&set("ssd", 1), &[], None).1;
    for (disk, last, expected) in [
        ("sdd", None, "Healthy/NoMatchingNodes"),
        ("ssd", had_nodes.as_ref(), "Healthy/NoMatchingNodes"),
        ("sdd", had_nodes.as_ref(), "Degraded/SelectsNoNodes"),
    ] {
        assert_eq!(evaluate_with(&set(disk, 0), &[], last).0, expected);
    }
}
