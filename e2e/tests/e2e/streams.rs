//! The hub's end of the protocol, against scripted agents.

use std::net::TcpStream;

use roadstead_e2e::{
    WAIT_TIMEOUT, grpc,
    prelude::*,
    scripted::{Down, ScriptedAgent, ScriptedStream, Up},
};
use roadstead_proto::agent::{
    Delivery, Fetched, Removed, Report, ReportPatch, ResendReport, WorkVersion,
};
use rustls::{ClientConnection, HandshakeKind, NamedGroup};
use sqlx::{ConnectOptions, Executor, sqlite::SqliteConnectOptions};
use tonic::Code;

fn app(cluster: &str, name: &str, value: &str) -> Value {
    work(cluster, name, [&config_map("default", name, value)])
}

fn verdict(state: &str) -> Value {
    json!({"health": {"state": state, "reason": "Scripted"}})
}

fn removed(version: &WorkVersion) -> Up {
    let WorkVersion { name, uid, .. } = version.clone();
    Up::Removed(Removed { name, uid })
}

#[test]
fn a_certificate_authenticates_its_own_cluster_only() {
    let hub = Hub::start("");
    let (mut owner, _) = ScriptedAgent::joined(&hub, "c1").connect(&hub, &[]);
    let work = app("c1", "app", "a");
    hub.apply(&work);
    let header = owner.delivery();
    hub.delete(&work);
    let before = hub.get(&work);

    let (other, sent) =
        ScriptedAgent::joined(&hub, "c2").connect(&hub, std::slice::from_ref(&header));
    assert_eq!(sent, []);
    other.report(header.version.as_ref().unwrap(), &verdict("Failed"));
    other.send(removed(header.version.as_ref().unwrap()));
    other.flush(&hub);
    assert_eq!(hub.get(&work), before);

    let mut anonymous = ScriptedAgent::new("c1");
    assert_eq!(
        anonymous.open(&hub, &[]).unwrap_err().code(),
        Code::Unauthenticated
    );
    assert_eq!(
        anonymous.renew(&hub).unwrap_err().code(),
        Code::Unauthenticated
    );
    assert!(
        ScriptedAgent::joined(&Hub::start(""), "c1")
            .open(&hub, &[])
            .is_err()
    );
}

#[test]
fn an_agents_first_choice_of_key_exchange_stands() {
    let hub = Hub::start("");
    let (tls, address) = (grpc::tls(&hub.ca, None).unwrap(), hub.agent_port.address());
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let mut client = ClientConnection::new(tls, address.ip().into()).unwrap();
    client.complete_io(&mut socket).unwrap();
    let group = client.negotiated_key_exchange_group().unwrap().name();
    assert_eq!(
        (group, client.handshake_kind()),
        (NamedGroup::X25519, Some(HandshakeKind::Full))
    );
}

#[test]
fn a_report_counts_only_for_the_exact_version_and_is_written_once() {
    let hub = Hub::start("");
    let (mut stream, _) = ScriptedAgent::joined(&hub, "c1").connect(&hub, &[]);
    let work = app("c1", "app", "a");
    let created = hub.apply(&work);
    let version = stream.delivery().version.unwrap();
    let changes: [fn(&mut WorkVersion); 3] = [
        |v| v.uid.push('x'),
        |v| v.generation += 1,
        |v| v.spec_hash.push('0'),
    ];
    for change in changes {
        let mut other = version.clone();
        change(&mut other);
        stream.report(&other, &verdict("Healthy"));
        stream.flush(&hub);
    }
    stream.send(removed(&WorkVersion {
        uid: "other".into(),
        ..version.clone()
    }));
    stream.flush(&hub);
    assert_eq!(hub.get(&work), created);

    stream.report(&version, &verdict("Healthy"));
    let reported = hub.wait_health(&work, "Healthy");
    stream.report(&version, &verdict("Healthy"));
    stream.flush(&hub);
    assert_eq!(hub.get(&work), reported);

    stream.report(
        &version,
        &verdict("Healthy").with("/health/message", "x".repeat(4 << 20)),
    );
    let refused = hub.wait_health(&work, "Unknown/NotApplied");
    assert!(
        refused
            .text("/status/health/message")
            .contains("limit of 4194304 bytes")
    );
}

