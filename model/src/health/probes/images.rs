//! The images that a workload names, and those that its pods run. Init containers are left out of both.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Subject, deployment};
use crate::kubernetes::{
    manifest::{Identity, items, text},
    workloads,
};

/// Whatever keeps pods running. A Job's images would come and go with its runs.
fn has_images(object: &Value) -> bool {
    let identity = Identity::of(object);
    workloads::is_long_running(identity.group, identity.kind) && !workloads::runs_once(object)
}

/// `None` for a manifest that is no such workload.
pub fn wanted_images(manifest: &Value) -> Option<impl Iterator<Item = &str>> {
    let pod = manifest["spec"].get("template").unwrap_or(manifest);
    let containers = items(&pod["spec"]["containers"]).iter();
    let images = containers.filter_map(|it| it["image"].as_str());
    has_images(manifest).then_some(images)
}

/// As the pods' specs write them, since a runtime's own names for them differ from node to node.
/// `None` under a user's probe, for which no pods are watched.
pub fn running_images(subject: &Subject) -> Option<Vec<String>> {
    let object = Some(subject.object).filter(|it| has_images(it))?;
    let pods = match Identity::of(object).kind {
        "Pod" => vec![object],
        _ if subject.custom.is_some() => return None,
        "Deployment" => deployment::own_pods(object, subject.related),
        _ => subject.related.pods_of(object),
    };
    let running = pods.into_iter().flat_map(|pod| {
        let statuses = items(&pod["status"]["containerStatuses"]);
        let runs = move |container: &&Value| {
            let mut statuses = statuses.iter();
            statuses.any(|it| it["name"] == container["name"] && it["state"]["running"].is_object())
        };
        items(&pod["spec"]["containers"]).iter().filter(runs)
    });
    let images = BTreeSet::from_iter(running.map(|it| text(&it["image"])));
    Some(images.into_iter().map(str::to_owned).collect())
}
