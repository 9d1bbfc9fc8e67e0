//! Starting, stopping and killing the hub.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use super::*;

#[test]
fn what_was_acknowledged_survives_a_kill() {
    let mut hub = Hub::start("");
    let (client, started): (&Client, _) = (&hub, &AtomicUsize::new(0));
    let write_until_refused = || {
        let create = || {
            client
                .try_request(
                    "POST",
                    WORKS,
                    &small_work(&format!("w{}", started.fetch_add(1, Relaxed))),
                )
                .ok()
        };
        Vec::from_iter(std::iter::from_fn(create).map(|answer| answer.ok()))
    };
    let acknowledged: Vec<_> = thread::scope(|scope| {
        let writers = [(); 4].map(|()| scope.spawn(write_until_refused));
        eventually(
            "many writes",
            || started.load(Relaxed),
            |count| *count > 100,
        );
        hub.process.kill();
        writers
            .into_iter()
            .flat_map(|writer| writer.join().unwrap())
            .collect()
    });
    hub.restart();
    let found = hub.get_path(WORKS).ok();
    assert!(acknowledged.len() > 90);
    for work in &acknowledged {
        assert!(items(&found["items"]).contains(work), "{work}");
    }
}

#[test]
fn a_directory_serves_one_hub_and_is_private() {
    let mut hub = Hub::start("");
    let kubeconfig = fs::read(&hub.kubeconfig).unwrap();
    let free_ports = "--listen 127.0.0.1:0 --agent-listen 127.0.0.1:0 --data-dir";
    assert!(
        Tool::Hub
            .run(free_ports)
            .arg(&hub.data_dir)
            .fails()
            .contains("another hub is using")
    );
    assert_eq!(fs::read(&hub.kubeconfig).unwrap(), kubeconfig);
    let same_port = format!(
        "--listen {} --agent-listen 127.0.0.1:0 --data-dir",
        hub.api_port
    );
    assert!(
        Tool::Hub
            .run(&same_port)
            .arg(scratch_dir("other"))
            .fails()
            .contains("(--listen)")
    );

    for entry in fs::read_dir(&hub.data_dir).unwrap() {
        let path = entry.unwrap().path();
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o077,
            0,
            "{path:?}"
        );
        let has_token = String::from_utf8_lossy(&fs::read(&path).unwrap()).contains(&hub.token);
        assert_eq!(has_token, path == hub.kubeconfig, "{path:?}");
    }

    let token = hub.token.clone();
    hub.flags = format!(
        "--advertise-url https://localhost:{}",
        hub.api_port.address().port()
    );
    hub.restart();
    let client = Client::from_kubeconfig(&hub.kubeconfig).unwrap();
    assert!(client.url.starts_with("https://localhost:") && client.token == token);
    client.get_path(WORKS).ok();
}

#[test]
fn sigterm_ends_watches_with_a_bookmark_and_exits_0() {
    let hub = Hub::start("");
    let mut watch = hub
        .watch(&format!("{WORKS}?watch=true&allowWatchBookmarks=true"))
        .unwrap();
    hub.create(&small_work("web"));
    assert_eq!(watch.next().unwrap()["type"], "ADDED");
    let output = hub.process.terminate();
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    assert_eq!(watch.last().unwrap()["type"], "BOOKMARK");
}
