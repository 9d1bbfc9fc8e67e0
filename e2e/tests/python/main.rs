//! The official Python client, across a crash of the hub.

// Clippy allows `unwrap` in test functions, but not in their helpers.
#![allow(clippy::unwrap_used)]

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use roadstead_e2e::{Invocation, prelude::*};

const PYTHON_CLIENT: &str = "kubernetes==34.1.0";

#[test]
fn the_python_client_writes_and_resumes_its_watch() {
    let small_work = |name| work("c1", name, [&config_map("shop", name, "one")]);
    let mut hub = Hub::start("");
    let client = Invocation::new(python())
        .arg(repository("e2e/tests/python/client.py"))
        .arg(&hub.kubeconfig)
        .spawn();
    client.wait_for_log("watching");
    hub.create(&small_work("before"));
    client.wait_for_log("ADDED before");
    hub.restart();
    hub.delete(&small_work("before"));
    hub.create(&small_work("last"));
    let output = client.wait();
    assert_eq!(
        output.stdout, "watching\nADDED before\nDELETED before\nADDED last\n",
        "{}",
        output.stderr
    );
}

/// An interpreter that has the official client. It is installed once, beside the build's output.
fn python() -> PathBuf {
    let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join(PYTHON_CLIENT.replace("==", "-"));
    fs::create_dir_all(&home).unwrap();
    let lock = File::create(home.join("lock")).unwrap();
    lock.lock().unwrap();
    let (environment, complete) = (home.join("venv"), home.join("complete"));
    let python = environment.join("bin/python");
    // With the caller's environment, which may name a proxy or an index.
    let run = |command: &mut Command| {
        let output = command
            .output()
            .expect("this test needs python3, with venv and pip");
        assert!(output.status.success(), "{command:?}: {output:?}");
    };
    if !(complete.exists() && python.exists()) {
        run(Command::new("python3")
            .args(["-m", "venv", "--clear"])
            .arg(&environment));
        run(Command::new(&python).args([
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-compile",
            PYTHON_CLIENT,
        ]));
        File::create(complete).unwrap();
    }
    python
}
