//! Creates that a real admission webhook refuses, fails or makes go unanswered.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

use base64::prelude::*;
use roadstead_e2e::{Authority, provider};
use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::*;

const PROBE: &str = "probe";
const REFUSAL: &str = "the webhook says no";

/// Judges the Jobs of the test's namespace, and returns once it does. `refuse` is given each
/// AdmissionRequest, and returns the code to refuse it with.
fn judge_jobs(t: &World, refuse: impl Fn(&Value) -> Option<u16> + Send + 'static) {
    let authority = Authority::new("webhook");
    let issued = authority.server(&["127.0.0.1"]);
    let tls = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(issued.certificate.as_bytes()).unwrap()],
            PrivateKeyDer::from_pem_slice(issued.key.as_bytes()).unwrap(),
        );
    let (tls, listener) = (
        Arc::new(tls.unwrap()),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let url = format!("https://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            // An API server that hangs up asks again.
            let _ = answer(socket, tls.clone(), &refuse);
        }
    });
    let webhook = json!({
        "name": "jobs.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(authority.certificate())},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": t.ns}},
        "rules": [{"apiGroups": ["batch"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["jobs"]}],
    });
    let version = "admissionregistration.k8s.io/v1";
    let configuration = object(version, "ValidatingWebhookConfiguration", "", &t.ns);
    t.cluster
        .create(&configuration.with("/webhooks", [webhook]));
    let probe = job(&t.ns, PROBE, image::RUNS).to_string();
    let try_probe = || {
        t.cluster
            .kubectl("create --dry-run=server -f -")
            .stdin(probe.clone())
            .output()
    };
    eventually("the webhook to be called", try_probe, |output| {
        output.stderr.contains(REFUSAL)
    });
}

fn answer(
    socket: TcpStream,
    tls: Arc<ServerConfig>,
    refuse: &impl Fn(&Value) -> Option<u16>,
) -> anyhow::Result<()> {
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls)?, socket));
    let mut length = 0;
    for line in stream.by_ref().lines() {
        match line?.to_lowercase().split_once(": ") {
            Some(("content-length", value)) => length = value.parse()?,
            None if length > 0 => break,
            _ => {}
        }
    }
    let review: Value = serde_json::from_reader(stream.by_ref().take(length))?;
    let request = &review["request"];
    let code = if request["name"] == PROBE {
        Some(403)
    } else {
        refuse(request)
    };
    let status = code.map(|code| json!({"code": code, "message": REFUSAL}));
    let response = json!({"uid": request["uid"], "allowed": code.is_none(), "status": status});
    let body =
        json!({"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})
            .to_string();
    let head = format!(
        "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-type: application/json\r\ncontent-length: {}",
        body.len()
    );
    write!(stream.get_mut(), "{head}\r\n\r\n{body}")?;
    Ok(stream.get_mut().flush()?)
}

#[test]
fn a_webhooks_refusal_frees_the_quota_reservation_and_leaves_no_part_of_the_job() {
    let t = World::start();
    queue_for(&t, json!({}));
    let is_strict = Arc::new(AtomicBool::new(true));
    let refuses = is_strict.clone();
    judge_jobs(&t, move |request| match request.text("/name") {
        "refused" if refuses.load(SeqCst) => Some(403),
        // It breaks between the dry run and the create.
        "unlucky" if request["dryRun"] == false => Some(500),
        _ => None,
    });
    let pair = |names: [&str; 2], image| {
        let jobs = names.map(|name| job(&t.ns, name, image));
        let items = jobs.each_ref().map(|it| json!({"generictemplate": it}));
        wrapper(&jobs[0]).with("/spec/resources/GenericItems", items)
    };
    let refused = t
        .hub
        .create(&pair(["accepted", "refused"], image::COMPLETES));
    let partial = pair(["lucky", "unlucky"], image::RUNS);
    let partial = t
        .hub
        .create(&partial.with("/spec/schedulingSpec/requeuing/pauseTimeInSeconds", 600));
    for wrapper in [&partial, &refused] {
        let status = &t.hub.wait_health(wrapper, "Degraded/Backoff")["status"];
        assert!(status.text("/message").contains(REFUSAL), "{status}");
        assert_eq!(status["canrun"], false);
    }
    // The quota is free once the Job is suspended and its pods are gone. It is deleted after that.
    let jobs = || t.cluster.list("batch/v1", "Job", &t.ns);
    assert!(jobs().iter().all(|job| job["spec"]["suspend"] == true));
    eventually("the suspended Job to go", jobs, |jobs| jobs.is_empty());

    is_strict.store(false, SeqCst);
    wait_state(&t.hub, &refused, "Completed");
    assert_eq!(created(&t.agent, "jobs"), ["lucky", "accepted", "refused"]);
    wait_nothing_reserved(&t.hub, "team");
}

#[test]
fn a_create_that_succeeds_and_is_never_answered_is_not_duplicated() {
    let mut t = World::builder().start_without_agent();
    let network = Arc::new(Proxy::to(t.cluster.port()));
    t.agent.kubeconfig =
        t.cluster
            .kubeconfig_for(&network.url(), t.agent.user(), Some("system:masters"));
    t.agent.start();
    t.agent.wait_connected(&t.hub);
    let (to_silence, is_first) = (Arc::downgrade(&network), AtomicBool::new(true));
    judge_jobs(&t, move |_| {
        if is_first.swap(false, SeqCst) {
            to_silence.upgrade()?.silence();
        }
        None
    });
    let inner = job(&t.ns, "once", image::COMPLETES);
    let submitted = t.hub.create(&wrapper(&inner));
    let created = t.cluster.wait(&inner, |job| job["status"]["active"] == 1);
    assert_ne!(t.hub.get(&submitted)["status"]["state"], "Completed");

    network.restore();
    let status = &wait_state(&t.hub, &submitted, "Completed")["status"];
    assert_eq!(status["roadstead"]["attempts"], 1);
    assert_eq!(t.cluster.uid(&inner), created.text("/metadata/uid"));
    assert_eq!(t.cluster.list("v1", "Pod", &t.ns).len(), 1);
}
