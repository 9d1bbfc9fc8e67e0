use std::sync::Arc;

use proptest::prelude::*;
use roadstead_model::{
    api::health::{Health, HealthState},
    health::work_status::Reachability,
    kubernetes::meta::ObjectMeta,
};

use super::*;
use crate::store::{Cache, DesiredState, Digests, Key, ObservedState, Private, Record};

fn record(key: Key, reachability: Reachability, reported: Option<HealthState>) -> Arc<Record> {
    let summary = |state| WorkSummary {
        health: Health::new(state, "", "").into(),
        ..WorkSummary::default()
    };
    Arc::new(Record {
        revision: 1,
        desired: Arc::new(DesiredState {
            revision: 1,
            key,
            meta: ObjectMeta::default().into(),
            generation_time: jiff::Timestamp::UNIX_EPOCH,
            cached_spec: serde_json::Value::Null,
            digests: Digests::default(),
        }),
        observed: reported.map(|state| {
            Arc::new(ObservedState {
                revision: 1,
                summary: Summary::Work(summary(state)),
            })
        }),
        private: Private::new(),
        reachability_stamp: Arc::new(ReachabilityStamp {
            epoch: 0,
            reachability,
        }),
    })
}

fn any_write() -> impl Strategy<Value = (Arc<Record>, bool)> {
    let reachability = prop::sample::select(vec![
        Reachability::NotJoined,
        Reachability::Reachable { since: None },
        Reachability::Unreachable {
            unconfirmed: false,
            since: None,
            last_contact: None,
        },
    ]);
    let state = prop::option::of(prop::sample::select(HealthState::ALL.to_vec()));
    let cluster = ("[abc]", reachability)
        .prop_map(|(name, reachability)| record(Key::new(CLUSTERS, "", &name), reachability, None));
    let work = ("[abc]", "[xyz]", state).prop_map(|(cluster, name, state)| {
        record(
            Key::new(WORKS, &cluster, &name),
            Reachability::NotJoined,
            state,
        )
    });
    (prop_oneof![cluster, work], prop::bool::weighted(0.25))
}

proptest! {
    #[test]
    fn totals_and_searches_agree_with_a_visit_to_every_work(
        writes in prop::collection::vec(any_write(), 0..60),
        states in prop::sample::subsequence(HealthState::ALL.to_vec(), 0..=7),
        (cluster, name) in ("[ab]?", "[xy]?"),
    ) {
        let mut cache = Cache::new(1);
        for (record, removed) in writes {
            cache.apply(record, removed);
        }
        let mut expected = FleetTotals::default();
        for cluster in cache.all(CLUSTERS) {
            expected.clusters += 1;
            expected.reachable_clusters += usize::from(cluster.reachability_stamp.reachability.is_reachable());
        }
        for work in cache.all(WORKS) {
            *expected.works.of(cache.work_health(work).state) += 1;
        }
        prop_assert_eq!(cache.fleet(), expected);
        prop_assert_eq!(cache.all(WORKS).count(), expected.works.total());

        let after = Key::new(WORKS, &cluster, &name);
        let found = cache.works_in(states.iter().copied().collect(), &after, |cluster| cluster != "b");
        let visited = cache.all(WORKS).filter(|work| {
            *work.key() > after
                && work.key().namespace != "b"
                && states.contains(&cache.work_health(work).state)
        });
        prop_assert_eq!(found.collect::<Vec<_>>(), visited.collect::<Vec<_>>());
    }
}
