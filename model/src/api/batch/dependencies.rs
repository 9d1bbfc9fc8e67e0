//! The claims, Secrets and ConfigMaps without which a job's pods cannot start. The agent looks for
//! them before it creates anything, so that the job can go to a cluster that has them.

use std::collections::BTreeSet;

use serde_json::Value;

use super::templates;
use crate::kubernetes::{
    builtin,
    manifest::{Identity, items, text},
    workloads::pod_specs,
};

/// A kind of the core group, and a name in the job's namespace.
pub type Dependency = (&'static str, String);

const CLAIM: &str = "PersistentVolumeClaim";

/// Those that the job's objects do not provide. It is empty if an operator might make them.
pub fn of(objects: impl Iterator<Item = Value>) -> BTreeSet<Dependency> {
    let (mut needed, mut own, mut operated) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    for object in objects {
        let Identity {
            group, kind, name, ..
        } = Identity::of(&object);
        own.insert((kind.to_owned(), name.to_owned()));
        if !builtin::is_group(group) {
            if templates::of_known_kind(&object).is_none() {
                return BTreeSet::new();
            }
            operated.push(name.to_owned());
        }
        pod_specs(&object)
            .into_iter()
            .for_each(|spec| collect(spec, &mut needed));
        let claim_templates = items(&object["spec"]["volumeClaimTemplates"]).iter();
        own.extend(claim_templates.map(|it| (CLAIM.into(), text(&it["metadata"]["name"]).into())));
    }
    // An operator names what it makes after the job, as MPI's `NAME-ssh`.
    needed.retain(|(kind, name): &Dependency| {
        !own.contains(&(kind.to_string(), name.clone()))
            && !operated.iter().any(|it| name.contains(it))
    });
    needed
}

fn collect(spec: &Value, needed: &mut BTreeSet<Dependency>) {
    let mut add = |kind: &'static str, reference: &Value, field: &str| {
        if reference["optional"] != true && !text(&reference[field]).is_empty() {
            needed.insert((kind, text(&reference[field]).into()));
        }
    };
    let containers = || {
        items(&spec["initContainers"])
            .iter()
            .chain(items(&spec["containers"]))
    };
    // The kubelet sets up only the volumes that a container uses.
    let is_used = |volume: &&Value| {
        let mut uses = containers().flat_map(|it| items(&it["volumeMounts"]));
        !volume["persistentVolumeClaim"].is_null() || uses.any(|it| it["name"] == volume["name"])
    };
    for volume in items(&spec["volumes"]).iter().filter(is_used) {
        add(CLAIM, &volume["persistentVolumeClaim"], "claimName");
        add("Secret", &volume["secret"], "secretName");
        add("ConfigMap", &volume["configMap"], "name");
        for source in items(&volume["projected"]["sources"]) {
            add("Secret", &source["secret"], "name");
            add("ConfigMap", &source["configMap"], "name");
        }
    }
    for container in containers() {
        for variable in items(&container["env"]) {
            add("Secret", &variable["valueFrom"]["secretKeyRef"], "name");
            add(
                "ConfigMap",
                &variable["valueFrom"]["configMapKeyRef"],
                "name",
            );
        }
        for source in items(&container["envFrom"]) {
            add("Secret", &source["secretRef"], "name");
            add("ConfigMap", &source["configMapRef"], "name");
        }
    }
    // Kubernetes puts it in every namespace, and the namespace may have yet to be created.
    needed.remove(&("ConfigMap", "kube-root-ca.crt".into()));
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_required_and_nothing_in_the_job_can_make_is_needed() {
        let object = |version: &str, kind: &str, name: &str| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}});
        let mut pod = object("v1", "Pod", "train");
        pod["spec"] = json!({
            "volumes": [
                {"name": "a", "persistentVolumeClaim": {"claimName": "data"}},
                {"name": "b", "configMap": {"name": "own"}}, {"name": "unused", "secret": {"secretName": "x"}},
            ],
            "containers": [{
                "volumeMounts": [{"name": "b"}],
                "envFrom": [{"secretRef": {"name": "token"}}, {"secretRef": {"name": "extra", "optional": true}}],
            }],
        });
        let beside = |other: Value| Vec::from_iter(of([pod.clone(), other].into_iter()));
        assert_eq!(
            beside(object("v1", "ConfigMap", "own")),
            [(CLAIM, "data".into()), ("Secret", "token".into())]
        );
        assert_eq!(
            beside(object("cert-manager.io/v1", "Certificate", "tls")),
            []
        );
    }
}
