//! Changes that an apply alone cannot make, and changes by others that are not drift.

use super::*;

const CONTAINER: &str = "/spec/template/spec/containers/0";

fn wait_applied(t: &World, work: &Value) {
    t.hub.apply(work);
    t.hub.wait(work, |work| {
        let applied = work.condition("Applied");
        applied["status"] == "True"
            && applied["observedGeneration"] == work["metadata"]["generation"]
    });
}

fn edit(t: &World, manager: &str, object: &Value, pointer: &str, value: Value) {
    let patch = json!([{"op": "add", "path": pointer, "value": value}]);
    let (kind, name) = (object.text("/kind"), object.text("/metadata/name"));
    let words = format!(
        "patch {kind} {name} -n {} --type=json --field-manager={manager} -p",
        t.ns
    );
    t.cluster.kubectl(&words).arg(patch.to_string()).ok();
}

#[test]
fn an_edit_that_conflicts_with_the_manifest_is_repaired_and_other_additions_stay() {
    let t = World::builder().no_controllers().start();
    let probe = json!({"httpGet": {"port": 80}});
    let container = json!({
        "name": "main", "image": "app:1", "livenessProbe": probe, "readinessProbe": probe,
        "env": [{"name": "A", "value": "1"}], "ports": [{"name": "web", "containerPort": 80}],
    });
    let web = deployment(&t.ns, "web", "").with(CONTAINER, container.clone());
    let named = service(&t.ns, "named").with("/spec/ports/0/name", "web");
    let unnamed = service(&t.ns, "unnamed");
    wait_applied(&t, &t.work("app", [&web, &named, &unnamed]));
    edit(
        &t,
        "kubectl-edit",
        &web,
        &format!("{CONTAINER}/workingDir"),
        json!("/kept"),
    );
    let debug = json!({"name": "debug", "port": 90});
    edit(&t, "kubectl-edit", &named, "/spec/ports/-", debug.clone());

    let exec = json!({"exec": {"command": ["true"]}});
    let edited = json!({
        "name": "main", "image": "app:1", "workingDir": "/kept", "livenessProbe": exec, "readinessProbe": exec,
        "env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "ports": [{"name": "web", "containerPort": 81}],
    });
    let two_ports = json!([{"name": "a", "port": 81}, debug]);
    for (object, pointer, value) in [
        (&web, "/spec/template/spec/containers", json!([edited])),
        (&named, "/spec/ports/0/port", json!(81)),
        (&unnamed, "/spec/ports", two_ports),
    ] {
        // Ports have no order that matters.
        let spec = |live: &Value| {
            let mut spec = live["spec"].clone();
            if let Some(Value::Array(ports)) = spec.get_mut("ports") {
                ports.sort_by_key(Value::to_string);
            }
            spec
        };
        let before = spec(&t.cluster.get(object));
        edit(&t, "kubectl-edit", object, pointer, value);
        t.cluster.wait(object, |live| spec(live) == before);
    }

    // An addition that is harmless today must not block the next release.
    edit(
        &t,
        "kubectl-edit",
        &web,
        &format!("{CONTAINER}/resources"),
        json!({"limits": {"cpu": "1"}}),
    );
    let generation = t.cluster.get(&web)["metadata"]["generation"]
        .as_i64()
        .unwrap();
    let next = (web.with(&format!("{CONTAINER}/resources/requests/cpu"), "2"))
        .with(&format!("{CONTAINER}/env"), Value::Null);
    wait_applied(&t, &t.work("app", [&next, &named, &unnamed]));
    let live = t.cluster.get(&web);
    let container = live.pointer(CONTAINER).unwrap();
    assert_eq!(container["resources"], json!({"requests": {"cpu": "2"}}));
    assert_eq!(
        (&container["workingDir"], &container["env"]),
        (&json!("/kept"), &Value::Null)
    );
    assert_eq!(live["metadata"]["generation"], generation + 1);
}

