//! This process's Prometheus metrics.

use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

/// What `/metrics` shows. Names get the prefix `quern_`.
pub static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(|| Mutex::new(Registry::with_prefix("quern")));

type ByRoute<M> = Family<[(&'static str, &'static str); 1], M>;

static REQUESTS: LazyLock<(ByRoute<Histogram>, ByRoute<Counter>)> = LazyLock::new(|| {
    // From 0.1 ms to 26 s.
    let seconds = ByRoute::new_with_constructor(|| Histogram::new(exponential_buckets(0.0001, 4.0, 10)));
    let refusals = ByRoute::default();
    let mut registry = REGISTRY.lock();
    registry.register("request_duration_seconds", "Time until a request's reply began", seconds.clone());
    registry.register("request_errors", "Requests that were answered with an error", refusals.clone());
    (seconds, refusals)
});

pub(crate) fn count_request(route: &'static str, took: Duration, failed: bool) {
    let (seconds, refusals) = &*REQUESTS;
    seconds.get_or_create(&[("route", route)]).observe(took.as_secs_f64());
    if failed {
        refusals.get_or_create(&[("route", route)]).inc();
    }
}

pub(crate) fn render() -> String {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &REGISTRY.lock()).expect("a string takes any text");
    text
}
