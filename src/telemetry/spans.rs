//! OpenTelemetry spans, exported over OTLP when the standard `OTEL_*` variables ask for it. They hold no content.
//!
//! When export is off no span is made, and a caller's `traceparent` goes upstream as it came.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue, Value};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{self, SdkTracer, SdkTracerProvider, SpanData};

use crate::dialect::Kind;
use crate::units::Usage;

const CONTEXT_HEADERS: [&str; 2] = ["traceparent", "tracestate"];

static EXPORT: OnceLock<(SdkTracerProvider, SdkTracer)> = OnceLock::new();

/// Starts the export, if the environment asks for one. Call it outside any async runtime.
pub fn start() -> Result<(), String> {
    let variable = |name| {
        std::env::var(name).ok().map(|value| value.trim().to_ascii_lowercase()).filter(|value| !value.is_empty())
    };
    let has_endpoint =
        variable("OTEL_EXPORTER_OTLP_ENDPOINT").or(variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")).is_some();
    let is_wanted = variable("OTEL_TRACES_EXPORTER").map_or(has_endpoint, |names| names.contains("otlp"));
    if !is_wanted || variable("OTEL_SDK_DISABLED").as_deref() == Some("true") {
        return Ok(());
    }
    let protocol = match variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL").or(variable("OTEL_EXPORTER_OTLP_PROTOCOL")).as_deref() {
        None | Some("http/protobuf") => Protocol::HttpBinary,
        Some("http/json") => Protocol::HttpJson,
        Some(_) => return Err("only OTLP over HTTP is supported; set `OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf` and use the collector's HTTP port".into()),
    };
    let exporter =
        SpanExporter::builder().with_http().with_protocol(protocol).build().map_err(|error| error.to_string())?;
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|list| list.contains("service.name="));
    let resource = if is_named { Resource::builder() } else { Resource::builder().with_service_name("outrigger") };
    let provider = SdkTracerProvider::builder()
        .with_batch_exporter(Logged { exporter, is_failing: AtomicBool::new(false) })
        .with_resource(resource.build())
        .build();
    let tracer = provider.tracer("outrigger");
    EXPORT.get_or_init(|| (provider, tracer));
    Ok(())
}

/// Logs when exports begin to fail, and when they work again.
#[derive(Debug)]
struct Logged {
    exporter: SpanExporter,
    is_failing: AtomicBool,
}

impl trace::SpanExporter for Logged {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.exporter.export(batch).await;
        match (&result, self.is_failing.swap(result.is_err(), Ordering::Relaxed)) {
            (Err(error), false) => {
                tracing::warn!(%error, "spans are not being exported; check `OTEL_EXPORTER_OTLP_ENDPOINT` and `OTEL_EXPORTER_OTLP_HEADERS`")
            }
            (Ok(()), true) => tracing::info!("spans are being exported again"),
            _ => {}
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

/// Sends the spans that are still waiting.
pub fn finish() {
    if let Some(Err(error)) = EXPORT.get().map(|(provider, _)| provider.shutdown()) {
        tracing::warn!(%error, "the last spans were not exported");
    }
}

/// Ends when [`Span::end`] is called, or else when it is dropped.
pub struct Span(Box<Context>);

impl Span {
    /// The span of a caller's request, in the caller's trace if it has one.
    pub fn request(method: &str, route: &'static str, headers: &HeaderMap) -> Option<Self> {
        let (_, tracer) = EXPORT.get()?;
        let header = |name: &str| Some((name.to_owned(), headers.get(name)?.to_str().ok()?.to_owned()));
        let carried: HashMap<_, _> = CONTEXT_HEADERS.into_iter().filter_map(header).collect();
        let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &carried);
        let span = Self::begin(tracer, &parent, SpanKind::Server, format!("{method} {route}"));
        span.set("http.request.method", method.to_owned());
        span.set("http.route", route);
        Some(span)
    }

    /// The span of one attempt upstream.
    pub fn attempt(&self, kind: Kind, model: &str) -> Option<Self> {
        let operation = match kind {
            Kind::Chat | Kind::Responses | Kind::Messages => "chat",
            Kind::Embeddings => "embeddings",
            Kind::Completions => "text_completion",
            Kind::Models | Kind::Stateless | Kind::Account | Kind::Other => "request",
        };
        let name = format!("{operation} {model}").trim_end().to_owned();
        let span = Self::begin(&EXPORT.get()?.1, &self.0, SpanKind::Client, name);
        if kind.is_metered() {
            span.set("gen_ai.operation.name", operation);
            span.set("gen_ai.request.model", model.to_owned());
        }
        Some(span)
    }

    fn begin(tracer: &SdkTracer, parent: &Context, kind: SpanKind, name: String) -> Self {
        Self(Box::new(parent.with_span(tracer.span_builder(name).with_kind(kind).start_with_context(tracer, parent))))
    }

    /// Makes this span the parent of the upstream's.
    pub fn inject(&self, headers: &mut HeaderMap) {
        let mut carried = HashMap::new();
        TraceContextPropagator::new().inject_context(&self.0, &mut carried);
        for (name, value) in carried.into_iter().filter(|(_, value)| !value.is_empty()) {
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
                headers.insert(name, value);
            }
        }
    }

    pub fn set(&self, name: &'static str, value: impl Into<Value>) {
        self.0.span().set_attribute(KeyValue::new(name, value));
    }

    pub fn end(&self, status: Option<u16>, usage: Option<Usage>, error: Option<&'static str>) {
        if let Some(status) = status {
            self.set("http.response.status_code", i64::from(status));
        }
        if let Some(usage) = usage {
            let count = |tokens: u64| i64::try_from(tokens).unwrap_or(i64::MAX);
            self.set("gen_ai.usage.input_tokens", count(usage.all_input()));
            self.set("gen_ai.usage.output_tokens", count(usage.output));
            self.set("gen_ai.usage.cache_read.input_tokens", count(usage.cached_input));
            let written = usage.cache_write.saturating_add(usage.cache_write_1h);
            self.set("gen_ai.usage.cache_creation.input_tokens", count(written));
        }
        if let Some(error) = error {
            self.set("error.type", error);
            self.0.span().set_status(Status::error(error));
        }
        self.0.span().end();
    }
}
