//! Helm as the judge, of the objects and of the order of hooks.

use roadstead_e2e::ApiRequest;

use super::{
    super::hooks::{chart, hook},
    *,
};

/// The hooks that were created, in order, and `main` wherever that ordinary object was written.
fn order(requests: &[ApiRequest], namespace: &str) -> Vec<String> {
    let writes = requests.iter().filter(|it| it.is_write() && it.code < 300);
    let writes = writes.filter(|it| it.namespace == namespace);
    let mut order: Vec<_> = writes
        .filter_map(|write| match write.name.as_str() {
            "main" => Some("main".to_owned()),
            name if name.starts_with("hook") && write.code == 201 => {
                Some(format!("{}/{name}", write.resource))
            }
            _ => None,
        })
        .collect();
    order.dedup_by(|a, b| a == b && a == "main");
    order
}

/// Installs, upgrades, rolls back and uninstalls a chart that has these objects beside `main`.
fn compare(t: &World, objects: &[Value]) {
    let [ours, theirs] = ["ours", "theirs"].map(|prefix| t.cluster.new_namespace(prefix));
    let (kubeconfig, mut helms_requests) = t.cluster.audited_user();
    let helm = |words: &str| {
        let helm = t.cluster.helm(&format!("{words} -n {theirs}"));
        helm.args(["--kubeconfig", &kubeconfig])
    };
    let mut assert_same_order = |step: &str| {
        let expected = order(&helms_requests.requests(), &theirs);
        assert_eq!(
            order(&t.agent.wait_quiet(), &ours),
            expected,
            "{step} of {objects:?}"
        );
    };
    let assert_same_objects = |step: &str| {
        assert_same(
            &objects_in(t, &ours, &[]),
            &objects_in(t, &theirs, &[]),
            step,
        );
    };
    for version in ["1", "2"] {
        let own = [
            config_map("", "main", version),
            config_map("", &format!("only-in-{version}"), ""),
        ];
        let chart = chart(&[objects, &own].concat());
        helm("upgrade --install test").arg(&chart).ok();
        let words = format!(
            "apply -f - --name {ours} --target-namespace {ours} --cluster-selector !absent --soak 0s --wait --allow-removal"
        );
        t.hub
            .roadstead(&words)
            .stdin(helm("template test").arg(&chart).ok())
            .ok();
        assert_same_order(version);
        assert_same_objects(version);
    }
    helm("rollback test").ok();
    t.hub.roadstead(&format!("rollout undo {ours}")).ok();
    t.hub.roadstead(&format!("wait rollout/{ours}")).ok();
    assert_same_order("rollback");
    assert_same_objects("rollback");

    helm("uninstall test").ok();
    t.hub
        .kubectl(&format!("delete manifestworkreplicaset {ours}"))
        .ok();
    let works = || {
        t.hub
            .list("work.open-cluster-management.io/v1", "ManifestWork", "c1")
    };
    eventually("the work's removal", works, Vec::is_empty);
    assert_same_order("uninstall");
    // Helm leaves its hooks behind.
    assert_eq!(objects_in(t, &ours, &[]), BTreeMap::new());
}

fn seeded_hooks(random: &mut fastrand::Rng) -> Vec<Value> {
    let mut all = Vec::new();
    for name in ["hook-a", "hook-b"] {
        all.extend([
            job("", name, image::COMPLETES),
            config_map("", name, "1"),
            secret("", name, "1"),
            object("v1", "ServiceAccount", "", name),
            object("rbac.authorization.k8s.io/v1", "Role", "", name),
        ]);
    }
    random.shuffle(&mut all);
    let into_hook = |object: Value| {
        let event = |_| {
            let operation = random.choice(["install", "upgrade", "rollback", "delete"]);
            format!(
                "{}-{}",
                random.choice(["pre", "post"]).unwrap(),
                operation.unwrap()
            )
        };
        let count = if object["kind"] == "Job" { 1 } else { 4 };
        let events: std::collections::BTreeSet<_> = (0..count).map(event).collect();
        let policies = [
            None,
            Some("hook-succeeded"),
            Some("before-hook-creation,hook-succeeded"),
        ];
        let (weight, policy) = (random.i32(0..2), random.choice(policies).unwrap());
        hook(object, &Vec::from_iter(events).join(","), weight, policy)
    };
    all.into_iter().map(into_hook).collect()
}

#[test]
fn seeded_hooks_run_in_helms_order_and_leave_helms_objects() {
    let t = World::start();
    for seed in 0..2 {
        let mut objects = seeded_hooks(&mut fastrand::Rng::with_seed(seed));
        objects.extend([deployment("", "web", image::RUNS), service("", "web")]);
        compare(&t, &objects);
    }
}

#[test]
fn hooks_that_share_a_name_run_as_in_helm() {
    let t = World::start();
    let account = object("v1", "ServiceAccount", "", "account");
    let task = |mode: &str| {
        job("", "hook", image::COMPLETES).with("/spec/template/metadata/labels/mode", mode)
    };
    let policy = Some("before-hook-creation,hook-succeeded");
    let objects = [
        hook(
            account.clone(),
            "pre-install,pre-upgrade,post-delete",
            -1,
            policy,
        ),
        hook(task("install"), "pre-install,post-delete", 0, None),
        hook(task("upgrade"), "post-upgrade,pre-delete", 0, None),
        account,
        object("v1", "Secret", "", "unset").with("/data", json!({"password": null})),
    ];
    compare(&t, &objects);
}
