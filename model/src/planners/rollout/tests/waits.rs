//! Approval, freezes, maintenance windows and dependencies.

use serde_json::json;

use super::world::*;

impl World {
    /// The revision of each work, in name order.
    fn revisions_run(&self) -> Vec<u64> {
        self.works
            .values()
            .map(|it| it.cluster_progress.as_ref().unwrap().revision)
            .collect()
    }

    fn waiting(&self) -> Vec<String> {
        self.rollout()
            .waiting
            .iter()
            .map(ToString::to_string)
            .collect()
    }

    fn approve(&mut self) {
        let entry = self.status.health.rollout.history.last_mut().unwrap();
        entry.approval = Some(Approval {
            revision: entry.revision,
            ..Approval::default()
        });
    }

    fn undo(&mut self, revision: u64, version: &str) {
        self.annotate(
            annotation::UNDO,
            format!("{}:{revision}", self.rollout().revision),
        );
        self.release(version);
    }

    fn freeze(&mut self, labels: serde_json::Value) {
        let spec = typed(json!({"clusterSelector": {"matchLabels": labels}, "reason": "sale"}));
        self.edit_fleet().freezes.insert("x".into(), spec);
    }

    fn as_dependency(&self) -> Vec<Dependency> {
        vec![Dependency {
            name: "db".into(),
            rollout: Ok(self.rollout().clone()),
            works: self.works.clone(),
        }]
    }
}

#[test]
fn an_approval_is_for_one_revision_and_no_placement_gets_around_it() {
    let mut world = World::settled("Abc", canary_first());
    world.spec.roadstead.approval = Some(typed(
        json!({"exempt": {"matchLabels": {"canary": "true"}}}),
    ));
    world.release("2");
    world.settle();
    assert_eq!(world.revisions_run(), [2, 1, 1]);
    assert_eq!(world.waiting(), ["b, c wait for approval of revision 2"]);
    assert_eq!(
        (world.rollout().phase, world.rollout().progress_expected_by),
        (Phase::Progressing, None)
    );

    world.approve();
    world.release("3");
    world.spec.placement_refs[0].rollout_strategy = typed(json!({"type": "All"}));
    world.settle();
    assert_eq!(world.revisions_run(), [3, 1, 1]);
    world.approve();
    world.settle();
    assert_eq!(
        (world.revisions_run(), world.rollout().phase),
        (vec![3, 3, 3], Phase::Complete)
    );

    world.release("4");
    world.settle();
    world.approve();
    world.settle();
    world.undo(2, "2");
    world.settle();
    assert_eq!(
        world.revisions_run(),
        [5, 4, 4],
        "revision 2 never completed"
    );
    world.undo(3, "3");
    world.settle();
    assert_eq!(world.revisions_run(), [6, 6, 6]);
}

#[test]
fn a_revision_that_completed_on_exempt_clusters_alone_still_needs_approval() {
    let mut world = World::new("A", canary_first());
    world.spec.roadstead.approval = Some(typed(
        json!({"exempt": {"matchLabels": {"canary": "true"}}}),
    ));
    world.settle();
    world.join("b");
    world.settle();
    assert_eq!(world.waiting(), ["b waits for approval of revision 1"]);
}

#[test]
fn a_freeze_stops_updates_and_removals_but_no_rollback_or_undo() {
    let mut world = World::settled("abcd", progressive(json!({"maxConcurrency": 1})));
    world.roll_back_automatically();
    world.label("a", "zone", "shop");
    world.freeze(json!({"zone": "shop"}));
    world.release("2");
    world.plan();
    assert_eq!(
        world.revisions_run(),
        [1, 2, 1, 1],
        "a frozen cluster takes no slot"
    );
    world.freeze(json!({}));
    world.fail("b");
    world.plan();
    world.settle();
    assert_eq!(
        (world.revisions_run(), world.rollout().phase),
        (vec![1; 4], Phase::RolledBack)
    );

    world.release("3");
    world.settle();
    assert_eq!(
        world.waiting(),
        ["a, b, c, d wait for the end of the freeze x (sale)"]
    );
    world.edit_fleet().freezes.clear();
    world.settle();
    world.freeze(json!({}));
    world.undo(1, "1");
    world.label("d", "env", "dev");
    world.settle();
    assert_eq!(world.revisions_run(), [4, 4, 4, 3]);
    world.meta.deletion_timestamp = Some(world.now);
    assert_eq!(world.plan(), []);
}

