//! Which web pages may call the server.

use std::net::IpAddr;
use std::str::FromStr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Uri, Version, header};
use tonic::Status;

use super::protocol::{Protocol, header_text};

/// An origin as a browser writes it: in lower case, with no slash at the end and no default port.
#[derive(Clone)]
pub struct Origin(String);

impl FromStr for Origin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write a scheme, a host and perhaps a port, like https://shop.example, with no path or *";
        let text = text.trim().to_ascii_lowercase();
        // An empty variable allows nothing, and "null" is what a browser sends for a local file.
        if text.is_empty() || text == "null" {
            return Ok(Self(text));
        }
        let uri: Uri = text.parse().or(Err(FORM))?;
        let (scheme, host) = uri.scheme_str().zip(uri.host()).ok_or(FORM)?;
        if uri.path() != "/" || !text.is_ascii() || text.contains(['*', '@', '?', '#']) {
            return Err(FORM);
        }
        Ok(Self(match (scheme, uri.port_u16()) {
            (_, None) | ("http", Some(80)) | ("https", Some(443)) => format!("{scheme}://{host}"),
            (_, Some(port)) => format!("{scheme}://{host}:{port}"),
        }))
    }
}

/// The request's origin, if it is among those `allowed`.
pub fn allowed_origin(allowed: &[Origin], request: &Request) -> Option<HeaderValue> {
    request.headers().get(header::ORIGIN).filter(|origin| allowed.iter().any(|one| one.0 == **origin)).cloned()
}

fn is_loopback(authority: &str) -> bool {
    authority.parse::<Authority>().is_ok_and(|authority| {
        let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
        authority.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
    })
}

/// A key is never sent by the browser's own doing, so only a server without keys has to mind where a page is from.
pub fn check_page(allowed: &[Origin], request: &Request) -> Result<(), Status> {
    let origin = header_text(request, header::ORIGIN);
    let authority = request.uri().authority().map(Authority::as_str).or_else(|| header_text(request, header::HOST));
    let is_own = |origin: &str| origin.split_once("://").map(|(_, rest)| rest) == authority;
    if origin.is_some_and(|origin| !is_own(origin)) && allowed_origin(allowed, request).is_none() {
        let cause = "a page from another origin may not call this server: see --allow-origin";
        return Err(Status::permission_denied(cause));
    }
    // A page can have its own name resolve to loopback. It cannot speak plain gRPC.
    let is_program =
        origin.is_none() && request.version() == Version::HTTP_2 && Protocol::of(request.headers()) != Protocol::Json;
    (is_program || authority.is_none_or(is_loopback)).ok_or_else(|| {
        Status::permission_denied("without keys, this server answers only as localhost: see `kindred key create`")
    })
}
