//! Protobuf's JSON form over HTTP. A JSON call becomes a gRPC call to the same service, so it has no handlers.

use std::sync::LazyLock;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::{Buf, BufMut};
use http_body_util::BodyExt;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MethodDescriptor, SerializeOptions};
use tonic::{Code, Status};

use super::MESSAGE_BYTES;

/// A gRPC frame starts with a flag and a length.
const FRAME_HEADER: usize = 5;

static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(kindred_proto::DESCRIPTORS).unwrap_or_default());

fn descriptor<M: prost::Name>() -> anyhow::Result<prost_reflect::MessageDescriptor> {
    POOL.get_message_by_name(&M::full_name()).ok_or_else(|| anyhow::anyhow!("unknown message {}", M::NAME))
}

/// A message as the CLI prints it: every field, under its name in the proto, with counts as numbers.
pub fn to_json<M: Message + prost::Name>(message: &M) -> anyhow::Result<serde_json::Value> {
    let descriptor = descriptor::<M>()?;
    let options =
        SerializeOptions::new().skip_default_fields(false).stringify_64_bit_integers(false).use_proto_field_name(true);
    let mut text = serde_json::Serializer::new(Vec::new());
    // By way of text, which keeps a 32-bit score as short as it is.
    DynamicMessage::decode(descriptor, &*message.encode_to_vec())?.serialize_with_options(&mut text, &options)?;
    Ok(serde_json::from_slice(&text.into_inner())?)
}

/// The message whose fields `value` has, under the same names.
pub fn from_fields<M: Message + prost::Name + Default>(
    value: &impl serde::Serialize,
) -> kindred_feature_store::Result<M> {
    let convert = || -> anyhow::Result<M> {
        Ok(DynamicMessage::deserialize(descriptor::<M>()?, serde_json::to_value(value)?)?.transcode_to()?)
    };
    convert().map_err(|error| kindred_feature_store::Error::invalid(M::NAME, error))
}

pub(super) async fn transcode(request: Request, grpc: Next) -> Response {
    let content_type = request.headers().get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    if content_type.starts_with(b"application/grpc") {
        return grpc.run(request).await;
    }
    let is_json = request.method() == Method::POST && content_type.starts_with(b"application/json");
    let (code, body) = match method(request.uri().path()) {
        None => failure(&Status::not_found(format!("there is no method {}", request.uri().path()))),
        Some(_) if !is_json => failure(&Status::invalid_argument("use POST, with content-type: application/json")),
        Some(method) => {
            call(&method, request, grpc).await.map_or_else(|status| failure(&status), |body| (StatusCode::OK, body))
        }
    };
    (code, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}

fn method(path: &str) -> Option<MethodDescriptor> {
    let (service, name) = path.strip_prefix('/')?.split_once('/')?;
    POOL.get_service_by_name(service)?.methods().find(|method| method.name() == name)
}

/// A stream is its messages one after another, each on a line.
async fn call(method: &MethodDescriptor, request: Request, grpc: Next) -> Result<Vec<u8>, Status> {
    let (mut head, body) = request.into_parts();
    let too_long =
        |_| Status::out_of_range(format!("the body is unreadable, or over the limit of {} MiB", MESSAGE_BYTES >> 20));
    let text = to_bytes(body, MESSAGE_BYTES).await.map_err(too_long)?;
    let mut json = serde_json::Deserializer::from_slice(if text.trim_ascii().is_empty() { b"{}" } else { &text });
    let mut frames = Vec::new();
    loop {
        let message = DynamicMessage::deserialize(method.input(), &mut json)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        frames.put_u8(0);
        frames.put_u32(message.encoded_len() as u32);
        message.encode(&mut frames).map_err(|error| Status::internal(error.to_string()))?;
        match json.end() {
            Ok(()) => break,
            Err(_) if method.is_client_streaming() => {}
            Err(error) => return Err(Status::invalid_argument(error.to_string())),
        }
    }
    head.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    let (head, body) = grpc.run(Request::from_parts(head, Body::from(frames))).await.into_parts();
    let body = body.collect().await.map_err(|error| Status::internal(error.to_string()))?;
    let outcome = Status::from_header_map(body.trailers().unwrap_or(&head.headers));
    if let Some(status) = outcome.filter(|status| status.code() != Code::Ok) {
        return Err(status);
    }
    let (mut frames, mut text) = (body.to_bytes(), Vec::new());
    while frames.len() >= FRAME_HEADER {
        frames.advance(1);
        let length = (frames.get_u32() as usize).min(frames.len());
        let message = DynamicMessage::decode(method.output(), frames.split_to(length))
            .map_err(|e| Status::internal(e.to_string()))?;
        let options = SerializeOptions::new().skip_default_fields(false);
        message
            .serialize_with_options(&mut serde_json::Serializer::new(&mut text), &options)
            .map_err(|e| Status::internal(e.to_string()))?;
        text.push(b'\n');
    }
    Ok(text)
}

/// The mapping and the body of `google.rpc.Status`.
fn failure(status: &Status) -> (StatusCode, Vec<u8>) {
    let code = match status.code() {
        Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange => StatusCode::BAD_REQUEST,
        Code::NotFound => StatusCode::NOT_FOUND,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    (code, serde_json::json!({ "code": status.code() as i32, "message": status.message() }).to_string().into_bytes())
}
