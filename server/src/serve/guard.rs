//! What every call passes first: where it comes from, its key, and whether there is room for it.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use tonic::{Code, Status};

use super::bodies::{ReplyBody, RequestBody, grpc_code};
use super::call::Call;
use super::connections::Activity;
use super::in_flight::{InFlight, Place};
use super::origins::{Origin, allowed_origin, check_page};
use super::protocol::{self, Protocol, header_text};
use crate::api::status;
use crate::host::{Access, Grant, Host};
use crate::messages::{self, Method};
use crate::metrics;

pub const NO_KEYS_LEFT: &str = "this server has had keys, and has none now, so it answers nobody: run `kindred key \
    create NAME --scope admin` on its data, or start it with --keyless";

pub struct Guard {
    pub host: Arc<Host>,
    pub allowed_origins: Vec<Origin>,
    pub in_flight: Arc<InFlight>,
}

impl Guard {
    pub fn grant(&self, request: &Request) -> Result<Arc<Grant>, Status> {
        let keys = self.host.keys().map_err(status)?;
        if !keys.are_required().map_err(status)? {
            return check_page(&self.allowed_origins, request).map(|()| Arc::new(Grant::EVERYTHING));
        }
        let credentials = header_text(request, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
        let secret =
            credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, secret)| secret.trim());
        let cause = match secret.map(|secret| keys.grant(secret)).transpose().map_err(status)? {
            Some(Some(grant)) => return Ok(grant),
            _ if keys.is_empty().map_err(status)? => NO_KEYS_LEFT,
            Some(None) => "the key is not one of this server's",
            None => "this server needs a key: give --key, or the header `authorization: Bearer KEY`",
        };
        Err(Status::unauthenticated(cause))
    }

    fn admit(&self, method: Option<&'static Method>, request: &mut Request) -> Result<(Arc<Call>, Place), Status> {
        let grant = self.grant(request)?;
        // What is no method of Kindred's is reflection, which shows only the protos.
        if let Some(method) = method {
            grant.require_any(&method.scopes).map_err(status)?;
        }
        let access = Access { host: self.host.clone(), grant: grant.clone() };
        let timeout = protocol::timeout(request.headers())?;
        let call = Arc::new(Call::new(method, Protocol::of(request.headers()), access, timeout));
        let place = self.in_flight.admit(call.clone(), request.extensions().get().map(Activity::busy))?;
        request.extensions_mut().insert(grant);
        request.extensions_mut().insert(call.clone());
        Ok((call, place))
    }

    async fn answer(&self, mut request: Request, next: Next) -> Response {
        let started = Instant::now();
        let method = messages::method(request.uri().path());
        let name = method.map(|method| method.descriptor.name());
        let protocol = Protocol::of(request.headers());
        let response = match self.admit(method, &mut request) {
            Ok((call, place)) => {
                let response = run(&call, request, next).await.unwrap_or_else(|status| protocol.refusal(status));
                ReplyBody::attach(response, call, place)
            }
            Err(status) => {
                name.inspect(|name| metrics::count_request(name, status.code()));
                protocol.refusal(status)
            }
        };
        name.inspect(|name| metrics::observe_first_answer(name, started));
        response
    }
}

/// The start of the reply, unless the call is ended first.
async fn run(call: &Arc<Call>, request: Request, next: Next) -> Result<Response, Status> {
    let request = request.map(|body| Body::new(RequestBody { body, call: call.clone() }));
    let response = tokio::select! {
        response = next.run(request) => response,
        status = call.ended() => return Err(status),
    };
    call.check()?;
    match response.extensions().get().copied().or_else(|| grpc_code(response.headers())) {
        Some(code) => call.note_outcome(code),
        None if !call.streams_replies() => call.note_outcome(Code::Ok),
        None => {}
    }
    Ok(response)
}

pub async fn guard(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    if request.uri().path().starts_with("/grpc.health.v1.Health/") && Protocol::of(request.headers()) != Protocol::Json
    {
        return next.run(request).await;
    }
    let Some(origin) = allowed_origin(&guard.allowed_origins, &request) else {
        return guard.answer(request, next).await;
    };
    let mut response = if request.method() == axum::http::Method::OPTIONS {
        let allowed =
            [(header::ACCESS_CONTROL_ALLOW_HEADERS, "*, authorization"), (header::ACCESS_CONTROL_MAX_AGE, "7200")];
        (StatusCode::NO_CONTENT, allowed).into_response()
    } else {
        guard.answer(request, next).await
    };
    response.headers_mut().extend([
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin),
        (header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*")),
    ]);
    response
}
