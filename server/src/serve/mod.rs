//! The server: one port for gRPC, gRPC-Web, JSON, the console, health and metrics.

mod bodies;
mod call;
mod connections;
mod guard;
mod in_flight;
mod json;
mod origins;
mod pace;
mod protocol;
mod settings;
mod tls;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use connections::{Connections, Endpoint};
use futures::FutureExt;
use guard::Guard;
use in_flight::InFlight;
use kindred_feature_store::Time;
use kindred_proto::v1::KeyScope;
pub use settings::{LogFormat, Settings, address};
use tokio::net::TcpListener;
use tonic::Status;
use tonic::codec::CompressionEncoding::Gzip;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::host::{Faults, Grant, Host, Keys, blocking};
use crate::{api, console, messages, metrics};

const FLUSH_INTERVAL: Duration = Duration::from_millis(200);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
const QUICK_LOAD: Duration = Duration::from_secs(2);
const SWEEP_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
struct Readiness(Arc<AtomicBool>, HealthReporter);

impl Readiness {
    /// Keeps it true to whether calls are being taken.
    async fn follow(&self, in_flight: &InFlight) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let is_ready = !in_flight.is_jammed();
            if is_ready != self.0.load(Ordering::Relaxed) {
                self.set(is_ready).await;
            }
        }
    }

    async fn set(&self, is_ready: bool) {
        self.0.store(is_ready, Ordering::Relaxed);
        for service in messages::service_names().chain([String::new()]) {
            self.1
                .set_service_status(service, if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing })
                .await;
        }
    }
}

async fn scrape(guard: Arc<Guard>, request: Request) -> Result<Response, Status> {
    let grant = guard.grant(&request)?;
    grant.require(KeyScope::Read).and(grant.require_all_datasets()).map_err(api::status)?;
    let read = move || {
        let mut model_ages = Vec::new();
        for hosted in guard.host.opened() {
            let serving = hosted.dataset.catalog().map(|catalog| catalog.serving.clone()).unwrap_or_default();
            let models = hosted
                .dataset
                .models()
                .into_iter()
                .flatten()
                .filter(|model| serving.get(&model.name) == Some(&model.version));
            model_ages.extend(
                models.map(|model| (hosted.name.clone(), model.name, (Time::now() - model.created).0 / 1_000_000)),
            );
        }
        let in_flight = guard.in_flight.count();
        Ok(metrics::render(metrics::Readings { in_flight, jobs: guard.host.jobs.count(), model_ages }))
    };
    let text = blocking(read).await.map_err(api::status)?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response())
}

/// Runs one round of a host's upkeep off the async threads.
async fn round(host: &Arc<Host>, mut faults: Faults, work: fn(&Arc<Host>, &mut Faults)) -> Faults {
    let host = host.clone();
    let done = blocking(move || {
        work(&host, &mut faults);
        Ok(faults)
    });
    done.await.unwrap_or_default()
}

async fn repeat(host: &Arc<Host>, mut faults: Faults, interval: Duration, work: fn(&Arc<Host>, &mut Faults)) {
    loop {
        tokio::time::sleep(interval).await;
        faults = round(host, faults, work).await;
    }
}

/// Watches the keys and the calls in flight, for as long as the server runs.
async fn sweep(guard: Arc<Guard>) {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        // A key closes the server even if it is lost again before any call comes.
        guard.host.keys().and_then(Keys::are_required).ok();
        guard.in_flight.sweep();
    }
}

/// Refuses to start where strangers would need no key.
fn check_keys(keys: &Keys, settings: &Settings) -> anyhow::Result<()> {
    let listen = settings.listen;
    if settings.keyless {
        keys.waive().context("--keyless")?;
    }
    if keys.is_empty()? {
        ensure!(
            listen.ip().is_loopback(),
            "anyone who can reach {listen} could read and change everything: first run `kindred key create NAME --scope admin`"
        );
        if keys.are_required()? {
            tracing::warn!("{}", guard::NO_KEYS_LEFT);
        }
    }
    Ok(())
}

/// Huge pages make loading quick. Later, the request that first touched one would wait while all 2 MiB were cleared,
/// which takes milliseconds in a virtual machine.
fn stop_taking_huge_pages() {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_thp_disable(true).ok();
}

pub struct Server {
    guard: Arc<Guard>,
    listener: TcpListener,
    tls: Option<tokio_rustls::TlsAcceptor>,
    grace: Duration,
}

