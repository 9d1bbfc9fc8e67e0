//! Credentials that change while a program runs: exec plug-ins and token files.

use std::fs;

use roadstead_e2e::prelude::*;

/// The kubeconfig at `path`, with another user.
fn with_user(path: impl AsRef<std::path::Path>, user: Value) -> String {
    let config = Tool::Kubectl.run("config view --raw -o json --kubeconfig");
    let config = config.arg(path.as_ref()).json().with("/users/0/user", user);
    scratch_file("kubeconfig", config.to_string())
}

/// Returns the file whose content the plug-in prints.
fn use_plugin(t: &mut World) -> String {
    let answer = scratch_file("credential.json", "");
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "cat", "args": [answer], "interactiveMode": "Never"});
    t.agent.kubeconfig = with_user(&t.agent.kubeconfig, json!({"exec": exec}));
    answer
}

fn answer_with(file: &str, status: Value) {
    let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
    let new = format!("{file}.new");
    fs::write(&new, credential.to_string()).unwrap();
    fs::rename(new, file).unwrap();
}

/// The token of a new ServiceAccount that may do everything, and what revokes it.
fn revocable_token(t: &World) -> (String, impl FnOnce() + use<>) {
    let (name, cluster) = (unique("account"), t.cluster.clone());
    let account = cluster.create(&object("v1", "ServiceAccount", &t.ns, &name));
    let binding = format!(
        "clusterrolebinding {name} --clusterrole=cluster-admin --serviceaccount={}:{name}",
        t.ns
    );
    cluster.kubectl(&format!("create {binding}")).ok();
    let token = cluster
        .kubectl(&format!("create token {name} -n {}", t.ns))
        .ok();
    let client = cluster.with_token(token.trim());
    let revoke = move || {
        cluster.delete(&account);
        eventually(
            "the revocation",
            || client.get_path("/api").code,
            |code| *code == 401,
        );
    };
    (token, revoke)
}

fn deliver(t: &World, value: &str) {
    t.deliver(
        &t.work("app", [&config_map(&t.ns, "settings", value)]),
        "Healthy",
    );
}

#[test]
fn the_agent_runs_its_exec_plugin_again_after_a_401() {
    let mut t = World::builder().no_controllers().start_without_agent();
    let answer = use_plugin(&mut t);
    let (token, revoke) = revocable_token(&t);
    answer_with(&answer, json!({"token": token.trim()}));
    t.agent.start();
    deliver(&t, "1");
    answer_with(&answer, json!({"token": revocable_token(&t).0.trim()}));
    revoke();
    deliver(&t, "2");
}

#[test]
fn the_agent_runs_its_exec_plugin_again_for_an_expired_certificate() {
    let mut t = World::builder().no_controllers().start_without_agent();
    let answer = use_plugin(&mut t);
    let certificate = |user: &str, expiry: &str| {
        let issued = t.cluster.client_certificate(user, Some("system:masters"));
        json!({"clientCertificateData": issued.certificate, "clientKeyData": issued.key, "expirationTimestamp": expiry})
    };
    answer_with(&answer, certificate("first", "2001-01-01T00:00:00Z"));
    let renewed = certificate(t.agent.user(), "2999-01-01T00:00:00Z");
    t.agent.start();
    deliver(&t, "1");
    assert_eq!(t.agent.requests(), []);
    answer_with(&answer, renewed);
    let mut values = 2..;
    let write = || {
        deliver(&t, &values.next().unwrap().to_string());
        t.agent.writes().len()
    };
    eventually("a write with the new certificate", write, |writes| {
        *writes > 0
    });
}

#[test]
fn a_token_file_may_end_in_a_line_break_and_is_read_again_after_a_401() {
    let mut t = World::builder().no_controllers().start_without_agent();
    let (token, revoke) = revocable_token(&t);
    let file = scratch_file("token", format!("{}\n", token.trim()));
    t.agent.kubeconfig = with_user(&t.agent.kubeconfig, json!({"tokenFile": file}));
    t.agent.start();
    deliver(&t, "1");
    fs::write(&file, format!("{}\r\n", revocable_token(&t).0.trim())).unwrap();
    revoke();
    deliver(&t, "2");

    let file = scratch_file("token", format!("{}\n", t.hub.token));
    let config = with_user(&t.hub.kubeconfig, json!({"tokenFile": file}));
    let listed = t
        .hub
        .roadstead("get managedclusters --kubeconfig")
        .arg(config)
        .ok();
    assert!(listed.contains("c1"), "{listed}");
}
