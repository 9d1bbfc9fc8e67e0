//! The Helm charts and `roadstead agent manifest`, as far as they can be judged with no real pod.
//! `cargo test-install` runs them.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use roadstead_e2e::{Invocation, prelude::*};
use roadstead_expr::yaml;
use roadstead_model::kubernetes::manifest::{Identity, items};

const EVERY_HUB_OPTION: &str = "apiUrl=https://api.example.com,agentUrl=https://agents.example.com,\
    extraNames={192.0.2.1},service.type=LoadBalancer,ingress.enabled=true,ingress.className=nginx,\
    tls.existingSecret=tls,tls.privateCa=true,encryption.existingSecret=key,aggregation.enabled=true,\
    oidc.issuerUrl=https://id.example.com,oidc.clientId=roadstead,oidc.existingSecret=oidc,\
    persistence.storageClass=fast,nodeSelector.kubernetes\\.io/os=linux,podLabels.team=a,podAnnotations.note=b";
const EVERY_AGENT_OPTION: &str = "token=secret,replicas=2,onlyNamespaces={default},\
    proxy.httpsProxy=http://proxy.example.com:3128,proxy.noProxy={.example.org},\
    extraEnv[0].name=A,extraEnv[0].value=b,tolerations[0].operator=Exists,podAnnotations.note=b";

fn chart(name: &str) -> String {
    repository(&format!("deploy/charts/{name}"))
}

fn template(name: &str, namespace: &str, values: &str) -> Invocation {
    Tool::Helm
        .run(&format!(
            "template roadstead-{name} --namespace {namespace}"
        ))
        .args([&chart(name), "--set", values])
}

fn objects(text: &str) -> Vec<Value> {
    let documents = yaml::read_documents(text.as_bytes()).unwrap();
    documents
        .into_iter()
        .map(|document| document.value)
        .collect()
}

fn the<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects
        .iter()
        .find(|object| object["kind"] == kind)
        .unwrap()
}

fn container(objects: &[Value]) -> &Value {
    &the(objects, "Deployment")["spec"]["template"]["spec"]["containers"][0]
}

#[test]
fn each_chart_renders_the_same_every_time_with_this_version_and_flags_that_exist() {
    for (name, tool, values) in [
        ("hub", Tool::Hub, EVERY_HUB_OPTION),
        ("agent", Tool::Agent, EVERY_AGENT_OPTION),
    ] {
        Tool::Helm.run("lint --strict").arg(chart(name)).ok();
        let plain = objects(&Tool::Helm.run("template").arg(chart(name)).ok());
        let image = format!("localhost/roadstead-{name}:{}", env!("CARGO_PKG_VERSION"));
        assert_eq!(container(&plain)["image"], image);

        let full = template(name, "system", values).ok();
        assert_eq!(template(name, "system", values).ok(), full);
        let full = objects(&full);
        let flags = items(&container(&full)["args"])
            .iter()
            .filter_map(Value::as_str);
        // Flags are parsed in order, so an unknown one fails before the help is printed.
        tool.run("").args(flags).arg("--help").ok();
    }
}

#[test]
fn each_chart_listens_on_ipv6_too_and_takes_extra_volumes() {
    let values = "extraVolumes[0].name=ca,extraVolumes[0].configMap.name=ca,\
        extraVolumeMounts[0].name=ca,extraVolumeMounts[0].mountPath=/ca";
    for name in ["hub", "agent"] {
        let objects = objects(&template(name, "system", values).ok());
        let volumes = &the(&objects, "Deployment")["spec"]["template"]["spec"]["volumes"];
        for list in [volumes, &container(&objects)["volumeMounts"]] {
            assert!(items(list).iter().any(|it| it["name"] == "ca"), "{list}");
        }
        assert!(
            container(&objects)["args"]
                .to_string()
                .contains("--listen=[::]:")
        );
    }
}

