//! What bounds the hub's memory: header sizes, unauthenticated connections and the request budget.

use roadstead_e2e::{RawConnection, scripted::ScriptedAgent};

use super::*;

fn work_of(name: &str, kibibytes: usize) -> Value {
    let large = config_map("shop", name, &"x".repeat(kibibytes << 10));
    work("c1", name, [&large])
}

fn editor(hub: &Hub, name: &str) -> String {
    let token = object("roadstead.dev/v1alpha1", "AccessToken", "", name);
    let created = hub.create(&token.with("/spec/role", "editor"));
    created.text("/status/token").to_owned()
}

/// An upload that holds its declared size of the budget. The hub asks for the body only after it
/// has reserved that.
fn stalled_upload(hub: &Hub, token: &str, kibibytes: usize) -> RawConnection {
    let headers = format!(
        "Content-Length: {}\r\nExpect: 100-continue\r\n",
        kibibytes << 10
    );
    let mut upload = RawConnection::request(hub, token, "POST", WORKS, &headers);
    assert_eq!(upload.status().unwrap(), 100);
    upload
}

#[test]
fn large_headers_fit_and_larger_ones_are_refused() {
    let hub = Hub::start("");
    let status = |port, bytes| {
        let head = format!("GET /version HTTP/1.1\r\nX: {}", "a".repeat(bytes));
        // Without its end, so that the hub has read all that was sent when it closes.
        let head = if bytes % 1024 == 0 {
            &head[..bytes]
        } else {
            &(head + "\r\n\r\n")
        };
        RawConnection::send(&hub, port, head)
            .unwrap()
            .status()
            .unwrap()
    };
    assert_eq!(status(&hub.api_port, 60_000), 200);
    assert_eq!(status(&hub.api_port, 64 << 10), 431);
    assert_eq!(status(&hub.agent_port, 15_000), 404);
    assert_eq!(status(&hub.agent_port, 16 << 10), 431);
}

#[test]
fn a_crowd_without_tokens_displaces_only_its_own_oldest() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )
    .unwrap();

    let hub = Hub::start("");
    let mut client = RawConnection::request(&hub, &hub.token, "GET", WORKS, "");
    assert_eq!(client.status().unwrap(), 200);
    let start = "GET /version HTTP/1.1\r\n";
    let connect = |_| RawConnection::send(&hub, &hub.api_port, start).unwrap();
    let mut crowd = Vec::from_iter((0..1100).map(connect));
    let finish = |connection: &mut RawConnection, rest: &str| {
        connection
            .write(rest)
            .and_then(|()| connection.status())
            .ok()
    };
    assert_eq!(finish(&mut crowd[0], "\r\n"), None);
    assert_eq!(finish(&mut crowd[1099], "\r\n"), Some(200));
    assert_eq!(finish(&mut client, &format!("{start}\r\n")), Some(200));
    ScriptedAgent::joined(&hub, "c1").connect(&hub, &[]);
}

#[test]
fn a_full_budget_refuses_only_large_requests_and_one_caller_cannot_fill_it() {
    let hub = Hub::start("--request-memory 16Mi");
    let big = work_of("big", 500).with("/metadata/finalizers", json!(["example.com/hold"]));
    hub.create(&big);
    let fill_share = |name| {
        let token = editor(&hub, name);
        let uploads = [4096, 4096].map(|size| stalled_upload(&hub, &token, size));
        (hub.with_token(&token), uploads)
    };
    let (greedy, _uploads) = fill_share("first");
    let refusal = greedy.get_path(&hub.path(&big));
    assert_eq!(refusal.headers["retry-after"], "1");
    assert!(refusal.refused(429).contains("busy"));
    hub.get(&big);

    let second = fill_share("second");
    hub.get_path(&hub.path(&big)).refused(429);
    hub.try_create(&work_of("other", 500)).refused(429);
    hub.create(&small_work("small"));
    hub.get_path("/healthz").ok();
    let deleted = hub.request("DELETE", &hub.path(&big), &Value::Null).ok();
    assert!(deleted["metadata"]["deletionTimestamp"].is_string());

    // A list and the command line wait for room.
    let waiting = [
        "get manifestwork big -n c1 -o json",
        "get manifestworks -n c1 -o json",
    ]
    .map(|words| hub.roadstead(words).spawn());
    stays(
        "both to wait",
        || waiting.iter().all(|it| it.is_running()),
        |both| *both,
    );
    drop(second);
    for command in waiting {
        command.wait();
        assert!(command.stdout().contains("xxxx"), "{}", command.stderr());
    }
}

#[test]
fn watches_that_read_nothing_share_one_copy_of_a_large_work() {
    let hub = Hub::start("--request-memory 64Mi");
    // More than a socket buffers. A copy for each watch would be several times the budget.
    let big = work_of("big", 7 << 10);
    hub.create(&big);
    let (path, token) = (format!("{WORKS}?watch=true"), editor(&hub, "watcher"));
    let mut watches = [(); 40].map(|()| RawConnection::request(&hub, &token, "GET", &path, ""));
    assert!(watches.iter_mut().all(|it| it.status().unwrap() == 200));
    let watcher = hub.with_token(&token);
    let first = watcher.watch(&path).unwrap().next().unwrap();
    assert!(first["object"]["spec"] == big["spec"]);
    watcher.get_path(&hub.path(&big)).ok();
}

#[test]
fn the_limits_benchmark_runs() {
    let output = crate::batch::benchmarks::benchmark("hub-limits --manifests 1 --only watches");
    assert!(output.ends_with("a get meanwhile: 200\n"), "{output}");
}
