//! Replicas of the hub behind the `pgbouncer` on the `PATH`, with its default settings.

use roadstead_e2e::{Invocation, prelude::*};

#[test]
fn replicas_work_through_a_pooler_in_session_mode() {
    let (database, port) = (Postgres::start(), Port::reserve());
    let password = Postgres::PASSWORD;
    let users = scratch_file("users.txt", format!("\"roadstead\" \"{password}\"\n"));
    let settings = format!(
        "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\n\
         unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {users}\nserver_tls_sslmode = require\n",
        database.port.address().port(),
        port.address().port(),
    );
    let mut pooler = Invocation::new("pgbouncer");
    // It refuses to run as root.
    if rustix::process::geteuid().is_root() {
        pooler = pooler.words("--user nobody");
    }
    let pooler = pooler.arg(scratch_file("pgbouncer.ini", settings)).spawn();
    pooler.wait_for_log("process up");

    let url = format!(
        "postgres://roadstead:{password}@{port}/postgres?channel_binding=prefer&connect_timeout=10"
    );
    let [mut one, two] = [(); 2].map(|()| Hub::start(&database.flags_at(&url)));
    let created = one.create(&work("c1", "app", [&config_map("shop", "a", "b")]));
    assert_eq!(two.wait_exists(&created)["spec"], created["spec"]);
    // It gets server connections that its earlier process has used.
    one.restart();
    two.patch(&created, json!({"metadata": {"labels": {"by": "two"}}}));
    one.wait(&created, |live| live["metadata"]["labels"]["by"] == "two");
}