fn whole(version: &WorkVersion, fingerprint: u64) -> Up {
    let manifest = |name| json!({"resourceMeta": {"name": name}, "health": {"state": "Healthy", "observedGeneration": 1}});
    let manifests = json!({"manifests": [manifest("a"), manifest("b")]});
    let status = verdict("Healthy").with("/resourceStatus", manifests);
    Up::Report(Report {
        version: Some(version.clone()),
        status_json: status.to_string().into_bytes(),
        fingerprint,
    })
}

fn patch(version: &WorkVersion, [base, fingerprint]: [u64; 2], patch: &Value) -> Up {
    Up::ReportPatch(ReportPatch {
        version: Some(version.clone()),
        base,
        fingerprint,
        patch_json: patch.to_string().into_bytes(),
    })
}

#[test]
fn a_patch_applies_to_its_base_only_and_otherwise_the_whole_report_is_asked_for() {
    let hub = Hub::start("");
    let (mut stream, _) = ScriptedAgent::joined(&hub, "c1").connect(&hub, &[]);
    let work = app("c1", "app", "a");
    hub.apply(&work);
    let version = stream.delivery().version.unwrap();
    let second_is =
        |state| json!({"manifests": {"1": verdict(state).with("/health/observedGeneration", 1)}});
    stream.send(whole(&version, 1));
    stream.send(patch(&version, [1, 2], &second_is("Degraded")));
    stream.send(patch(&version, [2, 3], &verdict("Degraded")));
    let patched = hub.wait_health(&work, "Degraded");
    let state = |index| {
        patched.text(&format!(
            "/status/resourceStatus/manifests/{index}/health/state"
        ))
    };
    assert_eq!([0, 1].map(state), ["Healthy", "Degraded"]);

    for (base, misfit) in [
        (2, verdict("Healthy")),
        (3, json!({"manifests": {"2": verdict("Healthy")}})),
        (3, json!({"health": "Healthy"})),
    ] {
        stream.send(patch(&version, [base, 4], &misfit));
        let name = "app".into();
        assert_eq!(stream.receive(), Down::ResendReport(ResendReport { name }));
        assert_eq!(hub.get(&work), patched);
    }
    stream.send(whole(&version, 4));
    hub.wait_health(&work, "Healthy");
}

#[test]
fn an_agent_that_is_in_step_lists_no_work_and_is_told_which_reports_the_hub_has() {
    let mut hub = Hub::start("");
    let agent = ScriptedAgent::joined(&hub, "c1");
    let (mut stream, _) = agent.connect(&hub, &[]);
    let work = app("c1", "app", "a");
    hub.apply(&work);
    let inventory = [stream.delivery()];
    // The status is the same, and the fingerprint must be stored all the same.
    for fingerprint in [7, 8] {
        stream.send(whole(inventory[0].version.as_ref().unwrap(), fingerprint));
        stream.flush(&hub);
    }
    hub.restart();

    let mut stream = agent.open_by_digest(&hub, &inventory).unwrap();
    assert!(matches!(stream.receive(), Down::Welcome(it) if it.stored_reports == [8]));
    assert!(matches!(stream.receive(), Down::CaughtUp(_)));
    hub.apply(&app("c1", "app", "b"));
    assert_eq!(stream.delivery().version.unwrap().generation, 2);
    for outdated in [&inventory[..], &[]] {
        let refusal = agent.open_by_digest(&hub, outdated).unwrap_err();
        assert_eq!(refusal.code(), Code::FailedPrecondition);
    }
}

#[test]
fn no_report_is_lost_among_other_writes() {
    let hub = Hub::start("");
    let (mut stream, _) = ScriptedAgent::joined(&hub, "c1").connect(&hub, &[]);
    let work = app("c1", "app", "a");
    hub.apply(&work);
    let version = stream.delivery().version.unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in 0..150 {
                hub.patch(
                    &work,
                    json!({"metadata": {"annotations": {"round": round.to_string()}}}),
                );
            }
        });
        for state in ["Healthy", "Degraded"].repeat(15) {
            stream.report(&version, &verdict(state));
            hub.wait_health(&work, state);
        }
    });
}

