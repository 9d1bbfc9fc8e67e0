use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use roadstead_model::canonical;

use super::*;

const VALUE: &str = "correct-horse-battery";

fn reveals(text: &str) -> bool {
    text.contains(VALUE) || text.contains(&BASE64_STANDARD.encode(VALUE))
}

#[test]
fn a_secret_reaches_neither_a_viewer_nor_the_disk() {
    let t = World::builder().no_controllers().start();
    let db = secret(&t.ns, "db", VALUE);
    let refused = secret(&t.ns, "refused", "").with("/data/key", format!("{VALUE}!"));
    let id = resource_identifier(&db, "secrets");
    let config = json!({
        "resourceIdentifier": id,
        "feedbackRules": [{"type": "JSONPaths", "jsonPaths": [{"name": "one", "path": ".data.key"}, {"name": "all", "path": ".data"}]}],
        "conditionRules": [{"condition": "Set", "type": "CEL", "celExpressions": ["true"], "messageExpression": "object.data.key"}],
    });
    let probe = json!({"resourceIdentifier": id, "probe": {"degraded": "true", "healthy": "false", "message": "object.data.key"}});
    let work = t
        .work("app", [&db, &refused])
        .with("/spec/manifestConfigs", json!([config]))
        .with("/spec/roadstead/objects", json!([probe]));
    let patch = json!({"target": {"kind": "Secret"}, "merge": {"stringData": {"key": VALUE}}});
    let set =
        replica_set("shop", &db).with("/spec/roadstead/overrides", json!([{"patches": [patch]}]));
    let viewer = login(&t.hub, "viewer --role viewer");
    let watch = viewer.watch(&format!("{WORKS}?watch=true")).unwrap();
    t.hub
        .kubectl("apply -f -")
        .stdin(format!("{work}{set}"))
        .ok();
    let live = t.hub.wait_health(&work, "Degraded");
    assert!(
        reveals(&live.entry("db")["statusFeedback"].to_string())
            && reveals(&live["metadata"].to_string())
    );
    eventually(
        "an Event and a revision",
        || viewer.kubectl("get events,rolloutrevisions -A").ok(),
        |all| all.contains("manifestwork/app") && all.contains("rolloutrevision"),
    );

    let path = t.hub.path(&work);
    let mut shown = vec![
        viewer
            .kubectl("get roadstead,events -A -o yaml --show-managed-fields")
            .output()
            .stdout,
        viewer
            .kubectl("get mw,manifestworkreplicasets,events -A -o wide")
            .ok(),
        viewer
            .kubectl("describe mw,manifestworkreplicasets -A")
            .ok(),
        viewer.roadstead("describe app --cluster c1").ok(),
        viewer.roadstead("health -o json").ok(),
        viewer.get_path(&format!("{path}/status")).ok().to_string(),
        grpc(&viewer, "GetWork", &json!({"cluster": "c1", "name": "app"})).ok(),
        viewer
            .get_path(&format!("{WORKS}?fieldSelector=spec.workload.manifests=x"))
            .refused(400),
    ];
    assert!(
        shown[0].contains("kind: RolloutRevision") && shown[0].contains("key: (hidden)"),
        "{}",
        shown[0]
    );
    for shape in ["Table", "PartialObjectMetadata"] {
        let accept = format!("application/json;as={shape};g=meta.k8s.io;v=v1");
        let answer = viewer.try_send(
            "GET",
            &format!("{path}?includeObject=Object"),
            &[("accept", &accept)],
            b"",
        );
        shown.push(answer.unwrap().ok().to_string());
    }
    let until_degraded = watch.inspect(|event| shown.push(event.to_string()));
    assert!(
        { until_degraded }.any(|event| event.text("/object/status/health/state") == "Degraded")
    );
    // A dry run or a preview would tell whether a guess is right.
    viewer
        .request("PATCH", &format!("{path}?dryRun=All"), &json!({}))
        .refused(403);
    viewer
        .request("POST", &format!("{}/preview", t.hub.path(&set)), &json!({}))
        .refused(403);
    let revisions = t
        .hub
        .list("roadstead.dev/v1alpha1", "RolloutRevision", "shop");
    let digests = [&live, &t.hub.get(&set), &revisions[0]]
        .map(|object| canonical::digest_of(&object["spec"]));
    let gives_away =
        |text: &str| reveals(text) || digests.iter().any(|digest| text.contains(&digest[..10]));
    for text in shown {
        assert!(!gives_away(&text), "{text}");
    }
    let copied = t.hub.request("PUT", &path, &viewer.get(&work));
    assert!(copied.refused(422).contains("values hidden"));

    t.hub.process.kill();
    for file in fs::read_dir(&t.hub.data_dir)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        assert!(
            !gives_away(&String::from_utf8_lossy(&fs::read(&file).unwrap())),
            "{file:?}"
        );
    }
    assert!(!reveals(&t.hub.process.logs()));
}

#[test]
fn a_hub_starts_only_with_the_key_of_its_database() {
    let key = scratch_dir("keys").join("key");
    let mut hub = Hub::start(&format!("--encryption-key-file {}", key.display()));
    let created = hub.create(&work("c1", "app", [&secret("default", "db", VALUE)]));
    hub.process.kill();
    assert!(!hub.data_dir.join("encryption-key.json").exists());
    let right = fs::read(&key).unwrap();

    fs::remove_file(&key).unwrap();
    assert!(hub.command().fails().contains("is missing") && !key.exists());
    for (version, expected) in [(1, "another key"), (2, "format version 2")] {
        let other = json!({"formatVersion": version, "key": BASE64_STANDARD.encode([7; 32])});
        fs::write(&key, other.to_string()).unwrap();
        let complaint = hub.command().fails();
        assert!(complaint.contains(expected), "{complaint}");
    }
    fs::write(&key, right).unwrap();
    hub.restart();
    assert_eq!(hub.get(&created)["spec"], created["spec"]);
}
