//! Which clusters a job may go to.

use super::*;

const CLUSTER_GROUP: &str = "cluster.open-cluster-management.io";

fn bind_all_clusters(hub: &Hub, namespace: &str) -> Value {
    let version = format!("{CLUSTER_GROUP}/v1beta2");
    let binding = object(&version, "ManagedClusterSetBinding", namespace, "global");
    hub.create(&binding.with("/spec/clusterSet", "global"))
}

#[test]
fn a_tenants_job_waits_until_an_administrator_grants_it_a_cluster() {
    let t = World::start();
    let login = |words: &str| {
        let command = format!(
            "token create -o kubeconfig --role editor --tenant {} {words}",
            t.ns
        );
        Client::from_kubeconfig(scratch_file("kubeconfig", t.hub.roadstead(&command).ok())).unwrap()
    };
    let submit = |client: &Client, name| client.apply(&wrapped_job(&t.ns, name, image::COMPLETES));
    let tenant = login("tenant");
    let first = submit(&tenant, "first");
    let elsewhere = submit(&login("elsewhere --cluster c2"), "elsewhere");
    for allowed in [
        submit(&t.hub, "admin"),
        submit(&login("here --cluster c1"), "here"),
    ] {
        wait_state(&t.hub, &allowed, "Completed");
    }
    // An administrator's edit does not make the job an administrator's.
    t.hub.patch(&first, json!({"spec": {"priority": 1}}));
    for barred in [&first, &elsewhere] {
        t.hub.wait_health(barred, "Progressing/NoClusterGranted");
    }
    let shown = tenant.roadstead("queue").ok();
    assert!(shown.contains("an administrator must list it"), "{shown}");

    let binding = bind_all_clusters(&t.hub, &t.ns);
    wait_state(&t.hub, &first, "Completed");
    t.hub.delete(&binding);
    let second = submit(&tenant, "second");
    t.hub.wait_health(&second, "Progressing/NoClusterGranted");
    queue_for(&t, json!({}));
    wait_state(&t.hub, &second, "Completed");
}

#[test]
fn a_queue_follows_its_placement() {
    let t = World::start();
    bind_all_clusters(&t.hub, "platform");
    let labelled =
        json!({"requiredClusterSelector": {"labelSelector": {"matchLabels": {"gpu": "yes"}}}});
    let placement = object(
        &format!("{CLUSTER_GROUP}/v1beta1"),
        "Placement",
        "platform",
        "gpus",
    );
    t.hub
        .create(&placement.with("/spec/predicates", [labelled]));
    queue_for(&t, json!({"clusters": {"placement": "platform/gpus"}}));
    let submitted = t.hub.create(&wrapped_job(&t.ns, "a", image::COMPLETES));
    wait_message(&t.hub, &submitted, "queue team has no cluster to use");
    t.hub.patch(
        &managed_cluster("c1"),
        json!({"metadata": {"labels": {"gpu": "yes"}}}),
    );
    wait_state(&t.hub, &submitted, "Completed");
}
