//! Which images run where.

use roadstead_e2e::prelude::*;

use crate::{access::login, placement::label};

#[test]
fn versions_are_what_the_pods_run_and_unknown_on_a_lost_cluster() {
    let t = World::start();
    let cluster = t.agent.cluster.clone();
    label(&t.hub, &cluster, json!({"env": "prod"}));
    let release = |hub: &Client, manifest: &Value, flags: &str| {
        let apply = hub.roadstead("apply -f - --name web --cluster-selector env=prod");
        apply.words(flags).stdin(manifest.to_string()).ok();
    };
    let viewer = login(&t.hub, "viewer --role viewer --tenant default");
    let expect = |wanted: Value| {
        let group = || {
            let versions = viewer.roadstead("versions -o json").json();
            let group = &versions["default/web"]["groups"][0];
            json!([group["revision"], group["running"], group["wanted"]])
        };
        eventually("the versions", group, |it| *it == wanted);
    };
    release(&t.hub, &deployment(&t.ns, "web", image::RUNS), "--wait");
    expect(json!([1, [image::RUNS], [image::RUNS]]));
    assert!(viewer.roadstead("versions web").ok().contains("the same"));

    // The old pod stays, since the new one never starts.
    release(&t.hub, &deployment(&t.ns, "web", image::MISSING), "");
    expect(json!([2, [image::RUNS], [image::MISSING]]));
    let page = viewer
        .get_path("/ui/rollouts/default/web/versions")
        .body
        .to_string();
    assert!(
        page.contains("Differ") && page.contains(image::MISSING),
        "{page}"
    );

    t.agent.process().kill();
    expect(json!([2, null, [image::MISSING]]));

    release(
        &t.hub,
        &secret(&t.ns, "token", "hunter2"),
        "--allow-removal",
    );
    let change = |revision: &str| {
        t.hub
            .roadstead("rollout history web --revision")
            .arg(revision)
            .ok()
    };
    let has_line = |text: &str, sign: char, part: &str| {
        text.lines()
            .any(|it| it.starts_with(sign) && it.contains(part))
    };
    let (second, third) = (change("2"), change("3"));
    assert!(
        has_line(&second, '-', image::RUNS) && has_line(&second, '+', image::MISSING),
        "{second}"
    );
    assert!(
        has_line(&third, '+', "Secret")
            && !third.contains("hunter2")
            && !third.contains("aHVudGVyMg"),
        "{third}"
    );
}
