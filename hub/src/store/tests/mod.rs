//! The [`cases`] hold for every database. To add one, implement [`Backend`] and run `suite!` on it.

mod cases;
mod postgres;
mod sqlite;

use std::sync::LazyLock;

use std::time::Duration;

use roadstead_model::kubernetes::meta::ObjectMeta;
use serde_json::Value;

use super::{database::Database, *};

const TABLES: [&str; 4] = ["versions", "intents", "statuses", "contents"];

type Connected = Encrypted<dyn database::Backend>;

static KEY: LazyLock<EncryptionKey> = LazyLock::new(EncryptionKey::generate);

async fn encrypted(database: Box<dyn database::Backend>) -> Connected {
    let opened = Encrypted::open(database, KEY.clone(), Vec::new()).await;
    opened.unwrap().unwrap()
}

/// One database, empty at first.
trait Backend {
    async fn unencrypted(&self) -> Box<dyn database::Backend>;

    async fn connect(&self) -> Connected {
        encrypted(self.unencrypted().await).await
    }

    /// In the tables of versions, intents, statuses and contents.
    async fn rows(&self) -> [i64; 4];

    async fn open(&self, settings: Settings) -> Store {
        Store::start(self.connect().await, settings).await.unwrap()
    }
}

macro_rules! suite {
    ($backend:expr) => {
        suite!(
            $backend;
            state_and_history_survive_a_restart,
            a_commit_is_all_or_nothing,
            a_fence_holds_against_a_writer_that_has_not_heard_of_its_loss,
            status_and_spec_writes_never_conflict,
            concurrent_commits_get_one_order_and_one_winner,
            a_second_writer_is_seen_before_preconditions_are_checked,
            a_snapshot_ignores_later_writes_and_compaction,
            bodies_come_in_the_order_asked,
            a_read_is_bounded_in_bytes,
            churn_leaves_only_the_rows_of_what_exists,
            content_lives_as_long_as_something_uses_it,
            a_reader_that_falls_out_of_the_history_is_told,
            random_writes_match_a_plain_map_across_compactions_and_restarts
        );
    };
    ($backend:expr; $($case:ident),+) => {
        $(#[tokio::test]
        async fn $case() {
            super::cases::$case($backend).await;
        })+
    };
}
use suite;

/// Every read of a body goes to the database.
fn uncached() -> Settings {
    Settings {
        body_cache_bytes: 0,
        replica_lag: Duration::ZERO,
        ..Settings::default()
    }
}

fn without_history() -> Settings {
    Settings {
        history: Duration::ZERO,
        ..uncached()
    }
}

fn key(name: &str) -> Key {
    Key::new("things", "ns", name)
}

fn desired(uid: &str, spec: &str) -> NewDesiredState {
    let content = Content::new(spec);
    NewDesiredState {
        meta: ObjectMeta {
            uid: uid.into(),
            ..ObjectMeta::default()
        },
        generation_time: jiff::Timestamp::UNIX_EPOCH,
        cached_spec: Value::Null,
        digests: Digests {
            spec: content.digest().into(),
            ..Digests::default()
        },
        contents: vec![content],
    }
}

fn create(name: &str, spec: &str) -> Write {
    Write::create(key(name), desired(&uuid::Uuid::new_v4().to_string(), spec))
}

fn respec(record: &Record, spec: &str) -> Write {
    Write::replace(record, desired(&record.meta().uid, spec))
}

fn status(record: &Record, text: &str) -> Write {
    Write::touch(record).with_status_json(Summary::Other(text.into()), text)
}

async fn commit(store: &Store, write: Write) -> Arc<Record> {
    store.commit(vec![write]).await.unwrap().remove(0)
}

/// Waits until the history is gone from the database.
async fn compacted(store: &Store) {
    let emptied = async {
        let latest = store.view().revision();
        while store.shared.database.counter().await.unwrap().compacted < latest
            || store.view().history_length() > 0
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), emptied)
        .await
        .unwrap();
}

/// Databases have run these as they are. To change the tables, add a migration.
#[test]
fn released_migrations_are_frozen() {
    for (script, digest) in [
        (
            include_str!("../migrations/sqlite-1.sql"),
            "89f19e4067924c91",
        ),
        (
            include_str!("../migrations/postgres-1.sql"),
            "45070eb7646396fa",
        ),
    ] {
        assert_eq!(&Content::new(script).digest()[..16], digest);
    }
}
