//! The ways to run an agent: behind a proxy, as replicas, narrowed, and with claims.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use roadstead_e2e::prelude::*;

fn status_line(port: &Port, path: &str) -> Option<String> {
    let mut socket = TcpStream::connect(port.address()).ok()?;
    write!(socket, "GET {path} HTTP/1.1\r\nHost: agent\r\n\r\n").ok()?;
    let mut answer = String::new();
    socket.read_to_string(&mut answer).ok()?;
    Some(answer.lines().next()?.to_owned())
}

fn wait_status(port: &Port, path: &str, code: &str) {
    eventually(
        path,
        || status_line(port, path),
        |line| line.as_ref().is_some_and(|line| line.contains(code)),
    );
}

/// Answers every CONNECT with a tunnel to the hub, and passes on each request's head.
fn connect_proxy(port: &Port, hub: &Hub) -> std::sync::mpsc::Receiver<String> {
    let (listener, hub) = (
        TcpListener::bind(port.address()).unwrap(),
        hub.agent_port.address(),
    );
    let (seen, heads) = std::sync::mpsc::channel();
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (mut client, _) = listener.accept()?;
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            _ = seen.send(
                lines
                    .take_while(|line| !line.is_empty())
                    .collect::<Vec<_>>()
                    .join("\n"),
            );
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            let server = TcpStream::connect(hub)?;
            for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)]
            {
                thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    heads
}

#[test]
fn the_agent_reaches_the_hub_through_https_proxy_unless_no_proxy_names_it() {
    let mut t = World::builder().no_controllers().start_without_agent();
    let port = Port::reserve();
    let heads = connect_proxy(&port, &t.hub);
    let env = |no_proxy: &str| {
        let proxy = format!("http://ada:hunter2@{port}");
        vec![
            ("HTTPS_PROXY".into(), proxy),
            ("NO_PROXY".into(), no_proxy.into()),
        ]
    };
    // The hub goes by name and the API server by address, so that NO_PROXY can tell them apart.
    t.agent.env = env("127.0.0.0/8");
    t.agent.hub_url = "https://hub.test:7444".into();
    let said = t.agent.command().fails();
    assert!(said.contains("give it --agent-advertise-url"), "{said}");
    t.hub.flags = "--agent-advertise-url https://hub.test:7444".into();
    t.hub.restart();
    t.agent.start();
    t.deliver(&t.work("app", [&config_map(&t.ns, "cm", "a")]), "Healthy");
    let head = heads.try_iter().last().unwrap();
    assert!(
        head.starts_with("CONNECT hub.test:7444 ") && head.contains("Basic YWRhOmh1bnRlcjI="),
        "{head}"
    );
    assert!(!t.agent.process().logs().contains("hunter2"));

    t.agent.env = env("127.0.0.0/8,localhost");
    t.agent.hub_url = t.hub.agent_url().replace("127.0.0.1", "localhost");
    t.agent.start();
    t.deliver(&t.work("app", [&config_map(&t.ns, "cm", "b")]), "Healthy");
    assert_eq!(heads.try_recv().ok(), None);
}

#[test]
fn only_the_leader_works_and_a_standby_takes_over() {
    let mut t = World::builder().no_controllers().start_without_agent();
    let (first_port, second_port) = (Port::reserve(), Port::reserve());
    let edit =
        |t: &World, value| t.deliver(&t.work("app", [&config_map(&t.ns, "cm", value)]), "Healthy");
    t.agent.flags = format!("--leader-elect --listen {first_port}");
    t.link.cut();
    let first = t.agent.command().spawn();
    wait_status(&first_port, "/healthz", "200");
    first.wait_for_log("cannot reach the hub");
    wait_status(&first_port, "/readyz", "503");
    t.link.restore();
    wait_status(&first_port, "/readyz", "200");

    t.agent.flags = format!("--leader-elect --listen {second_port}");
    t.link.cut();
    let second = t.agent.command().spawn();
    second.wait_for_log("not ready to take over");
    wait_status(&second_port, "/readyz", "503");
    t.link.restore();
    wait_status(&second_port, "/readyz", "200");
    edit(&t, "a");
    assert!(second.logs().contains("standing by") && !second.logs().contains("connected"));

    // A leader that stops hands over.
    assert_eq!(first.terminate().code, Some(0));
    edit(&t, "b");

    // One that freezes is replaced, and on waking it leaves without a write.
    t.agent.flags = "--leader-elect".into();
    let third = t.agent.command().spawn();
    third.wait_for_log("standing by");
    second.pause();
    edit(&t, "c");
    let writes = t.agent.wait_quiet();
    second.resume();
    let woken = second.wait();
    assert!(
        woken.code == Some(1) && woken.stderr.contains("another replica may lead"),
        "{}",
        woken.stderr
    );
    assert_eq!(t.agent.wait_quiet()[writes.len()..], []);
}

