//! Every file in `deploy/examples` works as its comment says.

use std::fs;

use roadstead_e2e::prelude::*;

/// The `roadstead` and `kubectl` lines in a file's opening comment.
fn commands(text: &str) -> Vec<&str> {
    let comment = text.lines().map_while(|line| line.strip_prefix('#'));
    comment
        .filter_map(|line| line.strip_prefix("   "))
        .collect()
}

#[test]
fn the_commands_in_each_example_succeed() {
    let t = World::builder().private().start();
    let dir = repository("deploy/examples");
    for entry in fs::read_dir(&dir).unwrap() {
        let path = entry.unwrap().path();
        let text = fs::read_to_string(&path).unwrap();
        let name = path.file_name().unwrap().to_str().unwrap();
        let commands = commands(&text);
        assert!(
            commands.iter().any(|line| line.contains(name)),
            "{name} does not say how to apply it"
        );
        for line in commands {
            let command = match line.split_once(' ') {
                Some(("roadstead", arguments)) => t.hub.roadstead(arguments),
                Some(("kubectl", arguments)) => t.hub.kubectl(arguments),
                _ => panic!("{name} names an unknown program: {line}"),
            };
            let output = command.current_dir(&dir).exits(0);
            assert!(
                !output.stderr.to_lowercase().contains("warning"),
                "{line}: {}",
                output.stderr
            );
        }
    }
    for (name, verdict) in [
        ("web", "Healthy"),
        ("hello", "Healthy"),
        ("feedback", "Healthy"),
        ("report", "Succeeded"),
    ] {
        t.hub.wait_health(&t.work(name, []), verdict);
    }
}
