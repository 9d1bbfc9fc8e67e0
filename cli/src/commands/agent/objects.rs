//! Renders the objects for `agent manifest`. An end-to-end test keeps them equal to the agent's
//! Helm chart.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roadstead_model::canonical;
use serde_json::{Value, json};

use super::Manifest;

const NAME: &str = "roadstead-agent";
const TOKEN_SECRET: &str = "roadstead-agent-join";
const RBAC: &str = "rbac.authorization.k8s.io";
const RBAC_VERSION: &str = "rbac.authorization.k8s.io/v1";

pub fn render(manifest: &Manifest, hub: &str, token: Option<&str>) -> Vec<Value> {
    let home = &manifest.agent_namespace;
    let mut objects = vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": home}}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(home, NAME)}),
    ];
    objects.extend(rights(home, &manifest.only_namespaces));
    objects.extend(token.map(|token| {
        let data = json!({"token": BASE64_STANDARD.encode(token)});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata(home, TOKEN_SECRET), "data": data})
    }));
    objects.push(deployment(manifest, hub, token.unwrap_or_default()));
    objects
}

fn labels() -> Value {
    json!({"app.kubernetes.io/name": NAME, "app.kubernetes.io/instance": NAME})
}

fn metadata(namespace: &str, name: &str) -> Value {
    json!({"name": name, "namespace": namespace, "labels": labels()})
}

/// The name of the roles and bindings of the agent in `home`.
pub fn grant_name(home: &str) -> String {
    format!("{NAME}:{home}")
}

/// The binding, of a `Role` or a `ClusterRole`, for the agent in `home`.
fn binding(home: &str, kind: &str, metadata: Value, role: &str) -> Value {
    json!({
        "apiVersion": RBAC_VERSION,
        "kind": format!("{kind}Binding"),
        "metadata": metadata,
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": home}],
    })
}

fn cluster_admin_binding(home: &str) -> Value {
    let metadata = json!({"name": grant_name(home), "labels": labels()});
    binding(home, "ClusterRole", metadata, "cluster-admin")
}

/// The bindings of an earlier install that the agent must lose, with no subjects. `kubectl
/// apply` deletes nothing, but it does empty them.
pub fn withdrawn_rights(manifest: &Manifest, earlier_namespaces: &[String]) -> Vec<Value> {
    let (home, kept) = (&manifest.agent_namespace, &manifest.only_namespaces);
    let name = grant_name(home);
    let dropped = earlier_namespaces
        .iter()
        .filter(|it| !kept.contains(it) && *it != home);
    let dropped = dropped.map(|namespace| binding(home, "Role", metadata(namespace, &name), &name));
    let wide = (!kept.is_empty()).then(|| cluster_admin_binding(home));
    let mut bindings = Vec::from_iter(wide.into_iter().chain(dropped));
    for binding in &mut bindings {
        binding["subjects"] = json!([]);
    }
    bindings
}

fn rights(home: &str, only_namespaces: &[String]) -> Vec<Value> {
    if only_namespaces.is_empty() {
        return vec![cluster_admin_binding(home)];
    }

    let name = grant_name(home);
    let managed: BTreeSet<_> = only_namespaces.iter().map(String::as_str).collect();
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    let verbs = [
        "get", "list", "watch", "create", "update", "patch", "delete",
    ];
    let ledger_and_election = json!([
        {"apiGroups": [""], "resources": ["secrets"], "verbs": verbs},
        {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": verbs},
    ]);
    let grants = managed.iter().map(|namespace| (*namespace, &everything));
    grants
        .chain((!managed.contains(home)).then_some((home, &ledger_and_election)))
        .flat_map(|(namespace, rules)| {
            let metadata = metadata(namespace, &name);
            let role = json!({"apiVersion": RBAC_VERSION, "kind": "Role", "metadata": metadata, "rules": rules});
            [role, binding(home, "Role", metadata, &name)]
        })
        .collect()
}

fn deployment(manifest: &Manifest, hub: &str, token: &str) -> Value {
    // A new token restarts the agent.
    let annotations =
        json!({"roadstead.dev/token-digest": canonical::digest(token.as_bytes())[..16]});
    let pod = json!({
        "serviceAccountName": NAME,
        "enableServiceLinks": false,
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": 65532,
            "runAsGroup": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container(manifest, hub)],
    });
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": metadata(&manifest.agent_namespace, NAME),
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": labels()},
            "template": {"metadata": {"labels": labels(), "annotations": annotations}, "spec": pod},
        },
    })
}

fn container(manifest: &Manifest, hub: &str) -> Value {
    let mut args = vec![
        format!("--hub={hub}"),
        format!("--cluster={}", manifest.cluster),
        format!("--namespace={}", manifest.agent_namespace),
        "--listen=[::]:8080".to_owned(),
        "--leader-elect".to_owned(),
    ];
    if !manifest.only_namespaces.is_empty() {
        args.push(format!(
            "--only-namespaces={}",
            manifest.only_namespaces.join(",")
        ));
    }
    args.extend(manifest.no_pod_logs.then(|| "--no-pod-logs".to_owned()));
    let token = json!({"name": TOKEN_SECRET, "key": "token", "optional": true});
    let get = |path| json!({"path": path, "port": "health"});
    json!({
        "name": "agent",
        "image": manifest.image,
        "imagePullPolicy": "IfNotPresent",
        "args": args,
        "env": [{"name": "ROADSTEAD_TOKEN", "valueFrom": {"secretKeyRef": token}}],
        "ports": [{"name": "health", "containerPort": 8080}],
        "livenessProbe": {"httpGet": get("/healthz"), "timeoutSeconds": 5, "failureThreshold": 6},
        "readinessProbe": {"httpGet": get("/readyz"), "timeoutSeconds": 5, "periodSeconds": 5},
        "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"memory": "1Gi"}},
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}
