//! The services, over a socket or within this process.

use anyhow::Context;
use kindred_proto::v1::data_service_client::DataServiceClient;
use kindred_proto::v1::evaluation_service_client::EvaluationServiceClient;
use kindred_proto::v1::model_service_client::ModelServiceClient;
use kindred_proto::v1::placement_service_client::PlacementServiceClient;
use kindred_proto::v1::recommendation_service_client::RecommendationServiceClient;
use kindred_proto::v1::segment_service_client::SegmentServiceClient;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};
use tonic::service::Routes;
use tonic::transport::Endpoint;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

type Transport = BoxCloneSyncService<Request<Body>, Response<Body>, Status>;

#[derive(Clone)]
pub struct Client {
    transport: Transport,
    pub dataset: String,
}

impl Client {
    pub fn in_process(services: Routes, dataset: &str) -> Self {
        let transport = ServiceExt::<Request<Body>>::map_err(services, |never| match never {});
        Self { transport: Transport::new(transport), dataset: dataset.into() }
    }

    pub async fn remote(url: &str, dataset: &str) -> anyhow::Result<Self> {
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        let endpoint = Endpoint::from_shared(url.clone()).with_context(|| format!("--server: {url} is not a URL"))?;
        let channel = endpoint.connect().await.with_context(|| format!("cannot reach a server at {url}"))?;
        Ok(Self {
            transport: Transport::new(channel.map_err(|error| Status::from_error(error.into()))),
            dataset: dataset.into(),
        })
    }

    pub fn data(&self) -> DataServiceClient<Transport> {
        DataServiceClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn models(&self) -> ModelServiceClient<Transport> {
        ModelServiceClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn segments(&self) -> SegmentServiceClient<Transport> {
        SegmentServiceClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn evaluations(&self) -> EvaluationServiceClient<Transport> {
        EvaluationServiceClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn placements(&self) -> PlacementServiceClient<Transport> {
        PlacementServiceClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }

    pub fn recommendations(&self) -> RecommendationServiceClient<Transport> {
        RecommendationServiceClient::new(self.transport.clone()).max_decoding_message_size(usize::MAX)
    }
}
