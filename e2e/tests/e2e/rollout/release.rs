use roadstead_e2e::prelude::*;

use crate::placement::label;

#[test]
fn a_crash_looping_release_stops_at_the_canary_and_is_rolled_back() {
    let hub = Hub::start("");
    let planes = std::thread::scope(|scope| {
        let own = [(); 2].map(|()| scope.spawn(|| ControlPlane::private(Controllers::default())));
        let [first, second] = own.map(|starting| starting.join().unwrap());
        [first, second, ControlPlane::shared(Controllers::default())]
    });
    // The canary is last by name, so that only its group can put it first.
    let _agents = [("eu", "1"), ("us", "1"), ("west", "0")]
        .iter()
        .zip(&planes)
        .map(|((name, ring), plane)| {
            let agent = Agent::join(&hub, plane, name);
            label(&hub, name, json!({"env": "prod", "ring": ring}));
            agent
        })
        .collect::<Vec<_>>();
    let ns = unique("shop");
    let release = |image: &str| {
        let flags = format!(
            "--target-namespace {ns} --cluster-selector env=prod --canary ring=0 --max-concurrency 1 --rollback --wait"
        );
        hub.roadstead(&format!("apply -f - --name web {flags}"))
            .stdin(deployment(&ns, "web", image).to_string())
    };
    let live = || {
        planes
            .each_ref()
            .map(|plane| plane.get(&deployment(&ns, "web", "")))
    };
    let generations = || live().map(|web| web["metadata"]["generation"].as_i64().unwrap());
    release(image::RUNS).ok();

    let error = release(image::CRASH_LOOPS).fails();
    assert!(
        error.contains("rolled back to 1") && error.contains("west: CrashLoopBackOff"),
        "{error}"
    );
    let status = hub.roadstead("rollout status web").exits(1).stdout;
    assert!(
        status.contains("RolledBack") && status.contains("canary (mandatory)"),
        "{status}"
    );
    assert_eq!(generations(), [1, 1, 3]);
    assert!(
        live()
            .iter()
            .all(|web| web.text("/spec/template/spec/containers/0/image") == image::RUNS)
    );

    // As a GitOps tool would. The spec still names the bad image, and the release does not restart.
    let again = release(image::CRASH_LOOPS).exits(1);
    assert!(
        again.stdout.lines().all(|line| line.ends_with("unchanged")),
        "{}",
        again.stdout
    );
    hub.roadstead("wait manifestworkreplicaset/web").fails();
    stays("the good release", generations, |now| *now == [1, 1, 3]);
}
