//! What an AddOnDeploymentConfig does to the objects on a cluster.

use super::*;

#[test]
fn a_config_sets_variables_moves_the_namespace_and_changes_only_workloads() {
    let t = Fleet::start(&["a"], Controllers::Absent, "");
    let (home, moved, image) = (t.home(), t.ns("moved"), "quay.example/org/app:1");
    let app = t.app(image).with(
        "/spec/template/spec/initContainers",
        json!([{"name": "init", "image": image}]),
    );
    let settings = config_map(
        &home,
        "settings",
        "{{CLUSTER_NAME}} {{HUB_KUBECONFIG}} {{X}}",
    );
    let once = job(&home, "once", image);
    let binding = object("rbac.authorization.k8s.io/v1", "RoleBinding", &home, "app")
        .with(
            "/roleRef",
            json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"}),
        )
        .with(
            "/subjects",
            json!([{"kind": "ServiceAccount", "name": "default", "namespace": home}]),
        );
    let template = template(&[&app, &settings, &once, &binding])
        .with("/spec/registration", json!([{"type": "KubeClient"}]));
    let config = config("own").with("/spec", json!({
        "agentInstallNamespace": moved,
        "customizedVariables": [{"name": "CLUSTER_NAME", "value": "other"}, {"name": "HUB_KUBECONFIG", "value": "/own"}],
        "registries": [{"source": "quay.example/org", "mirror": "mirror.example"}],
        "proxyConfig": {"httpsProxy": "http://proxy:3128"},
        "nodePlacement": {"nodeSelector": {"pool": "infra"}},
        "resourceRequirements": [{"containerID": "*:*:*", "resources": {"limits": {"cpu": "1"}}}],
    }));
    let copy = enabled("a").with("/spec/configs", config_reference("own"));
    t.apply(&[&template, &config, &add_on(), &copy], "").ok();

    let live = |manifest: &Value| {
        t.plane
            .wait_exists(&manifest.with("/metadata/namespace", &*moved))
    };
    assert_eq!(live(&settings)["data"]["key"], "a /own {{X}}");
    assert_eq!(live(&binding)["subjects"][0]["namespace"], moved);
    let [app, once] = [&app, &once].map(|it| live(it)["spec"]["template"]["spec"].clone());
    let main = &app["containers"][0];
    assert_eq!(
        [
            &main["image"],
            &main["resources"]["limits"]["cpu"],
            &app["nodeSelector"]["pool"]
        ],
        ["mirror.example/app:1", "1", "infra"]
    );
    let proxy = json!({"name": "HTTPS_PROXY", "value": "http://proxy:3128"});
    assert!(main["env"].as_array().unwrap().contains(&proxy), "{main}");
    assert_eq!(
        [
            &app["initContainers"][0]["image"],
            &once["containers"][0]["image"]
        ],
        [image, image]
    );
    assert_eq!(once["nodeSelector"], Value::Null);
}
