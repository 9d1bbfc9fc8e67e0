//! The two works that an add-on may have beside the one with its objects. They change with no revision,
//! so they are outside the rollout.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::Installation;
use crate::api::{
    add_on::work_name,
    health_probe::Probe,
    work::{
        ManifestConfig, ObjectConfig, ResourceIdentifier, StrategyType, UpdateStrategy, WorkSpec,
    },
};

/// As in Open Cluster Management.
const LEASE_SECONDS: u32 = 300;

pub fn credentials_name(add_on: &str) -> String {
    format!("{}.credentials", work_name(add_on))
}

pub fn lease_name(add_on: &str) -> String {
    format!("{}.lease", work_name(add_on))
}

/// Observes the Lease that the add-on renews.
pub fn lease(add_on: &str, namespace: &str) -> WorkSpec {
    let id = ResourceIdentifier {
        group: "coordination.k8s.io".into(),
        resource: "leases".into(),
        namespace: namespace.into(),
        name: add_on.into(),
    };
    let metadata = json!({"name": add_on, "namespace": namespace});
    let lease =
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata});
    let mut spec = WorkSpec::default();
    spec.workload.manifests.push(lease.into());
    spec.manifest_configs.push(ManifestConfig {
        resource_identifier: id.clone(),
        update_strategy: Some(UpdateStrategy {
            r#type: Some(StrategyType::ReadOnly),
            server_side_apply: None,
        }),
        ..ManifestConfig::default()
    });
    spec.roadstead.objects.push(ObjectConfig {
        resource_identifier: id,
        probe: Some(Probe {
            renewed_within_seconds: Some(LEASE_SECONDS),
            ..Probe::default()
        }),
        ..ObjectConfig::default()
    });
    spec
}

/// A Secret's name, and its keys and values.
pub type Secret = (String, Vec<(&'static str, String)>);

pub fn credentials(installation: &Installation, secrets: Vec<Secret>) -> WorkSpec {
    let (namespace, mut spec) = (&installation.namespace, WorkSpec::default());
    // Both works then own the Namespace, and the last to go deletes it.
    if installation.owns_namespace {
        let object =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        spec.workload.manifests.push(object.into());
    } else if !installation.has_template {
        spec.roadstead.create_namespace = Some(namespace.clone());
    }
    for (name, values) in secrets {
        let data = Value::from_iter(
            values
                .into_iter()
                .map(|(key, text)| (key, BASE64_STANDARD.encode(text))),
        );
        let metadata = json!({"name": name, "namespace": namespace});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
        spec.workload.manifests.push(secret.into());
    }
    spec
}
