//! The gRPC services. They convert messages, move work off the async threads, and hold no behaviour of their own.

mod data;
mod entities;
mod evaluation;
mod json;
mod models;
mod placements;
mod recommendations;
mod schema;
mod segments;
mod transfer;

use std::pin::Pin;
use std::sync::Arc;

use futures::Stream;
pub use json::{from_fields, to_json};
use kindred_feature_store::{Error, Result};
use kindred_proto::v1::data_service_server::DataServiceServer;
use kindred_proto::v1::evaluation_service_server::EvaluationServiceServer;
use kindred_proto::v1::model_service_server::ModelServiceServer;
use kindred_proto::v1::placement_service_server::PlacementServiceServer;
use kindred_proto::v1::recommendation_service_server::RecommendationServiceServer;
use kindred_proto::v1::segment_service_server::SegmentServiceServer;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tonic::service::Routes;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::host::Host;

pub const MESSAGE_BYTES: usize = 64 << 20;

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

#[derive(Clone)]
struct Api {
    host: Arc<Host>,
    /// One for each core. Quick calls finish sooner in turn than all at once, in which they evict each other's data.
    turns: Arc<Semaphore>,
}

fn status(error: Error) -> Status {
    let message = error.to_string();
    match error {
        Error::Invalid { .. } => Status::invalid_argument(message),
        Error::NotFound(_) => Status::not_found(message),
        Error::Precondition(_) => Status::failed_precondition(message),
        Error::Cancelled => Status::cancelled(message),
        Error::Damaged(_) => Status::data_loss(message),
        Error::Storage(_) => Status::internal(message),
    }
}

impl Api {
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<Host>) -> Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let host = self.host.clone();
        let done = tokio::task::spawn_blocking(move || work(&host)).await;
        done.map_err(|error| Status::internal(error.to_string()))?.map_err(status)
    }

    /// Works in its turn. A call that proves slow, as when it loads a model, lets the next one start.
    async fn quickly<Q: Send + 'static, A: Send + 'static>(
        &self,
        request: Request<Q>,
        work: impl FnOnce(&Arc<Host>, Q) -> Result<A> + Send + 'static,
    ) -> Reply<A> {
        const TURN: std::time::Duration = std::time::Duration::from_millis(5);
        let turn = self.turns.acquire().await;
        let mut reply = std::pin::pin!(self.unary(request, work));
        match tokio::time::timeout(TURN, &mut reply).await {
            Ok(reply) => reply,
            Err(_) => {
                drop(turn);
                reply.await
            }
        }
    }

    /// Streams the pages that `open` gives by number, working on each only when the one before has been taken.
    async fn pages<T: Send + 'static, P: Fn(usize) -> Result<Option<T>> + Send + Sync + 'static>(
        &self,
        open: impl FnOnce(&Arc<Host>) -> Result<P> + Send + 'static,
    ) -> Reply<Replies<T>> {
        let (api, page) = (self.clone(), Arc::new(self.blocking(open).await?));
        let pages = futures::stream::try_unfold(0, move |n| {
            let (api, page) = (api.clone(), page.clone());
            async move { Ok(api.blocking(move |_| page(n)).await?.map(|message| (message, n + 1))) }
        });
        Ok(Response::new(Box::pin(pages)))
    }

    async fn unary<Q: Send + 'static, A: Send + 'static>(
        &self,
        request: Request<Q>,
        work: impl FnOnce(&Arc<Host>, Q) -> Result<A> + Send + 'static,
    ) -> Reply<A> {
        self.blocking(|host| work(host, request.into_inner())).await.map(Response::new)
    }
}

/// Kindred's services, which the CLI calls without a socket.
pub fn services(host: Arc<Host>) -> Routes {
    let api = Api { host, turns: Arc::new(Semaphore::new(rayon::current_num_threads())) };
    Routes::new(DataServiceServer::new(api.clone()).max_decoding_message_size(MESSAGE_BYTES))
        .add_service(ModelServiceServer::new(api.clone()).max_decoding_message_size(MESSAGE_BYTES))
        .add_service(EvaluationServiceServer::new(api.clone()).max_decoding_message_size(MESSAGE_BYTES))
        .add_service(PlacementServiceServer::new(api.clone()))
        .add_service(SegmentServiceServer::new(api.clone()))
        .add_service(RecommendationServiceServer::new(api).max_decoding_message_size(MESSAGE_BYTES))
}

/// Answers gRPC, with health and reflection, gRPC-Web, JSON and the console until `stop`. Calls in progress then get a moment to finish.
pub async fn serve(host: Arc<Host>, listener: TcpListener, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
    const GRACE: std::time::Duration = std::time::Duration::from_secs(5);
    const UPKEEP: std::time::Duration = std::time::Duration::from_millis(200);
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<DataServiceServer<Api>>().await;
    health.set_serving::<ModelServiceServer<Api>>().await;
    health.set_serving::<RecommendationServiceServer<Api>>().await;
    health.set_serving::<SegmentServiceServer<Api>>().await;
    health.set_serving::<EvaluationServiceServer<Api>>().await;
    health.set_serving::<PlacementServiceServer<Api>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(kindred_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let routes = services(host.clone())
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    let routes = routes.into_axum_router().layer(tonic_web::GrpcWebLayer::new());
    let routes = Routes::from(routes.layer(axum::middleware::from_fn(json::transcode)).merge(crate::console::routes()));
    let (stopping, stopped) = tokio::sync::oneshot::channel();
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let mut server = tonic::transport::Server::builder().accept_http1(true);
    let server = server.add_routes(routes).serve_with_incoming_shutdown(incoming, async { _ = stopped.await });
    let grace = async {
        stop.await;
        host.jobs.cancel_all();
        stopping.send(()).ok();
        tokio::time::sleep(GRACE).await;
    };
    let keep_up = async |trains| {
        let host = host.clone();
        tokio::task::spawn_blocking(move || host.keep_up(trains)).await.ok();
    };
    let upkeep = async {
        for round in 0u64.. {
            tokio::time::sleep(UPKEEP).await;
            keep_up(round.is_multiple_of(5)).await;
        }
    };
    let served = tokio::select! {
        served = server => served,
        () = grace => Ok(()),
        () = upkeep => Ok(()),
    };
    keep_up(false).await;
    Ok(served?)
}