#[test]
fn a_mistake_in_the_values_is_refused_by_name() {
    for (name, values, complaint) in [
        ("hub", "apiURL=https://a", "apiURL"),
        ("hub", "agentUrl=http://a", "agentUrl"),
        ("hub", "service.type=Ingress", "service/type"),
        ("hub", "ingress.enabled=true", "needs apiUrl"),
        (
            "hub",
            "ingress.enabled=true,apiUrl=https://a:1,agentUrl=https://a:2",
            "different hosts",
        ),
        ("hub", "tlsRoute.enabled=true", "parentRefs"),
        ("hub", "tls.privateCa=true", "needs tls.existingSecret"),
        ("hub", "auditLog=/var/log/audit", "auditLog"),
        ("hub", "replicas=2", "needs PostgreSQL"),
        (
            "hub",
            "database.existingSecret=db,auditLog=/data/audit",
            "has no volume",
        ),
        ("agent", "clusterName=Edge_1", "clusterName"),
        ("agent", "token=a,existingSecret=b", "not both"),
    ] {
        let error = template(name, "system", values).fails();
        assert!(error.contains(complaint), "{values}: {error}");
    }
}

#[test]
fn passthrough_routes_each_host_to_its_port() {
    let values =
        format!("{EVERY_HUB_OPTION},tlsRoute.enabled=true,tlsRoute.parentRefs[0].name=edge");
    let objects = objects(&template("hub", "system", &values).ok());
    let expected = json!([["agents.example.com", 7444], ["api.example.com", 7443]]);

    let rules = items(&the(&objects, "Ingress")["spec"]["rules"]).iter();
    let rules = rules.map(|rule| {
        assert_eq!(rule["http"]["paths"][0].get("path"), None);
        json!([
            rule["host"],
            rule["http"]["paths"][0]["backend"]["service"]["port"]["number"]
        ])
    });
    assert_eq!(rules.collect::<Value>(), expected);
    let routes = objects
        .iter()
        .filter(|object| object["kind"] == "TLSRoute")
        .map(|route| &route["spec"]);
    let routes = routes.map(|spec| {
        json!([
            spec["hostnames"][0],
            spec["rules"][0]["backendRefs"][0]["port"]
        ])
    });
    assert_eq!(routes.collect::<Value>(), expected);
}

#[test]
fn both_charts_install_under_the_restricted_profile_and_the_claim_outlives_the_hub() {
    let cluster = ControlPlane::shared(Controllers::Running);
    let ns = cluster.new_namespace("charts");
    let restricted =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    cluster.patch(&namespace(&ns), restricted);
    let install = |name: &str, values: &str| {
        let command = cluster.helm(&format!(
            "install roadstead-{name} --namespace {ns} --set {values}"
        ));
        let notes = command.arg(chart(name)).ok();
        let deployment = object("apps/v1", "Deployment", &ns, &format!("roadstead-{name}"));
        cluster.wait(&deployment, |live| {
            live["status"]["readyReplicas"] == live["spec"]["replicas"]
        });
        notes
    };

    assert!(install("agent", EVERY_AGENT_OPTION).contains("roadstead get managedcluster"));
    assert!(install("hub", EVERY_HUB_OPTION).contains("roadstead-hub admin-kubeconfig"));
    let claim = object("v1", "PersistentVolumeClaim", &ns, "roadstead-hub");
    let uid = cluster.uid(&claim);
    cluster
        .helm(&format!("uninstall roadstead-hub --namespace {ns}"))
        .ok();
    install("hub", "service.type=NodePort,persistence.storageClass=fast");
    let live = cluster.get(&claim);
    assert_eq!(
        (
            live.text("/metadata/uid"),
            live.text("/metadata/deletionTimestamp")
        ),
        (uid.as_str(), "")
    );
}

