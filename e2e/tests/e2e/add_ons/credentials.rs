//! An add-on's kubeconfig and certificates.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use roadstead_e2e::{Invocation, scratch_dir};

use super::*;
use crate::access::login;

pub(super) fn decoded(secret: &Value, key: &str) -> String {
    String::from_utf8(
        BASE64_STANDARD
            .decode(secret["data"][key].as_str().unwrap())
            .unwrap(),
    )
    .unwrap()
}

fn score(cluster: &str) -> Value {
    object(
        "cluster.open-cluster-management.io/v1alpha1",
        "AddOnPlacementScore",
        cluster,
        "load",
    )
}

#[test]
fn a_kubeconfig_reaches_only_its_own_objects_and_is_renewed_and_revoked() {
    let t = Fleet::start(&["a", "b"], Controllers::default(), "");
    let permission =
        json!({"type": "CurrentCluster", "currentCluster": {"clusterRoleName": "reader"}});
    let template = template(&[&t.app(image::RUNS)]).with(
        "/spec/registration",
        json!([{"type": "KubeClient", "kubeClient": {"hubPermissions": [permission]}}]),
    );
    let other = enabled("a").with("/metadata/name", "other");
    t.apply(
        &[&template, &add_on(), &enabled("a"), &enabled("b")],
        "--wait",
    )
    .ok();
    t.hub.create(&other);
    eventually(
        "the permission",
        || t.wait("a", "RegistrationApplied", "False/PermissionConfigPending"),
        |it| it.contains("ClusterRole reader"),
    );
    let address = secret(&t.ns("a"), "demo-hub-kubeconfig", "");
    let (mounted, dir) = (t.plane.get(&address), scratch_dir("mount"));
    assert_eq!(
        t.each(
            &t.app(""),
            "/spec/template/spec/volumes/0/secret/secretName"
        ),
        "demo-hub-kubeconfig demo-hub-kubeconfig"
    );
    for key in ["kubeconfig", "token"] {
        fs::write(dir.join(key), decoded(&mounted, key)).unwrap();
    }
    let listed = Tool::Kubectl
        .run("get managedclusteraddons -A -o name --kubeconfig")
        .arg(dir.join("kubeconfig"))
        .ok();
    assert_eq!(listed.lines().count(), 1, "{listed}");

    let own = t.hub.with_token(&decoded(&mounted, "token"));
    let scores = score("").with("/status/scores", json!([{"name": "free", "value": 1}]));
    Tool::Kubectl
        .run("apply -f - --kubeconfig")
        .arg(dir.join("kubeconfig"))
        .stdin(scores.to_string())
        .ok();
    t.hub.get(&score("a"));
    let degraded = json!({"type": "Degraded", "status": "True", "reason": "Slow"});
    let written = own.set_status(&enabled("a"), json!({"namespace": "kube-system", "conditions": [degraded, {"type": "Available", "status": "False"}]}));
    assert_eq!(
        [
            verdict(&written, "Degraded"),
            verdict(&written, "Available")
        ],
        ["True/Slow", "True/ProbeAvailable"]
    );
    assert_eq!(written["status"]["namespace"], t.ns("a"));
    own.try_create(&score("b")).refused(403);
    own.request(
        "PUT",
        &t.hub.path(&written),
        &written.with("/spec/installNamespace", "kube-system"),
    )
    .refused(403);
    let code = |client: &Client, object: &Value| client.get_path(&t.hub.path(object)).code;
    let work = work("a", "addon-demo", []);
    for object in [
        &enabled("b"),
        &other,
        &work,
        &managed_cluster("a"),
        &add_on(),
    ] {
        assert_eq!(code(&own, object), 403, "{object}");
    }
    t.hub.create(
        &object("roadstead.dev/v1alpha1", "RoleGrant", "", "demo")
            .with("/spec", json!({"role": "viewer", "addOns": ["demo"]})),
    );
    t.wait("a", "RegistrationApplied", "True/SetPermissionApplied");
    assert_eq!(
        [
            code(&own, &work),
            code(&own, &work.with("/metadata/namespace", "b"))
        ],
        [200, 403]
    );

    t.hub.patch(
        &add_on(),
        json!({"spec": {"roadstead": {"credentialLifetime": "10s"}}}),
    );
    let short = t.plane.wait(&address, |it| {
        it["data"]["token"] != mounted["data"]["token"]
    });
    let renewed = t
        .plane
        .wait(&address, |it| it["data"]["token"] != short["data"]["token"]);
    assert_eq!(
        code(
            &t.hub.with_token(&decoded(&renewed, "token")),
            &enabled("a")
        ),
        200
    );
    eventually(
        "the expiry",
        || code(&t.hub.with_token(&decoded(&short, "token")), &enabled("a")),
        |it| *it == 401,
    );

    let last = t.plane.get(&address);
    t.hub.patch(&add_on(), json!({"spec": {"roadstead": null}}));
    let last = t
        .plane
        .wait(&address, |it| it["data"]["token"] != last["data"]["token"]);
    t.agents["a"].process().kill();
    t.hub.delete(&enabled("a"));
    assert_eq!(
        code(&t.hub.with_token(&decoded(&last, "token")), &enabled("a")),
        401
    );
    t.hub
        .roadstead("addon disable demo --cluster a --force")
        .ok();
    t.hub.roadstead("addon disable demo --cluster b").ok();
    assert_eq!(
        t.plane.find(&secret(&t.ns("b"), "demo-hub-kubeconfig", "")),
        None
    );
}

