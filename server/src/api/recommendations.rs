use futures::{StreamExt, TryStreamExt};
use kindred_proto::v1;
use kindred_proto::v1::recommendation_service_server::RecommendationService;
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Replies, Reply};
use crate::pipeline::{self, Batched, Question};

impl Api {
    /// Answers a stream's batches in order. Two are in progress at once, so the cores stay busy between them.
    fn batches<B: Send + 'static, Q: Batched, R: Send + 'static>(
        &self,
        request: Request<Streaming<B>>,
        open: fn(B) -> Vec<Q>,
        close: fn(Vec<Q::Answer>) -> R,
    ) -> Reply<Replies<R>> {
        let (api, batches) = self.open(request);
        let mut seen = 0;
        let answers = batches.map_ok(move |batch| {
            let questions = open(batch);
            let first = seen;
            seen += questions.len();
            let api = api.clone();
            async move {
                let begun = api.blocking(move |access| {
                    let mut messages = pipeline::answer_batch(access.clone(), questions, first)?;
                    Ok((messages.next().transpose()?, messages))
                });
                let (message, rest) = begun.await?;
                Ok::<_, Status>(futures::stream::iter(message.map(Ok)).chain(api.lazily(rest)).map_ok(close))
            }
        });
        Ok(Response::new(answers.try_buffered(2).try_flatten().boxed()))
    }
}

#[tonic::async_trait]
impl RecommendationService for Api {
    async fn recommend(&self, request: Request<v1::RecommendRequest>) -> Reply<v1::RecommendResponse> {
        self.quickly(request, |access, r| r.answer(access)).await
    }

    type StreamRecommendStream = Replies<v1::StreamRecommendResponse>;

    async fn stream_recommend(
        &self,
        request: Request<Streaming<v1::StreamRecommendRequest>>,
    ) -> Reply<Self::StreamRecommendStream> {
        self.batches(request, |batch| batch.requests, |responses| v1::StreamRecommendResponse { responses })
    }

    async fn rank(&self, request: Request<v1::RankRequest>) -> Reply<v1::RankResponse> {
        self.quickly(request, |access, r| r.answer(access)).await
    }

    type StreamRankStream = Replies<v1::StreamRankResponse>;

    async fn stream_rank(&self, request: Request<Streaming<v1::StreamRankRequest>>) -> Reply<Self::StreamRankStream> {
        self.batches(request, |batch| batch.requests, |responses| v1::StreamRankResponse { responses })
    }

    async fn predict(&self, request: Request<v1::PredictRequest>) -> Reply<v1::PredictResponse> {
        self.quickly(request, |access, r| r.answer(access)).await
    }

    type StreamPredictStream = Replies<v1::StreamPredictResponse>;

    async fn stream_predict(
        &self,
        request: Request<Streaming<v1::StreamPredictRequest>>,
    ) -> Reply<Self::StreamPredictStream> {
        self.batches(request, |batch| batch.requests, |responses| v1::StreamPredictResponse { responses })
    }

    async fn find_similar(&self, request: Request<v1::FindSimilarRequest>) -> Reply<v1::FindSimilarResponse> {
        self.unary(request, pipeline::similar).await
    }

    async fn list_bundles(&self, request: Request<v1::ListBundlesRequest>) -> Reply<v1::ListBundlesResponse> {
        self.unary(request, pipeline::bundles).await
    }

    type ExportVectorsStream = Replies<v1::ExportVectorsResponse>;

    async fn export_vectors(&self, request: Request<v1::ExportVectorsRequest>) -> Reply<Self::ExportVectorsStream> {
        let (api, r) = self.open(request);
        let page = api.blocking(|access| pipeline::vectors(access, r)).await?;
        Ok(Response::new(api.lazily((0..).map_while(move |number| page(number).transpose()))))
    }

    type ExportRecommendationsStream = Replies<v1::ExportRecommendationsResponse>;

    async fn export_recommendations(
        &self,
        request: Request<v1::ExportRecommendationsRequest>,
    ) -> Reply<Self::ExportRecommendationsStream> {
        let (api, r) = self.open(request);
        let messages = api.blocking(|access| pipeline::everyone(access, r.request.unwrap_or_default())).await?;
        Ok(Response::new(api.lazily(messages)))
    }

    async fn explain(&self, request: Request<v1::ExplainRequest>) -> Reply<v1::ExplainResponse> {
        self.unary(request, pipeline::explain).await
    }
}
