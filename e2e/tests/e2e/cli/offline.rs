//! What works with no hub.

use std::process::{Command, Stdio};

use roadstead_e2e::prelude::*;

use super::{assert_has, documents};

#[test]
fn probe_explains_saved_objects_and_succeeds_whatever_the_verdict() {
    let objects = [
        config_map("shop", "settings", "a"),
        deployment("shop", "web", image::RUNS),
        job("shop", "migrate", image::FAILS).with(
            "/status",
            json!({"conditions": [{"type": "Failed", "status": "True"}]}),
        ),
        widget("example.com", "shop", "gear"),
    ];
    let probe = |flags: &str| {
        let verdicts = Tool::Roadstead
            .run("probe -f - -o json")
            .words(flags)
            .stdin(documents(&objects))
            .json();
        let verdicts = verdicts.as_array().unwrap().iter().map(|verdict| {
            let keys: Vec<_> = verdict.as_object().unwrap().keys().collect();
            assert_eq!(keys, ["kind", "message", "name", "reason", "state"]);
            format!("{} {}", verdict.text("/name"), verdict.text("/state"))
        });
        verdicts.collect::<Vec<_>>()
    };
    assert_eq!(
        probe(""),
        [
            "settings Healthy",
            "web Unknown",
            "migrate Failed",
            "gear Unknown"
        ]
    );

    let custom = object("roadstead.dev/v1alpha1", "HealthProbe", "", "widgets").with(
        "/spec",
        json!({"group": "example.com", "kind": "Widget", "probe": {"existenceIsEnough": true}}),
    );
    let custom = scratch_file("probe.json", custom.to_string());
    assert_eq!(probe(&format!("--probes {custom}"))[3], "gear Healthy");
}

#[test]
fn wrong_usage_exits_with_2() {
    let plain = config_map("shop", "a", "a");
    let cases = [
        ("apply", &plain, "--filename"),
        ("apply -f - --cluster c1", &plain, "add --name WORK"),
        ("apply -f - --cluster c1 -n c2 --name a", &plain, "disagree"),
        (
            "apply -f - --target-namespace shop",
            &work("c1", "a", [&plain]),
            "plain manifests",
        ),
        (
            "apply -f - --cluster c1 --name a --target-namespace A_",
            &plain,
            "--target-namespace \"A_\" must",
        ),
        ("wait a --timeout 60", &plain, "a number and a unit"),
        ("delete a --cluster=", &plain, "empty"),
    ];
    for (words, input, expected) in cases {
        let output = Tool::Roadstead.run(words).stdin(input.to_string()).exits(2);
        assert_has(&output.stderr, &[expected]);
    }
}

#[test]
fn completions_are_printed_and_a_closed_pipe_is_no_error() {
    for shell in ["bash", "zsh", "fish"] {
        assert_has(
            &Tool::Roadstead.run("completion").arg(shell).ok(),
            &["join-token", "target-namespace"],
        );
    }
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = Command::new(Tool::Roadstead.path());
    command
        .args(["completion", "bash"])
        .stdout(writer)
        .stderr(Stdio::piped());
    let output = command.output().unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{output:?}"
    );
}
