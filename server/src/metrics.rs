//! What this process has done, for Prometheus. Every label comes from a short list, never from a request's text.

use std::sync::LazyLock;
use std::time::Instant;

use kindred_proto::v1::Fallback;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels<const N: usize> = [(&'static str, String); N];
type Durations = Family<Labels<1>, Histogram, fn() -> Histogram>;

struct Metrics {
    requests: Family<Labels<2>, Counter>,
    request_seconds: Durations,
    stage_seconds: Durations,
    lists: Family<Labels<2>, Counter>,
    events: Family<Labels<1>, Counter>,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let durations = || Durations::new_with_constructor(|| Histogram::new(exponential_buckets(25e-6, 2.0, 20)));
    let (requests, lists, events) = Default::default();
    Metrics { requests, request_seconds: durations(), stage_seconds: durations(), lists, events }
});

#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    /// Waiting for a core.
    Queue,
    /// Looking ids up, and filtering.
    Prepare,
    /// The models, and a placement's policy.
    Retrieve,
    Respond,
}

pub fn observe_stage(stage: Stage, started: Instant) {
    METRICS.stage_seconds.get_or_create(&[("stage", stage.to_string())]).observe(started.elapsed().as_secs_f64());
}

pub fn timed<T>(stage: Stage, work: impl FnOnce() -> T) -> T {
    let (started, result) = (Instant::now(), work());
    observe_stage(stage, started);
    result
}

pub fn count_request(method: &str, code: tonic::Code) {
    METRICS.requests.get_or_create(&[("method", method.into()), ("code", format!("{code:?}"))]).inc();
}

pub fn observe_first_answer(method: &str, started: Instant) {
    METRICS.request_seconds.get_or_create(&[("method", method.into())]).observe(started.elapsed().as_secs_f64());
}

pub fn count_list(dataset: &str, fallback: Fallback, is_filled: bool) {
    let fallback = match fallback {
        Fallback::NoModel => "no_model",
        Fallback::UnknownUser => "unknown_user",
        Fallback::Unspecified if is_filled => "filled",
        Fallback::Unspecified => "none",
    };
    METRICS.lists.get_or_create(&[("dataset", dataset.into()), ("fallback", fallback.into())]).inc();
}

pub fn count_events(dataset: &str, stored: u64) {
    METRICS.events.get_or_create(&[("dataset", dataset.into())]).inc_by(stored);
}

/// What is read when it is asked for.
pub struct Readings {
    pub in_flight: usize,
    pub jobs: usize,
    /// A dataset, a model, and the seconds since its serving version was trained.
    pub model_ages: Vec<(String, String, i64)>,
}

/// In the OpenMetrics text format.
pub fn render(readings: Readings) -> String {
    let (mut registry, ages) = (Registry::with_prefix("kindred"), Family::<Labels<2>, Gauge>::default());
    for (dataset, model, seconds) in readings.model_ages {
        ages.get_or_create(&[("dataset", dataset), ("model", model)]).set(seconds);
    }
    registry.register("requests", "Calls, by how they ended", METRICS.requests.clone());
    registry.register("request_seconds", "The time to a call's first answer", METRICS.request_seconds.clone());
    registry.register("stage_seconds", "The time of each stage of Recommend", METRICS.stage_seconds.clone());
    registry.register("lists", "Lists that were given, by what they fell back on", METRICS.lists.clone());
    registry.register("events_stored", "New events", METRICS.events.clone());
    registry.register("model_age_seconds", "The age of each model's serving version", ages);
    for (name, help, value) in [
        ("requests_in_flight", "Calls in progress", readings.in_flight),
        ("jobs", "Jobs that are queued or running here", readings.jobs),
    ] {
        registry.register(name, help, prometheus_client::metrics::gauge::ConstGauge::new(value as i64));
    }
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).ok();
    text
}
