//! The applications that the fleet runs.

use roadstead_e2e::prelude::*;

const PLACEMENT: &str = "everywhere";
const VARIABLES: usize = 24;
/// Brings the manifests to about 10 KiB.
const SETTINGS: usize = 140;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Content {
    /// Each application has the same manifests on every cluster
    Shared,
    /// The cluster's name is substituted in, so no two works have the same manifests
    Distinct,
}

/// What the sets need before they can reach every cluster.
pub fn placement() -> [Value; 2] {
    let group = "cluster.open-cluster-management.io";
    [
        object(
            &format!("{group}/v1beta2"),
            "ManagedClusterSetBinding",
            "default",
            "global",
        )
        .with("/spec/clusterSet", "global"),
        object(
            &format!("{group}/v1beta1"),
            "Placement",
            "default",
            PLACEMENT,
        )
        .with("/spec", json!({})),
    ]
}

pub fn name(number: usize) -> String {
    format!("application-{number:03}")
}

/// Puts one release of an application on every cluster at once.
pub fn set(number: usize, release: i64, content: Content) -> Value {
    let name = name(number);
    let manifests = manifests(
        &name,
        release,
        content,
        fastrand::Rng::with_seed(number as u64),
    );
    let feedback = json!({
        "resourceIdentifier": resource_identifier(&manifests[0], "deployments"),
        "feedbackRules": [{"type": "WellKnownStatus"}],
    });
    let spec = json!({
        "placementRefs": [{"name": PLACEMENT}],
        "roadstead": {"substitute": content == Content::Distinct},
        "manifestWorkTemplate": {"workload": {"manifests": manifests}, "manifestConfigs": [feedback]},
    });
    object(
        "work.open-cluster-management.io/v1alpha1",
        "ManifestWorkReplicaSet",
        "default",
        &name,
    )
    .with(
        "/metadata/labels",
        json!({"app.kubernetes.io/name": name, "team": "shop"}),
    )
    .with("/spec", spec)
}

pub fn manifest_bytes(set: &Value) -> usize {
    set["spec"]["manifestWorkTemplate"]["workload"]["manifests"]
        .to_string()
        .len()
}

/// The values are random, so that they compress no better than real ones.
fn manifests(name: &str, release: i64, content: Content, mut random: fastrand::Rng) -> [Value; 3] {
    let mut value = || format!("{:016x}", random.u64(..));
    let cluster = match content {
        Content::Shared => "any",
        Content::Distinct => "${cluster.name}",
    };
    let mut env = vec![json!({"name": "CLUSTER", "value": cluster})];
    env.extend(
        (0..VARIABLES)
            .map(|index| json!({"name": format!("SHOP_OPTION_{index}"), "value": value()})),
    );
    let probe = |path: &str| json!({"httpGet": {"path": path, "port": 8080}, "periodSeconds": 10});
    let container = json!({
        "name": "main",
        "image": format!("registry.example.com/shop/{name}:1.{release}.0"),
        "env": env,
        "ports": [{"name": "http", "containerPort": 8080}],
        "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"memory": "512Mi"}},
        "livenessProbe": probe("/healthz"),
        "readinessProbe": probe("/readyz"),
        "securityContext": {"runAsNonRoot": true, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "settings", "mountPath": "/etc/shop"}],
    });
    let pod = json!({"containers": [container], "volumes": [{"name": "settings", "configMap": {"name": name}}]});
    let setting = |index| format!("shop.catalogue.partition-{index}.route = {}\n", value());
    [
        deployment(name, name, "").with("/spec/template/spec", pod),
        service(name, name),
        config_map(name, name, &(0..SETTINGS).map(setting).collect::<String>()),
    ]
}
