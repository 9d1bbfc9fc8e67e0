//! Counts the devices of a ResourceClaim as a resource, so that a quota covers them. The agent calls
//! it for pods that use dynamic resource allocation.

use serde_json::Value;

use super::Resources;
use crate::kubernetes::manifest::{items, text};

/// The classes that the makers' drivers install, and the resources that their device plug-ins offer.
const WELL_KNOWN_CLASSES: [(&str, &str); 2] = [
    ("gpu.nvidia.com", "nvidia.com/gpu"),
    ("gpu.amd.com", "amd.com/gpu"),
];

/// By device class, the most devices that a claim with this spec may get. `None` is all on a node.
pub fn requested(claim_spec: &Value) -> Vec<(&str, Option<i64>)> {
    let requests = items(&claim_spec["devices"]["requests"]).iter();
    // In `v1beta1` a request holds these fields itself.
    let choices = requests.flat_map(|it| {
        items(&it["firstAvailable"])
            .iter()
            .chain([&it["exactly"], it])
    });
    let named = choices.filter(|it| !text(&it["deviceClassName"]).is_empty());
    let count =
        |it: &Value| (it["allocationMode"] != "All").then(|| it["count"].as_i64().unwrap_or(1));
    named
        .map(|it| (text(&it["deviceClassName"]), count(it)))
        .collect()
}

/// The resource that devices of this DeviceClass count as.
pub fn resource_of(class: &Value) -> &str {
    let name = text(&class["metadata"]["name"]);
    let well_known = WELL_KNOWN_CLASSES.iter().find(|(class, _)| *class == name);
    match text(&class["spec"]["extendedResourceName"]) {
        "" => well_known.map_or(name, |(_, resource)| resource),
        resource => resource,
    }
}

/// Adds one request to a claim's total. An unknown count is an error only if `limit` lists it.
pub fn add(
    total: &mut Resources,
    resource: &str,
    count: Option<i64>,
    limit: &Resources,
) -> Result<(), String> {
    match count {
        Some(count) => total.set(resource, total.get(resource) + count.into()),
        None if limit.lists(resource) => {
            return Err(format!(
                "it asks for all {resource} of a node, which a quota cannot count; give a count"
            ));
        }
        None => {}
    }
    Ok(())
}
