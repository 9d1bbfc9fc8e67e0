//! The hub's Kubernetes-style API. These tests need no control plane.

mod kubectl;
mod libraries;
mod limits;
mod process;
mod requests;
mod watches;

use roadstead_e2e::prelude::*;
use roadstead_model::kubernetes::manifest::items;

const ALL_WORKS: &str = "/apis/work.open-cluster-management.io/v1/manifestworks";
const WORKS: &str = "/apis/work.open-cluster-management.io/v1/namespaces/c1/manifestworks";

fn small_work(name: &str) -> Value {
    work("c1", name, [&config_map("shop", name, "one")])
}

fn name_of(object: &Value) -> &str {
    object.text("/metadata/name")
}

fn names(list: &Value) -> Vec<&str> {
    items(&list["items"]).iter().map(name_of).collect()
}

fn version_of(object: &Value) -> &str {
    object.text("/metadata/resourceVersion")
}