impl Server {
    pub async fn bind(host: Arc<Host>, settings: Settings) -> anyhow::Result<Self> {
        tokio::task::block_in_place(|| check_keys(host.keys()?, &settings))?;
        let Settings { listen, tls_cert, tls_key, allow_origin, max_in_flight, grace, .. } = settings;
        let tls = tls_cert.zip(tls_key).map(|(certificate, key)| tls::acceptor(&certificate, &key)).transpose()?;
        if !listen.ip().is_loopback() && tls.is_none() {
            tracing::warn!("keys and data will cross the network unencrypted, unless a proxy adds TLS: see --tls-cert");
        }
        let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
        let in_flight = InFlight::new(max_in_flight.into());
        let guard = Arc::new(Guard { host, allowed_origins: allow_origin, in_flight });
        Ok(Self { guard, listener, tls, grace: Duration::from_micros(grace.0 as u64) })
    }

    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    fn routes(&self) -> anyhow::Result<(Router, Readiness)> {
        let (reporter, health) = tonic_health::server::health_reporter();
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(kindred_proto::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let (guard, is_ready) = (self.guard.clone(), Arc::new(AtomicBool::new(false)));
        let readiness = Readiness(is_ready.clone(), reporter);
        let ready = async move || {
            if is_ready.load(Ordering::Relaxed) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
        };
        let routes = api::services(guard.host.clone(), Grant::NOTHING)
            .add_service(health.accept_compressed(Gzip))
            .add_service(reflection().build_v1()?.accept_compressed(Gzip))
            .add_service(reflection().build_v1alpha()?.accept_compressed(Gzip))
            .into_axum_router()
            .layer(from_fn(bodies::note_trailers))
            .layer(tonic_web::GrpcWebLayer::new())
            .layer(from_fn(json::transcode))
            .layer(from_fn_with_state(guard.clone(), guard::guard))
            .merge(console::routes())
            .route("/healthz", get(async || StatusCode::OK))
            .route("/readyz", get(ready))
            .route(
                "/metrics",
                get(move |request| {
                    scrape(guard, request).map(|text| text.unwrap_or_else(|status| json::failure(&status)))
                }),
            );
        // Giving the state builds each route once, and not for each request.
        Ok((routes.with_state(()), readiness))
    }

    /// Answers until `stop`. It is ready once the models are loaded, and a call before that waits for what it needs.
    pub async fn run(self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        let (router, readiness) = self.routes()?;
        let Guard { host, in_flight, .. } = &*self.guard;
        readiness.set(false).await;
        let mut loaded = std::pin::pin!(futures::future::maybe_done(async {
            let faults = round(host, Faults::default(), |host, faults| host.load_all(faults)).await;
            stop_taking_huge_pages();
            readiness.set(true).await;
            tracing::info!("ready");
            faults
        }));
        // Where loading is quick, the first connection waits for it, and never sees a server that is not ready.
        tokio::time::timeout(QUICK_LOAD, &mut loaded).await.ok();
        let (stop_accepting, stopping) = tokio::sync::watch::channel(());
        let endpoint = Endpoint { router, tls: self.tls, stopping };
        let mut server = tokio::spawn(Connections::new(in_flight.clone())?.serve(self.listener, endpoint));
        // A set, so that the task ends with this function.
        let mut sweeper = tokio::task::JoinSet::new();
        sweeper.spawn(sweep(self.guard.clone()));
        let upkeep = async {
            loaded.as_mut().await;
            let rounds = repeat(host, loaded.take_output().unwrap_or_default(), UPKEEP_INTERVAL, Host::keep_up);
            tokio::join!(rounds, readiness.follow(in_flight));
        };
        tokio::select! {
            served = &mut server => return Ok(served?),
            _ = futures::future::join(upkeep, repeat(host, Faults::default(), FLUSH_INTERVAL, |host, faults| host.flush_logs(faults))) => {}
            () = stop => {}
        }
        tracing::info!("stopping");
        readiness.set(false).await;
        host.jobs.release_all();
        drop(stop_accepting);
        // The end of the grace period is kept for storing the log and handing jobs on.
        let deadline = tokio::time::Instant::now() + self.grace;
        tokio::time::timeout(self.grace.mul_f32(0.8), server).await.ok();
        let finish = async {
            round(host, Faults::default(), |host, faults| host.flush_logs(faults)).await;
            while host.jobs.count() > 0 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout_at(deadline, finish).await.ok();
        Ok(())
    }
}
