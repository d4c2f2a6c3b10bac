//! Protobuf's JSON form over HTTP. A JSON call becomes a gRPC call to the same service, so it has no handlers.

use std::io::Read;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Version, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, MethodDescriptor, SerializeOptions};
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use super::protocol::Protocol;
use crate::limits::MESSAGE_BYTES;
use crate::messages::method;

/// A body up to this size is parsed on an async thread.
const SMALL_BODY: usize = 64 << 10;
/// So much of the reply to a stream of requests is held back, so that an early failure has a status of its own.
const HELD_BYTES: usize = 1 << 20;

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

pub async fn transcode(request: Request, grpc: Next) -> Response {
    if Protocol::of(request.headers()) != Protocol::Json {
        return grpc.run(request).await;
    }
    let content_type = request.headers().get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let is_json = request.method() == Method::POST && content_type.starts_with(b"application/json");
    let answer = match method(request.uri().path()) {
        None => Err(Status::not_found(format!("there is no method {}", request.uri().path()))),
        Some(_) if !is_json => Err(Status::invalid_argument("use POST, with content-type: application/json")),
        Some(method) => call(&method.descriptor, request, grpc).await,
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

fn too_long() -> Status {
    Status::out_of_range(format!("the body is unreadable, or over the limit of {} MiB", MESSAGE_BYTES >> 20))
}

fn is_gzipped(headers: &HeaderMap) -> Result<bool, Status> {
    match headers.get(header::CONTENT_ENCODING).map(|name| name.as_bytes().to_ascii_lowercase()).as_deref() {
        None | Some(b"identity") => Ok(false),
        Some(b"gzip" | b"x-gzip") => Ok(true),
        Some(_) => Err(Status::invalid_argument("content-encoding: use gzip, or none")),
    }
}

fn gunzip(packed: &[u8]) -> Result<Bytes, Status> {
    let mut text = Vec::new();
    let read = flate2::read::MultiGzDecoder::new(packed).take(MESSAGE_BYTES as u64 + 1).read_to_end(&mut text);
    read.map_err(|error| Status::invalid_argument(format!("content-encoding: the body is not gzip: {error}")))?;
    if text.len() > MESSAGE_BYTES { Err(too_long()) } else { Ok(text.into()) }
}

async fn requests(method: &MethodDescriptor, headers: &HeaderMap, body: Body) -> Result<Vec<DynamicMessage>, Status> {
    let is_gzipped = is_gzipped(headers)?;
    let body = to_bytes(body, MESSAGE_BYTES).await.map_err(|_| too_long())?;
    let is_quick = !is_gzipped && body.len() <= SMALL_BODY;
    let method = method.clone();
    let decode = move || {
        let text = if is_gzipped { gunzip(&body)? } else { body };
        parse(&method, &text).map_err(|error| Status::invalid_argument(error.to_string()))
    };
    if is_quick {
        return decode();
    }
    tokio::task::spawn_blocking(decode).await.map_err(|error| Status::internal(error.to_string()))?
}

/// A stream is its messages one after another, each on a line.
async fn call(method: &MethodDescriptor, request: Request, grpc: Next) -> Result<Body, Status> {
    let (mut head, body) = request.into_parts();
    let messages = futures::stream::iter(requests(method, &head.headers, body).await?);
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
    let most_held = match (method.is_server_streaming(), method.is_client_streaming()) {
        (false, _) => usize::MAX,
        (true, true) => HELD_BYTES,
        (true, false) => 0,
    };
    let mut held = Vec::new();
    while held.len() <= most_held {
        let Some(line) = lines.message().await? else { return Ok(held.into()) };
        held.extend(line);
    }
    // Once a line has gone, the status is 200, and an error can only be the last line.
    let rest = lines.map(|line| line.unwrap_or_else(|status| error_line(&status)));
    Ok(Body::from_stream(futures::stream::iter([held]).chain(rest).map(Ok::<_, Status>)))
}

pub fn error_line(status: &Status) -> Vec<u8> {
    format!("{}\n", serde_json::json!({ "error": described(status) })).into()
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
