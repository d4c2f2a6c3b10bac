//! The three forms that a call can take, and how each says that it failed.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use hyper::body::Frame;
use tonic::Status;

use super::json;

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Grpc,
    GrpcWeb,
    /// gRPC-Web in base64.
    GrpcWebText,
    Json,
}

impl Protocol {
    /// That of a request, or of a reply.
    pub fn of(headers: &HeaderMap) -> Self {
        match headers.get(header::CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes) {
            kind if kind.starts_with(b"application/grpc-web-text") => Self::GrpcWebText,
            kind if kind.starts_with(b"application/grpc-web") => Self::GrpcWeb,
            kind if kind.starts_with(b"application/grpc") => Self::Grpc,
            _ => Self::Json,
        }
    }

    /// The whole reply to a call that fails before its first answer.
    pub fn refusal(self, status: Status) -> Response {
        let content_type = match self {
            Self::Grpc => "application/grpc",
            Self::GrpcWeb => "application/grpc-web+proto",
            Self::GrpcWebText => "application/grpc-web-text+proto",
            Self::Json => return json::failure(&status),
        };
        ([(header::CONTENT_TYPE, content_type)], status.into_http::<Body>()).into_response()
    }

    /// The last frame of a stream that fails later.
    pub fn last_frame(self, status: &Status) -> Result<Frame<Bytes>, Status> {
        let mut trailers = HeaderMap::new();
        status.add_header(&mut trailers)?;
        Ok(match self {
            Self::Grpc => Frame::trailers(trailers),
            Self::GrpcWeb => Frame::data(web_trailers(&trailers).into()),
            Self::GrpcWebText => Frame::data(BASE64_STANDARD.encode(web_trailers(&trailers)).into()),
            Self::Json => Frame::data(json::error_line(status).into()),
        })
    }
}

/// gRPC-Web sends trailers in the body: a flag, a length, and the lines of an HTTP/1 head.
fn web_trailers(trailers: &HeaderMap) -> Vec<u8> {
    let lines =
        trailers.iter().flat_map(|(name, value)| [name.as_str().as_bytes(), b":", value.as_bytes(), b"\r\n"].concat());
    let lines: Vec<u8> = lines.collect();
    [&[0x80][..], &(lines.len() as u32).to_be_bytes(), &lines].concat()
}

pub fn header_text(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// How long the caller will wait, by its `grpc-timeout` header: at most eight digits, and a unit.
pub fn timeout(headers: &HeaderMap) -> Result<Option<Duration>, Status> {
    let parse = |value: &HeaderValue| {
        let (unit, digits) = value.as_bytes().split_last().filter(|(_, digits)| digits.len() <= 8)?;
        let count: u64 = str::from_utf8(digits).ok()?.parse().ok()?;
        Some(match unit {
            b'H' => Duration::from_hours(count),
            b'M' => Duration::from_mins(count),
            b'S' => Duration::from_secs(count),
            b'm' => Duration::from_millis(count),
            b'u' => Duration::from_micros(count),
            b'n' => Duration::from_nanos(count),
            _ => return None,
        })
    };
    let malformed = || Status::invalid_argument("grpc-timeout: write it like 5S for seconds or 250m for milliseconds");
    headers.get("grpc-timeout").map(|value| parse(value).ok_or_else(malformed)).transpose()
}
