//! Computes one pod's resource request by the rule of Kubernetes' scheduler, for jobs' demand and
//! nodes' free capacity.

use serde_json::Value;

use super::Resources;
use crate::kubernetes::{manifest::items, resources::PODS};

/// An error starts with the path of the field, relative to the pod's spec.
pub fn pod_request(spec: &Value) -> Result<Resources, String> {
    let requests_of = |list: &str, index: usize| {
        requests(&spec[list][index]["resources"])
            .map_err(|cause| format!("{list}[{index}].resources.{cause}"))
    };
    let (mut steady, mut start_up) = (Resources::default(), Resources::default());
    for (index, container) in items(&spec["initContainers"]).iter().enumerate() {
        // So far `steady` holds the sidecars that have started.
        let mut at_once = requests_of("initContainers", index)?;
        at_once.add(&steady, 1);
        start_up.raise_to(&at_once);
        if container["restartPolicy"] == "Always" {
            steady = at_once;
        }
    }
    for index in 0..items(&spec["containers"]).len() {
        steady.add(&requests_of("containers", index)?, 1);
    }
    steady.raise_to(&start_up);

    let whole_pod = requests(&spec["resources"]).map_err(|cause| format!("resources.{cause}"))?;
    for (name, amount) in whole_pod.iter() {
        let is_supported = matches!(name, "cpu" | "memory") || name.starts_with("hugepages-");
        // A pod-level limit serves as the request only where no container requests that resource.
        let is_request = !spec["resources"]["requests"][name].is_null();
        if is_supported && (is_request || !steady.lists(name)) {
            steady.set(name, amount);
        }
    }
    let overhead = Resources::read(&spec["overhead"]);
    steady.add(&overhead.map_err(|cause| format!("overhead: {cause}"))?, 1);
    steady.set(PODS, 1.into());
    Ok(steady.without_zeros())
}

/// A limit without a request serves as the request.
fn requests(resources: &Value) -> Result<Resources, String> {
    let read = |field| Resources::read(&resources[field]).map_err(|why| format!("{field}: {why}"));
    let mut amounts = read("limits")?;
    for (name, amount) in read("requests")?.iter() {
        amounts.set(name, amount);
    }
    Ok(amounts)
}
