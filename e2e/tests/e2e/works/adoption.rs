//! Taking over objects that already run.

use super::*;

fn web(t: &World) -> Value {
    let probe = json!({"httpGet": {"path": "/", "port": 80}});
    let container = json!({"name": "main", "image": image::RUNS, "env": [{"name": "OLD", "value": "1"}], "ports": [{"containerPort": 80}], "readinessProbe": probe});
    deployment(&t.ns, "web", image::RUNS)
        .with("/spec/template/spec/containers/0", container)
        .with("/metadata/labels/old", "1")
}

/// Adopts what `previous` installed, then drops fields from it.
fn adopt_and_trim(t: &World, previous: &str) {
    let before = t
        .cluster
        .wait(&web(t), |live| live["status"]["readyReplicas"] == 1);
    let live = t.deliver(&t.work("app", [&web(t)]), "Healthy");
    assert!(
        live.entry("web")
            .condition("Adopted")
            .text("/message")
            .contains(previous),
        "{live}"
    );
    let after = t.cluster.get(&web(t));
    assert_eq!(
        (&after["metadata"]["uid"], &after["spec"]),
        (&before["metadata"]["uid"], &before["spec"])
    );
    assert_eq!(after["metadata"]["ownerReferences"], Value::Null);

    t.deliver(
        &t.work(
            "app",
            [&deployment(&t.ns, "web", image::RUNS).with("/metadata/labels/by-hand-", "")],
        ),
        "Healthy",
    );
    let trimmed = t.cluster.get(&web(t));
    for field in ["env", "ports", "readinessProbe"] {
        assert_eq!(
            trimmed["spec"]["template"]["spec"]["containers"][0][field],
            Value::Null,
            "{field}"
        );
    }
    assert_eq!(
        [
            trimmed.text("/metadata/labels/old"),
            trimmed.text("/metadata/labels/by-hand")
        ],
        ["", ""]
    );
    assert_eq!(trimmed["metadata"]["uid"], before["metadata"]["uid"]);
}

#[test]
fn what_kubectl_applied_is_adopted_in_place() {
    let t = World::start();
    t.cluster
        .kubectl("apply -f -")
        .stdin(web(&t).to_string())
        .ok();
    t.cluster
        .kubectl(&format!("label deployment web -n {} by-hand=1", t.ns))
        .ok();
    adopt_and_trim(&t, "kubectl-client-side-apply");
}

#[test]
fn what_helm_installed_is_adopted_in_place() {
    let t = World::start();
    let chart = hooks::chart(&[web(&t)]);
    t.cluster
        .helm(&format!("install web -n {}", t.ns))
        .arg(chart)
        .ok();
    adopt_and_trim(&t, "helm");
}

#[test]
fn what_open_cluster_management_applied_is_adopted_and_outlives_its_uninstall() {
    let t = World::start();
    let group = "work.open-cluster-management.io";
    let crd = widget_crd(group)
        .with("/metadata/name", format!("appliedmanifestworks.{group}"))
        .with("/spec/scope", "Cluster")
        .with(
            "/spec/names",
            json!({"plural": "appliedmanifestworks", "kind": "AppliedManifestWork"}),
        );
    t.cluster.create(&crd);
    let record = t.cluster.create(&object(
        &format!("{group}/v1"),
        "AppliedManifestWork",
        "",
        &t.ns,
    ));
    let owner = json!({"apiVersion": record["apiVersion"], "kind": record["kind"], "name": t.ns, "uid": record["metadata"]["uid"]});
    let owned = web(&t).with("/metadata/ownerReferences", json!([owner]));
    t.cluster
        .request(
            "POST",
            &format!("{}?fieldManager=work", t.cluster.collection_path(&owned)),
            &owned,
        )
        .ok();
    adopt_and_trim(&t, "work");

    // OCM's agent, if it still runs, puts its reference back.
    patch_as(
        &t,
        "work",
        &owned,
        "",
        json!({"metadata": {"ownerReferences": [owner]}}),
    );
    t.cluster
        .wait(&owned, |live| live["metadata"]["ownerReferences"].is_null());
    t.cluster.delete(&crd);
    t.cluster.wait_gone(&crd);
    assert_alive(&t, &owned);
}