#[test]
fn a_narrowed_agent_needs_only_roles() {
    let mut t = World::builder().no_controllers().start_without_agent();
    t.cluster.create(&namespace(&t.agent.namespace));
    for namespace in [&t.agent.namespace, &t.ns] {
        let rbac = |kind| object("rbac.authorization.k8s.io/v1", kind, namespace, "agent");
        let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
        t.cluster.create(&rbac("Role").with("/rules", rules));
        let binding =
            rbac("RoleBinding").with("/roleRef", json!({"kind": "Role", "name": "agent"}));
        t.cluster.create(&binding.with(
            "/subjects",
            json!([{"kind": "User", "name": t.agent.user()}]),
        ));
    }
    t.agent.drop_privileges();
    t.agent.flags = format!("--leader-elect --only-namespaces {} --claim zone=a", t.ns);
    t.agent.start();
    let config = config_map(&t.ns, "cm", "a");
    let work = t.work("app", [&config]);
    t.deliver(&work, "Healthy");
    t.cluster.delete(&config);
    t.cluster.wait_exists(&config);
    t.remove(&work);
    t.hub.wait(&managed_cluster("c1"), |cluster| {
        cluster["status"]["clusterClaims"] == json!([{"name": "zone", "value": "a"}])
    });
    let forbidden: Vec<_> = t
        .agent
        .requests()
        .into_iter()
        .filter(|request| request.code == 403)
        .collect();
    assert_eq!(forbidden, []);
}

#[test]
fn capacity_and_claims_follow_the_cluster() {
    let builder = World::builder().no_controllers().private();
    let mut t = builder.agent_flags("--claim region=flag").start();
    let wait = |t: &World, pointer: &str, expected: Value| {
        t.hub.wait(&managed_cluster("c1"), |cluster| {
            cluster["status"].pointer(pointer) == Some(&expected)
        })
    };
    let status = json!({
        "capacity": {"cpu": "4", "memory": "16Gi"},
        "allocatable": {"cpu": "3500m", "memory": "15Gi"},
    });
    let nodes = ["a", "b"].map(|name| {
        t.cluster
            .create(&object("v1", "Node", "", name).with("/status", status.clone()))
    });
    wait(&t, "/capacity", json!({"cpu": "8", "memory": "32Gi"}));
    wait(&t, "/allocatable", json!({"cpu": "7", "memory": "30Gi"}));
    t.cluster
        .patch(&nodes[0], json!({"spec": {"unschedulable": true}}));
    wait(&t, "/allocatable", status["allocatable"].clone());
    t.cluster.delete(&nodes[0]);
    wait(&t, "/capacity", status["capacity"].clone());

    let group = "cluster.open-cluster-management.io";
    let definition = widget_crd(group)
        .with("/metadata/name", format!("clusterclaims.{group}"))
        .with("/spec/scope", "Cluster")
        .with(
            "/spec/names",
            json!({"kind": "ClusterClaim", "plural": "clusterclaims"}),
        )
        .with("/spec/versions/0/name", "v1alpha1");
    t.cluster.create(&definition);
    for name in ["platform", "region"] {
        let claim = object(&format!("{group}/v1alpha1"), "ClusterClaim", "", name);
        t.cluster.create(&claim.with("/spec/value", "object"));
    }
    let region = json!({"name": "region", "value": "flag"});
    let settled = wait(
        &t,
        "/clusterClaims",
        json!([{"name": "platform", "value": "object"}, region]),
    );

    // A restarted agent says nothing until it knows, or placements would drop the cluster.
    t.agent.start();
    t.deliver(&t.work("app", [&config_map(&t.ns, "cm", "a")]), "Healthy");
    stays(
        "the cluster",
        || t.hub.get(&managed_cluster("c1")),
        |cluster| *cluster == settled,
    );

    t.cluster.delete(&definition);
    wait(&t, "/clusterClaims", json!([region]));
}
