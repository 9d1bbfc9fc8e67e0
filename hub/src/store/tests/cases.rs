use std::collections::BTreeMap;

use futures::future::join_all;

use super::*;
use crate::store::database::{BodyKey, MAX_READ_BYTES, compression};

fn history(store: &Store, after: Revision) -> Vec<(Option<Revision>, Revision, bool)> {
    let view = store.view();
    let changes = view.changes_after(after).unwrap();
    changes
        .map(|change| {
            (
                change.before.as_ref().map(|before| before.revision),
                change.record.revision,
                change.removed,
            )
        })
        .collect()
}

pub async fn state_and_history_survive_a_restart(backend: impl Backend) {
    let store = backend.open(uncached()).await;
    let start = store.view().revision();
    let first = commit(&store, create("a", "spec")).await;
    let last = commit(&store, status(&first, "fine").set_private("hash", "x")).await;
    let gone = commit(&store, create("b", "spec")).await;
    commit(&store, Write::remove(&gone)).await;
    let before = history(&store, start);
    store.close().await;
    assert!(matches!(
        store.commit(vec![create("c", "")]).await,
        Err(Error::Closed)
    ));

    let store = backend.open(uncached()).await;
    assert_eq!(
        store.view().all("things").cloned().collect::<Vec<_>>(),
        std::slice::from_ref(&last)
    );
    assert_eq!(&*store.spec_json(&last).await.unwrap(), "spec");
    assert_eq!(
        store.status_json(&last).await.unwrap().as_deref(),
        Some("fine")
    );
    assert_eq!((history(&store, start), before.len()), (before.clone(), 4));
}

pub async fn a_commit_is_all_or_nothing(backend: impl Backend) {
    let store = backend.open(uncached()).await;
    let stale = commit(&store, create("a", "1")).await;
    let current = commit(&store, respec(&stale, "2")).await;
    let removed = commit(&store, create("b", "1")).await;
    commit(&store, Write::remove(&removed)).await;
    let recreated = commit(&store, create("b", "1")).await;
    for (failing, expected) in [
        (create("a", "3"), "things ns/a already exists"),
        (Write::check_absent(key("a")), "things ns/a already exists"),
        (respec(&stale, "3"), "things ns/a has changed"),
        (Write::check(&stale), "things ns/a has changed"),
        (status(&removed, "late"), "things ns/b no longer exists"),
    ] {
        let error = store
            .commit(vec![create("new", "1"), failing])
            .await
            .unwrap_err();
        assert_eq!(
            (error.to_string().as_str(), error.is_conflict()),
            (expected, true)
        );
    }
    assert_eq!(store.view().revision(), recreated.revision);

    let writes = vec![
        Write::check(&current),
        create("new", "1"),
        Write::remove_all("things", "ns"),
    ];
    assert_eq!(store.commit(writes).await.unwrap().len(), 4);
    assert_eq!(store.view().all("things").count(), 0);
}

pub async fn status_and_spec_writes_never_conflict(backend: impl Backend) {
    let store = backend.open(uncached()).await;
    let read = commit(&store, create("a", "1")).await;
    commit(&store, status(&read, "first").set_private("kept", "yes")).await;
    commit(&store, respec(&read, "2")).await;
    let last = commit(&store, status(&read, "second")).await;
    assert_eq!(&*store.spec_json(&last).await.unwrap(), "2");
    assert_eq!(
        store.status_json(&last).await.unwrap().as_deref(),
        Some("second")
    );
    assert_eq!(last.private("kept"), Some("yes"));
}

pub async fn concurrent_commits_get_one_order_and_one_winner(backend: impl Backend) {
    let store = backend.open(uncached()).await;
    let mut feed = store.subscribe();
    let start = feed.position();
    // More than one statement's worth of rows, and each name twice.
    let commits =
        (0..1200).map(|number| store.commit(vec![create(&(number / 2).to_string(), "same")]));
    assert_eq!(join_all(commits).await.into_iter().flatten().count(), 600);
    let mut seen = Vec::new();
    while seen.len() < 600 {
        seen.extend(
            feed.next()
                .await
                .unwrap()
                .iter()
                .map(|change| change.record.revision),
        );
    }
    assert_eq!(seen, Vec::from_iter(start + 1..=start + 600));
    store.close().await;
    assert_eq!(
        backend.open(uncached()).await.view().all("things").count(),
        600
    );
}