#[test]
fn a_new_stream_replaces_the_old_and_gets_only_the_difference() {
    let hub = Hub::start("");
    let scripted = ScriptedAgent::joined(&hub, "c1");
    let (mut old, _) = scripted.connect(&hub, &[]);
    let holds = ["edited", "labelled", "lost", "same"].map(|name| {
        hub.apply(&app("c1", name, "a"));
        let header = old.delivery();
        old.report(header.version.as_ref().unwrap(), &verdict("Healthy"));
        header
    });
    old.flush(&hub);
    hub.apply(&app("c1", "edited", "b"));
    old.delivery();
    hub.patch(
        &app("c1", "labelled", "a"),
        json!({"metadata": {"labels": {"team": "shop"}}}),
    );
    old.delivery();

    let [edited, labelled, _, same] = holds;
    let (_new, sent) = scripted.connect(&hub, &[edited, labelled, same]);
    assert_eq!(old.try_receive().unwrap_err().code(), Code::Aborted);
    let name = |message| match message {
        Down::Delivery(delivery) => delivery.header.unwrap().version.unwrap().name,
        other => panic!("{other:?}"),
    };
    assert_eq!(
        sent.into_iter().map(name).collect::<Vec<_>>(),
        ["edited", "labelled", "lost"]
    );
    // An agent that no longer has a work cannot confirm its health.
    let reason = |name| hub.get(&app("c1", name, ""))["status"]["health"]["reason"].clone();
    assert_eq!(["lost", "same"].map(reason), ["NotApplied", "Scripted"]);
}

#[test]
fn a_report_that_waits_for_the_disk_does_not_outlive_the_next_streams() {
    // Lets the hub take in a message that has no effect yet.
    let pause = || std::thread::sleep(std::time::Duration::from_millis(400));
    let hub = Hub::start("");
    let scripted = ScriptedAgent::joined(&hub, "c1");
    let (mut first, _) = scripted.connect(&hub, &[]);
    let work = app("c1", "app", "a");
    hub.apply(&work);
    let header = first.delivery();
    let version = header.version.clone().unwrap();
    first.report(&version, &verdict("Degraded"));
    hub.wait_health(&work, "Degraded");

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let options = SqliteConnectOptions::new().filename(hub.data_dir.join("hub.db"));
    let mut stall = runtime.block_on(options.connect()).unwrap();
    let mut run = |sql: &'static str| runtime.block_on(stall.execute(sql)).unwrap();
    run("BEGIN IMMEDIATE");
    first.report(&version, &verdict("Healthy"));
    pause();
    let second = scripted.open(&hub, &[header]).unwrap();
    second.report(&version, &verdict("Degraded"));
    pause();
    run("ROLLBACK");

    second.send(Up::CaughtUp(Default::default()));
    second.heartbeat();
    second.flush(&hub);
    hub.wait_health(&work, "Degraded");
}

#[test]
fn a_work_waits_for_an_agent_that_is_capable_of_it() {
    let hub = Hub::start("");
    let mut scripted = ScriptedAgent::joined(&hub, "c1");
    let capabilities = std::mem::take(&mut scripted.hello.capabilities);
    let needy = app("c1", "needy", "a").with("/spec/roadstead/suspend", true);
    hub.apply(&needy);
    hub.apply(&app("c1", "plain", "a"));
    let (_stream, sent) = scripted.connect(&hub, &[]);
    assert_eq!(sent.len(), 1);
    let waiting = hub.wait_health(&needy, "Degraded/AgentLacksCapability");
    assert!(
        waiting
            .text("/status/health/message")
            .contains("spec.roadstead.suspend")
    );

    scripted.hello.capabilities = capabilities;
    assert_eq!(scripted.connect(&hub, &[]).1.len(), 2);
    scripted.hello.protocol_version += 1;
    let refusal = scripted.open(&hub, &[]).unwrap_err();
    assert!(
        refusal.message().contains("upgrade the hub first"),
        "{refusal}"
    );
}

