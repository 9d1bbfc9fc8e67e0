//! `kill -9` in the middle of a delivery loses nothing and leaks nothing.

use std::{collections::BTreeSet, ops::Range, sync::mpsc, thread};

use roadstead_e2e::prelude::*;

fn config_maps(t: &World, numbers: Range<u32>) -> Vec<Value> {
    numbers
        .map(|number| config_map(&t.ns, &format!("item-{number:03}"), "value"))
        .collect()
}

fn names(objects: &[Value]) -> BTreeSet<String> {
    let names = objects
        .iter()
        .map(|object| object.text("/metadata/name").to_owned());
    names.filter(|name| name.starts_with("item-")).collect()
}

fn live_names(t: &World) -> BTreeSet<String> {
    names(&t.cluster.list("v1", "ConfigMap", &t.ns))
}

#[test]
fn an_agent_killed_half_way_prunes_what_it_had_made_and_finishes() {
    let mut t = World::start();
    // However fast the agent is, the quota keeps it from finishing before it is killed.
    let quota = object("v1", "ResourceQuota", &t.ns, "half").with("/spec/hard/configmaps", "30");
    t.cluster.create(&quota);
    t.cluster
        .wait(&quota, |live| live["status"]["used"].is_object());
    let first = config_maps(&t, 0..60);
    // With no version, the server gives up unless a ConfigMap changes within 3 seconds.
    let events = t.cluster.watch(&format!(
        "{}?watch=true&resourceVersion=0",
        t.cluster.collection_path(&first[0])
    ));

    t.hub.apply(&t.work("app", &first));
    let mut created = events
        .unwrap()
        .filter(|event| event.text("/object/metadata/name").starts_with("item-"));
    let survivor = created.next().expect("the agent created nothing")["object"].take();
    created.nth(3).expect("the agent stopped early");
    t.agent.process().kill();
    assert!(live_names(&t).len() < first.len());

    let mut second = config_maps(&t, 100..110);
    second.push(config_map(&t.ns, survivor.text("/metadata/name"), "value"));
    let work = t.work("app", &second);
    t.hub.apply(&work);
    t.cluster.delete(&quota);
    t.agent.token = None;
    t.agent.start();

    t.hub.wait_health(&work, "Healthy");
    eventually(
        "the second set alone",
        || live_names(&t),
        |live| *live == names(&second),
    );
    assert_eq!(t.cluster.uid(&survivor), survivor["metadata"]["uid"]);
    t.remove(&work);
    assert_eq!(live_names(&t), BTreeSet::new());
}

#[test]
fn a_hub_killed_under_writes_delivers_everything_that_it_acknowledged() {
    let mut t = World::start();
    let (kept, dropped) = (
        config_map(&t.ns, "kept", "value"),
        config_map(&t.ns, "dropped", "value"),
    );
    let (kept_work, dropped_work) = (t.work("kept", [&kept]), t.work("dropped", [&dropped]));
    t.deliver(&kept_work, "Healthy");
    t.deliver(&dropped_work, "Healthy");
    let uid = t.cluster.uid(&kept);

    let objects = config_maps(&t, 0..200);
    let works = objects
        .iter()
        .map(|object| t.work(object.text("/metadata/name"), [object]));
    let path = t.hub.collection_path(&kept_work);
    let (acknowledge, acknowledged) = mpsc::sync_channel(1);
    let acknowledged: Vec<Value> = thread::scope(|scope| {
        let hub = &t.hub;
        scope.spawn(move || {
            for answer in works.map_while(|work| hub.try_request("POST", &path, &work).ok()) {
                acknowledge.send(answer.ok()).unwrap();
            }
        });
        let acknowledged = acknowledged;
        let mut works: Vec<_> = acknowledged.iter().take(10).collect();
        // The agent hears of nothing more, so these writes are certain to be undelivered.
        t.link.silence();
        hub.delete(&dropped_work);
        works.extend(acknowledged.iter().take(10));
        hub.process.kill();
        works.extend(acknowledged);
        works
    });
    assert!(t.cluster.find(&dropped).is_some());
    t.hub.restart();
    t.link.restore();

    for work in &acknowledged {
        assert_eq!(
            t.hub.wait_health(work, "Healthy")["metadata"]["uid"],
            work["metadata"]["uid"]
        );
    }
    assert!(live_names(&t).is_superset(&names(&acknowledged)));
    t.hub.wait_gone(&dropped_work);
    assert_eq!(t.cluster.find(&dropped), None);
    assert_eq!(t.cluster.uid(&kept), uid);
}