#[test]
fn the_order_of_variables_and_init_containers_and_a_blank_value_are_repaired() {
    let t = World::builder().no_controllers().start();
    let variables = json!([{"name": "A", "value": ""}, {"name": "B", "value": "$(A)"}]);
    let [first, second] = ["first", "second"].map(|name| json!({"name": name, "image": "app:1"}));
    let (env, init) = (
        format!("{CONTAINER}/env"),
        "/spec/template/spec/initContainers",
    );
    let web = (deployment(&t.ns, "web", "app:1").with(&env, variables.clone()))
        .with(init, json!([first, second]));
    wait_applied(&t, &t.work("app", [&web]));
    let before = t.cluster.get(&web)["spec"].clone();
    let sourced = json!({"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}});
    for (pointer, value) in [
        (&*env, json!([variables[1], variables[0]])),
        (&*env, json!([sourced, variables[1]])),
        (init, json!([second, first])),
    ] {
        edit(&t, "kubectl-edit", &web, pointer, value);
        t.cluster.wait(&web, |live| live["spec"] == before);
    }
}

#[test]
fn a_manifest_with_only_some_fields_removes_nothing_at_adoption() {
    let t = World::builder().no_controllers().start();
    let env = |name: &str| json!([{"name": name, "value": "1"}]);
    let web = deployment(&t.ns, "web", "app:1").with(&format!("{CONTAINER}/env"), env("OLD"));
    t.cluster.kubectl("apply -f -").stdin(web.to_string()).ok();
    let containers = json!([{"name": "main", "env": env("NEW")}]);
    let part = object("apps/v1", "Deployment", &t.ns, "web")
        .with("/spec/template/spec/containers", containers);
    wait_applied(&t, &t.work("app", [&part]));
    let live = t.cluster.get(&web).pointer(CONTAINER).unwrap().to_string();
    assert!(live.contains("OLD") && live.contains("NEW"), "{live}");
}

#[test]
fn what_a_platform_adds_stays_and_the_same_edit_by_hand_does_not() {
    let t = World::builder().no_controllers().start();
    let account = object("v1", "ServiceAccount", &t.ns, "app")
        .with("/imagePullSecrets", json!([{"name": "own"}]));
    // It has no rules, so it cannot affect other tests.
    let webhook = json!({
        "name": "check.example.com", "clientConfig": {"service": {"namespace": t.ns, "name": "check"}},
        "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Ignore",
        "namespaceSelector": {"matchExpressions": [{"key": "mesh", "operator": "Exists"}]},
    });
    let api = "admissionregistration.k8s.io/v1";
    let checks = object(api, "ValidatingWebhookConfiguration", "", &t.ns)
        .with("/webhooks", json!([webhook]));
    let work = t.work("app", [&account, &checks]);
    t.deliver(&work, "Healthy");
    let exclusion = json!({"key": "control-plane", "operator": "DoesNotExist"});
    for (object, pointer, value) in [
        (
            &account,
            "/imagePullSecrets/1",
            json!({"name": "app-dockercfg-x"}),
        ),
        (&checks, "/webhooks/0/failurePolicy", json!("Fail")),
        (
            &checks,
            "/webhooks/0/namespaceSelector/matchExpressions/1",
            exclusion,
        ),
    ] {
        edit(&t, "kubectl-edit", object, pointer, value.clone());
        t.cluster
            .wait(object, |live| live.pointer(pointer) != Some(&value));
        edit(&t, "platform", object, pointer, value.clone());
        t.agent.wait_quiet();
        assert_eq!(t.cluster.get(object).pointer(pointer), Some(&value));
    }
    t.hub.wait_health(&work, "Healthy");
    let next = account.with("/imagePullSecrets/0/name", "other");
    t.deliver(&t.work("app", [&next, &checks]), "Healthy");
    assert_eq!(
        t.cluster.get(&account)["imagePullSecrets"],
        next["imagePullSecrets"]
    );
    t.remove(&work);
}

#[test]
fn recreate_replaces_an_object_however_the_server_words_its_refusal() {
    let t = World::builder().no_controllers().start();
    let class = object("scheduling.k8s.io/v1", "PriorityClass", "", &t.ns).with("/value", 1);
    let sleeper = pod(&t.ns, "sleeper", "app:1");
    let free = t
        .cluster
        .create(&service(&t.ns, "door").with("/spec/type", "NodePort"));
    t.cluster.delete(&free);
    let door = (service(&t.ns, "door").with("/spec/type", "LoadBalancer"))
        .with("/spec/ports", free["spec"]["ports"].clone())
        .with("/spec/clusterIP", free["spec"]["clusterIP"].clone())
        .with("/spec/loadBalancerClass", "example.com/a");
    for (object, resource, pointer, value) in [
        (class, "priorityclasses", "/value", json!(2)),
        (sleeper, "pods", "/spec/containers/0/args", json!(["1"])),
        (
            door,
            "services",
            "/spec/loadBalancerClass",
            json!("example.com/b"),
        ),
    ] {
        let changed = t.work(resource, [&object.with(pointer, value.clone())]);
        wait_applied(&t, &t.work(resource, [&object]));
        let uid = t.cluster.uid(&object);
        t.hub.apply(&changed);
        wait_message(&t, &changed, "set recreate");
        assert_eq!(t.cluster.uid(&object), uid);
        let rule =
            json!({"resourceIdentifier": resource_identifier(&object, resource), "recreate": true});
        wait_applied(&t, &changed.with("/spec/roadstead/objects", json!([rule])));
        assert_eq!(t.cluster.get(&object).pointer(pointer), Some(&value));
        t.remove(&changed);
    }
}

#[test]
fn recreate_spares_an_object_whose_update_only_another_managers_field_blocks() {
    let t = World::builder().no_controllers().start();
    let probe = format!("{CONTAINER}/livenessProbe");
    let web = deployment(&t.ns, "web", "app:1");
    let id = resource_identifier(&web, "deployments");
    let work = |web: &Value| {
        let config =
            json!({"resourceIdentifier": id, "updateStrategy": {"type": "ServerSideApply"}});
        (t.work("app", [web])
            .with("/spec/manifestConfigs", json!([config])))
        .with(
            "/spec/roadstead/objects",
            json!([{"resourceIdentifier": id, "recreate": true}]),
        )
    };
    wait_applied(&t, &work(&web));
    let uid = t.cluster.uid(&web);
    edit(
        &t,
        "operator",
        &web,
        &probe,
        json!({"exec": {"command": ["true"]}}),
    );
    let next = work(&web.with(&probe, json!({"httpGet": {"port": 80}})));
    t.hub.apply(&next);
    wait_message(&t, &next, "handler");
    assert_eq!(t.cluster.uid(&web), uid);
}

#[test]
fn a_crd_whose_conversion_webhook_is_gone_does_not_hold_its_work() {
    let t = World::builder().no_controllers().private().start();
    let group = "conversion.example.com";
    let crd = widget_crd(group);
    let stored = &crd["spec"]["versions"][0];
    let versions = json!([
        stored.with("/name", "v1beta1").with("/storage", false),
        stored
    ]);
    let config = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": t.ns, "name": "gone"}}});
    let crd = (crd.with("/spec/versions", versions)).with(
        "/spec/conversion",
        json!({"strategy": "Webhook", "webhook": config}),
    );
    let work = t.work("operator", [&crd]);
    t.deliver(&work, "Healthy");
    let theirs = t.cluster.create(&widget(group, &t.ns, "theirs"));
    t.remove(&work);
    assert_alive(&t, &crd);
    assert_alive(&t, &theirs);
}