#[test]
fn an_agent_that_cannot_keep_data_is_sent_nothing_that_would_delete_some() {
    let hub = Hub::start("");
    let mut scripted = ScriptedAgent::joined(&hub, "c1");
    let capabilities = scripted.hello.capabilities.clone();
    scripted
        .hello
        .capabilities
        .retain(|name| !name.ends_with("deleteData"));
    let (mut stream, _) = scripted.connect(&hub, &[]);
    let claim = object("v1", "PersistentVolumeClaim", "default", "volume");
    let with = |value| work("c1", "db", [&claim, &config_map("default", "db", value)]);
    // Answers the hub's request for the spec that the agent has.
    let show = |stream: &mut ScriptedStream, held: &Delivery| match stream.receive() {
        Down::Fetch(fetch) => stream.send(Up::Fetched(Fetched {
            request: fetch.request,
            delivery: Some(held.clone()),
        })),
        other => panic!("expected a fetch, and got {other:?}"),
    };
    let receive = |stream: &mut ScriptedStream| match stream.receive() {
        Down::Delivery(delivery) => delivery,
        other => panic!("expected a delivery, and got {other:?}"),
    };
    hub.apply(&with("a"));
    let held = receive(&mut stream);
    hub.apply(&with("b"));
    show(&mut stream, &held);
    let held = receive(&mut stream);

    let without = app("c1", "db", "b");
    hub.apply(&without);
    show(&mut stream, &held);
    let waiting = hub.wait_health(&without, "Degraded/AgentLacksCapability");
    let message = waiting.text("/status/health/message");
    assert!(
        message.contains("default/volume") && message.contains("upgrade"),
        "{message}"
    );
    hub.delete(&without);
    show(&mut stream, &held);
    // The hub sends in order, so the removal would have come before this.
    hub.apply(&app("c1", "next", "a"));
    assert_eq!(stream.delivery().version.unwrap().name, "next");

    scripted.hello.capabilities = capabilities;
    let (_, sent) = scripted.connect(&hub, &[held.header.unwrap()]);
    assert!(matches!(sent.last(), Some(Down::Removal(removal)) if !removal.delete_data));
}

#[test]
fn health_probes_reach_agents_on_connecting_and_on_change() {
    let hub = Hub::start("");
    let spec =
        json!({"group": "example.com", "kind": "Widget", "probe": {"existenceIsEnough": true}});
    let probe =
        object("roadstead.dev/v1alpha1", "HealthProbe", "", "widgets").with("/spec", spec.clone());
    let scripted = ScriptedAgent::joined(&hub, "c1");
    let (mut stream, _) = scripted.connect(&hub, &[]);
    hub.create(&probe);
    let Down::Probes(pushed) = stream.receive() else {
        panic!("no probes")
    };
    assert_eq!(pushed.spec_json, [spec.to_string()]);

    let mut stream = scripted.open(&hub, &[]).unwrap();
    assert!(matches!(stream.receive(), Down::Welcome(welcome) if welcome.probes == Some(pushed)));
    assert!(matches!(stream.receive(), Down::CaughtUp(_)));
    hub.delete(&probe);
    assert_eq!(stream.receive(), Down::Probes(Default::default()));
}

#[test]
fn an_agent_that_does_not_read_delays_nobody_and_skips_to_the_latest() {
    let hub = Hub::start("");
    let (mut slow, _) = ScriptedAgent::joined(&hub, "slow").connect(&hub, &[]);
    let (mut quick, _) = ScriptedAgent::joined(&hub, "quick").connect(&hub, &[]);
    let edits = 24;
    for edit in 1..=edits {
        hub.apply(&app(
            "slow",
            "big",
            &format!("{edit}{}", "x".repeat(900_000)),
        ));
        hub.apply(&app("quick", "small", &edit.to_string()));
        assert_eq!(quick.delivery().version.unwrap().generation, edit);
    }
    let generations = std::iter::repeat_with(|| slow.delivery().version.unwrap().generation);
    let stale = generations
        .take_while(|generation| *generation < edits)
        .count();
    assert!(stale < 16, "{stale} stale versions were queued");
}