#[test]
fn a_custom_signer_uses_a_ca_that_nobody_can_read_back() {
    let t = Fleet::start(&["a"], Controllers::Absent, "");
    let signer = json!({"signerName": "example.com/metrics", "signingCA": {"namespace": "default", "name": "ca"}});
    let plain = template(&[&config_map(&t.home(), "settings", "1")]);
    let template = plain.with(
        "/spec/registration",
        json!([{"type": "CustomSigner", "customSigner": signer}]),
    );
    let editor = login(&t.hub, "editor --role editor");
    assert!(editor.try_create(&template).refused(422).contains("admin"));
    let ns = t.plane.new_namespace("signed");
    t.apply(
        &[
            &template,
            &add_on(),
            &enabled("a").with("/spec/installNamespace", &*ns),
        ],
        "",
    )
    .ok();
    editor.apply(&template.with("/spec/agentSpec/workload/manifests/0/data/key", "2"));
    assert!(
        t.wait("a", "RegistrationApplied", "False/SetPermissionFailed")
            .contains("default/ca does not exist")
    );

    let (dir, mut certificate) = (scratch_dir("ca"), String::new());
    let openssl = |words: &str| {
        Invocation::new("openssl")
            .current_dir(&dir)
            .words(words)
            .ok()
    };
    let credential = object("roadstead.dev/v1alpha1", "Credential", "default", "ca");
    for generate in [
        "genrsa -traditional -out ca.key 2048",
        "ecparam -genkey -name secp384r1 -out ca.key",
    ] {
        openssl(generate);
        openssl(
            "req -x509 -key ca.key -subj /O=Example/CN=ca -addext basicConstraints=critical,CA:TRUE -out ca.crt",
        );
        let [crt, key] = ["ca.crt", "ca.key"].map(|it| fs::read_to_string(dir.join(it)).unwrap());
        let written = credential.with("/spec/values", json!({"tls.crt": crt, "tls.key": key}));
        let answer = t
            .hub
            .kubectl("apply -o json -f -")
            .stdin(written.to_string())
            .ok();
        assert!(
            answer.contains("(hidden)") && !answer.contains("BEGIN"),
            "{answer}"
        );
        let issued = t.plane.wait(
            &secret(&ns, "demo-example.com-metrics-client-cert", ""),
            |it| decoded(it, "tls.crt") != certificate,
        );
        certificate = decoded(&issued, "tls.crt");
        fs::write(dir.join("client.crt"), &certificate).unwrap();
        openssl("verify -purpose sslclient -CAfile ca.crt client.crt");
        let subject = openssl("x509 -in client.crt -noout -subject");
        assert_eq!(
            subject.matches("system:open-cluster-management:").count(),
            3,
            "{subject}"
        );
    }
    t.wait("a", "RegistrationApplied", "True/SetPermissionApplied");
    let read = t.hub.get(&credential);
    assert_eq!(
        t.hub.apply(&read)["spec"],
        json!({"version": 2, "values": {"tls.crt": "(hidden)", "tls.key": "(hidden)"}})
    );
    editor.get_path(&t.hub.path(&credential)).refused(403);
}

fn with_kubeconfig(manifests: &[&Value]) -> Value {
    template(manifests).with("/spec/registration", json!([{"type": "KubeClient"}]))
}

#[test]
fn a_token_ends_when_a_placement_starts_the_removal() {
    let t = Fleet::start(&["a", "b"], Controllers::default(), "");
    let hook = job(&t.home(), "farewell", image::FAILS).with(
        "/metadata/labels/addon.open-cluster-management.io~1addon-pre-delete",
        "",
    );
    let add_on = placed(json!({"minSuccessTime": "0s"}));
    t.apply(
        &[&with_kubeconfig(&[&t.app(image::RUNS), &hook]), &add_on],
        "--wait",
    )
    .ok();
    let mounted = t
        .plane
        .wait_exists(&secret(&t.ns("a"), "demo-hub-kubeconfig", ""));
    let own = t.hub.with_token(&decoded(&mounted, "token"));
    let code = || own.get_path(&t.hub.path(&enabled("a"))).code;
    assert_eq!(code(), 200);
    label(&t.hub, "a", json!({"env": "test"}));
    t.wait(
        "a",
        "HookManifestCompleted",
        "False/HookManifestIsNotCompleted",
    );
    eventually("the revocation", code, |it| *it == 401);
}

#[test]
fn pods_that_a_restored_hub_takes_back_keep_their_secret() {
    let mut t = Fleet::start(&["a"], Controllers::default(), "");
    t.apply(&[&with_kubeconfig(&[&t.app(image::RUNS)]), &add_on()], "")
        .ok();
    let backup = t.hub.back_up();
    t.hub.roadstead("addon enable demo --cluster a --wait").ok();
    let mounted = secret(&t.ns("a"), "demo-hub-kubeconfig", "");
    t.plane.wait_exists(&mounted);
    t.hub.restart_from(&backup);
    t.hub.wait(&managed_cluster("a"), |it| {
        it["status"].to_string().contains("addon-demo.credentials")
    });
    t.hub.roadstead("reclaim --all --take").ok();
    stays("the Secret", || t.plane.find(&mounted), Option::is_some);
    t.hub.roadstead("addon enable demo --cluster a").ok();
    t.wait("a", "RegistrationApplied", "True/SetPermissionApplied");
}
