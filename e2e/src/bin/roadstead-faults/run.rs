//! One run: clients and watchers on their threads, and the rounds of faults on this one.

use std::{thread, time::Instant};

use fastrand::Rng;
use roadstead_e2e::eventually;

use crate::{
    ending,
    history::History,
    inject,
    rig::Rig,
    scene::{Scene, Switch},
    schedule::Round,
    watchers::{self, DELIVERED, Watcher},
    writers,
};

const WRITERS_PER_CLUSTER: usize = 3;

/// Stops the threads also when the run panics, so that the panic can end it.
struct OnUntilDropped<'a>(&'a Switch);

impl<'a> OnUntilDropped<'a> {
    fn new(switch: &'a Switch) -> Self {
        switch.set(true);
        Self(switch)
    }
}

impl Drop for OnUntilDropped<'_> {
    fn drop(&mut self) {
        self.0.set(false);
    }
}

pub fn run(rig: &Rig, rounds: &[Round], seed: u64) -> History {
    let scene = &rig.scene();
    let mut random = Rng::with_seed(seed);
    thread::scope(|threads| {
        let _watching = OnUntilDropped::new(&scene.watching);
        for watcher in [Watcher::Sceptical, Watcher::Stalling] {
            let random = random.fork();
            threads.spawn(move || watchers::watch_works(scene, watcher, random));
        }
        for (_, cluster) in &scene.clusters {
            for (kind, collection) in DELIVERED {
                threads.spawn(move || watchers::watch_objects(scene, cluster, kind, collection));
            }
        }
        write_through_faults(rig, scene, rounds, random);
        ending::record_what_stands(scene);
        ending::delete_everything(scene);
    });
    for cluster in &rig.clusters {
        ending::count_creations(scene, &cluster.agent.lock());
    }
    rig.assert_no_panic();
    scene.recorder.history.lock().clone()
}

fn write_through_faults(rig: &Rig, scene: &Scene, rounds: &[Round], mut random: Rng) {
    thread::scope(|threads| {
        let _writing = OnUntilDropped::new(&scene.writing);
        let clusters = scene
            .clusters
            .iter()
            .flat_map(|(name, _)| [name; WRITERS_PER_CLUSTER]);
        for (writer, cluster) in clusters.enumerate() {
            let random = random.fork();
            threads.spawn(move || writers::write_works(scene, cluster, writer, random));
        }
        let for_wrappers = random.fork();
        threads.spawn(move || writers::write_wrappers(scene, for_wrappers));

        let (start, mut done) = (Instant::now(), 0);
        for round in rounds {
            done += round.len();
            let kinds: Vec<_> = round.iter().map(|fault| fault.kind).collect();
            eprintln!(
                "{:>5} s, {done:>4} faults: {kinds:?}",
                start.elapsed().as_secs()
            );
            inject::play(rig, scene, round);
            rig.recover();
            await_delivery(rig, scene);
        }
    });
}

/// Without this, the next faults could meet an agent that has not yet reconnected, and test nothing.
fn await_delivery(rig: &Rig, scene: &Scene) {
    let recovered = scene.recorder.now();
    let latest_delivered = || {
        rig.restart_what_has_exited();
        let history = scene.recorder.history.lock();
        let events = history.watches.iter().flat_map(|run| &run.events);
        events.filter_map(|event| event.on_cluster).max()
    };
    eventually("a new write to turn healthy", latest_delivered, |serial| {
        *serial > Some(recovered)
    });
}