#[test]
fn a_fleet_that_reconnects_at_once_is_sent_nothing_and_writes_nothing() {
    let mut hub = Hub::start("--unreachable-after 10m");
    let fleet: Vec<_> = (0..60)
        .map(|n| ScriptedAgent::joined(&hub, &format!("c{n}")))
        .collect();
    let all_at_once = |hub: &Hub, holds: &[Vec<_>]| -> Vec<Vec<_>> {
        let connect = |scripted: &ScriptedAgent, holds: &[_]| {
            let (stream, sent) = scripted.connect(hub, holds);
            let delivered = sent.into_iter().map(|message| match message {
                Down::Delivery(delivery) => delivery.header.unwrap(),
                other => panic!("{other:?}"),
            });
            let delivered: Vec<_> = delivered.collect();
            for header in holds.iter().chain(&delivered) {
                stream.report(header.version.as_ref().unwrap(), &verdict("Healthy"));
            }
            stream.flush(hub);
            delivered
        };
        std::thread::scope(|scope| {
            let spawn = |(scripted, holds): (_, &'_ Vec<_>)| {
                let holds = holds.clone();
                scope.spawn(move || connect(scripted, &holds))
            };
            let threads: Vec<_> = fleet.iter().zip(holds).map(spawn).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .collect()
        })
    };
    // A work made before its cluster is reachable gets one more event when it is.
    for scripted in &fleet {
        scripted.connect(&hub, &[]);
        for name in ["a", "b", "c"] {
            hub.create(&app(&scripted.cluster, name, "a"));
        }
    }
    let holds = all_at_once(&hub, &vec![Vec::new(); fleet.len()]);
    let works = |hub: &Hub| hub.list("work.open-cluster-management.io/v1", "ManifestWork", "");
    let before = works(&hub);
    assert_eq!(
        before
            .iter()
            .filter(|work| work["status"]["health"]["state"] == "Healthy")
            .count(),
        180
    );

    hub.restart();
    assert_eq!(all_at_once(&hub, &holds).concat(), []);
    assert!(works(&hub) == before, "a work was written");
}

#[test]
fn a_completed_work_is_deleted_after_its_time_to_live() {
    let mut hub = Hub::start("");
    let scripted = ScriptedAgent::joined(&hub, "c1");
    let (mut stream, _) = scripted.connect(&hub, &[]);
    let with_ttl =
        |name, ttl| app("c1", name, "a").with("/spec/deleteOption/ttlSecondsAfterFinished", ttl);
    let set_label = "/metadata/labels/work.open-cluster-management.io~1manifestworkreplicaset";
    let cases = [
        (app("c1", "no-ttl", "a"), "True", false),
        (with_ttl("incomplete", 0), "False", false),
        (
            with_ttl("of-a-set", 0).with(set_label, "default.web"),
            "True",
            false,
        ),
        (with_ttl("not-yet", 3600), "True", false),
        (with_ttl("for-ever", i64::MAX), "True", false),
        (with_ttl("soon", 3), "True", true),
        (with_ttl("at-once", 0), "True", true),
    ];
    for (work, complete, _) in &cases {
        hub.apply(work);
        let conditions = json!([{"type": "Complete", "status": complete, "observedGeneration": 1}]);
        let version = stream.delivery().version.unwrap();
        stream.report(
            &version,
            &verdict("Succeeded").with("/conditions", conditions),
        );
    }
    stream.flush(&hub);
    // The time runs on across a restart.
    hub.restart();
    let is_deleted = |work: &Value| work["metadata"]["deletionTimestamp"].is_string();
    hub.wait(&cases[5].0, is_deleted);
    for (work, _, expected) in &cases {
        assert_eq!(
            is_deleted(&hub.get(work)),
            *expected,
            "{}",
            work["metadata"]["name"]
        );
    }
}
