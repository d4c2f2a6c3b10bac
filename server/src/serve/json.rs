//! Protobuf's JSON form over HTTP. A JSON call becomes a gRPC call to the same service, so it has no handlers.

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::{HeaderValue, Method, StatusCode, Version, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, TryStreamExt};
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, MethodDescriptor, SerializeOptions};
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use crate::limits::MESSAGE_BYTES;
use crate::messages::method;

/// Encodes any message, and decodes those of one type into lines of JSON.
#[derive(Clone)]
struct Lines(MessageDescriptor);

impl Codec for Lines {
    type Encode = DynamicMessage;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        self.clone()
    }

    fn decoder(&mut self) -> Self {
        self.clone()
    }
}

impl Encoder for Lines {
    type Item = DynamicMessage;
    type Error = Status;

    fn encode(&mut self, message: DynamicMessage, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        message.encode(buffer).map_err(|error| Status::internal(error.to_string()))
    }
}

impl Decoder for Lines {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Vec<u8>>, Status> {
        let message =
            DynamicMessage::decode(self.0.clone(), buffer).map_err(|error| Status::internal(error.to_string()))?;
        let (mut line, options) = (Vec::new(), SerializeOptions::new().skip_default_fields(false));
        message
            .serialize_with_options(&mut serde_json::Serializer::new(&mut line), &options)
            .map_err(|error| Status::internal(error.to_string()))?;
        line.push(b'\n');
        Ok(Some(line))
    }
}

pub fn is_grpc(request: &Request) -> bool {
    request.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

pub async fn transcode(request: Request, grpc: Next) -> Response {
    if is_grpc(&request) {
        return grpc.run(request).await;
    }
    let content_type = request.headers().get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let is_json = request.method() == Method::POST && content_type.starts_with(b"application/json");
    let answer = match method(request.uri().path()) {
        None => Err(Status::not_found(format!("there is no method {}", request.uri().path()))),
        Some(_) if !is_json => Err(Status::invalid_argument("use POST, with content-type: application/json")),
        Some(method) => call(&method, request, grpc).await,
    };
    answer.map_or_else(
        |status| failure(&status),
        |body| ([(header::CONTENT_TYPE, "application/json")], body).into_response(),
    )
}

fn parse(method: &MethodDescriptor, text: &[u8]) -> serde_json::Result<Vec<DynamicMessage>> {
    let mut json = serde_json::Deserializer::from_slice(if text.trim_ascii().is_empty() { b"{}" } else { text });
    let mut messages = Vec::new();
    loop {
        messages.push(DynamicMessage::deserialize(method.input(), &mut json)?);
        match json.end() {
            Err(_) if method.is_client_streaming() => {}
            end => return end.map(|()| messages),
        }
    }
}

/// A stream is its messages one after another, each on a line.
async fn call(method: &MethodDescriptor, request: Request, grpc: Next) -> Result<Body, Status> {
    let (mut head, body) = request.into_parts();
    let too_long =
        |_| Status::out_of_range(format!("the body is unreadable, or over the limit of {} MiB", MESSAGE_BYTES >> 20));
    let messages = parse(method, &to_bytes(body, MESSAGE_BYTES).await.map_err(too_long)?);
    let messages = futures::stream::iter(messages.map_err(|error| Status::invalid_argument(error.to_string()))?);
    head.headers.remove(header::CONTENT_LENGTH);
    let request = tonic::Request::from_parts(MetadataMap::from_headers(head.headers), head.extensions, messages);
    let service = tower::service_fn(|mut request: Request<tonic::body::Body>| {
        *request.version_mut() = Version::HTTP_2;
        let answer = grpc.clone().run(request.map(Body::new));
        async { Ok::<_, Status>(answer.await) }
    });
    let path = head.uri.into_parts().path_and_query.ok_or_else(|| Status::not_found("the path is empty"))?;
    let mut client = tonic::client::Grpc::new(service).max_decoding_message_size(usize::MAX);
    let mut lines = client.streaming(request, path, Lines(method.output())).await?.into_inner();
    if method.is_client_streaming() || !method.is_server_streaming() {
        return Ok(lines.try_concat().await?.into());
    }
    // Once a line has gone, the status is 200, and an error can only be the last line.
    let first = futures::stream::iter(lines.message().await?.map(Ok));
    let line = |line: Result<Vec<u8>, Status>| {
        Ok::<_, Status>(
            line.unwrap_or_else(|status| format!("{}\n", serde_json::json!({ "error": described(&status) })).into()),
        )
    };
    Ok(Body::from_stream(first.chain(lines).map(line)))
}

fn described(status: &Status) -> serde_json::Value {
    serde_json::json!({ "code": status.code() as i32, "message": status.message() })
}

/// The mapping and the body of `google.rpc.Status`.
pub fn failure(status: &Status) -> Response {
    let code = match status.code() {
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::DeadlineExceeded => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (code, axum::Extension(status.code()), [(header::CONTENT_TYPE, "application/json")], described(status).to_string())
        .into_response()
}