pub async fn a_second_writer_is_seen_before_preconditions_are_checked(backend: impl Backend) {
    let (one, other) = (
        backend.open(uncached()).await,
        backend.open(uncached()).await,
    );
    let mut feed = other.subscribe();
    let record = commit(&one, create("a", "1")).await;
    assert!(matches!(
        other.commit(vec![create("a", "2")]).await,
        Err(Error::Exists(_))
    ));
    assert_eq!(feed.next().await.unwrap()[0].record, record);
}

pub async fn content_lives_as_long_as_something_uses_it(backend: impl Backend) {
    let store = backend.open(without_history()).await;
    let a = commit(&store, create("a", "shared")).await;
    let b = commit(&store, create("b", "shared")).await;
    let reported = commit(&store, status(&a, "old")).await;
    let moved = commit(
        &store,
        respec(&a, "own").with_status_json(Summary::Other(Value::Null), "new"),
    )
    .await;
    compacted(&store).await;
    assert_eq!(&*store.spec_json(&b).await.unwrap(), "shared");
    assert!(matches!(
        store.status_json(&reported).await,
        Err(Error::Compacted)
    ));

    let end = commit(&store, Write::remove_all("things", "ns"))
        .await
        .revision
        + 1;
    compacted(&store).await;
    for record in [&b, &moved] {
        assert!(matches!(
            store.spec_json(record).await,
            Err(Error::Compacted)
        ));
    }
    assert!(matches!(
        store.status_json(&moved).await,
        Err(Error::Compacted)
    ));
    store.close().await;
    assert!(
        backend
            .connect()
            .await
            .versions_after(0, 10)
            .await
            .unwrap()
            .is_empty()
    );
    assert_eq!(
        backend.open(uncached()).await.view().revision(),
        end,
        "a revision is never given twice"
    );
}

pub async fn a_reader_that_falls_out_of_the_history_is_told(backend: impl Backend) {
    let store = backend
        .open(Settings {
            max_changes: 0,
            ..uncached()
        })
        .await;
    let mut feed = store.subscribe();
    let missed = commit(&store, create("a", "1")).await;
    compacted(&store).await;
    assert_eq!(feed.next().await.unwrap_err(), Lagged);
    assert_eq!(feed.position(), missed.revision);
    assert_eq!(
        store
            .subscribe_after(missed.revision + 1)
            .next()
            .await
            .unwrap_err(),
        Lagged
    );
}

pub async fn random_writes_match_a_plain_map_across_compactions_and_restarts(
    backend: impl Backend,
) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut expected = BTreeMap::<Key, (String, Option<String>)>::new();
    // Each start compacts all but the last few changes, and so cuts the history at a new place.
    for _ in 0..12 {
        let store = backend
            .open(Settings {
                max_changes: random.usize(..10),
                ..uncached()
            })
            .await;
        for _ in 0..25 {
            let (name, text) = (random.u8(..6).to_string(), random.u8(..4).to_string());
            let current = store.view().at(&key(&name)).cloned();
            let entry = expected.entry(key(&name)).or_default();
            let write = match (current, random.u8(..5)) {
                (Some(record), 0) => {
                    expected.remove(&key(&name));
                    Write::remove(&record)
                }
                (Some(record), 1 | 2) => {
                    entry.1 = Some(text.clone());
                    status(&record, &text)
                }
                (current, _) => {
                    entry.0 = text.clone();
                    current.map_or_else(|| create(&name, &text), |record| respec(&record, &text))
                }
            };
            commit(&store, write).await;
        }
        let records: Vec<_> = store.view().all("things").cloned().collect();
        let mut found = BTreeMap::new();
        for record in records {
            let spec = store.spec_json(&record).await.unwrap().to_string();
            let status = store
                .status_json(&record)
                .await
                .unwrap()
                .map(|text| text.to_string());
            found.insert(record.key().clone(), (spec, status));
        }
        assert_eq!(found, expected);
        store.close().await;
    }
}

pub async fn a_snapshot_ignores_later_writes_and_compaction(backend: impl Backend) {
    let store = backend.open(without_history()).await;
    let record = commit(&store, create("a", "1")).await;
    let mut snapshot = backend.connect().await.snapshot().await.unwrap();
    commit(&store, Write::remove(&record)).await;
    compacted(&store).await;
    let stored = snapshot.versions_after(0, 10).await.unwrap();
    let revisions: Vec<_> = stored.iter().map(|version| version.revision).collect();
    assert_eq!(revisions, [snapshot.counter().revision]);
    assert_eq!(revisions, [record.revision]);
    let desired_states = snapshot.desired_states_after(0, 10).await.unwrap();
    let revisions: Vec<_> = desired_states
        .iter()
        .map(|(revision, _)| *revision)
        .collect();
    assert_eq!(revisions, [stored[0].desired]);
}

