//! Client libraries that were written for Kubernetes, each across a crash of the hub.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use futures::StreamExt;
use kube::{
    api::{Api, ApiResource, DynamicObject, GroupVersionKind},
    config::{KubeConfigOptions, Kubeconfig},
    runtime::{WatchStreamExt, watcher},
};
use roadstead_e2e::{Invocation, PATIENCE};

use super::*;

const PYTHON_CLIENT: &str = "kubernetes==34.1.0";

#[test]
fn a_kube_rs_watcher_misses_nothing_and_lists_only_once() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _entered = runtime.enter();
    for config in [
        watcher::Config::default().page_size(1),
        watcher::Config::default().streaming_lists(),
    ] {
        let mut hub = Hub::start("");
        hub.create(&small_work("a"));
        hub.create(&small_work("b"));
        let kubeconfig = Kubeconfig::read_from(&hub.kubeconfig).unwrap();
        let options = KubeConfigOptions::default();
        let client = runtime.block_on(kube::Config::from_custom_kubeconfig(kubeconfig, &options));
        let kind = GroupVersionKind::gvk(roadstead_model::work::GROUP, "v1", "ManifestWork");
        let works = Api::<DynamicObject>::all_with(
            client.unwrap().try_into().unwrap(),
            &ApiResource::from_gvk(&kind),
        );
        let events = watcher(works, config)
            .default_backoff()
            .filter_map(async |event| {
                Some(match event.ok()? {
                    watcher::Event::Init => return None,
                    watcher::Event::InitApply(work) => format!("listed {}", work.metadata.name?),
                    watcher::Event::InitDone => "ready".to_owned(),
                    watcher::Event::Apply(work) => format!("applied {}", work.metadata.name?),
                    watcher::Event::Delete(work) => format!("deleted {}", work.metadata.name?),
                })
            });
        let mut events = Box::pin(events);
        let mut next = |count| {
            runtime
                .block_on(tokio::time::timeout(
                    PATIENCE,
                    events.by_ref().take(count).collect::<Vec<_>>(),
                ))
                .unwrap()
        };
        assert_eq!(next(3), ["listed a", "listed b", "ready"]);
        hub.create(&small_work("c"));
        assert_eq!(next(1), ["applied c"]);

        hub.restart();
        hub.delete(&small_work("a"));
        hub.create(&small_work("d"));
        assert_eq!(next(2), ["deleted a", "applied d"]);
    }
}

#[test]
fn the_python_client_writes_and_resumes_its_watch() {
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
