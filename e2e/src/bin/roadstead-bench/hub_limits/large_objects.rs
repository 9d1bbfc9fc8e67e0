//! Every kind of request on a work or a replica set of 15 MiB of small maps, and watches of one.

use std::collections::BTreeMap;

use roadstead_e2e::{Client, OrFail, RawConnection, prelude::*};

use super::Run;

const GROUP: &str = "work.open-cluster-management.io";
const WORKS: &str = "/apis/work.open-cluster-management.io/v1/namespaces/c1/manifestworks";
const SETS: &str =
    "/apis/work.open-cluster-management.io/v1alpha1/namespaces/default/manifestworkreplicasets";
const JSON: &str = "application/json";
const MERGE: &str = "application/merge-patch+json";
const JSON_PATCH: &str = "application/json-patch+json";
const APPLY: &str = "application/apply-patch+yaml";
const TABLE: &str = "application/json;as=Table;g=meta.k8s.io;v=v1";
/// This many make a NetworkPolicy of 0.5 MiB.
const ADDRESS_BLOCKS: usize = 14_000;
const WATCHES: usize = 200;
/// The default of `--max-watches`.
const WATCHES_PER_TOKEN: usize = 1000;

/// A large object, built as text: parsed, it would take the benchmark 600 MiB.
struct Large<'a> {
    run: &'a Run<'a>,
    is_set: bool,
}

fn policy(index: usize, release: usize) -> String {
    let block = |n: usize| {
        format!(
            r#"{{"ipBlock":{{"cidr":"{release}.{}.{}.0/24"}}}}"#,
            n >> 8,
            n & 255
        )
    };
    let blocks = Vec::from_iter((0..ADDRESS_BLOCKS).map(block)).join(",");
    format!(
        r#"{{"apiVersion":"networking.k8s.io/v1","kind":"NetworkPolicy","metadata":{{"name":"p-{index}","namespace":"default"}},"spec":{{"podSelector":{{}},"ingress":[{{"from":[{blocks}]}}]}}}}"#
    )
}

