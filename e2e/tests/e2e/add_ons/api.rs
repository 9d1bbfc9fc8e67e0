//! The two versions of the add-on kinds, and who may write them.

use super::*;
use crate::access::login;

#[test]
fn both_versions_are_one_object_and_only_the_whole_hubs_editors_decide_what_runs() {
    let t = Fleet::start(&["a", "b"], Controllers::Absent, "");
    let template = template(&[
        &config_map(&t.home(), "settings", "1"),
        &secret(&t.home(), "key", "hunter2"),
    ]);
    let beta = |object: &Value| object.with("/apiVersion", format!("{GROUP}/v1beta1"));
    let defaults = json!([{"group": GROUP, "resource": "addontemplates", "name": "demo"}]);
    let written = beta(&placed(json!({})))
        .with("/spec/supportedConfigs", Value::Null)
        .with("/spec/defaultConfigs", defaults);
    t.hub
        .kubectl("apply -f -")
        .stdin(list(&[&beta(&template), &written]))
        .ok();
    t.hub.wait_exists(&enabled("b"));
    t.hub
        .kubectl("wait managedclusteraddon/demo -n b --for=condition=Available")
        .ok();
    assert_eq!(
        t.hub.get(&add_on())["spec"]["supportedConfigs"][0]["defaultConfig"]["name"],
        "demo"
    );
    assert!(
        t.hub
            .kubectl("explain cma.spec.defaultConfigs --api-version")
            .arg(format!("{GROUP}/v1beta1"))
            .ok()
            .contains("namespace")
    );
    assert!(t.hub.kubectl("get mca -A").ok().contains("ProbeAvailable"));

    let set = t.hub.get(&object(
        "work.open-cluster-management.io/v1alpha1",
        "ManifestWorkReplicaSet",
        "roadstead-addons",
        "demo",
    ));
    let viewer = login(&t.hub, "viewer --role viewer");
    assert!(
        [&template, &set]
            .iter()
            .all(|it| !viewer.get(it).to_string().contains("hunter2"))
    );
    let scoped = login(&t.hub, "scoped --role admin --cluster a --tenant default");
    let shown = scoped.roadstead("addon list").ok();
    assert_eq!(shown.lines().count(), 2, "{shown}");
    for object in [
        &config("own"),
        &enabled("a").with("/metadata/name", "other"),
    ] {
        scoped.try_create(object).refused(403);
    }
    let prod = placement("default", "prod", json!({}));
    assert!(
        scoped
            .request("DELETE", &t.hub.path(&prod), &json!({}))
            .refused(403)
            .contains("add-on")
    );

    let fresh = set.with("/metadata/resourceVersion", Value::Null);
    let edited = fresh.with(
        "/spec/manifestWorkTemplate/workload/manifests/0/data/key",
        "2",
    );
    assert!(
        t.hub
            .request("PUT", &t.hub.path(&set), &edited)
            .refused(422)
            .contains("ClusterManagementAddOn")
    );
    for (namespace, name) in [("default", "demo"), ("roadstead-addons", "other")] {
        t.hub
            .try_create(&fresh.with("/metadata", json!({"namespace": namespace, "name": name})))
            .refused(422);
    }
    t.hub
        .request("DELETE", &t.hub.path(&set), &json!({}))
        .refused(400);

    t.hub.roadstead("delete addon/demo --orphan").ok();
    t.hub.wait_gone(&set);
    t.wait("a", "Configured", "False/ConfigurationsNotConfigured");
    t.hub.create(&written);
    t.wait("a", "Configured", "True/ConfigurationsConfigured");
    assert_eq!(
        t.hub.get(&work("a", "addon-demo", []))["metadata"]["generation"],
        1
    );
}
