//! The hub on PostgreSQL.

use std::fs;

use roadstead_e2e::{Authority, Postgres, prelude::*};

use super::{new_path, small_work};

fn start_fails(url: &str, flags: &str) -> String {
    let flags = format!("--listen 127.0.0.1:0 --agent-listen 127.0.0.1:0 {flags}");
    let hub = Tool::Hub
        .run(&flags)
        .args(["--data-dir", &new_path("data")]);
    let error = hub.env("ROADSTEAD_DATABASE", url).fails();
    assert!(!error.contains(Postgres::PASSWORD), "{error}");
    error
}

#[test]
fn replicas_that_first_start_together_share_one_ca_key_and_token() {
    let database = Postgres::start();
    let [one, two, three] = Hub::together(&database, "--log debug");
    let created = one.create(&small_work("app", "a"));
    for other in [&two, &three] {
        assert_eq!((&other.ca, &other.token), (&one.ca, &one.token));
        assert_eq!(other.wait_exists(&created)["spec"], created["spec"]);
        assert!(!other.process.logs().contains(Postgres::PASSWORD));
        assert!(!other.data_dir.join("ca.json").exists());
    }
    let in_clear = "SELECT count(*) FROM pg_stat_ssl WHERE NOT ssl";
    assert_eq!(database.sql(in_clear), "0");

    let renewed = super::command("admin-kubeconfig", &two.data_dir, "--new").json();
    let token = renewed.text("/users/0/user/token");
    let file = one.data_dir.join("admin.kubeconfig");
    eventually(
        "the new token on another replica",
        || fs::read_to_string(&file).unwrap().contains(token),
        |found| *found,
    );
    one.get_path(&one.path(&created)).refused(401);
    one.with_token(token).get(&created);
}

#[test]
fn the_key_can_be_moved_out_of_the_database_and_a_wrong_setting_is_named() {
    let database = Postgres::start();
    let (url, hub) = (database.url(), Hub::on(&database, ""));
    hub.process.wait_for_log("key is kept in the database");
    let created = hub.create(&small_work("app", "a"));
    let key = scratch_file("key.json", database.sql("SELECT key FROM roadstead_key"));
    let careful = Hub::on(&database, &format!("--encryption-key-file {key}"));
    assert_eq!(careful.get(&created)["spec"], created["spec"]);
    assert_eq!(database.sql("SELECT count(key) FROM roadstead_key"), "0");

    let other_key = json!({"formatVersion": 1, "key": format!("{}=", "A".repeat(43))});
    let other_key = scratch_file("key.json", other_key.to_string());
    let other_key = format!("--encryption-key-file {other_key}");
    let other_root = scratch_file("ca.crt", Authority::new("other").certificate());
    let (start, _) = url.split_once("sslrootcert=").unwrap();
    let closed = Port::reserve();
    for (url, flags, expected) in [
        (url.clone(), "", "is missing"),
        (url.clone(), &other_key, "another key"),
        (
            format!("{start}sslrootcert={other_root}"),
            "",
            "certificate",
        ),
        (format!("{url}.gone"), "", "cannot read its sslrootcert"),
        (url.replace('@', "x@"), "", "password authentication failed"),
        (url.replace("sslmode", "ssl_mode"), "", "other than sslmode"),
        (
            url.replace(&database.port.to_string(), &closed.to_string()),
            "",
            "refused",
        ),
    ] {
        let error = start_fails(&url, flags);
        assert!(error.contains(expected), "{expected}: {error}");
    }
}

#[test]
fn the_hub_rides_out_a_killed_and_a_paused_database() {
    let mut database = Postgres::start();
    let hub = Hub::on(&database, "");
    let before = hub.create(&small_work("before", "a"));
    let accepted = |name| {
        let work = small_work(name, "a");
        let attempt = || hub.try_create(&work).code;
        eventually("a write to be accepted", attempt, |code| *code == 201);
    };

    database.kill();
    let refusal = hub.try_create(&small_work("refused", "a")).refused(503);
    assert!(refusal.contains("database"), "{refusal}");
    database.restart();
    accepted("after-kill");

    database.pause();
    hub.try_create(&small_work("refused", "a")).refused(503);
    database.resume();
    accepted("after-pause");

    assert_eq!(hub.get(&before)["spec"], before["spec"]);
    assert_eq!(hub.find(&small_work("refused", "a")), None);
}
