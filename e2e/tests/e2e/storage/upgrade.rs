//! Every release must read what the first one stored. The files in `format-1` are never made again.
//!
//! The database and its backup are of one hub, whose keys protect nothing. `objects.json` is what
//! its API showed.

use std::{fs, path::PathBuf};

use roadstead_e2e::{Postgres, prelude::*};

use super::{command, new_path};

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

/// Nothing is missing, and no planner or repeated apply makes a new generation of anything.
fn assert_taken_up(hub: &Hub) {
    let objects = fs::read(stored("objects.json")).unwrap();
    let objects: Vec<Value> = serde_json::from_slice(&objects).unwrap();
    let essence = |object: &Value| {
        let parts = [
            "/metadata/uid",
            "/metadata/generation",
            "/spec",
            "/status/resourceStatus",
        ];
        parts.map(|part| object.pointer(part).cloned())
    };
    let mut works = objects.iter().filter(|it| it["kind"] == "ManifestWork");
    let work = works
        .find(|it| it["metadata"]["name"] == "feedback")
        .unwrap();
    hub.apply(
        &object(work.text("/apiVersion"), "ManifestWork", "c1", "feedback")
            .with("/spec", work["spec"].clone()),
    );
    let expected: Vec<_> = objects.iter().map(essence).collect();
    stays(
        "the stored objects",
        || Vec::from_iter(objects.iter().map(|object| essence(&hub.get(object)))),
        |found| *found == expected,
    );
}

#[test]
fn a_database_of_format_1_is_taken_up() {
    let dir = scratch_dir("format-1");
    for name in ["hub.db", "encryption-key.json"] {
        fs::copy(stored(name), dir.join(name)).unwrap();
    }
    assert_taken_up(&Hub::start_in(dir, ""));
}

#[test]
fn a_backup_of_format_1_is_restored() {
    let database = Postgres::start();
    let words = format!("--database {} --input", database.url());
    let restore = command("restore", &PathBuf::from(new_path("data")), &words);
    restore.arg(stored("hub.backup")).ok();
    assert_taken_up(&Hub::on(&database, ""));
}

#[test]
#[ignore = "not a test: writes the files for a new format into target/stored-format"]
fn store_this_format() {
    let t = World::start();
    for (name, flags) in [
        ("rollout", "--wait"),
        ("work-feedback", "--cluster c1 --wait"),
        ("health-probe", ""),
    ] {
        let example = repository(&format!("deploy/examples/{name}.yaml"));
        t.hub
            .roadstead(&format!("apply {flags} -f"))
            .arg(example)
            .ok();
    }
    let held = json!({"namespaces": ["team"], "hold": true});
    t.hub.create(&queue("team").with("/spec", held));
    t.hub
        .create(&wrapper(&job("team", "waiting", image::COMPLETES)));
    let gone = t.work("gone", [&config_map(&t.ns, "gone", "a")]);
    t.deliver(&gone, "Healthy");
    t.remove(&gone);
    t.agent.wait_quiet();

    let dir = PathBuf::from(repository("target/stored-format"));
    fs::create_dir_all(&dir).unwrap();
    let kinds = "manifestworks,manifestworkreplicasets,rolloutrevisions,placements,\
                 managedclustersetbindings,managedclusters,healthprobes,queues,appwrappers";
    let all = t.hub.kubectl("get -A -o json").arg(kinds).json();
    fs::write(dir.join("objects.json"), format!("{:#}\n", all["items"])).unwrap();
    t.hub.process.terminate();
    for name in ["hub.db", "encryption-key.json"] {
        fs::copy(t.hub.data_dir.join(name), dir.join(name)).unwrap();
    }
    command("backup", &t.hub.data_dir, "--output")
        .arg(dir.join("hub.backup"))
        .ok();
}