#[test]
fn a_closed_window_wakes_the_planner_when_it_opens() {
    let mut world = World::settled("ab", json!({}));
    world.label("b", "zone", "night");
    let opens = world.now + jiff::SignedDuration::from_hours(3);
    let window = json!({"clusterSelector": {"matchLabels": {"zone": "night"}}, "start": opens.strftime("%T").to_string(), "duration": "1h"});
    world
        .edit_fleet()
        .windows
        .insert("night".into(), typed(window));
    world.release("2");
    world.plan();
    world.succeed("a");
    world.plan();
    assert_eq!(
        (world.revisions_run(), world.wake_at),
        (vec![2, 1], Some(opens))
    );
    assert!(world.rollout().message.ends_with(&format!(
        "b waits for the maintenance window night, which next opens at {opens}"
    )));
    world.settle();
    assert_eq!(
        (world.revisions_run(), world.rollout().phase),
        (vec![2, 2], Phase::Complete)
    );
}

#[test]
fn a_dependent_follows_its_dependency_cluster_by_cluster() {
    let mut db = World::settled("abc", progressive(json!({"maxConcurrency": 1})));
    let mut web = World::settled("abc", json!({}));
    db.release("2");
    web.release("2");
    let mut step = |db: &mut World| {
        db.plan();
        web.dependencies = db.as_dependency();
        web.settle();
        web.revisions_run()
    };
    assert_eq!(step(&mut db), [1, 1, 1]);
    db.succeed("a");
    assert_eq!(step(&mut db), [2, 1, 1]);
    db.fail("b");
    assert_eq!(step(&mut db), [2, 1, 1]);
    assert_eq!(
        web.waiting(),
        ["b, c wait for db, which has failed with revision 2"]
    );
    assert_eq!(web.rollout().failure, None);

    db.dependents = vec![Dependent {
        name: "web".into(),
        works: [("a".into(), false), ("b".into(), true)].into(),
    }];
    db.meta.deletion_timestamp = Some(db.now);
    db.plan();
    assert_eq!(
        Vec::from_iter(db.works.values().map(|it| it.deletion_time.is_some())),
        [false, false, true]
    );
}

#[test]
fn a_rollback_never_goes_to_a_revision_that_was_not_approved() {
    let mut world = World::settled("Ab", canary_first());
    world.roll_back_automatically();
    world.spec.roadstead.approval = Some(typed(json!({"exempt": {}})));
    world.release("2");
    world.settle();
    assert_eq!(
        (world.rollout().phase, world.rollout().last_good_revision),
        (Phase::Complete, Some(1))
    );
    world.approve();
    world.settle();
    assert_eq!(world.rollout().last_good_revision, Some(2));
}

#[test]
fn an_undo_gives_a_frozen_cluster_nothing_that_is_new_to_it() {
    let mut world = World::settled("abc", json!({}));
    world.label("c", "zone", "shop");
    world.freeze(json!({"zone": "shop"}));
    world.label("c", "env", "dev");
    world.release("2");
    world.settle();
    assert!(world.rollout().has_completed(2));
    world.label("c", "env", "prod");
    world.release("3");
    world.settle();
    world.undo(2, "2");
    world.settle();
    assert_eq!(world.revisions_run(), [4, 4, 1]);
}

#[test]
fn a_dependency_that_is_suspended_on_a_cluster_holds_that_cluster() {
    let (mut db, mut web) = (
        World::settled("ab", json!({})),
        World::settled("ab", json!({})),
    );
    db.work("b").suspended = true;
    db.release("2");
    db.settle();
    web.dependencies = db.as_dependency();
    web.release("2");
    web.settle();
    assert_eq!(web.waiting(), ["b waits for db, which is suspended there"]);
}
