use roadstead_e2e::prelude::*;

use super::fleet::*;

#[test]
fn two_at_a_time_through_a_hub_restart_and_an_edit() {
    let mut t = Fleet::placed("abcd", "");
    let strategy = progressive(json!({"maxConcurrency": 2}));
    t.hub.apply(&t.set("v1", strategy.clone()));
    t.expect("v1 v1 - -");
    t.judge("b", "healthy");
    t.expect("v1 v1 v1 -");

    t.hub.restart();
    t.wait(|rollout| rollout["progress"]["succeeded"] == 1);
    t.hub.apply(&t.set("v2", strategy));
    t.expect_steady("v2 v1 v2 -");
    assert_eq!(
        t.hub.get(&address("web")).condition("PlacementRolledOut")["status"],
        "False"
    );
    t.judge("ac", "healthy");
    t.expect("v2 v2 v2 v2");
    t.judge("bd", "healthy");
    t.hub
        .kubectl("wait manifestworkreplicaset/web --for=condition=PlacementRolledOut --timeout=60s")
        .ok();

    let settled = |t: &Fleet| {
        let works = t
            .hub
            .list("work.open-cluster-management.io/v1", "ManifestWork", "");
        let all = works.into_iter();
        all.map(|one| one["metadata"]["resourceVersion"].clone())
            .collect::<Vec<_>>()
    };
    let before = settled(&t);
    t.hub.restart();
    t.agents
        .values()
        .for_each(|agent| agent.wait_connected(&t.hub));
    stays(
        "no writes to a settled fleet",
        || settled(&t),
        |now| *now == before,
    );
}

#[test]
fn failures_past_the_limit_stop_the_rollout_until_it_is_resumed() {
    let t = Fleet::placed("abc", "");
    let set = t.set(
        "v1",
        progressive(json!({"maxConcurrency": 1, "maxFailures": 1})),
    );
    t.hub
        .apply(&set.with("/spec/roadstead/degradedGracePeriod", "1s"));
    t.expect("v1 - -");
    t.judge("a", "failed");
    t.expect("v1 v1 -");
    t.judge("b", "degraded");
    let error = t.hub.roadstead("wait manifestworkreplicaset/web").fails();
    assert!(
        error.contains("has stopped") && error.contains("failed on a"),
        "{error}"
    );
    assert_eq!(
        t.hub.get(&address("web"))["status"]["summary"]["degraded"],
        2
    );

    t.judge("b", "healthy");
    t.wait(|rollout| rollout["failed"]["count"] == 1);
    t.expect_steady("v1 v1 -");
    t.hub.roadstead("rollout resume web").ok();
    t.expect("v1 v1 v1");
}

#[test]
fn the_next_cluster_waits_for_the_soak() {
    let t = Fleet::placed("ab", "");
    let soaking = |time: &str| {
        t.set(
            "ok",
            progressive(json!({"maxConcurrency": 1, "minSuccessTime": time})),
        )
    };
    t.hub.apply(&soaking("1h"));
    t.hub.wait_health(&work("a", "web", []), "Healthy");
    t.expect_steady("ok -");
    t.hub.apply(&soaking("1s"));
    t.expect("ok ok");
    assert_eq!(
        t.wait_phase("Complete")["status"]["health"]["rollout"]["revision"],
        1
    );
}

#[test]
fn a_timeout_within_the_limit_lets_the_rollout_proceed() {
    let t = Fleet::placed("ab", "");
    t.hub.apply(&t.set(
        "v1",
        progressive(json!({"maxConcurrency": 1, "progressDeadline": "2s", "maxFailures": 2})),
    ));
    t.expect("v1 v1");
    t.judge("b", "healthy");
    let set = t.wait_phase("Complete");
    assert_eq!(
        set["status"]["health"]["rollout"]["failed"]["names"],
        json!(["a"])
    );
    assert_eq!(set.condition("PlacementRolledOut")["status"], "False");
}

#[test]
fn a_progressing_rule_holds_the_gate_and_a_failed_apply_stops_it() {
    let t = Fleet::placed("ab", "");
    let rule = json!({"condition": "Progressing", "type": "CEL", "celExpressions": ["!object.metadata.?annotations.?verdict.hasValue()"]});
    let identifier = resource_identifier(&t.copy('*'), "configmaps");
    let set = t.set("ok", progressive(json!({"maxConcurrency": 1})));
    t.hub.apply(&set.with(
        "/spec/manifestWorkTemplate/manifestConfigs",
        json!([{"resourceIdentifier": identifier, "conditionRules": [rule]}]),
    ));
    t.hub.wait_health(&work("a", "web", []), "Healthy");
    t.expect_steady("ok -");
    t.judge("a", "done");
    t.expect("ok ok");

    let refused = json!([
        config_map(&t.ns, "on-${cluster.name}", "ok2"),
        config_map("absent", "x", "")
    ]);
    let set = set.with("/spec/manifestWorkTemplate/workload/manifests", refused);
    t.judge("b", "done");
    t.wait_phase("Complete");
    t.hub
        .apply(&set.with("/spec/roadstead/degradedGracePeriod", "1s"));
    let failure = t.wait_phase("Failed")["status"]["health"]["rollout"]["failure"].take();
    assert!(failure.text("/message").contains("absent"), "{failure}");
    assert_eq!(t.versions(), "ok2 ok");
}

#[test]
fn a_lost_cluster_is_deferred_and_catches_up_to_the_revision_that_stands() {
    let mut t = Fleet::placed("ab", "--unreachable-after 3s");
    let set = |t: &Fleet, version| {
        t.set(version, progressive(json!({"maxConcurrency": 1})))
            .with("/spec/roadstead/rollback/policy", "Automatic")
    };
    t.hub.apply(&set(&t, "ok1"));
    t.hub.roadstead("wait manifestworkreplicaset/web").ok();
    t.agents["a"].process().kill();
    t.hub.wait_health(&managed_cluster("a"), "Unknown");

    let said = t
        .hub
        .roadstead("apply -f - --wait")
        .stdin(set(&t, "ok2").to_string())
        .ok();
    assert!(said.contains("Deferred (unreachable): a"), "{said}");
    t.hub.apply(&set(&t, "v3"));
    t.expect("ok1 v3");
    t.judge("b", "failed");
    t.wait_phase("RolledBack");
    let fleet_page = t.hub.get_path("/ui/").body;
    assert!(fleet_page.as_str().unwrap().contains(">rolled back<"));
    t.agents.get_mut("a").unwrap().start();
    t.join("c");
    t.expect("ok2 ok2 ok2");
}

#[test]
fn unreadable_progress_blocks_the_set_until_its_message_is_followed() {
    let t = Fleet::placed("a", "");
    t.hub.create(&t.set("ok1", progressive(json!({}))));
    t.wait_phase("Complete");

    t.hub
        .kubectl("annotate manifestworks --all -n a --overwrite roadstead.dev/rollout=damaged")
        .ok();
    let set = t.wait_phase("Blocked");
    assert_eq!(set.text("/status/health/state"), "Degraded");
    let works = t.hub.kubectl("get manifestworks -n a -o yaml").ok();
    assert!(works.contains("roadstead.dev/rollout: damaged"), "{works}");

    let repair = set
        .text("/status/health/message")
        .split('`')
        .nth(1)
        .unwrap();
    t.hub.kubectl(repair.strip_prefix("kubectl ").unwrap()).ok();
    t.wait_phase("Complete");
}
