//! OpenTelemetry traces. Without a collector nothing is started, and a [`Span`] is a null pointer.
//!
//! A trace passes between tasks, replicas and programs as a W3C `traceparent`.

use std::{
    borrow::Cow,
    collections::HashMap,
    fmt::Display,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Context as _;
pub use opentelemetry::trace::SpanKind;
use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{Span as _, Status, TraceContextExt, Tracer, TracerProvider},
};
use opentelemetry_otlp::{
    WithExportConfig, WithTonicConfig, tonic_types::transport::ClientTlsConfig,
};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    propagation::TraceContextPropagator,
    trace::{self as sdk, Sampler, SdkTracer, SdkTracerProvider, SpanData, SpanExporter},
};

const EXPORT_DEADLINE: Duration = Duration::from_secs(5);
const LAST_EXPORT_DEADLINE: Duration = Duration::from_secs(2);
pub const HEADER: &str = "traceparent";

static TRACER: OnceLock<SdkTracer> = OnceLock::new();

tokio::task_local! {
    static CURRENT: Option<String>;
}

pub(crate) fn endpoint(text: &str) -> Result<String, &'static str> {
    let address = (text.strip_prefix("http://")).or_else(|| text.strip_prefix("https://"));
    let address = address.unwrap_or_default().trim_end_matches('/');
    match address.is_empty() || address.contains(['/', '@', '?', ' ']) {
        true => Err("must be http://HOST:PORT or https://HOST:PORT; OTLP over gRPC uses port 4317"),
        false => Ok(text.to_owned()),
    }
}

/// Exports the spans of `program` while it runs. `ratio` is the share of new traces to keep.
pub async fn exporting(
    service: &'static str,
    endpoint: Option<String>,
    ratio: f64,
    program: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let provider = endpoint.map(|endpoint| start(service, &endpoint, ratio));
    let provider = provider.transpose().context("cannot use --otlp-endpoint")?;
    let outcome = program.await;
    if let Some(provider) = provider {
        // It blocks, and needs this runtime to go on. The exporter logs its own failures.
        let finish = move || provider.shutdown_with_timeout(LAST_EXPORT_DEADLINE);
        _ = tokio::task::spawn_blocking(finish).await;
    }
    outcome
}

fn start(service: &'static str, endpoint: &str, ratio: f64) -> anyhow::Result<SdkTracerProvider> {
    let mut exporter = opentelemetry_otlp::SpanExporter::builder()
        .with_tonic()
        .with_endpoint(endpoint)
        .with_timeout(EXPORT_DEADLINE);
    if endpoint.starts_with("https:") {
        exporter = exporter.with_tls_config(ClientTlsConfig::new().with_native_roots());
    }
    let resource = Resource::builder()
        .with_service_name(service)
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(Complaining {
            exporter: exporter.build()?,
            failing: AtomicBool::new(false),
        })
        .with_sampler(Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(
            ratio,
        ))))
        .with_resource(resource.build())
        .build();
    TRACER.get_or_init(|| provider.tracer("roadstead"));
    Ok(provider)
}

/// Logs the first failure of each outage, which the SDK would keep to itself.
#[derive(Debug)]
struct Complaining {
    exporter: opentelemetry_otlp::SpanExporter,
    failing: AtomicBool,
}

impl SpanExporter for Complaining {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.exporter.export(batch).await;
        if let (false, Err(error)) = (
            self.failing.swap(outcome.is_err(), Ordering::Relaxed),
            &outcome,
        ) {
            tracing::warn!(%error, "cannot send traces to --otlp-endpoint; dropping them");
        }
        outcome
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

pub fn is_on() -> bool {
    TRACER.get().is_some()
}

/// The `traceparent` of the span whose [`Span::scope`] the task is in.
pub fn current() -> Option<String> {
    CURRENT.try_with(Clone::clone).ok().flatten()
}

/// Ends when it is dropped. The default records nothing.
#[derive(Default)]
pub struct Span(Option<Box<sdk::Span>>);

impl Span {
    /// Continues the trace of `parent`, or begins one if that is absent or unreadable.
    pub fn begin(name: impl Display, kind: SpanKind, parent: Option<&str>) -> Self {
        match is_on() {
            true => Self::under(name, kind, &context_of(parent.unwrap_or_default())),
            false => Self::default(),
        }
    }

    /// Records nothing unless `parent` is part of a trace.
    pub fn follow(name: impl Display, kind: SpanKind, parent: Option<&str>) -> Self {
        let parent = parent.filter(|_| is_on()).map(context_of);
        let parent = parent.filter(|parent| parent.span().span_context().is_valid());
        parent.map_or_else(Self::default, |parent| Self::under(name, kind, &parent))
    }

    /// Under [`current`].
    pub fn step(name: impl Display, kind: SpanKind) -> Self {
        Self::follow(name, kind, current().as_deref())
    }

    fn under(name: impl Display, kind: SpanKind, parent: &Context) -> Self {
        let span = TRACER.get().map(|tracer| {
            let builder = tracer.span_builder(name.to_string()).with_kind(kind);
            builder.start_with_context(tracer, parent)
        });
        Self(span.filter(|span| span.is_recording()).map(Box::new))
    }

    pub fn is_recording(&self) -> bool {
        self.0.is_some()
    }

    pub fn set(&mut self, key: &'static str, value: impl Display) {
        if let Some(span) = &mut self.0 {
            span.set_attribute(KeyValue::new(key, value.to_string()));
        }
    }

    pub fn set_number(&mut self, key: &'static str, value: impl Into<i64>) {
        if let Some(span) = &mut self.0 {
            span.set_attribute(KeyValue::new(key, value.into()));
        }
    }

    pub fn fail(&mut self, cause: impl Display) {
        if let Some(span) = &mut self.0 {
            span.set_status(Status::error(Cow::Owned(cause.to_string())));
        }
    }

    pub fn traceparent(&self) -> Option<String> {
        let context = self.0.as_ref()?.span_context();
        Some(format!(
            "00-{}-{}-01",
            context.trace_id(),
            context.span_id()
        ))
    }

    /// Makes this span [`current`] while `future` runs.
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.traceparent(), future)
    }
}

fn context_of(traceparent: &str) -> Context {
    let headers = HashMap::from([(HEADER.to_owned(), traceparent.to_owned())]);
    TraceContextPropagator::new().extract_with_context(&Context::new(), &headers)
}
