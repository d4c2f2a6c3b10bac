//! The gRPC services. They convert messages, move work off the async threads, and hold no behaviour of their own.

mod admin;
mod data;
mod entities;
mod evaluation;
mod models;
mod placements;
mod recommendations;
mod schema;
mod segments;
mod transfer;

use std::pin::Pin;
use std::sync::Arc;

use futures::{Stream, StreamExt};
use kindred_feature_store::{Error, Result};
use kindred_proto::v1::admin_service_server::AdminServiceServer;
use kindred_proto::v1::data_service_server::DataServiceServer;
use kindred_proto::v1::evaluation_service_server::EvaluationServiceServer;
use kindred_proto::v1::model_service_server::ModelServiceServer;
use kindred_proto::v1::placement_service_server::PlacementServiceServer;
use kindred_proto::v1::recommendation_service_server::RecommendationServiceServer;
use kindred_proto::v1::segment_service_server::SegmentServiceServer;
use tokio::sync::Semaphore;
use tonic::codec::CompressionEncoding;
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use crate::host::{Access, Grant, Host};
use crate::limits::MESSAGE_BYTES;
use crate::metrics::{self, Stage};

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

#[derive(Clone)]
struct Api {
    access: Access,
    /// One for each core. Quick calls finish sooner in turn than all at once, in which they evict each other's data.
    turns: Arc<Semaphore>,
}

/// gRPC sends an error's message in a header, where a byte may take three, and clients refuse headers over 8 KiB.
const ERROR_BYTES: usize = 2_400;

/// Keeps both ends of a long message, since the place comes first and the cause last.
fn abridged(message: String) -> String {
    if message.len() <= ERROR_BYTES {
        return message;
    }
    let start = &message[..message.floor_char_boundary(ERROR_BYTES / 2)];
    let end = &message[message.ceil_char_boundary(message.len() - ERROR_BYTES / 2)..];
    format!("{start} [...] {end}")
}

pub fn status(error: Error) -> Status {
    let message = abridged(error.to_string());
    match error {
        Error::Invalid { .. } => Status::invalid_argument(message),
        Error::NotFound(_) => Status::not_found(message),
        Error::Precondition(_) => Status::failed_precondition(message),
        Error::Cancelled => Status::cancelled(message),
        Error::Damaged(_) => Status::data_loss(message),
        Error::Denied(_) => Status::permission_denied(message),
        Error::Exhausted(_) => Status::resource_exhausted(message),
        Error::Unavailable(_) => Status::unavailable(message),
        Error::Storage(_) => Status::internal(message),
    }
}

impl Api {
    fn host(&self) -> &Arc<Host> {
        &self.access.host
    }

    /// The services as one request's caller may use them, and its message.
    fn open<Q>(&self, request: Request<Q>) -> (Self, Q) {
        let grant = request.extensions().get::<Arc<Grant>>().unwrap_or(&self.access.grant).clone();
        (Self { access: Access { grant, host: self.host().clone() }, turns: self.turns.clone() }, request.into_inner())
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Access) -> Result<T> + Send + 'static,
    ) -> Result<T, Status> {
        let access = self.access.clone();
        crate::host::blocking(move || work(&access)).await.map_err(status)
    }

    /// Works in its turn. A call that proves slow, as when it loads a model, lets the next one start.
    async fn quickly<Q: Send + 'static, A: Send + 'static>(
        &self,
        request: Request<Q>,
        work: impl FnOnce(&Access, Q) -> Result<A> + Send + 'static,
    ) -> Reply<A> {
        const TURN: std::time::Duration = std::time::Duration::from_millis(5);
        let arrived = std::time::Instant::now();
        let turn = self.turns.acquire().await;
        metrics::observe_stage(Stage::Queue, arrived);
        let mut reply = std::pin::pin!(self.unary(request, work));
        match tokio::time::timeout(TURN, &mut reply).await {
            Ok(reply) => reply,
            Err(_) => {
                drop(turn);
                reply.await
            }
        }
    }

    /// Streams messages that take work, making each only when the one before has been taken.
    fn lazily<T: Send + 'static>(&self, messages: impl Iterator<Item = Result<T>> + Send + 'static) -> Replies<T> {
        let api = self.clone();
        let replies = futures::stream::try_unfold(messages, move |mut messages| {
            let api = api.clone();
            async move { api.blocking(move |_| Ok(messages.next().transpose()?.map(|next| (next, messages)))).await }
        });
        replies.boxed()
    }

    async fn unary<Q: Send + 'static, A: Send + 'static>(
        &self,
        request: Request<Q>,
        work: impl FnOnce(&Access, Q) -> Result<A> + Send + 'static,
    ) -> Reply<A> {
        let (api, message) = self.open(request);
        api.blocking(|access| work(access, message)).await.map(Response::new)
    }
}

/// Kindred's services. A request may do what its own [`Grant`] allows or, without one, what `unless_granted` does.
pub fn services(host: Arc<Host>, unless_granted: Grant) -> Routes {
    let access = Access { host, grant: unless_granted.into() };
    let api = Api { access, turns: Arc::new(Semaphore::new(rayon::current_num_threads())) };
    macro_rules! service {
        ($server:ident) => {
            $server::new(api.clone())
                .max_decoding_message_size(MESSAGE_BYTES)
                .accept_compressed(CompressionEncoding::Gzip)
        };
    }
    Routes::new(service!(DataServiceServer))
        .add_service(service!(AdminServiceServer))
        .add_service(service!(ModelServiceServer))
        .add_service(service!(EvaluationServiceServer))
        .add_service(service!(PlacementServiceServer))
        .add_service(service!(SegmentServiceServer))
        .add_service(service!(RecommendationServiceServer))
}
