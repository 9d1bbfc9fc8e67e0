use std::fs;

use roadstead_e2e::Issued;

use super::*;

const WORK_GROUP: &str = "work.open-cluster-management.io";
const OCM_CRD: &str = "clusterclaims.cluster.open-cluster-management.io";
const RELEASE: &str = "template hub -n roadstead --set aggregation.enabled=true";

fn api_service(name: &str) -> Value {
    object("apiregistration.k8s.io/v1", "APIService", "", name)
}

fn owned_by(dependent: &Value, owner: &Value) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "blockOwnerDeletion": true,
        "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
    });
    dependent.with("/metadata/ownerReferences", json!([reference]))
}

/// One control plane is both the management cluster and the managed one.
#[test]
fn the_management_cluster_serves_the_hubs_kinds() {
    let mut t = World::builder().private().start();
    let owner = register(&mut t);

    let kept = config_map(&t.ns, "kept", "a");
    let app = t.work("app", [&kept, &secret(&t.ns, "db", "hunter2")]);
    t.cluster.kubectl("apply -f -").stdin(app.to_string()).ok();
    t.cluster
        .kubectl("wait mw/app -n c1 --for=condition=Healthy")
        .ok();
    assert!(t.cluster.roadstead("health").ok().contains("Healthy"));
    assert!(
        fs::read_to_string(t.hub.data_dir.join("audit.log"))
            .unwrap()
            .contains(r#""via":"aggregation""#)
    );
    login(&t.cluster, "direct --role viewer")
        .kubectl("get mw -A")
        .ok();

    t.cluster.create(&namespace("add-ons"));
    t.cluster
        .roadstead("apply --wait -f")
        .arg(repository("deploy/examples/add-on.yaml"))
        .ok();
    let version = "v1beta1.addon.open-cluster-management.io";
    t.cluster
        .kubectl(&format!(
            "wait managedclusteraddons.{version}/beacon -n c1 --for=condition=Available"
        ))
        .ok();
    t.cluster.roadstead("delete addon/beacon").ok();

    the_clusters_rbac_decides(&t);
    only_an_administrators_job_runs_with_no_set_up(&t);
    headers_count_only_from_the_front_proxy(&t);
    clean_up_works_and_removes_no_workload(&t, &app, &kept);

    t.hub.process.terminate();
    t.cluster.delete(&owner);
    t.cluster
        .wait_gone(&api_service(&format!("v1.{WORK_GROUP}")));
    t.cluster.wait_gone(&api_service("v1alpha1.roadstead.dev"));
    t.cluster.get(&kept);
}

/// Restarts the hub with the chart's rights, beside a CRD of OCM's. Returns the APIServices' owner.
fn register(t: &mut World) -> Value {
    let versions = json!([widget_crd("")["spec"]["versions"][0].with("/name", "v1alpha1")]);
    let crd = widget_crd("cluster.open-cluster-management.io")
        .with("/metadata/name", OCM_CRD)
        .with(
            "/spec/names",
            json!({"plural": "clusterclaims", "kind": "ClusterClaim"}),
        )
        .with("/spec/versions", versions);
    t.cluster.create(&crd);
    t.cluster.create(&namespace("roadstead"));
    let rbac = Tool::Helm
        .run(RELEASE)
        .arg(repository("deploy/charts/hub"))
        .words("-s templates/rbac.yaml")
        .ok();
    let applied = t.cluster.kubectl("apply -o json -f -").stdin(rbac).json();
    let of_kind = |kind| {
        items(&applied["items"])
            .iter()
            .find(|item| item["kind"] == kind)
            .unwrap()
            .clone()
    };
    let (account, owner) = (of_kind("ServiceAccount"), of_kind("ClusterRole"));
    let spec = json!({"type": "ExternalName", "externalName": "localhost"});
    t.cluster
        .create(&object("v1", "Service", "roadstead", "hub").with("/spec", spec));

    let user = format!(
        "system:serviceaccount:roadstead:{}",
        account.text("/metadata/name")
    );
    t.hub.flags = format!(
        "--aggregate-service roadstead/hub --aggregate-port {} --aggregate-owner {} --aggregate-kubeconfig {}",
        t.hub.api_port.address().port(),
        owner.text("/metadata/name"),
        t.cluster.kubeconfig_for(&t.cluster.url, &user, None),
    );
    t.hub.restart();
    for name in [
        "v1alpha1.roadstead.dev",
        "v1.cluster.open-cluster-management.io",
        &format!("v1.{WORK_GROUP}"),
    ] {
        t.cluster.wait(&api_service(name), |live| {
            live.condition("Available")["status"] == "True"
        });
    }
    eventually(
        "discovery",
        || t.cluster.kubectl("api-resources").output(),
        |found| found.stdout.contains("manifestworks") && found.stderr.is_empty(),
    );
    t.hub
        .process
        .wait_for_log(&format!("would displace the CRDs {OCM_CRD}"));
    t.cluster.kubectl("get clusterclaims").ok();
    owner
}

fn the_clusters_rbac_decides(t: &World) {
    t.cluster.create(&namespace("c1"));
    for words in [
        "role read --verb get,list --resource manifestworks",
        "rolebinding read --role read --group readers",
        "role bind --verb create --resource managedclustersetbindings",
        "rolebinding bind --role bind --user alice",
    ] {
        t.cluster.kubectl("create -n c1").words(words).ok();
    }
    let alice = |words| {
        t.cluster
            .kubectl("--as alice --as-group readers")
            .words(words)
    };
    let shown = eventually(
        "RBAC",
        || alice("get mw app -n c1 -o yaml").output().stdout,
        |shown| !shown.is_empty(),
    );
    assert!(
        shown.contains("(hidden)") && !shown.contains("hunter2"),
        "{shown}"
    );
    assert!(
        t.cluster
            .kubectl("get mw app -n c1 -o yaml")
            .ok()
            .contains("hunter2")
    );
    assert!(alice("delete mw app -n c1").fails().contains("Forbidden"));
    let bind = || {
        alice("create -f -")
            .stdin(binding("c1", "global").to_string())
            .fails()
    };
    eventually("a refusal to bind", bind, |refusal| {
        refusal.contains("managedclustersets/bind")
    });
}

fn only_an_administrators_job_runs_with_no_set_up(t: &World) {
    let file = |name| job(&t.ns, name, image::COMPLETES).to_string();
    t.cluster
        .roadstead("submit --wait -f -")
        .stdin(file("admins"))
        .ok();
    let completed = "get appwrappers -A -o name --field-selector status.state=Completed";
    assert!(t.cluster.kubectl(completed).ok().contains("admins"));

    for words in [
        "role submit --verb create --resource appwrappers.mcad.ibm.com",
        "rolebinding submit --role submit --user bob",
    ] {
        t.cluster
            .kubectl(&format!("create -n {} {words}", t.ns))
            .ok();
    }
    let bobs = wrapper(&job(&t.ns, "bobs", image::COMPLETES));
    let submit = || {
        t.cluster
            .kubectl("--as bob create -f -")
            .stdin(bobs.to_string())
            .output()
    };
    eventually("RBAC", submit, |output| output.code == Some(0));
    t.hub.wait_health(&bobs, "Progressing/NoClusterGranted");
    assert!(
        t.cluster
            .roadstead("queue")
            .ok()
            .contains("an administrator must")
    );
}

fn headers_count_only_from_the_front_proxy(t: &World) {
    let headers = [
        ("x-remote-user", "admin"),
        ("x-remote-group", "system:masters"),
    ];
    t.hub
        .with_token("")
        .try_send("GET", WORKS, &headers, b"")
        .unwrap()
        .refused(401);
    let ask = |user: &str, issued: Issued| {
        Tool::Grpcurl
            .run("-cacert")
            .arg(t.hub.data_dir.join("ca.crt"))
            .args([
                "-cert",
                &scratch_file("crt", issued.certificate),
                "-key",
                &scratch_file("key", issued.key),
            ])
            .args(["-H", &format!("x-remote-user: {user}")])
            .words(&format!(
                "{} roadstead.health.v1.HealthService/SummarizeFleet",
                t.hub.api_port
            ))
            .output()
    };
    let (proxy, name) = (t.cluster.front_proxy_authority(), "front-proxy-client");
    let trusted = "system:kube-controller-manager";
    assert!(
        ask(trusted, proxy.client(name, None))
            .stdout
            .contains("works")
    );
    // The API server's own check is passed by, so this refusal is the hub's.
    assert!(
        ask("nobody", proxy.client(name, None))
            .stderr
            .contains("PermissionDenied")
    );
    assert!(
        ask(trusted, proxy.client("other", None))
            .stderr
            .contains("Unauthenticated")
    );

    let forged = roadstead_e2e::Authority::new("front-proxy").client(name, None);
    let refusal = ask(trusted, forged);
    assert!(
        refusal.code != Some(0) && refusal.stdout.is_empty(),
        "{refusal:?}"
    );
}

fn clean_up_works_and_removes_no_workload(t: &World, app: &Value, kept: &Value) {
    let uid = t.cluster.uid(kept);
    let owner = t.cluster.create(&config_map("c1", "owner", "a"));
    let owned = t.hub.create(&owned_by(
        &t.work("owned", [&config_map(&t.ns, "owned", "a")]),
        &owner,
    ));
    let set = t.hub.create(&replica_set("c1", kept));

    // What a hub's object owns lives as long as that does.
    let (stays, goes) = (
        t.hub.get(&managed_cluster("c1")),
        t.hub.create(&managed_cluster("c2")),
    );
    let dependents = [(&stays, "stays"), (&goes, "goes")].map(|(owner, name)| {
        t.cluster
            .create(&owned_by(&config_map(&t.ns, name, "a"), owner))
    });
    t.hub.delete(&goes);
    t.cluster.wait_gone(&dependents[1]);
    t.cluster.get(&dependents[0]);

    t.cluster
        .kubectl("delete configmap owner -n c1 --cascade=foreground")
        .ok();
    t.cluster.delete(&namespace("c1"));
    t.cluster.wait_gone(&namespace("c1"));
    // Here the controllers share the administrator's credentials. Most clusters give each its own.
    let controller = |name, words: &str| {
        t.cluster.kubectl(&format!(
            "--as system:serviceaccount:kube-system:{name} {words}"
        ))
    };
    controller(
        "namespace-controller",
        &format!("delete --raw {}", t.cluster.collection_path(app)),
    )
    .ok();
    let refusal = controller("generic-garbage-collector", "delete mw owned -n c1").fails();
    assert!(refusal.contains("explicit delete"), "{refusal}");
    for object in [app, &owned, &set] {
        assert_eq!(t.hub.get(object).text("/metadata/deletionTimestamp"), "");
    }
    assert_eq!(t.cluster.uid(kept), uid);

    let held = t
        .cluster
        .create(&namespace("c1").with("/metadata/finalizers", json!(["example.com/keep"])));
    t.cluster.delete(&held);
    let refusal = t
        .cluster
        .request("DELETE", &t.cluster.collection_path(app), &Value::Null);
    assert!(refusal.refused(403).contains("being deleted"));
}
