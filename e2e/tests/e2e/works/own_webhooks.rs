//! Works that install an admission webhook which refuses their own objects.

use super::{hooks::hook, *};

/// It covers only the test's namespace. Its address is the hub's, whose certificate the API server
/// does not trust.
fn untrusted_webhook(t: &World, group: &str, resource: &str, operation: &str) -> Value {
    let rule = json!({"apiGroups": [group], "apiVersions": ["*"], "resources": [resource], "operations": [operation]});
    let webhook = json!({
        "name": "own.example.com", "clientConfig": {"url": t.hub.url}, "rules": [rule],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": t.ns}},
        "admissionReviewVersions": ["v1"], "sideEffects": "None",
    });
    let api = "admissionregistration.k8s.io/v1";
    object(api, "ValidatingWebhookConfiguration", "", &t.ns).with("/webhooks", json!([webhook]))
}

fn wait_refused(t: &World, words: &str, object: &Value) {
    let attempt = || {
        let kubectl = t.cluster.kubectl(&format!("{words} --dry-run=server -f -"));
        kubectl.stdin(object.to_string()).output().stderr
    };
    eventually("the webhook", attempt, |said| said.contains("x509"));
}

#[test]
fn a_post_hook_runs_when_the_works_own_webhook_is_all_that_it_waits_for() {
    let t = World::start();
    let checks = untrusted_webhook(&t, "", "configmaps", "CREATE");
    let settings = config_map(&t.ns, "settings", "1");
    t.deliver(&t.work("app", [&checks]), "Healthy");
    wait_refused(&t, "create", &settings);
    let trust = hook(
        job(&t.ns, "trust", image::COMPLETES),
        "post-upgrade",
        0,
        None,
    );
    let work = t.work("app", [&checks, &settings, &trust]);
    t.hub.apply(&work);
    t.cluster.wait_exists(&trust);
    assert_eq!(t.cluster.find(&settings), None);
    t.remove(&work);
}

#[test]
fn a_webhook_that_a_release_drops_blocks_neither_its_hooks_nor_a_removal() {
    let t = World::start();
    let settings = config_map(&t.ns, "settings", "1");
    let migrate = hook(
        job(&t.ns, "migrate", image::COMPLETES),
        "pre-upgrade",
        0,
        None,
    );
    let checks = untrusted_webhook(&t, "batch", "jobs", "CREATE");
    t.deliver(&t.work("app", [&checks, &settings]), "Healthy");
    wait_refused(&t, "create", &migrate);
    t.deliver(&t.work("app", [&settings, &migrate]), "Succeeded");

    let lease = object("coordination.k8s.io/v1", "Lease", &t.ns, "held");
    let checks = untrusted_webhook(&t, "coordination.k8s.io", "leases", "DELETE");
    let work = t.deliver(&t.work("other", [&checks, &lease]), "Healthy");
    wait_refused(&t, "delete", &lease);
    t.remove(&work);
    assert_eq!(t.cluster.find(&lease), None);
}