#[test]
fn replicas_install_without_a_volume_and_only_one_may_be_evicted() {
    let cluster = ControlPlane::shared(Controllers::Running);
    let ns = cluster.new_namespace("replicas");
    let restricted =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    cluster.patch(&namespace(&ns), restricted);
    let helm = |verb: &str, values: &str| {
        let command = format!("{verb} roadstead-hub --namespace {ns} --set {values}");
        cluster.helm(&command).arg(chart("hub")).ok()
    };
    let notes = helm(
        "install",
        "replicas=3,database.existingSecret=db,database.urlKey=uri",
    );
    assert!(notes.contains("PostgreSQL holds the state"), "{notes}");

    let budget = object("policy/v1", "PodDisruptionBudget", &ns, "roadstead-hub");
    cluster.wait(&budget, |live| {
        live["status"]["currentHealthy"] == 3 && live["status"]["disruptionsAllowed"] == 1
    });
    assert!(cluster.list("v1", "PersistentVolumeClaim", &ns).is_empty());
    let deployment = object("apps/v1", "Deployment", &ns, "roadstead-hub");
    let live = [cluster.get(&deployment)];
    assert_eq!(
        live[0]["spec"]["strategy"]["rollingUpdate"]["maxUnavailable"],
        0
    );
    let (help, variables) = (
        Tool::Hub.run("--help").ok(),
        items(&container(&live)["env"]),
    );
    assert!(variables.iter().all(|it| help.contains(it.text("/name"))));
    let database = variables
        .iter()
        .find(|it| it["name"] == "ROADSTEAD_DATABASE");
    assert_eq!(
        database.unwrap()["valueFrom"]["secretKeyRef"],
        json!({"name": "db", "key": "uri"})
    );

    let key = |generation: u8| {
        let secret = object(
            "v1",
            "Secret",
            &ns,
            &format!("roadstead-hub-key-{generation}"),
        );
        cluster.get(&secret).text("/data/key").to_owned()
    };
    let first_key = key(1);
    let key_file = scratch_file("key", BASE64_STANDARD.decode(&first_key).unwrap());
    Hub::start(&format!("--encryption-key-file {key_file}"));

    // A lone hub's budget would block every drain.
    helm("upgrade", "replicas=1,database.existingSecret=db");
    cluster.wait_gone(&budget);
    helm(
        "upgrade",
        "database.existingSecret=db,encryption.generation=2",
    );
    assert!(key(1) == first_key && key(2) != first_key);
    for (generation, complaint) in [(1, "too low"), (4, "one at a time")] {
        let values = format!("database.existingSecret=db,encryption.generation={generation}");
        let upgrade = cluster.helm(&format!(
            "upgrade roadstead-hub --namespace {ns} --set {values}"
        ));
        assert!(upgrade.arg(chart("hub")).fails().contains(complaint));
    }
}

#[test]
fn agent_manifest_prints_what_the_chart_renders() {
    let hub = Hub::start("--agent-advertise-url https://hub.example.com:7444");
    let by_identity = |objects: Vec<Value>| -> BTreeMap<String, Value> {
        let objects = objects
            .into_iter()
            .filter(|object| object["kind"] != "Namespace" && object["subjects"] != json!([]));
        let unlabelled = objects.map(|object| match object["kind"].as_str() {
            Some("Deployment") => object.with("/spec/template/metadata/labels", Value::Null),
            _ => object,
        });
        unlabelled
            .map(|object| {
                (
                    Identity::of(&object).to_string(),
                    object.with("/metadata/labels", Value::Null),
                )
            })
            .collect()
    };
    for (flags, values) in [
        ("", ""),
        ("--only-namespaces a,b", ",onlyNamespaces={a,b}"),
        ("--no-pod-logs", ",podLogs=false"),
        (
            "--only-namespaces roadstead-agent",
            ",onlyNamespaces={roadstead-agent}",
        ),
    ] {
        let cluster = unique("edge");
        let printed = objects(
            &hub.roadstead(&format!("agent manifest --cluster {cluster} {flags}"))
                .ok(),
        );
        let token = String::from_utf8(token_in(&printed)).unwrap();
        let values = format!(
            "hubUrl=https://hub.example.com:7444,clusterName={cluster},token={token}{values}"
        );
        let rendered = objects(&template("agent", "roadstead-agent", &values).ok());
        assert_eq!(by_identity(printed), by_identity(rendered), "{flags}");
    }

    let offline = Tool::Roadstead
        .run("agent manifest --cluster edge --no-token --hub https://127.0.0.1:7444 --all-namespaces --pod-logs")
        .exits(0);
    assert!(
        objects(&offline.stdout)
            .iter()
            .all(|object| object["kind"] != "Secret")
    );
    assert!(
        offline.stderr.contains("cannot reach"),
        "{}",
        offline.stderr
    );
}

