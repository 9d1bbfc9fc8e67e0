//! Traces, as an OTLP receiver gets them, and JSON logs.

use std::sync::Arc;

use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest as Export, ExportTraceServiceResponse as Exported,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{KeyValue, any_value},
    trace::v1::Span,
};
use parking_lot::Mutex;
use roadstead_e2e::prelude::*;
use tonic::{Request, Response, Status};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "b7ad6b7169203331";

/// Each span with its service.
#[derive(Clone, Default)]
struct Received(Arc<Mutex<Vec<(String, Span)>>>);

#[tonic::async_trait]
impl TraceService for Received {
    async fn export(&self, request: Request<Export>) -> Result<Response<Exported>, Status> {
        for batch in request.into_inner().resource_spans {
            let service = attribute(&batch.resource.unwrap().attributes, "service.name");
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.0
                .lock()
                .extend(spans.map(|span| (service.clone(), span)));
        }
        Ok(Response::new(Exported::default()))
    }
}

fn attribute(attributes: &[KeyValue], key: &str) -> String {
    let found = attributes.iter().find(|it| it.key == key);
    match found.and_then(|it| it.value.clone()?.value) {
        Some(any_value::Value::StringValue(text)) => text,
        _ => String::new(),
    }
}

fn receive(port: &Port) -> (Received, tokio::runtime::Runtime) {
    let (received, runtime) = (Received::default(), tokio::runtime::Runtime::new().unwrap());
    let service = TraceServiceServer::new(received.clone());
    let server = tonic::transport::Server::builder().add_service(service);
    runtime.spawn(server.serve(port.address()));
    (received, runtime)
}

#[test]
fn a_trace_follows_a_change_from_the_api_through_a_set_to_the_clusters_api_server() {
    let port = Port::reserve();
    let (received, _runtime) = receive(&port);
    let flags = format!("--otlp-endpoint http://{port} --log-format json");
    let t = World::builder()
        .no_controllers()
        .hub_flags(&format!("{flags} --trace-ratio 0"))
        .agent_flags(&flags)
        .start();
    let settings = |value| config_map(&t.ns, "settings", value);
    super::release(&t.hub, &settings("untraced"));
    let version = "work.open-cluster-management.io/v1alpha1";
    let set = object(version, "ManifestWorkReplicaSet", "default", "shop");
    t.hub.wait_health(&set, "Healthy");

    let manifests = "/spec/manifestWorkTemplate/workload/manifests";
    let patch = json!({}).with(manifests, [settings("traced")]).to_string();
    let headers = [
        ("content-type", "application/merge-patch+json"),
        ("traceparent", &format!("00-{TRACE}-{CALLER}-01")),
    ];
    let sent = (t.hub).try_send("PATCH", &t.hub.path(&set), &headers, patch.as_bytes());
    sent.unwrap().ok();
    t.hub.wait_health(&set, "Healthy");

    let works = t
        .hub
        .list("work.open-cluster-management.io/v1", "ManifestWork", "c1");
    let history = t
        .hub
        .get_path(&format!("{}/history", t.hub.path(&works[0])))
        .ok();
    let mut entries = history["entries"].as_array().unwrap().iter();
    let change = entries.find(|it| it["type"] == "SpecChanged").unwrap();
    let by = json!({"kind": "ManifestWorkReplicaSet", "namespace": "default", "name": "shop"});
    assert_eq!((&change["by"], change.text("/traceId")), (&by, TRACE));

    let names = || Vec::from_iter(received.0.lock().iter().map(|(_, span)| span.name.clone()));
    eventually("each part's span", names, |names| {
        let ends = ["patch manifestworkreplicasets", "deliver", "apply"];
        ends.iter().all(|end| names.iter().any(|name| name == end))
    });
    for process in [t.agent.process(), &t.hub.process] {
        let log = process.terminate().stderr;
        let lines = log
            .lines()
            .map(|line| serde_json::from_str(line).expect(line));
        let lines: Vec<Value> = lines.collect();
        assert!(
            lines
                .iter()
                .any(|it| it["message"] == "stopping" && it["level"] == "INFO")
        );
    }
    let spans = received.0.lock();
    assert!(
        spans
            .iter()
            .all(|(_, span)| hex::encode(&span.trace_id) == TRACE)
    );
    let mut parent = hex::decode(CALLER).unwrap();
    for (service, name, key, value) in [
        (
            "roadstead-hub",
            "patch manifestworkreplicasets",
            "roadstead.name",
            "shop",
        ),
        ("roadstead-hub", "deliver", "roadstead.cluster", "c1"),
        (
            "roadstead-agent",
            "apply",
            "roadstead.health.state",
            "Healthy",
        ),
        ("roadstead-agent", "", "url.path", "/configmaps/settings"),
    ] {
        let found = spans.iter().find(|(from, span)| {
            (from == service && span.parent_span_id == parent)
                && (span.name == name || name.is_empty() && span.name != "GET")
                && attribute(&span.attributes, key).ends_with(value)
        });
        let (_, span) = found.unwrap_or_else(|| panic!("no {name} {value} in {spans:#?}"));
        parent.clone_from(&span.span_id);
    }
}

#[test]
fn a_collector_that_is_away_is_logged_and_stops_nothing() {
    let nobody = Port::reserve();
    let hub = Hub::start(&format!("--otlp-endpoint http://{nobody}"));
    hub.create(&work("c1", "app", [&config_map("shop", "a", "b")]));
    hub.process.wait_for_log("cannot send traces");
    hub.create(&work("c1", "more", [&config_map("shop", "c", "d")]));
    assert_eq!(hub.process.terminate().code, Some(0));

    for (flags, complaint) in [
        ("--otlp-endpoint collector:4317", "must be http://HOST:PORT"),
        ("--trace-ratio 2", "from 0 to 1"),
    ] {
        let error = Tool::Hub.run(flags).exits(2).stderr;
        assert!(error.contains(complaint), "{error}");
    }
}
