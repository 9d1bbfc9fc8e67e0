//! The alert rules and the hub's metrics, judged by the `promtool` on the `PATH`.

use roadstead_e2e::{Invocation, prelude::*};

fn promtool(words: &str) -> Invocation {
    Invocation::new("promtool").words(words)
}

#[test]
fn the_rules_are_valid_and_fire_as_their_cases_say() {
    let rules = repository("deploy/charts/hub/files/alerts.yaml");
    promtool("check rules").arg(&rules).ok();
    let cases = repository("e2e/tests/alerts/cases.yaml");
    promtool("test rules").arg(&cases).ok();

    let [rules, cases] = [rules, cases].map(|path| std::fs::read_to_string(path).unwrap());
    for (_, alert) in rules.lines().filter_map(|line| line.split_once("alert: ")) {
        assert!(cases.contains(alert), "{alert} has no case");
    }
}

#[test]
fn the_hubs_metrics_follow_the_conventions() {
    let hub = Hub::start("");
    hub.create(&work("c1", "app", [&config_map("shop", "a", "b")]));
    let page = hub.get_path("/metrics").ok();
    assert!(page.text("").contains("roadstead_works{"));
    promtool("check metrics").stdin(page.text("")).ok();
}
