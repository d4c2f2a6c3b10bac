//! The services, over a socket or within this process.

use anyhow::Context;
use kindred_proto::v1::admin_service_client::AdminServiceClient;
use kindred_proto::v1::data_service_client::DataServiceClient;
use kindred_proto::v1::evaluation_service_client::EvaluationServiceClient;
use kindred_proto::v1::model_service_client::ModelServiceClient;
use kindred_proto::v1::placement_service_client::PlacementServiceClient;
use kindred_proto::v1::recommendation_service_client::RecommendationServiceClient;
use kindred_proto::v1::segment_service_client::SegmentServiceClient;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::header::AUTHORIZATION;
use tonic::codegen::http::{HeaderValue, Request, Response};
use tonic::service::Routes;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

type Transport = BoxCloneSyncService<Request<Body>, Response<Body>, Status>;

#[derive(Default)]
pub struct Credentials {
    pub key: Option<String>,
    pub ca: Option<std::path::PathBuf>,
}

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

    pub async fn remote(url: &str, dataset: &str, Credentials { key, ca }: &Credentials) -> anyhow::Result<Self> {
        let url = if url.contains("://") {
            url.to_owned()
        } else {
            format!("http{}://{url}", if ca.is_some() { "s" } else { "" })
        };
        let mut endpoint =
            Endpoint::from_shared(url.clone()).with_context(|| format!("--server: {url} is not a URL"))?;
        if url.starts_with("https:") {
            let own =
                ca.as_ref().map(|path| std::fs::read(path).with_context(|| path.display().to_string())).transpose()?;
            let tls = ClientTlsConfig::new();
            endpoint = endpoint.tls_config(match own {
                Some(pem) => tls.ca_certificate(Certificate::from_pem(pem)),
                None => tls.with_native_roots(),
            })?;
        }
        let bearer = key
            .as_ref()
            .map(|key| HeaderValue::try_from(format!("Bearer {}", key.trim())))
            .transpose()
            .context("--key")?;
        let channel = endpoint.connect().await.with_context(|| format!("cannot reach a server at {url}"))?;
        let channel = channel.map_request(move |mut request: Request<Body>| {
            request.headers_mut().extend(bearer.clone().map(|bearer| (AUTHORIZATION, bearer)));
            request
        });
        Ok(Self {
            transport: Transport::new(channel.map_err(|error| Status::from_error(error.into()))),
            dataset: dataset.into(),
        })
    }

    pub fn admin(&self) -> AdminServiceClient<Transport> {
        AdminServiceClient::new(self.transport.clone())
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
