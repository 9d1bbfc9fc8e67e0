//! Connections that never authenticate, and an agent that reports far too many nodes.

use std::collections::VecDeque;

use roadstead_e2e::{
    OrFail, RawConnection,
    prelude::*,
    scripted::{Down, ScriptedAgent, Up},
};
use roadstead_model::api::batch::{CapacityReport, Node};

use super::Run;
use crate::usage;

const CONNECTIONS: usize = 5000;
/// There are only so many local ports. The hub has evicted the older ones by then.
const MAX_OPEN_CONNECTIONS: usize = 12_000;
const NODES: usize = 2000;
const NODE_BYTES: usize = 100 << 10;
const NODES_PER_REPORT: usize = 20;

pub fn connections(run: &Run) {
    let hub = &run.hub;
    usage::raise_open_file_limit();
    // Just under each port's limit, so that the hub must keep them.
    let ports = [(&hub.api_port, 63 << 10), (&hub.agent_port, 15 << 10)];
    let heads = ports.map(|(port, bytes)| {
        (
            port,
            format!("GET /version HTTP/1.1\r\nX: {}", "a".repeat(bytes)),
        )
    });
    let count = CONNECTIONS * run.options.times;
    run.measure(
        &format!("{count} connections with unfinished headers"),
        || {
            let mut open = VecDeque::new();
            for (port, head) in heads.iter().cycle().take(count) {
                open.push_back(RawConnection::send(hub, port, head).or_fail("connect"));
                if open.len() > MAX_OPEN_CONNECTIONS {
                    open.pop_front();
                }
            }
            ScriptedAgent::joined(hub, "c1").connect(hub, &[]);
            let mut client = RawConnection::request(hub, &hub.token, "GET", "/apis", "");
            let code = client.status().or_fail("ask the API");
            (
                format!("meanwhile an agent connects, and a new client gets {code}"),
                open,
            )
        },
    );
}

pub fn capacity(run: &Run) {
    let hub = &run.hub;
    let (mut stream, _) = ScriptedAgent::joined(hub, "c1").connect(hub, &[]);
    hub.create(&queue("team").with("/spec/namespaces", ["default"]));
    hub.create(&wrapper(&job("default", "train", "image")));
    let epoch = loop {
        if let Down::WatchCapacity(watch) = stream.receive()
            && watch.epoch > 0
        {
            break watch.epoch;
        }
    };
    let count = NODES * run.options.times;
    run.measure(&format!("{count} nodes of 100 KiB from one agent"), || {
        for first in (0..count).step_by(NODES_PER_REPORT) {
            let node = |number| Node {
                name: format!("node-{number}"),
                labels: [("large".into(), "x".repeat(NODE_BYTES))].into(),
                ..Node::default()
            };
            let report = CapacityReport {
                epoch,
                nodes: (first..first + NODES_PER_REPORT).map(node).collect(),
                more: true,
                ..CapacityReport::default()
            };
            stream.send(Up::Capacity((&report).into()));
        }
        stream.flush(hub);
        hub.process.wait_for_log("past the hub's limit");
        (
            "the cluster's capacity is unknown, and its stream stays".into(),
            (),
        )
    });
}
