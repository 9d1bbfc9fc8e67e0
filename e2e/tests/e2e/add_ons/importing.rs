//! Taking an add-on over from Open Cluster Management.

use super::*;

#[test]
fn an_imported_add_on_keeps_its_pods() {
    let t = Fleet::start(&["a"], Controllers::default(), "");
    let ns = t.plane.new_namespace("imported");
    let written = deployment(&ns, "app", image::RUNS);
    // As Open Cluster Management renders a template with a KubeClient.
    let env = json!([{"name": "HUB_KUBECONFIG", "value": "/managed/hub-kubeconfig/kubeconfig"}, {"name": "CLUSTER_NAME", "value": "a"}]);
    let running = written
        .with("/spec/template/spec/containers/0/env", env)
        .with(
            "/spec/template/spec/containers/0/volumeMounts",
            json!([{"name": "hub-kubeconfig", "mountPath": "/managed/hub-kubeconfig"}]),
        )
        .with(
            "/spec/template/spec/volumes",
            json!([{"name": "hub-kubeconfig", "secret": {"secretName": "demo-hub-kubeconfig"}}]),
        );
    let kubeconfig = secret(&ns, "demo-hub-kubeconfig", "old");
    t.plane.create(&kubeconfig);
    t.plane.create(&running);
    let pods = || {
        Vec::from_iter(
            t.plane
                .list("v1", "Pod", &ns)
                .iter()
                .map(|it| it["metadata"]["uid"].clone()),
        )
    };
    let before = eventually("the pod", pods, |it| it.len() == 1);

    let work = work("a", "addon-demo-deploy-0", [&running]).with(
        "/metadata/labels/open-cluster-management.io~1addon-name",
        "demo",
    );
    let template =
        template(&[&written]).with("/spec/registration", json!([{"type": "KubeClient"}]));
    let copy = enabled("a").with("/spec/installNamespace", "ignored").with(
        "/metadata/finalizers",
        [format!("{GROUP}/addon-pre-delete")],
    );
    // It stays although the Placement does not choose its cluster yet.
    label(&t.hub, "a", json!({"env": "test"}));
    t.hub
        .roadstead("import --cluster a -f -")
        .stdin(list(&[
            &placed(json!({})),
            &template,
            &copy,
            &work,
            &enabled("other"),
        ]))
        .ok();
    t.wait("a", "Progressing", "False/Completed");
    t.wait("a", "RegistrationApplied", "True/SetPermissionApplied");
    assert!(t.plane.get(&kubeconfig)["data"]["token"].is_string());
    assert_eq!(
        (pods(), &t.plane.get(&running)["metadata"]["generation"]),
        (before, &json!(1))
    );
    assert_eq!(t.hub.find(&work.with("/metadata/name", "addon-demo")), None);

    label(&t.hub, "a", json!({"env": "prod"}));
    t.hub.wait(&enabled("a"), |it| {
        it["metadata"]["labels"][roadstead_model::api::add_on::label::BY_PLACEMENT] == "true"
    });
    t.hub.roadstead("delete addon/demo").ok();
    assert_eq!(t.plane.find(&running), None);
}
