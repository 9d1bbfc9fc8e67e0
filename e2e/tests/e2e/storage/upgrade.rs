//! Every release must read what the first one stored. The files in `format-1` are never made again.

use std::fs;

use roadstead_e2e::prelude::*;

fn stored(name: &str) -> String {
    repository(&format!("e2e/tests/e2e/storage/format-1/{name}"))
}

#[test]
fn a_ledger_of_format_1_is_taken_up() {
    let mut t = World::builder().no_controllers().start_without_agent();
    t.cluster.create(&namespace("golden"));
    t.cluster.create(&namespace(&t.agent.namespace));
    let secrets = fs::read(stored("ledger.json")).unwrap();
    for secret in serde_json::from_slice::<Vec<Value>>(&secrets).unwrap() {
        t.cluster
            .create(&secret.with("/metadata/namespace", t.agent.namespace.as_str()));
    }
    t.agent.start();

    let live = t.cluster.wait_exists(&config_map("golden", "settings", ""));
    assert_eq!(live["data"]["key"], "value");
    assert_eq!(
        live["metadata"]["managedFields"][0]["manager"],
        "roadstead/golden"
    );
    assert!(live["metadata"]["labels"]["roadstead.dev/agent"].is_string());
}
