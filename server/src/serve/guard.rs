//! What every call passes first: where it comes from, its key, and whether there is room for it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Method, StatusCode, Version};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use kindred_proto::v1::KeyScope;
use tokio::sync::Semaphore;
use tonic::{Code, Status};

use super::json;
use crate::api::status;
use crate::host::{Grant, Host};
use crate::{messages, metrics};

const READS: [&str; 10] =
    ["Get", "List", "Watch", "Export", "Find", "Stream", "Suggest", "Check", "Evaluate", "Explain"];
const ANSWERS: [&str; 3] = ["Recommend", "Rank", "Predict"];
const WRITES: [&str; 12] = [
    "RecordEvents",
    "UpsertEvents",
    "DeleteEvents",
    "MergeGuest",
    "UpsertUsers",
    "DeleteUsers",
    "UpsertItems",
    "DeleteItems",
    "Import",
    "Train",
    "ImportFactors",
    "CancelJob",
];

/// A method that is not known to need less needs the most.
fn scope_of(method: &str) -> KeyScope {
    match method {
        _ if ANSWERS.contains(&method) || READS.iter().any(|verb| method.starts_with(verb)) => KeyScope::Read,
        _ if WRITES.contains(&method) => KeyScope::Write,
        _ => KeyScope::Admin,
    }
}

pub struct Guard {
    pub host: Arc<Host>,
    /// Whether it listens only on loopback, and so may do without keys.
    pub is_local: bool,
    pub allowed_origins: Vec<String>,
    pub most_in_flight: usize,
    pub places: Arc<Semaphore>,
}

fn text(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or("?"))
}

fn authority(request: &Request) -> Option<&str> {
    request.uri().authority().map(Authority::as_str).or_else(|| text(request, header::HOST))
}

fn is_loopback(authority: &str) -> bool {
    authority.parse::<Authority>().is_ok_and(|authority| {
        let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
        authority.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
    })
}

impl Guard {
    fn allowed_origin(&self, request: &Request) -> Option<HeaderValue> {
        request
            .headers()
            .get(header::ORIGIN)
            .filter(|origin| self.allowed_origins.iter().any(|allowed| allowed == *origin))
            .cloned()
    }

    /// A key is never sent by the browser's own doing, so only a server without keys has to mind where a page is from.
    fn check_page(&self, request: &Request) -> Result<(), Status> {
        let (origin, authority) = (text(request, header::ORIGIN), authority(request));
        let is_own = |origin: &str| origin.split_once("://").map(|(_, rest)| rest) == authority;
        if origin.is_some_and(|origin| !is_own(origin)) && self.allowed_origin(request).is_none() {
            return Err(Status::permission_denied(
                "a page from another origin may not call this server: see --allow-origin",
            ));
        }
        // A page can have its own name resolve to loopback. It cannot speak plain gRPC.
        let is_program = origin.is_none() && request.version() == Version::HTTP_2 && json::is_grpc(request);
        match is_program || authority.is_none_or(is_loopback) {
            true => Ok(()),
            false => Err(Status::permission_denied(
                "without keys, this server answers only as localhost: see `kindred key create`",
            )),
        }
    }

    pub fn grant(&self, request: &Request) -> Result<Arc<Grant>, Status> {
        let keys = self.host.keys().map_err(status)?;
        if self.is_local && keys.is_empty().map_err(status)? {
            return self.check_page(request).map(|()| Arc::new(Grant::EVERYTHING));
        }
        let credentials = text(request, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let secret =
            credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, secret)| secret.trim());
        let secret = secret.ok_or_else(|| {
            Status::unauthenticated("this server needs a key: give --key, or the header `authorization: Bearer KEY`")
        })?;
        keys.grant(secret)
            .map_err(status)?
            .ok_or_else(|| Status::unauthenticated("the key is not one of this server's"))
    }

    async fn admit(
        &self,
        method: Option<&prost_reflect::MethodDescriptor>,
        mut request: Request,
        next: Next,
    ) -> Result<Response, Status> {
        let grant = self.grant(&request)?;
        grant.require(method.map_or(KeyScope::Read, |method| scope_of(method.name()))).map_err(status)?;
        let full = |_| {
            Status::resource_exhausted(format!("{} requests are in flight, which is the limit", self.most_in_flight))
        };
        let place = self.places.clone().try_acquire_owned().map_err(full)?;
        request.extensions_mut().insert(grant);
        if method.is_some_and(|method| method.is_client_streaming()) {
            // tonic takes a cancelled stream for one that has ended, and half a file would be stored as if it were whole.
            request = request.map(|body| Body::new(body.map_err(|_| Status::aborted("the caller broke off"))));
        }
        let response = next.run(request).await;
        if method.is_some_and(|method| !method.is_server_streaming()) {
            return Ok(response);
        }
        Ok(response.map(|body| Body::new(body.map_frame(move |frame| (frame, &place).0))))
    }
}

pub async fn guard(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    if request.uri().path().starts_with("/grpc.health.v1.Health/") && json::is_grpc(&request) {
        return next.run(request).await;
    }
    let (started, origin, method) =
        (Instant::now(), guard.allowed_origin(&request), messages::method(request.uri().path()));
    let content_type = request.headers().get(header::CONTENT_TYPE).filter(|_| json::is_grpc(&request)).cloned();
    let mut response = match origin.is_some() && request.method() == Method::OPTIONS {
        true => (
            StatusCode::NO_CONTENT,
            [(header::ACCESS_CONTROL_ALLOW_HEADERS, "*, authorization"), (header::ACCESS_CONTROL_MAX_AGE, "7200")],
        )
            .into_response(),
        false => guard.admit(method.as_ref(), request, next).await.unwrap_or_else(|status| match content_type {
            Some(kind) => ([(header::CONTENT_TYPE, kind)], status.into_http::<Body>()).into_response(),
            None => json::failure(&status),
        }),
    };
    if let Some(origin) = origin {
        response.headers_mut().extend([
            (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin),
            (header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*")),
        ]);
    }
    if let Some(method) = method {
        let in_header = || response.headers().get(Status::GRPC_STATUS).map(|code| Code::from_bytes(code.as_bytes()));
        metrics::observe_request(
            method.name(),
            response.extensions().get().copied().or_else(in_header).unwrap_or(Code::Ok),
            started,
        );
    }
    response
}
