use super::world::*;
use crate::kubernetes::meta::ObjectMeta;

fn damage_progress(world: &mut World, cluster: &str) {
    let meta: ObjectMeta = typed(serde_json::json!({
        "name": "team.web",
        "namespace": cluster,
        "annotations": {annotation::CLUSTER_PROGRESS: r#"{"result": "FromANewerRelease"}"#},
    }));
    let work = world.work(cluster);
    work.cluster_progress = None;
    work.unreadable_progress = Some(ClusterProgress::read(&meta).unwrap_err());
}

#[test]
fn a_set_with_unreadable_progress_is_not_complete_until_the_record_is_removed() {
    let mut world = World::settled("abC", canary_first());
    damage_progress(&mut world, "b");
    assert_eq!(world.plan(), []);
    assert_eq!(world.rollout().phase, Phase::Blocked);
    assert_eq!(world.rollout().progress.succeeded, 2);
    assert_eq!(world.status.health.state, Degraded);
    assert!(!world.condition(condition::ROLLED_OUT).0);
    let message = &world.status.health.message;
    let repair = "kubectl annotate manifestwork team.web -n b roadstead.dev/rollout-";
    assert!(message.contains(repair), "{message}");

    world.work("b").unreadable_progress = None;
    world.settle();
    assert_eq!(world.rollout().phase, Phase::Complete);
}

#[test]
fn a_canary_with_unreadable_progress_lets_no_cluster_follow() {
    let mut world = World::settled("abC", canary_first());
    world.release("2");
    assert_eq!(world.step(), "c2");
    world.succeed("c");
    damage_progress(&mut world, "c");
    world.pass(3600);
    assert_eq!(world.plan(), []);
    assert_eq!(world.rollout().phase, Phase::Blocked);
    assert_eq!(world.rollout().last_good_revision, Some(1));
}

#[test]
fn unreadable_progress_on_a_deselected_cluster_blocks_the_set_but_not_its_deletion() {
    let mut world = World::settled("abC", canary_first());
    damage_progress(&mut world, "b");
    world.label("b", "env", "test");
    assert_eq!(world.idle(), Phase::Blocked);

    world.meta.deletion_timestamp = Some(world.now);
    assert_eq!(world.step(), "-a -b -c");
    assert_eq!(world.rollout().phase, Phase::Deleting);
}
