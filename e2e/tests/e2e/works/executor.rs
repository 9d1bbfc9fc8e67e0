//! Works that are applied with a ServiceAccount's rights.

use super::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const WRITE: [&str; 3] = ["get", "create", "patch"];
const ALL: [&str; 4] = ["get", "create", "patch", "delete"];

fn as_executor(t: &World, work: Value) -> Value {
    work.with("/spec/executor/subject", json!({"type": "ServiceAccount", "serviceAccount": {"namespace": t.ns, "name": "deployer"}}))
}

/// Replaces the executor's rights, and waits until the API server goes by them.
fn grant(t: &World, resources: &[&str], verbs: &[&str]) {
    let marker = unique("marker");
    let rules = json!([
        {"apiGroups": ["", "rbac.authorization.k8s.io"], "resources": resources, "verbs": verbs},
        {"apiGroups": [""], "resources": [marker], "verbs": ["get"]},
    ]);
    t.cluster
        .apply(&object(RBAC, "Role", &t.ns, "deployer").with("/rules", rules));
    t.cluster.apply(
        &object(RBAC, "RoleBinding", &t.ns, "deployer")
            .with("/roleRef", json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "deployer"}))
            .with("/subjects", json!([{"kind": "ServiceAccount", "namespace": t.ns, "name": "deployer"}])),
    );
    let attributes = json!({"verb": "get", "resource": marker, "namespace": t.ns});
    let review = object("authorization.k8s.io/v1", "SubjectAccessReview", "", "")
        .with("/spec", json!({"user": format!("system:serviceaccount:{}:deployer", t.ns), "resourceAttributes": attributes}));
    eventually(
        "the rights to hold",
        || t.cluster.create(&review),
        |answer| answer["status"]["allowed"] == true,
    );
}

fn applied(work: &Value, names: [&str; 2]) -> [bool; 2] {
    names.map(|name| work.entry(name).condition("Applied")["status"] == "True")
}

#[test]
fn only_what_the_executor_may_write_is_applied_and_revoking_removes_nothing() {
    let t = World::start();
    let (settings, password) = (
        config_map(&t.ns, "settings", "1"),
        secret(&t.ns, "password", "1"),
    );
    let work = as_executor(&t, t.work("app", [&settings, &password]));
    let names = ["settings", "password"];
    assert_eq!(
        applied(&t.deliver(&work, "Degraded/ApplyFailed"), names),
        [false, false]
    );
    grant(&t, &["configmaps"], &ALL);
    t.hub
        .wait(&work, |work| applied(work, names) == [true, false]);
    assert_eq!(t.cluster.find(&password), None);
    grant(&t, &["configmaps", "secrets"], &ALL);
    t.hub.wait_health(&work, "Healthy");
    let mut writes = t
        .agent
        .writes()
        .into_iter()
        .filter(|write| write.namespace == t.ns);
    assert!(writes.all(|write| write.impersonated.ends_with(":deployer")));

    grant(&t, &["configmaps"], &["delete"]);
    let live = t.deliver(
        &work.with(&format!("{MANIFESTS}/0/data/key"), "2"),
        "Degraded/ApplyFailed",
    );
    assert!(health_message(&live).contains("cannot patch"), "{live}");
    assert_eq!(t.cluster.get(&settings)["data"]["key"], "1");
    t.remove(&work);
    assert_eq!(
        (t.cluster.find(&settings), t.cluster.find(&password)),
        (None, None)
    );
}

#[test]
fn an_executor_that_may_not_delete_applies_only_orphans_and_cannot_delete_them_later() {
    let t = World::start();
    let [orphan, owned] = ["orphan", "owned"].map(|name| config_map(&t.ns, name, "1"));
    grant(&t, &["configmaps"], &WRITE);
    let work = as_executor(&t, t.work("app", [&orphan, &owned]));
    let live = t.deliver(
        &orphaning(&work, &orphan, "configmaps"),
        "Degraded/ApplyFailed",
    );
    assert_eq!(applied(&live, ["orphan", "owned"]), [true, false]);
    assert!(
        health_message(&live).contains("not allowed to delete"),
        "{live}"
    );

    assert_eq!(
        applied(
            &t.deliver(&work, "Degraded/ApplyFailed"),
            ["orphan", "owned"]
        ),
        [false, false]
    );
    t.remove(&work);
    assert_alive(&t, &orphan);
}

#[test]
fn an_executor_gains_no_rights_through_roles_or_feedback() {
    let t = World::start();
    grant(&t, &["roles", "rolebindings"], &ALL);
    let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]}]);
    t.cluster.create(&object(RBAC, "Role", &t.ns, "existing"));
    let [new, existing] = ["new", "existing"]
        .map(|name| object(RBAC, "Role", &t.ns, name).with("/rules", rules.clone()));
    let binding = object(RBAC, "RoleBinding", &t.ns, "binding").with(
        "/roleRef",
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "admin"}),
    );
    let escalating = as_executor(&t, t.work("roles", [&new, &existing, &binding]));
    let live = t.deliver(&escalating, "Degraded/ApplyFailed");
    for name in ["new", "existing", "binding"] {
        assert!(
            live.entry(name)
                .text("/health/message")
                .contains("attempting to grant RBAC permissions"),
            "{live}"
        );
    }

    let password = secret(&t.ns, "password", "hunter2");
    t.deliver(&t.work("owner", [&password]), "Healthy");
    for strategy in ["ReadOnly", "Update"] {
        let prying = as_executor(
            &t,
            t.work("prying", [&password.with("/stringData", Value::Null)]),
        );
        let prying = with_strategy(&prying, &password, "secrets", json!({"type": strategy})).with(
            "/spec/manifestConfigs/0/feedbackRules",
            json!([{"type": "JSONPaths", "jsonPaths": [{"name": "key", "path": ".data.key"}]}]),
        );
        assert_eq!(
            t.deliver(&prying, "Degraded/ApplyFailed").entry("password")["statusFeedback"],
            json!({})
        );
    }

    grant(&t, &["roles", "rolebindings", "clusterroles"], &["*"]);
    t.hub.wait_health(&escalating, "Healthy");
}

#[test]
fn feedback_stops_when_the_right_to_read_is_revoked() {
    let t = World::start();
    let password = secret(&t.ns, "password", "old");
    t.cluster.create(&password);
    grant(&t, &["secrets"], &["get"]);
    let work = with_strategy(
        &as_executor(&t, t.work("app", [&password])),
        &password,
        "secrets",
        json!({"type": "ReadOnly"}),
    )
    .with(
        "/spec/manifestConfigs/0/feedbackRules",
        json!([{"type": "JSONPaths", "jsonPaths": [{"name": "key", "path": ".data.key"}]}]),
    );
    assert_eq!(
        t.deliver(&work, "Healthy")
            .entry("password")
            .text("/statusFeedback/values/0/fieldValue/string"),
        "b2xk"
    );
    grant(&t, &["configmaps"], &["get"]);
    t.cluster
        .patch(&password, json!({"stringData": {"key": "new"}}));
    assert_eq!(
        t.hub.wait_health(&work, "Degraded").entry("password")["statusFeedback"],
        json!({})
    );
}