#[test]
fn a_second_agent_manifest_needs_the_rights_stated_and_takes_away_what_is_dropped() {
    let mut t = World::builder().start_without_agent();
    let (home, dropped) = (
        t.agent.namespace.clone(),
        t.cluster.new_namespace("dropped"),
    );
    let (hub, cluster) = (t.hub.with_token(&t.hub.token), t.cluster.clone());
    let manifest = |flags: &str| {
        hub.roadstead(&format!(
            "agent manifest --cluster c1 --agent-namespace {home} {flags}"
        ))
    };
    let install = |flags: &str| {
        cluster
            .kubectl("apply -f -")
            .stdin(manifest(flags).ok())
            .ok()
    };
    let wait_rights = |expected: [bool; 3]| {
        let may_write = |namespace: &str| {
            let question = format!(
                "auth can-i create secrets -n {namespace} --as system:serviceaccount:{home}:roadstead-agent"
            );
            cluster.kubectl(&question).output().stdout.trim() == "yes"
        };
        eventually(
            "the rights",
            || ["kube-system", &dropped, &t.ns].map(may_write),
            |it| *it == expected,
        );
    };
    install("--all-namespaces --pod-logs");
    wait_rights([true, true, true]);
    let refusal = manifest("").exits(2).stderr;
    assert!(
        refusal.contains("--all-namespaces") && refusal.contains("--no-pod-logs"),
        "{refusal}"
    );

    t.agent.flags = format!("--only-namespaces {},{dropped}", t.ns);
    install(&format!("{} --pod-logs", t.agent.flags));
    wait_rights([false, true, true]);
    t.agent.start();
    t.agent.wait_connected(&t.hub);
    install(&format!("--replace --only-namespaces {} --pod-logs", t.ns));
    wait_rights([false, false, true]);
}

fn token_in(objects: &[Value]) -> Vec<u8> {
    BASE64_STANDARD
        .decode(the(objects, "Secret").text("/data/token"))
        .unwrap()
}

#[test]
fn the_roles_of_a_narrowed_agent_are_enough_for_it() {
    let mut t = World::builder().start_without_agent();
    let home = t.agent.namespace.clone();
    let command = format!(
        "agent manifest --cluster c1 --agent-namespace {home} --only-namespaces {}",
        t.ns
    );
    // The harness's own join token would make this count as a second install.
    t.hub.kubectl("delete jointokens --all").ok();
    let manifest = t.hub.roadstead(&command).ok();
    t.cluster.kubectl("apply -f -").stdin(&manifest).ok();
    let printed = objects(&manifest);
    assert!(
        printed
            .iter()
            .all(|it| !it.text("/kind").starts_with("Cluster") || it["subjects"] == json!([]))
    );

    // The node is simulated, so the test runs the agent that the pod would, as its account.
    let account = format!("system:serviceaccount:{home}:roadstead-agent");
    t.agent.kubeconfig = t.cluster.kubeconfig_for(&t.cluster.url, &account, None);
    t.agent.token = String::from_utf8(token_in(&printed)).ok();
    t.agent.flags = format!("--leader-elect --only-namespaces {}", t.ns);
    t.agent.start();

    let web = deployment(&t.ns, "web", image::CRASH_LOOPS);
    let work = t.work("web", [&web]);
    t.deliver(&work, "Degraded/CrashLoopBackOff");
    t.remove(&work);
    t.cluster.wait_gone(&web);
}
