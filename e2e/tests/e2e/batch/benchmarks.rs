//! The benchmarks run, at sizes that measure nothing.

use roadstead_e2e::{Invocation, Tool};

pub fn benchmark(words: &str) -> String {
    // It must find the programs that this test does, and build none.
    let command = Invocation::new(env!("CARGO_BIN_EXE_roadstead-bench"));
    std::env::vars()
        .fold(command, |command, (name, value)| command.env(&name, value))
        .env("ROADSTEAD_BIN_DIR", Tool::Hub.path().parent().unwrap())
        .words(words)
        .ok()
}

#[test]
fn mcads_benchmark_runs() {
    let table = benchmark("mcad --sizes 3 --slots 2 --seconds 1");
    let row: Vec<_> = table.lines().last().unwrap().split_whitespace().collect();
    assert_eq!((row.len(), &row[..2]), (5, &["3", "2"][..]), "{table}");
}

#[test]
fn the_admission_benchmark_runs() {
    let output = benchmark("admission --jobs 60 --queues 7 --clusters 2");
    assert!(output.contains("all 60 were still admitted"), "{output}");
}
