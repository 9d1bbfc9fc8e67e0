use super::{
    fixture::{PlannerFixture, gang, id, new_job},
    *,
};

/// Only `default`, over the clusters `eu` and `us`. The set `west` holds `us`, and is bound to `bound`.
fn fixture_with(default: Value) -> PlannerFixture {
    let mut fixture = PlannerFixture::new(json!({}), &[("eu", 8), ("us", 8)]);
    let clusters = vec!["eu".to_owned(), "us".to_owned()];
    fixture.planner.observe_queues(
        [(DEFAULT_QUEUE.to_owned(), (typed(default), clusters.into()))].into(),
        SharingObjects::default(),
    );
    fixture.planner.observe_memberships(Memberships {
        members: [("west".to_owned(), ["us".to_owned()].into())].into(),
        bindings: [("bound".to_owned(), vec!["west".to_owned()])].into(),
    });
    fixture
}

fn submit(fixture: &mut PlannerFixture, name: &str, submitter: Submitter) -> Option<String> {
    let job = new_job(name, gang(1, 1, json!({})), fixture.now);
    fixture
        .planner
        .observe(&id(name), Some(Job { submitter, ..job }));
    fixture.pass(1);
    fixture.status(name).run.clone().map(|run| run.cluster)
}

#[test]
fn the_default_queue_goes_only_where_the_submitter_or_the_namespace_may() {
    let only = |clusters: Value, sets: Value| -> Submitter {
        typed(json!({"only": {"clusters": clusters, "clusterSets": sets}}))
    };
    let mut fixture = fixture_with(json!({"order": "Strict"}));
    assert_eq!(submit(&mut fixture, "free/a", Submitter::default()), None);
    assert_eq!(fixture.reason("free/a"), reason::NOT_GRANTED);
    assert!(fixture.planner.watches().clusters.is_empty());
    // Each has the needs of the first, which is still ahead of it.
    for (name, submitter, cluster) in [
        ("bound/b", Submitter::default(), "us"),
        ("free/c", only(json!(["us"]), json!([])), "us"),
        ("free/d", only(json!([]), json!(["west"])), "us"),
        ("free/e", Submitter::Everywhere, "eu"),
    ] {
        assert_eq!(
            submit(&mut fixture, name, submitter).as_deref(),
            Some(cluster),
            "{name}"
        );
    }
}

#[test]
fn a_queue_that_lists_the_namespace_is_the_grant() {
    for listed in ["free", "*"] {
        let mut fixture = fixture_with(json!({"namespaces": [listed]}));
        assert!(submit(&mut fixture, "free/a", Submitter::default()).is_some());
    }
}