pub async fn bodies_come_in_the_order_asked(backend: impl Backend) {
    let store = backend.open(uncached()).await;
    let record = commit(&store, create("a", "spec")).await;
    let record = commit(&store, status(&record, "status")).await;
    let spec = BodyKey::Content(record.spec_digest().into());
    let (found, absent) = (BodyKey::Status(record.revision), BodyKey::Status(0));
    let keys = [found.clone(), absent, spec, found];
    let bodies = store.shared.database.bodies(&keys).await.unwrap();
    let text = |body: Option<_>| {
        body.map_or_else(String::new, |body| {
            compression::unpack(body).unwrap().to_string()
        })
    };
    let texts: Vec<_> = bodies.into_iter().map(text).collect();
    assert_eq!(texts, ["status", "", "spec", "status"]);
}

pub async fn a_read_is_bounded_in_bytes(backend: impl Backend) {
    let store = backend.open(uncached()).await;
    // Compressed or not, one is less than a read may take, and two are more.
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = || String::from_iter((0..MAX_READ_BYTES / 4 * 3).map(|_| random.alphanumeric()));
    let (mut records, mut keys) = (Vec::new(), Vec::new());
    for name in ["a", "b", "c", "d"] {
        let mut state = desired(name, &text());
        state.cached_spec = text().into();
        let write = Write::create(key(name), state);
        let record = commit(
            &store,
            write.with_status_json(Summary::Other(text().into()), text()),
        )
        .await;
        keys.extend([
            BodyKey::Content(record.spec_digest().into()),
            BodyKey::Status(record.revision),
        ]);
        records.push(record);
    }
    let database = backend.connect().await;
    let all = records.len() as u32;
    let mut snapshot = database.snapshot().await.unwrap();
    assert_eq!(snapshot.versions_after(0, all).await.unwrap().len(), 2);
    assert_eq!(
        snapshot.desired_states_after(0, all).await.unwrap().len(),
        2
    );
    assert_eq!(database.versions_after(0, all).await.unwrap().len(), 1);
    assert!(
        database
            .bodies(&keys)
            .await
            .unwrap()
            .iter()
            .all(Option::is_none)
    );
    for key in &keys {
        assert!(database.bodies(std::slice::from_ref(key)).await.unwrap()[0].is_some());
    }
    let restarted = backend.open(uncached()).await;
    assert_eq!(restarted.view().all("things").count(), records.len());
}

pub async fn churn_leaves_only_the_rows_of_what_exists(backend: impl Backend) {
    let store = backend.open(without_history()).await;
    let names = || (0..100).map(|name| create(&name.to_string(), "first"));
    let mut records = store.commit(names().collect()).await.unwrap();
    for round in 0..12 {
        let text = |record: &Record| format!("{} {round}", record.key());
        let edits = records.iter().map(|it| respec(it, &text(it)));
        let reports = records.iter().map(|it| status(it, &text(it)));
        let mut writes: Vec<_> = edits.chain(reports).collect();
        writes.push(create("passing", &round.to_string()));
        records = store.commit(writes).await.unwrap().split_off(100);
        commit(&store, Write::remove(&records.pop().unwrap())).await;
    }
    compacted(&store).await;
    assert_eq!(backend.rows().await, [100; 4]);
}

pub async fn a_fence_holds_against_a_writer_that_has_not_heard_of_its_loss(backend: impl Backend) {
    let (store, other) = (
        backend.open(uncached()).await,
        backend.open(uncached()).await,
    );
    let lease = commit(&store, create("lease", "first")).await;
    let connection = commit(&store, create("connection", "first")).await;
    let leader = store.fence(&lease);
    let session = leader.fence(&connection);
    commit(&other, Write::touch(&lease)).await;
    let thing = commit(&session, create("thing", "spec")).await;
    let conflict = session.commit(vec![create("thing", "spec")]).await;
    assert!(conflict.unwrap_err().is_conflict());

    commit(&other, respec(&connection, "second")).await;
    let refused = session.commit(vec![status(&thing, "stale")]).await;
    assert!(matches!(refused, Err(Error::Fenced(key)) if key == *connection.key()));
    let last = commit(&leader, status(&thing, "fresh")).await;

    commit(&other, Write::remove(&lease)).await;
    let refused = leader.commit(vec![create("thing", "a conflict too")]).await;
    assert!(matches!(refused, Err(Error::Fenced(key)) if key == *lease.key()));
    assert_eq!(store.view().at(thing.key()), Some(&last));
}
