//! History, metrics, logs and traces. `cargo test --test alerts` has the rules' cases.

mod charts;
mod history;
mod metrics;
mod prometheus;
mod traces;

use roadstead_e2e::prelude::*;

/// The set `default/shop`, for every cluster.
fn release(hub: &Hub, manifest: &Value) {
    let words = "apply -f - --name shop --cluster-selector name!=none";
    let namespace = manifest.text("/metadata/namespace");
    let apply = hub.roadstead(words).args(["--target-namespace", namespace]);
    apply.stdin(manifest.to_string()).ok();
}
