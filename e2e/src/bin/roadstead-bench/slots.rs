//! A simulated node that runs a fixed number of pods at once, each for a fixed time.

use std::{
    collections::{HashSet, VecDeque},
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use roadstead_e2e::{OrFail, WAIT_TIMEOUT, prelude::*};

const NODE: &str = "slots";
pub const MILLICORES_PER_SLOT: usize = 500;

pub struct Slots {
    /// One message for each pod that has succeeded.
    finished: Receiver<()>,
    run_time: Duration,
}

impl Slots {
    pub fn start(client: &Client, slots: usize, run_time: Duration) -> Self {
        let resources = json!({"cpu": format!("{}m", slots * MILLICORES_PER_SLOT), "memory": "64Gi", "pods": "110"});
        let status = json!({"capacity": resources, "allocatable": resources, "conditions": [{"type": "Ready", "status": "True"}]});
        client.create(&object("v1", "Node", "", NODE).with("/status", status));
        let ((arrive, arrivals), (finish, finished)) = (mpsc::channel(), mpsc::channel());
        let (watcher, kubelet) = (client.clone(), client.clone());
        thread::spawn(move || follow_new_pods(&watcher, &arrive));
        thread::spawn(move || run_pods(&kubelet, slots, run_time, &arrivals, &finish));
        Self { finished, run_time }
    }

    pub fn wait_for(&self, pods: usize) {
        for _ in 0..pods {
            let finished = self.finished.recv_timeout(self.run_time + WAIT_TIMEOUT);
            finished.or_fail("see the next pod finish");
        }
    }
}

/// Ends with the API server.
fn follow_new_pods(client: &Client, arrive: &Sender<Value>) {
    let mut seen = HashSet::new();
    while let Ok(events) = client.watch("/api/v1/pods?watch=true&fieldSelector=spec.nodeName%3D") {
        for mut event in events.filter(|event| {
            event["type"] != "DELETED" && event["object"]["spec"]["schedulingGates"][0].is_null()
        }) {
            let pod = event["object"].take();
            if seen.insert(pod.text("/metadata/uid").to_owned()) && arrive.send(pod).is_err() {
                return;
            }
        }
    }
}

/// Like a scheduler with no delay of its own: a pod that waits starts the moment a slot is free.
fn run_pods(
    client: &Client,
    slots: usize,
    run_time: Duration,
    arrivals: &Receiver<Value>,
    finish: &Sender<()>,
) {
    let (mut waiting, mut running) = (VecDeque::new(), VecDeque::<(Instant, Value)>::new());
    loop {
        let pause = running
            .front()
            .map_or(WAIT_TIMEOUT, |(end, _)| *end - Instant::now());
        match arrivals.recv_timeout(pause) {
            Ok(pod) => waiting.push_back(pod),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
        if running
            .front()
            .is_some_and(|(end, _)| *end <= Instant::now())
            && let Some((_, pod)) = running.pop_front()
        {
            client.set_status(&pod, json!({"phase": "Succeeded"}));
            if finish.send(()).is_err() {
                return;
            }
        }
        if running.len() < slots
            && let Some(pod) = waiting.pop_front()
        {
            let binding =
                object("v1", "Binding", "", pod.text("/metadata/name")).with("/target/name", NODE);
            client
                .request("POST", &format!("{}/binding", client.path(&pod)), &binding)
                .ok();
            client.set_status(&pod, json!({"phase": "Running"}));
            running.push_back((Instant::now() + run_time, pod));
        }
    }
}
