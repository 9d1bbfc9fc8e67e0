use super::*;

/// As a kubelet would write it. `subject` is as the cluster has it.
fn event(kind: &str, subject: &Value, sort: &str, message: &str) -> Value {
    let metadata = &subject["metadata"];
    let about = json!({
        "apiVersion": "v1", "kind": kind,
        "namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"],
    });
    object(
        "v1",
        "Event",
        subject.text("/metadata/namespace"),
        &unique("event"),
    )
    .with("/involvedObject", about)
    .with("/type", sort)
    .with("/reason", "FailedMount")
    .with("/count", 12)
    .with("/message", message)
}

#[test]
fn describe_shows_the_warnings_about_unhealthy_objects_and_what_they_own() {
    let t = World::start();
    let stuck = deployment(&t.ns, "stuck", image::NEVER_STARTS);
    let fine = pod(&t.ns, "fine", image::RUNS);
    // The real ReplicaSet controller warns that it cannot create this one's pods.
    let refused = deployment(&t.ns, "refused", image::RUNS)
        .with("/spec/template/spec/serviceAccountName", "absent");
    let app = t.work("app", [&stuck, &fine, &refused]);
    t.deliver(&app, "Degraded");
    t.hub.wait(&app, |live| {
        live.entry("fine")["health"]["state"] == "Healthy"
    });
    let pods = eventually(
        "both pods",
        || t.cluster.list("v1", "Pod", &t.ns),
        |pods| pods.len() == 2,
    );
    let stranger = t
        .cluster
        .create(&pod(&t.ns, "stranger", image::NEVER_STARTS));
    for (subject, sort, message) in [
        (&pods[0], "Warning", "unwanted: its object is healthy"),
        (&stranger, "Warning", "unwanted: not the work's"),
        (&pods[1], "Normal", "unwanted: no warning"),
        (&pods[1], "Warning", "secret \x1b[2J\"tls\" not found"),
    ] {
        t.cluster.create(&event("Pod", subject, sort, message));
    }

    let viewer = login(&t.hub, "viewer --role viewer");
    let describe = |name| viewer.roadstead("describe").arg(name).ok();
    let shown = eventually(
        "the warnings",
        || describe("app"),
        |it| it.contains("ReplicaSet "),
    );
    let (_, section) = shown.split_once("Warning events on c1:").unwrap();
    assert_has(section, "serviceaccount \"absent\" not found");
    let row = section
        .lines()
        .find(|line| line.contains("\"tls\" not found"))
        .unwrap();
    let name = format!("{}/{}", t.ns, pods[1].text("/metadata/name"));
    let cells: Vec<_> = row.split_whitespace().collect();
    assert_eq!(cells[1..5], ["12", "Pod", &name, "FailedMount"]);
    assert!(
        !shown.contains("unwanted") && !shown.contains('\x1b'),
        "{shown}"
    );

    t.deliver(&observer_of(&t, &stuck), "Progressing");
    assert_has(&describe("observer"), "\"tls\" not found");

    let quiet = t.work("quiet", [&job(&t.ns, "quiet", image::RUNS)]);
    t.deliver(&quiet, "Progressing");
    assert_has(&describe("quiet"), "No recent warning events on c1.");

    t.link.cut();
    let is_told =
        |it: &String| it.contains("Warning events are not available: cluster c1 is not connected");
    assert_has(
        &eventually("the reason", || describe("app"), is_told),
        "Conditions:",
    );
}