impl Large<'_> {
    fn manifests(&self, release: usize) -> String {
        let all = (0..self.run.options.manifests).map(|index| policy(index, release));
        format!("[{}]", Vec::from_iter(all).join(","))
    }

    fn object(&self, release: usize, annotations: &Value) -> String {
        let work = format!(
            r#"{{"workload":{{"manifests":{}}}}}"#,
            self.manifests(release)
        );
        let (version, kind, spec) = match self.is_set {
            true => (
                "v1alpha1",
                "ManifestWorkReplicaSet",
                format!(r#"{{"placementRefs":[{{"name":"all"}}],"manifestWorkTemplate":{work}}}"#),
            ),
            false => ("v1", "ManifestWork", work),
        };
        let namespace = if self.is_set { "default" } else { "c1" };
        let metadata = json!({"name": "big", "namespace": namespace, "annotations": annotations});
        format!(
            r#"{{"apiVersion":"{GROUP}/{version}","kind":"{kind}","metadata":{metadata},"spec":{spec}}}"#
        )
    }

    fn plain(&self, release: usize) -> String {
        self.object(release, &json!({}))
    }

    /// Sends the request `--times` at once. At least one must succeed, and the others may get 429.
    fn measure_as(
        &self,
        client: &Client,
        name: &str,
        method: &str,
        path: &str,
        media_type: &str,
        body: &str,
    ) {
        let header = if method == "GET" {
            "accept"
        } else {
            "content-type"
        };
        let kind = if self.is_set { "set" } else { "work" };
        self.run.measure(&format!("{kind}: {name}"), || {
            let send =
                || client.send_and_discard(method, path, &[(header, media_type)], body.as_bytes());
            let mut codes = BTreeMap::<_, usize>::new();
            std::thread::scope(|scope| {
                for sender in Vec::from_iter((0..self.run.options.times).map(|_| scope.spawn(send)))
                {
                    *codes
                        .entry(sender.join().map_err(|_| "it failed").or_fail(name))
                        .or_default() += 1;
                }
            });
            // Of several creates or deletes, only the first finds what it expects.
            let is_expected = |code: &u16| *code < 400 || [404, 409, 429].contains(code);
            assert!(
                codes.keys().any(|code| *code < 400) && codes.keys().all(is_expected),
                "{name}: {codes:?}"
            );
            let counts = codes
                .iter()
                .map(|(code, count)| format!("{count} × {code}"));
            (Vec::from_iter(counts).join(", "), ())
        });
    }

    fn measure(&self, name: &str, method: &str, path: &str, media_type: &str, body: &str) {
        self.measure_as(&self.run.hub, name, method, path, media_type, body);
    }

    fn writes(&self, collection: &str, list: &str) {
        let one = format!("{collection}/big");
        self.measure("create", "POST", collection, JSON, &self.plain(10));
        self.measure("replace", "PUT", &one, JSON, &self.plain(11));
        let label = r#"{"metadata":{"labels":{"a":"b"}}}"#;
        self.measure("merge patch of a label", "PATCH", &one, MERGE, label);
        self.measure(
            "merge patch of it all",
            "PATCH",
            &one,
            MERGE,
            &self.plain(12),
        );
        let patch = format!(r#"[{{"op":"add","path":"{list}/0/spec/egress","value":[]}}]"#);
        self.measure("JSON patch of a field", "PATCH", &one, JSON_PATCH, &patch);
        let patch = format!(
            r#"[{{"op":"replace","path":"{list}","value":{}}}]"#,
            self.manifests(13)
        );
        self.measure("JSON patch of it all", "PATCH", &one, JSON_PATCH, &patch);
        let apply = format!("{one}?fieldManager=benchmark&force=true");
        self.measure("server-side apply", "PATCH", &apply, APPLY, &self.plain(14));
        let yaml = self
            .plain(15)
            .replace("[{\"ipBlock\"", "\n      [{\"ipBlock\"")
            .replace("\"ipBlock\":", "ipBlock: ");
        self.measure(
            "server-side apply of YAML",
            "PATCH",
            &apply,
            APPLY,
            &format!("---\n{yaml}"),
        );
    }

    fn reads(&self, collection: &str, page: &str) {
        let one = format!("{collection}/big");
        let viewer = self.run.hub.with_token(&self.run.token("viewer", "viewer"));
        self.measure("get", "GET", &one, JSON, "");
        self.measure_as(&viewer, "get as a viewer", "GET", &one, JSON, "");
        self.measure("list", "GET", collection, JSON, "");
        let table = format!("{collection}?includeObject=Object");
        self.measure("table with objects", "GET", &table, TABLE, "");
        let watch = format!("{collection}?watch=true&timeoutSeconds=1");
        self.measure("watch", "GET", &watch, JSON, "");
        self.measure("dashboard page", "GET", page, "text/html", "");
    }

    /// kubectl's annotation holds a second copy of the object.
    fn client_side_apply_and_delete(&self, collection: &str) {
        let one = format!("{collection}/big");
        for (name, release) in [("kubectl apply", 17), ("kubectl apply again", 18)] {
            let copy =
                json!({"kubectl.kubernetes.io/last-applied-configuration": self.plain(release)});
            self.measure(name, "PATCH", &one, MERGE, &self.object(release, &copy));
        }
        self.measure("delete", "DELETE", &one, JSON, "");
    }
}

pub fn work(run: &Run) {
    let large = Large { run, is_set: false };
    large.writes(WORKS, "/spec/workload/manifests");
    large.reads(WORKS, "/ui/clusters/c1/works/big");
    large.measure(
        "preview",
        "POST",
        &format!("{WORKS}/big/preview"),
        JSON,
        &large.plain(16),
    );
    large.client_side_apply_and_delete(WORKS);
}

/// The peaks include the rollout controller's work for one cluster.
pub fn set(run: &Run) {
    let (hub, large) = (&run.hub, Large { run, is_set: true });
    let agent = roadstead_e2e::scripted::ScriptedAgent::joined(hub, "c1");
    let _stream = agent.connect(hub, &[]);
    let group = "cluster.open-cluster-management.io";
    let binding = object(
        &format!("{group}/v1beta2"),
        "ManagedClusterSetBinding",
        "default",
        "global",
    );
    hub.create(&binding.with("/spec/clusterSet", "global"));
    hub.create(
        &object(&format!("{group}/v1beta1"), "Placement", "default", "all")
            .with("/spec", json!({})),
    );
    large.writes(SETS, "/spec/manifestWorkTemplate/workload/manifests");
    let table = || {
        hub.try_send("GET", WORKS, &[("accept", TABLE)], &[])
            .or_fail("list the works")
    };
    eventually(
        "the set's work",
        || table().body["rows"][0].is_object(),
        |exists| *exists,
    );
    large.reads(SETS, "/ui/rollouts/default/big");
    let preview = format!(r#"{{"set":{}}}"#, large.plain(16));
    large.measure(
        "preview",
        "POST",
        &format!("{SETS}/big/preview"),
        JSON,
        &preview,
    );
    large.client_side_apply_and_delete(SETS);
}

pub fn watches(run: &Run) {
    let (hub, large) = (&run.hub, Large { run, is_set: false });
    let created = hub.send_and_discard("POST", WORKS, &[], large.plain(10).as_bytes());
    assert_eq!(created, 201);
    let count = WATCHES * run.options.times;
    let tokens = (0..count.div_ceil(WATCHES_PER_TOKEN))
        .map(|it| run.token(&format!("viewer-{it}"), "viewer"));
    let (tokens, path) = (Vec::from_iter(tokens), format!("{WORKS}?watch=true"));
    crate::usage::raise_open_file_limit();
    run.measure(&format!("{count} watches that read nothing"), || {
        let watches = (0..count).map(|index| {
            let token = &tokens[index / WATCHES_PER_TOKEN];
            let mut watch = RawConnection::request(hub, token, "GET", &path, "");
            assert_eq!(watch.status().or_fail("open a watch"), 200);
            watch
        });
        let watches = Vec::from_iter(watches);
        let viewer = hub.with_token(&tokens[0]);
        let code = viewer.send_and_discard("GET", &format!("{WORKS}/big"), &[], &[]);
        (format!("a get meanwhile: {code}"), watches)
    });
}
