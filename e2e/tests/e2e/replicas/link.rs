use roadstead_e2e::peer::{Down, Peer, Up};
use roadstead_proto::agent::Fetched;

use super::*;

#[test]
fn the_leader_queues_jobs_on_and_reads_logs_from_a_cluster_at_another_replica() {
    let database = Postgres::start();
    let [leader, b, c] = replicas(&database, PATIENT);
    let plane = ControlPlane::shared(Controllers::Running);
    let ns = plane.new_namespace("replicas");
    let balancer = roadstead_e2e::Balancer::over(&[&b, &b, &c].map(|hub| &hub.agent_port));
    let mut agent = Agent::new(&leader, &plane, "c1");
    agent.hub_url = balancer.url();
    agent.start();

    let gpus = job(&ns, "gpus", image::RUNS).with(
        "/spec/template/spec/containers/0/resources/limits",
        json!({"nvidia.com/gpu": 8}),
    );
    leader.wait(&leader.create(&wrapper(&gpus)), |live| {
        live.text("/status/health/message")
            .contains("the most free is 0, on c1")
    });
    let run = |hub: &Hub, name| {
        let wrapper = hub.create(&wrapper(&job(&ns, name, image::RUNS)));
        hub.wait_health(&wrapper, "Progressing/Running")
    };
    let first = run(&leader, "first");
    let log = leader
        .get_path(&format!("{}/log", leader.path(&first)))
        .ok();
    let log = log.as_str().unwrap();
    assert!(
        log.contains(r#""type":"line""#) && log.contains(r#""type":"end""#),
        "{log}"
    );

    b.process.terminate();
    run(&leader, "after-the-agent-moved");
    leader.process.terminate();
    run(&c, "after-the-leader-moved");
}

#[test]
fn a_work_is_reclaimed_through_any_replica() {
    let database = Postgres::start();
    let [a, b] = replicas(&database, PATIENT);
    let (mut elsewhere, _) = Peer::joined(&a, "c0").connect(&a, &[]);
    a.create(&app("c0", "default", "a"));
    let (mut stream, _) = Peer::joined(&b, "c1").connect(&b, &[elsewhere.delivery()]);
    let path = format!("{}/reclaim", a.path(&managed_cluster("c1")));
    let release = |work| a.request("POST", &path, &json!({"work": work, "action": "Release"}));

    assert!(
        release("other")
            .refused(409)
            .contains("no unclaimed or held work")
    );
    std::thread::scope(|scope| {
        scope.spawn(|| release("app").ok());
        assert!(matches!(stream.receive(), Down::Removal(removal) if removal.release));
        let Down::Fetch(fetch) = stream.receive() else {
            panic!("expected a fetch");
        };
        stream.send(Up::Fetched(Fetched {
            request: fetch.request,
            delivery: None,
        }));
    });

    b.process.kill();
    let message = release("app").refused(503);
    assert!(message.contains(&b.agent_port.to_string()), "{message}");

    let mut stranger = Client::clone(&a);
    stranger.url = a.agent_url();
    let answer = stranger.request("POST", "/replica/v1/errands/reclaim/c0", &json!({}));
    assert_eq!(answer.code, 403, "{answer:?}");
}
